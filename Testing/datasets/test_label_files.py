import json

import numpy as np
import pytest
import SimpleITK as sitk

from SpineLabelerLib import InputError
from SpineLabelerLib.datasets.label_files import read_label_json, read_label_mask


def write_stacked_cubes(directory, label_values):
    """Write a label map of 1 mm voxels at the origin, with a 7 mm cube for each value from superior to inferior."""
    voxels = np.zeros((10 * len(label_values), 9, 9), np.uint8)
    for index, label_value in enumerate(reversed(label_values)):
        voxels[10 * index + 1 : 10 * index + 8, 1:8, 1:8] = label_value
    sitk.WriteImage(sitk.GetImageFromArray(voxels), directory / "mask.nrrd")
    return directory / "mask.nrrd"


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def test_mask_uses_verse_numbering_and_ignores_other_structures(tmp_path):
    labels = read_label_mask(write_stacked_cubes(tmp_path, [99, 19, 28, 20, 120, 26, 27]))
    assert labels.names == ("T12", "T13", "L1")
    assert np.allclose(labels.ras, [[-4, -4, 54], [-4, -4, 44], [-4, -4, 34]])


@pytest.mark.parametrize(
    "label_values",
    [
        pytest.param([31, 30, 29, 28, 27, 26, 25], id="TotalSegmentator"),
        pytest.param([28, 27, 26, 25], id="TotalSegmentator, from L4 down"),
        pytest.param([22, 21, 20, 19, 18], id="TotalSegmentator 1"),
        pytest.param([5, 4, 3, 2, 1], id="numbered upward from L5"),
        pytest.param([2, 43, 44, 45, 50], id="canal, and lumbar bodies from 41"),
        pytest.param([1, 1, 1], id="binary"),
    ],
)
def test_mask_with_other_numbering_is_rejected(tmp_path, label_values):
    with pytest.raises(InputError, match="as VerSe does"):
        read_label_mask(write_stacked_cubes(tmp_path, label_values))


@pytest.mark.parametrize("missing_value", [float("nan"), None])
def test_verse_centroid_without_position_is_skipped(tmp_path, missing_value):
    centroids = [
        {"direction": ["P", "I", "L"]},
        {"label": 20, "X": missing_value, "Y": missing_value, "Z": missing_value},
        {"label": 21, "X": 1, "Y": 2, "Z": 3},
    ]
    labels = read_label_json(write_json(tmp_path / "a_ctd.json", centroids), write_stacked_cubes(tmp_path, [0, 0]))
    assert labels.names == ("L2",)
    assert np.allclose(labels.ras, [[-3, -1, 17]])


def test_case_json_center_takes_precedence_over_corners(tmp_path):
    corners = [[0, 0, 0], [0, 20, 0], [0, 20, 10], [0, 0, 10]]
    vertebrae = [{"name": "l5", "corners": corners}, {"name": "L4", "ras": [1, 2, 30], "corners": corners}]
    labels = read_label_json(write_json(tmp_path / "a.json", {"vertebrae": vertebrae}), None)
    assert labels.names == ("L4", "L5")
    assert labels.ras.tolist() == [[1, 2, 30], [0, 10, 5]]


def test_case_json_metadata_is_normalized(tmp_path):
    document = {"subject": 17, "modality": "ct", "labelled_by": "model", "spacing_known": False, "vertebrae": []}
    labels = read_label_json(write_json(tmp_path / "a.json", document), None)
    assert labels.declared_subject == "17"
    assert labels.modality == "CT"
    assert labels.provenance == "model"
    assert not labels.spacing_known


@pytest.mark.parametrize(
    "document",
    [
        {"vertebrae": [{"name": "L4", "ras": [0, float("nan"), 0]}]},
        {"vertebrae": [], "labelled_by": "nobody"},
        {"markups": [{"controlPoints": [{"label": "L4", "position": [0, float("nan"), 0]}]}]},
    ],
)
def test_invalid_values_are_rejected(tmp_path, document):
    with pytest.raises(InputError, match="not valid labels"):
        read_label_json(write_json(tmp_path / "a.json", document), None)

import json

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from SpineLabelerLib import Volume
from SpineLabelerLib.datasets.body_masks import find_supplementary_cases, read_disc_mask, read_ground_truth_bodies
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.geometry.sagittal import SagittalFrame

IJK_TO_RAS = np.array([[1.5, 0, 0, -45], [0, 1.5, 0, -75], [0, 0, 1.5, -60], [0, 0, 0, 1]])
L3_LABEL, L4_LABEL = 22, 23


def build_two_vertebrae(tilt_degrees):
    """Return the label map of L3 and L4 with their arches, and the label array of their bodies."""
    ras = Volume(np.zeros((1, 1, 1)), IJK_TO_RAS).to_ras(np.moveaxis(np.indices((80, 80, 60)), 0, -1)[..., ::-1])
    vertebrae, bodies = np.zeros((2, 80, 80, 60), np.uint8)
    for label_value, center_height in ((L3_LABEL, 18), (L4_LABEL, -18)):
        rotated = (ras - [0, 0, center_height]) @ Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix()
        right, anterior, superior = np.moveaxis(rotated, -1, 0)
        body = (np.hypot(right / 22, anterior / 16) < 1) & (np.abs(superior) < 13)
        arch = (np.abs(np.hypot(right, anterior + 22) - 13) < 3.5) & (np.abs(superior - 3) < 7)
        process = (np.abs(right) < 3) & (anterior < -36) & (anterior > -60) & (np.abs(superior) < 10)
        vertebrae[body | arch | process], bodies[body] = label_value, label_value
    return Volume(vertebrae, IJK_TO_RAS), bodies


def write_case(directory, name, label_map):
    directory.mkdir(parents=True)
    for suffix in (".nii.gz", "_mask.nii.gz"):
        sitk.WriteImage(label_map.to_sitk(), str(directory / f"{name}{suffix}"))
    points = [{"name": "L3", "ras": [0, 0, 18]}, {"name": "L4", "ras": [0, 0, -18]}]
    (directory / f"{name}.json").write_text(json.dumps({"vertebrae": points, "mask_kind": "whole-vertebra"}))


@pytest.fixture
def corpus_with_supplement(tmp_path):
    """Both splits contain case "a". The validation supplement has its disc mask and the additional case "b"."""
    label_map, _ = build_two_vertebrae(0)
    for split in ("train", "validation"):
        write_case(tmp_path / split / "mr" / "site", "a", label_map)
    write_case(tmp_path / "more" / "validation" / "site", "b", label_map)
    sitk.WriteImage(label_map.to_sitk(), str(tmp_path / "more" / "validation" / "site" / "a_discs.nii.gz"))
    return tmp_path


@pytest.mark.parametrize("tilt_degrees", [0, 15])
def test_arch_is_removed_from_whole_vertebra_mask(tmp_path, tilt_degrees):
    label_map, expected_bodies = build_two_vertebrae(tilt_degrees)
    write_case(tmp_path / "scans", "a", label_map)
    (case,) = find_cases(tmp_path)
    bodies = [
        ground_truth.body for ground_truth in read_ground_truth_bodies(case, SagittalFrame.from_volume(label_map))
    ]
    for body, label_value in zip(bodies, (L3_LABEL, L4_LABEL), strict=True):
        ijk = np.rint(label_map.to_ijk(body.to_ras(np.argwhere(body.voxels)[:, ::-1]))).astype(int)
        is_true_positive = expected_bodies[tuple(ijk[:, ::-1].T)] == label_value
        assert is_true_positive.mean() > 0.97
        assert is_true_positive.sum() > 0.99 * np.sum(expected_bodies == label_value)


def test_supplementary_disc_mask_belongs_only_to_its_split(corpus_with_supplement):
    assert read_disc_mask(find_cases(corpus_with_supplement / "validation")[0]) is not None
    assert read_disc_mask(find_cases(corpus_with_supplement / "train")[0]) is None


def test_supplementary_cases_belong_only_to_their_split(corpus_with_supplement):
    assert [case.name for case in find_supplementary_cases(corpus_with_supplement / "validation")] == ["b"]
    assert find_supplementary_cases(corpus_with_supplement / "train") == []


def test_supplementary_mask_without_scan_is_skipped(corpus_with_supplement):
    label_map, _ = build_two_vertebrae(0)
    sitk.WriteImage(label_map.to_sitk(), str(corpus_with_supplement / "more" / "validation" / "a_mask.nii.gz"))
    assert [case.name for case in find_supplementary_cases(corpus_with_supplement / "validation")] == ["b"]

"""Pins on real scans: short views that are upside down, and points outside the scan."""

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import get_certain_levels, get_levels, list_levels

from SpineLabelerLib import PinError, label_spine, read_scan
from SpineLabelerLib.datasets.label_files import read_label_json
from SpineLabelerLib.evaluation.perturbations import rotate_header

UPSIDE_DOWN = np.diag([-1.0, 1, -1])
MARGIN_MM = np.array([0, 0, 12])
SHORT_VIEWS = [
    ("train/ct/tcia/HCC_002", "T9", "T11", "T10"),
    ("validation/ct/tcia-sagittal/A027284_2", "T5", "T9", "T7"),
]


def read_view(case_name, superior_level, inferior_level, rotation):
    """Return a crop of a corpus scan with its header rotated, and the center of each level in it."""
    path = get_corpus_path(f"{case_name}.nii.gz")
    labels = read_label_json(path.with_name(path.name.replace(".nii.gz", ".json")), path)
    centers = {level: labels.ras[labels.names.index(level)] for level in list_levels(superior_level, inferior_level)}
    volume = read_scan(path).standardize_axes()
    ends = volume.to_ijk([centers[superior_level] + MARGIN_MM, centers[inferior_level] - MARGIN_MM])
    start, stop = np.rint(ends[:, 2]).astype(int)
    view = rotate_header(crop_volume(volume, k=slice(start, stop + 1)), rotation)
    return view, {level: rotation @ center for level, center in centers.items()}


@pytest.mark.parametrize(("case_name", "superior_level", "inferior_level", "pinned_level"), SHORT_VIEWS)
def test_one_pin_on_inverted_view_gives_no_certain_level(case_name, superior_level, inferior_level, pinned_level):
    view, centers = read_view(case_name, superior_level, inferior_level, UPSIDE_DOWN)
    assert get_certain_levels(label_spine(view, pins={pinned_level: centers[pinned_level]})) == []


@pytest.mark.parametrize(("case_name", "superior_level", "inferior_level", "pinned_level"), SHORT_VIEWS)
def test_two_pins_on_inverted_view_give_correct_levels(case_name, superior_level, inferior_level, pinned_level):
    view, centers = read_view(case_name, superior_level, inferior_level, UPSIDE_DOWN)
    spine = label_spine(view, pins={level: centers[level] for level in (superior_level, pinned_level)})
    assert [spine.level_at(center).name for center in centers.values()] == list(centers)


def test_one_pin_on_upright_view_gives_certain_levels():
    view, centers = read_view("validation/ct/tcia-sagittal/A027284_2", "T5", "T12", np.eye(3))
    assert get_certain_levels(label_spine(view, pins={"T7": centers["T7"]})) == list(centers)


def test_pin_outside_scan_raises_pin_error(spine):
    first, second = (np.array(vertebra.ras) for vertebra in spine.vertebrae[:2])
    with pytest.raises(PinError, match="outside the scan"):
        spine.with_pins({"T8": first + 2 * (first - second)})


def test_pin_inside_scan_is_accepted(spine):
    assert get_levels(spine.with_pins({"T8": spine.vertebrae[0].ras}))[0] == "T8"

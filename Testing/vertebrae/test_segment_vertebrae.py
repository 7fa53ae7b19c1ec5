"""The bundled network on real CT, through the public interfaces."""

import json
import shutil

import numpy as np
import pytest
from scipy import ndimage
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import InputError, Volume, label_spine, read_scan, segment_vertebrae
from SpineLabelerLib.evaluation.vertebra_scoring import compare_masks
from SpineLabelerLib.spine.anatomy import VERSE_CODES

CASE = "train/ct/verse/verse005"
LUMBAR_VALUES = [VERSE_CODES[f"L{number}"] for number in range(1, 6)]


@pytest.fixture(scope="module")
def volume():
    return read_scan(get_corpus_path(f"{CASE}.nii.gz"))


@pytest.fixture(scope="module")
def result(volume):
    spine = label_spine(volume)
    return spine.with_pins({"L1": spine.vertebrae[0].ras}).confirm()


@pytest.fixture(scope="module")
def label_map(volume, result):
    return segment_vertebrae(volume, result)


@pytest.mark.parametrize("value", LUMBAR_VALUES)
def test_vertebra_matches_ground_truth(label_map, value):
    expected = read_scan(get_corpus_path(f"{CASE}_mask.nii.gz")).voxels == value
    dice, _ = compare_masks(label_map.voxels == value, expected, label_map.spacing[::-1])
    assert dice > 0.9


@pytest.mark.parametrize("value", LUMBAR_VALUES)
def test_vertebra_is_one_component(label_map, value):
    assert ndimage.label(label_map.voxels == value, np.ones((3, 3, 3)))[1] == 1


def test_axis_order_does_not_change_label_map(volume, result, label_map):
    reordered = segment_vertebrae(reorder_axes(volume, (2, 0, 1), (True, False, True)), result)
    assert np.array_equal(reordered.standardize_axes().voxels, label_map.standardize_axes().voxels)


def test_structure_option_writes_whole_vertebrae(volume, result, label_map, tmp_path):
    result.save(tmp_path / "a_seg.nii.gz", scan=volume, structure="vertebrae")
    assert np.array_equal(read_scan(tmp_path / "a_seg.nii.gz").voxels, label_map.voxels)


def test_mr_is_refused(phantom, spine):
    with pytest.raises(InputError, match="need a CT volume"):
        segment_vertebrae(phantom.volume, spine)


def test_single_ct_slice_is_refused(volume):
    standardized = volume.standardize_axes()
    sagittal_slice = crop_volume(standardized, i=slice(51, 52))
    with pytest.raises(InputError, match="need a CT volume"):
        segment_vertebrae(sagittal_slice, label_spine(sagittal_slice).confirm())


def test_result_of_another_scan_is_refused(ct, result):
    with pytest.raises(InputError, match="belongs to"):
        segment_vertebrae(ct, result)


def test_ct_without_spine_gives_empty_label_map(volume):
    shuffled = np.random.default_rng(0).permutation(volume.voxels.ravel()).reshape(volume.voxels.shape)
    assert not segment_vertebrae(Volume(shuffled, volume.ijk_to_ras)).voxels.any()


def test_surface_distance_of_shifted_slab_is_the_shift():
    expected = np.zeros((6, 30, 30), bool)
    expected[2] = True
    assert compare_masks(np.roll(expected, 1, 0), expected, np.array([2.5, 1, 1])) == (0, 2.5)


def test_evaluate_scores_whole_vertebrae(run_command, tmp_path):
    for path in get_corpus_path("train/ct/verse").glob("verse006*"):
        shutil.copy(path, tmp_path)
    _, output, _ = run_command("evaluate", tmp_path, "--vertebrae", "--json")
    (metrics,) = json.loads(output).values()
    assert metrics["vertebrae"] == 2
    assert metrics["worst_dice"] > 0.9

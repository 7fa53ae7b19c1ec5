"""`renumber_mask`, on the phantom's masks and on real ones."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import SimpleITK as sitk
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import (
    InputError,
    Spine,
    Status,
    Vertebra,
    Volume,
    label_spine,
    read_scan,
    renumber_mask,
    segment_bodies,
    segment_discs,
)
from SpineLabelerLib.result.mask_renumbering import POOR_FIT_REASON, match_mask
from SpineLabelerLib.spine.anatomy import VERSE_CODES

L2, L3, L4 = (VERSE_CODES[level] for level in ("L2", "L3", "L4"))
RENUMBERINGS = {
    "shuffled": lambda values: np.random.default_rng(0).permutation(values),
    "descending": lambda values: 51 - values,
    "one-level-off": lambda values: values + 1,
}


def map_values(mask, compute_new_values):
    values = np.unique(mask.voxels)[1:]
    lookup_table = np.zeros(values.max() + 1, np.uint8)
    lookup_table[values] = compute_new_values(values)
    return Volume(lookup_table[mask.voxels], mask.ijk_to_ras)


def shift_mask(mask, superior_mm):
    matrix = mask.ijk_to_ras.copy()
    matrix[2, 3] += superior_mm
    return Volume(mask.voxels, matrix)


def get_label(match, value):
    return next(label for label in match.labels if label.value == value)


@cache
def load_case(name):
    return read_scan(get_corpus_path(f"{name}_mask.nii.gz")), label_spine(get_corpus_path(f"{name}.nii.gz")).confirm()


@pytest.fixture(scope="module")
def mask(phantom, spine):
    return segment_bodies(phantom.volume, spine)


@pytest.fixture(scope="module")
def mask_with_discs(mask, phantom, spine):
    """The discs have the value of the vertebra above minus 17, so that they collide with cervical VerSe values."""
    discs = map_values(segment_discs(phantom.volume, spine), lambda values: values - 17)
    return Volume(np.where(mask.voxels, mask.voxels, discs.voxels), mask.ijk_to_ras)


@pytest.mark.parametrize("renumbering", RENUMBERINGS)
@pytest.mark.parametrize(
    "case_name",
    [
        "train/ct/totalsegmentator/example_ct",  # It has the sacrum, and a fragment of T11.
        "train/ct/tcia/LIDC-IDRI-0001",  # It has fragments of C5 and C6, and a truncated L3.
        "validation/mr-lumbar/chu/chu2015_05",
    ],
)
def test_real_mask_is_restored(case_name, renumbering):
    original, result = load_case(case_name)
    assert np.array_equal(
        renumber_mask(map_values(original, RENUMBERINGS[renumbering]), result).voxels, original.voxels
    )


def test_atlas_is_distinguished_from_dens():
    from SpineLabelerLib.training.synthetic_ct import render_ct

    original = read_scan(get_corpus_path("train/shapes/masks/gl108_mask.nii.gz"))
    original = crop_volume(original, *(slice(None, None, 2),) * 3)
    result = label_spine(render_ct(original, np.random.default_rng(0))).confirm()
    assert np.array_equal(renumber_mask(map_values(original, RENUMBERINGS["shuffled"]), result).voxels, original.voxels)


@pytest.mark.parametrize(
    "convert_grid",
    [
        lambda volume: reorder_axes(volume, (1, 2, 0), (1, 0, 1)),
        lambda volume: crop_volume(volume, j=slice(1, None, 3), i=slice(1, None, 2)),
        lambda volume: crop_volume(volume, k=slice(8, 9)),
        lambda volume: crop_volume(volume, j=slice(100, 200)),
    ],
    ids=["reordered", "coarse", "paramedian-slice", "truncated"],
)
def test_mask_keeps_its_own_grid(mask, spine, convert_grid):
    expected = convert_grid(mask)
    actual = renumber_mask(map_values(expected, RENUMBERINGS["shuffled"]), spine)
    assert np.array_equal(actual.voxels, expected.voxels)
    assert np.array_equal(actual.ijk_to_ras, expected.ijk_to_ras)


def test_floating_point_labels_are_accepted(mask, spine):
    assert np.array_equal(renumber_mask(Volume(np.float32(mask.voxels), mask.ijk_to_ras), spine).voxels, mask.voxels)


@pytest.mark.parametrize(
    ("compute_new_values", "expected_previous_level"),
    [(lambda values: values - 1, "L2"), (lambda values: 52 - values, "L2"), (lambda values: values + 100, None)],
    ids=["verse", "totalsegmentator", "unknown"],
)
def test_previous_level_follows_the_masks_numbering(mask, spine, compute_new_values, expected_previous_level):
    match = match_mask(map_values(mask, compute_new_values), spine)
    assert get_label(match, compute_new_values(L3)).previous_level == expected_previous_level


def test_notes_name_swapped_neighbors(mask, spine):
    swapped = map_values(mask, lambda values: np.where(np.isin(values, (L3, L4)), L3 + L4 - values, values))
    assert renumber_mask(swapped, spine).notes == ("Renamed L4 to L3, L3 to L4.",)


def test_label_on_two_bodies_gets_no_level(mask, spine):
    match = match_mask(map_values(mask, lambda values: np.where(values == L3, L2, values)), spine)
    assert get_label(match, L2) == (L2, 1000 + L2, None, "L2", ("L2", "L3"))


def test_labels_that_share_a_body_are_merged(mask, spine):
    voxels = mask.voxels.copy()
    voxels[:6][voxels[:6] == L3] = 90
    assert np.array_equal(renumber_mask(Volume(voxels, mask.ijk_to_ras), spine).voxels, mask.voxels)


def test_discs_keep_their_voxels_and_get_no_verse_value(mask_with_discs, mask, spine):
    is_disc = mask_with_discs.voxels != mask.voxels
    expected = mask_with_discs.voxels + 1000 * is_disc
    assert np.array_equal(renumber_mask(mask_with_discs, spine).voxels, expected)


@pytest.mark.parametrize("vertebra_count", [5, 4], ids=["result-from-L2", "result-from-L3"])
def test_disc_beyond_result_is_not_a_fragment(mask_with_discs, spine, vertebra_count):
    """The shuffled values give no hint, and the grid ends in the disc above L2."""
    disc_row = round(mask_with_discs.to_ijk(next(disc.ras for disc in spine.discs if disc.name == "L1-L2"))[1])
    voxels = np.where(mask_with_discs.voxels == L2 - 1, 0, mask_with_discs.voxels)
    cropped = crop_volume(Volume(voxels, mask_with_discs.ijk_to_ras), j=slice(disc_row - 4, None))
    result = replace(spine, vertebrae=spine.vertebrae[-vertebra_count:])
    assert match_mask(map_values(cropped, RENUMBERINGS["shuffled"]), result).labels[0].level == "L2"


def test_uncertain_result_warns(mask, spine):
    with pytest.warns(UserWarning, match="uncertain"):
        renumbered = renumber_mask(mask, replace(spine, status=Status.UNCERTAIN, reasons=("A reason.",)))
    assert renumbered.doubts == ("A reason.",)


def test_slightly_displaced_mask_warns(mask, spine):
    with pytest.warns(UserWarning, match="uncertain"):
        assert renumber_mask(shift_mask(mask, 5), spine).doubts == (POOR_FIT_REASON,)


@pytest.mark.parametrize("superior_mm", [17, 900])
def test_displaced_mask_is_refused(mask, spine, superior_mm):
    with pytest.raises(InputError, match="another scan"):
        renumber_mask(shift_mask(mask, superior_mm), spine)


def test_result_without_shapes_is_matched_by_its_points(mask, spine):
    vertebrae = tuple(Vertebra(vertebra.name, vertebra.ras, 1.0) for vertebra in spine.vertebrae)
    match = match_mask(map_values(mask, RENUMBERINGS["shuffled"]), replace(spine, vertebrae=vertebrae))
    assert np.array_equal(match.apply().voxels, mask.voxels)


@pytest.mark.parametrize(
    ("convert_voxels", "message"),
    [
        (np.zeros_like, "empty"),
        (lambda voxels: voxels / 2, "fractional"),
        (lambda voxels: np.int16(voxels) - 1, "expected 0 to"),
        (lambda voxels: np.where(voxels, voxels, np.nan), "expected 0 to"),
        (lambda voxels: np.uint8(voxels > 0), "one label per vertebra"),
    ],
)
def test_invalid_mask_is_refused(mask, spine, convert_voxels, message):
    with pytest.raises(InputError, match=message):
        renumber_mask(Volume(convert_voxels(mask.voxels), mask.ijk_to_ras), spine)


def test_result_without_vertebrae_is_refused(mask):
    with pytest.raises(InputError, match="no vertebrae"):
        renumber_mask(mask, Spine(status=Status.NO_SPINE))


def test_segmentation_with_several_layers_is_refused(mask, spine, tmp_path):
    image = sitk.Compose([mask.to_sitk()] * 2)
    image.SetMetaData("Segment1_Layer", "1")
    sitk.WriteImage(image, tmp_path / "a.seg.nrrd")
    with pytest.raises(InputError, match="layers"):
        renumber_mask(tmp_path / "a.seg.nrrd", spine)

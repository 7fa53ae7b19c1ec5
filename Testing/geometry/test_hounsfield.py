"""CT that was stored with an offset, and MR that must not be mistaken for it."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from support.corpus import get_corpus_path
from support.spines import assert_same_vertebrae

from SpineLabelerLib import Volume, label_spine, read_scan
from SpineLabelerLib.geometry.hounsfield import detect_ct_offset


def add_offset(ct, offset, dtype, padding=None):
    voxels = np.maximum(ct.voxels.astype(np.int32), -1024) + offset
    if padding is not None:
        voxels[:, :8] = padding
    return Volume(voxels.astype(dtype), ct.ijk_to_ras)


@pytest.mark.parametrize(("offset", "dtype"), [(1024, "u2"), (1024, "f4"), (32768, "u2")])
def test_offset_is_removed_once_with_note(ct, offset, dtype):
    volume = add_offset(ct, offset, dtype)
    corrected = volume.remove_ct_offset()
    assert np.array_equal(corrected.voxels, np.maximum(ct.voxels, -1024))
    assert str(offset) in corrected.notes[0]
    assert corrected.remove_ct_offset() is corrected


@pytest.mark.parametrize(("offset", "dtype"), [(1024, "u2"), (1024, "f4"), (32768, "u2")])
def test_offset_removal_preserves_fingerprint(ct, offset, dtype):
    volume = add_offset(ct, offset, dtype)
    assert volume.remove_ct_offset().fingerprint == volume.fingerprint


def test_offset_and_padding_do_not_change_levels(ct, tmp_path):
    volume = add_offset(ct, 1024, "i2", padding=-2000)
    assert_same_vertebrae(label_spine(volume), label_spine(ct))


def test_offset_is_removed_when_reading_file(ct, tmp_path):
    volume = add_offset(ct, 1024, "i2", padding=-2000)
    sitk.WriteImage(volume.to_sitk(), tmp_path / "a.nii")
    assert read_scan(tmp_path / "a.nii").voxels.min() == -1024


def test_calibrated_ct_and_declared_mr_are_unchanged(ct):
    for volume in (ct, replace(add_offset(ct, 1024, "i2"), modality="MR")):
        assert volume.remove_ct_offset() is volume


@pytest.mark.parametrize("name", ["spider-slices/spider_022_t2", "sudirman/sudirman_0270_t2"])
def test_mr_is_not_mistaken_for_offset_ct_at_any_scale(name):
    voxels = read_scan(get_corpus_path(f"train/mr-lumbar/{name}.nii.gz")).voxels[:, ::3, ::3]
    high_percentile = np.percentile(voxels, 99)
    assert not any(
        detect_ct_offset(voxels * (scaled_maximum / high_percentile)) for scaled_maximum in range(800, 3000, 25)
    )

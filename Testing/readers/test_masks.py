"""A mask that is given as the scan."""

import numpy as np
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib import Volume, read_scan, segment_bodies
from SpineLabelerLib.readers.masks import MIN_UNIFORMITY, MaskAsScanError, check_is_not_mask, compute_uniformity


@pytest.mark.parametrize(
    "convert_voxels",
    [lambda voxels: voxels, lambda voxels: np.float32(voxels > 0), lambda voxels: voxels[6:7]],
    ids=["labels", "binary", "single-slice"],
)
def test_mask_is_refused(phantom, spine, convert_voxels):
    mask = segment_bodies(phantom.volume, spine)
    with pytest.raises(MaskAsScanError, match="--mask"):
        check_is_not_mask(Volume(convert_voxels(mask.voxels), mask.ijk_to_ras))


def test_real_mask_is_refused():
    with pytest.raises(MaskAsScanError):
        check_is_not_mask(read_scan(get_corpus_path("train/ct/totalsegmentator/example_ct_mask.nii.gz")))


def test_padded_coarsely_quantized_scan_is_not_a_mask(phantom):
    voxels = np.pad(phantom.volume.voxels // 60, [(0, 0), (100, 100), (100, 100)])
    assert compute_uniformity(Volume(voxels, phantom.volume.ijk_to_ras)) < MIN_UNIFORMITY


def test_scan_within_two_wide_borders_is_not_a_mask(phantom):
    voxels = np.pad(np.pad(phantom.volume.voxels[6], 400, constant_values=255), 300)[None]
    assert compute_uniformity(Volume(voxels, phantom.volume.ijk_to_ras)) < MIN_UNIFORMITY


def test_blank_image_is_not_a_mask():
    assert compute_uniformity(Volume(np.zeros((3, 40, 40)), np.eye(4))) == 0

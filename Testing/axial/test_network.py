import numpy as np

from SpineLabelerLib.axial.network import CROP_SIDE_PIXELS, extract_rotated_crop


def test_crop_rotates_about_center_and_is_zero_outside_slice():
    intensities = np.random.default_rng(0).random((CROP_SIDE_PIXELS, CROP_SIDE_PIXELS), np.float32)
    center = np.full(2, (CROP_SIDE_PIXELS - 1) / 2)
    assert np.allclose(extract_rotated_crop(intensities, center, np.array([[0, 1], [-1, 0]])), np.rot90(intensities))
    shifted = extract_rotated_crop(intensities, center + [10, 0], np.eye(2))
    assert np.allclose(shifted[:-10], intensities[10:])
    assert not shifted[-10:].any()

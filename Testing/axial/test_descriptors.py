import numpy as np
import pytest

from SpineLabelerLib.axial.descriptors import (
    compute_binary_descriptor,
    compute_haralick_descriptor,
    compute_histogram_descriptor,
    compute_phog_descriptor,
    compute_thumbnail_descriptor,
)

MUSCLE_HU, BONE_HU = 40.0, 700.0


def make_patch(bone_region):
    pixels = np.full((1, 48, 48), MUSCLE_HU)
    pixels[0][bone_region] = BONE_HU
    return pixels


def test_histograms_give_region_fractions_in_row_major_order():
    pixels = make_patch(np.s_[:4, 16:32])  # a quarter of the top middle region
    assert compute_binary_descriptor(pixels).reshape(9, 2)[:, 1] == pytest.approx([0, 0.25, 0, 0, 0, 0, 0, 0, 0])
    expected = np.zeros(16)
    expected[[3, 12]] = np.sqrt([0.75, 0.25])  # bins are 75 HU wide, from -200
    assert compute_histogram_descriptor(pixels).reshape(9, 16)[1] == pytest.approx(expected)


def test_haralick_distinguishes_stripe_direction():
    """The stripes are horizontal, with gray levels 1 and 6."""
    vertical, horizontal = compute_haralick_descriptor(make_patch(np.s_[::2])).reshape(2, 5, 9)[..., 4]
    assert vertical == pytest.approx([0.5, 1, 1 / 6, 1 / 6, 3.5 / 4])
    assert horizontal == pytest.approx([0.5, 0, 1, 1 / 6, 3.5 / 4])


def test_phog_locates_edge_at_each_pyramid_level():
    (values,) = compute_phog_descriptor(make_patch(np.s_[6:]))  # a horizontal edge in the top row of regions
    full_patch, quarters, sixteenths = (level.reshape(-1, 8) for level in np.split(values, [8, 40]))
    assert full_patch[0] == pytest.approx(np.eye(8)[2])
    assert quarters[:, 2] == pytest.approx([1, 1, 0, 0])
    assert sixteenths[:, 2] == pytest.approx([1] * 4 + [0] * 12)


def test_thumbnail_averages_windowed_blocks():
    image = compute_thumbnail_descriptor(make_patch(np.s_[6:9, :6])).reshape(8, 8)
    assert (image[0, 1], image[1, 0]) == pytest.approx((0.3, 0.65))

import numpy as np
import pytest

from SpineLabelerLib import Volume
from SpineLabelerLib.axial.slices import AxialSlice


@pytest.fixture
def axial_slice():
    """Air, 60 mm wide and 40 mm deep, with a block of bone centered at RAS (49.75, 29.5, 7)."""
    voxels = np.full((1, 40, 120), -2048.0)
    voxels[0, 26:34, 92:108] = 1000
    voxels[0, 0, 0] = np.nan
    matrix = np.diag([0.5, 1, 1, 1])
    matrix[2, 3] = 7
    return AxialSlice.from_volume_slice(Volume(voxels, matrix).standardize_axes(), 0)


def compute_bone_centroid(axial_slice):
    bone = axial_slice.pixels + 1000
    return (np.indices(bone.shape) * bone).sum((1, 2)) / bone.sum()


def test_slice_uses_radiological_convention(axial_slice):
    assert compute_bone_centroid(axial_slice) == pytest.approx([9.5, 19.5])


def test_padding_and_nan_become_air(axial_slice):
    assert axial_slice.pixels.min() == -1000


@pytest.mark.parametrize(
    "resample",
    [
        lambda axial_slice: axial_slice,
        lambda axial_slice: axial_slice.resample(2.0),
        lambda axial_slice: axial_slice.pad_to_square().resize((90, 90)),
    ],
)
def test_resampling_preserves_ras_position(axial_slice, resample):
    resampled = resample(axial_slice)
    assert resampled.to_ras(compute_bone_centroid(resampled)) == pytest.approx((49.75, 29.5, 7), abs=0.05)

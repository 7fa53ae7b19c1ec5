"""Recognizing voxels that were not acquired, and values that are not Hounsfield units."""

import numpy as np
import pytest
from scipy import ndimage

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.coverage import PlaneCoverage, find_padding_values, is_intensity_projection


@pytest.fixture
def voxels():
    """Integer texture that varies slowly along the first axis, as anatomy does."""
    noise = np.random.default_rng(0).normal(size=(60, 20, 20))
    return (500 + 900 * ndimage.gaussian_filter1d(noise, 3, axis=0) + 20 * noise[::-1]).round()


def examine_planes(voxels):
    return PlaneCoverage.from_region(voxels, tuple(slice(0, length) for length in voxels.shape), 0)


def test_acquired_planes_are_complete(voxels):
    coverage = examine_planes(voxels)
    assert not coverage.has_missing_plane(0, 59)
    assert coverage.get_max_spacing(0, 59) == 1


@pytest.mark.parametrize("value", [0, -3024, 255, np.nan])
def test_constant_plane_is_missing(voxels, value):
    voxels[30] = value
    coverage = examine_planes(voxels)
    assert coverage.has_missing_plane(30, 30)
    assert not coverage.has_missing_plane(0, 27)


def test_interpolated_planes_widen_the_spacing(voxels):
    voxels[20:26] = np.linspace(voxels[20], voxels[25], 6).round()
    coverage = examine_planes(voxels)
    assert coverage.get_max_spacing(22, 23) == 5
    assert coverage.get_max_spacing(30, 59) == 1


def test_upsampled_scan_keeps_its_acquired_spacing(voxels):
    assert examine_planes(ndimage.zoom(voxels, (237 / 60, 1, 1), order=1)).get_max_spacing(50, 60) == 4


def test_dropped_planes_leave_a_seam(voxels):
    coverage = examine_planes(np.delete(voxels, range(30, 36), 0))
    assert np.flatnonzero(coverage.is_missing).tolist() == [29, 30]


def test_padding_value_is_that_of_a_uniform_corner(voxels):
    voxels[:5] = 7
    assert set(find_padding_values(voxels)) == {7}


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("project", [ndimage.maximum_filter1d, ndimage.minimum_filter1d])
def test_sliding_projection_is_recognized(voxels, project, axis):
    assert is_intensity_projection(project(voxels, 2, axis))


def test_sliding_mean_is_not_a_projection(voxels):
    assert not is_intensity_projection(ndimage.uniform_filter1d(voxels, 3, 0))


def build_ct(air=-1000, fat=-100, muscle=50, noise_std=15):
    materials = np.repeat([air, fat, muscle, 300], [12, 12, 12, 4])
    return Volume(materials + np.random.default_rng(0).normal(0, noise_std, (30, 30, 40)), np.eye(4), modality="CT")


@pytest.mark.parametrize("arguments", [{}, {"noise_std": 80}, {"fat": -125, "muscle": 110}, {"air": -100}])
def test_ct_with_typical_reference_values_is_calibrated(arguments):
    assert build_ct(**arguments).is_calibrated


@pytest.mark.parametrize("arguments", [{"air": -950}, {"fat": -190}, {"fat": -260, "muscle": -130}, {"muscle": 220}])
def test_ct_with_a_wrong_reference_value_is_uncalibrated(arguments):
    assert not build_ct(**arguments).is_calibrated


def test_standardized_mr_is_uncalibrated(phantom):
    voxels = phantom.volume.voxels
    assert not Volume(100 * (voxels - voxels.mean()) / voxels.std(), phantom.volume.ijk_to_ras).is_calibrated

import numpy as np
import pytest

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import CropPose
from SpineLabelerLib.vertebrae.crop import CROP_SHAPE, VertebraCrop, find_scan_box, resample_to_scan

GRADIENT_HU_PER_VOXEL = np.array([3.0, 2.0, 1.0])


def build_ramp_frame(spacing_mm, shape):
    """Return a frame whose value is linear in the array index, so that interpolation reproduces it exactly."""
    standardized = Volume(np.zeros(shape, np.float32), np.diag([*spacing_mm, 1])).standardize_axes()
    standardized.voxels[:] = np.moveaxis(np.indices(standardized.voxels.shape), 0, -1) @ GRADIENT_HU_PER_VOXEL
    return SagittalFrame.from_volume(standardized)


def crop_center(frame, sagittal_angle=0.0):
    return VertebraCrop.from_frame(frame, CropPose(frame.bounds.mean(0), 30.0, sagittal_angle))


@pytest.mark.parametrize("sagittal_angle", [0.0, 0.5])
@pytest.mark.parametrize(("spacing_mm", "shape"), [((0.6, 0.6, 1), (70, 120, 120)), ((3, 1.5, 5), (20, 60, 30))])
def test_crop_samples_scan_at_its_matrix(spacing_mm, shape, sagittal_angle):
    crop = crop_center(build_ramp_frame(spacing_mm, shape), sagittal_angle)
    crop_index = (20, 30, 45)
    expected = transform_points(crop.crop_to_index, crop_index) @ GRADIENT_HU_PER_VOXEL
    assert crop.hounsfield_units[crop_index] == pytest.approx(expected, abs=0.01)


def test_crop_marks_voxels_outside_scan():
    frame = build_ramp_frame((1, 1, 1), (40, 40, 40))
    crop = crop_center(frame)
    voxel_volume_mm3 = abs(np.linalg.det(crop.crop_to_index))
    assert crop.is_covered.sum() * voxel_volume_mm3 == pytest.approx(40**3, rel=0.08)


def test_resampling_to_scan_inverts_crop():
    frame = build_ramp_frame((1, 1, 2), (60, 140, 140))
    crop, box = crop_center(frame, 0.3), np.s_[25:35, 65:85, 55:85]
    values = resample_to_scan(crop.hounsfield_units, crop.crop_to_index, box, np.nan)
    assert values == pytest.approx(frame.volume.voxels[box], abs=0.05)


def test_empty_mask_has_no_scan_box():
    assert find_scan_box(np.zeros(CROP_SHAPE, bool), np.eye(4), CROP_SHAPE) is None

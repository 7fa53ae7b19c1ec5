"""Crops and morphometry points, on solids with known corners."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from support.scans import reorder_axes

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.arrays import sigmoid
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses, extract_crop
from SpineLabelerLib.shapes.morphometry import BodyMask
from SpineLabelerLib.shapes.network_io import CROP_GRID

CENTER_RAS = np.array([3.0, -4.0, 5.0])
HALF_WIDTH, HALF_DEPTH, HALF_HEIGHT = 22, 16, 13


def make_empty_volume(spacing=(2.0, 1.0, 1.0)):
    """Return a 96 mm cube centered on the origin, and the RAS position of each voxel."""
    matrix = np.diag([*spacing, 1])
    matrix[:3, 3] = -48
    shape = np.rint(96 / np.array(spacing[::-1])).astype(int)
    volume = Volume(np.zeros(shape, np.float32), matrix)
    return volume, volume.to_ras(np.moveaxis(np.indices(shape), 0, -1)[..., ::-1])


def make_crop(volume, sagittal_angle=0.0, coronal_slope=0.0):
    frame = SagittalFrame.from_volume(volume)
    return extract_crop(
        frame, CropPose(frame.from_ras(CENTER_RAS + [2, 1, -1]), 35.0, sagittal_angle, coronal_slope), CROP_GRID
    )


def make_cylinder_mask(axes=None, wedge=0.0, dent=0.0, coronal_slope=0.0):
    """Return an elliptic cylinder, `wedge` mm shorter anteriorly than centrally, with a superior depression of
    `dent` mm."""
    crop = make_crop(make_empty_volume()[0], coronal_slope=coronal_slope)
    right, anterior, superior = np.moveaxis(
        (crop.compute_pixel_positions() - CENTER_RAS) @ (np.eye(3) if axes is None else axes).T, -1, 0
    )
    radius = np.hypot(right / HALF_WIDTH, anterior / HALF_DEPTH)
    half_height = HALF_HEIGHT - wedge / 2 * anterior / HALF_DEPTH
    top = half_height - dent * np.clip(1 - (radius / 0.8) ** 2, 0, 1)
    return BodyMask(
        crop, sigmoid(3 * np.minimum.reduce([HALF_DEPTH * (1 - radius), top - superior, half_height + superior]))
    )


@pytest.mark.parametrize(
    ("spacing", "coronal_slope"), [((4.0, 0.5, 0.5), 0), ((0.8, 0.8, 2.5), 0), ((2.0, 1.0, 1.0), -0.6)]
)
def test_crop_pixels_match_their_ras_positions(spacing, coronal_slope):
    volume, ras = make_empty_volume(spacing)
    ramp = Volume(ras @ [1.0, 2.0, -3.0], volume.ijk_to_ras)
    for stored in (ramp, reorder_axes(ramp, (2, 0, 1), (True, False, True))):
        crop = make_crop(stored, sagittal_angle=0.4, coronal_slope=coronal_slope)
        is_interior = np.abs(crop.compute_pixel_positions()).max(-1) < 44
        assert np.allclose(
            crop.pixels[is_interior], (crop.compute_pixel_positions() @ [1, 2, -3])[is_interior], atol=0.01
        )


def test_crop_rows_follow_sagittal_angle():
    frame = SagittalFrame.from_volume(make_empty_volume()[0])
    crop = extract_crop(frame, CropPose(frame.from_ras([0, 0, 40]), 26.0, np.radians(30)), CROP_GRID)
    assert np.allclose(crop.index_to_ras[:3, 1], [0, -0.5, -np.sqrt(0.75)])


def test_crop_marks_pixels_outside_scan():
    frame = SagittalFrame.from_volume(make_empty_volume()[0])
    crop = extract_crop(frame, CropPose(frame.from_ras([0, 0, 40]), 26.0, np.radians(30)), CROP_GRID)
    assert np.array_equal(crop.in_scan, crop.compute_pixel_positions()[0, ..., 2] <= 47.5)


def test_collapsed_body_does_not_shrink_its_crop():
    inferior_mm = np.cumsum([0, 35, 35, 35, 22, 22, 35, 35, 35])
    assert estimate_crop_poses(np.column_stack([inferior_mm, 0 * inferior_mm, 0 * inferior_mm]))[4].level_height > 28


@pytest.mark.parametrize(
    ("degrees", "coronal_slope"),
    [((0, 0, 0), 0), ((18, 0, 0), 0), ((-12, 14, 0), 0), ((8, -10, 15), 0), ((0, 25, 0), -0.45)],
)
def test_corners_and_axes_follow_body_rotation(degrees, coronal_slope):
    axes = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix().T
    body = make_cylinder_mask(axes, coronal_slope=coronal_slope)
    assert np.linalg.norm(body.crop.to_ras(body.centroid) - CENTER_RAS) < 0.2
    sagittal_posterior = np.cross(axes[0], [0, 0, 1])
    shape = body.fit_shape(body.centroid[0], rotation=sagittal_posterior[0] / -sagittal_posterior[1])
    corners = (
        CENTER_RAS + np.array([(0, 1, 1), (0, -1, 1), (0, -1, -1), (0, 1, -1)]) * [0, HALF_DEPTH, HALF_HEIGHT] @ axes
    )
    assert shape.in_3d
    assert np.linalg.norm(shape.corners - corners, axis=1).max() < 1.5
    assert np.degrees(np.arccos(np.sum(shape.axes * axes, 1).clip(max=1))).max() < 3


@pytest.mark.parametrize("deformity", [{}, {"wedge": 4}, {"dent": 6}])
def test_lateral_walls_do_not_bias_roll(deformity):
    body = make_cylinder_mask(Rotation.from_euler("y", 10, degrees=True).as_matrix().T, **deformity)
    right, _, superior = body.fit_shape(body.centroid[0]).axes.up
    assert np.degrees(np.arctan2(right, superior)) == pytest.approx(10, abs=0.6)


def test_points_reflect_wedge_and_endplate_depression():
    body = make_cylinder_mask(wedge=4, dent=6)
    shape = body.fit_shape(body.centroid[0])
    superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = np.array(shape.corners)[:, 2]
    # The solid's edges are smooth, so its corners lie 2 mm inside its walls.
    assert (superior_posterior - inferior_posterior) - (superior_anterior - inferior_anterior) == pytest.approx(
        8 * 14 / 16, abs=0.5
    )
    assert np.array(shape.middles)[:, 2] - CENTER_RAS[2] == pytest.approx([7, -13], abs=0.6)

from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scans import reorder_axes

from SpineLabelerLib import InputError, Volume
from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.geometry.sagittal import SagittalFrame

AXIS_ORDERS = list(product(permutations(range(3)), product((False, True), repeat=3)))


@st.composite
def draw_matrix(draw):
    def draw_triple(low, high):
        return np.array(draw(st.tuples(*[st.floats(low, high)] * 3)))

    matrix = np.eye(4)
    shear = np.eye(3) + np.triu(np.ones((3, 3)), 1) * draw(st.floats(-0.2, 0.2))
    matrix[:3, :3] = Rotation.from_rotvec(draw_triple(-3, 3)).as_matrix() @ shear * draw_triple(0.4, 4)
    matrix[:3, 3] = draw_triple(-300, 300)
    return matrix


def make_ramp_volume(matrix, shape=(26, 30, 28)):
    """Return a volume whose values are a linear function of RAS."""
    ijk = np.stack(np.meshgrid(*map(np.arange, shape), indexing="ij")[::-1], -1)
    return Volume((transform_points(matrix, ijk) @ [1, 2, 3] + 5000).astype(np.float32), matrix)


@given(draw_matrix(), st.sampled_from([0.8, 1.25, 2.5]))
def test_stack_pixels_match_their_ras_positions(matrix, pixel_mm):
    frame = SagittalFrame.from_volume(make_ramp_volume(matrix))
    stack = frame.resample_stack(pixel_mm, 3.0)
    rows, columns, slices = np.indices(stack.pixels.shape).reshape(3, -1)
    points = stack.to_frame(rows, columns, slices)
    is_interior = frame.compute_edge_distances(points) > 2 * max(pixel_mm, 1)
    expected = frame.to_ras(points[is_interior]) @ [1, 2, 3] + 5000
    assert np.allclose(stack.pixels[rows, columns, slices][is_interior], expected, atol=0.02)
    assert np.allclose(frame.from_ras(frame.to_ras(points)), points)


@given(draw_matrix())
def test_frame_axes_point_inferior_posterior_and_right(matrix):
    inferior, posterior, right = SagittalFrame.from_volume(make_ramp_volume(matrix, (2, 2, 2))).frame_to_ras[:3, :3].T
    assert inferior[2] < 0
    assert posterior[1] < 0
    assert right[0] > 0
    assert abs(posterior[2]) < 1e-9


@given(draw_matrix())
def test_volume_round_trips_through_simpleitk(matrix):
    volume = make_ramp_volume(matrix, (2, 3, 4))
    restored = Volume.from_sitk(volume.to_sitk())
    assert np.allclose(restored.ijk_to_ras, matrix)
    assert np.array_equal(restored.voxels, volume.voxels)


@pytest.mark.parametrize(("order", "flips"), AXIS_ORDERS)
def test_all_axis_orders_standardize_identically(order, flips):
    volume = make_ramp_volume(np.diag([1, 2, 3, 1.0]), (3, 4, 5))
    first, second = volume.standardize_axes(), reorder_axes(volume, order, flips).standardize_axes()
    assert np.array_equal(first.voxels, second.voxels)
    assert np.allclose(first.ijk_to_ras, second.ijk_to_ras)


def test_lps_is_converted_to_ras():
    image = sitk.Image(2, 2, 2, sitk.sitkInt16)
    image.SetOrigin((1, 2, 3))
    assert transform_points(Volume.from_sitk(image).ijk_to_ras, [1, 0, 0]).tolist() == [-2, -2, 3]


def test_curved_slice_follows_path():
    stack = SagittalFrame.from_volume(make_ramp_volume(np.diag([1, 1, 1, 1.0]))).resample_stack(1.0, 1.0)
    path = np.linspace(5, 20, len(stack.pixels))[:, None]
    assert np.allclose(stack.reformat_curved(path).pixels[:, 0, 0] - stack.pixels[:, 0, 0], path[:, 0], atol=0.05)


@pytest.mark.parametrize(
    ("voxels", "matrix", "message"),
    [
        (np.zeros((4, 4)), np.eye(4), "three axes"),
        (np.zeros((2, 2, 2), complex), np.eye(4), "real numbers"),
        (np.zeros((2, 2, 2)), np.diag([1, 0, 1, 1]), "do not span"),
        (np.zeros((2, 2, 2)), np.full((4, 4), np.nan), "do not span"),
        (np.zeros((2, 2, 2)), np.diag([1, 1, 5000, 1]), "past the limit"),
    ],
)
def test_invalid_volume_is_rejected(voxels, matrix, message):
    with pytest.raises(InputError, match=message):
        Volume(voxels, matrix)


def test_mr_with_negative_noise_is_not_hounsfield(phantom):
    noise = np.random.default_rng(0).normal(0, 45, phantom.volume.voxels.shape)
    assert not Volume(phantom.volume.voxels / 4 + noise, np.eye(4)).is_hounsfield


def test_ct_and_cropped_ct_are_hounsfield(ct):
    assert ct.is_hounsfield
    assert Volume(ct.voxels[40:60, 130:200, 110:200], ct.ijk_to_ras).is_hounsfield

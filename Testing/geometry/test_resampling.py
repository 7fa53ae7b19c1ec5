import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.resampling import OBLIQUE_CHUNK_ROWS, BlockDownsampler, interpolate_bilinear
from SpineLabelerLib.geometry.sagittal import SagittalFrame


def make_frame(voxels, inferior=1.0, posterior=1.0, right=1.0, tilt_degrees=0):
    """Return the frame of `voxels`, which are indexed `[inferior, posterior, right]`."""
    matrix = np.array([[right, 0, 0, 0], [0, -posterior, 0, 0], [0, 0, -inferior, 0], [0, 0, 0, 1.0]])
    matrix[:3, :3] = Rotation.from_euler("x", tilt_degrees, degrees=True).as_matrix() @ matrix[:3, :3]
    return SagittalFrame.from_volume(Volume(voxels, matrix))


def make_noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def test_bilinear_interpolation_matches_scipy():
    planes = make_noise(9, 7, 3)
    rows, columns = np.random.default_rng(1).uniform(-2, 11, (2, 20, 5))
    slices = np.moveaxis(planes, 2, 0)
    expected = [ndimage.map_coordinates(plane, [rows, columns], order=1, mode="nearest") for plane in slices]
    assert np.allclose(interpolate_bilinear(planes, rows, columns), np.dstack(expected), atol=1e-6)


@pytest.mark.parametrize(
    ("target_size", "expected_size"), [(0.4, 1), (1.6, 1), (1.75, 2), (2.5, 2), (2.75, 3), (99, 8)]
)
def test_block_size_is_rounded_and_limited_to_array(target_size, expected_size):
    blocks = BlockDownsampler.from_bounds(
        make_noise(8, 8, 8), np.array([[0, 0, 0], [7, 7, 7]]), np.full(3, target_size)
    )
    assert blocks.block_size.tolist() == [expected_size] * 3


def test_downsampling_by_two_averages_blocks_across_chunk_boundaries():
    row_count = OBLIQUE_CHUNK_ROWS + 20
    voxels = make_noise(2 * row_count, 8, 6)
    box = np.array([[0.5, 0.5, 0], [1000, 1000, 1000]])
    stack = make_frame(voxels).resample_stack(2.0, 2.0, box)
    assert np.allclose(stack.pixels, voxels.reshape(row_count, 2, 4, 2, 3, 2).mean((1, 3, 5)), atol=1e-6)
    assert stack.right_mm[0].tolist() == [0.5, 2.5, 4.5]


def test_subsampled_stack_averages_only_across_slices():
    voxels = make_noise(9, 9, 4)
    stack = make_frame(voxels).resample_stack(3.0, 2.0, np.array([[1, 1, 0], [8, 8, 3]]), subsample=True)
    assert np.allclose(stack.pixels, voxels[1::3, 1::3].reshape(3, 3, 2, 2).mean(-1), atol=1e-6)


def test_box_selects_region_of_scan():
    voxels = make_noise(20, 20, 6)
    stack = make_frame(voxels, right=4.0).resample_stack(1.0, 4.0, np.array([[5, 3, 8], [9, 10, 12]]))
    assert np.allclose(stack.pixels, voxels[5:10, 3:11, 2:4])
    assert stack.origin_mm.tolist() == [5, 3]
    assert stack.right_mm[0].tolist() == [8, 12]


def test_non_finite_voxels_become_minimum():
    voxels = make_noise(6, 6, 1) + 5
    voxels[2, 3], voxels[4, 4] = np.nan, np.inf
    pixels = make_frame(voxels).resample_stack(1.0, 1.0).pixels
    assert pixels[2, 3] == pixels[4, 4] == np.nanmin(voxels)


def test_oblique_scan_has_correct_coverage_and_padded_corners():
    stack = make_frame(make_noise(60, 40, 1) + 5, tilt_degrees=30).resample_stack(1.0, 1.0)
    assert stack.in_scan.sum() == pytest.approx(60 * 40, rel=0.01)
    assert not stack.in_scan[0, 0]
    assert np.all(stack.pixels[~stack.in_scan] == stack.pixels.min())


def test_edge_distances_are_measured_to_voxel_faces():
    # Faces at -1 and 19 mm inferior, and at -0.25 and 9.75 mm posterior.
    frame = make_frame(make_noise(10, 20, 2), inferior=2.0, posterior=0.5)
    points = np.array([[0, 5, 0], [9, 9, 0], [22, 5, 0]])
    assert frame.compute_edge_distances(points) == pytest.approx([1, 0.75, -3])


def test_padding_is_distinguished_from_dark_tissue():
    voxels = make_noise(20, 20, 1)
    voxels[:5], voxels[10, 10] = 0, 0
    frame = make_frame(voxels)
    assert [frame.is_padding(np.array([inferior, 10, 0])) for inferior in (-9, 3, 4, 10)] == [True, True, False, False]


def test_tissue_box_is_centered_on_patient():
    voxels = np.zeros((30, 30, 30), np.float32)
    voxels[:, 10:20, 4:11] = 500
    box = make_frame(voxels, 10.0, 10.0, 10.0).compute_tissue_box(half_width_mm=20)
    assert box.tolist() == [[0, 100 - 15, 70 - 20], [290, 190 + 15, 70 + 20]]

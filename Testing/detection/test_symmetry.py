import numpy as np
import pytest

from SpineLabelerLib.detection.asymmetry import compute_asymmetry
from SpineLabelerLib.detection.centerline import Centerline
from SpineLabelerLib.detection.symmetry import find_symmetry_positions, fit_symmetry_centerline
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.spine.candidates import Candidates

INFERIOR_MM = 30.0 + 30 * np.arange(5)
POSTERIOR_MM = 40.0


def make_cylinder_stack(axis_right_mm=0.0, roll=0.0, rotation=0.0, half_width_mm=50):
    """Return a cylinder of bone with a posterior canal. Its axis is at `axis_right_mm` at the middle body."""
    right_mm = np.arange(-half_width_mm, half_width_mm + 1, 2.0)
    inferior, posterior, right = np.meshgrid(np.arange(180.0), np.arange(100.0), right_mm, indexing="ij", sparse=True)
    lateral, depth = right - axis_right_mm - roll * (inferior - INFERIOR_MM[2]), posterior - POSTERIOR_MM
    lateral, depth = (
        lateral * np.cos(rotation) - depth * np.sin(rotation),
        depth * np.cos(rotation) + lateral * np.sin(rotation),
    )
    bone = np.exp(-((np.hypot(lateral, depth) / 16) ** 4))
    canal = np.exp(-((np.hypot(lateral, depth - 26) / 8) ** 2))
    pixels = (0.1 + 0.5 * bone + 0.8 * canal).astype(np.float32)
    return SagittalStack(pixels, np.ones((180, 100), bool), np.zeros(2), 1.0, np.tile(right_mm, (180, 1)), False)


def make_bodies(right_mm=0.0):
    centers = np.column_stack([INFERIOR_MM, np.full(5, POSTERIOR_MM), np.broadcast_to(right_mm, 5)])
    return Candidates.create_inferred(centers, np.full(5, 30.0), np.zeros(5))


def test_asymmetry_is_zero_only_on_true_plane():
    true_plane, shifted, unrotated, unrolled = [0.2, 0.25, 0.2], [0.4, 0.25, 0.2], [0.2, 0, 0.2], [0.2, 0.25, -0.2]
    planar_stack = make_cylinder_stack(6, roll=0.2, rotation=np.arctan(0.25))
    (costs,) = compute_asymmetry(
        planar_stack, make_bodies()[[2]], np.array([[true_plane, shifted, unrotated, unrolled]])
    )
    assert costs[0] < 0.005
    assert np.all(costs[1:] > 0.1)


def test_plane_outside_scan_is_asymmetric():
    planar_stack, planes = make_cylinder_stack(), np.zeros((5, 1, 3))
    assert np.all(compute_asymmetry(planar_stack, make_bodies(right_mm=49), planes) == 1)


def test_plane_in_padding_is_asymmetric():
    planar_stack, planes = make_cylinder_stack(), np.zeros((5, 1, 3))
    planar_stack.pixels[:] = 0
    assert np.all(compute_asymmetry(planar_stack, make_bodies(), planes) == 1)


@pytest.mark.parametrize(
    ("right", "roll", "rotation"), [(7, 0, 0), (-9, 0, 0), (3, 0.1, 0), (4, 0, 0.25), (0, -0.12, -0.2)]
)
def test_axis_is_found_within_one_millimeter(right, roll, rotation):
    positions_mm = find_symmetry_positions(make_cylinder_stack(right, roll, rotation), make_bodies(), np.zeros(5))
    assert positions_mm == pytest.approx(right + roll * (INFERIOR_MM - INFERIOR_MM[2]), abs=1)


def test_body_outside_search_range_is_recovered_from_neighbors():
    positions_mm = find_symmetry_positions(make_cylinder_stack(), make_bodies(right_mm=[24, 0, 0, 0, 0]), np.zeros(5))
    assert positions_mm == pytest.approx(0, abs=1)


def test_positions_are_unchanged_with_too_few_slices():
    assert (
        find_symmetry_positions(make_cylinder_stack(2, half_width_mm=5), make_bodies(right_mm=-1), np.zeros(5)).tolist()
        == [-1] * 5
    )


def test_centerline_follows_initial_line_beyond_end_bodies():
    initial_line = Centerline(
        np.array([[-30, POSTERIOR_MM, -10], [0, POSTERIOR_MM, 0], [180, POSTERIOR_MM, 0], [210, POSTERIOR_MM, 4]])
    )
    line = fit_symmetry_centerline(make_cylinder_stack(5), make_bodies(), initial_line)
    assert line.interpolate_right(np.array([-30, 90, 210])) == pytest.approx([-5, 5, 9], abs=0.6)

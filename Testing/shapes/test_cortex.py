"""A box of bone, 32 mm deep and 24 mm high, whose six points are slightly displaced."""

import numpy as np
import pytest

from SpineLabelerLib import Volume
from SpineLabelerLib.shapes.cortex import refine_shape_to_cortex
from SpineLabelerLib.spine.shape import Shape

CORNER_SIGNS = np.array([[0, 1, 1], [0, -1, 1], [0, -1, -1], [0, 1, -1]])


def make_box_volume(slice_mm=1.0, bone_hu=400, background_hu=60):
    right, anterior, superior = (np.arange(-29.5, 30, step) for step in (1, 1, slice_mm))
    inside = (np.abs(superior)[:, None, None] < 12) & (np.abs(anterior)[:, None] < 16) & (np.abs(right) < 20)
    matrix = np.diag([1, 1, slice_mm, 1.0])
    matrix[:3, 3] = -29.5
    return Volume(np.where(inside, bone_hu, background_hu).astype(np.int16), matrix)


def make_shape(half_depth=15.3, half_height=12.0):
    return Shape(CORNER_SIGNS * [0, half_depth, half_height], [(0, 0, half_height), (0, 0, -half_height)], True)


@pytest.mark.parametrize("error_mm", [-1, 0, 1])
def test_points_move_halfway_to_bone_edge(error_mm):
    refined = refine_shape_to_cortex(make_shape(15.3 + error_mm, 12 + error_mm), make_box_volume())
    expected = make_shape(15.3 + error_mm / 2, 12 + error_mm / 2)
    assert np.array(refined.points) == pytest.approx(np.array(expected.points), abs=0.1)


def test_thick_slices_refine_walls_but_not_heights():
    corners = np.array(refine_shape_to_cortex(make_shape(14.3, 11), make_box_volume(slice_mm=3)).corners)
    assert np.abs(corners[:, 2]) == pytest.approx(11)
    assert np.abs(corners[:, 1]) == pytest.approx(14.8, abs=0.1)


def test_points_do_not_move_without_edge():
    assert np.array(refine_shape_to_cortex(make_shape(), make_box_volume(bone_hu=60)).points) == pytest.approx(
        np.array(make_shape().points)
    )


def test_disc_gas_is_not_mistaken_for_endplate():
    volume = make_box_volume()
    voxels = volume.voxels.copy()
    voxels[44:47] = -1000  # from 2 mm above the top
    refined = refine_shape_to_cortex(make_shape(), Volume(voxels, volume.ijk_to_ras))
    assert refined.middles[0][2] == pytest.approx(12, abs=0.05)

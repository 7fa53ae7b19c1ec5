"""The level at a point or plane. The synthetic bodies are 30 mm apart on the S axis, the first at -30 mm."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import list_levels, make_column, set_spacings

from SpineLabelerLib import Spine
from SpineLabelerLib.result.spine import assign_levels


@pytest.fixture
def short_spine() -> Spine:
    """L3 to S1, with the first disc 3 mm above the midpoint of its bodies."""
    return assign_levels(replace(make_column(list_levels("L3", "S1")), discs=[(0, 0, -42)]))


def get_level_name(spine, ras):
    level = spine.level_at(ras)
    return level and level.name


@pytest.mark.parametrize(
    ("superior_mm", "expected"),
    [
        (-16.4, None),
        (-16.6, "L3"),
        (-30, "L3"),
        (-38, "L3"),
        (-38.2, "L3-L4"),
        (-45.8, "L3-L4"),
        (-46, "L4"),
        (-71, "L4"),
        (-71.2, "L4-L5"),
        (-108.8, "L5-S1"),
        (-109, "S1"),
        (-120, "S1"),
        (-133.4, "S1"),
        (-133.6, None),
    ],
)
def test_disc_extends_13_percent_and_end_body_45_percent_of_spacing(short_spine, superior_mm, expected):
    assert get_level_name(short_spine, (0, 0, superior_mm)) == expected


@pytest.mark.parametrize(
    ("ras", "expected"),
    [
        ((0, 0, -60), "L1"),
        ((40, 90, -68), "L1"),
        ((0, -30, -74), "L1-L2"),
        ((0, 0, -20), "T12"),
        ((0, 0, -5), None),
        ((0, 0, -240), None),
        ((400, 0, -60), None),
    ],
)
def test_point_is_projected_onto_centerline(ras, expected):
    assert get_level_name(assign_levels(make_column(list_levels("T12", "S2"))), ras) == expected


@pytest.mark.parametrize(("distance_mm", "expected"), [(249.5, "L4"), (250.5, None)])
def test_point_farther_than_250_mm_has_no_level(short_spine, distance_mm, expected):
    assert get_level_name(short_spine, (distance_mm, 0, -60)) == expected


@pytest.mark.parametrize(("superior_mm", "expected"), [(-44, "C1"), (-46, "C2")])
def test_c1_and_c2_meet_at_their_midpoint(superior_mm, expected):
    assert get_level_name(assign_levels(make_column(list_levels("C1", "C4"))), (0, 0, superior_mm)) == expected


def test_centerline_extends_by_spacing_at_each_end():
    spine = assign_levels(set_spacings(make_column(list_levels("L3", "S1")), [20, 30, 40]))
    assert spine.build_centerline()[:, 2] == pytest.approx([-21, -30, -50, -80, -120, -138])


def test_centerline_of_two_vertebrae_uses_their_spacing():
    assert assign_levels(make_column(["L3", "L4"])).build_centerline()[:, 2] == pytest.approx([-16.5, -30, -60, -73.5])


def test_centerline_of_single_vertebra_uses_default_height():
    expected = np.array([[0, 0, -17.4], [0, 0, -30], [0, 0, -42.6]])
    assert assign_levels(make_column(["L3"])).build_centerline() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("origin", "normal", "superior_mm"),
    [
        ((9, 9, -50), (0, 0, 2), -50),
        ((9, 9, -60), (0, 0, -1), -60),
        ((0, 0, -20), (0, 0, 1), -20),
        ((0, 0, -130), (0, 0, 1), -130),
        ((0, 10, -80), (0, 1, 1), -70),
        ((0, 0, -70), (0, 2.6, 1), -70),
    ],
)
def test_plane_intersects_centerline(short_spine, origin, normal, superior_mm):
    assert short_spine.intersect_plane(origin, normal) == pytest.approx((0, 0, superior_mm))


@pytest.mark.parametrize("superior_mm", [-30, -120, -133.5])
def test_plane_through_centerline_vertex_intersects_there(short_spine, superior_mm):
    assert short_spine.intersect_plane((0, 0, superior_mm), (0, 0, 1)) == pytest.approx((0, 0, superior_mm))


def test_nearly_parallel_plane_has_no_intersection(short_spine):
    assert short_spine.intersect_plane((0, 0, -70), (0, 2.8, 1)) is None


def test_plane_beyond_end_has_no_intersection(short_spine):
    assert short_spine.intersect_plane((0, 0, -16.49), (0, 0, 1)) is None


def test_most_perpendicular_of_two_intersections_is_returned():
    curved_spine = assign_levels(
        replace(make_column(list_levels("L3", "L5")), ras=[(0, 0, 0), (0, 20, -20), (0, -10, -30)])
    )
    assert curved_spine.intersect_plane((0, 5, 0), (0, 1, 0)) == pytest.approx((0, 5, -25))


def test_result_without_spine_has_no_levels():
    spine = assign_levels(replace(make_column(["L3"]), is_complete=[False]))
    assert spine.level_at((0, 0, -30)) is None
    assert spine.intersect_plane((0, 0, -30), (0, 0, 1)) is None

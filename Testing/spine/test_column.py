from dataclasses import replace

import pytest
from support.spines import add_ribs, list_levels, make_column

from SpineLabelerLib.spine.column import Column


@pytest.fixture
def column_with_ribs() -> Column:
    """T10 to L2, with the last rib at index 2."""
    return add_ribs(make_column(list_levels("T10", "L2")), "RR RR RR -- --")


def test_arrays_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        make_column(list_levels("L3", "S1")).ras[0] = 0


@pytest.mark.parametrize(("probability", "expected"), [(0.5, {"S1": 3}), (0.49, {})])
def test_landmark_needs_probability_of_one_half(probability, expected):
    lumbar_column = make_column(list_levels("L3", "S1"))
    assert (
        replace(
            lumbar_column, landmark_probabilities=probability * lumbar_column.landmark_probabilities
        ).find_visible_landmarks()
        == expected
    )


def test_truncated_c2_is_not_a_landmark():
    assert replace(make_column(list_levels("C2", "C5")), is_complete=[0, 1, 1, 1]).find_visible_landmarks() == {}


def test_last_rib_is_not_accepted_far_from_thoracolumbar_junction():
    assert add_ribs(make_column(list_levels("T3", "T7")), "RR RR RR -- --").last_rib is None


def test_removing_body_keeps_ribs_on_their_bodies(column_with_ribs):
    assert column_with_ribs.remove_body(0).last_rib.body_index == 1


def test_inserting_body_keeps_ribs_on_their_bodies(column_with_ribs):
    assert column_with_ribs.insert_body([0, 0, 0]).last_rib.body_index == 3


def test_body_inserted_below_last_rib_has_unknown_ribs(column_with_ribs):
    assert column_with_ribs.insert_body(column_with_ribs.ras[2:4].mean(0)).last_rib is None

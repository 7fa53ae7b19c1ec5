"""Pins on synthetic columns, with bodies 30 mm apart on the S axis and the first at -30 mm."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import get_centers, get_certain_levels, get_levels, get_reason_codes, list_levels, make_column

from SpineLabelerLib import PinError, Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.column import Anomaly
from SpineLabelerLib.spine.uncertainty import ReasonCode


@pytest.fixture
def lumbar_spine():
    return assign_levels(make_column(list_levels("T12", "S1")))


@pytest.fixture
def single_vertebra():
    return assign_levels(make_column(["L3"]))


def get_superior_coordinates(spine):
    return [vertebra.ras[2] for vertebra in spine.vertebrae]


@pytest.mark.parametrize(
    ("pins", "message"),
    [
        ({"L4": (0, 0, -60), "L2": (0, 0, -120)}, "contradict"),
        ({"L1": (0, 0, -60), "L4": (0, 0, -90)}, "L4 is 1 below L1"),
        ({"L1": (0, 0, -60), "L2": (0, 0, -62)}, "same vertebra"),
        ({"L1": (0, 0, -60), "l1": (0, 0, -90)}, "twice"),
        ({"L7": (0, 0, -60)}, "not a vertebra"),
        ({"L1": (0, 0)}, "three numbers"),
        ({"L1": (0, 0, np.nan)}, "three numbers"),
        ({"L1": (0, 300, -60)}, "300 mm from the spine"),
    ],
)
def test_invalid_pins_raise_pin_error(pins, message):
    with pytest.raises(PinError, match=message):
        assign_levels(make_column(list_levels("T12", "S2")), pins)


def test_pin_outside_chosen_variant_raises_pin_error(lumbar_spine):
    with pytest.raises(PinError, match="5 lumbar vertebrae has no L6"):
        lumbar_spine.with_variant(Variant()).with_pins({"L6": (0, 0, -180)})


def test_pin_on_empty_column_raises_pin_error(single_vertebra):
    with pytest.raises(PinError, match="no spine was found"):
        corrections.delete_vertebra(single_vertebra, 0).with_pins({"L2": (0, 0, -30)})


def test_pin_beyond_end_extends_levels():
    spine = assign_levels(make_column(list_levels("T5", "T9"))).with_pins({"T3": (0, 0, 30)})
    assert get_levels(spine) == list_levels("T3", "T9")
    assert [vertebra.inferred for vertebra in spine.vertebrae[:3]] == [False, True, False]


@pytest.mark.parametrize(
    ("pin_mm", "added_mm"), [(-13, []), (-11, [-11]), (17, [17]), (19, [19, -5.5]), (47, [47, 8.5])]
)
def test_pin_beyond_end_adds_one_body_per_level_height(lumbar_spine, pin_mm, added_mm):
    extended = lumbar_spine.with_pins({"T5": (0, 0, pin_mm)})
    expected = [*added_mm, *get_superior_coordinates(lumbar_spine)]
    assert get_superior_coordinates(extended) == pytest.approx(expected, abs=0.01)
    is_inferred = [vertebra.inferred for vertebra in extended.vertebrae[: len(added_mm)]]
    assert is_inferred == [index > 0 for index in range(len(added_mm))]


def test_pin_on_spinous_process_snaps_to_body(lumbar_spine):
    assert lumbar_spine.with_pins({"L3": (0, -77, -210)}).pins == {"L3": (0, 0, -210)}


def test_pin_beyond_spinous_process_raises_pin_error(lumbar_spine):
    with pytest.raises(PinError, match="79 mm from the spine"):
        lumbar_spine.with_pins({"L3": (0, -79, -210)})


@pytest.mark.parametrize(("ras", "expected_mm"), [((0, 5, -40), [-30]), ((0, 0, -90), [-30, -60, -90])])
def test_pin_matches_or_extends_single_vertebra(single_vertebra, ras, expected_mm):
    assert get_superior_coordinates(single_vertebra.with_pins({"L2": ras})) == expected_mm


@pytest.mark.parametrize(("ras", "vertebra_count"), [((-20, -20, -47.5), 1), ((0, 0, -137), 4)])
def test_single_vertebra_is_assumed_upright(single_vertebra, ras, vertebra_count):
    assert len(single_vertebra.with_pins({"L3": ras}).vertebrae) == vertebra_count


def test_pin_restores_unreported_body(lumbar_spine):
    assert get_levels(corrections.delete_vertebra(lumbar_spine, 0).with_pins({"T12": (0, 0, -32)})) == get_levels(
        lumbar_spine
    )


def test_pins_are_sorted_from_superior_to_inferior(lumbar_spine):
    assert list(lumbar_spine.with_pins({"L5": (0, 0, -180), "L1": (0, 0, -60)}).pins) == ["L1", "L5"]


def test_pinned_vertebra_has_confidence_one(lumbar_spine):
    pinned = lumbar_spine.with_pins({"L1": get_centers(lumbar_spine)["L1"]})
    assert np.isclose(pinned.vertebrae[1].confidence, 1)


@pytest.fixture
def undirected_spine():
    """T5 to T9 with a pin on T7, in a scan that does not show which end is superior and spans S = -165 to -15 mm."""
    column = replace(
        make_column(list_levels("T5", "T9")),
        is_direction_known=False,
        field_of_view=[(0, 50, -15), (0, 50, -165), (0, -50, -15)],
    )
    return assign_levels(column, {"T7": (0, 0, -90)})


def test_one_pin_with_unknown_direction_gives_no_certain_level(undirected_spine):
    assert get_reason_codes(undirected_spine) == [ReasonCode.UNKNOWN_DIRECTION]
    assert get_certain_levels(undirected_spine) == []


def test_unknown_direction_is_stored(undirected_spine):
    repinned = from_json(to_json(undirected_spine)).with_pins({"T8": (0, 0, -90)})
    assert get_reason_codes(repinned) == [ReasonCode.UNKNOWN_DIRECTION]


def test_landmark_determines_direction():
    column = replace(make_column(list_levels("L3", "S1")), is_direction_known=False)
    assert assign_levels(column, {"L4": (0, 0, -60)}).status == "confident"


def test_second_pin_determines_direction(undirected_spine):
    assert get_certain_levels(corrections.pin_level(undirected_spine, 3, "T8")) == list_levels("T5", "T9")


def test_second_pin_in_reverse_order_inverts_levels(undirected_spine):
    inverted = corrections.pin_level(undirected_spine, 3, "T6")
    assert get_levels(inverted) == list_levels("T5", "T9")
    assert get_superior_coordinates(inverted) == [-150, -120, -90, -60, -30]
    assert np.array_equal(inverted.orientation, np.diag([-1, 1, -1]))
    assert get_reason_codes(inverted) == [ReasonCode.ACQUISITION_WARNING]


def test_second_inversion_removes_orientation_warning(undirected_spine):
    inverted = corrections.pin_level(undirected_spine, 3, "T6")
    assert inverted.with_pins({"T7": (0, 0, -90), "T8": (0, 0, -120)}).status == "confident"


def test_inversion_keeps_block_vertebra_between_same_bodies(undirected_spine):
    column = undirected_spine.column.replace_anomaly(1, Anomaly.BLOCK_VERTEBRA)
    inverted = assign_levels(column, {"T7": (0, 0, -90), "T6": (0, 0, -120)})
    assert inverted.column.anomalies.index(Anomaly.BLOCK_VERTEBRA) == 4


def test_conflicting_second_pin_replaces_first(undirected_spine):
    assert list(corrections.pin_level(undirected_spine, 3, "T11").pins) == ["T11"]


@pytest.mark.parametrize("ras", [(0, 0, 0), (0, 0, -180), (0, -65, -90)])
def test_pin_outside_stored_scan_raises_pin_error(undirected_spine, ras):
    with pytest.raises(PinError, match="15 mm outside the scan"):
        from_json(to_json(undirected_spine)).with_pins({"T4": ras})


def test_pin_beside_slice_is_accepted(undirected_spine):
    assert undirected_spine.with_pins({"T8": (15, 0, -90)}).pins == {"T8": (0, 0, -90)}


def test_pin_on_body_outside_scan_is_accepted(undirected_spine):
    extended = corrections.add_vertebra(undirected_spine, (0, 0, 0))
    assert list(corrections.pin_level(extended, 0, "T4").pins) == ["T4", "T7"]


def test_field_of_view_follows_transform(undirected_spine):
    moved = corrections.transform_spine(undirected_spine, lambda points: points + [0, 0, 500])
    assert moved.with_pins({"T8": (0, 5, 415)}).pins == {"T8": (0, 0, 410)}

"""Corrections on synthetic columns, with bodies 30 mm apart on the S axis and the first at -30 mm."""

from dataclasses import replace

import numpy as np
import pytest
from support.box_spines import make_box_spine
from support.spines import get_centers, get_levels, list_levels, make_column

from SpineLabelerLib import InputError, PinError, Spine, Status, Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import assign_levels


@pytest.fixture
def lumbar_spine():
    return assign_levels(make_column(list_levels("T12", "S1")))


@pytest.fixture
def long_spine():
    """T6 to S1 without landmarks, so that only pins determine the levels."""
    return assign_levels(make_column(list_levels("T6", "S1"), landmarks=()))


@pytest.fixture
def confirmed_box_spine():
    return corrections.pin_level(make_box_spine(), 3, "L1").confirm()


def get_superior_coordinates(spine):
    return [vertebra.ras[2] for vertebra in spine.vertebrae]


def pin_current_levels(spine, *level_names):
    return spine.with_pins({level: get_centers(spine)[level] for level in level_names})


def depress_l1_endplate(spine):
    """Drag the middle point of the superior endplate of L1 by 7 mm down and 9 mm out of its plane."""
    return corrections.move_shape_point(spine, 3, 4, np.add(spine.vertebrae[3].shape.middles[0], [9, 0, -7]))


@pytest.mark.parametrize(
    ("offset", "level_range", "pins"),
    [
        (1, ("L1", "S1"), {"L4": (0, 0, -120)}),
        (-2, ("T10", "L4"), {"L1": (0, 0, -120)}),
        (6, ("S1", "S1"), {"S1": (0, 0, -30)}),
    ],
)
def test_shift_moves_all_levels_with_one_central_pin(lumbar_spine, offset, level_range, pins):
    spine = corrections.shift_levels(lumbar_spine, offset)
    assert get_levels(spine) == list_levels(*level_range)
    assert spine.pins == pins
    assert spine.corrected


def test_shift_can_leave_single_level(lumbar_spine):
    assert get_levels(corrections.shift_levels(lumbar_spine, -24)) == ["C1"]


@pytest.mark.parametrize("offset", [7, -25])
def test_shift_beyond_spine_raises_pin_error(lumbar_spine, offset):
    with pytest.raises(PinError, match="cannot move further"):
        corrections.shift_levels(lumbar_spine, offset)


@pytest.mark.parametrize(
    ("earlier_pin", "old_level", "new_level", "expected_pins", "variant"),
    [
        ("T6", "L2", "L3", ["T6", "L3"], Variant(thoracic=11, lumbar=6)),
        ("T7", "L2", "L3", ["L3"], Variant()),
        ("L2", "T6", "T7", ["T7", "L2"], Variant(thoracic=13)),
    ],
)
def test_new_level_keeps_only_pins_at_least_eight_levels_away(
    long_spine, earlier_pin, old_level, new_level, expected_pins, variant
):
    spine = corrections.pin_level(
        pin_current_levels(long_spine, earlier_pin), get_levels(long_spine).index(old_level), new_level
    )
    assert list(spine.pins) == expected_pins
    assert spine.variant == variant


def test_new_level_replaces_nearby_pin_of_shift():
    spine = corrections.shift_levels(assign_levels(make_column(list_levels("T12", "S2"))), -1)
    restored = corrections.pin_level(spine, get_levels(spine).index("L5"), "S1")
    assert get_levels(restored) == list_levels("T12", "S1")
    assert list(restored.pins) == ["S1"]


def test_pinning_current_level_keeps_all_pins(long_spine):
    assert list(corrections.pin_level(pin_current_levels(long_spine, "T7"), 2, "t8").pins) == ["T7", "T8"]


def test_distant_pin_is_dropped_if_no_variant_fits(long_spine):
    assert list(corrections.pin_level(pin_current_levels(long_spine, "S1"), 0, "T1").pins) == ["T1"]


def test_compatible_level_keeps_chosen_variant(lumbar_spine):
    assert (
        corrections.pin_level(corrections.choose_variant(lumbar_spine, Variant()), 1, "L2").chosen_variant == Variant()
    )


def test_incompatible_level_clears_chosen_variant(lumbar_spine):
    spine = corrections.pin_level(corrections.choose_variant(lumbar_spine, Variant()), 5, "L6")
    assert spine.chosen_variant is None
    assert spine.variant == Variant(lumbar=6)


def test_chosen_variant_drops_conflicting_pins_from_inferior_end(lumbar_spine):
    spine = corrections.choose_variant(pin_current_levels(lumbar_spine, "L1", "L2", "S1"), Variant(lumbar=6))
    assert list(spine.pins) == ["L1", "L2"]
    assert get_levels(spine)[-1] == "L6"


def test_chosen_variant_drops_pin_of_nonexistent_level(lumbar_spine):
    assert corrections.choose_variant(pin_current_levels(lumbar_spine, "L5"), Variant(lumbar=4)).pins == {}


@pytest.mark.parametrize("index", [1, 3, 5])
def test_deleting_interior_vertebra_renumbers(lumbar_spine, index):
    spine = corrections.delete_vertebra(pin_current_levels(lumbar_spine, "S1"), index)
    assert get_levels(spine) == list_levels("L1", "S1")
    assert lumbar_spine.vertebrae[index].ras[2] not in get_superior_coordinates(spine)


@pytest.mark.parametrize("index", [1, 3, 5])
def test_adding_deleted_vertebra_restores_levels(lumbar_spine, index):
    shortened = corrections.delete_vertebra(pin_current_levels(lumbar_spine, "S1"), index)
    restored = corrections.add_vertebra(shortened, lumbar_spine.vertebrae[index].ras)
    assert get_levels(restored) == get_levels(lumbar_spine)
    assert get_superior_coordinates(restored) == get_superior_coordinates(lumbar_spine)
    assert not restored.vertebrae[index].inferred


@pytest.mark.parametrize(("index", "level_range", "new_pin"), [(0, ("L1", "S1"), "L1"), (6, ("T12", "L5"), "L5")])
def test_deleting_end_vertebra_keeps_levels_and_transfers_only_pin(lumbar_spine, index, level_range, new_pin):
    spine = corrections.delete_vertebra(pin_current_levels(lumbar_spine, get_levels(lumbar_spine)[index]), index)
    assert get_levels(spine) == list_levels(*level_range)
    assert list(spine.pins) == [new_pin]
    assert len(spine.column) == 7


@pytest.mark.parametrize("index", [0, 6])
def test_deleting_from_unpinned_result_adds_no_pin(lumbar_spine, index):
    assert corrections.delete_vertebra(lumbar_spine, index).pins == {}


@pytest.mark.parametrize(("index", "expected_pins"), [(0, ["L3", "S1"]), (6, ["T12", "L3"])])
def test_deleting_one_of_several_pins_keeps_the_others(lumbar_spine, index, expected_pins):
    assert (
        list(corrections.delete_vertebra(pin_current_levels(lumbar_spine, "T12", "L3", "S1"), index).pins)
        == expected_pins
    )


def test_deleting_every_vertebra_gives_no_spine():
    single_vertebra = corrections.delete_vertebra(pin_current_levels(assign_levels(make_column(["L4", "L5"])), "L4"), 0)
    assert list(single_vertebra.pins) == ["L5"]
    assert corrections.delete_vertebra(single_vertebra, 0).status == "no-spine"


@pytest.mark.parametrize(("superior_mm", "body_count"), [(-16, 7), (-14, 8)])
def test_point_within_half_a_level_restores_deleted_end_body(lumbar_spine, superior_mm, body_count):
    spine = corrections.add_vertebra(corrections.delete_vertebra(lumbar_spine, 0), (0, 0, superior_mm))
    assert len(spine.column) == body_count
    assert get_superior_coordinates(spine)[:2] == [superior_mm, -60]


def test_deleted_body_is_restored_in_column_of_two():
    spine = corrections.delete_vertebra(assign_levels(make_column(["L4", "L5"])), 0)
    assert len(corrections.add_vertebra(spine, (0, 0, -28)).column) == 2


@pytest.mark.parametrize(("superior_mm", "expected_mm"), [(0, [0, -30]), (-60, [-30, -60])])
def test_second_point_is_ordered_along_superior_axis(superior_mm, expected_mm):
    assert (
        get_superior_coordinates(corrections.add_vertebra(assign_levels(make_column(["L3"])), (0, 0, superior_mm)))
        == expected_mm
    )


def test_third_point_is_ordered_along_horizontal_column():
    horizontal_spine = assign_levels(replace(make_column(["L4", "L5"]), ras=[(0, 0, 0), (0, -30, 0)]))
    assert [vertebra.ras[1] for vertebra in corrections.add_vertebra(horizontal_spine, (0, -60, 1)).vertebrae] == [
        0,
        -30,
        -60,
    ]


@pytest.mark.parametrize(
    "add_body",
    [
        pytest.param(lambda spine: corrections.add_vertebra(spine, (0, 0, 0)), id="added"),
        pytest.param(lambda spine: spine.with_pins({"T11": (0, 0, 0)}), id="pinned"),
    ],
)
def test_user_placed_body_has_score_one_and_no_evidence(lumbar_spine, add_body):
    spine: Spine = add_body(lumbar_spine)
    assert spine.column.scores[0] == 1
    assert not spine.column.evidence[0].any()
    assert not spine.column.landmark_probabilities[0].any()


def test_moved_body_has_score_one(lumbar_spine):
    assert corrections.move_vertebra(lumbar_spine, 0, (0, 0, -31)).column.scores[0] == 1


def test_moving_vertebra_moves_its_pin(lumbar_spine):
    spine = corrections.move_vertebra(pin_current_levels(lumbar_spine, "L1", "L3", "L5"), 3, (1, 2, -123))
    assert get_levels(spine) == get_levels(lumbar_spine)
    assert spine.vertebrae[3].ras == (1, 2, -123)
    assert spine.pins == {"L1": (0, 0, -60), "L3": (1, 2, -123), "L5": (0, 0, -180)}


def test_edit_does_not_confirm_result(lumbar_spine):
    assert not corrections.move_vertebra(lumbar_spine, 3, (1, 2, -123)).confirmed


def test_edit_at_end_keeps_confirmation(lumbar_spine):
    assert corrections.delete_vertebra(lumbar_spine.confirm(), 0).confirmed
    assert corrections.add_vertebra(lumbar_spine.confirm(), (0, 0, 0)).confirmed


def test_moving_vertebra_keeps_confirmation():
    assert corrections.move_vertebra(
        assign_levels(make_column(list_levels("T5", "T9"))).confirm(), 2, (0, 3, -91)
    ).confirmed


def test_renumbering_without_pins_clears_confirmation():
    assert not corrections.delete_vertebra(assign_levels(make_column(list_levels("T5", "T9"))).confirm(), 2).confirmed


@pytest.mark.parametrize("pinned_level", ["T12", "S1"])
def test_renumbering_with_pin_clears_confirmation(lumbar_spine, pinned_level):
    assert not corrections.delete_vertebra(pin_current_levels(lumbar_spine, pinned_level).confirm(), 3).confirmed


def test_confirm_does_not_change_result_without_spine():
    spine = Spine(status=Status.NO_SPINE, reasons=("This detector was made for MR.",))
    assert spine.confirm() == spine


def test_note_marks_result_corrected_without_renumbering(lumbar_spine):
    spine = corrections.set_note(lumbar_spine, 3, "wedged")
    assert spine.corrected
    assert get_levels(spine) == get_levels(lumbar_spine)
    assert spine.status == lumbar_spine.status


def test_note_keeps_confirmation(lumbar_spine):
    assert corrections.set_note(lumbar_spine.confirm(), 3, "wedged").confirmed


@pytest.mark.parametrize(
    "correct",
    [
        pytest.param(lambda spine: spine, id="none"),
        pytest.param(lambda spine: corrections.shift_levels(spine, -1), id="shift"),
        pytest.param(lambda spine: corrections.delete_vertebra(spine, 1), id="delete above"),
        pytest.param(lambda spine: corrections.delete_vertebra(spine, 4), id="delete below"),
        pytest.param(lambda spine: corrections.add_vertebra(spine, (0, 0, -45)), id="add above"),
        pytest.param(lambda spine: corrections.add_vertebra(spine, (0, 0, -135)), id="add below"),
        pytest.param(lambda spine: corrections.move_vertebra(spine, 3, (5, 0, -120)), id="move"),
        pytest.param(lambda spine: corrections.choose_variant(spine, Variant(lumbar=6)), id="variant"),
    ],
)
def test_note_stays_on_its_body(lumbar_spine, correct):
    spine = correct(corrections.set_note(lumbar_spine, 3, "wedged"))
    assert [(vertebra.ras[2], vertebra.note) for vertebra in spine.vertebrae if vertebra.note] == [(-120, "wedged")]


def test_deleting_vertebra_deletes_its_note(lumbar_spine):
    spine = corrections.delete_vertebra(corrections.set_note(lumbar_spine, 3, "wedged"), 3)
    assert not any(vertebra.note for vertebra in spine.vertebrae)


def test_moved_shape_point_stays_in_body_plane(confirmed_box_spine):
    spine = depress_l1_endplate(confirmed_box_spine)
    assert spine.measure("middle_height", "L1") == pytest.approx(15)
    assert spine.measure("disc_height", "T12-L1") == pytest.approx(15)


def test_moving_shape_point_keeps_levels_pins_and_confirmation(confirmed_box_spine):
    spine = depress_l1_endplate(confirmed_box_spine)
    assert get_levels(spine) == get_levels(confirmed_box_spine)
    assert spine.pins == confirmed_box_spine.pins
    assert spine.confirmed


def test_moved_shape_point_survives_serialization_and_renumbering(confirmed_box_spine):
    loaded = from_json(to_json(depress_l1_endplate(confirmed_box_spine)))
    assert corrections.shift_levels(loaded, -1).measure("middle_height", "T12") == pytest.approx(15)


def test_moving_shape_point_marks_result_corrected():
    assert corrections.move_shape_point(make_box_spine(), 0, 0, (0, 15, -20)).corrected


def test_moving_point_of_vertebra_without_shape_raises_input_error():
    with pytest.raises(InputError, match="L1 has no outline"):
        corrections.move_shape_point(make_box_spine(L1=None), 3, 0, (0, 0, 0))


def test_transform_maps_centers_pins_discs_and_column():
    """The transform rotates by 90 degrees about the R axis, scales by 2, and translates by 7 mm to the right."""
    spine = pin_current_levels(assign_levels(replace(make_column(list_levels("L3", "S1")), discs=[(0, 1, -44)])), "L4")
    rotated = corrections.transform_spine(spine, lambda points: 2 * points[:, [0, 2, 1]] * [1, 1, -1] + [7, 0, 0])
    assert rotated.vertebrae[0].ras == (7, -60, 0)
    assert rotated.pins == {"L4": (7, -120, 0)}
    assert rotated.discs[0].ras == (7, -88, -2)
    assert rotated.discs[0].normal == (0, 1, 0)
    assert rotated.with_pins(rotated.pins).discs == rotated.discs

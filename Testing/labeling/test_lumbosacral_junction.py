"""Columns of boxes from L1 to S2, 30 mm apart, whose appearance evidence alone passes the threshold of 97%."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import add_box_shapes, get_certain_levels, get_reason_codes, list_levels, make_ambiguous_column

from SpineLabelerLib.labeling.lumbosacral_junction import measure_junction
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.shape import INFERIOR_ANTERIOR
from SpineLabelerLib.spine.uncertainty import ReasonCode

L5_INDEX, S1_INDEX = 4, 5


def make_junction_column(heights_mm, disc_lengths_mm) -> Column:
    return add_box_shapes(
        make_ambiguous_column(list_levels("L1", "S2"), list_levels("T12", "S1"), 0.99), heights_mm, disc_lengths_mm
    )


def make_truncated_sacrum_column(confidence, s1_probability=0.95) -> Column:
    """Return L1 to a truncated S1, with evidence that gives the levels `confidence`."""
    complete: Column = add_box_shapes(
        make_ambiguous_column(list_levels("L1", "S1"), list_levels("T12", "L5"), confidence), [20] * 6, {}
    )
    probabilities = complete.landmark_probabilities * 0
    probabilities[S1_INDEX, -1] = s1_probability
    return replace(
        complete.replace_shape(S1_INDEX, None),
        is_complete=np.arange(6) < S1_INDEX,
        landmark_probabilities=probabilities,
    )


TYPICAL = make_junction_column([20, 20, 20, 20, 18, 20, 31], {S1_INDEX: 17})
LUMBARIZED_S1 = make_junction_column([20] * 7, {S1_INDEX: 30})
SACRALIZED_L5 = make_junction_column([20, 20, 20, 20, 25, 25, 25], {L5_INDEX: 20, S1_INDEX: 14.5})


def test_disc_scores_interpolate_between_sacral_remnant_and_lumbar_disc():
    """The reference length is 32 mm. The upper disc is 32 mm long, 11 mm high and parallel; the lower is 17 mm long."""
    junction = measure_junction(TYPICAL, S1_INDEX)
    assert junction.upper_disc_score == pytest.approx(
        0.5 * (1 - 0.54) / 0.41 + 0.3 * (11 / 32 - 0.15) / 0.21 - 0.2 / 12
    )
    assert junction.lower_disc_score == pytest.approx((17 / 32 - 0.54) / 0.41)


def test_typical_junction_is_confident():
    assert measure_junction(TYPICAL, S1_INDEX).transitional_signs == []
    assert assign_levels(TYPICAL).status == "confident"


def test_lordotic_disc_has_higher_score():
    l5_shape = TYPICAL.shapes[L5_INDEX]
    wedged_shape = l5_shape.move_point(INFERIOR_ANTERIOR, np.add(l5_shape.corners[INFERIOR_ANTERIOR], [0, 0, 6]))
    lordotic = measure_junction(TYPICAL.replace_shape(L5_INDEX, wedged_shape), S1_INDEX)
    increase = lordotic.upper_disc_score - measure_junction(TYPICAL, S1_INDEX).upper_disc_score
    assert increase == pytest.approx(0.2 * 10.6 / 12 + 0.01, abs=0.01)


@pytest.mark.parametrize(
    ("transitional_column", "signs"),
    [
        (LUMBARIZED_S1, "(it is squared, and the disc below it is well formed)"),
        (SACRALIZED_L5, "(the disc above it is small)"),
    ],
)
def test_similar_discs_make_sacrum_ambiguous(transitional_column, signs):
    spine = assign_levels(transitional_column)
    assert get_reason_codes(spine) == [ReasonCode.AMBIGUOUS_SACRUM]
    assert signs in spine.reasons[0]
    assert get_certain_levels(spine) == []


@pytest.mark.parametrize("transitional_column", [LUMBARIZED_S1, SACRALIZED_L5])
def test_same_evidence_is_confident_without_shapes(transitional_column):
    assert assign_levels(replace(transitional_column, shapes=())).status == "confident"


@pytest.mark.parametrize("transitional_column", [LUMBARIZED_S1, SACRALIZED_L5])
def test_pin_resolves_transitional_junction(transitional_column):
    assert assign_levels(transitional_column).with_pins({"L5": transitional_column.ras[L5_INDEX]}).status == "confident"


def test_shape_of_s2_is_ignored():
    without_s2 = LUMBARIZED_S1.replace_shape(S1_INDEX + 1, None)
    assert measure_junction(without_s2, S1_INDEX) == measure_junction(LUMBARIZED_S1, S1_INDEX)


def test_shape_of_l5_is_required():
    assert measure_junction(LUMBARIZED_S1.replace_shape(L5_INDEX, None), S1_INDEX) is None


def test_truncated_sacrum_is_a_landmark():
    spine = assign_levels(make_truncated_sacrum_column(0.9999))
    assert spine.status == "confident"
    assert spine.vertebrae[-1].name == "L5"
    assert spine.counted_from == ("sacrum",)
    assert "Counted up from the sacrum, assuming five lumbar vertebrae." in spine.report()


def test_truncated_sacrum_needs_high_probability():
    spine = assign_levels(make_truncated_sacrum_column(0.9999, s1_probability=0.85))
    assert spine.status == "uncertain"
    assert spine.counted_from == ()


@pytest.mark.parametrize(
    "unmeasurable_column",
    [make_truncated_sacrum_column(0.99), TYPICAL.replace_shape(S1_INDEX, None)],
    ids=["truncated", "no shape"],
)
def test_unmeasurable_junction_raises_threshold(unmeasurable_column):
    spine = assign_levels(unmeasurable_column)
    assert get_reason_codes(spine) == [ReasonCode.AMBIGUOUS_SACRUM]
    assert "(it is incompletely imaged or indistinct)" in spine.reasons[0]

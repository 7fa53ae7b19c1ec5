"""Level assignment on synthetic columns, with bodies 30 mm apart on the S axis and the first at -30 mm."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.spines import get_centers, get_levels, get_reason_codes, has_reason, list_levels, make_column

from SpineLabelerLib import Variant
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.spine.uncertainty import ReasonCode

LUMBAR = list_levels("T12", "S2")
VARIANT_CASES = [
    ([*list_levels("C1", "L2"), *list_levels("L2", "S1")], Variant(12, 6)),
    ([*list_levels("C1", "T11"), *list_levels("T11", "S1")], Variant(13, 5)),
    ([*list_levels("C1", "L2"), *list_levels("L4", "S1")], Variant(12, 4)),
    ([*list_levels("C1", "T9"), *list_levels("T11", "S1")], Variant(11, 5)),
]


@pytest.fixture
def ambiguous_spine():
    """T12 to S1, which is only slightly more probable than T11 to L5."""
    best, runner_up = make_column(LUMBAR[:-1]), make_column(list_levels("T11", "L5"))
    return assign_levels(replace(best, evidence=np.logaddexp(best.evidence, runner_up.evidence - 0.1)))


def test_column_with_sacrum_is_confident():
    spine = assign_levels(make_column(LUMBAR))
    assert spine.status == "confident"
    assert spine.runner_up == ()


def test_s2_is_not_reported():
    spine = assign_levels(make_column(LUMBAR))
    assert get_levels(spine) == LUMBAR[:-1]
    assert [disc.name for disc in spine.discs][-2:] == ["L4-L5", "L5-S1"]


def test_column_without_landmark_gets_uncertain_levels():
    spine = assign_levels(make_column(list_levels("T5", "T9")))
    assert get_levels(spine) == list_levels("T5", "T9")
    assert get_reason_codes(spine) == [ReasonCode.NO_LANDMARK]
    assert spine.label(spine.vertebrae[0]) == "T5?"


def test_first_rib_is_a_landmark():
    assert assign_levels(make_column(list_levels("C7", "T8"), landmarks=["T1"])).status == "confident"


def test_ambiguous_sacrum_gives_runner_up(ambiguous_spine):
    assert get_reason_codes(ambiguous_spine)[0] == ReasonCode.AMBIGUOUS_SACRUM
    assert list(ambiguous_spine.runner_up) == list_levels("T11", "L5")
    assert ambiguous_spine.vertebrae[0].confidence == pytest.approx(0.66, abs=0.05)


def test_choosing_variant_does_not_resolve_ambiguous_sacrum(ambiguous_spine):
    assert get_reason_codes(ambiguous_spine.with_variant(Variant()))[0] == ReasonCode.AMBIGUOUS_SACRUM


def test_landmark_with_another_level_is_a_reason():
    lumbar_column = make_column(LUMBAR)
    spine = assign_levels(
        replace(lumbar_column, landmark_probabilities=np.roll(lumbar_column.landmark_probabilities, -1, 0))
    )
    assert get_reason_codes(spine)[0] == ReasonCode.LANDMARK_MISMATCH
    assert "L5 has the appearance of the first sacral segment" in spine.reasons[0]


def test_gap_lowers_confidence():
    spine = assign_levels(make_column(["T11", "T12", "L1", "L3", "L4", "L5", "S1"], 0.6, gap_indices=[2]))
    assert has_reason(spine, ReasonCode.UNEXPLAINED_SPACING)
    assert min(vertebra.confidence for vertebra in spine.vertebrae) < 0.5


@pytest.mark.parametrize(("predicted_levels", "variant"), VARIANT_CASES)
def test_variant_is_detected_with_both_ends_in_view(predicted_levels, variant):
    spine = assign_levels(make_column(predicted_levels))
    assert spine.variant == variant
    assert get_levels(spine) == list(variant.levels[:-1])
    assert get_reason_codes(spine)[0] == ReasonCode.ANATOMICAL_VARIANT


@pytest.mark.parametrize(("predicted_levels", "variant"), VARIANT_CASES)
def test_choosing_detected_variant_is_confident(predicted_levels, variant):
    assert assign_levels(make_column(predicted_levels)).with_variant(variant).status == "confident"


def test_variant_is_typical_with_one_end_in_view():
    assert assign_levels(make_column(["L1", "L2", "L2", "L3", "L4", "L5", "S1"])).variant == Variant()


@given(st.lists(st.sampled_from(LEVELS[:-1]), min_size=1, max_size=24), st.floats(0, 5))
def test_any_evidence_gives_consecutive_levels(predicted_levels, evidence_strength):
    spine = assign_levels(make_column(predicted_levels, evidence_strength))
    if spine.vertebrae:
        first_index = spine.variant.levels.index(get_levels(spine)[0])
        assert tuple(get_levels(spine)) == spine.variant.levels[first_index : first_index + len(spine.vertebrae)]
    assert all(0 <= vertebra.confidence <= 1 + 1e-9 for vertebra in spine.vertebrae)


@given(st.integers(0, 6), st.sampled_from([*LEVELS[:-1], "L6", "T13"]))
def test_any_single_pin_is_applied_and_makes_result_confident(index, level):
    spine = assign_levels(make_column(LUMBAR, landmarks=()))
    center = spine.vertebrae[index].ras
    pinned = spine.with_pins({level.lower(): np.add(center, [3, -8, 5])})
    assert get_centers(pinned)[level].tolist() == list(center)
    assert pinned.pins == {level: center}
    assert pinned.status == "confident"
    assert spine.status == "uncertain"


def test_two_pins_can_imply_variant():
    spine = assign_levels(make_column(LUMBAR))
    pinned = spine.with_pins({"L1": get_centers(spine)["T12"], "S1": get_centers(spine)["S1"]})
    assert get_levels(pinned) == [*list_levels("L1", "L5"), "L6", "S1"]
    assert pinned.notes == ("Numbered with 12 thoracic and 6 lumbar vertebrae.",)


def test_pin_can_force_long_column_below_sacrum():
    long_column = make_column(["T5"] * 32, 0)
    spine = assign_levels(long_column, {"S1": long_column.ras[0]})
    assert get_levels(spine) == ["S1"]
    assert spine.variant == Variant()


def test_disc_normal_points_toward_head():
    assert assign_levels(make_column(LUMBAR)).discs[0].normal == (0, 0, 1)


def test_disc_is_at_detected_position_or_midpoint():
    """The bodies are at -30, -60, -90 and -120 mm. Detections more than 7.5 mm from a midpoint are ignored."""
    detected = [(0, 2, -41), (0, 4, -43), (0, 0, -82.4), (0, 7.6, -105)]
    spine = assign_levels(replace(make_column(list_levels("L3", "S1")), discs=detected))
    assert [disc.ras for disc in spine.discs] == [(0, 3, -42), (0, 0, -82.4), (0, 0, -105)]


def test_phantom_discs_are_near_but_not_at_midpoints(spine):
    for disc, upper, lower in zip(spine.discs, spine.vertebrae, spine.vertebrae[1:], strict=False):
        midpoint = np.add(upper.ras, lower.ras) / 2
        assert 0.05 < np.linalg.norm(disc.ras - midpoint) < 5


def test_c1_and_c2_have_no_disc():
    assert [disc.name for disc in assign_levels(make_column(list_levels("C1", "C4"))).discs] == ["C2-C3", "C3-C4"]


def test_confidence_without_landmark_is_at_most_97_percent():
    spine = assign_levels(make_column(list_levels("T5", "T9"), 30))
    assert [vertebra.confidence for vertebra in spine.vertebrae] == pytest.approx([0.97] * 5)


def test_pin_removes_confidence_limit():
    spine = assign_levels(make_column(list_levels("T5", "T9"), 30)).with_pins({"T5": (0, 0, -30)})
    assert spine.vertebrae[4].confidence == pytest.approx(1)


@pytest.mark.parametrize(
    ("pins", "variant", "is_corrected"), [({}, None, False), ({"L1": (0, 0, -60)}, None, True), ({}, Variant(), True)]
)
def test_pins_or_chosen_variant_mark_result_corrected(pins, variant, is_corrected):
    assert assign_levels(make_column(LUMBAR), pins, variant).corrected is is_corrected


def test_only_bodies_below_s1_give_no_spine():
    assert assign_levels(replace(make_column(["S1", "S2"]), is_complete=[False, True])).status == "no-spine"


def test_no_spine_result_has_quality_warnings_only_for_empty_column():
    truncated_column = replace(make_column(["L3"]), is_complete=[False], quality_warnings=("Made for MR.",))
    assert assign_levels(truncated_column).reasons == ()
    assert assign_levels(truncated_column.remove_body(0)).reasons == ("Made for MR.",)

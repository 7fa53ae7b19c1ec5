"""Numbering from the ribs, on synthetic columns. See `add_ribs` for the rib patterns."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import (
    add_ribs,
    get_centers,
    get_certain_levels,
    get_levels,
    get_reason_codes,
    list_levels,
    make_ambiguous_column,
    make_column,
)

from SpineLabelerLib import Variant
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS
from SpineLabelerLib.spine.uncertainty import ReasonCode

THORACOLUMBAR = list_levels("T10", "L2")
RIB_CODES = {
    ReasonCode.ANATOMICAL_VARIANT,
    ReasonCode.LAST_RIB_MISMATCH,
    ReasonCode.AMBIGUOUS_LAST_RIB,
    ReasonCode.FIRST_RIB_MISMATCH,
    ReasonCode.NO_LANDMARK,
    ReasonCode.LANDMARK_MISMATCH,
}


def label_with_ribs(predicted_levels, pattern, evidence_strength=3.0):
    return assign_levels(add_ribs(make_column(predicted_levels, evidence_strength, LANDMARK_LEVELS), pattern))


def make_pattern(pair_count, ribless_count=2):
    return "RR " * pair_count + "-- " * ribless_count


def label_with_conflicting_first_rib(pattern, t1_index=1, t1_probability=0.6, other_probability=0.0):
    """Label bodies whose appearance favors, by 19:1, levels that are one lower than the T1 landmark implies."""
    levels_from_rib = list_levels("C7", "T5")[1 - t1_index :]
    thoracic_column = make_ambiguous_column(list_levels("T1", "T6")[1 - t1_index :], levels_from_rib, 0.95)
    probabilities = np.zeros((len(levels_from_rib), len(LANDMARK_LEVELS)))
    probabilities[:, LANDMARK_LEVELS.index("T1")] = other_probability
    probabilities[t1_index, LANDMARK_LEVELS.index("T1")] = t1_probability
    return assign_levels(add_ribs(replace(thoracic_column, landmark_probabilities=probabilities), pattern))


ATYPICAL_RIB_CASES = [
    (list_levels("T1", "T8") + list_levels("T10", "L2"), make_pattern(11), Variant(11), "eleven pairs"),
    (list_levels("T1", "T9") + list_levels("T9", "L2"), make_pattern(13), Variant(13), "thirteen pairs"),
    (
        list_levels("T11", "L2") + list_levels("L4", "S1"),
        make_pattern(2, 5),
        Variant(lumbar=4),
        "four vertebrae lie between",
    ),
    (
        list_levels("T11", "L3") + list_levels("L3", "S1"),
        make_pattern(2, 7),
        Variant(lumbar=6),
        "six vertebrae lie between",
    ),
]


def test_last_rib_is_a_landmark():
    spine = label_with_ribs(THORACOLUMBAR, "RR RR RR -- --")
    assert spine.status == "confident"
    assert spine.counted_from == ("last rib",)
    assert spine.counting == "Counted from the last rib, assuming twelve thoracic vertebrae."


def test_last_rib_follows_chosen_variant():
    spine = label_with_ribs(THORACOLUMBAR, "RR RR RR -- --").with_variant(Variant(thoracic=13))
    assert get_levels(spine) == ["T11", "T12", "T13", "L1", "L2"]


@pytest.mark.parametrize(
    "pattern", ["RR RR RR ?? ??", "?? ?? ?? -- --", "RR RR RR -R --", "RR RR RR -- R?", "-- -- RR -- --"]
)
def test_ribs_without_visible_end_are_not_a_landmark(pattern):
    spine = label_with_ribs(THORACOLUMBAR, pattern)
    assert spine.status == "uncertain"
    assert spine.counted_from == ()


@pytest.mark.parametrize(("pattern", "finding"), [("RR RR RR ss --", "hypoplastic"), ("RR RR R- -- --", "unilateral")])
def test_ambiguous_last_rib_makes_every_level_uncertain(pattern, finding):
    spine = label_with_ribs(THORACOLUMBAR, pattern)
    assert get_reason_codes(spine) == [ReasonCode.AMBIGUOUS_LAST_RIB]
    assert finding in spine.reasons[0]
    assert get_certain_levels(spine) == []


@pytest.mark.parametrize("pattern", ["RR RR RR ss --", "RR RR R- -- --"])
def test_pin_resolves_ambiguous_last_rib(pattern):
    spine = label_with_ribs(THORACOLUMBAR, pattern)
    assert spine.with_pins({"T12": get_centers(spine)["T12"]}).status == "confident"


@pytest.mark.parametrize(
    ("runner_up", "probability", "status"),
    [
        (list_levels("T9", "L1"), 0.82, "uncertain"),
        (list_levels("T9", "L1"), 0.84, "confident"),
        (list_levels("T11", "L3"), 0.32, "uncertain"),
        (list_levels("T11", "L3"), 0.34, "confident"),
    ],
)
def test_last_rib_needs_more_appearance_evidence_where_stumps_could_be_missed(runner_up, probability, status):
    spine = assign_levels(add_ribs(make_ambiguous_column(THORACOLUMBAR, runner_up, probability), make_pattern(3)))
    assert spine.status == status
    assert get_levels(spine) == THORACOLUMBAR


@pytest.mark.parametrize(("predicted_levels", "pattern", "variant", "finding"), ATYPICAL_RIB_CASES)
def test_ribs_identify_variant(predicted_levels, pattern, variant, finding):
    spine = label_with_ribs(predicted_levels, pattern, evidence_strength=2)
    assert spine.variant == variant
    assert get_reason_codes(spine)[0] == ReasonCode.ANATOMICAL_VARIANT
    assert finding in spine.reasons[0]


def test_thirteenth_rib_with_typical_vertebra_count_is_reported():
    spine = label_with_ribs(list_levels("T1", "S1"), make_pattern(13, 5), evidence_strength=2)
    assert spine.status == "uncertain"
    assert "thirteen pairs of full ribs, and four vertebrae" in spine.reasons[0]


@pytest.mark.parametrize(
    ("predicted_levels", "pattern", "variant"),
    [*(case[:3] for case in ATYPICAL_RIB_CASES), (list_levels("T1", "S1"), make_pattern(13, 5), Variant(13, 4))],
)
def test_choosing_variant_resolves_rib_reasons(predicted_levels, pattern, variant):
    spine = label_with_ribs(predicted_levels, pattern, evidence_strength=2).with_variant(variant)
    assert RIB_CODES.isdisjoint(get_reason_codes(spine))


def test_t12_without_ribs_keeps_level_but_is_uncertain():
    spine = label_with_ribs(list_levels("T1", "L2"), make_pattern(11, 3), evidence_strength=6)
    assert get_levels(spine) == list_levels("T1", "L2")
    assert get_certain_levels(spine) == list_levels("T1", "T11")
    assert get_reason_codes(spine)[0] == ReasonCode.LAST_RIB_MISMATCH
    assert spine.reasons[0].startswith("The last full rib is at T11: there are eleven pairs")


def test_choosing_variant_resolves_last_rib_mismatch():
    spine = label_with_ribs(list_levels("T1", "L2"), make_pattern(11, 3), evidence_strength=6)
    assert spine.with_variant(Variant()).status == "confident"


def test_stumps_on_twelfth_body_are_a_reason():
    spine = label_with_ribs(list_levels("T1", "L2"), "RR " * 11 + "ss -- --")
    assert "eleven pairs of full ribs" in spine.reasons[0]


def test_stumps_on_thirteenth_body_are_not_a_reason():
    assert label_with_ribs(list_levels("T1", "L2"), "RR " * 12 + "ss --").status == "confident"


def test_traced_first_rib_outweighs_appearance_but_stays_uncertain():
    spine = label_with_conflicting_first_rib("-- RR RR RR RR RR")
    assert get_levels(spine) == list_levels("C7", "T5")
    assert spine.status == "uncertain"


def test_untraced_first_rib_does_not_outweigh_appearance():
    assert get_levels(label_with_conflicting_first_rib("?? ?? ?? ?? ?? ??"))[0] == "T1"


@pytest.mark.parametrize(("other_probability", "first_level"), [(0.29, "C7"), (0.31, "T1")])
def test_first_rib_needs_twice_the_probability_of_other_bodies(other_probability, first_level):
    spine = label_with_conflicting_first_rib("-- RR RR RR RR RR", other_probability=other_probability)
    assert get_levels(spine)[0] == first_level


@pytest.mark.parametrize(("t1_probability", "first_level"), [(0.7, "T2"), (0.8, "T1")])
def test_first_rib_on_topmost_body_needs_high_probability(t1_probability, first_level):
    assert get_levels(label_with_conflicting_first_rib("RR " * 5, 0, t1_probability))[0] == first_level


@pytest.mark.parametrize("pattern", ["RR RR RR RR RR", "-- -- RR RR RR"])
def test_ribs_that_do_not_start_at_t1_are_a_reason(pattern):
    spine = label_with_ribs(list_levels("C7", "T4"), pattern)
    assert get_reason_codes(spine) == [ReasonCode.FIRST_RIB_MISMATCH]
    assert spine.uncertainty_reasons[0].affected_indices == (1,)

"""Which levels of an uncertain result remain certain."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import (
    get_certain_levels,
    get_levels,
    get_reason_codes,
    list_levels,
    make_ambiguous_column,
    make_column,
    set_spacings,
)

from SpineLabelerLib import Status
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.spine.uncertainty import ReasonCode

SIX_LUMBAR = [*list_levels("C1", "L2"), *list_levels("L2", "S1")]
FOUR_LUMBAR = [*list_levels("C1", "L2"), *list_levels("L4", "S1")]


def test_confident_result_has_only_certain_levels(spine):
    assert get_certain_levels(spine) == get_levels(spine)
    assert [spine.label(disc) for disc in spine.discs] == [disc.name for disc in spine.discs]


@pytest.mark.parametrize(
    ("predicted_levels", "last_certain_level"),
    [
        (SIX_LUMBAR, "T12"),
        ([*list_levels("C1", "T12"), *list_levels("T12", "S1")], "T12"),
        (FOUR_LUMBAR, "T11"),
        ([*list_levels("C1", "T11"), *list_levels("L1", "S1")], "T11"),
    ],
)
def test_variant_leaves_only_levels_above_thoracolumbar_junction_certain(predicted_levels, last_certain_level):
    spine = assign_levels(make_column(predicted_levels, 30))
    assert spine.status == "uncertain"
    assert get_certain_levels(spine) == list_levels("C1", last_certain_level)


def test_levels_are_uncertain_below_counting_error_that_could_explain_variant():
    full_column = make_column(SIX_LUMBAR, 30)
    landmarks_only = replace(full_column, evidence=full_column.evidence * np.isin(SIX_LUMBAR, ["C2", "S1"])[:, None])
    spine = assign_levels(set_spacings(landmarks_only, [30] * 10 + [22] + [30] * 14))
    assert get_reason_codes(spine) == [ReasonCode.ANATOMICAL_VARIANT]
    assert get_certain_levels(spine) == list_levels("C1", "T4")


def test_disc_is_uncertain_if_either_vertebra_is():
    spine = assign_levels(make_column(SIX_LUMBAR))
    assert [spine.label(disc) for disc in spine.discs[16:19]] == ["T11-T12", "T12-L1?", "L1-L2?"]


def test_ambiguous_sacrum_affects_all_levels_counted_from_it():
    assert (
        get_certain_levels(assign_levels(make_ambiguous_column(list_levels("L1", "S1"), list_levels("T12", "L5"), 0.9)))
        == []
    )


def test_ambiguous_sacrum_does_not_affect_levels_counted_from_c2():
    full_column = make_column(list_levels("C1", "S2"), 30)
    evidence = full_column.evidence.copy()
    evidence[17:] = 0  # uniform from T11 down
    evidence[24] = np.where(np.isin(LEVELS, ["L5", "S1"]), 0, -30)
    spine = assign_levels(replace(full_column, evidence=evidence, min_sacral_confidence=0.999))
    assert get_reason_codes(spine)[0] == ReasonCode.AMBIGUOUS_SACRUM
    assert get_certain_levels(spine)[:17] == list_levels("C1", "T10")
    assert "S1" not in get_certain_levels(spine)


@pytest.mark.parametrize(("c2_probability", "expected"), [(0.995, []), (0.998, ["C2", "C3", "C4"])])
def test_certain_level_must_pass_strictest_threshold(c2_probability, expected):
    cervical_column = make_column(list_levels("C2", "T2"), 0)
    evidence = cervical_column.evidence.copy()
    evidence[0] = -30
    evidence[0, [1, 2]] = np.log([c2_probability, 1 - c2_probability])  # the first body is either C2 or C3
    spine = assign_levels(set_spacings(replace(cervical_column, evidence=evidence), [30, 30, 30, 60, 30, 30, 30]))
    assert get_reason_codes(spine)[0] == ReasonCode.UNEXPLAINED_SPACING
    assert get_certain_levels(spine) == expected


def test_gap_affects_adjacent_body_and_levels_beyond(spine):
    assert get_certain_levels(corrections.delete_vertebra(corrections.pin_level(spine, 6, "L5"), 2)) == list_levels(
        "L3", "S1"
    )


def test_pinned_body_adjacent_to_gap_is_certain(spine):
    assert get_certain_levels(corrections.delete_vertebra(corrections.pin_level(spine, 3, "L2"), 2)) == list_levels(
        "L2", "S1"
    )


def test_gap_above_pin_affects_body_below_gap():
    thoracic_column = set_spacings(make_column(list_levels("T1", "T8"), 0), [30, 30, 60, 30, 30, 30, 30])
    assert get_certain_levels(assign_levels(thoracic_column, {"T8": thoracic_column.ras[-1]})) == list_levels(
        "T5", "T8"
    )


def test_slightly_long_edge_affects_levels_once_counting_error_is_suspected():
    thoracic_column = set_spacings(make_column(list_levels("T1", "T10"), 0), [30, 30, 42, 30, 30, 30, 60, 30, 30])
    assert get_certain_levels(assign_levels(thoracic_column, {"T1": thoracic_column.ras[0]})) == list_levels("T1", "T2")


@pytest.mark.parametrize(
    "modify_column",
    [
        pytest.param(lambda original: replace(original, quality_warnings=("Low contrast.",)), id="image quality"),
        pytest.param(lambda original: replace(original, acquisition_warnings=("Misregistered.",)), id="acquisition"),
        pytest.param(
            lambda original: replace(original, landmark_probabilities=np.eye(26, 3, -2)), id="landmark mismatch"
        ),
    ],
)
def test_unlocalized_reason_affects_every_level(modify_column):
    assert get_certain_levels(assign_levels(modify_column(make_column(SIX_LUMBAR, 30)))) == []


def test_no_level_is_certain_without_landmark():
    assert get_certain_levels(assign_levels(make_column(list_levels("T5", "T9"), 30))) == []


def test_confirm_makes_every_level_certain():
    spine = assign_levels(make_column(SIX_LUMBAR)).confirm()
    assert get_certain_levels(spine) == get_levels(spine)


def test_setting_status_to_uncertain_makes_every_level_uncertain():
    spine = assign_levels(make_column(SIX_LUMBAR)).confirm()
    assert get_certain_levels(replace(spine, status=Status.UNCERTAIN)) == []


@pytest.mark.parametrize(("predicted_levels", "last_certain_level"), [(SIX_LUMBAR, "T12"), (FOUR_LUMBAR, "T11")])
def test_variant_makes_l1_uncertain_despite_high_confidence(predicted_levels, last_certain_level):
    """With a pin on C2, the only other variant in the posterior is the typical one, which has the same L1."""
    full_column = make_column(predicted_levels, 30)
    spine = assign_levels(full_column, {"C2": full_column.ras[1]})
    assert get_certain_levels(spine) == list_levels("C1", last_certain_level)

"""The posterior, compared with sums and odds that are computed independently here."""

from dataclasses import replace
from itertools import product
from math import exp, log

import numpy as np
import pytest
from support.spines import list_levels, make_column, set_spacings

from SpineLabelerLib import Variant
from SpineLabelerLib.labeling.posterior import NumberingPosterior, compute_counting_error_log_odds
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, LEVELS, TYPICAL_VARIANT


def make_single_body_posterior(possible_levels, variant):
    """Return the posterior of one body whose evidence supports only `possible_levels`, equally."""
    evidence = np.full((1, len(LEVELS)), -50.0)
    evidence[0, [LEVEL_INDEX[level] for level in possible_levels]] = 0
    return NumberingPosterior(replace(make_column(possible_levels[:1]), evidence=evidence), [variant], {})


def test_confidences_match_sum_over_all_state_sequences():
    """Each edge advances by one level, by two (a missed body) or by none (a body counted twice)."""
    thoracic_column = set_spacings(make_column(list_levels("T4", "T8"), 0), [30, 50, 30, 16])
    evidence = np.random.default_rng(0).normal(size=thoracic_column.evidence.shape)
    evidence[:, [0, 1, -2, -1]] = -50  # excludes the padding states
    thoracic_column = replace(thoracic_column, evidence=evidence, scores=[0.9, 0.2, 0.9, 0.9, 0.9])
    miss_odds, duplicate_odds = np.exp(compute_counting_error_log_odds(thoracic_column))
    weights = np.zeros(evidence.shape)
    for first_state, steps in product(range(len(LEVELS)), product((0, 1, 2), repeat=4)):
        states = first_state + np.cumsum([0, *steps])
        if states[-1] < len(LEVELS):
            odds = np.prod([(duplicate_odds[edge], 1, miss_odds[edge])[step] for edge, step in enumerate(steps)])
            weights[range(5), states] += odds * exp(evidence[range(5), states].sum())
    expected = weights[range(5), LEVEL_INDEX["T4"] + np.arange(5)] / weights.sum(1)
    posterior = NumberingPosterior(thoracic_column, [TYPICAL_VARIANT], {})
    assert posterior.compute_confidences(tuple(list_levels("T4", "T8"))) == pytest.approx(expected)


def test_error_odds_depend_on_relative_edge_length():
    thoracic_column = set_spacings(make_column(list_levels("T1", "T11")), [30, 30, 30, 45, 30, 30, 18, 30, 30, 30])
    expected = np.full((2, 10), -9.0)
    expected[0, 3] += 25 * (log(45 / 30) - 0.16)
    expected[1, 6] += 20 * (log(30 / 18) - 0.2)
    assert compute_counting_error_log_odds(thoracic_column) == pytest.approx(expected)


def test_edge_is_compared_with_two_neighbors_on_each_side():
    miss, _ = compute_counting_error_log_odds(
        set_spacings(make_column(list_levels("T1", "T8")), [70, 20, 24, 39, 28, 36, 90])
    )
    assert miss[3] == pytest.approx(-9 + 25 * (log(39 / 26) - 0.16))
    assert miss[4] == -9


def test_error_log_odds_are_limited_to_one():
    miss, _ = compute_counting_error_log_odds(
        set_spacings(make_column(list_levels("T1", "T8")), [70, 20, 24, 39, 28, 36, 90])
    )
    assert miss[6] == 1


def test_edge_is_excluded_from_its_own_neighbors():
    miss, _ = compute_counting_error_log_odds(set_spacings(make_column(list_levels("T1", "T4")), [30, 40, 20]))
    assert miss[1] == pytest.approx(-9 + 25 * (log(40 / 25) - 0.16))


def test_low_score_raises_false_positive_odds_except_for_last_body():
    thoracic_column = replace(make_column(list_levels("T1", "T6")), scores=[0, 0, 0.4, 0.25, 0.1, 0])
    assert compute_counting_error_log_odds(thoracic_column)[1] == pytest.approx([-2.5, -9, -6.5, -4, -9])


@pytest.mark.parametrize("spacings_mm", [[500], [0, 0]], ids=["single edge", "coincident points"])
def test_degenerate_spacing_has_base_error_odds(spacings_mm):
    short_column = set_spacings(make_column(LEVELS[: len(spacings_mm) + 1]), spacings_mm)
    assert (compute_counting_error_log_odds(short_column) == -9).all()


@pytest.mark.parametrize(
    ("variant", "level_below_t11", "prior_odds"),
    [
        (Variant(11, 5), "L1", 0.015),
        (Variant(13, 5), "T12", 0.012),
        (Variant(12, 4), "T12", 0.02),
        (Variant(12, 6), "T12", 0.04),
    ],
)
def test_variant_posterior_equals_prior_without_evidence(variant, level_below_t11, prior_odds):
    first_difference = next(index for index, level in enumerate(variant.levels) if level != LEVELS[index])
    uniform_column = make_column(LEVELS[: first_difference + 1], 0)
    posterior = NumberingPosterior(uniform_column, [TYPICAL_VARIANT, variant], {0: "C1"}, use_appearance=False)
    best, runner_up = posterior.numberings
    assert best.variant == TYPICAL_VARIANT
    assert runner_up.variant == variant
    assert runner_up.levels[18] == level_below_t11
    confidences = posterior.compute_confidences(runner_up.levels, allow_counting_errors=False)
    assert confidences[first_difference] == pytest.approx(prior_odds / (1 + prior_odds))


@pytest.mark.parametrize(
    ("variant", "level", "level_from_above", "level_from_below", "weight_from_below"),
    [
        (Variant(12, 6), "T2", "T2", "T1", 0),
        (Variant(12, 6), "T8", "T8", "T7", 0.3 * 6 / 11),
        (Variant(12, 6), "L2", "L2", "L1", 0.3 + 0.5 / 3),
        (Variant(12, 6), "L4", "L4", "L3", 0.8),
        (Variant(12, 6), "L6", "S1", "L5", 1),
        (Variant(11, 5), "T11", "T11", "T12", 0.3 + 0.5 / 6),
        (Variant(11, 5), "L3", "L2", "L3", 0.8 + 0.2 / 7),
    ],
)
def test_variant_emission_mixes_levels_counted_from_both_ends(
    variant, level, level_from_above, level_from_below, weight_from_below
):
    """C1 is always predicted as C1, so a single body's odds of `level` against C1 equal the emission probability."""
    for predicted_level, weight in ((level_from_above, 1 - weight_from_below), (level_from_below, weight_from_below)):
        posterior = make_single_body_posterior(["C1", predicted_level], variant)
        odds = posterior.compute_confidences((level,)) / posterior.compute_confidences(("C1",))
        assert odds == pytest.approx(weight, abs=1e-9)


@pytest.mark.parametrize(("end_level", "adjacent_level"), [("C1", "C2"), ("S2", "S1")])
def test_padding_cost_grows_for_three_states(end_level, adjacent_level):
    confidence = make_single_body_posterior([end_level, adjacent_level], TYPICAL_VARIANT).compute_confidences(
        (adjacent_level,)
    )
    assert confidence == pytest.approx(1 / (2 + exp(-2) + exp(-4) + 28 * exp(-6)))

"""Calibration on synthetic held-out results, with known errors at known probabilities."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.spines import get_centers, list_levels, make_ambiguous_column

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.scoring import score_result
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.training import calibration
from SpineLabelerLib.training.calibration import CalibrationExample, fit_threshold, fit_weights

PRIOR_THRESHOLD = 0.999
PRIOR_WEIGHTS = np.array([0.3, 0.6])


@cache
def build_score(probability, is_correct):
    """Return the score of a lumbar result that has `probability`, against a numbering one level higher."""
    spine = assign_levels(make_ambiguous_column(list_levels("L1", "S1"), list_levels("T12", "L5"), probability))
    names = list_levels("L1", "S1") if is_correct else list_levels("T12", "L5")
    return score_result(Case(name="a", names=tuple(names), ras=np.array(list(get_centers(spine).values()))), spine)


def build_subject_scores(correct_count, error_probabilities=()):
    scores = [build_score(0.99999, True)] * correct_count
    scores += [build_score(probability, False) for probability in error_probabilities]
    return [
        replace(case_score, case=replace(case_score.case, name=str(index))) for index, case_score in enumerate(scores)
    ]


def build_examples(correct_count, error_count, log_odds):
    """Return examples in which both kinds of evidence favor the first of two numberings by `log_odds`."""
    evidence = np.array([[0.0, -log_odds], [0.0, -log_odds]])
    return [
        CalibrationExample(str(index), evidence, correct_index=int(index >= correct_count))
        for index in range(correct_count + error_count)
    ]


@pytest.mark.parametrize(
    ("ordinary", "altered", "expected"),
    [
        pytest.param((30,), (30,), 0.999, id="few scans without errors do not lower it"),
        pytest.param((30, [0.996]), (30,), 0.999, id="an error below the threshold does not raise it"),
        pytest.param((30, [0.9996]), (30,), 0.9997, id="a confident error raises it"),
        pytest.param((30,), (30, [0.9996]), 0.9997, id="a confident error on an altered scan raises it"),
        pytest.param((30,), (30, [0.9992, 0.99999]), 0.9995, id="an error above every threshold does not raise it"),
        pytest.param((250, [0.9996]), (30,), 0.999, id="one error in 251 is within the rate"),
        pytest.param((0,), (0,), 0.999, id="no scans"),
    ],
)
def test_threshold_depends_on_confident_errors(ordinary, altered, expected):
    scores = {"ordinary": build_subject_scores(*ordinary), "altered": build_subject_scores(*altered)}
    assert fit_threshold(scores, PRIOR_THRESHOLD) == expected


@pytest.mark.parametrize(
    ("subjects", "scans_per_subject", "expected"),
    [((34,), 1, PRIOR_THRESHOLD), ((35,), 1, 0.99), ((35, [0.994]), 1, 0.995), ((1,), 50, PRIOR_THRESHOLD)],
)
def test_lower_threshold_requires_enough_subjects(monkeypatch, subjects, scans_per_subject, expected):
    monkeypatch.setattr(calibration, "MAX_CONFIDENT_ERROR_RATE", 0.1)  # The Wilson interval for 0 of 35 ends at 9.9%.
    assert fit_threshold({"ordinary": build_subject_scores(*subjects) * scans_per_subject}, PRIOR_THRESHOLD) == expected


@pytest.mark.parametrize(("correct_count", "error_count"), [(30, 0), (30, 1), (200, 0), (0, 0)])
def test_few_subjects_or_errors_do_not_increase_weights(correct_count, error_count):
    assert fit_weights(build_examples(correct_count, error_count, 1), PRIOR_WEIGHTS) == pytest.approx(PRIOR_WEIGHTS)


def test_few_confident_errors_reduce_weights_by_common_factor():
    factors = fit_weights(build_examples(27, 3, 10), PRIOR_WEIGHTS) / PRIOR_WEIGHTS
    assert factors[0] == pytest.approx(factors[1])
    assert 0.2 < factors[0] < 0.35  # Odds of 9 to 1 correspond to a factor of 0.24.


def test_many_subjects_with_errors_fit_weights_to_observed_odds():
    assert fit_weights(build_examples(180, 20, 2), PRIOR_WEIGHTS).sum() == pytest.approx(np.log(9) / 2, abs=0.03)

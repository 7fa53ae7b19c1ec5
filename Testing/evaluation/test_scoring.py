from dataclasses import replace

import numpy as np
import pytest
from support.spines import list_levels, make_column

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.scoring import Proportion, compute_metrics, score_result
from SpineLabelerLib.result.spine import assign_levels

SPINE = assign_levels(make_column(list_levels("T12", "S1")))


def make_case(first_level, last_level, offset_mm=(0, 0, 0), first_index=1):
    """Return labels with the given levels, at the bodies of `SPINE` from `first_index` on, moved by `offset_mm`."""
    case_levels = list_levels(first_level, last_level)
    vertebrae = SPINE.vertebrae[first_index : first_index + len(case_levels)]
    return Case(name="a", names=tuple(case_levels), ras=np.array([vertebra.ras for vertebra in vertebrae]) + offset_mm)


@pytest.mark.parametrize(("offset_mm", "expected"), [((30, 0, 0), True), ((0, 5, 5), True), ((0, 6, 5), False)])
def test_identification_depends_only_on_sagittal_distance(offset_mm, expected):
    case_score = score_result(make_case("L1", "L5", offset_mm), SPINE)
    assert case_score.is_correct == expected
    assert not case_score.is_confident_error


@pytest.mark.parametrize("offset_mm", [(30, 0, 0), (0, 5, 5), (0, 6, 5)])
def test_points_outside_labeled_span_are_not_predictions(offset_mm):
    assert score_result(make_case("L1", "L5", offset_mm), SPINE).prediction_count == 5


def test_s1_has_wider_tolerance():
    assert score_result(make_case("L4", "S1", (0, 9, 0), first_index=4), SPINE).is_identified == (False, False, True)


def test_confident_off_by_one_result_is_confident_error():
    assert score_result(make_case("L1", "L5", first_index=2), SPINE).is_confident_error


def test_uncertain_off_by_one_result_is_incorrect_but_not_confident_error():
    case_score = score_result(make_case("L1", "L5", first_index=2), replace(SPINE, status="uncertain"))
    assert not case_score.is_correct
    assert not case_score.is_confident_error


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("recall", Proportion(5, 10)),
        ("precision", Proportion(5, 11)),
        ("found", Proportion(10, 10)),
        ("image_precision", Proportion(3, 4)),
        ("confident_recall", Proportion(5, 5)),
    ],
)
def test_metrics_aggregate_correct_and_off_by_one_results(key, expected):
    off_by_one = score_result(make_case("L1", "L5", first_index=2), replace(SPINE, status="uncertain"))
    correct = score_result(make_case("L1", "L5"), SPINE, image_count=3)
    assert compute_metrics([off_by_one, correct])[key] == expected


@pytest.mark.parametrize(
    ("level", "body_index", "offset_mm", "expected"),
    [
        ("L2", 1, (0, 14, 0), True),
        ("L2", 1, (0, 16, 0), False),
        ("C5", 1, (0, 9, 0), True),
        ("C5", 1, (0, 11, 0), False),
        pytest.param("S1", 6, (0, 0, 12), False, id="L5 is within 20 mm, but S1 is nearer"),
        pytest.param("S1", 6, (0, 0, 18), True, id="L5 is nearer"),
    ],
)
def test_wrong_level_is_judged_by_nearest_point_within_twice_tolerance(level, body_index, offset_mm, expected):
    assert score_result(make_case(level, level, offset_mm, body_index), SPINE).is_confident_error == expected


def test_proportion_has_wilson_interval():
    assert Proportion(81, 263).interval == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_only_orientation_reasons_count_as_orientation_warnings():
    metrics = compute_metrics(
        [
            score_result(
                make_case("L1", "L5", first_index=first_index), replace(SPINE, status="uncertain", reasons=(reason,))
            )
            for reason, first_index in [("Wrong orientation.", 1), ("Wrong orientation.", 2), ("Low contrast.", 1)]
        ]
    )
    assert metrics["told_of_orientation"].count == 2
    assert metrics["all_right_and_told"].count == 1
    assert metrics["misnamed"].count == 1

"""Spines with a vertebra plana or a block vertebra: altered real scans, and synthetic boxes 30 mm apart."""

from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.spines import add_box_shapes, get_centers, get_reason_codes, list_levels, make_column, set_spacings

from SpineLabelerLib import read_scan
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.evaluation.scoring import score_result
from SpineLabelerLib.evaluation.simulated_pathology import simulate_block_vertebra, simulate_collapse
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.shapes import anomalies
from SpineLabelerLib.spine.column import Anomaly
from SpineLabelerLib.spine.uncertainty import ReasonCode

EXPECTED_LEVELS = list_levels("T11", "S1")
UNIFORM_SPACINGS = [30] * 7


@pytest.mark.parametrize(
    ("simulate", "source", "expected_text"),
    [
        (simulate_collapse, "mr-lumbar/sudirman", "looks flattened"),
        (simulate_block_vertebra, "mr-upper/vqa-med", "counted as two"),
    ],
)
def test_simulated_anomaly_is_labeled_correctly_and_reported(simulate, source, expected_text):
    cases = [case for case in find_cases(get_corpus_path(f"train/{source}")) if case.has_landmark][:6]
    altered = [simulate(read_scan(case.scan), case) for case in cases]
    scores = [score_result(case, label_spine(volume)) for volume, case in altered]
    assert not any(case_score.has_wrong_level for case_score in scores)
    # A residual disc can mask a fusion.
    assert sum(expected_text in case_score.spine.report() for case_score in scores) >= 3


@pytest.fixture
def analyze_boxes(monkeypatch):
    """A function that labels boxes with the given spacings and heights.

    Discs are detected except at `missing_discs`.
    """
    monkeypatch.setattr(anomalies, "fit_missing_shapes", lambda vertebral_column, *_: vertebral_column)

    def analyze(spacings, heights, missing_discs=(), predicted_levels=EXPECTED_LEVELS):
        vertebral_column = add_box_shapes(set_spacings(make_column(predicted_levels), spacings), heights)
        vertebral_column = replace(
            vertebral_column,
            discs=np.delete((vertebral_column.ras[1:] + vertebral_column.ras[:-1]) / 2, missing_discs, 0),
        )
        return assign_levels(anomalies.insert_undetected_vertebrae(vertebral_column, None, None))

    return analyze


def get_anomalies(spine):
    return {
        vertebra.name: anomaly
        for vertebra, anomaly in zip(spine.vertebrae, spine.column.anomalies, strict=True)
        if anomaly
    }


def test_uniform_spine_has_no_anomaly(analyze_boxes):
    spine = analyze_boxes(UNIFORM_SPACINGS, [22] * 8)
    assert (get_anomalies(spine), spine.status, spine.notes) == ({}, "confident", ())


@pytest.mark.parametrize(
    ("spacings", "heights", "anomaly", "expected_superior_mm"),
    [
        ([30, 30, 41, 41, 30, 30], [22, 22, 22, 44, 22, 22, 22], {"L3": Anomaly.BLOCK_VERTEBRA}, [-120, -142]),
        ([30, 30, 30, 42, 30, 30], [22] * 7, {"L3": Anomaly.VERTEBRA_PLANA}, [-120, -141]),
    ],
    ids=["block", "flat"],
)
def test_undetected_vertebra_is_inserted(analyze_boxes, spacings, heights, anomaly, expected_superior_mm):
    spine = analyze_boxes(spacings, heights, predicted_levels=EXPECTED_LEVELS[1:])
    assert (list(get_centers(spine)), get_anomalies(spine), spine.status) == (
        list(EXPECTED_LEVELS),
        anomaly,
        "uncertain",
    )
    assert [get_centers(spine)[name][2] for name in ("L2", "L3")] == pytest.approx(expected_superior_mm)


@pytest.mark.parametrize(
    ("spacings", "heights", "missing_discs", "anomaly", "status"),
    [
        ([30, 30, 30, 23, 30, 30, 30], [22] * 8, [3], Anomaly.BLOCK_VERTEBRA, "uncertain"),
        (UNIFORM_SPACINGS, [22] * 8, [3], Anomaly.RUDIMENTARY_DISC, "confident"),
        ([30, 30, 30, 24, 30, 30, 30], [22] * 8, [], Anomaly.RUDIMENTARY_DISC, "confident"),
        ([30, 30, 30, 22, 22, 30, 30], [22, 22, 22, 22, None, 22, 22, 22], [], Anomaly.VERTEBRA_PLANA, "uncertain"),
        ([30, 30, 30, 24, 24, 30, 30], [22, 22, 22, 22, 10, 22, 22, 22], [], Anomaly.COLLAPSED, "confident"),
    ],
)
def test_detected_anomaly_is_reported_once_even_after_confirmation(
    analyze_boxes, spacings, heights, missing_discs, anomaly, status
):
    spine = analyze_boxes(spacings, heights, missing_discs)
    assert (get_anomalies(spine), spine.status) == ({"L3": anomaly}, status)
    assert spine.report().count(" counted") == spine.confirm().report().count(" counted") == 1
    (note,) = spine.confirm().notes
    assert "L3" in note


def test_intact_body_among_collapsed_bodies_is_not_split(analyze_boxes):
    spine = analyze_boxes([26] * 7, [17, 17, 17, 17, 27, 17, 17, 17])
    assert (len(spine.vertebrae), get_anomalies(spine)) == (8, {})


def test_no_fusion_is_reported_without_any_disc_detections(analyze_boxes):
    assert get_anomalies(analyze_boxes(UNIFORM_SPACINGS, [22] * 8, missing_discs=range(7))) == {}


@pytest.mark.parametrize(
    ("anomaly", "reason_code"),
    [
        (Anomaly.BLOCK_VERTEBRA, ReasonCode.VERTEBRAL_ANOMALY),
        (Anomaly.VERTEBRA_PLANA, ReasonCode.VERTEBRAL_ANOMALY),
        (Anomaly.POSSIBLE_UNDETECTED_VERTEBRA, ReasonCode.POSSIBLE_UNDETECTED_VERTEBRA),
    ],
)
def test_anomaly_is_uncertain_until_pinned_on_both_sides(anomaly, reason_code):
    spine = from_json(to_json(assign_levels(make_column(list_levels("T11", "S1")).replace_anomaly(3, anomaly))))
    spine = spine.with_pins({})
    assert get_reason_codes(spine) == [reason_code]
    assert "L2" in spine.reasons[0]
    assert [vertebra.name for vertebra in spine.vertebrae if vertebra.certain] == ["L4", "L5", "S1"]
    centers_by_level = get_centers(spine)
    assert spine.with_pins({"L4": centers_by_level["L4"]}).status == "uncertain"
    assert spine.with_pins({"T12": centers_by_level["T12"], "L4": centers_by_level["L4"]}).status == "confident"

"""Aggregate scores into the rows of the evaluation report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.evaluation.evaluation_run import (
    ABLATION_CONDITION_PREFIX,
    BASELINE_CONDITION,
    PATHOLOGY_CONDITION_PREFIX,
    WRONG_HEADER_CONDITION,
)
from SpineLabelerLib.evaluation.scoring import CaseScore, Proportion, compute_metrics
from SpineLabelerLib.evaluation.shape_scoring import compute_shape_metrics

ReportRow = dict[str, Any]


def build_report_rows(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> dict[str, ReportRow]:
    """Return the report's rows by name: one for each condition if there are several, else by source and scan type."""
    if len(scores_by_condition) > 1:
        groups = _group_by_condition(scores_by_condition)
    else:
        groups = _group_by_scan_type(scores_by_condition.get(BASELINE_CONDITION, ()))
    return {name: _build_row(scores) for name, scores in groups.items() if scores}


def _group_by_condition(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> dict[str, list[CaseScore]]:
    groups = {condition: list(scores) for condition, scores in scores_by_condition.items()}
    groups[f"{PATHOLOGY_CONDITION_PREFIX}, any"] = [
        score
        for condition, scores in scores_by_condition.items()
        if condition.startswith(PATHOLOGY_CONDITION_PREFIX)
        for score in scores
    ]
    if any(condition.startswith(ABLATION_CONDITION_PREFIX) for condition in scores_by_condition):
        groups[BASELINE_CONDITION] = [
            score for score in groups[BASELINE_CONDITION] if score.case.has_landmark
        ]  # The same scans as the ablations.
    return groups


def _group_by_scan_type(scores: Sequence[CaseScore]) -> dict[str, list[CaseScore]]:
    groups: dict[str, list[CaseScore]] = defaultdict(list)
    for score in scores:
        groups[score.case.source].append(score)
    typed_scores = [(scan_type, score) for score in scores for scan_type in _list_scan_types(score)]
    for scan_type, score in sorted(typed_scores, key=lambda pair: pair[0]):
        groups[scan_type].append(score)
    return groups | {"masks that people drew": list(filter(_has_calibrated_manual_mask, scores)), "all": list(scores)}


def _list_scan_types(score: CaseScore) -> list[str]:
    """Return the names of the scan-type rows that `score` belongs to. A scan without a landmark belongs to none."""
    if not score.case.has_landmark:
        return []
    if score.case.modality == "CT":
        return ["anchored CT"]
    if "C2" in score.case.names:
        return ["anchored neck MR"]
    return ["lumbar MR", f"lumbar MR, {score.case.sequence}"] if score.case.sequence in ("T1", "T2") else ["lumbar MR"]


def _has_calibrated_manual_mask(score: CaseScore) -> bool:
    """Return whether the case has a mask that people drew, on a scan with a known pixel spacing."""
    case = score.case
    return case.mask is not None and case.provenance == LabelProvenance.PEOPLE and case.spacing_known


def _build_row(scores: Sequence[CaseScore]) -> ReportRow:
    errors_mm = [error_mm for score in scores for error_mm in score.errors_mm.values()]
    body_scores = [body_score for score in scores for body_score in score.body_scores]
    return {
        "scans": len(scores),
        "labelled_by": sorted({score.case.provenance for score in scores}),
        **compute_metrics(scores),
        "mean_mm": float(np.mean(errors_mm)) if errors_mm else None,
        **({"shapes": compute_shape_metrics(body_scores)} if body_scores else {}),
    }


def summarize_robustness(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> list[str]:
    """Return sentences on the results that have no table column: wrong headers, and levels in simulated pathology."""
    if WRONG_HEADER_CONDITION not in scores_by_condition:
        return []
    correct_header_scores = [
        score
        for condition, scores in scores_by_condition.items()
        if condition != WRONG_HEADER_CONDITION
        for score in scores
    ]
    recovered = compute_metrics(scores_by_condition[WRONG_HEADER_CONDITION])["all_right_and_told"]
    baseline_false_alarms = compute_metrics(scores_by_condition[BASELINE_CONDITION])["told_of_orientation"]
    all_false_alarms = compute_metrics(correct_header_scores)["told_of_orientation"]
    lines = [
        f"Under a wrong header, {recovered.counts_text} are all right and say so.",
        f"False alarms about the orientation: {baseline_false_alarms.counts_text} as given, "
        f"and {all_false_alarms.counts_text} over all conditions.",
    ]
    for name, row in build_report_rows(scores_by_condition).items():
        if name.startswith(PATHOLOGY_CONDITION_PREFIX):
            wrong_levels, confident_error_count = row["misnamed"].counts_text, row["silently_wrong"].count
            lines.append(f"{name.capitalize()}: {wrong_levels} misnamed, {confident_error_count} of them silently.")
    return lines


def serialize_proportion(proportion: Proportion) -> ReportRow:
    """Return the JSON object of `proportion`. Its value and interval are null if its total is zero."""
    return {
        "count": proportion.count,
        "total": proportion.total,
        "value": proportion.value if proportion.total else None,
        "interval": proportion.interval if proportion.total else None,
    }

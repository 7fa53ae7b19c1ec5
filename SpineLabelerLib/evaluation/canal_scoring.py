"""Score the canal measurements, the disc grades and their findings, for each source of scans."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from SpineLabelerLib.datasets.disc_grades import BULGE_KEY, HERNIATION_KEY, PFIRRMANN_KEY, parse_disc_grades
from SpineLabelerLib.evaluation.bootstrap import compute_bootstrap_interval
from SpineLabelerLib.evaluation.canal_run import CanalResult
from SpineLabelerLib.evaluation.measurement_run import RaterGrades
from SpineLabelerLib.evaluation.measurement_scoring import compute_roc_auc
from SpineLabelerLib.evaluation.report import ReportRow
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.measurement.canal import has_canal_measurements
from SpineLabelerLib.result.findings.canal import MIN_DEGENERATION_GRADE
from SpineLabelerLib.result.findings.finding import FindingCode

Observation = tuple[str, float, float]
"""The title of a statistic, our value, and the reference value."""
Statistic = Callable[[Array, Array], float]


def compute_linear_kappa(first: Array, second: Array) -> float:
    """Return Cohen's linearly weighted kappa of two arrays of grades, or NaN if all grades are equal.

    >>> compute_linear_kappa(np.array([1, 2, 3, 3]), np.array([1, 2, 3, 1]))
    0.5
    """
    chance_disagreement = np.abs(first[:, None] - second).mean()
    return float(1 - np.abs(first - second).mean() / chance_disagreement) if chance_disagreement else np.nan


def _compute_auc(values: Array, references: Array) -> float:
    return compute_roc_auc(references > 0, values)


def _compute_mean_error(values: Array, references: Array) -> float:
    return float(np.abs(values - references).mean())


STATISTICS: dict[str, Statistic] = {
    "diameter error mm": _compute_mean_error,
    "diameter change after tilt mm": _compute_mean_error,
    "Pfirrmann linear kappa": compute_linear_kappa,
    "herniation AUC": _compute_auc,
}
"""The statistic of any other title is the mean of our values."""


def score_canals(results: Sequence[CanalResult], grades: RaterGrades) -> dict[str, ReportRow]:
    """Return a row for each statistic and source, with a 95% interval that bootstraps subjects."""
    groups = defaultdict(list)
    for result in results:
        for title, value, reference in _iter_observations(result, grades):
            groups[title, result.case.source].append((result.case.subject, value, reference))
    rows = {}
    for (title, source), observations in sorted(groups.items()):
        subjects, values, references = map(np.array, zip(*observations, strict=True))
        evaluate = partial(_evaluate_statistic, title, values, references)
        if np.isfinite(value := evaluate(np.arange(len(values)))):
            interval = compute_bootstrap_interval(subjects, evaluate)
            row = {"subjects": len(set(subjects)), "count": len(values), "value": value, "interval": interval}
            rows[f"{title}: {source}"] = row
    return rows


def _evaluate_statistic(title: str, values: Array, references: Array, indices: Array) -> float:
    statistic = STATISTICS.get(title)
    return statistic(values[indices], references[indices]) if statistic else float(values[indices].mean())


def _iter_observations(result: CanalResult, grades: RaterGrades) -> Iterator[Observation]:
    spine = result.spine
    if result.case.sequence != "T2":
        yield "other sequences graded", bool(spine.get_measurements("pfirrmann_grade")), 0
        return
    if result.dice is not None:
        yield "canal Dice", result.dice, 0
    for disc in spine.discs:
        if has_canal_measurements(disc.name.split("-")[0], spine.variant):
            yield from _iter_diameter_observations(result, disc.name)
            disc_grades = parse_disc_grades(grades.get(result.case.subject, {}).get(disc.name, {}))
            yield from _iter_grade_observations(result, disc.name, disc_grades)


def _iter_diameter_observations(result: CanalResult, level: str) -> Iterator[Observation]:
    diameter = result.spine.measure("canal_diameter", level)
    yield "discs with a diameter", diameter is not None, 0
    if diameter is None:
        return
    if level in result.ground_truth_diameters:
        yield "diameter error mm", diameter, result.ground_truth_diameters[level]
    if result.tilted_spine and (tilted_diameter := result.tilted_spine.measure("canal_diameter", level)) is not None:
        yield "diameter change after tilt mm", tilted_diameter, diameter


def _iter_grade_observations(result: CanalResult, level: str, grades: dict[str, float]) -> Iterator[Observation]:
    """Yield the comparisons with a radiologist's `grades`. A withheld disc counts as not reported."""
    codes = {finding.code for finding in result.spine.findings if finding.level == level}
    grade, probability = (result.spine.measure(name, level) for name in ("pfirrmann_grade", "herniation_probability"))
    yield "discs with grades", grade is not None, 0
    if grade is not None and PFIRRMANN_KEY in grades:
        yield "Pfirrmann linear kappa", grade, grades[PFIRRMANN_KEY]
        yield "Pfirrmann within one grade", abs(grade - grades[PFIRRMANN_KEY]) <= 1, 0
        if FindingCode.DISC_DEGENERATION in codes:
            yield "reported degenerations graded so", grades[PFIRRMANN_KEY] >= MIN_DEGENERATION_GRADE, 0
    if FindingCode.CANAL_NARROWING in codes and "stenosis" in grades:
        yield "reported narrowings graded so", grades["stenosis"], 0
    if HERNIATION_KEY in grades:
        is_reported = FindingCode.DISC_HERNIATION in codes
        if probability is not None:
            yield "herniation AUC", probability, grades[HERNIATION_KEY]
            yield "herniation probability minus rate", probability - grades[HERNIATION_KEY], 0
        if grades[HERNIATION_KEY]:
            yield "herniations reported", is_reported, 0
        elif grades.get(BULGE_KEY) == 0:
            yield "normal discs reported as bulging or herniated", is_reported, 0

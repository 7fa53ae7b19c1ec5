"""The agreement of measurements with manual masks, raters' grades, repeated scans and a phantom."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import rankdata

from SpineLabelerLib.evaluation.bootstrap import compute_bootstrap_interval
from SpineLabelerLib.evaluation.fracture_scoring import list_height_losses
from SpineLabelerLib.evaluation.measurement_phantom import make_measurement_phantom
from SpineLabelerLib.evaluation.measurement_run import TILT_DEGREES, MeasuredCase, RaterGrades
from SpineLabelerLib.evaluation.report import ReportRow
from SpineLabelerLib.evaluation.scoring import Z_95
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.result.findings.discs import compute_disc_height_loss
from SpineLabelerLib.result.findings.finding import FindingCode
from SpineLabelerLib.result.spine import Spine

HEIGHT_MEASUREMENTS = ("anterior_height", "middle_height", "posterior_height")
LENGTH_MEASUREMENTS = (*HEIGHT_MEASUREMENTS, "disc_height", "slip")
ANGLE_MEASUREMENTS = ("disc_angle", "cervical_lordosis", "thoracic_kyphosis", "lumbar_lordosis", "cobb_angle")
"""The sacral slope is excluded, because it is relative to the scanner and therefore changes with a tilt."""


@dataclass(frozen=True, eq=False)
class MeasurementAgreement:
    """Paired values of the same quantities."""

    unit: str
    pairs: Array
    """(n, 2): the evaluated value and its reference."""
    reference_count: int
    """The number of reference values. Those without an evaluated value are not in `pairs`."""
    subject_count: int

    @property
    def differences(self) -> Array:
        return self.pairs[:, 0] - self.pairs[:, 1]

    @property
    def limits(self) -> tuple[float, float]:
        """The 95% limits of agreement."""
        bias, half_width = float(self.differences.mean()), Z_95 * float(self.differences.std())
        return bias - half_width, bias + half_width

    def to_report_row(self) -> ReportRow:
        """Return the summary statistics by their keys in the report."""
        errors = np.abs(self.differences)
        return {
            "unit": self.unit,
            "subjects": self.subject_count,
            "values": len(errors),
            "lacking": self.reference_count - len(errors),
            "mean_error": errors.mean(),
            "bias": self.differences.mean(),
            "worst": errors.max(),
            "limits": self.limits,
        }


MeasurementValues = Mapping[tuple[str, str | None], float]
"""Keyed by measurement name and level."""


class _SubjectValues(NamedTuple):
    subject: str
    evaluated: MeasurementValues
    reference: MeasurementValues


def compute_agreements(
    results: Sequence[MeasuredCase], detector: str | None, model: Path | None
) -> dict[str, MeasurementAgreement]:
    """Return every comparison for which `results` has data, by title. `detector` and `model` label the phantom."""
    masks, masks_by_source = [], defaultdict(list)
    for result in results:
        if result.ground_truth_spine:
            masks.append(_pair_values(result.case.subject, result.spine, result.ground_truth_spine))
            masks_by_source[result.case.source].append(masks[-1])
    sequences = [_pair_values(t1.case.subject, t1.spine, t2.spine) for t1, t2 in _iter_t1_t2_pairs(results)]
    tilts = [_pair_values(result.case.subject, result.tilted_spine, result.spine) for result in results]
    phantom = make_measurement_phantom()
    phantom_spine = label_spine(phantom.volume, detector=detector, model=model, pins={"L3": phantom.centres["L3"]})
    phantoms = [_SubjectValues("phantom", _collect_values(phantom_spine), phantom.ground_truth)]

    comparisons: dict[str, tuple[Sequence[_SubjectValues], Sequence[str]]] = {
        "people's masks: middle height": (masks, ["middle_height"]),
        "people's masks: angle between two endplates": (masks, ["disc_angle"]),
        "T1 against T2: heights": (sequences, HEIGHT_MEASUREMENTS),
        "T1 against T2: lumbar lordosis": (sequences, ["lumbar_lordosis"]),
        f"tilted by {TILT_DEGREES} degrees: lengths": (tilts, LENGTH_MEASUREMENTS),
        f"tilted by {TILT_DEGREES} degrees: angles": (tilts, ANGLE_MEASUREMENTS),
        "phantom: lengths": (phantoms, LENGTH_MEASUREMENTS),
        "phantom: angles": (phantoms, [*ANGLE_MEASUREMENTS, "sacral_slope"]),
        "phantom: attenuation": (phantoms, ["attenuation"]),
    }
    for source, name in product(masks_by_source, ("middle_height", "disc_angle")):
        comparisons[f"masks of {source}: {MEASUREMENT_DEFINITIONS[name].title.lower()}"] = (
            masks_by_source[source],
            [name],
        )
    agreements_by_title = {title: _compute_agreement(*comparison) for title, comparison in comparisons.items()}
    return {title: agreement for title, agreement in agreements_by_title.items() if len(agreement.pairs)}


def _collect_values(spine: Spine) -> MeasurementValues:
    return {(measurement.name, measurement.level): measurement.value for measurement in spine.measurements}


def _pair_values(subject: str, evaluated: Spine, reference: Spine) -> _SubjectValues:
    return _SubjectValues(subject, _collect_values(evaluated), _collect_values(reference))


def _iter_t1_t2_pairs(results: Sequence[MeasuredCase]) -> Iterator[tuple[MeasuredCase, MeasuredCase]]:
    """Yield the T1 and T2 results of each subject that has both sequences in one directory."""
    results_by_scan = {(result.case.source, result.case.subject, result.case.sequence): result for result in results}
    for (source, subject, sequence), result in results_by_scan.items():
        if sequence == "T1" and (t2_result := results_by_scan.get((source, subject, "T2"))):
            yield result, t2_result


def _compute_agreement(subject_values: Sequence[_SubjectValues], names: Sequence[str]) -> MeasurementAgreement:
    """Pair the values of the measurements called `names`, which must have the same unit."""
    pairs, subjects, reference_count = [], set(), 0
    for subject, evaluated, reference in subject_values:
        keys = [(name, level) for name, level in reference if name in names]
        reference_count += len(keys)
        for key in keys:
            if key in evaluated:
                pairs.append((evaluated[key], reference[key]))
                subjects.add(subject)
    return MeasurementAgreement(
        MEASUREMENT_DEFINITIONS[names[0]].unit, np.reshape(pairs, (-1, 2)), reference_count, len(subjects)
    )


class _DiscCriterion(NamedTuple):
    """Relates a disc measurement to a binary grade."""

    measurement_name: str
    grade_key: str
    compute_severity: Callable[[Measurement], float | None]
    finding_code: FindingCode


class _DiscObservation(NamedTuple):
    subject: str
    is_positive: bool
    """The rater's grade."""
    severity: float
    is_reported: bool
    """Whether the result's report states the finding."""


DISC_CRITERIA = {
    "size of slip": _DiscCriterion(
        "slip", "spondylolisthesis", lambda slip: abs(slip.value), FindingCode.ANTEROLISTHESIS
    ),
    "narrowed discs": _DiscCriterion(
        "disc_height", "disc_narrowing", compute_disc_height_loss, FindingCode.DISC_HEIGHT_LOSS
    ),
}


def compare_disc_grades(results: Sequence[MeasuredCase], grades: RaterGrades) -> dict[str, ReportRow]:
    """Compare disc measurements with a rater's binary grades. A disc counts once for each scan that shows it."""
    rows = {}
    for title, criterion in DISC_CRITERIA.items():
        observations = [
            observation
            for result in results
            for observation in _iter_disc_observations(result, grades.get(result.case.subject, {}), criterion)
        ]
        if len({observation.is_positive for observation in observations}) == 2:
            rows[title] = _summarize_discrimination(observations)
    return rows


def _iter_disc_observations(
    result: MeasuredCase, grades_by_level: Mapping[str, Any], criterion: _DiscCriterion
) -> Iterator[_DiscObservation]:
    """Yield an observation for each disc that is both graded and measured."""
    reported_levels = {finding.level for finding in result.spine.findings if finding.code == criterion.finding_code}
    for measurement in result.spine.measurements:
        if measurement.name != criterion.measurement_name:
            continue
        disc_grades = grades_by_level.get(measurement.level or "")
        if disc_grades and (severity := criterion.compute_severity(measurement)) is not None:
            is_positive = bool(disc_grades[criterion.grade_key])
            yield _DiscObservation(result.case.subject, is_positive, severity, measurement.level in reported_levels)


def _summarize_discrimination(observations: Sequence[_DiscObservation]) -> ReportRow:
    """Return the AUC and counts. The 95% interval bootstraps subjects, because a subject's errors are correlated."""
    subjects, is_positive, severities, is_reported = map(np.array, zip(*observations, strict=True))
    interval = compute_bootstrap_interval(
        subjects, lambda sample: compute_roc_auc(is_positive[sample], severities[sample])
    )
    return {
        "subjects": len(set(subjects)),
        "discs": len(severities),
        "graded": int(is_positive.sum()),
        "auc": compute_roc_auc(is_positive, severities),
        "interval": interval,
        "reported": int(is_reported.sum()),
        "reported_and_graded": int(np.sum(is_reported & is_positive)),
    }


def compute_roc_auc(is_positive: Array, scores: Array) -> float:
    """Return the probability that a positive has a higher score than a negative, counting a tie as one half.

    >>> compute_roc_auc(np.array([False, False, True, True]), np.array([1, 2, 2, 3]))
    0.875
    """
    positive_count = is_positive.sum()
    if positive_count in (0, len(scores)):
        return np.nan
    return float((rankdata(scores)[is_positive].mean() - (positive_count + 1) / 2) / (len(scores) - positive_count))


def compare_genant_grades(results: Sequence[MeasuredCase], grades: RaterGrades) -> dict[str, ReportRow]:
    """Return the confusion matrix of Genant grades: a row for each rater's grade, a column for each predicted one.

    The last two columns count the bodies with a finding, which may have no grade.
    """
    columns = ("0", "1", "2", "3", "not measured", "reported", "borderline")
    counts: dict[int, ReportRow] = defaultdict(lambda: dict.fromkeys(columns, 0))
    for result in results:
        for level, rater_grade in grades.get(result.case.subject, {}).items():
            if level in result.case.names:
                predicted_grade = result.spine.measure("genant_grade", level)
                counts[rater_grade]["not measured" if predicted_grade is None else str(predicted_grade)] += 1
                for finding in list_height_losses(result.spine):
                    counts[rater_grade]["borderline" if finding.borderline else "reported"] += finding.level == level
    return {f"read as grade {grade}": counts[grade] for grade in sorted(counts)}

"""Score a result against its ground-truth labels, and aggregate scores into metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.shape_scoring import BodyScore
from SpineLabelerLib.geometry.arrays import Array, project_onto_polyline
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import get_region
from SpineLabelerLib.spine.vertebra import Status

VERSE_RADIUS_MM = 20.0
"""The distance within which the VerSe challenge counts a vertebra as identified."""
TOLERANCES_MM = {"cervical": 5.0, "thoracic": 7.5, "lumbar": 7.5, "sacral": 10.0}
"""The maximum distance from point to label in the sagittal plane: the thesis's quarter and third of a body."""
WRONG_LEVEL_TOLERANCE_FACTOR = 2
"""A point within this multiple of the tolerance is still on the body, so a radiologist reads it as its label."""
Z_95 = 1.96
"""The half width of the 95% interval of a normal distribution, in standard deviations."""


def get_tolerance_mm(level: str | None) -> float:
    return TOLERANCES_MM[get_region(level) if level else "lumbar"]


@dataclass(frozen=True, eq=False)
class CaseScore:
    """The comparison of one result's points with the labels of its case."""

    case: Case
    spine: Spine
    is_identified: tuple[bool, ...]
    """For each label with a level: whether the point with that level is within tolerance."""
    is_detected: tuple[bool, ...]
    """For each label: whether any point is within tolerance."""
    prediction_count: int
    """The points that have a labeled level or lie within the labeled span: the denominator of precision."""
    has_wrong_level: bool
    """Whether the nearest point to some label, within twice the tolerance, has a different level."""
    verse_identified_count: int
    """The points whose nearest label has the same level and is within `VERSE_RADIUS_MM`."""
    errors_mm: dict[str, float]
    """The 3-D distance from point to label, for each identified level."""
    confidence_outcomes: tuple[tuple[float, bool], ...]
    """For each point within tolerance of a label with a level: its confidence, and whether the levels match."""
    image_count: int = 1
    """The number of central slices that the scan contributes to the thesis's image precision."""
    body_scores: tuple[BodyScore, ...] = ()
    """One for each body with a ground-truth mask."""

    @property
    def has_levels(self) -> bool:
        """Whether any label has a level."""
        return bool(self.is_identified)

    @property
    def is_confident(self) -> bool:
        return self.spine.status == Status.CONFIDENT

    @property
    def is_correct(self) -> bool:
        """Whether every labeled level is identified, or a scan without a spine is reported as such."""
        return self.spine.status == Status.NO_SPINE if self.case.has_no_spine else all(self.is_identified)

    @property
    def has_orientation_warning(self) -> bool:
        """Whether the result reports a wrong orientation in the header. With a correct header, it is a false alarm."""
        return any("orientation" in reason for reason in self.spine.reasons)

    @property
    def is_confident_error(self) -> bool:
        """Whether the result is confident although a level is wrong or the scan has no spine."""
        return self.is_confident and (self.has_wrong_level or self.case.has_no_spine)


def score_result(case: Case, spine: Spine, image_count: int = 1) -> CaseScore:
    """Compare the points of `spine` with the labels of `case`. `image_count` weights it in image precision."""
    vertebrae = spine.vertebrae
    points = np.reshape([vertebra.ras for vertebra in vertebrae], (-1, 3))
    tolerances_mm = case.scale * np.array([get_tolerance_mm(level) for level in case.names])
    has_level = np.array([level is not None for level in case.names], bool)

    # These matrices have the shape (labels, points).
    distances_mm = cdist(case.ras, points)
    sagittal_distances_mm = cdist(case.ras[:, 1:], points[:, 1:])
    is_near = sagittal_distances_mm <= tolerances_mm[:, None]
    is_same_level = np.array([[level == vertebra.name for vertebra in vertebrae] for level in case.names], bool)
    is_same_level = is_same_level.reshape(is_near.shape)
    is_nearest_label = distances_mm == distances_mm.min(axis=0, initial=np.inf)
    is_nearest_point = sagittal_distances_mm == sagittal_distances_mm.min(axis=1, initial=np.inf, keepdims=True)
    is_on_body = is_nearest_point & (sagittal_distances_mm <= WRONG_LEVEL_TOLERANCE_FACTOR * tolerances_mm[:, None])

    is_prediction = is_same_level.any(axis=0) | np.array([_is_within_span(case.ras, point) for point in points], bool)
    return CaseScore(
        case=case,
        spine=spine,
        is_identified=tuple((is_near & is_same_level).any(axis=1)[has_level].tolist()),
        is_detected=tuple(is_near.any(axis=1).tolist()),
        prediction_count=int(is_prediction.sum()) if has_level.any() else 0,
        has_wrong_level=bool((is_on_body & ~is_same_level)[has_level].any()),
        verse_identified_count=int(np.sum(is_same_level & is_nearest_label & (distances_mm < VERSE_RADIUS_MM))),
        errors_mm={
            vertebrae[point_index].name: float(distances_mm[label_index, point_index])
            for label_index, point_index in np.argwhere(is_near & is_same_level)
        },
        confidence_outcomes=tuple(
            (vertebrae[point_index].confidence, bool(is_same_level[label_index, point_index]))
            for label_index, point_index in np.argwhere(is_near & has_level[:, None])
        ),
        image_count=image_count,
    )


def _is_within_span(polyline: Array, point: Array) -> bool:
    """Return whether `point` projects between the ends of the (n, 3) `polyline`."""
    if len(polyline) < 2:
        return False
    fractional_index, _ = project_onto_polyline(polyline, point)
    return 0 <= fractional_index <= len(polyline) - 1


@dataclass(frozen=True)
class Proportion:
    """A binomial proportion: `count` successes in `total` trials."""

    count: int
    total: int

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else float("nan")

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson score interval. It is computed here because importing `scipy.stats` takes 0.2 s."""
        z_squared = Z_95**2
        half_width = np.sqrt(z_squared * (self.count * (1 - self.value) + z_squared / 4))
        low, high = (self.count + z_squared / 2 + np.array([-half_width, half_width])) / (self.total + z_squared)
        return max(0.0, float(low)), min(1.0, float(high))

    @property
    def counts_text(self) -> str:
        return f"{self.count} of {self.total}"

    def __str__(self) -> str:
        return f"{self.value:.1%}" if self.total else "-"


def _compute_recall(scores: Sequence[CaseScore]) -> Proportion:
    is_identified = [flag for case_score in scores for flag in case_score.is_identified]
    return Proportion(sum(is_identified), len(is_identified))


def _compute_precision(scores: Sequence[CaseScore]) -> Proportion:
    return Proportion(_compute_recall(scores).count, sum(case_score.prediction_count for case_score in scores))


def compute_proportion(flags: Iterable[bool]) -> Proportion:
    """Return the proportion of `flags` that are true."""
    flags = list(flags)
    return Proportion(sum(flags), len(flags))


def compute_metrics(scores: Sequence[CaseScore]) -> dict[str, Proportion]:
    """Return the metrics by their keys in the report. Scans without levels count only in metrics that need none."""
    with_levels = [scan for scan in scores if scan.has_levels]
    verifiable = [scan for scan in scores if scan.has_levels or scan.case.has_no_spine]
    confident = [scan for scan in with_levels if scan.is_confident]
    recall = _compute_recall(with_levels)
    correct_image_count = sum(scan.image_count * scan.is_correct for scan in with_levels)
    return {
        "found": compute_proportion(flag for scan in scores for flag in scan.is_detected),
        "recall": recall,
        "precision": _compute_precision(with_levels),
        "all_right": compute_proportion(scan.is_correct for scan in verifiable),
        "image_precision": Proportion(correct_image_count, sum(scan.image_count for scan in with_levels)),
        "confident": compute_proportion(scan.is_confident for scan in scores),
        "silently_wrong": compute_proportion(scan.is_confident_error for scan in verifiable),
        "misnamed": compute_proportion(scan.has_wrong_level for scan in with_levels),
        "told_of_orientation": compute_proportion(scan.has_orientation_warning for scan in scores),
        "all_right_and_told": compute_proportion(
            scan.is_correct and scan.has_orientation_warning for scan in with_levels
        ),
        "confident_recall": _compute_recall(confident),
        "confident_precision": _compute_precision(confident),
        "verse_rate": Proportion(sum(scan.verse_identified_count for scan in with_levels), recall.total),
    }

"""Findings on lumbar T2-weighted MR: narrowing of the thecal sac, disc degeneration and an abnormal disc contour.

The thresholds were chosen for high precision against radiologists' grades of held-out training subjects.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from SpineLabelerLib.measurement.canal import has_canal_measurements
from SpineLabelerLib.result.findings.finding import Finding, FindingCode

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

MAX_NARROWED_DIAMETER_MM = 8.0
DIAMETER_ERROR_MM = 1.0
"""A narrowing within this distance of the threshold is borderline."""
MAX_NARROWED_RATIO = 0.7
MAX_DIAMETER_TO_BODY_WIDTH_RATIO = 0.85
"""The sac must be wider behind both bodies. Otherwise it only tapers toward its end."""
MIN_DEGENERATION_GRADE = 4
MIN_HERNIATION_PROBABILITY = 0.1
"""Above this, nearly every disc was graded as bulging or herniated. Raters disagree on which, and so the text says
either."""
MIN_PROBABLE_HERNIATION_PROBABILITY = 0.5
"""Below this the finding is borderline, so that outputs with only its code do not assert a herniation."""


def find_canal_narrowings(spine: Spine) -> Iterator[Finding]:
    ratios = {ratio.level: ratio for ratio in spine.get_measurements("canal_ratio")}
    assessments = {vertebra.name: vertebra.shape and vertebra.shape.inferior_disc for vertebra in spine.vertebrae}
    for diameter in spine.get_measurements("canal_diameter"):
        ratio, assessment = ratios[diameter.level], assessments[diameter.vertebrae[0]]
        assert assessment and assessment.sac
        if (
            diameter.value < MAX_NARROWED_DIAMETER_MM
            and ratio.value < MAX_NARROWED_RATIO
            and diameter.value < MAX_DIAMETER_TO_BODY_WIDTH_RATIO * min(assessment.sac.body_widths)
        ):
            is_borderline = diameter.value >= MAX_NARROWED_DIAMETER_MM - DIAMETER_ERROR_MM
            narrowing = "Borderline narrowing" if is_borderline else "Narrowing"
            text = (
                f"{narrowing} of the thecal sac at {diameter.label} to {diameter.value:.0f} mm AP, "
                f"{ratio.value:.0%} of its width behind the adjacent bodies."
            )
            summary = f"thecal sac {diameter.value:.0f} mm"
            yield Finding.from_measurements(
                FindingCode.CANAL_NARROWING, text, summary, diameter, ratio, borderline=is_borderline
            )


def find_disc_degenerations(spine: Spine) -> Iterator[Finding]:
    for grade in spine.get_measurements("pfirrmann_grade"):
        if grade.value >= MIN_DEGENERATION_GRADE:
            text = f"Disc degeneration at {grade.label} (Pfirrmann grade {grade.text})."
            yield Finding.from_measurements(FindingCode.DISC_DEGENERATION, text, f"Pfirrmann {grade.text}", grade)


def find_disc_herniations(spine: Spine) -> Iterator[Finding]:
    for probability in spine.get_measurements("herniation_probability"):
        if probability.value >= MIN_HERNIATION_PROBABILITY:
            text = f"Disc bulge or herniation at {probability.label}."
            is_borderline = probability.value < MIN_PROBABLE_HERNIATION_PROBABILITY
            yield Finding.from_measurements(
                FindingCode.DISC_HERNIATION, text, "bulge or herniation", probability, borderline=is_borderline
            )


def describe_unassessed_structures(spine: Spine) -> str:
    """Return the sentence under Limits that names the soft tissues that no measurement covers."""
    is_covered = [has_canal_measurements(disc.name.split("-")[0], spine.variant) for disc in spine.discs]
    if spine.provenance.modality == "CT":
        return "The canal, the foramina and disc contours were not assessed."
    if not any(is_covered) or not any(vertebra.shape and vertebra.shape.inferior_disc for vertebra in spine.vertebrae):
        return "The canal, the foramina, disc contours, and cord and marrow signal were not assessed."
    upper_canal = "" if all(is_covered) else f"the canal above {spine.variant.last_thoracic}, "
    return f"The foramina, the lateral recesses, {upper_canal}and cord and marrow signal were not assessed."

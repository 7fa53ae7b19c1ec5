"""The thecal sac's diameter and the disc grades, from the assessment that is stored with a disc's upper body."""

from collections.abc import Iterator
from math import dist

import numpy as np

from SpineLabelerLib.geometry.arrays import as_point
from SpineLabelerLib.measurement.bodies import MeasurableBody
from SpineLabelerLib.measurement.definitions import Measurement, Unmeasured
from SpineLabelerLib.spine.anatomy import Variant, get_region
from SpineLabelerLib.spine.disc_assessment import DiscAssessment
from SpineLabelerLib.spine.vertebra import format_label

CANAL_MEASUREMENTS = ("canal_diameter", "canal_ratio", "pfirrmann_grade", "herniation_probability")
NOT_ASSESSED_REASON = "the result holds no assessment there, so label the scan again"
MAX_CENTER_OFFSET_FRACTION = 0.15
"""Of the distance between the two bodies. Inserting or removing the lower body moves their midpoint further."""


def has_canal_measurements(upper_level: str, variant: Variant) -> bool:
    """Return whether the disc below `upper_level` is lumbar or thoracolumbar. Only those have been validated."""
    return get_region(upper_level) == "lumbar" or upper_level == variant.last_thoracic


def measure_canal(upper: MeasurableBody, lower: MeasurableBody) -> Iterator[Measurement | Unmeasured]:
    """Yield each of `CANAL_MEASUREMENTS` for the disc between `upper` and `lower`, measured or withheld.

    The line of a grade runs through the middle of the disc, and only locates it.
    """
    level, levels = f"{upper.level}-{lower.level}", (upper.level, lower.level)
    label = format_label(level, upper.is_certain and lower.is_certain)
    assessment = _find_assessment(upper, lower)
    if assessment is None:
        yield from (Unmeasured(name, level, NOT_ASSESSED_REASON, levels) for name in CANAL_MEASUREMENTS)
        return
    sac = assessment.sac
    posterior, anterior = map(as_point, np.mean([upper.inferior_endplate, lower.superior_endplate], 0))
    diameter_mm, ratio = (sac.length, sac.ratio) if sac else (None, None)
    values = diameter_mm, ratio, assessment.pfirrmann_grade, assessment.herniation_probability
    for name, value in zip(CANAL_MEASUREMENTS, values, strict=True):
        if value is None:
            reason = assessment.limitation.reason if assessment.limitation else NOT_ASSESSED_REASON
            yield Unmeasured(name, level, reason, levels)
        else:
            line = sac.line if sac and name.startswith("canal") else (posterior, anterior)
            yield Measurement(name, level, float(value), label, levels, (line,))


def _find_assessment(upper: MeasurableBody, lower: MeasurableBody) -> DiscAssessment | None:
    """Return the assessment of `upper`, unless it was made for another lower body."""
    assessment = upper.shape.inferior_disc
    centers = np.mean([upper.shape.corners, lower.shape.corners], 1)
    if assessment and dist(assessment.center, centers.mean(0)) <= MAX_CENTER_OFFSET_FRACTION * dist(*centers):
        return assessment
    return None

"""The `inferior_disc` entry of a shape in the result JSON."""

from typing import Any

import numpy as np

from SpineLabelerLib.geometry.arrays import as_point
from SpineLabelerLib.spine.disc_assessment import DiscAssessment, SacDiameter
from SpineLabelerLib.spine.limitations import Limitation


def serialize_disc_assessment(assessment: DiscAssessment) -> dict[str, Any]:
    sac = assessment.sac
    return {
        "center": assessment.center,
        "limitation": assessment.limitation,
        "sac": sac and {"line": sac.line, "body_widths": sac.body_widths},
        "pfirrmann_grade": assessment.pfirrmann_grade,
        "herniation_probability": assessment.herniation_probability,
    }


def parse_disc_assessment(stored: dict[str, Any]) -> DiscAssessment:
    """Parse the entry. A damaged one raises KeyError, TypeError or ValueError, like the rest of the result."""
    return DiscAssessment(
        center=as_point(stored["center"]),
        limitation=None if stored["limitation"] is None else Limitation(stored["limitation"]),
        sac=None if stored["sac"] is None else _parse_sac_diameter(stored["sac"]),
        pfirrmann_grade=stored["pfirrmann_grade"],
        herniation_probability=stored["herniation_probability"],
    )


def _parse_sac_diameter(stored: dict[str, Any]) -> SacDiameter:
    anterior, posterior = map(as_point, stored["line"])
    upper_width, lower_width = np.asarray_chkfinite(stored["body_widths"], float).tolist()
    return SacDiameter((anterior, posterior), (upper_width, lower_width))

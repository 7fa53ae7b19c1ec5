"""The finding of a coronal curve."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from SpineLabelerLib.result.findings.finding import Finding, FindingCode

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

MIN_COBB_ANGLE_DEGREES = 10.0
"""The conventional threshold for a coronal curve."""


def find_coronal_curve(spine: Spine) -> Iterator[Finding]:
    for angle in spine.get_measurements("cobb_angle"):
        if angle.value >= MIN_COBB_ANGLE_DEGREES:
            convexity = f" {angle.note}" if angle.note else ""
            text = f"Coronal curve{convexity}, Cobb angle {angle.text} ({angle.label})."
            if not angle.note:
                text += " Its side is unknown, because the scan's header has the wrong orientation."
            yield Finding.from_measurements(FindingCode.CORONAL_CURVE, text, f"Cobb angle {angle.text}", angle)

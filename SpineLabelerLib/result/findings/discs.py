"""Findings between two bodies: anterolisthesis and reduced disc height.

Both are limited to what agrees with radiologists' grades on the training scans. Cervical and thoracic slips and discs,
retrolisthesis, and disc heights on CT are therefore only measurements.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from SpineLabelerLib.measurement.bodies import list_measurable_bodies
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.measurement.discs import compute_corner_offsets
from SpineLabelerLib.result.findings.finding import Finding, FindingCode

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

MIN_SLIP_MM = 3.5
"""The smallest reported anterolisthesis. Smaller slips are within the variation of normally aligned bodies."""
MIN_CORNER_OFFSETS_MM = (3.0, 1.0)
"""Both the posterior and the anterior corner must be displaced. One eroded or osteophytic corner is not a slip."""
MIN_DISC_HEIGHT_LOSS_FRACTION = 0.3
MAX_NARROWED_DISC_HEIGHT_MM = 10.0
"""A taller disc is not reported as narrowed, even if osteophytes have lengthened its endplates."""
MAX_THIN_VOXEL_HEIGHT_MM = 2.0
"""Taller voxels lower the measured disc height by up to half their height, which is added before the comparison."""


def find_anterolistheses(spine: Spine) -> Iterator[Finding]:
    bodies = {body.level: body for body in list_measurable_bodies(spine.vertebrae, spine.variant)}
    for slip in spine.get_measurements("slip"):
        upper, lower = (bodies[level] for level in slip.vertebrae)
        if (
            slip.value >= MIN_SLIP_MM
            and lower.level.startswith(("L", "S"))
            and all(compute_corner_offsets(upper, lower) >= MIN_CORNER_OFFSETS_MM)
        ):
            text = f"Anterolisthesis of {upper.label} on {lower.label}, {slip.value:.0f} mm."
            summary = f"anterolisthesis {slip.value:.0f} mm"
            yield Finding.from_measurements(FindingCode.ANTEROLISTHESIS, text, summary, slip)


def compute_disc_height_loss(disc_height: Measurement) -> float | None:
    """Return the lost fraction of a disc's expected height, or None if it has no expected height."""
    return 1 - disc_height.value / disc_height.expected if disc_height.expected else None


def find_disc_height_losses(spine: Spine) -> Iterator[Finding]:
    if spine.provenance.modality == "CT":
        return
    voxel_heights_mm = {vertebra.name: vertebra.shape.voxel_height for vertebra in spine.vertebrae if vertebra.shape}
    for height in spine.get_measurements("disc_height"):
        voxel_height_mm = max(voxel_heights_mm[level] for level in height.vertebrae)
        margin_mm = voxel_height_mm / 2 if voxel_height_mm > MAX_THIN_VOXEL_HEIGHT_MM else 0
        loss_fraction = compute_disc_height_loss(replace(height, value=height.value + margin_mm)) or 0
        if loss_fraction >= MIN_DISC_HEIGHT_LOSS_FRACTION and height.value < MAX_NARROWED_DISC_HEIGHT_MM:
            text = f"Reduced disc height at {height.label} ({height.value:.0f} mm)."
            summary = f"reduced disc height, {height.value:.0f} mm"
            yield Finding.from_measurements(FindingCode.DISC_HEIGHT_LOSS, text, summary, height)

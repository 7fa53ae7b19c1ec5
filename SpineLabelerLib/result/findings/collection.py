"""Collects the findings of a result. They are pure functions of it, so they follow every correction."""

from __future__ import annotations

from typing import TYPE_CHECKING

from SpineLabelerLib.result.findings.attenuation import find_attenuation
from SpineLabelerLib.result.findings.canal import find_canal_narrowings, find_disc_degenerations, find_disc_herniations
from SpineLabelerLib.result.findings.curves import find_coronal_curve
from SpineLabelerLib.result.findings.discs import find_anterolistheses, find_disc_height_losses
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.result.findings.fractures import find_height_losses

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

FINDING_PRODUCERS = (
    find_height_losses,
    find_anterolistheses,
    find_canal_narrowings,
    find_disc_height_losses,
    find_disc_degenerations,
    find_disc_herniations,
    find_coronal_curve,
    find_attenuation,
)
"""Each takes a `Spine` and yields findings."""


def collect_findings(spine: Spine) -> tuple[Finding, ...]:
    """Return the findings of `spine` in the order of `FindingCode`."""
    findings = [finding for produce in FINDING_PRODUCERS for finding in produce(spine)]
    return tuple(sorted(findings, key=lambda finding: list(FindingCode).index(finding.code)))

"""Findings of vertebral height loss: collapsed bodies, graded losses, depressed endplates and borderline losses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.measurement.deformities import REPORTED_TYPES, Deformity, DeformityType
from SpineLabelerLib.result.findings.finding import Finding, FindingCode

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine


def find_height_losses(spine: Spine) -> Iterator[Finding]:
    """Yield the collapsed bodies first and the borderline losses last, each group from superior to inferior."""
    collection = spine.measurement_collection
    for vertebra in spine.vertebrae:
        if vertebra.name in collection.collapsed_levels:
            label = spine.label(vertebra)
            text = f"{label} is collapsed, and too flat to measure."
            yield Finding(FindingCode.HEIGHT_LOSS, vertebra.name, text, "collapsed", label, (vertebra.name,))
    findings = [
        _build_finding(
            deformity, loss, [grade for grade in spine.get_measurements("genant_grade") if grade.level == loss.level]
        )
        for loss in spine.get_measurements("height_loss")
        if (deformity := collection.deformities[loss.vertebrae[0]]).type in REPORTED_TYPES
    ]
    yield from sorted(findings, key=lambda finding: finding.borderline)


def _build_finding(deformity: Deformity, loss: Measurement, grades: list[Measurement]) -> Finding:
    """Return the finding for `deformity`. `grades` holds its Genant grade, if it has one."""
    summary, endplates = f"{loss.text} {loss.note} height loss", deformity.depressed_endplates
    depression = "depressed endplates" if len(endplates) > 1 else f"a depressed {''.join(endplates)} endplate"
    is_borderline = deformity.type == DeformityType.BORDERLINE
    if is_borderline:
        text, summary = f"{loss.label} has a borderline {loss.note} height loss ({loss.text}).", f"borderline {summary}"
    elif deformity.type == DeformityType.DEPRESSED_ENDPLATE:
        text, summary = f"{loss.label} has {depression}, with {summary}.", depression.removeprefix("a ")
    else:
        suffix = f", with {depression}" if endplates else ""
        text = f"{loss.label} has {summary} (Genant grade {deformity.grade}){suffix}."
    return Finding.from_measurements(FindingCode.HEIGHT_LOSS, text, summary, loss, *grades, borderline=is_borderline)

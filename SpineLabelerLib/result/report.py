"""The text for a radiology report: the numbering, the findings, the curves and the limits. It makes no diagnosis."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from SpineLabelerLib.labeling.level_assignment import compute_level_assignment
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement, Unmeasured
from SpineLabelerLib.result.findings.canal import describe_unassessed_structures
from SpineLabelerLib.result.findings.dismissal import DISMISSED_REASON
from SpineLabelerLib.result.findings.finding import FindingCode
from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT
from SpineLabelerLib.spine.uncertainty import ReasonCode, UncertaintyReason
from SpineLabelerLib.spine.vertebra import Disc, Status, Vertebra

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

DISC_CODES = (FindingCode.DISC_HEIGHT_LOSS, FindingCode.DISC_DEGENERATION, FindingCode.DISC_HERNIATION)
LIMIT_SUBJECTS = {
    "middle_height": "heights",
    "genant_grade": "Genant grade",
    "cobb_angle": "Cobb angle",
    "pfirrmann_grade": "disc grades",
}
"""Replaces a measurement's lowercase title under Limits."""
WHOLE_BODY = ""
"""Stands for the names of all measurements of a body."""
IMPLIED_BY = {
    "anterior_height": "middle_height",
    "posterior_height": "middle_height",
    "genant_grade": "height_loss",
    "disc_angle": "disc_height",
    "canal_ratio": "canal_diameter",
    "herniation_probability": "pfirrmann_grade",
}
"""Limits omits a key if its value is unmeasured at the same level."""


def build_report(spine: Spine) -> str:
    """Return the report of `spine`, with one line for each section that has content."""
    if not spine.vertebrae:
        return "No spine was found in this scan."
    sections = {
        "Numbering": _describe_numbering(spine),
        "Vertebral bodies": _describe_findings(spine, FindingCode.HEIGHT_LOSS),
        "Alignment": _describe_findings(spine, FindingCode.ANTEROLISTHESIS),
        "Canal": _describe_findings(spine, FindingCode.CANAL_NARROWING),
        "Discs": _describe_findings(spine, *DISC_CODES),
        "Curves": _describe_curves(spine),
        "Bone": _describe_findings(spine, FindingCode.ATTENUATION),
        "Limits": describe_limits(spine),
    }
    paragraphs = {heading: " ".join(sentences) for heading, sentences in sections.items()}
    return "\n".join(f"{heading}: {paragraph}" for heading, paragraph in paragraphs.items() if paragraph)


def _describe_numbering(spine: Spine) -> Iterator[str]:
    yield f"{_format_level_range(map(spine.label, spine.vertebrae))} in view."
    yield spine.counting
    if spine.variant != TYPICAL_VARIANT:
        yield f"Variant anatomy: numbered with {spine.variant}."
    yield from spine.anomaly_notes
    if spine.status == Status.UNCERTAIN:
        yield 'The levels marked "?" are uncertain.'
        # The first sentence of a reason is the finding. The rest is advice for the user of the software.
        yield from (reason.split(". ")[0].removesuffix(".") + "." for reason in spine.reasons)
    if _is_transitional_reason_resolved(spine):
        yield "The lumbosacral junction may be transitional."
    if spine.confirmed:
        yield "The numbering was confirmed."


def _is_transitional_reason_resolved(spine: Spine) -> bool:
    """Return whether a correction removed the ambiguous-sacrum reason. That fixes the levels, but not the anatomy."""

    def has_ambiguous_sacrum(reasons: Iterable[UncertaintyReason]) -> bool:
        return any(reason.code == ReasonCode.AMBIGUOUS_SACRUM for reason in reasons)

    uncorrected = compute_level_assignment(spine.column, {}, None) if spine.corrected else None
    if uncorrected is None or not has_ambiguous_sacrum(uncorrected.reasons):
        return False
    return not has_ambiguous_sacrum(spine.uncertainty_reasons)


def _describe_findings(spine: Spine, *codes: FindingCode) -> Iterator[str]:
    return (finding.text for finding in spine.findings if finding.code in codes)


def _describe_curves(spine: Spine) -> Iterator[str]:
    angles = [item for item in spine.measurements if item.level is None and item.unit == "degrees"]
    sentences = [_describe_sagittal_angle(angle) for angle in angles if angle.name != "cobb_angle"]
    sentences += _describe_findings(spine, FindingCode.CORONAL_CURVE)
    if sentences:
        yield from sentences
        yield "Angles were measured with the patient lying down."


def _describe_sagittal_angle(angle: Measurement) -> str:
    if angle.name == "sacral_slope":
        return f"{angle.title} {angle.text}." if angle.certain else f"{angle.title} {angle.text} ({angle.label})."
    qualifier = ", reversed" if round(angle.value) < 0 else ""
    return f"{angle.title} {angle.text} ({angle.label}{qualifier})."


def describe_limits(spine: Spine) -> Iterator[str]:
    """Yield what was not assessed, so that the absence of a finding is not read as normal."""
    yield from _describe_unmeasured(spine)
    if any(loss.vertebrae[0].startswith("C") for loss in spine.get_measurements("height_loss")):
        yield "Cervical discs and mild cervical height loss are not assessed."
    yield describe_unassessed_structures(spine)


def _describe_unmeasured(spine: Spine) -> Iterator[str]:
    """Yield one sentence for each reason in `spine.unmeasured`, such as "T10 could not be measured: ..."."""
    levels_by_reason: dict[str, dict[str, list[str | None]]] = defaultdict(lambda: defaultdict(list))
    for item in sorted(_select_limits(spine), key=lambda item: item.name != WHOLE_BODY):
        levels_by_reason[item.reason][item.name].append(item.level)
    for reason, levels_by_name in levels_by_reason.items():
        subjects = [_format_limit_subject(spine, name, levels) for name, levels in levels_by_name.items()]
        subject = f"{', '.join(subjects[:-1])} and {subjects[-1]}" if len(subjects) > 1 else subjects[0]
        yield f"{subject[0].upper()}{subject[1:]} could not be measured: {reason}."


def _select_limits(spine: Spine) -> Iterator[Unmeasured]:
    """Yield `spine.unmeasured` without what a finding or another item implies, such as an unmeasured body's discs."""
    reasons = {(item.name, item.level): item.reason for item in spine.unmeasured}
    body_reasons = {
        level: reason
        for (name, level), reason in reasons.items()
        if name == "height_loss" and reasons.get(("middle_height", level)) == reason
    }
    stated_levels = {finding.level for finding in spine.findings if finding.code == FindingCode.HEIGHT_LOSS}
    for item in spine.unmeasured:
        is_stated = item.name in ("height_loss", "genant_grade") and item.level in stated_levels
        if is_stated or item.reason == DISMISSED_REASON or (IMPLIED_BY.get(item.name), item.level) in reasons:
            continue
        if all(body_reasons.get(level) != item.reason for level in item.vertebrae):
            yield item
        elif item.name == "height_loss":
            yield replace(item, name=WHOLE_BODY)


def _format_limit_subject(spine: Spine, name: str, levels: Sequence[str | None]) -> str:
    """Return a phrase such as "slip at L3-L4 to L5-S1", which joins consecutive `levels` into ranges."""
    definition = MEASUREMENT_DEFINITIONS.get(name)
    title = LIMIT_SUBJECTS.get(name, definition.title.lower()) if definition else ""
    candidates: Sequence[Vertebra | Disc] = (
        spine.discs if definition and definition.scope == "disc" else spine.vertebrae
    )
    groups = groupby(candidates, lambda candidate: candidate.name in levels)
    ranges = ", ".join(_format_level_range(map(spine.label, group)) for is_listed, group in groups if is_listed)
    return " at ".join(filter(None, [title, ranges]))


def _format_level_range(labels: Iterable[str]) -> str:
    first, *remaining = labels
    return f"{first} to {remaining[-1]}" if remaining else first

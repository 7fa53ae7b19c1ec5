"""The user's dismissal of findings. Each is stored as a finding code on a body of the column."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.result.findings.finding import Finding
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

DISMISSED_REASON = "the finding was dismissed"


def is_dismissed(spine: Spine, finding: Finding) -> bool:
    codes = spine.column.dismissed_findings
    return any(codes) and any(finding.code in codes[index] for index in _list_body_indices(spine, finding))


def set_dismissed(spine: Spine, finding: Finding, dismissed: bool) -> Spine:
    """Implement `Spine.dismiss_finding` and, if `dismissed` is False, `Spine.restore_finding`."""
    if finding not in (spine.findings if dismissed else spine.dismissed_findings):
        expected = "findings" if dismissed else "dismissed_findings"
        raise InputError(f"finding ({finding.code} at {finding.label}) is not one of this result's {expected}.")
    column = spine.column
    for index in _list_body_indices(spine, finding):
        codes = [code for code in column.dismissed_findings[index] if code != finding.code]
        column = column.replace_dismissed_findings(index, (*codes, str(finding.code)) if dismissed else tuple(codes))
    return replace(spine, column=column).replace_corrections(replace(spine.provenance.corrections, corrected=True))


def list_dismissed_measurements(spine: Spine) -> list[Measurement]:
    """Return the measurements that support a dismissed finding and no other finding."""
    if not any(spine.column.dismissed_findings):
        return []
    retained = {measurement for finding in spine.findings for measurement in finding.measurements}
    dismissed = (measurement for finding in spine.dismissed_findings for measurement in finding.measurements)
    return [measurement for measurement in dict.fromkeys(dismissed) if measurement not in retained]


def _list_body_indices(spine: Spine, finding: Finding) -> list[int]:
    """Return the column indices that store the dismissal: the upper body's, or all for a whole-spine finding."""
    return [
        spine.column.find_body_index(vertebra.ras)
        for vertebra in spine.vertebrae
        if finding.level is None or vertebra.name == finding.vertebrae[0]
    ]

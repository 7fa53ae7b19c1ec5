"""The rows of the Levels table: each vertebra, and each finding."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import qt
from slicer.i18n import tr as _

from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.palette import get_label_color

SWATCH_SIZE_PIXELS = 12
MAX_DISPLAYED_CONFIDENCE = 0.99
"""Keeps an uncertain level from being displayed with 100%."""


class LevelRow(NamedTuple):
    label: str
    text: str
    tooltip: str = ""
    vertebra_index: int | None = None
    """The vertebra, or the one superior to the disc. None for a finding of the whole spine."""
    finding: Finding | None = None
    is_dismissed: bool = False


def build_level_rows(spine: Spine) -> list[LevelRow]:
    """Return the rows from superior to inferior, and then the findings of the whole spine.

    A vertebra has one row for each finding, preceded by one for its remarks if it has any, or has no finding.
    """
    rows = []
    for index, vertebra in enumerate(spine.vertebrae):
        remarks, tooltip = _format_remarks(spine, index)
        finding_rows = list(_build_finding_rows(spine, vertebra.name, index))
        if remarks or not finding_rows:
            rows.append(LevelRow(spine.label(vertebra), remarks, tooltip, index))
        rows += finding_rows
        for disc in spine.discs:
            if disc.name.startswith(f"{vertebra.name}-"):
                rows += _build_finding_rows(spine, disc.name, index)
    return [*rows, *_build_finding_rows(spine, None, None)]


def populate_level_table(table: Any, rows: Sequence[LevelRow]) -> None:
    table.setRowCount(len(rows))
    for row_index, row in enumerate(rows):
        label_item, text_item = qt.QTableWidgetItem(row.label), qt.QTableWidgetItem(row.text)
        is_first_row = row_index == 0 or rows[row_index - 1].vertebra_index != row.vertebra_index
        if is_first_row and row.vertebra_index is not None:
            swatch = qt.QPixmap(SWATCH_SIZE_PIXELS, SWATCH_SIZE_PIXELS)
            swatch.fill(qt.QColor(*get_label_color(row.label)))
            label_item.setIcon(qt.QIcon(swatch))
        if row.finding:
            text_item.setCheckState(qt.Qt.Unchecked if row.is_dismissed else qt.Qt.Checked)
        for column_index, item in enumerate((label_item, text_item)):
            item.setToolTip(row.tooltip)
            table.setItem(row_index, column_index, item)
    table.resizeColumnToContents(0)
    table.resizeRowsToContents()


def _build_finding_rows(spine: Spine, level: str | None, vertebra_index: int | None) -> Iterator[LevelRow]:
    findings = [finding for finding in (*spine.findings, *spine.dismissed_findings) if finding.level == level]
    for finding in sorted(findings, key=lambda finding: list(FindingCode).index(finding.code)):
        if finding in spine.dismissed_findings:
            text = _("Dismissed: {summary}").format(summary=finding.summary)
            yield LevelRow(finding.label, text, "", vertebra_index, finding, is_dismissed=True)
        else:
            yield LevelRow(finding.label, finding.summary, finding.text, vertebra_index, finding)


def _format_remarks(spine: Spine, index: int) -> tuple[str, str]:
    """Return the text and the tooltip for the vertebra at `index`."""
    vertebra, remarks, tooltip = spine.vertebrae[index], [], ""
    if not vertebra.certain:
        remarks.append(
            _("{confidence:.0%} likely").format(confidence=min(vertebra.confidence, MAX_DISPLAYED_CONFIDENCE))
        )
    runner_up_level = spine.runner_up[index] if spine.runner_up else None
    if runner_up_level not in (None, vertebra.name):
        remarks.append(_("or {name}").format(name=runner_up_level))
    if vertebra.name in spine.pins:
        remarks.append(_("pinned"))
    if vertebra.inferred:
        remarks.append(_("inferred"))
    for item in spine.measurement_collection.unmeasured:  # An empty cell would suggest a normal body.
        if (item.name, item.level) == ("height_loss", vertebra.name):
            remarks.append(_("not measured"))
            tooltip = _("Not measured: {reason}.").format(reason=item.reason)
    if vertebra.note:
        remarks.append(vertebra.note)
    return ", ".join(remarks), tooltip

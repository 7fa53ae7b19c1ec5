"""Build and cache the summary row of each scan. A scan's stored files are read again only after they change."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from SpineLabelerLib.cohort.reports.levels import LEVEL_COLUMNS, build_level_rows
from SpineLabelerLib.cohort.reports.thumbnails import update_thumbnail
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry, ScanState
from SpineLabelerLib.result.report import describe_limits
from SpineLabelerLib.system.caches import compute_stat_digest, read_cache, write_cache
from SpineLabelerLib.system.errors import InputError, OutputError

ERROR, EXCLUDED, SKIPPED, WAITING = "error", "excluded", "skipped", "waiting"
"""The statuses that a row can have in addition to those of a result."""
MIN_UNSAVED_ROW_COUNT = 100
"""Rebuilding fewer rows than this is faster than writing a large cache file."""


@dataclass(frozen=True, kw_only=True)
class SummaryRow:
    """What the tables, the gallery and the review page's list show for one scan."""

    status: str
    levels: str = ""
    vertebra_count: int = 0
    confidence: float | None = None
    """The minimum over the vertebrae."""
    counted_from: str = ""
    reasons: str = ""
    message: str = ""
    decided: bool = False
    note: str = ""
    findings: str = ""
    """The sentences of `Spine.findings`."""
    limits: str = ""
    """The report's sentences on what was not measured or assessed."""
    result: str = ""
    """The result's path relative to the batch directory, or "" if there is no current result."""
    thumbnail: str = ""
    """The thumbnail's relative path."""
    output_names: Sequence[str] = ()
    """The relative paths of the outputs that show the current levels."""
    outputs_failed: bool = False
    unsupported_names: Sequence[str] = ()
    """The relative paths of the outputs whose formats cannot be written for this scan."""
    level_cells: Sequence[Sequence[Any]] = ()
    """The values of `LEVEL_COLUMNS` for each level."""

    def get_level_values(self, column_name: str) -> list[tuple[str, float]]:
        """Return (level label, value) of one of `VALUE_COLUMNS` for each level that has a value, superior first."""
        label_index, value_index = LEVEL_COLUMNS.index("level"), LEVEL_COLUMNS.index(column_name)
        return [
            (cells[label_index], cells[value_index]) for cells in self.level_cells if cells[value_index] is not None
        ]


EntryRows = Sequence[tuple[ManifestEntry, SummaryRow]]


def serialize_row(row: SummaryRow) -> dict[str, Any]:
    """Return `row` under the keys of the row cache, which are also the column names of the tables."""
    return {
        "status": row.status,
        "levels": row.levels,
        "vertebrae": row.vertebra_count,
        "confidence": row.confidence,
        "counted_from": row.counted_from,
        "reasons": row.reasons,
        "message": row.message,
        "decided": row.decided,
        "note": row.note,
        "findings": row.findings,
        "limits": row.limits,
        "result": row.result,
        "picture": row.thumbnail,
        "outputs": row.output_names,
        "outputs_failed": row.outputs_failed,
        "unsupported": row.unsupported_names,
        "level_cells": row.level_cells,
    }


def deserialize_row(data: dict[str, Any]) -> SummaryRow:
    return SummaryRow(
        status=data["status"],
        levels=data["levels"],
        vertebra_count=data["vertebrae"],
        confidence=data["confidence"],
        counted_from=data["counted_from"],
        reasons=data["reasons"],
        message=data["message"],
        decided=data["decided"],
        note=data["note"],
        findings=data.get("findings", ""),
        limits=data.get("limits", ""),
        result=data["result"],
        thumbnail=data["picture"],
        output_names=data["outputs"],
        outputs_failed=data["outputs_failed"],
        unsupported_names=data.get("unsupported", ()),
        level_cells=data["level_cells"],
    )


class SummaryRowCache:
    """The summary rows of a batch directory, cached in memory and on disk. Thread-safe."""

    def __init__(self, directory: BatchDirectory) -> None:
        self._directory = directory
        self._lock = threading.Lock()
        self._cache = read_cache(directory.path / layout.ROW_CACHE)
        self._unsaved_count = 0

    def get_rows(self) -> list[tuple[ManifestEntry, SummaryRow]]:
        """Return each manifest entry with its up-to-date row."""
        with self._lock:
            return [(entry, self._get_row(entry)) for entry in self._directory.read_manifest()]

    def save(self) -> None:
        """Write the cache file, if at least `MIN_UNSAVED_ROW_COUNT` rows have changed."""
        with self._lock:
            if self._unsaved_count >= MIN_UNSAVED_ROW_COUNT:
                write_cache(self._directory.path / layout.ROW_CACHE, self._cache)
                self._unsaved_count = 0

    def _get_row(self, entry: ManifestEntry) -> SummaryRow:
        state_paths = [f"{self._directory.path}/{name}" for name in layout.get_state_names(entry.key)]
        entry_values = [
            entry.stat_digest,
            entry.error,
            entry.skip_reason,
            entry.notice,
            list(entry.output_names.values()),
        ]
        dependencies = [compute_stat_digest(state_paths), *entry_values, *LEVEL_COLUMNS]
        cached_dependencies, cached_row = self._cache.get(entry.key, (None, None))
        if cached_dependencies == dependencies:
            return deserialize_row(cached_row)
        try:
            state = self._directory.load_state(entry.key)
        except InputError as error:
            return SummaryRow(status=ERROR, message=self._directory.redact_paths(str(error)))
        row = build_summary_row(entry, state)
        try:
            if row.result and update_thumbnail(self._directory, state):
                row = replace(row, thumbnail=layout.get_thumbnail_name(entry.key))
        except OutputError:  # such as a full disk. The row is not cached, so the thumbnail is tried again
            return row
        self._cache[entry.key] = dependencies, serialize_row(row)
        self._unsaved_count += 1
        return row


def is_result_current(entry: ManifestEntry, state: ScanState) -> bool:
    """Return whether the stored result belongs to the scan as it was last listed."""
    if entry.error or entry.skip_reason:
        return False
    return state.record.stat_digest == entry.stat_digest and state.matches_record


def build_summary_row(entry: ManifestEntry, state: ScanState) -> SummaryRow:
    """Return the scan's row, without its thumbnail."""
    row = (
        _build_result_row(entry, state) if is_result_current(entry, state) else _build_row_without_result(entry, state)
    )
    row = replace(row, decided=state.is_reviewed, note=state.review.note)
    if state.review.excluded:
        return replace(row, status=EXCLUDED, findings="", limits="", level_cells=())
    return row


def _build_row_without_result(entry: ManifestEntry, state: ScanState) -> SummaryRow:
    result_file = layout.get_result_name(entry.key)
    if entry.skip_reason:
        return SummaryRow(status=SKIPPED, message=entry.skip_reason)
    if entry.error:
        review_remark = f" The reviewed result is kept in {result_file}." if state.result and state.is_reviewed else ""
        return SummaryRow(status=ERROR, message=entry.error + review_remark)
    if state.result and state.record.stat_digest == entry.stat_digest:
        problem = "cannot be read" if state.spine is None else "does not have this scan's fingerprint"
        return SummaryRow(status=ERROR, message=f"{result_file} {problem}. Run the batch again.")
    return SummaryRow(status=WAITING, message="The batch has not processed this scan yet.")


def _build_result_row(entry: ManifestEntry, state: ScanState) -> SummaryRow:
    spine, outputs = state.spine, state.record.outputs
    assert spine
    vertebrae = spine.vertebrae
    levels = build_level_rows(spine, state.record.planes)
    end_labels = dict.fromkeys(spine.label(vertebra) for vertebra in (*vertebrae[:1], *vertebrae[-1:]))
    are_outputs_current = outputs.version == state.output_version
    return SummaryRow(
        status=str(spine.status),
        levels=" to ".join(end_labels),
        vertebra_count=len(vertebrae),
        confidence=min((level["confidence"] for level in levels if level["kind"] == "vertebra"), default=None),
        counted_from=", ".join(spine.counted_from),
        reasons=" ".join(spine.reasons),
        message=" ".join([*spine.reasons, *spine.notes, *collect_file_remarks(entry, state)]),
        findings=" ".join(finding.text for finding in spine.findings),
        limits=" ".join(describe_limits(spine)) if vertebrae else "",
        result=layout.get_result_name(entry.key),
        output_names=list(outputs.file_digests) if are_outputs_current else [],
        outputs_failed=are_outputs_current and bool(outputs.errors),
        unsupported_names=list(outputs.unsupported) if are_outputs_current else [],
        level_cells=[[level[name] for name in LEVEL_COLUMNS] for level in levels],
    )


def collect_file_remarks(entry: ManifestEntry, state: ScanState) -> list[str]:
    """Return the messages about the output files and archived reviews of a scan whose result is current."""
    record, outputs = state.record, state.record.outputs
    remarks = [*outputs.errors, *(f"{name}: {reason}" for name, reason in outputs.unsupported.items())]
    remarks += [*outputs.warnings, *(f"An edited output was archived: {name}" for name in outputs.archived_names)]
    if entry.notice and not state.is_reviewed:
        remarks.append(entry.notice)
    if record.archive_directory:
        remarks.append(
            f"The scan has changed, so the review of the earlier one was archived in {record.archive_directory}."
        )
    if entry.output_names and outputs.version != state.output_version and not state.review.excluded:
        remarks.append("Run the batch again to write this scan's output files with these levels.")
    return remarks

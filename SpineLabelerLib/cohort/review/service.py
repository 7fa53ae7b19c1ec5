"""The queries and actions behind the review page, independent of HTTP."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from SpineLabelerLib.cohort.reports.rows import (
    SummaryRowCache,
    build_summary_row,
    collect_file_remarks,
    is_result_current,
)
from SpineLabelerLib.cohort.reports.thumbnails import update_thumbnail
from SpineLabelerLib.cohort.review.actions import describe_change, parse_action
from SpineLabelerLib.cohort.review.display_names import build_display_names
from SpineLabelerLib.cohort.review.payloads import (
    SORTABLE_COLUMNS,
    JsonObject,
    serialize_findings,
    serialize_summary,
    serialize_variant,
    serialize_vertebrae,
    serialize_view,
)
from SpineLabelerLib.cohort.review.table_writer import BackgroundTableWriter
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, undo_last_action
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry, ScanState
from SpineLabelerLib.system.caches import compute_stat_digest
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.writers.overview_image import LABEL_OFFSET_LEVELS

WATCHED_PATHS = (layout.MANIFEST, layout.RESULTS, layout.RECORDS, layout.REVIEWS)
"""Files are saved by renaming, so every save changes the modification time of one of these."""


class UnknownScanError(InputError):
    """The cohort has no scan with the requested key, or the scan has no such image."""


class _ManifestIndex(NamedTuple):
    stat_digest: str
    entries: Mapping[str, ManifestEntry]
    display_names: Mapping[str, str]


class _RedoEntry(NamedTuple):
    undone_state: ScanState
    required_revision: str
    """The revision that the undo produced. After any other change, the entry no longer applies."""


class ReviewService:
    """Reads and modifies one batch directory for the review page. Thread-safe."""

    def __init__(self, batch_directory: BatchDirectory) -> None:
        self._batch_directory = batch_directory
        self._row_cache = SummaryRowCache(batch_directory)
        self._manifest_index = _ManifestIndex("", {}, {})
        self._redo_stacks: dict[str, list[_RedoEntry]] = defaultdict(list)
        self._action_lock = Lock()
        self.table_writer = BackgroundTableWriter(batch_directory, self._row_cache)

    def get_cohort_version(self) -> str:
        """Return a digest that changes when any program saves to the batch directory. It opens no file."""
        return compute_stat_digest([self._batch_directory.path / name for name in WATCHED_PATHS])

    def list_scans(self, column_name: str = "") -> JsonObject:
        """Return a summary of each scan, with its values of `column_name` if that is in `SORTABLE_COLUMNS`."""
        version = self.get_cohort_version()  # read first, so that a concurrent save causes another refresh
        column_names = [column_name] if column_name in SORTABLE_COLUMNS else []
        entry_rows = self._row_cache.get_rows()
        display_names = build_display_names([entry for entry, _ in entry_rows])
        summaries = {
            entry.key: serialize_summary(entry, row, display_names[entry.key], column_names)
            for entry, row in entry_rows
        }
        return {"version": version, "scans": list(summaries.values())}

    def get_scan(self, key: str) -> JsonObject:
        return self._serialize_scan(self._get_entry(key), self._batch_directory.load_state(key))

    def get_image_path(self, key: str, view_title: str | None) -> Path:
        """Return the path of one of the scan's views, or of its thumbnail if `view_title` is None."""
        self._get_entry(key)
        relative_path = layout.get_view_name(key, view_title) if view_title else layout.get_thumbnail_name(key)
        path = self._batch_directory.resolve_path(relative_path)
        if not path.is_file():
            raise UnknownScanError(f"Image {relative_path!r} does not exist.")
        return path

    def apply_action(self, key: str, request: Any) -> JsonObject:
        """Apply and save a review action.

        Args:
            key: The scan to modify.
            request: A JSON object with the `action`, its parameters, and the `revision` that the page displayed.
                The action is refused if that is no longer the scan's revision.

        Returns:
            The scan, as from `get_scan`, with a description of the `change`.
        """
        entry = self._get_entry(key)
        if not isinstance(request, dict):
            raise InputError(f"Invalid request {request!r}: expected a JSON object.")
        with self._action_lock:
            before, after = self._save_action(key, request)
        self.table_writer.schedule_write()
        return self._serialize_scan(entry, after) | {"change": describe_change(before, after)}

    def _save_action(self, key: str, request: JsonObject) -> tuple[ScanState, ScanState]:
        """Save the action, update the scan's redo stack, and return the states before and after."""
        action_name = request.get("action")
        action = (
            undo_last_action
            if action_name == "undo"
            else self._redo
            if action_name == "redo"
            else parse_action(request)
        )
        input_states = []

        def record_and_apply(state: ScanState) -> ScanState:
            input_states.append(state)
            return action(state)

        after = apply_review_action(self._batch_directory, key, record_and_apply, str(request.get("revision")))
        before = input_states[0]
        redo_stack = self._redo_stacks[key]
        if action_name == "undo":
            redo_stack.append(_RedoEntry(before, after.revision))
        elif action_name == "redo":
            redo_stack.pop()
        elif after.revision != before.revision:
            redo_stack.clear()
        return before, after

    def _find_undone_state(self, state: ScanState) -> ScanState | None:
        """Return the state that redo would restore, or None if `state` is not the result of an undo."""
        last_entries = self._redo_stacks[state.key][-1:]
        return next((entry.undone_state for entry in last_entries if entry.required_revision == state.revision), None)

    def _redo(self, state: ScanState) -> ScanState:
        if not (undone_state := self._find_undone_state(state)):
            raise InputError("There is nothing to redo on this scan.")
        return replace(state, result=undone_state.result, review=undone_state.review)

    def _get_entry(self, key: str) -> ManifestEntry:
        """Return the manifest entry for `key`, reloading the manifest if a batch has rewritten it."""
        stat_digest = compute_stat_digest([self._batch_directory.path / layout.MANIFEST])
        if stat_digest != self._manifest_index.stat_digest:
            entries = self._batch_directory.read_manifest()
            entries_by_key = {entry.key: entry for entry in entries}
            self._manifest_index = _ManifestIndex(stat_digest, entries_by_key, build_display_names(entries))
        if entry := self._manifest_index.entries.get(key):
            return entry
        raise UnknownScanError("This scan is no longer in the cohort. Reload the page.")

    def _serialize_scan(self, entry: ManifestEntry, state: ScanState) -> JsonObject:
        row = build_summary_row(entry, state)
        display_name = self._manifest_index.display_names.get(entry.key, entry.scan)
        scan = {
            "summary": serialize_summary(entry, row, display_name, SORTABLE_COLUMNS),
            "revision": state.revision,
            "can_undo": bool(state.review.history),
            "can_redo": self._find_undone_state(state) is not None,
            "reasons": [],
            "remarks": [row.message],
            "findings": [],
            "limits": [],
            "vertebrae": [],
            "views": [],
        }
        spine = state.spine
        if spine is None or not is_result_current(entry, state):
            return scan
        views = [serialize_view(view, spine) for view in state.record.views]
        return scan | {
            "reasons": spine.reasons,
            "remarks": [spine.counting, *spine.notes, *collect_file_remarks(entry, state)],
            **serialize_findings(spine),
            "vertebrae": serialize_vertebrae(spine),
            "variant": spine.chosen_variant and serialize_variant(spine.chosen_variant),
            "views": views,
            "label_offset_levels": LABEL_OFFSET_LEVELS,
            "has_thumbnail_only": not views and update_thumbnail(self._batch_directory, state),
        }

"""Choose the short names under which the review page lists scans."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry

ID_COLUMN_PATTERN = re.compile(r"(?i:(^|[\W_])id|^(patient|subject|participant|case|accession|mrn)(id)?)$|[a-z]I[dD]$")
"""Matches headings such as "id", "subject_id", "PatientID" and "case", but not "valid" or "series_uid"."""


def build_display_names(entries: Sequence[ManifestEntry]) -> dict[str, str]:
    """Return a display name for each entry's key.

    The name is the value of the user's ID column. Where that is empty or shared with another scan, the scan's path is
    appended, without the directories that all paths have in common.
    """
    entries = list({entry.key: entry for entry in entries}.values())
    id_column = _find_id_column(entries)
    scan_ids = [entry.columns.get(id_column, "") for entry in entries]
    id_counts = Counter(scan_ids)
    short_paths = _strip_common_directory([entry.scan for entry in entries])
    return {
        entry.key: scan_id if scan_id and id_counts[scan_id] == 1 else " · ".join(filter(None, (scan_id, short_path)))
        for entry, scan_id, short_path in zip(entries, scan_ids, short_paths, strict=True)
    }


def _find_id_column(entries: Sequence[ManifestEntry]) -> str:
    """Return the name of the ID column with the most distinct values, or "" if there is no ID column."""
    column_names = dict.fromkeys(name for entry in entries for name in entry.columns)
    candidates = filter(ID_COLUMN_PATTERN.search, column_names)
    return max(candidates, key=lambda name: len({entry.columns.get(name) for entry in entries}), default="")


def _strip_common_directory(paths: Sequence[str]) -> list[str]:
    """Remove the leading directories that all `paths` share. Both slashes and backslashes are separators."""
    common_prefix = os.path.commonprefix([path.rstrip("/\\") for path in paths])  # noqa: RUF071 - cut at a separator
    start_index = max(map(common_prefix.rfind, "/\\")) + 1
    return [path[start_index:] for path in paths]

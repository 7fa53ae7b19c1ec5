"""Migrate batch directories of version 1, which have no manifest and whose results have no fingerprint."""

import csv
from pathlib import Path

import numpy as np

from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry
from SpineLabelerLib.result.spine import Spine

MAX_CENTER_DISTANCE_MM = 4.0
"""Two models put the center of the same vertebral body within this distance of each other.

Of 125,696 pairs of different patients' labels in the training corpus, mostly on the same grid, 150 would match.
"""
MIN_MATCHED_FRACTION = 0.8
"""Less than 1, to allow for the few points that a user added or moved."""


def read_version_1_manifest(batch_path: Path) -> list[ManifestEntry]:
    """Return an entry for each row of the summary, and for each result that an interrupted run left out of it."""
    result_paths = (batch_path / layout.RESULTS).glob("*.json")
    unlisted_keys = {path.stem for path in result_paths if layout.is_valid_key(path.stem)}
    manifest = []
    if (batch_path / layout.SUMMARY).exists():
        with (batch_path / layout.SUMMARY).open(encoding="utf-8-sig", errors="replace", newline="") as file:
            for row_index, row in enumerate(csv.DictReader(file)):
                scan_name, key = row.get("scan", ""), Path(row.get("result") or "").stem
                if scan_name.startswith(("'=", "'+", "'-", "'@")):  # undo the escaping of formulas
                    scan_name = scan_name[1:]
                if key in unlisted_keys:
                    unlisted_keys.remove(key)
                    manifest.append(ManifestEntry(key=key, scan=scan_name))
                elif row.get("status") == "error":
                    manifest.append(ManifestEntry(key=f"error-{row_index}", scan=scan_name, error=row["message"]))
    return manifest + [ManifestEntry(key=key, scan=key) for key in sorted(unlisted_keys)]


def is_version_1_result(spine: Spine | None) -> bool:
    return spine is not None and not spine.provenance.fingerprint


def has_matching_centers(old_spine: Spine, new_spine: Spine) -> bool:
    """Return whether `old_spine`, which has no fingerprint, may be of the same scan as `new_spine`."""
    old_centers = old_spine.column.ras[old_spine.column.is_complete]  # (n, 3)
    if not len(old_centers) or not len(new_spine.column):
        return False
    distances_mm = np.linalg.norm(old_centers[:, None] - new_spine.column.ras, axis=2).min(axis=1)
    return bool(np.mean(distances_mm <= MAX_CENTER_DISTANCE_MM) >= MIN_MATCHED_FRACTION)

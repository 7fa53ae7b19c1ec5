"""Preserve users' reviews: a review stays with its scan, or is archived until that scan is in the cohort again."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.migration import has_matching_centers
from SpineLabelerLib.cohort.storage.output_files import invalidate_outputs
from SpineLabelerLib.cohort.storage.scan_state import ScanRecord, ScanState

NOT_ARCHIVED = "."


class OrphanedReview(NamedTuple):
    """A reviewed state whose scan is not in the cohort under its key."""

    state: ScanState
    subdirectory: str
    """An archive subdirectory, or `NOT_ARCHIVED`."""


def is_same_scan(old_state: ScanState, new_state: ScanState) -> bool:
    """Return whether two results are of the same scan, by checksum if `old_state` has one, else by fingerprint."""
    if old_state.spine is None or new_state.spine is None:
        return False
    old_record, new_record = old_state.record, new_state.record
    if old_record.checksum and old_state.matches_record:
        return (old_record.fingerprint, old_record.checksum) == (new_record.fingerprint, new_record.checksum)
    return old_state.spine.provenance.fingerprint == new_record.fingerprint


def _transfer_review(reviewed_state: ScanState, key: str, record: ScanRecord) -> ScanState:
    """Return `reviewed_state` under `key` and `record`. If the header has changed, the record is marked incomplete."""
    if reviewed_state.record.header_digest != record.header_digest:
        record = replace(record, header_digest="")
    return replace(reviewed_state, key=key, record=record)


def store_new_result(directory: BatchDirectory, new_state: ScanState) -> ScanState:
    """Save a newly computed result, unless a user has reviewed the same scan, and return the saved state.

    A review of another scan with the same key is archived. The caller must hold `BatchDirectory.lock_for_update`.
    """
    old_state = invalidate_outputs(directory, directory.load_state(new_state.key))
    old_record = old_state.record
    record = replace(new_state.record, archive_directory=old_record.archive_directory, outputs=old_record.outputs)
    if not old_state.result:  # a scan that failed may have been excluded
        state = replace(new_state, record=record, review=replace(old_state.review, history=(), latest_result=""))
    elif not old_state.is_reviewed:
        state = replace(new_state, record=record)
    elif is_same_scan(old_state, new_state):
        state = _transfer_review(old_state, old_state.key, record)
    else:
        archive_directory = directory.find_unused_archive_name(old_state.key)
        directory.save(ScanState(key=old_state.key), old_state, archive_directory)
        state = replace(new_state, record=replace(record, archive_directory=archive_directory))
    directory.save(old_state, state)
    return state


def list_archive_names(directory: BatchDirectory, pattern: str = "*") -> list[str]:
    """Return the relative paths of the archive subdirectories whose names match the glob `pattern`."""
    return sorted(f"{layout.ARCHIVE}/{path.name}" for path in (directory.path / layout.ARCHIVE).glob(pattern))


def find_orphaned_reviews(directory: BatchDirectory, listed_keys: Collection[str]) -> list[OrphanedReview]:
    """Return the archived reviews, then those whose keys are not in `listed_keys`."""
    orphans = []
    for subdirectory in (*list_archive_names(directory), NOT_ARCHIVED):
        for path in sorted((directory.path / subdirectory / layout.RESULTS).glob("*.json")):
            if layout.is_valid_key(path.stem) and (subdirectory != NOT_ARCHIVED or path.stem not in listed_keys):
                orphans.append(OrphanedReview(directory.load_state(path.stem, subdirectory), subdirectory))
    return [orphan for orphan in orphans if orphan.state.is_reviewed]


class OrphanedReviewIndex:
    """Restores reviews to scans that were renamed, or that are in the cohort again."""

    def __init__(self, directory: BatchDirectory, listed_keys: Collection[str]) -> None:
        self._directory = directory
        self._orphans_by_fingerprint: dict[str, list[OrphanedReview]] = defaultdict(list)
        """Results of version 1 have an empty fingerprint."""
        for orphan in find_orphaned_reviews(directory, listed_keys):
            if orphan.state.spine:
                self._orphans_by_fingerprint[orphan.state.spine.provenance.fingerprint].append(orphan)

    def __bool__(self) -> bool:
        return any(self._orphans_by_fingerprint.values())

    def restore_review(self, key: str) -> bool:
        """Move a matching review to the scan `key`, and return whether there was one. This acquires the lock."""
        with self._directory.lock_for_update():
            state = self._directory.load_state(key)
            if state.is_reviewed:
                return False
            orphans = self._orphans_by_fingerprint[state.record.fingerprint]
            for orphan in reversed(orphans):  # the latest first
                if is_same_scan(orphan.state, state):
                    orphans.remove(orphan)
                    self._move_review(orphan, invalidate_outputs(self._directory, state))
                    return True
        return False

    def describe_possible_review(self, key: str) -> str:
        """Return a message if an orphaned review of version 1 may belong to the scan `key`, else "".

        Such a review is not restored: among all the scans of a cohort, anatomy alone could match another patient.
        """
        orphans = [orphan for orphan in self._orphans_by_fingerprint[""] if orphan.state.key != key]
        if not orphans or (spine := self._directory.load_state(key).spine) is None:
            return ""
        names = [
            PurePosixPath(orphan.subdirectory, layout.get_result_name(orphan.state.key)).as_posix()
            for orphan in orphans
            if orphan.state.spine and has_matching_centers(orphan.state.spine, spine)
        ]
        if not names:
            return ""
        return (
            f"The correction in {' or '.join(names)} may be of this scan under an earlier name. "
            f"If so, move that file to {layout.get_result_name(key)} and run the batch again."
        )

    def _move_review(self, orphan: OrphanedReview, target_state: ScanState) -> None:
        directory = self._directory
        source_state = directory.load_state(orphan.state.key, orphan.subdirectory)
        record = replace(target_state.record, archive_directory="")
        directory.save(target_state, _transfer_review(source_state, target_state.key, record))
        if orphan.subdirectory == NOT_ARCHIVED:
            source_state = invalidate_outputs(directory, source_state)
        directory.save(source_state, ScanState(key=source_state.key), orphan.subdirectory)
        if orphan.subdirectory != NOT_ARCHIVED:
            archive_path = directory.resolve_path(orphan.subdirectory)
            for path in (*archive_path.iterdir(), archive_path, archive_path.parent):
                with suppress(OSError):  # it is not empty
                    path.rmdir()

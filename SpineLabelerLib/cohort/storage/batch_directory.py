"""Open a batch directory, and read and write its files."""

from __future__ import annotations

import codecs
import json
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

from SpineLabelerLib.cohort.storage import layout, serialization
from SpineLabelerLib.cohort.storage.migration import read_version_1_manifest
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry, ScanRecord, ScanReview, ScanState
from SpineLabelerLib.system.errors import InputError, OutputError, prefix_errors_with_path
from SpineLabelerLib.system.files import retry_while_in_use, write_atomically
from SpineLabelerLib.system.locks import acquire_file_lock

Value = TypeVar("Value")
FORMAT, VERSION = "spinelabeler-batch", 3
LOCK_TIMEOUT_SECONDS = 60
"""Locks are held briefly, so a longer wait means that the holder hangs."""


@dataclass(frozen=True)
class BatchDirectory:
    """The output directory of `spinelabeler batch`. A `name` argument is a POSIX path relative to it."""

    path: Path

    @classmethod
    def open(cls, path: Path) -> BatchDirectory:
        """Open an existing batch directory. An older version is migrated, with no change to its results or reviews.

        Raises:
            InputError: `path` is not a batch directory, or has an unsupported version.
        """
        directory = cls(path.expanduser().resolve())
        if not (directory.path / layout.SETTINGS).is_file():
            raise InputError(
                f"{path}: not a batch directory, because it has no {layout.SETTINGS}. "
                "Expected the output directory of `spinelabeler batch`."
            )
        settings = directory.read_settings()
        if settings.get("format") != FORMAT or settings.get("version") not in range(1, VERSION + 1):
            raise InputError(
                f"{path}: its format version is {settings.get('version')!r}; expected 1 to {VERSION}. "
                "If that is newer, upgrade SpineLabeler."
            )
        # The new version keeps older releases from opening results that they would treat as damaged, and from dropping
        # keys that they do not know. A read-only directory of version 2 can be read as it is.
        if settings["version"] == 1 or (settings["version"] < VERSION and os.access(directory.path, os.W_OK)):
            with directory.lock_for_update():
                if settings["version"] == 1 and not (directory.path / layout.MANIFEST).exists():
                    directory.write_manifest(read_version_1_manifest(directory.path))
                directory.write_settings(settings | {"version": VERSION})
        return directory

    def lock_for_update(self) -> AbstractContextManager[None]:
        """Return the lock to hold from loading a scan's state until saving it, so that no update is lost."""
        return self._lock("changes", LOCK_TIMEOUT_SECONDS, "another process is still writing to it. Try again.")

    def lock_tables(self) -> AbstractContextManager[None]:
        """Return the lock that ensures that the last process to write the tables also read the results last."""
        return self._lock("tables", LOCK_TIMEOUT_SECONDS, "another process is still writing its tables. Try again.")

    def lock_run(self) -> AbstractContextManager[None]:
        """Return the lock that a batch holds for its whole run."""
        return self._lock("batch", 0, "another batch is running in it. Wait for that, or choose a new directory.")

    def _lock(self, lock_name: str, timeout_seconds: float, timeout_message: str) -> AbstractContextManager[None]:
        return acquire_file_lock(self.path / f".{lock_name}.lock", timeout_seconds, f"{self.path}: {timeout_message}")

    def resolve_path(self, name: str) -> Path:
        """Return the absolute path of `name`. Batch directories get shared, so no name or symlink may lead outside."""
        path = self.path / name
        if not path.resolve().is_relative_to(self.path):
            raise OutputError(f"{name}: this path resolves outside the batch directory.")
        return path

    def redact_paths(self, message: str, *subject_paths: Path) -> str:
        """Return an error `message` without absolute paths, which can identify a user, a site or a patient.

        Paths in the batch directory become relative. A "PATH: " prefix of one of `subject_paths` is removed.
        """
        for path in (*subject_paths, self.path):
            message = message.replace(f"{path}: ", "")
        return message.replace(f"{self.path}{os.sep}", "")

    def find_unused_archive_name(self, key: str) -> str:
        """Return the relative path for a new archive subdirectory of the scan `key`."""
        names = (f"{layout.ARCHIVE}/{key}-{number}" for number in count(1))
        return next(name for name in names if not (self.path / name).exists())

    def read_settings(self) -> dict[str, Any]:
        return self._read_json(layout.SETTINGS, dict, {})

    def write_settings(self, settings: dict[str, Any]) -> None:
        self.write(layout.SETTINGS, json.dumps(settings))

    def read_manifest(self) -> list[ManifestEntry]:
        return self._read_json(layout.MANIFEST, lambda data: list(map(serialization.deserialize_entry, data)), [])

    def write_manifest(self, manifest: Sequence[ManifestEntry]) -> None:
        self.write(layout.MANIFEST, json.dumps(list(map(serialization.serialize_entry, manifest))))

    def load_state(self, key: str, subdirectory: str = ".") -> ScanState:
        """Load the state of the scan `key`. An archive `subdirectory` has the layout of the batch directory itself."""
        result_file, _, review_file = (f"{subdirectory}/{name}" for name in layout.get_state_names(key))
        record = self.read_record(key, subdirectory)
        review = self._read_json(review_file, serialization.deserialize_review, ScanReview())
        return ScanState(key=key, result=self._read_text(result_file), record=record, review=review)

    def read_record(self, key: str, subdirectory: str = ".") -> ScanRecord:
        _, record_file, _ = layout.get_state_names(key)
        try:
            return self._read_json(f"{subdirectory}/{record_file}", serialization.deserialize_record, ScanRecord())
        except InputError:  # a record holds no user's work, and the next run recreates it
            return ScanRecord()

    def save(self, old_state: ScanState, new_state: ScanState, subdirectory: str = ".") -> None:
        """Write the parts of `new_state` that differ from `old_state`.

        The order makes an interruption harmless: the undo history is written before the result that it would restore,
        and the record, which marks a scan as complete, is written last.
        """
        names = layout.get_state_names(new_state.key)
        result_file, record_file, review_file = (f"{subdirectory}/{name}" for name in names)
        review, record = new_state.review, new_state.record
        if review != old_state.review:
            self.write(
                review_file, "" if review == ScanReview() else json.dumps(serialization.serialize_review(review))
            )
        if new_state.result != old_state.result:
            self.write(result_file, new_state.result)
        if record != old_state.record:
            self.write(
                record_file, "" if record == ScanRecord() else json.dumps(serialization.serialize_record(record))
            )

    def write(self, name: str, content: str | bytes) -> None:
        """Write a file atomically. Empty `content` deletes it."""
        path = self.resolve_path(name)
        try:
            if not content:
                return retry_while_in_use(lambda: path.unlink(missing_ok=True))
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"{path}: cannot be written ({error.strerror or error}).") from None
        data = content.encode("utf-8", "surrogateescape") if isinstance(content, str) else content
        with write_atomically(path, overwrite=True) as temporary_path:
            temporary_path.write_bytes(data)

    def _read_text(self, name: str) -> str:
        """Return a file's text, or "" if it is missing. Invalid UTF-8 is preserved when the text is written back.

        A byte order mark, which Windows editors add, is removed.
        """
        path = self.path / name
        with prefix_errors_with_path(path):
            try:
                return path.read_bytes().removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape")
            except FileNotFoundError:
                return ""

    def _read_json(self, name: str, deserialize: Callable[[Any], Value], default: Value) -> Value:
        text = self._read_text(name)
        try:
            return deserialize(json.loads(text)) if text else default
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.path / name}: the file is corrupt ({error}). Repair or delete it.") from None

"""Remove output files whose levels are out of date, and archive those that a user has edited.

The caller of a function that changes files must hold `BatchDirectory.lock_for_update`.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.scan_state import OutputRecord, ScanState
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.system.files import retry_while_in_use


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def remove_unedited_outputs(directory: BatchDirectory, outputs: OutputRecord) -> list[str]:
    """Delete the files of `outputs` that are as the batch wrote them, and return the relative paths of the others."""
    edited_names = []
    for name, digest in outputs.file_digests.items():
        path = directory.resolve_path(name)
        if path.is_file() and compute_file_digest(path) != digest:
            edited_names.append(name)
        else:
            directory.write(name, "")
    return edited_names


def invalidate_outputs(directory: BatchDirectory, state: ScanState) -> ScanState:
    """Delete or archive all of a scan's output files, before its levels change. Return the saved state."""
    outputs = state.record.outputs
    archived_names = [_archive_file(directory, state.key, name) for name in remove_unedited_outputs(directory, outputs)]
    return save_output_record(directory, state, OutputRecord(archived_names=(*outputs.archived_names, *archived_names)))


def save_output_record(directory: BatchDirectory, state: ScanState, outputs: OutputRecord) -> ScanState:
    """Save `state` with `outputs` in its record, and return the saved state."""
    new_state = replace(state, record=replace(state.record, outputs=outputs))
    directory.save(state, new_state)
    return new_state


def _archive_file(directory: BatchDirectory, key: str, name: str) -> str:
    """Move the file `name` into a new archive subdirectory, and return its new relative path."""
    path = directory.resolve_path(name)
    archived_name = f"{directory.find_unused_archive_name(key)}/{path.name}"
    try:
        directory.resolve_path(archived_name).parent.mkdir(parents=True)
        retry_while_in_use(lambda: path.rename(directory.resolve_path(archived_name)))
    except OSError as error:
        raise OutputError(f"{path}: cannot be moved to {archived_name} ({error.strerror or error}).") from None
    return archived_name

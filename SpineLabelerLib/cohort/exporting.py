"""Write the output files of one scan of a batch."""

import logging
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial

from SpineLabelerLib.cohort.output_suffixes import parse_output_suffix
from SpineLabelerLib.cohort.reading import ListedScanExportContext
from SpineLabelerLib.cohort.sources.listing import ListedScan
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.output_files import compute_file_digest, invalidate_outputs, save_output_record
from SpineLabelerLib.cohort.storage.scan_state import OutputRecord, ScanState
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.errors import SpineLabelerError
from SpineLabelerLib.system.files import write_atomically


@dataclass(frozen=True)
class ScanExporter:
    directory: BatchDirectory
    scan: ListedScan
    output_names: Mapping[str, str]
    """The relative path of each output, by its format's suffix."""
    requested_suffixes: Collection[str]
    """The formats that this run names. Only these are tried again for a scan that they were unsupported for."""

    def is_complete(self, state: ScanState) -> bool:
        return not self.output_names or not (self._is_stale(state) or self._find_missing_outputs(state))

    def write_outputs(self, volume: Volume) -> None:
        """Write the missing outputs. This is slow, so it holds no lock: after a concurrent review, they are removed.

        Each file's digest is saved before the file gets its name, so a killed run leaves no file that looks edited.
        """
        directory = self.directory
        state = self._remove_stale_outputs()
        with ExitStack() as stack:
            outputs, pending_renames = self._write_temporary_files(state, volume, stack)
            with directory.lock_for_update():
                current_state = directory.load_state(state.key)
                outputs = replace(outputs, archived_names=current_state.record.outputs.archived_names)
                current_state = save_output_record(directory, current_state, outputs)
                for name, rename in pending_renames.items():
                    try:
                        rename.close()
                    except SpineLabelerError as error:
                        digests = {other: digest for other, digest in outputs.file_digests.items() if other != name}
                        errors = (*outputs.errors, f"{name}: {self._format_error(name, error)}")
                        outputs = replace(outputs, file_digests=digests, errors=errors)
                current_state = save_output_record(directory, current_state, outputs)
                if current_state.output_version != state.output_version:
                    invalidate_outputs(directory, current_state)

    def _is_stale(self, state: ScanState) -> bool:
        """Return whether the recorded outputs show other levels, or have names that are no longer used."""
        outputs = state.record.outputs
        has_obsolete_names = not set(outputs.file_digests) <= set(self.output_names.values())
        return outputs.version != state.output_version or has_obsolete_names

    def _find_missing_outputs(self, state: ScanState) -> dict[str, str]:
        """Return the items of `output_names` that should exist and do not. Some formats cannot show uncertainty."""
        spine, outputs = state.spine, state.record.outputs
        if spine is None or not spine.vertebrae or state.review.excluded:
            return {}
        return {
            suffix: name
            for suffix, name in self.output_names.items()
            if spine.status == Status.CONFIDENT or not _requires_confirmation(suffix)
            if suffix in self.requested_suffixes or name not in outputs.unsupported
            if name not in outputs.file_digests or not (self.directory.path / name).exists()
        }

    def _remove_stale_outputs(self) -> ScanState:
        """Remove stale outputs, archive any untracked file that has an output's name, and return the saved state."""
        directory = self.directory
        with directory.lock_for_update():
            state = directory.load_state(self.scan.key)
            outputs = state.record.outputs
            untracked_digests = {
                name: ""
                for name in self.output_names.values()
                if name not in outputs.file_digests and (directory.path / name).exists()
            }
            if not untracked_digests and not self._is_stale(state):
                return state
            outputs = replace(outputs, file_digests={**outputs.file_digests, **untracked_digests})
            return invalidate_outputs(directory, save_output_record(directory, state, outputs))

    def _write_temporary_files(
        self, state: ScanState, volume: Volume, stack: ExitStack
    ) -> tuple[OutputRecord, dict[str, ExitStack]]:
        """Write each missing output to a temporary file, which is deleted if `stack` exits with an exception.

        Returns:
            The new output record and, by each written output's name, the context whose `close` renames it.
        """
        assert state.spine
        spine = replace(state.spine, source=volume.source)
        get_context = cache(partial(ListedScanExportContext, spine, volume, self.scan))
        outputs = state.record.outputs
        file_digests, unsupported, errors = dict(outputs.file_digests), dict(outputs.unsupported), []
        pending_renames = {}
        with _collect_warnings() as messages:
            for suffix, name in self._find_missing_outputs(state).items():
                output_format, structure = parse_output_suffix(suffix)
                path = self.directory.resolve_path(name)
                file_digests.pop(name, None)
                unsupported.pop(name, None)
                with suppress(OSError):  # the write reports the cause
                    path.parent.mkdir(parents=True, exist_ok=True)
                try:
                    with ExitStack() as rename:
                        temporary_path = rename.enter_context(write_atomically(path))
                        try:  # a BIDS name does not end in its format's suffix, so `Spine.save` cannot be used
                            output_format.load_writer()(get_context(structure), temporary_path)
                        except SpineLabelerError as error:  # a writer reports a failure of the disk as OSError
                            unsupported[name] = self._format_error(name, error)
                            raise
                        file_digests[name] = compute_file_digest(temporary_path)
                        pending_renames[name] = stack.enter_context(rename.pop_all())
                except SpineLabelerError as error:
                    if name not in unsupported:
                        errors.append(f"{name}: {self._format_error(name, error)}")
        outputs = OutputRecord(
            version=state.output_version,
            file_digests=file_digests,
            errors=tuple(errors),
            unsupported=unsupported,
            warnings=tuple(dict.fromkeys([*outputs.warnings, *messages])),
        )
        return outputs, pending_renames

    def _format_error(self, name: str, error: SpineLabelerError) -> str:
        return self.directory.redact_paths(str(error), self.scan.path, self.directory.path / name)


def _requires_confirmation(output_suffix: str) -> bool:
    output_format, structure = parse_output_suffix(output_suffix)
    return output_format.requires_confirmation(structure)


class _WarningCollector(logging.Handler):
    """Collects the messages logged by the thread that created it. A Dask worker runs one scan on each thread."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []
        self._thread_id = threading.get_ident()

    def emit(self, record: logging.LogRecord) -> None:
        if threading.get_ident() == self._thread_id:
            self.messages.append(record.getMessage())


@contextmanager
def _collect_warnings() -> Iterator[list[str]]:
    """Yield a list that receives the warnings that the library logs on this thread during the block."""
    logger, collector = logging.getLogger("SpineLabelerLib"), _WarningCollector()
    logger.addHandler(collector)
    try:
        yield collector.messages
    finally:
        logger.removeHandler(collector)

"""Label many scans into one batch directory. A run can be interrupted at any time, and the next one resumes it."""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from SpineLabelerLib.cohort import bids
from SpineLabelerLib.cohort.reports.rows import EntryRows
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.sources import find_scans
from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex
from SpineLabelerLib.cohort.sources.listing import IgnoredInput, ListedScan, ScanListing
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import FORMAT, VERSION, BatchDirectory
from SpineLabelerLib.cohort.storage.review_archive import NOT_ARCHIVED, OrphanedReviewIndex, find_orphaned_reviews
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry
from SpineLabelerLib.cohort.worker import ScanJob, ScanProcessor
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import resolve_detector_name
from SpineLabelerLib.system.errors import InputError, OutputError, SpineLabelerError
from SpineLabelerLib.system.files import TEMPORARY_FILE_PREFIX, write_atomically, write_csv
from SpineLabelerLib.system.output_directory import prepare_output_directory, record_run_settings
from SpineLabelerLib.system.pools import map_in_processes

ProgressWrapper = Callable[..., Iterable[Any]]
"""A callable like `tqdm`: it takes an iterable and the keywords `total` and `initial`."""


@dataclass(frozen=True, kw_only=True)
class BatchRun:
    source: Path
    """A directory of scans, or a CSV list."""
    output_directory: Path
    """An absolute path with no symlinks."""
    detector: str | None = None
    model: Path | None = None
    output_suffixes: Sequence[str] = ()
    """The outputs to write for each scan, from `build_output_suffixes`, in addition to those of earlier runs."""
    job_count: int | None = None
    scheduler: str | None = None

    def run(self, progress: ProgressWrapper) -> tuple[EntryRows, list[IgnoredInput]]:
        """Process the incomplete scans and write the tables. Return the rows of summary.csv and passed-over.csv."""
        detector = resolve_detector_name(ModelDirectory.open(self.model), self.detector)
        dicom_index = DicomIndex(self.output_directory / layout.DICOM_CACHE)
        listing = find_scans(self.source, dicom_index)
        self._check_inputs_are_not_outputs(listing)
        directory = self._prepare_directory(detector)
        with directory.lock_run():
            _remove_temporary_files(directory)
            dicom_index.save()
            previous_manifest = directory.read_manifest()
            manifest = self._build_manifest(listing, previous_manifest)
            directory.write_manifest(manifest)  # from now on, a concurrent review sees each result as it is saved
            if previous_manifest and manifest != previous_manifest:  # an interrupted run must leave no stale rows
                write_tables(directory)
            if listing.is_bids:
                bids.write_dataset_files(
                    directory.path, [output for entry in manifest for output in entry.output_names.items()]
                )

            jobs = {
                scan.key: ScanJob(scan, entry.output_names)
                for scan, entry in zip(listing.scans, manifest, strict=True)
                if not scan.skip_reason
            }
            processor = ScanProcessor(directory, detector, self.model, self.output_suffixes)
            try:
                errors, notices = self._process_cohort(processor, jobs, progress)
            except SpineLabelerError:  # such as a lost Dask scheduler. The scans that were completed get their rows
                write_tables(directory)
                raise
            directory.write_manifest(
                [
                    replace(entry, error=errors.get(entry.key, ""), notice=notices.get(entry.key, ""))
                    for entry in manifest
                ]
            )

            ignored = [
                *listing.ignored,
                *_list_orphaned_reviews(directory, jobs),
                *_list_orphaned_outputs(directory, manifest, jobs.keys() - errors.keys()),
            ]
            with write_atomically(directory.path / layout.IGNORED_INPUTS, overwrite=True) as temporary_path:
                write_csv(temporary_path, ("name", "reason"), [(item.name, item.reason) for item in ignored])
            return write_tables(directory), ignored

    def _check_inputs_are_not_outputs(self, listing: ScanListing) -> None:
        """Raise `OutputError` if the list or a scan is at a path that a run may overwrite, move or delete."""
        for path in (self.source, *(scan.path for scan in listing.scans)):
            real_path = Path(os.path.realpath(path))
            if self.output_directory in real_path.parents:
                top_name = real_path.relative_to(self.output_directory).parts[0].lower()
                is_derivative = top_name.startswith("sub-") and bids.is_dataset(self.output_directory)
                if top_name in layout.RESERVED_NAMES or is_derivative:
                    raise OutputError(
                        f"{path}: this input is among the files that the batch replaces. "
                        "Copy it elsewhere, or choose another output directory."
                    )

    def _prepare_directory(self, detector: str) -> BatchDirectory:
        """Create the batch directory, or check that an existing one has the same detector and model."""
        prepare_output_directory(self.output_directory, [layout.SETTINGS])
        # The bundled model is recorded as None, so that the directory stays usable after an upgrade replaces it.
        model_identity = self.model and ModelDirectory.open(self.model).content_digest
        settings = {"format": FORMAT, "version": VERSION, "detector": detector, "model": model_identity}
        if (self.output_directory / layout.SETTINGS).exists():
            directory = BatchDirectory.open(self.output_directory)
            if self.model and directory.read_settings() == settings | {"model": self.model.name}:  # version 1's form
                directory.write_settings(settings)
        record_run_settings(self.output_directory, layout.SETTINGS, settings, "results of another detector or model")
        (self.output_directory / layout.RESULTS).mkdir(exist_ok=True)
        return BatchDirectory.open(self.output_directory)

    def _build_manifest(self, listing: ScanListing, previous_manifest: list[ManifestEntry]) -> list[ManifestEntry]:
        previous_suffixes = [suffix for entry in previous_manifest for suffix in entry.output_names]
        bids_suffixes = [bids.DEFAULT_SUFFIX] if listing.is_bids else []
        suffixes = dict.fromkeys([*previous_suffixes, *self.output_suffixes, *bids_suffixes])
        name_counts = Counter(
            bids.build_derivative_name(scan.name, suffix) for scan in listing.scans for suffix in suffixes
        )

        def build_output_name(scan: ListedScan, suffix: str) -> str:
            name = bids.build_derivative_name(scan.name, suffix) if listing.is_bids else None
            return name if name and name_counts[name] == 1 else f"{layout.OUTPUTS}/{scan.key}{suffix}"

        return [
            ManifestEntry(
                key=scan.key,
                scan=scan.name,
                columns=scan.columns,
                stat_digest=scan.stat_digest,
                output_names={suffix: build_output_name(scan, suffix) for suffix in suffixes},
                skip_reason=scan.skip_reason,
            )
            for scan in listing.scans
        ]

    def _process_cohort(
        self, processor: ScanProcessor, jobs: Mapping[str, ScanJob], progress: ProgressWrapper
    ) -> tuple[dict[str, str], dict[str, str]]:
        """Run `jobs`, then restore orphaned reviews. Return the scans' error messages and notices, by their keys."""
        errors = self._run_incomplete_jobs(processor, list(jobs.values()), progress)
        orphans = OrphanedReviewIndex(processor.directory, jobs)
        if not orphans:
            return errors, {}
        labeled_keys = [key for key in jobs if key not in errors]
        if restored_jobs := [jobs[key] for key in labeled_keys if orphans.restore_review(key)]:
            errors |= self._run_incomplete_jobs(processor, restored_jobs, progress)
        return errors, {key: orphans.describe_possible_review(key) for key in labeled_keys}

    def _run_incomplete_jobs(
        self, processor: ScanProcessor, jobs: list[ScanJob], progress: ProgressWrapper
    ) -> dict[str, str]:
        errors = {}
        incomplete_jobs = []
        for job in jobs:
            try:
                if not processor.is_complete(job):
                    incomplete_jobs.append(job)
            except InputError as error:  # one of the scan's stored files is corrupt
                errors[job.scan.key] = self._format_error(processor.directory, job.scan, error)
        outcomes = map_in_processes(processor, incomplete_jobs, self.job_count, self.scheduler)
        for job, future in progress(outcomes, total=len(jobs), initial=len(jobs) - len(incomplete_jobs)):
            if failure := future.exception():
                errors[job.scan.key] = self._format_error(processor.directory, job.scan, failure)
        return errors

    def _format_error(self, directory: BatchDirectory, scan: ListedScan, error: BaseException) -> str:
        """Return the message for a scan's row. The text of a foreign exception may quote paths or patient data."""
        if isinstance(error, SpineLabelerError):
            message = directory.redact_paths(str(error), scan.path)
            return message.replace(str(self.model), self.model.name) if self.model else message
        if isinstance(error, OSError) and error.strerror:
            return f"{error.strerror}."
        return f"Unexpected {type(error).__name__}. For the details, run `spinelabeler label` on this scan."


def _remove_temporary_files(directory: BatchDirectory) -> None:
    """Remove the temporary files of a killed run. The locks ensure that none belongs to a concurrent review."""
    with directory.lock_tables(), directory.lock_for_update():
        for path in list(directory.path.rglob(TEMPORARY_FILE_PREFIX + "*")):
            if path.is_dir():  # version 1 used temporary directories
                shutil.rmtree(path)
            else:
                path.unlink()


def _list_orphaned_reviews(directory: BatchDirectory, jobs: Mapping[str, ScanJob]) -> list[IgnoredInput]:
    reason = "This result was reviewed, but its scan is no longer in the cohort. It is kept."
    return [
        IgnoredInput(layout.get_result_name(orphan.state.key), reason)
        for orphan in find_orphaned_reviews(directory, jobs)
        if orphan.subdirectory == NOT_ARCHIVED
    ]


def _list_orphaned_outputs(
    directory: BatchDirectory, manifest: Sequence[ManifestEntry], labeled_keys: Collection[str]
) -> Iterator[IgnoredInput]:
    """Yield the remaining output files of scans that have left the cohort, or that this run could not process."""
    reason = "This output is from an earlier run, and its scan is no longer in the cohort or has failed. It is kept."
    names_in_use = {name for entry in manifest if entry.key in labeled_keys for name in entry.output_names.values()}
    for path in sorted((directory.path / layout.RECORDS).glob("*.json")):
        if layout.is_valid_key(path.stem) and path.stem not in labeled_keys:
            for name in directory.read_record(path.stem).outputs.file_digests:
                if name not in names_in_use and (directory.path / name).exists():
                    yield IgnoredInput(name, reason)

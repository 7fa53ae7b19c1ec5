"""Process one scan of a batch. This runs in a worker process, which may be on another machine."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from SpineLabelerLib import __version__
from SpineLabelerLib.cohort.exporting import ScanExporter
from SpineLabelerLib.cohort.reading import compute_checksum, compute_grid_planes, read_listed_scan
from SpineLabelerLib.cohort.reports.thumbnails import update_thumbnail
from SpineLabelerLib.cohort.sources.listing import ListedScan
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.migration import is_version_1_result
from SpineLabelerLib.cohort.storage.output_files import remove_unedited_outputs
from SpineLabelerLib.cohort.storage.result_updates import apply_header, compute_header_digest, map_results
from SpineLabelerLib.cohort.storage.review_archive import NOT_ARCHIVED, list_archive_names, store_new_result
from SpineLabelerLib.cohort.storage.scan_state import ScanRecord, ScanState
from SpineLabelerLib.cohort.views import render_views
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.result.identity import bind_to_scan, is_result_of_scan
from SpineLabelerLib.result.serialization import to_json


class ScanJob(NamedTuple):
    scan: ListedScan
    output_names: Mapping[str, str]
    """The relative path of each output, by its format's suffix."""


@dataclass(frozen=True)
class ScanProcessor:
    directory: BatchDirectory
    detector: str
    model: Path | None
    requested_suffixes: Collection[str]
    """The formats that this run names, as opposed to those remembered from earlier runs."""

    def is_complete(self, job: ScanJob) -> bool:
        """Return whether `job` has nothing left to do. The scan is not opened, so that resuming is fast."""
        state = self.directory.load_state(job.scan.key)
        if state.record.stat_digest != job.scan.stat_digest or not state.record.header_digest:
            return False
        return self._is_reusable(state) and self._create_exporter(job).is_complete(state)

    def __call__(self, job: ScanJob) -> None:
        """Read the scan, label it unless its content is unchanged, and write its thumbnail and missing outputs."""
        key = job.scan.key
        volume, dicom_planes = read_listed_scan(job.scan)
        record = ScanRecord(
            stat_digest=job.scan.stat_digest,
            fingerprint=volume.fingerprint,
            checksum=compute_checksum(volume),
            header_digest=compute_header_digest(volume),
            planes=dicom_planes,
        )
        self._migrate_reviews(key, volume)
        state = self._reuse_result(key, record, volume) or self._label_scan(key, record, volume)
        if not state.record.header_digest:
            state = self._apply_header(key, volume)
        update_thumbnail(self.directory, state)
        exporter = self._create_exporter(job)
        if not exporter.is_complete(state):
            exporter.write_outputs(volume)

    def _create_exporter(self, job: ScanJob) -> ScanExporter:
        return ScanExporter(self.directory, job.scan, job.output_names, self.requested_suffixes)

    def _is_reusable(self, state: ScanState) -> bool:
        """Return whether a result can stay if its scan is unchanged: it is reviewed, or is from the current model."""
        view_paths = [self.directory.path / layout.get_view_name(state.key, view.title) for view in state.record.views]
        if state.spine is None or not state.matches_record or not all(path.exists() for path in view_paths):
            return False
        provenance = state.spine.provenance
        current_versions = (self.detector, ModelDirectory.open(self.model).content_digest, __version__)
        return state.is_reviewed or (provenance.detector, provenance.model, provenance.software) == current_versions

    def _reuse_result(self, key: str, record: ScanRecord, volume: Volume) -> ScanState | None:
        """Keep the stored result if it is reusable for the scan that `record` describes, and return the saved state.

        After a change of the header, only a reviewed result is kept, and its `header_digest` is cleared.
        """
        with self.directory.lock_for_update():
            old_state = self.directory.load_state(key)
            old_record, outputs = old_state.record, old_state.record.outputs
            is_same_scan = (old_record.fingerprint, old_record.checksum) == (record.fingerprint, record.checksum)
            is_same_header = old_record.header_digest == record.header_digest
            if not (is_same_scan and self._is_reusable(old_state) and (is_same_header or old_state.is_reviewed)):
                return None
            assert old_state.spine
            # Outputs also depend on the header, the axis order and the UIDs.
            if old_record.stat_digest != record.stat_digest or not is_same_header:
                remove_unedited_outputs(self.directory, outputs)
                outputs = replace(outputs, unsupported={})
            new_record = replace(
                old_record,
                stat_digest=record.stat_digest,
                header_digest=record.header_digest if is_same_header else "",
                planes=record.planes or compute_grid_planes(volume, old_state.spine),
                outputs=outputs,
            )
            self.directory.save(old_state, state := replace(old_state, record=new_record))
            return state

    def _label_scan(self, key: str, record: ScanRecord, volume: Volume) -> ScanState:
        spine = label_spine(volume, detector=self.detector, model=self.model)
        views = render_views(spine, volume)
        planes = record.planes or compute_grid_planes(volume, spine)
        record = replace(record, planes=planes, views=[view for view, _ in views])
        new_state = ScanState(key=key, result=to_json(spine), record=record)
        directory = self.directory
        with directory.lock_for_update():
            # Invalidate the old record first, so that an interruption cannot pair it with the new views.
            state = directory.load_state(key)
            if state.record.stat_digest:
                directory.save(state, replace(state, record=replace(state.record, stat_digest="", views=())))
            for view in state.record.views:
                directory.write(layout.get_view_name(key, view.title), b"")
            directory.write(layout.get_thumbnail_name(key), b"")
            for view, jpeg in views:
                directory.write(layout.get_view_name(key, view.title), jpeg)
            return store_new_result(directory, new_state)

    def _migrate_reviews(self, key: str, volume: Volume) -> None:
        """Give the fingerprint and shapes of `volume` to each reviewed result of version 1 that belongs to it."""

        def migrate_state(state: ScanState) -> ScanState:
            if not (state.spine and is_version_1_result(state.spine) and state.is_reviewed):
                return state
            if not is_result_of_scan(state.spine, volume):
                return state
            state = map_results(state, lambda spine: bind_to_scan(spine, volume).with_shapes(volume))
            return replace(state, record=replace(state.record, header_digest=""))

        for subdirectory in (NOT_ARCHIVED, *list_archive_names(self.directory, f"{key}-*")):
            self._update_state(key, migrate_state, subdirectory)

    def _apply_header(self, key: str, volume: Volume) -> ScanState:
        def update_state(state: ScanState) -> ScanState:
            if not state.matches_record:  # another program has just saved over the result
                return state
            state = map_results(state, lambda spine: apply_header(spine, volume))
            return replace(state, record=replace(state.record, header_digest=compute_header_digest(volume)))

        return self._update_state(key, update_state)

    def _update_state(
        self, key: str, update: Callable[[ScanState], ScanState], subdirectory: str = NOT_ARCHIVED
    ) -> ScanState:
        """Save and return `update(state)`. It may be slow, so it runs unlocked, and again after a concurrent review."""
        while True:
            state = self.directory.load_state(key, subdirectory)
            new_state = update(state)
            if new_state == state:
                return state
            with self.directory.lock_for_update():
                if self.directory.load_state(key, subdirectory) == state:
                    self.directory.save(state, new_state, subdirectory)
                    return new_state

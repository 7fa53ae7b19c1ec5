"""The inputs of an export: a result and its scan. No output may overwrite a file that they were read from."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from SpineLabelerLib.geometry.arrays import Array, Point
from SpineLabelerLib.geometry.label_maps import get_label_values
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.readers.image_files import find_volume_suffix
from SpineLabelerLib.readers.scans import Scan, as_volume, open_scan, read_scan
from SpineLabelerLib.result.identity import ScanMismatchError, verify_scan
from SpineLabelerLib.result.slice_levels import SliceLevel, slice_levels
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.shapes.label_map_builder import LabelMapBuilder
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.system.errors import InputError, MissingScanError, OutputError
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, Structure

if TYPE_CHECKING:
    from SpineLabelerLib.readers.dicom.headers import DicomFrame
    from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection
    from SpineLabelerLib.result.mask_renumbering import MaskMatch
    from SpineLabelerLib.writers.segments import SegmentProperties

MANUFACTURER_MODEL_NAME = "SpineLabeler"
"""The ManufacturerModelName of every DICOM output, which distinguishes it from a source image."""

logger = logging.getLogger(__name__)


class ExportContext:
    """Provides the scan and its masks to the writers. Each is computed at most once, and only if a format needs it.

    Args:
        spine: The result.
        scan: The scan. Defaults to the path that `spine` was labeled from.
        structure: What the mask formats hold.
        mask_match: Another tool's mask, which the mask files and meshes hold instead, renumbered and on its own grid.
        slices: The rows of the slice table. Defaults to those of the scan.
        other_scans: The paths of further DICOM series of the study, which a presentation state also covers.
        protected_paths: Other input files that must not be overwritten.
    """

    def __init__(
        self,
        spine: Spine,
        scan: Scan | None = None,
        *,
        structure: Structure = DEFAULT_STRUCTURE,
        mask_match: MaskMatch | None = None,
        slices: Sequence[SliceLevel] = (),
        other_scans: Sequence[str | os.PathLike[str]] = (),
        protected_paths: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.spine = spine
        self.structure = structure
        self.mask_match = mask_match
        self.other_scans = other_scans
        self._slice_rows = slices
        self._protected_paths = {Path(path).expanduser() for path in protected_paths}
        self._volume = None if scan is None or isinstance(scan, str | os.PathLike) else as_volume(scan)
        self._is_verified = False
        self._source = spine.source
        if isinstance(scan, str | os.PathLike):
            if not spine.source.path or not _is_same_file(Path(scan).expanduser(), spine.source.path):
                self._source = ScanSource(path=Path(scan).expanduser())
        elif self._volume and self._volume.source.path:
            self._source = self._volume.source

    def get_volume(self) -> Volume:
        """Return the scan, or raise `OutputError` if it is missing or the result does not belong to it."""
        if self._volume is None:
            if self._source.path is None:
                raise MissingScanError("this format needs the scan too.")
            self._volume = read_scan(self._source.path, self._source.series_choice)
        if not self._is_verified:
            try:
                verify_scan(self.spine, self._volume)
            except ScanMismatchError as error:
                raise OutputError(str(error)) from None
            self._is_verified = True
        return self._volume

    def get_enclosing_volume(self) -> Volume:
        """Return the scan for a format on its grid, or raise `OutputError` if a vertebra is outside that grid."""
        for vertebra in self.spine.vertebrae:
            if not self._is_within_grid(vertebra.ras):
                raise OutputError(f"{vertebra.name} lies outside this scan. Give the scan that was labelled.")
        return self.get_volume()

    def _is_within_grid(self, center: Point) -> bool:
        """Allow a center to be one voxel outside the grid, as it can be next to a single slice."""
        volume = self.get_volume()
        ijk = volume.to_ijk(center)
        return bool((ijk >= -1).all() and (ijk <= volume.voxels.shape[::-1]).all())

    @cached_property
    def masks(self) -> Volume:
        """The label map of the vertebral bodies, with VerSe values."""
        return LabelMapBuilder(self.get_volume(), self.spine).build_body_map()

    @cached_property
    def export_masks(self) -> Volume:
        """The label map of `structure`. A level that has no mask could go unnoticed, so a warning is logged."""
        from SpineLabelerLib.writers.segments import list_expected_segments  # It loads the DICOM code tables.

        label_map = self.structure.build_label_map(self)
        # C1 has no body, so its absence is not a failure.
        accounted_values = get_label_values(label_map.voxels) | {VERSE_CODES["C1"]}
        missing_labels = [
            segment.name
            for segment, center in list_expected_segments(self.spine, self.structure.label_scheme)
            if center and self._is_within_grid(center) and segment.value not in accounted_values
        ]
        if missing_labels:
            logger.warning("No mask for %s: the segmentation is unreliable.", ", ".join(missing_labels))
        return label_map

    def get_complete_label_map(self) -> Volume:
        """Return the renumbered mask or else `export_masks`, which requires every vertebra to be within the grid."""
        if self.mask_match:
            return self.mask_match.apply()
        self.get_enclosing_volume()
        return self.export_masks

    def list_segments(self, labels: Array, spine: Spine | None = None) -> list[SegmentProperties]:
        """Return the segments whose value occurs in 3-D `labels`, named by `spine` or else by the context's result."""
        from SpineLabelerLib.writers.segments import list_expected_segments, list_mask_segments

        if self.mask_match:
            return list_mask_segments(self.mask_match)
        label_values = get_label_values(labels)
        expected_segments = list_expected_segments(spine or self.spine, self.structure.label_scheme)
        return [segment for segment, _ in expected_segments if segment.value in label_values]

    @contextmanager
    def open_dicom_frames(self) -> Iterator[list[DicomFrame]]:
        """Yield the frames of the source DICOM images. Files from a zip exist only until the context exits."""
        with self.open_dicom_series() as selection:
            yield selection.frames

    @contextmanager
    def open_dicom_series(self) -> Iterator[SeriesSelection]:
        """Yield the source DICOM series, which also lists the input's other files."""
        if self._source.path:
            if self._source is self.spine.source:
                self.get_volume()  # Verifies the pixels, which may have been replaced under the same identifiers.
            with open_scan(self._source.path, self._source.series_choice) as selection:
                if not isinstance(selection, Path):
                    yield selection
                    return
        raise OutputError("this format refers to the original images, so it needs the path of a DICOM scan.")

    def get_slice_levels(self) -> Sequence[SliceLevel]:
        """Return the slice rows passed to the constructor, or else those of the scan."""
        if self._slice_rows:
            return self._slice_rows
        if self._source.path and not find_volume_suffix(self._source.path):  # DICOM slices have instance numbers.
            return slice_levels(self.spine, self._source.path, self._source.series_choice)
        return slice_levels(self.spine, self.get_volume())

    def check_not_input(self, path: str | os.PathLike[str]) -> None:
        """Raise `OutputError` if `path` is an input file, also through a link or in another letter case."""
        target = Path(path).expanduser()
        if not os.path.isfile(target):
            return
        if any(_is_same_file(target, file) for file in self._list_input_files()) or self._contains_scan(target):
            raise OutputError(f"{path}: this would replace the scan or another input. Choose another name.")
        if target.suffix.lower() == ".dcm" and _is_source_image(target):
            raise OutputError(f"{path}: this would replace the scan or another DICOM image. Choose another name.")

    def _list_input_files(self) -> set[Path]:
        sources = [self.spine.source, self._source, *([self._volume.source] if self._volume else [])]
        return self._protected_paths | {file for source in sources for file in (source.path, *source.files) if file}

    def _contains_scan(self, path: Path) -> bool:
        """Return whether `path` stores the scan. An in-memory scan has no known files, so content is compared."""
        if self._source.path or self._volume is None or not find_volume_suffix(path):
            return False
        try:
            return read_scan(path).fingerprint == self._volume.fingerprint
        except InputError:
            return False


def _is_same_file(first: Path, second: Path) -> bool:
    try:
        return first.samefile(second)
    except OSError:  # One of them does not exist.
        return False


def _is_source_image(path: Path) -> bool:
    """Return whether `path` is a DICOM image from another program. It may belong to a series that was never read."""
    import pydicom

    try:
        with suppress_dicom_warnings():
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            return "Rows" in header and header.get("ManufacturerModelName") != MANUFACTURER_MODEL_NAME
    except Exception:  # pydicom raises many exception types for a file that is not DICOM.
        return False

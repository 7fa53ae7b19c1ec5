"""Read one listed scan, and compute what its record needs: a checksum and the slice planes."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from SpineLabelerLib.cohort.sources.listing import ListedScan
from SpineLabelerLib.cohort.storage.scan_state import SlicePlane
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.geometry.resampling import get_memory_order_index
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.readers.scans import as_volume, open_scan, read_scan
from SpineLabelerLib.result.slice_levels import SliceLevel, compute_dicom_slice_levels, compute_slice_numbers
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path
from SpineLabelerLib.system.threads import CHUNK_ELEMENT_COUNT
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.structures import Structure

if TYPE_CHECKING:
    from SpineLabelerLib.readers.dicom.headers import DicomFrame
    from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection

SOP_INSTANCE_UID_TAG = 0x00080018
"""It is near the start of a header, so parsing can stop there."""


def read_listed_scan(scan: ListedScan) -> tuple[Volume, list[SlicePlane]]:
    """Return the scan's volume and, for DICOM, the planes of its slices."""
    with _open_listed_scan(scan) as selection:
        path = scan.path
        if isinstance(selection, Path):
            volume, planes = _read_image_file(selection), []
        else:
            volume = as_volume(selection.read_volume())
            planes = _read_dicom_planes(selection.frames)
            if scan.dicom_paths and path.is_file():  # the study's first file, which may belong to another series
                path = selection.frames[0].path
    return replace(volume, source=replace(volume.source, path=path, series_choice=scan.series)), planes


def _read_image_file(path: Path) -> Volume:
    """Read `path` with no path in an error's message, since it may be a member of a zip."""
    try:
        return read_scan(path)
    except InputError as error:
        raise InputError(str(error).removeprefix(f"{path}: ")) from None


class ListedScanExportContext(ExportContext):
    """The export context of a listed scan. It does not read the headers of other scans in the same directory."""

    def __init__(self, spine: Spine, volume: Volume, scan: ListedScan, structure: Structure) -> None:
        super().__init__(spine, volume, structure=structure)
        self._listed_scan = scan

    @cached_property
    def _selection(self) -> SeriesSelection:
        return _select_listed_series(self._listed_scan)

    def get_slice_levels(self) -> Sequence[SliceLevel]:
        return (
            compute_dicom_slice_levels(self.spine, self._selection)
            if self._listed_scan.dicom_paths
            else super().get_slice_levels()
        )

    @contextmanager
    def open_dicom_series(self) -> Iterator[SeriesSelection]:
        if self._listed_scan.dicom_paths:
            yield self._selection
        else:
            with super().open_dicom_series() as selection:
                yield selection


def compute_checksum(volume: Volume) -> str:
    """Return a CRC-32 of every voxel. Like the fingerprint, it is independent of file format, dtype and axis order."""
    checksum = 0
    voxels = volume.standardize_axes().voxels
    chunk_length, memory_order = max(1, CHUNK_ELEMENT_COUNT // voxels[0].size), get_memory_order_index(voxels)
    for start in range(0, len(voxels), chunk_length):
        values = voxels[start : start + chunk_length][memory_order].astype(np.float32)  # a forward read is faster
        checksum = zlib.crc32(np.ascontiguousarray(values[memory_order]).data, checksum)
    return f"{checksum:08x}"


def _select_listed_series(scan: ListedScan) -> SeriesSelection:
    # Deferred: importing pydicom takes 0.1 s in every worker, and a cohort of image files does not need it.
    from SpineLabelerLib.readers.dicom.headers import read_frames
    from SpineLabelerLib.readers.dicom.series_selection import select_series

    return select_series(read_frames(scan.dicom_paths), scan.series)


@contextmanager
def _open_listed_scan(scan: ListedScan) -> Iterator[Path | SeriesSelection]:
    """Yield the scan's image file, or its selected DICOM series."""
    if scan.dicom_paths:
        with prefix_errors_with_path(scan.path):
            yield _select_listed_series(scan)
    else:
        if os.path.isdir(scan.path):
            # Otherwise a directory without read permission would be reported as empty.
            with prefix_errors_with_path(scan.path):
                os.listdir(scan.path)
        with open_scan(scan.path, scan.series) as selection:
            yield selection


def compute_grid_planes(volume: Volume, spine: Spine) -> list[SlicePlane]:
    """Return the voxel planes nearest to axial, numbered from 0. The header's orientation may be wrong: see `spine`."""
    origins, normal = volume.find_planes_normal_to(spine.orientation[SUPERIOR])
    plane_count = len(origins)
    return _build_planes(range(plane_count), [""] * plane_count, origins, np.tile(normal, (plane_count, 1)))


def _read_dicom_planes(frames: list[DicomFrame]) -> list[SlicePlane]:
    uids = {path: _read_instance_uid(path) for path in {frame.path for frame in frames}}
    origins, normals = np.array([(frame.origin, frame.normal) for frame in frames]).transpose(1, 0, 2)
    return _build_planes(compute_slice_numbers(frames), [uids[frame.path] for frame in frames], origins, normals)


def _read_instance_uid(path: Path) -> str:
    from pydicom.filereader import read_partial

    with suppress_dicom_warnings(), path.open("rb") as file:
        header = read_partial(file, stop_when=lambda tag, *_: tag > SOP_INSTANCE_UID_TAG, force=True)
        return str(header.get("SOPInstanceUID", ""))


def _build_planes(numbers: Iterable[int], uids: list[str], origins: Array, normals: Array) -> list[SlicePlane]:
    """Return planes from (n, 3) RAS `origins` and `normals`, rounded far below a voxel to keep the record small."""
    offsets_mm = np.sum(origins * normals, axis=1)
    return list(map(SlicePlane, numbers, uids, normals.round(6).tolist(), offsets_mm.round(3).tolist()))

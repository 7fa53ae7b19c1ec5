"""Resolve a listed path to the scan's files: a directory, a DICOM file or a detached header refers to several."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex, SeriesFiles
from SpineLabelerLib.cohort.sources.listing import ListedScan
from SpineLabelerLib.readers.directories import list_files
from SpineLabelerLib.readers.image_files import IMAGE_2D_SUFFIXES, find_volume_suffix
from SpineLabelerLib.readers.scans import list_scan_files
from SpineLabelerLib.system.caches import compute_stat_digest
from SpineLabelerLib.system.errors import InputError


def is_image_or_zip(path: Path) -> bool:
    return bool(find_volume_suffix(path)) or path.suffix.lower() == ".zip"


def list_image_parts(path: Path) -> tuple[Path, ...]:
    """Return the image file or zip `path`, with any data files that its header refers to."""
    try:
        return list_scan_files(path) if find_volume_suffix(path) else (path,)
    except InputError:  # the worker reports this error
        return (path,)


def resolve_scan_files(scans: Sequence[ListedScan], dicom_index: DicomIndex) -> list[ListedScan]:
    """Return `scans` with their stat digests and DICOM files. A directory that several scans share is listed once."""
    resolved_scans = {}
    scans_by_directory = defaultdict(list)
    for scan in scans:
        path = scan.path
        if os.path.isdir(path):
            scans_by_directory[path, True].append(scan)
        elif is_image_or_zip(path) or path.suffix.lower() in IMAGE_2D_SUFFIXES or not os.path.isfile(path):
            resolved_scans[scan] = replace(scan, stat_digest=compute_stat_digest(list_image_parts(path)))
        else:
            scans_by_directory[path.parent, path.name.upper() == "DICOMDIR"].append(scan)
    for (directory, is_recursive), group in scans_by_directory.items():
        try:
            paths = list_files(directory) if is_recursive else sorted(directory.iterdir())
        except (InputError, OSError):  # no record has this digest, so a worker runs and reports the error
            resolved_scans |= {scan: replace(scan, stat_digest=compute_stat_digest([])) for scan in group}
        else:
            resolved_scans |= dict(zip(group, _assign_directory_files(group, paths, dicom_index), strict=True))
    return [resolved_scans[scan] for scan in scans]


def _assign_directory_files(scans: list[ListedScan], paths: list[Path], dicom_index: DicomIndex) -> list[ListedScan]:
    """Divide a directory's `paths` among the `scans` that share it, so that none reads another's headers."""
    directory_digest = compute_stat_digest(paths)
    grouping = dicom_index.group_files(paths if len(scans) > 1 else [])
    series_by_uid_or_path: dict[object, list[SeriesFiles]] = defaultdict(list)
    for series in grouping.series:
        if series.series_uid:
            for uid_or_path in {series.study_uid, *series.paths}:
                series_by_uid_or_path[uid_or_path].append(series)
    for series in grouping.series:  # the other series of its study may extend the count
        if series.series_uid and series.series_uid != series.study_uid:
            series_by_uid_or_path[series.series_uid] += (
                series_by_uid_or_path[series.study_uid] if series.study_uid else [series]
            )

    resolved_scans = []
    for scan in scans:
        if selected_series := series_by_uid_or_path.get(scan.path) or series_by_uid_or_path.get(scan.series):
            dicom_paths = grouping.get_paths(selected_series)
            resolved_scans.append(
                replace(scan, dicom_paths=tuple(dicom_paths), stat_digest=compute_stat_digest(dicom_paths))
            )
        else:
            resolved_scans.append(replace(scan, stat_digest=directory_digest))
    return resolved_scans

"""Group DICOM files by series. The grouping is cached, so headers are read again only when their directory changes."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from SpineLabelerLib.system.caches import compute_stat_digest, read_cache, write_cache
from SpineLabelerLib.system.errors import InputError

PATIENT_DIGEST_LENGTH = 4
"""Enough hex digits to distinguish patients who share a study UID, and too few to identify anybody."""

CachedSeries = tuple[str, str, str, list[int]]
"""A series in the cache file: its patient digest, study UID, series UID, and the indices of its files."""


class SeriesFiles(NamedTuple):
    patient_digest: str
    study_uid: str
    series_uid: str
    paths: list[Path]


@dataclass(frozen=True)
class DicomGrouping:
    """The DICOM files of one directory."""

    series: list[SeriesFiles]
    corrupt_paths: list[Path]
    """Files whose header ends before the study UID."""

    @cached_property
    def is_one_study(self) -> bool:
        return len({(series.patient_digest, series.study_uid) for series in self.series}) == 1

    def get_paths(self, selected_series: Sequence[SeriesFiles]) -> list[Path]:
        """Return the files of `selected_series`. If there is only one study, the corrupt files belong to it too."""
        paths = list(dict.fromkeys(path for series in selected_series for path in series.paths))
        return paths + self.corrupt_paths if self.is_one_study else paths


class DicomIndex:
    def __init__(self, cache_path: Path) -> None:
        self._cache_path = cache_path
        self._loaded_entries = read_cache(cache_path)
        self._used_entries: dict[str, Any] = {}

    def group_files(self, paths: Sequence[Path]) -> DicomGrouping:
        """Group sorted `paths` by series, omitting files that are not DICOM images."""
        if not paths:
            return DicomGrouping([], [])
        stat_digest = compute_stat_digest(paths)
        entry = self._used_entries[stat_digest] = self._loaded_entries.get(stat_digest) or _group_by_headers(paths)
        cached_series, corrupt_indices = entry
        series = [
            SeriesFiles(patient_digest, study_uid, series_uid, [paths[index] for index in indices])
            for patient_digest, study_uid, series_uid, indices in cached_series
        ]
        return DicomGrouping(series, [paths[index] for index in corrupt_indices])

    def save(self) -> None:
        """Write the entries that were used to the cache file."""
        write_cache(self._cache_path, self._used_entries)


def _group_by_headers(paths: Sequence[Path]) -> tuple[list[CachedSeries], list[int]]:
    """Return the series, and the indices of the corrupt files that belong to no known study."""
    from SpineLabelerLib.readers.dicom.headers import group_by_series, read_frames

    index_by_path = {path: index for index, path in enumerate(paths)}
    try:
        frames = read_frames(paths)
    except InputError:  # every DICOM file is corrupt
        return [], [index for index, path in enumerate(paths) if _is_corrupt(path)]
    corrupt_indices_by_study = defaultdict(list)
    for frame in frames:
        if frame.error_message:
            corrupt_indices_by_study[frame.study].append(index_by_path[frame.path])

    series = []
    for series_frames in group_by_series([frame for frame in frames if not frame.error_message]):
        first_frame = series_frames[0]
        study_uid = first_frame.study
        patient_digest = hashlib.sha256(ascii((first_frame.patient, study_uid)).encode()).hexdigest()
        indices = sorted({index_by_path[frame.path] for frame in series_frames})
        if study_uid:  # the reader decides which of the study's series a corrupt file invalidates
            indices += corrupt_indices_by_study[study_uid]
        series.append((patient_digest[:PATIENT_DIGEST_LENGTH], study_uid, first_frame.series, indices))
    assigned_indices = {index for *_, indices in series for index in indices}
    corrupt_indices = [index for indices in corrupt_indices_by_study.values() for index in indices]
    return series, [index for index in corrupt_indices if index not in assigned_indices]


def _is_corrupt(path: Path) -> bool:
    from SpineLabelerLib.readers.dicom.headers import read_frames

    try:
        read_frames([path])
    except InputError:
        return True
    return False

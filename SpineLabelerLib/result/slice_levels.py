"""The vertebral level at each slice of an axial series of the labeled study."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.readers.scans import Scan, as_volume, open_scan
from SpineLabelerLib.result.identity import transfer_to_series
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Disc, Vertebra
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.readers.dicom.headers import DicomFrame
    from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection

MIN_AXIAL_COSINE = 0.4
"""The minimum superior component of a slice normal (66 degrees). A slice through a steep L5-S1 disc exceeds it."""


@dataclass(frozen=True)
class SliceLevel:
    slice: int
    """The DICOM instance number, the frame number in a multi-frame series, or else the zero-based voxel index."""
    level: str | None
    """The level for display, with "?" while uncertain. None beyond the labeled spine."""
    central: bool
    """Whether this is the slice nearest to the center of the level."""


class _NumberedPlane(NamedTuple):
    number: int
    origin: Array
    """Any RAS point in the slice."""
    normal: Array


def slice_levels(spine: Spine, other: Scan, series: str | None = None) -> list[SliceLevel]:
    """Return the level at each slice of the axial scan `other`.

    Args:
        series: The number or description of the DICOM series, if `other` contains several.

    Raises:
        InputError: If `other` is not axial, or is DICOM of another patient or visit than the labeled scan.
    """
    if isinstance(other, str | os.PathLike):
        with open_scan(other, _qualify_series(spine, other, series)) as selection:
            if not isinstance(selection, Path):
                return compute_dicom_slice_levels(spine, selection)
    volume = as_volume(other)
    origins, normal = volume.find_planes_normal_to(spine.orientation[SUPERIOR])
    planes = [_NumberedPlane(index, origin, normal) for index, origin in enumerate(origins)]
    return _build_slice_levels(spine, planes, transfer_to_series(spine, volume).label)


def compute_dicom_slice_levels(spine: Spine, selection: SeriesSelection) -> list[SliceLevel]:
    """Return the level at each slice of a DICOM series whose headers have already been read."""
    frames = selection.frames
    numbers = compute_slice_numbers(frames)
    planes = [_NumberedPlane(number, frame.origin, frame.normal) for number, frame in zip(numbers, frames, strict=True)]
    return _build_slice_levels(spine, planes, transfer_to_series(spine, selection).label)


def compute_slice_numbers(frames: Sequence[DicomFrame]) -> list[int]:
    """Return the number that a DICOM viewer displays for each frame.

    That is the instance number, with two exceptions that are numbered consecutively from 1: multi-frame files, of
    which Siemens writes one per angled stack, and files that all have the same instance number.
    """
    frames_by_path = {frame.path: frame for frame in frames}
    is_unnumbered = len(frames_by_path) > 1 and len({frame.instance for frame in frames}) == 1
    if not is_unnumbered and all(frame.frames_in_file == 1 for frame in frames):
        return [frame.instance for frame in frames]
    offsets_by_path, frame_count = {}, 0
    for frame in sorted(frames_by_path.values(), key=lambda frame: frame.instance):
        offsets_by_path[frame.path] = frame_count
        frame_count += frame.frames_in_file
    return [offsets_by_path[frame.path] + frame.index + 1 for frame in frames]


def _qualify_series(spine: Spine, path: str | os.PathLike[str], series: str | None) -> str | None:
    """Prefix `series` with the labeled study, so that on media with several studies "4" means that study's series 4."""
    source = spine.source
    is_labeled_path = source.path == Path(path).expanduser().absolute()
    if series and source.study and is_labeled_path and not str(series).startswith(("study-", source.study)):
        return f"{source.study}/{series}"
    return series


def _build_slice_levels(
    spine: Spine, planes: Sequence[_NumberedPlane], format_level: Callable[[Vertebra | Disc], str]
) -> list[SliceLevel]:
    if abs(planes[0].normal @ spine.orientation[SUPERIOR]) < MIN_AXIAL_COSINE:
        raise InputError(
            "The other series runs along the spine, so its slices have no single level. Give an axial one."
        )
    planes = sorted(planes, key=lambda plane: plane.number)
    levels = [_find_plane_level(spine, plane) for plane in planes]
    nearest_by_level: dict[Vertebra | Disc, tuple[float, int]] = {}  # the distance and index of the nearest plane
    for index, (level, plane) in enumerate(zip(levels, planes, strict=True)):
        if level:
            distance_mm = abs(float((level.ras - plane.origin) @ plane.normal))
            nearest_by_level[level] = min(nearest_by_level.get(level, (np.inf, index)), (distance_mm, index))
    central_indices = {index for _, index in nearest_by_level.values()}
    return [
        SliceLevel(plane.number, format_level(level) if level else None, index in central_indices)
        for index, (level, plane) in enumerate(zip(levels, planes, strict=True))
    ]


def _find_plane_level(spine: Spine, plane: _NumberedPlane) -> Vertebra | Disc | None:
    point = spine.intersect_plane(plane.origin, plane.normal)
    return spine.level_at(point) if point else None

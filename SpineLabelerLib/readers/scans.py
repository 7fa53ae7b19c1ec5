"""Convert any supported input to a `Volume`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.directories import extract_zip, list_files
from SpineLabelerLib.readers.image_files import (
    IMAGE_2D_SUFFIXES,
    find_volume_suffix,
    list_image_files,
    read_2d_image,
    read_volume_file,
)
from SpineLabelerLib.readers.nifti import find_pair_file
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path

if TYPE_CHECKING:
    import SimpleITK as sitk

    from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection

Scan: TypeAlias = "str | os.PathLike[str] | Volume | sitk.Image"


def as_volume(scan: Scan, series: str | None = None, *, alone: bool = False) -> Volume:
    """Return `scan` as a `Volume`, with CT in Hounsfield units. `series` and `alone` are as for `read_scan`."""
    if isinstance(scan, Volume):
        return scan.remove_ct_offset()
    if isinstance(scan, str | os.PathLike):
        return read_scan(scan, series, alone=alone)
    if not hasattr(scan, "GetDirection"):
        raise InputError(f"A scan is a path, a SimpleITK image or a Volume, not a {type(scan).__name__}.")
    return Volume.from_sitk(scan).remove_ct_offset()


def read_scan(path: str | os.PathLike[str], series: str | None = None, *, alone: bool = False) -> Volume:
    """Read an image file, or DICOM from a directory, a zip or one file of a series.

    Args:
        path: The file or directory.
        series: The number, UID or description of a DICOM series. By default the most suitable one is selected.
        alone: Read only the given DICOM file, and not the rest of its series.

    Raises:
        InputError: If the input is unreadable, ambiguous or past a size limit.
    """
    input_path = Path(path).expanduser().absolute()
    with open_scan(path, series, alone=alone) as selection:
        if isinstance(selection, Path):
            volume = read_volume_file(selection) if find_volume_suffix(selection) else read_2d_image(selection)
        else:
            volume = selection.read_volume()
        files = _list_selected_files(input_path, selection)
    source = replace(volume.source, path=input_path, series_choice=series, files=files)
    return replace(volume, source=source).remove_ct_offset()


def list_scan_files(path: str | os.PathLike[str], series: str | None = None) -> tuple[Path, ...]:
    """Return every file that stores the scan at `path`. Only headers are read."""
    with open_scan(path, series) as selection:
        return _list_selected_files(Path(path).expanduser().absolute(), selection)


def _list_selected_files(input_path: Path, selection: Path | SeriesSelection) -> tuple[Path, ...]:
    if _is_zip(input_path):
        return (input_path,)
    return list_image_files(selection.absolute()) if isinstance(selection, Path) else selection.files


def _is_zip(location: Path) -> bool:
    return location.suffix.lower() == ".zip" and location.is_file()


@contextmanager
def open_scan(
    path: str | os.PathLike[str], series: str | None = None, *, alone: bool = False
) -> Iterator[Path | SeriesSelection]:
    """Yield the image file or the selected DICOM series at `path`. Errors in the block are prefixed with `path`."""
    location = Path(path).expanduser()
    with prefix_errors_with_path(path), ExitStack() as exit_stack:
        if not os.fspath(path) or not location.exists():
            raise InputError("no such file or folder.")
        if not location.is_dir() and location.stat().st_size == 0:
            raise InputError("the file is empty (0 bytes).")
        if location.name.upper() == "DICOMDIR":
            location = location.parent
        elif header := find_pair_file(location, "hdr"):
            location = header
        elif _is_zip(location):
            location = exit_stack.enter_context(extract_zip(location))
        if location.is_file() and (find_volume_suffix(location) or location.suffix.lower() in IMAGE_2D_SUFFIXES):
            if series:
                raise InputError("a series can only be chosen from DICOM.")
            yield location
        else:
            yield _select_dicom_or_single_image(location, series, alone)


def _select_dicom_or_single_image(location: Path, series: str | None, alone: bool) -> Path | SeriesSelection:
    from SpineLabelerLib.readers.dicom import headers, series_selection

    if location.is_file():
        file_frames = headers.read_frames([location])
        if not file_frames:
            raise InputError("not an image that can be read. Give NIfTI, NRRD, MetaImage, DICOM, a zip or a picture.")
        return series_selection.select_series(
            file_frames if alone else headers.read_series_frames(file_frames[0]), series
        )
    files = list_files(location)
    if frames := headers.read_frames(files):
        return series_selection.select_series(frames, series)
    images = [file for file in files if find_volume_suffix(file)]
    if len(images) > 1:
        raise InputError(f"it holds {len(images)} scans. Give one of them, or use `spinelabeler batch`.")
    if not images:
        raise InputError("it holds no DICOM images and no NIfTI, NRRD or MetaImage file.")
    return images[0]

"""Shared parts of the DICOM writers: the identity check, image references and series attributes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import highdicom
from pydicom.dataset import Dataset
from pydicom.uid import SecondaryCaptureImageStorage

import SpineLabelerLib
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.series_selection import select_series
from SpineLabelerLib.result.identity import ScanMismatchError, transfer_to_series
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.writers.export_context import MANUFACTURER_MODEL_NAME
from SpineLabelerLib.writers.source_images import create_dataset

HeadersByPath = Mapping[Path, Dataset]
SERIES_NUMBERS = {"PR": 9001, "SEG": 9002, "SR": 9003}
"""By modality. They sort after the numbers that scanners assign."""


def transfer_to_frames(spine: Spine, frames: Sequence[DicomFrame]) -> Spine:
    """Return `spine` as it applies to `frames`, with every level uncertain if the patient moved.

    Raises:
        OutputError: Unless `frames` demonstrably belong to the labeled exam.
    """
    try:
        return transfer_to_series(spine, select_series(frames), require_match=True)
    except ScanMismatchError as error:
        raise OutputError(str(error)) from None


def create_series_arguments(modality: str, description: str) -> dict[str, Any]:
    """Return the highdicom keyword arguments for a single instance in a new series."""
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": SERIES_NUMBERS[modality],
        "series_description": description,
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "SpineLabeler contributors",
        "manufacturer_model_name": MANUFACTURER_MODEL_NAME,
        "software_versions": SpineLabelerLib.__version__,
        "device_serial_number": "1",
    }


def create_placeholder_image(header: Dataset) -> Dataset:
    """Return a single-frame image with the patient and study of `header`, as highdicom's source image.

    highdicom accepts only source images of one series and size, and fewer character sets than scanners write. Each
    writer therefore sets the references and the character set afterwards.
    """
    placeholder = create_dataset(**{element.keyword: element.value for element in header})
    placeholder.SOPClassUID = SecondaryCaptureImageStorage  # Prevents highdicom from looking for functional groups.
    placeholder.file_meta = header.file_meta
    del placeholder.SpecificCharacterSet
    return placeholder


def create_frame_references(frames: Sequence[DicomFrame], headers: HeadersByPath) -> list[Dataset]:
    """Return one reference item per file, with frame numbers for multi-frame files."""
    frames_by_path = defaultdict(list)
    for frame in frames:
        frames_by_path[frame.path].append(frame)
    references = []
    for path, file_frames in frames_by_path.items():
        reference = create_instance_reference(headers[path])
        if file_frames[0].frames_in_file > 1:
            reference.ReferencedFrameNumber = sorted(frame.index + 1 for frame in file_frames)
        references.append(reference)
    return references


def create_instance_reference(header: Dataset) -> Dataset:
    return create_dataset(ReferencedSOPClassUID=header.SOPClassUID, ReferencedSOPInstanceUID=header.SOPInstanceUID)


def group_by_series(frames: Sequence[DicomFrame]) -> dict[str, list[DicomFrame]]:
    """Return `frames` grouped by SeriesInstanceUID."""
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.series].append(frame)
    return groups

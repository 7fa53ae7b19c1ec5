"""Read the geometry and the patient, study and series of each DICOM frame, without its pixels."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pydicom
from pydicom import config
from pydicom.dataset import Dataset
from pydicom.uid import UID

from SpineLabelerLib.geometry.arrays import Array, compute_cross_product, normalize_vectors, transform_points
from SpineLabelerLib.geometry.source import ImageKind, ScanSource
from SpineLabelerLib.geometry.volume import LPS_TO_RAS, build_2d_image_matrix
from SpineLabelerLib.readers.dicom.attributes import FrameAttributes, TextCache
from SpineLabelerLib.readers.dicom.contrast import Contrast, classify_contrast
from SpineLabelerLib.readers.dicom.contrast_agent import parse_contrast_agent
from SpineLabelerLib.readers.dicom.pixel_encoding import PixelEncoding
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.readers.directories import describe_file
from SpineLabelerLib.readers.limits import check_file_count, check_voxel_count
from SpineLabelerLib.system.errors import InputError

NON_SCAN_MODALITIES = {"SEG", "RTDOSE", "RTIMAGE", "PR", "SR", "KO", "DOC"}
PROJECTION_MODALITIES = {"CR", "DX", "RG", "RF", "XA", "BMD"}
MIN_AXIS_SINE = 0.5
"""Row and column directions should be orthogonal. Below this sine between them, the orientation is invalid."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DicomFrame:
    """One 2-D image. Its identifiers are used only to separate patients and series."""

    path: Path
    index: int = 0
    """Within a multi-frame file, from 0."""
    frames_in_file: int = 1
    error_message: str = ""
    """An error message if the file is unusable. Such a frame has only its identity fields set."""

    patient: str = field(default="", repr=False)
    """The patient ID, else the name. The ID is preferred because a name is retyped for each scanned form."""
    name_words: frozenset[str] = field(default=frozenset(), repr=False)
    study: str = ""
    """The UID, else a digest of the study date, study ID and accession number."""
    study_datetime: str = field(default="", repr=False)
    """The study date and time, as a sortable string."""
    series: str = ""
    """The UID. De-identifiers corrupt it, so group frames with `group_by_series`."""
    frame_of_reference: str = ""
    series_number: str = ""
    description: str = ""
    modality: str = ""
    patient_position: str = ""
    """Such as "HFS" for head first, supine."""
    instance: int = 0
    contrast_agent: bool | None = None
    """Whether one was injected, or None if the header does not say."""
    acquisition: int = 0
    tube_voltage_kv: float = 0.0
    """0 where unknown."""

    contrast: Contrast = field(default_factory=Contrast)
    echo_time: float = 0.0
    """In milliseconds; 0 where unknown."""
    shape: tuple[int, int] = (0, 0)
    """Rows and columns."""
    pixel_to_ras: Array = field(default_factory=build_2d_image_matrix)
    """(4, 4), from (column, row, 0, 1) to RAS. Its third axis is the normal, scaled by the slice thickness."""
    has_position: bool = False
    """Whether the header gives a position and an orientation."""
    spacing_known: bool = False
    rescale: tuple[float, float] = (1.0, 0.0)
    """Slope and intercept."""
    encoding: PixelEncoding | None = field(default=None, repr=False)
    pixel_data_offset: int = 0
    """The offset of the pixel data element in the file, in bytes."""

    @property
    def origin(self) -> Array:
        return self.pixel_to_ras[:3, 3]

    @property
    def normal(self) -> Array:
        return normalize_vectors(self.pixel_to_ras[:3, 2])

    @property
    def center(self) -> Array:
        rows, columns = self.shape
        return transform_points(self.pixel_to_ras, [(columns - 1) / 2, (rows - 1) / 2, 0])


def read_frames(files: Iterable[Path]) -> list[DicomFrame]:
    """Return the frames of the DICOM images among `files`. Other files are ignored.

    A damaged file yields one frame with an error message, so that it affects only its own series.

    Raises:
        InputError: If every DICOM file is damaged.
    """
    text_cache: TextCache = {}
    with suppress_dicom_warnings(), np.errstate(all="ignore"):  # a damaged header may overflow
        frames = [frame for path in files for frame in _read_file_frames(path, text_cache)]
    if frames and all(frame.error_message for frame in frames):
        raise InputError(frames[0].error_message)
    return frames


def build_scan_source(frames: Sequence[DicomFrame]) -> ScanSource:
    """Return a source with the contrast status, tube voltage and image kind that the headers of `frames` state."""
    first, voltages = frames[0], {frame.tube_voltage_kv for frame in frames}
    return ScanSource(
        contrast_agent=any(frame.contrast_agent for frame in frames),
        unenhanced=all(frame.contrast_agent is False for frame in frames),
        tube_voltage_kv=first.tube_voltage_kv if first.tube_voltage_kv and len(voltages) == 1 else None,
        image_kind=ImageKind.PROJECTION if first.modality in PROJECTION_MODALITIES else first.contrast.image_kind,
    )


def group_by_series(frames: Sequence[DicomFrame]) -> list[list[DicomFrame]]:
    """Group `frames` by series.

    De-identifiers blank the series UID, generate one for each file, or give every series the same. The series number is
    therefore always part of the key, and the description replaces a UID that is blank or unique to one frame.
    """
    uid_counts = Counter(frame.series for frame in frames)
    groups = defaultdict(list)
    for frame in frames:
        is_uid_usable = frame.series and uid_counts[frame.series] > 1
        name = frame.series if is_uid_usable else frame.description
        groups[frame.patient, frame.study, frame.modality, frame.series_number, name].append(frame)
    return list(groups.values())


def read_series_frames(frame: DicomFrame) -> list[DicomFrame]:
    """Return the frames in the directory of `frame` that have its patient and series."""
    files = sorted(frame.path.parent.iterdir())
    check_file_count(len(files))
    if not frame.series and not frame.series_number:
        return read_frames([frame.path])
    directory_frames = read_frames(files)
    groups = group_by_series([other for other in directory_frames if not other.error_message])
    # On Windows and macOS, the name that was given may differ in case from the name in the directory.
    series_frames = next(group for group in groups if any(member.path.samefile(frame.path) for member in group))
    return series_frames + [
        other for other in directory_frames if other.error_message and frame.series and other.series == frame.series
    ]


def build_frames(
    path: Path, attributes: FrameAttributes, encoding: PixelEncoding | None = None, pixel_data_offset: int = 0
) -> list[DicomFrame]:
    """Return every frame of the file at `path`, given its parsed header."""
    shape = (int(attributes.get_text("Rows")), int(attributes.get_text("Columns")))
    frame_count = max(1, int(attributes.get_number("NumberOfFrames")))
    check_voxel_count([*shape, frame_count])
    check_file_count(frame_count)
    file_fields: dict[str, Any] = _parse_identity_fields(attributes) | {"shape": shape, "frames_in_file": frame_count}
    return [
        DicomFrame(
            path=path,
            index=index,
            encoding=encoding,
            pixel_data_offset=pixel_data_offset,
            **file_fields,
            **_parse_frame_fields(attributes.select_frame(index)),
        )
        for index in range(frame_count)
    ]


def _read_file_frames(path: Path, text_cache: TextCache) -> list[DicomFrame]:
    if not path.is_file():
        return []
    try:
        with path.open("rb") as file:
            return _parse_file_frames(file, path, text_cache)
    except OSError as error:
        return [DicomFrame(path=path, error_message=f"{describe_file(path)} cannot be read: {error.strerror}.")]


def _parse_file_frames(file: BinaryIO, path: Path, text_cache: TextCache) -> list[DicomFrame]:
    preamble = file.read(132)
    has_magic = preamble[128:] == b"DICM"
    # Without the magic string, a DICOM file starts with its first tag, which is in group 2 or 8.
    if not has_magic and preamble[:2] not in (b"\x02\x00", b"\x08\x00"):
        return []
    file.seek(0)
    header = Dataset()
    try:
        header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        coding, attributes = PixelEncoding.from_header(header), FrameAttributes(header, text_cache=text_cache)
        is_scan = _is_image(header, text_cache) and attributes.get_text("Modality") not in NON_SCAN_MODALITIES
        return build_frames(path, attributes, coding, file.tell()) if is_scan else []
    except InputError as error:
        fault = str(error)
    except Exception:  # pydicom raises many exception types on data that is not DICOM
        if not has_magic:
            return []
        fault = f"the header of {describe_file(path)} is truncated or damaged. Export the scan again."
    return [DicomFrame(path=path, error_message=fault, **_parse_identity_fields(FrameAttributes(header)))]


def _is_image(header: Dataset, text_cache: TextCache) -> bool:
    storage_class = UID(
        FrameAttributes(header.file_meta, text_cache=text_cache).get_text("MediaStorageSOPClassUID"), config.IGNORE
    ).name
    return "Image Storage" in storage_class or ("Rows" in header and "Spectroscopy" not in storage_class)


def _parse_identity_fields(attributes: FrameAttributes) -> dict[str, Any]:
    """Return the fields of `DicomFrame` that identify its patient, study and series."""
    get_text = attributes.get_text
    name_words = re.findall(r"[^\W_]+", get_text("PatientName").casefold())
    series_numbers = attributes.get_numbers("SeriesNumber")
    return {
        "patient": get_text("PatientID") or " ".join(name_words),
        "name_words": frozenset(name_words),
        "study": get_text("StudyInstanceUID")
        or _compute_digest(get_text("StudyDate"), get_text("StudyID"), get_text("AccessionNumber")),
        "study_datetime": get_text("StudyDate") + get_text("StudyTime"),
        "series": get_text("SeriesInstanceUID"),
        "frame_of_reference": get_text("FrameOfReferenceUID"),
        "series_number": str(int(series_numbers[0])) if series_numbers else "",
        "description": get_text("SeriesDescription"),
        "modality": get_text("Modality"),
        "patient_position": get_text("PatientPosition"),
        "instance": int(attributes.get_number("InstanceNumber")),
        "contrast_agent": parse_contrast_agent(attributes),
    }


def _compute_digest(*texts: str) -> str:
    return hashlib.sha256(ascii(texts).encode()).hexdigest()[:16] if any(texts) else ""


def _parse_frame_fields(attributes: FrameAttributes) -> dict[str, Any]:
    """Return the fields of `DicomFrame` that can differ between the frames of one file."""
    spacing = attributes.get_numbers("PixelSpacing")
    spacing_known = bool(spacing) and min(spacing) > 0
    # A single spacing means square pixels.
    row_spacing, column_spacing = (spacing[0], spacing[-1]) if spacing_known else (1.0, 1.0)
    matrix = _build_pixel_to_ras(attributes, column_spacing, row_spacing)
    echo_time = attributes.get_number("EffectiveEchoTime") or attributes.get_number("EchoTime")
    return {
        "contrast": classify_contrast(attributes, echo_time),
        "echo_time": echo_time,
        "acquisition": int(
            attributes.get_number("FrameAcquisitionNumber") or attributes.get_number("AcquisitionNumber")
        ),
        "tube_voltage_kv": max(0.0, attributes.get_number("KVP")),
        "pixel_to_ras": build_2d_image_matrix(column_spacing, row_spacing) if matrix is None else matrix,
        "has_position": matrix is not None,
        "spacing_known": spacing_known,
        "rescale": (attributes.get_number("RescaleSlope") or 1.0, attributes.get_number("RescaleIntercept")),
    }


def _build_pixel_to_ras(attributes: FrameAttributes, column_spacing: float, row_spacing: float) -> Array | None:
    """Return the (4, 4) pixel-to-RAS matrix, or None if the position or orientation is missing or invalid."""
    position = attributes.get_numbers("ImagePositionPatient")
    cosines = attributes.get_numbers("ImageOrientationPatient")
    if len(position) != 3 or len(cosines) != 6:
        return None
    row_direction, column_direction = np.reshape(cosines, (2, 3))
    normal = compute_cross_product(row_direction, column_direction)
    if np.linalg.norm(normal) < MIN_AXIS_SINE:
        return None
    thickness = abs(attributes.get_number("SliceThickness")) or 1.0
    pixel_to_lps = np.eye(4)
    pixel_to_lps[:3] = np.column_stack(
        [row_direction * column_spacing, column_direction * row_spacing, normal * thickness, position]
    )
    return LPS_TO_RAS @ pixel_to_lps

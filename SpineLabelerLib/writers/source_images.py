"""Sanitized headers of the source images, which hold only the attributes that a DICOM output needs.

highdicom copies every patient and study attribute from its source images, including comments and history, and rejects
images that an anonymizer or a scanner left incomplete. It is therefore never given the original headers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydicom
from pydicom import config
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_VR
from pydicom.dataset import Dataset
from pydicom.uid import ExplicitVRLittleEndian, generate_uid
from pydicom.valuerep import DA, TM, format_number_as_ds, validate_value

from SpineLabelerLib.readers.dicom.attributes import FrameAttributes
from SpineLabelerLib.readers.dicom.headers import DicomFrame, build_frames
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.system.errors import OutputError

UID_KEYWORDS = ("SOPClassUID", "SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID")
"""An output references its source images by these."""
PATIENT_KEYWORDS = ("PatientID", "PatientName")
"""An archive indexes an output by these, so they are copied without validation."""
REQUIRED_KEYWORDS = (
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
"""Type 2 attributes. They are written empty if the source value is missing or invalid."""
OPTIONAL_KEYWORDS = (
    "IssuerOfPatientID",
    "Modality",
    "Rows",
    "Columns",
    "SamplesPerPixel",
    "PhotometricInterpretation",
    "LossyImageCompression",
)
MIN_DATE = "18500101"
"""An earlier date is an anonymizer's placeholder, which dcmtk rejects."""
LATIN_1, UTF_8 = "ISO_IR 100", "ISO_IR 192"


@dataclass(frozen=True, eq=False)
class SourceImages:
    """The frames of a series, with the header of each of their files."""

    frames: Sequence[DicomFrame]
    original_headers: Mapping[Path, Dataset]
    headers: Mapping[Path, Dataset]
    """The sanitized headers."""

    @classmethod
    def from_frames(cls, frames: Sequence[DicomFrame]) -> "SourceImages":
        """Read the headers of `frames`, or raise `OutputError` if the images cannot be referenced."""
        original_headers = read_headers(frames)
        return cls(frames, original_headers, sanitize_headers(original_headers))

    def get_values(self, keyword: str) -> set[Any]:
        """Return the distinct values of the attribute `keyword` in the sanitized headers."""
        return {header.get(keyword) for header in self.headers.values()}

    @property
    def is_grayscale(self) -> bool:
        return self.get_values("SamplesPerPixel") == {1}

    @property
    def is_inverted(self) -> bool:
        return bool(self.headers[self.frames[0].path].get("PhotometricInterpretation") == "MONOCHROME1")


@suppress_dicom_warnings()
def read_headers(frames: Sequence[DicomFrame]) -> dict[Path, Dataset]:
    """Return the original header of each file. It must pass through `sanitize_headers` before any of it is written."""
    paths = dict.fromkeys(frame.path for frame in frames)
    return {path: pydicom.dcmread(path, stop_before_pixels=True, force=True) for path in paths}


def sanitize_headers(original_headers: Mapping[Path, Dataset]) -> dict[Path, Dataset]:
    """Return the sanitized header of each file, in the same order.

    Raises:
        OutputError: If the images cannot be referenced, because their UIDs are missing or duplicated.
    """
    headers = {path: _sanitize_header(path, header) for path, header in original_headers.items()}
    if len({header.SOPInstanceUID for header in headers.values()}) < len(headers):
        raise OutputError("several images have the same SOPInstanceUID, so they cannot be referenced.")
    return headers


@suppress_dicom_warnings()
def _sanitize_header(path: Path, original_header: Dataset) -> Dataset:
    """Return the identifiers and dimensions of one file, valid for highdicom and without free text."""
    attributes = FrameAttributes(original_header)
    header = Dataset()
    header.ensure_file_meta()
    header.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    for keyword in UID_KEYWORDS:
        if not attributes.get_text(keyword):
            raise OutputError(f"the images have no {keyword}, so they cannot be referenced. Export them again.")
    for keyword in UID_KEYWORDS + PATIENT_KEYWORDS:
        setattr(header, keyword, attributes.get_text(keyword))
    for keyword in REQUIRED_KEYWORDS:
        setattr(header, keyword, _clear_if_invalid(keyword, attributes.get_text(keyword)))
    for keyword in OPTIONAL_KEYWORDS:
        if values := attributes.get_values(keyword):
            setattr(header, keyword, values[0])
    header.SpecificCharacterSet = _select_character_set(attributes, header)
    _add_frame_of_reference(header, build_frames(path, attributes))
    return header


def create_dataset(**attributes: Any) -> Dataset:
    """Return a data set, such as a sequence item, with `attributes` given by DICOM keyword."""
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def format_decimal_strings(*values: float) -> list[str]:
    """Return `values` as DICOM decimal strings, which are limited to 16 characters."""
    return [format_number_as_ds(round(float(value), 8)) for value in values]


def _clear_if_invalid(keyword: str, text: str) -> str:
    """Return `text`, or "" for an invalid value such as a birth date of "00000000" or a sex of "U"."""
    if keyword == "PatientSex":
        return text if text in ("M", "F", "O") else ""
    representation = dictionary_VR(keyword)
    try:
        validate_value(representation, text, config.RAISE)
        if parse := {"DA": DA, "TM": TM}.get(representation):
            parse(text)
    except ValueError:
        return ""
    return "" if representation == "DA" and text < MIN_DATE else text


def _select_character_set(attributes: FrameAttributes, header: Dataset) -> str | list[str]:
    """Return the source's character set, in which its archive matches names, or UTF-8 if that is unknown."""
    declared = list(attributes.get_texts("SpecificCharacterSet"))
    if all(str(element.value).isascii() for element in header):
        return LATIN_1  # The oldest viewers support it.
    return declared if any(declared) and all(name in python_encoding for name in declared) else UTF_8


def _add_frame_of_reference(header: Dataset, file_frames: Sequence[DicomFrame]) -> None:
    """Add the Frame of Reference module if every frame of the file has a position and a pixel spacing."""
    first = file_frames[0]
    if all(frame.has_position and frame.spacing_known for frame in file_frames):
        # If an anonymizer removed the UID, every file of the study gets the same replacement.
        header.FrameOfReferenceUID = first.frame_of_reference or generate_uid(entropy_srcs=[first.study, "frame"])
        header.PositionReferenceIndicator = ""

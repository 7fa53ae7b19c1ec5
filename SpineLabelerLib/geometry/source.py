"""The origin of a volume: its files and DICOM identifiers."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple


class ImageKind(StrEnum):
    """What the voxel values of a volume represent."""

    CONVENTIONAL = "conventional"
    """Sections through the patient, or unknown."""
    DERIVED = "derived"
    """CT sections whose values are not conventional Hounsfield units, such as a virtual non-contrast series."""
    PROJECTION = "projection"
    """A localizer, a radiograph, an intensity projection or a map."""


class Seam(NamedTuple):
    """The range of the superior RAS coordinate in which two stations of a stitched volume meet or are blended."""

    inferior_mm: float
    superior_mm: float
    is_aligned: bool
    """Whether the images were verified to show the same anatomy there."""


@dataclass(frozen=True)
class ScanSource:
    """Where a volume was read from.

    It is never stored in a result, because paths and DICOM identifiers can identify a patient.
    """

    path: Path | None = None
    """The absolute path of the input file, directory or zip archive. None for a volume that was built in memory."""
    series_choice: str | None = None
    """The user's DICOM series selector. Together with `path`, it reads the same volume again."""
    files: tuple[Path, ...] = ()
    """All files that store the scan. No output may overwrite one of them."""
    series: str = ""
    """An anonymous description of the DICOM series, such as "2 (sagittal MR, 15 slices)"."""
    contrast_agent: bool = False
    """True if the DICOM header records a contrast agent. False is inconclusive: many scanners and formats omit it."""
    unenhanced: bool = False
    """True if the DICOM header states that no contrast agent was given."""
    tube_voltage_kv: float | None = None
    """The peak tube voltage of a CT, or None if the file does not state it."""
    image_kind: ImageKind = ImageKind.CONVENTIONAL
    """According to the DICOM header."""
    patient: str = field(default="", repr=False)
    """The DICOM patient ID, or the patient's name if there is no ID."""
    study: str = field(default="", repr=False)
    """The key that distinguishes DICOM studies."""
    frame_of_reference: str = field(default="", repr=False)
    """The DICOM Frame of Reference UID."""

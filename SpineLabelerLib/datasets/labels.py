"""The contents of a label file, independent of its format."""

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from SpineLabelerLib.geometry.arrays import Array


class LabelProvenance(StrEnum):
    """The provenance of a set of labels."""

    PEOPLE = "people"
    DERIVED = "derived"
    """Computed from other points that people placed, such as disc centers."""
    MODEL = "model"


class MaskKind(StrEnum):
    """The part of each vertebra that a mask covers."""

    BODY = "body"
    WHOLE_VERTEBRA = "whole-vertebra"
    """Including the arch and its processes."""


@dataclass(frozen=True, eq=False)
class BodyBox:
    """The bounding box of the vertebral body on a single axial slice."""

    center_ras: Array
    """(3,) in mm."""
    size_mm: tuple[float, float]
    """Left-right width and anteroposterior depth."""
    region: str | None = None
    """For example "lumbar"; None if unknown."""


@dataclass(frozen=True, eq=False, kw_only=True)
class VertebraLabels:
    """The labels of one scan. They may cover only some of the bodies in view. Unspecified fields are None."""

    names: tuple[str | None, ...]
    """The level of each body, from superior to inferior; None where it is unknown."""
    ras: Array
    """(bodies, 3) RAS centers in mm."""
    discs: Array = field(default_factory=lambda: np.zeros((0, 3)))
    """(discs, 3) RAS centers of the labeled discs in mm, in any order."""
    body_box: BodyBox | None = None
    provenance: LabelProvenance = LabelProvenance.PEOPLE
    mask_kind: MaskKind | None = None
    declared_subject: str | None = None
    """The `subject` key of a case JSON file."""
    modality: str | None = None
    """The DICOM code: "MR" or "CT"."""
    sequence: str | None = None
    """The MR sequence, for example "T2"."""
    hounsfield: bool | None = None
    """False for a CT whose values are not Hounsfield units, such as a published figure."""
    spacing_known: bool = True
    """False if the pixel spacing, and therefore every length in mm, is an estimate."""

    @property
    def digest(self) -> str:
        """A hash of the levels, the points and their provenance."""
        hundredths_of_mm = np.rint(100 * np.vstack([self.ras, self.discs])).astype(int)
        content = repr((self.names, hundredths_of_mm.tolist(), self.provenance.value))
        return hashlib.sha256(content.encode()).hexdigest()[:12]

    def find_order_error(self) -> str | None:
        """Return a message that names the first body that is not inferior to its predecessor, if there is one."""
        unordered_indices = np.flatnonzero(np.diff(self.ras[:, 2]) >= 0)
        if len(unordered_indices) == 0:
            return None
        upper_level, lower_level = self.names[unordered_indices[0] : unordered_indices[0] + 2]
        return f"{lower_level or 'a point'} does not lie below {upper_level or 'the previous point'}."

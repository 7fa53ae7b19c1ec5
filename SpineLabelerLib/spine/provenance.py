"""The origin of a result: its scan, its model and the user's corrections. It holds no patient identifier."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.anatomy import Variant


@dataclass(frozen=True, kw_only=True)
class UserCorrections:
    """The corrections that a user has applied to a result."""

    pins: Mapping[str, Point] = field(default_factory=dict, hash=False)
    """The RAS body center of each level that the user pinned."""
    variant: Variant | None = None
    """The variant that the user chose."""
    confirmed: bool = False
    """Whether the user has accepted the levels."""
    corrected: bool = False
    """Whether the user has edited, annotated or confirmed the result. If so, it is never replaced without consent."""


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The scan and software that produced a result. Unknown strings are empty, as in every result of format 1."""

    fingerprint: str = ""
    """`Volume.fingerprint` of the scan."""
    exam_digests: tuple[str, ...] = field(default=(), compare=False)
    """One-way digests of the DICOM study and frame of reference, by which a loaded result recognizes another series of
    its exam. Empty for other formats."""
    modality: str = ""
    """`Volume.modality` of the scan, or "CT" if that is unknown and the voxels are in Hounsfield units."""
    series: str = ""
    """`ScanSource.series` of the scan."""
    contrast_agent: bool = False
    """`ScanSource.contrast_agent` of the scan."""
    unenhanced: bool = False
    """`ScanSource.unenhanced` of the scan."""
    tube_voltage_kv: float | None = None
    """`ScanSource.tube_voltage_kv` of the scan."""
    spacing_known: bool = True
    """False if the scan has no pixel size, so that coordinates are in pixels instead of mm."""
    notes: tuple[str, ...] = ()
    """Messages about what the file reader selected or repaired."""
    detector: str = ""
    model: str = ""
    """A digest of the model's weights and calibration."""
    software: str = ""
    """The version of SpineLabeler."""
    corrections: UserCorrections = UserCorrections()

    @property
    def contrast_status(self) -> Literal["present", "absent", "unknown"]:
        """What the scan's header states about a contrast agent."""
        return "present" if self.contrast_agent else "absent" if self.unenhanced else "unknown"

    def replace_settings(self, source: ScanSource) -> Provenance:
        """Return a copy with the contrast status and tube voltage of `source`."""
        return replace(
            self,
            contrast_agent=source.contrast_agent,
            unenhanced=source.unenhanced,
            tube_voltage_kv=source.tube_voltage_kv,
        )

    def replace_acquisition(self, volume: Volume) -> Provenance:
        """Return a copy with the modality, series, acquisition settings and reader notes of `volume`."""
        return replace(
            self.replace_settings(volume.source),
            modality=volume.modality or ("CT" if volume.is_hounsfield else ""),
            series=volume.source.series,
            spacing_known=volume.spacing_known,
            notes=volume.notes,
        )

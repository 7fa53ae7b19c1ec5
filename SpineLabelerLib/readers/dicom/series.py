"""Split a DICOM series by contrast and plane, and rank the parts for labeling."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.spinal_extent import MIN_EXTENSION_MM
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.phases import split_phases
from SpineLabelerLib.readers.dicom.slice_stacks import SliceStack, build_slice_stacks, is_same_plane

SCAN_MODALITIES = ("MR", "CT")
MIN_STACK_SLICES = 3
"""Fewer slices may miss the midline."""
MAX_THIN_SPACING_MM, MIN_THIN_SLICES = 2.5, 21
"""A series with such spacing and slice count gives good sagittal reformats from any acquisition plane."""


class SpineCoverage(IntEnum):
    """How well a series' planes show the vertebral column. Larger is better."""

    FEW_NON_SAGITTAL = 0
    THICK_NON_SAGITTAL = 1
    """Thick axial or coronal slices."""
    FEW_SAGITTAL = 2
    THIN_NON_SAGITTAL = 3
    BEST = 4
    """A sagittal stack, or a CT in axial or thin slices."""


@dataclass(frozen=True, eq=False)
class DicomSeries:
    """The frames of one DICOM series that have one contrast and one plane."""

    stacks: tuple[SliceStack, ...]
    has_other_echoes: bool = False
    """Whether the DICOM series has other echoes or phases at the same positions."""
    phase: int = 0
    """The position among the phases of a CT series, from 1. It is 0 if the series has only one."""

    @property
    def first_frame(self) -> DicomFrame:
        return self.stacks[0].frames[0]

    @cached_property
    def frames(self) -> list[DicomFrame]:
        return [frame for stack in self.stacks for frame in stack.frames]

    @property
    def plane(self) -> str:
        return self.stacks[0].plane

    @cached_property
    def ras_bounds(self) -> Array:
        """(2, 3) minimum and maximum RAS coordinates."""
        corners = np.vstack([stack.ras_bounds for stack in self.stacks])
        return np.array([corners.min(0), corners.max(0)])

    @cached_property
    def coverage(self) -> SpineCoverage:
        if len(self.frames) < MIN_STACK_SLICES:
            return SpineCoverage.FEW_SAGITTAL if self.plane == "sagittal" else SpineCoverage.FEW_NON_SAGITTAL
        gaps = np.diff(self.stacks[0].positions_mm)
        is_thin = len(self.frames) >= MIN_THIN_SLICES and gaps.size > 0 and np.median(gaps) <= MAX_THIN_SPACING_MM
        if self.plane == "sagittal" or (self.first_frame.modality == "CT" and (is_thin or self.plane == "axial")):
            return SpineCoverage.BEST
        return SpineCoverage.THIN_NON_SAGITTAL if is_thin else SpineCoverage.THICK_NON_SAGITTAL

    @property
    def rank(self) -> tuple[object, ...]:
        """A lexicographic sort key; larger is better."""
        first = self.first_frame
        low, high = self.ras_bounds[:, 2]
        return (
            first.modality in SCAN_MODALITIES and first.has_position and first.spacing_known,
            first.contrast.shows_anatomy,
            self.coverage,
            first.contrast.rank,
            round((high - low) / MIN_EXTENSION_MM),
            len(self.frames),
            "_ND" not in first.description,  # Siemens's second copy, with no distortion correction
            int(first.series_number or 0),  # a series is repeated because the patient moved during the first
            first.description,
            -self.phase,  # the first is the least enhanced
            self.ras_bounds.tolist(),
        )

    def __str__(self) -> str:
        """Describe the series without its description, which may hold a person's name."""
        frame_count = len(self.frames)
        facts = [f"{self.plane} {self.first_frame.modality}".strip(), self.first_frame.contrast.image_type]
        facts.append(f"phase {self.phase}" if self.phase else "")
        facts.append("1 slice" if frame_count == 1 else f"{frame_count} slices")
        return f"{self.first_frame.series_number or 'without a number'} ({', '.join(filter(None, facts))})"


def split_series(frames: Sequence[DicomFrame]) -> list[DicomSeries]:
    """Split the frames of one DICOM series by contrast and plane. Philips stores all four Dixon images in one."""
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.contrast].append(frame)
    positioned_groups = [group for group in groups.values() if any(frame.has_position for frame in group)]
    parts = [part for group in positioned_groups or [list(frames)] for part in _split_by_plane_and_phase(group)]
    # One or two images beside a stack are planning images.
    parts = [part for part in parts if len(part.frames) >= MIN_STACK_SLICES] or parts
    plane_counts = Counter(part.plane for part in parts)
    return [
        replace(
            part, has_other_echoes=plane_counts[part.plane] > 1 or any(stack.duplicate_count for stack in part.stacks)
        )
        for part in parts
    ]


def _split_by_plane_and_phase(frames: Sequence[DicomFrame]) -> Iterator[DicomSeries]:
    """Yield a series for each anatomical plane and CT phase, starting with the plane of the largest stack."""
    while frames:
        stacks = build_slice_stacks(frames)
        positioned_frames = [frame for frame in frames if frame.has_position]
        in_plane = {frame: is_same_plane(frame.normal, stacks[0].normal) for frame in positioned_frames}
        # MR acquires interleaved slices in separate acquisitions, and axial blocks at several angles overlap.
        is_axial_ct = frames[0].modality == "CT" and stacks[0].plane == "axial" and positioned_frames
        phases = split_phases([frame for frame in positioned_frames if in_plane[frame]]) if is_axial_ct else []
        if sum(len(phase) >= MIN_STACK_SLICES for phase in phases) > 1:
            for number, phase in enumerate(phases, 1):
                yield DicomSeries(tuple(build_slice_stacks(phase)), phase=number)
        else:
            yield DicomSeries(tuple(stacks))
        frames = [frame for frame in positioned_frames if not in_plane[frame]]

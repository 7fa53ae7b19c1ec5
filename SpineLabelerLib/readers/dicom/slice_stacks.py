"""Group the frames of a series into stacks of parallel slices."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.system.errors import InputError

POSITION_TOLERANCE_MM = 0.05
"""Positions closer than this differ only by rounding."""
PIXEL_STEP_TOLERANCE_MM = 2e-3
"""The same, for the vector from one pixel to the next."""
COLLINEARITY_TOLERANCE_MM = 1.0
"""A slice belongs to a stack if its origin is within this distance of the stack's line: about one pixel."""
MAX_TILT_SECANT = np.sqrt(2)
"""The secant of 45 degrees between a stack's line and its normal, which exceeds any gantry tilt."""
MIN_SAME_PLANE_COSINE = 0.5
"""Stacks within 60 degrees have the same anatomical plane: axial stacks follow the discs, and L5-S1 is steep."""
MAX_STACK_COUNT = 50
"""Among parallel slices. No exam has so many stations, and each stack costs one pass over the frames."""
PLANES = ("sagittal", "coronal", "axial")


@dataclass(frozen=True, eq=False)
class SliceStack:
    """Parallel frames with collinear origins, sorted along their normal."""

    frames: tuple[DicomFrame, ...]
    duplicate_count: int = 0
    """The number of frames omitted because another echo or time point has the same position."""

    @property
    def normal(self) -> Array:
        return self.frames[0].normal

    @property
    def plane(self) -> str:
        return PLANES[int(np.abs(self.normal).argmax())]

    @cached_property
    def positions_mm(self) -> Array:
        """(frames,) position of each frame along the normal, in millimeters."""
        return np.array([frame.origin for frame in self.frames]) @ self.normal

    @cached_property
    def ras_bounds(self) -> Array:
        """(2, 3) minimum and maximum RAS coordinates."""
        rows, columns = self.frames[0].shape
        corners = list(product((0, columns), (0, rows), (-0.5, 0.5)))
        points = np.vstack(
            [transform_points(frame.pixel_to_ras, corners) for frame in (self.frames[0], self.frames[-1])]
        )
        return np.array([points.min(0), points.max(0)])


def build_slice_stacks(series: Sequence[DicomFrame]) -> list[SliceStack]:
    """Return the stacks in the main plane of `series`, largest first. Frames without a position are omitted."""
    frames = [frame for frame in series if frame.has_position] or series
    frames = [frame for frame in frames if frame.spacing_known] or frames
    if len(frames) > 1 and not frames[0].has_position:
        raise InputError("the slices have no position or orientation, so they cannot be stacked. Export them again.")
    stacks = [stack for group in _group_parallel_frames(frames) for stack in _split_into_stacks(group)]
    largest, *others = sorted(stacks, key=lambda stack: -len(stack.frames))
    return [largest, *(stack for stack in others if _is_part_of_acquisition(stack, largest))]


def _is_part_of_acquisition(stack: SliceStack, largest: SliceStack) -> bool:
    """Return False for a stack in another plane, and for a single planning image of another size."""
    is_single_frame = len(stack.frames) == 1 and len(largest.frames) > 1
    if is_single_frame and stack.frames[0].shape != largest.frames[0].shape:
        return False
    return is_same_plane(stack.normal, largest.normal)


def is_same_plane(normal: Array, other: Array) -> bool:
    """Return whether two (3,) unit normals belong to the same anatomical plane."""
    return bool(abs(normal @ other) > MIN_SAME_PLANE_COSINE)


def _group_parallel_frames(frames: Sequence[DicomFrame]) -> list[list[DicomFrame]]:
    """Group `frames` by shape, orientation and pixel size."""
    pixel_steps = np.array([frame.pixel_to_ras[:3, :2].ravel() for frame in frames])  # (frames, 6)
    clusters = np.column_stack([_cluster_values(component, PIXEL_STEP_TOLERANCE_MM) for component in pixel_steps.T])
    groups = defaultdict(list)
    for frame, cluster_indices in zip(frames, clusters.tolist(), strict=True):
        groups[frame.shape, *cluster_indices].append(frame)
    return list(groups.values())


def _cluster_values(values: Array, tolerance: float) -> Array:
    """Return a cluster index for each of the (n,) `values`. A gap wider than `tolerance` separates clusters.

    Rounding would separate two close values on either side of a rounding boundary.

    >>> _cluster_values(np.array([5.0, 0.49, 0.51]), 0.1).tolist()
    [1, 0, 0]
    """
    sorted_values = np.sort(values)
    starts = sorted_values[1:][np.diff(sorted_values) > tolerance]
    return np.searchsorted(starts, values, side="right")


def _split_into_stacks(frames: Sequence[DicomFrame]) -> list[SliceStack]:
    """Split parallel `frames` into stacks. A series that holds several stations has several."""
    normal = frames[0].normal
    remaining = sorted(_deduplicate_positions(frames), key=lambda frame: float(frame.origin @ normal))
    duplicate_count = len(frames) - len(remaining)
    stacks: list[SliceStack] = []
    while remaining:
        if len(stacks) == MAX_STACK_COUNT:
            raise InputError("the slices' positions do not lie in line, so they cannot be stacked. Export them again.")
        offsets = np.array([frame.origin for frame in remaining]) - remaining[0].origin
        is_collinear = _find_collinear_origins(offsets, normal)
        members = np.flatnonzero(is_collinear)
        # Of two slices in one plane and a fraction of a pixel apart, a stack can hold only one.
        is_new_plane = np.diff(offsets[members] @ normal, prepend=-np.inf) > POSITION_TOLERANCE_MM
        stacks.append(SliceStack(tuple(remaining[index] for index in members[is_new_plane]), duplicate_count))
        remaining = [remaining[index] for index in np.flatnonzero(~is_collinear)]
    return stacks


def _deduplicate_positions(frames: Sequence[DicomFrame]) -> list[DicomFrame]:
    """Keep one frame per position: the longest echo, which shows the spine best, then the first time point."""
    preferred = sorted(frames, key=lambda frame: (-frame.echo_time, frame.instance, frame.index))
    origins = np.array([frame.origin for frame in preferred])
    position_clusters = np.column_stack(
        [_cluster_values(coordinate, POSITION_TOLERANCE_MM) for coordinate in origins.T]
    )
    _, first_indices = np.unique(position_clusters, axis=0, return_index=True)
    return [preferred[index] for index in first_indices]


def _find_collinear_origins(offsets: Array, normal: Array) -> Array:
    """Return an (n,) mask of the largest set of origins that are collinear with the first.

    Args:
        offsets: (n, 3) origins relative to the first, in millimeters, sorted along `normal`.
        normal: (3,) unit vector.
    """
    distances = offsets @ normal
    later_indices = np.flatnonzero(distances > POSITION_TOLERANCE_MM)
    # The line is the normal unless the gantry was tilted. Then it passes through the last origin or, where other
    # stations are interleaved, through one of the next three. Each direction rises 1 mm along the normal.
    directions = [normal, *(offsets[index] / distances[index] for index in [*later_indices[:3], *later_indices[-1:]])]
    candidates = [
        np.linalg.norm(offsets - np.outer(distances, direction), axis=1) < COLLINEARITY_TOLERANCE_MM
        for direction in directions
        if np.linalg.norm(direction) < MAX_TILT_SECANT
    ]
    return max(candidates, key=np.count_nonzero)

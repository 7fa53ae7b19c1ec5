"""Split a CT series into phases: passes over the same anatomy, whose slices must not be combined into one volume."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.slice_stacks import POSITION_TOLERANCE_MM

MAX_OVERLAP_MM = 6.0
"""Consecutive acquisitions of one pass may repeat a thick slice."""
MIN_RUN_LENGTH = 5
"""If the positions reverse after fewer instances, the instance numbers are not in the order of acquisition."""


def split_phases(frames: Sequence[DicomFrame]) -> list[list[DicomFrame]]:
    """Return the `frames` of each phase, in the order of acquisition. They must belong to one series and plane.

    A sequential scan has an acquisition number for each table position, so a new number alone is not a new phase.
    """
    acquisitions = defaultdict(list)
    for frame in sorted(frames, key=lambda frame: (frame.acquisition, frame.instance, frame.index)):
        acquisitions[frame.acquisition].append(frame)
    normal = frames[0].normal
    phases: list[list[DicomFrame]] = []
    low_mm = high_mm = 0.0
    for run in (run for acquisition in acquisitions.values() for run in _split_monotonic_runs(acquisition, normal)):
        positions_mm = _compute_positions(run, normal)
        if phases and min(high_mm - positions_mm.min(), positions_mm.max() - low_mm) <= MAX_OVERLAP_MM:
            phases[-1] += run
            low_mm, high_mm = min(low_mm, positions_mm.min()), max(high_mm, positions_mm.max())
        else:
            phases.append(run)
            low_mm, high_mm = positions_mm.min(), positions_mm.max()
    return phases


def _split_monotonic_runs(frames: list[DicomFrame], normal: Array) -> list[list[DicomFrame]]:
    """Split `frames` wherever the table moves back, which separates phases that lack acquisition numbers."""
    steps_mm = np.diff(_compute_positions(frames, normal))
    direction = np.sign(np.sign(steps_mm).sum())
    bounds = [0, *(np.flatnonzero(direction * steps_mm < -POSITION_TOLERANCE_MM) + 1), len(frames)]
    if np.diff(bounds).min() < MIN_RUN_LENGTH:
        return [frames]
    return [frames[start:stop] for start, stop in pairwise(bounds)]


def _compute_positions(frames: Sequence[DicomFrame], normal: Array) -> Array:
    return np.array([frame.origin for frame in frames]) @ normal

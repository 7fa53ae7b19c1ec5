"""Label maps: arrays of small integers on a scan's grid. They are as large as the scan, and almost entirely zero."""

import math
import mmap
from collections.abc import Callable
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array


def allocate_label_map(shape: tuple[int, ...]) -> Array:
    """Return uint8 zeros that commit memory only where they are written. `np.zeros` would commit 2 MB pages."""
    return np.frombuffer(mmap.mmap(-1, math.prod(shape), access=mmap.ACCESS_COPY), np.uint8).reshape(shape)


def find_nonzero_bounds(labels: Array) -> tuple[slice, ...]:
    """Return the slices that bound the nonzero voxels of 3-D `labels`. They are empty if all voxels are zero.

    >>> labels = allocate_label_map((4, 4, 4))
    >>> labels[1, 2:, 0] = 7
    >>> labels[find_nonzero_bounds(labels)].tolist(), get_label_values(labels)
    ([[[7], [7]]], {7})
    """
    projection = labels.max(0)
    nonzero_indices = (
        np.flatnonzero(profile) for profile in (labels.max((1, 2)), projection.max(1), projection.max(0))
    )
    return tuple(slice(indices[0], indices[-1] + 1) if indices.size else slice(0) for indices in nonzero_indices)


def find_mapped_bounds(
    mask: Array, map_indices: Callable[[Array], Array], target_shape: tuple[int, ...]
) -> tuple[slice, ...] | None:
    """Return the slices of another grid that cover a 3-D `mask` plus one voxel, or None if they are empty.

    `map_indices` is the affine map from (n, 3) indices of `mask` to those of an array of `target_shape`.
    """
    bounds = find_nonzero_bounds(mask)
    if not mask[bounds].size:
        return None
    corners = map_indices(np.array(list(product(*((side.start - 1, side.stop) for side in bounds)))))
    start = np.clip(np.ceil(corners.min(0)), 0, target_shape).astype(int)
    stop = np.clip(np.floor(corners.max(0)) + 1, 0, target_shape).astype(int)
    return tuple(map(slice, start, stop)) if (stop > start).all() else None


def get_label_values(labels: Array) -> set[int]:
    """Return the nonzero values that occur in `labels`."""
    cropped = labels[find_nonzero_bounds(labels)]
    return set(np.unique(cropped[cropped > 0]).tolist())

"""Resample voxel arrays: average blocks of voxels to prevent aliasing, then interpolate between the blocks.

On one core, `interpolate_bilinear` takes 1.8 ms for 15 slices of 240 x 240. `scipy.ndimage.map_coordinates` takes 13
ms, because it recomputes the weights for each slice, and its import would add 0.16 s to every command.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import reduce
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.system.threads import apply_in_chunks

BLOCK_ROUND_UP_VOXELS = 0.3
"""A block can exceed its target size by this much. More would blur the image; less would leave more noise and more
voxels to read."""
INDEX_TOLERANCE = 1e-6
"""An index this close to an integer is treated as that integer, so that rounding errors do not add a slice."""
OBLIQUE_CHUNK_ROWS = 160
"""Output rows that are resampled together. It limits peak memory."""


@dataclass(frozen=True, eq=False)
class BlockDownsampler:
    """A region of a `[row, column, slice]` array, divided into equal blocks that each become one coarser voxel."""

    voxels: Array
    """A view of the region."""
    block_size: Array
    """(3,) size of a block, in voxels."""
    taps: list[list[int]]
    """For each axis, the indices within a block of the voxels that are averaged."""
    origin: Array
    """(3,) center of the first block, as a fractional index into the full array."""

    @classmethod
    def from_bounds(
        cls, voxels: Array, corners: Array, target_size: Array, subsample: bool = False
    ) -> BlockDownsampler:
        """Cover the bounding box of (n, 3) fractional indices `corners` with blocks of about (3,) `target_size` voxels.

        With `subsample`, each slice of a block contributes one voxel, so averaging is across slices only.
        """
        shape = np.array(voxels.shape)
        size = np.clip((target_size + BLOCK_ROUND_UP_VOXELS).astype(int), 1, shape)
        border = size * [1, 1, 0]  # in-plane interpolation needs one more block on each side
        start = np.floor(corners.min(0) + INDEX_TOLERANCE).astype(int) - border
        stop = np.ceil(corners.max(0) - INDEX_TOLERANCE).astype(int) + border + 1
        start = np.clip(start, 0, shape - size)
        stop = np.clip(stop, start + size, shape)
        taps = [_get_quartile_taps(length) for length in size]
        if subsample:
            taps[:2] = [[length // 2] for length in size[:2]]
        origin = start + [np.mean(axis_taps) for axis_taps in taps]
        return cls(voxels[tuple(map(slice, start, stop))], size, taps, origin)

    @property
    def block_counts(self) -> Array:
        """(3,) number of complete blocks along each axis. Remaining voxels are ignored."""
        return np.array(self.voxels.shape) // self.block_size

    @property
    def slice_indices(self) -> Array:
        """The center of each layer of blocks, as a fractional slice index into the full array."""
        return self.origin[2] + self.block_size[2] * np.arange(self.block_counts[2])

    def interpolate(self, rows: Array, columns: Array) -> Array:
        """Return (height, width, layers) float32 values at (height, width) fractional indices into the full array."""
        block_rows = (rows - self.origin[0]) / self.block_size[0]
        block_columns = (columns - self.origin[1]) / self.block_size[1]
        row_count, _, layer_count = self.block_counts
        pixels = np.empty((*rows.shape, layer_count), np.float32)
        is_axis_aligned = np.ptp(rows[0]) == np.ptp(columns[:, 0]) == 0

        def process_chunk(chunk: slice) -> None:
            row_range = [block_rows[chunk].min(), block_rows[chunk].max() + 1]
            top, bottom = np.clip(row_range, 0, row_count - 1).astype(int)
            means = self._compute_row_means(top, bottom + 1)
            # True of most CT. Separable interpolation gives the same values in half the time.
            if is_axis_aligned:
                pixels[chunk] = interpolate_linear(
                    interpolate_linear(means, block_columns[0], 1), block_rows[chunk, 0] - top, 0
                )
            else:
                pixels[chunk] = interpolate_bilinear(means, block_rows[chunk] - top, block_columns[chunk])

        if is_axis_aligned:
            apply_in_chunks(process_chunk, len(rows), pixels[0].size)
        else:  # oblique chunks overlap in the scan, so they are larger
            for first_row in range(0, len(rows), OBLIQUE_CHUNK_ROWS):
                process_chunk(slice(first_row, first_row + OBLIQUE_CHUNK_ROWS))
        return pixels

    def compute_means(self) -> Array:
        """Return the float32 mean of every block, with shape `block_counts`."""
        return self._compute_row_means(0, self.block_counts[0])

    def _compute_row_means(self, start: int, stop: int) -> Array:
        """Return the means of the block rows `start:stop`. Non-finite means are replaced by the minimum."""
        voxels = self.voxels[start * self.block_size[0] : stop * self.block_size[0]]
        counts = np.array(voxels.shape) // self.block_size
        complete_blocks = voxels[tuple(map(slice, counts * self.block_size))]
        means = np.empty(counts, np.float32)

        def process_chunk(chunk: slice) -> None:
            total = self._sum_taps(complete_blocks[chunk.start * self.block_size[0] : chunk.stop * self.block_size[0]])
            np.multiply(total, np.float32(1 / math.prod(map(len, self.taps))), out=means[chunk])

        apply_in_chunks(process_chunk, counts[0], counts[1] * counts[2])
        if voxels.dtype.kind == "f":
            is_finite = np.isfinite(means)
            if not is_finite.all():
                means[~is_finite] = means[is_finite].min() if is_finite.any() else 0
        return means

    def _sum_taps(self, voxels: Array) -> Array:
        """Return the sum of each block's taps. `voxels` must contain only complete blocks.

        Conversion to float is twice as fast on contiguous memory. The voxels are therefore converted in memory
        order, and the contiguous axis is reduced last.
        """
        contiguous_axis = int(np.argmin(np.where(np.array(voxels.shape) > 1, np.abs(voxels.strides), np.inf)))
        memory_order = get_memory_order_index(voxels)
        tap_slices = [
            [slice(tap, None, step) for tap in taps] for taps, step in zip(self.taps, self.block_size, strict=True)
        ]
        contiguous_taps, tap_slices[contiguous_axis] = tap_slices[contiguous_axis], [slice(None)]
        partial_sums = reduce(
            np.add, (voxels[tap_slice][memory_order].astype(np.float32) for tap_slice in product(*tap_slices))
        )[memory_order]
        return reduce(np.add, (partial_sums[(slice(None),) * contiguous_axis + (tap,)] for tap in contiguous_taps))


def get_memory_order_index(voxels: Array) -> tuple[slice, ...]:
    """Return the index that gives `voxels` positive strides, which doubles the read speed. It is its own inverse.

    >>> flipped = np.arange(3)[::-1]
    >>> flipped[get_memory_order_index(flipped)].tolist()
    [0, 1, 2]
    """
    return tuple(slice(None, None, -1 if stride < 0 else 1) for stride in voxels.strides)


def _get_quartile_taps(length: int) -> list[int]:
    """Return the indices a quarter of `length` from each end of a block.

    Two taps per axis limit the cost on fine CT.

    >>> [_get_quartile_taps(length) for length in (1, 2, 3, 4, 8)]
    [[0], [0, 1], [0, 2], [1, 2], [2, 5]]
    """
    return sorted({length // 4, length - 1 - length // 4})


def interpolate_bilinear(planes: Array, rows: Array, columns: Array) -> Array:
    """Sample every slice at the same fractional positions. Positions outside the array are clamped to its edge.

    Args:
        planes: (height, width, slices) floating-point values.
        rows, columns: Fractional indices into `planes`, with equal shapes.

    Returns:
        An array of shape (*rows.shape, slices).

    >>> planes = np.array([[0.0, 10], [20, 30]])[..., None]
    >>> interpolate_bilinear(planes, np.array([0.5, 9]), np.array([0.5, 0])).tolist()
    [[15.0], [20.0]]
    """
    height, width, depth = planes.shape
    flattened = planes.reshape(height * width, depth)
    result = np.empty((*rows.shape, depth), planes.dtype)

    def gather_pixels(row: Array, column: Array) -> Array:
        return flattened.take(row * width + column, 0)

    def process_chunk(chunk: slice) -> None:
        clamped_rows = np.clip(rows[chunk], 0, height - 1)
        clamped_columns = np.clip(columns[chunk], 0, width - 1)
        top, left = clamped_rows.astype(int), clamped_columns.astype(int)
        bottom, right = np.minimum(top + 1, height - 1), np.minimum(left + 1, width - 1)
        upper = _blend_in_place(
            gather_pixels(top, left), gather_pixels(top, right), (clamped_columns - left)[..., None]
        )
        lower = _blend_in_place(
            gather_pixels(bottom, left), gather_pixels(bottom, right), (clamped_columns - left)[..., None]
        )
        result[chunk] = _blend_in_place(upper, lower, (clamped_rows - top)[..., None])

    apply_in_chunks(process_chunk, len(rows), result[:1].size)
    return result


def interpolate_trilinear(voxels: Array, indices: Array) -> Array:
    """Sample 3-D `voxels` at a small number of (..., 3) fractional `indices`, which are clamped to the array.

    >>> interpolate_trilinear(np.arange(8).reshape(2, 2, 2), np.array([[0.5, 0.5, 0.25], [9, 0, -9]])).tolist()
    [3.25, 4.0]
    """
    max_index = np.array(voxels.shape) - 1
    positions = indices.reshape(-1, 3).clip(0, max_index)
    lower_indices = positions.astype(int)
    k, j, i = np.stack([lower_indices, np.minimum(lower_indices + 1, max_index)]).transpose(2, 0, 1)  # each (2, points)
    values = voxels[k[:, None, None], j[:, None], i].astype(np.float32)  # (2, 2, 2, points)
    for fractions in (positions - lower_indices).T:
        values = _blend_in_place(values[0], values[1], fractions)
    return values.reshape(indices.shape[:-1])


def interpolate_linear(values: Array, indices: Array, axis: int) -> Array:
    """Sample floating-point `values` at (n,) fractional `indices` along `axis`, which are clamped to the array.

    >>> interpolate_linear(np.array([[0.0, 10], [20, 30]]), np.array([0.25, 9]), 0).tolist()
    [[5.0, 15.0], [20.0, 30.0]]
    """
    max_index = values.shape[axis] - 1
    positions = indices.clip(0, max_index)
    lower_indices = positions.astype(int)
    fraction = (positions - lower_indices).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return _blend_in_place(
        values.take(lower_indices, axis), values.take(np.minimum(lower_indices + 1, max_index), axis), fraction
    )


def _blend_in_place(start: Array, end: Array, fraction: Array) -> Array:
    """Return `start + fraction * (end - start)`. Both arrays are overwritten, which avoids three temporary arrays."""
    end -= start
    end *= fraction.astype(np.float32)
    start += end
    return start

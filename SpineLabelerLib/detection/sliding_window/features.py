"""Features for the sliding-window detectors (thesis 2.3, 2.4).

Each extractor maps (..., rows, columns) float32 pixels in about [0, 1] to (..., channels, cell rows, cell columns).
The trained models depend on every constant in this module.
"""

from collections.abc import Callable

import numpy as np

from SpineLabelerLib.geometry.arrays import Array

CELL_PIXELS = 4
"""Side length of a cell."""
GRADIENT_BIN_COUNT = 12
"""Signed gradient directions, of 30 degrees each."""
HOG_GAIN, HOG_CLIP = 0.4, 0.25
"""A normalized histogram is scaled by the gain and then clipped, so that no single strong edge dominates."""
HOG_ENERGY_WEIGHT = 0.4
"""Scales the total energy channel to about the magnitude of the others."""
HOG_NOISE_ENERGY, NOISE_MAGNITUDE = 2e-4, 0.05
"""Added to the denominators of HOG and of the channel features. Higher values suppress noise and weak edges."""
LBP_RADIUS_PIXELS, LBP_MARGIN = 2, 0.03
"""Distance to a neighbor, and the intensity by which it must be brighter, so that noise sets few bits."""


def compute_hog(pixels: Array) -> Array:
    """Return 19 channels: histograms of 12 signed and 6 unsigned gradient directions, and their energy.

    Each cell is normalized by the energy of its neighborhood, for invariance to contrast.
    """
    signed = compute_oriented_gradients(pixels)
    unsigned = _merge_opposite_directions(signed)
    energy = (unsigned * unsigned).sum(-3, keepdims=True)
    cells = np.concatenate([signed, unsigned, np.float32(HOG_ENERGY_WEIGHT) * np.sqrt(energy)], -3)
    cells *= np.float32(HOG_GAIN) / np.sqrt(_compute_neighborhood_means(energy) + np.float32(HOG_NOISE_ENERGY))
    return np.minimum(cells, np.float32(HOG_CLIP), out=cells)


def compute_lbp(pixels: Array) -> Array:
    """Return 16 channels: a histogram of local binary patterns, which encode which of four neighbors are brighter."""
    padded = _pad_with_edge(pixels, LBP_RADIUS_PIXELS) - np.float32(LBP_MARGIN)
    before, center, after = (
        slice(-2 * LBP_RADIUS_PIXELS),
        slice(LBP_RADIUS_PIXELS, -LBP_RADIUS_PIXELS),
        slice(2 * LBP_RADIUS_PIXELS, None),
    )
    clockwise_from_above = ((before, center), (center, after), (after, center), (center, before))
    codes = np.zeros(pixels.shape, np.uint8)
    for bit, (rows, columns) in enumerate(clockwise_from_above):
        codes |= (padded[..., rows, columns] > pixels).astype(np.uint8) << bit
    return _compute_cell_histograms(codes.astype(np.int32), 2 ** len(clockwise_from_above))


def compute_cell_means(pixels: Array) -> Array:
    """Return one channel with each cell's mean intensity, from which Haar-like features are computed."""
    row_sums = np.sum([pixels[..., n::CELL_PIXELS, :] for n in range(CELL_PIXELS)], 0)
    means = np.mean([row_sums[..., n::CELL_PIXELS] for n in range(CELL_PIXELS)], 0) / CELL_PIXELS
    return means[..., None, :, :]


def compute_channel_features(pixels: Array) -> Array:
    """Return the 8 integral channel features: intensity, gradient magnitude, and 6 unsigned gradient directions."""
    unsigned = _merge_opposite_directions(compute_oriented_gradients(pixels))
    magnitude = unsigned.sum(-3, keepdims=True)
    contrast = _compute_neighborhood_means(magnitude) + np.float32(NOISE_MAGNITUDE)
    gradients = np.concatenate([magnitude, unsigned], -3) / contrast
    return np.concatenate([compute_cell_means(pixels), gradients], -3)


FEATURE_EXTRACTORS: dict[str, Callable[[Array], Array]] = {
    "hog": compute_hog,
    "lbp": compute_lbp,
    "haar": compute_cell_means,
    "channels": compute_channel_features,
}


def compute_integral_image(grid: Array) -> Array:
    """Return the summed-area table of the last two axes of `grid`, in which any rectangle's sum takes four lookups.

    >>> compute_integral_image(np.array([[1, 2], [3, 4]])).tolist()
    [[0.0, 0.0, 0.0], [0.0, 1.0, 3.0], [0.0, 4.0, 10.0]]
    """
    sums = np.zeros((*grid.shape[:-2], grid.shape[-2] + 1, grid.shape[-1] + 1), np.float32)
    np.cumsum(grid.cumsum(-2), -1, out=sums[..., 1:, 1:])
    return sums


def compute_oriented_gradients(pixels: Array) -> Array:
    """Return each cell's mean gradient magnitude per direction bin.

    Bins start at brighter-left, then brighter-above.
    """
    row_gradients, column_gradients = np.zeros_like(pixels), np.zeros_like(pixels)
    np.subtract(pixels[..., 2:, :], pixels[..., :-2, :], out=row_gradients[..., 1:-1, :])
    np.subtract(pixels[..., 2:], pixels[..., :-2], out=column_gradients[..., 1:-1])
    bins_from_right = np.arctan2(row_gradients, column_gradients) * np.float32(GRADIENT_BIN_COUNT / (2 * np.pi))
    bins = (bins_from_right + np.float32(GRADIENT_BIN_COUNT / 2 + 0.5)).astype(np.int32)  # from the left, and rounded
    bins[bins == GRADIENT_BIN_COUNT] = 0
    return _compute_cell_histograms(
        bins, GRADIENT_BIN_COUNT, np.sqrt(row_gradients * row_gradients + column_gradients * column_gradients)
    )


def _merge_opposite_directions(signed: Array) -> Array:
    """Sum opposite direction bins, because a disc is brighter than the bodies on T2, and darker on T1."""
    return signed[..., : GRADIENT_BIN_COUNT // 2, :, :] + signed[..., GRADIENT_BIN_COUNT // 2 :, :, :]


def _compute_cell_histograms(bins: Array, bin_count: int, weights: Array | None = None) -> Array:
    """Return the mean weight of each bin in each cell, from per-pixel int32 `bins` and `weights` (default 1)."""
    *batch, height, width = bins.shape
    image_count, rows, columns = int(np.prod(batch)), height // CELL_PIXELS, width // CELL_PIXELS
    cell_count = rows * columns
    # Compute each pixel's index in the flattened (images, bins, cells) result, for a single bincount.
    cell_of_pixel = (np.arange(height)[:, None] // CELL_PIXELS * columns + np.arange(width) // CELL_PIXELS).astype(
        np.int32
    )
    flat_indices = bins.reshape(image_count, height, width) * np.int32(cell_count) + cell_of_pixel
    flat_indices += (np.arange(image_count, dtype=np.int32) * (bin_count * cell_count))[:, None, None]
    flat_weights = None if weights is None else weights.ravel()
    sums = np.bincount(flat_indices.ravel(), flat_weights, image_count * bin_count * cell_count)
    return sums.astype(np.float32).reshape(*batch, bin_count, rows, columns) * np.float32(1 / CELL_PIXELS**2)


def _compute_neighborhood_means(cells: Array) -> Array:
    """Return the mean of each cell's 3 x 3 neighborhood.

    `scipy.ndimage.uniform_filter` is no faster (both take 0.02 ms for 70 x 60 cells), and rounds differently.
    """
    padded = _pad_with_edge(cells, 1)
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) * np.float32(1 / 9)


def _pad_with_edge(images: Array, width: int) -> Array:
    """Pad (..., rows, columns) `images` by repeating their outermost rows and columns `width` times."""
    return np.pad(images, [(0, 0)] * (images.ndim - 2) + [(width, width)] * 2, "edge")

"""The five descriptors of Graf et al. (3.4). Each maps (n, 48, 48) patches in HU to (n, d) values in [0, 1].

A model directory stores the descriptors of its examples, so changing a constant here requires a new `evd.npz`.
"""

from collections.abc import Callable

import numpy as np

from SpineLabelerLib.geometry.arrays import Array

COMPACT_BONE_WINDOW_HU = (300.0, 1000.0)
"""The paper's window."""
TISSUE_WINDOW_HU = (-200.0, 1000.0)
"""From fat to bone, because an osteoporotic or blurred body lies below the paper's window."""
THUMBNAIL_WINDOW_HU = (-200, 600)
"""Narrower, because few values are higher after averaging."""
PATCH_SIDE_PIXELS = 48
"""Divisible by the region count of every descriptor."""
REGIONS_PER_SIDE, THUMBNAIL_SIDE_PIXELS = 3, 8
HISTOGRAM_BINS, HARALICK_GRAY_LEVELS, PHOG_DIRECTIONS = 16, 8, 8
"""More bins would resolve finer differences, but leave fewer samples in each bin."""
HARALICK_CONTRAST_SCALE, HARALICK_MEAN_SCALE = 3, 4
"""Divisors that bring almost all contrast and mean values below 1, like the other Haralick features."""
HISTOGRAM_EPSILON = 1e-9
"""Prevents a logarithm of zero or a division by zero for an empty bin or a constant patch."""


def compute_histogram_descriptor(patches: Array) -> Array:
    """Return each region's HU histogram. Square roots keep the most common tissue from dominating."""
    fractions = _compute_region_histograms(_quantize(patches, HISTOGRAM_BINS), HISTOGRAM_BINS)
    return np.sqrt(fractions).reshape(len(patches), -1)


def compute_binary_descriptor(patches: Array) -> Array:
    """Return the non-bone and bone fractions of each region."""
    is_bone = (patches >= COMPACT_BONE_WINDOW_HU[0]).astype(int)
    return _compute_region_histograms(is_bone, 2).reshape(len(patches), -1)


def compute_haralick_descriptor(patches: Array) -> Array:
    """Return each region's co-occurrence energy, contrast, homogeneity, entropy and mean, along both axes."""
    gray_levels = _quantize(patches, HARALICK_GRAY_LEVELS)
    pair_count = HARALICK_GRAY_LEVELS**2
    first_level, second_level = np.divmod(np.arange(pair_count), HARALICK_GRAY_LEVELS)
    difference = np.abs(first_level - second_level)
    features = []
    for axis in (1, 2):
        pairs = HARALICK_GRAY_LEVELS * gray_levels + np.roll(gray_levels, 1, axis)
        fractions = _compute_region_histograms(pairs, pair_count)  # (n, regions, pairs)
        energy = (fractions**2).sum(-1)
        contrast = np.sqrt(fractions @ difference**2) / HARALICK_CONTRAST_SCALE
        homogeneity = fractions @ (1 / (1 + difference))
        entropy = -(fractions * np.log(fractions + HISTOGRAM_EPSILON)).sum(-1) / np.log(pair_count)
        mean = fractions @ first_level / HARALICK_MEAN_SCALE
        features += [energy, contrast, homogeneity, entropy, mean]
    return np.hstack(features).clip(0, 1)


def compute_phog_descriptor(patches: Array) -> Array:
    """Return a pyramid of gradient direction histograms, over 1, 4 and 16 regions of the patch."""
    # Suppresses lung and metal edges.
    row_gradients, column_gradients = np.gradient(patches.clip(0, COMPACT_BONE_WINDOW_HU[1]), axis=(1, 2))
    directions = (
        np.rint(np.arctan2(row_gradients, column_gradients) * (PHOG_DIRECTIONS / (2 * np.pi))).astype(int)
        % PHOG_DIRECTIONS
    )
    sixteenths = _compute_region_histograms(
        directions, PHOG_DIRECTIONS, regions_per_side=4, weights=np.hypot(row_gradients, column_gradients)
    )
    # (n, the quarter's row, the row within it, the quarter's column, the column within it, directions)
    sixteenths = sixteenths.reshape(-1, 2, 2, 2, 2, PHOG_DIRECTIONS)
    full_patch, quarters = sixteenths.sum((1, 2, 3, 4)), sixteenths.sum((2, 4))
    pyramid_levels = []
    for regions_per_side, histograms in ((1, full_patch), (2, quarters), (4, sixteenths)):
        level = histograms.reshape(len(patches), -1)
        fractions = level / (level.sum(1, keepdims=True) + HISTOGRAM_EPSILON)
        pyramid_levels.append(fractions * regions_per_side)  # finer levels have more weight
    return np.hstack(pyramid_levels).clip(0, 1)


def compute_thumbnail_descriptor(patches: Array) -> Array:
    """Return the windowed patch, downsampled by block averaging."""
    low, high = THUMBNAIL_WINDOW_HU
    intensities = (patches.clip(low, high) - low) / (high - low)
    block_size = PATCH_SIDE_PIXELS // THUMBNAIL_SIDE_PIXELS
    return (
        intensities.reshape(-1, THUMBNAIL_SIDE_PIXELS, block_size, THUMBNAIL_SIDE_PIXELS, block_size)
        .mean((2, 4))
        .reshape(len(patches), -1)
    )


DESCRIPTOR_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "histogram": compute_histogram_descriptor,
    "haralick": compute_haralick_descriptor,
    "phog": compute_phog_descriptor,
    "binary": compute_binary_descriptor,
    "thumbnail": compute_thumbnail_descriptor,
}


def _quantize(patches: Array, bin_count: int) -> Array:
    """Return each sample's index among `bin_count` equal bins that span `TISSUE_WINDOW_HU`."""
    low, high = TISSUE_WINDOW_HU
    return ((patches - low) * (bin_count / (high - low))).clip(0, bin_count - 1).astype(int)


def _compute_region_histograms(
    bins: Array, bin_count: int, regions_per_side: int = REGIONS_PER_SIDE, weights: Array | None = None
) -> Array:
    """Return (n, regions, bins) normalized histograms of the per-sample `bins`. Regions are in row-major order."""
    patch_count, region_count = len(bins), regions_per_side**2
    region_indices = np.arange(PATCH_SIDE_PIXELS) * regions_per_side // PATCH_SIDE_PIXELS
    regions = region_indices[:, None] * regions_per_side + region_indices
    # Compute each sample's index in the flattened result, for a single bincount.
    flat_indices = (np.arange(patch_count)[:, None, None] * region_count + regions) * bin_count + bins
    flat_weights = None if weights is None else weights.ravel()
    sums = np.bincount(flat_indices.ravel(), flat_weights, patch_count * region_count * bin_count)
    return sums.reshape(patch_count, region_count, bin_count) * (regions_per_side / PATCH_SIDE_PIXELS) ** 2

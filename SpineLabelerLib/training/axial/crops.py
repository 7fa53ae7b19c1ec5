"""Sample a training crop from an axial slice, and build its targets."""

import numpy as np

from SpineLabelerLib.axial import network as axial_network
from SpineLabelerLib.datasets.axial_cases import AxialCase
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.sagittal import AIR_HU
from SpineLabelerLib.training.augmentation.base import Compose
from SpineLabelerLib.training.augmentation.distributions import (
    Mixture,
    Normal,
    Uniform,
    sample_bernoulli,
    sample_factor,
)
from SpineLabelerLib.training.augmentation.spatial import RandomAspectRatio, RandomFlip, RandomRotation
from SpineLabelerLib.training.axial.appearance import AXIAL_AUGMENTATION, AxialCrop

SCALE_LOG_STD = 0.11
NEGATIVE_LOG_SCALE = (-0.3, 0.7)
"""Additional scaling of slices without a vertebra. A knee that is scaled down simulates an elbow."""
AFFINE_AUGMENTATION: Compose[Array] = Compose(
    [
        # Most patients are supine. The uniform component covers prone and lateral positions.
        RandomRotation(degrees=Mixture(0.7, Normal(0, np.degrees(0.15)), Uniform(0, 360))),
        RandomAspectRatio(log_std=0.05),
        RandomFlip(),
    ]
)

CENTER_POSTERIOR_OFFSET_PIXELS = 6
"""From the body's center, to include the vertebral arch."""
BODY_CENTER_STD_PIXELS = 15
ANY_BONE_PROBABILITY = 0.25
"""That a crop is centered on an arbitrary bone, because other bones cause most false positives."""
BONE_CANDIDATE_COUNT, MIN_BONE_HU = 200, 300
"""Of this many random pixels, the first that is this dense is selected, or else the densest."""
BONE_CENTER_STD_PIXELS = 20

CELL_CENTERS = (
    axial_network.OUTPUT_STRIDE * np.indices((axial_network.CROP_SIDE_PIXELS // axial_network.OUTPUT_STRIDE,) * 2)
    + (axial_network.OUTPUT_STRIDE - 1) / 2
)
"""(2, rows, columns): the pixel coordinates of the centers of the output grid's cells."""
ABSENT_BODY_CENTER = np.full(2, 1e4)
"""A point far outside the image, for a slice without a vertebra."""
MIN_EDGE_MARGIN_PIXELS = 8
"""A body whose center is closer to the crop's border is truncated, and is not a positive."""
PEAK_SIGMA_CELLS = 1.1
ATTRIBUTE_RADIUS_CELLS = 2.0
"""Of the cells that have the body's region and geometry as targets."""
IGNORED_RADIUS_CELLS = 8.0
"""Of the cells that are excluded from the loss around a truncated body."""
MAX_OFFSET_CELLS = 9
"""Bounds the offset targets in the cells whose weight is zero."""
DEFAULT_SIZE_WEIGHT = 0.3
"""The loss weight of the size of a body that has no box or mask, and therefore has its level's typical size."""
UNKNOWN_REGION = -1


def sample_example(axial_case: AxialCase, rng: np.random.Generator) -> dict[str, Array]:
    """Return a (1, rows, columns) `image` with its targets on the output grid.

    `heatmap` and `region` are (rows, columns), and `geometry` is (6, rows, columns) in the network's channel order.
    """
    pixels = axial_case.scan.pixels
    body_center = None if axial_case.center is None else axial_case.scan.to_pixel(axial_case.center)
    scale = sample_factor(SCALE_LOG_STD, rng)
    if body_center is None:
        scale *= np.exp(rng.uniform(*NEGATIVE_LOG_SCALE))
    crop_to_slice = scale * AFFINE_AUGMENTATION(np.eye(2), rng)
    crop_center = _sample_center(pixels, body_center, rng)
    image = axial_network.extract_rotated_crop(pixels - AIR_HU, crop_center, crop_to_slice) + AIR_HU  # Pads with air.
    slice_to_crop = np.linalg.inv(crop_to_slice)
    body_offset = (ABSENT_BODY_CENTER if body_center is None else body_center) - crop_center
    crop = AxialCrop(image=image, body_center=slice_to_crop @ body_offset + (axial_network.CROP_SIDE_PIXELS - 1) / 2)
    size_pixels = np.maximum(axial_case.size_mm, 1) / (axial_network.AXIAL_PIXEL_MM * scale)
    return {
        "image": axial_network.normalize_axial_intensities(AXIAL_AUGMENTATION(crop, rng).image)[None],
        **_build_targets(axial_case, crop.body_center, size_pixels, normalize_vectors(slice_to_crop[:, 0])),
    }


def _sample_center(pixels: Array, body_center: Array | None, rng: np.random.Generator) -> Array:
    """Return the crop's (row, column) center in the slice, near the body or near another bone."""
    if body_center is not None and not sample_bernoulli(ANY_BONE_PROBABILITY, rng):
        return rng.normal(body_center + [CENTER_POSTERIOR_OFFSET_PIXELS, 0], BODY_CENTER_STD_PIXELS)
    candidates = rng.integers(0, pixels.shape, (BONE_CANDIDATE_COUNT, 2))
    densities = np.minimum(pixels[tuple(candidates.T)], MIN_BONE_HU)
    return rng.normal(candidates[densities.argmax()], BONE_CENTER_STD_PIXELS)


def _build_targets(axial_case: AxialCase, center: Array, size_pixels: Array, posterior: Array) -> dict[str, Array]:
    """Return the targets for a body's (2,) center, width and depth, and posterior unit vector, in the crop's pixels."""
    offsets = (center[:, None, None] - CELL_CENTERS) / axial_network.OUTPUT_STRIDE
    distances = np.hypot(*offsets)
    is_complete = bool(
        ((center > MIN_EDGE_MARGIN_PIXELS) & (center < axial_network.CROP_SIDE_PIXELS - MIN_EDGE_MARGIN_PIXELS)).all()
    )
    body_mask = (distances < ATTRIBUTE_RADIUS_CELLS) & is_complete
    region = UNKNOWN_REGION if axial_case.region is None else axial_network.REGION_NAMES.index(axial_case.region)

    geometry = np.empty((6, *body_mask.shape), np.float32)
    geometry[0:2] = offsets.clip(-MAX_OFFSET_CELLS, MAX_OFFSET_CELLS)
    geometry[2:4] = np.log(size_pixels / axial_network.REFERENCE_SIZE_PIXELS)[:, None, None]
    geometry[4:6] = posterior[:, None, None]
    size_weight = DEFAULT_SIZE_WEIGHT if axial_case.from_volume and not axial_case.case.mask else 1
    # A single slice may show a prone or lateral patient, so only volumes determine the posterior direction.
    direction_weight = 1 if axial_case.from_volume else 0
    channel_weights = np.repeat([1, size_weight, direction_weight], 2)
    return {
        "heatmap": (np.exp(-0.5 * (distances / PEAK_SIGMA_CELLS) ** 2) * is_complete).astype(np.float32),
        "heatmap_weight": (is_complete | (distances > IGNORED_RADIUS_CELLS)).astype(np.float32),
        "region": np.where(body_mask, region, UNKNOWN_REGION),
        "geometry": geometry,
        "geometry_weight": (channel_weights[:, None, None] * body_mask).astype(np.float32),
    }

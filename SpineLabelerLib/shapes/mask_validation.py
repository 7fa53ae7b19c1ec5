"""Check whether a predicted body mask is valid."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, find_interior_pixels
from SpineLabelerLib.shapes.morphometry import MORPHOMETRY
from SpineLabelerLib.shapes.network import BodySegmentation
from SpineLabelerLib.shapes.network_io import CROP_GRID


@dataclass(frozen=True)
class MaskValidationParameters:
    """Limits for a valid mask. Areas are those of its largest slice, in squared level heights."""

    min_area: float = 0.12
    """Less than the most collapsed body."""
    max_area: float = 1.7
    """More than the deepest thoracic body."""
    max_uncertainty: float = 0.2
    """Upper limit for `compute_mask_uncertainty`."""
    min_main_slice_area_fraction: float = 0.7
    """The uncertainty is computed on the slices with at least this fraction of the largest area."""
    max_edge_pixels: int = 6
    """A body may touch the scan's edge with this many pixels, as a corner does. Its side is about 25 pixels long."""


MASK_VALIDATION = MaskValidationParameters()


def has_body(segmentation: BodySegmentation) -> bool:
    return bool(segmentation.body.areas.max() * CROP_GRID.pixel_size**2 > MASK_VALIDATION.min_area)


def compute_mask_uncertainty(segmentation: BodySegmentation) -> float:
    """Return the fraction of the mask that the network expects to be wrong, in the body's largest slices."""
    body = segmentation.body
    probabilities = body.probabilities[body.areas >= MASK_VALIDATION.min_main_slice_area_fraction * body.areas.max()]
    return float((probabilities * (1 - probabilities)).sum() / probabilities.sum())


def is_plausible(segmentation: BodySegmentation) -> bool:
    area = segmentation.body.areas.max() * CROP_GRID.pixel_size**2
    return bool(
        MASK_VALIDATION.min_area < area < MASK_VALIDATION.max_area
        and compute_mask_uncertainty(segmentation) < MASK_VALIDATION.max_uncertainty
    )


def is_truncated(segmentation: BodySegmentation) -> bool:
    """Return whether the body reaches the edge of the scan or of its crop."""
    return _is_touching_edge(segmentation, segmentation.crop.in_scan)


def is_overflowing_crop(segmentation: BodySegmentation) -> bool:
    """Return whether the body exceeds its crop, like a deep thoracic one with osteophytes, or is off center."""
    body, lateral_offsets = segmentation.body, segmentation.crop.lateral_offsets
    # If the slices end before the crop's half width, the limit is the scan and not the crop.
    is_limited_by_crop = np.abs(lateral_offsets[[0, -1]]) > CROP_GRID.half_width - CROP_GRID.slice_step
    overflows_laterally = is_limited_by_crop & (
        body.areas[[0, -1]] > MORPHOMETRY.max_end_slice_area_fraction * body.areas.max()
    )
    return bool(overflows_laterally.any()) or _is_touching_edge(segmentation, np.ones_like(segmentation.crop.in_scan))


def _is_touching_edge(segmentation: BodySegmentation, valid_region: Array) -> bool:
    """Return whether the body's largest slice reaches the boundary of the (rows, columns) mask `valid_region`."""
    body = segmentation.body
    at_edge = ~find_interior_pixels(valid_region) & (body.probabilities[body.areas.argmax()] > 0.5)
    return bool(np.count_nonzero(at_edge) > MASK_VALIDATION.max_edge_pixels)

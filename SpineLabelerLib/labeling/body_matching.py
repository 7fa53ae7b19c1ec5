"""Matches the bodies of two series of an exam where they overlap.

Coordinates alone cannot: if the patient has moved by a whole level, every body still lies on a body. The images are
therefore compared at each offset between the two columns. Edge orientations are compared instead of intensities, so the
series may differ in contrast.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array, compute_level_heights
from SpineLabelerLib.geometry.reformat import reformat_curved_sagittal, resample_around_centers
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.spine.column import Column


@dataclass(frozen=True)
class MatchingParameters:
    pixel_mm: float = 2.0
    """About the resolution of a localizer."""
    edge_sigma_mm: float = 2.0
    background_sigma_mm: float = 8.0
    """The scale over which edge strength is normalized, and the mean orientation is removed."""
    patch_mm: tuple[int, int, int] = (16, 36, 80)
    """A body's patch extends this far superiorly and inferiorly, anteriorly, and posteriorly: to the skin."""
    search_radius_pixels: int = 1
    """Allows for the error of the detected centers."""
    max_shift_mm: float = 110.0
    """The largest movement between two series that is considered: three lumbar levels."""
    min_pair_count: int = 2
    max_residual_levels: float = 0.5
    """How far the displacement of one pair may differ from that of the next. A missed body gives a whole level."""
    min_similarity: float = 0.35
    """In 162 simulated exams of training subjects, the true offset reached at least 0.44, even across contrasts."""
    min_margin: float = 0.1
    """The margin by which the best offset must exceed every other. In those exams, the true one led by 0.17 or more."""
    min_margin_after_movement: float = 0.15
    """The same, if the coordinates favor another offset."""


PARAMETERS = MatchingParameters()


class BodyMatch(NamedTuple):
    """Pairs of complete bodies, from superior to inferior."""

    indices: Array
    other_indices: Array
    similarity: float
    """The mean correlation of the pairs' patches."""
    shift_mm: float
    """The mean distance between paired bodies."""


def match_bodies(column: Column, frame: SagittalFrame, other: Column, other_frame: SagittalFrame) -> BodyMatch | None:
    """Return the pairs of bodies that are the same vertebra, or None unless exactly one offset fits the images."""
    matches = rank_matches(column, frame, other, other_frame)
    if not matches:
        return None
    best, *alternatives = matches
    has_moved = any(match.shift_mm < best.shift_mm for match in alternatives)
    min_margin = PARAMETERS.min_margin_after_movement if has_moved else PARAMETERS.min_margin
    if len(best.indices) < PARAMETERS.min_pair_count or best.similarity < PARAMETERS.min_similarity:
        return None
    if any(best.similarity - match.similarity < min_margin for match in alternatives):
        return None
    displacements = column.ras[best.indices] - other.ras[best.other_indices]
    residuals_mm = np.linalg.norm(np.diff(displacements @ column.axes[1:].T, axis=0), axis=1)
    max_residuals_mm = PARAMETERS.max_residual_levels * compute_level_heights(column.ras)[best.indices[1:]]
    return best if (residuals_mm <= max_residuals_mm).all() else None


def rank_matches(column: Column, frame: SagittalFrame, other: Column, other_frame: SagittalFrame) -> list[BodyMatch]:
    """Return the pairs at each offset within `max_shift_mm`, in descending order of similarity."""
    distances_mm = np.linalg.norm(column.ras[:, None] - other.ras, axis=2)
    is_candidate = (distances_mm <= PARAMETERS.max_shift_mm) & column.is_complete[:, None] & other.is_complete
    if not is_candidate.any():
        return []
    patches = _extract_patches(column, frame, margin_pixels=0)
    other_patches = _extract_patches(other, other_frame, PARAMETERS.search_radius_pixels)
    indices, other_indices = np.nonzero(is_candidate)
    matches = []
    for offset in np.unique(other_indices - indices):
        is_paired = other_indices - indices == offset
        pairs = indices[is_paired], other_indices[is_paired]
        similarity = _correlate_patches(patches[pairs[0]], other_patches[pairs[1]]).mean()
        matches.append(BodyMatch(*pairs, float(similarity), float(distances_mm[pairs].mean())))
    return sorted(matches, key=lambda match: -match.similarity)


def _extract_patches(column: Column, frame: SagittalFrame, margin_pixels: int) -> Array:
    """Return the (bodies, rows, columns) complex edge orientations around each body. NaN is outside the scan."""
    from scipy import ndimage

    pixel_mm, centers = PARAMETERS.pixel_mm, frame.from_ras(column.ras)
    half_height, anterior, posterior = (round(mm / pixel_mm) + margin_pixels for mm in PARAMETERS.patch_mm)
    margin_mm = np.array([half_height * pixel_mm, posterior * pixel_mm, 0]) + PARAMETERS.background_sigma_mm
    stack = resample_around_centers(frame, centers, pixel_mm, margin_mm)
    orientations = _compute_edge_orientations(reformat_curved_sagittal(stack, centers))
    orientations[~ndimage.binary_erosion(stack.in_scan)] = np.nan
    offsets = np.mgrid[-half_height : half_height + 1, -anterior : posterior + 1]
    coordinates = stack.to_pixels(centers).T[:, :, None, None] + offsets[:, None]
    return ndimage.map_coordinates(orientations, coordinates, order=1, cval=np.nan)


def _compute_edge_orientations(image: Array) -> Array:
    """Return the squared complex gradient of `image`, locally normalized. Squaring removes the sign of an edge."""
    from scipy import ndimage

    edge_sigma, background_sigma = (
        sigma_mm / PARAMETERS.pixel_mm for sigma_mm in (PARAMETERS.edge_sigma_mm, PARAMETERS.background_sigma_mm)
    )
    image = np.nan_to_num(image)
    row_gradient, column_gradient = (ndimage.gaussian_filter(image, edge_sigma, order) for order in ((1, 0), (0, 1)))
    orientations = (row_gradient + 1j * column_gradient) ** 2
    power = np.abs(orientations)
    orientations /= power + ndimage.gaussian_filter(power, background_sigma) + np.median(power) + EPSILON
    return orientations - ndimage.gaussian_filter(orientations, background_sigma)


def _correlate_patches(patches: Array, larger_patches: Array) -> Array:
    """Return the (pairs,) highest correlation of each of `patches` with a window of its larger counterpart."""
    windows = np.lib.stride_tricks.sliding_window_view(larger_patches, patches.shape[1:], axis=(1, 2))
    patches = patches[:, None, None]
    is_known = np.isfinite(patches) & np.isfinite(windows)
    first, second = np.where(is_known, patches, 0), np.where(is_known, windows, 0)

    def sum_products(left: Array, right: Array) -> Array:
        return (left * right.conj()).real.sum((-2, -1))

    scale = np.sqrt(sum_products(first, first) * sum_products(second, second)) + EPSILON
    return (sum_products(first, second) / scale).max((1, 2))

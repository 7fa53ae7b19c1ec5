"""Labels that skip a level, such as L1, L2, L4, L5. The levels are trusted, and the missing body is interpolated."""

from itertools import pairwise

import numpy as np

from SpineLabelerLib.datasets.labels import VertebraLabels
from SpineLabelerLib.geometry.arrays import Array, compute_segment_lengths
from SpineLabelerLib.spine.anatomy import Variant

ALL_POSSIBLE_LEVELS = Variant(thoracic=13, lumbar=6).levels
SUPERNUMERARY_LEVELS = ("T13", "L6")
VARIANT_NEIGHBORS = {("T11", "L1"), ("L4", "S1")}
"""These levels are adjacent in a spine with 11 thoracic or 4 lumbar vertebrae."""
MIN_SPACING_RATIO_FOR_BODY = 1.5
"""Relative to the spacing of adjacent bodies: midway between no body and one intact body in the gap."""
MIN_SPACING_RATIO_FOR_COLLAPSED_BODY = 1.15
"""A collapsed body is the one that labels skip most often. The example in the training set has a ratio of 1.23."""
MAX_SKIPPED_BODY_COUNT = 2
"""Over a longer gap, the spine curves too much for linear interpolation."""


def find_skipped_levels(labels: VertebraLabels) -> dict[int, list[str]]:
    """Return the levels of unlabeled bodies, keyed by the index of the labeled body superior to them."""
    return {
        upper_index: levels
        for upper_index, levels in _find_level_gaps(labels.names).items()
        if labels.names[upper_index : upper_index + 2] not in VARIANT_NEIGHBORS
        or _compute_spacing_ratio(labels, upper_index) >= MIN_SPACING_RATIO_FOR_BODY
    }


def interpolate_skipped_bodies(labels: VertebraLabels) -> tuple[tuple[str | None, ...], Array, Array]:
    """Insert the skipped bodies by linear interpolation.

    Returns:
        The n levels, their (n, 3) RAS centers in mm, and an (n,) mask of the interpolated bodies.
    """
    skipped_levels = find_skipped_levels(labels)
    levels: list[str | None] = []
    centers, is_interpolated = [], []
    for index, (level, center) in enumerate(zip(labels.names, labels.ras, strict=True)):
        gap_levels = skipped_levels.get(index, [])
        levels += [level, *gap_levels]
        is_interpolated += [False] + [True] * len(gap_levels)
        if gap_levels:
            centers += list(np.linspace(center, labels.ras[index + 1], 1 + len(gap_levels), endpoint=False))
        else:
            centers.append(center)
    return tuple(levels), np.reshape(centers, (-1, 3)), np.array(is_interpolated, bool)


def find_skipped_level_error(labels: VertebraLabels) -> str | None:
    """Return a message if the skipped bodies cannot be interpolated."""
    for upper_index, gap_levels in find_skipped_levels(labels).items():
        gap = "between {} and {}".format(*labels.names[upper_index : upper_index + 2])
        if len(gap_levels) > MAX_SKIPPED_BODY_COUNT:
            return f"the {len(gap_levels)} bodies {gap} have no label. At most {MAX_SKIPPED_BODY_COUNT} may be skipped."
        if _compute_spacing_ratio(labels, upper_index) < len(gap_levels) - 1 + MIN_SPACING_RATIO_FOR_COLLAPSED_BODY:
            return f"there is no room for {' and '.join(gap_levels)} {gap}. Check the names of these vertebrae."
    return None


def _find_level_gaps(levels: tuple[str | None, ...]) -> dict[int, list[str]]:
    """Return the regular levels missing between consecutive `levels`, keyed by the index of the upper one."""
    gaps = {}
    for upper_index, (upper_level, lower_level) in enumerate(pairwise(levels)):
        if upper_level and lower_level:
            gap_levels = ALL_POSSIBLE_LEVELS[
                ALL_POSSIBLE_LEVELS.index(upper_level) + 1 : ALL_POSSIBLE_LEVELS.index(lower_level)
            ]
            if regular_levels := [level for level in gap_levels if level not in SUPERNUMERARY_LEVELS]:
                gaps[upper_index] = regular_levels
    return gaps


def _compute_spacing_ratio(labels: VertebraLabels, upper_index: int) -> float:
    """Return the spacing below body `upper_index`, divided by the mean of the two nearest spacings without a gap.

    If every spacing has a gap, the ratio is infinite, so the levels are accepted.
    """
    spacings_mm = compute_segment_lengths(labels.ras)
    gaps = _find_level_gaps(labels.names)
    gapless_indices = [index for index in range(len(spacings_mm)) if index not in gaps]
    nearest_indices = sorted(gapless_indices, key=lambda index: abs(index - upper_index))[:2]
    return float(spacings_mm[upper_index] / spacings_mm[nearest_indices].mean()) if nearest_indices else np.inf

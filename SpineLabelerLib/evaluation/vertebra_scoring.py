"""Score whole-vertebra label maps against the ground-truth masks of CT cases."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from SpineLabelerLib.datasets.body_masks import has_whole_vertebra_mask
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.label_maps import find_nonzero_bounds
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.vertebrae.label_map import build_vertebra_map, is_ct_volume


@dataclass(frozen=True)
class WholeVertebraScore:
    """The comparison of a ground-truth vertebra with the predicted one that overlaps it most."""

    level: str
    dice: float
    """Zero for a vertebra that was not segmented."""
    surface_distance_mm: float
    """The symmetric mean distance between the centers of the surface voxels. NaN if it was not segmented."""


def score_whole_vertebrae(case: Case, model: str | os.PathLike[str] | None = None) -> Iterator[WholeVertebraScore]:
    """Yield the score of each labeled presacral vertebra; nothing unless `case` is a CT with such a mask."""
    if not (case.scan and case.mask and has_whole_vertebra_mask(case) and is_ct_volume(volume := read_scan(case.scan))):
        return
    predicted = build_vertebra_map(volume, label_spine(volume, model=model)).standardize_axes()
    ground_truth = read_scan(case.mask).standardize_axes().voxels
    for level in case.names:
        if level and level != "S1" and (expected := ground_truth == VERSE_CODES[level]).any():
            overlaps = np.bincount(predicted.voxels[expected], minlength=2)[1:]
            actual = (predicted.voxels == overlaps.argmax() + 1) & overlaps.any()
            yield WholeVertebraScore(level, *compare_masks(actual, expected, predicted.spacing[::-1]))


def summarize_vertebra_scores(scores: Sequence[WholeVertebraScore]) -> dict[str, float]:
    """Return the vertebra count, the mean and minimum Dice, and the mean surface distance in mm."""
    return {
        "vertebrae": len(scores),
        "dice": float(np.mean([score.dice for score in scores])),
        "worst_dice": min(score.dice for score in scores),
        "surface_mm": float(np.nanmean([score.surface_distance_mm for score in scores])),
    }


def compare_masks(actual: Array, expected: Array, voxel_mm: Array) -> tuple[float, float]:
    """Return the Dice coefficient and the mean surface distance in mm of two 3-D masks with (3,) `voxel_mm`."""
    if not actual.any():
        return 0.0, np.nan
    box = find_nonzero_bounds(actual | expected)
    actual, expected = actual[box], expected[box]
    first, second = (np.argwhere(mask & ~ndimage.binary_erosion(mask)) * voxel_mm for mask in (actual, expected))
    distances = np.concatenate([KDTree(first).query(second)[0], KDTree(second).query(first)[0]])
    return float(2 * (actual & expected).sum() / (actual.sum() + expected.sum())), float(distances.mean())

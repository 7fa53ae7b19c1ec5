"""Boosted trees over rectangle sums: the Viola-Jones cascade (thesis 2.5.1) and the soft cascade of ICF (2.5.2).

A *feature* is a weighted sum of a few values of a window's integral image, such as the four corners of a rectangle.
Each *node* of a tree compares a feature with a threshold. A *stump* has one node, and an ICF tree has three.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from SpineLabelerLib.detection.sliding_window.pyramid import DetectionWindow, FeatureGrid, FeaturePyramid
from SpineLabelerLib.geometry.arrays import Array


def compute_feature_values(integral_values: Array, weights: Array) -> Array:
    """Return (..., windows) features from (..., corners, windows) `integral_values` and (..., corners) `weights`."""
    return (weights[..., None, :] @ integral_values)[..., 0, :]


def compute_tree_votes(is_above: Array, leaves: Array) -> Array:
    """Return the (trees, windows) value of the leaf that each window reaches.

    Args:
        is_above: (trees, nodes, windows), whether each node's feature exceeds its threshold. The node order is the
            root, its child for False, and its child for True.
        leaves: (trees, nodes + 1) values, ordered from all False to all True.

    >>> is_above = np.array([[[0, 0, 1, 1], [0, 1, 1, 1], [1, 1, 0, 1]]], bool)
    >>> compute_tree_votes(is_above, np.array([[10, 20, 30, 40]])).tolist()
    [[10, 20, 30, 40]]
    """
    leaf_values = [leaves[:, n, None] for n in range(leaves.shape[1])]
    if is_above.shape[1] == 1:
        return _select_branch(is_above[:, 0], leaf_values[0], leaf_values[1])
    below_root = _select_branch(is_above[:, 1], leaf_values[0], leaf_values[1])
    above_root = _select_branch(is_above[:, 2], leaf_values[2], leaf_values[3])
    return _select_branch(is_above[:, 0], below_root, above_root)


def _select_branch(is_above: Array, if_below: Array, if_above: Array) -> Array:
    """Compute `np.where` arithmetically, which takes 0.02 ms instead of 0.4 ms for 16 trees and 4000 windows."""
    return if_below + is_above * (if_above - if_below)


@dataclass(frozen=True, eq=False)
class BoostedModel:
    """A cascade of boosted trees for one window."""

    corners: Array
    """(trees, nodes, corners, 3) channel, row and column of each lookup, relative to the window's first cell."""
    weights: Array
    """(trees, nodes, corners)."""
    thresholds: Array
    """(trees, nodes)."""
    leaves: Array
    """(trees, nodes + 1) votes."""
    stage_ends: Array
    """(stages,) cumulative number of trees at the end of each stage."""
    stage_thresholds: Array
    """(stages,) minimum score that passes each stage."""
    is_soft_cascade: Array
    """Whether a stage tests the cumulative score, instead of the votes of its own trees."""

    def to_arrays(self) -> dict[str, Array]:
        """Return the model's arrays under their stored keys."""
        return {
            "corners": self.corners,
            "weights": self.weights,
            "thresholds": self.thresholds,
            "leaves": self.leaves,
            "stage_ends": self.stage_ends,
            "stage_floors": self.stage_thresholds,
            "soft": self.is_soft_cascade,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "BoostedModel":
        """Build a model from the keys that `to_arrays` writes."""
        return cls(
            corners=arrays["corners"],
            weights=arrays["weights"],
            thresholds=arrays["thresholds"],
            leaves=arrays["leaves"],
            stage_ends=arrays["stage_ends"],
            stage_thresholds=arrays["stage_floors"],
            is_soft_cascade=arrays["soft"],
        )

    def scan_grid(self, grid: FeatureGrid, window: DetectionWindow) -> tuple[Array, Array, Array]:
        """Return the (n,) rows, columns and scores of the windows of `grid` that pass every stage."""
        # In the flattened integral image, a window is its start index, and a lookup is an offset from it.
        _, height, width = grid.integral_image.shape
        integral_image = grid.integral_image.ravel()
        offsets = self.corners @ [height * width, width, 1]
        starts = np.arange((height - window.shape[0]) * width - window.shape[1])
        scores = np.zeros(len(starts), np.float32)
        first_tree = 0
        for end, threshold in zip(self.stage_ends, self.stage_thresholds, strict=True):
            trees = slice(first_tree, end)
            if first_tree == 0:  # no window is rejected yet, so each lookup is contiguous
                integral_values = sliding_window_view(integral_image, len(starts))[offsets[trees]]
            else:
                integral_values = integral_image.take(offsets[trees, ..., None] + starts)
            is_above = compute_feature_values(integral_values, self.weights[trees]) > self.thresholds[trees, :, None]
            votes = compute_tree_votes(is_above, self.leaves[trees]).sum(0)
            scores += votes
            passed = (scores if self.is_soft_cascade else votes) >= threshold
            if first_tree == 0:
                passed &= starts % width < width - window.shape[1]  # the others wrap around the edge
            starts, scores, first_tree = starts[passed], scores[passed], end
            if starts.size == 0:
                break
        rows, columns = np.divmod(starts, width)
        return rows, columns, scores

    def refine(
        self, pyramid: FeaturePyramid, window: DetectionWindow, poses: Array, scores: Array
    ) -> tuple[Array, Array]:
        """Return `poses` and `scores` unchanged: unlike a part model, a cascade has no refinement step."""
        return poses, scores

"""AdaBoost over rectangle features, as a Viola-Jones cascade of stumps or as ICF's soft cascade of depth-2 trees.

Splits are searched on histograms of quantized features, which is many times faster than scikit-learn's exact trees.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from SpineLabelerLib.detection.sliding_window.boosted_cascade import (
    BoostedModel,
    compute_feature_values,
    compute_tree_votes,
)
from SpineLabelerLib.detection.sliding_window.features import compute_integral_image
from SpineLabelerLib.geometry.arrays import Array

FEATURE_POOL_SIZE, FEATURES_PER_SPLIT, BIN_COUNT = 3000, 250, 32
MAX_SAMPLES_PER_TREE = 5000
"""Windows are sampled by weight for each tree's split search."""
RANGE_SAMPLING_STRIDE, OUTLIER_DIVISOR = 7, 100
"""A feature's range is estimated on every 7th window, excluding a hundredth of them at each end."""
STUMP_NODE_COUNT, TREE_NODE_COUNT = 1, 3
"""For the cascade and for ICF."""
LEARNING_RATES = {STUMP_NODE_COUNT: 1.0, TREE_NODE_COUNT: 0.5}
"""A tree overfits more than a stump, so its rate is lower."""
MAX_SAMPLE_WEIGHT, MAX_RELATIVE_SAMPLE_WEIGHT = 0.004, 4
"""Weights are capped at the larger of this fraction and this multiple of the mean, so no wrong label dominates."""
SOFT_STAGE_ENDS = (4, 10, 20, 40, 80, 160, 320, 512)
"""In trees. The first trees reject most windows, so the early stages are short."""
SOFT_STAGE_MISS_RATE = 0.006
"""The fraction of the positives that may fall below each threshold of a soft cascade."""
MIN_STAGE_RECALL, MAX_STAGE_FALSE_POSITIVE_RATE = 0.995, 0.4
"""A stage of the cascade grows until it meets both."""
MAX_SOFT_THRESHOLD, MAX_STAGE_THRESHOLD = -1.0, -0.5
"""Held-out bodies score lower than the training ones, so the thresholds stay below zero by these margins."""
MIN_FIRST_STAGE_STUMPS, EXTRA_STUMPS_PER_STAGE = 4, 6
"""Later stages evaluate few windows, so they can be larger."""
MAX_STAGE_COUNT, MAX_STUMPS_PER_STAGE = 14, 90
MIN_NEGATIVE_COUNT = 20
"""With fewer negatives remaining, another stage would overfit."""
MAX_RECTANGLE_CELLS = 4
"""Along each side, which is nearly a body. Each additional cell halves the probability."""
EPSILON = 1e-4
"""The minimum range of a feature and the minimum weight of a leaf."""
THRESHOLD_TOLERANCE = 1e-3
"""Lets the positive that defines a threshold pass it despite rounding."""


@dataclass(frozen=True, eq=False)
class WeakLearner:
    features: Array
    """(nodes,) indices into the feature pool."""
    threshold_bins: Array
    """(nodes,): a window takes the right branch if its feature's bin is above this."""
    leaf_values: Array
    """(nodes + 1,)."""
    training_scores: Array
    """(windows,): the output for each window that it was trained on."""


class AdaBoostTrainer:
    """Trains on (windows, channels, rows, columns) `cells` with the (windows,) labels `is_positive`."""

    def __init__(self, cells: Array, is_positive: Array, use_haar: bool, rng: np.random.Generator) -> None:
        self._is_positive, self._rng = is_positive, rng
        self._corners, self._corner_weights = _sample_rectangle_features(cells.shape[1:], use_haar, rng)
        integral_images = np.ascontiguousarray(np.moveaxis(compute_integral_image(cells), 0, -1))
        self._bins = np.empty((FEATURE_POOL_SIZE, len(cells)), np.uint8)
        self._bin_edges = np.empty((FEATURE_POOL_SIZE, BIN_COUNT - 1), np.float32)
        outlier_count = len(cells) // (RANGE_SAMPLING_STRIDE * OUTLIER_DIVISOR)
        for index, (corners, weights) in enumerate(zip(self._corners, self._corner_weights, strict=True)):
            values = compute_feature_values(integral_images[tuple(corners.T)], weights)
            lower, upper = np.sort(values[::RANGE_SAMPLING_STRIDE])[[outlier_count, -1 - outlier_count]]
            bin_width = max(upper - lower, EPSILON) / BIN_COUNT
            self._bin_edges[index] = lower + bin_width * np.arange(1, BIN_COUNT)
            self._bins[index] = np.clip((values - lower) / bin_width, 0, BIN_COUNT - 1)

    def train_soft_cascade(self) -> BoostedModel:
        """Return one cumulative sum of trees, which rejects a window that falls below nearly all positives."""
        trees = list(islice(self._iter_trees(np.arange(len(self._is_positive)), TREE_NODE_COUNT), SOFT_STAGE_ENDS[-1]))
        cumulative_scores = np.cumsum([tree.training_scores[self._is_positive] for tree in trees], axis=0)
        stage_scores = cumulative_scores[np.array(SOFT_STAGE_ENDS) - 1]
        thresholds = np.minimum(np.quantile(stage_scores, SOFT_STAGE_MISS_RATE, axis=1), MAX_SOFT_THRESHOLD)
        return self._build_model(trees, list(SOFT_STAGE_ENDS), thresholds.tolist(), is_soft=True)

    def train_cascade(self) -> BoostedModel:
        """Return stages that each keep nearly all positives, and train only on the windows that reach them."""
        indices = np.arange(len(self._is_positive))
        trees: list[WeakLearner] = []
        stage_ends, thresholds = list[int](), list[float]()
        while len(stage_ends) < MAX_STAGE_COUNT and np.sum(~self._is_positive[indices]) >= MIN_NEGATIVE_COUNT:
            is_positive, scores = self._is_positive[indices], np.zeros(len(indices))
            min_stump_count = MIN_FIRST_STAGE_STUMPS + EXTRA_STUMPS_PER_STAGE * len(stage_ends)
            stumps = islice(self._iter_trees(indices, STUMP_NODE_COUNT), MAX_STUMPS_PER_STAGE)
            for stump_count, stump in enumerate(stumps, 1):
                trees.append(stump)
                scores += stump.training_scores
                threshold = np.quantile(scores[is_positive], 1 - MIN_STAGE_RECALL, method="lower") - THRESHOLD_TOLERANCE
                false_positive_rate = np.mean(scores[~is_positive] >= threshold)
                if stump_count >= min_stump_count and false_positive_rate <= MAX_STAGE_FALSE_POSITIVE_RATE:
                    break
            stage_ends.append(len(trees))
            thresholds.append(min(threshold, MAX_STAGE_THRESHOLD))
            indices = indices[scores >= thresholds[-1]]
        return self._build_model(trees, stage_ends, thresholds, is_soft=False)

    def _iter_trees(self, indices: Array, node_count: int) -> Iterator[WeakLearner]:
        """Run Gentle AdaBoost on the windows at `indices`: each leaf outputs the weighted mean of its labels."""
        is_positive = self._is_positive[indices]
        labels = np.where(is_positive, 1.0, -1.0)
        weights = np.where(is_positive, 0.5 / is_positive.sum(), 0.5 / (~is_positive).sum())
        max_weight = max(MAX_SAMPLE_WEIGHT, MAX_RELATIVE_SAMPLE_WEIGHT / len(indices))
        leaf_count = node_count + 1
        while True:
            samples = indices[self._rng.choice(len(indices), min(MAX_SAMPLES_PER_TREE, 2 * len(indices)), p=weights)]
            splits = [self._find_best_split(samples)]
            if node_count == TREE_NODE_COUNT:
                root_feature, root_bin = splits[0]
                is_right = self._bins[root_feature, samples] > root_bin
                splits += [self._find_best_split(samples[~is_right]), self._find_best_split(samples[is_right])]
            features, threshold_bins = np.array(splits).T
            decisions = self._bins[features][:, indices] > threshold_bins[:, None]
            leaf_indices = compute_tree_votes(decisions[None], np.arange(leaf_count)[None])[
                0
            ]  # Each leaf outputs its index.
            label_sums = np.bincount(leaf_indices, weights * labels, leaf_count)
            weight_sums = np.bincount(leaf_indices, weights, leaf_count)
            leaf_values = LEARNING_RATES[node_count] * label_sums / (weight_sums + EPSILON)
            yield WeakLearner(features, threshold_bins, leaf_values, leaf_values[leaf_indices])
            weights *= np.exp(-labels * leaf_values[leaf_indices])
            weights = np.minimum(weights / weights.sum(), max_weight)
            weights /= weights.sum()

    def _find_best_split(self, indices: Array) -> tuple[int, int]:
        """Return the feature and bin that split the windows at `indices` with the lowest Gini impurity."""
        features = self._rng.choice(FEATURE_POOL_SIZE, FEATURES_PER_SPLIT, replace=False)
        # One bincount gives all histograms: each feature has BIN_COUNT slots for negatives, then as many for positives.
        feature_offsets = 2 * BIN_COUNT * np.arange(FEATURES_PER_SPLIT, dtype=np.int32)[:, None]
        label_offsets = BIN_COUNT * self._is_positive[indices].astype(np.int32)
        slots = feature_offsets + label_offsets + self._bins[features].take(indices, axis=1)
        histograms = np.bincount(slots.ravel(), minlength=2 * BIN_COUNT * FEATURES_PER_SPLIT)
        cumulative = histograms.reshape(FEATURES_PER_SPLIT, 2, BIN_COUNT).cumsum(axis=-1)
        impurity = np.zeros((FEATURES_PER_SPLIT, BIN_COUNT - 1))
        for branch_counts in (cumulative[..., :-1], cumulative[..., -1:] - cumulative[..., :-1]):
            negative_counts, positive_counts = branch_counts[:, 0], branch_counts[:, 1]
            impurity += negative_counts * positive_counts / np.maximum(negative_counts + positive_counts, 1)
        feature_index, threshold_bin = divmod(int(impurity.argmin()), BIN_COUNT - 1)
        return int(features[feature_index]), threshold_bin

    def _build_model(
        self, trees: list[WeakLearner], stage_ends: list[int], thresholds: list[float], is_soft: bool
    ) -> BoostedModel:
        features = np.array([tree.features for tree in trees])
        threshold_bins = np.array([tree.threshold_bins for tree in trees])
        return BoostedModel(
            self._corners[features],
            self._corner_weights[features],
            self._bin_edges[features, threshold_bins],
            np.array([tree.leaf_values for tree in trees], np.float32),
            *map(np.array, (stage_ends, thresholds, is_soft)),
        )


def _sample_rectangle_features(shape: tuple[int, ...], use_haar: bool, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return random features: a rectangle's mean or, with `use_haar`, its difference from an adjacent rectangle's.

    Returns:
        The (features, corners, 3) channel, row and column of each lookup in an integral image of `shape`, and the
        (features, corners) weights of the lookups.
    """
    sizes = np.minimum(rng.geometric(0.5, (FEATURE_POOL_SIZE, 2)), MAX_RECTANGLE_CELLS)
    directions = np.eye(2, dtype=int)[rng.integers(2, size=FEATURE_POOL_SIZE)]
    neighbor_offsets = directions * sizes if use_haar else np.zeros_like(sizes)
    origins = rng.integers(0, np.array(shape[1:]) - sizes - neighbor_offsets + 1)
    unit_square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    corners = origins[:, None] + unit_square * sizes[:, None]
    weights = np.array([1, -1, -1, 1]) / sizes.prod(1, keepdims=True)
    if use_haar:
        corners, weights = np.hstack([corners, corners + neighbor_offsets[:, None]]), np.hstack([weights, -weights])
    channels = np.broadcast_to(rng.integers(shape[0], size=(FEATURE_POOL_SIZE, 1, 1)), (*corners.shape[:2], 1))
    return np.concatenate([channels, corners], -1), weights.astype(np.float32)

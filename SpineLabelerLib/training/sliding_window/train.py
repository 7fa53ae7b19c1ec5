"""Train `dpm`, `icf` or `cascade`, alternating between fitting and hard negative mining."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.detection.sliding_window.boosted_cascade import BoostedModel
from SpineLabelerLib.detection.sliding_window.detector import SlidingWindowDetector
from SpineLabelerLib.detection.sliding_window.dpm import PartModel
from SpineLabelerLib.detection.sliding_window.pyramid import (
    SEARCHED_LEVEL_HEIGHTS,
    SEARCHED_ROTATIONS,
    VERTEBRA_WINDOW,
    WINDOWS,
    DetectionWindow,
    suppress_non_maxima,
)
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.sliding_window.boosting import AdaBoostTrainer
from SpineLabelerLib.training.sliding_window.dataset import IGNORED, NEGATIVE, POSITIVE, LabeledSlice, perturb_poses
from SpineLabelerLib.training.sliding_window.latent_svm import train_part_model, train_rigid_model

ROUND_COUNT = 4
MAX_POSITIVE_COUNT, RANDOM_NEGATIVE_COUNT, HARD_NEGATIVES_PER_ROUND = 4500, 3000, 3000
"""For each model. Memory limits them, because every window's features are kept."""
MAX_COPIES_PER_BODY, MAX_RANDOM_NEGATIVES_PER_SLICE = 24, 100
"""More would be redundant."""
COPIES_PER_NEIGHBOR_NEGATIVE = 4
"""Each body adjacent to a landmark is a negative once for this many copies of the landmark."""
MAX_MINING_SLICE_COUNT, MAX_PLATT_SLICE_COUNT = 260, 110
"""Searching a slice is the slowest step, so it is limited in each round and for Platt scaling."""
MAX_MEAN_SEARCHES_PER_SLICE, MINING_ROTATION_COUNT = 2, 2
"""In each round, and in each search."""
MIN_HARD_NEGATIVE_DISTANCE = 0.3
"""In level heights. Closer windows are duplicates."""
LEVEL_HEIGHT_SAMPLING_EXPONENT = -2.5
"""Slices are sampled by this power of their level height, so the rare cervical ones are five times as frequent."""
DEFAULT_LEVEL_HEIGHT_MM = 30.0
"""For a slice without a spine."""
PLATT_C = 30
"""The inverse regularization strength. It matters only if the scores separate the classes completely."""
SCORE_STD_EPSILON = 1e-3


class WindowExamples:
    """The training windows of one model, at each resolution that it requires."""

    def __init__(self, window: DetectionWindow, feature_type: str, zooms: tuple[int, ...]) -> None:
        self.window, self._feature_type, self._zooms = window, feature_type, zooms
        self._chunks: list[list[Array]] = []

    def add_windows(self, labeled_slice: LabeledSlice, poses: Array, is_positive: bool) -> None:
        if len(poses):
            cells = [
                labeled_slice.image.extract_patches(self.window, poses, self._feature_type, zoom).copy()
                for zoom in self._zooms
            ]
            self._chunks.append([np.full(len(poses), is_positive), *cells])

    def concatenate_arrays(self) -> list[Array]:
        """Return the (windows,) labels, followed by the (windows, channels, rows, columns) cells at each resolution."""
        self._chunks = [[np.concatenate(arrays) for arrays in zip(*self._chunks, strict=True)]]
        return self._chunks[0]


def train_window_detector(
    method: str, cases: Sequence[Case], held_out_cases: Sequence[Case], config: TrainingConfig
) -> SlidingWindowDetector:
    """Train on `cases`, and fit the mapping from scores to probabilities on `held_out_cases`."""
    rng = np.random.default_rng(config.seed)
    feature_type = {"dpm": "hog", "icf": "channels"}.get(method, config.features)
    zooms = (1, 2) if method == "dpm" else (1,)  # The parts have twice the root's resolution.
    slices = [LabeledSlice.from_case(case, rng) for case in tqdm(cases, "preparing", mininterval=5)]
    weights = np.array(list(map(_compute_median_level_height, slices))) ** LEVEL_HEIGHT_SAMPLING_EXPONENT
    example_sets = [
        WindowExamples(window, feature_type, zooms)
        for window in WINDOWS
        if any(labeled_slice.select_targets(window).any() for labeled_slice in slices)
    ]
    for examples in example_sets:
        _add_initial_examples(examples, slices, weights, rng)
    detector = SlidingWindowDetector(feature_type, {})
    search_count = min(MAX_MINING_SLICE_COUNT, MAX_MEAN_SEARCHES_PER_SLICE * len(slices))
    for round_index in tqdm(range(config.steps or ROUND_COUNT), method):
        if round_index > 0:
            for index in rng.choice(len(slices), search_count, p=weights / weights.sum()):
                _mine_hard_negatives(detector, example_sets, slices[index], rng)
        models = {
            examples.window: _train_model(method, feature_type, examples, detector.models.get(examples.window), rng)
            for examples in example_sets
        }
        detector = SlidingWindowDetector(feature_type, models)
    cervical_first = sorted(held_out_cases, key=lambda case: ("C2" not in case.names, case.seed))
    held_out_slices = [LabeledSlice.from_case(case, rng) for case in cervical_first[:MAX_PLATT_SLICE_COUNT]]
    return replace(detector, score_calibrations=_calibrate_scores(detector, held_out_slices))


def _compute_median_level_height(labeled_slice: LabeledSlice) -> float:
    ground_truth = labeled_slice.ground_truth
    return float(np.median(ground_truth.level_heights)) if len(ground_truth.bodies) else DEFAULT_LEVEL_HEIGHT_MM


def _add_initial_examples(
    examples: WindowExamples, slices: Sequence[LabeledSlice], weights: Array, rng: np.random.Generator
) -> None:
    """Add positives, random negatives and, for a landmark, its most important negatives: the adjacent bodies."""
    window = examples.window
    target_counts = np.array([labeled_slice.select_targets(window).sum() for labeled_slice in slices])
    copy_counts = np.minimum(MAX_POSITIVE_COUNT * weights / (weights @ target_counts), MAX_COPIES_PER_BODY)
    random_count = min(MAX_RANDOM_NEGATIVES_PER_SLICE, RANDOM_NEGATIVE_COUNT // len(slices) + 1)
    for labeled_slice, copy_count in zip(slices, copy_counts, strict=True):
        # `copy_count` is fractional, so it is rounded up and the copies are subsampled.
        target_poses = labeled_slice.compute_poses(window)[labeled_slice.select_targets(window)]
        positives = target_poses.repeat(int(np.ceil(copy_count)), axis=0)
        is_kept = rng.random(len(positives)) < copy_count / np.ceil(copy_count)
        examples.add_windows(labeled_slice, perturb_poses(positives[is_kept], rng), is_positive=True)
        positions = rng.uniform(0, labeled_slice.image.shape, (random_count, 2))
        heights, rotations = (
            rng.uniform(*window.level_height_range, random_count),
            rng.choice(SEARCHED_ROTATIONS, random_count),
        )
        candidates = np.column_stack([positions, heights, rotations])
        if window is not VERTEBRA_WINDOW and len(positives):
            neighbor_copy_count = max(1, int(copy_count / COPIES_PER_NEIGHBOR_NEGATIVE))
            neighbors = _compute_neighbor_poses(labeled_slice, window).repeat(neighbor_copy_count, axis=0)
            candidates = np.vstack([candidates, perturb_poses(neighbors, rng)])
        negatives = candidates[labeled_slice.classify_poses(window, candidates) == NEGATIVE]
        examples.add_windows(labeled_slice, negatives, is_positive=False)


def _compute_neighbor_poses(labeled_slice: LabeledSlice, window: DetectionWindow) -> Array:
    """Return poses on the bodies adjacent to the landmark, with its size and within the searched rotations."""
    poses, landmark_index = labeled_slice.compute_poses(window), int(labeled_slice.select_targets(window).argmax())
    neighbors = poses[[index for index in (landmark_index - 1, landmark_index + 1) if 0 <= index < len(poses)]]
    neighbors[:, 2] = poses[landmark_index, 2]
    neighbors[:, 3] = neighbors[:, 3].clip(SEARCHED_ROTATIONS[0], SEARCHED_ROTATIONS[-1])
    return neighbors


def _mine_hard_negatives(
    detector: SlidingWindowDetector,
    example_sets: Sequence[WindowExamples],
    labeled_slice: LabeledSlice,
    rng: np.random.Generator,
) -> None:
    """Add the highest-scoring negatives. Half of the scales on many slices are more useful than all scales on few."""
    # Channel features are approximated between octaves, so skipping scales would save no time.
    heights = (
        SEARCHED_LEVEL_HEIGHTS if detector.features == "channels" else SEARCHED_LEVEL_HEIGHTS[rng.integers(2) :: 2]
    )
    rotations = rng.choice(SEARCHED_ROTATIONS, MINING_ROTATION_COUNT, replace=False)
    detections = detector.search(labeled_slice.image, heights, rotations)
    max_count = HARD_NEGATIVES_PER_ROUND // MAX_MINING_SLICE_COUNT
    for examples in example_sets:
        poses, scores = detections[examples.window]
        is_negative = labeled_slice.classify_poses(examples.window, poses) == NEGATIVE
        hard_negatives, _ = suppress_non_maxima(
            poses[is_negative], scores[is_negative], MIN_HARD_NEGATIVE_DISTANCE, max_count
        )
        examples.add_windows(labeled_slice, hard_negatives, is_positive=False)


def _train_model(
    method: str, feature_type: str, examples: WindowExamples, previous_model: object, rng: np.random.Generator
) -> PartModel | BoostedModel:
    is_positive, coarse, *fine = examples.concatenate_arrays()
    if method != "dpm":
        trainer = AdaBoostTrainer(coarse, is_positive, feature_type == "haar", rng)
        return trainer.train_soft_cascade() if method == "icf" else trainer.train_cascade()
    if isinstance(previous_model, PartModel):
        return train_part_model(coarse, fine[0], is_positive, previous_model, seed=int(rng.integers(2**31)))
    return train_rigid_model(coarse, is_positive)


def _calibrate_scores(detector: SlidingWindowDetector, slices: Sequence[LabeledSlice]) -> dict[DetectionWindow, Array]:
    """Return each model's slope and intercept from score to log odds, by Platt scaling on held-out `slices`."""
    peaks_by_slice = [
        detector.find_peaks(detector.search(labeled_slice.image))
        for labeled_slice in tqdm(slices, "scaling scores", mininterval=5)
    ]
    coefficients = {}
    for window in detector.models:
        poses_by_slice, scores_by_slice = zip(*(peaks[window] for peaks in peaks_by_slice), strict=True)
        labels = [
            labeled_slice.classify_poses(window, poses)
            for labeled_slice, poses in zip(slices, poses_by_slice, strict=True)
        ]
        coefficients[window] = _fit_platt_scaling(np.concatenate(scores_by_slice), np.concatenate(labels))
    return coefficients


def _fit_platt_scaling(scores: Array, labels: Array) -> Array:
    std = scores.std() + SCORE_STD_EPSILON if len(scores) > 1 else 1.0
    is_labeled = labels != IGNORED
    # One synthetic example of each class keeps the fit defined when there are few slices.
    inputs = np.append(scores[is_labeled], [scores.min(initial=0) - std, scores.max(initial=0) + std])
    is_positive = np.append(labels[is_labeled] == POSITIVE, [False, True])
    regression = LogisticRegression(C=PLATT_C).fit(inputs[:, None] / std, is_positive)
    return np.array([regression.coef_[0, 0] / std, regression.intercept_[0]])

"""Combine the peaks of the three sliding-window models in one slice into a single list of candidates."""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.detection.sliding_window.pyramid import ATLANTOAXIAL_WINDOW, SACRUM_WINDOW, DetectionWindow
from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.spine.anatomy import C1, LANDMARK_LEVELS, LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.candidates import MAX_DUPLICATE_DISTANCE_LEVELS, Candidates

WindowDetections = dict[DetectionWindow, tuple[Array, Array]]
"""The (n, 4) poses and (n,) scores of each window's model."""

LANDMARK_BY_WINDOW = {SACRUM_WINDOW: "S1", ATLANTOAXIAL_WINDOW: "C2"}
MIN_WINDOW_SCORE = 0.04
"""Low, because a weak detection between two confident ones is useful, and the graph search rejects the others."""
LIKELY_SCORE = 0.5
"""Scores are calibrated probabilities, so a detection above this is more likely true than false."""
LANDMARK_SCORE_BONUS = 0.5
"""If the vertebra window and a landmark window detect the same body, the landmark's score is increased by this
fraction, because its window was trained for that body's shape."""
ATLAS_PROBABILITY = 0.5
"""Probability that the body inferred above C2 is C1. The remainder is uniform over all levels, because C1 itself was
not detected."""


def build_candidates(peaks: WindowDetections, planar_stack: SagittalStack, slice_index: int) -> Candidates:
    """Return one candidate per body, from the `peaks` of slice `slice_index`, whose scores are log odds."""
    bodies = Candidates.concatenate(
        [_convert_window_peaks(window, *peaks[window], planar_stack, slice_index) for window in peaks]
    )
    bodies = _add_landmark_levels(_merge_duplicates(bodies))
    likely_c2 = bodies[bodies.landmark_probabilities[:, LANDMARK_LEVELS.index("C2")] > LIKELY_SCORE]
    return Candidates.concatenate([bodies, _infer_atlas_candidates(likely_c2)])


def _convert_window_peaks(
    window: DetectionWindow, poses: Array, log_odds: Array, planar_stack: SagittalStack, slice_index: int
) -> Candidates:
    scores = sigmoid(log_odds)
    is_kept = scores > MIN_WINDOW_SCORE
    rows, columns, level_heights, rotations = poses[is_kept].T
    centers = planar_stack.to_frame(rows, columns, np.full(len(rows), slice_index))
    bodies = Candidates.create_inferred(
        centers, level_heights * planar_stack.pixel_mm, rotations + window.sagittal_angle
    )
    if window in LANDMARK_BY_WINDOW:
        bodies.landmark_probabilities[:, LANDMARK_LEVELS.index(LANDMARK_BY_WINDOW[window])] = scores[is_kept]
    return replace(bodies, scores=scores[is_kept])


def _merge_duplicates(bodies: Candidates) -> Candidates:
    """Return the best detection of each body, with the maximum landmark probabilities of all its detections."""
    landmark_scores = bodies.landmark_probabilities.max(1, initial=0)
    bodies = bodies[np.argsort(-(bodies.scores + LANDMARK_SCORE_BONUS * landmark_scores), kind="stable")]
    is_same_body = bodies.compute_distances() < MAX_DUPLICATE_DISTANCE_LEVELS
    landmark_probabilities = np.where(is_same_body[..., None], bodies.landmark_probabilities, 0).max(1, initial=0)
    return replace(bodies, landmark_probabilities=landmark_probabilities).remove_duplicates(
        MAX_DUPLICATE_DISTANCE_LEVELS
    )


def _add_landmark_levels(bodies: Candidates) -> Candidates:
    """Set the level probabilities from the landmarks, the only levels these models know.

    The remainder stays uniform.
    """
    levels = bodies.level_probabilities * (1 - bodies.landmark_probabilities.max(1, keepdims=True, initial=0))
    levels[:, [LEVEL_INDEX[name] for name in LANDMARK_LEVELS]] += bodies.landmark_probabilities
    return replace(bodies, level_probabilities=levels)


def _infer_atlas_candidates(c2: Candidates) -> Candidates:
    """Return a C1 candidate on the dens, one level height above each C2. The atlantoaxial window contains both."""
    inferior_directions = np.column_stack([np.cos(c2.sagittal_angles), np.sin(c2.sagittal_angles), np.zeros(len(c2))])
    levels = np.full(c2.level_probabilities.shape, (1 - ATLAS_PROBABILITY) / len(LEVELS))
    levels[:, C1] += ATLAS_PROBABILITY
    centers = c2.centers - c2.level_heights[:, None] * inferior_directions
    return replace(
        c2, centers=centers, level_probabilities=levels, landmark_probabilities=np.zeros_like(c2.landmark_probabilities)
    )

"""Decide whether the inference passes over a scan agree well enough to skip the remaining ones."""

import numpy as np

from SpineLabelerLib.spine.candidates import MAX_AGREEMENT_DISTANCE_LEVELS, Candidates

MIN_CONSIDERED_SCORE, MIN_CONSENSUS_SCORE = 0.3, 0.5
"""Within the spine, a body that reaches the first score in any pass must reach the second in all passes."""
MIN_CONSENSUS_BODIES = 4
"""Fewer bodies give little redundancy, and further passes over them are cheap."""
END_TOLERANCE_LEVELS = 1.5
"""The passes may differ within this many level heights beyond the agreed bodies, where the scan's edge or the sacrum
lowers the next body's score."""
MIN_LANDMARK_PROBABILITY, MAX_NON_LANDMARK_PROBABILITY = 0.8, 0.12
"""A landmark probability between these two values is ambiguous."""


def has_consensus(bodies: Candidates, pass_count: int) -> bool:
    """Return whether all passes detect the same bodies and landmarks. `bodies` has the detections of all passes."""
    bodies = bodies[bodies.scores >= MIN_CONSIDERED_SCORE]
    is_same_body = bodies.compute_distances() < MAX_AGREEMENT_DISTANCE_LEVELS
    is_agreed = (is_same_body & (bodies.scores >= MIN_CONSENSUS_SCORE)).sum(1) >= pass_count
    if is_agreed.sum() < MIN_CONSENSUS_BODIES * pass_count:
        return False
    inferior_mm = bodies.centers[:, 0]
    levels_beyond_ends = (
        np.maximum(inferior_mm[is_agreed].min() - inferior_mm, inferior_mm - inferior_mm[is_agreed].max())
        / bodies.level_heights
    )
    if not (is_agreed | ((levels_beyond_ends > 0) & (levels_beyond_ends < END_TOLERANCE_LEVELS))).all():
        return False
    # (bodies, landmarks).
    is_unanimous_landmark = (
        is_same_body.astype(int) @ (bodies.landmark_probabilities >= MIN_LANDMARK_PROBABILITY) >= pass_count
    )
    return bool(
        is_unanimous_landmark.any()
        and (is_unanimous_landmark | (bodies.landmark_probabilities <= MAX_NON_LANDMARK_PROBABILITY)).all()
    )

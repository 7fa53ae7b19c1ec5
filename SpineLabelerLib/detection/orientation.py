"""Detect vertebrae in the patient's true orientation, even if the scan's header has the wrong one.

The vertebra network detects bodies almost equally well in a flipped scan, so their scores do not reveal a wrong
header. Their *order* does: only in the true orientation is each body's predicted level one below that of its
superior neighbor. docs/how-it-works.md explains how the thresholds were chosen.
"""

from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.detection import Detector
from SpineLabelerLib.detection.network.detector import MIN_RELIABLE_SCORE, MIN_SPINE_LENGTH_CM, NetworkDetector
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.orientations import ANTERIOR, HEADER_ORIENTATION, ORIENTATIONS, SUPERIOR
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.candidates import Candidates, Detections
from SpineLabelerLib.system.errors import InputError

NEIGHBOR_DISTANCE_RANGE_LEVELS = (0.5, 1.5)
"""Two bodies are neighbors if their distance, in level heights, is in this range."""
PROBABILITY_FLOOR = 0.01
"""Added to the probability of each order, which limits the log odds of one pair to 4.6."""
MIN_PAIR_WEIGHT = 1.0
"""Minimum number of neighbor pairs per pass, each weighted by its bodies' scores. Three confident bodies suffice."""
CONCLUSIVE_ORDER_SCORE = 3.7
"""This order score confirms an orientation. Wrong orientations reach about 3.3, and most true ones 4.3."""
MIN_OVERRIDE_ORDER_SCORE = 2.9
"""Minimum order score that overrides a header. A thoracic spine, whose levels look alike, scores little more."""
MIN_SLICE_OVERRIDE_ORDER_SCORE = 3.3
"""The same minimum for a single slice whose header says axial or coronal. The header's orientation then has no score
to exceed, and a true coronal slice can reach 3."""
MIN_LOG_ODDS_MARGIN = 0.6
"""The margin by which another orientation must exceed the header's."""
MIN_CONFIRMING_LOG_ODDS_MARGIN = 1.5
"""The margin by which the header's orientation must exceed every other to be confirmed without a conclusive order
score. On crops of three to eight vertebrae of the training scans, an inverted view led by at most 0.9."""
MIN_LENGTH_FOR_FLIP_CM = 0.5
"""If less spine is detected in an orientation, its upside-down counterpart is skipped: it would show none either."""
MAX_CANDIDATE_ORIENTATIONS, MIN_LENGTH_FRACTION = 4, 0.5
"""An inference pass runs on at most this many orientations, and only on those with this fraction of the longest
centerline."""
RAS_DIRECTION_NAMES = {1: ("right", "anterior", "superior"), -1: ("left", "posterior", "inferior")}
"""The names of the positive and negative directions of each RAS axis."""
MAX_COARSE_EXTENT_MM, COARSE_VOXEL_MM = 1000.0, 5.0
"""At most one axis may exceed both. No scanner has such a field of view, and resampling it to the networks' pixel size
would make a 1 MB file take minutes and gigabytes."""
NO_DETECTIONS = Detections(Candidates.concatenate([]))


@dataclass(frozen=True, eq=False)
class OrientedDetections:
    """A detector's output for one orientation of a scan."""

    frame: SagittalFrame
    detections: Detections
    is_direction_known: bool = True
    """False if the anatomy neither confirms nor contradicts the header about which end is superior."""


def detect_with_orientation_check(volume: Volume, detector: Detector, rescale: bool = True) -> OrientedDetections:
    """Detect in the header's orientation, unless another is clearly better. The frame's volume then has a warning.

    The sliding-window detectors always use the header's orientation, because their level predictions are too weak to
    score the order.
    """
    _require_plausible_size(volume)
    frame = SagittalFrame.from_volume(volume)
    header_result = OrientedDetections(
        frame, detector.detect(frame, rescale) if frame.has_sagittal_view else NO_DETECTIONS
    )
    result = header_result
    if (
        isinstance(detector, NetworkDetector)
        and compute_order_score(header_result.detections.bodies) < CONCLUSIVE_ORDER_SCORE
    ):
        result = _select_orientation(volume, header_result, detector, rescale)
    result.frame.require_sagittal_view()
    return result


def _require_plausible_size(volume: Volume) -> None:
    """Raise InputError if more than one axis of `volume` is both long and coarsely sampled."""
    is_long_and_coarse = (volume.extent > MAX_COARSE_EXTENT_MM) & (volume.spacing > COARSE_VOXEL_MM)
    if volume.spacing_known and is_long_and_coarse.sum() > 1:
        raise InputError(
            f"The voxel size {volume.spacing.round(1).tolist()} mm cannot be correct: it makes the scan longer than "
            f"{MAX_COARSE_EXTENT_MM:.0f} mm along more than one axis."
        )


def compute_order_score(bodies: Candidates) -> float:
    """Return the mean log odds that a body's level is one below, rather than one above, that of its superior neighbor.

    Only neighbors from the same inference pass are paired.
    """
    bodies = bodies[bodies.scores >= MIN_RELIABLE_SCORE]
    inferior_mm, distances = bodies.centers[:, 0], bodies.compute_distances()
    # The matrices are indexed (superior body, inferior body).
    are_neighbors = (
        (distances > NEIGHBOR_DISTANCE_RANGE_LEVELS[0])
        & (distances < NEIGHBOR_DISTANCE_RANGE_LEVELS[1])
        & (inferior_mm[:, None] < inferior_mm)
    )
    weights = (
        np.outer(bodies.scores, bodies.scores) * are_neighbors * (bodies.slice_indices[:, None] == bodies.slice_indices)
    )
    pass_count = bodies.slice_indices.max(initial=0) + 1
    if weights.sum() < MIN_PAIR_WEIGHT * pass_count:
        return 0.0
    successor_probabilities = (
        bodies.level_probabilities[:, :-1] @ bodies.level_probabilities[:, 1:].T + PROBABILITY_FLOOR
    )
    return float(np.average(np.log(successor_probabilities / successor_probabilities.T), weights=weights))


def _select_orientation(
    volume: Volume, header_result: OrientedDetections, detector: NetworkDetector, rescale: bool
) -> OrientedDetections:
    """Return the detections in an orientation that is clearly better than the header's, or else `header_result`.

    It estimates the spine length in all orientations, runs one pass on the best few, and full detection on the best.
    """
    lengths_cm = _estimate_spine_lengths(volume, detector)
    candidate_indices = [index for index in np.argsort(-lengths_cm)[:MAX_CANDIDATE_ORIENTATIONS] if index != 0]
    candidate_indices = [
        index
        for index in candidate_indices
        if lengths_cm[index] >= max(MIN_SPINE_LENGTH_CM, MIN_LENGTH_FRACTION * lengths_cm.max())
    ]

    # The detected centerline is also shorter in a wrong orientation.
    length_log_odds = np.log1p(lengths_cm)
    header_order_score = compute_order_score(header_result.detections.bodies)
    header_log_odds = header_order_score + length_log_odds[0]
    frames = {index: SagittalFrame.from_volume(volume, ORIENTATIONS[index]) for index in candidate_indices}
    candidate_log_odds = {
        index: compute_order_score(detector.run_single_pass(frames[index])) + length_log_odds[index]
        for index in candidate_indices
    }
    header_margin = header_log_odds - max(candidate_log_odds.values(), default=-np.inf)
    is_confirmed = header_order_score >= MIN_OVERRIDE_ORDER_SCORE and header_margin >= MIN_CONFIRMING_LOG_ODDS_MARGIN
    header_result = replace(header_result, is_direction_known=bool(is_confirmed))
    if header_margin >= 0:
        return header_result

    best_index = max(candidate_indices, key=candidate_log_odds.__getitem__)
    frame = frames[best_index]
    detections = detector.detect(frame, rescale)
    order_score = compute_order_score(detections.bodies)
    min_order_score = (
        MIN_OVERRIDE_ORDER_SCORE if header_result.frame.has_sagittal_view else MIN_SLICE_OVERRIDE_ORDER_SCORE
    )
    if (
        order_score < min_order_score
        or order_score + length_log_odds[best_index] < header_log_odds + MIN_LOG_ODDS_MARGIN
    ):
        return header_result
    volume_with_warning = replace(frame.volume, doubts=(_format_orientation_warning(frame.orientation), *volume.doubts))
    return OrientedDetections(replace(frame, volume=volume_with_warning), detections)


def _estimate_spine_lengths(volume: Volume, detector: NetworkDetector) -> Array:
    """Return the (24,) centimeters of spine in each of `ORIENTATIONS`. Half are skipped in a scan without a spine."""
    lengths_cm = np.zeros(len(ORIENTATIONS))
    first_index_by_axes: dict[tuple[float, ...], int] = {}
    for index, orientation in enumerate(ORIENTATIONS):
        frame = SagittalFrame.from_volume(volume, orientation)
        unsigned_axes = (*orientation[ANTERIOR], *np.abs(orientation[SUPERIOR]))
        counterpart_index = first_index_by_axes.setdefault(unsigned_axes, index)
        if frame.has_sagittal_view and (
            counterpart_index == index or lengths_cm[counterpart_index] >= MIN_LENGTH_FOR_FLIP_CM
        ):
            lengths_cm[index] = detector.estimate_spine_length(frame)
    return lengths_cm


def _format_orientation_warning(orientation: Array) -> str:
    """Return the warning for a scan whose patient lies in `orientation` instead of the header's."""

    def get_direction_name(direction: Array) -> str:
        return RAS_DIRECTION_NAMES[int(direction.sum())][int(np.abs(direction).argmax())]

    parts = (("head", SUPERIOR), ("front", ANTERIOR))
    mismatches = [
        f"the {part} lies towards the file's {get_direction_name(orientation[axis])}"
        for part, axis in parts
        if not np.array_equal(orientation[axis], HEADER_ORIENTATION[axis])
    ]
    return (
        f"The scan's orientation looks wrong: {' and '.join(mismatches)}. "
        "The names follow the anatomy, but left and right may be swapped. "
        "Check the names and confirm them, or convert the scan again."
    )

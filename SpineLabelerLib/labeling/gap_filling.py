"""Gap filling, or structure repair (thesis 3.5): infers candidates where the detections leave space for them."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.spine_model import MAX_EDGE_LENGTH_LEVELS, MIN_EDGE_LENGTH_LEVELS
from SpineLabelerLib.spine.candidates import Candidates


@dataclass(frozen=True)
class GapFillingParameters:
    min_endpoint_score: float = 0.25
    """Minimum score of the bodies at both ends of a gap. A candidate with a lower score does not close a gap."""
    max_misalignment_degrees: float = 35
    """Maximum angle between the mean axis of two bodies and the line between them. A larger angle follows sharper
    curves, but also connects more detections beside the spine."""
    min_gap_levels: float = 0.95 * MAX_EDGE_LENGTH_LEVELS
    """Slightly below the longest edge, so that the graph can choose either interpretation of a borderline gap."""
    max_gap_levels: float = 3.5
    """At most two bodies are inserted. From this length, rounding would require three."""
    curve_fit_radius_levels: float = 2.5
    """The curve through a gap is also fitted to the bodies within this distance of its ends: two on each side."""
    max_polynomial_degree: int = 3
    """Cubic, as in the thesis. One cubic cannot follow an entire spine, so each gap has its own."""
    max_chord_offset_levels: float = 0.3
    """Limits an inferred body's distance from the chord, since a curve through few points can oscillate."""


PARAMETERS = GapFillingParameters()


def fill_gaps(candidates: Candidates) -> Candidates:
    """Return `candidates`, followed by inferred candidates in each gap. Their score is zero, so any detection wins."""
    endpoints = candidates[candidates.scores >= PARAMETERS.min_endpoint_score]
    if len(endpoints) < 2:
        return candidates
    distances = _compute_successor_distances(endpoints)
    parts = [candidates]
    for upper, lower in enumerate(distances.argmin(1)):
        gap_length = distances[upper, lower]
        if PARAMETERS.min_gap_levels < gap_length < PARAMETERS.max_gap_levels:
            indices_above = np.flatnonzero(distances[:, upper] < PARAMETERS.curve_fit_radius_levels)
            indices_below = np.flatnonzero(distances[lower] < PARAMETERS.curve_fit_radius_levels)
            curve_points = endpoints.centers[[upper, lower, *indices_above, *indices_below]]
            parts.append(_interpolate_bodies(endpoints[[upper, lower]], max(1, round(gap_length) - 1), curve_points))
    return Candidates.concatenate(parts)


def _compute_successor_distances(bodies: Candidates) -> Array:
    """Return the (upper, lower) distances in level heights.

    A distance is infinite unless the lower body is inferior to the upper one, aligned with it and not overlapping it.
    """
    inferior, posterior, _ = bodies.centers.T
    edge_angles = np.arctan2(posterior - posterior[:, None], inferior - inferior[:, None])
    mean_body_angles = (bodies.sagittal_angles[:, None] + bodies.sagittal_angles) / 2
    is_aligned = np.abs(edge_angles - mean_body_angles) < np.radians(PARAMETERS.max_misalignment_degrees)
    distances = bodies.compute_distances()
    return np.where(is_aligned & (distances > MIN_EDGE_LENGTH_LEVELS), distances, np.inf)


def _interpolate_bodies(pair: Candidates, body_count: int, curve_points: Array) -> Candidates:
    """Return `body_count` evenly spaced candidates between the two of `pair`.

    They lie on a curve fitted to the (n, 3) `curve_points`, whose first two rows are the centers of `pair`.
    """
    fractions = np.arange(1, body_count + 1) / (body_count + 1)

    def interpolate(values: Array) -> Array:
        return values[0] + np.multiply.outer(fractions, values[1] - values[0])

    centers = interpolate(pair.centers)
    centers[:, 1] += _compute_chord_offsets(curve_points, centers[:, 0], float(pair.level_heights.mean()))
    return Candidates.create_inferred(centers, interpolate(pair.level_heights), interpolate(pair.sagittal_angles))


def _compute_chord_offsets(curve_points: Array, inferior_positions: Array, level_height_mm: float) -> Array:
    """Return the fitted curve's posterior offset in mm from the chord of its first two points, at each position."""
    # One residual degree of freedom makes the fit smooth the points.
    degree = int(np.clip(len(curve_points) - 2, 1, PARAMETERS.max_polynomial_degree))
    # Centering on the gap and scaling by the level height keeps the Vandermonde matrices well conditioned.
    fit_matrix, query_matrix = (
        np.vander((positions - inferior_positions.mean()) / level_height_mm, degree + 1)
        for positions in (curve_points[:, 0], inferior_positions)
    )
    coefficients = np.linalg.lstsq(fit_matrix, curve_points[:, 1])[0]
    chord = np.interp(inferior_positions, curve_points[:2, 0], (fit_matrix @ coefficients)[:2])
    max_offset_mm = PARAMETERS.max_chord_offset_levels * level_height_mm
    return np.clip(query_matrix @ coefficients - chord, -max_offset_mm, max_offset_mm)

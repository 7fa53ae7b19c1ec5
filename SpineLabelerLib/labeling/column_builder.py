"""Builds the vertebral column from a detector's candidates, with calibrated evidence for each level."""

from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.labeling import image_quality
from SpineLabelerLib.labeling.gap_filling import fill_gaps
from SpineLabelerLib.labeling.graph import CandidateGraph
from SpineLabelerLib.labeling.merging import merge_candidates
from SpineLabelerLib.labeling.spine_model import SpineModel, compute_edge_features
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.candidates import Calibration, Candidates, Detections, Stages
from SpineLabelerLib.spine.column import Column


@dataclass(frozen=True)
class ColumnParameters:
    min_boundary_margin_levels: float = 0.24
    """A body is truncated if its center is closer to the scan boundary than this many level heights."""
    padding_probe_offset_mm: float = 1.5
    """The distance beyond that margin at which to test for blank padding, which is a boundary in some files."""
    level_probability_floor: float = 0.002
    """Added to the level probabilities, so that one confident error cannot outweigh the rest of the column."""
    landmark_probability_floor: float = 0.02
    """The same for the landmark probabilities."""
    appearance_scale: float = 2.5
    """Chosen so that the appearance term of a lumbar scan's six bodies has a weight of about one."""
    effective_body_count_range: tuple[int, int] = (4, 10)
    """Adjacent bodies are classified from the same pixels and have correlated errors, so the appearance term is
    divided by the square root of the body count, clipped to this range."""


PARAMETERS = ColumnParameters()


def build_column(
    detections: Detections, frame: SagittalFrame, model: SpineModel, calibration: Calibration, stages: Stages
) -> Column:
    """Build the column in RAS, with everything that level assignment needs. It is empty if no spine is detected."""
    bodies, rejected = select_bodies(detections.bodies, model, stages)
    is_complete = _find_complete_bodies(bodies, frame)
    if np.square(bodies.scores[is_complete]).sum() < calibration.min_spine_score:
        return replace(
            Column.create_empty(),
            quality_warnings=detections.quality_warnings,
            acquisition_warnings=frame.volume.doubts,
        )
    quality_warnings = (
        *detections.quality_warnings,
        *image_quality.check_detection_scores(bodies[is_complete], calibration.min_mean_score),
        *image_quality.check_slice_thickness(bodies, frame.volume.spacing[2]),
        *image_quality.check_noise(bodies, frame),
        *image_quality.check_continuity(bodies, rejected),
    )
    return Column(
        ras=frame.to_ras(bodies.centers),
        evidence=np.tensordot(calibration.weights, compute_evidence_terms(bodies, model), 1),
        landmark_probabilities=bodies.landmark_probabilities,
        scores=bodies.scores,
        is_complete=is_complete,
        discs=frame.to_ras(detections.discs),
        min_sacral_confidence=calibration.min_sacral_confidence,
        quality_warnings=quality_warnings,
        acquisition_warnings=frame.volume.doubts,
        axes=frame.orientation,
        field_of_view=_compute_field_of_view(frame),
    )


def select_bodies(candidates: Candidates, model: SpineModel, stages: Stages) -> tuple[Candidates, Candidates]:
    """Return the bodies of the spine from superior to inferior, and the rejected candidates."""
    candidates = merge_candidates(candidates, model) if stages.merging else candidates[candidates.slice_indices == 0]
    if stages.repair:
        candidates = fill_gaps(candidates)
    graph = CandidateGraph(candidates, model)
    path = graph.find_stable_path() if stages.regression else graph.find_shortest_path()
    return candidates[path.nodes], candidates[np.setdiff1d(np.arange(len(candidates)), path.nodes)]


def compute_evidence_terms(bodies: Candidates, model: SpineModel) -> Array:
    """Return the (4, bodies, levels) log likelihood terms, in the order of `Calibration.weights`.

    Each term is zero at the body's most probable level.
    """
    terms = np.stack(
        [
            _compute_appearance_term(bodies),
            _compute_landmark_term(bodies),
            _compute_geometry_term(bodies, model),
            _compute_upper_sacrum_term(bodies),
        ]
    )
    return terms - terms.max(-1, keepdims=True)


def _compute_appearance_term(bodies: Candidates) -> Array:
    """Return the evidence from each body's predicted level probabilities."""
    effective_count = np.clip(len(bodies), *PARAMETERS.effective_body_count_range)
    log_probabilities = np.log(bodies.level_probabilities + PARAMETERS.level_probability_floor)
    return log_probabilities * PARAMETERS.appearance_scale / np.sqrt(effective_count)


def _compute_landmark_term(bodies: Candidates) -> Array:
    """Return the evidence from each body's resemblance to C2, T1 and S1. It is zero for an inferred body."""
    floor = PARAMETERS.landmark_probability_floor
    log_odds = np.log(bodies.landmark_probabilities + floor) - np.log(1 + floor - bodies.landmark_probabilities)
    # Ribs are not visible on MR or in a single slice, so an undetected first rib is no evidence against T1.
    log_odds[:, LANDMARK_LEVELS.index("T1")] -= np.log(floor / (1 + floor))
    log_odds[bodies.scores == 0] = 0
    term = np.zeros((len(bodies), len(LEVELS)))
    term[:, [LEVEL_INDEX[level] for level in LANDMARK_LEVELS]] = log_odds
    return term


def _compute_geometry_term(bodies: Candidates, model: SpineModel) -> Array:
    """Return the evidence from the edge below each body. The last body has no edge, and S2 uses the model of S1."""
    costs = model.compute_costs(compute_edge_features(bodies[:-1], bodies[1:]))  # (levels - 1, edges)
    term = np.zeros((len(bodies), len(LEVELS)))
    term[:-1] = -np.vstack([costs, costs[-1:]]).T
    return term


def _compute_upper_sacrum_term(bodies: Candidates) -> Array:
    """Favor S2 for a body that partly resembles S1, since radiologists mostly call the upper of two such bodies S1."""
    s1_probabilities = bodies.landmark_probabilities[:, LANDMARK_LEVELS.index("S1")]
    term = np.zeros((len(bodies), len(LEVELS)))
    term[:, LEVEL_INDEX["S2"]] = 4 * s1_probabilities * (1 - s1_probabilities)  # 1 at probability 0.5; 0 at 0 and 1
    return term


def _compute_field_of_view(frame: SagittalFrame) -> Array:
    """Return `Column.field_of_view`: (3, 3) RAS corners of the middle sagittal slice."""
    row_count, column_count, slice_count = frame.volume.voxels.shape
    corners = np.array([[0, 0, 0], [0, 0, row_count], [0, column_count, 0]]) + [slice_count / 2, 0, 0]
    return frame.volume.to_ras(corners - 0.5)


def _find_complete_bodies(bodies: Candidates, frame: SagittalFrame) -> Array:
    """Return a (bodies,) mask that is False for the truncated bodies at both ends. The True entries are contiguous."""
    min_margins_mm = PARAMETERS.min_boundary_margin_levels * bodies.level_heights
    is_complete = frame.compute_edge_distances(bodies.centers) >= min_margins_mm
    if len(bodies) == 0:
        return is_complete
    for end_index, direction in ((0, -1), (-1, 1)):
        inferior_offset_mm = direction * (min_margins_mm[end_index] + PARAMETERS.padding_probe_offset_mm)
        if frame.is_padding(bodies.centers[end_index] + [inferior_offset_mm, 0, 0]):
            is_complete[end_index] = False
    from_first_complete = np.logical_or.accumulate(is_complete)
    until_last_complete = np.logical_or.accumulate(is_complete[::-1])[::-1]
    return from_first_complete & until_last_complete

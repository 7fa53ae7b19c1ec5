"""Multi-sagittal merging (thesis 3.6): combines the candidates of several slices into one set."""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.graph import CandidateGraph
from SpineLabelerLib.labeling.spine_model import SpineModel
from SpineLabelerLib.spine.candidates import MAX_AGREEMENT_DISTANCE_LEVELS, MAX_DUPLICATE_DISTANCE_LEVELS, Candidates


@dataclass(frozen=True)
class MergingParameters:
    max_consensus_distance_levels: float = 1.2
    """Candidates this close to a consensus body are kept. It includes the next body, so the final path can grow."""
    min_isolated_score: float = 0.3
    """Candidates above this score are kept at any position, so that gap filling can connect them."""
    mean_score_weight: float = 2
    """The weight of a body's mean score over all slices, relative to its maximum score. A higher weight drops more
    false positives of a single slice, and more real bodies that scoliosis moves out of the other slices."""


PARAMETERS = MergingParameters()


def merge_candidates(candidates: Candidates, model: SpineModel) -> Candidates:
    """Return one candidate for each body near the consensus of all slices.

    A path is found in each slice and in all slices together, and the paths vote on the position of each level. The
    thesis then keeps one detection per body. Averaging the detections gives better centers and more stable evidence.
    """
    slice_indices = np.unique(candidates.slice_indices)
    if len(slice_indices) < 2:
        return candidates
    subsets = [np.flatnonzero(candidates.slice_indices == slice_index) for slice_index in slice_indices]
    distances = candidates.compute_distances()
    consensus_indices = _find_consensus(candidates, [*subsets, np.arange(len(candidates))], distances, model)
    is_near_consensus = distances[consensus_indices].min(0) < PARAMETERS.max_consensus_distance_levels
    is_kept = is_near_consensus | (candidates.scores > PARAMETERS.min_isolated_score)
    return fuse_duplicates(candidates[is_kept], len(slice_indices))


def _find_consensus(candidates: Candidates, subsets: list[Array], distances: Array, model: SpineModel) -> list[int]:
    """Return the index of the candidate with the most votes for each layer that any subset's path uses.

    Args:
        subsets: Arrays of candidate indices. The shortest path of each subset has one vote per layer.
        distances: The (n, n) distances between the candidates in level heights.
    """
    paths = [CandidateGraph(candidates[subset], model).find_shortest_path() for subset in subsets]
    nodes = np.concatenate([subset[path.nodes] for subset, path in zip(subsets, paths, strict=True)])
    layers = np.concatenate([path.layers for path in paths])
    consensus_indices = []
    for layer in np.unique(layers):
        indices = nodes[layers == layer]
        votes = (distances[np.ix_(indices, indices)] < MAX_AGREEMENT_DISTANCE_LEVELS).sum(1)
        consensus_indices.append(indices[(votes + candidates.scores[indices]).argmax()])  # scores below 1 break ties
    return consensus_indices


def fuse_duplicates(candidates: Candidates, slice_count: int) -> Candidates:
    """Average the detections of each body, weighted by score. The score drops for each slice that missed the body."""
    distances = candidates.compute_distances()
    support = candidates.scores + np.dot(distances < MAX_AGREEMENT_DISTANCE_LEVELS, candidates.scores)
    is_unassigned = np.ones(len(candidates), bool)
    cluster_weights, scores = [], []
    for seed_index in np.argsort(-support, kind="stable"):
        if not is_unassigned[seed_index]:
            continue
        is_member = is_unassigned & (distances[seed_index] < MAX_DUPLICATE_DISTANCE_LEVELS)
        is_unassigned &= ~is_member
        member_scores = np.where(is_member, candidates.scores, 0)
        cluster_weights.append(member_scores / member_scores.sum())
        scores.append(_fuse_scores(candidates.scores[is_member], candidates.slice_indices[is_member], slice_count))
    weights = np.array(cluster_weights)  # (bodies, candidates)
    return Candidates(
        centers=weights @ candidates.centers,
        level_heights=weights @ candidates.level_heights,
        sagittal_angles=weights @ candidates.sagittal_angles,
        scores=np.array(scores),
        level_probabilities=weights @ candidates.level_probabilities,
        landmark_probabilities=weights @ candidates.landmark_probabilities,
        slice_indices=np.zeros(len(weights), int),
    )


def _fuse_scores(scores: Array, slice_indices: Array, slice_count: int) -> float:
    """Return one body's score from those of its detections. A slice without a detection contributes zero.

    >>> round(_fuse_scores(np.array([0.9]), np.array([0]), slice_count=3), 3)
    0.5
    """
    mean_score = sum(scores[slice_indices == index].max() for index in np.unique(slice_indices)) / slice_count
    return float(scores.max() + PARAMETERS.mean_score_weight * mean_score) / (1 + PARAMETERS.mean_score_weight)

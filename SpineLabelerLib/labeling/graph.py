"""The pictorial-structure graph (thesis 3.7) and the regression check (3.8).

The graph has a layer for each level, and each layer has a node for each candidate. The thesis adds a cost for each
omitted level to the edge into the end node. Here that amount is subtracted for each included body instead, which gives
the same path and lets it start in any layer. Costs are natural logarithms, and a well-detected body's is negative.
"""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.spine_model import (
    MAX_EDGE_LENGTH_LEVELS,
    MIN_EDGE_LENGTH_LEVELS,
    SpineModel,
    compute_edge_features,
)
from SpineLabelerLib.spine.anatomy import C2, L1, L5, LEVELS
from SpineLabelerLib.spine.candidates import MAX_AGREEMENT_DISTANCE_LEVELS, Candidates

OPTIONAL_LAYER = L1
"""The layer for the supernumerary vertebra that some spines have above L1. A path may skip it."""
LAYER_LEVELS = np.insert(np.arange(len(LEVELS)), OPTIONAL_LAYER, L1 - 1)
"""The index in `LEVELS` of each layer."""


@dataclass(frozen=True)
class GraphParameters:
    optional_layer_cost: float = 1.5
    """Slightly less than the gain from a high-scoring body, so that only such a body uses the optional layer."""
    break_even_score: float = 0.13
    """The detection score from which a candidate at the end of a path lowers the total cost."""
    score_floor: float = 0.07
    """Lower scores are raised to this, so that a gap has a cost but is still bridged to reach a high-scoring body."""
    level_weight: float = 0.12
    """The weight of a candidate's mismatch with its layer's level, relative to that of its score. It is small because
    the graph only selects bodies. A larger weight would drop real bodies of atypical appearance."""
    edge_weight: float = 0.25
    """The weight of an edge's cost, relative to that of a score. A larger weight would drop displaced bodies."""
    level_likelihood_floor: float = 0.003
    """Added to a level's probability relative to the most probable level, so that no level is excluded."""
    typical_edge_cost: float = 1.5
    """Subtracted from each edge's cost, so that typical edges do not penalize a long path."""
    min_edge_distance_levels: float = 0.9 * MIN_EDGE_LENGTH_LEVELS
    """Closer pairs are not scored. The margin allows for the spine model's slightly different definition of length."""


PARAMETERS = GraphParameters()


@dataclass(frozen=True, eq=False)
class CandidatePath:
    """A path through the graph, from superior to inferior."""

    nodes: Array
    """(n,) candidate indices."""
    layers: Array
    """(n,) layer indices."""

    def __len__(self) -> int:
        return len(self.nodes)


class CandidateGraph:
    """The layered graph of `candidates`, with edge costs from `model`."""

    def __init__(self, candidates: Candidates, model: SpineModel) -> None:
        self.candidates = candidates
        self._node_costs = _compute_node_costs(candidates)
        self._edge_costs = _compute_edge_costs(candidates, model)

    def find_shortest_path(self, first_layer: int = 0, last_layer: int = len(LAYER_LEVELS) - 1) -> CandidatePath:
        """Return the minimum-cost path of any length between `first_layer` and `last_layer`, inclusive.

        The graph is layered, so one dynamic programming pass suffices. That avoids `scipy.sparse.csgraph`, which takes
        0.1 s to import.
        """
        candidate_count = len(self.candidates)
        if candidate_count == 0:
            return CandidatePath(np.zeros(0, int), np.zeros(0, int))
        path_costs = np.full((len(LAYER_LEVELS), candidate_count), np.inf)  # of the best path that ends at each node
        for layer in range(first_layer, last_layer + 1):
            min_costs = np.zeros(candidate_count)  # a path may start at any node at no cost
            for source in _list_source_layers(layer, first_layer):
                incoming_costs = path_costs[source][:, None] + self._edge_costs[LAYER_LEVELS[source]]  # (from, to)
                min_costs = np.minimum(min_costs, incoming_costs.min(0))
            path_costs[layer] = min_costs + self._node_costs[layer]

        reversed_path = [divmod(int(path_costs.argmin()), candidate_count)]
        while predecessor := self._find_predecessor(*reversed_path[-1], path_costs, first_layer):
            reversed_path.append(predecessor)
        layers, nodes = np.transpose(reversed_path[::-1])
        return CandidatePath(nodes, layers)

    def _find_predecessor(
        self, layer: int, candidate_index: int, path_costs: Array, first_layer: int
    ) -> tuple[int, int] | None:
        """Return the previous layer and candidate index on the best path to a node, or None if the path starts here."""
        min_cost, predecessor = 0.0, None
        for source in _list_source_layers(layer, first_layer):
            incoming_costs = path_costs[source] + self._edge_costs[LAYER_LEVELS[source], :, candidate_index]
            if incoming_costs.min() < min_cost:
                min_cost, predecessor = incoming_costs.min(), (source, int(incoming_costs.argmin()))
        return predecessor

    def find_stable_path(self) -> CandidatePath:
        """Return the shortest path after the regression check (3.8).

        The level farthest from the root is removed for as long as including it displaces the other bodies.
        """
        path = self.find_shortest_path()
        distances = self.candidates.compute_distances()
        while len(path) > 2:
            first_layer, last_layer = path.layers[[0, -1]]
            if LAYER_LEVELS[last_layer] >= L5:
                shorter_path = self.find_shortest_path(first_layer + 1, last_layer)
            elif LAYER_LEVELS[first_layer] <= C2:
                shorter_path = self.find_shortest_path(first_layer, last_layer - 1)
            else:
                break  # without a landmark, the path has no root
            if len(shorter_path) != len(path) - 1:
                break
            # Only different bodies are a change. The posterior decides between different levels for the same bodies.
            displacements = distances[np.ix_(shorter_path.nodes, path.nodes)].min(1)
            if displacements.max() <= MAX_AGREEMENT_DISTANCE_LEVELS:
                break
            path = shorter_path
        return path


def _list_source_layers(layer: int, first_layer: int) -> list[int]:
    """Return the layers from `first_layer` on that have edges into `layer`."""
    sources = [layer - 1, layer - 2] if layer - 1 == OPTIONAL_LAYER else [layer - 1]
    return [source for source in sources if source >= first_layer]


def _compute_node_costs(candidates: Candidates) -> Array:
    """Return the (layers, candidates) node costs."""
    score_costs = -np.log(np.maximum(candidates.scores, PARAMETERS.score_floor) / PARAMETERS.break_even_score)
    level_likelihoods = candidates.level_probabilities / candidates.level_probabilities.max(1, keepdims=True, initial=0)
    level_costs = -np.log(level_likelihoods + PARAMETERS.level_likelihood_floor)
    costs = (score_costs + PARAMETERS.level_weight * level_costs.T)[LAYER_LEVELS]
    costs[OPTIONAL_LAYER] += PARAMETERS.optional_layer_cost
    return costs


def _compute_edge_costs(candidates: Candidates, model: SpineModel) -> Array:
    """Return the (upper level, upper candidate, lower candidate) edge costs. They are infinite for absent edges."""
    distances = candidates.compute_distances()
    upper, lower = np.nonzero((distances > PARAMETERS.min_edge_distance_levels) & (distances < MAX_EDGE_LENGTH_LEVELS))
    features = compute_edge_features(candidates[upper], candidates[lower])
    deformation_costs = PARAMETERS.edge_weight * (model.compute_costs(features) - PARAMETERS.typical_edge_cost)
    costs = np.full((len(LEVELS) - 1, len(candidates), len(candidates)), np.inf, np.float32)
    costs[:, upper, lower] = np.where(model.is_in_range(features), deformation_costs, np.inf)
    return costs

from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from support.candidates import make_candidates, make_uniform_model

from SpineLabelerLib.labeling.graph import LAYER_LEVELS, CandidateGraph
from SpineLabelerLib.labeling.spine_model import compute_edge_features
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.candidates import Candidates

MODEL = make_uniform_model()


def make_classified_candidates(level_names) -> Candidates:
    """Return high-scoring candidates on a straight line, each with probability 1 for its level."""
    candidates = make_candidates(range(len(level_names)), scores=0.9)
    return replace(candidates, level_probabilities=np.eye(len(LEVELS))[[LEVEL_INDEX[level] for level in level_names]])


def compute_reference_cost(candidates: Candidates, nodes, first_layer):
    """Return the cost of one path, computed term by term."""
    total = 0
    for layer, node in enumerate(nodes, first_layer):
        total -= np.log(max(candidates.scores[node], 0.07) / 0.13)
        total -= 0.12 * np.log(
            candidates.level_probabilities[node, layer] / candidates.level_probabilities[node].max() + 0.003
        )
    for layer, (upper, lower) in enumerate(pairwise(nodes), first_layer):
        features = compute_edge_features(candidates[[upper]], candidates[[lower]])
        if not MODEL.is_in_range(features)[layer, 0]:
            return np.inf
        total += 0.25 * (MODEL.compute_costs(features)[layer, 0] - 1.5)
    return total


@pytest.mark.parametrize("seed", range(8))
def test_shortest_path_matches_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    candidates = make_candidates([0, 1, 1, 2, 2, 3] + rng.normal(0, 0.15, 6), scores=rng.uniform(0.02, 0.5, 6))
    candidates = replace(candidates, level_probabilities=rng.dirichlet(np.full(len(LEVELS), 0.3), 6))
    all_paths = [
        (nodes, first_layer)
        for length in (1, 2, 3)
        for nodes in product(range(6), repeat=length)
        for first_layer in range(4 - length)
    ]
    expected_nodes, expected_layer = min(all_paths, key=lambda path: compute_reference_cost(candidates, *path))
    path = CandidateGraph(candidates, MODEL).find_shortest_path(0, 2)
    assert tuple(path.nodes) == expected_nodes
    assert path.layers[0] == expected_layer


@pytest.mark.parametrize(("score", "path_length"), [(0.05, 3), (0.15, 4)])
def test_last_body_needs_break_even_score(score, path_length):
    graph = CandidateGraph(make_candidates(range(4), scores=[0.9, 0.9, 0.9, score]), MODEL)
    assert len(graph.find_shortest_path()) == path_length


def test_zero_score_body_bridges_to_high_score_body():
    graph = CandidateGraph(make_candidates(range(4), scores=[0.9, 0.9, 0, 0.9]), MODEL)
    assert graph.find_shortest_path().nodes.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("level_names", [LEVELS, (*LEVELS[:19], "T12", *LEVELS[19:])], ids=["typical", "extra"])
def test_optional_layer_is_used_only_for_extra_vertebra(level_names):
    path = CandidateGraph(make_classified_candidates(level_names), MODEL).find_shortest_path()
    assert tuple(LEVELS[index] for index in LAYER_LEVELS[path.layers]) == level_names


@pytest.mark.parametrize("level_names", [["C2", "C3", "C4", "C5"], ["T4", "T5", "T6", "T7"], ["L3", "L4", "L5", "S1"]])
def test_regression_check_keeps_correct_path(level_names):
    path = CandidateGraph(make_classified_candidates(level_names), MODEL).find_stable_path()
    assert path.nodes.tolist() == [0, 1, 2, 3]


def test_regression_check_can_use_c2_as_root():
    """Four high-scoring bodies compete with five closer, lower-scoring ones that start at the same body."""
    correct = make_classified_candidates(["C2", "C3", "C4", "C5"])
    compressed = make_classified_candidates(["C2", "C3", "C4", "C5", "C6"])
    compressed = replace(
        compressed, centers=0.8 * compressed.centers, level_heights=np.full(5, 24.0), scores=np.full(5, 0.75)
    )
    graph = CandidateGraph(Candidates.concatenate([correct, compressed[1:]]), MODEL)
    assert len(graph.find_shortest_path()) == 5
    assert graph.find_stable_path().nodes.tolist() == [0, 1, 2, 3]


def test_empty_candidates_give_empty_path():
    assert len(CandidateGraph(Candidates.concatenate([]), MODEL).find_stable_path()) == 0

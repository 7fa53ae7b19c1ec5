"""Body selection and the evidence terms, with the shipped spine model."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import get_levels, list_levels, make_ambiguous_column

from SpineLabelerLib.labeling.column_builder import compute_evidence_terms, select_bodies
from SpineLabelerLib.labeling.graph import LAYER_LEVELS, CandidateGraph
from SpineLabelerLib.labeling.spine_model import SpineModel, compute_edge_features
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.candidates import Candidates, Stages

APPEARANCE_TERM, LANDMARK_TERM, UPPER_SACRUM_TERM = 0, 1, 3


@pytest.fixture(scope="module")
def model():
    return SpineModel.from_arrays(ModelDirectory.open().load_arrays("spine.npz"))


@pytest.fixture
def three_slices():
    """Eight bodies, of which slice 0 misses the last three and slice 2 the first two."""
    return Candidates.concatenate([make_bodies()[:5], make_bodies(slice_index=1), make_bodies(slice_index=2)[2:]])


def make_bodies(count=8, first_level="T9", slice_index=0, scale=1.0) -> Candidates:
    """Return candidates 32 mm apart on a slight curve."""
    inferior = 32.0 * np.arange(count)
    centers = np.column_stack([inferior, 0.0008 * (inferior - 110) ** 2, np.full(count, 4.0 * slice_index)])
    probabilities = 0.9 * np.eye(len(LEVELS))[LEVEL_INDEX[first_level] :][:count] + 0.1 / len(LEVELS)
    bodies = Candidates.create_inferred(
        scale * centers, np.full(count, 32.0 * scale), np.arctan(0.0016 * (inferior - 110))
    )
    return replace(
        bodies, scores=np.full(count, 0.8), level_probabilities=probabilities, slice_indices=np.full(count, slice_index)
    )


def set_landmarks(bodies: Candidates, **probabilities) -> Candidates:
    columns = [probabilities.get(level, np.zeros(len(bodies))) for level in LANDMARK_LEVELS]
    return replace(bodies, landmark_probabilities=np.column_stack(columns))


@pytest.mark.parametrize("scale", [0.4, 1, 3])
def test_false_positives_are_rejected_at_any_scale(model, scale):
    expected = make_bodies(scale=scale)
    displaced_centers = expected.centers[[1, 4, 6]] + scale * np.array([9, 60, 0])
    false_positives = replace(expected[[1, 4, 6]], centers=displaced_centers, scores=np.full(3, 0.9))
    selected, rejected = select_bodies(Candidates.concatenate([false_positives, expected]), model, Stages())
    assert np.array_equal(selected.centers, expected.centers)
    assert np.count_nonzero(rejected.scores) == 3


@pytest.mark.parametrize("missing_indices", [[3], [3, 4]])
def test_gap_filling_inserts_missed_bodies_on_curve(model, missing_indices):
    expected = make_bodies()
    selected, _ = select_bodies(expected[np.delete(np.arange(8), missing_indices)], model, Stages())
    assert np.flatnonzero(selected.scores == 0).tolist() == missing_indices
    assert np.abs(selected.centers - expected.centers).max() < 0.5


@pytest.mark.parametrize("missing_indices", [[3], [3, 4]])
def test_column_ends_at_gap_without_gap_filling(model, missing_indices):
    selected, _ = select_bodies(make_bodies()[np.delete(np.arange(8), missing_indices)], model, Stages(repair=False))
    assert len(selected) <= 4


def test_merging_averages_detections_of_all_slices(model, three_slices):
    selected, _ = select_bodies(three_slices, model, Stages())
    assert selected.centers[:, 2].tolist() == pytest.approx([2, 2, 4, 4, 4, 6, 6, 6])


def test_only_first_slice_is_used_without_merging(model, three_slices):
    selected, _ = select_bodies(three_slices, model, Stages(merging=False))
    assert len(selected) == 5


def test_path_can_start_and_end_in_any_layer(model):
    path = CandidateGraph(make_bodies(4, "T6"), model).find_shortest_path()
    assert [LEVELS[index] for index in LAYER_LEVELS[path.layers]] == ["T6", "T7", "T8", "T9"]


def test_regression_check_drops_level_that_displaces_other_bodies(model):
    """Five high-scoring bodies compete with six closer, lower-scoring ones that end at the same body."""
    correct, compressed = make_bodies(5, "L1"), make_bodies(6, "T12", scale=0.82)
    aligned_centers = compressed.centers + correct.centers[-1] - compressed.centers[-1]
    compressed = replace(compressed, centers=aligned_centers, scores=np.full(6, 0.7))
    graph = CandidateGraph(Candidates.concatenate([correct, compressed[:5]]), model)
    assert len(graph.find_shortest_path()) == 6
    assert graph.find_stable_path().nodes.tolist() == [0, 1, 2, 3, 4]


def test_shipped_model_has_steeper_edge_at_l5_than_at_l2(model):
    assert model.means[LEVEL_INDEX["L5"], 3] > model.means[LEVEL_INDEX["L2"], 3] + np.radians(25)


def test_shipped_model_rejects_edge_that_skips_a_body(model):
    assert not model.is_in_range(compute_edge_features(make_bodies()[[0]], make_bodies()[[2]])).any()


def test_partial_s1_resemblance_favors_s2(model):
    term = compute_evidence_terms(set_landmarks(make_bodies(4, "L4"), S1=[0, 0.5, 0.5, 0]), model)[UPPER_SACRUM_TERM]
    assert term[:, LEVEL_INDEX["S2"]] - term[:, LEVEL_INDEX["S1"]] == pytest.approx([0, 1, 1, 0])


def test_upper_of_two_equal_candidates_is_labeled_s1(model):
    tied_column = make_ambiguous_column(list_levels("L3", "S1"), list_levels("L4", "S2"), 0.5)
    term = compute_evidence_terms(set_landmarks(make_bodies(4, "L4"), S1=[0, 0, 0.5, 0.5]), model)[UPPER_SACRUM_TERM]
    assert get_levels(assign_levels(replace(tied_column, evidence=tied_column.evidence + term))) == ["L4", "L5", "S1"]


def test_landmark_term_is_neutral_for_undetected_rib_and_inferred_body(model):
    bodies = replace(set_landmarks(make_bodies(3), C2=[1, 0, 0], T1=[0, 1, 0]), scores=np.array([0.8, 0.8, 0]))
    term = compute_evidence_terms(bodies, model)[LANDMARK_TERM]
    log_odds_against_l1 = term[:, [LEVEL_INDEX[level] for level in LANDMARK_LEVELS]] - term[:, [LEVEL_INDEX["L1"]]]
    assert log_odds_against_l1 == pytest.approx(np.log(51) * np.array([[1, 0, -1], [-1, 2, -1], [0, 0, 0]]))


@pytest.mark.parametrize(("body_count", "weight"), [(2, 1.25), (9, 2.5 / 3), (12, 2.5 / 10**0.5)])
def test_appearance_weight_decreases_with_body_count(model, body_count, weight):
    bodies = make_bodies(body_count, "T1")
    log_ratio = np.log((bodies.level_probabilities.max() + 0.002) / (bodies.level_probabilities.min() + 0.002))
    assert compute_evidence_terms(bodies, model)[APPEARANCE_TERM, 0, LEVEL_INDEX["L1"]] == pytest.approx(
        -weight * log_ratio
    )

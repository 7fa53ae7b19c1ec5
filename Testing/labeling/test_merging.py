from dataclasses import replace

import numpy as np
import pytest
from support.candidates import make_candidates, make_uniform_model

from SpineLabelerLib.labeling.merging import fuse_duplicates, merge_candidates
from SpineLabelerLib.spine.candidates import Candidates


def test_duplicates_are_averaged_by_score():
    strong = replace(make_candidates([0], 0.9), landmark_probabilities=np.array([[0, 0, 1.0]]))
    weak = make_candidates([0.2], 0.3, posterior_mm=4, slice_index=1)
    weak = replace(weak, level_heights=np.array([34.0]), sagittal_angles=np.array([0.4]))
    fused = fuse_duplicates(Candidates.concatenate([strong, weak]), slice_count=2)
    assert np.allclose(fused.centers, [[1.5, 1, 0]])
    assert np.allclose(fused.landmark_probabilities, [[0, 0, 0.75]])
    assert fused.level_heights.item() == pytest.approx(31)
    assert fused.sagittal_angles.item() == pytest.approx(0.1)


@pytest.mark.parametrize(("slice_indices", "score"), [([0, 1, 2], 0.9), ([0, 2], 0.7), ([1], 0.5), ([1, 1], 0.5)])
def test_score_drops_for_each_slice_without_detection(slice_indices, score):
    detections = Candidates.concatenate([make_candidates([0], 0.9, slice_index=index) for index in slice_indices])
    assert fuse_duplicates(detections, slice_count=3).scores.tolist() == pytest.approx([score])


@pytest.mark.parametrize(("distance_levels", "body_count"), [(0.35, 1), (0.45, 2)])
def test_duplicate_distance_threshold(distance_levels, body_count):
    assert len(fuse_duplicates(make_candidates([0, distance_levels]), slice_count=1)) == body_count


def test_detection_between_two_bodies_joins_better_supported_one():
    fused = fuse_duplicates(make_candidates([0, 0.35, 0.7, 0.7], [0.6, 0.2, 0.4, 0.6]), slice_count=1)
    assert fused.centers[:, 0] == pytest.approx([(0.2 * 10.5 + 21) / 1.2, 0])


def test_only_low_score_detections_far_from_spine_are_dropped():
    on_spine = [make_candidates(range(4), slice_index=index) for index in range(3)]
    outliers = [make_candidates([1], score, offset_mm) for score, offset_mm in [(0.2, 30), (0.2, 90), (0.4, -90)]]
    merged = merge_candidates(Candidates.concatenate(on_spine + outliers), make_uniform_model())
    assert sorted(merged.centers[:, 1].round()) == [-90, 0, 0, 0, 0, 30]


def test_single_slice_is_returned_unchanged():
    candidates = make_candidates([0, 0.1, 1])
    assert merge_candidates(candidates, make_uniform_model()) is candidates

from dataclasses import replace

import numpy as np
import pytest
from support.candidates import make_candidates

from SpineLabelerLib.labeling.gap_filling import fill_gaps
from SpineLabelerLib.spine.candidates import Candidates


def find_inserted(candidates: Candidates) -> Candidates:
    """Return the candidates that `fill_gaps` adds, after checking that it keeps the original ones."""
    filled = fill_gaps(candidates)
    assert np.array_equal(filled.centers[: len(candidates)], candidates.centers)
    return filled[len(candidates) :]


@pytest.mark.parametrize(
    ("gap_levels", "expected_mm"),
    [(1, []), (1.4, []), (1.5, [22.5]), (2.4, [36]), (2.6, [26, 52]), (3.4, [34, 68]), (3.6, [])],
)
def test_gap_length_determines_up_to_two_inserted_bodies(gap_levels, expected_mm):
    inserted = find_inserted(make_candidates([0, gap_levels]))
    assert inserted.centers[:, 0].tolist() == pytest.approx(expected_mm)
    assert not inserted.scores.any()


def test_inserted_body_interpolates_its_neighbors():
    endpoints = replace(
        make_candidates([0, 2]), level_heights=np.array([28.0, 32]), sagittal_angles=np.array([-0.1, 0.3])
    )
    inserted = find_inserted(endpoints.replace_lateral_positions([2, 8]))
    assert np.allclose(inserted.centers, [[30, 0, 5]])
    assert inserted.level_heights.item() == pytest.approx(30)
    assert inserted.sagittal_angles.item() == pytest.approx(0.1)


def test_low_score_body_is_not_a_gap_endpoint():
    assert len(find_inserted(make_candidates([0, 2], [0.8, 0.2]))) == 0


def test_low_score_body_does_not_close_gap():
    assert len(find_inserted(make_candidates([0, 1, 2], [0.8, 0.2, 0.8]))) == 1


@pytest.mark.parametrize(("sagittal_angle", "inserted_count"), [(0, 0), (0.7, 1)])
def test_gap_must_align_with_body_axes(sagittal_angle, inserted_count):
    endpoints = replace(make_candidates([0, 1.5], posterior_mm=[0, 45]), sagittal_angles=np.full(2, sagittal_angle))
    assert len(find_inserted(endpoints)) == inserted_count


def test_inserted_body_lies_on_cubic_curve():
    positions = np.array([-3, -2, -1, 1, 2, 3])
    inserted = find_inserted(make_candidates(positions, posterior_mm=7 + 2 * positions**2 + 0.1 * positions**3))
    assert np.allclose(inserted.centers, [[0, 7, 0]])

from itertools import product

import numpy as np
import pytest

from SpineLabelerLib.detection.centerline import extract_centerline, find_best_path
from SpineLabelerLib.geometry.sagittal import SagittalStack

SLICE_RIGHT_MM = np.arange(0, 64, 4.0)


@pytest.fixture
def planar_stack():
    """With 2.5 mm pixels, cells are 10 mm wide, and the first cell's center is 3.75 mm from the origin."""
    shape = (80, 40)
    right_mm = np.tile(SLICE_RIGHT_MM, (shape[0], 1))
    return SagittalStack(np.zeros((*shape, 16)), np.ones(shape, bool), np.array([100, 200]), 2.5, right_mm, False)


def make_ridge_heatmap(column, right_mm):
    """Return a heatmap with a ridge along `column`, at the lateral positions `right_mm`."""
    heatmap = np.zeros((20, 10, 16), np.float32)
    heatmap[:, column] = np.exp(-0.5 * ((SLICE_RIGHT_MM - np.broadcast_to(right_mm, 20)[:, None]) / 5) ** 2)
    return heatmap


@pytest.mark.parametrize("seed", range(8))
def test_best_path_equals_exhaustive_search(seed):
    # Low values, so that the costs matter.
    heatmap = 0.15 * np.random.default_rng(seed).random((4, 4, 3), np.float32)
    paths = np.array(list(product(np.ndindex(4, 3), repeat=4)))
    steps = np.abs(np.diff(paths, axis=1))
    totals = heatmap[np.arange(4), paths[..., 0], paths[..., 1]].sum(1) - steps.sum(1) @ [0.02, 0.04]
    totals[(steps > [2, 1]).any((1, 2))] = -np.inf
    assert find_best_path(heatmap).tolist() == paths[totals.argmax()].tolist()


def test_centerline_has_frame_coordinates_and_subslice_precision(planar_stack):
    right_mm = np.linspace(21, 35, 20)
    centerline = extract_centerline(make_ridge_heatmap(6, right_mm), planar_stack)
    assert centerline.points[:, 0].tolist() == (103.75 + 10 * np.arange(20)).tolist()
    assert np.all(centerline.points[:, 1] == 263.75)
    assert centerline.points[:, 2] == pytest.approx(right_mm, abs=0.15)


def test_centerline_ignores_isolated_peak_and_empty_rows(planar_stack):
    heatmap = 0.6 * make_ridge_heatmap(2, 12)
    heatmap[:3], heatmap[15:] = 0, 0
    heatmap[9, 9, 14] = 1
    centerline = extract_centerline(heatmap, planar_stack)
    assert centerline.points[[0, -1], 0].tolist() == [133.75, 243.75]
    assert len(centerline.points) == 12
    assert centerline.interpolate_right(np.array([0, 193.75, 999])) == pytest.approx(12, abs=0.1)


def test_empty_heatmap_gives_finite_centerline_with_zero_scores(planar_stack):
    centerline = extract_centerline(np.zeros((20, 10, 16), np.float32), planar_stack)
    assert len(centerline.points) > 0
    assert np.isfinite(centerline.points).all()
    assert not centerline.point_scores.any()

import numpy as np
import pytest
from scipy import signal

from SpineLabelerLib.detection.sliding_window.dpm import PART_DISPLACEMENTS, PartModel
from SpineLabelerLib.detection.sliding_window.pyramid import VERTEBRA_WINDOW, FeatureGrid


@pytest.fixture
def grid():
    return FeatureGrid(np.random.default_rng(0).normal(size=(2, 14, 16)).astype(np.float32), 20, 0, np.zeros(2))


def test_rigid_filter_equals_correlation(grid):
    rigid = np.random.default_rng(1).normal(size=(2, *VERTEBRA_WINDOW.shape)).astype(np.float32)
    rows, columns, scores = PartModel(rigid, np.float32(0.5), *[None] * 5).scan_grid(grid, VERTEBRA_WINDOW)
    (expected,) = signal.correlate(grid.cells, rigid, "valid") + 0.5
    assert np.column_stack([rows, columns]).tolist() == np.argwhere(expected > -1).tolist()
    assert scores == pytest.approx(expected[rows, columns], abs=1e-4)


def test_part_moves_to_best_match_with_deformation_cost():
    model = PartModel(
        rigid_filter=None,
        rigid_bias=None,
        root_filters=np.ones((1, 1, 2, 2)),
        part_filters=np.ones((1, 1, 1, 1, 1)),
        part_positions=np.array([[[3, 3]]]),
        deformation_costs=np.array([[[0.1, 0, 0, 0.25]]]),
        biases=np.array([-3.0]),
    )
    part_cells = np.zeros((1, 1, 7, 7))
    part_cells[0, 0, 4, 1] = 5
    scores, displacement_indices = model.score_windows(np.ones((1, 1, 2, 2)), part_cells)
    assert PART_DISPLACEMENTS[displacement_indices.item()].tolist() == [1, -2]
    assert scores.item() == pytest.approx(4 - 3 + 5 - 0.1 * 1 - 0.25 * 2**2)

import numpy as np
import pytest

from SpineLabelerLib.detection.sliding_window.boosted_cascade import BoostedModel
from SpineLabelerLib.detection.sliding_window.pyramid import VERTEBRA_WINDOW, FeatureGrid


@pytest.fixture
def grid():
    return FeatureGrid(np.random.default_rng(0).normal(size=(2, 14, 16)).astype(np.float32), 20, 0, np.zeros(2))


@pytest.mark.parametrize("soft", [False, True])
def test_cascade_keeps_windows_that_pass_every_stage(grid, soft):
    """Each of two stumps tests whether the sum of one channel's top left 2 x 3 cells is positive."""
    corners = np.array([[[[channel, 0, 0], [channel, 0, 3], [channel, 2, 0], [channel, 2, 3]]] for channel in (0, 1)])
    weights = np.tile(np.float32([1, -1, -1, 1]), (2, 1, 1))
    leaves = np.float32([[-2, 2], [-1, 1]])
    model = BoostedModel(corners, weights, np.zeros((2, 1)), leaves, np.array([1, 2]), np.zeros(2), np.array(soft))

    expected = {}
    for row, column in np.ndindex(14 - 9 + 1, 16 - 10 + 1):
        first, second = grid.cells[:, row : row + 2, column : column + 3].sum((1, 2)) > 0
        if first and (second or soft):
            expected[row, column] = 3 if second else 1
    assert {
        (row, column): score for row, column, score in zip(*model.scan_grid(grid, VERTEBRA_WINDOW), strict=True)
    } == expected

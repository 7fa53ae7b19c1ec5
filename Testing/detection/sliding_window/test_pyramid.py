import numpy as np
import pytest

from SpineLabelerLib.detection.sliding_window.features import FEATURE_EXTRACTORS
from SpineLabelerLib.detection.sliding_window.pyramid import VERTEBRA_WINDOW, FeaturePyramid, suppress_non_maxima


@pytest.fixture(scope="module")
def pyramid(phantom):
    return FeaturePyramid(phantom.volume.voxels[6].astype(np.float32), False)


@pytest.mark.parametrize("features", FEATURE_EXTRACTORS)
def test_grid_window_equals_patch_at_its_pose(pyramid, features):
    grid = next(pyramid.iter_grids(features, np.array([30.0]), np.array([0.3])))
    poses = grid.compute_poses(VERTEBRA_WINDOW, np.array([25]), np.array([22]))
    patch = pyramid.extract_patches(VERTEBRA_WINDOW, poses, features)[0]
    assert np.abs(patch - grid.cells[:, 25:34, 22:32]).mean() < 1e-3


def test_approximated_channels_correlate_with_computed_channels(pyramid):
    _, grid = pyramid.iter_grids("channels", np.array([25.0, 35.0]), np.array([0.0]))
    patch = pyramid.extract_patches(
        VERTEBRA_WINDOW, grid.compute_poses(VERTEBRA_WINDOW, np.array([22]), np.array([16])), "channels"
    )[0]
    assert np.corrcoef(patch.ravel(), grid.cells[:, 22:31, 16:26].ravel())[0, 1] > 0.95


def test_non_maximum_suppression_keeps_local_best():
    poses = np.array([[0, 0, 30, 0], [4, 0, 30, 0], [30, 0, 30, 0.0]])
    kept_poses, scores = suppress_non_maxima(poses, np.array([1.0, 2.0, 0.5]), 0.45, 9)
    assert kept_poses[:, 0].tolist() == [4, 30]
    assert scores.tolist() == [2, 0.5]

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_t
from support.candidates import make_candidates, make_uniform_model

from SpineLabelerLib.labeling.spine_model import SpineModel, compute_edge_features
from SpineLabelerLib.models.directory import ModelDirectory


@pytest.fixture(scope="module")
def shipped_arrays():
    return ModelDirectory.open().load_arrays("spine.npz")


@pytest.mark.parametrize("scale", [1, 0.3])
def test_edge_features_are_scale_invariant(scale):
    pair = replace(
        make_candidates([0, 1]),
        centers=scale * np.array([[0, 0, 0], [24, 24, 9.0]]),
        level_heights=scale * np.array([16, 36]),
        sagittal_angles=np.array([0.5, 0]),
    )
    expected = [np.pi / 4 - 0.5, np.log(np.sqrt(2)), np.log(2.25), np.pi / 4]
    assert compute_edge_features(pair[[0]], pair[[1]])[0] == pytest.approx(expected)


def test_costs_match_scipy_student_t_up_to_constant(shipped_arrays):
    model = SpineModel.from_arrays(shipped_arrays)
    features = np.random.default_rng(0).normal(0, 0.3, (5, 4))
    distributions = zip(model.means, model.covariances, strict=True)
    expected = [-multivariate_t(mean, covariance, df=6).logpdf(features) for mean, covariance in distributions]
    assert np.ptp(model.compute_costs(features) - expected) < 1e-9


def test_median_cost_of_mean_edges_is_zero(shipped_arrays):
    model = SpineModel.from_arrays(shipped_arrays)
    assert np.median(np.diag(model.compute_costs(model.means))) == pytest.approx(0)


def test_save_writes_same_arrays_as_shipped_file(shipped_arrays, tmp_path):
    SpineModel.from_arrays(shipped_arrays).save(tmp_path / "spine.npz")
    with np.load(tmp_path / "spine.npz") as saved:
        np.testing.assert_equal(dict(saved), dict(shipped_arrays))


@pytest.mark.parametrize(
    ("position_levels", "posterior_mm", "is_permitted"),
    [(1, 0, True), (1.5, 0, True), (1.6, 0, False), (0.45, 0, False), (-1, 0, False), (1, 30, False)],
)
def test_edge_range_limits_length_and_direction(position_levels, posterior_mm, is_permitted):
    lower = make_candidates([position_levels], posterior_mm=posterior_mm)
    features = compute_edge_features(make_candidates([0]), lower)
    assert np.all(make_uniform_model().is_in_range(features) == is_permitted)


def test_fit_pools_nearest_known_levels_if_examples_are_few():
    def make_examples(level_index, angle, count):
        pair = make_candidates([0, 1], posterior_mm=[0, 30 * np.tan(angle)])
        return [(pair, np.array([level_index, level_index + 1]))] * count

    known_examples = make_examples(3, 0.1, 30) + make_examples(4, 0.5, 10) + make_examples(20, -0.2, 30)
    model = SpineModel.fit(known_examples + make_examples(-1, 1, 30))
    assert model.means[[0, 3, 4, 24], 3] == pytest.approx([0.1, 0.1, 0.2, -0.2])

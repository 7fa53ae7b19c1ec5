"""A statistical model of the relative position of adjacent bodies (thesis 3.7.4, 3.9).

Each pair of adjacent levels has a distribution and a permitted range. One model covers C1 to S2, so it includes the
thesis's lumbar and cervical models. An *edge* connects a body to the next one below it, and has four scale-invariant
features:

0. its angle to the upper body's axis, in radians;
1. the logarithm of its length in level heights;
2. the logarithm of the ratio of the lower body's level height to the upper body's;
3. its angle from the vertical, in radians, positive toward posterior.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.spine.candidates import Candidates

FEATURE_COUNT = 4
LOG_LENGTH_INDEX = 1
MIN_EDGE_LENGTH_LEVELS, MAX_EDGE_LENGTH_LEVELS = 0.5, 1.55
"""Adjacent bodies neither overlap nor leave space for another body (3.7.5). The graph and gap filling share these."""
EPSILON_MM = 1e-6
"""Keeps the logarithm finite for two bodies at the same position."""


@dataclass(frozen=True)
class SpineModelParameters:
    detector_noise_std: tuple[float, ...] = (0.12, 0.09, 0.09, 0.16)
    """The standard deviation that detection errors and patient tilt add to each feature of the ground truth."""
    range_margin_stds: tuple[float, ...] = (5, 4, 4, 6)
    """The margin of each feature's range beyond the examples, in units of `detector_noise_std`. It is wide because an
    edge out of range disconnects the column."""
    degrees_of_freedom: float = 6.0
    """Student's t replaces the thesis's Gaussian. Its heavy tails tolerate a fracture or a listhesis."""
    min_example_count: int = 21
    """Per pair of levels: about twice the ten parameters of a covariance. More would blur neighboring pairs."""


PARAMETERS = SpineModelParameters()


def compute_edge_features(upper: Candidates, lower: Candidates) -> Array:
    """Return the (n, 4) features of the edge from each of `upper` to the candidate at the same index of `lower`."""
    inferior, posterior, _ = (lower.centers - upper.centers).T
    angle = np.arctan2(posterior, inferior)
    length = np.maximum(np.hypot(inferior, posterior), EPSILON_MM) / np.sqrt(upper.level_heights * lower.level_heights)
    height_ratio = lower.level_heights / upper.level_heights
    return np.column_stack([angle - upper.sagittal_angles, np.log(length), np.log(height_ratio), angle])


@dataclass(frozen=True, eq=False)
class SpineModel:
    """The distribution of the edge features. Row n of each array describes the edge from level n to level n + 1."""

    means: Array
    """(pairs, 4) feature means."""
    covariances: Array
    """(pairs, 4, 4) feature covariances."""
    lower_bounds: Array
    """(pairs, 4) minimum permitted feature values."""
    upper_bounds: Array
    """(pairs, 4) maximum permitted feature values."""

    @cached_property
    def _whitening_matrices(self) -> Array:
        """(pairs, 4, 4) triangular matrices that decorrelate and standardize the deviations from the mean."""
        return np.linalg.inv(np.linalg.cholesky(self.covariances))

    def compute_costs(self, features: Array) -> Array:
        """Return the (pairs, n) negative log likelihoods of the (n, 4) `features`.

        They are offset so that the mean edge costs zero for the pair with the median covariance determinant. This is
        `scipy.stats.multivariate_t`, vectorized over the pairs and without SciPy's import time.
        """
        whitened = self._whitening_matrices @ (_transpose_features(features) - self.means[..., None])  # (pairs, 4, n)
        squared_distances = (whitened * whitened).sum(1)
        degrees_of_freedom = PARAMETERS.degrees_of_freedom
        costs = (degrees_of_freedom + FEATURE_COUNT) / 2 * np.log1p(squared_distances / degrees_of_freedom)
        half_log_determinants = -np.log(np.diagonal(self._whitening_matrices, axis1=1, axis2=2)).sum(1)
        return costs + (half_log_determinants - np.median(half_log_determinants))[:, None]

    def is_in_range(self, features: Array) -> Array:
        """Return a (pairs, n) mask of the (n, 4) `features` that lie within each pair's bounds."""
        values = _transpose_features(features)
        is_within_bounds = (values >= self.lower_bounds[..., None]) & (values <= self.upper_bounds[..., None])
        return np.asarray(is_within_bounds.all(1))

    @classmethod
    def fit(cls, spines: Iterable[tuple[Candidates, Array]]) -> SpineModel:
        """Fit a model to labeled spines.

        Args:
            spines: For each spine, its bodies from superior to inferior and their (bodies,) indices in `LEVELS`. A
                negative index marks an unknown level.
        """
        edges = [
            (compute_edge_features(bodies[:-1], bodies[1:]), level_indices[:-1])
            for bodies, level_indices in spines
            if len(bodies) > 1
        ]
        features, upper_levels = (np.concatenate(parts) for parts in zip(*edges, strict=True))
        is_known = upper_levels >= 0
        features, upper_levels = features[is_known], upper_levels[is_known]

        noise_std = np.array(PARAMETERS.detector_noise_std)
        margins = noise_std * PARAMETERS.range_margin_stds
        means, covariances, lower_bounds, upper_bounds = [], [], [], []
        for level_index in range(len(LEVELS) - 1):
            examples = features[_select_nearest_examples(upper_levels, level_index)]
            means.append(examples.mean(0))
            covariances.append(np.cov(examples.T, bias=True) + np.diag(noise_std**2))
            lower, upper = examples.min(0) - margins, examples.max(0) + margins
            lower[LOG_LENGTH_INDEX], upper[LOG_LENGTH_INDEX] = np.log([MIN_EDGE_LENGTH_LEVELS, MAX_EDGE_LENGTH_LEVELS])
            lower_bounds.append(lower)
            upper_bounds.append(upper)
        return cls(np.array(means), np.array(covariances), np.array(lower_bounds), np.array(upper_bounds))

    def save(self, path: Path) -> None:
        """Write the `spine.npz` file of a model directory."""
        np.savez(
            path, means=self.means, covariances=self.covariances, lowest=self.lower_bounds, highest=self.upper_bounds
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> SpineModel:
        """Build a model from the arrays of a `spine.npz` file."""
        return cls(arrays["means"], arrays["covariances"], arrays["lowest"], arrays["highest"])


def _transpose_features(features: Array) -> Array:
    """Return (n, 4) `features` as a contiguous (4, n) array. NumPy is several times faster with the long axis last."""
    return np.ascontiguousarray(features.T)


def _select_nearest_examples(upper_levels: Array, level_index: int) -> Array:
    """Return a mask of the examples at `level_index`, widened to neighboring levels until there are enough."""
    distances = np.abs(upper_levels - level_index)
    max_distance = np.sort(distances)[: PARAMETERS.min_example_count][-1]
    return distances <= max_distance

"""Estimate the heights that each vertebral body would have if it were intact, from the rest of its spine.

The log heights of intact bodies, relative to the typical heights of their levels, are modeled as one multivariate
normal distribution. The bodies that it does not explain are abnormal, and are no reference for any other body.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.measurement.bodies import MeasurableBody
from SpineLabelerLib.measurement.reference_values import BODY_DEPTHS_MM, BODY_HEIGHTS_MM

HEIGHT_SITES = ("anterior", "middle", "posterior")
ANTERIOR, MIDDLE, POSTERIOR = range(3)


@dataclass(frozen=True)
class HeightModelParameters:
    """The standard deviations, of log heights, are maximum likelihood estimates from 473 training spines."""

    subject_std: float = 0.085
    """Common to all heights of a spine, after scaling it by the median depth of its bodies."""
    subject_site_std: float = 0.014
    """Common to the heights at one of `HEIGHT_SITES` throughout a spine."""
    regional_std: float = 0.041
    """Common to all heights of neighboring bodies."""
    regional_site_std: float = 0.028
    """Common to the heights at one site of neighboring bodies."""
    correlation_length_levels: float = 2.7
    body_std: float = 0.019
    """Common to the three heights of one body."""
    site_stds: tuple[float, float, float] = (0.033, 0.019, 0.028)
    """Independent for each height, including its measurement error."""
    reference_height_mm: float = 25.0
    """`body_std` and `site_stds` apply to a level of this typical height. They are larger at smaller levels."""
    size_exponent: float = 0.77
    voxel_weight: float = 2.0
    """They also grow with the ratio of the voxel height to the body's height, multiplied by this weight."""
    thick_slice_weight: float = 1.0
    """A further error of each height, per squared voxel ratio: about 6% in training CTs averaged to 5 mm slices."""
    abnormal_density: float = 4.0
    """The probability density of an abnormal body's three log heights, which spread over about 0.6 each."""
    fracture_odds: float = 0.02
    """The prior odds that a body is abnormally low."""
    adjacent_fracture_odds: float = 0.3
    """The same if the body above it is, since fractures cluster."""
    tall_odds: float = 0.003
    """The prior odds that a body is abnormally tall, as a block vertebra or a wrong outline is."""
    max_run_length: int = 4
    """The search for abnormal bodies adds or removes up to this many adjacent ones in a step."""


HEIGHT_MODEL = HeightModelParameters()


@dataclass(frozen=True, eq=False)
class HeightEstimate:
    """The heights of a body if it were intact. Each array is (3,), in the order of `HEIGHT_SITES`."""

    heights: Array
    """In mm."""
    z_scores: Array
    """The number of standard deviations by which the measured heights fall short."""


def estimate_intact_heights(bodies: Sequence[MeasurableBody]) -> dict[str, HeightEstimate]:
    """Return an estimate for each of `bodies` that has two endplates, by level."""
    bodies = [body for body in bodies if body.has_both_endplates]
    if not bodies:
        return {}
    model = _HeightModel(bodies)
    abnormal_indices = model.find_abnormal_bodies()
    return {body.level: model.estimate_body(index, abnormal_indices) for index, body in enumerate(bodies)}


def compute_depth_scales(bodies: Sequence[MeasurableBody]) -> Array:
    """Return the (bodies,) mean endplate lengths relative to the typical ones of their levels."""
    return np.array([np.mean(body.shape.endplate_lengths) / BODY_DEPTHS_MM[body.reference_level] for body in bodies])


class _HeightModel:
    """The joint distribution of the 3 * bodies log heights of one spine. Body indices refer to `bodies`."""

    def __init__(self, bodies: Sequence[MeasurableBody]) -> None:
        self._heights = np.maximum([body.shape.heights for body in bodies], EPSILON)
        typical_heights = np.array([BODY_HEIGHTS_MM[body.reference_level] for body in bodies])
        scale = max(np.median(compute_depth_scales(bodies)), EPSILON)
        voxel_ratios = np.array([body.shape.voxel_height for body in bodies]) / (scale * typical_heights[:, MIDDLE])
        self._vertebra_indices = np.array([body.vertebra_index for body in bodies])
        covariance = _build_covariance(self._vertebra_indices, typical_heights[:, MIDDLE], voxel_ratios)
        self._precision = np.linalg.inv(covariance)
        self._weighted_deviations = self._precision @ np.log(self._heights / (scale * typical_heights)).ravel()

    def find_abnormal_bodies(self) -> frozenset[int]:
        """Return the indices of the most probable set of abnormal bodies, by greedy search over runs of bodies."""
        body_count = len(self._heights)
        runs = [
            frozenset(range(start, start + length))
            for start, length in product(range(body_count), range(1, HEIGHT_MODEL.max_run_length + 1))
            if start + length <= body_count
        ]
        best_indices: frozenset[int] = frozenset()
        scores = {best_indices: 0.0}
        while True:
            candidates = [indices for run in runs for indices in (best_indices | run, best_indices - run)]
            scores |= {
                indices: self._compute_log_odds(indices)
                for indices in dict.fromkeys(candidates)
                if indices not in scores
            }
            previous_indices, best_indices = best_indices, max(scores, key=scores.__getitem__)
            if best_indices == previous_indices:
                return best_indices

    def estimate_body(self, index: int, abnormal_indices: frozenset[int]) -> HeightEstimate:
        """Predict the heights of the body at `index` from the other intact bodies.

        As in Genant's method, its anterior and middle heights are also predicted from its own posterior height. The
        greater prediction applies, since the posterior wall may have lost height too.
        """
        residuals, covariance = self._compute_residuals([index, *sorted(abnormal_indices - {index})])
        residuals, covariance = residuals[0], covariance[:3, :3]
        z_scores = -residuals / np.sqrt(covariance.diagonal())
        sites = [ANTERIOR, MIDDLE]
        slopes = covariance[sites, POSTERIOR] / covariance[POSTERIOR, POSTERIOR]
        wall_residuals = residuals[sites] - slopes * residuals[POSTERIOR]
        wall_stds = np.sqrt(covariance.diagonal()[sites] - slopes * covariance[sites, POSTERIOR])
        residuals[sites] = np.minimum(residuals[sites], wall_residuals)
        z_scores[sites] = np.maximum(z_scores[sites], -wall_residuals / wall_stds)
        return HeightEstimate(self._heights[index] * np.exp(-residuals), z_scores)

    def _compute_residuals(self, indices: Sequence[int]) -> tuple[Array, Array]:
        """Return the (n, 3) log ratios of the heights at `indices` to the others' prediction, and their covariance."""
        rows = (3 * np.array(indices)[:, None] + np.arange(3)).ravel()
        covariance = np.linalg.inv(self._precision[rows[:, None], rows])
        return (covariance @ self._weighted_deviations[rows]).reshape(-1, 3), covariance

    def _compute_log_odds(self, abnormal_indices: frozenset[int]) -> float:
        """Return the log posterior odds that exactly these bodies are abnormal, against none."""
        indices = sorted(abnormal_indices)
        residuals, covariance = self._compute_residuals(indices)
        squared_distance = residuals.ravel() @ self._weighted_deviations.reshape(-1, 3)[indices].ravel()
        intact_log_density = -(squared_distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
        is_low = residuals.sum(1) < 0
        follows_low = np.append(False, is_low[:-1] & (np.diff(self._vertebra_indices[indices]) == 1))
        low_odds = np.where(follows_low, HEIGHT_MODEL.adjacent_fracture_odds, HEIGHT_MODEL.fracture_odds)
        odds = np.where(is_low, low_odds, HEIGHT_MODEL.tall_odds)
        return float(np.log(odds * HEIGHT_MODEL.abnormal_density).sum() - intact_log_density)


def _build_covariance(vertebra_indices: Array, typical_heights_mm: Array, voxel_ratios: Array) -> Array:
    """Return the (3 * bodies, 3 * bodies) covariance of intact log heights. Each argument is (bodies,)."""
    model, identity = HEIGHT_MODEL, np.eye(3)
    correlation = np.exp(-(((vertebra_indices - vertebra_indices[:, None]) / model.correlation_length_levels) ** 2))
    size_factors = (model.reference_height_mm / typical_heights_mm) ** model.size_exponent
    noise_factors = size_factors**2 + (model.voxel_weight * voxel_ratios) ** 2
    return (
        np.kron(np.ones_like(correlation), model.subject_std**2 + model.subject_site_std**2 * identity)
        + np.kron(correlation, model.regional_std**2 + model.regional_site_std**2 * identity)
        + np.kron(np.diag(noise_factors), model.body_std**2 + np.diag(model.site_stds) ** 2)
        + np.kron(np.diag(model.thick_slice_weight * voxel_ratios**2) ** 2, identity)
    )

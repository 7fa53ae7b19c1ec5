"""The posterior distribution over the numberings of a column, as a hidden Markov model.

A numbering is defined by a variant and the level of the first body. A body's hidden *state* is an index into the
variant's levels, padded with unlabeled states at both ends. An *edge* connects a body to the next one below it.
Confidences also allow for *counting errors*: a body that was missed between two others, or a false positive.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from statistics import median

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_segment_lengths
from SpineLabelerLib.labeling.rib_evidence import iter_rib_odds
from SpineLabelerLib.spine.anatomy import L1, L5, LEVEL_INDEX, LEVELS, TYPICAL_VARIANT, Variant
from SpineLabelerLib.spine.column import Column

BodyLevels = tuple[str | None, ...]
"""The level of each body of a column, or None for a body above C1 or below S1."""

PADDING_STATE_COUNT = 30
"""The number of states above C1 and below S2. Bodies that a pin forces into them have no level."""
STATE_COUNT = len(LEVELS) + 2 * PADDING_STATE_COUNT
MIN_EDGE_LENGTH_MM = 1e-3
"""Keeps the logarithm finite if the user places two points at the same position."""


@dataclass(frozen=True)
class PosteriorParameters:
    thoracic_prior: Mapping[int, float] = field(default_factory=lambda: {11: 0.015, 12: 1.0, 13: 0.012})
    """The prevalence of each number of thoracic vertebrae, relative to the typical number."""
    lumbar_prior: Mapping[int, float] = field(default_factory=lambda: {4: 0.02, 5: 1.0, 6: 0.04})
    """The same for the lumbar vertebrae."""
    padding_cost: float = 2.0
    """The negative log odds of a body per state beyond either end of the spine."""
    max_penalized_padding: int = 3
    """The cost stops growing after this many states, so that a pin can force a body arbitrarily far."""
    min_log_likelihood: float = -50
    """A floor on the evidence, so that a pin can override any appearance."""
    max_numbering_count: int = 12
    """It exceeds the number of variants, so that at least one retained numbering starts at another level."""

    base_error_log_odds: float = -9.0
    """The log odds of a counting error between two high-scoring, evenly spaced bodies."""
    max_error_log_odds: float = 1.0
    """An upper limit, since spacing alone never proves a counting error."""
    neighbor_edge_count: int = 2
    """An edge is compared with only this many on each side, since the spacing increases down the spine."""
    long_edge_log_ratio: float = 0.16
    """The odds of a missed body rise above this log length ratio to the neighboring edges (17% longer)."""
    long_edge_slope: float = 25
    """Log odds per unit of log ratio. The odds are even at 1.7 times the length."""
    short_edge_log_ratio: float = 0.2
    """The odds of a body counted twice rise below the negative of this log ratio (18% shorter)."""
    short_edge_slope: float = 20
    """Log odds per unit of log ratio. The odds are even at half the length."""
    low_score_knots: tuple[float, ...] = (0, 0.1, 0.4)
    low_score_log_odds: tuple[float, ...] = (6.5, 5, 0)
    """The additional log odds of a false positive at each of `low_score_knots`. An inferred body has score 0."""


PARAMETERS = PosteriorParameters()


@dataclass(frozen=True)
class Numbering:
    variant: Variant
    levels: BodyLevels


class NumberingPosterior:
    """The posterior over the numberings of `column` with any of `variants`.

    Args:
        pinned_levels: The level of each pinned body, by body index.
        use_appearance: If False, only the pins and the body spacing are used as evidence.
    """

    def __init__(
        self, column: Column, variants: Sequence[Variant], pinned_levels: Mapping[int, str], use_appearance: bool = True
    ) -> None:
        self.variants = variants
        self._column = column
        self._state_levels = np.array([_list_state_levels(variant) for variant in variants], object)
        self._prior = np.array([_compute_prior(variant) for variant in variants])
        self._likelihood = np.ones((len(column), len(variants), STATE_COUNT))
        if use_appearance:
            level_likelihood = np.exp(np.maximum(column.evidence, PARAMETERS.min_log_likelihood))
            self._likelihood = np.stack([level_likelihood @ _build_emission_matrix(variant) for variant in variants], 1)
            for variant_index, variant in enumerate(variants):
                for body_index, odds in iter_rib_odds(column, variant, np.arange(STATE_COUNT) - PADDING_STATE_COUNT):
                    self._likelihood[body_index, variant_index] *= odds
        for body_index, level in pinned_levels.items():
            self._likelihood[body_index] *= self._state_levels == level

    @cached_property
    def numberings(self) -> list[Numbering]:
        """The most probable numberings without counting errors that satisfy the pins, in descending probability."""
        body_count = len(self._column)
        first_states = np.arange(STATE_COUNT - body_count + 1)
        with np.errstate(divide="ignore"):  # a state that a pin excludes has zero likelihood
            log_likelihood = np.log(self._likelihood)
        evidence = sum(log_likelihood[index][:, first_states + index] for index in range(body_count))
        scores = np.log(self._prior)[:, None] + evidence  # (variants, first states)
        best = np.argsort(-scores, axis=None, kind="stable")[: PARAMETERS.max_numbering_count]
        numberings = []
        for variant_index, first_state in zip(*np.unravel_index(best, scores.shape), strict=True):
            if np.isfinite(scores[variant_index, first_state]):
                variant = self.variants[variant_index]
                levels = _list_state_levels(variant)[first_state : first_state + body_count]
                numberings.append(Numbering(variant, levels))
        return numberings

    def compute_confidences(self, levels: BodyLevels, allow_counting_errors: bool = True) -> Array:
        """Return the (bodies,) marginal probability of each of `levels`, by the forward-backward algorithm."""
        if allow_counting_errors:
            miss_odds, duplicate_odds = np.exp(compute_counting_error_log_odds(self._column))
        else:
            miss_odds, duplicate_odds = np.zeros((2, len(self._column) - 1))
        uniform = np.ones(self._state_levels.shape)
        forward = _run_forward_pass(uniform * self._prior[:, None], self._likelihood, miss_odds, duplicate_odds)
        # The backward pass is a forward pass with the bodies, edges and states reversed.
        backward = _run_forward_pass(uniform, self._likelihood[::-1, :, ::-1], miss_odds[::-1], duplicate_odds[::-1])
        joint = forward * backward[::-1, :, ::-1] * self._likelihood
        return np.array(
            [joint[index][self._state_levels == level].sum() / joint[index].sum() for index, level in enumerate(levels)]
        )


def compute_counting_error_log_odds(column: Column) -> Array:
    """Return (2, edges) log odds: that a body was missed in each edge, and that its lower body is a false positive."""
    base = PARAMETERS.base_error_log_odds
    log_ratios = _compute_log_length_ratios(column.ras)
    miss = base + PARAMETERS.long_edge_slope * np.maximum(0, log_ratios - PARAMETERS.long_edge_log_ratio)
    duplicate = base + PARAMETERS.short_edge_slope * np.maximum(0, -log_ratios - PARAMETERS.short_edge_log_ratio)
    duplicate += np.interp(column.scores[1:], PARAMETERS.low_score_knots, PARAMETERS.low_score_log_odds)
    duplicate[-1:] = base  # a false positive at the end shifts no other level
    return np.minimum([miss, duplicate], PARAMETERS.max_error_log_odds)


def _compute_prior(variant: Variant) -> float:
    return PARAMETERS.thoracic_prior[variant.thoracic] * PARAMETERS.lumbar_prior[variant.lumbar]


@cache
def _list_state_levels(variant: Variant) -> BodyLevels:
    """Return the level of each state, or None for a state above C1 or below S1."""
    levels = (None,) * PADDING_STATE_COUNT + variant.levels[:-1]
    return levels + (None,) * (STATE_COUNT - len(levels))


@cache
def _build_emission_matrix(variant: Variant) -> Array:
    """Return the (levels, states) probability that a detector predicts each of `LEVELS` for a body in each state.

    Detectors count from the nearer end of the spine. With an extra or missing vertebra, the prediction in the middle
    is therefore a mixture of the levels counted from above and from below.
    """
    index_from_above = np.arange(STATE_COUNT) - PADDING_STATE_COUNT
    index_from_below = index_from_above - (len(variant.levels) - len(LEVELS))
    # The weight from below rises from 0 at T2 to 1 at L5, most steeply around the extra or missing vertebra.
    atypical_index = L1 - 1.0 if variant.thoracic != TYPICAL_VARIANT.thoracic else L1 + 1.5
    knots = [LEVEL_INDEX["T2"], atypical_index - 1.5, atypical_index + 1.5, L5]
    weight_from_below = np.interp(index_from_above, knots, [0, 0.3, 0.8, 1])
    matrix = np.zeros((len(LEVELS), STATE_COUNT))
    for level_index, weight in ((index_from_above, 1 - weight_from_below), (index_from_below, weight_from_below)):
        matrix[np.clip(level_index, 0, len(LEVELS) - 1), np.arange(STATE_COUNT)] += weight
    padding_depth = np.maximum(-index_from_above, index_from_above - len(variant.levels) + 1)
    return matrix * np.exp(-PARAMETERS.padding_cost * np.clip(padding_depth, 0, PARAMETERS.max_penalized_padding))


def _run_forward_pass(initial: Array, likelihood: Array, miss_odds: Array, duplicate_odds: Array) -> Array:
    """Return the (bodies, variants, states) distribution of each body's state, given the preceding bodies.

    Args:
        initial: (variants, states) distribution for the first body.
        likelihood: (bodies, variants, states) likelihood of each body's evidence.
        miss_odds: (edges,) odds that a body was missed in each edge.
        duplicate_odds: (edges,) odds that the lower body of each edge is a false positive.
    """
    messages = np.empty(likelihood.shape)
    messages[0] = initial
    for edge in range(len(likelihood) - 1):
        upper = messages[edge] * likelihood[edge]
        lower = duplicate_odds[edge] * upper  # remain in the same state
        lower[:, 1:] += upper[:, :-1]  # advance one state
        lower[:, 2:] += miss_odds[edge] * upper[:, :-2]  # skip one state
        messages[edge + 1] = lower / lower.sum()
    return messages


def _compute_log_length_ratios(centers: Array) -> Array:
    """Return the log ratio of each edge's length to the median of its neighbors. `centers` is (bodies, 3) in mm."""
    lengths = np.maximum(compute_segment_lengths(centers), MIN_EDGE_LENGTH_MM).tolist()
    radius = PARAMETERS.neighbor_edge_count
    ratios = []
    for edge, length in enumerate(lengths):
        neighbor_lengths = lengths[max(0, edge - radius) : edge] + lengths[edge + 1 : edge + 1 + radius]
        ratios.append(length / median(neighbor_lengths) if neighbor_lengths else 1.0)
    return np.log(ratios)

"""The most probable numbering of a column, with its confidences. It is the input of the uncertainty checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.lumbosacral_junction import LumbosacralJunction, measure_junction
from SpineLabelerLib.labeling.posterior import BodyLevels, NumberingPosterior
from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT, VARIANTS, Variant
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.system.errors import PinError

ATYPICAL_VARIANTS = tuple(variant for variant in VARIANTS if variant != TYPICAL_VARIANT)
SINGLE_REGION_VARIANTS = tuple(
    variant
    for variant in VARIANTS
    if variant.thoracic == TYPICAL_VARIANT.thoracic or variant.lumbar == TYPICAL_VARIANT.lumbar
)
"""The variants that are atypical in at most one region. Only ribs, pins or the user can select another one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NumberingEstimate:
    """The most probable numbering of `column`. The arrays have shape (bodies,)."""

    column: Column
    pinned_levels: Mapping[int, str]
    """The level of each pinned body, by body index."""
    landmark_indices: Mapping[str, int]
    """The body index of each visible landmark level."""
    variant: Variant
    is_variant_chosen: bool
    """Whether the user chose `variant`."""
    is_variant_detected: bool
    """Whether the evidence favors an atypical variant. False if only the user's choice or pins require one."""
    levels: BodyLevels
    reported_indices: list[int]
    """The indices of the complete bodies that have a level."""
    runner_up: BodyLevels | None
    """The most probable numbering that assigns another level to a reported body."""
    confidences: Array
    """The probability that each level is correct."""
    error_free_confidences: Array
    """The same probability, given that no body was missed or counted twice."""
    counting_error_losses: Array
    """The confidence that each level loses because a body may have been missed or counted twice."""

    @property
    def all_indices(self) -> tuple[int, ...]:
        return tuple(range(len(self.column)))

    @property
    def min_error_free_confidence(self) -> float:
        """The minimum of `error_free_confidences` over the reported bodies."""
        return float(self.error_free_confidences[self.reported_indices].min())

    @property
    def has_upper_landmark(self) -> bool:
        return _has_upper_landmark(self.landmark_indices)

    @property
    def has_last_rib_landmark(self) -> bool:
        """Whether the last rib is unambiguous and on the last thoracic vertebra."""
        rib = self.column.last_rib
        return bool(rib and rib.is_unambiguous and self.levels[rib.body_index] == self.variant.last_thoracic)

    @property
    def has_reference(self) -> bool:
        """Whether there is a pin or a landmark to count from."""
        return bool(self.pinned_levels or self.landmark_indices or self.has_last_rib_landmark)

    @cached_property
    def junction(self) -> LumbosacralJunction | None:
        """The morphology at the S1 landmark, or None if it cannot be measured."""
        return measure_junction(self.column, self.landmark_indices["S1"]) if "S1" in self.landmark_indices else None

    @property
    def is_sacrum_shape_missing(self) -> bool:
        """Whether the S1 landmark has no shape although other bodies have one."""
        shapes = self.column.shapes
        return "S1" in self.landmark_indices and shapes[self.landmark_indices["S1"]] is None and any(shapes)


def estimate_numbering(
    column: Column, pinned_levels: Mapping[int, str], chosen_variant: Variant | None
) -> NumberingEstimate | None:
    """Return the most probable numbering that satisfies the constraints, or None if it labels no complete body.

    Args:
        pinned_levels: The level of each pinned body, by body index.
        chosen_variant: The user's variant, or None to select it from the evidence.

    Raises:
        PinError: If no numbering satisfies `pinned_levels` and `chosen_variant`.
    """
    if not column.is_complete.any():
        return None
    landmark_indices = column.find_visible_landmarks()
    posterior = _build_posterior(column, landmark_indices, pinned_levels, chosen_variant)
    best, *alternatives = posterior.numberings
    reported_indices = [index for index, level in enumerate(best.levels) if level and column.is_complete[index]]
    if not reported_indices:
        return None
    competing_levels = (
        alternative.levels
        for alternative in alternatives
        if any(alternative.levels[index] != best.levels[index] for index in reported_indices)
    )

    confidence_posterior = posterior
    if pinned_levels and NumberingPosterior(column, posterior.variants, {}).numberings[0].levels != best.levels:
        # The pins override the appearance evidence, so only the body spacing can still reduce the confidence.
        confidence_posterior = NumberingPosterior(column, [best.variant], pinned_levels, use_appearance=False)
    confidences = confidence_posterior.compute_confidences(best.levels)
    error_free_confidences = confidence_posterior.compute_confidences(best.levels, allow_counting_errors=False)

    losses = error_free_confidences - confidences
    if best.variant != TYPICAL_VARIANT and len(confidence_posterior.variants) > 1:
        # A counting error could also explain an atypical variant. That has its own reason, so hold the variant fixed.
        variant_posterior = NumberingPosterior(column, [best.variant], pinned_levels)
        losses = variant_posterior.compute_confidences(best.levels, allow_counting_errors=False)
        losses -= variant_posterior.compute_confidences(best.levels)
    if "C1" in best.levels:  # its position is imprecise, and no other level depends on it
        losses[best.levels.index("C1")] = 0

    return NumberingEstimate(
        column=column,
        pinned_levels=pinned_levels,
        landmark_indices=landmark_indices,
        variant=best.variant,
        is_variant_chosen=chosen_variant is not None,
        is_variant_detected=best.variant != TYPICAL_VARIANT and TYPICAL_VARIANT in posterior.variants,
        levels=best.levels,
        reported_indices=reported_indices,
        runner_up=next(competing_levels, None),
        confidences=confidences,
        error_free_confidences=error_free_confidences,
        counting_error_losses=losses,
    )


def _has_upper_landmark(landmark_indices: Mapping[str, int]) -> bool:
    return bool(landmark_indices.keys() - {"S1"})


def _build_posterior(
    column: Column,
    landmark_indices: Mapping[str, int],
    pinned_levels: Mapping[int, str],
    chosen_variant: Variant | None,
) -> NumberingPosterior:
    """Return the posterior over the admissible variants: only the typical one, unless scan or user indicate others."""
    identifiable_variants = _list_identifiable_variants(column, landmark_indices)
    variant_groups: list[tuple[Variant, ...]]  # the first group that is compatible with the pins is used
    if chosen_variant:
        variant_groups = [(chosen_variant,)]
    elif identifiable_variants == (TYPICAL_VARIANT,):
        variant_groups = [(TYPICAL_VARIANT,), ATYPICAL_VARIANTS]
    elif not pinned_levels:
        variant_groups = [identifiable_variants]
    else:
        detected = NumberingPosterior(column, identifiable_variants, {}).numberings[0].variant
        variant_groups = [
            (TYPICAL_VARIANT,) if detected == TYPICAL_VARIANT else (TYPICAL_VARIANT, detected),
            ATYPICAL_VARIANTS,
        ]
    for variants in variant_groups:
        posterior = NumberingPosterior(column, variants, pinned_levels)
        if posterior.numberings:
            return posterior
    raise _build_pin_conflict_error(pinned_levels, chosen_variant)


def _list_identifiable_variants(column: Column, landmark_indices: Mapping[str, int]) -> tuple[Variant, ...]:
    """Return the variants that the scan can distinguish. Counting a region needs a landmark at both of its ends."""
    has_upper_landmark, has_sacrum = _has_upper_landmark(landmark_indices), "S1" in landmark_indices
    if column.last_rib:
        return tuple(
            variant
            for variant in VARIANTS
            if (has_upper_landmark or variant.thoracic == TYPICAL_VARIANT.thoracic)
            and (has_sacrum or variant.lumbar == TYPICAL_VARIANT.lumbar)
        )
    return SINGLE_REGION_VARIANTS if has_upper_landmark and has_sacrum else (TYPICAL_VARIANT,)


def _build_pin_conflict_error(pinned_levels: Mapping[int, str], chosen_variant: Variant | None) -> PinError:
    pins = sorted(pinned_levels.items())
    if len(pins) == 1:
        return PinError(f"A spine with {chosen_variant} has no {pins[0][1]}. Remove the pin or choose another variant.")
    offsets = "; ".join(
        f"{lower} is {lower_index - upper_index} below {upper}"
        for (upper_index, upper), (lower_index, lower) in pairwise(pins)
    )
    return PinError(f"The pins contradict each other: among the detected vertebrae, {offsets}. Remove or move one.")

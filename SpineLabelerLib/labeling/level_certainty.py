"""Finds the levels of an uncertain result that are nevertheless certain, because all plausible numberings agree."""

from collections.abc import Sequence

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.numbering import NumberingEstimate
from SpineLabelerLib.labeling.uncertainty import PARAMETERS, compute_sacral_threshold
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, TYPICAL_VARIANT
from SpineLabelerLib.spine.uncertainty import ReasonCode, UncertaintyReason

ANOMALY_CODES = frozenset({ReasonCode.VERTEBRAL_ANOMALY, ReasonCode.POSSIBLE_UNDETECTED_VERTEBRA})
LOCALIZED_CODES = ANOMALY_CODES | {
    ReasonCode.ANATOMICAL_VARIANT,
    ReasonCode.LAST_RIB_MISMATCH,
    ReasonCode.AMBIGUOUS_VERTEBRA_COUNT,
    ReasonCode.AMBIGUOUS_SACRUM,
    ReasonCode.WEAK_UPPER_LANDMARK,
    ReasonCode.UNEXPLAINED_SPACING,
}
"""The reasons that the posterior can localize. Any other code, including a new one, makes every level uncertain."""


def find_certain_levels(estimate: NumberingEstimate, reasons: Sequence[UncertaintyReason]) -> Array:
    """Return a (bodies,) boolean mask of the bodies whose level is certain despite `reasons`."""
    codes = {reason.code for reason in reasons}
    if not codes:
        return np.ones(len(estimate.levels), bool)
    if not codes <= LOCALIZED_CODES:
        return np.zeros(len(estimate.levels), bool)
    # Each level must pass the tests for a confident result, at the strictest threshold of any landmark.
    threshold = max(compute_sacral_threshold(estimate), *PARAMETERS.upper_landmark_thresholds.values())
    confidence_losses = estimate.error_free_confidences - estimate.confidences
    is_certain = estimate.error_free_confidences >= threshold
    is_certain &= confidence_losses <= PARAMETERS.max_counting_error_loss
    if ReasonCode.UNEXPLAINED_SPACING in codes or codes & ANOMALY_CODES:
        is_certain &= _find_unaffected_by_counting_errors(estimate, confidence_losses)
    if codes & ANOMALY_CODES:
        anomaly_reasons = [reason for reason in reasons if reason.code in ANOMALY_CODES]
        is_certain &= _find_unaffected_by_anomalies(estimate, anomaly_reasons)
    if ReasonCode.ANATOMICAL_VARIANT in codes:
        is_certain &= _find_unaffected_by_variant(estimate)
    if ReasonCode.LAST_RIB_MISMATCH in codes:
        is_certain &= _find_unaffected_by_last_rib(estimate)
    return is_certain


def _find_unaffected_by_counting_errors(estimate: NumberingEstimate, confidence_losses: Array) -> Array:
    """Exclude the affected bodies and their neighbors, which may be two fused bodies or a false positive."""
    has_loss = confidence_losses > PARAMETERS.baseline_counting_error_loss
    is_affected = has_loss.copy()
    is_affected[:-1] |= has_loss[1:]
    is_affected[1:] |= has_loss[:-1]
    is_affected[list(estimate.pinned_levels)] = False
    return ~is_affected


def _find_unaffected_by_anomalies(estimate: NumberingEstimate, reasons: Sequence[UncertaintyReason]) -> Array:
    """Select the bodies that are reachable from a pin, or else a landmark, without passing an affected body."""
    origins = list(estimate.pinned_levels) or list(estimate.landmark_indices.values())
    affected_indices = {index for reason in reasons for index in reason.affected_indices}

    def is_reachable(index: int, origin: int) -> bool:
        return affected_indices.isdisjoint(range(min(index, origin), max(index, origin) + 1))

    return np.array(
        [
            index in estimate.pinned_levels or any(is_reachable(index, origin) for origin in origins)
            for index in estimate.all_indices
        ]
    )


def _find_unaffected_by_last_rib(estimate: NumberingEstimate) -> Array:
    """Select C1 to T11 if they are counted from above. No level that is counted only from the sacrum is certain."""
    unaffected_levels = TYPICAL_VARIANT.levels[: LEVEL_INDEX["T11"] + 1] if estimate.has_upper_landmark else ()
    return np.array([level in unaffected_levels for level in estimate.levels])


def _find_unaffected_by_variant(estimate: NumberingEstimate) -> Array:
    """Select the levels that hold whether an extra or missing vertebra is called thoracic or lumbar.

    Radiologists assign it to either region, regardless of its appearance.
    """
    variant = estimate.variant
    thoracic_count_with_five_lumbar = variant.thoracic + variant.lumbar - TYPICAL_VARIANT.lumbar
    last_level = f"T{min(TYPICAL_VARIANT.thoracic, variant.thoracic, thoracic_count_with_five_lumbar)}"
    unaffected_levels = TYPICAL_VARIANT.levels[: LEVEL_INDEX[last_level] + 1]
    return np.array([level in unaffected_levels for level in estimate.levels])

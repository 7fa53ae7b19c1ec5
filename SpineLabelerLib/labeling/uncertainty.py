"""The checks that make a numbering uncertain. A result is confident if no check yields a reason.

The checks are independent of each other. `SUPERSEDED_BY` alone decides which of two overlapping reasons is reported.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from SpineLabelerLib.labeling.numbering import NumberingEstimate
from SpineLabelerLib.labeling.numbering_text import NUMBER_WORDS, describe_anomaly
from SpineLabelerLib.labeling.rib_evidence import has_first_rib_mismatch
from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT
from SpineLabelerLib.spine.column import UNCERTAIN_ANOMALIES, Anomaly, Column
from SpineLabelerLib.spine.uncertainty import ReasonCode, UncertaintyReason


@dataclass(frozen=True)
class UncertaintyParameters:
    upper_landmark_thresholds: Mapping[str, float] = field(default_factory=lambda: {"C2": 0.99, "T1": 0.997})
    """Minimum confidence of a numbering from C2 or T1. The calibrated sacral threshold is higher because of
    transitional vertebrae; these landmarks are confused less often."""
    min_typical_disc_contrast: float = 0.45
    """95% of the training scans have a greater `LumbosacralJunction.disc_contrast`."""
    transitional_log_odds: float = 8.0
    """Additional log odds required per unit of disc contrast below the minimum. Equal discs need 37 times the odds."""
    unmeasured_junction_odds: float = 10
    """The factor on the required odds if S1 has no shape, so that the disc below it cannot be measured. In cropped and
    blurred training scans, such junctions were mislabeled with up to six times the odds of the threshold."""
    last_rib_threshold: float = 0.98
    """Minimum confidence of a numbering from the last rib alone. The rib gives odds of 10:1, so the appearance must
    agree too. In 33 views of held-out training scans with the twelfth ribs erased, errors reached at most 0.86."""
    max_counting_error_loss: float = 0.025
    """Maximum confidence lost to counting errors. An entire, evenly spaced spine loses about a quarter of this."""
    baseline_counting_error_loss: float = 0.005
    """The loss of a level twenty evenly spaced bodies from its landmark. It is the limit once an error is suspected."""
    max_confidence_without_landmark: float = 0.97
    """Without a landmark, even bodies of unambiguous appearance may belong to an atypical variant."""


PARAMETERS = UncertaintyParameters()

NUMBERING_CONFLICT_CODES = frozenset(
    {ReasonCode.ANATOMICAL_VARIANT, ReasonCode.LAST_RIB_MISMATCH, ReasonCode.LANDMARK_MISMATCH}
)
SUPERSEDED_BY: Mapping[ReasonCode, Collection[ReasonCode]] = {
    # A conflict explains the low confidence, and already asks the user to verify the numbering.
    ReasonCode.AMBIGUOUS_VERTEBRA_COUNT: NUMBERING_CONFLICT_CODES,
    ReasonCode.AMBIGUOUS_SACRUM: NUMBERING_CONFLICT_CODES,
    ReasonCode.WEAK_UPPER_LANDMARK: NUMBERING_CONFLICT_CODES,
    # A block vertebra or a vertebra plana explains the spacing next to it.
    ReasonCode.UNEXPLAINED_SPACING: {ReasonCode.VERTEBRAL_ANOMALY},
}
"""The precedence table. A reason is omitted if a reason with one of these codes affects one of the same bodies."""

LANDMARK_DESCRIPTIONS = {"C2": "C2", "T1": "the first rib-bearing vertebra", "S1": "the first sacral segment"}
PIN_ADVICE = "Verify the level, and pin the correct one."
RIB_ADVICE = "Verify the ribs, and pin the correct level."


def collect_uncertainty_reasons(estimate: NumberingEstimate) -> tuple[UncertaintyReason, ...]:
    """Run every check on `estimate`, and return the reasons that are not superseded, in reporting order."""
    reasons = [reason for check in CHECKS for reason in check(estimate)]
    return tuple(reason for reason in reasons if not any(_is_superseded(reason, other) for other in reasons))


def _is_superseded(reason: UncertaintyReason, other: UncertaintyReason) -> bool:
    has_precedence = other.code in SUPERSEDED_BY.get(reason.code, ())
    return has_precedence and not set(reason.affected_indices).isdisjoint(other.affected_indices)


def check_acquisition(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield the column's acquisition warnings. A pin does not resolve them."""
    for warning in estimate.column.acquisition_warnings:
        yield UncertaintyReason(ReasonCode.ACQUISITION_WARNING, warning, estimate.all_indices)


def check_variant(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if the evidence favors an atypical number of thoracic or lumbar vertebrae."""
    if not estimate.is_variant_detected:
        return
    finding = f"the spine has {estimate.variant}"
    if rib_finding := _describe_atypical_ribs(estimate):
        finding = f"{rib_finding}, so the spine is numbered with {estimate.variant}"
    message = f"Variant anatomy: {finding}. Verify the numbering, then confirm it or choose another variant."
    yield UncertaintyReason(ReasonCode.ANATOMICAL_VARIANT, message, estimate.all_indices)


def check_last_rib_level(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if the other landmarks place the last rib on a level other than the last thoracic one."""
    last_rib = estimate.column.last_rib
    if not last_rib or estimate.pinned_levels or not estimate.landmark_indices or estimate.is_variant_chosen:
        return
    if estimate.levels[last_rib.body_index] != estimate.variant.last_thoracic:
        finding = _describe_atypical_ribs(estimate) or "a pair of ribs may be absent or supernumerary"
        message = (
            f"The last full rib is at {_describe_body(estimate, last_rib.body_index)}: {finding}. "
            "Verify the ribs, then confirm the levels or choose another variant."
        )
        yield UncertaintyReason(ReasonCode.LAST_RIB_MISMATCH, message, (last_rib.body_index,))


def check_landmark_present(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if there is no pin, landmark or last rib to count from."""
    if not estimate.has_reference and not estimate.column.last_rib:
        message = (
            "Neither C2 nor the sacrum (nor, on CT, the first or last rib) is clearly in the field of view. "
            "Pin one vertebra whose level you know."
        )
        yield UncertaintyReason(ReasonCode.NO_LANDMARK, message, estimate.all_indices)


def check_direction(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if the levels follow from one pin, and could run either way from it."""
    if len(estimate.pinned_levels) == 1 and len(estimate.column) > 1 and not estimate.column.has_known_direction:
        message = (
            "The scan does not show which end of the spine is superior, so one pin does not determine the other "
            "levels. Pin a second vertebra, or confirm the levels."
        )
        yield UncertaintyReason(ReasonCode.UNKNOWN_DIRECTION, message, estimate.all_indices)


def check_last_rib_ambiguity(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if the last rib is the only landmark, and could belong to either of two levels."""
    last_rib = estimate.column.last_rib
    if not last_rib or estimate.pinned_levels or estimate.landmark_indices:
        return
    if estimate.has_last_rib_landmark and estimate.min_error_free_confidence >= PARAMETERS.last_rib_threshold:
        return
    if last_rib.has_stumps_below:
        finding = "the next vertebra has either hypoplastic ribs or long transverse processes"
    elif last_rib.is_unilateral:
        finding = "it is unilateral"
    else:
        finding = (
            f"that vertebra is not typical of {estimate.variant.last_thoracic}, and hypoplastic ribs are easily missed"
        )
    message = f"The last full rib is at {_describe_body(estimate, last_rib.body_index)}, but {finding}. {RIB_ADVICE}"
    yield UncertaintyReason(ReasonCode.AMBIGUOUS_LAST_RIB, message, (last_rib.body_index,))


def check_landmark_levels(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason for each body that resembles a landmark but is assigned another level."""
    if estimate.pinned_levels:
        return
    for level, index in estimate.landmark_indices.items():
        if estimate.levels[index] != level:
            message = (
                f"The numbering conflicts with a landmark: {_describe_body(estimate, index)} has the appearance of "
                f"{LANDMARK_DESCRIPTIONS[level]}. {PIN_ADVICE}"
            )
            yield UncertaintyReason(ReasonCode.LANDMARK_MISMATCH, message, (index,))


def check_first_rib(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if the traced ribs do not start at the T1 landmark, and there is no C2 to count from."""
    if not estimate.pinned_levels and "C2" not in estimate.landmark_indices and has_first_rib_mismatch(estimate.column):
        index = estimate.landmark_indices["T1"]
        message = (
            f"The ribs do not start at {_describe_body(estimate, index)}, which has the appearance of the first "
            f"thoracic vertebra: there may be cervical ribs. {RIB_ADVICE}"
        )
        yield UncertaintyReason(ReasonCode.FIRST_RIB_MISMATCH, message, (index,))


def check_confidence(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if a level is below the confidence threshold. Its code depends on how the runner-up differs."""
    landmark_indices = estimate.landmark_indices
    if estimate.pinned_levels or not landmark_indices:
        return
    if estimate.min_error_free_confidence >= compute_confidence_threshold(estimate):
        return
    landmark = "S1" if "S1" in landmark_indices else next(iter(landmark_indices))
    alternative = (estimate.runner_up or estimate.levels)[landmark_indices[landmark]]
    if alternative == landmark:
        code = ReasonCode.AMBIGUOUS_VERTEBRA_COUNT
        message = "The number of thoracic or lumbar vertebrae is uncertain. Count the vertebrae, and pin one."
    elif landmark == "S1":
        code = ReasonCode.AMBIGUOUS_SACRUM
        message = (
            f"Possible lumbosacral transitional vertebra: S1 may instead be {alternative or 'S2'}"
            f"{_describe_junction(estimate)}. {PIN_ADVICE}"
        )
    else:
        code = ReasonCode.WEAK_UPPER_LANDMARK
        message = (
            f"{landmark} is not identified with confidence: it may instead be "
            f"{alternative or 'a structure other than a vertebra'}. {PIN_ADVICE}"
        )
    yield UncertaintyReason(code, message, estimate.all_indices)


def check_image_quality(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield the column's image quality warnings, unless a pin shows that the user has inspected the image."""
    if not estimate.pinned_levels:
        for warning in estimate.column.quality_warnings:
            yield UncertaintyReason(ReasonCode.IMAGE_QUALITY, warning, estimate.all_indices)


def check_anomalies(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason for each unresolved anomaly. It affects the anomalous body and both of its neighbors."""
    for index in find_unresolved_anomalies(estimate.column, estimate.pinned_levels):
        anomaly = estimate.column.anomalies[index]
        code = (
            ReasonCode.POSSIBLE_UNDETECTED_VERTEBRA
            if anomaly == Anomaly.POSSIBLE_UNDETECTED_VERTEBRA
            else ReasonCode.VERTEBRAL_ANOMALY
        )
        finding = describe_anomaly(anomaly, *_describe_body_pair(estimate, max(0, index - 1), index))
        message = f"{finding} Verify this, then confirm the levels or add or delete a point."
        yield UncertaintyReason(code, message, estimate.all_indices[max(0, index - 1) : index + 2])


def check_spacing(estimate: NumberingEstimate) -> Iterator[UncertaintyReason]:
    """Yield a reason if a body may have been missed or counted twice, at the edge where confidence drops most."""
    losses = estimate.counting_error_losses
    if len(estimate.column) < 2 or losses[estimate.reported_indices].max() <= PARAMETERS.max_counting_error_loss:
        return
    upper_index = int(np.abs(np.diff(losses)).argmax())
    upper, lower = _describe_body_pair(estimate, upper_index, upper_index + 1)
    message = (
        f"The spacing between {upper} and {lower} is irregular: a vertebra may have been missed or counted twice. "
        "Verify this, then add, delete or pin a point."
    )
    yield UncertaintyReason(ReasonCode.UNEXPLAINED_SPACING, message, (upper_index, upper_index + 1))


CHECKS = (
    check_acquisition,
    check_variant,
    check_last_rib_level,
    check_landmark_present,
    check_direction,
    check_last_rib_ambiguity,
    check_landmark_levels,
    check_first_rib,
    check_confidence,
    check_image_quality,
    check_anomalies,
    check_spacing,
)
"""The checks in reporting order."""


def find_unresolved_anomalies(column: Column, pinned_indices: Collection[int]) -> list[int]:
    """Return the indices of the bodies with an anomaly that causes uncertainty and has no pin on both sides."""
    return [
        index
        for index, anomaly in enumerate(column.anomalies)
        if anomaly in UNCERTAIN_ANOMALIES
        and not (pinned_indices and min(pinned_indices) < index <= max(pinned_indices))
    ]


def compute_confidence_threshold(estimate: NumberingEstimate) -> float:
    """Return the minimum error-free confidence of a confident result. The most reliable visible landmark sets it."""
    thresholds = PARAMETERS.upper_landmark_thresholds
    upper_thresholds = [thresholds[level] for level in estimate.landmark_indices if level in thresholds]
    return min([compute_sacral_threshold(estimate), *upper_thresholds])


def compute_sacral_threshold(estimate: NumberingEstimate) -> float:
    """Return the calibrated threshold, raised if the discs above and below S1 are similar or cannot be compared."""
    odds_factor = 1.0
    if estimate.junction:
        contrast_deficit = max(0.0, PARAMETERS.min_typical_disc_contrast - estimate.junction.disc_contrast)
        odds_factor = math.exp(PARAMETERS.transitional_log_odds * contrast_deficit)
    elif estimate.is_sacrum_shape_missing:
        odds_factor = PARAMETERS.unmeasured_junction_odds
    return 1 - (1 - estimate.column.min_sacral_confidence) / odds_factor


def _describe_body(estimate: NumberingEstimate, index: int) -> str:
    """Return the level of the body at `index`, or a phrase for its position if it is above C1 or below S1."""
    if level := estimate.levels[index]:
        return level
    return "a structure above C1" if index < estimate.reported_indices[0] else "a segment below S1"


def _describe_body_pair(estimate: NumberingEstimate, upper_index: int, lower_index: int) -> tuple[str, str]:
    """Return distinct descriptions of two adjacent bodies, even if neither has a level."""
    upper, lower = _describe_body(estimate, upper_index), _describe_body(estimate, lower_index)
    return upper, "the next one" if upper == lower and upper_index != lower_index else lower


def _describe_junction(estimate: NumberingEstimate) -> str:
    """Return the signs of a transitional vertebra in parentheses with a leading space, or "" if there are none."""
    signs = estimate.junction.transitional_signs if estimate.junction else []
    if estimate.is_sacrum_shape_missing:
        signs = ["it is incompletely imaged or indistinct"]
    return f" ({', and '.join(signs)})" if signs else ""


def _describe_atypical_ribs(estimate: NumberingEstimate) -> str:
    """Describe an atypical number of rib pairs, or of vertebrae between last rib and sacrum. Return "" if typical."""
    last_rib, levels = estimate.column.last_rib, estimate.levels
    if not last_rib:
        return ""
    findings = []
    if estimate.has_upper_landmark and "T1" in levels:
        pair_count = last_rib.body_index - levels.index("T1") + 1
        if pair_count != TYPICAL_VARIANT.thoracic:
            findings.append(f"there are {NUMBER_WORDS.get(pair_count, pair_count)} pairs of full ribs")
    if "S1" in estimate.landmark_indices and "S1" in levels:
        body_count = levels.index("S1") - last_rib.body_index - 1
        if body_count != TYPICAL_VARIANT.lumbar:
            findings.append(
                f"{NUMBER_WORDS.get(body_count, body_count)} vertebrae lie between the last rib and the sacrum"
            )
    return ", and ".join(findings)

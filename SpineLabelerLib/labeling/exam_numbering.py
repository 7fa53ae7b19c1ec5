"""Decides between the numbering of the labeled scan alone and that of the column joined with the exam's other series.

A reliable series can change the levels and remove uncertainty. Any other makes the result uncertain if it disagrees,
and has no effect if it agrees.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from SpineLabelerLib.labeling.extensions import JoinedColumn, Reliability, join_extensions
from SpineLabelerLib.labeling.numbering import NumberingEstimate, estimate_numbering
from SpineLabelerLib.labeling.numbering_text import describe_series
from SpineLabelerLib.labeling.posterior import BodyLevels
from SpineLabelerLib.labeling.uncertainty import collect_uncertainty_reasons
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.uncertainty import ReasonCode, UncertaintyReason


@dataclass(frozen=True, eq=False)
class ExamNumbering:
    """A numbering with its uncertainty reasons. All indices refer to `estimate.column`."""

    estimate: NumberingEstimate
    reasons: tuple[UncertaintyReason, ...]
    scan_indices: range
    """The bodies of the labeled scan."""

    @property
    def reported_indices(self) -> list[int]:
        """The complete bodies of the labeled scan that have a level."""
        return [index for index in self.estimate.reported_indices if index in self.scan_indices]

    @property
    def scan_levels(self) -> BodyLevels:
        return tuple(self.estimate.levels[index] for index in self.scan_indices)

    @property
    def scan_reasons(self) -> tuple[UncertaintyReason, ...]:
        """`reasons`, with indices that refer to the labeled scan's column."""
        return tuple(
            reason._replace(
                affected_indices=tuple(
                    self.scan_indices.index(index) for index in reason.affected_indices if index in self.scan_indices
                )
            )
            for reason in self.reasons
        )

    def agrees_with(self, other: ExamNumbering) -> bool:
        """Return whether this has the levels and variant of `other`, without contradicting another series' landmark."""
        levels, landmarks = self.estimate.levels, self.estimate.landmark_indices.items()
        fits_landmarks = all(index in self.scan_indices or levels[index] == level for level, index in landmarks)
        return fits_landmarks and (self.scan_levels, self.estimate.variant) == (
            other.scan_levels,
            other.estimate.variant,
        )


def number_exam(column: Column, pinned_levels: Mapping[int, str], variant: Variant | None) -> ExamNumbering | None:
    """Number `column` with its extensions. See `estimate_numbering` for the arguments, None and errors."""

    def number_column(joined: JoinedColumn) -> ExamNumbering | None:
        start = joined.first_index
        shifted_pins = {start + index: level for index, level in pinned_levels.items()}
        estimate = estimate_numbering(joined.column, shifted_pins, variant)
        if estimate is None:
            return None
        result = ExamNumbering(estimate, collect_uncertainty_reasons(estimate), range(start, start + len(column)))
        return result if result.reported_indices else None

    numbering = number_column(JoinedColumn(column, 0, ()))
    if numbering is None:
        return None
    is_user_constrained = bool(pinned_levels or variant)
    for reliability in sorted(Reliability, reverse=True):
        joined = join_extensions(column, reliability)
        if joined and joined.reliability == reliability and (alternative := number_column(joined)):
            numbering = _reconcile(numbering, alternative, joined, is_user_constrained)
    return numbering


def _reconcile(
    numbering: ExamNumbering, alternative: ExamNumbering, joined: JoinedColumn, is_user_constrained: bool
) -> ExamNumbering:
    """Return the numbering to report, given `numbering` without the extensions of `joined` and `alternative` with them.

    Args:
        is_user_constrained: Whether the user has pinned a level or chosen the variant, which resolves a disagreement.
    """
    agrees = alternative.agrees_with(numbering)
    if joined.reliability == Reliability.RELIABLE:
        if agrees:  # uncertainty about the levels in another series does not affect a scan whose own landmark suffices
            return numbering if alternative.reasons and not numbering.reasons else alternative
        if alternative.reasons or numbering.reasons or is_user_constrained:
            return alternative
    elif agrees or is_user_constrained:
        return numbering
    elif joined.reliability == Reliability.POOR:
        return _add_disagreement(numbering, alternative, joined)
    return _add_disagreement(alternative, numbering, joined)


def _add_disagreement(numbering: ExamNumbering, alternative: ExamNumbering, joined: JoinedColumn) -> ExamNumbering:
    """Return `numbering` with a reason that states the conflict, and with `alternative` as its runner-up.

    The new reason makes every level uncertain, so it replaces those that concern only the other series.
    """
    estimate, indices = numbering.estimate, numbering.scan_indices
    if alternative.scan_levels != numbering.scan_levels:
        runner_up = (*estimate.levels[: indices.start], *alternative.scan_levels, *estimate.levels[indices.stop :])
        estimate = replace(estimate, runner_up=runner_up)
    message = (
        f"Counting with {describe_series(joined.series)} and without it gives different numberings. "
        "Count the vertebrae on both, then pin one or choose the variant."
    )
    reason = UncertaintyReason(ReasonCode.SERIES_DISAGREEMENT, message, estimate.all_indices)
    scan_reasons = [other for other in numbering.reasons if not set(other.affected_indices).isdisjoint(indices)]
    return replace(numbering, estimate=estimate, reasons=(*scan_reasons, reason))

"""The evidence that the first and the last rib give for the levels of their vertebrae."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, T1, Variant
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.ribs import Rib


@dataclass(frozen=True)
class RibEvidenceParameters:
    """The keys of each mapping are the last full rib's offset in levels below the last thoracic vertebra."""

    last_rib_odds: Mapping[int, float] = field(default_factory=lambda: {-1: 0.1, 0: 1.0, 1: 0.01})
    """For an unambiguous last rib that is the only landmark. Stump ribs as short as transverse processes are common
    (2 of 15 training scans), and a full rib on L1 is rare."""
    last_rib_odds_with_landmark: Mapping[int, float] = field(default_factory=lambda: {-1: 0.015, 0: 1.0, 1: 0.01})
    """With another landmark in view, ribs that end early make the result uncertain in any case. The levels then follow
    the ribs, which the user can verify, unless the next body has a clearly thoracic appearance."""
    ambiguous_last_rib_odds: Mapping[int, float] = field(default_factory=lambda: {-1: 1.0, 0: 1.0, 1: 0.1})
    """For a last rib that is unilateral or has stumps below it."""
    distant_last_rib_odds: float = 0.002
    """For every other offset."""
    min_first_rib_ratio: float = 2
    """An unambiguous first rib has at least this many times the T1 probability of any other body. Tracing cannot decide
    a closer case, because it would miss a short first rib and select the second."""
    min_topmost_first_rib_probability: float = 0.75
    """The T1 probability that the first body of a column needs. In scans that start at T2, T2 has reached 0.63."""
    first_rib_mismatch_odds: float = 0.003
    """The odds that a body with an unambiguous first rib is not T1. A shift by one level rarely changes the appearance
    evidence by more. If the two are similar they cancel, and the result is uncertain."""


PARAMETERS = RibEvidenceParameters()


def iter_rib_odds(column: Column, variant: Variant, level_indices: Array) -> Iterator[tuple[int, Array]]:
    """Yield the body index of the first and of the last rib, with that body's odds at each of `level_indices`.

    `level_indices` index the levels of `variant`, and may be out of range.
    """
    if (first_rib_index := find_unambiguous_first_rib(column)) is not None:
        yield first_rib_index, np.where(level_indices == T1, 1.0, PARAMETERS.first_rib_mismatch_odds)
    if last_rib := column.last_rib:
        odds = PARAMETERS.ambiguous_last_rib_odds
        if last_rib.is_unambiguous:
            odds = (
                PARAMETERS.last_rib_odds_with_landmark if column.find_visible_landmarks() else PARAMETERS.last_rib_odds
            )
        offsets = (level_indices - variant.levels.index(variant.last_thoracic)).tolist()
        yield last_rib.body_index, np.array([odds.get(offset, PARAMETERS.distant_last_rib_odds) for offset in offsets])


def find_unambiguous_first_rib(column: Column) -> int | None:
    """Return the body index of the T1 landmark if it is distinct and the traced ribs start there, otherwise None."""
    index = column.find_visible_landmarks().get("T1")
    if index is None or Rib.FULL not in column.ribs[index]:
        return None
    probabilities = column.landmark_probabilities[:, LANDMARK_LEVELS.index("T1")]
    if probabilities[index] < PARAMETERS.min_first_rib_ratio * np.delete(probabilities, index).max(initial=0):
        return None
    if index == 0:
        return index if probabilities[index] >= PARAMETERS.min_topmost_first_rib_probability else None
    pair_above = column.ribs[index - 1]
    return index if Rib.NONE in pair_above or Rib.FULL not in pair_above else None


def has_first_rib_mismatch(column: Column) -> bool:
    """Return whether the T1 landmark has no ribs, or the body above it has two full ribs."""
    index = column.find_visible_landmarks().get("T1")
    if index is None:
        return False
    return column.ribs[index] == (Rib.NONE, Rib.NONE) or (index > 0 and column.ribs[index - 1] == (Rib.FULL, Rib.FULL))

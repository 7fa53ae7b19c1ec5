"""The rib classification on each side of each body of a CT, and the position of the last rib."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from SpineLabelerLib.spine.anatomy import LEVEL_INDEX

LAST_RIB_LEVEL_RANGE = range(LEVEL_INDEX["T9"], LEVEL_INDEX["L2"] + 1)
"""Predicted levels at which the last rib is accepted. Elsewhere, long bone is the skull, a shoulder or the pelvis."""
RIBLESS_BODY_COUNT = 3
"""The number of bodies below the last rib that must have no full rib, if in view. The next may touch the pelvis."""


class Rib(StrEnum):
    """The classification of the bone on one side of a vertebral body."""

    FULL = "full"
    STUMP = "stump"
    """Too short for a full rib and too long for the transverse process of L1. It may be either."""
    NONE = "none"
    """The bone ends at the length of a transverse process."""
    UNKNOWN = "unseen"
    """Not classified: the scan is not a CT, or its field of view, contrast or noise level is insufficient."""


RibPair = tuple[Rib, Rib]
"""The patient's right side, then the left."""
UNKNOWN_RIB_PAIR = (Rib.UNKNOWN, Rib.UNKNOWN)


class LastRib(NamedTuple):
    body_index: int
    """The most inferior body with a full rib."""
    has_stumps_below: bool
    is_unilateral: bool

    @property
    def is_unambiguous(self) -> bool:
        """Whether the rib can serve as a landmark for the numbering."""
        return not self.has_stumps_below and not self.is_unilateral


def parse_rib_pair(values: Sequence[str]) -> RibPair:
    """Convert the stored values of the right and left side to `Rib` members."""
    right, left = values
    return Rib(right), Rib(left)


def find_last_rib(rib_pairs: Sequence[RibPair], predicted_levels: Sequence[int]) -> LastRib | None:
    """Return the last rib, or None unless the ribs visibly end at exactly one body.

    Args:
        rib_pairs: The classification of each body, from superior to inferior.
        predicted_levels: The index in `LEVELS` of each body's most probable level.

    >>> full, none = (Rib.FULL, Rib.FULL), (Rib.NONE, Rib.NONE)
    >>> find_last_rib([full, full, none], [LEVEL_INDEX[level] for level in ("T11", "T12", "L1")])
    LastRib(body_index=1, has_stumps_below=False, is_unilateral=False)
    """
    indices = [
        index
        for index in range(len(rib_pairs) - 1)
        if predicted_levels[index] in LAST_RIB_LEVEL_RANGE and _is_end_of_rib_cage(rib_pairs, index)
    ]
    if len(indices) != 1:
        return None
    (index,) = indices
    return LastRib(
        index, has_stumps_below=Rib.STUMP in rib_pairs[index + 1], is_unilateral=Rib.NONE in rib_pairs[index]
    )


def _is_end_of_rib_cage(rib_pairs: Sequence[RibPair], index: int) -> bool:
    pair_above = rib_pairs[index - 1] if index else UNKNOWN_RIB_PAIR
    pairs_below = rib_pairs[index + 1 : index + 1 + RIBLESS_BODY_COUNT]
    is_contiguous = (
        Rib.FULL in pair_above or pair_above == UNKNOWN_RIB_PAIR
    )  # an isolated one is a long process or implant
    is_ribless_below = pairs_below[0] != UNKNOWN_RIB_PAIR and not any(Rib.FULL in pair for pair in pairs_below)
    return Rib.FULL in rib_pairs[index] and is_contiguous and is_ribless_below

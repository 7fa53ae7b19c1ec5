"""Invariants of a result. A stored result that violates one was edited or damaged, and is rejected."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise
from math import dist
from typing import TYPE_CHECKING

from SpineLabelerLib.labeling.numbering_text import COUNTED_FROM_VALUES
from SpineLabelerLib.spine.vertebra import Status

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

POINT_TOLERANCE_MM = 0.1
"""Maximum distance between two copies of a point, which allows for a program that rounds numbers when it saves."""
PROBABILITY_TOLERANCE = 1e-6
"""The rounding error by which a sum of probabilities may exceed one."""


def iter_inconsistencies(spine: Spine) -> Iterator[str]:
    """Yield a description of each violated invariant, worded to follow "the result is inconsistent:"."""
    for check in (_check_levels, _check_status, _check_corrections, _check_column):
        yield from check(spine)


def _check_levels(spine: Spine) -> Iterator[str]:
    levels = [vertebra.name for vertebra in spine.vertebrae]
    for vertebra in spine.vertebrae:
        if levels.count(vertebra.name) > 1:
            yield f"two vertebrae are named {vertebra.name}"
        if vertebra.name not in spine.variant.levels:
            yield f"a spine with {spine.variant} has no {vertebra.name}"
        if not 0 <= vertebra.confidence <= 1 + PROBABILITY_TOLERANCE:
            yield f"the confidence of {vertebra.name} is {vertebra.confidence}, not between 0 and 1"
    if levels != [level for level in spine.variant.levels if level in levels]:
        yield "the vertebrae are not in order from superior to inferior"
    possible_disc_names = [f"{upper}-{lower}" for upper, lower in pairwise(levels)]
    disc_names = [disc.name for disc in spine.discs]
    if disc_names != [name for name in possible_disc_names if name in disc_names]:
        yield "the discs are not named after their adjacent vertebrae"
    if spine.runner_up and len(spine.runner_up) != len(levels):
        yield f"runner_up has length {len(spine.runner_up)}, but there are {len(levels)} vertebrae"


def _check_status(spine: Spine) -> Iterator[str]:
    if (spine.status == Status.NO_SPINE) == bool(spine.vertebrae):
        yield f"the status is {spine.status}, with {len(spine.vertebrae)} vertebrae"
    if spine.status == Status.CONFIDENT and spine.reasons:
        yield "the status is confident, but reasons is not empty"
    if spine.confirmed and spine.status != Status.CONFIDENT:
        yield f"it is confirmed, but the status is {spine.status}"


def _check_corrections(spine: Spine) -> Iterator[str]:
    centers = {vertebra.name: vertebra.ras for vertebra in spine.vertebrae}
    for level, ras in spine.pins.items():
        if level not in centers or dist(ras, centers[level]) > POINT_TOLERANCE_MM:
            yield f"the pin {level} is not on the vertebra of that name"
    if not set(spine.counted_from) <= set(COUNTED_FROM_VALUES):
        yield f"counted_from has a value other than {', '.join(COUNTED_FROM_VALUES)}"
    if "pin" in spine.counted_from and not spine.pins:
        yield "counted_from includes a pin, but pins is empty"
    if spine.chosen_variant not in (None, spine.variant):
        yield "variant differs from chosen_variant"


def _check_column(spine: Spine) -> Iterator[str]:
    """Corrections rebuild the vertebrae from the column, so the next one would discard data that the column lacks."""
    if len(spine.column) == 0:  # a result constructed by a program has no column
        return
    for vertebra in spine.vertebrae:
        if dist(vertebra.ras, spine.column.ras[spine.column.find_body_index(vertebra.ras)]) > POINT_TOLERANCE_MM:
            yield f"{vertebra.name} is not on a body of the column"
        if vertebra.note and vertebra.note not in spine.column.notes:
            yield f"the note on {vertebra.name} is not in the column"

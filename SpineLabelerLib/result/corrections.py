"""The corrections that a user can apply. Each returns a new `Spine`; `index` refers to `spine.vertebrae`."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, normalize_vectors
from SpineLabelerLib.result.spine import Spine, replace_shapes
from SpineLabelerLib.spine.anatomy import Variant, parse_level
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.shape import Shape
from SpineLabelerLib.system.errors import InputError, PinError

MIN_VARIANT_PIN_DISTANCE_LEVELS = 8
"""Conflicting pins at least this far apart can imply a variant. Otherwise the new pin replaces the earlier one."""
RESTORE_RADIUS_LEVELS = 0.5
"""A new point within this many level heights of an unreported body restores that body."""


def shift_levels(spine: Spine, offset: int) -> Spine:
    """Shift every level by `offset` toward the sacrum, so that with 1 the vertebra labeled L4 becomes L5.

    Raises:
        PinError: If no vertebra would remain between C1 and S1.
    """
    levels = spine.variant.levels[:-1]
    targets = [(levels.index(vertebra.name) + offset, vertebra.ras) for vertebra in spine.vertebrae]
    possible_pins = [(levels[level_index], ras) for level_index, ras in targets if 0 <= level_index < len(levels)]
    if not possible_pins:
        raise PinError("The levels cannot move further in that direction.")
    level, ras = possible_pins[len(possible_pins) // 2]
    return spine.with_pins({level: ras})


def pin_level(spine: Spine, index: int, level: str) -> Spine:
    """Pin `level` on one vertebra. On a conflict, drop the earlier pins first and the chosen variant second."""
    level, vertebra = parse_level(level), spine.vertebrae[index]
    earlier_pins = {pinned_level: ras for pinned_level, ras in spine.pins.items() if pinned_level != level}
    is_second_pin = len(earlier_pins) == 1 and not spine.column.has_known_direction  # it may invert the levels
    if level != vertebra.name and not is_second_pin:
        distant_levels = {
            other.name
            for other_index, other in enumerate(spine.vertebrae)
            if abs(other_index - index) >= MIN_VARIANT_PIN_DISTANCE_LEVELS
        }
        earlier_pins = {name: ras for name, ras in earlier_pins.items() if name in distant_levels}
    new_pin = {level: vertebra.ras}
    for pins in (earlier_pins | new_pin, new_pin):
        with suppress(PinError):
            return spine.with_pins(pins)
    return spine.renumber(spine.column, new_pin, None)


def choose_variant(spine: Spine, variant: Variant | None) -> Spine:
    """Renumber with `variant`, and drop the pins that conflict with it."""
    return _renumber_with_compatible_pins(spine, spine.column, spine.pins, variant)


def add_vertebra(spine: Spine, ras: ArrayLike) -> Spine:
    """Add a vertebra at `ras`. If a truncated body or a deleted end body is near `ras`, restore that body instead."""
    column, point = spine.column, np.asarray(ras, float)
    distances = np.where(column.is_complete, np.inf, np.linalg.norm(column.ras - point, axis=1))
    if len(column) > 1 and distances.min() < RESTORE_RADIUS_LEVELS * np.linalg.norm(column.ras[1] - column.ras[0]):
        column = column.move_body(int(distances.argmin()), point)
    else:
        column = column.insert_body(point)
    return _apply_column_edit(spine, column, spine.pins)


def delete_vertebra(spine: Spine, index: int) -> Spine:
    """Delete one vertebra. Deleting an interior one renumbers the others; deleting the first or last does not."""
    vertebra, column = spine.vertebrae[index], spine.column
    body_index = column.find_body_index(vertebra.ras)
    pins = {level: ras for level, ras in spine.pins.items() if level != vertebra.name}
    if 0 < index < len(spine.vertebrae) - 1:
        column = column.remove_body(body_index)
    else:  # like a truncated body, it is still numbered but no longer reported
        is_complete = column.is_complete.copy()
        is_complete[body_index] = False
        column = replace(column, is_complete=is_complete)
    if spine.pins and not pins and len(spine.vertebrae) > 1:  # transfer the only pin
        neighbor = spine.vertebrae[index - 1 if index else 1]
        pins = {neighbor.name: neighbor.ras}
    return _apply_column_edit(spine, column, pins)


def move_vertebra(spine: Spine, index: int, ras: ArrayLike) -> Spine:
    """Move the center of one vertebra, and its pin if it has one, to `ras`. The order of the bodies does not change."""
    vertebra, point = spine.vertebrae[index], as_point(ras)
    column = spine.column.move_body(spine.column.find_body_index(vertebra.ras), point)
    pins = {level: point if level == vertebra.name else pin_ras for level, pin_ras in spine.pins.items()}
    return _apply_column_edit(spine, column, pins)


def move_shape_point(spine: Spine, index: int, point_index: int, ras: ArrayLike) -> Spine:
    """Move one of a vertebra's `Shape.points` toward `ras` within the body's plane. Levels and status do not change.

    Raises:
        InputError: If the vertebra has no shape.
    """
    vertebra = spine.vertebrae[index]
    if vertebra.shape is None:
        raise InputError(f"{vertebra.name} has no outline, so it has no corner to move.")
    column = spine.column.replace_shape(
        spine.column.find_body_index(vertebra.ras), vertebra.shape.move_point(point_index, ras)
    )
    return _mark_corrected(replace_shapes(spine, column))


def set_note(spine: Spine, index: int, note: str) -> Spine:
    """Set the user's note on one vertebra. Levels and status do not change."""
    vertebrae = list(spine.vertebrae)
    vertebrae[index] = replace(vertebrae[index], note=note)
    column = spine.column.replace_note(spine.column.find_body_index(vertebrae[index].ras), note)
    return _mark_corrected(replace(spine, vertebrae=tuple(vertebrae), column=column))


def transform_spine(spine: Spine, map_points: Callable[[Array], Array]) -> Spine:
    """Return `spine` in other coordinates. `map_points` takes and returns (n, 3) points."""

    def map_point(ras: ArrayLike) -> Point:
        return as_point(map_points(np.array([ras], float))[0])

    def map_direction(origin: Point, direction: Point) -> Point:
        return as_point(normalize_vectors(np.subtract(map_point(np.add(origin, direction)), map_point(origin))))

    def map_shape(shape: Shape | None) -> Shape | None:
        return shape.transform(map_points) if shape else None

    pins = {level: map_point(ras) for level, ras in spine.pins.items()}
    column = spine.column
    if len(column):
        middle = as_point(column.ras[len(column) // 2])
        column = replace(column, axes=np.array([map_direction(middle, axis) for axis in column.axes]))
    return replace(
        spine.replace_corrections(replace(spine.provenance.corrections, pins=pins)),
        vertebrae=tuple(
            replace(vertebra, ras=map_point(vertebra.ras), shape=map_shape(vertebra.shape))
            for vertebra in spine.vertebrae
        ),
        discs=tuple(
            replace(disc, ras=map_point(disc.ras), normal=map_direction(disc.ras, disc.normal)) for disc in spine.discs
        ),
        column=replace(
            column,
            ras=map_points(column.ras),
            discs=map_points(column.discs),
            field_of_view=map_points(column.field_of_view),
            extensions=tuple(
                extension._replace(column=replace(extension.column, ras=map_points(extension.column.ras)))
                for extension in column.extensions
            ),
            shapes=tuple(map(map_shape, column.shapes)),
        ),
    )


def _mark_corrected(spine: Spine) -> Spine:
    return spine.replace_corrections(replace(spine.provenance.corrections, corrected=True))


def _renumber_with_compatible_pins(
    spine: Spine, column: Column, pins: Mapping[str, Point], variant: Variant | None
) -> Spine:
    """Renumber, dropping pins from the inferior end until the remaining ones are compatible."""
    remaining_pins = dict(pins)
    while remaining_pins:
        try:
            return spine.renumber(column, remaining_pins, variant)
        except PinError:
            remaining_pins.popitem()
    return spine.renumber(column, {}, variant)


def _apply_column_edit(spine: Spine, column: Column, pins: Mapping[str, Point]) -> Spine:
    """Renumber `spine` with an edited `column`. A confirmed result stays confirmed if no level changes."""
    edited = _renumber_with_compatible_pins(spine, column, pins, spine.chosen_variant)
    previous_levels = {vertebra.ras: vertebra.name for vertebra in spine.vertebrae}
    has_same_levels = all(
        previous_levels.get(vertebra.ras, vertebra.name) == vertebra.name for vertebra in edited.vertebrae
    )
    return edited.confirm() if spine.confirmed and has_same_levels else edited

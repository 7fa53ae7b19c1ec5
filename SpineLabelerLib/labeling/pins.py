"""Validates the user's pins and matches them to the bodies of a column."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, project_onto_polyline
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, parse_level
from SpineLabelerLib.spine.column import Anomaly, Column
from SpineLabelerLib.spine.vertebra import Pins
from SpineLabelerLib.system.errors import InputError, PinError


@dataclass(frozen=True)
class PinParameters:
    max_distance_levels: float = 2.6
    """Maximum distance from the column, which admits a pin on the spinous process or on a body beyond either end."""
    end_body_extent_levels: float = 0.6
    """A pin less than this far beyond the center of the first or last body belongs to that body."""
    outside_tolerance_mm: float = 1.0
    """How far a pin may lie outside the scan, which allows for rounded coordinates."""


PARAMETERS = PinParameters()

DISC_ANOMALIES = (Anomaly.BLOCK_VERTEBRA, Anomaly.RUDIMENTARY_DISC)
"""These describe the disc above a body, so they move to its neighbor when the column is inverted."""
INVERTED_BY_PINS_WARNING = (
    "The pins show that the scan's orientation is wrong: it is upside down. The levels follow the pins, but left and "
    "right may be swapped. Verify the levels and confirm them, or convert the scan again."
)


def parse_pins(pins: Pins) -> dict[str, Array]:
    """Return `pins` with canonical levels and (3,) float arrays.

    Raises:
        PinError: If a level is invalid or repeated, or a point is not three finite numbers.
    """
    points = {}
    for name, ras in pins.items():
        try:
            level, point = parse_level(name), np.array(ras, float).reshape(3)
        except InputError as error:
            raise PinError(str(error)) from None
        except (TypeError, ValueError):
            level, point = name, np.array([np.nan])
        if not np.isfinite(point).all():
            raise PinError(f"The pin {name} needs three numbers (R, A, S), not {ras!r}.")
        if level in points:
            raise PinError(f"{level} is pinned twice.")
        points[level] = point
    return points


def match_pins_to_bodies(column: Column, pins: Pins) -> tuple[Column, dict[int, str]]:
    """Return the updated column and the level of each pinned body, by body index.

    A pin beyond either end adds a body at the pin and any bodies in between. A pinned body is marked complete. A column
    of unknown direction is inverted if the pins run from inferior to superior.

    Raises:
        PinError: If a pin is invalid, outside the scan or too far from the column, or two are on the same body.
    """
    points = parse_pins(pins)
    for level, point in points.items():
        _require_inside_scan(column, level, point)
        column = _extend_to_pin(column, level, point)
    if _are_pins_inverted(column, points) and not column.has_known_direction:
        column = _invert_column(column)
    pinned_levels: dict[int, str] = {}
    for level, point in points.items():
        index = _round_to_body_index(column, _project_onto_column(column, point)[0])
        if index in pinned_levels:
            raise PinError(f"The pins {pinned_levels[index]} and {level} are on the same vertebra. Remove one of them.")
        pinned_levels[index] = level
        if not column.is_complete[index]:
            column = column.move_body(index, column.ras[index])
    return column, pinned_levels


def _require_inside_scan(column: Column, level: str, point: Array) -> None:
    """Raise `PinError` if `point` is above, below, anterior to or posterior to the scan, and is not a body's center.

    Its lateral position is not tested, since a point in a vertebra can lie beside a single slice or a thin stack.
    """
    if len(column.field_of_view) == 0 or len(column) == 0:
        return
    origin, edges = column.field_of_view[0], column.field_of_view[1:] - column.field_of_view[0]
    fractions = np.linalg.lstsq(edges.T, point - origin, rcond=None)[0]
    outside_mm = np.linalg.norm((fractions - fractions.clip(0, 1)) @ edges)
    if min(outside_mm, np.linalg.norm(column.ras - point, axis=1).min()) > PARAMETERS.outside_tolerance_mm:
        raise PinError(f"The pin {level} is {outside_mm:.0f} mm outside the scan. Give a point in a vertebra, in RAS.")


def _are_pins_inverted(column: Column, points: dict[str, Array]) -> bool:
    """Return whether there are several `points`, and each more inferior level is on a more superior body."""
    levels = sorted(points, key=REPORTABLE_LEVELS.index)
    indices = [_round_to_body_index(column, _project_onto_column(column, points[level])[0]) for level in levels]
    return len(indices) > 1 and bool((np.diff(indices) < 0).all())


def _invert_column(column: Column) -> Column:
    """Return `column` rotated by 180 degrees around its anterior axis, or back if pins had already inverted it.

    The evidence, shapes, ribs and extensions were computed upside down, so they are discarded.
    """
    inverted = column.select_bodies(range(len(column))[::-1])
    warnings = tuple(warning for warning in column.acquisition_warnings if warning != INVERTED_BY_PINS_WARNING)
    return replace(
        inverted,
        evidence=np.zeros_like(column.evidence),
        shapes=(),
        ribs=(),
        extensions=(),
        anomalies=tuple(
            previous if previous in DISC_ANOMALIES else Anomaly.NONE if anomaly in DISC_ANOMALIES else anomaly
            for previous, anomaly in pairwise((Anomaly.NONE, *inverted.anomalies))
        ),
        axes=column.axes * [[-1], [1], [-1]],
        acquisition_warnings=(
            (INVERTED_BY_PINS_WARNING, *warnings) if warnings == column.acquisition_warnings else warnings
        ),
    )


def _project_onto_column(column: Column, point: Array) -> tuple[float, float]:
    """Return the fractional body index of `point`, and its distance from the column in mm."""
    polyline = column.ras
    if len(column) == 1:  # a single body defines no direction, so use the superior axis
        polyline = np.vstack([polyline, polyline[0] - compute_level_heights(polyline)[0] * column.axes[SUPERIOR]])
    return project_onto_polyline(polyline, point)


def _round_to_body_index(column: Column, fractional_index: float) -> int:
    return int(np.clip(round(fractional_index), 0, len(column) - 1))


def _extend_to_pin(column: Column, level: str, point: Array) -> Column:
    """Return `column`, extended if necessary so that it has a body at `point`."""
    if len(column) == 0:
        raise PinError(f"{level} cannot be pinned: no spine was found in this scan.")
    fractional_index, distance_mm = _project_onto_column(column, point)
    nearest_index = _round_to_body_index(column, fractional_index)
    if distance_mm > PARAMETERS.max_distance_levels * compute_level_heights(column.ras)[nearest_index]:
        raise PinError(f"The pin {level} is {distance_mm:.0f} mm from the spine. Give a point in the vertebra, in RAS.")
    new_body_count = int(abs(fractional_index - nearest_index) + (1 - PARAMETERS.end_body_extent_levels))
    end_center = column.ras[nearest_index]
    for number in range(1, new_body_count + 1):
        score = 1.0 if number == new_body_count else 0.0  # the user saw the pinned body; the others are inferred
        column = column.insert_body(end_center + (point - end_center) * number / new_body_count, score)
    return column

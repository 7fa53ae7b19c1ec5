"""Convert control point edits, made in a view or in the Markups module, into corrections of a `Spine`."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point
from SpineLabelerLib.mrml.results.control_points import POSITION_TOLERANCE_MM, ControlPoint, is_same_position
from SpineLabelerLib.mrml.volumes.transforms import PointMapping
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import Spine, replace_shapes
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS
from SpineLabelerLib.spine.vertebra import Vertebra
from SpineLabelerLib.system.errors import PinError

PointsById = dict[str, ControlPoint]


def to_control_points(spine: Spine) -> list[ControlPoint]:
    return [ControlPoint(spine.label(vertebra), vertebra.ras, vertebra.note) for vertebra in spine.vertebrae]


def normalize_label(point: ControlPoint) -> str:
    """Return the label of `point` in upper case, without surrounding spaces or question marks."""
    return point.label.strip(" ?").upper()


def match_stored_points(spine: Spine, points: PointsById) -> PointsById:
    """Return the control points of `spine`, keyed by the ID of the matching entry of `points`.

    The points may have been edited without this extension, so they are matched by position, and then by label.
    A point without a match gets an unused ID.
    """
    stored_points = {}
    for stored in to_control_points(spine):
        by_position = (key for key, point in points.items() if is_same_position(point.position, stored.position))
        by_label = (key for key, point in points.items() if point.label == stored.label)
        stored_points[next(by_position, None) or next(by_label, f"deleted {stored.label}")] = stored
    return stored_points


def get_paired_positions(before: PointsById, after: PointsById) -> tuple[Array, Array]:
    """Return the old and the new (n, 3) positions of the points that are in both `before` and `after`."""
    pairs = np.reshape([(before[key].position, after[key].position) for key in before if key in after], (-1, 2, 3))
    return pairs[:, 0], pairs[:, 1]


def is_list_transformed(before: PointsById, after: PointsById, to_world: PointMapping) -> bool:
    """Return whether the whole list was moved rigidly or by hardening `to_world`, which is not a correction."""
    old, new = get_paired_positions(before, after)
    if len(old) < 2 or np.allclose(old, new, rtol=0, atol=POSITION_TOLERANCE_MM):
        return False
    old_distances, new_distances = (np.linalg.norm(points[:, None] - points, axis=-1) for points in (old, new))
    is_rigid = np.allclose(old_distances, new_distances, rtol=0, atol=POSITION_TOLERANCE_MM)
    return is_rigid or np.allclose(to_world(old), new, rtol=0, atol=POSITION_TOLERANCE_MM)


def apply_point_edits(spine: Spine, before: PointsById, after: PointsById) -> Spine:
    """Return `spine`, whose points were `before`, with the moves, deletions, additions and text edits of `after`."""
    for key, old in before.items():
        is_moved = key in after and not is_same_position(old.position, after[key].position)
        if is_moved and (index := _find_vertebra_index(spine, old.position)) is not None:
            spine = corrections.move_vertebra(spine, index, after[key].position)
    # Delete from the ends inward, because deleting an end point preserves the other levels.
    middle = (len(before) - 1) / 2
    for _, (key, old) in sorted(enumerate(before.items()), key=lambda entry: -abs(entry[0] - middle)):
        if key not in after and (index := _find_vertebra_index(spine, old.position)) is not None:
            spine = corrections.delete_vertebra(spine, index)
    for key, point in after.items():
        if key not in before:
            spine = corrections.add_vertebra(spine, point.position)
    for key, point in after.items():
        spine = _apply_text_edits(spine, before.get(key), point)
    return spine


def copy_missing_shapes(sources: Sequence[Vertebra], spine: Spine) -> Spine:
    """Return `spine` with the shape of each of `sources` on the vertebra at the same position, if that has none."""
    for source in sources:
        index = _find_vertebra_index(spine, source.ras)
        if source.shape and index is not None and spine.vertebrae[index].shape is None:
            spine = replace_shapes(
                spine, spine.column.replace_shape(spine.column.find_body_index(source.ras), source.shape)
            )
    return spine


def _apply_text_edits(spine: Spine, old: ControlPoint | None, point: ControlPoint) -> Spine:
    """Apply an edited description as the note, and an edited label as a pin, or append it to the note if no level."""
    index = _find_vertebra_index(spine, point.position)
    if index is None:
        return spine
    is_description_edited = point.description != (old.description if old else "")
    note = point.description if is_description_edited else spine.vertebrae[index].note
    level = normalize_label(point)
    is_label_edited = old is None or point.label != old.label
    if old and is_label_edited and level not in REPORTABLE_LEVELS:  # A new point has a default label.
        note = f"{note} {point.label}".strip()
    if note != spine.vertebrae[index].note:
        spine = corrections.set_note(spine, index, note)
    if is_label_edited and level in REPORTABLE_LEVELS:
        with suppress(PinError):
            spine = corrections.pin_level(spine, index, level)
    return spine


def _find_vertebra_index(spine: Spine, position: Point) -> int | None:
    matches = (index for index, vertebra in enumerate(spine.vertebrae) if is_same_position(vertebra.ras, position))
    return next(matches, None)

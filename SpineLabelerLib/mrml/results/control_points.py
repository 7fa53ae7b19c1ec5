"""Read and write the control points of a markups node."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from slicer.util import NodeModify

from SpineLabelerLib.geometry.arrays import Point, as_point
from SpineLabelerLib.mrml.nodes import Node

POSITION_TOLERANCE_MM = 1e-3


class ControlPoint(NamedTuple):
    label: str
    position: Point
    """In the node's local coordinates."""
    description: str = ""


def is_same_position(first: Point, second: Point) -> bool:
    return bool(np.abs(np.subtract(first, second)).max() < POSITION_TOLERANCE_MM)


def _is_same_point(first: ControlPoint, second: ControlPoint) -> bool:
    """Ignore the rounding in a saved file, so that loading a scene does not modify it."""
    return first._replace(position=second.position) == second and is_same_position(first.position, second.position)


def read_control_points(node: Node) -> dict[str, ControlPoint]:
    """Return the control points of `node` by ID, excluding one that is still being placed."""
    return {
        node.GetNthControlPointID(index): ControlPoint(
            node.GetNthControlPointLabel(index),
            as_point(node.GetNthControlPointPosition(index)),
            node.GetNthControlPointDescription(index),
        )
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointPositionStatus(index) == node.PositionDefined
    }


def write_control_points(node: Node, points: Sequence[ControlPoint]) -> None:
    """Set the control points of `node`. Existing ones are reused, and keep their IDs, locks and visibility."""
    unmatched = read_control_points(node)
    if len(unmatched) == len(points) and all(map(_is_same_point, unmatched.values(), points)):
        return
    matched_ids: list[str | None] = []
    for point in points:
        matches = (key for key, existing in unmatched.items() if is_same_position(existing.position, point.position))
        point_id = next(matches, None)
        unmatched.pop(point_id or "", None)
        matched_ids.append(point_id)
    unused_ids = list(unmatched)
    with NodeModify(node):
        for target_index, (point_id, point) in enumerate(zip(matched_ids, points, strict=True)):
            if point_id or unused_ids:
                index = node.GetControlPointIndexByID(point_id or unused_ids.pop(0))
            else:
                index = node.AddControlPoint(point.position, point.label)
            node.SetNthControlPointPosition(index, *point.position)
            node.SetNthControlPointLabel(index, point.label)
            node.SetNthControlPointDescription(index, point.description)
            if index != target_index:
                node.SwapControlPoints(index, target_index)
        for point_id in unused_ids:
            node.RemoveNthControlPoint(node.GetControlPointIndexByID(point_id))

"""Draw the selected measurement: its line, angle or ROI, its value, and draggable handles on the bodies' points."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, normalize_vectors
from SpineLabelerLib.geometry.orientations import ANTERIOR, RIGHT
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.mrml.display.display_properties import DEFAULT_TEXT_SCALE, get_user_text_scale
from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.display.overlays import OverlayPool
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.results.control_points import ControlPoint, is_same_position, read_control_points
from SpineLabelerLib.mrml.results.reconciliation import find_nearest_vertebra
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.writers.palette import CURVE_COLOR, LENGTH_COLOR, ROI_COLOR, Color

MIN_VIEWING_COSINE = np.cos(np.radians(45))
"""Between a view's normal and a measurement's viewing axis, for the view to display the measurement."""
MAX_INTERSECTION_DISTANCE_RATIO = 1.5
"""An angle's lines are extended to their intersection if it is within this multiple of the distance between them."""
MAX_LINE_EXTENSION_MM = 45.0
"""From each line's midpoint, if the intersection is farther away."""
VERTEBRA_TEXT_OFFSET_MM = 7.0
CURVE_TEXT_OFFSET_MM = 26.0
"""Both offsets are from the measurement's center, and keep the value from covering a vertebra label."""
HANDLE_COLOR = (255, 255, 255)


class MeasurementSelection(NamedTuple):
    """Identifies a measurement by the position of its vertebra instead of the level, which renumbering changes."""

    result: ResultNode
    name: str
    local_center: Point | None
    """The center of the most superior vertebra involved. None for a measurement of the whole spine."""

    @classmethod
    def from_measurement(cls, result: ResultNode, measurement: Measurement) -> "MeasurementSelection":
        centers = {vertebra.name: vertebra.ras for vertebra in result.local_spine.vertebrae}
        return cls(result, measurement.name, centers[measurement.vertebrae[0]] if measurement.level else None)

    def find_measurement(self, spine: Spine) -> Measurement | None:
        """Return the selected measurement of `spine`, which is `result.spine` with at most one point moved."""
        candidates = [measurement for measurement in spine.measurements if measurement.name == self.name]
        if self.local_center:
            index = find_nearest_vertebra(self.result.local_spine, self.local_center)
            if index is None:
                return None
            candidates = [item for item in candidates if item.vertebrae[0] == spine.vertebrae[index].name]
        return next(iter(candidates), None)


class MeasurementOverlay:
    """The measurement display of one scene. It is not saved, but a dragged handle becomes a correction."""

    def __init__(self, overlays: OverlayPool, redraw: Callable[[], None]) -> None:
        self.selection: MeasurementSelection | None = None
        self._handles_node: Node = None
        self._overlays, self._redraw = overlays, redraw
        self._handle_indices: list[tuple[int, int]] = []
        """For each handle, the index of its vertebra and its index in `Shape.points`."""
        self._is_dragging = False
        self.observers = ObserverGroup()

    def select(self, selection: MeasurementSelection | None) -> None:
        self.selection, self._is_dragging = selection, False
        self._redraw()

    def draw(self, result: ResultNode, slice_views: Sequence[Node]) -> None:
        """Draw the selected measurement, if it belongs to `result`, in those of `slice_views` that face it."""
        if self.selection is None or self.selection.result is not result:
            return
        spine = self._preview_drag(result.spine) if self._is_dragging else result.spine
        if (measurement := self.selection.find_measurement(spine)) is None:
            return
        axis = spine.orientation[get_viewing_axis(measurement)]
        views = [view for view in slice_views if abs(get_slice_plane(view)[1] @ axis) > MIN_VIEWING_COSINE]
        owner_id, color, view_ids = result.node.GetID(), _get_color(measurement), [view.GetID() for view in views]
        for view, (index, polyline) in product(views, enumerate(compute_polylines(measurement))):
            origin, normal = get_slice_plane(view)  # Slicer projects points, but hides a line outside the slice.
            projected = polyline - np.outer((polyline - origin) @ normal, normal)
            self._overlays.draw_polyline((owner_id, f"line {index} {view.GetID()}"), projected, color, [view.GetID()])
        text_position = compute_center(measurement) + _get_text_offset(measurement) @ spine.orientation
        text = ControlPoint(measurement.text, as_point(text_position))
        text_scale = get_user_text_scale(result.node) or DEFAULT_TEXT_SCALE
        self._overlays.draw_text((owner_id, "value"), [text], color, view_ids, text_scale)
        if measurement.lines and get_viewing_axis(measurement) == RIGHT:  # Points move only in the sagittal plane.
            self._draw_handles(result, measurement, view_ids)

    def _draw_handles(self, result: ResultNode, measurement: Measurement, view_ids: list[str]) -> None:
        if self._is_dragging:
            handles = list(read_control_points(self._handles_node).values())
        else:
            positions = {
                (vertebra_index, point_index): ras
                for vertebra_index, vertebra in enumerate(result.spine.vertebrae)
                if vertebra.name in measurement.vertebrae and vertebra.shape
                for point_index, ras in enumerate(vertebra.shape.points)
            }
            self._handle_indices, handles = list(positions), [ControlPoint("", ras) for ras in positions.values()]
        key = (result.node.GetID(), "corners")
        node = self._overlays.draw_points(key, handles, HANDLE_COLOR, view_ids, DEFAULT_TEXT_SCALE)
        if node is not self._handles_node:
            self.observers.clear()
            self._handles_node, self._is_dragging = node, False
            if node:
                node.SetLocked(False)
                self.observers.observe(node, node.PointStartInteractionEvent, self._on_interaction_started)
                self.observers.observe(node, node.PointModifiedEvent, self._on_point_modified)
                self.observers.observe(node, node.PointEndInteractionEvent, self._on_interaction_ended)

    def _find_moved_handle(self, spine: Spine) -> tuple[int, int, Point] | None:
        """Return the vertebra index, point index and position of the handle that differs from `spine`, or None."""
        handles = read_control_points(self._handles_node).values()
        for (vertebra_index, point_index), handle in zip(self._handle_indices, handles, strict=False):
            shape = spine.vertebrae[vertebra_index].shape if vertebra_index < len(spine.vertebrae) else None
            if shape and not is_same_position(shape.points[point_index], handle.position):
                return vertebra_index, point_index, handle.position
        return None

    def _preview_drag(self, spine: Spine) -> Spine:
        with suppress(InputError):  # The drag gives an invalid shape.
            if moved_handle := self._find_moved_handle(spine):
                return corrections.move_shape_point(spine, *moved_handle)
        return spine

    def _on_interaction_started(self) -> None:
        self._is_dragging = True

    def _on_point_modified(self) -> None:
        if self._is_dragging:
            self._redraw()

    def _on_interaction_ended(self) -> None:
        was_dragging, self._is_dragging = self._is_dragging, False
        if was_dragging and self.selection and (moved_handle := self._find_moved_handle(self.selection.result.spine)):
            with suppress(InputError):  # The drag gives an invalid shape.
                self.selection.result.move_corner(*moved_handle)
        self._redraw()


def get_viewing_axis(measurement: Measurement) -> int:
    """Return the index of the patient axis along which `measurement` appears without foreshortening."""
    return ANTERIOR if measurement.name == "cobb_angle" else RIGHT


def compute_center(measurement: Measurement) -> Array:
    return np.array(measurement.region.centre) if measurement.region else np.mean(measurement.lines, axis=(0, 1))


def compute_polylines(measurement: Measurement) -> list[Array]:
    """Return the (n, 3) vertices of each open polyline that depicts `measurement`."""
    if measurement.region:
        contour = measurement.region.sample_contour()
        return [np.vstack([contour, contour[:1]])]
    lines = np.array(measurement.lines)
    return _extend_to_intersection(lines) if measurement.unit == "degrees" else list(lines)


def _extend_to_intersection(lines: Array) -> list[Array]:
    """Extend the (2, 2, 3) `lines` of an angle toward their intersection."""
    midpoints, directions = lines.mean(1), normalize_vectors(lines[:, 1] - lines[:, 0])
    # The signed distance along each line from its midpoint to the point that is closest to the other line.
    distances = np.linalg.lstsq(np.transpose([directions[0], -directions[1]]), midpoints[1] - midpoints[0])[0]
    if np.abs(distances).max() > MAX_INTERSECTION_DISTANCE_RATIO * np.linalg.norm(midpoints[1] - midpoints[0]):
        distances = distances.clip(-MAX_LINE_EXTENSION_MM, MAX_LINE_EXTENSION_MM)
    extended_lines = []
    for line, midpoint, direction, distance in zip(lines, midpoints, directions, distances, strict=True):
        half_length = np.linalg.norm(line[1] - midpoint)
        offsets = min(-half_length, distance), max(half_length, distance)
        extended_lines.append(midpoint + np.outer(offsets, direction))
    return extended_lines


def _get_text_offset(measurement: Measurement) -> Array:
    """Return the offset of the value text in mm, along the patient's right, anterior and superior axes."""
    if measurement.level:
        return np.array([0, 0, -VERTEBRA_TEXT_OFFSET_MM if len(measurement.vertebrae) == 1 else 0])
    return np.array([-CURVE_TEXT_OFFSET_MM, -CURVE_TEXT_OFFSET_MM, 0])


def _get_color(measurement: Measurement) -> Color:
    if measurement.region:
        return ROI_COLOR
    return LENGTH_COLOR if measurement.level else CURVE_COLOR

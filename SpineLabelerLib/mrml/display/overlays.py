"""Display-only markups nodes, which are hidden from editors and not saved with the scene."""

from collections.abc import Collection, Sequence

import slicer
from slicer.util import NodeModify

from SpineLabelerLib.geometry.arrays import Array, as_point
from SpineLabelerLib.mrml.display.display_properties import (
    create_line_display,
    create_point_display,
    restrict_to_views,
    set_color,
)
from SpineLabelerLib.mrml.display.place_mode import preserve_active_place_node
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.control_points import ControlPoint, write_control_points
from SpineLabelerLib.writers.palette import Color

INVISIBLE_GLYPH_SCALE = 0.01
"""Slicer has no empty glyph, and draws even a vertex as a dot."""
OverlayKey = tuple[str, str]
"""The ID of the result's markups node that owns the overlay, and a name that is unique for that owner."""


class OverlayPool:
    """The overlay nodes of one scene, reused from one redraw to the next.

    Positions are in world coordinates, and `view_ids` is as for `restrict_to_views`.
    """

    def __init__(self, scene: Node) -> None:
        self._scene = scene
        self._nodes: dict[OverlayKey, Node] = {}
        self._drawn_keys: set[OverlayKey] = set()

    def draw_points(
        self,
        key: OverlayKey,
        points: Sequence[ControlPoint],
        color: Color,
        view_ids: Collection[str] | None,
        text_scale: float,
    ) -> Node:
        """Draw labeled points. Return the overlay node, or None if `points` or `view_ids` is empty."""
        if not points or (view_ids is not None and not view_ids):
            return None
        node = self._find_node(key)
        if node is None:
            node = self._add_node(key, slicer.vtkMRMLMarkupsFiducialNode(), create_point_display(color))
        self._update_node(key, points, color, view_ids)
        node.GetDisplayNode().SetTextScale(text_scale)
        return node

    def draw_text(
        self,
        key: OverlayKey,
        points: Sequence[ControlPoint],
        color: Color,
        view_ids: Collection[str],
        text_scale: float,
    ) -> None:
        """Draw the labels of `points` without glyphs."""
        if node := self.draw_points(key, points, color, view_ids, text_scale):
            node.GetDisplayNode().SetGlyphScale(INVISIBLE_GLYPH_SCALE)

    def draw_polyline(self, key: OverlayKey, vertices: Array, color: Color, view_ids: Collection[str]) -> None:
        """Draw straight line segments through the (n, 3) `vertices`."""
        if not view_ids:
            return
        if self._find_node(key) is None:
            self._add_node(key, slicer.vtkMRMLMarkupsCurveNode(), create_line_display(color)).SetCurveTypeToLinear()
        self._update_node(key, [ControlPoint("", as_point(vertex)) for vertex in vertices], color, view_ids)

    def clear_unused(self) -> None:
        """Remove the points of each overlay that was not drawn since the last call."""
        for key, node in self._nodes.items():
            if key not in self._drawn_keys and node.GetScene():
                write_control_points(node, [])
        self._drawn_keys.clear()

    def remove_overlays(self, owner_id: str) -> None:
        for key in [key for key in self._nodes if key[0] == owner_id]:
            overlay = self._nodes.pop(key)
            for node in (overlay.GetDisplayNode(), overlay):
                if node and node.GetScene():
                    self._scene.RemoveNode(node)

    def _find_node(self, key: OverlayKey) -> Node:
        node = self._nodes.get(key)
        return node if node and node.GetScene() else None

    def _update_node(
        self, key: OverlayKey, points: Sequence[ControlPoint], color: Color, view_ids: Collection[str] | None
    ) -> None:
        write_control_points(self._nodes[key], points)
        with NodeModify(self._nodes[key].GetDisplayNode()) as display:
            set_color(display, color)
            restrict_to_views(display, view_ids)
        self._drawn_keys.add(key)

    def _add_node(self, key: OverlayKey, overlay: Node, display: Node) -> Node:
        self._nodes[key] = overlay
        overlay.SetName(f"SpineLabeler overlay {key[1]}")
        overlay.SetLocked(True)
        for node in (display, overlay):
            node.SetHideFromEditors(True)
            node.SetSaveWithScene(False)
        overlay.SetAndObserveDisplayNodeID(self._scene.AddNode(display).GetID())
        with preserve_active_place_node(self._scene):
            return self._scene.AddNode(overlay)

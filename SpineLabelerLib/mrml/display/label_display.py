"""Display the labels of one result in each kind of view.

A longitudinal (sagittal or coronal) view shows every label, projected by the markups node's first display node. That
has a single color, so overlays draw the labels of the other spinal regions on top. In a transverse view the projected
labels would overlap. There, a second display node shows only a draggable point that lies in the slice, and an overlay
shows the level that the slice intersects. In a longitudinal view that is zoomed out too far for legible labels, a third
display node shows the points alone, and overlays draw the labels on both sides of the spine.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from slicer.util import NodeModify

from SpineLabelerLib.geometry.arrays import Array, as_point, compute_level_heights, normalize_vectors
from SpineLabelerLib.geometry.orientations import ANTERIOR, SUPERIOR
from SpineLabelerLib.mrml.display.display_properties import (
    AUTO_TEXT_SCALE_ATTRIBUTE,
    DEFAULT_TEXT_SCALE,
    create_point_display,
    get_user_text_scale,
    is_hidden_by_user,
    restrict_to_views,
    set_color,
)
from SpineLabelerLib.mrml.display.label_layout import stagger_labels
from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.display.overlays import OverlayPool
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.control_points import ControlPoint
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Vertebra
from SpineLabelerLib.writers.palette import DISC_COLOR, Color, get_label_color

SHOW_DISCS_ATTRIBUTE = "SpineLabeler.ShowDiscs"
DISC_TEXT_FACTOR = 0.7
TRANSVERSE_TEXT_FACTOR = 1.3
"""Both factors multiply the text scale of the vertebra labels."""
MIN_TEXT_SCALE = 2.6
"""Gives a font size of 13 pixels."""
TRANSVERSE_DISPLAY_INDEX, CROWDED_DISPLAY_INDEX = 1, 2
MIN_3D_TEXT_SCALE = 1.7
PIXELS_PER_TEXT_SCALE = 7.0
"""The point spacing that a label needs per unit of text scale. With less, it appears beside the vertebra above."""
POSTERIOR_OFFSET_LEVELS = 0.9
"""From a body's center to the spinal canal, in level heights."""
MAX_IN_SLICE_DISTANCE_MM = 5.0
"""Exceeds half of a thick slice. Within it, Slicer may draw the control point, and the overlay must cover that."""
MIN_SUPERIOR_COSINE, MIN_CHORD_COSINE, MIN_DISC_COSINE = np.cos(np.radians([75, 66, 20]))
"""Between a transverse view's normal and the patient's superior axis, the spine's chord and a disc's normal."""


def is_transverse(spine: Spine, normal: Array) -> bool:
    """Return whether a view with the unit `normal` is transverse to `spine`. Scrolling does not change the answer."""
    if not spine.vertebrae:
        return bool(abs(normal[2]) > MIN_CHORD_COSINE)
    centerline = spine.build_centerline()
    is_normal_to_chord = abs(normal @ normalize_vectors(centerline[-1] - centerline[0])) > MIN_CHORD_COSINE
    is_parallel_to_disc = any(abs(normal @ disc.normal) > MIN_DISC_COSINE for disc in spine.discs)
    is_near_axial = abs(normal @ spine.orientation[SUPERIOR]) > MIN_SUPERIOR_COSINE
    return bool(is_near_axial and (is_normal_to_chord or is_parallel_to_disc))


def ensure_display_nodes(markups_node: Node, scene: Node) -> None:
    """Add the longitudinal, the transverse and the crowded display node to `markups_node`, where missing."""
    while (count := markups_node.GetNumberOfDisplayNodes()) <= CROWDED_DISPLAY_INDEX:
        display = create_point_display(DISC_COLOR)
        display.SetSliceProjection(count != TRANSVERSE_DISPLAY_INDEX)
        display.SetPointLabelsVisibility(count != CROWDED_DISPLAY_INDEX)
        if count:
            display.SetVisibility3D(False)
            display.SetVisibility(False)
        markups_node.AddAndObserveDisplayNodeID(scene.AddNode(display).GetID())


def draw_labels(
    result: ResultNode, slice_views: Sequence[Node], view_3d_ids: Sequence[str] | None, overlays: OverlayPool
) -> None:
    """Show `result` in `slice_views` and `view_3d_ids` only. `view_3d_ids` is None if the scene has no views."""
    spine, node, display = result.spine, result.node, result.node.GetDisplayNode()
    if display is None:
        return
    transverse_views = [view for view in slice_views if is_transverse(spine, get_slice_plane(view)[1])]
    longitudinal_views = [view for view in slice_views if view not in transverse_views]
    crowded_views = []
    if spine.vertebrae and get_user_text_scale(node) is None:
        max_scales = _compute_max_text_scales(spine, longitudinal_views)
        crowded_views = [view for view, scale in max_scales.items() if scale < MIN_TEXT_SCALE]
        longitudinal_views = [view for view in longitudinal_views if view not in crowded_views]
        scale = round(
            min([DEFAULT_TEXT_SCALE, *(scale for scale in max_scales.values() if scale >= MIN_TEXT_SCALE)]), 1
        )
        if crowded_views and not longitudinal_views:  # This display node then serves only the 3-D views.
            scale = _compute_3d_text_scale(spine)
        node.SetAttribute(AUTO_TEXT_SCALE_ATTRIBUTE, str(scale))
        display.SetTextScale(scale)
    longitudinal_ids = [view.GetID() for view in longitudinal_views]
    restrict_to_views(display, None if view_3d_ids is None else [*longitudinal_ids, *view_3d_ids])

    is_visible_2d = not is_hidden_by_user(display) and display.GetVisibility2D()
    is_visible_3d = not is_hidden_by_user(display) and display.GetVisibility3D()
    transverse_scale = TRANSVERSE_TEXT_FACTOR * (get_user_text_scale(node) or DEFAULT_TEXT_SCALE)
    _draw_transverse(result, transverse_views if is_visible_2d else [], transverse_scale, overlays)
    _draw_crowded(result, crowded_views if is_visible_2d else [], overlays)
    overlay_view_ids = [*(longitudinal_ids if is_visible_2d else ()), *(view_3d_ids or () if is_visible_3d else ())]
    _draw_longitudinal(result, None if view_3d_ids is None and is_visible_2d else overlay_view_ids, overlays)


def draw_labels_beside_surfaces(result: ResultNode, view_3d_ids: Sequence[str], overlays: OverlayPool) -> None:
    """Draw the labels posterior to the bodies, for 3-D views in which same-colored surfaces would obscure them."""
    spine, display = result.spine, result.node.GetDisplayNode()
    if not (spine.vertebrae and view_3d_ids and display and display.GetVisibility3D()) or is_hidden_by_user(display):
        return
    centers = spine.build_centerline()[1:-1]
    heights = compute_level_heights(centers)
    positions = centers - np.outer(POSTERIOR_OFFSET_LEVELS * heights, spine.orientation[ANTERIOR])
    points = map(ControlPoint, map(spine.label, spine.vertebrae), map(as_point, positions))
    scale = get_user_text_scale(result.node) or _compute_3d_text_scale(spine)
    for color, group in _group_by_color(points).items():
        overlays.draw_text((result.node.GetID(), f"beside {color}"), group, color, view_3d_ids, scale)


def _draw_longitudinal(result: ResultNode, view_ids: Sequence[str] | None, overlays: OverlayPool) -> None:
    spine, node, display = result.spine, result.node, result.node.GetDisplayNode()
    if not spine.vertebrae:
        return
    colors = {spine.label(vertebra): get_label_color(spine.label(vertebra)) for vertebra in spine.vertebrae}
    most_common_color = Counter(colors.values()).most_common(1)[0][0]
    set_color(display, most_common_color)
    # The positions come from the node, not the spine, so that the overlays follow a point during a drag.
    points = [
        ControlPoint(node.GetNthControlPointLabel(index), as_point(node.GetNthControlPointPositionWorld(index)))
        for index in range(node.GetNumberOfControlPoints())
        if node.GetNthControlPointVisibility(index) and display.GetPointLabelsVisibility()
    ]
    scale = display.GetTextScale()
    for color in set(colors.values()) - {most_common_color}:
        group = [point for point in points if colors.get(point.label) == color]
        overlays.draw_points((node.GetID(), str(color)), group, color, view_ids, scale)
    if node.GetAttribute(SHOW_DISCS_ATTRIBUTE) == "true":
        disc_points = (ControlPoint(spine.label(disc), disc.ras) for disc in spine.discs)
        for color, group in _group_by_color(disc_points).items():
            overlays.draw_points((node.GetID(), f"discs {color}"), group, color, view_ids, DISC_TEXT_FACTOR * scale)


def _draw_transverse(result: ResultNode, views: Sequence[Node], text_scale: float, overlays: OverlayPool) -> None:
    spine, node, display = result.spine, result.node, result.node.GetNthDisplayNode(TRANSVERSE_DISPLAY_INDEX)
    if display is None:
        return
    _show_only_in(display, views)
    display.SetTextScale(text_scale)
    for view in views:
        origin, normal = get_slice_plane(view)
        position = spine.intersect_plane(origin, normal)
        level = position and spine.level_at(position)
        if not position or not level:
            continue
        if isinstance(level, Vertebra) and abs((level.ras - origin) @ normal) < MAX_IN_SLICE_DISTANCE_MM:
            position = as_point(node.GetNthControlPointPositionWorld(spine.vertebrae.index(level)))
        label = spine.label(level)
        color, view_id = get_label_color(label), view.GetID()
        set_color(display, color)
        overlays.draw_points((node.GetID(), view_id), [ControlPoint(label, position)], color, [view_id], text_scale)


def _draw_crowded(result: ResultNode, views: Sequence[Node], overlays: OverlayPool) -> None:
    spine, display = result.spine, result.node.GetNthDisplayNode(CROWDED_DISPLAY_INDEX)
    if display is None:
        return
    _show_only_in(display, views)
    if not result.node.GetDisplayNode().GetPointLabelsVisibility():
        return
    points = [ControlPoint(spine.label(vertebra), vertebra.ras) for vertebra in spine.vertebrae]
    for view in views:
        for color, group in _group_by_color(stagger_labels(points, view, MIN_TEXT_SCALE)).items():
            key = (result.node.GetID(), f"staggered {color} {view.GetID()}")
            overlays.draw_text(key, group, color, [view.GetID()], MIN_TEXT_SCALE)


def _show_only_in(display: Node, views: Sequence[Node]) -> None:
    with NodeModify(display):
        if views and set(display.GetViewNodeIDs()) != {view.GetID() for view in views}:
            display.SetViewNodeIDs([view.GetID() for view in views])
        display.SetVisibility(bool(views))


def _group_by_color(points: Iterable[ControlPoint]) -> dict[Color, list[ControlPoint]]:
    groups: dict[Color, list[ControlPoint]] = {}
    for point in points:
        groups.setdefault(get_label_color(point.label), []).append(point)
    return groups


def _compute_3d_text_scale(spine: Spine) -> float:
    """The text scale is roughly the text height in percent of the view's, and the camera frames the whole spine."""
    heights = compute_level_heights(spine.build_centerline()[1:-1])
    return round(float(np.clip(100 * heights.min() / heights.sum(), MIN_3D_TEXT_SCALE, DEFAULT_TEXT_SCALE)), 1)


def _compute_max_text_scales(spine: Spine, views: Sequence[Node]) -> dict[Node, float]:
    """Return the largest text scale at which adjacent labels do not overlap, for those of `views` in the layout."""
    min_spacing_mm = compute_level_heights(spine.build_centerline()[1:-1]).min()
    return {
        view: float(min_spacing_mm * view.GetDimensions()[1] / view.GetFieldOfView()[1] / PIXELS_PER_TEXT_SCALE)
        for view in views
        if view.IsMappedInLayout() and view.GetDimensions()[1] > 1
    }

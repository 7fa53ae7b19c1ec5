"""Style, text scale and view restrictions of display nodes."""

from collections.abc import Collection

import numpy as np
import slicer
from slicer.util import NodeModify

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.writers.palette import Color

DEFAULT_TEXT_SCALE = 3.5
GLYPH_SCALE = 1.2
LINE_THICKNESS = 0.35
"""As a fraction of the glyph size."""
AUTO_HIDDEN_ATTRIBUTE = "SpineLabeler.Parked"
"""Marks a display node that `restrict_to_views` has hidden, and may show again. One hidden by the user stays hidden."""
AUTO_TEXT_SCALE_ATTRIBUTE = "SpineLabeler.FittedTextSize"
"""The last text scale that was set automatically. If the display node's differs, the user has set it."""


def create_point_display(color: Color) -> Node:
    display = slicer.vtkMRMLMarkupsFiducialDisplayNode()
    apply_default_style(display, color)
    return display


def create_line_display(color: Color) -> Node:
    """Return a display node for a curve without glyphs or labels."""
    display = slicer.vtkMRMLMarkupsDisplayNode()
    apply_default_style(display, color)
    display.SetPointLabelsVisibility(False)
    display.SetGlyphType(display.Vertex2D)
    display.SetLineThickness(LINE_THICKNESS)
    return display


def apply_default_style(display: Node, color: Color) -> None:
    """Enable opaque slice projection, so that a label is visible on slices that do not intersect its point."""
    with NodeModify(display):
        display.SetSliceProjection(True)
        display.SetSliceProjectionOpacity(1)
        display.SetSliceProjectionOutlinedBehindSlicePlane(False)
        display.SetGlyphScale(GLYPH_SCALE)
        display.SetTextScale(DEFAULT_TEXT_SCALE)
        display.SetPointLabelsVisibility(True)
        display.SetPropertiesLabelVisibility(False)
        display.SetOccludedVisibility(True)
        set_color(display, color)


def set_color(display: Node, color: Color) -> None:
    """Set the selected and the unselected color of `display` to `color`, with components from 0 to 255."""
    for setter in (display.SetSelectedColor, display.SetColor):
        setter(*(component / 255 for component in color))


def get_user_text_scale(markups_node: Node) -> float | None:
    """Return the text scale that the user set in the panel or the Markups module, or None if it is automatic."""
    scale = markups_node.GetDisplayNode().GetTextScale()
    automatic_scale = float(markups_node.GetAttribute(AUTO_TEXT_SCALE_ATTRIBUTE) or DEFAULT_TEXT_SCALE)
    return None if np.isclose(scale, automatic_scale) else scale


def set_user_text_scale(markups_node: Node, scale: float | None) -> None:
    """Fix the text scale of `markups_node` at `scale`, or make it automatic if `scale` is None."""
    markups_node.SetAttribute(AUTO_TEXT_SCALE_ATTRIBUTE, "-1" if scale else str(DEFAULT_TEXT_SCALE))
    markups_node.GetDisplayNode().SetTextScale(scale or DEFAULT_TEXT_SCALE)


def is_auto_hidden(display: Node) -> bool:
    return bool(display.GetAttribute(AUTO_HIDDEN_ATTRIBUTE))


def is_hidden_by_user(display: Node) -> bool:
    """Return whether the user has hidden `display`, or the subject hierarchy folder that contains its node."""
    is_folder_visible = slicer.vtkMRMLFolderDisplayNode.GetHierarchyVisibility(display.GetDisplayableNode())
    return not ((display.GetVisibility() or is_auto_hidden(display)) and is_folder_visible)


def restrict_to_views(display: Node, view_ids: Collection[str] | None) -> None:
    """Show `display` only in the views with `view_ids`, or in all views if `view_ids` is None.

    Slicer interprets an empty list as all views, so an empty `view_ids` turns the visibility off instead. A user who
    opens the saved scene without this extension can turn it on again with one click.
    """
    with NodeModify(display):
        if set(display.GetViewNodeIDs()) != set(view_ids or ()):
            display.SetViewNodeIDs(sorted(view_ids or ()))
        if view_ids is not None and not view_ids:
            if display.GetVisibility():
                display.SetAttribute(AUTO_HIDDEN_ATTRIBUTE, "true")
                display.SetVisibility(False)
        elif is_auto_hidden(display):
            display.RemoveAttribute(AUTO_HIDDEN_ATTRIBUTE)
            display.SetVisibility(True)

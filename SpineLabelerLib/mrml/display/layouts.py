"""Display surfaces in a 3-D view, or a table in a table view. The layout changes only if it has no such view."""

import numpy as np
import slicer

from SpineLabelerLib.geometry.arrays import normalize_vectors
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.mrml.display.display_properties import is_auto_hidden
from SpineLabelerLib.mrml.display.layers import get_visible_views
from SpineLabelerLib.mrml.nodes import VIEW_3D_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.result.spine import Spine

TABLE_VIEW_CLASS = "vtkMRMLTableViewNode"
CAMERA_DIRECTION = (-1.0, 0.35, 0.0)
"""From the spine, along the patient's axes: left, as in a sagittal view, and slightly anterior."""
CAMERA_MARGIN_MM = 25.0
"""Beyond the outermost vertebra center, so that its whole body is in view."""


def show_surfaces(segmentation_node: Node) -> None:
    """Display the closed surfaces of `segmentation_node`, even if the user has hidden them."""
    scene = segmentation_node.GetScene()
    segmentation_node.CreateClosedSurfaceRepresentation()
    if display := segmentation_node.GetDisplayNode():
        display.SetVisibility3D(True)
        display.SetVisibility(not is_auto_hidden(display))
    if not get_visible_views(scene, VIEW_3D_CLASS) and (layout := _find_layout_node(scene)):
        layout.SetViewArrangement(layout.SlicerLayoutFourUpView)


def fit_cameras_to_spine(scene: Node, spine: Spine, keep_if_aimed: bool = False) -> None:
    """Frame `spine`, in world coordinates, in each 3-D view of the current layout.

    With `keep_if_aimed`, a camera is unchanged if its focal point was moved from the origin to near the spine.
    """
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    focal_point = (centers.min(0) + centers.max(0)) / 2
    radius = np.linalg.norm(centers - focal_point, axis=1).max() + CAMERA_MARGIN_MM
    layout_names = {view.GetLayoutName() for view in get_visible_views(scene, VIEW_3D_CLASS)}
    for camera in get_nodes_by_class(scene, "vtkMRMLCameraNode"):
        old_focal_point = np.array(camera.GetFocalPoint())
        is_aimed = old_focal_point.any() and np.linalg.norm(old_focal_point - focal_point) < radius
        if camera.GetLayoutName() in layout_names and not (keep_if_aimed and is_aimed):
            distance = radius / np.sin(np.radians(camera.GetViewAngle() / 2))
            camera.SetFocalPoint(*focal_point)
            camera.SetPosition(*(focal_point + distance * normalize_vectors(CAMERA_DIRECTION @ spine.orientation)))
            camera.SetViewUp(*spine.orientation[SUPERIOR])
            camera.SetParallelScale(radius)
            camera.ResetClippingRange()


def show_table(table_node: Node) -> None:
    scene = table_node.GetScene()
    if not get_visible_views(scene, TABLE_VIEW_CLASS) and (layout := _find_layout_node(scene)):
        layout.SetViewArrangement(slicer.vtkSlicerTablesLogic.GetLayoutWithTable(layout.GetViewArrangement()))
    if views := get_visible_views(scene, TABLE_VIEW_CLASS):
        views[0].SetTableNodeID(table_node.GetID())


def _find_layout_node(scene: Node) -> Node:
    """Return None without the desktop application, whose layout manager creates views as soon as this node changes."""
    return scene.GetFirstNodeByClass("vtkMRMLLayoutNode")

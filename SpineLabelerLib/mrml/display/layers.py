"""Query the views of a scene and the volumes that they display."""

from typing import NamedTuple

import slicer

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.mrml.nodes import VIEW_3D_CLASS, Node, get_nodes_by_class


class SliceView(NamedTuple):
    view: Node
    """The slice node, which holds the geometry."""
    composite: Node
    """The slice composite node, which holds the layers. It may be None."""


def get_slice_views(scene: Node) -> list[SliceView]:
    composites = {node.GetLayoutName(): node for node in get_nodes_by_class(scene, "vtkMRMLSliceCompositeNode")}
    views = get_nodes_by_class(scene, "vtkMRMLSliceNode")
    return [SliceView(view, composites.get(view.GetLayoutName())) for view in views]


def get_visible_slice_views(scene: Node) -> list[SliceView]:
    """Return the slice views in the current layout that have a composite node."""
    return [entry for entry in get_slice_views(scene) if entry.composite and entry.view.IsMappedInLayout()]


def get_visible_views(scene: Node, class_name: str) -> list[Node]:
    """Return the view nodes of `class_name` in the current layout."""
    return [view for view in get_nodes_by_class(scene, class_name) if view.IsMappedInLayout()]


def get_slice_plane(view: Node) -> tuple[Array, Array]:
    """Return the origin and the unit normal of the slice node `view`, in RAS."""
    matrix = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
    return matrix[:3, 3], normalize_vectors(matrix[:3, 2])


def get_layer_volumes(composite: Node) -> list[Node]:
    """Return the volumes in the visible layers of `composite`, background first. The label layer is excluded."""
    if composite is None:
        return []
    volume_ids = [composite.GetBackgroundVolumeID()]
    if composite.GetForegroundOpacity() > 0 or not volume_ids[0]:
        volume_ids.append(composite.GetForegroundVolumeID())
    for layer in range(composite.Layer_Last, composite.Layer_Last + composite.GetNumberOfAdditionalLayers()):
        if composite.GetNthLayerOpacity(layer) > 0:
            volume_ids.append(composite.GetNthLayerVolumeID(layer))
    volumes = (composite.GetScene().GetNodeByID(volume_id) for volume_id in volume_ids if volume_id)
    return [volume for volume in volumes if volume]


def get_3d_view_volumes(view: Node) -> list[Node]:
    """Return the volumes that the 3-D `view` displays on a slice plane or by volume rendering."""
    scene = view.GetScene()
    composites = [composite for slice_node, composite in get_slice_views(scene) if slice_node.GetSliceVisible()]
    rendered_volumes = [
        display.GetDisplayableNode()
        for display in get_nodes_by_class(scene, "vtkMRMLVolumeRenderingDisplayNode")
        if display.GetVisibility(view.GetID())
    ]
    slice_volumes = [volume for composite in composites for volume in get_layer_volumes(composite)]
    return slice_volumes + [volume for volume in rendered_volumes if volume]


def get_displayed_volumes(scene: Node) -> list[Node]:
    """Return the distinct volumes in all views of the current layout, those in slice views first."""
    volumes = [volume for _, composite in get_visible_slice_views(scene) for volume in get_layer_volumes(composite)]
    volumes += [volume for view in get_visible_views(scene, VIEW_3D_CLASS) for volume in get_3d_view_volumes(view)]
    return list(dict.fromkeys(volumes))

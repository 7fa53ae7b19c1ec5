"""The bounding box and the center point that mark the vertebra on one axial slice."""

from dataclasses import replace

import numpy as np
import slicer

from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.geometry.arrays import Array, as_point
from SpineLabelerLib.mrml.display.display_properties import apply_default_style, restrict_to_views
from SpineLabelerLib.mrml.display.layers import get_layer_volumes, get_slice_views
from SpineLabelerLib.mrml.display.place_mode import preserve_active_place_node
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.results.control_points import ControlPoint, write_control_points
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.signature import SIGNATURE_ATTRIBUTE, VolumeSignature
from SpineLabelerLib.mrml.volumes.transforms import get_local_to_world
from SpineLabelerLib.writers.palette import REGION_COLORS, UNCERTAIN_COLOR

BOX_ROLE = "SpineLabeler.AxialBox"
BODY_ROLE = "SpineLabeler.AxialBody"


def extract_axial_slice(volume_node: Node, world_ras: Array | None) -> NodeVolume:
    """Return the axial slice nearest to the point `world_ras`, or the middle slice if that is None."""
    source = NodeVolume.from_node(volume_node)
    volume = source.volume.standardize_axes()
    slice_count = len(volume.voxels)
    if world_ras is None:
        slice_index = slice_count // 2
    else:
        slice_index = round(volume.to_ijk(source.map_from_world(volume_node, np.array([world_ras]))[0])[2])
    return replace(source, volume=volume.extract_slice(int(np.clip(slice_index, 0, slice_count - 1))))


def replace_axial_markups(volume_node: Node, source: NodeVolume, finding: AxialFinding | None) -> AxialFinding | None:
    """Replace the box and the point of `volume_node` with `finding`, which was detected in `source.volume`.

    Returns:
        `finding` in world coordinates.
    """
    scene = volume_node.GetScene()
    for old_node in _get_markups_nodes(volume_node):
        scene.RemoveNode(old_node)
    if finding is None:
        return None
    local_points = source.map_to_local(np.array([finding.body_ras, *finding.box_ras]))
    point_node, box_node = slicer.vtkMRMLMarkupsFiducialNode(), slicer.vtkMRMLMarkupsClosedCurveNode()
    box_node.SetCurveTypeToLinear()
    region = finding.region or "?"
    write_control_points(point_node, [ControlPoint(region, as_point(local_points[0]))])
    # The region is drawn at the corner that is at the top left of an axial view, because the body may have a level.
    label_index = np.argmax(np.array(finding.box_ras)[:, :2].sum(1))
    corners = [
        ControlPoint(region if index == label_index else "", as_point(corner))
        for index, corner in enumerate(local_points[1:])
    ]
    write_control_points(box_node, corners)
    signature = VolumeSignature.from_node(volume_node)
    for role, node, name in ((BODY_ROLE, point_node, "Vertebral body"), (BOX_ROLE, box_node, "Vertebra box")):
        node.SetName(scene.GenerateUniqueName(name))
        node.SetAttribute(SIGNATURE_ATTRIBUTE, signature and signature.to_json())
        node.SetLocked(True)
        with preserve_active_place_node(scene):
            scene.AddNode(node).CreateDefaultDisplayNodes()
        apply_default_style(node.GetDisplayNode(), REGION_COLORS.get(finding.region or "", UNCERTAIN_COLOR))
        node.GetDisplayNode().SetSliceProjection(False)
        volume_node.SetNodeReferenceID(role, node.GetID())
    point_node.GetDisplayNode().SetPointLabelsVisibility(False)
    update_axial_markups(scene)
    body_ras, *box_ras = map(as_point, get_local_to_world(volume_node)(local_points))
    return replace(finding, body_ras=body_ras, box_ras=tuple(box_ras))


def update_axial_markups(scene: Node) -> None:
    """Show each box and point in the views of its volume only, while the voxels and their geometry are unchanged."""
    for volume in get_nodes_by_class(scene, SCALAR_VOLUME_CLASS):
        for node in _get_markups_nodes(volume):
            signature = VolumeSignature.from_json(node.GetAttribute(SIGNATURE_ATTRIBUTE))
            if signature and node.GetDisplayNode():
                node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
                view_ids = [
                    view.GetID()
                    for view, composite in get_slice_views(scene)
                    if get_layer_volumes(composite) in ([volume], [])
                ]
                is_unchanged = signature.is_coincident(VolumeSignature.from_node(volume))
                restrict_to_views(node.GetDisplayNode(), view_ids if is_unchanged else [])


def _get_markups_nodes(volume: Node) -> list[Node]:
    return [node for role in (BOX_ROLE, BODY_ROLE) if (node := volume.GetNodeReference(role))]

"""Curved reformats as single-slice volume nodes. They alter only depth, so that projected labels stay valid."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.orientations import ANTERIOR, RIGHT
from SpineLabelerLib.geometry.reformat import straighten_volume
from SpineLabelerLib.geometry.rib_projection import BONE_WINDOW_HU, project_ribs
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume, add_volume_node, update_volume_node


class ReformatType(NamedTuple):
    node_name: str
    role: str
    """The role of the reference from the result's markups node to the reformat's volume node."""
    compute: Callable[[Volume, Array], Volume]
    """Takes the scan and the (n, 3) vertebra centers."""
    viewing_axis: int
    """The index of the patient axis that is normal to the reformat."""
    display_range: tuple[float, float] | None
    """The minimum and maximum of the window, or None to copy the scan's."""


STRAIGHTENED_SPINE = ReformatType("Straightened spine", "SpineLabeler.Straightened", straighten_volume, RIGHT, None)
RIB_PROJECTION = ReformatType("Ribs", "SpineLabeler.Ribs", project_ribs, ANTERIOR, BONE_WINDOW_HU)
REFORMAT_TYPES = (STRAIGHTENED_SPINE, RIB_PROJECTION)


def get_reformat_nodes(result: ResultNode) -> list[Node]:
    return [node for reformat_type in REFORMAT_TYPES if (node := result.node.GetNodeReference(reformat_type.role))]


def remove_reformat_node(result: ResultNode, reformat_type: ReformatType) -> None:
    """Remove the volume node of a reformat, which would otherwise be saved with the scene."""
    node = result.node.GetNodeReference(reformat_type.role)
    node.GetScene().RemoveNode(node)


def update_reformat_node(result: ResultNode, reformat_type: ReformatType) -> Node:
    """Compute the reformat from the current vertebra centers, and return its volume node, created if necessary."""
    volume_node, source = result.volume, NodeVolume.from_node(result.volume)
    centers = source.map_from_world(volume_node, np.array([vertebra.ras for vertebra in result.spine.vertebrae]))
    to_patient = np.eye(4)  # The reformats are computed in coordinates that are aligned with the patient's axes.
    to_patient[:3, :3] = result.spine.orientation
    aligned = replace(source.volume, ijk_to_ras=to_patient @ source.volume.ijk_to_ras)
    reformat = reformat_type.compute(aligned, transform_points(to_patient, centers))
    reformat = Volume(reformat.voxels, source.to_local @ to_patient.T @ reformat.ijk_to_ras)
    if node := result.node.GetNodeReference(reformat_type.role):
        update_volume_node(node, reformat)
    else:
        node = add_volume_node(volume_node.GetScene(), reformat, reformat_type.node_name)
    node.SetAndObserveTransformNodeID(volume_node.GetTransformNodeID())
    scan_display = volume_node.GetDisplayNode()
    scan_range = scan_display and (scan_display.GetWindowLevelMin(), scan_display.GetWindowLevelMax())
    if display_range := reformat_type.display_range or scan_range:
        node.GetDisplayNode().AutoWindowLevelOff()
        node.GetDisplayNode().SetWindowLevelMinMax(*display_range)
    result.node.SetNodeReferenceID(reformat_type.role, node.GetID())
    result.link(node)
    return node

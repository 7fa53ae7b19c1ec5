"""Migrate a markups node of scene format 1, which stores a result but no volume signature."""

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.mrml.display.display_properties import DEFAULT_TEXT_SCALE, set_user_text_scale
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.control_points import (
    POSITION_TOLERANCE_MM,
    read_control_points,
    write_control_points,
)
from SpineLabelerLib.mrml.results.point_edits import (
    apply_point_edits,
    get_paired_positions,
    match_stored_points,
    to_control_points,
)
from SpineLabelerLib.mrml.results.result_node import SPINE_ATTRIBUTE
from SpineLabelerLib.mrml.volumes.binding import VOLUME_ROLE
from SpineLabelerLib.mrml.volumes.conversion import has_voxels
from SpineLabelerLib.mrml.volumes.coregistration import LINKED_VOLUME_ROLE, link_volume
from SpineLabelerLib.mrml.volumes.signature import SIGNATURE_ATTRIBUTE, VolumeSignature
from SpineLabelerLib.mrml.volumes.transforms import get_local_to_world, get_world_to_local
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import Spine

FORMAT_1_TEXT_SCALE_ATTRIBUTE = "SpineLabeler.TextSize"


def migrate_result_node(node: Node) -> None:
    """Migrate `node` in place. The control points' world positions are kept, and their descriptions become notes."""
    spine = _apply_saved_point_edits(from_json(node.GetAttribute(SPINE_ATTRIBUTE)), node)
    volume = node.GetNodeReference(VOLUME_ROLE)
    if signature := VolumeSignature.from_node(volume):
        if node.GetTransformNodeID() != volume.GetTransformNodeID():
            spine = corrections.transform_spine(spine, get_local_to_world(node))
            spine = corrections.transform_spine(spine, get_world_to_local(volume))
            node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
        node.SetAttribute(SIGNATURE_ATTRIBUTE, signature.to_json())
        for index in range(node.GetNumberOfNodeReferences(LINKED_VOLUME_ROLE)):
            if has_voxels(linked_volume := node.GetNthNodeReference(LINKED_VOLUME_ROLE, index)):
                link_volume(node, volume, linked_volume)
    node.SetAttribute(SPINE_ATTRIBUTE, to_json(spine))
    write_control_points(node, to_control_points(spine))
    if display := node.GetDisplayNode():
        # Format 1 disabled both flags while the volume was not displayed.
        display.SetVisibility2D(True)
        display.SetVisibility3D(True)
        text_scale = float(node.GetAttribute(FORMAT_1_TEXT_SCALE_ATTRIBUTE) or DEFAULT_TEXT_SCALE)
        if text_scale != DEFAULT_TEXT_SCALE:
            set_user_text_scale(node, text_scale)
    node.RemoveAttribute(FORMAT_1_TEXT_SCALE_ATTRIBUTE)


def _apply_saved_point_edits(spine: Spine, node: Node) -> Spine:
    """Return `spine` with the edits made to the control points of `node` after the spine was stored."""
    points = read_control_points(node)
    if not points:
        return spine
    old, new = get_paired_positions(match_stored_points(spine, points), points)
    was_transform_hardened = len(old) > 2 and np.linalg.norm(new - old, axis=1).min() > POSITION_TOLERANCE_MM
    if was_transform_hardened:

        def apply_nearest_displacement(positions: Array) -> Array:
            return positions + (new - old)[np.linalg.norm(positions[:, None] - old, axis=-1).argmin(1)]

        spine = corrections.transform_spine(spine, apply_nearest_displacement)
    return apply_point_edits(spine, match_stored_points(spine, points), points)

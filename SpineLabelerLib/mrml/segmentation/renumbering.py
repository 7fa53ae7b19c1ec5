"""Copy another tool's segmentation node, and name its segments after the vertebrae of a result."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.segmentation.body_segmentation import RENUMBERED_ATTRIBUTE, add_segmentation_node
from SpineLabelerLib.mrml.segmentation.segments import relabel_segment, reset_segment_label, set_body_center
from SpineLabelerLib.mrml.volumes.transforms import get_transform_between
from SpineLabelerLib.result.mask_renumbering import match_mask
from SpineLabelerLib.system.errors import InputError


def renumber_segmentation(model: SceneModel, result: ResultNode, source_node: Node) -> tuple[str, ...]:
    """Add a renumbered copy of `source_node`, hide the original, and return the messages of `match_mask`.

    The copy's names follow later corrections, unless they are uncertain because it fits the vertebrae poorly.

    Raises:
        InputError: If `source_node` is empty, or does not fit the vertebrae of `result`. The scene is then unchanged.
    """
    copy = slicer.vtkMRMLSegmentationNode()
    segmentation = copy.GetSegmentation()
    segmentation.DeepCopy(source_node.GetSegmentation())
    source_parent, volume_parent = source_node.GetParentTransformNode(), result.volume.GetParentTransformNode()
    if source_parent is not volume_parent:
        copy.ApplyTransform(get_transform_between(source_parent, volume_parent))
    segments = {index + 1: segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())}
    spine = result.local_spine
    match = match_mask(_merge_segments(copy), spine, {value: segment.GetName() for value, segment in segments.items()})
    centers = {vertebra.name: np.array(vertebra.ras) for vertebra in spine.vertebrae}
    for label in match.labels:
        segment = segments[label.value]
        if label.level or label.previous_level:  # Another organ keeps its name.
            reset_segment_label(segment)
        if label.level:
            relabel_segment(segment, match.get_display_label(label))
            if not match.has_poor_fit:
                set_body_center(segment, centers[label.level])
    node = add_segmentation_node(result.volume, f"{source_node.GetName()} renumbered", segmentation)
    node.SetAttribute(RENUMBERED_ATTRIBUTE, "true")
    source_node.SetDisplayVisibility(False)
    model.derived_nodes.register_node(node)
    model.notify_changed()
    return match.messages


def _merge_segments(node: Node) -> Volume:
    """Return the label map of `node` in its local coordinates. The value of a segment is its index plus one."""
    segmentation, merged = node.GetSegmentation(), slicer.vtkOrientedImageData()
    if segmentation.GetNumberOfSegments() and node.CreateBinaryLabelmapRepresentation():
        node.GenerateMergedLabelmapForAllSegments(merged, segmentation.EXTENT_UNION_OF_EFFECTIVE_SEGMENTS)
    if merged.IsEmpty():
        raise InputError("The segmentation is empty.")
    merged.GetImageToWorldMatrix(matrix := vtk.vtkMatrix4x4())
    ijk_to_local = slicer.util.arrayFromVTKMatrix(matrix)
    ijk_to_local[:, 3] = ijk_to_local @ [*merged.GetExtent()[::2], 1]
    voxels = vtk_to_numpy(merged.GetPointData().GetScalars()).reshape(merged.GetDimensions()[::-1])
    return Volume(voxels.copy(), ijk_to_local)

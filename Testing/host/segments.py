"""Create, paint and read segments. Painting and reading use only Slicer's API."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.mrml.segmentation.segments import create_segment
from SpineLabelerLib.mrml.volumes.transforms import get_ijk_to_local
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE


def add_cube_segments(result, indices, half_size_mm=8):
    """Add a cube-shaped segment, instead of the network's mask, at each of `indices`. Return the segmentation node."""
    matrix, segments = get_ijk_to_local(result.volume), []
    half_size = np.rint(half_size_mm / np.array(result.volume.GetSpacing())).astype(int)
    for index in indices:
        center, cube_matrix = np.array(result.local_spine.vertebrae[index].ras), matrix.copy()
        cube_matrix[:, 3] = matrix @ [*(np.rint(np.linalg.solve(matrix, [*center, 1])[:3]) - half_size), 1]
        segments.append(create_segment(Volume(np.ones(2 * half_size[::-1] + 1, np.uint8), cube_matrix), center))
    model = SceneLogic.get_instance(result.node.GetScene()).model
    model.derived_nodes.add_segments(result, segments, DEFAULT_STRUCTURE)
    model.notify_changed()
    return model.derived_nodes.find_segmentation(result.volume).node


def get_segment_ids(node):
    """Return the segment IDs by name, in the segmentation's order."""
    segmentation = node.GetSegmentation()
    return {segmentation.GetSegment(segment_id).GetName(): segment_id for segment_id in segmentation.GetSegmentIDs()}


def paint_voxel(node, segment_id, ras):
    """Add the voxel at the world point `ras` to a segment, as the Segment Editor's brush does."""
    brush = slicer.vtkOrientedImageData()
    brush.CopyDirections(label_map := node.GetBinaryLabelmapInternalRepresentation(segment_id))
    brush.SetSpacing(label_map.GetSpacing())
    brush.SetOrigin(label_map.GetOrigin())
    node.TransformPointFromWorld(ras, local := [0.0] * 3)
    ijk = np.rint(np.linalg.solve(_get_image_to_world(brush), [*local, 1])[:3]).astype(int)
    brush.SetExtent(*np.repeat(ijk, 2))
    brush.GetPointData().SetScalars(numpy_to_vtk(np.ones(1, np.uint8), deep=True))
    logic = slicer.vtkSlicerSegmentationsModuleLogic
    assert logic.SetBinaryLabelmapToSegment(brush, node, segment_id, logic.MODE_MERGE_MASK)


def get_voxel_positions(node, segment_id):
    """Return the (n, 3) world positions of a segment's voxels."""
    node.GetBinaryLabelmapRepresentation(segment_id, image := slicer.vtkOrientedImageData())
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    ijk = np.argwhere(voxels)[:, ::-1] + image.GetExtent()[::2]
    local = np.column_stack([ijk, np.ones(len(ijk))]) @ _get_image_to_world(image)[:3].T
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(
        node.GetParentTransformNode(), None, to_world := vtk.vtkGeneralTransform()
    )
    return np.array([to_world.TransformPoint(*point) for point in local])


def _get_image_to_world(image):
    image.GetImageToWorldMatrix(matrix := vtk.vtkMatrix4x4())
    return slicer.util.arrayFromVTKMatrix(matrix)

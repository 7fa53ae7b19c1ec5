"""Coordinate transforms of nodes.

"Local" coordinates are a node's RAS coordinates before its parent transform; "world" coordinates are those after it.
"""

from collections.abc import Callable
from itertools import product

import numpy as np
import slicer
import vtk

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.mrml.nodes import Node

PointMapping = Callable[[Array], Array]
"""A function from (n, 3) points to (n, 3) points."""
AFFINE_FIT_SAMPLES_PER_AXIS = 4


def get_ijk_to_local(volume_node: Node) -> Array:
    """Return the (4, 4) IJK-to-RAS matrix of `volume_node`, which excludes its parent transform."""
    matrix = vtk.vtkMatrix4x4()
    volume_node.GetIJKToRASMatrix(matrix)
    return slicer.util.arrayFromVTKMatrix(matrix)


def has_nonlinear_parent(node: Node) -> bool:
    """Return whether `node` is under a non-linear transform, as an irregularly spaced DICOM series is."""
    parent = node.GetParentTransformNode()
    return parent is not None and not parent.IsTransformToWorldLinear()


def compute_affine_to_world(volume_node: Node) -> Array:
    """Return the (4, 4) local-to-world matrix. For a non-linear parent, it is the least-squares fit over the volume."""
    if not has_nonlinear_parent(volume_node):
        matrix = vtk.vtkMatrix4x4()
        slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(volume_node.GetParentTransformNode(), None, matrix)
        return slicer.util.arrayFromVTKMatrix(matrix)
    # A single slice is given a depth of half a voxel, so that the fit has full rank.
    dimensions = volume_node.GetImageData().GetDimensions()
    axes = (np.linspace(0, max(size - 1, 0.5), AFFINE_FIT_SAMPLES_PER_AXIS) for size in dimensions)
    local_points = transform_points(get_ijk_to_local(volume_node), list(product(*axes)))
    homogeneous_points = np.column_stack([local_points, np.ones(len(local_points))])
    coefficients = np.linalg.lstsq(homogeneous_points, get_local_to_world(volume_node)(local_points))[0]
    return np.vstack([coefficients.T, [0, 0, 0, 1]])


def get_local_to_world(node: Node) -> PointMapping:
    return to_point_mapping(get_transform_between(node.GetParentTransformNode(), None))


def get_world_to_local(node: Node) -> PointMapping:
    return to_point_mapping(get_transform_between(None, node.GetParentTransformNode()))


def get_transform_between(source: Node, target: Node) -> Node:
    """Return the VTK transform between the spaces of two transform nodes. None denotes the world."""
    general_transform = vtk.vtkGeneralTransform()
    slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(source, target, general_transform)
    return general_transform


def to_vtk_transform(matrix: Array) -> Node:
    """Convert a (4, 4) matrix to a `vtkTransform`."""
    vtk_transform = vtk.vtkTransform()
    vtk_transform.SetMatrix(matrix.ravel())
    return vtk_transform


def to_point_mapping(vtk_transform: Node) -> PointMapping:
    return lambda points: np.reshape([vtk_transform.TransformPoint(*point) for point in points], (-1, 3))

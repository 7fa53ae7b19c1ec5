"""Operations that a user performs on volumes and markups in Slicer's other modules."""

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import vtk_to_numpy

LEVEL_SPACING_MM = 35
"""About one level of the phantom, so that a point with this error lies in the wrong vertebra."""


def make_other_patient_voxels(volume):
    """Return voxels for the grid of `volume` in which the spine is one level more superior."""
    return np.roll(volume.voxels[::-1], -LEVEL_SPACING_MM, axis=1).copy()


def make_superior_translation(distance_mm=LEVEL_SPACING_MM):
    matrix = np.eye(4)
    matrix[2, 3] = distance_mm
    return matrix


def add_linear_parent(node, matrix=None):
    """Put `node` under a new transform node, by default a superior translation by one level, and return that node."""
    matrix = make_superior_translation() if matrix is None else matrix
    parent = node.GetScene().AddNewNodeByClass("vtkMRMLLinearTransformNode")
    parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    node.SetAndObserveTransformNodeID(parent.GetID())
    return parent


def add_grid_parent(node):
    """Put `node` under a grid transform that moves the phantom's center by 15 mm. Return it as a point function."""
    grid = vtk.vtkImageData(dimensions=(2, 2, 3), origin=(-300, -300, -200), spacing=(600, 600, 200))
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    vtk_to_numpy(grid.GetPointData().GetScalars())[:] = np.repeat([[0, 0, 0], [6, 14, 0], [0, 0, 0]], 4, 0)
    grid_transform = _add_grid_transform(node, grid)
    return lambda ras: np.array(grid_transform.TransformPoint(*ras))


def add_slice_displacement_parent(node, displacements):
    """Move each slice by its row of the (n, 3) `displacements`, as the DICOM module does if they are irregular."""
    column_count, row_count, slice_count = node.GetImageData().GetDimensions()
    spacing = np.multiply(node.GetSpacing(), (column_count, row_count, 1))
    grid = vtk.vtkImageData(dimensions=(2, 2, slice_count), origin=node.GetOrigin(), spacing=spacing)
    grid.AllocateScalars(vtk.VTK_DOUBLE, 3)
    vtk_to_numpy(grid.GetPointData().GetScalars())[:] = np.repeat(displacements, 4, 0)
    node.GetIJKToRASDirectionMatrix(directions := vtk.vtkMatrix4x4())
    _add_grid_transform(node, grid).SetGridDirectionMatrix(directions)


def _add_grid_transform(node, grid):
    grid_transform = slicer.vtkOrientedGridTransform()
    grid_transform.SetDisplacementGridData(grid)
    parent = node.GetScene().AddNewNodeByClass("vtkMRMLGridTransformNode")
    parent.SetAndObserveTransformToParent(grid_transform)
    node.SetAndObserveTransformNodeID(parent.GetID())
    return grid_transform


def group_into_study(*volumes):
    hierarchy = volumes[0].GetScene().GetSubjectHierarchyNode()
    study = hierarchy.CreateStudyItem(hierarchy.CreateSubjectItem(hierarchy.GetSceneItemID(), "Patient"), "Study")
    for volume in volumes:
        hierarchy.CreateItem(study, volume)


def clone_node(node):
    """Clone `node` as the Data module does, and return the clone."""
    scene = node.GetScene()
    hierarchy = scene.GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(node) or hierarchy.CreateItem(hierarchy.GetSceneItemID(), node)
    existing = list(scene.GetNodesByClass(node.GetClassName()))
    slicer.vtkSlicerSubjectHierarchyModuleLogic.CloneSubjectHierarchyItem(hierarchy, item)
    nodes = scene.GetNodesByClass(node.GetClassName())
    (clone,) = (candidate for candidate in nodes if candidate not in existing and candidate.GetSaveWithScene())
    return clone


def add_user_markups(scene, markups_type="Fiducial"):
    """Add a markups node as the Markups toolbar does, which makes it the active place node."""
    node = scene.mrml.AddNewNodeByClass(f"vtkMRMLMarkups{markups_type}Node", "User markups")
    assert get_active_place_node(scene) is node
    return node


def get_active_place_node(scene):
    return scene.mrml.GetNodeByID(scene.application_logic.GetSelectionNode().GetActivePlaceNodeID() or "")

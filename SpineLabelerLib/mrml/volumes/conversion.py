"""Conversion between volume nodes and `Volume`."""

from dataclasses import dataclass

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node
from SpineLabelerLib.mrml.volumes.transforms import (
    compute_affine_to_world,
    get_ijk_to_local,
    get_transform_between,
    get_world_to_local,
    to_vtk_transform,
)
from SpineLabelerLib.readers.image_files import IMAGE_2D_SUFFIXES
from SpineLabelerLib.readers.limits import check_voxel_count
from SpineLabelerLib.system.errors import InputError

UNKNOWN_SPACING_ATTRIBUTE = "SpineLabeler.Picture"
"""Marks a volume that was loaded without a pixel spacing. The file suffix does not survive saving the scene."""


@dataclass(frozen=True)
class NodeVolume:
    """The voxels of a volume node, with their world geometry.

    For detection, a non-linear parent transform is approximated by an affine one. Results are mapped back to local
    coordinates and then through the exact transform, so that they lie on the voxels in which they were detected.
    """

    volume: Volume
    to_local: Array
    """The (4, 4) matrix from the RAS coordinates of `volume` to the node's local coordinates."""

    @classmethod
    def from_node(cls, node: Node) -> "NodeVolume":
        """Wrap the voxels of `node` without copying them. RGB voxels are converted to intensities.

        Raises:
            InputError: If `node` is not a scalar volume in a scene, is empty, or exceeds the size limit.
        """
        if node is None or not node.IsA(SCALAR_VOLUME_CLASS) or node.GetScene() is None:
            raise InputError("Choose a scalar volume that is in the scene.")
        if not has_voxels(node):
            raise InputError("The volume has no voxels.")
        image = node.GetImageData()
        check_voxel_count(image.GetDimensions())
        voxels, to_world = get_voxel_array(node), compute_affine_to_world(node)
        intensities = voxels[..., 0] if voxels.shape[-1] == 1 else voxels[..., :3].mean(-1, dtype=np.float32)
        scalars = image.GetPointData().GetScalars()
        volume = Volume(intensities, to_world @ get_ijk_to_local(node), has_known_spacing(node), buffer_owner=scalars)
        return cls(volume, np.linalg.inv(to_world))

    def map_to_local(self, points: Array) -> Array:
        """Map (n, 3) points from the coordinates of `volume` to the node's local coordinates."""
        return transform_points(self.to_local, points)

    def map_from_world(self, node: Node, points: Array) -> Array:
        """Map (n, 3) world points to the coordinates of `volume`. These differ only under a non-linear parent."""
        return transform_points(np.linalg.inv(self.to_local), get_world_to_local(node)(points))


def resample_label_map(label_map: Volume, node: Node, grid: Volume) -> Volume:
    """Resample `label_map`, which has the voxel grid of `node`, onto `grid` through the exact parent transform."""
    grid_to_ijk = vtk.vtkGeneralTransform()
    grid_to_ijk.PostMultiply()
    grid_to_ijk.Concatenate(to_vtk_transform(grid.ijk_to_ras))
    grid_to_ijk.Concatenate(get_transform_between(None, node.GetParentTransformNode()))
    grid_to_ijk.Concatenate(to_vtk_transform(np.linalg.inv(get_ijk_to_local(node))))
    reslice = vtk.vtkImageReslice()  # It interpolates by nearest neighbor.
    reslice.SetInputData(_create_image_data(label_map.voxels))
    reslice.SetResliceTransform(grid_to_ijk)
    reslice.SetOutputOrigin(0, 0, 0)
    reslice.SetOutputSpacing(1, 1, 1)
    reslice.SetOutputExtent([bound for size in grid.voxels.shape[::-1] for bound in (0, size - 1)])
    reslice.Update()
    voxels = vtk_to_numpy(reslice.GetOutput().GetPointData().GetScalars()).reshape(grid.voxels.shape)
    return Volume(voxels.copy(), grid.ijk_to_ras, grid.spacing_known)


def has_voxels(node: Node) -> bool:
    image = node.GetImageData() if node else None
    return image is not None and image.GetPointData().GetScalars() is not None and image.GetNumberOfPoints() > 0


def has_known_spacing(node: Node) -> bool:
    """Return False for a PNG or JPEG image that still has Slicer's default spacing of 1 mm."""
    storage = node.GetStorageNode()
    is_from_image_file = storage and (storage.GetFileName() or "").lower().endswith(IMAGE_2D_SUFFIXES)
    was_loaded_without_spacing = is_from_image_file or node.GetAttribute(UNKNOWN_SPACING_ATTRIBUTE)
    return not (was_loaded_without_spacing and node.GetSpacing()[:2] == (1, 1))


def get_voxel_array(node: Node) -> Array:
    """Return a view of the voxels of `node`, indexed `[k, j, i, component]`."""
    image = node.GetImageData()
    return vtk_to_numpy(image.GetPointData().GetScalars()).reshape(*image.GetDimensions()[::-1], -1)


def add_volume_node(scene: Node, volume: Volume, name: str) -> Node:
    """Add a scalar volume node with a copy of `volume` to `scene`, and return it."""
    node = slicer.vtkMRMLScalarVolumeNode()
    update_volume_node(node, volume)
    node.SetName(scene.GenerateUniqueName(name))
    scene.AddNode(node)
    node.CreateDefaultDisplayNodes()
    return node


def update_volume_node(node: Node, volume: Volume) -> None:
    """Replace the voxels and the geometry of `node` with a copy of `volume`."""
    node.SetIJKToRASMatrix(slicer.util.vtkMatrixFromArray(volume.ijk_to_ras))
    node.SetAndObserveImageData(_create_image_data(volume.voxels))
    node.SetAttribute(UNKNOWN_SPACING_ATTRIBUTE, None if volume.spacing_known else "true")


def _create_image_data(voxels: Array) -> Node:
    image = vtk.vtkImageData()
    image.SetDimensions(*voxels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(voxels.ravel(), deep=True))
    return image

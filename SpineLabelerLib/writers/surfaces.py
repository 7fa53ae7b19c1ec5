"""Extract a smooth, closed triangle mesh from a label map, with the VTK filters that Slicer's 3-D view uses."""

from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors, transform_points
from SpineLabelerLib.geometry.label_maps import find_nonzero_bounds
from SpineLabelerLib.geometry.volume import LPS_TO_RAS, Volume
from SpineLabelerLib.system.errors import build_missing_extra_error

SMOOTHING_PASS_BAND = 0.01
SMOOTHING_ITERATION_COUNT = 40
"""These two correspond to Slicer's default smoothing factor of 0.5."""
UNSMOOTHED_WEIGHT = 0.02
"""Smoothing alone collapses a one-voxel island or spike to a point, which leaves the mesh non-manifold."""


class Surface(NamedTuple):
    vertices: Array
    """(vertices, 3) positions in LPS millimeters, which is what Slicer assumes for a mesh file."""
    triangles: Array
    """(triangles, 3) vertex indices, counterclockwise when viewed from outside."""

    def compute_area_vectors(self) -> Array:
        """Return the (triangles, 3) outward normals, each as long as its triangle's area."""
        first, second, third = self.vertices[self.triangles.T]
        return np.cross(second - first, third - first) / 2

    def compute_vertex_normals(self) -> Array:
        """Return the (vertices, 3) outward unit normals."""
        normals = np.zeros_like(self.vertices)
        np.add.at(normals, self.triangles, self.compute_area_vectors()[:, None])
        return normalize_vectors(normals)


def extract_surfaces(label_map: Volume, label_values: list[int]) -> list[Surface]:
    """Return the surface of each of `label_values`, which must occur in `label_map`.

    A label that touches the boundary of the grid is closed there.

    Raises:
        SpineLabelerError: If VTK is not installed.
    """
    outer_bounds = find_nonzero_bounds(label_map.voxels)
    labels = label_map.voxels[outer_bounds]
    ijk_to_lps = LPS_TO_RAS @ label_map.ijk_to_ras
    is_mirrored = np.linalg.det(ijk_to_lps) < 0
    surfaces = []
    for label_value in label_values:
        is_inside = labels == label_value
        bounds = find_nonzero_bounds(is_inside)
        vertices_ijk, triangles = _extract_isosurface(np.pad(is_inside[bounds], 1))
        origin_kji = [outer.start + inner.start - 1 for outer, inner in zip(outer_bounds, bounds, strict=True)]
        vertices = transform_points(ijk_to_lps, vertices_ijk + origin_kji[::-1])
        surfaces.append(Surface(vertices, triangles[:, ::-1] if is_mirrored else triangles))
    return surfaces


def _extract_isosurface(mask: Array) -> tuple[Array, Array]:
    """Return the (n, 3) IJK vertices and (m, 3) triangles of a boolean `mask` whose border voxels are False."""
    try:
        from vtkmodules.util.numpy_support import numpy_to_vtk, vtk_to_numpy
        from vtkmodules.vtkCommonDataModel import vtkImageData
        from vtkmodules.vtkFiltersCore import vtkFlyingEdges3D, vtkWindowedSincPolyDataFilter
    except ModuleNotFoundError:
        raise build_missing_extra_error("Meshes need VTK", "mesh") from None

    image = vtkImageData()
    image.SetDimensions(mask.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(mask.astype(np.uint8).ravel(), deep=True))
    contour_filter = vtkFlyingEdges3D()
    contour_filter.SetInputData(image)
    contour_filter.SetValue(0, 0.5)
    contour_filter.ComputeNormalsOff()
    smoothing_filter = vtkWindowedSincPolyDataFilter()
    smoothing_filter.SetInputConnection(contour_filter.GetOutputPort())
    smoothing_filter.SetPassBand(SMOOTHING_PASS_BAND)
    smoothing_filter.SetNumberOfIterations(SMOOTHING_ITERATION_COUNT)
    smoothing_filter.NormalizeCoordinatesOn()
    smoothing_filter.Update()
    mesh = smoothing_filter.GetOutput()
    triangles = vtk_to_numpy(mesh.GetPolys().GetConnectivityArray()).reshape(-1, 3)
    smoothed, unsmoothed = (vtk_to_numpy(data.GetPoints().GetData()) for data in (mesh, contour_filter.GetOutput()))
    return smoothed + UNSMOOTHED_WEIGHT * np.subtract(unsmoothed, smoothed, dtype=float), triangles.copy()

"""Mesh files, as Slicer's own reader and VTK's glTF reader load them."""

import json
import sys
from dataclasses import replace

import numpy as np
import pytest
import slicer
import vtk
from support.scans import crop_volume, reorder_axes
from vtk.util.numpy_support import vtk_to_numpy

from SpineLabelerLib import OutputError, SpineLabelerError, Status, Volume, segment_bodies
from SpineLabelerLib.writers.surfaces import extract_surfaces

BALL_RADIUS_MM = 15
GLB_JSON_OFFSET_BYTES = 20


def load_model(path):
    """Return the mesh in RAS, according to Slicer."""
    scene, storage = slicer.vtkMRMLScene(), slicer.vtkMRMLModelStorageNode()
    node = scene.AddNode(slicer.vtkMRMLModelNode())
    scene.AddNode(storage).SetFileName(str(path))
    assert storage.ReadData(node)
    return node.GetPolyData()


def load_gltf_meshes(path):
    """Return the meshes in glTF's world coordinates, by node name."""
    reader = vtk.vtkGLTFReader(file_name=str(path))
    reader.Update()
    document, _ = json.JSONDecoder().raw_decode(path.read_bytes()[GLB_JSON_OFFSET_BYTES:].decode("latin-1"))
    root, meshes = reader.GetOutput().GetBlock(0), {}
    for index in range(root.GetNumberOfBlocks()):
        iterator = root.GetBlock(index).NewIterator()
        iterator.InitTraversal()
        meshes[document["nodes"][index]["name"]] = iterator.GetCurrentDataObject()
    return meshes


def get_points(mesh):
    return vtk_to_numpy(mesh.GetPoints().GetData())


def count_open_or_nonmanifold_edges(mesh):
    edges = vtk.vtkFeatureEdges(boundary_edges=True, non_manifold_edges=True, feature_edges=False, manifold_edges=False)
    return edges(mesh).GetNumberOfCells()


def compute_signed_volume(surface):
    return np.sum(surface.vertices[surface.triangles[:, 0]] * surface.compute_area_vectors()) / 3


@pytest.fixture(scope="module")
def phantom_mesh(spine, phantom, tmp_path_factory):
    path = tmp_path_factory.mktemp("meshes") / "Wirbelsäule.stl"
    spine.save(path, scan=phantom.volume)
    return load_model(path)


@pytest.fixture
def ball():
    """A label map of a ball about the origin, with 1 x 1 x 3 mm voxels."""
    matrix = [[1, 0, 0, -20], [0, 1, 0, -20], [0, 0, 3, -21], [0, 0, 0, 1]]
    s, a, r = np.ogrid[-21:22:3, -20:21, -20:21]
    return Volume(np.uint8(s**2 + a**2 + r**2 < BALL_RADIUS_MM**2), matrix)


def test_slicer_loads_each_surface_on_its_vertebra(phantom_mesh, spine):
    regions = vtk.vtkPolyDataConnectivityFilter()
    regions.SetExtractionModeToClosestPointRegion()
    for vertebra in spine.vertebrae:
        regions.SetClosestPoint(vertebra.ras)
        points = get_points(vtk.vtkCleanPolyData()(regions(phantom_mesh)))
        assert points.mean(0) == pytest.approx(vertebra.ras, abs=2)


def test_stl_is_closed(phantom_mesh):
    assert count_open_or_nonmanifold_edges(phantom_mesh) == 0


def test_stl_encloses_the_volume_of_the_masks(phantom_mesh, spine, phantom):
    mask_volume = np.count_nonzero(segment_bodies(phantom.volume, spine).voxels) * phantom.volume.spacing.prod()
    assert vtk.vtkMassProperties(input_data=phantom_mesh).GetVolume() == pytest.approx(mask_volume, rel=0.03)


@pytest.mark.parametrize(
    "convert_grid",
    [lambda volume: volume, lambda volume: reorder_axes(volume, (1, 2, 0), (1, 0, 0))],
    ids=["unchanged", "mirrored"],
)
def test_triangles_face_outward(ball, convert_grid):
    (surface,) = extract_surfaces(convert_grid(ball), [1])
    assert compute_signed_volume(surface) == pytest.approx(4 / 3 * np.pi * BALL_RADIUS_MM**3, rel=0.04)


def test_smoothing_removes_voxel_steps(ball):
    """Without smoothing, the area is over 15% too large."""
    (surface,) = extract_surfaces(ball, [1])
    area = np.linalg.norm(surface.compute_area_vectors(), axis=1).sum()
    assert area == pytest.approx(4 * np.pi * BALL_RADIUS_MM**2, rel=0.04)


@pytest.mark.parametrize("slice_range", [slice(0, 3), slice(2, 3)], ids=["truncated", "single-slice"])
def test_mask_at_grid_boundary_is_closed(shaped_spine, small_volume, box_masks, tmp_path, slice_range):
    shaped_spine.save(tmp_path / "a.stl", scan=crop_volume(small_volume, k=slice_range))
    assert count_open_or_nonmanifold_edges(load_model(tmp_path / "a.stl")) == 0


def test_single_voxel_does_not_collapse():
    (surface,) = extract_surfaces(Volume(np.ones((1, 1, 1), np.uint8), np.eye(4)), [1])
    assert len(np.unique(surface.vertices.round(3), axis=0)) == len(surface.vertices)


def test_glb_has_named_meshes_in_meters_with_head_up(shaped_spine, small_volume, box_masks, tmp_path):
    shaped_spine.save(tmp_path / "a.glb", scan=small_volume)
    meshes = load_gltf_meshes(tmp_path / "a.glb")
    assert list(meshes) == ["L4", "L5", "S1"]
    right, anterior, superior = shaped_spine.vertebrae[0].ras
    assert 1000 * get_points(meshes["L4"]).mean(0) == pytest.approx([-right, superior, anterior], abs=1.1)


def test_glb_shows_uncertainty_by_name_and_color(shaped_spine, small_volume, box_masks, tmp_path):
    replace(shaped_spine, status=Status.UNCERTAIN).save(tmp_path / "a.glb", scan=small_volume)
    color = load_gltf_meshes(tmp_path / "a.glb")["L5?"].GetFieldData().GetArray("BaseColorMultiplier").GetTuple(0)
    assert 255 * np.power(color[:3], 1 / 2.2) == pytest.approx([255, 140, 50], abs=0.5)


def test_image_without_pixel_size_is_refused(spine, phantom, tmp_path):
    with pytest.raises(OutputError, match="no pixel size"):
        spine.save(tmp_path / "a.stl", scan=replace(phantom.volume, spacing_known=False))


def test_empty_mask_is_refused(point_spine, small_volume, box_masks, tmp_path):
    with pytest.raises(OutputError, match="empty"):
        point_spine.save(tmp_path / "a.glb", scan=small_volume)


def test_error_names_the_extra_if_vtk_is_missing(ball, monkeypatch):
    monkeypatch.setitem(sys.modules, "vtkmodules.vtkFiltersCore", None)
    with pytest.raises(SpineLabelerError, match=r"\[mesh\]"):
        extract_surfaces(ball, [1])

"""Mask files, as nibabel and Slicer's own reader load them."""

from dataclasses import replace
from unittest.mock import Mock

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import slicer
import vtk
from support.outputs import apply_gantry_tilt, compute_box_labels, compute_voxel_positions
from support.scans import crop_volume, reorder_axes
from vtk.util.numpy_support import vtk_to_numpy

from SpineLabelerLib import OutputError, Status, Volume, segment_bodies
from SpineLabelerLib.shapes.label_map_builder import LabelMapBuilder
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.formats import save_all


def load_segments(path):
    scene, storage = slicer.vtkMRMLScene(), slicer.vtkMRMLSegmentationStorageNode()
    node = scene.AddNode(slicer.vtkMRMLSegmentationNode())
    scene.AddNode(storage).SetFileName(str(path))
    assert storage.ReadData(node)
    segmentation = node.GetSegmentation()
    return [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]


def get_segment_points(segment):
    """Return the set of RAS positions of the segment's voxels, according to Slicer."""
    image, matrix = segment.GetRepresentation("Binary labelmap"), vtk.vtkMatrix4x4()
    image.GetImageToWorldMatrix(matrix)
    voxels = vtk_to_numpy(image.GetPointData().GetScalars()).reshape(image.GetDimensions()[::-1])
    indices = np.argwhere(voxels == segment.GetLabelValue())[:, ::-1] + image.GetExtent()[::2]
    return {tuple(np.round(matrix.MultiplyPoint([*ijk, 1])[:3], 3)) for ijk in indices}


def test_several_outputs_run_the_network_once(spine, phantom, tmp_path, monkeypatch):
    constructor = Mock(wraps=LabelMapBuilder.__init__)
    monkeypatch.setattr(LabelMapBuilder, "__init__", lambda *arguments: constructor(*arguments))
    save_all(
        [tmp_path / name for name in ("a_seg.nii.gz", "a.seg.nrrd", "a.png")], ExportContext(spine, phantom.volume)
    )
    assert constructor.call_count == 1


def test_nifti_holds_the_masks_of_segment_bodies(spine, phantom, tmp_path):
    spine.save(tmp_path / "a_seg.nii.gz", scan=phantom.volume)
    image = nib.load(tmp_path / "a_seg.nii.gz")
    assert np.allclose(image.affine, phantom.volume.ijk_to_ras)
    assert np.array_equal(np.asarray(image.dataobj).T, segment_bodies(phantom.volume, spine).voxels)
    assert np.count_nonzero(image.dataobj) > 1000


@pytest.mark.parametrize(
    "convert_scan",
    [lambda volume: volume, lambda volume: reorder_axes(volume, (1, 2, 0), (1, 0, 0)), apply_gantry_tilt],
    ids=["unchanged", "mirrored", "tilted"],
)
def test_slicer_loads_named_segments_at_their_voxels(shaped_spine, small_volume, box_masks, tmp_path, convert_scan):
    scan = convert_scan(small_volume)
    shaped_spine.save(tmp_path / "a.seg.nrrd", scan=scan)
    segments = load_segments(tmp_path / "a.seg.nrrd")
    assert [segment.GetName() for segment in segments] == ["L4", "L5", "S1"]
    points_ras = compute_voxel_positions(scan)
    for segment, value in zip(segments, (23, 24, 26), strict=True):
        expected_points = set(map(tuple, points_ras[compute_box_labels(points_ras, shaped_spine) == value].round(3)))
        assert expected_points
        assert get_segment_points(segment) == expected_points


def test_slicer_loads_segment_color_and_terminology(shaped_spine, small_volume, box_masks, tmp_path):
    shaped_spine.save(tmp_path / "a.seg.nrrd", scan=small_volume)
    l5 = load_segments(tmp_path / "a.seg.nrrd")[1]
    assert np.multiply(l5.GetColor(), 255) == pytest.approx([255, 240, 90], abs=0.01)
    assert "~SCT^49668003^L5 vertebra~" in l5.GetTerminology()


def test_uncertain_segment_has_question_mark_and_generic_code(shaped_spine, small_volume, box_masks, tmp_path):
    replace(shaped_spine, status=Status.UNCERTAIN).save(tmp_path / "a.seg.nrrd", scan=small_volume)
    segment = load_segments(tmp_path / "a.seg.nrrd")[1]
    assert segment.GetName() == "L5?"
    assert "L5" not in segment.GetTerminology()


def test_header_has_extent_and_gzip_encoding(shaped_spine, small_volume, box_masks, tmp_path):
    shaped_spine.save(tmp_path / "a.seg.nrrd", scan=small_volume)
    lines = (tmp_path / "a.seg.nrrd").read_bytes().split(b"\n")
    assert b"Segment2_Extent:=0 19 0 29 0 4" in lines
    assert b"encoding: gzip" in lines


def test_body_without_mask_is_logged_once_and_omitted(shaped_spine, small_volume, box_masks, tmp_path, caplog):
    l4, l5, s1 = shaped_spine.vertebrae
    atlas = replace(l4, name="C1", shape=None)
    context = ExportContext(replace(shaped_spine, vertebrae=(atlas, l4, replace(l5, shape=None), s1)), small_volume)
    save_all([tmp_path / "a.seg.nrrd", tmp_path / "a_seg.nii.gz"], context)
    assert caplog.messages == ["No mask for L5: the segmentation is unreliable."]
    assert [segment.GetName() for segment in load_segments(tmp_path / "a.seg.nrrd")] == ["L4", "S1"]


def test_nifti_is_refused_for_sheared_grid(shaped_spine, small_volume, box_masks, tmp_path):
    with pytest.raises(OutputError, match=r"sheared.*Use \.seg\.nrrd"):
        shaped_spine.save(tmp_path / "a_seg.nii.gz", scan=apply_gantry_tilt(small_volume))


@pytest.mark.parametrize("file_name", ["a.seg.nrrd", "a_seg.nii.gz"])
def test_grid_that_excludes_a_vertebra_is_refused(shaped_spine, small_volume, box_masks, tmp_path, file_name):
    with pytest.raises(OutputError, match="S1 lies outside"):
        shaped_spine.save(tmp_path / file_name, scan=crop_volume(small_volume, j=slice(0, 15)))


@pytest.mark.parametrize("file_name", ["a.seg.nrrd", "a_seg.nii.gz", "a.mha"])
def test_image_without_pixel_size_may_exceed_3000_rows(shaped_spine, tmp_path, file_name):
    """The limit of 3 m on a scan's length does not apply to pixels."""
    matrix = [[0, 0, 1, 7], [-1, 0, 0, 20], [0, -1, 0, 100], [0, 0, 0, 1]]
    scan = Volume(np.zeros((1, 3100, 40), np.uint8), matrix, spacing_known=False)
    context = ExportContext(shaped_spine, scan)
    context.masks = scan
    save_all([tmp_path / file_name], context)
    assert sitk.ReadImage(tmp_path / file_name).GetSize() == (40, 3100, 1)

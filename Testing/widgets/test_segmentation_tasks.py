"""The 3-D button, and shape fitting at the points that the user places."""

import numpy as np
import pytest
import SimpleITK as sitk
import slicer
from host.results import store_result
from host.segments import add_cube_segments, get_segment_ids, get_voxel_positions, paint_voxel
from host.user_actions import add_linear_parent
from support.spines import get_centers

from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.result import corrections
from SpineLabelerLib.spine.anatomy import VERSE_CODES

L3_INDEX = 4


@pytest.fixture
def result_without_l3(panel, volume_node, spine):
    return store_result(volume_node, corrections.delete_vertebra(spine, L3_INDEX))


def test_canceled_3d_task_adds_no_segmentation(scene, labeled_panel, click_button):
    labeled_panel.ui.segmentButton.click()
    assert scene.mrml.GetFirstNodeByClass("vtkMRMLSegmentationNode") is None
    assert labeled_panel.ui.progressWidget.visible
    click_button("cancel")
    assert scene.mrml.GetFirstNodeByClass("vtkMRMLSegmentationNode") is None


def test_3d_button_displays_named_segments(scene, labeled_panel, click_button):
    scene.add_layout()
    click_button("segment")
    node, view = (scene.mrml.GetFirstNodeByClass(f"vtkMRML{name}Node") for name in ("Segmentation", "View"))
    assert {"L1", "L2", "L3", "L4", "L5"} <= get_segment_ids(node).keys()
    assert node.GetDisplayNode().GetVisibility(view.GetID())
    red, green, blue = np.moveaxis(scene.render_3d().astype(int), -1, 0)
    lumbar_rows = np.flatnonzero(((red > blue + 40) & (green > blue + 40)).sum(1) > 25)  # Lumbar bodies are yellow.
    assert lumbar_rows.min() > 0
    assert len(red) / 3 < np.ptp(lumbar_rows) < len(red) - 2


def test_added_point_gets_shape_and_segment_in_same_undo_step(application, tasks, result_without_l3, spine):
    result = result_without_l3
    node, original_spine = add_cube_segments(result, [L3_INDEX - 1, L3_INDEX]), result.spine
    result.node.AddControlPoint(spine.vertebrae[L3_INDEX].ras)
    application.wait_until(lambda: result.spine.measure("middle_height", "L3") and not tasks.is_busy)
    assert result.spine.measure("middle_height", "L3") == pytest.approx(spine.measure("middle_height", "L3"), abs=2)
    assert list(get_segment_ids(node)) == ["L2", "L3", "L4"]
    result.undo()
    assert result.spine == original_spine
    assert not result.can_undo
    result.redo()
    assert result.spine.vertebrae[L3_INDEX].shape


def test_shape_of_dragged_point_is_applied_to_redo_history(application, tasks, result_without_l3, spine):
    result = result_without_l3
    result.node.SetNthControlPointPosition(L3_INDEX, *spine.vertebrae[L3_INDEX].ras)
    assert result.spine.vertebrae[L3_INDEX].shape is None
    assert tasks.is_busy
    assert not tasks.description
    result.undo()
    application.wait_until(lambda: not tasks.is_busy)
    assert result.spine.vertebrae[L3_INDEX].shape.contains_point(spine.vertebrae[L3_INDEX + 1].ras)
    result.redo()
    assert result.spine.vertebrae[L3_INDEX].shape.contains_point(spine.vertebrae[L3_INDEX].ras)


def test_segment_editor_undo_does_not_restore_old_name(application, labeled_panel):
    node, history = add_cube_segments(labeled_panel.result, [L3_INDEX]), slicer.vtkSegmentationHistory()
    history.SetSegmentation(node.GetSegmentation())
    history.SaveState()
    paint_voxel(node, get_segment_ids(node)["L3"], (0, -40, 0))
    labeled_panel.result.shift(-1)
    application.process_events()
    assert history.RestorePreviousState()
    assert list(get_segment_ids(node)) == ["L3"]
    application.process_events()
    assert list(get_segment_ids(node)) == ["L2"]


def test_oversampling_is_not_detected_as_hardening(application, labeled_panel, volume_node):
    node = add_cube_segments(labeled_panel.result, [L3_INDEX], half_size_mm=4)
    add_linear_parent(volume_node)
    expected_center = get_voxel_positions(node, get_segment_ids(node)["L3"]).mean(0)
    geometry_logic = slicer.vtkSlicerSegmentationGeometryLogic()  # The logic of the "Specify geometry" dialog
    geometry_logic.SetInputSegmentationNode(node)
    geometry_logic.SetSourceGeometryNode(volume_node)
    geometry_logic.SetOversamplingFactor(2)
    geometry_logic.CalculateOutputGeometry()
    geometry_logic.SetReferenceImageGeometryInSegmentationNode()
    geometry_logic.ResampleLabelmapsInSegmentationNode()
    for action in (lambda: node.SetAndObserveTransformNodeID(None), node.HardenTransform, volume_node.HardenTransform):
        application.process_events()
        action()
        application.process_events()
        assert np.allclose(get_voxel_positions(node, get_segment_ids(node)["L3"]).mean(0), expected_center, atol=1)


def test_3d_button_segments_whole_vertebrae_on_ct_and_export_writes_them(
    application, scene, panel, ct, click_button, tmp_path
):
    scene.show(add_volume_node(scene.mrml, ct, "CT"))
    for name in ("label", "confirm", "segment"):
        click_button(name)
    node, center = scene.mrml.GetFirstNodeByName("Whole vertebrae"), get_centers(panel.result.spine)["L3"]
    positions = get_voxel_positions(node, get_segment_ids(node)["L3"])
    assert center[1] - positions[:, 1].min() > 45, "the spinous process is missing"
    application.queue_file_dialog_response(path := tmp_path / "out_seg.nii.gz")
    click_button("export")
    assert np.count_nonzero(sitk.GetArrayFromImage(sitk.ReadImage(str(path))) == VERSE_CODES["L3"]) == len(positions)


def test_3d_button_adds_canal_behind_bodies_on_t2(scene, labeled_panel, click_button, spine):
    click_button("segment")
    click_button("shiftUp")
    node, center = scene.mrml.GetFirstNodeByClass("vtkMRMLSegmentationNode"), get_centers(spine)["L3"]
    positions = get_voxel_positions(node, get_segment_ids(node)["Spinal canal"])
    assert 15 < center[1] - positions[np.abs(positions[:, 2] - center[2]) < 3, 1].mean() < 35

"""The segmentation node: its geometry, its segment names, and the preservation of painted voxels."""

import numpy as np
import pytest
import slicer
from host.results import store_result
from host.segments import add_cube_segments, get_segment_ids, get_voxel_positions, paint_voxel
from host.user_actions import (
    LEVEL_SPACING_MM,
    add_grid_parent,
    add_linear_parent,
    clone_node,
    group_into_study,
    make_other_patient_voxels,
)

from SpineLabelerLib import segment_bodies
from SpineLabelerLib.mrml import labels_of, segment_node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.segmentation.request import SegmentationRequest
from SpineLabelerLib.mrml.worker.server import handle_segment
from SpineLabelerLib.writers.segments import get_segment_properties

L2_INDEX, L3_INDEX, L4_INDEX = 3, 4, 5


@pytest.fixture
def segmentation_node(result):
    return add_cube_segments(result, [L2_INDEX, L3_INDEX, L4_INDEX], half_size_mm=4)


def get_displaying_views(scene, node):
    return {name for name in scene.slice_logics if node.GetDisplayNode().GetVisibility(scene.get_view(name).GetID())}


def get_segment_voxels(node, name):
    return get_voxel_positions(node, get_segment_ids(node)[name])


def get_segment(node, name):
    return node.GetSegmentation().GetSegment(get_segment_ids(node)[name])


def test_segments_equal_library_masks_under_transform(volume_node, result, phantom, spine):
    add_linear_parent(volume_node)
    node = segment_node(volume_node)
    expected = phantom.volume.to_ras(np.argwhere(segment_bodies(phantom.volume, spine).voxels == 22)[:, ::-1])
    assert np.allclose(get_segment_voxels(node, "L3"), expected + [0, 0, LEVEL_SPACING_MM])
    assert "^L3 vertebra~" in get_segment(node, "L3").GetTerminology()


def test_second_request_inserts_only_missing_segments_in_order(volume_node, segmentation_node):
    original_voxels = get_segment_voxels(segmentation_node, "L3")
    assert segment_node(volume_node) is segmentation_node
    assert " ".join(get_segment_ids(segmentation_node)).count("L1 L2 L3 L4 L5") == 1
    assert np.array_equal(get_segment_voxels(segmentation_node, "L3"), original_voxels)


def test_renumbering_preserves_user_names_and_colors(result, segmentation_node):
    unedited, edited = get_segment(segmentation_node, "L2"), get_segment(segmentation_node, "L3")
    original_color = unedited.GetColor()
    edited.SetName("L3 fracture")
    edited.SetColor(1, 0, 0)
    get_segment(segmentation_node, "L4").SetName("Tumor")
    segmentation_node.GetSegmentation().AddEmptySegment("", "L3 screw")
    result.shift(-1)
    assert list(get_segment_ids(segmentation_node)) == ["L1", "L2 fracture", "Tumor", "L3 screw"]
    assert edited.GetColor() == (1, 0, 0)
    assert unedited.GetColor() != original_color
    assert "^L1 vertebra~" in unedited.GetTerminology()


def test_renumbering_batches_segment_events(result, segmentation_node):
    events, observers = [], ObserverGroup()
    observers.observe(segmentation_node, slicer.vtkSegmentation.SegmentModified, lambda: events.append("modified"))
    result.shift(-1)
    observers.clear()
    assert len(events) == 1


def test_segment_of_deleted_point_has_no_level(result, segmentation_node):
    result.delete_vertebra(L3_INDEX)
    superior_name, unassigned_name, _ = get_segment_ids(segmentation_node)
    assert unassigned_name == "No level"
    assert superior_name == result.spine.label(result.spine.vertebrae[L2_INDEX])
    assert superior_name.endswith("?")
    result.undo()
    assert list(get_segment_ids(segmentation_node)) == ["L2", "L3", "L4"]


def test_segments_take_levels_of_active_result_in_study(volume_node, segmentation_node, other_volume, spine):
    group_into_study(volume_node, other_volume)
    store_result(other_volume, spine).shift(-1)
    assert list(get_segment_ids(segmentation_node)) == ["L1", "L2", "L3"]


def test_reloaded_segments_keep_painting_and_follow_renumbering(scene, segmentation_node, tmp_path):
    painted_ras = get_segment_voxels(segmentation_node, "L3")[0] - [0, 40, 0]
    paint_voxel(segmentation_node, get_segment_ids(segmentation_node)["L3"], painted_ras)
    scene.reopen(tmp_path)
    labels_of(scene.mrml.GetFirstNodeByName("Phantom")).shift(-1)
    node = scene.mrml.GetFirstNodeByClass("vtkMRMLSegmentationNode")
    assert np.linalg.norm(get_segment_voxels(node, "L2") - painted_ras, axis=1).min() < 0.01
    assert "^L2 vertebra~" in get_segment(node, "L2").GetTerminology()
    assert np.allclose(255 * np.array(get_segment(node, "L2").GetColor()), get_segment_properties("L2").color)


@pytest.mark.parametrize("hardened", ["volume", "segmentation", "segmentation volume", "volume segmentation"])
def test_segments_follow_grid_transform_in_any_hardening_order(logic, volume_node, segmentation_node, hardened):
    original_center = get_segment_voxels(segmentation_node, "L3").mean(0)
    expected_center = add_grid_parent(volume_node)(original_center)
    for name in hardened.split():
        {"volume": volume_node, "segmentation": segmentation_node}[name].HardenTransform()
    logic.model.notify_changed()
    assert segmentation_node.GetTransformNodeID() == volume_node.GetTransformNodeID()
    assert np.linalg.norm(expected_center - original_center) > 9
    assert np.linalg.norm(get_segment_voxels(segmentation_node, "L3").mean(0) - expected_center) < 3


def test_segmentation_is_displayed_only_on_its_voxels(scene, volume_node, segmentation_node, other_volume, phantom):
    scene.show(other_volume, ["Green"])
    assert get_displaying_views(scene, segmentation_node) == {"Red", "Yellow"}
    slicer.util.updateVolumeFromArray(volume_node, make_other_patient_voxels(phantom.volume))
    assert not get_displaying_views(scene, segmentation_node)
    slicer.util.updateVolumeFromArray(volume_node, phantom.volume.voxels)
    assert get_displaying_views(scene, segmentation_node) == {"Red", "Yellow"}


def test_segmentation_rebinds_with_result_to_filtered_voxels(scene, volume_node, result, segmentation_node, phantom):
    slicer.util.updateVolumeFromArray(volume_node, phantom.volume.voxels // 2)
    result.link(volume_node)
    result.shift(-1)
    assert get_displaying_views(scene, segmentation_node) == set(scene.slice_logics)
    assert list(get_segment_ids(segmentation_node)) == ["L1", "L2", "L3"]


def test_making_stale_segmentation_visible_unbinds_it(scene, volume_node, segmentation_node, phantom):
    slicer.util.updateVolumeFromArray(volume_node, make_other_patient_voxels(phantom.volume))
    segmentation_node.SetDisplayVisibility(True)
    assert get_displaying_views(scene, segmentation_node) == set(scene.slice_logics)


def test_cloned_segmentation_is_not_managed(scene, segmentation_node):
    clone = clone_node(segmentation_node)
    parent = add_linear_parent(clone)
    scene.mrml.StartState(scene.mrml.BatchProcessState)
    scene.mrml.EndState(scene.mrml.BatchProcessState)
    assert clone.GetParentTransformNode() is parent


def test_response_is_matched_after_concurrent_move_and_renumbering(logic, volume_node, result):
    request = SegmentationRequest(logic.model, result)
    steps = request.iter_response_steps(handle_segment(request.snapshot.source.volume, **request.options))
    next(steps)
    volume_node.SetOrigin(*np.add(volume_node.GetOrigin(), [0, 0, LEVEL_SPACING_MM]))
    result.shift(-1)
    list(steps)
    node = logic.scene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
    center = np.array(node.GetSegmentCenterRAS(get_segment_ids(node)["L2"]))
    assert np.linalg.norm(center - result.spine.vertebrae[L3_INDEX].ras) < 6

"""A result follows its volume's geometry, and is hidden while the volume has other voxels."""

import numpy as np
import pytest
import slicer
from host.results import store_result
from host.user_actions import (
    LEVEL_SPACING_MM,
    add_grid_parent,
    add_linear_parent,
    clone_node,
    make_other_patient_voxels,
    make_superior_translation,
)
from support.spines import get_centers, get_levels

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml import detect_axial_node, labels_of
from SpineLabelerLib.mrml.volumes import add_volume_node

OFFSET = np.array([0, 0, LEVEL_SPACING_MM])


def assert_displayed(scene, spine, mapping=lambda ras: ras, tolerance_mm=0.01):
    points = scene.get_points("Yellow")
    assert {label for label, _ in points} == set(get_levels(spine))
    assert max(np.linalg.norm(ras - mapping(get_centers(spine)[label])) for label, ras in points) < tolerance_mm


def test_result_follows_parent_transform_and_hardening(scene, volume_node, result, spine):
    parent = add_linear_parent(volume_node)
    assert_displayed(scene, spine, lambda ras: ras + OFFSET)
    volume_node.HardenTransform()
    scene.mrml.RemoveNode(parent)
    assert_displayed(scene, spine, lambda ras: ras + OFFSET)
    assert np.allclose([disc.ras for disc in result.spine.discs], [disc.ras + OFFSET for disc in spine.discs])
    assert not result.spine.corrected
    assert not result.can_undo


@pytest.mark.parametrize("order", ["points first", "volume first"])
def test_hardening_both_nodes_transforms_result_and_history_once(scene, volume_node, result, spine, order):
    result.shift(-1)
    add_linear_parent(volume_node)
    for node in (result.node, volume_node) if order == "points first" else (volume_node, result.node):
        node.HardenTransform()
    result.undo()
    assert_displayed(scene, spine, lambda ras: ras + OFFSET)
    assert not result.can_undo


def test_transforming_only_point_list_is_reverted(scene, result, spine):
    add_linear_parent(result.node)
    result.synchronize()  # With Qt, the event loop calls this.
    assert_displayed(scene, spine)
    result.node.ApplyTransformMatrix(slicer.util.vtkMatrixFromArray(make_superior_translation()))
    assert_displayed(scene, spine)
    assert not result.spine.corrected


def test_result_follows_origin_and_spacing_edits(scene, volume_node, result, spine):
    origin = np.array(volume_node.GetOrigin())
    volume_node.SetSpacing(*np.multiply(volume_node.GetSpacing(), 1.2))
    volume_node.SetOrigin(*origin + OFFSET)
    assert_displayed(scene, spine, lambda ras: origin + OFFSET + 1.2 * (ras - origin))


def test_result_follows_hardened_grid_transform(scene, volume_node, result, spine):
    mapping = add_grid_parent(volume_node)
    result.node.HardenTransform()
    volume_node.HardenTransform()
    assert_displayed(scene, spine, mapping)


@pytest.mark.parametrize("has_grid_parent", [False, True])
def test_result_is_hidden_until_original_voxels_return(scene, volume_node, result, phantom, spine, has_grid_parent):
    if has_grid_parent:
        add_grid_parent(volume_node)
    slicer.util.updateVolumeFromArray(volume_node, make_other_patient_voxels(phantom.volume))
    volume_node.SetAndObserveTransformNodeID(None)
    assert labels_of(volume_node) is None
    assert not any(map(scene.get_labels, scene.slice_logics))
    slicer.util.updateVolumeFromArray(volume_node, phantom.volume.voxels)
    assert_displayed(scene, spine)


def test_result_for_new_voxels_inherits_nothing_from_stale_result(volume_node, result, phantom, spine):
    result.set_note(4, "fracture")
    slicer.util.updateVolumeFromArray(volume_node, make_other_patient_voxels(phantom.volume))
    new_result = store_result(volume_node, spine, replace=True)
    assert new_result is not result
    assert not new_result.can_undo
    assert new_result.spine.vertebrae[4].note == ""
    assert result.spine.vertebrae[4].note == "fracture"


@pytest.mark.parametrize("step", [1, -1])
def test_result_survives_slice_reversal_on_scene_reload(scene, phantom, spine, tmp_path, step):
    matrix = phantom.volume.ijk_to_ras @ np.diag([1, 1, step, 1])
    matrix[0, 3] *= step
    node = add_volume_node(scene.mrml, Volume(phantom.volume.voxels[::step], matrix), "Scan")
    scene.show(node)
    store_result(node, spine)
    scene.reopen(tmp_path)
    assert_displayed(scene, spine)


@pytest.mark.parametrize(
    ("layer", "opacity", "is_visible"), [(1, 1, False), (1, 0.3, False), (1, 0, True), (3, 1, False)]
)
def test_labels_are_hidden_over_other_patient_in_any_layer(scene, result, other_volume, layer, opacity, is_visible):
    composite = scene.get_composite("Yellow")
    composite.SetNthLayerVolumeID(layer, other_volume.GetID())
    composite.SetNthLayerOpacity(layer, opacity)
    assert bool(scene.get_labels("Yellow")) == is_visible


def test_labels_are_hidden_in_3d_view_of_other_patient(scene, result, other_volume):
    view, display = scene.mrml.AddNewNodeByClass("vtkMRMLViewNode"), result.node.GetDisplayNode()
    scene.show(other_volume, ["Red"])
    assert display.GetVisibility(view.GetID())
    scene.get_view("Red").SetSliceVisible(True)
    assert not display.GetVisibility(view.GetID())


def test_clone_keeps_volume_and_is_hidden_until_made_visible(scene, volume_node, result, other_volume, spine):
    clone = clone_node(result.node)
    result.shift(-1)
    assert scene.get_labels("Yellow") == set(get_levels(result.spine))
    clone.GetDisplayNode().SetVisibility(True)
    assert labels_of(volume_node).node is clone
    assert_displayed(scene, spine)
    scene.show(other_volume)
    assert not any(map(scene.get_labels, scene.slice_logics))


def test_result_rebinds_when_deleted_volume_is_reloaded(scene, volume_node, result, phantom, spine):
    scene.mrml.RemoveNode(volume_node)
    other_patient = Volume(make_other_patient_voxels(phantom.volume), phantom.volume.ijk_to_ras)
    scene.show(add_volume_node(scene.mrml, other_patient, "Other patient"))
    assert not scene.get_labels("Yellow")
    scene.show(add_volume_node(scene.mrml, phantom.volume, "Reloaded"))
    assert_displayed(scene, spine)


def test_axial_markups_are_displayed_only_on_unchanged_volume(scene, ct, other_volume):
    node = add_volume_node(scene.mrml, ct, "ct")
    scene.show(node)
    finding = detect_axial_node(node)
    scene.get_view("Red").SetSliceOffset(finding.body_ras[2])
    assert scene.get_labels("Red")
    scene.get_composite("Red").SetBackgroundVolumeID(other_volume.GetID())
    assert not scene.get_labels("Red")
    scene.get_composite("Red").SetBackgroundVolumeID(node.GetID())
    assert scene.get_labels("Red")
    node.SetOrigin(0, 0, 0)
    assert not scene.get_labels("Red")

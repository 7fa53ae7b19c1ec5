import numpy as np
import pytest
import slicer
from host.results import store_result
from host.user_actions import add_linear_parent
from support.spines import get_centers, get_levels, list_levels

from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.results.control_points import read_control_points
from SpineLabelerLib.result import corrections


def get_point_labels(result):
    return [point.label for point in read_control_points(result.node).values()]


def test_level_typed_as_label_pins_vertebra(result):
    result.node.SetNthControlPointLabel(4, " l2 ")
    assert get_point_labels(result) == list_levels("T10", "S1")[: len(get_point_labels(result))]
    assert list(result.spine.pins) == ["L2"]


def test_other_text_typed_as_label_becomes_note(result):
    result.node.SetNthControlPointLabel(4, "fracture")
    result.shift(-1)
    assert result.node.GetNthControlPointLabel(4) == "L2"
    assert result.node.GetNthControlPointDescription(4) == "fracture"


def test_drag_is_one_undo_step(result, spine):
    node, start = result.node, get_centers(spine)["L3"]
    node.InvokeEvent(node.PointStartInteractionEvent)
    for distance in range(1, 5):
        node.SetNthControlPointPosition(4, *(start + [0, distance, 0]))
    node.InvokeEvent(node.PointEndInteractionEvent)
    assert np.allclose(get_centers(result.spine)["L3"], start + [0, 4, 0])
    assert result.spine.corrected
    result.undo()
    assert result.spine.vertebrae == spine.vertebrae
    assert not result.can_undo
    assert np.allclose(node.GetNthControlPointPosition(4), start)
    result.redo()
    assert np.allclose(node.GetNthControlPointPosition(4), start + [0, 4, 0])


def test_result_is_uncertain_until_deleted_middle_point_is_added_again(result, spine):
    result.node.RemoveNthControlPoint(3)
    assert result.spine.status == "uncertain"
    assert all(label.endswith("?") for label in get_point_labels(result))
    result.node.AddControlPoint(get_centers(spine)["L2"], "Vertebrae-9")
    assert get_point_labels(result) == get_levels(spine)


def test_deleting_end_point_preserves_other_levels(result, spine):
    result.node.RemoveNthControlPoint(0)
    assert get_levels(result.spine) == get_levels(spine)[1:]


def test_deleting_all_points_can_be_undone(result, spine):
    result.node.RemoveAllControlPoints()
    assert result.spine.vertebrae == ()
    while result.can_undo:
        result.undo()
    assert get_point_labels(result) == get_levels(spine)


@pytest.mark.parametrize("field", ["Label", "Description"])
def test_typed_note_survives_deletion_relabeling_and_hardening(volume_node, result, spine, field):
    def get_notes():
        points = read_control_points(result.node).values()
        assert [point.description for point in points] == [vertebra.note for vertebra in result.spine.vertebrae]
        return {point.label: point.description for point in points if point.description}

    getattr(result.node, "SetNthControlPoint" + field)(4, "fracture")
    result.node.RemoveNthControlPoint(4)
    result.undo()
    assert get_notes() == {"L3": "fracture"}
    assert (
        store_result(volume_node, corrections.transform_spine(spine, lambda points: points + 2), replace=True) is result
    )
    assert get_notes() == {"L3": "fracture"}
    add_linear_parent(volume_node)
    volume_node.HardenTransform()
    assert get_notes() == {"L3": "fracture"}


def test_result_with_unmatched_note_is_not_replaced(volume_node, result, spine):
    result.set_note(0, "fracture")
    assert store_result(volume_node, corrections.delete_vertebra(spine, 0), replace=True) is not result
    assert result.spine.vertebrae[0].note == "fracture"


def test_edits_made_without_extension_are_applied_on_import(scene, result, spine):
    node = slicer.vtkMRMLMarkupsFiducialNode()
    node.Copy(result.node)
    node.SetNthControlPointPosition(2, *(get_centers(spine)["L1"] + [0, 3, 0]))
    node.RemoveNthControlPoint(0)
    scene.mrml.StartState(scene.mrml.BatchProcessState)
    scene.mrml.AddNode(node)
    scene.mrml.EndState(scene.mrml.BatchProcessState)
    assert get_levels(labels_of(node).spine) == get_levels(spine)[1:]
    assert np.allclose(get_centers(labels_of(node).spine)["L1"], get_centers(spine)["L1"] + [0, 3, 0])

import numpy as np
import pytest
import slicer
from host.segments import get_segment_ids, get_voxel_positions
from host.user_actions import add_linear_parent, make_superior_translation

from SpineLabelerLib import InputError, segment_bodies
from SpineLabelerLib.mrml.volumes.conversion import update_volume_node
from SpineLabelerLib.spine.anatomy import VERSE_CODES

LEVELS = ["L1", "L2", "L3", "L4", "L5"]


@pytest.fixture(scope="module")
def body_map(phantom, spine):
    return segment_bodies(phantom.volume, spine)


@pytest.fixture
def misnumbered_node(scene, body_map):
    """A segmentation of the lumbar bodies, each named after the level above it."""
    label_map, node = (
        scene.mrml.AddNewNodeByClass(f"vtkMRML{name}Node", "Mask") for name in ("LabelMapVolume", "Segmentation")
    )
    update_volume_node(label_map, body_map)
    label_map.CreateDefaultDisplayNodes()
    assert slicer.vtkSlicerSegmentationsModuleLogic.ImportLabelmapToSegmentationNode(label_map, node)
    scene.mrml.RemoveNode(label_map)
    names = {VERSE_CODES[level]: f"vertebrae_{name}" for level, name in zip(LEVELS, ["T12", *LEVELS], strict=False)}
    segmentation = node.GetSegmentation()
    for segment_id in segmentation.GetSegmentIDs():
        if name := names.get(segmentation.GetSegment(segment_id).GetLabelValue()):
            segmentation.GetSegment(segment_id).SetName(name)
        else:
            segmentation.RemoveSegment(segment_id)
    return node


def test_copy_has_correct_names_and_same_voxels(scene, logic, result, misnumbered_node):
    message = logic.renumber_segmentation(result, misnumbered_node)
    copy = scene.mrml.GetFirstNodeByName("Mask renumbered")
    assert "T12 to L1" in message
    assert list(get_segment_ids(copy)) == LEVELS
    expected = get_voxel_positions(misnumbered_node, get_segment_ids(misnumbered_node)["vertebrae_L2"])
    assert np.allclose(get_voxel_positions(copy, get_segment_ids(copy)["L3"]), expected)


def test_copy_follows_later_shift(scene, logic, result, misnumbered_node):
    logic.renumber_segmentation(result, misnumbered_node)
    result.shift(-1)
    assert list(get_segment_ids(scene.mrml.GetFirstNodeByName("Mask renumbered"))) == ["T12", *LEVELS[:-1]]


def test_copy_is_not_used_as_body_segmentation(logic, result, misnumbered_node):
    logic.renumber_segmentation(result, misnumbered_node)
    assert logic.model.derived_nodes.find_segmentation(result.volume) is None


def test_displaced_segmentation_is_refused_without_changing_scene(scene, logic, result, misnumbered_node):
    add_linear_parent(misnumbered_node, make_superior_translation(500))
    with pytest.raises(InputError, match="does not fit"):
        logic.renumber_segmentation(result, misnumbered_node)
    assert scene.mrml.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 1

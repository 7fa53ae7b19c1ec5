import subprocess
import sys

import numpy as np
import pytest
import slicer
from host.user_actions import add_grid_parent, add_linear_parent
from support.corpus import REPOSITORY_ROOT, get_corpus_path
from support.spines import assert_same_vertebrae, get_centers, get_levels

from SpineLabelerLib import InputError, Volume, label_spine
from SpineLabelerLib.mrml import detect_axial_node, label_node, labels_of
from SpineLabelerLib.mrml.display.axial_markups import BOX_ROLE
from SpineLabelerLib.mrml.volumes import add_volume_node


def assert_world_points(node, expected, tolerance_mm):
    actual = {
        node.GetNthControlPointLabel(index): np.array(node.GetNthControlPointPositionWorld(index))
        for index in range(node.GetNumberOfControlPoints())
    }
    assert list(actual) == list(expected)
    assert max(np.linalg.norm(actual[label] - expected[label]) for label in actual) < tolerance_mm


def test_volume_loaded_by_slicer_gives_same_points_as_library(scene):
    path = get_corpus_path("validation/mr-lumbar/chu/chu2015_02.nii.gz")
    node = scene.logics["Volumes"].AddArchetypeVolume(str(path), "chu", 0)
    assert_world_points(label_node(node), get_centers(label_spine(path)), 0.05)


def test_label_node_needs_no_views_module_logics_or_qt():
    program = """
import slicer, sys
from SpineLabelerLib import make_phantom
from SpineLabelerLib.mrml import label_node
scene = slicer.mrmlScene = slicer.vtkMRMLScene()
volume = make_phantom().volume
points = label_node(slicer.util.addVolumeFromArray(volume.voxels, volume.ijk_to_ras))
print(points.GetNthControlPointLabel(points.GetNumberOfControlPoints() - 1), "qt" in sys.modules)
"""
    process = subprocess.run(
        [sys.executable, "-c", program], cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True
    )
    assert process.stdout.split() == ["S1", "False"]


def test_label_node_applies_linear_parent_transform(scene, phantom, spine):
    matrix = np.array([[0, 1, 0, 10], [0, 0, 1, -40], [1, 0, 0, 25], [0, 0, 0, 1.0]])
    rotated = Volume(phantom.volume.voxels, np.linalg.inv(matrix) @ phantom.volume.ijk_to_ras)
    node = add_volume_node(scene.mrml, rotated, "rotated")
    parent = add_linear_parent(node, matrix)
    markups_node = label_node(node, pins={"L3": get_centers(spine)["L3"]})
    assert_world_points(markups_node, get_centers(spine), 0.05)

    matrix[2, 3] += 30
    parent.SetMatrixTransformToParent(slicer.util.vtkMatrixFromArray(matrix))
    expected = {level: ras + [0, 0, 30] for level, ras in get_centers(spine).items()}
    assert_world_points(markups_node, expected, 0.05)
    assert np.allclose(get_centers(labels_of(node).spine)["L3"], expected["L3"], atol=0.05)


def test_grid_parent_displaces_each_point_separately(scene, volume_node, spine):
    mapping = add_grid_parent(volume_node)
    assert_world_points(
        label_node(volume_node), {level: mapping(ras) for level, ras in get_centers(spine).items()}, 1.0
    )


def test_scan_without_spine_gives_empty_node(scene):
    empty_scan = Volume(np.zeros((40, 40, 40), np.int16), np.diag([3, 3, 3, 1]))
    markups_node = label_node(add_volume_node(scene.mrml, empty_scan, "empty"))
    assert markups_node.GetNumberOfControlPoints() == 0
    assert labels_of(markups_node).spine.status == "no-spine"


def test_node_without_voxels_is_rejected(scene):
    with pytest.raises(InputError, match="no voxels"):
        label_node(scene.mrml.AddNewNodeByClass("vtkMRMLScalarVolumeNode"))


def test_relabeling_reuses_node_only_without_corrections(volume_node, spine):
    first = label_node(volume_node)
    assert label_node(volume_node) is first
    labels_of(first).shift(-1)
    second = label_node(volume_node)
    assert second is not first
    assert get_levels(labels_of(first).spine)[0] != get_levels(spine)[0]
    assert_same_vertebrae(labels_of(volume_node).spine, spine)


def test_slicer_reads_exported_markups_file(scene, spine, tmp_path):
    spine.save(tmp_path / "spine.mrk.json")
    node = scene.mrml.GetNodeByID(scene.logics["Markups"].LoadMarkups(str(tmp_path / "spine.mrk.json")))
    assert_world_points(node, get_centers(spine), 1e-6)
    assert node.GetDisplayNode().GetSliceProjection()


def test_axial_detection_adds_one_box_and_point(scene, ct):
    node = add_volume_node(scene.mrml, ct, "ct")
    center = get_centers(label_spine(ct))["L3"]
    finding = detect_axial_node(node, center)
    assert finding.region == "lumbar"
    assert np.linalg.norm(finding.body_ras - center) < 5
    assert np.allclose(slicer.util.arrayFromMarkupsControlPoints(node.GetNodeReference(BOX_ROLE)), finding.box_ras)
    detect_axial_node(node, center + [0, 0, 30])
    assert scene.mrml.GetNumberOfNodesByClass("vtkMRMLMarkupsClosedCurveNode") == 1

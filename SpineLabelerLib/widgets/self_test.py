"""The checks of `SpineLabelerTest`. They use the generated phantom, and download nothing."""

import time
import unittest

import numpy as np
import slicer

from SpineLabelerLib.geometry.arrays import normalize_vectors
from SpineLabelerLib.mrml import label_node, labels_of, table_node
from SpineLabelerLib.mrml.logic import Node, ResultNode, SceneLogic
from SpineLabelerLib.phantom import LEVEL_DIMENSIONS, make_phantom
from SpineLabelerLib.spine.shape import INFERIOR_ANTERIOR, SUPERIOR_ANTERIOR
from SpineLabelerLib.widgets.startup import get_scene_logic

POSITION_TOLERANCE_MM = 7.5
HEIGHT_TOLERANCE_MM = 4.0
"""Both tolerances are wide: the self-test checks integration, not accuracy."""
DRAG_DISTANCE_MM = 3.0
TIMEOUT_SECONDS = 120


def check_labeling_and_correction(case: unittest.TestCase) -> None:
    markups_node = label_node(get_scene_logic().add_phantom(), detector=_choose_detector())
    _check_control_points(case, markups_node)
    result = labels_of(markups_node)
    assert result
    first_level = result.spine.vertebrae[0].name
    result.shift(-1)
    case.assertNotEqual(markups_node.GetNthControlPointLabel(0), first_level)
    result.undo()
    _check_control_points(case, markups_node)
    case.assertIn(result.spine.counting, result.spine.report())
    if SceneLogic.is_onnxruntime_installed():
        _check_measurements(case, result)
    else:  # Shapes, and therefore measurements, require onnxruntime.
        case.assertFalse(any(vertebra.shape for vertebra in result.spine.vertebrae))
        case.assertEqual(table_node(markups_node).GetNumberOfRows(), 0)


def check_worker_process(case: unittest.TestCase) -> None:
    logic = get_scene_logic()
    volume = logic.add_phantom()
    logic.operations.submit_labeling(volume, _choose_detector())
    _wait_for_tasks(logic)
    result = labels_of(volume)
    case.assertIsNotNone(result, logic.tasks.message)
    assert result
    _check_control_points(case, result.node)
    if SceneLogic.is_onnxruntime_installed():
        _check_segmentation(case, logic, result)


def _choose_detector() -> str:
    return "network" if SceneLogic.is_onnxruntime_installed() else "dpm"


def _check_control_points(case: unittest.TestCase, node: Node) -> None:
    positions = {
        node.GetNthControlPointLabel(index).rstrip("?"): np.array(node.GetNthControlPointPositionWorld(index))
        for index in range(node.GetNumberOfControlPoints())
    }
    expected = make_phantom().centres
    for level in ("L1", "L2", "L3", "L4", "L5", "S1"):
        case.assertIn(level, positions)
        case.assertLess(np.linalg.norm(positions[level] - expected[level]), POSITION_TOLERANCE_MM, level)


def _check_measurements(case: unittest.TestCase, result: ResultNode) -> None:
    table = table_node(result.node)
    index, initial_height = _get_vertebra_index(result, "L3"), result.spine.measure("anterior_height", "L3")
    shape = result.spine.vertebrae[index].shape
    assert shape
    assert initial_height
    case.assertAlmostEqual(initial_height, LEVEL_DIMENSIONS["L3"][0], delta=HEIGHT_TOLERANCE_MM)
    superior, inferior = np.array(shape.corners)[[SUPERIOR_ANTERIOR, INFERIOR_ANTERIOR]]
    result.move_corner(index, SUPERIOR_ANTERIOR, superior + DRAG_DISTANCE_MM * normalize_vectors(inferior - superior))
    rows = [[table.GetCellText(row, column) for column in range(3)] for row in range(table.GetNumberOfRows())]
    (new_height,) = (float(value) for *key, value in rows if key == ["L3", "Anterior height"])
    case.assertAlmostEqual(new_height, initial_height - DRAG_DISTANCE_MM, delta=0.1)
    result.undo()
    case.assertEqual(result.spine.measure("anterior_height", "L3"), initial_height)


def _check_segmentation(case: unittest.TestCase, logic: SceneLogic, result: ResultNode) -> None:
    logic.operations.submit_segmentation(result)
    _wait_for_tasks(logic)
    node = logic.scene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
    case.assertIsNotNone(node, logic.tasks.message)
    segmentation = node.GetSegmentation()
    label = result.spine.label(result.spine.vertebrae[_get_vertebra_index(result, "L3")])
    segment_id = segmentation.GetSegmentIdBySegmentName(label)
    center = np.array(node.GetSegmentCenterRAS(segment_id))
    case.assertLess(np.linalg.norm(center - make_phantom().centres["L3"]), POSITION_TOLERANCE_MM)
    result.shift(-1)
    case.assertEqual(segmentation.GetSegment(segment_id).GetName().rstrip("?"), "L2")


def _get_vertebra_index(result: ResultNode, level: str) -> int:
    return [vertebra.name for vertebra in result.spine.vertebrae].index(level)


def _wait_for_tasks(logic: SceneLogic) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while logic.tasks.is_busy and time.monotonic() < deadline:
        slicer.app.processEvents()
        time.sleep(0.01)

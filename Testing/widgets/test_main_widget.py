import gc
import unittest

import numpy as np
import pytest
import slicer
import vtk
from host.panel import get_status
from host.strict_qt import unwrap
from host.user_actions import (
    add_linear_parent,
    add_user_markups,
    get_active_place_node,
    group_into_study,
    make_other_patient_voxels,
)
from PySide6 import QtTest, QtWidgets
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import assert_same_vertebrae, get_centers

from SpineLabelerLib import Volume, pipeline, read_scan
from SpineLabelerLib.evaluation.perturbations import rotate_header
from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.mrml.volumes import add_volume_node


def count_markups_nodes(scene):
    return scene.mrml.GetNumberOfNodesByClass("vtkMRMLMarkupsNode")


def test_controls_are_disabled_without_volume(panel):
    assert not panel.ui.labelButton.enabled
    assert not panel.ui.confirmButton.enabled
    assert not panel.ui.measureTab.enabled


def test_first_run_offers_one_button_at_a_time(panel):
    def get_available_buttons():
        buttons = unwrap(panel.widget).findChildren(QtWidgets.QAbstractButton)
        return [button.text() for button in buttons if button.isVisible() and button.isEnabled()]

    assert get_available_buttons() == ["Try the sample"]
    panel.ui.sampleButton.click()
    assert get_available_buttons() == ["Label"]
    assert panel.volume.GetName().startswith("SpinePhantom")


def test_every_control_has_tooltip(panel):
    suffixes = ("Button", "ComboBox", "CheckBox", "SpinBox")
    controls = [control for name, control in vars(panel.ui).items() if name.endswith(suffixes) and name[0].islower()]
    assert len(controls) > 15
    assert all(control.toolTip for control in controls)


def test_host_rejects_calls_that_pythonqt_rejects(panel):
    with pytest.raises(TypeError):
        panel.ui.cohortLabel.text()
    with pytest.raises(AttributeError):
        panel.ui.labelButton.myData = 1
    with pytest.raises(AttributeError, match="no member"):
        panel.ui.showDiscsCheckBox.setAccessibleIdentifier("Qt 6 only")
    with pytest.raises(ValueError, match="no signal"):
        panel.ui.labelButton.connect("clicekd()", print)


def test_volume_added_during_scene_import_is_selected(scene, panel, phantom):
    scene.mrml.StartState(scene.mrml.ImportState)
    volume = add_volume_node(scene.mrml, phantom.volume, "Phantom")
    scene.mrml.EndState(scene.mrml.ImportState)
    assert panel.ui.volumeSelector.currentNode() is panel.volume is volume
    assert panel.ui.labelButton.enabled


@pytest.fixture
def running_task(application, panel, volume_node, tasks):
    """Starts labeling the phantom under a superior translation."""
    add_linear_parent(volume_node)
    panel.ui.labelButton.click()
    application.wait_until(lambda: tasks.progress > 0)


def test_transform_hardened_during_labeling_is_applied(application, panel, volume_node, tasks, spine, running_task):
    volume_node.HardenTransform()
    application.wait_until(lambda: not tasks.is_busy)
    assert np.allclose(get_centers(panel.result.spine)["L3"], get_centers(spine)["L3"] + [0, 0, 35], atol=0.1)


def test_voxels_replaced_during_labeling_get_no_result(application, panel, volume_node, tasks, phantom, running_task):
    slicer.util.updateVolumeFromArray(volume_node, make_other_patient_voxels(phantom.volume))
    application.wait_until(lambda: not tasks.is_busy)
    assert panel.result is None
    assert "voxels changed" in get_status(panel)


def test_model_path_can_be_edited_mid_text_and_cleared(panel, volume_node, click_button):
    line_edit = unwrap(panel.ui.modelPathEdit)
    line_edit.setText("mols")
    line_edit.setCursorPosition(2)
    QtTest.QTest.keyClicks(line_edit, "de")
    assert line_edit.text() == "models"
    line_edit.clear()
    click_button("label")
    assert line_edit.text() == ""
    assert panel.result


def test_label_button_labels_volume(panel, volume_node, click_button, spine):
    click_button("label")
    assert_same_vertebrae(panel.result.spine, spine, 0.01)
    assert "Confident: T11 to S1\nCounted up from the sacrum" in get_status(panel)
    assert panel.ui.levelTable.rowCount == len(spine.vertebrae)
    assert not panel.ui.progressWidget.visible


def test_worker_process_is_reused(labeled_panel, tasks, click_button):
    click_button("label")
    process = tasks.worker.process
    click_button("label")
    assert tasks.worker.process is process
    assert tasks.worker.is_running


@pytest.mark.parametrize(
    ("interruption", "message"),
    [
        ("cancel", "Cancelled"),
        ("crash", "stopped unexpectedly"),
        ("delete", "volume was deleted"),
        ("close", "scene was closed"),
    ],
)
def test_interrupted_labeling_leaves_scene_unchanged(
    application, scene, panel, volume_node, tasks, click_button, phantom, interruption, message, monkeypatch, tmp_path
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    tasks.worker.stop()
    panel.ui.labelButton.click()
    assert panel.ui.progressWidget.visible
    assert not panel.ui.labelButton.enabled
    application.wait_until(lambda: tasks.progress > 0)
    {
        "cancel": panel.ui.cancelButton.click,
        "crash": tasks.worker.process.kill,
        "delete": lambda: scene.mrml.RemoveNode(volume_node),
        "close": scene.mrml.Clear,
    }[interruption]()
    application.wait_until(lambda: not tasks.is_busy)
    assert message in get_status(panel)
    assert count_markups_nodes(scene) == 0
    assert not list(tmp_path.iterdir())

    panel.ui.volumeSelector.setCurrentNode(add_volume_node(scene.mrml, phantom.volume, "Retry"))
    click_button("label")
    assert panel.result.spine.status == "confident"


def test_scan_without_spine_gives_message_and_no_node(scene, panel, click_button):
    add_volume_node(scene.mrml, Volume(np.zeros((30, 30, 30), np.float32), np.diag([4, 4, 4, 1])), "Empty")
    click_button("label")
    assert "No spine" in get_status(panel)
    assert count_markups_nodes(scene) == 0


def test_single_axial_slice_gets_box_and_no_level(scene, panel, click_button):
    add_volume_node(scene.mrml, read_scan(get_corpus_path("validation/ct-axial/tcia/A027284_1.nii.gz")), "Slice")
    click_button("label")
    assert "It has no level" in get_status(panel)
    assert count_markups_nodes(scene) == 2


def test_sagittal_mr_slice_with_axial_header_is_labeled(scene, panel, phantom, click_button):
    add_volume_node(scene.mrml, rotate_header(phantom.volume.extract_slice(6), np.eye(3)[[1, 2, 0]]), "Slice")
    click_button("label")
    assert "orientation" in get_status(panel)


def test_axial_detection_rejects_mr(panel, volume_node, click_button):
    click_button("detectAxial")
    assert "not a CT slice" in get_status(panel)


def test_invalid_model_path_is_escaped_in_error(panel, volume_node, click_button):
    panel.ui.modelPathEdit.currentPath = "<i>nowhere"
    click_button("label")
    assert "<i>nowhere: not a model" in get_status(panel)


def test_labeling_on_load_applies_only_while_enabled(application, scene, panel, phantom):
    assert not panel.ui.labelOnLoadCheckBox.checked
    earlier_volume = add_volume_node(scene.mrml, phantom.volume, "Earlier")
    panel.ui.labelOnLoadCheckBox.click()
    try:
        empty_volume = add_volume_node(scene.mrml, Volume(np.zeros((9, 9, 9), np.uint8), np.eye(4)), "Empty")
        later_volume = add_volume_node(scene.mrml, phantom.volume, "Later")
        application.wait_until(lambda: labels_of(later_volume))
    finally:
        panel.ui.labelOnLoadCheckBox.click()
    assert labels_of(earlier_volume) is None
    assert labels_of(empty_volume) is None
    assert not application.module.startup.is_label_on_load_enabled()


def test_labeling_on_load_keeps_active_node_and_releases_closed_scan(application, scene, panel, phantom):
    user_node, voxels = add_user_markups(scene), vtk.vtkWeakReference()
    panel.ui.labelOnLoadCheckBox.click()
    try:
        voxels.Set(add_volume_node(scene.mrml, phantom.volume, "Phantom").GetImageData().GetPointData().GetScalars())
        application.wait_until(lambda: panel.result)
    finally:
        panel.ui.labelOnLoadCheckBox.click()
    assert get_active_place_node(scene) is user_node
    scene.reset()
    application.process_events()
    gc.collect()
    assert not voxels.Get()


def test_module_logic_works_without_widget(application, volume_node, spine):
    logic = application.module.SpineLabelerLogic()
    assert logic.spine(volume_node) is None
    assert logic.label(volume_node).GetNumberOfControlPoints() == len(spine.vertebrae)
    assert_same_vertebrae(logic.spine(volume_node), spine, 0.01)


@pytest.mark.parametrize("is_installed", [True, False], ids=["with onnxruntime", "without onnxruntime"])
def test_module_self_test_passes(application, monkeypatch, is_installed):
    monkeypatch.setattr(SceneLogic, "is_onnxruntime_installed", staticmethod(lambda: is_installed))
    if not is_installed:  # Labeling in this process must then produce no shapes.
        monkeypatch.setattr(pipeline, "has_onnxruntime", lambda: False)
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(application.module.SpineLabelerTest)
    outcome = suite.run(unittest.TestResult())
    assert (outcome.testsRun, outcome.errors, outcome.failures) == (2, [], [])


@pytest.mark.parametrize("is_same_study", [True, False])
def test_vertebrae_are_counted_from_other_series_of_study(scene, panel, phantom, click_button, is_same_study):
    without_sacrum = add_volume_node(scene.mrml, crop_volume(phantom.volume, j=slice(170)), "No sacrum")
    whole = add_volume_node(scene.mrml, phantom.volume, "Localizer")
    if is_same_study:
        group_into_study(without_sacrum, whole)
    click_button("label")
    assert ("sacrum" in panel.result.spine.counted_from) == is_same_study

"""The panel never displays one patient's result beside another patient's images."""

from dataclasses import replace

import pytest
import SimpleITK as sitk
import slicer
from host.panel import get_status
from host.results import store_result
from host.strict_qt import unwrap
from host.user_actions import group_into_study, make_other_patient_voxels
from PySide6 import QtTest

from SpineLabelerLib.mrml import labels_of


@pytest.fixture
def load_other_patient(application, volume_node, phantom, tmp_path):
    """Loads a second patient's scan with `slicer.util.loadVolume`, and returns its node."""
    path = tmp_path / "Patient B.nii"
    sitk.WriteImage(replace(phantom.volume, voxels=make_other_patient_voxels(phantom.volume)).to_sitk(), str(path))

    def load(**properties):
        node = slicer.util.loadVolume(path, properties)
        application.process_events()
        return node

    return load


def get_backgrounds(scene):
    return set(map(scene.get_background, scene.slice_logics))


def test_loading_scan_selects_it_and_hides_previous_result(labeled_panel, load_other_patient):
    other_patient = load_other_patient()
    assert labeled_panel.ui.volumeSelector.currentNode() is other_patient
    assert labeled_panel.ui.levelTable.rowCount == 0
    assert labeled_panel.ui.measurementTable.rowCount == 0
    assert get_status(labeled_panel) == "Press Label."


def test_label_applies_to_loaded_scan(scene, labeled_panel, load_other_patient, click_button):
    other_patient = load_other_patient()
    click_button("label")
    assert labeled_panel.result.volume is other_patient
    assert get_backgrounds(scene) == {other_patient}


def test_loading_scan_without_displaying_it_keeps_selection(labeled_panel, volume_node, load_other_patient):
    load_other_patient(show=False)
    assert labeled_panel.result.volume is volume_node


def test_displaying_previous_scan_restores_its_result(
    application, scene, labeled_panel, volume_node, load_other_patient, spine
):
    load_other_patient()
    scene.show(volume_node)
    application.process_events()
    assert labeled_panel.ui.levelTable.rowCount == len(spine.vertebrae)


def test_selecting_volume_displays_it_in_all_views(application, scene, labeled_panel, volume_node, load_other_patient):
    load_other_patient()
    labeled_panel.ui.volumeSelector.setCurrentNode(volume_node)
    application.process_events()
    assert get_backgrounds(scene) == {volume_node}
    assert labeled_panel.result.volume is volume_node


def test_panel_opens_on_displayed_volume(application, scene, volume_node, load_other_patient, spine):
    store_result(volume_node, spine)
    other_patient = load_other_patient()
    widget = application.open_panel()
    row_count = widget.panel.ui.levelTable.rowCount
    application.process_events()
    selected = widget.panel.ui.volumeSelector.currentNode()
    application.close_panel(widget)
    assert row_count == 0
    assert selected is other_patient
    assert get_backgrounds(scene) == {other_patient}


def test_displaying_series_of_same_study_keeps_result(application, scene, labeled_panel, volume_node, other_volume):
    group_into_study(volume_node, other_volume)
    scene.show(other_volume)
    application.process_events()
    assert labeled_panel.volume is volume_node
    assert "Other series" not in get_status(labeled_panel)


@pytest.mark.parametrize("layer", ["background", "foreground"])
def test_other_patient_in_one_view_is_named_in_warning(application, scene, labeled_panel, load_other_patient, layer):
    other_patient, composite = load_other_patient(show=False), scene.get_composite("Red")
    if layer == "background":
        composite.SetBackgroundVolumeID(other_patient.GetID())
    else:
        composite.SetForegroundVolumeID(other_patient.GetID())
        composite.SetForegroundOpacity(0.5)
    application.process_events()
    assert f'also show "{other_patient.GetName()}"' in get_status(labeled_panel)


def test_result_is_hidden_while_views_display_unselectable_volume(
    application, scene, labeled_panel, load_other_patient
):
    other_patient = load_other_patient(show=False)
    other_patient.SetHideFromEditors(True)
    scene.show(other_patient)
    application.process_events()
    assert not labeled_panel.ui.resultWidget.visible
    assert "are hidden, because the views show" in get_status(labeled_panel)


@pytest.mark.parametrize("button", ["labelButton", "segmentButton"])
def test_task_that_ends_after_loading_another_scan_leaves_views_unchanged(
    application, scene, labeled_panel, tasks, volume_node, load_other_patient, button
):
    getattr(labeled_panel.ui, button).click()
    other_patient = load_other_patient()
    application.wait_until(lambda: not tasks.is_busy)
    assert get_backgrounds(scene) == {other_patient}
    assert labeled_panel.volume is other_patient


def test_message_about_previous_volume_names_it(application, labeled_panel, tasks, volume_node, load_other_patient):
    tasks.worker.stop()
    labeled_panel.ui.detectAxialButton.click()
    load_other_patient()
    application.wait_until(lambda: not tasks.is_busy)
    assert f"{volume_node.GetName()}: Nothing was changed." in get_status(labeled_panel)


def test_labeling_on_load_displays_result_of_loaded_scan(application, labeled_panel, load_other_patient):
    labeled_panel.ui.labelOnLoadCheckBox.click()
    try:
        other_patient = load_other_patient()
        application.wait_until(lambda: labels_of(other_patient))
    finally:
        labeled_panel.ui.labelOnLoadCheckBox.click()
    assert labeled_panel.result is labels_of(other_patient)


def test_pending_note_is_stored_on_previous_result(labeled_panel, volume_node, load_other_patient):
    labeled_panel.ui.levelTable.selectRow(4)
    QtTest.QTest.keyClicks(unwrap(labeled_panel.ui.noteLineEdit), "fracture")
    load_other_patient()
    assert labels_of(volume_node).spine.vertebrae[4].note == "fracture"

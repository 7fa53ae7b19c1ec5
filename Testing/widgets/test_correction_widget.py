from dataclasses import replace

import numpy as np
import pytest
import slicer
from host.mouse import Mouse
from host.panel import activate_item, click_row, get_rows, get_status
from host.results import store_result
from host.strict_qt import unwrap
from host.user_actions import add_linear_parent, add_user_markups, get_active_place_node, group_into_study
from PySide6 import QtCore, QtTest
from support.spines import get_centers, get_levels, list_levels

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.spine.vertebra import Status

LEVEL_COLUMN, REMARKS_COLUMN = 0, 1


def get_column(panel, column_index=LEVEL_COLUMN):
    return [row[column_index] for row in get_rows(panel.ui.levelTable)]


def assert_views_centered(scene, ras):
    for name in scene.slice_logics:
        assert np.allclose(get_slice_plane(scene.get_view(name))[0], ras, atol=0.01)


def test_row_click_and_next_button_center_all_views(scene, labeled_panel, spine, click_button):
    click_row(labeled_panel, "L2")
    assert_views_centered(scene, get_centers(spine)["L2"])
    click_button("next")
    assert_views_centered(scene, spine.discs[3].ras)
    assert scene.get_labels("Red") == {"L2-L3"}
    click_button("next")
    assert_views_centered(scene, get_centers(spine)["L3"])


def test_arrow_key_and_shortcut_navigate_levels(application, scene, labeled_panel):
    click_row(labeled_panel, "L3")
    QtTest.QTest.keyClick(unwrap(labeled_panel.ui.levelTable), QtCore.Qt.Key_Down)
    assert scene.get_labels("Red") == {"L4"}
    unwrap(labeled_panel.widget).window().activateWindow()
    application.wait_until(unwrap(labeled_panel.widget).isActiveWindow)
    for level in ("L3-L4", "L3"):
        QtTest.QTest.keyClick(unwrap(labeled_panel.widget), QtCore.Qt.Key_Up, QtCore.Qt.AltModifier)
        application.wait_until(lambda level=level: scene.get_labels("Red") == {level}, timeout_seconds=5)


@pytest.mark.parametrize(("level", "button"), [("T11", "previous"), ("S1", "next")])
def test_navigation_stops_at_end_of_spine(scene, labeled_panel, click_button, level, button):
    click_row(labeled_panel, level)
    click_button(button)
    assert scene.get_labels("Red") == {level}


def test_disc_below_button_aligns_axial_view(scene, labeled_panel, click_button):
    click_row(labeled_panel, "L4")
    click_button("discBelow")
    assert scene.get_labels("Red") == {"L4-L5"}


def test_straightened_spine_displays_all_vertebrae_and_toggles_back(
    scene, labeled_panel, volume_node, spine, click_button
):
    view = scene.get_view("Yellow")
    original_matrix = slicer.util.arrayFromVTKMatrix(view.GetXYToRAS())
    click_button("straighten")
    assert scene.get_background("Yellow").GetName().startswith("Straightened")
    assert scene.get_labels("Yellow") == set(get_levels(spine))
    assert labeled_panel.ui.volumeSelector.nodeCount() == 1
    offset = view.GetSliceOffset()
    click_row(labeled_panel, "L5")
    assert view.GetSliceOffset() == pytest.approx(offset)
    assert np.mean(scene.render("Yellow") > 20) > 0.3
    click_button("straighten")
    assert scene.get_background("Yellow") is volume_node
    assert scene.mrml.GetNumberOfNodesByClass("vtkMRMLScalarVolumeNode") == 1
    assert np.allclose(slicer.util.arrayFromVTKMatrix(view.GetXYToRAS()), original_matrix)


def test_ribs_button_is_hidden_for_mr(labeled_panel):
    assert not labeled_panel.ui.ribsButton.visible


def test_ribs_button_displays_projection_in_coronal_view(scene, panel, ct, click_button):
    scene.show(add_volume_node(scene.mrml, ct, "CT"))
    click_button("label")
    assert panel.ui.ribsButton.visible
    click_button("ribs")
    assert scene.get_background("Green").GetName().startswith("Ribs")
    assert scene.get_labels("Green") == set(map(panel.result.spine.label, panel.result.spine.vertebrae))
    assert np.mean(scene.render("Green").min(-1) > 40) > 0.03


def test_pending_note_stays_on_its_vertebra_after_navigation(labeled_panel, click_button):
    line_edit = unwrap(labeled_panel.ui.noteLineEdit)
    click_row(labeled_panel, "L3")
    QtTest.QTest.keyClicks(line_edit, "<b>old")
    labeled_panel.refresh()
    QtTest.QTest.keyClicks(line_edit, " fracture")
    click_button("previous")
    assert line_edit.text() == ""
    assert get_column(labeled_panel, REMARKS_COLUMN)[3:5] == ["", "<b>old fracture"]
    click_button("shiftUp")
    click_row(labeled_panel, "L2")
    assert line_edit.text() == labeled_panel.result.node.GetNthControlPointDescription(4) == "<b>old fracture"


def test_shift_can_be_undone_and_redone(labeled_panel, spine, click_button):
    assert not labeled_panel.ui.undoButton.enabled
    click_button("shiftDown")
    assert get_column(labeled_panel) == list_levels("T12", "S1")
    assert "Pinned: T12 to S1\nCounted from" in get_status(labeled_panel)
    click_button("undo")
    assert get_column(labeled_panel) == get_levels(spine)
    click_button("redo")
    click_button("shiftUp")
    assert get_column(labeled_panel) == get_levels(spine)


def test_selection_stays_on_vertebra_when_row_is_removed(labeled_panel):
    click_row(labeled_panel, "L3")
    labeled_panel.result.node.RemoveNthControlPoint(0)
    labeled_panel.result.synchronize()
    assert labeled_panel.ui.levelComboBox.currentText == "L3"
    assert get_column(labeled_panel)[labeled_panel.ui.levelTable.currentRow()] == "L3"


def test_selection_is_cleared_for_other_result(labeled_panel, other_volume, spine):
    click_row(labeled_panel, "L3")
    store_result(other_volume, spine)
    labeled_panel.ui.volumeSelector.setCurrentNode(other_volume)
    assert not labeled_panel.ui.deletePointButton.enabled


def test_heading_covers_only_uncertain_vertebrae(labeled_panel, spine):
    vertebrae = tuple(replace(vertebra, certain=index > 2) for index, vertebra in enumerate(spine.vertebrae))
    labeled_panel.result.replace(replace(spine, status=Status.UNCERTAIN, vertebrae=vertebrae))
    assert "Uncertain: T11? to L1?" in get_status(labeled_panel)
    assert get_column(labeled_panel) == ["T11?", "T12?", "L1?", *list_levels("L2", "S1")]


def test_level_and_variant_selectors_renumber(labeled_panel):
    click_row(labeled_panel, "L5")
    activate_item(labeled_panel.ui.levelComboBox, "L6")
    assert get_column(labeled_panel)[-3:] == ["L5", "L6", "S1"]
    assert get_column(labeled_panel, REMARKS_COLUMN)[-2] == "pinned"
    assert "6 lumbar" in get_status(labeled_panel)
    activate_item(labeled_panel.ui.variantComboBox, "Thirteen thoracic (T13)")
    assert get_column(labeled_panel) == ["T12", "T13", *list_levels("L1", "S1")]


@pytest.mark.parametrize("view", ["Red", "Yellow", "Green"])
def test_deleted_point_can_be_placed_in_any_view(application, scene, labeled_panel, spine, click_button, view):
    user_node = add_user_markups(scene)
    click_row(labeled_panel, "L2")
    click_button("deletePoint")
    assert len(get_column(labeled_panel)) == len(spine.vertebrae) - 1
    assert "Uncertain" in get_status(labeled_panel)
    click_button("addPoint")
    Mouse(scene, application.process_events).click(view, get_centers(spine)["L2"])
    assert get_column(labeled_panel) == get_levels(spine)
    assert get_active_place_node(scene) is user_node


def test_uncertainty_is_displayed_until_confirmed(scene, panel, phantom, click_button):
    add_volume_node(scene.mrml, Volume(phantom.volume.voxels[:, :170], phantom.volume.ijk_to_ras), "No sacrum")
    click_button("label")
    assert "Pin one vertebra" in get_status(panel)
    assert all(label.endswith("?") for label in [*get_column(panel), *scene.get_labels("Yellow")])
    click_button("confirm")
    assert "Confirmed" in get_status(panel)
    assert scene.get_labels("Yellow") == set(get_column(panel)) == set(get_levels(panel.result.spine))


def test_relabeling_corrected_result_needs_confirmation(application, labeled_panel, spine, click_button):
    click_button("label")
    assert not application.questions
    click_button("shiftUp")
    corrected_levels = get_column(labeled_panel)
    application.confirms = False
    click_button("label")
    assert get_column(labeled_panel) == corrected_levels
    assert len(application.questions) == 1
    application.confirms = True
    click_button("label")
    assert get_column(labeled_panel) == get_levels(spine)
    click_button("undo")
    assert get_column(labeled_panel) == corrected_levels


def test_correction_during_labeling_is_not_overwritten(application, labeled_panel, tasks):
    result = labeled_panel.result
    labeled_panel.ui.labelButton.click()
    labeled_panel.ui.shiftUpButton.click()
    application.wait_until(lambda: not tasks.is_busy)
    assert result.spine.corrected
    assert not result.is_deleted


def test_link_button_shares_result_with_other_series(scene, labeled_panel, other_volume, click_button):
    scene.show(other_volume, ["Red"])
    labeled_panel.ui.volumeSelector.setCurrentNode(other_volume)
    assert not scene.get_labels("Red")
    assert labeled_panel.ui.linkButton.visible
    click_button("link")
    assert scene.get_labels("Red")


def test_display_options_are_restored_with_scene(scene, labeled_panel, click_button, tmp_path):
    ui = labeled_panel.ui
    ui.showDiscsCheckBox.checked = True
    ui.textSizeSpinBox.value = 2.0
    click_button("shiftUp")
    saved_levels = get_column(labeled_panel)
    assert scene.mrml.WriteToMRB(str(tmp_path / "scene.mrb"))
    scene.reset()
    assert get_column(labeled_panel) == []
    assert not ui.showDiscsCheckBox.checked
    assert scene.mrml.ReadFromMRB(str(tmp_path / "scene.mrb"), True)
    assert labeled_panel.volume is slicer.util.getNode("Phantom")
    assert get_column(labeled_panel) == saved_levels
    assert "L3-L4" in scene.get_labels("Yellow")
    assert labeled_panel.result.node.GetDisplayNode().GetTextScale() == ui.textSizeSpinBox.value == 2.0
    click_button("shiftDown")
    assert get_column(labeled_panel)[0] == "T11"


def test_text_scale_from_markups_module_is_kept(labeled_panel, other_volume):
    display, spin_box = labeled_panel.result.node.GetDisplayNode(), labeled_panel.ui.textSizeSpinBox
    display.SetTextScale(5)
    for node in (other_volume, labeled_panel.volume):
        labeled_panel.ui.volumeSelector.setCurrentNode(node)
    assert display.GetTextScale() == spin_box.value == 5
    spin_box.value = spin_box.minimum  # "Automatic"
    assert display.GetTextScale() == 3.5


def test_text_scale_accepts_typed_decimal(labeled_panel):
    spin_box = unwrap(labeled_panel.ui.textSizeSpinBox)
    spin_box.setLocale(QtCore.QLocale.c())
    spin_box.selectAll()
    QtTest.QTest.keyClicks(spin_box, "2.5\r")
    assert spin_box.value() == labeled_panel.result.node.GetDisplayNode().GetTextScale() == 2.5


def test_series_of_same_study_displays_labels_after_reload(application, scene, labeled_panel, other_volume, tmp_path):
    group_into_study(labeled_panel.volume, other_volume)
    scene.show(other_volume, ["Green"])
    scene.reopen(tmp_path)
    application.process_events()
    assert scene.get_labels("Green") == set(get_column(labeled_panel)) != set()


def test_stale_result_is_explained_and_can_be_linked_to_filtered_voxels(scene, labeled_panel, phantom, click_button):
    slicer.util.updateVolumeFromArray(labeled_panel.volume, phantom.volume.voxels // 2)
    assert "voxels have changed" in get_status(labeled_panel)
    assert not labeled_panel.ui.resultWidget.visible
    click_button("link")
    assert scene.get_labels("Yellow") == set(get_column(labeled_panel)) != set()


def test_event_loop_reverts_transform_of_point_list(application, labeled_panel, spine):
    node = labeled_panel.result.node
    add_linear_parent(node)
    application.process_events()
    assert np.allclose(node.GetNthControlPointPositionWorld(0), spine.vertebrae[0].ras, atol=0.01)

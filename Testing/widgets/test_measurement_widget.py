from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import slicer
from host.mouse import Mouse
from host.panel import activate_item, click_row, get_rows
from host.results import store_result
from host.strict_qt import unwrap
from host.user_actions import add_linear_parent, add_user_markups, get_active_place_node
from PySide6 import QtCore, QtWidgets
from support import dicom

from SpineLabelerLib import Volume
from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.display.layers import get_slice_plane
from SpineLabelerLib.mrml.nodes import get_nodes_by_class
from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.result.spine import replace_shapes
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi

L3_INDEX = 4


def get_measurement_rows(panel):
    return get_rows(panel.ui.measurementTable)


def select_scope(panel, scope):
    panel.ui.tabWidget.setCurrentWidget(panel.ui.measureTab)
    activate_item(panel.ui.scopeComboBox, scope)


def get_rows_of_all_scopes(panel):
    rows = []
    for scope in map(panel.ui.scopeComboBox.itemText, range(panel.ui.scopeComboBox.count)):
        select_scope(panel, scope)
        rows += get_measurement_rows(panel)
    return rows


def select_row(panel, level, title):
    select_scope(panel, "Whole spine" if " to " in level else level)
    panel.ui.measurementTable.selectRow([row[:2] for row in get_measurement_rows(panel)].index((level, title)))


def get_selected_row(panel):
    return get_measurement_rows(panel)[panel.ui.measurementTable.currentRow()]


def get_polylines(scene, view="Yellow"):
    """Return the (n, 2) anterior and superior coordinates of each polyline that is visible in `view`."""
    curves = get_nodes_by_class(scene.mrml, "vtkMRMLMarkupsCurveNode")
    visible = [curve for curve in curves if curve.GetDisplayNode().GetVisibility(scene.get_view(view).GetID())]
    return [points[:, 1:] for curve in visible if len(points := slicer.util.arrayFromMarkupsControlPoints(curve))]


def test_3d_button_requires_shapes(panel, volume_node, spine):
    store_result(volume_node, replace_shapes(spine, replace(spine.column, shapes=())))
    assert not panel.ui.segmentButton.enabled
    store_result(volume_node, spine)
    assert panel.ui.segmentButton.enabled


def test_each_measurement_is_listed_in_one_scope(labeled_panel, spine):
    rows = [row[:2] for row in get_rows_of_all_scopes(labeled_panel) if not row[2].startswith("Not measured")]
    assert sorted(rows) == sorted((measurement.label, measurement.title) for measurement in spine.measurements)


def test_selected_vertebra_lists_its_measurements_and_those_of_disc_below(labeled_panel):
    click_row(labeled_panel, "L3")
    assert {label for label, *_ in get_measurement_rows(labeled_panel)} == {"L3", "L3-L4"}


def test_unmeasured_item_is_listed_with_reason(labeled_panel, spine):
    item = next(item for item in spine.unmeasured if item.name == "height_loss")
    click_row(labeled_panel, item.level)
    assert (item.level, "Height loss", f"Not measured: {item.reason}") in get_measurement_rows(labeled_panel)
    assert (item.level, "not measured") in get_rows(labeled_panel.ui.levelTable)


@pytest.fixture
def finding(labeled_panel, spine):
    """A height loss of L3."""
    superior, *_, inferior = np.array(spine.vertebrae[L3_INDEX].corners)
    labeled_panel.result.move_corner(L3_INDEX, 0, superior + 0.4 * (inferior - superior))
    return next(finding for finding in labeled_panel.result.spine.findings if finding.level == "L3")


def test_check_box_dismisses_and_restores_finding(application, labeled_panel, volume_node, finding):
    add_linear_parent(volume_node)
    for check_state, dismissed_count in ((QtCore.Qt.Unchecked, 1), (QtCore.Qt.Checked, 0)):
        application.process_events()
        (item,) = unwrap(labeled_panel.ui.levelTable).findItems(finding.summary, QtCore.Qt.MatchContains)
        item.setCheckState(check_state)
        application.process_events()
        assert len(labeled_panel.result.spine.dismissed_findings) == dismissed_count


def test_finding_row_draws_its_line(scene, labeled_panel, finding):
    click_row(labeled_panel, "L3")
    assert get_rows(labeled_panel.ui.levelTable)[labeled_panel.ui.levelTable.currentRow()] == ("L3", finding.summary)
    assert np.allclose(get_polylines(scene), np.array(finding.measurements[0].lines)[..., 1:])


def test_selecting_other_level_removes_line(scene, labeled_panel, click_button):
    select_row(labeled_panel, "L3", "Anterior height")
    click_button("next")
    assert not get_polylines(scene)


def test_copied_report_includes_corrections(labeled_panel, click_button):
    click_button("shiftUp")
    click_button("copyReport")
    assert QtWidgets.QApplication.clipboard().text() == labeled_panel.result.spine.report()


def test_selecting_measurement_navigates_to_its_level(scene, labeled_panel, spine):
    select_row(labeled_panel, "L3", "Anterior height")
    origin, normal = get_slice_plane(scene.get_view("Red"))
    assert abs((spine.vertebrae[L3_INDEX].ras - origin) @ normal) < 0.01
    assert labeled_panel.ui.levelComboBox.currentText == "L3"


def test_selected_measurement_stays_on_its_vertebra_after_renumbering(scene, labeled_panel, click_button, spine):
    select_row(labeled_panel, "L3", "Anterior height")
    click_button("shiftUp")
    assert get_selected_row(labeled_panel)[:2] == ("L2", "Anterior height")
    assert np.allclose(get_polylines(scene), [np.array(spine.vertebrae[L3_INDEX].corners)[[0, 3], 1:]])
    assert not get_polylines(scene, "Green")
    assert get_selected_row(labeled_panel)[2] in scene.get_labels("Yellow")


def test_measurement_is_not_drawn_on_other_volume(scene, labeled_panel, other_volume):
    select_row(labeled_panel, "L3", "Anterior height")
    scene.show(other_volume, ["Yellow"])
    assert not get_polylines(scene)
    assert not scene.get_labels("Yellow")


def test_angle_lines_are_projected_onto_slice_until_tab_is_left(scene, labeled_panel, spine):
    select_row(labeled_panel, "L1 to S1", "Lumbar lordosis")
    scene.get_view("Yellow").SetSliceOffset(scene.get_view("Yellow").GetSliceOffset() + 15)
    superior, inferior = (np.degrees(np.arctan2(*(end - start)[::-1])) for start, end in get_polylines(scene))
    assert superior - inferior == pytest.approx(spine.measure("lumbar_lordosis"), abs=1)
    assert (np.abs(scene.render("Yellow").astype(int) - (255, 80, 160)).max(-1) < 30).sum() > 300
    labeled_panel.ui.tabWidget.setCurrentWidget(labeled_panel.ui.levelsTab)
    assert not get_polylines(scene)


def test_attenuation_displays_roi_and_contrast_agent(scene, panel, volume_node, phantom, spine, tmp_path, monkeypatch):
    dicom.write_series(
        tmp_path, dicom.build_datasets(phantom.volume.extract_slice(0), modality="CT", ContrastBolusAgent="Iohexol")
    )
    database = SimpleNamespace(fileForInstance=lambda _: str(tmp_path / "IM0000.dcm"), instanceValue=lambda *_: "")
    monkeypatch.setattr(slicer, "dicomDatabase", database, raising=False)
    volume_node.SetAttribute("DICOM.instanceUIDs", "1")
    spine = replace(spine, provenance=replace(spine.provenance, modality="CT"))
    vertebra = spine.vertebrae[L3_INDEX]
    attenuation = Attenuation(150.0, EllipsoidRoi(vertebra.ras, vertebra.ras + np.diag([9, 8, 5])))
    shape = replace(vertebra.shape, attenuation=attenuation)
    store_result(
        volume_node,
        replace_shapes(spine, spine.column.replace_shape(spine.column.find_body_index(vertebra.ras), shape)),
    )
    select_row(panel, "L3", "Attenuation")
    assert get_selected_row(panel)[2] == "150 HU, with contrast"
    (contour,) = get_polylines(scene)
    assert np.allclose(np.linalg.norm((contour - vertebra.ras[1:]) / [8, 5], axis=1), 1)


def test_corner_drag_updates_value_and_is_undoable_and_saved(
    scene, application, labeled_panel, click_button, volume_node, tmp_path
):
    add_linear_parent(volume_node)
    user_node = add_user_markups(scene)
    select_row(labeled_panel, "L3", "Anterior height")
    original_row, spine = get_selected_row(labeled_panel), labeled_panel.result.spine
    superior, *_, inferior = np.array(spine.vertebrae[L3_INDEX].corners)
    Mouse(scene, application.process_events).drag("Yellow", superior, superior + (inferior - superior) / 4)
    height = labeled_panel.result.spine.measure("anterior_height", "L3")
    assert height == pytest.approx(0.75 * spine.measure("anterior_height", "L3"), abs=0.6)
    assert get_selected_row(labeled_panel)[2] == f"{height:.1f} mm"
    assert get_active_place_node(scene) is user_node
    click_button("undo")
    assert get_selected_row(labeled_panel) == original_row
    assert not labeled_panel.result.can_undo
    click_button("redo")
    scene.reopen(tmp_path)
    assert labels_of(scene.mrml.GetFirstNodeByName("Phantom")).spine.measure("anterior_height", "L3") == height
    assert not get_nodes_by_class(scene.mrml, "vtkMRMLMarkupsCurveNode")


def test_table_node_follows_corrections_until_unlocked(scene, labeled_panel, click_button, spine, tmp_path):
    def find_levels_with_height(value):
        table = scene.mrml.GetFirstNodeByClass("vtkMRMLTableViewNode").GetTableNode()
        rows = [[table.GetCellText(row, index) for index in range(3)] for row in range(table.GetNumberOfRows())]
        return {level for level, title, text in rows if title == "Middle height" and abs(float(text) - value) < 0.006}

    scene.add_layout()
    click_button("showTable")
    height = spine.measure("middle_height", "L3")
    assert "L3" in find_levels_with_height(height)
    scene.reopen(tmp_path)
    click_button("shiftUp")
    assert "L2" in find_levels_with_height(height)
    scene.mrml.GetFirstNodeByClass("vtkMRMLTableNode").SetLocked(False)
    click_button("undo")
    assert "L2" in find_levels_with_height(height)


def test_png_has_no_lengths_until_spacing_is_set(scene, panel, click_button, phantom):
    """`slicer-core` cannot read PNG, so the node is constructed in the state that the desktop gives it."""
    volume = add_volume_node(scene.mrml, Volume(phantom.volume.voxels[6:7], np.diag([-1, -1, 1, 1])), "Image")
    volume.AddDefaultStorageNode("spine.PNG")
    click_button("label")
    assert get_rows_of_all_scopes(panel)
    assert not any(value.endswith(" mm") for *_, value in get_rows_of_all_scopes(panel))
    volume.SetSpacing(1.02, 1.02, 1)
    click_button("label")
    assert any(value.endswith(" mm") for *_, value in get_rows_of_all_scopes(panel))

"""The panel in the host's scroll area, which has the size that Slicer gives it on a laptop."""

from dataclasses import replace

from host.panel import click_row
from host.results import store_result
from host.strict_qt import unwrap
from PySide6 import QtCore, QtWidgets
from support.spines import list_levels, make_column

from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.vertebra import Status


def get_button_positions(panel):
    window = unwrap(panel.widget).window()
    buttons = window.findChildren(QtWidgets.QToolButton)
    return {button.objectName(): button.mapTo(window, QtCore.QPoint()) for button in buttons if button.isVisible()}


def test_panel_needs_no_scrolling(application, labeled_panel):
    application.process_events()
    assert unwrap(labeled_panel.widget).window().verticalScrollBar().maximum() == 0


def test_panel_height_does_not_depend_on_width(labeled_panel):
    """Slicer's scroll area caches such a height, and then displays a blank panel after the scene is closed."""
    widgets = unwrap(labeled_panel.widget).findChildren(QtWidgets.QWidget)
    assert [widget.objectName() for widget in widgets if widget.hasHeightForWidth()] == []


def test_buttons_do_not_move_when_status_grows(application, labeled_panel, click_button):
    click_row(labeled_panel, "L4")
    application.process_events()
    positions = get_button_positions(labeled_panel)
    click_button("deletePoint")
    assert "undoButton" in positions
    assert get_button_positions(labeled_panel) == positions


def test_table_scrolls_to_first_uncertain_level(application, panel, volume_node):
    spine = assign_levels(make_column(list_levels("C2", "S1")))
    vertebrae = tuple(replace(vertebra, certain=vertebra.name != "L1") for vertebra in spine.vertebrae)
    store_result(volume_node, spine).replace(replace(spine, status=Status.UNCERTAIN, vertebrae=vertebrae))
    table = unwrap(panel.ui.levelTable)
    (item,) = table.findItems("L1?", QtCore.Qt.MatchExactly)
    application.wait_until(lambda: table.viewport().rect().contains(table.visualItemRect(item)), timeout_seconds=10)

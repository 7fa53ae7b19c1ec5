"""Read and operate the panel's widgets."""

from PySide6 import QtCore, QtTest

from host.strict_qt import unwrap


def get_status(panel):
    """Return the plain text of the status area."""
    return panel.ui.statusBrowser.toPlainText()


def get_rows(table):
    return [tuple(table.item(row, index).text() for index in range(table.columnCount)) for row in range(table.rowCount)]


def click_row(panel, label):
    """Click the first row of the Levels table with `label`."""
    table = unwrap(panel.ui.levelTable)
    item = table.findItems(label, QtCore.Qt.MatchExactly)[0]
    table.scrollToItem(item)
    QtTest.QTest.mouseClick(table.viewport(), QtCore.Qt.LeftButton, pos=table.visualItemRect(item).center())


def activate_item(combo_box, text):
    combo_box.currentIndex = combo_box.findText(text)
    unwrap(combo_box).activated.emit(combo_box.currentIndex)

"""The base class of the desktop tests, which operates the panel as a user does."""

import os
import tempfile
import time
import unittest
from pathlib import Path

import ctk
import numpy as np
import qt
import slicer

WINDOW_SIZE = (1366, 700)
"""A maximized window on a small laptop screen."""
STYLES = {"dark": "Dark Slicer", "light": "Light Slicer"}
TIMEOUT_SECONDS = 180
LAYOUT_DELAY_SECONDS = 0.1
DIALOG_POLL_INTERVAL_MS = 50
CHECK_BOX_OFFSET_PIXELS = 10
LOG_SIGNAL = "entryAdded(ctkErrorLogLevel::LogLevel)"


class DesktopTestCase(unittest.TestCase):
    """Each test starts with an empty scene, and fails on an unexpected dialog or on a warning in Slicer's log."""

    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        self.window = slicer.util.mainWindow()
        self.window.showNormal()
        self.window.resize(*WINDOW_SIZE)
        slicer.mrmlScene.Clear()
        slicer.app.layoutManager().setLayout(slicer.vtkMRMLLayoutNode.SlicerLayoutFourUpView)
        slicer.util.selectModule("SpineLabeler")
        self.panel = slicer.util.getModuleWidget("SpineLabeler").panel
        self.ui = self.panel.ui
        self.select_tab("levels")
        self.expected_log_fragments = ["QXcbConnection"]  # Without a window manager, a dialog cannot take the focus.
        """A warning that contains one of these does not fail the test."""
        self.dialog_texts, self._dialog_responses, self._unexpected_dialogs = [], [], []
        self._dialog_timer = qt.QTimer()
        self._dialog_timer.connect("timeout()", self._respond_to_dialog)
        self._dialog_timer.start(DIALOG_POLL_INTERVAL_MS)
        self._warnings = []
        self.assertTrue(slicer.app.errorLogModel().connect(LOG_SIGNAL, self._on_log_entry_added))

    def tearDown(self):
        self.wait_until_idle()
        self._dialog_timer.stop()
        slicer.app.errorLogModel().disconnect(LOG_SIGNAL, self._on_log_entry_added)
        self.assertEqual(self._unexpected_dialogs, [])
        self.assertEqual(self._dialog_responses, [], "an expected dialog did not open")
        fragments = self.expected_log_fragments
        self.assertEqual([text for text in self._warnings if not any(part in text for part in fragments)], [])

    @property
    def status(self):
        return self.ui.statusBrowser.toPlainText()

    @property
    def spine(self):
        return self.panel.result.spine

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        slicer.app.processEvents()
        while not condition():
            self.assertLess(time.monotonic(), deadline, "timed out")
            time.sleep(0.01)
            slicer.app.processEvents()

    def wait_until_idle(self):
        """Wait for the worker process, and then for deferred calls and layout changes."""
        self.wait_until(lambda: not self.panel.logic.tasks.is_busy)
        deadline = time.monotonic() + LAYOUT_DELAY_SECONDS
        self.wait_until(lambda: time.monotonic() > deadline)
        slicer.app.processEvents()

    def assert_fully_visible(self, widget):
        self.assertEqual(widget.visibleRegion().boundingRect().size(), widget.size, widget.objectName)

    def click_button(self, name):
        """Click the button with the object name prefix `name`, which must be visible without scrolling."""
        button = getattr(self.ui, name + "Button")
        self.assert_fully_visible(button)
        self.assertTrue(button.enabled, name)
        _click_widget(button, button.rect.center())
        self.wait_until_idle()

    def select_tab(self, name):
        self.ui.tabWidget.setCurrentWidget(getattr(self.ui, name + "Tab"))
        self.wait_until_idle()

    def activate_item(self, combo_box, text):
        combo_box.currentIndex = combo_box.findText(text)
        self.assertEqual(combo_box.currentText, text)
        combo_box.activated(combo_box.currentIndex)
        self.wait_until_idle()

    def click_cell(self, table, text, on_check_box=False):
        """Click the first cell of `table` whose text contains `text`."""
        item = table.findItems(text, qt.Qt.MatchContains)[0]
        table.scrollToItem(item)
        cell = table.visualItemRect(item)
        x = cell.left() + CHECK_BOX_OFFSET_PIXELS if on_check_box else cell.center().x()
        _click_widget(table.viewport(), qt.QPoint(x, cell.center().y()))
        self.wait_until_idle()

    def drag_in_view(self, view_name, start_ras, end_ras):
        """Drag between the projections of two world points. Equal points give a click."""
        widget = slicer.app.layoutManager().sliceWidget(view_name)
        xy_to_ras = slicer.util.arrayFromVTKMatrix(widget.mrmlSliceNode().GetXYToRAS())
        start, end = (np.linalg.solve(xy_to_ras, [*ras, 1])[:2] for ras in (start_ras, end_ras))
        widget.sliceView().forceRender()  # Picking uses the last rendered positions.
        interactor = widget.sliceView().interactor()
        events = [("MouseMove", start - [1, 0]), ("MouseMove", start), ("LeftButtonPress", start)]
        events += [("MouseMove", pixel) for pixel in np.linspace(start, end, 4)]
        for event, (x, y) in [*events, ("LeftButtonRelease", end), ("Leave", (0, 0))]:
            interactor.SetEventInformation(round(x), round(y))
            interactor.InvokeEvent(event + "Event")
            slicer.app.processEvents()
        self.wait_until_idle()

    def load_corpus_scan(self, relative_path):
        """Load a real scan from the corpus that SPINELABELER_CORPUS names. Without a corpus, skip the test."""
        if not (corpus_directory := os.environ.get("SPINELABELER_CORPUS")):
            self.skipTest("needs real scans: set SPINELABELER_CORPUS")
        slicer.util.loadVolume(str(Path(corpus_directory) / relative_path), {"singleFile": True})
        self.wait_until_idle()

    def label_sample(self):
        self.click_button("sample")
        self.click_button("label")

    def export_result(self, path):
        self.queue_file_dialog_response(path)
        self.click_button("export")

    def queue_message_box_response(self, button):
        """Press the standard `button` of the next message box."""
        self._dialog_responses.append(lambda dialog: dialog.button(button).click())

    def queue_file_dialog_response(self, path):
        def respond(dialog):
            self.dialog_directory = Path(dialog.directory().absolutePath())
            dialog.findChild("QLineEdit", "fileNameEdit").text = str(path)
            qt.QTimer.singleShot(0, dialog.accept)  # It may open a message box, to which the timer must respond.

        self._dialog_responses.append(respond)

    def save_screenshots(self, name):
        """Save the window in each style, if `run.py` was given a directory for that."""
        if directory := os.environ["SPINELABELER_SCREENSHOTS"]:
            Path(directory).mkdir(parents=True, exist_ok=True)
            for suffix, style in STYLES.items():
                slicer.app.setStyle(style)
                slicer.app.setPalette(slicer.app.style().standardPalette())
                self.wait_until_idle()
                slicer.util.forceRenderAllViews()
                self.window.grab().save(str(Path(directory) / f"{name}-{suffix}.png"))

    def _respond_to_dialog(self):
        dialog = qt.QApplication.activeModalWidget()
        if dialog and (dialog.inherits("QMessageBox") or dialog.inherits("QFileDialog")):
            self.dialog_texts.append(dialog.text if dialog.inherits("QMessageBox") else dialog.windowTitle)
            if self._dialog_responses:
                self._dialog_responses.pop(0)(dialog)
            else:
                self._unexpected_dialogs.append(self.dialog_texts[-1])
                dialog.done(0)

    def _on_log_entry_added(self, level):
        if level >= ctk.ctkErrorLogLevel.Warning:
            log = slicer.app.errorLogModel()
            self._warnings.append(log.logEntryDescription(log.logEntryCount() - 1))


def get_rows(table):
    return [[table.item(row, column).text() for column in range(table.columnCount)] for row in range(table.rowCount)]


def _click_widget(widget, position):
    for event_type, buttons in (
        (qt.QEvent.MouseButtonPress, qt.Qt.LeftButton),
        (qt.QEvent.MouseButtonRelease, qt.Qt.NoButton),
    ):
        event = qt.QMouseEvent(event_type, qt.QPointF(position), qt.Qt.LeftButton, buttons, qt.Qt.NoModifier)
        qt.QApplication.sendEvent(widget, event)

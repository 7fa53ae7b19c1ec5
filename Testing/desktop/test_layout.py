"""The panel on a laptop's screen."""

import logging
from unittest import mock

import qt
import SimpleITK as sitk
import slicer
from desktop.driver import DesktopTestCase
from support.cohorts import map_in_current_process

from SpineLabelerLib import make_phantom
from SpineLabelerLib.cohort import batch


class LayoutTest(DesktopTestCase):
    def get_button_positions(self):
        buttons = slicer.util.findChildren(self.panel.widget, className="QToolButton")
        return {button.objectName: button.mapTo(self.window, qt.QPoint()) for button in buttons if button.visible}

    def get_scroll_area(self):
        return slicer.util.findChild(self.window, "ModulePanel").findChild("QScrollArea")

    def test_no_tab_needs_scrolling(self):
        self.label_sample()
        for name in ("levels", "measure", "more"):
            self.select_tab(name)
            self.assertEqual(self.get_scroll_area().verticalScrollBar().maximum, 0, name)

    def test_buttons_do_not_move_when_status_grows(self):
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L4")
        positions = self.get_button_positions()
        self.click_button("deletePoint")
        self.assertIn("undoButton", positions)
        self.assertEqual(self.get_button_positions(), positions)

    def test_buttons_do_not_move_during_task(self):
        self.label_sample()
        positions = self.get_button_positions()
        self.ui.segmentButton.click()
        slicer.app.processEvents()
        self.assert_fully_visible(self.ui.cancelButton)
        self.assertEqual(self.get_button_positions(), positions)

    def test_export_error_is_visible(self):
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L4")
        self.click_button("deletePoint")
        self.export_result(self.directory / "out_seg.nii.gz")
        self.save_screenshots("error")
        self.assert_fully_visible(self.ui.statusBrowser.viewport())
        self.assertRegex(self.status, r"^\s*Nothing was saved")

    def test_empty_panel_is_visible_after_closing_scene(self):
        self.label_sample()
        self.select_tab("measure")
        for module in ("Data", "SpineLabeler"):
            slicer.util.selectModule(module)
        slicer.mrmlScene.Clear()
        self.wait_until_idle()
        self.assert_fully_visible(self.ui.sampleButton)

    def test_cohort_review_needs_no_scrolling(self):
        (scan_directory := self.directory / "scans").mkdir()
        without_sacrum = make_phantom().volume.to_sitk()[:, :170]
        sitk.WriteImage(without_sacrum, str(scan_directory / "no-sacrum.nii.gz"))
        with mock.patch.object(batch, "map_in_processes", map_in_current_process):
            batch.BatchRun(source=scan_directory, output_directory=self.directory / "batch").run(
                lambda items, **_: items
            )
        self.select_tab("more")
        self.queue_file_dialog_response(self.directory / "batch")
        self.click_button("reviewCohort")
        self.save_screenshots("cohort")
        self.assertEqual(self.get_scroll_area().verticalScrollBar().maximum, 0)
        self.click_button("confirm")
        self.click_button("nextScan")
        self.assertIn("Still uncertain: 0", self.status)

    def test_table_scrolls_to_first_uncertain_level_of_whole_spine(self):
        self.load_corpus_scan("validation/ct/tcia/interobs05.nii.gz")
        self.click_button("label")
        self.save_screenshots("corpus-whole-spine")
        table = self.ui.levelTable
        item = table.findItems("?", qt.Qt.MatchEndsWith)[0]
        self.assertTrue(table.viewport().rect.contains(table.visualItemRect(item)))

    def test_warning_in_log_is_detected(self):
        logging.warning("SpineLabeler test warning")
        self.wait_until_idle()
        self.assertIn("SpineLabeler test warning", self._warnings.pop())

"""The steps of docs/tutorial.md, on the phantom. Their screenshots are the manual's images."""

import re
from pathlib import Path

import numpy as np
import qt
import slicer
import vtk
from desktop.driver import DesktopTestCase, get_rows

from SpineLabelerLib.mrml.results.files import read_result

L3_INDEX = 4


def get_slice_origin(view_name):
    view = slicer.app.layoutManager().sliceWidget(view_name).mrmlSliceNode()
    return slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, 3]


class TutorialTest(DesktopTestCase):
    def get_levels(self):
        return [self.spine.label(vertebra) for vertebra in self.spine.vertebrae]

    def test_label_button_labels_sample(self):
        self.save_screenshots("empty")
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L3")
        self.save_screenshots("panel")
        self.assertIn("Confident: T11 to S1", self.status)

    def test_disc_below_button_centers_axial_view_on_disc(self):
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L4")
        self.click_button("discBelow")
        self.save_screenshots("disc")
        disc = next(disc for disc in self.spine.discs if disc.name == "L4-L5")
        np.testing.assert_allclose(get_slice_origin("Red"), disc.ras, atol=0.01)

    def test_straightened_spine_is_not_selectable_and_leaves_no_node(self):
        self.label_sample()
        self.click_button("straighten")
        self.save_screenshots("straightened")
        self.assertEqual(self.ui.volumeSelector.nodeCount(), 1)
        self.click_button("straighten")
        self.assertEqual(slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLScalarVolumeNode"), 1)

    def test_count_renumbers_vertebrae(self):
        self.label_sample()
        self.activate_item(self.ui.variantComboBox, "Six lumbar (L6)")
        self.assertEqual([level.rstrip("?") for level in self.get_levels()[-2:]], ["L6", "S1"])

    def test_deleted_point_can_be_added_again(self):
        self.label_sample()
        levels, center = self.get_levels(), self.spine.vertebrae[L3_INDEX].ras
        self.click_cell(self.ui.levelTable, "L3")
        self.click_button("deletePoint")
        self.save_screenshots("uncertain")
        self.assertIn("Uncertain", self.status)
        self.click_button("addPoint")
        self.drag_in_view("Yellow", center, center)
        self.assertEqual(self.get_levels(), levels)

    def test_dragged_corner_gives_finding_in_levels_table(self):
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L3")
        self.select_tab("measure")
        self.click_cell(self.ui.measurementTable, "Anterior height")
        superior, *_, inferior = np.array(self.spine.vertebrae[L3_INDEX].corners)
        self.drag_in_view("Yellow", superior, superior + 0.4 * (inferior - superior))
        self.save_screenshots("measure")
        self.select_tab("levels")
        (finding,) = (finding for finding in self.spine.findings if finding.code == "height_loss")
        self.assertIn(["L3", finding.summary], get_rows(self.ui.levelTable))
        self.click_cell(self.ui.levelTable, finding.summary)
        self.save_screenshots("finding")
        self.assertEqual(self.panel.logic.get_selected_measurement(), finding.measurements[0])
        self.click_cell(self.ui.levelTable, finding.summary, on_check_box=True)
        self.assertEqual(self.spine.dismissed_findings, (finding,))

    def test_report_is_copied(self):
        self.label_sample()
        self.select_tab("measure")
        self.click_cell(self.ui.measurementTable, "Lumbar lordosis")
        self.click_button("copyReport")
        self.save_screenshots("lordosis")
        self.assertEqual(qt.QApplication.clipboard().text(), self.spine.report())

    def test_segments_are_renamed_by_shift(self):
        self.label_sample()
        self.click_button("segment")
        self.save_screenshots("bodies")
        segmentation = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode").GetSegmentation()
        segment = segmentation.GetSegment(segmentation.GetSegmentIdBySegmentName("L3"))
        self.click_button("shiftUp")
        self.assertEqual(segment.GetName(), "L2")

    def test_segmentation_is_renumbered(self):
        self.label_sample()
        self.export_result(path := self.directory / "mask.seg.nrrd")
        self.click_button("shiftUp")
        slicer.util.loadSegmentation(str(path))
        self.select_tab("more")
        self.click_button("renumber")
        self.save_screenshots("renumbered")
        self.assertIn("L3 to L2", self.status)

    def test_exported_result_can_be_opened_and_saved(self):
        self.label_sample()
        self.export_result(path := self.directory / "result.mrk.json")
        self.select_tab("more")
        self.queue_file_dialog_response(path)
        self.click_button("openResult")
        self.click_button("shiftUp")
        self.click_button("save")
        self.assertEqual(read_result(path).vertebrae[0].name, "T10")

    def test_reopened_scene_has_no_unsaved_changes(self):
        self.expected_log_fragments += ["invalid orientation preset name"]  # Slicer logs this for any tilted view.
        self.label_sample()
        self.click_cell(self.ui.levelTable, "L3")
        for node, name in ((self.panel.volume, "scan.nrrd"), (self.panel.result.node, "points.mrk.json")):
            slicer.util.saveNode(node, str(self.directory / name))
        slicer.util.saveScene(path := str(self.directory / "scene.mrml"))
        slicer.mrmlScene.Clear()
        slicer.util.loadScene(path)
        self.wait_until_idle()
        self.assertIn("Confident", self.status)
        modified_nodes = vtk.vtkCollection()
        for list_modified in (
            slicer.mrmlScene.GetModifiedSinceRead,
            slicer.mrmlScene.GetStorableNodesModifiedSinceRead,
        ):
            list_modified(modified_nodes)
            self.assertEqual([node.GetName() for node in modified_nodes], [])

    def test_console_examples_run(self):
        """The last example, which loops over the user's DICOM database, is omitted."""
        self.click_button("sample")
        page = (Path(__file__).parents[2] / "docs" / "slicer-console.md").read_text("utf-8")
        exec("".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[:-1]), {"slicer": slicer})
        self.wait_until_idle()
        self.assertIn("Confirmed", self.status)

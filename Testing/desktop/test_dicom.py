"""Series that Slicer's DICOM module has loaded, and single axial slices."""

import numpy as np
import pydicom
import slicer
from desktop.driver import DesktopTestCase
from DICOMLib import DICOMUtils
from support import dicom

from SpineLabelerLib import make_phantom, segment_bodies
from SpineLabelerLib.spine.anatomy import VERSE_CODES

CENTER_TOLERANCE_MM = 4.0


def get_segment_center(node, level):
    segmentation = node.GetSegmentation()
    (segment_id,) = (key for key in segmentation.GetSegmentIDs() if level in segmentation.GetSegment(key).GetName())
    return np.array(node.GetSegmentCenterRAS(segment_id))


def read_lateral_center(path, level):
    """Return the left coordinate of the centroid of a segment in a sagittal DICOM SEG, in mm."""
    dataset = pydicom.dcmread(path)
    (number,) = (item.SegmentNumber for item in dataset.SegmentSequence if level in item.SegmentLabel)
    groups = dataset.PerFrameFunctionalGroupsSequence
    positions = [float(group.PlanePositionSequence[0].ImagePositionPatient[0]) for group in groups]
    is_in_segment = [group.SegmentIdentificationSequence[0].ReferencedSegmentNumber == number for group in groups]
    return np.average(positions, weights=dataset.pixel_array.sum((1, 2)) * is_in_segment)


class DicomTest(DesktopTestCase):
    def setUp(self):
        super().setUp()
        self.database = self.enterContext(DICOMUtils.TemporaryDICOMDatabase(str(self.directory / "database")))
        self.phantom = make_phantom()

    def load_series(self, datasets):
        directory = dicom.write_series(self.directory / datasets[0].SeriesInstanceUID, datasets)
        return self.load_directory(directory, datasets[0].SeriesInstanceUID)

    def load_directory(self, directory, series_uid):
        DICOMUtils.importDicom(str(directory), self.database)
        node_ids = DICOMUtils.loadSeriesByUID([series_uid])
        self.wait_until_idle()
        return [slicer.mrmlScene.GetNodeByID(node_id) for node_id in node_ids]

    def export_and_load(self, suffix):
        (directory := self.directory / suffix).mkdir()
        self.export_result(path := directory / f"out{suffix}")
        self.assertIn("Saved", self.status)
        return self.load_directory(directory, pydicom.dcmread(path).SeriesInstanceUID)

    def test_series_of_one_exam_share_labels(self):
        self.load_series(dicom.build_datasets(self.phantom.volume, 2))
        self.click_button("label")
        result = self.panel.result
        (axial,) = self.load_series(dicom.build_datasets(dicom.resample_to_axial(self.phantom.volume), 3))
        self.ui.volumeSelector.setCurrentNode(axial)
        self.assertIs(self.panel.result, result)

    def test_other_patient_has_no_labels(self):
        self.load_series(dicom.build_datasets(self.phantom.volume, 2))
        self.click_button("label")
        self.load_series(dicom.build_datasets(make_phantom(1).volume, 2, patient="Other^Pat"))
        self.assertEqual(self.status, "Press Label.")

    def test_irregular_series_exports_segments_at_their_position(self):
        datasets = dicom.build_datasets(self.phantom.volume, 2)
        self.load_series([*datasets[:1], *datasets[3:]])
        self._warnings.clear()  # Slicer logs the irregular spacing, and invalid bounds while it builds the transform.
        self.assertTrue(self.panel.volume.GetParentTransformNode().IsA("vtkMRMLGridTransformNode"))
        self.click_button("label")
        self.click_button("segment")
        self.export_result(path := self.directory / "segments.seg.dcm")
        expected_mask = segment_bodies(self.phantom.volume).voxels == VERSE_CODES["L3"]
        expected_mask[1:3] = False
        expected_right_mm = self.phantom.volume.to_ras(np.argwhere(expected_mask).mean(0)[::-1])[0]
        self.assertAlmostEqual(-read_lateral_center(path, "L3"), expected_right_mm, delta=1.0)

    def test_exported_segmentation_loads_in_slicer(self):
        self.load_series(dicom.build_datasets(self.phantom.volume, 2))
        self.click_button("label")
        self.export_and_load(".seg.dcm")
        node = slicer.mrmlScene.GetFirstNodeByClass("vtkMRMLSegmentationNode")
        self.assertLess(
            np.linalg.norm(get_segment_center(node, "L3") - self.phantom.centres["L3"]), CENTER_TOLERANCE_MM
        )

    def test_exported_structured_report_loads_in_slicer(self):
        self.load_series(dicom.build_datasets(self.phantom.volume, 2))
        self.click_button("label")
        self.export_and_load(".sr.dcm")
        (node,) = (
            node for node in slicer.util.getNodesByClass("vtkMRMLMarkupsNode") if node.GetName().endswith(", L3")
        )
        center = np.array(node.GetNthControlPointPositionWorld(0))
        self.assertLess(np.linalg.norm(center - self.phantom.centres["L3"]), CENTER_TOLERANCE_MM)


class AxialSliceTest(DesktopTestCase):
    def test_single_axial_slice_gets_box(self):
        self.load_corpus_scan("validation/ct-axial/tcia/A027284_1.nii.gz")
        self.click_button("label")
        self.save_screenshots("corpus-axial-slice")
        self.assertEqual(slicer.mrmlScene.GetNumberOfNodesByClass("vtkMRMLMarkupsClosedCurveNode"), 1)

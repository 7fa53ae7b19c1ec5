"""The table of structures, and its effect on the mask formats."""

import re

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support import dicom
from support.corpus import REPOSITORY_ROOT

from SpineLabelerLib import InputError, OutputError, label_spine, read_scan, segment_discs
from SpineLabelerLib.writers.structures import STRUCTURE_NAMES


def test_manual_lists_every_structure():
    section = (REPOSITORY_ROOT / "docs" / "formats.md").read_text("utf-8").partition("### Structures")[2]
    assert set(re.findall(r"^\| `(\w+)`", section.partition("###")[0], re.MULTILINE)) == set(STRUCTURE_NAMES)


def test_nifti_holds_the_masks_of_segment_discs(spine, phantom, tmp_path):
    spine.save(tmp_path / "a_seg.nii.gz", scan=phantom.volume, structure="discs")
    assert np.array_equal(read_scan(tmp_path / "a_seg.nii.gz").voxels, segment_discs(phantom.volume, spine).voxels)


def test_slicer_segments_have_disc_names(spine, phantom, tmp_path):
    spine.save(tmp_path / "a.seg.nrrd", scan=phantom.volume, structure="discs")
    image = sitk.ReadImage(tmp_path / "a.seg.nrrd")
    names = [image.GetMetaData(f"Segment{index}_Name") for index in range(len(spine.discs))]
    assert names == [disc.name for disc in spine.discs]


def test_dicom_segment_describes_a_disc(phantom, tmp_path):
    spine = label_spine(dicom.write_series(tmp_path / "scan", dicom.build_datasets(phantom.volume)))
    spine.save(tmp_path / "a.seg.dcm", structure="discs")
    segment = pydicom.dcmread(tmp_path / "a.seg.dcm").SegmentSequence[-1]
    assert (segment.SegmentLabel, segment.SegmentDescription) == ("L5-S1", "Intervertebral disc")


def test_unknown_structure_is_refused(point_spine, tmp_path):
    with pytest.raises(InputError, match="'ribs'"):
        point_spine.save(tmp_path / "a.stl", structure="ribs")


@pytest.mark.parametrize("file_name", ["a.nii.gz", "a_discs.nii.gz", "a.csv"])
def test_structure_is_refused_for_format_without_masks(point_spine, small_volume, tmp_path, file_name):
    with pytest.raises(OutputError, match=r"_seg\.nii\.gz"):
        point_spine.save(tmp_path / file_name, scan=small_volume, structure="discs")

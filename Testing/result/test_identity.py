"""A result is applied only to its own scan, a copy of it, or another series of its exam."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support import dicom
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import (
    OutputError,
    Spine,
    SpineLabelerError,
    Volume,
    label_spine,
    read_scan,
    segment_bodies,
    segment_discs,
    slice_levels,
)
from SpineLabelerLib.result import identity
from SpineLabelerLib.result.identity import ScanMismatchError, bind_to_scan, is_result_of_scan, verify_scan

DICOM_SUFFIXES = [".sr.dcm", ".seg.dcm", ".dcm"]
IMAGE_SUFFIXES = ["_seg.nii.gz", ".seg.nrrd", "_discs.nii.gz", "_ctd.json", ".nrrd", ".png", ".measurements.png"]
OTHER_PATIENT = "Other^Olga"


def write_image(volume, path):
    sitk.WriteImage(volume.to_sitk(), path)
    return path


def reload_result(spine, directory):
    spine.save(directory / "spine.json")
    return Spine.load(directory / "spine.json")


def convert_to_format_1(spine):
    """Return `spine` without what format 1 lacks: the fingerprint and the shapes."""
    provenance = replace(spine.provenance, fingerprint="")
    return replace(spine, provenance=provenance, column=replace(spine.column, shapes=()))


def get_central_levels(rows):
    return [row.level for row in rows if row.central]


@pytest.fixture(scope="module")
def other_volume(phantom):
    """Another anatomy on the phantom's grid, whose bounds contain every vertebra of the phantom."""
    return Volume(np.roll(phantom.volume.voxels, 14, axis=1), phantom.volume.ijk_to_ras)


@pytest.fixture(scope="module")
def labeled_series(phantom, tmp_path_factory):
    return dicom.write_series(tmp_path_factory.mktemp("labeled"), dicom.build_datasets(phantom.volume))


@pytest.fixture(scope="module")
def same_study_series(phantom, tmp_path_factory):
    """Three axial slices, which show too little to compare the anatomy."""
    return dicom.write_series(
        tmp_path_factory.mktemp("axial"), dicom.build_datasets(dicom.resample_to_axial(phantom.volume, 3, -5), 2)
    )


@pytest.fixture(scope="module")
def other_patient_series(other_volume, tmp_path_factory):
    return dicom.write_series(
        tmp_path_factory.mktemp("other"), dicom.build_datasets(other_volume, patient=OTHER_PATIENT)
    )


@pytest.fixture(scope="module")
def dicom_result(labeled_series):
    return label_spine(labeled_series)


@pytest.fixture(scope="module")
def loaded_result(dicom_result, tmp_path_factory):
    return reload_result(dicom_result, tmp_path_factory.mktemp("result"))


@pytest.mark.parametrize("suffix", DICOM_SUFFIXES)
@pytest.mark.parametrize("result_fixture", ["spine", "dicom_result", "loaded_result"])
def test_dicom_output_is_refused_for_other_patient(request, result_fixture, other_patient_series, tmp_path, suffix):
    with pytest.raises(OutputError, match=r"another (scan|patient)"):
        request.getfixturevalue(result_fixture).save(tmp_path / f"spine{suffix}", scan=other_patient_series)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", DICOM_SUFFIXES)
@pytest.mark.parametrize("result_fixture", ["spine", "loaded_result"])
def test_dicom_output_is_written_for_labeled_scan(request, result_fixture, labeled_series, tmp_path, suffix):
    request.getfixturevalue(result_fixture).save(tmp_path / f"spine{suffix}", scan=labeled_series)
    assert pydicom.dcmread(tmp_path / f"spine{suffix}").PatientID == "PHANTOM^PAT"


@pytest.mark.parametrize("suffix", DICOM_SUFFIXES)
@pytest.mark.parametrize("result_fixture", ["dicom_result", "loaded_result"])
def test_dicom_output_is_written_for_same_study_series(request, result_fixture, phantom, tmp_path, suffix):
    series = dicom.write_series(
        tmp_path / "series", dicom.build_datasets(crop_volume(phantom.volume, slice(0, None, 2)), 2)
    )
    request.getfixturevalue(result_fixture).save(tmp_path / f"spine{suffix}", scan=series)
    assert "confident" in pydicom.dcmread(tmp_path / f"spine{suffix}").SeriesDescription


def test_dicom_output_is_refused_for_unverifiable_series(spine, same_study_series, tmp_path):
    with pytest.raises(OutputError, match="Neither"):
        spine.save(tmp_path / "spine.dcm", scan=same_study_series)


def test_loaded_result_is_accepted_for_anonymized_copy(loaded_result, phantom, tmp_path):
    series = dicom.write_series(tmp_path / "series", dicom.build_datasets(phantom.volume, patient="Anonymous^1"))
    loaded_result.save(tmp_path / "spine.sr.dcm", scan=series)
    assert pydicom.dcmread(tmp_path / "spine.sr.dcm").PatientName == "Anonymous^1"


def test_stored_result_holds_no_dicom_identifier(dicom_result, tmp_path):
    dicom_result.save(tmp_path / "spine.json")
    text, source = (tmp_path / "spine.json").read_text(), dicom_result.source
    assert [value for value in (source.patient, source.study, source.frame_of_reference) if value in text] == []


def test_study_without_uid_has_no_digest(phantom, tmp_path):
    images = dicom.build_datasets(phantom.volume.extract_slice(6), StudyInstanceUID="", FrameOfReferenceUID="")
    assert identity.compute_exam_digests(read_scan(dicom.write_series(tmp_path, images)).source) == ()


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_image_output_is_refused_for_other_scan(spine, other_volume, tmp_path, suffix):
    with pytest.raises(OutputError, match="another scan"):
        spine.save(tmp_path / f"spine{suffix}", scan=other_volume)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_image_output_is_written_for_nrrd_copy(spine, phantom, tmp_path, suffix):
    spine.save(tmp_path / f"spine{suffix}", scan=write_image(phantom.volume, tmp_path / "scan.nrrd"))
    assert (tmp_path / f"spine{suffix}").stat().st_size > 0


@pytest.mark.parametrize("suffix", ["_seg.nii.gz", "_ctd.json", ".png"])
def test_output_is_refused_after_scan_file_is_overwritten(phantom, other_volume, tmp_path, suffix):
    spine = label_spine(write_image(phantom.volume, tmp_path / "scan.nii"))
    write_image(other_volume, tmp_path / "scan.nii")
    with pytest.raises(OutputError, match="another scan"):
        spine.save(tmp_path / f"spine{suffix}")


@pytest.mark.parametrize("suffix", [".png", *DICOM_SUFFIXES])
def test_output_is_refused_after_dicom_pixels_are_overwritten(phantom, other_volume, tmp_path, suffix):
    spine = label_spine(dicom.write_series(tmp_path / "series", dicom.build_datasets(phantom.volume)))
    dicom.write_series(tmp_path / "series", dicom.build_datasets(other_volume))
    with pytest.raises(OutputError, match="another scan"):
        spine.save(tmp_path / f"spine{suffix}")


@pytest.mark.parametrize("function", [segment_bodies, segment_discs, lambda scan, spine: spine.with_shapes(scan)])
def test_segmentation_is_refused_for_other_scan(spine, other_volume, function):
    with pytest.raises(SpineLabelerError, match="another scan"):
        function(other_volume, spine)


def test_segmentation_of_nrrd_copy_is_identical(spine, phantom, tmp_path):
    masks = segment_bodies(write_image(phantom.volume, tmp_path / "scan.nrrd"), spine)
    assert np.array_equal(masks.voxels, segment_bodies(phantom.volume, spine).voxels)


def test_segmentation_is_refused_for_same_study_series_after_motion(dicom_result, phantom, tmp_path):
    series = dicom.write_series(tmp_path, dicom.build_datasets(dicom.translate_superiorly(phantom.volume, 37), 2))
    with pytest.raises(ScanMismatchError, match="moved"):
        segment_bodies(series, dicom_result)


COPIES = {
    "reversed slices": lambda volume: reorder_axes(volume, (0, 1, 2), (1, 0, 0)),
    "rounded origin": lambda volume: dicom.translate_superiorly(volume, 0.01),
    "rescaled intensities": lambda volume: Volume(volume.voxels * 0.37, volume.ijk_to_ras),
    "cropped": lambda volume: crop_volume(volume, j=slice(60, 240)),
    "resampled": dicom.resample_to_axial,
}


@pytest.mark.parametrize("create_copy", COPIES.values(), ids=COPIES)
def test_verify_scan_accepts_copy(spine, phantom, create_copy):
    assert verify_scan(spine, create_copy(phantom.volume)) is None


@pytest.mark.parametrize("offset_mm", [4, 37, 500])
def test_verify_scan_refuses_displaced_copy(spine, phantom, offset_mm):
    with pytest.raises(ScanMismatchError):
        verify_scan(spine, dicom.translate_superiorly(phantom.volume, offset_mm))


def test_verify_scan_requires_fingerprint_without_onnxruntime(spine, phantom, monkeypatch):
    monkeypatch.setattr(identity, "has_onnxruntime", lambda: False)
    verify_scan(spine, phantom.volume)
    with pytest.raises(ScanMismatchError):
        verify_scan(spine, COPIES["cropped"](phantom.volume))


def test_bind_to_scan_replaces_fingerprint(spine, other_volume):
    assert is_result_of_scan(bind_to_scan(spine, other_volume), other_volume)


def test_is_result_of_scan_rejects_processed_copy(spine, phantom):
    assert not is_result_of_scan(spine, COPIES["rescaled intensities"](phantom.volume))


def test_format_1_result_is_matched_by_anatomy(spine, phantom):
    assert is_result_of_scan(convert_to_format_1(spine), phantom.volume)


def test_format_1_result_is_refused_for_other_scan(spine, other_volume):
    with pytest.raises(ScanMismatchError):
        convert_to_format_1(spine).with_shapes(other_volume)


@pytest.mark.parametrize("convert", [lambda spine: spine, convert_to_format_1], ids=["format 2", "format 1"])
def test_result_is_refused_for_patient_with_nearly_same_centers(convert):
    """The two patients' centers are a median of 3 mm apart."""
    labeled, other = (
        get_corpus_path(f"train/mr-lumbar/sudirman/sudirman_{case}.nii.gz") for case in ("0094_t1", "0171_t2")
    )
    with pytest.raises(ScanMismatchError):
        verify_scan(convert(label_spine(labeled)), read_scan(other))


@pytest.mark.parametrize("result_fixture", ["dicom_result", "loaded_result"])
def test_slice_levels_accepts_same_study_series(request, result_fixture, same_study_series):
    assert "L3" in get_central_levels(slice_levels(request.getfixturevalue(result_fixture), same_study_series))


def test_slice_levels_refuses_loaded_result_for_other_patient(loaded_result, phantom, tmp_path):
    images = dicom.build_datasets(dicom.resample_to_axial(phantom.volume, 3, -5), patient=OTHER_PATIENT)
    with pytest.raises(SpineLabelerError, match="another scan"):
        slice_levels(loaded_result, dicom.write_series(tmp_path, images))


def test_slice_levels_refuses_other_scan_without_identifiers(spine, other_volume):
    with pytest.raises(ScanMismatchError):
        slice_levels(spine, dicom.resample_to_axial(other_volume))


def test_slice_levels_marks_unverifiable_series_uncertain(spine, same_study_series, caplog):
    assert "L3?" in get_central_levels(slice_levels(spine, same_study_series))
    assert caplog.messages == [identity.UNVERIFIED_WARNING]


def test_slice_levels_verifies_short_series_by_correlation(phantom, phantom_file):
    rows = slice_levels(label_spine(phantom_file), dicom.resample_to_axial(phantom.volume, 8, -20))
    assert "L3" in get_central_levels(rows)

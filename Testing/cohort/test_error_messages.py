"""The files of a batch directory disclose no absolute path and no name of a zip's member."""

import zipfile

import pytest
from support import dicom
from support.cohorts import get_result_path, read_summary

from SpineLabelerLib.cohort import worker

PATIENT_NAME = "DOE_JANE"


def find_files_containing(directory, text):
    return [path.name for path in directory.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("member_format", ["dicom", "nifti"])
def test_omits_name_of_truncated_zip_member(
    run_batch, confident_volume, sample_paths, scan_directory, output_directory, tmp_path, member_format
):
    if member_format == "dicom":
        (member_path,) = dicom.write_series(tmp_path / "series", dicom.build_datasets(confident_volume)).iterdir()
    else:
        member_path = sample_paths["lumbar"]
    with zipfile.ZipFile(scan_directory / "sub-001.zip", "w") as archive:
        archive.writestr(PATIENT_NAME + member_path.suffix, member_path.read_bytes()[:50_000])
    run_batch(code=1)
    assert "truncated" in read_summary(output_directory)["sub-001.zip"]["message"]
    assert find_files_containing(output_directory, PATIENT_NAME) == []


def test_omits_path_of_truncated_scan(run_batch, copy_sample, output_directory, tmp_path):
    scan_path = copy_sample("lumbar", "a.nii")
    scan_path.write_bytes(scan_path.read_bytes()[:5000])
    run_batch(code=1)
    assert "truncated" in read_summary(output_directory)["a.nii"]["message"]
    assert find_files_containing(output_directory, str(tmp_path)) == []


def test_omits_path_from_output_error(run_batch, confident_volume, scan_directory, output_directory, tmp_path):
    dicom.write_series(scan_directory / "study", dicom.build_datasets(confident_volume))
    (list_path := scan_directory / "list.csv").write_text("path\nstudy\n")
    run_batch("--write", ".slices.csv", source=list_path, code=1)
    assert "runs along the spine" in read_summary(output_directory)["study"]["message"]
    assert find_files_containing(output_directory, str(tmp_path)) == []


def test_names_corrupt_review_by_relative_path(run_batch, copy_sample, output_directory, tmp_path):
    copy_sample("lumbar", "a.nii")
    run_batch()
    review_name = f"reviews/{get_result_path(output_directory, 'a.nii').name}"
    (output_directory / "reviews").mkdir()
    (output_directory / review_name).write_text("{")
    run_batch(code=1)
    assert read_summary(output_directory)["a.nii"]["message"].startswith(review_name)
    assert find_files_containing(output_directory, str(tmp_path)) == []


def test_omits_text_of_unexpected_exception(run_batch, copy_sample, output_directory, monkeypatch):
    def raise_foreign_error(_scan):
        raise KeyError(PATIENT_NAME)

    copy_sample("lumbar", "a.nii")
    monkeypatch.setattr(worker, "read_listed_scan", raise_foreign_error)
    run_batch(code=1)
    assert "KeyError" in read_summary(output_directory)["a.nii"]["message"]
    assert find_files_containing(output_directory, PATIENT_NAME) == []

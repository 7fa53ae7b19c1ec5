"""A rerun reuses a result only for the same scan and model."""

import os
import shutil

import pydicom
import pytest
from support import dicom
from support.cohorts import read_summary, read_table, save_volume
from support.scans import crop_volume

from SpineLabelerLib import Volume
from SpineLabelerLib.cohort import worker
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY


def read_status(batch_path, scan_name="a.nii"):
    return read_summary(batch_path)[scan_name]["status"]


def test_rerun_retries_only_failed_scans(
    run_batch, call_counts, copy_sample, scan_directory, output_directory, confident_volume
):
    copy_sample("lumbar", "a.nii")
    dicom.write_series(scan_directory / "study", dicom.build_datasets(confident_volume))
    (scan_directory / "late.nii").touch()
    run_batch(code=1)
    copy_sample("lumbar", "late.nii")
    run_batch()
    assert call_counts == {"read": 1, "label": 1}
    run_batch()
    assert not call_counts
    assert {row["status"] for row in read_summary(output_directory).values()} == {"confident"}


def test_rerun_detects_changed_detached_data_file(run_batch, scan_directory, output_directory, confident_volume):
    save_volume(confident_volume, scan_directory / "a.mhd")
    run_batch()
    (scan_directory / "a.raw").write_bytes(bytes(confident_volume.voxels.nbytes))
    run_batch()
    assert read_status(output_directory, "a.mhd") == "no-spine"
    assert read_table(output_directory / "passed-over.csv") == []


def test_rerun_reads_touched_scan_once_without_labeling(run_batch, call_counts, copy_sample):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch()
    scan_path.touch()
    run_batch()
    assert call_counts == {"read": 1}
    run_batch()
    assert not call_counts


def test_rerun_labels_other_cohort_with_same_file_names(run_batch, copy_sample, scan_directory, output_directory):
    copy_sample("lumbar", "site-1/a.nii")
    copy_sample("upper", "site-2/a.nii")
    run_batch(source=scan_directory / "site-1")
    run_batch(source=scan_directory / "site-2")
    assert read_status(output_directory) == "uncertain"


def test_interrupted_run_leaves_no_row_of_replaced_scan(run_batch, copy_sample, output_directory, monkeypatch):
    def raise_interrupt(_scan):
        raise KeyboardInterrupt

    copy_sample("lumbar", "a.nii")
    run_batch()
    copy_sample("upper", "a.nii")
    monkeypatch.setattr(worker, "read_listed_scan", raise_interrupt)
    run_batch(code=130)
    assert read_status(output_directory) == "waiting"
    assert read_summary(output_directory)["a.nii"]["result"] == ""
    assert read_table(output_directory / "levels.csv") == []


def test_rerun_detects_changed_voxels_with_same_size_and_mtime(
    run_batch, copy_sample, output_directory, confident_volume
):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch()
    original_stat = scan_path.stat()
    save_volume(Volume(confident_volume.voxels * 0, confident_volume.ijk_to_ras), scan_path)
    os.utime(scan_path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert scan_path.stat().st_size == original_stat.st_size
    run_batch()
    assert read_status(output_directory) == "no-spine"


@pytest.mark.parametrize("listed_path", [None, "study", "study/IM0000.dcm"], ids=["searched", "directory", "file"])
def test_rerun_detects_dicom_file_rewritten_in_place(run_batch, call_counts, scan_directory, phantom, listed_path):
    study_directory = dicom.write_series(
        scan_directory / "study", dicom.build_datasets(crop_volume(phantom.volume, k=slice(6, 9)))
    )
    source = scan_directory
    if listed_path:
        (source := scan_directory / "list.csv").write_text(f"path\n{listed_path}\n")
    run_batch(source=source)
    dataset = pydicom.dcmread(study_directory / "IM0002.dcm")
    dicom.set_pixels(dataset, dataset.pixel_array // 2)
    dataset.save_as(study_directory / "IM0002.dcm")
    run_batch(source=source)
    assert call_counts["label"] == 1


def test_rerun_identifies_model_by_content(run_batch, call_counts, copy_sample, tmp_path):
    copy_sample("lumbar", "a.nii")
    original_model, copied_model, changed_model = (tmp_path / name for name in ("1/model", "copy", "2/model"))
    for model in (original_model, copied_model, changed_model):
        shutil.copytree(BUNDLED_MODEL_DIRECTORY, model, copy_function=os.symlink)
    (changed_model / "model.json").unlink()
    (changed_model / "model.json").write_text(
        (BUNDLED_MODEL_DIRECTORY / "model.json").read_text().replace("0.9", "0.8")
    )
    run_batch("--model", original_model)
    run_batch("--model", copied_model)
    assert not call_counts
    assert "another detector or model" in run_batch("--model", changed_model, code=1)
    assert "another detector or model" in run_batch(code=1)


@pytest.mark.parametrize("use_list", [False, True])
def test_header_reads_are_linear_in_studies_of_one_directory(
    run_batch, call_counts, scan_directory, output_directory, confident_volume, use_list
):
    def count_header_reads(study_count):
        patients = [f"Doe^{study_count}x{index}" for index in range(study_count)]
        studies = [dicom.build_datasets(confident_volume, patient=patient) for patient in patients]
        source = dicom.write_series(scan_directory / str(study_count), *studies)
        if use_list:
            rows = "".join(f"{study_count},{study[0].StudyInstanceUID}\n" for study in studies)
            (source := scan_directory / "list.csv").write_text("path,series\n" + rows)
        run_batch("--write", ".dcm", "--write", ".slices.csv", source=source, code=1)
        for row in read_summary(output_directory).values():
            assert row["output.dcm"]
            assert "runs along the spine" in row["message"]
        assert call_counts["label"] == study_count
        return call_counts["dcmread"]

    assert count_header_reads(4) == 2 * count_header_reads(2)

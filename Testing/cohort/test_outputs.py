"""`batch --write`."""

import errno
import json
import logging
from dataclasses import replace
from pathlib import Path

import pytest
from support import dicom
from support.cohorts import get_result_path, load_result, read_summary, read_table
from support.scans import reorder_axes

from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, create_correction_action
from SpineLabelerLib.result.corrections import shift_levels
from SpineLabelerLib.writers.formats import FORMATS, OutputFormat


def shift_stored_result(batch_path, scan_name):
    key = get_result_path(batch_path, scan_name).stem
    apply_review_action(
        BatchDirectory.open(batch_path), key, create_correction_action(lambda spine: shift_levels(spine, -1))
    )


def call_after_writer(monkeypatch, callback):
    """Call `callback` with the format's suffix each time a writer has written its file."""
    get_writer = OutputFormat.load_writer

    def get_wrapped_writer(output_format):
        def write_file(context, path):
            get_writer(output_format)(context, path)
            callback(output_format.suffix)

        return write_file

    monkeypatch.setattr(OutputFormat, "load_writer", get_wrapped_writer)


def read_verse_codes(path):
    return [point["label"] for point in json.loads(path.read_bytes())[1:]]


def test_writes_every_format_once(run_batch, call_counts, phantom, scan_directory, output_directory):
    dicom.write_series(
        scan_directory / "study", dicom.build_datasets(reorder_axes(phantom.volume, (1, 0, 2), (True, False, False)))
    )
    suffixes = [output_format.suffix for output_format in FORMATS]
    run_batch(*(f"--write={suffix}" for suffix in suffixes))
    row = read_summary(output_directory)["study"]
    assert [suffix for suffix in suffixes if not (output_directory / row[f"output{suffix}"]).is_file()] == []
    run_batch()
    assert not call_counts
    assert read_summary(output_directory)["study"] == row


def test_writes_and_remembers_each_structure(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch("--write", ".seg.nrrd", "--structure", "bodies", "--structure", "discs")
    copy_sample("lumbar", "b.nii")
    run_batch()
    row = read_summary(output_directory)["b.nii"]
    assert b"_Name:=L5\n" in (output_directory / row["output.seg.nrrd"]).read_bytes()
    assert b"_Name:=L5-S1\n" in (output_directory / row["output_discs.seg.nrrd"]).read_bytes()


def test_rejects_structure_without_mask_format(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch("--write", ".csv", "--structure", "discs", code=1)
    assert not output_directory.exists()


def test_omits_format_without_uncertainty_for_uncertain_scan(run_batch, call_counts, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch("--write", "ctd.json", "--write", ".csv")
    row = read_summary(output_directory)["a.nii"]
    assert row["output_ctd.json"] == ""
    assert list((output_directory / "outputs").iterdir()) == [output_directory / row["output.csv"]]
    run_batch()
    assert not call_counts


def test_writes_omitted_format_after_confirmation(run_batch, call_counts, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch("--write", "ctd.json", "--write", ".csv")
    load_result(output_directory, "a.nii").confirm().save(get_result_path(output_directory, "a.nii"), overwrite=True)
    run_batch()
    row = read_summary(output_directory)["a.nii"]
    assert call_counts == {"read": 1}
    assert read_verse_codes(output_directory / row["output_ctd.json"])
    assert "?" not in (output_directory / row["output.csv"]).read_text()


def test_removes_output_on_correction_and_writes_it_again(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch("--write", "_ctd.json")
    path = output_directory / read_summary(output_directory)["a.nii"]["output_ctd.json"]
    first_code = read_verse_codes(path)[0]
    shift_stored_result(output_directory, "a.nii")
    assert not path.exists()
    run_batch()
    assert read_verse_codes(path)[0] == first_code - 1


def test_keeps_edited_output_while_levels_are_unchanged(run_batch, copy_sample, output_directory):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch("--write", ".csv")
    (path := output_directory / read_summary(output_directory)["a.nii"]["output.csv"]).write_text("edited")
    scan_path.touch()
    run_batch("--write", ".mrk.json")
    assert path.read_text() == "edited"


def test_archives_edited_output_on_correction(run_batch, copy_sample, output_directory):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch("--write", ".csv")
    (path := output_directory / read_summary(output_directory)["a.nii"]["output.csv"]).write_text("edited")
    scan_path.touch()
    run_batch("--write", ".mrk.json")
    shift_stored_result(output_directory, "a.nii")
    run_batch()
    (archived_path,) = output_directory.glob("set-aside/*/*.csv")
    assert archived_path.read_text() == "edited"
    assert path.read_text() != "edited"
    assert archived_path.relative_to(output_directory).as_posix() in read_summary(output_directory)["a.nii"]["message"]


def test_fails_run_but_keeps_result_if_requested_output_fails(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    for _ in range(2):
        assert "could not be written: 1" in run_batch("--write", ".dcm", code=1)
    row = read_summary(output_directory)["a.nii"]
    assert row["status"] == "confident"
    assert "DICOM" in row["message"]


def test_unsupported_format_does_not_fail_later_runs(run_batch, call_counts, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch("--write", ".seg.dcm", code=1)
    run_batch()
    assert not call_counts
    assert "DICOM" in read_summary(output_directory)["a.nii"]["message"]


def test_retries_output_after_disk_error(run_batch, copy_sample, output_directory, monkeypatch):
    def raise_disk_full(_suffix):
        raise OSError(errno.ENOSPC, "No space left on device")

    copy_sample("lumbar", "a.nii")
    with monkeypatch.context() as patch:
        call_after_writer(patch, raise_disk_full)
        run_batch("--write", ".csv", code=1)
        run_batch(code=1)
    assert str(output_directory) not in read_summary(output_directory)["a.nii"]["message"]
    run_batch()
    assert (output_directory / read_summary(output_directory)["a.nii"]["output.csv"]).is_file()


def test_keeps_each_writer_warning_in_row(run_batch, copy_sample, output_directory, monkeypatch):
    copy_sample("lumbar", "a.nii")
    call_after_writer(monkeypatch, logging.getLogger("SpineLabelerLib.writers.masks").warning)
    run_batch("--write", ".csv")
    run_batch("--write", ".txt")
    assert read_summary(output_directory)["a.nii"]["message"] == ".csv .txt"


def test_reports_vertebra_without_mask(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch()
    spine = load_result(output_directory, "a.nii")
    centers = spine.column.ras.copy()
    centers[spine.column.find_body_index(spine.vertebrae[0].ras), 1] += (
        90  # anterior to the spine, where there is no body
    )
    column = replace(spine.column, ras=centers, shapes=())
    spine.renumber(column, {}, None).confirm().save(get_result_path(output_directory, "a.nii"), overwrite=True)
    run_batch("--write", "_seg.nii.gz")
    assert f"No mask for {spine.vertebrae[0].name}" in read_summary(output_directory)["a.nii"]["message"]


@pytest.mark.parametrize("interrupted_suffix", [".csv", ".txt"])
def test_output_of_interrupted_run_is_not_reported_as_edited(
    run_batch, copy_sample, output_directory, monkeypatch, interrupted_suffix
):
    replace_file = Path.replace

    def replace_and_interrupt(path, target):
        replace_file(path, target)
        if target.parent.name == "outputs" and target.suffix == interrupted_suffix:
            raise KeyboardInterrupt

    copy_sample("lumbar", "a.nii")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_interrupt)
        run_batch("--write", ".csv", "--write", ".txt", code=130)
    run_batch()
    assert read_summary(output_directory)["a.nii"]["message"] == ""
    assert sorted(path.suffix for path in (output_directory / "outputs").iterdir()) == [".csv", ".txt"]


def test_removes_output_written_during_correction(run_batch, copy_sample, output_directory, monkeypatch):
    copy_sample("lumbar", "a.nii")
    run_batch()
    call_after_writer(monkeypatch, lambda _suffix: shift_stored_result(output_directory, "a.nii"))
    run_batch("--write", ".csv")
    assert list((output_directory / "outputs").iterdir()) == []


@pytest.mark.parametrize("change", ["removed", "truncated"])
def test_lists_remaining_output_of_unavailable_scan(run_batch, copy_sample, output_directory, change):
    copy_sample("upper", "b.nii")
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch("--write", ".csv")
    output_name = read_summary(output_directory)["a.nii"]["output.csv"]
    if change == "removed":
        scan_path.unlink()
    else:
        scan_path.write_bytes(b"")
    run_batch(code=int(change == "truncated"))
    assert [row["name"] for row in read_table(output_directory / "passed-over.csv")] == [output_name]

"""`batch-format-1` holds the text files of a batch that release 0.1.0 ran on the phantom, with corrections."""

import json
import shutil
from pathlib import Path

import pytest
from support import dicom
from support.cohorts import get_result_path, load_result, read_summary, read_table, save_volume
from support.scans import crop_volume
from support.spines import get_centers, get_levels

from SpineLabelerLib import Spine, Volume
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY

FIXTURE_DIRECTORY = Path(__file__).with_name("batch-format-1")
PINNED_SCAN = "'=pinned.nii.gz"
REVIEWED_LEVELS = {PINNED_SCAN: "T10 to S1", "confirmed.nrrd": "T10 to L2", "study": "T12 to S1"}


@pytest.fixture(autouse=True)
def copy_fixture(output_directory):
    shutil.copytree(FIXTURE_DIRECTORY, output_directory)


def get_review_values(spine):
    centers = {level: list(center) for level, center in get_centers(spine).items()}
    return centers, spine.pins, spine.chosen_variant, spine.status, spine.confirmed, spine.corrected


def assert_migrated(batch_path, scan_name):
    """Check that the scan's review is unchanged, and that its result now has measurements."""
    original = Spine.load(FIXTURE_DIRECTORY / read_summary(batch_path)[scan_name]["result"])
    assert get_review_values(load_result(batch_path, scan_name)) == get_review_values(original)
    heights = [row["middle_height"] for row in read_table(batch_path / "levels.csv") if row["scan"] == scan_name]
    assert sum(map(bool, heights)) >= 3


def test_opens_without_scans(output_directory):
    write_tables(BatchDirectory.open(output_directory))
    rows = read_summary(output_directory)
    assert {name: row["levels"] for name, row in rows.items() if row["decided"] == "TRUE"} == REVIEWED_LEVELS
    assert rows["plain.nii.gz"]["levels"] == "T11 to S1"
    assert rows["empty.nii.gz"]["status"] == "error"
    assert rows["empty.nii.gz"]["message"] == "the file is empty (0 bytes)."
    assert json.loads((output_directory / "batch.json").read_bytes())["version"] == 3


def test_opens_without_changing_results(output_directory):
    write_tables(BatchDirectory.open(output_directory))
    for scan_name in (*REVIEWED_LEVELS, "plain.nii.gz"):
        path = get_result_path(output_directory, scan_name)
        assert path.read_bytes() == (FIXTURE_DIRECTORY / "results" / path.name).read_bytes()


def test_opens_without_summary(output_directory):
    (output_directory / "summary.csv").unlink()
    assert len(write_tables(BatchDirectory.open(output_directory))) == 4


def test_rerun_keeps_corrections_and_labels_other_scans(
    run_batch, call_counts, phantom, scan_directory, output_directory
):
    for name in ("plain.nii.gz", "=pinned.nii.gz"):
        save_volume(phantom.volume, scan_directory / name)
    save_volume(crop_volume(phantom.volume, j=slice(0, 170)), scan_directory / "confirmed.nrrd")
    dicom.write_series(scan_directory / "study", dicom.build_datasets(phantom.volume))
    run_batch()
    for scan_name in REVIEWED_LEVELS:
        assert_migrated(output_directory, scan_name)
        assert (output_directory / read_summary(output_directory)[scan_name]["picture"]).is_file()
    assert "L6" in get_levels(load_result(output_directory, "study"))
    assert load_result(output_directory, "plain.nii.gz").provenance.fingerprint
    assert len(list((output_directory / "results").iterdir())) == 4
    assert not (output_directory / "set-aside").exists()
    run_batch()
    assert not call_counts


@pytest.mark.parametrize("offset_mm", [3, 8])
def test_rerun_archives_correction_of_other_scan(run_batch, phantom, scan_directory, output_directory, offset_mm):
    other_volume = Volume(phantom.volume.voxels, phantom.volume.ijk_to_ras)
    other_volume.ijk_to_ras[1, 3] += offset_mm
    save_volume(other_volume, scan_directory / "=pinned.nii.gz")
    run_batch()
    assert not load_result(output_directory, PINNED_SCAN).corrected
    assert "set-aside/" in read_summary(output_directory)[PINNED_SCAN]["message"]
    save_volume(phantom.volume, scan_directory / "=pinned.nii.gz")
    run_batch()
    assert_migrated(output_directory, PINNED_SCAN)


def test_rerun_reports_correction_of_renamed_scan(run_batch, phantom, scan_directory, output_directory):
    save_volume(phantom.volume, scan_directory / "renamed.nii.gz")
    run_batch()
    assert not load_result(output_directory, "renamed.nii.gz").corrected
    assert "results/pinned-249140fcb5.json" in read_summary(output_directory)["renamed.nii.gz"]["message"]


def test_rerun_migrates_correction_moved_to_renamed_scan(run_batch, phantom, scan_directory, output_directory):
    save_volume(phantom.volume, scan_directory / "renamed.nii.gz")
    run_batch()
    (output_directory / "results/pinned-249140fcb5.json").replace(get_result_path(output_directory, "renamed.nii.gz"))
    run_batch()
    row = read_summary(output_directory)["renamed.nii.gz"]
    assert (row["levels"], row["decided"]) == (REVIEWED_LEVELS[PINNED_SCAN], "TRUE")
    assert "results/" not in row["message"]


def test_rerun_archives_version_1_result_copied_over_other_scan(run_batch, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch()
    shutil.copy(FIXTURE_DIRECTORY / "results/pinned-249140fcb5.json", get_result_path(output_directory, "a.nii"))
    run_batch()
    assert not load_result(output_directory, "a.nii").corrected
    assert "set-aside/" in read_summary(output_directory)["a.nii"]["message"]


def test_rerun_accepts_model_recorded_by_name(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    settings_text = (FIXTURE_DIRECTORY / "batch.json").read_text()
    (output_directory / "batch.json").write_text(settings_text.replace("null", f'"{BUNDLED_MODEL_DIRECTORY.name}"'))
    assert "another detector or model" in run_batch(code=1)
    run_batch("--model", BUNDLED_MODEL_DIRECTORY)


def test_rejects_newer_version_without_changes(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    (output_directory / "batch.json").write_text('{"format": "spinelabeler-batch", "version": 4}')
    assert "upgrade SpineLabeler" in run_batch(code=1)
    assert (output_directory / "summary.csv").read_bytes() == (FIXTURE_DIRECTORY / "summary.csv").read_bytes()

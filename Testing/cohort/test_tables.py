"""`summary.csv`, `levels.csv` and the row cache."""

import numpy as np
import pytest
from support import dicom
from support.cohorts import get_result_path, load_result, read_summary, read_table, save_volume
from support.scans import reorder_axes
from support.spines import get_centers, get_levels

from SpineLabelerLib import Volume
from SpineLabelerLib.cohort.reports import rows as rows_module
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory


@pytest.fixture
def listed_batch(run_batch, copy_sample, scan_directory, output_directory):
    """The batch directory of a list with user columns. Scan 007 is uncertain, and 008 is confident."""
    copy_sample("lumbar", "a.nii")
    copy_sample("upper", "b.nii")
    list_path = scan_directory / "list.csv"
    list_path.write_text("id,path,t_score,status,memo\n007,b.nii,-2.5,ill,=1+1\n008,a.nii,,well,\n")
    run_batch(source=list_path)
    return output_directory


def read_level_rows(batch_path, scan_id):
    return [row for row in read_table(batch_path / "levels.csv") if row["id"] == scan_id]


@pytest.mark.parametrize("table_name", ["summary.csv", "levels.csv"])
def test_repeats_user_columns(listed_batch, table_name):
    user_cells = {"id": "007", "path": "b.nii", "t_score": "-2.5", "list_status": "ill", "memo": "'=1+1"}
    expected_cells = user_cells | {"scan": "b.nii", "status": "uncertain"}
    assert expected_cells.items() <= read_table(listed_batch / table_name)[0].items()


def test_keeps_version_1_summary_columns_first(listed_batch):
    expected_columns = ["scan", "status", "levels", "vertebrae", "confidence", "message", "result", "picture"]
    assert list(read_summary(listed_batch)["a.nii"])[:8] == expected_columns


def test_lists_vertebrae_and_discs_of_confident_scan(listed_batch):
    rows = read_level_rows(listed_batch, "008")
    assert [row["level"] for row in rows[-3:]] == ["L5", "L5-S1", "S1"]
    assert [row["level"] for row in rows if row["kind"] == "vertebra"] == get_levels(load_result(listed_batch, "a.nii"))
    assert {(row["certain"], row["decided"], row["reasons"]) for row in rows} == {("TRUE", "FALSE", "")}
    assert rows[0]["counted_from"] == "sacrum"


def test_marks_every_level_of_uncertain_scan(listed_batch):
    rows = read_level_rows(listed_batch, "007")
    assert rows[0]["counted_from"] == ""
    assert {(row["level"][-1], row["certain"]) for row in rows} == {("?", "FALSE")}
    assert all(row["reasons"] for row in rows)


def test_reports_slice_through_true_center(run_batch, phantom, scan_directory, output_directory):
    axial_volume = reorder_axes(phantom.volume, (1, 0, 2), (True, False, False))
    datasets = dicom.build_datasets(axial_volume)
    for dataset in datasets:
        dataset.InstanceNumber += 100
    dicom.write_series(scan_directory / "study", datasets)
    save_volume(axial_volume, scan_directory / "scan.nii")
    run_batch()
    l3_rows = {row["scan"]: row for row in read_table(output_directory / "levels.csv") if row["level"] == "L3"}
    assert len(l3_rows) == 2
    for scan_name, row in l3_rows.items():
        ras = [float(row[axis]) for axis in "ras"]
        assert ras == pytest.approx(get_centers(load_result(output_directory, scan_name))["L3"], abs=0.01)
        assert np.linalg.norm(np.subtract(ras, phantom.centres["L3"])) < 4
        k = round(axial_volume.to_ijk(ras)[2])
        expected = (k + 101, datasets[k].SOPInstanceUID) if scan_name == "study" else (k, "")
        assert (int(row["slice"]), row["instance_uid"]) == expected


def test_reports_same_slice_as_slice_table_for_rotated_header(run_batch, ct, scan_directory, output_directory):
    rotation = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]])  # 90 degrees about R
    save_volume(Volume(ct.voxels, rotation @ ct.ijk_to_ras), scan_directory / "scan.nii")
    run_batch("--write", ".slices.csv")
    slice_rows = read_table(output_directory / read_summary(output_directory)["scan.nii"]["output.slices.csv"])
    (expected_row,) = (row for row in slice_rows if row["level"] == "L3?" and row["central"].lower() == "true")
    (level_row,) = (row for row in read_table(output_directory / "levels.csv") if row["level"] == "L3?")
    assert level_row["slice"] == expected_row["slice"]


def test_omits_result_of_other_scan(listed_batch):
    load_result(listed_batch, "b.nii").save(get_result_path(listed_batch, "a.nii"), overwrite=True)
    write_tables(BatchDirectory.open(listed_batch))
    assert read_summary(listed_batch)["a.nii"]["status"] == "error"
    assert read_level_rows(listed_batch, "008") == []


def test_rebuilds_only_rows_of_changed_results(run_batch, copy_sample, output_directory, monkeypatch):
    monkeypatch.setattr(rows_module, "MIN_UNSAVED_ROW_COUNT", 1)
    for name in ("a.nii", "b.nii"):
        copy_sample("lumbar", name)
    run_batch()
    expected_content = (output_directory / "levels.csv").read_bytes()
    get_result_path(output_directory, "b.nii").touch()
    rebuilt_scans, build_original_row = [], rows_module.build_summary_row

    def record_call(entry, state):
        rebuilt_scans.append(entry.scan)
        return build_original_row(entry, state)

    monkeypatch.setattr(rows_module, "build_summary_row", record_call)
    write_tables(BatchDirectory.open(output_directory))
    assert rebuilt_scans == ["b.nii"]
    assert (output_directory / "levels.csv").read_bytes() == expected_content


def test_summary_states_findings_and_limits_of_report(listed_batch):
    scan_name, row = next(iter(read_summary(listed_batch).items()))
    spine = load_result(listed_batch, scan_name)
    assert row["findings"] == " ".join(finding.text for finding in spine.findings)
    assert row["limits"] == spine.report().split("Limits: ")[1]

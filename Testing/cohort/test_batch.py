"""`spinelabeler batch` as a whole, with real worker processes where they matter."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from distributed import LocalCluster
from support.cohorts import MARKUP_NAME, load_result, read_summary, read_table, wait_for_condition
from support.corpus import REPOSITORY_ROOT

from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory

COMMAND = [sys.executable, "-m", "SpineLabelerLib"]


@pytest.fixture
def mixed_cohort(copy_sample, scan_directory, sample_paths):
    """Three confident scans with names that need escaping, one uncertain scan and one truncated file."""
    for name in ("=1+1.nii", MARKUP_NAME, "more/=1+1.nii"):
        copy_sample("lumbar", name)
    copy_sample("upper", "upper.nii")
    (scan_directory / "cut.nii").write_bytes(sample_paths["upper"].read_bytes()[:90_000])
    return scan_directory


def test_writes_result_and_row_for_each_scan(run_command, mixed_cohort):
    batch_path = mixed_cohort / "out"
    exit_code, stdout, _ = run_command("batch", mixed_cohort, "-o", batch_path, "--jobs", 1)
    rows = read_summary(batch_path)
    assert exit_code == 1
    assert "5 scans: 3 confident" in stdout
    assert {name: row["status"] for name, row in rows.items()} == {
        "'=1+1.nii": "confident",
        MARKUP_NAME: "confident",
        "more/=1+1.nii": "confident",
        "upper.nii": "uncertain",
        "cut.nii": "error",
    }
    assert "truncated" in rows["cut.nii"]["message"]
    assert rows["upper.nii"]["levels"].endswith("?")
    assert load_result(batch_path, MARKUP_NAME).status == "confident"
    assert (batch_path / rows[MARKUP_NAME]["picture"]).is_file()


def test_writes_offline_gallery_with_escaped_names_and_uncertain_scans_first(run_batch, mixed_cohort, output_directory):
    run_batch(code=1)
    page = (output_directory / "index.html").read_text()
    assert MARKUP_NAME not in page
    assert "&lt;img src=x" in page
    assert "http" not in page.replace("http-equiv", "")
    assert page.index("upper.nii") < page.index("cut.nii") < page.index("=1+1")


def test_rejects_other_detector(run_batch, copy_sample):
    copy_sample("lumbar", "a.nii")
    run_batch()
    assert "another detector" in run_batch("--detector", "dpm", code=1)


def test_rejects_scan_directory_as_output_directory(run_command, copy_sample, scan_directory):
    copy_sample("lumbar", "a.nii")
    assert "other files" in run_command("batch", scan_directory, "-o", scan_directory)[2]


@pytest.mark.parametrize("list_name", ["summary.csv", "levels.csv", "link.csv"])
def test_rejects_own_table_as_input_list(run_batch, copy_sample, output_directory, list_name):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch()
    (output_directory / "link.csv").symlink_to(output_directory / "summary.csv")
    (output_directory / list_name).write_text(content := f"scan,comment\n{scan_path},reviewed\n")
    assert "the batch replaces" in run_batch(source=output_directory / list_name, code=1)
    assert (output_directory / list_name).read_text() == content


def test_rejects_own_output_as_input_scan(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch("--write", ".nii")
    assert "the batch replaces" in run_batch(source=output_directory / "outputs", code=1)


def test_accepts_input_list_in_output_directory(run_batch, copy_sample, output_directory):
    scan_path = copy_sample("lumbar", "a.nii")
    run_batch()
    (output_directory / "list.csv").write_text(f"path\n{scan_path}\n")
    assert "1 confident" in run_batch(source=output_directory / "list.csv")


def test_resumes_killed_run_with_one_row_per_scan(
    run_batch, call_counts, sample_paths, scan_directory, output_directory
):
    scan_names = [f"{number}.nii" for number in range(8)]
    for name in scan_names:
        shutil.copy(sample_paths["lumbar"], scan_directory / name)
    arguments = [*COMMAND, "batch", scan_directory, "-o", output_directory, "--jobs", "1"]
    process = subprocess.Popen(arguments, cwd=REPOSITORY_ROOT, stderr=subprocess.DEVNULL, start_new_session=True)
    wait_for_condition(
        lambda: process.poll() is not None or len(list(output_directory.glob("records/[!.]*.json"))) >= 3, 0.005
    )
    os.killpg(process.pid, signal.SIGKILL)
    assert process.wait() == -signal.SIGKILL
    (output_directory / "results" / ".spinelabeler-abandoned.json").touch()
    run_batch()
    assert call_counts["label"] <= 5
    assert sorted(row["scan"] for row in read_table(output_directory / "summary.csv")) == scan_names
    assert len(list((output_directory / "results").iterdir())) == 8


def test_rejects_concurrent_run_in_same_directory(run_batch, copy_sample, output_directory):
    copy_sample("lumbar", "a.nii")
    run_batch()
    with BatchDirectory.open(output_directory).lock_run():
        assert "another batch is running" in run_batch(code=1)


def test_runs_on_dask_cluster(run_command, copy_sample, scan_directory, output_directory):
    copy_sample("lumbar", "a.nii")
    (scan_directory / "empty.nii").touch()
    with LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    ) as cluster:
        run_command("batch", scan_directory, "-o", output_directory, "--scheduler", cluster.scheduler_address)
    confident_row, error_row = read_summary(output_directory).values()
    assert (confident_row["status"], confident_row["message"]) == ("confident", "")
    assert (error_row["status"], error_row["message"]) == ("error", "the file is empty (0 bytes).")

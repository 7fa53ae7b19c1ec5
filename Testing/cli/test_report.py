"""`spinelabeler report`."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.cohorts import save_volume

from SpineLabelerLib import Spine, Status, Volume, read_scan, segment_discs


@pytest.fixture
def result_path(spine, tmp_path):
    spine.with_pins({"L6": spine.vertebrae[-2].ras}).confirm().save(tmp_path / "result.json")
    return tmp_path / "result.json"


@pytest.mark.parametrize("file_name", ["a.json", "a.mrk.json"])
def test_prints_report_without_scan(run_command, spine, tmp_path, file_name):
    spine.save(tmp_path / file_name)
    assert run_command("report", tmp_path / file_name) == (0, spine.report() + "\n", "")


def test_json_includes_report(run_command, result_path):
    assert json.loads(run_command("report", result_path, "--json")[1])["report"] == Spine.load(result_path).report()


def test_writes_table_without_scan(run_command, result_path, tmp_path):
    run_command("report", result_path, "-o", tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text("utf-8").splitlines()[-2].startswith("L6,")


def test_masks_follow_corrected_levels(run_command, result_path, phantom_file, tmp_path):
    mask_path = tmp_path / "a_seg.nii.gz"
    run_command("report", result_path, "--scan", phantom_file, "--structure", "discs", "-o", mask_path)
    assert np.array_equal(read_scan(mask_path).voxels, segment_discs(phantom_file, Spine.load(result_path)).voxels)


def test_format_that_needs_scan_suggests_scan_option(run_command, result_path, tmp_path):
    exit_code, stdout, stderr = run_command("report", result_path, "-o", tmp_path / "a.png")
    assert (exit_code, stdout) == (1, "")
    assert "--scan" in stderr


def test_other_scan_is_refused(run_command, result_path, phantom, tmp_path):
    other_scan = Volume(np.roll(phantom.volume.voxels, 14, axis=1), phantom.volume.ijk_to_ras)
    scan_path = save_volume(other_scan, tmp_path / "other.nii")
    exit_code, stdout, _ = run_command("report", result_path, "--scan", scan_path, "-o", tmp_path / "a.csv")
    assert (exit_code, stdout) == (1, "")
    assert not (tmp_path / "a.csv").exists()


def test_uncertain_result_gets_no_stl(run_command, spine, phantom_file, tmp_path):
    replace(spine, status=Status.UNCERTAIN, reasons=("A reason.",)).save(tmp_path / "a.json")
    assert (
        "--confirm" in run_command("report", tmp_path / "a.json", "--scan", phantom_file, "-o", tmp_path / "a.stl")[2]
    )


def test_force_does_not_replace_result(run_command, result_path):
    assert "another input" in run_command("report", result_path, "-o", result_path, "--force")[2]


def test_markups_without_result_are_refused(run_command, tmp_path):
    (tmp_path / "a.mrk.json").write_text("{}")
    assert "embeds no result" in run_command("report", tmp_path / "a.mrk.json")[2]

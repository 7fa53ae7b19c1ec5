import json
import re

import numpy as np
import pytest
from support import dicom
from support.spines import get_centers, get_levels


@pytest.fixture
def skip_inference(spine, monkeypatch):
    """Makes the command use the phantom's cached result."""
    monkeypatch.setattr("SpineLabelerLib.cli.label.label_spine", lambda *_, **__: spine)


@pytest.fixture
def l4_point(spine):
    return ",".join(map(str, get_centers(spine)["L4"]))


def test_table_lists_every_vertebra(run_command, phantom_file, spine):
    exit_code, stdout, stderr = run_command("label", phantom_file)
    assert (exit_code, stderr) == (0, "")
    lines = stdout.splitlines()
    assert lines[0] == "Status: confident"
    assert re.fullmatch(r"  Counted up from the sacrum, \w+ five lumbar vertebrae\.", lines[1])
    assert [line.split()[0] for line in lines[4:]] == get_levels(spine)


def test_json_option_prints_only_json(run_command, phantom_file, spine, tmp_path):
    _, stdout, _ = run_command("label", phantom_file, "--json", "-o", tmp_path / "a.mrk.json", "-o", tmp_path / "a.png")
    output = json.loads(stdout)
    assert (output["status"], output["reasons"]) == ("confident", [])
    assert list(output["vertebrae"][0]) == ["name", "ras", "confidence", "inferred", "note", "certain", "shape"]
    assert np.allclose(
        [vertebra["ras"] for vertebra in output["vertebrae"]], list(get_centers(spine).values()), atol=0.01
    )
    assert output["discs"][-1]["name"] == "L5-S1"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mrk.json", "a.png"]


def test_report_replaces_table(run_command, phantom_file, spine, skip_inference):
    assert run_command("label", phantom_file, "--report") == (0, spine.report() + "\n", "")


def test_report_is_added_to_json(run_command, phantom_file, spine, skip_inference):
    assert json.loads(run_command("label", phantom_file, "--report", "--json")[1])["report"] == spine.report()


def test_pin_and_variant_renumber_vertebrae(run_command, phantom_file, l4_point):
    _, stdout, _ = run_command("label", phantom_file, "--json", "--pin", f"L5={l4_point}", "--variant", "L6")
    assert [vertebra["name"] for vertebra in json.loads(stdout)["vertebrae"]][-3:] == ["L5", "L6", "S1"]


def test_pin_accepts_current_level(run_command, phantom_file, spine):
    vertebrae = json.loads(run_command("label", phantom_file, "--json", "--pin", "L4=L5")[1])["vertebrae"]
    centers = {vertebra["name"]: vertebra["ras"] for vertebra in vertebrae}
    assert centers["L4"] == pytest.approx(get_centers(spine)["L5"], abs=0.01)


def test_rejects_pin_on_absent_level(run_command, phantom_file, skip_inference):
    assert "no vertebra is currently labeled C3" in run_command("label", phantom_file, "--pin", "L5=C3")[2]


def test_rejects_structure_without_mask_output(run_command, phantom_file, tmp_path):
    assert run_command("label", phantom_file, "--structure", "discs", "-o", tmp_path / "a.nii.gz")[0] == 1


def test_rejects_two_pins_on_one_vertebra(run_command, phantom_file, l4_point):
    exit_code, stdout, stderr = run_command("label", phantom_file, "--pin", f"L5={l4_point}", "--pin", f"L1={l4_point}")
    assert (exit_code, stdout) == (1, "")
    assert "same vertebra" in stderr


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha", ".dcm", ".zip", ".png", ""])
@pytest.mark.parametrize(
    ("content", "error_pattern"),
    [(None, "no such file"), (b"", "empty"), (b"some words\n" * 99, "not an image|damaged")],
    ids=["absent", "zero-bytes", "text"],
)
def test_invalid_input_prints_one_error_and_writes_nothing(run_command, tmp_path, suffix, content, error_pattern):
    input_path = tmp_path / f"bad{suffix}"
    if content is not None:
        input_path.write_bytes(content)
    exit_code, stdout, stderr = run_command("label", input_path, "-o", tmp_path / "out.mrk.json")
    assert (exit_code, stdout) == (1, "")
    assert stderr.count("\n") == 1
    assert str(input_path) in stderr
    assert re.search(error_pattern, stderr)
    assert set(tmp_path.iterdir()) <= {input_path}


def test_writes_no_output_if_one_fails(run_command, phantom_file, tmp_path):
    exit_code, _, stderr = run_command("label", phantom_file, "-o", tmp_path / "a.csv", "-o", tmp_path / "a.dcm")
    assert exit_code == 1
    assert "DICOM" in stderr
    assert list(tmp_path.iterdir()) == []


def test_existing_file_is_kept_and_error_suggests_force(run_command, phantom_file, tmp_path):
    (output_path := tmp_path / "a.csv").write_text("existing")
    exit_code, _, stderr = run_command("label", phantom_file, "-o", output_path)
    assert exit_code == 1
    assert "--force" in stderr
    assert "overwrite" not in stderr
    assert output_path.read_text() == "existing"


def test_force_replaces_existing_file(run_command, phantom_file, tmp_path):
    (output_path := tmp_path / "a.csv").write_text("existing")
    assert run_command("label", phantom_file, "-o", output_path, "--force")[0] == 0
    assert "L5" in output_path.read_text()


def test_slice_levels_default_to_labeled_scan(run_command, phantom_file, tmp_path):
    """The phantom's rows are 1 mm apart, starting at S = 150 mm, and its L3 is at S = 5.6 mm."""
    slices = json.loads(run_command("label", phantom_file, "--json", "--slices-of")[1])["slices"]
    (l3_slice_index,) = (row["slice"] for row in slices if row["central"] and row["level"] == "L3")
    assert l3_slice_index == pytest.approx(144.4, abs=2)
    assert run_command("label", phantom_file, "-o", tmp_path / "a.slices.csv")[0] == 0
    assert f"{l3_slice_index},L3,True" in (tmp_path / "a.slices.csv").read_text("utf-8-sig").splitlines()


def test_outputs_contain_no_patient_identifier(run_command, phantom, tmp_path):
    series = (dicom.build_datasets(phantom.volume, number, SeriesDescription="Phantom^Pat") for number in (1, 2))
    study_directory = dicom.write_series(tmp_path / "in", *series)
    output_paths = [tmp_path / f"a{suffix}" for suffix in (".json", ".mrk.json", ".csv", ".png", "_ctd.json", ".nrrd")]
    _, stdout, stderr = run_command("label", study_directory, *(f"--output={path}" for path in output_paths))
    all_output = (stdout + stderr).encode() + b"".join(path.read_bytes() for path in output_paths)
    assert b"phantom^pat" not in all_output.lower()
    assert b"1.2.826" not in all_output

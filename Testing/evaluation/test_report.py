"""The report that `spinelabeler evaluate` prints and writes."""

import json
import re

import pytest
from support.corpus import get_corpus_path

CERVICAL_MR = "validation/mr-upper/sct"


def test_evaluate_writes_report_and_plots(run_command, tmp_path):
    exit_code, stdout, _ = run_command(
        "evaluate", get_corpus_path("validation/mr-lumbar/chu"), "--json", "-o", tmp_path
    )
    row = json.loads(stdout)["lumbar MR"]
    assert exit_code == 0
    assert row["all_right"]["count"] == 6
    assert row["recall"]["total"] == 42
    assert row["labelled_by"] == ["people"]
    assert {path.name for path in tmp_path.iterdir()} == {"report.json", "errors.png", "reliability.png"}


@pytest.mark.parametrize(
    ("option", "row_name"), [("--ablation", "without merging"), ("--cross-validate", "anchored neck MR")]
)
def test_evaluation_mode_prints_its_rows(run_command, tmp_path, option, row_name):
    exit_code, stdout, _ = run_command("evaluate", get_corpus_path(CERVICAL_MR), option, "--jobs", 1, "-o", tmp_path)
    assert exit_code == 0
    assert f"\n{row_name} " in stdout


def test_stress_option_reports_perturbations_wrong_headers_and_pathology(run_command, tmp_path):
    exit_code, stdout, _ = run_command(
        "evaluate", get_corpus_path(CERVICAL_MR), "--stress", "--jobs", 1, "-o", tmp_path
    )
    assert exit_code == 0
    assert "\nscoliosis (Cobb degrees): 40 " in stdout
    assert "\nScans with an added finding " in stdout
    assert "Under a wrong header, 1 of 1 are all right and say so." in stdout
    assert "orientation: 0 of 1 as given" in stdout
    assert re.search(r"Altered, any: \d of 5 misnamed", stdout)  # Annotations are simulated only on single slices.
    assert json.loads((tmp_path / "report.json").read_bytes())["altered, block"]["misnamed"]["total"] == 1


def test_failed_case_is_shown_on_contact_sheet(run_command, phantom, phantom_file, tmp_path):
    (tmp_path / "a.nii.gz").write_bytes(phantom_file.read_bytes())
    wrong_labels = [{"name": "L4", "ras": phantom.centres["L3"]}, {"name": "L5", "ras": phantom.centres["L4"]}]
    (tmp_path / "a.json").write_text(json.dumps({"vertebrae": wrong_labels}))
    _, stdout, _ = run_command("evaluate", tmp_path, "--json", "--jobs", 1, "-o", tmp_path / "out")
    assert json.loads(stdout)["all"]["silently_wrong"]["count"] == 1
    assert (tmp_path / "out" / "failures.png").exists()


def test_nonempty_output_directory_requires_force(run_command, tmp_path):
    (tmp_path / "report.json").write_text("existing")
    exit_code, _, stderr = run_command("evaluate", get_corpus_path(CERVICAL_MR), "-o", tmp_path)
    assert exit_code == 1
    assert "--force" in stderr
    assert (tmp_path / "report.json").read_text() == "existing"

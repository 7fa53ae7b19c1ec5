"""`spinelabeler correct`."""

import json

import pytest
from support.cohorts import get_result_path, read_table
from support.spines import get_centers, get_levels

from SpineLabelerLib import Spine, Variant, label_spine
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, undo_last_action


@pytest.fixture
def result_path(spine, tmp_path):
    spine.save(tmp_path / "result.json")
    return tmp_path / "result.json"


@pytest.fixture
def batch_result_path(run_batch, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch()
    return get_result_path(output_directory, "a.nii")


@pytest.mark.parametrize(
    ("options", "expected_level_of_l4", "expected_variant"),
    [
        (["--shift", "1"], "L5", Variant()),
        (["--shift", "-1"], "L3", Variant()),
        (["--shift", "1", "--variant", "L6"], "L5", Variant(12, 6)),
        (["--pin", "l3=L4?"], "L3", Variant()),
        (["--pin", "L6=L5"], "L5", Variant(12, 6)),
        (["--pin", "L2={L4}"], "L2", Variant()),
        (["--pin", "T12=T12", "--pin", "L4=L5"], "L3", Variant(13, 4)),
        (["--variant", "four-lumbar"], "L3", Variant(12, 4)),
    ],
)
def test_saves_correction_in_place(run_command, spine, result_path, options, expected_level_of_l4, expected_variant):
    l4_point = ",".join(f"{coordinate:.1f}" for coordinate in get_centers(spine)["L4"] + [2, -3, 4])
    arguments = [option.format(L4=l4_point) for option in options]
    exit_code, stdout, stderr = run_command("correct", result_path, "--json", *arguments)
    assert exit_code == 0, stderr
    saved = Spine.load(result_path)
    assert saved.level_at(get_centers(spine)["L4"]).name == expected_level_of_l4
    assert saved.variant == expected_variant
    assert saved.corrected
    assert saved.provenance.fingerprint == spine.provenance.fingerprint
    assert [vertebra["name"] for vertebra in json.loads(stdout)["vertebrae"]] == get_levels(saved)


def test_confirm_updates_symlink_target_and_keeps_levels(run_command, uncertain_volume, tmp_path):
    original = label_spine(uncertain_volume)
    assert original.status == "uncertain"
    original.save(tmp_path / "result.json")
    (tmp_path / "link.json").symlink_to(tmp_path / "result.json")
    assert "?" not in run_command("correct", tmp_path / "link.json", "--confirm")[1]
    saved = Spine.load(tmp_path / "result.json")
    assert saved.status == "confident"
    assert saved.confirmed
    assert get_levels(saved) == get_levels(original)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "Expected at least one of"),
        (["--shift", "40"], "cannot move further"),
        (["--pin", "L5=C3"], "no vertebra is currently labeled C3"),
        (["--pin", "L9=L4"], "not a vertebra"),
        (["--pin", "L5=L4", "--pin", "l5=L3"], "pinned twice"),
        (["--pin", "L1=L4", "--pin", "L5=L5"], "contradict"),
        (["--pin", "L5=900,0,0"], "from the spine"),
        (["--pin", "L6=L5", "--variant", "usual"], "has no L6"),
    ],
)
def test_rejects_invalid_correction_without_changing_file(run_command, result_path, options, message):
    original_content = result_path.read_bytes()
    exit_code, _, stderr = run_command("correct", result_path, *options)
    assert exit_code == 1
    assert message in stderr
    assert result_path.read_bytes() == original_content


def test_updates_tables_of_batch_directory(run_command, batch_result_path, output_directory):
    assert run_command("correct", batch_result_path, "--shift", "1")[0] == 0
    first_row = read_table(output_directory / "levels.csv")[0]
    spine = Spine.load(batch_result_path)
    assert first_row["level"] == spine.label(spine.vertebrae[0])
    assert first_row["decided"] == "TRUE"


def test_undo_reverts_correction_in_batch_directory(run_command, batch_result_path, output_directory):
    original_content = batch_result_path.read_bytes()
    assert run_command("correct", batch_result_path, "--shift", "1")[0] == 0
    apply_review_action(BatchDirectory.open(output_directory), batch_result_path.stem, undo_last_action)
    assert batch_result_path.read_bytes() == original_content

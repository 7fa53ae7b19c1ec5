"""A rerun never loses a correction, and never applies one to another scan."""

import codecs
import json
import shutil

import pytest
from support.cohorts import get_result_path, load_result, read_summary, read_table, save_volume
from support.scans import reorder_axes
from support.spines import get_levels

from SpineLabelerLib import Spine, Volume
from SpineLabelerLib.cohort import worker
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.result.corrections import shift_levels


def save_shifted_result(batch_path):
    """Correct a.nii through the Python API, and return its new levels."""
    spine = shift_levels(load_result(batch_path, "a.nii"), -1)
    spine.save(get_result_path(batch_path, "a.nii"), overwrite=True)
    return get_levels(spine)


@pytest.fixture
def corrected_levels(run_batch, copy_sample, output_directory):
    """The levels of a.nii, the only scan of a batch, after a correction."""
    copy_sample("lumbar", "a.nii")
    run_batch()
    return save_shifted_result(output_directory)


@pytest.mark.parametrize("upgraded", ["model", "software"])
def test_upgrade_labels_only_unreviewed_scans(
    corrected_levels, run_batch, call_counts, copy_sample, output_directory, monkeypatch, upgraded
):
    copy_sample("lumbar", "b.nii")
    run_batch()
    if upgraded == "model":
        monkeypatch.setattr(ModelDirectory, "content_digest", "0123456789abcdef")
    else:
        monkeypatch.setattr(worker, "__version__", "99")
    run_batch()
    assert call_counts == {"read": 1, "label": 1}
    assert get_levels(load_result(output_directory, "a.nii")) == corrected_levels


@pytest.mark.parametrize("change", ["none", "touched", "copied", "axes permuted", "record deleted"])
def test_keeps_correction_of_unchanged_scan(
    corrected_levels, run_batch, copy_sample, scan_directory, output_directory, confident_volume, change
):
    scan_path = scan_directory / "a.nii"
    if change == "touched":
        scan_path.touch()
    elif change == "copied":
        scan_path.unlink()
        copy_sample("lumbar", "a.nii")
    elif change == "axes permuted":
        save_volume(reorder_axes(confident_volume, (2, 1, 0), (True, False, False)), scan_path)
    elif change == "record deleted":
        shutil.rmtree(output_directory / "records")
    run_batch()
    row = read_summary(output_directory)["a.nii"]
    assert get_levels(load_result(output_directory, "a.nii")) == corrected_levels
    assert row["levels"] == f"{corrected_levels[0]} to {corrected_levels[-1]}"
    assert row["decided"] == "TRUE"
    assert not (output_directory / "set-aside").exists()


def test_keeps_correction_saved_with_byte_order_mark(corrected_levels, run_batch, output_directory):
    result_path = get_result_path(output_directory, "a.nii")
    result_path.write_bytes(codecs.BOM_UTF8 + result_path.read_bytes())
    run_batch()
    assert read_summary(output_directory)["a.nii"]["levels"] == f"{corrected_levels[0]} to {corrected_levels[-1]}"


def test_keeps_correction_while_scan_is_missing(
    corrected_levels, run_batch, scan_directory, output_directory, tmp_path
):
    (list_path := scan_directory / "list.csv").write_text("path\na.nii\n")
    moved_path = (scan_directory / "a.nii").rename(tmp_path / "moved.nii")
    run_batch(source=list_path, code=1)
    row = read_summary(output_directory)["a.nii"]
    assert (row["status"], row["result"]) == ("error", "")
    assert "is kept in results/" in row["message"]
    assert read_table(output_directory / "levels.csv") == []
    moved_path.rename(scan_directory / "a.nii")
    run_batch(source=list_path)
    assert get_levels(load_result(output_directory, "a.nii")) == corrected_levels


@pytest.mark.parametrize("change", ["another scan", "one voxel"])
def test_archives_correction_until_original_scan_returns(
    corrected_levels, run_batch, copy_sample, scan_directory, output_directory, confident_volume, change
):
    corrected_content = get_result_path(output_directory, "a.nii").read_bytes()
    if change == "another scan":
        copy_sample("upper", "a.nii")
    else:
        edited_volume = Volume(confident_volume.voxels.copy(), confident_volume.ijk_to_ras)
        edited_volume.voxels[0, 1, 1] += 1
        assert edited_volume.fingerprint == confident_volume.fingerprint
        save_volume(edited_volume, scan_directory / "a.nii")
    for _ in range(2):
        run_batch()
        (archived_path,) = output_directory.glob("set-aside/*/results/*.json")
        assert archived_path.read_bytes() == corrected_content
        assert not load_result(output_directory, "a.nii").corrected
        assert (
            f"archived in set-aside/{archived_path.parents[1].name}"
            in read_summary(output_directory)["a.nii"]["message"]
        )
    copy_sample("lumbar", "a.nii")
    run_batch()
    assert get_levels(load_result(output_directory, "a.nii")) == corrected_levels
    assert "set aside" not in read_summary(output_directory)["a.nii"]["message"]
    assert not (output_directory / "set-aside").exists()


def test_moves_correction_when_scans_swap_names(corrected_levels, run_batch, copy_sample, output_directory):
    copy_sample("upper", "b.nii")
    run_batch()
    copy_sample("upper", "a.nii")
    copy_sample("lumbar", "b.nii")
    run_batch()
    assert get_levels(load_result(output_directory, "b.nii")) == corrected_levels
    assert not load_result(output_directory, "a.nii").corrected


def test_lists_orphaned_correction_until_scan_returns(
    corrected_levels, run_batch, copy_sample, scan_directory, output_directory
):
    copy_sample("upper", "b.nii")
    (scan_directory / "a.nii").unlink()
    run_batch()
    (ignored_row,) = read_table(output_directory / "passed-over.csv")
    assert "no longer in the cohort" in ignored_row["reason"]
    assert get_levels(Spine.load(output_directory / ignored_row["name"])) == corrected_levels
    copy_sample("lumbar", "moved/c.nii")
    run_batch()
    assert get_levels(load_result(output_directory, "moved/c.nii")) == corrected_levels
    assert read_table(output_directory / "passed-over.csv") == []


@pytest.mark.parametrize("problem", ["corrupt", "other fingerprint"])
def test_archives_invalid_result(corrected_levels, run_batch, output_directory, problem):
    result_path = get_result_path(output_directory, "a.nii")
    data = json.loads(result_path.read_bytes())
    data["provenance"]["fingerprint"] = "0" * 32
    content = b'{"format": \xff' if problem == "corrupt" else json.dumps(data).encode()
    result_path.write_bytes(content)
    run_batch()
    assert [path.read_bytes() for path in output_directory.glob("set-aside/*/results/*")] == [content]
    assert get_levels(load_result(output_directory, "a.nii"))[-1] == "S1"
    assert not load_result(output_directory, "a.nii").corrected


def test_keeps_correction_saved_during_labeling(run_batch, copy_sample, output_directory, monkeypatch):
    copy_sample("lumbar", "a.nii")
    run_batch()
    label_spine, expected_levels = worker.label_spine, []

    def correct_and_label(*args, **kwargs):
        expected_levels.extend(save_shifted_result(output_directory))
        return label_spine(*args, **kwargs)

    monkeypatch.setattr(worker, "__version__", "99")
    monkeypatch.setattr(worker, "label_spine", correct_and_label)
    run_batch()
    assert get_levels(load_result(output_directory, "a.nii")) == expected_levels

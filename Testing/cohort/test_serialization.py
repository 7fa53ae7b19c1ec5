"""`batch-format-2` is a batch directory as release 0.2.0 wrote it, for slices of the phantom, with `--write .csv`.

corrected.nii has two corrections and an archived output; excluded.nii is excluded with a note; replaced.nii replaced a
corrected scan, whose review is archived; study is DICOM; empty.nii failed; other_mask.nii was skipped.
"""

import json
import shutil
from pathlib import Path

import pytest
from support.cohorts import get_result_path, load_result, read_summary, read_table, save_volume
from support.scans import crop_volume
from support.spines import get_levels

from SpineLabelerLib.cohort.reports.rows import deserialize_row, serialize_row
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.storage import serialization
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, undo_last_action

FIXTURE_DIRECTORY = Path(__file__).with_name("batch-format-2")
RELEASE_DEPENDENT_COLUMNS = ("message", "reasons", "height_loss", "genant_grade")
"""Neither the wording of messages nor the model of a body's expected height is part of the format."""


@pytest.fixture
def batch_directory(output_directory):
    return BatchDirectory.open(shutil.copytree(FIXTURE_DIRECTORY, output_directory))


def read_stable_columns(path):
    return [
        {name: cell for name, cell in row.items() if name not in RELEASE_DEPENDENT_COLUMNS} for row in read_table(path)
    ]


def assert_round_trip(data, deserialize, serialize):
    """Check that every stored value is written back under its key. Later releases may add keys."""
    written = json.loads(json.dumps(serialize(deserialize(data))))
    for key, value in data.items():
        if isinstance(value, dict):
            assert value.items() <= written[key].items()
        else:
            assert written[key] == value


@pytest.mark.parametrize("table_name", ["summary.csv", "levels.csv"])
def test_rebuilds_stored_columns_without_scans(batch_directory, output_directory, table_name):
    write_tables(batch_directory)
    expected_rows = read_stable_columns(FIXTURE_DIRECTORY / table_name)
    rows = read_table(output_directory / table_name)
    assert [{name: row[name] for name in expected_rows[0]} for row in rows] == expected_rows


def test_opening_records_version_3_and_keeps_settings(batch_directory):
    stored_settings = json.loads((FIXTURE_DIRECTORY / "batch.json").read_bytes())
    assert batch_directory.read_settings() == stored_settings | {"version": 3}


def test_read_only_directory_opens_without_migration(output_directory, monkeypatch):
    shutil.copytree(FIXTURE_DIRECTORY, output_directory)
    monkeypatch.setattr("os.access", lambda *_: False)
    assert BatchDirectory.open(output_directory).read_settings()["version"] == 2


def test_opens_without_changing_stored_files(batch_directory, output_directory):
    write_tables(batch_directory)
    for path in FIXTURE_DIRECTORY.glob("*/**/*.*"):
        assert (output_directory / path.relative_to(FIXTURE_DIRECTORY)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("scan_name", "archive_name"),
    [("corrected.nii", "set-aside/corrected-f77f1dd8db-1/"), ("replaced.nii", "set-aside/replaced-eee7e8ea9c-1")],
)
def test_reports_archived_files(batch_directory, output_directory, scan_name, archive_name):
    write_tables(batch_directory)
    assert archive_name in read_summary(output_directory)[scan_name]["message"]


def test_preserves_manifest_keys():
    for data in json.loads((FIXTURE_DIRECTORY / "scans.json").read_bytes()):
        assert_round_trip(data, serialization.deserialize_entry, serialization.serialize_entry)


@pytest.mark.parametrize(
    ("subdirectory", "deserialize", "serialize", "expected_count"),
    [
        ("records", serialization.deserialize_record, serialization.serialize_record, 5),
        ("reviews", serialization.deserialize_review, serialization.serialize_review, 3),
    ],
)
def test_preserves_state_keys(subdirectory, deserialize, serialize, expected_count):
    paths = list(FIXTURE_DIRECTORY.glob(f"**/{subdirectory}/*.json"))
    assert len(paths) == expected_count
    for path in paths:
        assert_round_trip(json.loads(path.read_bytes()), deserialize, serialize)


def test_preserves_row_cache_keys():
    (cache,) = json.loads((FIXTURE_DIRECTORY / ".row-cache.json").read_bytes()).values()
    assert len(cache) == 6
    for _, data in cache.values():
        assert_round_trip(data, deserialize_row, serialize_row)


def test_undo_reverts_stored_corrections_in_order(batch_directory, output_directory):
    key = get_result_path(output_directory, "corrected.nii").stem
    spines = [apply_review_action(batch_directory, key, undo_last_action).spine for _ in range(2)]
    assert [(get_levels(spine)[0], spine.corrected) for spine in spines] == [("T10", True), ("T11", False)]


def test_undo_reverts_stored_exclusion(batch_directory, output_directory):
    apply_review_action(batch_directory, get_result_path(output_directory, "excluded.nii").stem, undo_last_action)
    write_tables(batch_directory)
    row = read_summary(output_directory)["excluded.nii"]
    assert (row["status"], row["note"]) == ("uncertain", "")


def test_rerun_keeps_stored_reviews_and_restores_archived_one(
    batch_directory, run_batch, phantom, scan_directory, output_directory
):
    save_volume(crop_volume(phantom.volume, k=slice(6, 7)), scan_directory / "corrected.nii")
    save_volume(crop_volume(phantom.volume, k=slice(6, 7), j=slice(0, 170)), scan_directory / "excluded.nii")
    save_volume(crop_volume(phantom.volume, k=slice(5, 6)), scan_directory / "replaced.nii")
    run_batch()
    corrected_path = get_result_path(output_directory, "corrected.nii")
    assert corrected_path.read_bytes() == (FIXTURE_DIRECTORY / "results" / corrected_path.name).read_bytes()
    assert len(batch_directory.load_state(corrected_path.stem).review.history) == 2
    assert read_summary(output_directory)["excluded.nii"]["note"] == "No sacrum, Ünïcode"
    assert load_result(output_directory, "replaced.nii").corrected

"""Review actions and queries, without HTTP."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support.cohorts import load_result, map_in_current_process, read_summary
from support.spines import get_levels

from SpineLabelerLib import InputError
from SpineLabelerLib.cohort import batch as batch_module
from SpineLabelerLib.cohort.review.service import ReviewService
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, create_correction_action
from SpineLabelerLib.result.corrections import set_note

ACCEPT, UNDO, REDO, INCLUDE = ({"action": name} for name in ("accept", "undo", "redo", "include"))
SHIFT_UP, SHIFT_DOWN = ({"action": "shift", "levels": offset} for offset in (-1, 1))
EXCLUDE = {"action": "exclude", "note": "metal"}


def apply_actions(service, key, *actions):
    """Apply each action to the scan's current revision, and return the last response."""
    scan = service.get_scan(key)
    for action in actions:
        scan = service.apply_action(key, action | {"revision": scan["revision"]})
    return scan


@pytest.fixture
def key(keys):
    """An uncertain scan."""
    return keys["a.nii"]


@pytest.mark.parametrize("earlier_actions", [[], [ACCEPT], [{"action": "count", "variant": None}]])
@pytest.mark.parametrize(
    "shifts", [[SHIFT_DOWN, SHIFT_UP], [SHIFT_UP, SHIFT_DOWN], [SHIFT_UP, SHIFT_UP, SHIFT_DOWN, SHIFT_DOWN]]
)
def test_shifting_back_restores_earlier_result(service, batch_directory, key, earlier_actions, shifts):
    apply_actions(service, key, *earlier_actions)
    expected_spine = batch_directory.load_state(key).spine
    apply_actions(service, key, *shifts)
    assert batch_directory.load_state(key).spine == expected_spine


def test_shifting_back_keeps_intervening_edit(service, batch_directory, key):
    apply_actions(service, key, SHIFT_UP)
    apply_review_action(batch_directory, key, create_correction_action(lambda spine: set_note(spine, 1, "fracture")))
    apply_actions(service, key, SHIFT_DOWN)
    assert batch_directory.load_state(key).spine.vertebrae[1].note == "fracture"


def test_redo_restores_undone_actions_in_order(service, batch_directory, key):
    apply_actions(service, key, SHIFT_UP, EXCLUDE)
    expected_state = batch_directory.load_state(key)
    apply_actions(service, key, UNDO, UNDO, REDO, REDO)
    assert batch_directory.load_state(key).revision == expected_state.revision


def test_redone_action_can_be_undone(service, key):
    expected_revision = service.get_scan(key)["revision"]
    assert apply_actions(service, key, SHIFT_UP, UNDO, REDO, UNDO)["revision"] == expected_revision


def test_redo_is_refused_after_external_change(service, batch_directory, key):
    apply_actions(service, key, SHIFT_UP, UNDO)
    apply_review_action(batch_directory, key, create_correction_action(lambda spine: spine.confirm()))
    with pytest.raises(InputError, match="nothing to redo"):
        apply_actions(service, key, REDO)


@pytest.mark.parametrize(
    ("actions", "expected_text"),
    [
        ([SHIFT_UP], "Renumbered: was "),
        ([SHIFT_UP, ACCEPT, SHIFT_DOWN], "Now uncertain."),
        ([ACCEPT], "Accepted "),
        ([ACCEPT, ACCEPT], "Nothing changed."),
        ([ACCEPT, UNDO], "No longer accepted. Now uncertain."),
        ([{"action": "count", "variant": {"thoracic": 13, "lumbar": 5}}], "Count: 13 thoracic and 5 lumbar"),
        ([EXCLUDE], "Excluded. Note: “metal”."),
        ([EXCLUDE, INCLUDE], "Included. Note removed."),
    ],
)
def test_describes_change(service, key, actions, expected_text):
    assert expected_text in apply_actions(service, key, *actions)["change"]


def test_measurement_lines_have_measured_length(service, batch_directory, keys):
    state = batch_directory.load_state(keys["confident.nii"])
    pixels_per_mm = np.linalg.norm(state.record.views[0].ras_to_pixel[1][:3])
    overlays = service.get_scan(state.key)["views"][0]["measurements"]
    (((start, end),),) = (
        item["lines"] for item in overlays if (item["name"], item["label"]) == ("middle_height", "L3")
    )
    length_mm = np.linalg.norm(np.subtract(end, start)) / pixels_per_mm
    assert length_mm == pytest.approx(state.spine.measure("middle_height", "L3"), abs=0.2)


def test_concurrent_actions_are_all_saved(batch_directory, key):
    def add_note(index):
        def add_note_slowly(spine):
            time.sleep(0.01)
            return set_note(spine, index, "seen")

        apply_review_action(batch_directory, key, create_correction_action(add_note_slowly))

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(add_note, range(4)))
    assert [vertebra.note for vertebra in batch_directory.load_state(key).spine.vertebrae[:4]] == ["seen"] * 4


def test_review_during_batch_sees_new_results_and_keeps_actions(run_batch, copy_sample, output_directory, monkeypatch):
    observed_statuses = []

    def run_jobs_and_accept(worker, jobs, *_):
        service = ReviewService(BatchDirectory.open(output_directory))
        for job, future in map_in_current_process(worker, jobs):
            observed_statuses.append([scan["status"] for scan in service.list_scans()["scans"]])
            apply_actions(service, job.scan.key, ACCEPT)
            yield job, future
        service.table_writer.wait_for_writes()

    monkeypatch.setattr(batch_module, "map_in_processes", run_jobs_and_accept)
    copy_sample("upper", "a.nii")
    copy_sample("lumbar", "b.nii")
    run_batch()
    assert observed_statuses == [["uncertain", "waiting"], ["confident", "confident"]]
    assert [(row["status"], row["decided"]) for row in read_summary(output_directory).values()] == [
        ("confident", "TRUE")
    ] * 2


def test_reviews_format_1_directory_without_rerun(output_directory):
    service = ReviewService(
        BatchDirectory.open(shutil.copytree(Path(__file__).parents[1] / "batch-format-1", output_directory))
    )
    key = next(scan["key"] for scan in service.list_scans()["scans"] if scan["path"] == "plain.nii.gz")
    (output_directory / "pictures").mkdir()
    (output_directory / "pictures" / f"{key}.jpg").touch()
    assert service.get_scan(key)["has_thumbnail_only"]
    apply_actions(service, key, SHIFT_UP)
    assert service.table_writer.wait_for_writes() == ""
    assert get_levels(load_result(output_directory, "plain.nii.gz"))[0] == "T10"
    assert not service.get_scan(key)["has_thumbnail_only"]
    assert read_summary(output_directory)["plain.nii.gz"]["picture"] == ""

"""Each undo reverts exactly one action, also when another program has saved over the result."""

import json

import pytest
from support.cohorts import get_result_path

from SpineLabelerLib import InputError, Spine
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import (
    apply_review_action,
    create_correction_action,
    create_exclusion_action,
    undo_last_action,
)
from SpineLabelerLib.result.corrections import shift_levels


@pytest.fixture
def result_path(run_batch, copy_sample, output_directory):
    copy_sample("upper", "a.nii")
    run_batch()
    return get_result_path(output_directory, "a.nii")


def apply_action(result_path, action):
    return apply_review_action(BatchDirectory.open(result_path.parents[1]), result_path.stem, action)


def apply_change(result_path, change):
    if change == "shift":
        apply_action(result_path, create_correction_action(lambda spine: shift_levels(spine, -1)))
    elif change == "exclude":
        apply_action(result_path, create_exclusion_action(True, "motion"))
    else:
        shift_levels(Spine.load(result_path), -1).save(result_path, overwrite=True)


def read_undo_entry(result_path):
    return BatchDirectory.open(result_path.parents[1]).load_state(result_path.stem).undo_entry


@pytest.mark.parametrize(
    "changes",
    [["shift", "save"], ["shift", "save", "shift"], ["exclude", "save"], ["shift", "save", "exclude", "save"]],
)
def test_undo_reverts_one_change_at_a_time(result_path, changes):
    expected_states = []
    for change in changes:
        expected_states.append(read_undo_entry(result_path))
        apply_change(result_path, change)
    for expected_state in reversed(expected_states):
        assert apply_action(result_path, undo_last_action).undo_entry == expected_state
    with pytest.raises(InputError, match="nothing to undo"):
        apply_action(result_path, undo_last_action)


def test_undo_reverts_save_made_after_earlier_undo(result_path):
    apply_change(result_path, "shift")
    expected_state = read_undo_entry(result_path)
    apply_change(result_path, "shift")
    apply_action(result_path, undo_last_action)
    apply_change(result_path, "save")
    assert apply_action(result_path, undo_last_action).undo_entry == expected_state


def test_undo_archives_result_if_history_lacks_latest_result(result_path, output_directory):
    """Release 0.2.0 did not store `latest_result`, so a save by another program cannot be detected."""
    apply_change(result_path, "shift")
    review_path = output_directory / "reviews" / result_path.name
    review = json.loads(review_path.read_bytes())
    del review["latest_result"]
    review_path.write_text(json.dumps(review))
    apply_change(result_path, "save")
    saved_content = result_path.read_bytes()
    apply_action(result_path, undo_last_action)
    assert [path.read_bytes() for path in output_directory.glob("set-aside/*/*.json")] == [saved_content]

"""Apply and save review actions on one scan. Every action can be undone, even after a restart."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.output_files import invalidate_outputs
from SpineLabelerLib.cohort.storage.scan_state import ScanReview, ScanState, UndoEntry
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, OutputError, SpineLabelerError

ReviewAction = Callable[[ScanState], ScanState]
"""A function from a scan's state to its new state."""


class RevisionConflictError(SpineLabelerError):
    """The stored state is no longer the revision that the user reviewed."""


def apply_review_action(
    directory: BatchDirectory, key: str, action: ReviewAction, seen: str | None = None
) -> ScanState:
    """Apply `action` to the scan `key`, save the new state and return it.

    Args:
        seen: The `ScanState.revision` that the user was looking at. None skips the check for a conflict.
    """
    with directory.lock_for_update():
        old_state = directory.load_state(key)
        if seen is not None and seen != old_state.revision:
            raise RevisionConflictError("This scan was changed meanwhile, in another tab or by another program.")
        new_state = action(old_state)
        if _may_lose_external_save(old_state, new_state):
            directory.write(f"{directory.find_unused_archive_name(key)}/{key}.json", old_state.result)
        if new_state.output_version != old_state.output_version:
            old_state = invalidate_outputs(directory, old_state)
            new_state = replace(new_state, record=old_state.record)
        try:
            directory.save(old_state, new_state)
        except OutputError:
            with suppress(OutputError):  # roll back the review, which is written before the result
                directory.save(replace(old_state, review=new_state.review), old_state)
            raise
        return new_state


def create_correction_action(correction: Callable[[Spine], Spine]) -> ReviewAction:
    """Return the action that replaces a scan's result with `correction(result)`."""

    def apply_correction(state: ScanState) -> ScanState:
        if state.spine is None or not state.spine.vertebrae:
            raise InputError("This scan has no vertebrae to label.")
        corrected = correction(state.spine)
        if corrected == state.spine:
            return state
        return _push_undo_entry(state, replace(state, result=to_json(corrected)))

    return apply_correction


def create_exclusion_action(excluded: bool, note: str = "") -> ReviewAction:
    """Return the action that excludes a scan from the cohort, or includes it again."""

    def apply_exclusion(state: ScanState) -> ScanState:
        return _push_undo_entry(state, replace(state, review=ScanReview(excluded=excluded, note=note)))

    return apply_exclusion


def undo_last_action(state: ScanState) -> ScanState:
    """Return the state before the last action or external save. This function is itself an action."""
    if not state.review.history:
        raise InputError("There is nothing to undo on this scan.")
    *history, last_entry = _get_undo_stack(state)
    review = ScanReview(
        excluded=last_entry.excluded,
        note=last_entry.note,
        history=tuple(history),
        latest_result=last_entry.result if history else "",
    )
    return replace(state, result=last_entry.result, review=review)


def _get_undo_stack(state: ScanState) -> list[UndoEntry]:
    """Return the history, with one more entry if another program has saved over the result since the last action."""
    review = state.review
    if review.latest_result in ("", state.result):
        return list(review.history)
    return [*review.history, UndoEntry(review.latest_result, review.excluded, review.note)]


def _push_undo_entry(old_state: ScanState, new_state: ScanState) -> ScanState:
    """Return `new_state` with `old_state` on top of the undo stack, or `old_state` if nothing changed."""
    if new_state.undo_entry == old_state.undo_entry:
        return old_state
    history = (*_get_undo_stack(old_state), old_state.undo_entry)
    return replace(new_state, review=replace(new_state.review, history=history, latest_result=new_state.result))


def _may_lose_external_save(old_state: ScanState, new_state: ScanState) -> bool:
    """Return whether this is an undo that replaces the result, in a history that cannot reveal an external save."""
    is_undo = len(new_state.review.history) < len(old_state.review.history)
    return is_undo and not old_state.review.latest_result and new_state.result != old_state.result

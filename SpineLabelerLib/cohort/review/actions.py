"""Translate the review page's requests into review actions, and describe what an action changed."""

from dataclasses import replace
from typing import Any

from SpineLabelerLib.cohort.storage.review_actions import (
    ReviewAction,
    create_correction_action,
    create_exclusion_action,
)
from SpineLabelerLib.cohort.storage.scan_state import ScanState
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.system.errors import InputError

NO_CHANGE_MESSAGE = "Nothing changed."


def parse_action(request: Any) -> ReviewAction:
    """Return the action that the JSON `request` describes. Undo and redo are handled by the caller.

    Raises:
        InputError: The action is unknown, or one of its parameters is missing or has the wrong type.
    """
    match request:
        case {"action": "accept"}:
            return create_correction_action(Spine.confirm)
        case {"action": "shift", "levels": int(offset)}:
            return lambda state: create_correction_action(lambda spine: _shift_levels(spine, offset, state))(state)
        case {"action": "count", "variant": None}:
            return create_correction_action(lambda spine: corrections.choose_variant(spine, None))
        case {"action": "count", "variant": {"thoracic": int(thoracic_count), "lumbar": int(lumbar_count)}}:
            return create_correction_action(
                lambda spine: corrections.choose_variant(spine, Variant(thoracic_count, lumbar_count))
            )
        case {"action": "name", "index": int(index), "name": str(level)}:
            return create_correction_action(lambda spine: _rename_vertebra(spine, index, level))
        case {"action": "exclude", "note": str(note)}:
            return create_exclusion_action(True, note.strip())
        case {"action": "include"}:
            return create_exclusion_action(False)
    raise InputError(f"Invalid request {request!r}: expected a review action and its parameters. Reload the page.")


def _rename_vertebra(spine: Spine, index: int, level: str) -> Spine:
    if not 0 <= index < len(spine.vertebrae):
        raise InputError(f"Vertebra index {index} is out of range: expected 0 to {len(spine.vertebrae) - 1}.")
    return corrections.pin_level(spine, index, level)


def _shift_levels(spine: Spine, offset: int, state: ScanState) -> Spine:
    """Return `spine` with its levels shifted by `offset`, or the latest result in `state`'s history with those levels.

    A shift pins a vertebra, which can make the result confident. Shifting back asserts nothing about the levels, so it
    restores the earlier result, with its status and pins.
    """
    shifted_spine = corrections.shift_levels(spine, offset)
    for undo_entry in reversed(state.review.history):
        earlier_spine = replace(state, result=undo_entry.result).spine
        if earlier_spine and _get_labeling(earlier_spine) == _get_labeling(shifted_spine):
            return earlier_spine
    return shifted_spine


def _get_labeling(spine: Spine) -> object:
    """Return the levels and the user's other edits, without the status and pins, for comparing two results."""
    vertebrae = [(vertebra.name, vertebra.ras, vertebra.shape, vertebra.note) for vertebra in spine.vertebrae]
    return vertebrae, spine.chosen_variant


def describe_change(before: ScanState, after: ScanState) -> str:
    """Return sentences that tell the user how `after` differs from `before`."""
    if after.revision == before.revision:
        return NO_CHANGE_MESSAGE
    changes = []
    if before.spine and after.spine:
        changes += _describe_result_changes(before.spine, after.spine)
    if after.review.excluded != before.review.excluded:
        changes.append("Excluded." if after.review.excluded else "Included.")
    if after.review.note != before.review.note:
        changes.append(f"Note: “{after.review.note}”." if after.review.note else "Note removed.")
    return " ".join(changes) or "Result replaced; its names and status are unchanged."


def _describe_result_changes(before: Spine, after: Spine) -> list[str]:
    changes = []
    if [vertebra.name for vertebra in after.vertebrae] != [vertebra.name for vertebra in before.vertebrae]:
        changes.append(f"Renumbered: was {_format_level_range(before)}, now {_format_level_range(after)}.")
    elif after.pins != before.pins:
        changes.append(f"Pinned {', '.join(after.pins)}." if after.pins else "Pins removed.")
    if (after.variant, after.chosen_variant) != (before.variant, before.chosen_variant):
        changes.append(f"Count: {after.variant}{'' if after.chosen_variant else ', as the scan suggests'}.")
    if after.confirmed != before.confirmed:
        changes.append(f"Accepted {_format_level_range(after)}." if after.confirmed else "No longer accepted.")
    if after.status != before.status:
        changes.append(f"Now {after.status}.")
    return changes


def _format_level_range(spine: Spine) -> str:
    end_vertebrae = (*spine.vertebrae[:1], *spine.vertebrae[-1:])
    return " to ".join(dict.fromkeys(vertebra.name for vertebra in end_vertebrae))

"""Compare two results of one patient, and transfer corrections between them, so that a study has one numbering.

Each function expects both spines in the same coordinate system.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Point, compute_level_heights
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import PinError

MAX_MATCH_DISTANCE_FRACTION = 0.4
"""Of the spacing between levels. It is below 0.5, so that no point matches two bodies."""
CONFLICT_WARNING = (
    "Another series of this study numbers these vertebrae differently. Check them, then pin one or confirm."
)


def find_nearest_vertebra(spine: Spine, ras: Point) -> int | None:
    """Return the index of the vertebra within `MAX_MATCH_DISTANCE_FRACTION` of `ras`, or None."""
    if not spine.vertebrae:
        return None
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    distances = np.linalg.norm(centers - ras, axis=1)
    index = int(distances.argmin())
    return index if distances[index] < MAX_MATCH_DISTANCE_FRACTION * compute_level_heights(centers)[index] else None


def match_vertebrae(first: Spine, second: Spine) -> dict[int, int]:
    """Map the index of each vertebra of `first` to its index in `second`, omitting those without a match."""
    matches = (find_nearest_vertebra(second, vertebra.ras) for vertebra in first.vertebrae)
    return {index: match for index, match in enumerate(matches) if match is not None}


def find_level_conflicts(first: Spine, second: Spine) -> dict[int, str]:
    """Map the index of each vertebra of `first` to its level in `second`, where the two levels differ."""
    levels = {index: second.vertebrae[match].name for index, match in match_vertebrae(first, second).items()}
    return {index: level for index, level in levels.items() if level != first.vertebrae[index].name}


def has_user_numbering(spine: Spine) -> bool:
    """Return whether the user has pinned a level, chosen a variant or confirmed the levels."""
    return bool(spine.pins or spine.chosen_variant or spine.confirmed)


def resolve_conflict(spine: Spine, reference: Spine) -> Spine:
    """Return `spine` with the numbering of `reference` if the user set that, and otherwise marked as uncertain."""
    if has_user_numbering(reference):
        index, level = next(iter(find_level_conflicts(spine, reference).items()))
        with suppress(PinError):
            pinned = corrections.pin_level(corrections.choose_variant(spine, reference.chosen_variant), index, level)
            if not find_level_conflicts(pinned, reference):
                return pinned
    return add_conflict_warning(spine)


def add_conflict_warning(spine: Spine) -> Spine:
    """Return `spine` as uncertain because of `CONFLICT_WARNING`. This does not count as a user correction."""
    column = replace(spine.column, quality_warnings=(*spine.column.quality_warnings, CONFLICT_WARNING))
    return spine.renumber(column, spine.pins, spine.chosen_variant).replace_corrections(spine.provenance.corrections)


def copy_notes(source: Spine, target: Spine) -> Spine:
    """Return `target` with each note of `source` appended to the note of the matching vertebra."""
    for source_index, target_index in match_vertebrae(source, target).items():
        note, existing_note = source.vertebrae[source_index].note, target.vertebrae[target_index].note
        if note not in existing_note:
            target = corrections.set_note(target, target_index, f"{existing_note} {note}".strip())
    return target


def are_notes_preserved(source: Spine, target: Spine) -> bool:
    """Return whether every note of `source` occurs in a note of `target`."""
    return all(any(old.note in new.note for new in target.vertebrae) for old in source.vertebrae if old.note)

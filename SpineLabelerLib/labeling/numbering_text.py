"""The landmarks on which a numbering is based, and the sentences that describe the numbering to a radiologist."""

from collections.abc import Collection, Mapping, Sequence

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT, Variant, get_region
from SpineLabelerLib.spine.column import Anomaly, Column, ColumnExtension

LANDMARK_PHRASES = {"C2": "C2", "first rib": "the first rib", "last rib": "the last rib", "sacrum": "the sacrum"}
COUNTED_FROM_VALUES = (*LANDMARK_PHRASES, "pin")
"""The possible items of `Spine.counted_from`, in order."""
LANDMARK_BY_LEVEL = {"C2": "C2", "T1": "first rib", "S1": "sacrum"}
NUMBER_WORDS = {4: "four", 5: "five", 6: "six", 7: "seven", 10: "ten", 11: "eleven", 12: "twelve", 13: "thirteen"}
ANOMALY_TEMPLATES = {
    Anomaly.BLOCK_VERTEBRA: "{upper} and {lower} look fused (block vertebra), and are counted as two levels.",
    Anomaly.RUDIMENTARY_DISC: (
        "{upper} and {lower} have little or no disc space between them, and are counted as two levels."
    ),
    Anomaly.VERTEBRA_PLANA: "{lower} looks flattened between its two discs, and is counted as one level.",
    Anomaly.COLLAPSED: "{lower} looks flattened, and is counted as one level.",
    Anomaly.POSSIBLE_UNDETECTED_VERTEBRA: (
        "{lower} or the disc above it is unusually tall or indistinct, and may include another vertebra."
    ),
}
NO_LANDMARK_SENTENCE = "No anatomical landmark supports the numbering, so the levels are estimated."


def find_used_landmarks(
    column: Column, centers: Mapping[str, Point], has_pins: bool, variant: Variant = TYPICAL_VARIANT
) -> tuple[str, ...]:
    """Return the visible landmarks that agree with the assigned levels, followed by "pin" if `has_pins`.

    Args:
        centers: The RAS body center of each assigned level.
    """
    visible = []  # the landmark, the level that it implies, and the index of the body with that level
    for level, index in column.find_visible_landmarks().items():
        if column.is_complete[index]:
            visible.append((LANDMARK_BY_LEVEL[level], level, index))
        else:  # a truncated S1 is not reported, so check the body above it
            visible.append((LANDMARK_BY_LEVEL[level], f"L{variant.lumbar}", index - 1))
    if column.last_rib and column.last_rib.is_unambiguous:
        visible.append(("last rib", variant.last_thoracic, column.last_rib.body_index))
    used = [
        landmark
        for landmark, level, index in visible
        if level in centers and column.find_body_index(centers[level]) == index
    ]
    used.sort(key=COUNTED_FROM_VALUES.index)
    return (*used, "pin") if has_pins else tuple(used)


def describe_numbering(
    landmarks: Sequence[str], pinned_levels: Collection[str], levels: Sequence[str], variant: Variant
) -> str:
    """Return one sentence that states the landmarks of a numbering and the region sizes that it assumes.

    >>> describe_numbering(["sacrum"], [], ["L4", "L5", "S1"], TYPICAL_VARIANT)
    'Counted up from the sacrum, assuming five lumbar vertebrae.'
    """
    if not landmarks:
        return NO_LANDMARK_SENTENCE
    origins = [LANDMARK_PHRASES[landmark] for landmark in landmarks if landmark != "pin"]
    if pinned_levels:
        origins.append(f"the {'pins' if len(pinned_levels) > 1 else 'pin'} on {_join_phrases(list(pinned_levels))}")
    if set(landmarks) == {"sacrum"}:
        verb = "Counted up"
    elif set(landmarks) <= {"C2", "first rib"}:
        verb = "Counted down"
    else:
        verb = "Counted"
    region_sizes = _list_assumed_region_sizes(landmarks, levels, variant)
    assumption = f", assuming {_join_phrases(region_sizes)} vertebrae" if region_sizes else ""
    return f"{verb} from {_join_phrases(origins)}{assumption}."


def describe_series(series: Sequence[str]) -> str:
    """Return a phrase for one or more `ScanSource.series`, of which any may be empty.

    >>> describe_series(["1", "4"]), describe_series([""])
    ('series 1 and 4', 'another series')
    """
    return f"series {_join_phrases(series)}" if all(series) else "another series"


def describe_used_extensions(column: Column, counted_from: Collection[str]) -> list[str]:
    """Return a sentence for each extension that shows a landmark of `counted_from`, which names its series."""
    return [
        f"The count to {_join_phrases(landmarks)} uses {describe_series(extension.series)}."
        for extension in column.extensions
        if (landmarks := _list_used_landmark_phrases(extension, counted_from))
    ]


def describe_unused_extensions(column: Column, counted_from: Collection[str]) -> list[str]:
    """Return a sentence for each extension that the numbering does not rely on."""
    return [
        f"The count could not be verified on {describe_series(extension.series)}, which extends further "
        f"{'superiorly' if extension.is_superior else 'inferiorly'}."
        for extension in column.extensions
        if not _list_used_landmark_phrases(extension, counted_from)
    ]


def _list_used_landmark_phrases(extension: ColumnExtension, counted_from: Collection[str]) -> list[str]:
    landmarks = (LANDMARK_BY_LEVEL[level] for level in extension.column.find_visible_landmarks())
    return [LANDMARK_PHRASES[landmark] for landmark in landmarks if landmark in counted_from]


def describe_anomaly(anomaly: Anomaly, upper_label: str, lower_label: str) -> str:
    """Return one sentence on `anomaly`, which belongs to the lower of two adjacent vertebrae."""
    sentence = ANOMALY_TEMPLATES[anomaly].format(upper=upper_label, lower=lower_label)
    return sentence[0].upper() + sentence[1:]


def _list_assumed_region_sizes(landmarks: Sequence[str], levels: Sequence[str], variant: Variant) -> list[str]:
    """Return a phrase such as "five lumbar" for each region whose inferior end the numbering crosses."""
    regions = {get_region(level) for level in levels}
    phrases = []
    # Counting up from the sacrum, the body above L1 is T12 by convention, so a lumbar scan does not state it.
    is_conventional = (
        set(landmarks) == {"sacrum"} and variant.thoracic == TYPICAL_VARIANT.thoracic and "T1" not in levels
    )
    if "last rib" in landmarks or ({"thoracic", "lumbar"} <= regions and not is_conventional):
        phrases.append(f"{NUMBER_WORDS[variant.thoracic]} thoracic")
    if "lumbar" in regions and ("sacral" in regions or "sacrum" in landmarks):
        phrases.append(f"{NUMBER_WORDS[variant.lumbar]} lumbar")
    return phrases


def _join_phrases(phrases: Sequence[str]) -> str:
    *leading, last = phrases
    return f"{', '.join(leading)} and {last}" if leading else last

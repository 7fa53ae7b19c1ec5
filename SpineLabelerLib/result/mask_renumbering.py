"""Give another tool's vertebra mask the levels of a result. No voxel is added, removed or moved."""

import re
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.masks import read_mask
from SpineLabelerLib.readers.scans import Scan
from SpineLabelerLib.result.mask_matching import compute_fit, match_labels_to_levels
from SpineLabelerLib.result.mask_sampling import BodySite, MaskSampler, build_body_sites
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, TYPICAL_VARIANT, VERSE_CODES
from SpineLabelerLib.spine.vertebra import Status, format_label
from SpineLabelerLib.system.errors import InputError

MIN_FIT, MIN_CERTAIN_FIT = 0.7, 0.85
"""Of the median Dice coefficient of the bodies. Below the first a mask is refused, and below the second uncertain."""
MAX_LABEL_VALUE = np.iinfo(np.uint16).max
UNNAMED_VALUE_OFFSET = 1000
"""Added to the value of a label with no level if it could be read as a vertebra's. SPINEPS uses 100 and 200."""
MAX_VERSE_VALUE = max(VERSE_CODES.values())

KNOWN_NUMBERINGS: tuple[Mapping[int, str], ...] = (
    {value: level for level, value in VERSE_CODES.items()},  # VerSe and SPINEPS
    {50 - index: level for index, level in enumerate(TYPICAL_VARIANT.levels[:-1])},  # TotalSegmentator 2
    {41 - index: level for index, level in enumerate(TYPICAL_VARIANT.levels[:-2])},  # TotalSegmentator 1
)
"""They serve only to report a label's previous level. The new level depends on its position."""
MAX_NUMBERING_ERROR_LEVELS = 3
"""A mask follows a numbering if most labels are this close to their level in `REPORTABLE_LEVELS`."""
POOR_FIT_REASON = "The mask's labels do not fit the vertebral bodies closely, so it may belong to another scan."


class MaskLabel(NamedTuple):
    """One label of the input mask."""

    value: int
    new_value: int
    level: str | None
    """None if the label lies on no vertebra, or on several."""
    previous_level: str | None
    """The level that the mask gave the label, if its numbering or its segment names are recognized."""
    spanned_levels: tuple[str, ...]
    """The levels of the bodies that the label covers, if there are several."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MaskMatch:
    """The correspondence between the labels of `mask` and the vertebrae of `spine`."""

    mask: Volume
    spine: Spine
    labels: tuple[MaskLabel, ...]
    """Those with a level from superior to inferior, then the others by value."""
    has_poor_fit: bool
    is_confirmed: bool = False
    """True if the user has accepted the mask despite a poor fit."""

    @property
    def is_fit_uncertain(self) -> bool:
        return self.has_poor_fit and not self.is_confirmed

    def get_display_label(self, label: MaskLabel) -> str:
        """Return "L4", or "L4?" while uncertain, or "Label 1004" for a label with no level."""
        if label.level is None:
            return f"Label {label.new_value}"
        certain_levels = {vertebra.name for vertebra in self.spine.vertebrae if vertebra.certain}
        is_certain = self.spine.status == Status.CONFIDENT or label.level in certain_levels
        return format_label(label.level, is_certain and not self.is_fit_uncertain)

    @property
    def uncertainty_messages(self) -> tuple[str, ...]:
        return (*self.spine.reasons, *([POOR_FIT_REASON] if self.is_fit_uncertain else []))

    @property
    def messages(self) -> tuple[str, ...]:
        """Sentences that state a poor fit, the changed names, and the labels and vertebrae that have no counterpart."""
        poor_fit_messages = [POOR_FIT_REASON] if self.has_poor_fit else []
        return (*poor_fit_messages, *self._describe_named_labels(), *self._describe_unmatched())

    def apply(self) -> Volume:
        """Return the mask with its new values. Its `notes` are `messages`."""
        max_new_value = max(label.new_value for label in self.labels)
        dtype = np.promote_types(self.mask.voxels.dtype, np.min_scalar_type(max_new_value))
        lookup_table = np.zeros(max(label.value for label in self.labels) + 1, dtype)
        for label in self.labels:
            lookup_table[label.value] = label.new_value
        voxels, mask = lookup_table[self.mask.voxels], self.mask
        return Volume(voxels, mask.ijk_to_ras, mask.spacing_known, self.messages, doubts=self.uncertainty_messages)

    def _describe_named_labels(self) -> Iterator[str]:
        named_labels = [label for label in self.labels if label.level]
        changes = [
            f"{label.previous_level or f'label {label.value}'} to {self.get_display_label(label)}"
            for label in named_labels
            if label.level != label.previous_level
        ]
        yield f"Renamed {', '.join(changes)}." if changes else "No vertebra was renamed."
        for level in dict.fromkeys(label.level for label in named_labels):
            parts = [label for label in named_labels if label.level == level]
            if len(parts) > 1:
                values_text = _join(label.value for label in parts)
                yield f"Labels {values_text} were merged, because they share {self.get_display_label(parts[0])}."

    def _describe_unmatched(self) -> Iterator[str]:
        unnamed_labels = [label for label in self.labels if not label.level]
        for label in unnamed_labels:
            if label.spanned_levels:
                yield f"Label {_describe_value(label)} spans {_join(label.spanned_levels)}, so it has no level."
        if stray_labels := [label for label in unnamed_labels if not label.spanned_levels]:
            yield f"These labels lie on no vertebral body: {_join(map(_describe_value, stray_labels))}."
        covered_levels = {level for label in self.labels for level in (label.level, *label.spanned_levels)}
        if missing := [vertebra for vertebra in self.spine.vertebrae if vertebra.name not in covered_levels]:
            yield f"The mask has no label for {_join(map(self.spine.label, missing))}."


def renumber_mask(mask: Scan, spine: Spine) -> Volume:
    """Return another tool's vertebra mask with the VerSe values of the levels of `spine`, on its own grid.

    The result's `notes` say which names changed, and which labels span several bodies or none. Such a label keeps its
    voxels and gets no level: if its value is 28 or less, 1000 is added. A label map cannot show uncertainty, so an
    uncertain result or a poor fit issues a warning, and its reasons are in `doubts`.

    Args:
        mask: A path, a SimpleITK image or a `Volume`, with one label per vertebra in any numbering, on any grid.
        spine: The result for the scan that `mask` segments.

    Raises:
        InputError: If `mask` is not a label map, or its labels do not fit the vertebrae of `spine`.
    """
    volume, label_names = read_mask(mask)
    match = match_mask(volume, spine, label_names)
    if match.uncertainty_messages:
        warnings.warn(f"The mask's numbers are uncertain. {' '.join(match.uncertainty_messages)}", stacklevel=2)
    return match.apply()


def match_mask(mask: Volume, spine: Spine, label_names: Mapping[int, str] | None = None) -> MaskMatch:
    """Find the level of each label of `mask`. `label_names` are its segment names, by value. See `renumber_mask`."""
    if not spine.vertebrae:
        raise InputError("The mask cannot be renumbered, because no vertebrae were found in the scan.")
    mask = _convert_to_label_map(mask)
    sampler, sites = MaskSampler(mask), build_body_sites(spine)
    fit = _compute_median_fit(sampler, sites)
    if fit < MIN_FIT:
        raise InputError(
            f"The mask does not fit the vertebrae of this scan: the median Dice coefficient is {fit:.2f}, and at "
            f"least {MIN_FIT} is expected. It may belong to another scan, or its header may have another position."
        )
    matches = match_labels_to_levels(sampler, sites)
    levels = {value: matched_levels[0] for value, matched_levels in matches.items() if len(matched_levels) == 1}
    if not levels:
        raise InputError("Each of the mask's labels spans several vertebrae or none; expected one label per vertebra.")
    previous_levels = _parse_label_names(label_names or {}) or _find_numbering(levels)
    named_values = sorted(levels, key=lambda value: REPORTABLE_LEVELS.index(levels[value]))
    labels = tuple(
        MaskLabel(
            value=value,
            new_value=VERSE_CODES[levels[value]] if value in levels else _choose_unnamed_value(value, sampler.values),
            level=levels.get(value),
            previous_level=previous_levels.get(value),
            spanned_levels=() if value in levels else tuple(matches.get(value, ())),
        )
        for value in dict.fromkeys([*named_values, *sampler.values])
    )
    return MaskMatch(mask=mask, spine=spine, labels=labels, has_poor_fit=fit < MIN_CERTAIN_FIT)


def _convert_to_label_map(mask: Volume) -> Volume:
    """Return `mask` with an integer dtype, or raise `InputError` if its values cannot be labels."""
    voxels = mask.voxels
    minimum, maximum = voxels.min(), voxels.max()
    if not 0 <= minimum <= maximum <= MAX_LABEL_VALUE:
        raise InputError(f"The mask has values from {minimum} to {maximum}; expected 0 to {MAX_LABEL_VALUE}.")
    if maximum == 0:
        raise InputError("The mask is empty.")
    if voxels.dtype.kind == "f":
        voxels = voxels.astype(np.min_scalar_type(int(maximum)))
        if not np.array_equal(voxels, mask.voxels):
            raise InputError("The mask has fractional values; expected one integer label per vertebra.")
    return Volume(voxels, mask.ijk_to_ras, mask.spacing_known, buffer_owner=mask.buffer_owner)


def _compute_median_fit(sampler: MaskSampler, sites: Sequence[BodySite]) -> float:
    """Return the median of `compute_fit` over the bodies with a shape or, if none is labeled, over the others."""
    for is_segmented in (True, False):
        fits = [compute_fit(sampler, site) for site in sites if site.is_reported and site.is_segmented == is_segmented]
        if labeled_fits := [fit for fit in fits if fit is not None]:
            return float(np.median(labeled_fits))
    return 0.0


def _find_numbering(levels: Mapping[int, str]) -> Mapping[int, str]:
    """Return the one of `KNOWN_NUMBERINGS` that approximately gives most values their `levels`, or an empty one."""

    def count_close_levels(numbering: Mapping[int, str]) -> int:
        return sum(
            abs(REPORTABLE_LEVELS.index(numbering[value]) - REPORTABLE_LEVELS.index(level))
            <= MAX_NUMBERING_ERROR_LEVELS
            for value, level in levels.items()
            if value in numbering
        )

    best_numbering = max(KNOWN_NUMBERINGS, key=count_close_levels)
    return best_numbering if count_close_levels(best_numbering) > len(levels) / 2 else {}


def _parse_label_names(label_names: Mapping[int, str]) -> dict[int, str]:
    """Return the level of each name that has exactly one.

    >>> _parse_label_names({1: "vertebrae_L4", 2: "L5 vertebra", 3: "L4-L5", 4: "liver"})
    {1: 'L4', 2: 'L5'}
    """
    words_by_value = {value: re.split("[^A-Z0-9]", name.upper()) for value, name in label_names.items()}
    levels_by_value = {value: set(words) & set(REPORTABLE_LEVELS) for value, words in words_by_value.items()}
    return {value: levels.pop() for value, levels in levels_by_value.items() if len(levels) == 1}


def _choose_unnamed_value(value: int, used_values: Collection[int]) -> int:
    if value > MAX_VERSE_VALUE:
        return value
    candidates = count(value + UNNAMED_VALUE_OFFSET, UNNAMED_VALUE_OFFSET)
    return next(candidate for candidate in candidates if candidate not in used_values)


def _describe_value(label: MaskLabel) -> str:
    return str(label.value) if label.new_value == label.value else f"{label.value} (now {label.new_value})"


def _join(items: Iterable[object]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    *leading, last = map(str, items)
    return f"{', '.join(leading)} and {last}" if leading else last

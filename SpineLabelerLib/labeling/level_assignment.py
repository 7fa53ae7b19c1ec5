"""Assigns levels to the bodies of a column. It is an inexpensive pure function of the column, pins and variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, normalize_vectors
from SpineLabelerLib.labeling.exam_numbering import number_exam
from SpineLabelerLib.labeling.level_certainty import find_certain_levels
from SpineLabelerLib.labeling.numbering import NumberingEstimate
from SpineLabelerLib.labeling.numbering_text import find_used_landmarks
from SpineLabelerLib.labeling.pins import match_pins_to_bodies
from SpineLabelerLib.labeling.posterior import BodyLevels
from SpineLabelerLib.labeling.uncertainty import PARAMETERS
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.shape import Shape
from SpineLabelerLib.spine.uncertainty import UncertaintyReason
from SpineLabelerLib.spine.vertebra import Disc, Pins, Vertebra


@dataclass(frozen=True, eq=False, kw_only=True)
class LevelAssignment:
    """The labeled vertebrae of a column, and the basis of their numbering."""

    column: Column
    """The input column, including any bodies that pins added."""
    vertebrae: tuple[Vertebra, ...]
    variant: Variant
    pins: Mapping[str, Point]
    """The center of each pinned body, from superior to inferior."""
    counted_from: tuple[str, ...]
    reasons: tuple[UncertaintyReason, ...]
    runner_up: BodyLevels
    """Each vertebra's level in the runner-up numbering. Empty if there is none, or if `reasons` is empty."""


def compute_level_assignment(column: Column, pins: Pins, variant: Variant | None) -> LevelAssignment | None:
    """Assign consecutive levels to the bodies of `column`. Return None if no complete body receives a level.

    Raises:
        PinError: If a pin is invalid, or conflicts with another pin or with `variant`.
    """
    column, pinned_levels = match_pins_to_bodies(column, pins)
    numbering = number_exam(column, pinned_levels, variant)
    if numbering is None:
        return None
    estimate, reasons = numbering.estimate, numbering.reasons
    vertebrae = _build_vertebrae(estimate, numbering.reported_indices, find_certain_levels(estimate, reasons))
    centers = {str(estimate.levels[index]): as_point(estimate.column.ras[index]) for index in estimate.reported_indices}
    runner_up = estimate.runner_up if reasons else None
    return LevelAssignment(
        column=column,
        vertebrae=vertebrae,
        variant=estimate.variant,
        pins={level: as_point(column.ras[index]) for index, level in sorted(pinned_levels.items())},
        counted_from=find_used_landmarks(estimate.column, centers, bool(pinned_levels), estimate.variant),
        reasons=numbering.scan_reasons,
        runner_up=tuple(runner_up[index] for index in numbering.reported_indices) if runner_up else (),
    )


def get_reported_shape(column: Column, body_index: int, level: str | None) -> Shape | None:
    """Return the shape of the body at `body_index`, or None if `level` is C1, which has no vertebral body."""
    return None if level == "C1" else column.shapes[body_index]


def build_discs(vertebrae: Sequence[Vertebra], column: Column) -> tuple[Disc, ...]:
    """Return the disc between each pair of adjacent `vertebrae`, except C1 and C2."""
    return tuple(_build_disc(upper, lower, column) for upper, lower in pairwise(vertebrae) if upper.name != "C1")


def _build_vertebrae(estimate: NumberingEstimate, indices: Sequence[int], is_certain: Array) -> tuple[Vertebra, ...]:
    column, confidences = estimate.column, estimate.confidences
    if not estimate.has_reference:
        confidences = confidences * PARAMETERS.max_confidence_without_landmark
    return tuple(
        Vertebra(
            name=str(estimate.levels[index]),
            ras=as_point(column.ras[index]),
            confidence=float(confidences[index]),
            inferred=bool(column.scores[index] == 0),
            note=column.notes[index],
            certain=bool(is_certain[index]),
            shape=get_reported_shape(column, index, estimate.levels[index]),
        )
        for index in indices
    )


def _build_disc(upper: Vertebra, lower: Vertebra, column: Column) -> Disc:
    """Center the disc between the endplates if both exist, else at the detected disc, else between the body centers."""
    name = f"{upper.name}-{lower.name}"
    if upper.shape and lower.shape:
        middles = (upper.shape.middles[1], lower.shape.middles[0])
        normals = (upper.shape.endplates[1].normal, lower.shape.endplates[0].normal)
        return Disc(name, as_point(np.mean(middles, 0)), as_point(normalize_vectors(np.sum(normals, 0))))
    displacement = np.subtract(upper.ras, lower.ras)
    detected_centers = column.find_discs_between(upper.ras, lower.ras)
    center = detected_centers.mean(0) if len(detected_centers) else lower.ras + displacement / 2
    return Disc(name, as_point(center), as_point(normalize_vectors(displacement)))

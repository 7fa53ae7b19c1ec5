"""The vertebral column: the ordered bodies and their evidence, before levels are assigned.

Corrections reassign levels from the column, so they need no second detection.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, project_onto_polyline
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION, SUPERIOR
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVELS
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.ribs import UNKNOWN_RIB_PAIR, LastRib, RibPair, find_last_rib, parse_rib_pair
from SpineLabelerLib.spine.shape import Shape
from SpineLabelerLib.system.errors import InputError

T = TypeVar("T")


class Anomaly(StrEnum):
    """An abnormality of a body, or of the disc above it, that is relevant to the numbering."""

    NONE = ""
    BLOCK_VERTEBRA = "fused"
    """The lower half of a block vertebra, which has no disc space and could also be one tall body."""
    RUDIMENTARY_DISC = "bridged"
    """Little or no disc is visible above the body, but the spacing or a disc remnant supports the numbering."""
    VERTEBRA_PLANA = "flat"
    """A flattened body that, with its two discs, could also be one tall disc."""
    COLLAPSED = "crushed"
    """The body has lost half its height, but was detected and segmented."""
    POSSIBLE_UNDETECTED_VERTEBRA = "suspect"
    """The body or the disc above it may contain an undetected vertebra. No body was inserted."""


UNCERTAIN_ANOMALIES = (Anomaly.BLOCK_VERTEBRA, Anomaly.VERTEBRA_PLANA, Anomaly.POSSIBLE_UNDETECTED_VERTEBRA)
"""The anomalies that make a result uncertain. The others are reported in notes."""
MAX_DISC_OFFSET_FRACTION = 0.25
"""Maximum distance of a detected disc from the midpoint of two bodies, as a fraction of their spacing."""
MIN_LANDMARK_PROBABILITY = 0.5
"""A landmark is visible if a complete body has at least this probability of being it."""
MIN_TRUNCATED_SACRUM_PROBABILITY = 0.9
"""The same for an S1 that the scan boundary truncates. In 1,646 cropped training scans, a truncated L5 reached 0.84."""
MIN_DIRECTION_PROBABILITY = 0.85
"""A landmark of this probability shows the direction. In 141 inverted training crops, false ones reached 0.8."""


@dataclass(frozen=True, eq=False)
class Column:
    """Vertebral bodies from superior to inferior. Each array except `discs` and `axes` has one row per body.

    Field metadata drives validation. An array field gives its `row_shape`, and is copied and made read-only. A tuple
    field gives the `default_item` that every body receives if the tuple is empty.
    """

    ras: Array = field(metadata={"row_shape": (3,)})
    """(bodies, 3) body centers in mm."""
    evidence: Array = field(metadata={"row_shape": (len(LEVELS),)})
    """(bodies, levels) calibrated log likelihood of each of `LEVELS`."""
    landmark_probabilities: Array = field(metadata={"row_shape": (len(LANDMARK_LEVELS),)})
    """(bodies, landmarks) probability of each of `LANDMARK_LEVELS`."""
    scores: Array = field(metadata={"row_shape": ()})
    """(bodies,) detection scores: zero for a body that gap filling inferred, one for a body that the user placed."""
    is_complete: Array = field(metadata={"row_shape": (), "dtype": bool})
    """(bodies,) False where the scan boundary truncates the body, which is then numbered but not reported."""
    discs: Array = field(metadata={"row_shape": (3,), "per_body": False})
    """(discs, 3) RAS centers of the detected discs."""
    min_sacral_confidence: float = 1.0
    """The detector's calibrated minimum confidence for a numbering from the sacrum."""
    quality_warnings: tuple[str, ...] = ()
    """Warnings about image quality. A pin resolves them."""
    acquisition_warnings: tuple[str, ...] = ()
    """Warnings about the acquisition, such as misregistered stations. Only confirming the result resolves them."""
    notes: tuple[str, ...] = field(default=(), metadata={"default_item": ""})
    """The user's note on each body."""
    dismissed_findings: tuple[tuple[str, ...], ...] = field(default=(), metadata={"default_item": (), "parse": tuple})
    """The codes of the findings that the user dismissed at each body."""
    shapes: tuple[Shape | None, ...] = field(default=(), metadata={"default_item": None})
    """The shape of each body, or None where it failed validation."""
    shape_limitations: tuple[Limitation | None, ...] = field(default=(), metadata={"default_item": None})
    """For a body without a shape, the defect of the scan that explains this. None if the scan shows the body well."""
    ribs: tuple[RibPair, ...] = field(default=(), metadata={"default_item": UNKNOWN_RIB_PAIR, "parse": parse_rib_pair})
    """The right and left rib classification of each body."""
    anomalies: tuple[Anomaly, ...] = field(default=(), metadata={"default_item": Anomaly.NONE, "parse": Anomaly})
    """The anomaly of each body."""
    axes: Array = field(default_factory=HEADER_ORIENTATION.copy, metadata={"row_shape": (3,), "per_body": False})
    """(3, 3) the patient's right, anterior and superior directions in RAS. They differ from the RAS axes if the scan's
    header has the wrong orientation or the result has been rotated."""
    is_direction_known: bool = True
    """False if the order of the bodies does not show which end is superior, so that only the header states it."""
    field_of_view: Array = field(default_factory=lambda: np.zeros(0), metadata={"row_shape": (3,), "per_body": False})
    """(3, 3) RAS corners of a sagittal slice of the scan: one corner, then its two neighbors. Empty if unknown."""
    extensions: tuple[ColumnExtension, ...] = ()
    """What other series of the exam show beyond the ends of the column: at most one extension for each end."""

    def __post_init__(self) -> None:
        body_count = len(self.ras)
        for attribute in fields(self):
            name, metadata, value = attribute.name, attribute.metadata, getattr(self, attribute.name)
            if "row_shape" in metadata:
                value = np.array(value, metadata.get("dtype", float)).reshape(-1, *metadata["row_shape"])
                if not np.isfinite(value).all():
                    raise InputError(f"Column.{name} must be finite, but contains NaN or infinity.")
                value.flags.writeable = False
            elif "default_item" in metadata:
                items = map(metadata["parse"], value) if "parse" in metadata else value
                value = tuple(items) or (metadata["default_item"],) * body_count
            else:
                continue
            if metadata.get("per_body", True) and len(value) != body_count:
                raise InputError(f"Column.{name} has length {len(value)}; expected {body_count}, one item per body.")
            object.__setattr__(self, name, value)
        if self.axes.shape != (3, 3):
            raise InputError(f"Column.axes has shape {self.axes.shape}; expected (3, 3).")
        if len(self.field_of_view) not in (0, 3):
            raise InputError(f"Column.field_of_view has {len(self.field_of_view)} corners; expected 0 or 3.")

    def __len__(self) -> int:
        return len(self.ras)

    @classmethod
    def create_empty(cls) -> Column:
        """Create a column with no bodies."""
        no_rows = np.zeros(0)
        return cls(no_rows, no_rows, no_rows, no_rows, no_rows, no_rows)

    def find_visible_landmarks(self) -> dict[str, int]:
        """Return the index of the most probable body for each visible landmark level, from superior to inferior."""
        is_clear_sacrum = (np.array(LANDMARK_LEVELS) == "S1") & (
            self.landmark_probabilities >= MIN_TRUNCATED_SACRUM_PROBABILITY
        )
        probabilities = self.landmark_probabilities * (self.is_complete[:, None] | is_clear_sacrum)
        return {
            level: int(body_probabilities.argmax())
            for level, body_probabilities in zip(LANDMARK_LEVELS, probabilities.T, strict=True)
            if body_probabilities.max(initial=0) >= MIN_LANDMARK_PROBABILITY
        }

    @cached_property
    def last_rib(self) -> LastRib | None:
        """The last rib, or None unless the ribs visibly end at a complete body."""
        last_rib = find_last_rib(self.ribs, self.evidence.argmax(1).tolist())
        return last_rib if last_rib and self.is_complete[last_rib.body_index] else None

    @property
    def has_known_direction(self) -> bool:
        """Whether the order of the bodies or an unmistakable landmark shows which end is superior."""
        return self.is_direction_known or bool((self.landmark_probabilities >= MIN_DIRECTION_PROBABILITY).any())

    def find_body_index(self, ras: ArrayLike) -> int:
        """Return the index of the body nearest to the point `ras`."""
        return int(np.linalg.norm(self.ras - np.asarray(ras), axis=1).argmin())

    def find_discs_between(self, upper_ras: ArrayLike, lower_ras: ArrayLike) -> Array:
        """Return the (n, 3) centers of the detected discs near the midpoint of two body centers."""
        displacement = np.subtract(upper_ras, lower_ras)
        offsets = np.linalg.norm(self.discs - lower_ras - displacement / 2, axis=1)
        return self.discs[offsets < MAX_DISC_OFFSET_FRACTION * np.linalg.norm(displacement)]

    def insert_body(self, ras: ArrayLike, score: float = 1.0) -> Column:
        """Return a copy with a new body at `ras`, ordered by its position along the column. It has no evidence."""
        point = np.asarray(ras, float)
        if len(self) > 1:
            index = int(np.clip(np.ceil(project_onto_polyline(self.ras, point)[0]), 0, len(self)))
        else:
            index = int(np.sum((self.ras - point) @ self.axes[SUPERIOR] > 0))
        return replace(
            self,
            ras=np.insert(self.ras, index, point, 0),
            evidence=np.insert(self.evidence, index, 0.0, 0),
            landmark_probabilities=np.insert(self.landmark_probabilities, index, 0.0, 0),
            scores=np.insert(self.scores, index, score),
            is_complete=np.insert(self.is_complete, index, True),
            notes=_insert_item(self.notes, index, ""),
            dismissed_findings=_insert_item(self.dismissed_findings, index, ()),
            shapes=_insert_item(self.shapes, index, None),
            shape_limitations=_insert_item(self.shape_limitations, index, None),
            ribs=_insert_item(self.ribs, index, UNKNOWN_RIB_PAIR),
            anomalies=_insert_item(self.anomalies, index, Anomaly.NONE),
        )

    def remove_body(self, index: int) -> Column:
        """Return a copy without the body at `index`."""
        return replace(
            self,
            ras=np.delete(self.ras, index, 0),
            evidence=np.delete(self.evidence, index, 0),
            landmark_probabilities=np.delete(self.landmark_probabilities, index, 0),
            scores=np.delete(self.scores, index),
            is_complete=np.delete(self.is_complete, index),
            notes=_remove_item(self.notes, index),
            dismissed_findings=_remove_item(self.dismissed_findings, index),
            shapes=_remove_item(self.shapes, index),
            shape_limitations=_remove_item(self.shape_limitations, index),
            ribs=_remove_item(self.ribs, index),
            anomalies=_remove_item(self.anomalies, index),
        )

    def select_bodies(self, indices: Sequence[int]) -> Column:
        """Return a copy with only the bodies at `indices`, in that order."""
        selected: dict[str, Any] = {}
        for name in PER_BODY_FIELD_NAMES:
            values = getattr(self, name)
            selected[name] = tuple(values[index] for index in indices)
        return replace(self, **selected)

    def add_bodies(self, other: Column, at_start: bool) -> Column:
        """Return a copy with the bodies of `other` before the first body or after the last."""
        upper, lower = (other, self) if at_start else (self, other)
        joined: dict[str, Any] = {name: (*getattr(upper, name), *getattr(lower, name)) for name in PER_BODY_FIELD_NAMES}
        return replace(self, **joined)

    def replace_note(self, index: int, note: str) -> Column:
        """Return a copy in which the body at `index` has `note`."""
        return replace(self, notes=_replace_item(self.notes, index, note))

    def replace_dismissed_findings(self, index: int, codes: tuple[str, ...]) -> Column:
        """Return a copy in which the findings with `codes` are dismissed at the body at `index`."""
        return replace(self, dismissed_findings=_replace_item(self.dismissed_findings, index, codes))

    def replace_shape(self, index: int, shape: Shape | None) -> Column:
        """Return a copy in which the body at `index` has `shape`."""
        return replace(self, shapes=_replace_item(self.shapes, index, shape))

    def replace_anomaly(self, index: int, anomaly: Anomaly) -> Column:
        """Return a copy in which the body at `index` has `anomaly`."""
        return replace(self, anomalies=_replace_item(self.anomalies, index, anomaly))

    def move_body(self, index: int, ras: ArrayLike) -> Column:
        """Return a copy with the body at `index` moved to the user's point `ras`, and marked complete.

        The body keeps its index. It keeps its shape only if the shape contains `ras`.
        """
        centers, scores, is_complete = self.ras.copy(), self.scores.copy(), self.is_complete.copy()
        centers[index], scores[index], is_complete[index] = ras, 1.0, True
        shape = self.shapes[index]
        column = replace(self, ras=centers, scores=scores, is_complete=is_complete)
        return column if shape and shape.contains_point(centers[index]) else column.replace_shape(index, None)


class ColumnExtension(NamedTuple):
    """The bodies that other series show beyond one end of a column. They are counted, but never reported."""

    series: tuple[str, ...]
    """`ScanSource.series` of each series, starting with the nearest."""
    is_superior: bool
    column: Column
    """The bodies, translated to continue the column, with the warnings of their series. It is empty if the series could
    not be matched to the column, or show no landmark."""


PER_BODY_FIELD_NAMES = tuple(
    attribute.name for attribute in fields(Column) if attribute.metadata and attribute.metadata.get("per_body", True)
)


def _insert_item(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index:])


def _remove_item(items: tuple[T, ...], index: int) -> tuple[T, ...]:
    return items[:index] + items[index + 1 :]


def _replace_item(items: tuple[T, ...], index: int, item: T) -> tuple[T, ...]:
    return (*items[:index], item, *items[index + 1 :])

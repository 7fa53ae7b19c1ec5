"""The output of a detector, which is the input of labeling, and the detector's calibration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVELS

MAX_DUPLICATE_DISTANCE_LEVELS = 0.4
"""Detections within this many level heights belong to one body. It is about half a body, excluding its disc."""
MAX_AGREEMENT_DISTANCE_LEVELS = 0.25
"""Detections within this many level heights agree on the body's position. This is δ/4 in the thesis (3.6, 3.8)."""


@dataclass(frozen=True, eq=False)
class Candidates:
    """Candidate vertebral bodies, with one row per candidate in each array. Indexing selects rows."""

    centers: Array
    """(n, 3) sagittal frame coordinates in mm: inferior, posterior, right."""
    level_heights: Array
    """(n,) predicted distance to the next body in mm."""
    sagittal_angles: Array
    """(n,) angle of the body's inferior axis from the vertical in radians, positive toward posterior."""
    scores: Array
    """(n,) probability that the candidate is a vertebral body. Zero marks one that gap filling inferred."""
    level_probabilities: Array
    """(n, 26) probability of each of `LEVELS`."""
    landmark_probabilities: Array
    """(n, 3) probability of each of `LANDMARK_LEVELS`, from the candidate's appearance alone."""
    slice_indices: Array
    """(n,) index of the slice or inference pass that detected the candidate. 0 is nearest the midline."""

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, indices: Array | slice | list[int]) -> Candidates:
        return Candidates(*(getattr(self, attribute.name)[indices] for attribute in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[Candidates]) -> Candidates:
        """Concatenate `parts` in order. An empty sequence gives no candidates."""
        parts = parts or [cls.create_inferred(np.zeros((0, 3)), np.zeros(0), np.zeros(0))]
        return cls(*(np.concatenate([getattr(part, attribute.name) for part in parts]) for attribute in fields(cls)))

    @classmethod
    def create_inferred(cls, centers: Array, level_heights: Array, sagittal_angles: Array) -> Candidates:
        """Create undetected candidates, which have a score of zero and uniform level probabilities."""
        count = len(centers)
        return cls(
            centers,
            level_heights,
            sagittal_angles,
            scores=np.zeros(count),
            level_probabilities=np.full((count, len(LEVELS)), 1 / len(LEVELS)),
            landmark_probabilities=np.zeros((count, len(LANDMARK_LEVELS))),
            slice_indices=np.zeros(count, int),
        )

    def sort_superior_first(self) -> Candidates:
        """Return the candidates sorted from superior to inferior."""
        return self[np.argsort(self.centers[:, 0])]

    def replace_lateral_positions(self, lateral_positions: Array) -> Candidates:
        """Return the candidates with their right coordinates replaced by the (n,) `lateral_positions` in mm."""
        return replace(self, centers=np.column_stack([self.centers[:, :2], lateral_positions]))

    def remove_duplicates(self, min_distance: float) -> Candidates:
        """Return the candidates that are at least `min_distance` level heights from every earlier one."""
        is_duplicate = np.triu(self.compute_distances() < min_distance, 1).any(0)
        return self[np.flatnonzero(~is_duplicate)]

    def compute_distances(self) -> Array:
        """Return the (n, n) pairwise distances in the sagittal plane, in units of each pair's mean level height.

        >>> centers = np.array([[0, 0, 0], [36, 48, 9]])
        >>> Candidates.create_inferred(centers, np.array([20, 40]), np.zeros(2)).compute_distances().tolist()
        [[0.0, 2.0], [2.0, 0.0]]
        """
        inferior, posterior = self.centers[:, 0], self.centers[:, 1]
        distances = np.hypot(inferior[:, None] - inferior, posterior[:, None] - posterior)
        return distances / ((self.level_heights[:, None] + self.level_heights) / 2)


@dataclass(frozen=True, eq=False)
class Detections:
    """A detector's output for one scan."""

    bodies: Candidates
    discs: Array = field(default_factory=lambda: np.zeros((0, 3)))
    """(m, 3) sagittal frame coordinates of disc centers, unordered. A disc may occur several times."""
    quality_warnings: tuple[str, ...] = ()
    """A message for the user about each limit of the detector that the scan exceeds."""


@dataclass(frozen=True)
class Calibration:
    """The weights that convert one detector's outputs to log odds, and its decision thresholds.

    Training fits every field. The defaults are only initial values.
    """

    level_weight: float = 0.5
    """Weight of each body's predicted level probabilities."""
    landmark_weight: float = 0.5
    """Weight of each body's landmark probabilities."""
    geometry_weight: float = 0.3
    """Weight of the column's curvature and body spacing."""
    upper_sacrum_weight: float = 1.0
    """Weight of the preference for the upper of two bodies that both resemble S1."""
    min_sacral_confidence: float = 0.97
    """Minimum confidence of a numbering from the sacrum in a confident result."""
    min_mean_score: float = 0.55
    """Minimum mean detection score of the bodies in a confident result."""
    min_spine_score: float = 0.6
    """Minimum sum of squared detection scores for a column to be accepted as a spine."""

    @property
    def weights(self) -> list[float]:
        """The weights in the order of the evidence terms."""
        return [self.level_weight, self.landmark_weight, self.geometry_weight, self.upper_sacrum_weight]

    def to_dict(self) -> dict[str, float]:
        """Return the `calibration` object of `model.json`."""
        return {
            "level_weight": self.level_weight,
            "anchor_weight": self.landmark_weight,
            "shape_weight": self.geometry_weight,
            "upper_weight": self.upper_sacrum_weight,
            "confident_from": self.min_sacral_confidence,
            "clear_from": self.min_mean_score,
            "spine_from": self.min_spine_score,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, float]) -> Calibration:
        """Parse the `calibration` object of `model.json`. A missing key takes its default value."""
        values = cls().to_dict() | dict(stored)
        return cls(
            level_weight=values["level_weight"],
            landmark_weight=values["anchor_weight"],
            geometry_weight=values["shape_weight"],
            upper_sacrum_weight=values["upper_weight"],
            min_sacral_confidence=values["confident_from"],
            min_mean_score=values["clear_from"],
            min_spine_score=values["spine_from"],
        )


@dataclass(frozen=True)
class Stages:
    """Switches for the optional stages of the thesis's method. Disable one only for an ablation study."""

    rescaling: bool = True
    merging: bool = True
    repair: bool = True
    regression: bool = True

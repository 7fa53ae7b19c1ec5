"""A case's labels as training targets: in the sagittal frame, with the ends of the spine extrapolated."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.datasets.skipped_levels import interpolate_skipped_bodies
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, normalize_vectors
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.anatomy import C1, C2, L5, LEVEL_INDEX, LEVELS, S1, S2
from SpineLabelerLib.training.pseudo_labels import merge_pseudo_labels

CANONICAL_FRAME = SagittalFrame.from_volume(Volume(np.zeros((1, 1, 1)), np.eye(4)))
"""The sagittal frame that is aligned with the RAS axes, for labels that have no scan."""
UNKNOWN_LEVEL = -1
LABEL_WEIGHTS = {LabelProvenance.PEOPLE: 1.0, LabelProvenance.MODEL: 0.4, LabelProvenance.DERIVED: 0.03}
"""The loss weight of a label's exact position. Centers derived from discs lie too far anterior, so theirs is low."""
ESTIMATED_LABEL_WEIGHT = 0.15
"""The loss weight of a pseudo-label, or of a point that is estimated from its neighbors."""
MAX_MATCH_DISTANCE = 0.35
"""In level heights: two points within this distance mark the same body or disc."""
C1_TO_C2_DISTANCE = 1.05
"""In level heights at C3. The point of C1 is on the dens."""


@dataclass(frozen=True)
class SacralExtrapolation:
    """Predicts the displacement to the next sacral body, which is angled further posterior than the previous one."""

    length_factor: float
    """Multiplies the body spacing."""
    angle_factor: float
    """Multiplies the previous displacement's sagittal angle."""
    added_degrees: float

    def predict_displacement(self, previous_displacement: Array, spacing_mm: float) -> Array:
        """Return the next displacement. Both are (inferior, posterior, right) in millimeters."""
        inferior, posterior, _ = previous_displacement
        angle = self.angle_factor * np.arctan2(posterior, inferior) + np.radians(self.added_degrees)
        return self.length_factor * spacing_mm * np.array([np.cos(angle), np.sin(angle), 0.0])


L5_TO_S1 = SacralExtrapolation(length_factor=0.9, angle_factor=0.9, added_degrees=29)
DISC_TO_S1 = SacralExtrapolation(length_factor=0.44, angle_factor=0.75, added_degrees=38)
S1_TO_S2 = SacralExtrapolation(length_factor=0.84, angle_factor=0.7, added_degrees=38)


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """Labeled points from superior to inferior, as (inferior, posterior, right) in millimeters or a crop's pixels."""

    bodies: Array
    """(bodies, 3)."""
    levels: Array
    """(bodies,): indices into `LEVELS`, or `UNKNOWN_LEVEL`."""
    label_weights: Array
    """(bodies,): the loss weight of each exact position, up to 1."""
    discs: Array
    """(discs, 3)."""

    @property
    def level_heights(self) -> Array:
        return compute_level_heights(self.bodies)

    @property
    def sagittal_angles(self) -> Array:
        """(bodies,): the angle of the centerline from the inferior axis toward posterior, in radians."""
        if len(self.bodies) < 2:
            return np.zeros(len(self.bodies))
        inferior, posterior, _ = np.gradient(self.bodies, axis=0).T
        return np.arctan2(posterior, inferior)

    def translate_points(self, offset: Array) -> "GroundTruth":
        return replace(self, bodies=self.bodies + offset, discs=self.discs + offset)

    def insert_estimated_body(self, index: int, center: Array, level: int) -> "GroundTruth":
        return replace(
            self,
            bodies=np.insert(self.bodies, index, center, 0),
            levels=np.insert(self.levels, index, level),
            label_weights=np.insert(self.label_weights, index, ESTIMATED_LABEL_WEIGHT),
        )


def encode_levels(names: tuple[str | None, ...]) -> Array:
    """Return the network's level classes. Lumbar bodies are counted from the sacrum, so the lowest is always L5.

    >>> [LEVELS[level] for level in encode_levels(("L4", "L5", "L6", "S1"))]
    ['L3', 'L4', 'L5', 'S1']
    """
    lumbar_count = 6 if "L6" in names else 4 if ("L4", "S1") in pairwise(names) else 5
    levels = np.array([LEVEL_INDEX.get(name or "", UNKNOWN_LEVEL) for name in names], int)
    for index, name in enumerate(names):
        if name and name[0] == "L":
            levels[index] = L5 - (lumbar_count - int(name[1:]))
    return levels


def build_ground_truth(case: Case, frame: SagittalFrame) -> GroundTruth:
    """Return the labels of `case` in `frame`, estimating C1, S1, S2, skipped bodies and discs if missing."""
    names, ras, is_pseudo_label = merge_pseudo_labels(case)
    names, ras, is_interpolated = interpolate_skipped_bodies(replace(case, names=names, ras=ras))
    weights = np.full(len(names), ESTIMATED_LABEL_WEIGHT)
    weights[~is_interpolated] = np.where(is_pseudo_label, ESTIMATED_LABEL_WEIGHT, LABEL_WEIGHTS[case.provenance])
    ground_truth = GroundTruth(frame.from_ras(ras), encode_levels(names), weights, frame.from_ras(case.discs))
    return _interpolate_discs(_extrapolate_ends(ground_truth)) if len(names) > 1 else ground_truth


def complete_labels(case: Case) -> Case:
    """Return `case` with its pseudo-labels and estimated bodies, for trainers that use no sagittal frame."""
    if len(case.names) < 2 or {"L6", "T13"} & set(case.names):
        return case
    ground_truth = build_ground_truth(case, CANONICAL_FRAME)
    names = tuple(None if level == UNKNOWN_LEVEL else LEVELS[level] for level in ground_truth.levels)
    return replace(case, names=names, ras=CANONICAL_FRAME.to_ras(ground_truth.bodies))


def renumber_ground_truth(ground_truth: GroundTruth, shift: int) -> GroundTruth:
    """Return the labels with `shift` added to every level, as another rater might number an ambiguous junction."""
    levels = ground_truth.levels + shift
    is_kept = levels <= S2
    shifted = GroundTruth(
        ground_truth.bodies[is_kept], levels[is_kept], ground_truth.label_weights[is_kept], ground_truth.discs
    )
    return _interpolate_discs(_extrapolate_ends(shifted))


def _extrapolate_ends(labels: GroundTruth) -> GroundTruth:
    """Add C1 above C2, S1 below L5, and S2 below S1."""
    if labels.levels[0] == C2:
        c2, c3 = labels.bodies[:2]
        labels = labels.insert_estimated_body(
            0, c2 + normalize_vectors(c2 - c3) * C1_TO_C2_DISTANCE * labels.level_heights[1], C1
        )
    if labels.levels[-1] == L5:
        labels = labels.insert_estimated_body(len(labels.bodies), _estimate_s1_center(labels), S1)
    if labels.levels[-1] == S1:
        l5, s1 = labels.bodies[-2:]
        s2 = s1 + S1_TO_S2.predict_displacement(s1 - l5, float(np.linalg.norm(s1 - l5)))
        labels = labels.insert_estimated_body(len(labels.bodies), s2, S2)
    return labels


def _estimate_s1_center(labels: GroundTruth) -> Array:
    """Extrapolate from the L5-S1 disc if it is labeled, and otherwise from L4 and L5."""
    l4, l5 = labels.bodies[-2:]
    spacing_mm = float(np.linalg.norm(l5 - l4))
    inferior_discs = labels.discs[labels.discs[:, 0] > l5[0]]
    if len(inferior_discs):
        disc = inferior_discs[inferior_discs[:, 0].argmax()]
        return disc + DISC_TO_S1.predict_displacement(disc - l5, spacing_mm)
    return l5 + L5_TO_S1.predict_displacement(l5 - l4, spacing_mm)


def _interpolate_discs(labels: GroundTruth) -> GroundTruth:
    """Return one disc for each pair of adjacent bodies from C2 to S1: the labeled point, or else their midpoint."""
    discs = (labels.bodies[:-1] + labels.bodies[1:]) / 2
    for labeled_disc in labels.discs:
        distances = np.linalg.norm(discs - labeled_disc, axis=1)
        if distances.min() < MAX_MATCH_DISTANCE * labels.level_heights[distances.argmin()]:
            discs[distances.argmin()] = labeled_disc
    return replace(labels, discs=discs[~np.isin(labels.levels[:-1], (C1, S1))])

"""Labeled slices for the sliding-window detectors, which classify windows as positive, negative or ignored.

Poses are (n, 4): row, column, level height in pixels, and rotation in radians.
"""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.labels import MaskKind
from SpineLabelerLib.detection.sliding_window.pyramid import (
    SACRUM_WINDOW,
    VERTEBRA_WINDOW,
    DetectionWindow,
    FeaturePyramid,
)
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.spine.anatomy import C1, C2, S1, S2
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL, GroundTruth, build_ground_truth
from SpineLabelerLib.training.sagittal.sections import extract_sections

POSITIVE, IGNORED, NEGATIVE = 1, 0, -1
JITTER_STDS = np.array([0.055, 0.055, 0.06, 0.08])
"""Similar to the pyramid's strides: three fractions of the level height, and the rotation in radians."""
MIN_EDGE_MARGIN_PIXELS = 4
"""A body whose center is closer to the slice's border is too truncated to be a positive."""
CONE_START, CONE_HALF_WIDTH, CONE_SLOPE = 0.5, 0.6, 0.5
"""The region past each end of the labels where the spine may continue, in level heights."""
BOX_ANGLE_OFFSETS = np.radians(np.arange(-14, 15, 2))
"""Searched around the centerline's angle. A body is nearly square, so a wider search could select its diagonal."""


@dataclass(frozen=True)
class PoseTolerance:
    max_distance: float
    """In level heights."""
    max_log_size_error: float

    def is_satisfied(self, distances: Array, log_size_errors: Array) -> Array:
        return (distances < self.max_distance) & (log_size_errors < self.max_log_size_error)


POSITIVE_TOLERANCE = PoseTolerance(max_distance=0.25, max_log_size_error=0.3)
"""A quarter of a body, as in the thesis, and about two pyramid levels."""
IGNORED_TOLERANCE = PoseTolerance(max_distance=0.32, max_log_size_error=0.45)
"""A near miss resembles a positive too closely to be a negative."""


@dataclass(frozen=True, eq=False)
class LabeledSlice:
    image: FeaturePyramid
    ground_truth: GroundTruth
    body_angles: Array
    """(bodies,) in radians."""

    @classmethod
    def from_case(cls, case: Case, rng: np.random.Generator) -> "LabeledSlice":
        assert case.scan
        frame = SagittalFrame.from_volume(read_scan(case.scan))
        ground_truth = build_ground_truth(case, frame)
        section = extract_sections(frame, ground_truth, rng)[0]
        angles = ground_truth.sagittal_angles
        if case.mask and case.mask_kind == MaskKind.BODY:
            angles = _fit_box_angles(SagittalFrame.from_volume(read_scan(case.mask)), ground_truth)
        return cls(FeaturePyramid(section.image, section.hounsfield), section.ground_truth, angles)

    def select_targets(self, window: DetectionWindow) -> Array:
        """Return a (bodies,) mask of the bodies that the model for `window` should detect."""
        levels, centers = self.ground_truth.levels, self.ground_truth.bodies[:, :2]
        if window is VERTEBRA_WINDOW:
            has_level = ~np.isin(levels, (C1, C2, S1, S2))
        else:
            has_level = levels == (S1 if window is SACRUM_WINDOW else C2)
        max_center = np.subtract(self.image.shape, MIN_EDGE_MARGIN_PIXELS)
        return has_level & ((centers > MIN_EDGE_MARGIN_PIXELS) & (centers < max_center)).all(axis=1)

    def compute_poses(self, window: DetectionWindow) -> Array:
        """Return the pose of `window` on each body."""
        ground_truth = self.ground_truth
        return np.column_stack(
            [ground_truth.bodies[:, :2], ground_truth.level_heights, self.body_angles - window.sagittal_angle]
        )

    def classify_poses(self, window: DetectionWindow, poses: Array) -> Array:
        """Return (n,) labels: `POSITIVE` on a target, `IGNORED` where ambiguous, else `NEGATIVE`."""
        bodies, levels, heights = self.ground_truth.bodies, self.ground_truth.levels, self.ground_truth.level_heights
        if len(bodies) == 0:
            return np.full(len(poses), NEGATIVE)
        offsets = (poses[:, None, :2] - bodies[:, :2]) / heights[:, None]  # (poses, bodies, 2) in level heights
        distances = np.linalg.norm(offsets, axis=-1)
        log_size_errors = np.abs(np.log(poses[:, 2:3] / heights))
        is_target = self.select_targets(window)
        is_positive = POSITIVE_TOLERANCE.is_satisfied(distances, log_size_errors)[:, is_target].any(axis=1)
        may_be_target = is_target | (levels == UNKNOWN_LEVEL)
        if window is VERTEBRA_WINDOW:
            may_be_target |= np.isin(levels, (C2, S1))
        is_ignored = IGNORED_TOLERANCE.is_satisfied(distances, log_size_errors)[:, may_be_target].any(axis=1)
        if window is VERTEBRA_WINDOW and levels[0] != C1:
            is_ignored |= _is_in_cone(-offsets[:, 0, 0], offsets[:, 0, 1])
        if window is VERTEBRA_WINDOW and levels[-1] != S2:
            is_ignored |= _is_in_cone(offsets[:, -1, 0], offsets[:, -1, 1])
        return np.select([is_positive, is_ignored], [POSITIVE, IGNORED], NEGATIVE)


def perturb_poses(poses: Array, rng: np.random.Generator) -> Array:
    noise = rng.normal(0, JITTER_STDS, poses.shape)
    noise[:, :3] *= poses[:, 2:3]
    return poses + noise


def _is_in_cone(axial: Array, transverse: Array) -> Array:
    return (axial > CONE_START) & (np.abs(transverse) < CONE_HALF_WIDTH + CONE_SLOPE * axial)


def _fit_box_angles(mask_frame: SagittalFrame, ground_truth: GroundTruth) -> Array:
    """Return the angle of each body mask's minimum-area bounding box, or the centerline's for a body without a mask."""
    body_angles, frame_to_index = ground_truth.sagittal_angles, np.linalg.inv(mask_frame.index_to_frame)
    voxels = mask_frame.volume.voxels
    for index, center in enumerate(ground_truth.bodies):
        row, column, slice_index = np.clip(np.rint(frame_to_index @ center).astype(int), 0, np.array(voxels.shape) - 1)
        if label := voxels[row, column, slice_index]:
            inferior, posterior = mask_frame.index_to_frame[:2, :2] @ np.argwhere(voxels[:, :, slice_index] == label).T
            angles = body_angles[index] + BOX_ANGLE_OFFSETS
            cos, sin = np.cos(angles)[:, None], np.sin(angles)[:, None]
            heights = np.ptp(inferior * cos + posterior * sin, axis=1)
            depths = np.ptp(posterior * cos - inferior * sin, axis=1)
            body_angles[index] = angles[(heights * depths).argmin()]
    return body_angles

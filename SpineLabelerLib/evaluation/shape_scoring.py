"""Score predicted masks and morphometry points against the ground-truth masks of a case."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.datasets.body_masks import (
    GroundTruthBody,
    compute_voxel_centers,
    extract_label_mask,
    interpolate_mask,
    read_disc_mask,
    read_ground_truth_bodies,
)
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.shapes.crops import extract_crop
from SpineLabelerLib.shapes.label_map_builder import LabelMapBuilder
from SpineLabelerLib.shapes.morphometry import BodyMask
from SpineLabelerLib.shapes.network_io import CROP_GRID
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.spine.shape import Shape
from SpineLabelerLib.spine.vertebra import Vertebra

MAX_MATCH_DISTANCE = 0.5
"""In level heights. The nearest point within this distance matches a ground-truth body, regardless of its level."""


@dataclass(frozen=True, eq=False)
class BodyScore:
    """The comparison of a ground-truth body with the predicted body that overlaps it most or is nearest."""

    name: str
    dice: float
    """In 3-D, on the ground-truth grid. Zero for an undetected body."""
    midsagittal_dice: float
    """On the sagittal slice through the ground-truth centroid."""
    disc_dice: float | None
    """Of the disc below, on the same slice. None if it has no ground truth or no body below it was predicted."""
    center_error_mm: float | None
    """From the predicted point to the centroid; in-plane only if the scan does not cover the body's width."""
    predicted_shape: Shape | None
    ground_truth_shape: Shape | None
    """The morphometry points that the same algorithm places on the ground-truth mask."""

    @property
    def corner_error_mm(self) -> float | None:
        """The mean distance between predicted and ground-truth corners, in the ground-truth midsagittal plane."""
        predicted, expected = self.predicted_shape, self.ground_truth_shape
        if not (predicted and expected):
            return None
        offsets_mm = np.subtract(predicted.corners, expected.corners) @ np.transpose(expected.axes[1:])
        return float(np.linalg.norm(offsets_mm, axis=1).mean())


def score_shapes(case: Case, volume: Volume, spine: Spine) -> list[BodyScore]:
    """Return a score for each ground-truth body of `case`. `spine` is the result for its scan, `volume`."""
    frame, masks = SagittalFrame.from_volume(volume), LabelMapBuilder(volume, spine)
    predicted_bodies, ground_truth_discs = masks.build_body_map(), read_disc_mask(case)
    predicted_discs = masks.build_disc_map() if ground_truth_discs else None
    scores = []
    for ground_truth in read_ground_truth_bodies(case, frame):
        centroid = compute_voxel_centers(ground_truth.body).mean(0)
        vertebra = _find_matching_vertebra(spine, centroid)
        disc_dice = None
        if predicted_discs and ground_truth_discs and not (vertebra and vertebra is spine.vertebrae[-1]):
            disc = extract_label_mask(ground_truth_discs, VERSE_CODES[ground_truth.name])
            disc_dice = _compute_dice(disc, predicted_discs, centroid)[1] if disc else None
        shape = _fit_ground_truth_shape(ground_truth, frame)
        center_error_mm = None
        if vertebra:
            offset_mm = frame.from_ras(vertebra.ras) - frame.from_ras(centroid)
            center_error_mm = float(np.linalg.norm(offset_mm if shape and shape.in_3d else offset_mm[:2]))
        dice, midsagittal_dice = _compute_dice(ground_truth.body, predicted_bodies, centroid)
        predicted_shape = vertebra.shape if vertebra else None
        scores.append(
            BodyScore(ground_truth.name, dice, midsagittal_dice, disc_dice, center_error_mm, predicted_shape, shape)
        )
    return scores


def compute_shape_metrics(scores: Sequence[BodyScore]) -> dict[str, float | None]:
    """Return the counts, the means over bodies and the maximum center error, by their keys in the report."""
    center_errors_mm = [score.center_error_mm for score in scores if score.center_error_mm is not None]
    return {
        "bodies": len(scores),
        "with_shape": sum(score.predicted_shape is not None for score in scores),
        "dice": _average_known(score.dice for score in scores),
        "middle_dice": _average_known(score.midsagittal_dice for score in scores),
        "disc_dice": _average_known(score.disc_dice for score in scores),
        "corner_mm": _average_known(score.corner_error_mm for score in scores),
        "centre_mm": _average_known(center_errors_mm),
        "worst_centre_mm": max(center_errors_mm, default=None),
    }


def _average_known(values: Iterable[float | None]) -> float | None:
    known_values = [value for value in values if value is not None]
    return float(np.mean(known_values)) if known_values else None


def _find_matching_vertebra(spine: Spine, point_ras: Array) -> Vertebra | None:
    if not spine.vertebrae:
        return None
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    index = int(np.linalg.norm(centers - point_ras, axis=1).argmin())
    sagittal_distance_mm = np.linalg.norm((centers[index] - point_ras)[1:])
    return (
        spine.vertebrae[index]
        if sagittal_distance_mm < MAX_MATCH_DISTANCE * compute_level_heights(centers)[index]
        else None
    )


def _compute_dice(ground_truth: Volume, label_map: Volume, centroid_ras: Array) -> tuple[float, float]:
    """Return the Dice coefficient in 3-D and on the sagittal slice through `centroid_ras`.

    The binary mask `ground_truth` is compared with the label value of `label_map` that overlaps it most.
    """
    label_map = label_map.standardize_axes()
    indices = np.rint(label_map.to_ijk(compute_voxel_centers(ground_truth))[:, ::-1]).astype(int)
    indices = indices.clip(0, np.array(label_map.voxels.shape) - 1)
    sampled_labels = label_map.voxels[tuple(indices.T)]
    if not sampled_labels.any():
        return 0.0, 0.0
    label_value = np.bincount(sampled_labels[sampled_labels > 0]).argmax()
    # If the ground-truth grid is finer than the scan's, several of its voxels fall in one predicted voxel.
    voxel_volume_ratio = abs(np.linalg.det(label_map.ijk_to_ras) / np.linalg.det(ground_truth.ijk_to_ras))

    def compute_overlap(sampled: Array, predicted: Array) -> float:
        size_sum = len(sampled) + voxel_volume_ratio * np.count_nonzero(predicted == label_value)
        return float(2 * np.sum(sampled == label_value) / max(1, size_sum))

    slice_index = int(np.clip(round(label_map.to_ijk(centroid_ras)[0]), 0, label_map.voxels.shape[2] - 1))
    return (
        compute_overlap(sampled_labels, label_map.voxels),
        compute_overlap(sampled_labels[indices[:, 2] == slice_index], label_map.voxels[:, :, slice_index]),
    )


def _fit_ground_truth_shape(ground_truth: GroundTruthBody, frame: SagittalFrame) -> Shape | None:
    crop = extract_crop(frame, ground_truth.pose, CROP_GRID)
    body = BodyMask(crop, interpolate_mask(ground_truth.body, crop.compute_pixel_positions()) * crop.in_scan)
    return body.fit_shape(body.centroid[0])

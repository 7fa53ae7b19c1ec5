"""Combine the network's prediction for each vertebra into one label map on the scan's grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import KDTree

from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.system.threads import map_in_threads
from SpineLabelerLib.vertebrae.crop import Box, VertebraCrop, find_scan_box, resample_to_scan

LogitPredictor = Callable[[Array], Array]
"""Maps a crop's Hounsfield units to logits of the same shape."""

MAX_LOGIT = 5.0
"""Logits are clipped to this magnitude before interpolation, so that a saturated voxel does not move the surface."""
MIN_LOGIT = -1.0
"""A voxel below this is never assigned to the vertebra, even where it shares the probability with a neighbor."""
SURFACE_HU, SURFACE_RANGE_HU, SURFACE_LOGIT = 200.0, 200.0, 0.75
"""A voxel that is `SURFACE_RANGE_HU` above or below `SURFACE_HU` gains or loses this logit. That moves the surface to
the cortex at the scan's own resolution, and raised the Dice of three training scans by 0.004 to 0.008."""
MIN_METAL_HU = 2800.0
"""Denser than any cortex. Such voxels belong to no vertebra."""
MIN_FRAGMENT_FRACTION = 0.003
"""Of the vertebra's volume. A disconnected fragment that is smaller is removed."""
MAX_FRAGMENT_GAP_MM = 4.0
"""A larger fragment is connected to the vertebra across a gap of at most this plus one voxel, and otherwise removed.
Thick slices separate the thin parts of an arch by about that much."""
FULL_CONNECTIVITY = np.ones((3, 3, 3), bool)


@dataclass(frozen=True, eq=False)
class _Prediction:
    box: Box
    probabilities: Array
    """That each voxel of `box` belongs to the vertebra."""


def compute_poses(frame: SagittalFrame, levels: Sequence[str | None], centers_ras: ArrayLike) -> dict[str, CropPose]:
    """Return the pose of each presacral vertebra, from the (n, 3) body centers of consecutive `levels`."""
    poses = estimate_crop_poses(frame.from_ras(centers_ras))
    return {level: pose for level, pose in zip(levels, poses, strict=True) if level and not level.startswith("S")}


def paint_vertebrae(
    labels: Array, frame: SagittalFrame, poses: Mapping[str, CropPose], predict: LogitPredictor
) -> None:
    """Write each vertebra's VerSe value into `labels`, as one connected component that overlaps no other.

    Args:
        labels: Zeros with the shape and axis order of `frame.volume.voxels`.
        frame: The CT, in Hounsfield units.
        poses: The pose of each vertebra, by its level.
        predict: The network.
    """
    results = map_in_threads(lambda pose: _predict_vertebra(frame, pose, predict), poses.values())
    predictions = {VERSE_CODES[level]: result for level, result in zip(poses, results, strict=True) if result}
    masks = map_in_threads(
        lambda mask: keep_one_component(mask, frame.voxel_mm), _assign_voxels(list(predictions.values()))
    )
    for (value, prediction), mask in zip(predictions.items(), masks, strict=True):
        region = labels[prediction.box]
        region[mask & (region == 0)] = value


def _predict_vertebra(frame: SagittalFrame, pose: CropPose, predict: LogitPredictor) -> _Prediction | None:
    crop = VertebraCrop.from_frame(frame, pose)
    logits = np.where(
        crop.is_covered, predict(crop.hounsfield_units).clip(-MAX_LOGIT, MAX_LOGIT), np.float32(MIN_LOGIT)
    )
    box = find_scan_box(logits > MIN_LOGIT, crop.crop_to_index, frame.volume.voxels.shape)
    if box is None:
        return None
    hounsfield_units = np.nan_to_num(frame.volume.voxels[box].astype(np.float32))
    logits = resample_to_scan(logits, crop.crop_to_index, box, -MAX_LOGIT)
    logits += SURFACE_LOGIT * ((hounsfield_units - SURFACE_HU) / SURFACE_RANGE_HU).clip(-1, 1)
    return _Prediction(box, sigmoid(logits) * ((logits > MIN_LOGIT) & (hounsfield_units < MIN_METAL_HU)))


def _assign_voxels(predictions: list[_Prediction]) -> list[Array]:
    """Return a mask for each prediction. A voxel is bone if its probabilities sum past 0.5; the highest one wins it."""
    totals = [prediction.probabilities.copy() for prediction in predictions]
    is_highest = [prediction.probabilities > 0 for prediction in predictions]
    for (index, first), (_, second) in permutations(enumerate(predictions), 2):
        overlap = [(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first.box, second.box, strict=True)]
        if all(start < stop for start, stop in overlap):
            in_first, in_second = (
                tuple(
                    slice(start - side.start, stop - side.start)
                    for (start, stop), side in zip(overlap, box, strict=True)
                )
                for box in (first.box, second.box)
            )
            totals[index][in_first] += second.probabilities[in_second]
            is_highest[index][in_first] &= first.probabilities[in_first] >= second.probabilities[in_second]
    return [mask & (total > 0.5) for mask, total in zip(is_highest, totals, strict=True)]


def keep_one_component(mask: Array, voxel_mm: Array) -> Array:
    """Return the largest component of a 3-D `mask`, with nearby fragments connected to it by a line of voxels.

    Args:
        mask: Boolean.
        voxel_mm: (3,) voxel size along the axes of `mask`.
    """
    components, component_count = ndimage.label(mask, FULL_CONNECTIVITY)
    if component_count < 2:
        return mask
    sizes = np.bincount(components[mask])
    largest, *fragments = (
        int(index) for index in np.argsort(-sizes) if sizes[index] >= MIN_FRAGMENT_FRACTION * sizes.sum()
    )
    result = components == largest
    for fragment in fragments:
        kept_indices, fragment_indices = np.argwhere(result), np.argwhere(components == fragment)
        tree = KDTree(kept_indices * voxel_mm, balanced_tree=False, compact_nodes=False)
        distances, nearest = tree.query(
            fragment_indices * voxel_mm, distance_upper_bound=MAX_FRAGMENT_GAP_MM + voxel_mm.max()
        )
        closest = distances.argmin()
        if np.isfinite(distances[closest]):
            start, stop = fragment_indices[closest], kept_indices[nearest[closest]]
            line = np.linspace(start, stop, np.abs(stop - start).max() + 1).round().astype(int)
            result[tuple(np.vstack([fragment_indices, line]).T)] = True
    return result

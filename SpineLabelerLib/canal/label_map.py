"""Rasterize the lumbar thecal sac on the scan's voxel grid."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.assessment import find_lumbar_body_indices, is_t2_weighted, list_slices_by_offset
from SpineLabelerLib.canal.network import CanalNetwork, load_canal_network
from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.label_maps import allocate_label_map
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.shapes.crops import BodyCrop, compute_slice_weights
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

HALF_WIDTH = 0.5
"""The lateral extent of the search on each side, in level heights."""
MAX_ABS_LOGIT = 4.0
"""Logits are clipped to this before interpolation, so that one confident pixel does not displace the boundary."""
SACRAL_ANGLE_RADIANS = 0.35
"""How much further posterior the body below the column's last one is expected to point."""
MIN_COMPONENT_FRACTION = 0.05
"""Of the largest component's volume. Smaller ones are islands; a sac that is pinched shut has several large ones."""


def build_canal_map(volume: Volume, spine: Spine, model: str | os.PathLike[str] | None = None) -> Volume:
    """Return a label map on the grid of `volume`, with 1 inside the thecal sac from about T10 to the sacrum.

    Raises:
        InputError: If the scan shows no lumbar disc, or is not a T2-weighted MR.
    """
    from scipy import ndimage  # Deferred, because the import would slow down every command.

    frame, network = spine.frame_in(volume), load_canal_network(ModelDirectory.open(model or spine.model))
    crops = _extract_crops(spine.column, find_lumbar_body_indices(spine.column, spine.vertebrae, frame), frame)
    if not crops or not is_t2_weighted(
        network.predict_slices((crop, list_slices_by_offset(crop)[0]) for crop in crops)
    ):
        raise InputError("The canal can be segmented only on a T2-weighted MR of the lumbar spine.")
    label_map = Volume(allocate_label_map(volume.voxels.shape), volume.ijk_to_ras, volume.spacing_known)
    standardized_map = label_map.standardize_axes(frame.orientation)
    to_crops = [np.linalg.inv(crop.index_to_ras) @ standardized_map.ijk_to_ras[:, [2, 1, 0, 3]] for crop in crops]
    bounds = np.array([_find_bounds(crop, to_crop, frame) for crop, to_crop in zip(crops, to_crops, strict=True)])
    origin, end = bounds[:, 0].min(0), bounds[:, 1].max(0)
    logit_sums = np.zeros(end - origin, np.float32)
    for crop, to_crop, (start, stop) in zip(crops, to_crops, bounds, strict=True):
        if (stop > start).all():
            logit_sums[tuple(map(slice, start - origin, stop - origin))] += _resample_logits(
                _predict_weighted_logits(crop, network), to_crop, start, stop
            )
    components, _ = ndimage.label(logit_sums > 0)
    voxel_counts = np.bincount(components.ravel())
    voxel_counts[0] = 0
    is_sac = (voxel_counts > 0) & (voxel_counts >= MIN_COMPONENT_FRACTION * voxel_counts.max())
    standardized_map.voxels[tuple(map(slice, origin, end))] = is_sac[components]
    return label_map


def _extract_crops(column: Column, body_indices: Sequence[int], frame: SagittalFrame) -> list[BodyCrop]:
    """Return the crops of the discs below `body_indices`, and of one more disc at each end."""
    if not body_indices:
        return []
    centers = frame.from_ras(column.ras)
    inferior, posterior, _ = centers[-1] - centers[-2]
    angle = np.arctan2(posterior, inferior) + SACRAL_ANGLE_RADIANS * ("S1" in column.find_visible_landmarks())
    last_center = centers[-1] + np.hypot(inferior, posterior) * np.array([np.cos(angle), np.sin(angle), 0])
    poses = io.estimate_disc_poses(np.vstack([2 * centers[0] - centers[1], centers, last_center]))
    return [io.extract_disc_crop(frame, pose, HALF_WIDTH) for pose in poses[body_indices[0] : body_indices[-1] + 3]]


def _predict_weighted_logits(crop: BodyCrop, network: CanalNetwork) -> Array:
    """Return (rows, columns, slices) logits that taper to 0 at the crop's border, so that crops blend when summed."""
    predictions = network.predict_slices((crop, index) for index in range(len(crop.pixels)))
    logits = np.dstack([prediction.sac_logits for prediction in predictions]).clip(-MAX_ABS_LOGIT, MAX_ABS_LOGIT)
    weights = np.outer(np.bartlett(io.ROW_COUNT), np.bartlett(io.COLUMN_COUNT) > 0) * crop.in_scan
    return (logits * weights[..., None]).astype(np.float32)


def _find_bounds(crop: BodyCrop, voxel_to_crop: Array, frame: SagittalFrame) -> Array:
    """Return the (2, 3) start and stop indices of the standardized voxels that `crop` covers."""
    corners = np.array(list(product(*((-0.5, length - 0.5) for length in crop.pixels.shape))))
    indices = transform_points(np.linalg.inv(voxel_to_crop), corners)
    return np.ceil([indices.min(0), indices.max(0)]).clip(0, frame.volume.voxels.shape).astype(int)


def _resample_logits(logits: Array, voxel_to_crop: Array, start: Array, stop: Array) -> Array:
    """Return `logits` at the voxels from `start` to `stop`. A crop lies in the scan's planes."""
    in_plane = np.moveaxis(np.mgrid[start[0] : stop[0], start[1] : stop[1], :1], 0, -1)[:, :, 0]
    slices, rows, columns = np.moveaxis(transform_points(voxel_to_crop, in_plane), -1, 0)
    slice_indices = slices[0, 0] + voxel_to_crop[0, 2] * np.arange(start[2], stop[2])
    return interpolate_bilinear(logits, rows, columns) @ compute_slice_weights(slice_indices, logits.shape[2])

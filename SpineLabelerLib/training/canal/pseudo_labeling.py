"""Self-training: label the T2 patches that have no masks with the network's own cleaned predictions."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.training.canal.network import CanalUNet
from SpineLabelerLib.training.canal.patches import (
    IN_SCAN,
    INTENSITY,
    PATCH_GRID,
    PLANE_SCALE,
    SAC,
    DiscPatch,
    compute_midline_targets,
)

BATCH_SIZE = 32
LOGIT_GAIN = 1.5
"""Sharpens the predictions, so that the network does not learn its own uncertainty."""
MIN_COMPONENT_FRACTION = 0.25
"""Of the largest component's area. Smaller ones are islands; a sac that is pinched shut has two large ones."""
MAX_UNDECIDED_FRACTION = 0.35
"""Of the sac's area. A patch with more undecided pixels gets no pseudo-label."""
UNDECIDED_LOGIT = 1.0


def predict_patches(network: CanalUNet, patches: Sequence[DiscPatch]) -> tuple[Array, Array]:
    """Return the (patches, maps, rows, columns) logits and the (patches, scores) scores, without augmentation."""
    maps, scores = [], []
    for start in range(0, len(patches), BATCH_SIZE):
        crops = (patch.sample_planes() for patch in patches[start : start + BATCH_SIZE])
        images = np.stack([io.build_input_channels(crop[..., INTENSITY], crop[..., IN_SCAN] > 0.5) for crop in crops])
        with torch.no_grad():
            batch_maps, batch_scores = network(torch.from_numpy(images))
        maps.append(batch_maps.numpy())
        scores.append(batch_scores.numpy()[:, :, 0, 0])
    return np.concatenate(maps), np.concatenate(scores)


def add_pseudo_labels(network: CanalUNet, patches: Sequence[DiscPatch]) -> None:
    """Write the masks and the midline target into each T2 patch without ground truth, if `network` is decided."""
    unlabeled_patches = [patch for patch in patches if patch.scores[io.T2] and not patch.has_ground_truth_masks]
    if not unlabeled_patches:
        return
    rows, columns = np.meshgrid(
        *((PATCH_GRID.offsets - offsets[0]) / io.PIXEL_SIZE for offsets in (io.ROW_OFFSETS, io.COLUMN_OFFSETS)),
        indexing="ij",
    )
    in_crop = (rows >= 0) & (rows <= io.ROW_COUNT - 1) & (columns >= 0) & (columns <= io.COLUMN_COUNT - 1)
    for patch, logits in zip(unlabeled_patches, predict_patches(network, unlabeled_patches)[0], strict=True):
        masks = clean_masks(logits)
        patch.planes[..., SAC:], patch.scores[io.MIDLINE] = 0, np.nan
        if masks is not None:
            planes = np.dstack([interpolate_bilinear(masks, rows, columns), in_crop & (patch.planes[..., IN_SCAN] > 0)])
            patch.planes[..., SAC:] = np.rint(planes * PLANE_SCALE)
            patch.scores[io.MIDLINE] = compute_midline_targets([patch.planes])[0]


def clean_masks(logits: Array) -> Array | None:
    """Return (rows, columns, maps) soft masks without the sac's islands, or None if the sac is absent or undecided."""
    components, component_count = ndimage.label(logits[io.SAC_MAP] > 0)
    if not component_count:
        return None
    areas = np.bincount(components.ravel())[1:]
    is_sac = np.isin(components, 1 + np.flatnonzero(areas >= MIN_COMPONENT_FRACTION * areas.max()))
    is_near_sac = ndimage.binary_dilation(is_sac)
    if np.sum(is_near_sac & (np.abs(logits[io.SAC_MAP]) < UNDECIDED_LOGIT)) > MAX_UNDECIDED_FRACTION * is_sac.sum():
        return None
    masks = sigmoid(LOGIT_GAIN * logits).astype(np.float32)
    masks[io.SAC_MAP] *= is_near_sac
    return np.dstack(list(masks))

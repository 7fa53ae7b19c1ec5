"""Patches from single slices, mostly parasagittal, that have manual masks of whole vertebrae and discs.

They are the only real T2 images of a body's lateral parts. One slice does not show where the arch begins, so the body
is defined as the bone between the two discs.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.datasets.body_masks import (
    compute_voxel_centers,
    extract_label_mask,
    interpolate_mask,
    read_disc_mask,
)
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import CropPose, extract_crop
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.training.shapes.patches import (
    PATCH_GRID,
    BodyPatch,
    PatchChannel,
    PatchOrigin,
    build_patch,
    compute_gap_mask,
)

CANAL_LABEL_VALUE = 100
"""In a disc mask."""
PARASAGITTAL_OFFSET = 0.42
"""The assumed lateral offset, in level heights, of a slice that misses the canal."""
MAX_BODY_DISTANCE_PIXELS, MIN_ARCH_DISTANCE_PIXELS = 3, 8
"""From the space between the discs. Bone at an intermediate distance is excluded from the loss."""
MIN_BODY_AREA = 0.25
"""In square level heights. A slice with a smaller area is tangential to the body."""


def iter_slice_patches(case: Case) -> Iterator[BodyPatch]:
    """Yield a patch for each body between two labeled discs, if `case` is a single slice with such masks."""
    if not (case.scan and case.mask and case.mask_kind == "whole-vertebra"):
        return
    mask = read_scan(case.mask)
    if min(mask.voxels.shape) > 1 or (discs := read_disc_mask(case)) is None:
        return
    frame = SagittalFrame.from_volume(read_scan(case.scan))
    for label_value in range(VERSE_CODES["T2"], VERSE_CODES["L6"]):
        superior_disc, inferior_disc = (
            extract_label_mask(discs, label_value - 1),
            extract_label_mask(discs, label_value),
        )
        vertebra = extract_label_mask(mask, label_value)
        if not (superior_disc and vertebra and inferior_disc):
            continue
        top, bottom = frame.from_ras([compute_voxel_centers(disc).mean(0) for disc in (superior_disc, inferior_disc)])
        inferior, posterior, _ = bottom - top
        pose = CropPose(
            (top + bottom) / 2, float(np.hypot(inferior, posterior)), float(np.arctan2(posterior, inferior))
        )
        crop = extract_crop(frame, pose, PATCH_GRID)
        channels = np.ones((len(PatchChannel), *crop.pixels.shape), np.float32)
        channels[PatchChannel.SUPERIOR_DISC], bone, channels[PatchChannel.INFERIOR_DISC] = (
            interpolate_mask(structure, crop.compute_pixel_positions())
            for structure in (superior_disc, vertebra, inferior_disc)
        )
        gap = compute_gap_mask(channels[PatchChannel.SUPERIOR_DISC], channels[PatchChannel.INFERIOR_DISC]) > 0.5
        distances = ndimage.distance_transform_edt(~gap)
        channels[PatchChannel.BODY] = bone * (distances <= MAX_BODY_DISTANCE_PIXELS)
        is_ambiguous = (bone > 0.1) & (distances > MAX_BODY_DISTANCE_PIXELS) & (distances < MIN_ARCH_DISTANCE_PIXELS)
        channels[PatchChannel.BODY_WEIGHT] = ~is_ambiguous
        if channels[PatchChannel.BODY].sum() * PATCH_GRID.pixel_size**2 < MIN_BODY_AREA:
            continue
        canal = extract_label_mask(discs, CANAL_LABEL_VALUE)
        intersects_canal = (
            canal and interpolate_mask(canal, crop.compute_pixel_positions())[0, PATCH_GRID.side_pixels // 2].any()
        )
        patch = build_patch(crop, channels, frame.is_hounsfield, PatchOrigin.MANUAL_SLICE, case.source)
        yield replace(patch, lateral_offsets=np.array([0.0 if intersects_canal else PARASAGITTAL_OFFSET]))

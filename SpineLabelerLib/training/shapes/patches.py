"""A large patch around each labeled body, with its targets. The training crops are sampled from these patches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, IntEnum, auto
from pathlib import Path

import numpy as np
from scipy import ndimage

from SpineLabelerLib.datasets.body_masks import (
    extract_label_mask,
    has_body_masks,
    interpolate_mask,
    read_disc_mask,
    read_ground_truth_bodies,
)
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import BodyCrop, CropGrid, CropPose, extract_crop
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.training.shapes.synthesis import synthesize_images
from SpineLabelerLib.training.shapes.teacher import TEACHER_GRID
from SpineLabelerLib.training.shapes.teacher_masks import extract_plausible_mask, load_teacher_predictions

PATCH_GRID = CropGrid(side_pixels=104, pixel_size=1 / 34, slice_step=1 / 12, half_width=1.5)
"""Finer and larger than the network's crop, to leave a margin for translation, rotation and deformation."""
HOUNSFIELD_RANGE = (-600.0, 1440.0)
"""The values that 0 and 255 encode in a CT. The step of 8 HU is below the noise."""
MR_PERCENTILES = (0, 99.8)
"""The values that 0 and 255 encode in any other image."""

GAP_WEIGHT = 0.07
"""The loss weight of an unlabeled disc, which is approximated by the gap between two bodies."""
MAX_DISC_HEIGHT = 0.55
"""In level heights. A taller gap runs from one body's rim along its waist."""
MAX_NEIGHBOR_DISTANCE = 1.5
"""In level heights. Bodies that are further apart have an unlabeled body between them."""
MAX_TEACHER_MASK_OFFSET, MIN_BACKGROUND_OFFSET = 0.25, 1.0
"""Lateral offsets in level heights: up to which a mid-slice mask is valid, and from which all is background."""
SACRAL_HALF_WIDTH, SACRAL_WEIGHT = 0.75, 0.2
"""The body of S1 has no visible border with the alae, so its target is an ellipse of this width, with a low weight."""
MIN_MIDLINE_WIDTH = 1.5
"""The width in level heights that a patch must span to determine its body's plane of symmetry."""
SYNTHETIC_IMAGE_COUNT = 6
"""For each body that has a mask but no scan. They alternate between CT and MR."""


class PatchChannel(IntEnum):
    IMAGE = 0
    VALID = 1
    """1 within the scan's field of view."""
    BODY = 2
    SUPERIOR_DISC = 3
    INFERIOR_DISC = 4
    BODY_WEIGHT = 5
    SUPERIOR_DISC_WEIGHT = 6
    INFERIOR_DISC_WEIGHT = 7


MASK_CHANNELS = [PatchChannel.BODY, PatchChannel.SUPERIOR_DISC, PatchChannel.INFERIOR_DISC]
WEIGHT_CHANNELS = [PatchChannel.BODY_WEIGHT, PatchChannel.SUPERIOR_DISC_WEIGHT, PatchChannel.INFERIOR_DISC_WEIGHT]


class PatchOrigin(Enum):
    """The source of a patch's image and targets."""

    MANUAL_MR = auto()
    MANUAL_CT = auto()
    MANUAL_SLICE = auto()
    SYNTHETIC = auto()
    TEACHER = auto()


@dataclass(frozen=True, eq=False)
class BodyPatch:
    channels: Array
    """(channels, slices, rows, columns) of uint8, indexed by `PatchChannel`."""
    lateral_offsets: Array
    """(slices,): the distance of each slice to the right of the center, in level heights."""
    midline: Array | None
    """The plane of symmetry: its right coordinate at the center, and its inferior and posterior slopes."""
    hounsfield: bool
    level_height_mm: float
    origin: PatchOrigin
    source: str


@dataclass(frozen=True, eq=False)
class _BodyTarget:
    """The mask of one body. A teacher's mask is a single slice."""

    level: str
    pose: CropPose
    body_mask: Volume
    vertebra_mask: Volume | None = None
    is_manual: bool = True


def iter_body_patches(case: Case, teacher_directory: Path | None, rng: np.random.Generator) -> Iterator[BodyPatch]:
    """Yield a patch for each manual or plausible teacher mask, or several synthetic ones if `case` has no scan."""
    predictions = load_teacher_predictions(case, teacher_directory) if teacher_directory else []
    if not predictions and not has_body_masks(case):
        return
    frame = SagittalFrame.from_volume(read_scan(case.scan or case.mask))  # type: ignore[arg-type]
    targets = []
    if has_body_masks(case):
        targets += [
            _BodyTarget(body.name, body.pose, body.body, body.vertebra)
            for body in read_ground_truth_bodies(case, frame)
        ]
    for prediction in predictions:
        if (mask := extract_plausible_mask(prediction)) is not None:
            body_mask = _convert_teacher_mask(mask, frame, prediction.pose)
            targets.append(_BodyTarget(prediction.level, prediction.pose, body_mask, is_manual=False))
    targets.sort(key=lambda target: target.pose.center[0])
    discs = read_disc_mask(case)
    manual_origin = PatchOrigin.MANUAL_CT if frame.is_hounsfield else PatchOrigin.MANUAL_MR
    for index, target in enumerate(targets):
        crop = extract_crop(frame, target.pose, PATCH_GRID)
        neighbors = [_find_neighbor(targets, index, direction) for direction in (-1, 1)]
        channels = _build_target_channels(crop, target, neighbors, discs, frame.is_hounsfield)
        origin = manual_origin if target.is_manual else PatchOrigin.TEACHER
        midline = _fit_midline(crop, target, channels[PatchChannel.BODY])
        patch = build_patch(crop, channels, frame.is_hounsfield, origin, case.source, midline)
        if case.scan:
            yield patch
        else:
            yield from _iter_synthetic_patches(patch, crop, frame.volume, targets[max(0, index - 2) : index + 3], rng)


def build_patch(
    crop: BodyCrop, channels: Array, hounsfield: bool, origin: PatchOrigin, source: str, midline: Array | None = None
) -> BodyPatch:
    """Write the image of `crop` into `channels`, whose targets run from 0 to 1, and return them as a patch."""
    channels[PatchChannel.IMAGE], channels[PatchChannel.VALID] = _rescale_image(crop.pixels, hounsfield), crop.in_scan
    return BodyPatch(
        _encode_uint8(channels), crop.lateral_offsets, midline, hounsfield, crop.pose.level_height, origin, source
    )


def _rescale_image(pixels: Array, hounsfield: bool) -> Array:
    return np.interp(pixels, HOUNSFIELD_RANGE if hounsfield else np.percentile(pixels, MR_PERCENTILES), [0, 1])


def _encode_uint8(fractions: Array) -> Array:
    return np.rint(255 * fractions.clip(0, 1)).astype(np.uint8)


def _convert_teacher_mask(mask: Array, frame: SagittalFrame, pose: CropPose) -> Volume:
    """Return `mask` as a single-slice volume, which sampling extends to the slices on both sides."""
    return Volume(mask[None], extract_crop(frame, pose, TEACHER_GRID).index_to_ras[:, [2, 1, 0, 3]])


def _find_neighbor(targets: Sequence[_BodyTarget], index: int, direction: int) -> _BodyTarget | None:
    """Return the target at `index + direction`, if there is one and it is the adjacent level."""
    if not 0 <= index + direction < len(targets):
        return None
    target, neighbor = targets[index], targets[index + direction]
    distance_mm = np.linalg.norm(target.pose.center - neighbor.pose.center)
    return neighbor if distance_mm < MAX_NEIGHBOR_DISTANCE * target.pose.level_height else None


def compute_gap_mask(upper_mask: Array, lower_mask: Array) -> Array:
    """Return the space below `upper_mask` and above `lower_mask`. All are (slices, rows, columns) on `PATCH_GRID`."""
    below_upper = upper_mask.max(1, keepdims=True) - np.maximum.accumulate(upper_mask[:, ::-1], 1)[:, ::-1]
    above_lower = lower_mask.max(1, keepdims=True) - np.maximum.accumulate(lower_mask, 1)
    gap = np.minimum(below_upper, above_lower)
    return gap * (gap.sum(1, keepdims=True) * PATCH_GRID.pixel_size < MAX_DISC_HEIGHT)


def _estimate_mr_disc_mask(upper_mask: Array, lower_mask: Array) -> Array:
    """Return a disc as raters segment it on MR: without the dark endplates, and bulging slightly past the bodies.

    On the training scans with manual disc masks its Dice coefficient is 0.84, and that of the plain gap is 0.76.
    """
    is_in_gap = ndimage.gaussian_filter(compute_gap_mask(upper_mask, lower_mask), (0, 1, 2)) > 0.42
    is_off_endplates = ndimage.gaussian_filter(np.maximum(upper_mask, lower_mask), (0, 1, 0)) < 1 / 6
    return ndimage.gaussian_filter((is_in_gap & is_off_endplates).astype(np.float32), (0, 0.5, 0.5))


def _build_target_channels(
    crop: BodyCrop, target: _BodyTarget, neighbors: Sequence[_BodyTarget | None], discs: Volume | None, hounsfield: bool
) -> Array:
    """Return a patch's channels with the masks and weights filled in. `neighbors` is (superior, inferior)."""
    points = crop.compute_pixel_positions()
    channels = np.zeros((len(PatchChannel), *crop.pixels.shape), np.float32)
    channels[PatchChannel.BODY], channels[PatchChannel.BODY_WEIGHT] = _resample_body(crop, points, target)
    body, body_weight = channels[PatchChannel.BODY], channels[PatchChannel.BODY_WEIGHT]
    for mask_channel, weight_channel, neighbor in zip(MASK_CHANNELS[1:], WEIGHT_CHANNELS[1:], neighbors, strict=True):
        is_superior = mask_channel == PatchChannel.SUPERIOR_DISC
        upper = neighbor if is_superior else target
        if (
            discs
            and upper
            and (manual_disc := extract_label_mask(discs, VERSE_CODES[upper.level]))
            and upper.level != "S1"
        ):
            channels[mask_channel], channels[weight_channel] = interpolate_mask(manual_disc, points), 1
        elif neighbor:
            neighbor_body, neighbor_weight = _resample_body(crop, points, neighbor)
            estimate_disc = compute_gap_mask if target.vertebra_mask or hounsfield else _estimate_mr_disc_mask
            channels[mask_channel] = estimate_disc(*((neighbor_body, body) if is_superior else (body, neighbor_body)))
            channels[weight_channel] = GAP_WEIGHT * np.minimum(neighbor_weight, body_weight)
    return channels


def _resample_body(crop: BodyCrop, points: Array, target: _BodyTarget) -> tuple[Array, Array]:
    """Return the body's mask at the `points` of `crop`, and the (slices, 1, 1) loss weight of each slice."""
    mask = interpolate_mask(target.body_mask, points)
    if target.is_manual or len(mask) == 1:
        return mask, np.ones((len(mask), 1, 1))
    offsets = np.abs(crop.lateral_offsets + (crop.pose.center[2] - target.pose.center[2]) / crop.pose.level_height)
    weight = np.where(offsets > MIN_BACKGROUND_OFFSET, 1.0, np.clip(2 - 2 * offsets / MAX_TEACHER_MASK_OFFSET, 0, 1))
    mask[offsets > MIN_BACKGROUND_OFFSET] = 0
    if target.level == "S1":
        centroid = np.array(ndimage.center_of_mass(mask[offsets.argmin()]))
        for index, relative_depth in enumerate(np.sqrt(np.clip(1 - (offsets / SACRAL_HALF_WIDTH) ** 2, 1e-4, 1))):
            scales = np.array([1, 1 / relative_depth])
            mask[index] = ndimage.affine_transform(mask[index], np.diag(scales), centroid * (1 - scales), order=1)
        weight = np.maximum(weight, SACRAL_WEIGHT)
    return mask, weight[:, None, None]


def _fit_midline(crop: BodyCrop, target: _BodyTarget, body_mask: Array) -> Array | None:
    """Return `BodyPatch.midline`, through the body's centroid and, if the mask includes it, the arch's."""
    if not target.is_manual or np.ptp(crop.lateral_offsets) < MIN_MIDLINE_WIDTH:
        return None

    def compute_centroid(mask: Array) -> Array:
        slice_index, row, column = ndimage.center_of_mass(mask * crop.in_scan)
        offsets = np.interp([row, column], range(PATCH_GRID.side_pixels), PATCH_GRID.offsets)
        return np.array([*offsets, np.interp(slice_index, range(len(mask)), crop.lateral_offsets)])

    centroid, posterior_slope = compute_centroid(body_mask), 0.0
    if target.vertebra_mask:
        to_arch = (
            compute_centroid(
                (interpolate_mask(target.vertebra_mask, crop.compute_pixel_positions()) - body_mask).clip(0)
            )
            - centroid
        )
        posterior_slope = to_arch[2] / to_arch[1]
    return np.array([centroid[2] - posterior_slope * centroid[1], 0, posterior_slope])


def _iter_synthetic_patches(
    patch: BodyPatch, crop: BodyCrop, mask: Volume, nearby_targets: Sequence[_BodyTarget], rng: np.random.Generator
) -> Iterator[BodyPatch]:
    points = crop.compute_pixel_positions()
    bone = interpolate_mask(Volume((mask.voxels > 0).view(np.uint8), mask.ijk_to_ras), points)
    bodies = [interpolate_mask(target.body_mask, points) for target in nearby_targets]
    discs = sum(map(compute_gap_mask, bodies[:-1], bodies[1:]), np.zeros_like(bone))
    ct_flags = [index % 2 == 0 for index in range(SYNTHETIC_IMAGE_COUNT)]
    images = synthesize_images(crop, bone, sum(bodies) + discs, discs, ct_flags, rng)
    for hounsfield, image in zip(ct_flags, images, strict=True):
        channels = patch.channels.copy()
        channels[PatchChannel.IMAGE] = _encode_uint8(_rescale_image(image, hounsfield))
        yield replace(patch, channels=channels, hounsfield=hounsfield, origin=PatchOrigin.SYNTHETIC)

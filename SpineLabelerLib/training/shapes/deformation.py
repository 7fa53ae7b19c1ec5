"""Sample a training crop from a patch, with a detector's pose error and with simulated deformities.

All lengths are in level heights, and coordinates are (inferior, posterior, right).
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch.nn import functional

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.shapes.network_io import CROP_GRID
from SpineLabelerLib.training.augmentation.annotation import SagittalSample
from SpineLabelerLib.training.augmentation.distributions import Range, sample_bernoulli, sample_integer
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL, GroundTruth
from SpineLabelerLib.training.shapes.patches import MIN_MIDLINE_WIDTH, PATCH_GRID, BodyPatch, PatchChannel

TYPICAL_BODY_HALF_HEIGHT, TYPICAL_DISC_HEIGHT = 0.37, 0.26
MAX_NORMALIZED_COORDINATE = 1.05
"""A patch spans -1 to 1 on each axis. Samples beyond this are outside the field of view."""
NOMINAL_BODIES = GroundTruth(
    bodies=(CROP_GRID.side_pixels - 1) / 2 + np.outer([-0.9, 0, 0.9, 1.8], [1 / CROP_GRID.pixel_size, 0, 0]),
    levels=np.full(4, UNKNOWN_LEVEL),
    label_weights=np.zeros(4),
    discs=np.zeros((0, 3)),
)
"""The typical positions of a crop's body and its neighbors, in pixels, at which annotations are drawn."""


@dataclass(frozen=True)
class PoseErrorParameters:
    """The distribution of a detected pose relative to the true one."""

    translation_stds: tuple[float, float, float] = (0.06, 0.07, 0.1)
    sagittal_std_degrees: float = 7.0
    size_log_std: float = 0.09
    aspect_log_std: float = 0.07
    outlier_probability: float = 0.18
    outlier_factor: float = 2.2
    """Multiplies the translation and the sagittal angle of an outlier."""
    out_of_plane_probability: float = 0.45
    out_of_plane_std_degrees: float = 11.0
    """Of the axial and coronal rotations, which simulate scoliosis or an obliquely positioned patient."""


@dataclass(frozen=True)
class SliceSelectionParameters:
    """The distribution of a scan's slice spacing and coverage."""

    spacing: Range = (0.1, 0.17)
    thick_spacing: Range = (0.17, 0.3)
    """A cervical spine in slices of 3 to 5 mm."""
    thick_probability: float = 0.2
    single_slice_probability: float = 0.08
    slab_probability: float = 0.12
    """Of a stack that covers only part of the body's width."""
    slab_slice_count: tuple[int, int] = (2, 10)
    single_slice_offset_factor: Range = (0.6, 1.3)
    """Perturbs the estimated lateral offset of a patch that has only one slice."""


@dataclass(frozen=True)
class SimulatedDeformityParameters:
    """The distribution of fractures, disc narrowing and listhesis."""

    fracture_probability: float = 0.2
    neighbor_fracture_probability: float = 0.08
    fracture_type_probabilities: tuple[float, float, float] = (0.45, 0.65, 0.5)
    """Of a crush, a wedge and a concavity, independently."""
    crush_height_fraction: Range = (0.15, 1.0)
    wedge: Range = (-0.1, 0.55)
    """The fraction of its height that the anterior wall loses relative to the posterior wall."""
    concavity: Range = (0.0, 0.45)
    """The fraction of its height that the middle loses."""
    narrowing_probability: float = 0.2
    disc_height_fraction: Range = (0.15, 0.8)
    listhesis_probability: float = 0.2
    listhesis_std: float = 0.17
    posterior_wedge_probability: float = 0.1
    posterior_wedge: Range = (0.1, 0.55)
    """The fraction of its height that the posterior wall loses, as at L5 with a pars defect."""
    shear_probability: float = 0.4
    shear_std: float = 0.12
    """Of the endplates' slope relative to the walls."""


POSE_ERROR, SLICE_SELECTION, DEFORMITY = (
    PoseErrorParameters(),
    SliceSelectionParameters(),
    SimulatedDeformityParameters(),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class BodyTrainingCrop(SagittalSample):
    """A crop around one body on the network's grid. `image` and `valid_mask` are (slices, rows, columns)."""

    valid_mask: Array
    """True within the scan's field of view."""
    channels: Array
    """The patch's channels, resampled and scaled from 0 to 1. Intensity augmentation does not change them."""
    lateral_offsets: Array
    """(slices,)."""
    midline: Array | None
    """(slices, rows, columns): the target of the network's midline output."""


def sample_body_crop(patch: BodyPatch, max_slice_count: int, rng: np.random.Generator) -> BodyTrainingCrop:
    error_factor = POSE_ERROR.outlier_factor if sample_bernoulli(POSE_ERROR.outlier_probability, rng) else 1.0
    translation = error_factor * rng.normal(0, POSE_ERROR.translation_stds)
    scales = np.exp(rng.normal(0, POSE_ERROR.size_log_std) + rng.normal(0, POSE_ERROR.aspect_log_std, 3))
    is_wide = np.ptp(patch.lateral_offsets) >= MIN_MIDLINE_WIDTH
    is_oblique = is_wide and sample_bernoulli(POSE_ERROR.out_of_plane_probability, rng)
    axial_degrees, coronal_degrees = rng.normal(0, POSE_ERROR.out_of_plane_std_degrees, 2) * is_oblique
    sagittal_degrees = error_factor * rng.normal(0, POSE_ERROR.sagittal_std_degrees)
    rotation = Rotation.from_euler("xyz", [axial_degrees, coronal_degrees, sagittal_degrees], degrees=True)

    slice_positions = _select_slices(patch, translation[2], scales[2], max_slice_count, rng)
    flip_sign = rng.choice([-1, 1])
    if len(patch.lateral_offsets) == 1:
        lateral_offsets = flip_sign * slice_positions * rng.uniform(*SLICE_SELECTION.single_slice_offset_factor)
    else:
        slice_positions = slice_positions[::flip_sign]
        center = np.clip(translation[2], slice_positions.min(), slice_positions.max())
        lateral_offsets = flip_sign * (slice_positions - center) / scales[2]
    rows, columns = (CROP_GRID.offsets * scales[axis] + translation[axis] for axis in range(2))
    unrotated = np.array(np.broadcast_arrays(rows[:, None], columns, slice_positions[:, None, None]), np.float32)
    inferior, posterior, right = np.tensordot(rotation.as_matrix().astype(np.float32), unrotated, 1)
    inferior, posterior = _apply_deformities(inferior, posterior, right, rng)

    midline = None
    if patch.midline is not None and np.ptp(lateral_offsets) >= MIN_MIDLINE_WIDTH / 2:
        midline_distance = right - patch.midline[0] - patch.midline[1] * inferior - patch.midline[2] * posterior
        midline = lateral_offsets[:, None, None] - flip_sign * midline_distance / scales[2]
    channels, valid_mask = _resample_patch(patch, inferior, posterior, right)
    return BodyTrainingCrop(
        image=channels[PatchChannel.IMAGE],
        hounsfield=patch.hounsfield,
        ground_truth=NOMINAL_BODIES,
        valid_mask=valid_mask,
        channels=channels,
        lateral_offsets=lateral_offsets,
        midline=midline,
    )


def _select_slices(patch: BodyPatch, center: float, scale: float, max_count: int, rng: np.random.Generator) -> Array:
    """Return a subset of the patch's lateral offsets, so that only an oblique crop interpolates between slices."""
    offsets = patch.lateral_offsets
    if len(offsets) == 1:
        return offsets
    is_thick = sample_bernoulli(SLICE_SELECTION.thick_probability, rng)
    spacing = rng.uniform(*(SLICE_SELECTION.thick_spacing if is_thick else SLICE_SELECTION.spacing))
    stride = max(1, round(spacing * scale / (offsets[1] - offsets[0])))
    offsets = offsets[rng.integers(min(stride, len(offsets))) :: stride]
    offsets = offsets[np.abs(offsets - center) <= max(CROP_GRID.half_width * scale, np.abs(offsets - center).min())]
    random_value = rng.random()
    if random_value < SLICE_SELECTION.single_slice_probability:
        max_count = 1
    elif random_value < SLICE_SELECTION.single_slice_probability + SLICE_SELECTION.slab_probability:
        max_count = min(max_count, sample_integer(SLICE_SELECTION.slab_slice_count, rng))
    stack_center = center * (0.5 if max_count == 1 else 1)  # Users select a single slice near the midline.
    return np.sort(offsets[np.argsort(np.abs(offsets - stack_center))[:max_count]])


def _apply_deformities(
    inferior: Array, posterior: Array, right: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Map the coordinates of a deformed spine to (inferior, posterior) coordinates in the original patch."""
    height_fraction, concavity = _sample_fracture(posterior, right, DEFORMITY.fracture_probability, rng)
    if sample_bernoulli(DEFORMITY.posterior_wedge_probability, rng):
        height_loss = rng.uniform(*DEFORMITY.posterior_wedge) * np.clip(0.5 + posterior, 0, 1.1)
        height_fraction = height_fraction * (1 - height_loss)
    if sample_bernoulli(DEFORMITY.shear_probability, rng):
        inferior = inferior + rng.normal(0, DEFORMITY.shear_std) * posterior
    source_inferior = np.clip(inferior / height_fraction, -TYPICAL_BODY_HALF_HEIGHT, TYPICAL_BODY_HALF_HEIGHT)
    body_height = 2 * TYPICAL_BODY_HALF_HEIGHT
    for direction in (-1, 1):
        is_narrowed = sample_bernoulli(DEFORMITY.narrowing_probability, rng)
        disc_fraction = rng.uniform(*DEFORMITY.disc_height_fraction) if is_narrowed else 1.0
        disc_height = TYPICAL_DISC_HEIGHT * disc_fraction + TYPICAL_BODY_HALF_HEIGHT * concavity
        neighbor_fraction, _ = _sample_fracture(posterior, right, DEFORMITY.neighbor_fracture_probability, rng)
        endplate_distance = direction * inferior - TYPICAL_BODY_HALF_HEIGHT * height_fraction
        within_disc = np.clip(endplate_distance / disc_height, 0, 1)
        within_neighbor = np.clip((endplate_distance - disc_height) / neighbor_fraction, 0, body_height)
        beyond_neighbor = np.maximum(endplate_distance - disc_height - body_height * neighbor_fraction, 0)
        source_distance = TYPICAL_DISC_HEIGHT * within_disc + within_neighbor + beyond_neighbor
        source_inferior = source_inferior + direction * source_distance
        if sample_bernoulli(DEFORMITY.listhesis_probability, rng):
            posterior = posterior + rng.normal(0, DEFORMITY.listhesis_std) * within_disc
    return source_inferior, posterior


def _sample_fracture(
    posterior: Array, right: Array, probability: float, rng: np.random.Generator
) -> tuple[Array | float, Array | float]:
    """Return the fraction of its height that a body keeps at each point, and the fraction lost to a concavity."""
    if not sample_bernoulli(probability, rng):
        return 1.0, 0.0
    is_crushed, is_wedged, is_concave = rng.random(3) < DEFORMITY.fracture_type_probabilities
    fraction = rng.uniform(*DEFORMITY.crush_height_fraction) if is_crushed else 1.0
    fraction = fraction * (1 - is_wedged * rng.uniform(*DEFORMITY.wedge) * np.clip(0.5 - posterior, 0, 1.1))
    concavity_profile = np.exp(-(posterior**2 + 0.5 * right**2) / 0.12)
    concavity = fraction * is_concave * rng.uniform(*DEFORMITY.concavity) * concavity_profile
    return fraction - concavity, concavity


def _resample_patch(patch: BodyPatch, inferior: Array, posterior: Array, right: Array) -> tuple[Array, Array]:
    """Return the patch's channels from 0 to 1 at these coordinates, and the mask of its field of view."""
    min_right, max_right = patch.lateral_offsets[[0, -1]]
    lateral = 2 * (right - min_right) / (max_right - min_right) - 1 if max_right > min_right else np.zeros_like(right)
    half_extent = PATCH_GRID.offsets[-1]
    grid = np.stack([posterior / half_extent, inferior / half_extent, lateral], -1).astype(np.float32)
    source = torch.from_numpy(patch.channels)[None].float()
    resampled = functional.grid_sample(source, torch.from_numpy(grid)[None], padding_mode="border", align_corners=True)
    channels = resampled[0].numpy() / 255
    return channels, (channels[PatchChannel.VALID] > 0.5) & (np.abs(grid) < MAX_NORMALIZED_COORDINATE).all(-1)

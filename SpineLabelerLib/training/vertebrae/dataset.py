"""Draw augmented crops from CT volumes and their masks of whole vertebrae."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.hounsfield import MIN_VALID_HU
from SpineLabelerLib.geometry.label_maps import find_nonzero_bounds
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import CropPose
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, VERSE_CODES
from SpineLabelerLib.training.augmentation.base import Compose
from SpineLabelerLib.training.vertebrae import acquisition, painting, pathology
from SpineLabelerLib.training.vertebrae.sample import (
    VertebraSample,
    apply_affine,
    compute_grid,
    generate_smooth_noise,
    get_centered_indices,
    sample_volume,
    threshold_softly,
)
from SpineLabelerLib.vertebrae.crop import (
    BODY_CENTER_INDEX,
    OUTSIDE_SCAN_HU,
    build_crop_to_index,
    compute_voxel_size,
)

BATCH_SIZES = {"cuda": 8, "cpu": 2}
"""By device type. A processor gains nothing from a larger batch, and learns more from additional steps."""
ROTATION_STD_DEGREES = (8.0, 10.0, 7.0)
"""About the spine's axis, the anteroposterior axis (scoliosis) and the left-right axis."""
SCALE_STD, ANISOTROPY_STD = 0.08, 0.05
TRANSLATION_STD_VOXELS = 1.5
MAX_ELASTIC_STD_VOXELS, ELASTIC_WAVELENGTH_VOXELS = 2.0, 28.0
FRACTURE_PROBABILITY, FRACTURE_HEIGHT_LOSS = 0.15, (0.15, 0.65)
BODY_HALF_HEIGHT = 0.38
"""In level heights."""
REGION_BALANCE_EXPONENT = 0.7
"""0 samples every vertebra equally often, and 1 every region."""
ATYPICAL_LEVELS = ("C1", "C2")
"""Each is sampled as a region of its own, and never self-trained: an early network gives the dens to C1."""
AUGMENTATION = Compose(
    [
        painting.SmoothMasks(),
        painting.PaintSoftTissue(),
        painting.PaintBones(),
        pathology.RandomBoneGain(probability=0.7),
        pathology.RandomMarrowDisease(probability=0.3),
        pathology.RandomAnkylosis(probability=0.08),
        pathology.RandomAorta(probability=0.25),
        pathology.RandomPedicleScrews(probability=0.08),
        acquisition.RandomQuantumNoise(probability=0.6),
        acquisition.RandomCoarsePixels(probability=0.3),
        acquisition.RandomObliqueSlabs(probability=0.35),
        acquisition.RandomSharpKernel(probability=0.15),
        acquisition.RandomTruncation(probability=0.15),
    ]
)


class MaskSource(Enum):
    """Where a crop's image and target come from. The value is its relative frequency in a batch."""

    PEOPLE = 0.26
    """A real CT with people's mask."""
    OTHER_MODEL = 0.08
    """A real CT with a model-labelled mask."""
    SELF_TRAINING = 0.32
    """A real CT with the mask that the network predicted in the previous round."""
    PAINTED = 0.34
    """A CT synthesized from a mask."""


@dataclass(frozen=True, eq=False)
class MaskedScan:
    """A label map of whole vertebrae and its CT, on the training device."""

    source: MaskSource
    frame: SagittalFrame
    poses: Mapping[str, CropPose]
    image: Tensor
    """(1, *frame.volume.voxels.shape) Hounsfield units. For a painted scan, only its shape matters."""
    labels: Tensor
    """VerSe's values in the box around the vertebrae."""
    alternate_vertebrae: Tensor
    """(2, *labels.shape) masks, with any two adjacent vertebrae in different channels."""
    labels_origin: Array
    """(3,) index of the first voxel of `labels` in the scan."""

    @classmethod
    def from_labels(
        cls,
        source: MaskSource,
        frame: SagittalFrame,
        poses: Mapping[str, CropPose],
        labels: Array,
        device: torch.device,
    ) -> "MaskedScan":
        """`labels` has the shape and axis order of `frame.volume.voxels`."""
        box = tuple(slice(max(0, side.start - 1), side.stop + 1) for side in find_nonzero_bounds(labels))
        labels = np.ascontiguousarray(labels[box], np.uint8)
        values = [VERSE_CODES[name] for name in REPORTABLE_LEVELS if (labels == VERSE_CODES[name]).any()]
        alternate = np.stack([np.isin(labels, values[parity::2]) for parity in range(2)]).astype(np.float32)
        image = np.maximum(frame.volume.voxels.astype(np.float32, order="C"), np.float32(MIN_VALID_HU))[None]
        present = {name: pose for name, pose in poses.items() if VERSE_CODES[name] in values}
        image_tensor, label_tensor, alternate_tensor = (
            torch.from_numpy(array).to(device) for array in (image, labels, alternate)
        )
        origin = np.array([side.start for side in box])
        return cls(source, frame, present, image_tensor, label_tensor, alternate_tensor, origin)


class VertebraBatchSampler:
    """Draws each `MaskSource` at its frequency, and within one favors the regions that have few vertebrae."""

    def __init__(self, scans: Sequence[MaskedScan]) -> None:
        self._batch_size = BATCH_SIZES[scans[0].image.device.type]
        self._vertebrae = [
            (scan, level)
            for scan in scans
            for level in scan.poses
            if scan.source != MaskSource.SELF_TRAINING or level not in ATYPICAL_LEVELS
        ]
        regions = [(scan.source, level if level in ATYPICAL_LEVELS else level[0]) for scan, level in self._vertebrae]
        region_counts = Counter(regions)
        weights = np.array([region_counts[region] ** -REGION_BALANCE_EXPONENT for region in regions])
        sources = np.array([scan.source for scan, _ in self._vertebrae])
        for source in set(sources):
            weights[sources == source] *= source.value / weights[sources == source].sum()
        self._probabilities = weights / weights.sum()

    def __call__(self, rng: np.random.Generator) -> list[dict[str, Tensor]]:
        """Return examples of `image`, `target` and `weight`, each of shape (1, planes * rows, columns)."""
        examples = []
        for index in rng.choice(len(self._vertebrae), self._batch_size, p=self._probabilities):
            scan, level = self._vertebrae[index]
            sample = draw_sample(scan, level, rng)
            image = sample.image.clamp(min=MIN_VALID_HU).where(sample.is_covered, OUTSIDE_SCAN_HU)
            tensors = {"image": image, "target": sample.target, "weight": sample.is_covered.float()}
            examples.append({key: tensor.flatten(0, 1)[None] for key, tensor in tensors.items()})
        return examples


def draw_sample(scan: MaskedScan, level: str, rng: np.random.Generator) -> VertebraSample:
    """Return a randomly deformed and augmented crop around the vertebra `level`."""
    pose = scan.poses[level]
    voxel_mm = compute_voxel_size(pose)
    level_height = pose.level_height / voxel_mm
    position = _draw_positions(level_height, scan.image.device, rng)
    to_scan = build_crop_to_index(scan.frame, pose)
    to_scan[:3, 3] += to_scan[:3, :3] @ BODY_CENTER_INDEX
    to_labels = to_scan.copy()
    to_labels[:3, 3] -= scan.labels_origin
    scan_grid = compute_grid(to_scan, position, scan.image.shape[1:])
    masks = torch.cat([(scan.labels == VERSE_CODES[level])[None], scan.alternate_vertebrae])
    masks = sample_volume(masks, compute_grid(to_labels, position, scan.labels.shape))
    sample = VertebraSample(
        image=sample_volume(scan.image, scan_grid)[0],
        target=masks[0],
        alternate_vertebrae=masks[1:],
        is_covered=scan_grid[0].abs().amax(-1) <= 1,
        position=position,
        level_height=level_height,
        voxel_mm=voxel_mm,
        tilt=pose.sagittal_angle,
        level=level,
        is_painted=scan.source == MaskSource.PAINTED,
    )
    return AUGMENTATION(sample, rng)


def _draw_positions(level_height: float, device: torch.device, rng: np.random.Generator) -> Tensor:
    """Return the (3, *CROP_SHAPE) anatomical position that each crop voxel shows, in voxels from the body's center."""
    matrix = np.eye(4)
    scales = np.exp(rng.normal(0, SCALE_STD) + rng.normal(0, ANISOTROPY_STD, 3)) * [1, 1, rng.choice([-1, 1])]
    matrix[:3, :3] = Rotation.from_rotvec(rng.normal(0, ROTATION_STD_DEGREES), degrees=True).as_matrix() * scales
    matrix[:3, 3] = rng.normal(0, TRANSLATION_STD_VOXELS, 3)
    position = apply_affine(matrix, get_centered_indices(device))
    position += rng.uniform(0, MAX_ELASTIC_STD_VOXELS) * generate_smooth_noise(
        3, ELASTIC_WAVELENGTH_VOXELS, device, rng
    )
    if rng.random() < FRACTURE_PROBABILITY:
        _compress_body(position, level_height, rng)
    return position


def _compress_body(position: Tensor, level_height: float, rng: np.random.Generator) -> None:
    """Simulate a wedge, biconcave or crush fracture of the central body or a neighbor. Modifies `position`."""
    inferior, posterior, right = position
    offset = inferior - level_height * rng.choice([-1, 0, 0, 1])
    wedge_end, depression_radius = rng.uniform(0, 22), rng.uniform(10, 16)
    wedge = threshold_softly(-posterior, -wedge_end, edge_width=6)
    biconcave = torch.exp(-(posterior**2 + right**2) / depression_radius**2)
    loss = rng.uniform(*FRACTURE_HEIGHT_LOSS) * torch.lerp(wedge, biconcave, float(rng.choice([0, 0, 0.5, 1])))
    half_height = BODY_HALF_HEIGHT * level_height
    falloff = torch.exp(-((offset / (1.5 * level_height)) ** 2))
    inferior += loss * half_height * (offset / (half_height * (1 - loss))).clamp(-1, 1) * falloff

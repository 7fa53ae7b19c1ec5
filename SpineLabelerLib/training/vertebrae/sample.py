"""One training crop as PyTorch tensors, and the tensor operations that its transforms share.

A crop has 400,000 voxels, so it is sampled and augmented on the training device and not with NumPy.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.vertebrae.crop import BODY_CENTER_INDEX, CROP_SHAPE

SIGMA_DECIMALS = 1
"""Blur widths are rounded to this, so that their kernels can be cached."""
MIN_EXPONENT = -30.0
"""Bounds the tails of a Gaussian kernel, because processors multiply denormal numbers slowly."""
WAVELENGTH_FACTOR_RANGE = (0.7, 1.4)
INTERPOLATED_NOISE_STD = 0.55
"""The standard deviation of unit Gaussian noise after trilinear interpolation."""


@dataclass(frozen=True, eq=False, kw_only=True)
class VertebraSample:
    """Tensors have `CROP_SHAPE` unless stated, and masks hold fractions from 0 to 1."""

    image: Tensor
    """Hounsfield units."""
    target: Tensor
    """The mask of the central vertebra."""
    alternate_vertebrae: Tensor
    """(2, *CROP_SHAPE) masks of all vertebrae, with any two adjacent ones in different channels."""
    is_covered: Tensor
    position: Tensor
    """(3, *CROP_SHAPE) anatomical coordinates from the body's center, in voxels: inferior, posterior and right."""
    level_height: float
    """In voxels."""
    voxel_mm: float
    tilt: float
    """Radians between the crop's first axis and the scan's."""
    level: str
    is_painted: bool
    """Whether the image is to be synthesized from the masks."""

    @property
    def bone(self) -> Tensor:
        """The mask of all vertebrae."""
        return self.alternate_vertebrae.sum(0).clamp(max=1)

    def paint(self, mask: Tensor, value: Tensor | float) -> Self:
        """Return a copy with `value`, in Hounsfield units, blended into the image where `mask` is set."""
        return self.replace_image(self.image + mask * (value - self.image))

    def replace_image(self, image: Tensor) -> Self:
        return replace(self, image=image)

    def generate_noise(self, wavelength: float, rng: np.random.Generator) -> Tensor:
        """Return smooth noise with a standard deviation near 1, and features about `wavelength` voxels wide."""
        return generate_smooth_noise(1, wavelength, self.image.device, rng)[0]


@cache
def get_centered_indices(device: torch.device) -> Tensor:
    """Return the (3, *CROP_SHAPE) offset of every crop voxel from `BODY_CENTER_INDEX`."""
    axes = [
        torch.arange(size, device=device) - center for size, center in zip(CROP_SHAPE, BODY_CENTER_INDEX, strict=True)
    ]
    return torch.stack(torch.meshgrid(*axes, indexing="ij"))


def generate_smooth_noise(
    channel_count: int, wavelength: float, device: torch.device, rng: np.random.Generator
) -> Tensor:
    """Return (channel_count, *CROP_SHAPE) noise, interpolated between samples about `wavelength` voxels apart."""
    shape = [int(size / max(1.0, wavelength * rng.uniform(*WAVELENGTH_FACTOR_RANGE))) + 2 for size in CROP_SHAPE]
    coarse = torch.randn(1, channel_count, *shape, device=device) / INTERPOLATED_NOISE_STD
    return functional.interpolate(coarse, CROP_SHAPE, mode="trilinear")[0]


@cache
def _get_gaussian_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    indices = torch.arange(size, device=device)
    return torch.softmax((-0.5 * ((indices[:, None] - indices) / sigma) ** 2).clamp(min=MIN_EXPONENT), 1)


def blur_volume(values: Tensor, sigma: float) -> Tensor:
    """Apply a Gaussian of `sigma` voxels to (..., *CROP_SHAPE) values."""
    first, second, third = (
        _get_gaussian_matrix(size, round(sigma, SIGMA_DECIMALS), values.device) for size in CROP_SHAPE
    )
    return (first @ (second @ values @ third.T).flatten(-2)).reshape(values.shape)


def apply_affine(matrix: Array, points: Tensor) -> Tensor:
    """Apply a (4, 4) `matrix` to (3, *CROP_SHAPE) points."""
    rows = torch.tensor(matrix[:3], dtype=torch.float32).to(points.device, non_blocking=True)
    return torch.addmm(rows[:, 3:], rows[:, :3], points.flatten(1)).reshape(points.shape)


def compute_grid(to_index: Array, points: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Return the (1, *CROP_SHAPE, 3) sampling grid of `points`, which `to_index` maps into an array of `shape`."""
    sizes = np.array(shape)
    to_unit_cube = np.diag([*2 / sizes, 1])
    to_unit_cube[:3, 3] = 1 / sizes - 1
    return apply_affine((to_unit_cube @ to_index)[[2, 1, 0, 3]], points).permute(1, 2, 3, 0)[None]


def sample_volume(values: Tensor, grid: Tensor) -> Tensor:
    """Interpolate (channels, planes, rows, columns) `values` at a grid from `compute_grid`, repeating the border."""
    return functional.grid_sample(values[None], grid, padding_mode="border", align_corners=False)[0]


def threshold_softly(values: Tensor, threshold: Tensor | float, edge_width: float) -> Tensor:
    """Return a mask that rises from 0 to 1 as `values` pass `threshold`, over about four times `edge_width`."""
    return torch.sigmoid((values - threshold) / edge_width)

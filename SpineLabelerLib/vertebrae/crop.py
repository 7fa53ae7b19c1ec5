"""The upright crop around one vertebra that the segmentation network takes. Training and inference share it."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.hounsfield import MIN_VALID_HU
from SpineLabelerLib.geometry.label_maps import find_mapped_bounds
from SpineLabelerLib.geometry.resampling import BlockDownsampler, interpolate_bilinear
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import CropPose, compute_slice_weights

CROP_SHAPE = (64, 80, 80)
"""Voxels along the spine (inferior), posterior and to the right."""
BODY_CENTER_INDEX = (27.0, 22.0, 39.5)
"""The crop index of the body's center. It leaves a margin for the dens above and the spinous process below."""
BASE_LENGTH_MM, VOXELS_PER_LENGTH = 25.0, 40.0
"""A crop voxel measures (level height + `BASE_LENGTH_MM`) / `VOXELS_PER_LENGTH`: 1.0 mm in an adult's cervical spine
and 1.5 mm in the lumbar spine. The constant term is there because width varies less between levels than height does."""
OUTSIDE_SCAN_HU = -30_000.0
"""The value of crop voxels that the scan does not cover, which the network can distinguish from air."""

Box = tuple[slice, ...]


def compute_voxel_size(pose: CropPose) -> float:
    """Return the side of a crop voxel in millimeters."""
    return (pose.level_height + BASE_LENGTH_MM) / VOXELS_PER_LENGTH


def build_crop_to_index(frame: SagittalFrame, pose: CropPose) -> Array:
    """Return the (4, 4) matrix from a crop index to an array index of `frame.volume`.

    The crop is rotated only within the scan's sagittal planes, so the last axis maps independently of the other two.
    """
    cos, sin = np.cos(pose.sagittal_angle), np.sin(pose.sagittal_angle)
    crop_to_frame = compute_voxel_size(pose) * np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    matrix = np.eye(4)
    matrix[:3, :3] = frame.frame_to_index @ crop_to_frame
    matrix[:3, 3] = frame.frame_to_index @ (pose.center - crop_to_frame @ BODY_CENTER_INDEX)
    return matrix


def _map_box(matrix: Array, box: Box) -> tuple[Array, Array, Array]:
    """Map the indices of `box` by a crop's (4, 4) `matrix`: (rows, columns) first and second, (slices,) third."""
    rows, columns, slices = np.ogrid[box]
    first, second = (matrix[axis, 0] * rows + matrix[axis, 1] * columns + matrix[axis, 3] for axis in range(2))
    return first[..., 0], second[..., 0], matrix[2, 2] * slices.ravel() + matrix[2, 3]


@dataclass(frozen=True, eq=False)
class VertebraCrop:
    hounsfield_units: Array
    """`CROP_SHAPE` float32 values."""
    crop_to_index: Array
    """(4, 4), from a crop index to an array index of the standardized scan."""

    @property
    def is_covered(self) -> Array:
        """`CROP_SHAPE` booleans: True where the scan covers the voxel."""
        return self.hounsfield_units > OUTSIDE_SCAN_HU

    @classmethod
    def from_frame(cls, frame: SagittalFrame, pose: CropPose) -> "VertebraCrop":
        """Resample the scan around the vertebra at `pose`. Finer voxels are averaged first."""
        voxels, matrix = frame.volume.voxels, build_crop_to_index(frame, pose)
        indices = rows, columns, slices = _map_box(matrix, tuple(map(slice, CROP_SHAPE)))
        corners = np.array([[index.min() for index in indices], [index.max() for index in indices]])
        blocks = BlockDownsampler.from_bounds(voxels, corners, compute_voxel_size(pose) / frame.voxel_mm)
        planes = np.maximum(blocks.interpolate(rows, columns), np.float32(MIN_VALID_HU))
        values = planes @ compute_slice_weights((slices - blocks.origin[2]) / blocks.block_size[2], planes.shape[2])
        is_outside = [
            np.abs(index - (size - 1) / 2) > size / 2 for index, size in zip(indices, voxels.shape, strict=True)
        ]
        values[is_outside[0] | is_outside[1]] = OUTSIDE_SCAN_HU
        values[..., is_outside[2]] = OUTSIDE_SCAN_HU
        return cls(values, matrix)


def find_scan_box(crop_mask: Array, crop_to_index: Array, scan_shape: tuple[int, ...]) -> Box | None:
    """Return the scan's index ranges that cover a `CROP_SHAPE` boolean mask, or None if they are empty."""
    return find_mapped_bounds(crop_mask, partial(transform_points, crop_to_index), scan_shape)


def resample_to_scan(crop_values: Array, crop_to_index: Array, box: Box, fill_value: float) -> Array:
    """Interpolate `CROP_SHAPE` values at the scan's voxels in `box`. Voxels outside the crop get `fill_value`."""
    rows, columns, slices = _map_box(np.linalg.inv(crop_to_index), box)
    values = interpolate_bilinear(crop_values @ compute_slice_weights(slices, CROP_SHAPE[2]), rows, columns)
    values[(rows < -0.5) | (rows > CROP_SHAPE[0] - 0.5) | (columns < -0.5) | (columns > CROP_SHAPE[1] - 0.5)] = (
        fill_value
    )
    return values

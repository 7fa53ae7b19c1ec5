"""Extract an upright crop around each vertebral body, scaled so that cervical and lumbar bodies have the same size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, transform_points
from SpineLabelerLib.geometry.resampling import BlockDownsampler
from SpineLabelerLib.geometry.sagittal import SagittalFrame


@dataclass(frozen=True)
class CropPoseParameters:
    """Parameters for estimating a crop's pose from the body centers."""

    neighbor_count: int = 2
    """The level height is the median over this many bodies on each side, so a collapsed body does not shrink its
    crop."""
    min_level_height_mm: float = 2.0
    """Less than any infant's. It keeps coincident points from giving an empty crop."""
    min_coronal_slope: float = 0.25
    """14 degrees. The network tolerates smaller slopes, and following a slope blurs adjacent slices together."""
    max_coronal_slope: float = 1.0
    """45 degrees."""


CROP_POSE = CropPoseParameters()


@dataclass(frozen=True, eq=False)
class CropPose:
    """The expected position, size and orientation of a body, which determine its crop."""

    center: Array
    """(3,) frame coordinates in millimeters: inferior, posterior, right."""
    level_height: float
    """Local distance between adjacent bodies, in millimeters. It is the unit of length within a crop."""
    sagittal_angle: float
    """Radians by which the spine's inferior direction points posteriorly."""
    coronal_slope: float = 0.0
    """The crop's displacement to the right per unit of inferior distance, which follows a scoliosis."""


def estimate_crop_poses(centers: Array) -> list[CropPose]:
    """Return a pose for each of the (n, 3) frame points `centers`, which are ordered from superior to inferior."""
    heights = compute_level_heights(centers)
    tangents = np.gradient(centers, axis=0) if len(centers) > 1 else np.ones_like(centers) * [1, 0, 0]
    poses = []
    for index, (center, (inferior, posterior, right)) in enumerate(zip(centers, tangents, strict=True)):
        height = float(
            np.median(heights[max(0, index - CROP_POSE.neighbor_count) : index + CROP_POSE.neighbor_count + 1])
        )
        coronal_slope = right / max(np.hypot(inferior, posterior), CROP_POSE.min_level_height_mm)
        coronal_slope = (
            float(np.clip(coronal_slope, -CROP_POSE.max_coronal_slope, CROP_POSE.max_coronal_slope))
            if abs(coronal_slope) > CROP_POSE.min_coronal_slope
            else 0.0
        )
        poses.append(
            CropPose(
                center,
                max(height, CROP_POSE.min_level_height_mm),
                float(np.arctan2(posterior, inferior)),
                coronal_slope,
            )
        )
    return poses


@dataclass(frozen=True)
class CropGrid:
    """The resolution and extent of a crop. Lengths are in level heights."""

    side_pixels: int
    """Number of rows, and of columns."""
    pixel_size: float
    slice_step: float
    """The scan's slices are averaged in groups to about this thickness. Thicker slices are unchanged."""
    half_width: float
    """Lateral extent on each side, as far as the scan has slices."""

    @cached_property
    def offsets(self) -> Array:
        """(side_pixels,) signed distance of each row, or column, from the crop's center."""
        return (np.arange(self.side_pixels) - (self.side_pixels - 1) / 2) * self.pixel_size


@dataclass(frozen=True, eq=False)
class BodyCrop:
    """Slices in the scan's sagittal planes, rotated in plane so that the spine is vertical."""

    pixels: Array
    """(slices, rows, columns) scan intensities. Columns increase posteriorly, and slices to the patient's right."""
    in_scan: Array
    """(rows, columns) mask of the pixels that the scan covers."""
    lateral_offsets: Array
    """(slices,) distance of each slice to the right of the pose, in level heights."""
    index_to_ras: Array
    """4 x 4 matrix from (slice, row, column, 1) to RAS millimeters."""
    pose: CropPose

    def to_ras(self, indices: Array) -> Array:
        return transform_points(self.index_to_ras, indices)

    def compute_pixel_positions(self) -> Array:
        """Return the (slices, rows, columns, 3) RAS position of every pixel."""
        return self.to_ras(np.moveaxis(np.indices(self.pixels.shape), 0, -1))


def compute_slice_weights(indices: Array, slice_count: int) -> Array:
    """Return (..., slice_count, n) linear interpolation weights for (..., n) fractional `indices`, clamped to range."""
    distances = np.abs(np.arange(slice_count)[:, None] - indices.clip(0, slice_count - 1)[..., None, :])
    return np.maximum(0, 1 - distances).astype(np.float32)


def extract_crop(frame: SagittalFrame, pose: CropPose, grid: CropGrid) -> BodyCrop:
    """Return the crop at `pose`.

    It reads only the voxels under it, and interpolates slices only for a coronal slope.
    """
    voxels, index_to_frame = frame.volume.voxels, frame.index_to_frame
    frame_to_index, shape = frame.frame_to_index, np.array(voxels.shape)
    cos, sin = np.cos(pose.sagittal_angle), np.sin(pose.sagittal_angle)
    upright_to_plane = pose.level_height * np.array([[cos, -sin], [sin, cos]])

    # Find the scan's (row, column) under each pixel, and the range of slices.
    center = frame_to_index @ pose.center
    steps = frame_to_index[:2, :2] @ upright_to_plane
    rows, columns = (
        center[axis] + steps[axis, 0] * grid.offsets[:, None] + steps[axis, 1] * grid.offsets for axis in range(2)
    )
    in_scan = (rows >= -0.5) & (rows <= shape[0] - 0.5) & (columns >= -0.5) & (columns <= shape[1] - 0.5)
    slice_mm = index_to_frame[2, 2]
    # The adjacent slices are also included.
    half_width_slices = grid.half_width * pose.level_height / slice_mm - 0.5
    # Lateral shift of each row, in slices.
    row_shifts = pose.coronal_slope * pose.level_height * grid.offsets / slice_mm
    first_slice, last_slice = (
        center[2] - half_width_slices + row_shifts.min(),
        center[2] + half_width_slices + row_shifts.max(),
    )
    corners = np.array([[rows.min(), columns.min(), first_slice], [rows.max(), columns.max(), last_slice]])
    target_size_mm = pose.level_height * np.array([grid.pixel_size, grid.pixel_size, grid.slice_step])
    downsampler = BlockDownsampler.from_bounds(voxels, corners, target_size_mm / frame.voxel_mm)
    pixels = downsampler.interpolate(rows, columns)

    slices = downsampler.slice_indices
    if pose.coronal_slope:
        kept_indices = np.flatnonzero(
            np.abs(slices - center[2]) <= max(half_width_slices + 1, np.abs(slices - center[2]).min())
        )
        pixels = pixels @ compute_slice_weights(
            kept_indices + row_shifts[:, None] / downsampler.block_size[2], len(slices)
        )
        slices = slices[kept_indices]

    right_mm = slices * slice_mm
    crop_to_frame = np.zeros((4, 4))
    crop_to_frame[:2, 1:3] = upright_to_plane * grid.pixel_size
    crop_to_frame[2, :2] = (
        downsampler.block_size[2] * slice_mm,
        pose.coronal_slope * pose.level_height * grid.pixel_size,
    )
    crop_to_frame[:, 3] = (
        *(pose.center[:2] + upright_to_plane @ grid.offsets[[0, 0]]),
        right_mm[0] + row_shifts[0] * slice_mm,
        1,
    )
    lateral_offsets = (right_mm - pose.center[2]) / pose.level_height
    return BodyCrop(pixels.transpose(2, 0, 1), in_scan, lateral_offsets, frame.frame_to_ras @ crop_to_frame, pose)

"""Sagittal slices at a fixed pixel size (the thesis's input scaling, 3.4.1), and their transform to RAS.

Positions are *frame* coordinates: millimeters in the inferior, posterior and right directions, aligned with the
scan's sagittal voxel planes. A *box* is a (2, 3) array of minimum and maximum frame coordinates.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, compute_cross_product, normalize_vectors, transform_points
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION, SUPERIOR
from SpineLabelerLib.geometry.resampling import BlockDownsampler
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.system.errors import InputError

AIR_HU = -1000.0
END_TOLERANCE_MM = 1e-3
"""Prevents rounding errors from dropping the last pixel of a range that is an exact number of pixels long."""

TISSUE_SAMPLES_PER_AXIS = 40
"""Voxels sampled to locate the patient: about one per centimeter."""
MIN_TISSUE_HU = -300
"""Between lung and fat."""
TISSUE_INTENSITY_PERCENTILES, MIN_TISSUE_INTENSITY_FRACTION = (2, 98), 0.1
"""On MR, the tissue threshold lies at this fraction of the range between these percentiles."""
TISSUE_EXTENT_PERCENTILES, SKIN_MARGIN_MM = (1, 99.9), 15
"""The anteroposterior extent of the tissue, without outliers. Less is trimmed posteriorly, where the spine is."""
PADDING_RADIUS_ROWS, PADDING_RADIUS_COLUMNS = 1, 4
"""Size of the patch that must be blank. It is wider than tall, because padding above or below a scan is a horizontal
band."""
MIN_BLEND_RADIUS_MM = 2.5
"""A curved slice blends the planar slices within this distance, which averages thin slices to a typical thickness."""


@dataclass(frozen=True, eq=False)
class SagittalFrame:
    """A volume's sagittal coordinate system, whose planes are the voxel planes that are closest to sagittal."""

    volume: Volume
    """The standardized volume, indexed `[inferior, posterior, right]`."""
    frame_to_ras: Array
    """4 x 4. The inferior and posterior axes are orthogonal. The right axis follows the slices, even if they are
    sheared."""
    is_hounsfield: bool
    orientation: Array
    """(3, 3) assumed orientation of the patient in the header's RAS system."""

    @classmethod
    def from_volume(cls, volume: Volume, orientation: Array = HEADER_ORIENTATION) -> SagittalFrame:
        """Build the frame of `volume`.

        For a labeled scan, get the frame from its `Spine`, which knows the true orientation.
        """
        standardized, superior = volume.standardize_axes(orientation), orientation[SUPERIOR]
        right, voxel_posterior, voxel_inferior = standardized.directions
        normal = normalize_vectors(compute_cross_product(voxel_posterior, voxel_inferior))
        inferior = normalize_vectors(normal * (normal @ superior) - superior)  # projected onto the slice plane
        posterior = compute_cross_product(inferior, normal)
        matrix = standardized.ijk_to_ras.copy()
        matrix[:3, :3] = np.column_stack([inferior, posterior, right])
        return cls(standardized, matrix, volume.is_hounsfield, orientation)

    @cached_property
    def index_to_frame(self) -> Array:
        """The 3 x 3 matrix from array indices to frame coordinates. Both have their origin at the first voxel."""
        index_to_ras = self.volume.ijk_to_ras[:3, 2::-1]  # an array index is (k, j, i)
        return np.linalg.solve(self.frame_to_ras[:3, :3], index_to_ras)

    @cached_property
    def frame_to_index(self) -> Array:
        return np.linalg.inv(self.index_to_frame)

    @cached_property
    def _ras_to_frame(self) -> Array:
        return np.linalg.inv(self.frame_to_ras)

    @cached_property
    def voxel_mm(self) -> Array:
        """(3,) voxel size along the array's inferior, posterior and right axes."""
        return self.volume.spacing[::-1]

    @property
    def native_pixel_mm(self) -> float:
        """The smaller in-plane voxel size of a sagittal slice."""
        return float(self.voxel_mm[:2].min())

    @property
    def bounds(self) -> Array:
        """The bounding box of the voxel centers."""
        # One array edge per column.
        edges = self.index_to_frame * (np.array(self.volume.voxels.shape) - 1)
        return np.array([np.minimum(edges, 0).sum(1), np.maximum(edges, 0).sum(1)])

    def to_ras(self, points: ArrayLike) -> Array:
        """Convert (..., 3) frame `points` to RAS."""
        return transform_points(self.frame_to_ras, points)

    def from_ras(self, ras: ArrayLike) -> Array:
        """Convert (..., 3) RAS points to frame coordinates."""
        return transform_points(self._ras_to_frame, ras)

    @property
    def is_axial_slice(self) -> bool:
        return self.volume.voxels.shape[0] == 1

    @property
    def has_sagittal_view(self) -> bool:
        """False for a single axial or coronal slice."""
        rows, columns, slices = self.volume.voxels.shape
        return not ((rows == 1 and columns > 1) or (columns == 1 and slices > 1))

    def require_sagittal_view(self) -> None:
        """Raise InputError for a single axial or coronal slice, in which vertebrae cannot be counted."""
        if self.has_sagittal_view:
            return
        if self.is_axial_slice:
            raise InputError(
                "The scan is a single axial slice, which does not determine a level. Use a sagittal scan or a volume; "
                "to find the vertebra on a CT slice, use `spinelabeler axial` or `detect_axial`."
            )
        raise InputError("The scan is a single coronal slice. Use a sagittal scan or a volume.")

    def compute_tissue_box(self, half_width_mm: float) -> Array:
        """Return the patient's bounding box, limited laterally to `half_width_mm` from the tissue centroid."""
        steps = np.maximum(1, np.array(self.volume.voxels.shape) // TISSUE_SAMPLES_PER_AXIS)
        sample = np.nan_to_num(self.volume.voxels[:: steps[0], :: steps[1], :: steps[2]].astype(np.float32))
        if self.is_hounsfield:
            threshold = MIN_TISSUE_HU
        else:
            low, high = np.percentile(sample, TISSUE_INTENSITY_PERCENTILES)
            threshold = low + MIN_TISSUE_INTENSITY_FRACTION * (high - low)
        tissue_indices = np.argwhere(sample >= threshold) * steps
        box = self.bounds
        if len(tissue_indices):
            _, posterior_mm, right_mm = self.index_to_frame @ tissue_indices.T
            box[:, 1] = np.percentile(posterior_mm, TISSUE_EXTENT_PERCENTILES) + [-SKIN_MARGIN_MM, SKIN_MARGIN_MM]
            box[:, 2] = right_mm.mean() + np.array([-half_width_mm, half_width_mm])
        return box

    def compute_edge_distances(self, points: Array) -> Array:
        """Return the (n,) in-plane millimeters from (n, 3) `points` to the scan's edge; negative outside."""
        index = (points @ self.frame_to_index.T)[:, :2]
        to_start = index + 0.5  # the edge is half a voxel beyond the outermost center
        to_end = np.array(self.volume.voxels.shape[:2]) - 0.5 - index
        return (np.minimum(to_start, to_end) * self.voxel_mm[:2]).min(1)

    def is_padding(self, point: Array) -> bool:
        """Return whether the voxels around a (3,) frame `point` are all blank, like the padding of a resampled scan."""
        voxels = self.volume.voxels
        index = np.rint(self.frame_to_index @ point).astype(int)
        row, column, slice_index = index.clip(0, np.array(voxels.shape) - 1)
        rows = slice(max(0, row - PADDING_RADIUS_ROWS), row + PADDING_RADIUS_ROWS + 1)
        columns = slice(max(0, column - PADDING_RADIUS_COLUMNS), column + PADDING_RADIUS_COLUMNS + 1)
        patch = voxels[rows, columns, slice_index]
        padding_value = AIR_HU if self.is_hounsfield else 0
        return bool(patch.min() == patch.max() <= padding_value)

    def resample_stack(
        self, pixel_mm: float, slice_mm: float, box: Array | None = None, subsample: bool = False
    ) -> SagittalStack:
        """Resample the scan to upright sagittal slices with square pixels.

        Args:
            pixel_mm: Pixel size.
            slice_mm: Target thickness. The scan's slices are averaged in groups, and never interpolated.
            box: The region to resample, by default the whole scan. Only its voxels are read.
            subsample: Select voxels within each slice instead of averaging them.
        """
        low, high = self.bounds if box is None else np.clip(box, *self.bounds)
        to_frame, to_index = self.index_to_frame, self.frame_to_index
        corners = np.array(list(product(*zip(low, high, strict=True))))  # (8, 3)
        voxels_per_pixel = np.array([pixel_mm, pixel_mm, slice_mm]) / self.voxel_mm
        downsampler = BlockDownsampler.from_bounds(
            self.volume.voxels, corners @ to_index.T, voxels_per_pixel, subsample
        )

        # A pixel has the same voxel row and column in every slice, because frame planes are voxel planes.
        inferior_mm = np.arange(low[0], high[0] + END_TOLERANCE_MM, pixel_mm)[:, None]
        posterior_mm = np.arange(low[1], high[1] + END_TOLERANCE_MM, pixel_mm)
        voxel_rows = to_index[0, 0] * inferior_mm + to_index[0, 1] * posterior_mm
        voxel_columns = to_index[1, 0] * inferior_mm + to_index[1, 1] * posterior_mm
        pixels = downsampler.interpolate(voxel_rows, voxel_columns)

        # An oblique scan does not cover the corners of the upright slices.
        row_count, column_count, _ = self.volume.voxels.shape
        in_scan = _is_within_axis(voxel_rows, row_count) & _is_within_axis(voxel_columns, column_count)
        if not in_scan.all():
            pixels[~in_scan] = AIR_HU if self.is_hounsfield else pixels.min()

        right_mm = np.tile(downsampler.slice_indices * to_frame[2, 2], (len(inferior_mm), 1))
        return SagittalStack(pixels, in_scan, low[:2], pixel_mm, right_mm, self.is_hounsfield)


def _is_within_axis(index: Array, voxel_count: int) -> Array:
    """Return which fractional indices lie within `voxel_count` voxels, each extending 0.5 from its center."""
    return np.abs(index - (voxel_count - 1) / 2) <= voxel_count / 2


@dataclass(frozen=True, eq=False)
class SagittalStack:
    """Slices with superior at the top and anterior on the left.

    They are planar, or curved laterally along the spine.
    """

    pixels: Array
    """(rows, columns, slices) float32 intensities."""
    in_scan: Array
    """(rows, columns) mask of the pixels that the scan covers."""
    origin_mm: Array
    """(2,) inferior and posterior frame coordinates of the first pixel."""
    pixel_mm: float
    right_mm: Array
    """(rows, slices) right frame coordinates. All rows are equal in a planar stack."""
    is_hounsfield: bool

    def __len__(self) -> int:
        return int(self.pixels.shape[2])

    @property
    def inferior_mm(self) -> Array:
        """(rows,) inferior frame coordinate of each row."""
        return self.origin_mm[0] + self.pixel_mm * np.arange(len(self.pixels))

    def to_frame(self, rows: Array, columns: Array, slices: Array) -> Array:
        """Return the (n, 3) frame points at (n,) fractional `rows` and `columns` and integer `slices`."""
        nearest_rows = np.clip(np.rint(rows).astype(int), 0, len(self.pixels) - 1)
        in_plane = self.origin_mm + self.pixel_mm * np.column_stack([rows, columns])
        return np.column_stack([in_plane, self.right_mm[nearest_rows, slices]])

    def to_pixels(self, points: Array) -> Array:
        """Return the (..., 2) fractional rows and columns of (..., 3) frame `points`."""
        return (points[..., :2] - self.origin_mm) / self.pixel_mm

    def reformat_curved(self, right_mm: Array) -> SagittalStack:
        """Return curved slices through this planar stack, at `right_mm` of shape (rows or 1, curved slices)."""
        planar_right_mm = self.right_mm[0]
        right_mm = np.clip(right_mm, planar_right_mm[0], planar_right_mm[-1])
        blend_mm = (
            max(MIN_BLEND_RADIUS_MM, planar_right_mm[1] - planar_right_mm[0]) if len(self) > 1 else MIN_BLEND_RADIUS_MM
        )
        nearby_slices = slice(*np.searchsorted(planar_right_mm, [right_mm.min() - blend_mm, right_mm.max() + blend_mm]))
        # (rows, planar slices, curved slices).
        distances = np.abs(planar_right_mm[nearby_slices, None] - right_mm[:, None, :])
        weights = np.maximum(0, 1 - distances / blend_mm).astype(np.float32)
        weights /= weights.sum(1, keepdims=True)
        right_mm_per_row = np.broadcast_to(right_mm, (len(self.pixels), right_mm.shape[1]))
        return replace(self, pixels=self.pixels[..., nearby_slices] @ weights, right_mm=right_mm_per_row)

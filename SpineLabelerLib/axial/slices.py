"""One axial CT slice in radiological convention: anterior at the top, and the patient's right on the left."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from SpineLabelerLib.geometry.arrays import Array, Point, as_point, transform_points
from SpineLabelerLib.geometry.sagittal import AIR_HU
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.system.errors import InputError

MAX_SLICE_WIDTH_MM = 1000.0
"""Wider than any scanner's bore. It limits the memory that an incorrect pixel size could require."""


@dataclass(frozen=True, eq=False)
class AxialSlice:
    pixels: Array
    """(rows, columns) float32 Hounsfield units."""
    pixel_to_ras: Array
    """4 x 4 matrix from (row, column, 0, 1) to RAS."""

    @classmethod
    def from_volume(cls, volume: Volume) -> AxialSlice:
        """Convert `volume`. Raise InputError unless it is a single axial slice in Hounsfield units."""
        standardized = volume.standardize_axes()
        if len(standardized.voxels) > 1:
            if min(standardized.voxels.shape) == 1:
                raise InputError(
                    "This slice is not axial. Label a sagittal scan with `spinelabeler label` or `label_spine`."
                )
            raise InputError(
                f"This scan has {len(standardized.voxels)} axial slices, and this method takes one. "
                "Pass one slice, or label the levels with `spinelabeler label` or `label_spine`."
            )
        if not volume.is_hounsfield:
            raise InputError(
                "This is not a CT slice in Hounsfield units: it is an MR image, a windowed image, or blank."
            )
        width_mm = standardized.extent[:2].max()
        if width_mm > MAX_SLICE_WIDTH_MM:
            raise InputError(f"The slice is {width_mm:.0f} mm wide, past the limit of {MAX_SLICE_WIDTH_MM:.0f} mm.")
        return cls.from_volume_slice(standardized, 0)

    @classmethod
    def from_volume_slice(cls, standardized: Volume, index: int) -> AxialSlice:
        """Extract slice `index` of a `standardized` volume."""
        right_to_left = standardized.voxels[index, :, ::-1].astype(np.float32)
        pixels = np.nan_to_num(right_to_left, copy=False, nan=AIR_HU, posinf=AIR_HU, neginf=AIR_HU)
        pixels = np.maximum(pixels, AIR_HU)  # scanners pad the corners with lower values
        step_right, step_posterior, step_inferior, leftmost = standardized.extract_slice(index).ijk_to_ras.T
        rightmost = leftmost + (pixels.shape[1] - 1) * step_right
        return cls(pixels, np.column_stack([step_posterior, -step_right, step_inferior, rightmost]))

    @property
    def spacing(self) -> Array:
        """(2,) row and column spacing in millimeters."""
        return np.linalg.norm(self.pixel_to_ras[:3, :2], axis=0)

    def to_ras(self, pixel: ArrayLike) -> Point:
        """Convert one fractional (row, column) to RAS."""
        return as_point(transform_points(self.pixel_to_ras, np.append(pixel, 0)))

    def to_pixel(self, ras: ArrayLike) -> Array:
        """Convert one RAS point to a fractional (row, column)."""
        return transform_points(np.linalg.inv(self.pixel_to_ras), ras)[:2]

    def resize(self, shape: ArrayLike) -> AxialSlice:
        """Return the same field of view with `shape` rows and columns."""
        rows, columns = np.maximum(1, np.rint(shape)).astype(int).tolist()
        image = Image.fromarray(self.pixels).resize((columns, rows), Image.Resampling.BILINEAR)
        steps = np.divide(self.pixels.shape, (rows, columns))
        new_to_old = np.diag([*steps, 1, 1])
        new_to_old[:2, 3] = (steps - 1) / 2  # the edges are fixed, so the first pixel center moves
        return AxialSlice(np.asarray(image), self.pixel_to_ras @ new_to_old)

    def resample(self, pixel_mm: float) -> AxialSlice:
        """Return the same field of view with pixels of about `pixel_mm`."""
        return self.resize(self.spacing * self.pixels.shape / pixel_mm)

    def pad_to_square(self) -> AxialSlice:
        """Return the slice padded with air to a square field of view."""
        extent = self.spacing * self.pixels.shape
        padding = np.rint((extent.max() - extent) / self.spacing / 2).astype(int)
        new_to_old = np.eye(4)
        new_to_old[:2, 3] = -padding
        return AxialSlice(np.pad(self.pixels, padding[:, None], constant_values=AIR_HU), self.pixel_to_ras @ new_to_old)

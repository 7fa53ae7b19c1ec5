"""A scan's voxels and their patient coordinates. This module converts from LPS and SimpleITK's conventions."""

from __future__ import annotations

import hashlib
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import permutations
from types import SimpleNamespace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry import calibration, hounsfield
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors, transform_points
from SpineLabelerLib.geometry.coverage import is_intensity_projection
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION
from SpineLabelerLib.geometry.source import ImageKind, ScanSource, Seam
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    import SimpleITK as sitk

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
STANDARD_AXES_RAS = np.array([[0.0, 0, -1], [0, -1, 0], [1, 0, 0]])
"""The inferior, posterior and right directions, along which a standardized volume's array is indexed."""
MAX_EXTENT_MM = 3000.0
"""Longer than any patient, so a longer scan has an incorrect voxel size."""
ORTHOGONALITY_TOLERANCE = 1e-4
"""Maximum cosine between two axes that are treated as orthogonal. ITK uses the same threshold for a NIfTI matrix."""
MIN_DIRECTION_DETERMINANT = 0.1
"""The determinant of the three unit axis vectors is 1 if they are orthogonal, and 0 if they are coplanar."""
SAMPLE_POINTS_PER_AXIS = 48
"""An axis shorter than twice this is sampled completely. Sampling takes milliseconds on the largest CT."""


def build_2d_image_matrix(column_spacing: float = 1.0, row_spacing: float = 1.0) -> Array:
    """Return the IJK-to-RAS matrix of a 2-D image: sagittal, superior at the top, anterior on the left."""
    return np.array([[0, 0, 1.0, 0], [-column_spacing, 0, 0, 0], [0, -row_spacing, 0, 0], [0, 0, 0, 1]])


def match_axes(cosines: Array) -> tuple[int, ...]:
    """Return a distinct best-aligned column for each row of the (3, 3) `cosines` between two sets of axes."""
    return max(permutations(range(3)), key=lambda columns: np.abs(cosines[range(3), columns]).sum())


def convert_to_grayscale(channels: Array) -> Array:
    """Return the mean of the gray or RGB values in the last axis of `channels`. A trailing alpha channel is ignored."""
    return channels[..., : 3 if channels.shape[-1] >= 3 else 1].mean(-1, dtype=np.float32)


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxels indexed `[k, j, i]`, as in Slicer, and the matrix that maps `(i, j, k, 1)` to RAS millimeters.

    The voxels are not copied. A single slice is a volume that is one voxel thick.

    >>> Volume(np.zeros((15, 64, 64)), np.diag([0.5, 0.5, 4, 1])).spacing.tolist()
    [0.5, 0.5, 4.0]
    """

    voxels: Array
    ijk_to_ras: Array
    spacing_known: bool = True
    """False if the file has no pixel size, in which case coordinates are not millimeters."""
    notes: tuple[str, ...] = ()
    """Messages for the user about what the file reader selected or repaired."""
    _: KW_ONLY
    doubts: tuple[str, ...] = ()
    """Acquisition warnings that could affect the levels. Any of them makes a result uncertain."""
    modality: str = ""
    """The DICOM code, such as "MR" or "CT". Empty if the file does not state it."""
    offset_guessed: bool = False
    """True if `remove_ct_offset` subtracted an offset. An estimate of 1024 is wrong by 24 HU if the scanner added
    1000."""
    seams: tuple[Seam, ...] = ()
    other_series: tuple[Volume, ...] = field(default=(), repr=False)
    """Scans of the same exam that extend further along the spine. They are used only to count the vertebrae."""
    source: ScanSource = field(default=ScanSource(), repr=False)
    buffer_owner: object = field(default=None, repr=False)
    """The object that owns the memory of `voxels`, referenced to keep it alive."""

    def __post_init__(self) -> None:
        matrix = np.array(self.ijk_to_ras, float)
        object.__setattr__(self, "ijk_to_ras", matrix)
        if self.voxels.ndim != 3 or self.voxels.size == 0:
            raise InputError(f"A scan needs three axes and at least one voxel, not shape {self.voxels.shape}.")
        if self.voxels.dtype.kind not in "iuf":
            raise InputError(f"Voxels must be real numbers, not {self.voxels.dtype}.")
        is_valid_matrix = matrix.shape == (4, 4) and np.isfinite(matrix).all()
        if not is_valid_matrix or abs(np.linalg.det(self.directions)) < MIN_DIRECTION_DETERMINANT:
            raise InputError(f"The voxel axes do not span space: the IJK-to-RAS matrix is {matrix.tolist()}.")
        if (extent := float(self.extent.max())) > MAX_EXTENT_MM and self.spacing_known:
            raise InputError(f"The scan is {extent:.0f} mm long, past the limit of {MAX_EXTENT_MM:.0f} mm.")

    @property
    def spacing(self) -> Array:
        """Voxel size along i, j and k, in millimeters."""
        return np.linalg.norm(self.ijk_to_ras[:3, :3], axis=0)

    @property
    def directions(self) -> Array:
        """(3, 3) RAS unit vectors of i, j and k, one per row."""
        return normalize_vectors(self.ijk_to_ras[:3, :3].T)

    @property
    def extent(self) -> Array:
        """Size along i, j and k, in millimeters."""
        return self.spacing * self.voxels.shape[::-1]

    @property
    def is_sheared(self) -> bool:
        """Whether the axes are not orthogonal, as with a tilted gantry."""
        return not np.allclose(self.directions @ self.directions.T, np.eye(3), atol=ORTHOGONALITY_TOLERANCE)

    @cached_property
    def is_hounsfield(self) -> bool:
        """Whether the voxel values are distributed like Hounsfield units."""
        return hounsfield.is_hounsfield_sample(self._voxel_sample)

    @cached_property
    def is_calibrated(self) -> bool:
        """Whether this is CT whose air, fat and soft tissue have the right values, without an estimated offset."""
        if self.offset_guessed or not (self.modality == "CT" or (self.modality == "" and self.is_hounsfield)):
            return False
        standardized = self.standardize_axes()
        return calibration.is_calibrated(standardized.voxels, standardized.spacing[::-1], self.modality == "CT")

    @cached_property
    def may_be_ct(self) -> bool:
        """Whether the header states CT, or states no modality and some values are as low as fat."""
        if self.modality:
            return self.modality == "CT"
        return bool((self._voxel_sample < hounsfield.FAT_OR_AIR_RANGE_HU[1]).any())

    @cached_property
    def image_kind(self) -> ImageKind:
        """What the voxel values represent, according to the header and to the values themselves."""
        is_projection = is_intensity_projection(self.standardize_axes().voxels)
        return ImageKind.PROJECTION if is_projection else self.source.image_kind

    @cached_property
    def fingerprint(self) -> str:
        """An anonymous digest of the grid, its position to 0.01 mm, and a regular subsample of the voxels.

        It is independent of the file format, dtype and axis order, and is unchanged by `remove_ct_offset`. An edit
        between the sampled voxels, such as one painted voxel, does not change it.
        """
        standardized = self.standardize_axes()
        sample = (
            hounsfield.subtract_ct_offset(self._voxel_sample, self._ct_offset)
            if self._ct_offset
            else self._voxel_sample
        )
        # Adding zero turns -0.0, which has other bytes, into 0.0.
        values = np.nan_to_num(sample.astype(np.float32)) + np.float32(0)
        rounded_matrix = standardized.ijk_to_ras.astype(np.float32).round(2) + np.float32(0)
        digest = hashlib.sha256(repr(standardized.voxels.shape).encode())
        digest.update(rounded_matrix.tobytes())
        digest.update(values.tobytes())
        return digest.hexdigest()[:32]

    @cached_property
    def _voxel_sample(self) -> Array:
        """A regular subsample of the voxels, indexed `[inferior, posterior, right]`."""
        voxels = self.standardize_axes().voxels
        return np.ascontiguousarray(
            voxels[tuple(slice(None, None, max(1, length // SAMPLE_POINTS_PER_AXIS)) for length in voxels.shape)]
        )

    @cached_property
    def _ct_offset(self) -> int:
        return hounsfield.detect_ct_offset(self._voxel_sample) if self.modality in ("", "CT") else 0

    def remove_ct_offset(self) -> Volume:
        """Return a copy in Hounsfield units if this is CT that was stored with an offset. Otherwise return `self`."""
        if not self._ct_offset:
            return self
        note = f"The values look like CT stored with {self._ct_offset} added, so that was subtracted."
        voxels = hounsfield.subtract_ct_offset(self.voxels, self._ct_offset)
        return replace(self, voxels=voxels, notes=(*self.notes, note), offset_guessed=True, buffer_owner=None)

    def compute_voxel_lengths(self, directions: ArrayLike) -> Array:
        """Return a voxel's extent in millimeters along each of (..., 3) unit `directions`.

        A single slice has no thickness.
        """
        edges = self.ijk_to_ras[:3, :3][:, np.array(self.voxels.shape[::-1]) > 1]
        return np.linalg.norm(directions @ edges, axis=-1)

    def to_ras(self, ijk: ArrayLike) -> Array:
        """Convert (..., 3) voxel indices, ordered i, j, k, to RAS millimeters."""
        return transform_points(self.ijk_to_ras, ijk)

    def to_ijk(self, ras: ArrayLike) -> Array:
        """Convert (..., 3) RAS points to fractional voxel indices, ordered i, j, k."""
        return transform_points(np.linalg.inv(self.ijk_to_ras), ras)

    def standardize_axes(self, orientation: Array = HEADER_ORIENTATION) -> Volume:
        """Return a view indexed `[inferior, posterior, right]` for a patient in `orientation`.

        All 48 axis orders give the same result, and every voxel keeps its RAS position.
        """
        cosines = STANDARD_AXES_RAS @ orientation @ self.directions.T
        order = match_axes(cosines)  # which of i, j and k is inferior, posterior and right
        # The array's axes are k, j, i and the matrix's columns are i, j, k: hence each "2 -" and the reversal.
        voxels = self.voxels.transpose([2 - axis for axis in order])
        matrix = self.ijk_to_ras[:, [*order[::-1], 3]]
        for array_axis, axis in enumerate(order):
            # The axis is reversed, so its last voxel becomes the origin.
            if cosines[array_axis, axis] < 0:
                voxels = np.flip(voxels, array_axis)
                matrix[:, 3] += matrix[:, 2 - array_axis] * (voxels.shape[array_axis] - 1)
                matrix[:, 2 - array_axis] *= -1
        return replace(self, voxels=voxels, ijk_to_ras=matrix)

    def find_planes_normal_to(self, direction: ArrayLike) -> tuple[Array, Array]:
        """Find the voxel planes closest to perpendicular to `direction`.

        Return (n, 3) RAS origins and the (3,) normal.
        """
        axis = int(np.abs(self.directions @ direction).argmax())
        origins_ijk = np.outer(range(self.voxels.shape[2 - axis]), np.eye(3)[axis])
        return self.to_ras(origins_ijk), normalize_vectors(np.cross(*np.delete(self.directions, axis, 0)))

    def extract_slice(self, k: int) -> Volume:
        """Return slice `k` as a volume at the same RAS position."""
        matrix = self.ijk_to_ras.copy()
        matrix[:, 3] += k * matrix[:, 2]
        return replace(self, voxels=self.voxels[k : k + 1], ijk_to_ras=matrix)

    @classmethod
    def from_2d_image(cls, pixels: Array, column_spacing: float = 1.0, row_spacing: float = 1.0) -> Volume:
        """Wrap `[row, column]` pixels as a sagittal slice, with superior at the top and anterior on the left.

        A spacing of 1 by 1 means that the pixel size is unknown.
        """
        return cls(
            pixels[None],
            build_2d_image_matrix(column_spacing, row_spacing),
            spacing_known=bool(column_spacing != 1 or row_spacing != 1),
        )

    @classmethod
    def from_sitk(cls, image: sitk.Image) -> Volume:
        """Wrap a SimpleITK `image`. A 2-D image is interpreted as by `from_2d_image`."""
        import SimpleITK as sitk

        dimension, size = image.GetDimension(), image.GetSize()
        if np.prod(size[3:]) > 1:
            raise InputError(f"The image holds {np.prod(size[3:])} volumes; expected 1. Save one as a separate file.")
        voxels = _bind_view_to_image(image, sitk.GetArrayViewFromImage(image))
        if (channels := image.GetNumberOfComponentsPerPixel()) > 1:
            if voxels.dtype != np.uint8 and dimension > 2:
                raise InputError(
                    f"The image holds {channels} values per voxel; expected 1. Save one as a separate file."
                )
            voxels = convert_to_grayscale(voxels)
        if dimension == 2:
            return cls.from_2d_image(voxels, *image.GetSpacing())
        matrix = np.eye(4)
        matrix[:3, :3] = (np.reshape(image.GetDirection(), (dimension, dimension)) * image.GetSpacing())[:3, :3]
        matrix[:3, 3] = image.GetOrigin()[:3]
        return cls(voxels.reshape(size[2::-1]), LPS_TO_RAS @ matrix)

    def to_sitk(self) -> sitk.Image:
        """Return a copy as a SimpleITK image."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(self.voxels, isVector=False)
        image.SetSpacing(self.spacing.tolist())
        image.SetDirection((LPS_TO_RAS[:3, :3] @ self.directions.T).ravel().tolist())
        image.SetOrigin((LPS_TO_RAS @ self.ijk_to_ras)[:3, 3].tolist())
        return image


def _bind_view_to_image(image: sitk.Image, view: Array) -> Array:
    """Return `view` as an array that keeps `image` alive. Before SimpleITK 2.6, its array views do not."""
    return np.asarray(SimpleNamespace(__array_interface__=view.__array_interface__, owners=(image, view)))

"""Parse a NIfTI-1 or NIfTI-2 header, and select its IJK-to-RAS matrix.

A header has two matrices, the qform and the sform, and programs differ on which takes precedence. The selection follows
Slicer's reader (ITK), so that results align with the scan as Slicer displays it.
"""

from __future__ import annotations

import struct
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors, transform_points
from SpineLabelerLib.geometry.volume import ORTHOGONALITY_TOLERANCE
from SpineLabelerLib.system.errors import InputError

NIFTI_1_BYTES, NIFTI_2_BYTES = 348, 540
"""A header starts with its length, which also identifies its byte order."""
FIELDS = {
    # name: its offset and `struct` layout in NIfTI-1, and then in NIfTI-2
    "magic": ((344, "3s"), (4, "3s")),
    "dim": ((40, "8h"), (16, "8q")),
    "datatype": ((70, "h"), (12, "h")),
    "pixdim": ((76, "8f"), (104, "8d")),
    "vox_offset": ((108, "f"), (168, "q")),
    "scl_slope_inter": ((112, "2f"), (176, "2d")),
    "xyzt_units": ((123, "B"), (500, "i")),
    "qform_sform_codes": ((252, "2h"), (344, "2i")),
    "quatern": ((256, "3f"), (352, "3d")),
    "qoffset": ((268, "3f"), (376, "3d")),
    "srow": ((280, "12f"), (400, "12d")),
}
NIFTI_MAGICS = (b"n+1", b"ni1", b"n+2", b"ni2")
"""A header with none of these is Analyze 7.5, which has no matrices and no units."""
VOXEL_TYPES = {
    2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8", 256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8",
    128: "3u1", 2304: "4u1",  # RGB and RGBA
}  # fmt: skip
SPACE_UNIT_BITS = 0b111
MILLIMETERS_PER_UNIT = {1: 1000.0, 3: 0.001}
"""The codes of meters and micrometers. Any other code means millimeters."""
SCANNER_CODE = 1
"""The code of a matrix that gives the scanner's own coordinates, rather than those after a registration."""
MATRIX_TOLERANCE_MM = 1.0
"""Two matrices agree if no corner of the scan differs by more than this, which is below the detection error."""
INVALID_HEADER_MESSAGE = "not an image: it has no valid NIfTI header."


@dataclass(frozen=True, kw_only=True)
class NiftiHeader:
    dim: tuple[int, ...]
    """The size along i, j and k, and along any further axes. It has at least three."""
    voxel_type: np.dtype
    voxel_offset: int
    """Bytes before the voxels, in the file that holds them."""
    slope: float
    intercept: float
    spacing: Array
    """(3,) in millimeters. Some writers store negative values."""
    qform: Array | None
    """(4, 4) IJK-to-RAS in millimeters, like `sform`. None if it is unset or singular."""
    sform: Array | None
    sform_code: int

    @classmethod
    def parse(cls, header_bytes: bytes) -> NiftiHeader:
        fields = _unpack_fields(header_bytes)
        axis_count, *sizes = fields["dim"]
        (datatype,), (offset,), (units,) = fields["datatype"], fields["vox_offset"], fields["xyzt_units"]
        qform_code, sform_code = fields["qform_sform_codes"]
        if not 1 <= axis_count <= len(sizes) or min(sizes[:axis_count]) < 0 or not 0 <= offset < np.inf:
            raise InputError(INVALID_HEADER_MESSAGE)
        if datatype not in VOXEL_TYPES:
            raise InputError(f"its voxels are not real numbers of a usual kind (NIfTI datatype {datatype}).")
        if fields["magic"][0] not in NIFTI_MAGICS:
            qform_code = sform_code = units = 0
        elif fields["magic"][0].startswith(b"n+"):  # one file: the voxels follow the header and a 4-byte flag
            offset = max(offset, fields["length"][0] + 4)

        unit_mm = MILLIMETERS_PER_UNIT.get(units & SPACE_UNIT_BITS, 1.0)
        handedness, *pixdim = np.nan_to_num(fields["pixdim"][:4], posinf=0, neginf=0)
        spacing = np.array([size or 1.0 for size in pixdim]) * unit_mm
        scaled_rotation = (
            _convert_quaternion(*fields["quatern"]) * np.abs(spacing) * [1, 1, -1 if handedness < 0 else 1]
        )
        qform = np.column_stack([scaled_rotation, np.multiply(fields["qoffset"], unit_mm)])
        sform = np.reshape(fields["srow"], (3, 4)) * unit_mm
        dim = (*(max(size, 1) for size in sizes[:axis_count]), *[1] * (3 - axis_count))
        slope, intercept = np.nan_to_num(fields["scl_slope_inter"], posinf=0, neginf=0)
        return cls(
            dim=dim,
            voxel_type=np.dtype(VOXEL_TYPES[datatype]).newbyteorder(fields["byte_order"][0]),
            voxel_offset=int(offset),
            slope=slope or 1.0,
            intercept=intercept,
            spacing=spacing,
            qform=_build_matrix(qform, dim) if qform_code > 0 else None,
            sform=_build_matrix(sform, dim) if sform_code > 0 else None,
            sform_code=sform_code,
        )

    @property
    def has_color_planes(self) -> bool:
        """Whether the fifth axis is RGB or RGBA, as when ITK converts a color image."""
        return self.dim[3:] in ((1, 3), (1, 4)) and self.voxel_type == np.uint8

    def select_matrix(self) -> tuple[Array | None, tuple[str, ...]]:
        """Return IJK-to-RAS (None without an orientation), and a note if other programs may select another."""
        qform, sform = self.qform, self.sform
        if sform is not None and _is_orthogonal(sform) and (qform is None or self.sform_code == SCANNER_CODE):
            selected, description = self._apply_spacing(sform), "the sform, with the voxel size from pixdim"
        elif qform is not None:
            selected, description = self._apply_spacing(qform), "the qform"
        else:
            return sform, ()  # Slicer does not open a file that has only a sheared sform, so we keep it exactly
        distance_mm = max(
            self._compute_max_distance(selected, stored_matrix)
            for stored_matrix in (qform, sform)
            if stored_matrix is not None
        )
        if distance_mm <= MATRIX_TOLERANCE_MM:
            return selected, ()
        note = (
            f"The header's qform, sform and voxel size disagree by up to {distance_mm:.0f} mm. "
            f"Points follow {description}, as Slicer does; other programs may place the scan elsewhere."
        )
        return selected, (note,)

    def _apply_spacing(self, stored_matrix: Array) -> Array:
        """Return `stored_matrix` with the voxel size from pixdim. ITK uses only its directions and origin."""
        matrix = stored_matrix.copy()
        matrix[:3, :3] = normalize_vectors(stored_matrix[:3, :3].T).T * self.spacing
        return matrix

    def _compute_max_distance(self, first: Array, second: Array) -> float:
        corners = list(product(*((0, size - 1) for size in self.dim[:3])))
        return float(np.linalg.norm(transform_points(first, corners) - transform_points(second, corners), axis=1).max())


def _unpack_fields(header_bytes: bytes) -> dict[str, tuple[Any, ...]]:
    for (version, length), order in product(enumerate((NIFTI_1_BYTES, NIFTI_2_BYTES)), "<>"):
        if header_bytes.startswith(struct.pack(order + "i", length)):
            if len(header_bytes) < length:
                raise InputError("the file is truncated inside its header. Copy or export the scan again.")
            fields = {"byte_order": (order,), "length": (length,)}
            layouts = {name: by_version[version] for name, by_version in FIELDS.items()}
            return fields | {
                name: struct.unpack_from(order + layout, header_bytes, offset)
                for name, (offset, layout) in layouts.items()
            }
    raise InputError(INVALID_HEADER_MESSAGE)


def _convert_quaternion(b: float, c: float, d: float) -> Array:
    """Return the (3, 3) rotation from the last three components of a unit quaternion."""
    a_squared = 1 - (b * b + c * c + d * d)
    a = np.sqrt(a_squared) if a_squared >= 1e-7 else 0.0  # below this it is float32's rounding of a half turn
    a, b, c, d = normalize_vectors([a, b, c, d])
    cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
    return np.eye(3) + 2 * a * cross + 2 * cross @ cross


def _build_matrix(rows: Array, dim: tuple[int, ...]) -> Array | None:
    """Return the (4, 4) matrix with the (3, 4) top `rows`, or None if it is singular or not finite."""
    matrix = np.vstack([rows, [0, 0, 0, 1]])
    if dim[2] == 1 and not matrix[:3, 2].any():  # a 2-D image may omit the slice direction
        matrix[:3, 2] = normalize_vectors(np.cross(matrix[:3, 0], matrix[:3, 1]))
    return matrix if np.isfinite(matrix).all() and np.linalg.det(matrix) != 0 else None


def _is_orthogonal(matrix: Array) -> bool:
    directions = normalize_vectors(matrix[:3, :3].T)
    return np.allclose(directions @ directions.T, np.eye(3), atol=ORTHOGONALITY_TOLERANCE)

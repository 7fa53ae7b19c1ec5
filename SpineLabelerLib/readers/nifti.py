"""Read NIfTI-1 and NIfTI-2, as one file or as a .hdr and .img pair, compressed or not.

SimpleITK cannot read NIfTI-2, fills a truncated file with zeros, opens `x.nii` when asked for `x.nii.gz`, and fails on
some file names. Slicer does not bundle nibabel. After the header, the voxels are one contiguous array.
"""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume, convert_to_grayscale
from SpineLabelerLib.readers.integrity import CHUNK_BYTES, DAMAGED_DATA_MESSAGE, GZIP_MAGIC, decompress_chunks
from SpineLabelerLib.readers.limits import check_voxel_count
from SpineLabelerLib.readers.nifti_header import NIFTI_2_BYTES, NiftiHeader
from SpineLabelerLib.readers.orientation import build_unoriented_volume
from SpineLabelerLib.system.errors import InputError

PAIR_SUFFIX_PATTERN = re.compile(r"\.(hdr|img)(\.gz)?$", re.IGNORECASE)


def read_nifti(path: Path) -> Volume:
    """Read the single NIfTI file, or the pair whose .hdr file is `path`."""
    header = _read_header(path)
    if (volume_count := math.prod(header.dim[3:])) > 1 and not header.has_color_planes:
        raise InputError(f"The image holds {volume_count} volumes. Save the one to label on its own.")
    check_voxel_count(header.dim)
    voxels = _convert_voxels(_read_stored_voxels(list_nifti_files(path)[-1], header), header)
    matrix, notes = header.select_matrix()
    if matrix is None:
        return build_unoriented_volume(voxels, np.abs(header.spacing), "it has no qform and no sform")
    return Volume(voxels, matrix, notes=notes)


def list_nifti_files(path: Path) -> tuple[Path, ...]:
    """Return the header file, followed by the voxel file if that is separate."""
    if not PAIR_SUFFIX_PATTERN.search(path.name):
        return (path,)
    if image := find_pair_file(path, "img"):
        return path, image
    raise InputError("this header's voxels are in an .img file of the same name, which is missing.")


def find_pair_file(path: Path, extension: str) -> Path | None:
    """Return the file with `extension` ("hdr" or "img") of the pair that `path` belongs to, if it exists."""
    if not (suffix_match := PAIR_SUFFIX_PATTERN.search(path.name)):
        return None
    stem = path.name[: suffix_match.start()]
    compression_suffixes = (".gz", "") if suffix_match[2] else ("", ".gz")
    names = [
        f"{stem}.{cased_extension}{compression_suffix}"
        for compression_suffix in compression_suffixes
        for cased_extension in (extension, extension.upper())
    ]
    return next((path.with_name(name) for name in names if path.with_name(name).is_file()), None)


def _iter_chunks(path: Path, is_compressed: bool) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from decompress_chunks(file) if is_compressed else iter(partial(file.read, CHUNK_BYTES), b"")


def _is_compressed(path: Path) -> bool:
    """Detect gzip by content, because browsers and archivers compress and decompress without renaming."""
    if path.suffix.lower() == ".img":  # it has no header, so its first voxel may equal the gzip magic number
        return False
    with path.open("rb") as file:
        return file.read(len(GZIP_MAGIC)) == GZIP_MAGIC


def _read_header(path: Path) -> NiftiHeader:
    header_bytes = b""
    for chunk in _iter_chunks(path, _is_compressed(path)):
        header_bytes += chunk
        if len(header_bytes) >= NIFTI_2_BYTES:
            break
    return NiftiHeader.parse(header_bytes)


def _read_stored_voxels(path: Path, header: NiftiHeader) -> Array:
    """Return the stored values indexed [k, j, i], with a last axis of channels for color."""
    content = np.empty(math.prod(header.dim) * header.voxel_type.itemsize, np.uint8)
    position = -header.voxel_offset  # the offset of the next chunk in `content`
    for chunk in _iter_chunks(path, _is_compressed(path)):  # read to the end, to verify the checksum
        first, last = max(position, 0), min(position + len(chunk), len(content))
        if first < last:
            content[first:last] = np.frombuffer(chunk, np.uint8)[first - position : last - position]
        position += len(chunk)
    if position < len(content):
        raise InputError(DAMAGED_DATA_MESSAGE)
    values, shape = content.view(header.voxel_type.base), header.dim[2::-1]
    if header.has_color_planes:
        return np.moveaxis(values.reshape(-1, *shape), 0, -1)
    return values.reshape(*shape, *header.voxel_type.shape)


def _convert_voxels(stored: Array, header: NiftiHeader) -> Array:
    """Return [k, j, i] values as Slicer loads them: native byte order, rescaled, non-finite values as zero."""
    if stored.ndim > 3:
        return convert_to_grayscale(stored)
    voxels = stored.astype(stored.dtype.newbyteorder("="), copy=False)
    if voxels.dtype.kind == "f":
        for plane in voxels:  # one at a time, to avoid allocating a second volume
            plane[~np.isfinite(plane)] = 0
    if (header.slope, header.intercept) == (1, 0):
        return voxels
    rescaled = voxels if voxels.dtype.kind == "f" else np.empty(voxels.shape, np.float32)
    for k, plane in enumerate(voxels):
        rescaled[k] = plane.astype(np.float64) * header.slope + header.intercept
    return rescaled

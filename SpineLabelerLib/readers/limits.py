"""Input size limits. Larger input is refused from its headers, before it is loaded."""

import math
from collections.abc import Iterable

from SpineLabelerLib.system.errors import InputError

MAX_VOXELS = 1_100_000_000
"""A little over 4,000 slices of 512 x 512."""
MAX_FILES = 50_000
"""Several times the largest study, so a directory with more holds many studies."""
GIB = 2**30
MAX_DECOMPRESSED_BYTES = 8 * GIB
"""Twice the size of `MAX_VOXELS` at four bytes a voxel."""


def check_voxel_count(shape: Iterable[int]) -> None:
    sizes = [int(size) for size in shape]
    if math.prod(sizes) > MAX_VOXELS:
        raise InputError(f"{' x '.join(map(str, sizes))} voxels is past the limit of {MAX_VOXELS:,}. Crop the scan.")


def check_decompressed_size(size_bytes: int) -> None:
    if size_bytes > MAX_DECOMPRESSED_BYTES:
        max_gib = MAX_DECOMPRESSED_BYTES // GIB
        raise InputError(f"it unpacks to {size_bytes / GIB:.1f} GiB or more, past the limit of {max_gib} GiB.")


def check_file_count(file_count: int) -> None:
    if file_count > MAX_FILES:
        raise InputError(f"it holds more than the limit of {MAX_FILES:,} files. Give the folder of one study.")

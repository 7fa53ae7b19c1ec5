"""Verify compressed voxel data. SimpleITK does not check the checksum of a stream."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.readers import limits
from SpineLabelerLib.system.errors import InputError

DAMAGED_DATA_MESSAGE = "the voxel data is truncated or damaged. Copy or export the scan again."
GZIP_MAGIC = b"\x1f\x8b"
GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
"""The `wbits` value that accepts either container: NIfTI and NRRD use gzip, and MetaImage uses zlib."""
CHUNK_BYTES = 2**18
"""Small enough to stay in the processor's cache."""
TRAILER_BYTES = 8
"""gzip ends with a CRC-32 and a length. zlib ends with an Adler-32."""


def decompress_chunks(file: BinaryIO) -> Iterator[bytes]:
    """Yield the decompressed stream at the position of `file`. The checksum is verified at the end of the stream.

    A gzip file may have several members, as parallel compressors write. Bytes after the last one are ignored.
    """
    stream, size_bytes = zlib.decompressobj(GZIP_OR_ZLIB), 0
    while compressed := stream.unused_data or stream.unconsumed_tail or file.read(CHUNK_BYTES):
        if stream.eof:
            if not GZIP_MAGIC.startswith(compressed[:2]):
                return
            stream = zlib.decompressobj(GZIP_OR_ZLIB)
        try:
            chunk = stream.decompress(compressed, 4 * CHUNK_BYTES)
        except zlib.error:
            raise InputError(DAMAGED_DATA_MESSAGE) from None
        size_bytes += len(chunk)
        limits.check_decompressed_size(size_bytes)
        yield chunk
    if not stream.eof:
        raise InputError(DAMAGED_DATA_MESSAGE)


def verify_compressed_voxels(path: Path, offset_bytes: int, voxels: Array) -> None:
    """Raise `InputError` if the stream at `offset_bytes`, which SimpleITK decoded to `voxels`, is damaged."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - TRAILER_BYTES))
        if _has_matching_checksum(np.ascontiguousarray(voxels), file.read()):
            return
        file.seek(offset_bytes)
        for _ in decompress_chunks(file):
            pass


def _has_matching_checksum(voxels: Array, trailer: bytes) -> bool:
    """Return whether `voxels` match the checksum in `trailer`, which saves decompressing the file again.

    It is also False for an intact file whose voxels were converted or span several streams.
    """
    if zlib.crc32(voxels.data) == int.from_bytes(trailer[:4], "little"):
        return True
    return zlib.adler32(voxels.data) == int.from_bytes(trailer[4:], "big")

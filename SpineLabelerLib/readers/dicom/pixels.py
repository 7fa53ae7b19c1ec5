"""Decode the pixel values of DICOM frames."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.datadict import keyword_for_tag
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.pixels.decoders.base import get_decoder
from pydicom.uid import MultiFrameGrayscaleWordSecondaryCaptureImageStorage

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import AIR_HU
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.pixel_encoding import DECODING_KEYWORDS, PixelEncoding
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.readers.directories import describe_file
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.system.threads import map_in_threads

MIN_HU = -1024
"""The minimum of the CT scale. Lower values are padding, even if the header does not declare any."""
FRAMES_PER_BATCH = 24
"""Enough to occupy every core, while bounding memory."""


def iter_rescaled_planes(frames: Sequence[DicomFrame]) -> Iterator[Array]:
    """Yield each frame as (rows, columns) values: rescaled, MONOCHROME1 inverted, and CT padding set to air."""
    decoded: dict[Path, Array] = {}
    for start in range(0, len(frames), FRAMES_PER_BATCH):
        batch = frames[start : start + FRAMES_PER_BATCH]
        files = {frame.path: frame for frame in batch}
        decoded = {path: decoded[path] for path in files if path in decoded}  # a file may hold many frames
        missing_paths = [path for path in files if path not in decoded]
        decoded |= zip(missing_paths, decode_stored_values([files[path] for path in missing_paths]), strict=True)
        yield from list(map_in_threads(_rescale_plane, [(frame, decoded[frame.path][frame.index]) for frame in batch]))


@suppress_dicom_warnings()
@np.errstate(all="ignore")  # a damaged slope may overflow
def _rescale_plane(frame_and_stored: tuple[DicomFrame, Array]) -> Array:
    frame, stored = frame_and_stored
    assert frame.encoding
    header = frame.encoding.header
    if frame.modality != "CT" and header.get("PhotometricInterpretation") == "MONOCHROME1":
        max_value = -1 if header.PixelRepresentation else 2**header.BitsStored - 1  # signed values mirror about 0
        stored = max_value - stored.astype(np.int32)
    slope, intercept = map(np.float32, frame.rescale)
    plane = stored.astype(np.result_type(stored, slope))
    plane *= slope
    plane += intercept
    if frame.modality == "CT":
        plane[plane < MIN_HU] = AIR_HU
        if isinstance(padding := header.get("PixelPaddingValue"), int):
            # The cast repairs a signed value that was written as an unsigned one.
            padding_range = np.array([padding, header.get("PixelPaddingRangeLimit", padding)]).astype(stored.dtype)
            plane[(stored >= padding_range.min()) & (stored <= padding_range.max())] = AIR_HU
    return plane


def decode_stored_values(frames: Sequence[DicomFrame]) -> list[Array]:
    """Return the (frames, rows, columns) stored values of each frame's whole file, before rescaling."""
    return list(map_in_threads(_decode_file, frames))


@contextmanager
def _report_damaged_pixels(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception:  # the decoders share no base class
        message = f"the pixels of {describe_file(path)} are truncated or damaged. Copy or export the scan again."
        raise InputError(message) from None


@suppress_dicom_warnings()
def _decode_file(frame: DicomFrame) -> Array:
    encoding = frame.encoding
    assert encoding
    with _report_damaged_pixels(frame.path):
        pixels = encoding.read_pixel_element(frame.path, frame.pixel_data_offset)
        if encoding.syntax.is_compressed:
            values = _decompress_pixels(encoding, pixels)
        else:
            element: dict[str, Any] = {"pixel_keyword": keyword_for_tag(pixels.tag), "pixel_vr": pixels.VR}
            values, _ = get_decoder(encoding.syntax).as_array(pixels.value or b"", **encoding.options, **element)
        shape = (frame.frames_in_file, *frame.shape)
        return values.reshape(shape) if encoding.header.SamplesPerPixel == 1 else values.reshape(*shape, -1).mean(-1)


def _decompress_pixels(encoding: PixelEncoding, pixels: RawDataElement) -> Array:
    """Decode with SimpleITK. It receives only the pixel attributes, so that it neither rescales nor inverts."""
    import SimpleITK as sitk

    pixel_dataset = Dataset({pixels.tag: pixels})
    for keyword in DECODING_KEYWORDS:
        if keyword in encoding.header:
            pixel_dataset.add(encoding.header[keyword])
    if pixel_dataset.SamplesPerPixel == 1:
        pixel_dataset.add_new("PhotometricInterpretation", "CS", "MONOCHROME2")
    pixel_dataset.SOPClassUID, pixel_dataset.SOPInstanceUID = MultiFrameGrayscaleWordSecondaryCaptureImageStorage, "1.2"
    pixel_dataset.ensure_file_meta()
    pixel_dataset.file_meta.TransferSyntaxUID = encoding.syntax
    with tempfile.TemporaryDirectory(prefix="spinelabeler-") as directory:
        pixel_dataset.save_as(path := Path(directory, "pixels.dcm"), enforce_file_format=True)
        return sitk.GetArrayFromImage(sitk.ReadImage(str(path), imageIO="GDCMImageIO"))

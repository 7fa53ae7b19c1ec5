"""The encoding of a file's pixel data, recorded while its header is read so that the header is parsed only once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import pydicom
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.filereader import data_element_generator
from pydicom.pixels.utils import as_pixel_options
from pydicom.tag import Tag
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian, ImplicitVRLittleEndian

DECODING_KEYWORDS = (
    "Rows",
    "Columns",
    "NumberOfFrames",
    "SamplesPerPixel",
    "PlanarConfiguration",
    "BitsAllocated",
    "BitsStored",
    "HighBit",
    "PixelRepresentation",
    "PhotometricInterpretation",
)
RETAINED_TAGS = tuple(map(Tag, (*DECODING_KEYWORDS, "PixelPaddingValue", "PixelPaddingRangeLimit")))
PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


@dataclass(frozen=True)
class PixelEncoding:
    """A transfer syntax and the image pixel attributes. The files of a series share one instance."""

    syntax: UID
    elements: tuple[RawDataElement, ...]

    @staticmethod
    def from_header(header: Dataset) -> "PixelEncoding":
        """Return the encoding of a `header` whose elements are still unparsed."""
        raw_elements: Iterator[Any] = (header.get_item(tag, keep_deferred=True) for tag in RETAINED_TAGS)
        elements = tuple(
            element._replace(value_tell=0) for element in raw_elements if isinstance(element, RawDataElement)
        )
        return _get_shared_encoding(header.file_meta.get("TransferSyntaxUID") or ImplicitVRLittleEndian, elements)

    @cached_property
    def header(self) -> Dataset:
        """A dataset with only the attributes of `RETAINED_TAGS`."""
        return Dataset({element.tag: element for element in self.elements})

    @cached_property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for pydicom's decoders."""
        return as_pixel_options(self.header)

    def read_pixel_element(self, path: Path, offset_bytes: int) -> RawDataElement:
        """Read the pixel data element of the file whose header ends at `offset_bytes`."""
        if self.syntax == DeflatedExplicitVRLittleEndian:  # the whole file is compressed, so it is not seekable
            dataset = pydicom.dcmread(path, force=True)
            element: Any = next(dataset.get_item(keyword) for keyword in PIXEL_KEYWORDS if keyword in dataset)
        else:
            with path.open("rb") as file:
                file.seek(offset_bytes)
                reference = self.elements[0]  # some files are not encoded as their syntax says
                element = next(data_element_generator(file, reference.is_implicit_VR, reference.is_little_endian))
        assert isinstance(element, RawDataElement)
        return element


_get_shared_encoding = lru_cache(maxsize=64)(PixelEncoding)

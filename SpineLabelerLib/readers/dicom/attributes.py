"""Tolerant access to the attributes of one frame of a single-frame or enhanced multi-frame file."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import BaseTag, Tag

FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": ["PlanePositionSequence"],
    "ImageOrientationPatient": ["PlaneOrientationSequence"],
    "PixelSpacing": ["PixelMeasuresSequence"],
    "SliceThickness": ["PixelMeasuresSequence"],
    "RescaleSlope": ["PixelValueTransformationSequence"],
    "RescaleIntercept": ["PixelValueTransformationSequence"],
    "WindowCenter": ["FrameVOILUTSequence"],
    "WindowWidth": ["FrameVOILUTSequence"],
    "EffectiveEchoTime": ["MREchoSequence"],
    "RepetitionTime": ["MRTimingAndRelatedParametersSequence"],
    "InversionTimes": ["MRModifierSequence"],
    "KVP": ["CTXRayDetailsSequence"],
    "FrameAcquisitionNumber": ["FrameContentSequence"],
    "FrameType": ["MRImageFrameTypeSequence", "CTImageFrameTypeSequence"],
    "ComplexImageComponent": ["MRImageFrameTypeSequence"],
    "AcquisitionContrast": ["MRImageFrameTypeSequence"],
}
"""The functional groups in which an enhanced multi-frame file stores each attribute."""
TextCache = dict[tuple[object, ...], tuple[str, ...]]
"""Parsed values by their raw bytes. The files of a series repeat most values, and parsing is slow."""


class FrameAttributes:
    """Attribute getters that never raise: a missing, blank or unreadable value is returned as empty.

    >>> header = Dataset()
    >>> header.add_new("SliceThickness", "SH", "4,5")
    >>> FrameAttributes(header).get_number("SliceThickness"), FrameAttributes(header).get_numbers("PixelSpacing")
    (4.5, ())
    """

    def __init__(self, header: Dataset, index: int = 0, text_cache: TextCache | None = None) -> None:
        self._header, self._text_cache = header, {} if text_cache is None else text_cache
        self._character_set = str(header.original_character_set)
        per_frame = _get_values(header, "PerFrameFunctionalGroupsSequence")
        shared = _get_values(header, "SharedFunctionalGroupsSequence")
        self._groups = [*per_frame[index : index + 1], *shared]

    def select_frame(self, index: int) -> "FrameAttributes":
        """Return the attributes of frame `index` of the same file."""
        return FrameAttributes(self._header, index, self._text_cache) if self._groups else self

    def get_values(self, keyword: str) -> Sequence[Any]:
        """Return the values from the per-frame groups, else the shared groups, else the top level."""
        for group in self._groups:
            for name in FUNCTIONAL_GROUPS.get(keyword, []):
                for item in _get_values(group, name):
                    if values := _get_values(item, keyword):
                        return values
        return _get_values(self._header, keyword)

    def get_texts(self, keyword: str) -> tuple[str, ...]:
        if not self._groups:
            element = self._header.get_item(_get_tag(keyword), keep_deferred=True)
            if element is None:
                return ()
            if isinstance(element, RawDataElement):
                key = (keyword, element.VR, element.value, self._character_set)
                if key not in self._text_cache:
                    self._text_cache[key] = self._parse_texts(keyword)
                return self._text_cache[key]
        return self._parse_texts(keyword)

    def _parse_texts(self, keyword: str) -> tuple[str, ...]:
        return tuple(str(value).strip() for value in self.get_values(keyword))

    def get_text(self, keyword: str) -> str:
        return " ".join(self.get_texts(keyword))

    def get_numbers(self, keyword: str) -> tuple[float, ...]:
        """Return the values as floats, or () unless all are finite. A decimal comma is accepted."""
        try:
            numbers = tuple(float(text.replace(",", ".")) for text in self.get_texts(keyword))
        except ValueError:
            return ()
        return numbers if all(map(math.isfinite, numbers)) else ()

    def get_number(self, keyword: str, default: float = 0.0) -> float:
        """Return the first value as a float, or `default`."""
        return next(iter(self.get_numbers(keyword)), default)


@cache
def _get_tag(keyword: str) -> BaseTag:
    return Tag(keyword)


def _get_values(dataset: Dataset, keyword: str) -> Sequence[Any]:
    if _get_tag(keyword) not in dataset:  # most are absent, and `get` is slow for those
        return []
    try:
        value = dataset.get(keyword)
    except Exception:  # pydicom parses a value on first access, and raises many exception types
        return []
    if isinstance(value, MultiValue | Sequence) and not isinstance(value, str | bytes):
        return value
    return [] if value is None or value == "" else [value]

"""Parse the parts of an NRRD or MetaImage header that SimpleITK omits: units, compression and data files."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from SpineLabelerLib.readers.directories import describe_file
from SpineLabelerLib.readers.limits import check_file_count
from SpineLabelerLib.system.errors import InputError

MAX_LINE_BYTES = 2**20
"""Prevents a binary file from being read whole as one line."""
MILLIMETERS_PER_UNIT = {
    "m": 1000.0, "meter": 1000.0, "metre": 1000.0,
    "cm": 10.0, "centimeter": 10.0, "centimetre": 10.0,
    "mm": 1.0, "millimeter": 1.0, "millimetre": 1.0,
    "um": 0.001, "\N{MICRO SIGN}m": 0.001, "\N{GREEK SMALL LETTER MU}m": 0.001, "micron": 0.001,
    "micrometer": 0.001, "micrometre": 0.001,
}  # fmt: skip
NUMBERED_FILES_PATTERN = re.compile(r"([^%]*%\d*d[^%\s]*)\s+(-?\d+)\s+(-?\d+)\s+(-?[1-9]\d*)(\s+\d+)?")
"""Matches "slice%03d.raw 1 40 1": a format, the first and last number, the step, and an optional axis count."""


@dataclass(frozen=True, kw_only=True)
class TextHeader:
    image_io: str
    """The name of SimpleITK's reader."""
    lines: tuple[str, ...]
    """The header, without the lines that name data files."""
    data_field: str
    """The start of the line that names the data files."""
    list_marker: str
    """What follows `data_field` when each data file has a line of its own. Empty for a single file."""
    data_files: tuple[Path, ...]
    """Empty if the voxels follow the header."""
    size_bytes: int
    """The size of the header in bytes."""
    is_compressed: bool
    """Whether the voxels are a gzip or zlib stream that starts directly after the header or at the start of its
    file."""
    units: tuple[str, ...]
    """The coordinate units: one for all axes, or one for each."""
    missing_orientation: str
    """Why the header has no orientation. Empty if it has one."""

    @property
    def millimeters_per_unit(self) -> list[float]:
        """(3,) millimeters per unit along each axis. An unknown unit is 1, as every unit is in Slicer."""
        factors = [MILLIMETERS_PER_UNIT.get(unit.lower().removesuffix("s"), 1.0) for unit in self.units]
        return factors[:3] if len(factors) >= 3 else [factors[0] if factors else 1.0] * 3

    def format_with_data_files(self, names: Sequence[str]) -> str:
        """Return the text of this header with its data files renamed to `names`."""
        data = [self.data_field + self.list_marker, *names] if self.list_marker else [self.data_field + names[0]]
        return "\n".join([*self.lines, *data, ""])


def read_nrrd_header(path: Path) -> TextHeader:
    fields, retained_lines, listed_files = {}, [], []
    with path.open("rb") as file:
        lines = _iter_lines(file)
        if not (magic := next(lines, "")).startswith("NRRD"):
            raise InputError("not an image: it has no valid NRRD header.")
        for line in lines:
            if not line:
                break
            name, _, value = line.partition(": ")
            name = name.lower().replace(" ", "")  # the format allows both "data file" and "datafile"
            fields[name] = value.strip()
            if name != "datafile":
                retained_lines.append(line)
            elif value.startswith("LIST"):
                listed_files = [name for name in lines if name]
        length = file.tell()
    encoding = fields.get("encoding", "").lower()
    if encoding in ("bz2", "bzip2"):
        raise InputError("its voxels are compressed with bzip2, which cannot be read here. Save it with gzip.")
    list_marker, data_files = _resolve_data_files(path, fields.get("datafile", ""), listed_files)
    return TextHeader(
        image_io="NrrdImageIO",
        lines=(magic, *retained_lines),
        data_field="data file: ",
        list_marker=list_marker,
        data_files=data_files,
        size_bytes=length,
        is_compressed=encoding in ("gz", "gzip") and fields.get("lineskip", "0") == "0",
        units=tuple(re.findall(r'"([^"]*)"', fields.get("spaceunits") or fields.get("units", ""))),
        missing_orientation="" if "spacedirections" in fields else "it has no space directions",
    )


def read_metaimage_header(path: Path) -> TextHeader:
    fields, retained_lines = {}, []
    with path.open("rb") as file:
        lines = _iter_lines(file)
        for line in filter(None, lines):
            name, _, value = line.partition("=")
            fields[name.strip()] = value.strip()
            if name.strip() == "ElementDataFile" or "\0" in line:  # the last field, or binary data
                break
            retained_lines.append(line)
        if not (data := fields.get("ElementDataFile")):
            raise InputError("not an image: it has no valid MetaImage header.")
        length = file.tell()
        listed_files = [name for name in lines if name] if data.startswith("LIST") else []
    list_marker, data_files = _resolve_data_files(path, "" if data.upper() == "LOCAL" else data, listed_files)
    # "RAI" is MetaImage's name for the axes that readers assume when there is no matrix.
    has_orientation = fields.keys() & {"TransformMatrix", "Rotation", "Orientation"} or (
        fields.get("AnatomicalOrientation") == "RAI"
    )
    return TextHeader(
        image_io="MetaImageIO",
        lines=tuple(retained_lines),
        data_field="ElementDataFile = ",
        list_marker=list_marker,
        data_files=data_files,
        size_bytes=length,
        is_compressed=fields.get("CompressedData", "").lower() == "true" and fields.get("HeaderSize", "0") == "0",
        units=(fields.get("DistanceUnits", "mm"),),
        missing_orientation="" if has_orientation else "it has no TransformMatrix",
    )


def _iter_lines(file: BinaryIO) -> Iterator[str]:
    while line := file.readline(MAX_LINE_BYTES):
        yield line.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape").strip()


def _resolve_data_files(header_path: Path, value: str, listed_files: Sequence[str]) -> tuple[str, tuple[Path, ...]]:
    """Return `TextHeader.list_marker` and `data_files` from the field's `value` and the lines that follow it."""
    if value.startswith("LIST"):
        marker, names = value, listed_files
    elif match := NUMBERED_FILES_PATTERN.fullmatch(value):
        first, last, step = (int(number) for number in match.group(2, 3, 4))
        numbers = range(first, last + (1 if step > 0 else -1), step)
        check_file_count(len(numbers))
        marker, names = "LIST" + (match[5] or ""), [match[1] % number for number in numbers]
    else:
        marker, names = "", [value] if value else []
    for name in names:
        if not (header_path.parent / name).is_file():
            raise InputError(
                f"this header's voxels are in {describe_file(header_path, Path(name).name)}, which is missing."
            )
    return marker, tuple(header_path.parent / name for name in names)

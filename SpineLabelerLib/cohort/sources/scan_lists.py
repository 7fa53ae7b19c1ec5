"""Read a CSV list of scans."""

import csv
import os
import re
from collections import Counter
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path

from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex
from SpineLabelerLib.cohort.sources.file_resolution import resolve_scan_files
from SpineLabelerLib.cohort.sources.listing import IgnoredInput, ListedScan, ScanListing
from SpineLabelerLib.system.errors import InputError

PATH_HEADINGS = ("path", "scan", "file", "filename", "filepath", "folder", "image")
"""In order of preference. Case, spaces, hyphens and underscores are ignored."""
DELIMITERS = "\t;,"
"""Ordered from the least to the most likely to occur inside a cell."""


def read_scan_list(list_path: Path, dicom_index: DicomIndex) -> ScanListing:
    """Return the listed scans. Their paths are relative to the list, in one of `PATH_HEADINGS` or the first column."""
    try:
        lines = list_path.read_text("utf-8-sig").split("\n")
        delimiter, start_index, headings = _detect_layout(lines, list_path.parent)
        *rows, sentinel_row = _parse_rows([*lines[start_index:], ""], delimiter)
    except UnicodeDecodeError:
        raise InputError('expected a directory or a UTF-8 list. In the spreadsheet, save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise InputError(f"expected a directory or a CSV list ({error}).") from None
    if sentinel_row:  # the appended empty line was parsed as part of a cell
        raise InputError(f"a quotation mark in row {start_index + len(rows) + 1} is never closed.")

    normalized_headings = [_normalize_heading(heading) for heading in headings]
    path_index = next((normalized_headings.index(name) for name in PATH_HEADINGS if name in normalized_headings), 0)
    column_names = _build_column_names(headings, rows)
    if column_names[path_index] == "scan":  # the tables already have this column
        column_names[path_index] = ""
    listing = ScanListing()
    for row_number, row in enumerate(rows, start_index + 1):
        cells = row + [""] * (len(headings) - len(row))
        if cells[path_index]:
            scan = ListedScan(
                name=cells[path_index],
                path=_resolve_path(cells[path_index], list_path.parent),
                columns={name: cell for name, cell in zip_longest(column_names, cells, fillvalue="") if name},
            )
            series = cells[normalized_headings.index("series")] if "series" in normalized_headings else ""
            series = re.sub(r"^(\d+)\.0$", r"\1", series)  # pandas writes floats for integers with missing values
            listing.scans.append(replace(scan, series=series or None))
        elif any(cells):
            listing.ignored.append(IgnoredInput(f"Row {row_number} of the list", "It has no path."))
    listing.scans = resolve_scan_files(list(dict.fromkeys(listing.scans)), dicom_index)
    return listing


def _detect_layout(lines: list[str], base_directory: Path) -> tuple[str, int, list[str]]:
    """Return the delimiter, the index of the first data line, and the headings.

    They are determined by the first line that has one of `PATH_HEADINGS`, or that starts with an existing path.
    """
    for line_index, line in enumerate(lines):
        for delimiter in DELIMITERS:
            (cells,) = _parse_rows([line], delimiter)
            if any(_normalize_heading(cell) in PATH_HEADINGS for cell in cells):
                return delimiter, line_index + 1, cells
            if cells and cells[0] and os.path.exists(_resolve_path(cells[0], base_directory)):
                return delimiter, *_find_header(lines[:line_index], delimiter, len(cells))
    raise InputError('no column is headed "path", and the first column names no file that exists.')


def _find_header(leading_lines: list[str], delimiter: str, column_count: int) -> tuple[int, list[str]]:
    """Return the index of the first data line and the headings, from the lines above the first path that exists.

    A line that may be a missing scan is data, so that its row reports the error: headings have no digit, dot or slash.
    """
    for line_index, line in enumerate(leading_lines):
        (cells,) = _parse_rows([line], delimiter)
        if cells and re.search(r"[\d./\\]", cells[0]):
            break
        if len(cells) >= column_count and cells[0] and not cells[0].startswith("sep="):
            return line_index + 1, cells
    return 0, ["scan"]


def _parse_rows(lines: list[str], delimiter: str) -> list[list[str]]:
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _normalize_heading(heading: str) -> str:
    return re.sub(r"[\s_-]", "", heading).lower()


def _resolve_path(cell: str, base_directory: Path) -> Path:
    return base_directory / os.path.expanduser(cell)


def _build_column_names(headings: list[str], rows: list[list[str]]) -> list[str]:
    """Return a unique name for each column, or "" for a column that has no heading and no values."""
    names = []
    name_counts: Counter[str] = Counter()
    for column_index, (heading, *cells) in enumerate(zip_longest(headings, *rows, fillvalue="")):
        name = heading or (f"column_{column_index + 1}" if any(cells) else "")
        name_counts[name] += 1
        names.append(f"{name}_{name_counts[name]}" if name and name_counts[name] > 1 else name)
    return names

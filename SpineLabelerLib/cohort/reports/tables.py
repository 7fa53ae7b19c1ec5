"""Write a batch directory's `summary.csv`, `levels.csv` and gallery."""

import re
from collections import UserString
from collections.abc import Iterable, Iterator
from typing import Any

from SpineLabelerLib.cohort.reports.gallery import render_gallery
from SpineLabelerLib.cohort.reports.levels import LEVEL_COLUMNS
from SpineLabelerLib.cohort.reports.rows import EntryRows, SummaryRow, SummaryRowCache, serialize_row
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry
from SpineLabelerLib.system.files import write_atomically, write_csv

SUMMARY_COLUMNS = (
    "status",
    "levels",
    "vertebrae",
    "confidence",
    "message",
    "result",
    "picture",
    "counted_from",
    "decided",
    "note",
    "findings",
    "limits",
)
"""Keys of `serialize_row`. Append new ones, so that programs that select columns by index keep working."""
SCAN_COLUMNS = ("status", "counted_from", "reasons", "decided")
"""The keys of `serialize_row` that `levels.csv` repeats in each row of a scan."""
SIGNED_NUMBER_PATTERN = re.compile(r"[+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")


def write_tables(directory: BatchDirectory, row_cache: SummaryRowCache | None = None) -> EntryRows:
    """Write the tables and the gallery from the directory's current state, and return the summary's rows."""
    row_cache = row_cache or SummaryRowCache(directory)
    with directory.lock_tables():
        entry_rows = row_cache.get_rows()
        user_columns = list(dict.fromkeys(name for entry, _ in entry_rows for name in entry.columns))
        for name, generate_table in ((layout.SUMMARY, _generate_summary), (layout.LEVELS, _generate_levels)):
            table = generate_table(entry_rows, user_columns)
            with write_atomically(directory.path / name, overwrite=True) as temporary_path:
                write_csv(temporary_path, next(table), table)
        directory.write(layout.GALLERY, render_gallery(entry_rows).encode("utf-8", "replace"))
        row_cache.save()
    return entry_rows


def _generate_summary(entry_rows: EntryRows, user_columns: list[str]) -> Iterator[list[Any]]:
    """Yield the header, then the rows. `user_columns` come last, so that the standard columns keep their indices."""
    suffixes = list(dict.fromkeys(suffix for entry, _ in entry_rows for suffix in entry.output_names))
    standard_columns = ["scan", *SUMMARY_COLUMNS, *(f"output{suffix}" for suffix in suffixes)]
    yield standard_columns + _rename_conflicting_columns(user_columns, standard_columns)
    for entry, row in entry_rows:
        outputs = [name if (name := entry.output_names.get(suffix)) in row.output_names else "" for suffix in suffixes]
        yield [entry.scan, *_get_row_cells(row, SUMMARY_COLUMNS), *outputs, *_get_user_cells(entry, user_columns)]


def _generate_levels(entry_rows: EntryRows, user_columns: list[str]) -> Iterator[list[Any]]:
    """Yield the header, then the rows."""
    standard_columns = ["scan", *LEVEL_COLUMNS, *SCAN_COLUMNS]
    yield _rename_conflicting_columns(user_columns, standard_columns) + standard_columns
    for entry, row in entry_rows:
        leading_cells = [*_get_user_cells(entry, user_columns), entry.scan]
        trailing_cells = _get_row_cells(row, SCAN_COLUMNS)
        for level_cells in row.level_cells:
            yield leading_cells + _format_booleans(level_cells) + trailing_cells


def _rename_conflicting_columns(user_columns: list[str], standard_columns: list[str]) -> list[str]:
    """Return `user_columns`, with "list_" prefixed to a name until it is unique in the table."""
    headings: list[str] = []
    for name in user_columns:
        heading = name
        while heading in standard_columns or heading in headings or (heading != name and heading in user_columns):
            heading = f"list_{heading}"
        headings.append(heading)
    return headings


def _get_row_cells(row: SummaryRow, column_names: Iterable[str]) -> list[object]:
    values = serialize_row(row)
    return _format_booleans(values[name] for name in column_names)


def _get_user_cells(entry: ManifestEntry, user_columns: list[str]) -> list[object]:
    """Return the entry's cells. A signed number, such as a T-score, is wrapped so that it is not escaped as text."""
    cells = (entry.columns.get(name, "") for name in user_columns)
    return [UserString(cell) if SIGNED_NUMBER_PATTERN.fullmatch(cell) else cell for cell in cells]


def _format_booleans(values: Iterable[object]) -> list[object]:
    """Spell booleans TRUE and FALSE, which R, pandas and spreadsheets all parse."""
    return ["TRUE" if value is True else "FALSE" if value is False else value for value in values]

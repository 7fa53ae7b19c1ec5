"""Format the commands' terminal output."""

import io
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status

STDERR_DESCRIPTOR = 2


def format_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Return a plain-text table whose first column is left-aligned and whose other columns are right-aligned."""
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column_cells)) for column_cells in zip(*cells, strict=True)]
    padded_rows = ([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])] for row in cells)
    return "\n".join("  ".join(row).rstrip() for row in padded_rows)


def format_spine(spine: Spine) -> str:
    """Return the status, uncertainty reasons and notes of `spine`, followed by a table of its vertebrae."""
    sentences = filter(None, (spine.counting, *spine.reasons, *spine.notes))
    lines = [f"Status: {spine.status}", *(f"  {sentence}" for sentence in sentences)]
    if spine.status == Status.NO_SPINE:
        return "\n".join([*lines, "  No vertebrae were found in this scan."])
    runner_up_levels = spine.runner_up or [None] * len(spine.vertebrae)
    rows = [
        (
            spine.label(vertebra),
            *(f"{coordinate:.1f}" for coordinate in vertebra.ras),
            f"{vertebra.confidence:.3f}",
            runner_up_level or "",
            "inferred" if vertebra.inferred else "",
        )
        for vertebra, runner_up_level in zip(spine.vertebrae, runner_up_levels, strict=True)
    ]
    runner_up_heading = "Or" if spine.runner_up else ""
    header = ("Level", *(f"{axis} ({spine.units})" for axis in "RAS"), "Confidence", runner_up_heading, "")
    return "\n".join([*lines, "", format_table(header, rows)])


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what ITK's C libraries write to stderr about a bad file, which the library's own error reports.

    The library's log messages are buffered, and are printed when the block exits without an exception.
    """
    logger, buffer_handler = logging.getLogger("SpineLabelerLib"), logging.StreamHandler(io.StringIO())
    logger.addHandler(buffer_handler)
    sys.stderr.flush()
    saved_descriptor = os.dup(STDERR_DESCRIPTOR)
    with open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), STDERR_DESCRIPTOR)
    try:
        yield
    finally:
        os.dup2(saved_descriptor, STDERR_DESCRIPTOR)
        os.close(saved_descriptor)
        logger.removeHandler(buffer_handler)
    sys.stderr.write(buffer_handler.stream.getvalue())

"""The `spinelabeler` command. Each subcommand has a module with a `run(options)` function, imported on demand."""

import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from SpineLabelerLib.cli.arguments import build_parser
from SpineLabelerLib.system.errors import ExistingFileError, MissingScanError, SpineLabelerError, UnconfirmedError
from SpineLabelerLib.system.signals import interrupt_on_termination

ERROR_HINTS: dict[type[Exception], str] = {
    ExistingFileError: " To replace it, add --force.",
    UnconfirmedError: " Use --pin or --confirm, with `label` or `correct`.",
    MissingScanError: " Give it with --scan.",
}
"""Appended to the library's error messages, which do not mention command-line options."""
EXIT_ERROR, EXIT_INTERRUPTED = 1, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (by default, the process's arguments) and return its exit code."""
    options = build_parser().parse_args(argv)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle OpenBLAS threads spin, which slows down inference
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with interrupt_on_termination():
            return import_module(f"{__name__}.{options.command}").run(options) or 0
    except SpineLabelerError as error:
        message = str(error) + ERROR_HINTS.get(type(error), "")
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else f"{error}."
    except MemoryError:
        message = "There is not enough memory for this scan. Crop it, or close other programs."
    except KeyboardInterrupt:
        print("spinelabeler: interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED
    print(f"spinelabeler: {message}", file=sys.stderr)
    return EXIT_ERROR

"""Write files atomically, and write CSV files that spreadsheets do not evaluate."""

import csv
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

from SpineLabelerLib.system.errors import ExistingFileError, OutputError

TEMPORARY_FILE_PREFIX = ".spinelabeler-"
"""It starts with a dot, so that readers and file managers ignore the file."""
MAX_RETRY_COUNT = 50 if sys.platform == "win32" else 0
RETRY_INTERVAL_SECONDS = 0.1


def retry_while_in_use(operation: Callable[[], object]) -> None:
    """Call `operation`, which replaces, renames or deletes a file, and retry it after a `PermissionError` on Windows.

    Windows refuses those operations while any process, such as the review server or a virus scanner, reads the file.
    """
    for _ in range(MAX_RETRY_COUNT):
        with suppress(PermissionError):
            operation()
            return
        time.sleep(RETRY_INTERVAL_SECONDS)
    operation()


def check_output_path(path: str | os.PathLike[str], overwrite: bool = False) -> Path:
    """Return `path` with "~" expanded. Raise `OutputError` unless a file may be written there."""
    target = Path(path).expanduser()
    if os.path.isdir(target):
        raise OutputError(f"{path}: this is a directory; expected a file name.")
    if not os.path.isdir(target.parent):
        raise OutputError(f"{path}: cannot be written, because its directory does not exist.")
    if os.path.exists(target) and not overwrite:
        raise ExistingFileError(f"{path}: the file exists. Choose another name.")
    return target


@contextmanager
def write_atomically(path: str | os.PathLike[str], overwrite: bool = False) -> Iterator[Path]:
    """Yield a temporary path with the suffix of `path`, and rename it to `path` if the block succeeds.

    Raises:
        ExistingFileError: `path` exists and `overwrite` is false.
        OutputError: The block or the rename raised an `OSError`.
    """
    target = check_output_path(path, overwrite)
    # On Windows, a file moved from the temporary directory would keep that directory's owner-only permissions.
    suffix = "".join(target.suffixes[-2:]).lower()
    temporary_path = target.with_name(TEMPORARY_FILE_PREFIX + os.urandom(8).hex() + suffix)
    try:
        yield temporary_path
        check_output_path(path, overwrite)  # another process may have created the file during the block
        if target.exists():
            _prepare_replacement(target, temporary_path)
        retry_while_in_use(lambda: temporary_path.replace(target))
    except OSError as error:
        raise OutputError(f"{path}: cannot be written ({error.strerror or error}).") from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _prepare_replacement(target: Path, temporary_path: Path) -> None:
    """Flush `temporary_path` to disk, and give it the permission bits of `target`."""
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    with suppress(OSError):  # network shares and USB drives may not support permissions
        shutil.copymode(target, temporary_path)


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8 with a byte order mark, without which Excel assumes a legacy encoding."""
    with path.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        csv.writer(file).writerows([_escape_formula(cell) for cell in row] for row in chain([header], rows))


def _escape_formula(cell: object) -> object:
    return "'" + cell if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell

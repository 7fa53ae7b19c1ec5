"""A file lock that excludes both other threads and other processes."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from SpineLabelerLib.system.errors import OutputError


@contextmanager
def acquire_file_lock(path: Path, timeout_seconds: float, timeout_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `path` during the block. The operating system releases it if the process dies.

    The file is an empty SQLite database: that is the only portable file lock in the standard library, and so in Slicer.

    Raises:
        OutputError: The lock is still held after `timeout_seconds` (with `timeout_message`), or cannot be created.
    """
    with ExitStack() as stack:
        try:
            database = stack.enter_context(closing(sqlite3.connect(path, timeout_seconds, isolation_level=None)))
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            is_busy = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            raise OutputError(timeout_message if is_busy else f"{path.parent}: cannot be written ({error}).") from None
        yield

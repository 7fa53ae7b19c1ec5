"""Rewrite a batch directory's tables in a background thread, so that review actions do not wait for them."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import Lock

from SpineLabelerLib.cohort.reports.rows import SummaryRowCache
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.system.errors import SpineLabelerError


class BackgroundTableWriter:
    def __init__(self, batch_directory: BatchDirectory, row_cache: SummaryRowCache) -> None:
        self._batch_directory = batch_directory
        self._row_cache = row_cache
        self._executor = ThreadPoolExecutor(1)
        self._lock = Lock()
        self._is_queued = False
        self._last_write: Future[str] | None = None

    def schedule_write(self) -> None:
        """Queue a write. Calls that arrive during a write are coalesced into the next one."""
        with self._lock:
            if not self._is_queued:
                self._is_queued = True
                self._last_write = self._executor.submit(self._write_tables)

    def wait_for_writes(self) -> str:
        """Block until the scheduled writes have finished, retrying once if the last one failed.

        Returns:
            The error message of the last write, or "" if it succeeded.
        """
        if self._last_write and self._last_write.result():
            self.schedule_write()
        return self._last_write.result() if self._last_write else ""

    def _write_tables(self) -> str:
        with self._lock:
            self._is_queued = False
        try:
            write_tables(self._batch_directory, self._row_cache)
        except SpineLabelerError as error:  # for example, a spreadsheet on Windows has a table open
            return str(error)
        return ""

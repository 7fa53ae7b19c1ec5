"""Map a function over items in local processes or on a Dask cluster. A crashed worker fails only its own item."""

import _thread
import logging
import multiprocessing
import os
import shutil
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from typing import TYPE_CHECKING, Any, TypeVar

from SpineLabelerLib.system.errors import SpineLabelerError, build_missing_extra_error
from SpineLabelerLib.system.signals import TERMINATION_SIGNALS
from SpineLabelerLib.system.threads import THREAD_COUNT_VARIABLE, count_available_cpus

if TYPE_CHECKING:
    from distributed import Client

Item = TypeVar("Item")
WORKER_CRASH_MESSAGE = "The worker process exited during this scan: it crashed, ran out of memory or was killed."
CONNECT_TIMEOUT_SECONDS = 10
EXIT_TIMEOUT_SECONDS = 1.0
CLUSTER_POLL_INTERVAL_SECONDS = 1.0
"""The longest time for which a worker that has just joined a cluster stays idle."""


def map_in_processes(
    function: Callable[[Item], Any], items: Sequence[Item], job_count: int | None = None, scheduler: str | None = None
) -> Iterator[tuple[Item, Future[Any]]]:
    """Call `function` on each of `items`, and yield (item, completed future) in the order of completion.

    Args:
        job_count: How many items run concurrently. The default is the number of available CPUs or cluster threads.
        scheduler: The address of a Dask scheduler. Without one, the items run in local processes.

    Raises:
        SpineLabelerError: The scheduler cannot be reached, or the connection to it is lost.
    """
    if scheduler:
        return _map_on_cluster(function, items, job_count, scheduler)
    return _map_locally(function, items, job_count or count_available_cpus())


def _map_locally(
    function: Callable[[Item], Any], items: Sequence[Item], job_count: int
) -> Iterator[tuple[Item, Future[Any]]]:
    """Use one single-process pool for each worker, because a crash fails every item of its pool."""
    pending = deque(items)
    running: dict[Future[Any], tuple[Item, _WorkerProcess]] = {}
    idle_workers: list[_WorkerProcess] = []
    try:
        while pending or running:
            while pending and len(running) < job_count:
                worker = idle_workers.pop() if idle_workers else _WorkerProcess()
                try:
                    future = worker.submit(function, pending[0])
                except BrokenProcessPool:  # it crashed during or after its previous item
                    worker.close()
                else:
                    running[future] = pending.popleft(), worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                item, worker = running.pop(future)
                idle_workers.append(worker)
                yield item, _create_crash_future() if isinstance(future.exception(), BrokenProcessPool) else future
    finally:
        for worker in idle_workers + [worker for _, worker in running.values()]:
            worker.close()


class _WorkerProcess(ProcessPoolExecutor):
    """A pool of one process with its own temporary directory, which is removed however the process ends.

    The directory may hold DICOM files extracted from a zip.
    """

    def __init__(self) -> None:
        self._temporary_directory = tempfile.mkdtemp(prefix="spinelabeler-worker-")
        super().__init__(1, multiprocessing.get_context("spawn"), _initialize_worker, (self._temporary_directory,))

    def close(self) -> None:
        try:
            self.shutdown()
        finally:
            shutil.rmtree(self._temporary_directory, ignore_errors=True)


def _initialize_worker(temporary_directory: str) -> None:
    """Make this worker process use one thread, ignore Ctrl+C, and clean up when it is terminated or its parent dies."""
    os.environ[THREAD_COUNT_VARIABLE] = "1"
    tempfile.tempdir = temporary_directory
    parent = multiprocessing.parent_process()
    assert parent

    def exit_worker(*_: object) -> None:
        shutil.rmtree(temporary_directory, ignore_errors=True)
        os._exit(1)

    def exit_with_parent() -> None:
        parent.join()
        _thread.interrupt_main(signal.SIGTERM)  # a busy main thread must stop first, or it would create more files
        time.sleep(EXIT_TIMEOUT_SECONDS)  # an idle one is blocked, and never runs the handler
        exit_worker()

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in TERMINATION_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, exit_worker)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def _map_on_cluster(
    function: Callable[[Item], Any], items: Sequence[Item], job_count: int | None, address: str
) -> Iterator[tuple[Item, Future[Any]]]:
    try:
        from distributed import Client
        from distributed.utils import silence_logging_cmgr
    except ImportError:
        raise build_missing_extra_error("--scheduler needs Dask", "cluster") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SpineLabelerError(f"{address}: cannot connect to a Dask scheduler ({error}).") from None
    with client:
        try:
            yield from _map_on_client(client, function, items, job_count)
        except Exception as error:  # Dask raises several unrelated types once the connection is lost
            if client.status == "running" and not isinstance(error, OSError | CancelledError):
                raise
            with silence_logging_cmgr(logging.CRITICAL):  # canceling its attempt to reconnect logs a traceback
                client.close()
            message = f"{address}: the connection to the Dask scheduler was lost. Run the command again to resume."
            raise SpineLabelerError(message) from None


def _map_on_client(
    client: "Client", function: Callable[[Item], Any], items: Sequence[Item], job_count: int | None
) -> Iterator[tuple[Item, Future[Any]]]:
    """Run the items on Dask, which fails every item of a crashed worker. Those are retried at the end, one by one."""
    from distributed import KilledWorker

    executor = client.get_executor(pure=False)
    pending = deque(items)
    running: dict[Future[Any], Item] = {}
    retry_items: list[Item] = []
    while pending or running:
        max_running = job_count or sum(client.nthreads().values())  # workers may join or leave at any time
        while pending and len(running) < max(1, max_running):
            item = pending.popleft()
            running[executor.submit(function, item)] = item
        completed = wait(running, CLUSTER_POLL_INTERVAL_SECONDS, FIRST_COMPLETED).done
        if client.status != "running":
            raise ConnectionError
        for future in completed:
            item = running.pop(future)
            if isinstance(future.exception(), KilledWorker):
                retry_items.append(item)
            else:
                yield item, future
    for item in retry_items:
        future = executor.submit(function, item)
        yield item, _create_crash_future() if isinstance(future.exception(), KilledWorker) else future


def _create_crash_future() -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(SpineLabelerError(WORKER_CRASH_MESSAGE))
    return future

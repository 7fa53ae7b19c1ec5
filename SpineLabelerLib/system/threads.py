"""Count the CPUs available to this process, and run one scan's array operations on several threads."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

THREAD_COUNT_VARIABLE = "SPINELABELER_THREADS"
THREAD_NAME_PREFIX = "spinelabeler"
MAX_DEFAULT_THREAD_COUNT = 4
"""The default limit for one scan, which leaves the rest of a large machine to other work."""
CHUNK_ELEMENT_COUNT = 150_000
"""The number of array elements in one chunk: few enough to stay in a core's cache."""
MIN_PARALLEL_CHUNK_COUNT = 3
"""Fewer chunks are processed in less time than it takes to wake the threads."""
CGROUP_DIRECTORY = Path("/sys/fs/cgroup")
"""Where Linux exposes a container's CPU limit, as set by `docker --cpus` or Kubernetes."""
CPU_QUOTA_FILE_NAMES = (
    ["cpu.max"],
    ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"],
    ["cpu,cpuacct/cpu.cfs_quota_us", "cpu,cpuacct/cpu.cfs_period_us"],
)
"""The files that hold the quota and its period: for cgroup v2, and for the two usual mount points of v1."""


def count_available_cpus() -> int:
    """Return how many CPUs this process may use. Slurm, taskset or a container can limit that."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cpu_count, _read_cpu_quota(CGROUP_DIRECTORY) or cpu_count)


@cache
def _read_cpu_quota(cgroup_directory: Path) -> int | None:
    """Return the quota in CPUs, rounded up, or None if there is none: v2 then stores "max", and v1 stores -1."""
    for names in CPU_QUOTA_FILE_NAMES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in (cgroup_directory / name).read_bytes().split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def get_thread_count() -> int:
    """Return how many threads one scan may use."""
    value = os.environ.get(THREAD_COUNT_VARIABLE, "")
    return max(1, int(value)) if value.isdecimal() else min(MAX_DEFAULT_THREAD_COUNT, count_available_cpus())


def map_in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Return `map(function, items)`, computed on a thread pool.

    This speeds up functions that release the GIL: network inference and operations on large arrays. The calling thread
    produces `items` and consumes the results concurrently, so work that holds the GIL belongs there.
    """
    is_nested = threading.current_thread().name.startswith(THREAD_NAME_PREFIX)  # waiting on the pool could deadlock
    thread_count = get_thread_count()
    if thread_count == 1 or is_nested:
        return map(function, items)
    return _get_thread_pool(thread_count, os.getpid()).map(function, items)


@cache
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a cached pool, since starting a thread takes 0.5 ms. A forked process needs its own: hence the key."""
    return ThreadPoolExecutor(thread_count, THREAD_NAME_PREFIX)


def apply_in_chunks(function: Callable[[slice], None], row_count: int, values_per_row: int) -> None:
    """Call `function` with consecutive slices that cover `range(row_count)`, in parallel if there are enough."""
    rows_per_chunk = max(1, CHUNK_ELEMENT_COUNT // max(1, values_per_row))
    chunks = [slice(start, start + rows_per_chunk) for start in range(0, row_count, rows_per_chunk)]
    list(map(function, chunks) if len(chunks) < MIN_PARALLEL_CHUNK_COUNT else map_in_threads(function, chunks))

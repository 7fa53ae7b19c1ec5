import os
import signal
import threading
import time

import dask
import pytest
from distributed import LocalCluster, get_worker
from support.cohorts import wait_for_condition

from SpineLabelerLib import SpineLabelerError
from SpineLabelerLib.system import threads
from SpineLabelerLib.system.pools import map_in_processes

LOOPBACK = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}


def test_fails_only_item_of_crashed_worker():
    """SIGKILL ends the worker that raises it; the other signals are ignored."""
    items = [signal.SIGCHLD, signal.SIGKILL, signal.SIGWINCH, signal.SIGURG]
    errors = {item: future.exception() for item, future in map_in_processes(signal.raise_signal, items, job_count=1)}
    assert isinstance(errors.pop(signal.SIGKILL), SpineLabelerError)
    assert list(errors.values()) == [None] * 3


@pytest.mark.parametrize(("cpu_ids", "expected_count"), [({3}, 1), ({0, 5}, 2)])
def test_starts_one_worker_per_available_cpu(monkeypatch, tmp_path, cpu_ids, expected_count):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cpu_ids)
    monkeypatch.setattr(threads, "CGROUP_DIRECTORY", tmp_path / "missing")
    process_ids = {future.result() for _, future in map_in_processes(os.readlink, ["/proc/self"] * 5)}
    assert len(process_ids) == expected_count


def test_retries_other_item_of_crashed_dask_worker(tmp_path):
    started_marker, crashed_marker = tmp_path / "started", tmp_path / "crashed"

    def process_item(item):
        """On the first attempt, "valid" is still running when "crash" ends their worker."""
        if item == "valid" and not crashed_marker.exists():
            started_marker.touch()
            time.sleep(60)
        while item == "crash":
            if started_marker.exists():
                crashed_marker.touch()
                os._exit(1)
            time.sleep(0.02)
        return item

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        LocalCluster(n_workers=1, threads_per_worker=2, silence_logs=50, **LOOPBACK) as cluster,
    ):
        futures = dict(map_in_processes(process_item, ["valid", "crash"], scheduler=cluster.scheduler_address))
    assert futures["valid"].result() == "valid"
    assert isinstance(futures["crash"].exception(), SpineLabelerError)


def test_uses_dask_worker_that_joins_later(tmp_path):
    def process_item(item):
        """Return the worker's address. The first item finishes only after the second has started."""
        (tmp_path / item).touch()
        for _ in range(1500):
            if (tmp_path / "second").exists():
                return get_worker().address
            time.sleep(0.02)
        raise TimeoutError

    def add_worker():
        wait_for_condition((tmp_path / "first").exists)
        cluster.scale(2)

    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **LOOPBACK) as cluster:
        thread = threading.Thread(target=add_worker)
        thread.start()
        outcomes = map_in_processes(process_item, ["first", "second"], scheduler=cluster.scheduler_address)
        assert len({future.result() for _, future in outcomes}) == 2
        thread.join()

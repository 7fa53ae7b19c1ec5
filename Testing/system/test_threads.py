import os
import threading

import pytest

from SpineLabelerLib.system import threads
from SpineLabelerLib.system.threads import THREAD_COUNT_VARIABLE, map_in_threads


@pytest.fixture(autouse=True)
def use_two_threads(monkeypatch):
    monkeypatch.setenv(THREAD_COUNT_VARIABLE, "2")


def test_maps_concurrently_and_preserves_order():
    barrier = threading.Barrier(2, timeout=10)

    def compute_square(number):
        barrier.wait()
        return number * number

    assert list(map_in_threads(compute_square, range(4))) == [0, 1, 4, 9]


def test_runs_nested_map_without_deadlock():
    assert list(map_in_threads(lambda number: sum(map_in_threads(abs, [-number, -1])), range(5))) == [1, 2, 3, 4, 5]


def test_raises_exception_in_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda number: 1 / number, [1, 0]))


def test_uses_calling_thread_if_thread_count_is_one(monkeypatch):
    monkeypatch.setenv(THREAD_COUNT_VARIABLE, "1")
    assert set(map_in_threads(lambda _: threading.get_ident(), range(3))) == {threading.get_ident()}


@pytest.mark.parametrize(
    ("file_contents", "expected_count"),
    [
        ({"cpu.max": "max 100000"}, 16),
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "9900000 100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
    ],
)
def test_applies_cgroup_quota(monkeypatch, tmp_path, file_contents, expected_count):
    for name, content in file_contents.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    monkeypatch.setattr(threads, "CGROUP_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.delenv(THREAD_COUNT_VARIABLE)
    assert threads.count_available_cpus() == expected_count
    assert threads.get_thread_count() == min(expected_count, 4)

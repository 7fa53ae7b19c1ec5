"""Kill and resume a batch of 1,000 scans, some of them corrupt: `python Testing/benchmarks/long_batch.py`.

It checks that every scan is listed exactly once, and periodically prints the total memory of the batch's processes.
"""

import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import SimpleITK as sitk

from SpineLabelerLib import make_phantom

SCAN_COUNT, CORRUPT_SCAN_INTERVAL = 1000, 25


def measure_memory_mb(pid):
    """Return the resident memory of process `pid` and its children."""
    process_ids = [
        pid,
        *(child for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()),
    ]
    page_count = sum(int(Path(f"/proc/{process_id}/statm").read_text().split()[1]) for process_id in process_ids)
    return page_count * os.sysconf("SC_PAGE_SIZE") >> 20


def run_batch(directory, kill_after_count):
    command = [sys.executable, "-m", "SpineLabelerLib", "batch", directory / "scans", "-o", directory / "out"]
    process, last_printed_hundred = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True), -1
    while process.poll() is None:
        finished_count = len(list(directory.glob("out/records/[!.]*.json")))
        if finished_count >= kill_after_count:
            os.killpg(process.pid, signal.SIGKILL)
        elif finished_count % 100 > 50 and finished_count // 100 > last_printed_hundred:
            last_printed_hundred = finished_count // 100
            print(f"{finished_count} finished: {measure_memory_mb(process.pid)} MB", flush=True)
        time.sleep(0.3)


with tempfile.TemporaryDirectory() as temporary_directory:
    directory = Path(temporary_directory)
    (directory / "scans").mkdir()
    sitk.WriteImage(make_phantom().volume.to_sitk(), directory / "valid.nii.gz")
    (directory / "truncated.nii.gz").write_bytes((directory / "valid.nii.gz").read_bytes()[:50_000])
    for index in range(SCAN_COUNT):
        os.link(
            directory / ("valid.nii.gz" if index % CORRUPT_SCAN_INTERVAL else "truncated.nii.gz"),
            directory / "scans" / f"{index}.nii.gz",
        )
    run_batch(directory, SCAN_COUNT // 2)
    run_batch(directory, SCAN_COUNT)
    rows = list(csv.DictReader((directory / "out" / "summary.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["scan"] for row in rows) == sorted(path.name for path in (directory / "scans").iterdir())
    assert Counter(row["status"] for row in rows)["error"] == SCAN_COUNT // CORRUPT_SCAN_INTERVAL
    assert len(list(directory.glob("out/results/*"))) == SCAN_COUNT - SCAN_COUNT // CORRUPT_SCAN_INTERVAL
    print("Every scan is listed exactly once.")

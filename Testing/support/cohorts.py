"""Build small cohorts, and read a batch directory through its documented files."""

import csv
import time
from concurrent.futures import Future

import SimpleITK as sitk

from SpineLabelerLib import Spine

MARKUP_NAME = "<img src=x onerror=alert(1)>.nii"
TIMEOUT_SECONDS = 120


def save_volume(volume, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(volume.to_sitk(), str(path))
    return path


def read_table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_summary(output_directory):
    """Return the rows of summary.csv, by scan name."""
    return {row["scan"]: row for row in read_table(output_directory / "summary.csv")}


def get_result_path(output_directory, scan_name):
    return output_directory / read_summary(output_directory)[scan_name]["result"]


def load_result(output_directory, scan_name):
    return Spine.load(get_result_path(output_directory, scan_name))


def map_in_current_process(function, items, job_count=None, scheduler=None):
    """Replace `map_in_processes`, so that a test starts no process and can count the workers' calls."""
    for item in items:
        future = Future()
        try:
            future.set_result(function(item))
        except Exception as error:
            future.set_exception(error)
        yield item, future


def wait_for_condition(predicate, interval_seconds=0.02):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not predicate():
        assert time.monotonic() < deadline, f"{predicate} is still false after {TIMEOUT_SECONDS} s"
        time.sleep(interval_seconds)

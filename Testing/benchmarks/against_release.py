"""Compare the speed of this checkout with that of an earlier release:

    git worktree add RELEASE 411a565
    python Testing/benchmarks/against_release.py RELEASE [INPUT_DIRECTORY]

The two versions alternate. Each runs in new processes and from compiled bytecode, as after `pip install`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.inputs import CT, LONG_CT, MR, prepare_inputs
from support.corpus import CORPUS_DIRECTORY, REPOSITORY_ROOT

BATCH_SCAN_COUNT = 100
LABEL_TIMING_SCRIPT = """
import statistics, sys, time
from SpineLabelerLib import Volume, label_spine, read_scan

total = 0
for path in sys.argv[1:]:
    volume, seconds = read_scan(path), []
    for _ in range(6):
        start = time.perf_counter()
        getattr(label_spine(Volume(volume.voxels, volume.ijk_to_ras)), "measurements", None)
        seconds.append(time.perf_counter() - start)
    total += statistics.median(seconds[1:])
print(total / len(sys.argv[1:]))
"""


def list_validation_scans(*patterns):
    label_paths = (
        path for pattern in patterns for path in sorted((CORPUS_DIRECTORY / "validation").glob(f"{pattern}.json"))
    )
    return [path.with_suffix(".nii.gz") for path in label_paths]


def compare_checkouts(release, files, work_directory):
    def run_python(checkout, *arguments):
        environment = os.environ | {
            "PYTHONPATH": str(checkout),
            "PYTHONPYCACHEPREFIX": str(work_directory / "bytecode"),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, cwd=work_directory, env=environment, check=True, capture_output=True).stdout

    def make_label_timer(*paths):
        return lambda checkout: float(run_python(checkout, "-c", LABEL_TIMING_SCRIPT, *paths))

    def make_command_timer(*arguments):
        def measure_seconds(checkout):
            shutil.rmtree(work_directory / "out", ignore_errors=True)
            start = time.perf_counter()
            run_python(checkout, "-m", "SpineLabelerLib", *arguments)
            return time.perf_counter() - start

        return measure_seconds

    def print_row(name, timer, repeat_count):
        times = [(timer(release), timer(REPOSITORY_ROOT)) for _ in range(repeat_count)]
        release_seconds, current_seconds = map(statistics.median, zip(*times, strict=True))
        ratio = current_seconds / release_seconds
        print(f"| {name} | {1000 * release_seconds:,.0f} | {1000 * current_seconds:,.0f} | {ratio:.2f} |", flush=True)

    (work_directory / "scans").mkdir()
    shutil.copy(files[MR], work_directory / "scans" / "0.nii.gz")
    for checkout in (release, REPOSITORY_ROOT):  # Compile the bytecode.
        make_command_timer("batch", "scans", "-o", "out")(checkout)
    for index in range(1, BATCH_SCAN_COUNT):
        shutil.copy(files[MR], work_directory / "scans" / f"{index}.nii.gz")

    print("| Work | Release (ms) | Now (ms) | Ratio |\n|---|---:|---:|---:|")
    stacks = list_validation_scans("mr-lumbar/chu/*", "mr-lumbar/ribeirao/*", "mr-upper/sct/*")
    volumes = list_validation_scans("ct/tcia/*", "ct/openkbp/*", "ct/verse/*")
    print_row(f"{MR}, loaded", make_label_timer(files[MR]), 5)
    print_row(f"Mean of {len(stacks)} other MR stacks, loaded", make_label_timer(*stacks), 1)
    print_row(f"{CT}, loaded", make_label_timer(files[CT]), 3)
    print_row(f"{LONG_CT}, loaded", make_label_timer(files[LONG_CT]), 1)
    print_row(f"Mean of {len(volumes)} other CT volumes, loaded", make_label_timer(*volumes), 1)
    print_row("`spinelabeler label`, MR", make_command_timer("label", files[MR]), 9)
    print_row(
        f"`spinelabeler batch`, {BATCH_SCAN_COUNT} MR stacks", make_command_timer("batch", "scans", "-o", "out"), 1
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = prepare_inputs(Path(sys.argv[2] if len(sys.argv) > 2 else temporary_directory).resolve())
        compare_checkouts(Path(sys.argv[1]).resolve(), inputs, Path(temporary_directory))

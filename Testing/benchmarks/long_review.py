"""Time the server's CPU use in a review of 5,000 results: `python Testing/benchmarks/long_review.py`.

The phantom's result is duplicated, because only the number of results affects these timings.
"""

import shutil
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import SimpleITK as sitk

from SpineLabelerLib import make_phantom
from SpineLabelerLib.cli import main
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.review.app import create_app
from SpineLabelerLib.cohort.review.service import ReviewService
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory

RESULT_COUNT = 5000


@contextmanager
def report_time(step, clock=time.thread_time):
    start = clock()
    yield
    print(f"{step}: {1000 * (clock() - start):,.0f} ms", flush=True)


def create_large_batch(root):
    (root / "scans").mkdir()
    sitk.WriteImage(make_phantom().volume.to_sitk(), root / "scans" / "a.nii")
    main(["batch", str(root / "scans"), "-o", str(root / "out")])
    batch_directory = BatchDirectory.open(root / "out")
    (entry,) = batch_directory.read_manifest()
    for path in list(batch_directory.path.glob(f"*/{entry.key}*")):
        for index in range(RESULT_COUNT):
            shutil.copy(path, path.with_name(path.name.replace(entry.key, f"scan-{index}")))
    batch_directory.write_manifest(
        [replace(entry, key=f"scan-{index}", scan=f"{index}.nii") for index in range(RESULT_COUNT)]
    )
    return batch_directory


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        batch_directory = create_large_batch(Path(temporary_directory))
        with report_time("Write the tables without a cache, as after a batch or after copying its directory"):
            write_tables(batch_directory)
        with report_time("Start, and list every scan"):
            reviewer = ReviewService(batch_directory)
            client = create_app(reviewer, "token").test_client()
            assert len(client.get("/scans?token=token").json["scans"]) == RESULT_COUNT
        client.get("/scans/scan-0?token=token")
        with report_time("Show a scan"):
            scan = client.get("/scans/scan-1?token=token").json
        with report_time("Update the tables in the background", time.process_time):
            with report_time("Save a review action"):
                shift = {"action": "shift", "levels": -1, "revision": scan["revision"]}
                assert client.post("/scans/scan-1?token=token", json=shift).status_code == 200
            assert not reviewer.table_writer.wait_for_writes()

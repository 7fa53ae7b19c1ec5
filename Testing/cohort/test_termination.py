"""A run that is terminated, or that loses its Dask scheduler, ends cleanly."""

import os
import signal
import subprocess
import sys
import zipfile
from contextlib import contextmanager, suppress

import psutil
import pytest
from distributed import Client
from support import dicom
from support.cohorts import TIMEOUT_SECONDS, read_summary, wait_for_condition
from support.corpus import REPOSITORY_ROOT
from support.scans import reorder_axes


@contextmanager
def start_module(module_name, *arguments, **options):
    """Run `python -m module_name` in a new process group, and kill that group when the block ends."""
    command = [sys.executable, "-m", module_name, *map(str, arguments)]
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(command, cwd=REPOSITORY_ROOT, text=True, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.fixture(scope="module")
def zip_path(phantom, tmp_path_factory):
    """A zip of 300 DICOM files, alone in its directory."""
    datasets = dicom.build_datasets(reorder_axes(phantom.volume, (1, 0, 2), (True, False, False)))
    path = tmp_path_factory.mktemp("zip") / "scan.zip"
    with zipfile.ZipFile(path, "w") as archive:
        for member_path in dicom.write_series(tmp_path_factory.mktemp("series"), datasets).iterdir():
            archive.write(member_path, member_path.name)
    return path


@pytest.mark.parametrize(
    ("subcommand", "target", "signal_number"),
    [
        ("label", "parent", signal.SIGTERM),
        ("batch", "parent", signal.SIGTERM),
        ("batch", "group", signal.SIGTERM),
        ("batch", "parent", signal.SIGKILL),
        ("batch", "children", signal.SIGKILL),
    ],
)
def test_signal_leaves_no_extracted_dicom(zip_path, output_directory, tmp_path, subcommand, target, signal_number):
    def list_extracted_files():  # os.walk tolerates concurrent deletion
        return [name for _, _, names in os.walk(temporary_directory) for name in names if name.endswith(".dcm")]

    (temporary_directory := tmp_path / "temporary").mkdir()
    arguments = [zip_path] if subcommand == "label" else [zip_path.parent, "-o", output_directory, "--jobs", 1]
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with start_module("SpineLabelerLib", subcommand, *arguments, env=environment) as process:
        wait_for_condition(list_extracted_files, interval_seconds=0.005)
        parent = psutil.Process(process.pid)
        children = parent.children(recursive=True)
        for recipient in {"parent": [parent], "children": children, "group": [parent, *children]}[target]:
            recipient.send_signal(signal_number)
        assert process.wait(TIMEOUT_SECONDS) != 0
        wait_for_condition(lambda: not any(map(is_running, children)))
    assert list_extracted_files() == []


def test_lost_scheduler_gives_message_and_summary(copy_sample, scan_directory, output_directory, tmp_path):
    """The scheduler has no workers, so the scan is still pending when the connection is lost."""
    copy_sample("lumbar", "a.nii")
    scheduler_file = tmp_path / "scheduler.json"
    options = ["--host", "127.0.0.1", "--port", 0, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with (
        start_module("distributed.cli.dask_scheduler", "--scheduler-file", scheduler_file, *options) as scheduler,
        Client(scheduler_file=str(scheduler_file), timeout=TIMEOUT_SECONDS, set_as_default=False) as client,
    ):
        arguments = ["batch", scan_directory, "-o", output_directory, "--scheduler", client.scheduler.address]
        with start_module("SpineLabelerLib", *arguments, stderr=subprocess.PIPE) as process:
            wait_for_condition(lambda: client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 0.1)
            client.close()
            scheduler.kill()
            _, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 1
    assert "connection to the Dask scheduler was lost" in stderr
    assert "Traceback" not in stderr
    assert read_summary(output_directory)["a.nii"]["status"] == "waiting"

"""On the desktop, the worker is the child of a launcher that forwards no signals."""

import os
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SLOW_LABELING_PATCH = """
import os, pathlib, time, SpineLabelerLib.pipeline

def label_spine(*_, **__):
    pathlib.Path(__file__).with_name(f"{os.getpid()}.pid").touch()
    time.sleep(30)
    os._exit(0)

SpineLabelerLib.pipeline.label_spine = label_spine
"""


def is_running(pid):
    try:
        return bool(Path(f"/proc/{pid}/maps").read_text())  # The file is empty for a zombie process.
    except OSError:
        return False


def test_cancel_terminates_worker_behind_launcher_and_deletes_voxel_files(
    application, panel, tasks, volume_node, tmp_path, monkeypatch
):
    (tmp_path / "PythonSlicer").write_text(f'#!/bin/sh\n"{sys.executable}" "$@"\nexit $?\n')
    (tmp_path / "PythonSlicer").chmod(0o755)
    (tmp_path / "sitecustomize.py").write_text(SLOW_LABELING_PATCH)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])]))
    monkeypatch.setattr("tempfile.tempdir", str(temporary_directory))
    tasks.worker.stop()
    panel.ui.labelButton.click()
    application.wait_until(lambda: any(tmp_path.glob("*.pid")))
    pid = int(next(tmp_path.glob("*.pid")).stem)
    assert pid != tasks.worker.process.pid
    assert is_running(pid)
    assert not list(temporary_directory.rglob("*.raw")), "a crash of Slicer would leave the voxels on disk"
    panel.ui.cancelButton.click()
    application.wait_until(lambda: not is_running(pid), timeout_seconds=10)
    assert not list(temporary_directory.iterdir())

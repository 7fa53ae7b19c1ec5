"""Start the worker process, and send it jobs without blocking."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.worker import server
from SpineLabelerLib.mrml.worker.server import JsonObject
from SpineLabelerLib.system.errors import SpineLabelerError

MAX_BYTES_PER_POLL = 32 * 2**20
"""Limits the time for which writing a large CT blocks the GUI."""
PROGRESS_SENT = 0.4
PROGRESS_STARTED = 0.7
"""The progress after the voxels are written, and after the worker has read them."""
LIBRARY_PARENT_DIRECTORY = Path(__file__).parents[3]
BOOTSTRAP_CODE = f"import sys; sys.path.insert(0, sys.argv[1]); from {server.__name__} import serve; serve()"


class WorkerProcess:
    """The child process. It is started on demand, and again after a crash or a cancellation."""

    def __init__(self) -> None:
        self.process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def start(self) -> None:
        if self.is_running:
            return
        self.stop()
        interpreter = shutil.which("PythonSlicer") or sys.executable
        self.process = subprocess.Popen(
            [interpreter, "-P", "-c", BOOTSTRAP_CODE, str(LIBRARY_PARENT_DIRECTORY)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            bufsize=0,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )

    def send(self, job_directory: Path) -> None:
        assert self.process and self.process.stdin
        with suppress(OSError):  # The process has exited, which the next poll reports.
            self.process.stdin.write(json.dumps(str(job_directory)).encode() + b"\n")

    def stop(self) -> None:
        if self.process:
            assert self.process.stdin
            self.process.stdin.close()  # Terminates an idle interpreter, to which Slicer's launcher forwards no signal.
            self.process.kill()
            self.process.wait()
        self.process = None


class WorkerJob:
    """One request to the worker. Its temporary directory holds a copy of the voxels, and is always deleted.

    Args:
        worker: The process that runs the job.
        volume: The input.
        command: A key of `server.HANDLERS`.
        options: The handler's keyword arguments, which must be JSON-serializable.
    """

    def __init__(self, worker: WorkerProcess, volume: Volume, command: str, options: JsonObject) -> None:
        self.progress = 0.0
        """From 0 to 1."""
        self._worker = worker
        self._directory = tempfile.TemporaryDirectory(prefix="spinelabeler-", ignore_cleanup_errors=True)
        self._steps = self._run(Path(self._directory.name), volume, command, options)

    def poll(self) -> JsonObject | None:
        """Advance the job by one step. Return the response, or None while it is pending.

        Raises:
            SpineLabelerError: If the worker reports an error or exits, or the job directory cannot be written.
        """
        try:
            response = next(self._steps)
        except (OSError, SpineLabelerError) as error:
            self.cancel()
            raise SpineLabelerError(str(error)) from None
        if response is not None:
            self._directory.cleanup()
            if "error" in response:
                raise SpineLabelerError(response["error"])
        return response

    def cancel(self) -> None:
        self._steps.close()
        self._directory.cleanup()  # A busy worker exits when its request file is deleted.
        self._worker.stop()

    def _run(
        self, directory: Path, volume: Volume, command: str, options: JsonObject
    ) -> Generator[JsonObject | None, None, None]:
        self._worker.start()
        volumes = (volume, *volume.other_series)
        total_bytes, bytes_at_last_poll = sum(item.voxels.nbytes for item in volumes), 0
        with (directory / server.VOXELS_FILE).open("wb") as file:
            for plane in (plane for item in volumes for plane in item.voxels):
                plane.tofile(file)
                if file.tell() - bytes_at_last_poll >= MAX_BYTES_PER_POLL:
                    bytes_at_last_poll = file.tell()
                    self.progress = PROGRESS_SENT * bytes_at_last_poll / total_bytes
                    yield None
        request = {"volumes": list(map(_describe_volume, volumes)), "command": command, "options": options}
        (directory / server.REQUEST_FILE).write_text(json.dumps(request), "utf-8")
        self._worker.send(directory)
        while not (directory / server.RESPONSE_FILE).exists():
            if not self._worker.is_running:
                raise SpineLabelerError("The worker process stopped unexpectedly. It may have run out of memory.")
            self.progress = PROGRESS_STARTED if (directory / server.STARTED_FILE).exists() else PROGRESS_SENT
            yield None
        yield json.loads((directory / server.RESPONSE_FILE).read_bytes())


def _describe_volume(volume: Volume) -> JsonObject:
    return {
        "dtype": volume.voxels.dtype.str,
        "shape": volume.voxels.shape,
        "ijk_to_ras": volume.ijk_to_ras.tolist(),
        "spacing_known": volume.spacing_known,
    }

"""The worker process, which keeps computation off Slicer's GUI thread. It persists between scans, with models loaded.

Each line on standard input is the JSON-encoded path of a job directory that holds `REQUEST_FILE` and `VOXELS_FILE`.
That has the voxels of the input volume, followed by those of its other series.
The worker writes `RESPONSE_FILE` there. Deleting the request cancels the job and terminates the process. A signal
cannot do that: it would reach only Slicer's launcher, which is the parent of this process.
"""

import base64
import json
import math
import os
import shutil
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import detect_axial, label_spine, segment_bodies, segment_canal, segment_vertebrae
from SpineLabelerLib.result.identity import bind_to_scan
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.system.errors import InputError, SpineLabelerError
from SpineLabelerLib.system.files import write_atomically

REQUEST_FILE = "request.json"
VOXELS_FILE = "voxels.raw"
STARTED_FILE = "started"
RESPONSE_FILE = "response.json"
CANCELLATION_POLL_SECONDS = 0.05
_voxel_file_lock = threading.Lock()

JsonObject = dict[str, Any]


def serve() -> None:
    """Process jobs until standard input is closed, which also happens if Slicer crashes."""
    for line in sys.stdin:
        job_directory, finished = Path(json.loads(line)), threading.Event()
        watcher = threading.Thread(target=_watch_for_cancellation, args=(job_directory, finished), daemon=True)
        watcher.start()
        try:
            response = _process_job(job_directory)
        except FileNotFoundError:
            if (job_directory / REQUEST_FILE).exists():
                raise
            return  # The job was canceled before it started.
        except SpineLabelerError as error:
            response = {"error": str(error)}
        finished.set()
        watcher.join()  # The client deletes the directory on reading the response, which is not a cancellation.
        with write_atomically(job_directory / RESPONSE_FILE) as temporary_path:
            temporary_path.write_text(json.dumps(response), "utf-8")


def _watch_for_cancellation(job_directory: Path, finished: threading.Event) -> None:
    while not finished.wait(CANCELLATION_POLL_SECONDS):
        if not (job_directory / REQUEST_FILE).exists():
            with _voxel_file_lock:  # Windows cannot delete a file while it is being read.
                shutil.rmtree(job_directory, ignore_errors=True)
                os._exit(0)


def _process_job(job_directory: Path) -> JsonObject:
    request = json.loads((job_directory / REQUEST_FILE).read_bytes())
    # The file is read, not memory-mapped, because Windows could not delete a mapped file immediately.
    with _voxel_file_lock:
        with (job_directory / VOXELS_FILE).open("rb") as file:
            volume, *other_series = (_read_volume(file, **header) for header in request["volumes"])
        (job_directory / VOXELS_FILE).unlink()
    (job_directory / STARTED_FILE).touch()
    return HANDLERS[request["command"]](replace(volume, other_series=tuple(other_series)), **request["options"])


def _read_volume(file: BinaryIO, dtype: str, shape: list[int], ijk_to_ras: Array, spacing_known: bool) -> Volume:
    voxels = np.fromfile(file, dtype, count=math.prod(shape)).reshape(shape)
    return Volume(voxels, np.array(ijk_to_ras), spacing_known)


def handle_label(volume: Volume, **options: Any) -> JsonObject:
    return {"spine": to_json(label_spine(volume, **options))}


def handle_detect_axial(volume: Volume, **options: Any) -> JsonObject:
    finding = detect_axial(volume, **options)
    return {"finding": finding and asdict(finding)}


def handle_segment(
    volume: Volume, spine_json: str, model_directory: str | None, indices: list[int], structure: str, with_canal: bool
) -> JsonObject:
    """Fit the missing shapes of a result, and segment the vertebrae at `indices`, as "bodies" or "vertebrae".

    The client has established that the result belongs to `volume`, whose fingerprint changes under a transform.

    Returns:
        The result under "spine", and under "masks" an index and an encoded mask for each vertebra that has a mask.
        With `with_canal`, "canal" is the encoded mask of the thecal sac if the scan supports it, and otherwise None.
    """
    from scipy.ndimage import find_objects  # Deferred, because labeling does not need it.

    spine = replace(from_json(spine_json), model=Path(model_directory) if model_directory else None)
    spine = bind_to_scan(spine, volume).with_shapes(volume)
    masks = []
    if indices:
        # Confirming suppresses the uncertainty warning. The segment names show the uncertainty instead.
        segment = segment_vertebrae if structure == "vertebrae" else segment_bodies
        label_map = segment(volume, spine.confirm()).voxels
        bounding_boxes = find_objects(label_map, max(VERSE_CODES.values()))
        for index in indices:
            label_value = VERSE_CODES[spine.vertebrae[index].name]
            if box := bounding_boxes[label_value - 1]:
                mask = _encode_mask(label_map[box] == label_value, box, volume.ijk_to_ras)
                masks.append({"index": index, "mask": mask})
    canal = None
    with suppress(InputError):  # The scan is not a lumbar T2.
        if with_canal and (boxes := find_objects(canal_map := segment_canal(volume, spine).voxels)):
            canal = _encode_mask(canal_map[boxes[0]] > 0, boxes[0], volume.ijk_to_ras)
    return {"spine": to_json(spine), "masks": masks, "canal": canal}


def _encode_mask(mask: Array, box: tuple[slice, ...], ijk_to_ras: Array) -> JsonObject:
    """Encode the boolean `mask`, which covers the `[k, j, i]` slices `box` of a volume with `ijk_to_ras`."""
    matrix = ijk_to_ras.copy()
    matrix[:, 3] = ijk_to_ras @ [box[2].start, box[1].start, box[0].start, 1]
    bits = base64.b64encode(np.packbits(mask).tobytes()).decode()
    return {"bits": bits, "shape": mask.shape, "ijk_to_ras": matrix.tolist()}


def decode_mask(encoded: JsonObject) -> Volume:
    """Decode a mask of `handle_segment` into a volume of zeros and ones."""
    bits = np.frombuffer(base64.b64decode(encoded["bits"]), np.uint8)
    voxels = np.unpackbits(bits, count=int(np.prod(encoded["shape"]))).reshape(encoded["shape"])
    return Volume(voxels, np.array(encoded["ijk_to_ras"]))


HANDLERS: dict[str, Callable[..., JsonObject]] = {
    "label": handle_label,
    "detect_axial": handle_detect_axial,
    "segment": handle_segment,
}
"""By command. Each handler takes the volume, and the request's options as keyword arguments."""

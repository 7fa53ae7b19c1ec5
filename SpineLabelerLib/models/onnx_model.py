"""Run an ONNX network on the CPU."""

from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.system.errors import InputError, SpineLabelerError
from SpineLabelerLib.system.threads import map_in_threads

MAX_BATCH_PIXELS = 100_000
"""Small enough that a batch of slices fits in a core's cache, and that a stack yields a batch for each core."""
LOG_SEVERITY_FATAL = 4
"""The onnxruntime log level. At lower levels it prints errors that are also raised as exceptions."""


def has_onnxruntime() -> bool:
    """Return whether onnxruntime can be imported. On Windows it can be installed but lack a required library."""
    try:
        import onnxruntime  # noqa: F401
    except ImportError:
        return False
    return True


class OnnxModel:
    """A convolutional network with one input, `image`, whose height and width must be multiples of `size_multiple`."""

    def __init__(self, path: Path, size_multiple: int) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise SpineLabelerError(f'The network needs onnxruntime ({error}). Install it, or use "dpm".') from None
        # For Windows builds, and if the host program imported it first.
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the networks are small, so parallel batches scale better
        options.enable_mem_pattern = False  # it would cache a plan for every input shape
        options.enable_cpu_mem_arena = False  # each session would retain its peak memory
        options.log_severity_level = LOG_SEVERITY_FATAL
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors have no common base class
            raise InputError(f"{path}: not a valid ONNX model ({error}).") from None
        self._size_multiple = size_multiple

    def __call__(self, images: Array) -> list[Array]:
        """Return each of the network's outputs for `images` of shape (images, channels, rows, columns).

        The images are zero-padded at the bottom and right, and the outputs include that padding.
        """
        image_count, _, rows, columns = images.shape
        batch_size = max(1, MAX_BATCH_PIXELS // (rows * columns))
        if image_count <= batch_size:
            return self._run_batch(images)
        batches = map_in_threads(
            self._run_batch, (images[start : start + batch_size] for start in range(0, image_count, batch_size))
        )
        return [np.concatenate(output) for output in zip(*batches, strict=True)]

    def _run_batch(self, images: Array) -> list[Array]:
        image_count, channels, rows, columns = images.shape
        padded_size = (length + -length % self._size_multiple for length in (rows, columns))
        padded = np.zeros((image_count, channels, *padded_size), np.float32)
        padded[:, :, :rows, :columns] = images
        return list(self._session.run(None, {"image": padded}))

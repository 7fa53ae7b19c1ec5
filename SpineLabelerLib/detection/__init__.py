"""Detectors, which find candidate vertebral bodies in a scan. All of them feed the same labeling stage."""

from typing import Protocol

from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.spine.candidates import Detections


class Detector(Protocol):
    def detect(self, frame: SagittalFrame, rescale: bool = True) -> Detections:
        """Return candidates in frame coordinates.

        With `rescale` off, the scan's native pixels are the model's input.
        """
        ...


def load_detector(name: str, model_directory: ModelDirectory) -> Detector:
    """Load the detector `name` ("network", "dpm", "icf" or "cascade"), importing only the modules that it needs."""
    if name == "network":
        from SpineLabelerLib.detection.network.detector import NetworkDetector

        return NetworkDetector(model_directory)
    from SpineLabelerLib.detection.sliding_window.detector import SlidingWindowDetector

    return SlidingWindowDetector.load(name, model_directory)

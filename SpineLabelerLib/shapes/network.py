"""Run the shape network on the crops of the vertebral bodies."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.shapes import network_io as io
from SpineLabelerLib.shapes.crops import BodyCrop, CropPose, extract_crop
from SpineLabelerLib.shapes.midline import MidlineClassifier
from SpineLabelerLib.shapes.morphometry import BodyMask
from SpineLabelerLib.system.threads import map_in_threads

MIN_FOREGROUND_LOGIT = -3.0
"""Pixels below this get zero probability, so that low values across the whole crop do not bias the centroid."""


@dataclass(frozen=True, eq=False)
class BodySegmentation:
    """The network's output for one body."""

    crop: BodyCrop
    maps: Array
    """(`OUTPUT_CHANNEL_COUNT`, slices, rows, columns)."""

    @cached_property
    def body(self) -> BodyMask:
        logits = self.maps[io.BODY_CHANNEL]
        return BodyMask(self.crop, sigmoid(logits) * ((logits > MIN_FOREGROUND_LOGIT) & self.crop.in_scan))


class ShapeNetwork:
    def __init__(self, model_directory: ModelDirectory) -> None:
        model_path = find_shape_model_directory(model_directory).require_file(io.SHAPE_MODEL_FILE_NAME)
        self._network = OnnxModel(model_path, 1)
        self.midline_classifier = MidlineClassifier.load(model_directory)

    def segment(self, frame: SagittalFrame, poses: Iterable[CropPose]) -> Iterator[BodySegmentation]:
        """Yield a segmentation for each of `poses`.

        Inference overlaps with cropping, and with the caller's processing.
        """
        crops = (extract_crop(frame, pose, io.CROP_GRID) for pose in poses)
        return map_in_threads(self._segment, ((crop, _build_input_strip(crop, frame.is_hounsfield)) for crop in crops))

    def _segment(self, crop_and_strip: tuple[BodyCrop, Array]) -> BodySegmentation:
        crop, strip = crop_and_strip
        (maps,) = self._network(strip[None])
        return BodySegmentation(crop, maps.reshape(io.OUTPUT_CHANNEL_COUNT, *crop.pixels.shape))


def _build_input_strip(crop: BodyCrop, is_hounsfield: bool) -> Array:
    intensities = io.normalize_intensities(crop.pixels, crop.in_scan, crop.lateral_offsets, is_hounsfield)
    return io.as_strip(io.build_input_channels(intensities, crop.in_scan, crop.lateral_offsets))


def find_shape_model_directory(model_directory: ModelDirectory) -> ModelDirectory:
    """Return `model_directory` if it has a shape network, and otherwise the bundled directory."""
    return model_directory if io.SHAPE_METHOD in model_directory.read_methods() else ModelDirectory.open()


@lru_cache(maxsize=4)
def load_shape_network(model_directory: ModelDirectory) -> ShapeNetwork:
    """Return the cached shape network of `model_directory`, or the bundled one if it has none."""
    return ShapeNetwork(model_directory)

"""Load and run the whole-vertebra network."""

from functools import lru_cache
from pathlib import Path

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.system.constants import VERTEBRA_METHOD
from SpineLabelerLib.vertebrae.crop import CROP_SHAPE
from SpineLabelerLib.vertebrae.segmentation import LogitPredictor

VERTEBRA_MODEL_FILE_NAME = "vertebrae.onnx"


def find_network_file(directory: ModelDirectory) -> Path:
    """Return the network in `directory`, or the bundled one if it has none."""
    return (directory if VERTEBRA_METHOD in directory.read_methods() else ModelDirectory.open()).require_file(
        VERTEBRA_MODEL_FILE_NAME
    )


@lru_cache(maxsize=2)
def load_logit_predictor(directory: ModelDirectory) -> LogitPredictor:
    """Return the function that runs the network of `directory` on one crop."""
    network = OnnxModel(find_network_file(directory), 1)

    def predict_logits(hounsfield_units: Array) -> Array:
        (logits,) = network(hounsfield_units.reshape(1, 1, -1, CROP_SHAPE[2]))
        return logits.reshape(CROP_SHAPE)

    return predict_logits

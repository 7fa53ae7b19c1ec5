"""Run the canal network on disc crops, and convert its scores to grades."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.shapes.crops import BodyCrop
from SpineLabelerLib.spine.disc_assessment import PFIRRMANN_GRADES

CONTOUR_SCORES = [io.HERNIATION, io.BULGE, io.AUXILIARY_BULGE]
"""Herniations are rare in the training data, so the mean of these scores ranks them better than their own score."""


@dataclass(frozen=True)
class GradeCalibration:
    """Linear maps from the network's scores to a Pfirrmann grade and to the logit of a herniation."""

    pfirrmann_slope: float = 1.0
    pfirrmann_intercept: float = io.MIDDLE_PFIRRMANN_GRADE
    herniation_slope: float = 1.0
    herniation_intercept: float = 0.0

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> GradeCalibration:
        return cls(*map(float, stored["pfirrmann"]), *map(float, stored["herniation"]))

    def to_dict(self) -> dict[str, list[float]]:
        """Return the manifest entry: the slope and intercept of each map."""
        return {
            "pfirrmann": [self.pfirrmann_slope, self.pfirrmann_intercept],
            "herniation": [self.herniation_slope, self.herniation_intercept],
        }

    def compute_pfirrmann_grade(self, scores: Array) -> int:
        grade = self.pfirrmann_slope * scores[io.PFIRRMANN] + self.pfirrmann_intercept
        return round(float(np.clip(grade, min(PFIRRMANN_GRADES), max(PFIRRMANN_GRADES))))

    def compute_herniation_probability(self, scores: Array) -> float:
        return float(sigmoid(self.herniation_slope * scores[CONTOUR_SCORES].mean() + self.herniation_intercept))


@dataclass(frozen=True, eq=False)
class SlicePrediction:
    """The network's output for one slice of a disc crop."""

    crop: BodyCrop
    slice_index: int
    sac_logits: Array
    """(rows, columns)."""
    scores: Array
    """(`SCORE_COUNT`,)."""

    @property
    def midline_probability(self) -> float:
        return float(sigmoid(self.scores[io.MIDLINE]))


class CanalNetwork:
    def __init__(self, model_directory: ModelDirectory) -> None:
        self._network = OnnxModel(model_directory.require_file(io.CANAL_MODEL_FILE_NAME), 1)
        settings = model_directory.read_method_settings(io.CANAL_METHOD)
        self.calibration = GradeCalibration.from_dict(settings["calibration"])

    def predict_slices(self, crop_slices: Iterable[tuple[BodyCrop, int]]) -> list[SlicePrediction]:
        """Return a prediction for each pair of a disc crop and the index of one of its slices."""
        crop_slices = list(crop_slices)
        if not crop_slices:
            return []
        images = np.stack([io.build_input_channels(crop.pixels[index], crop.in_scan) for crop, index in crop_slices])
        return [
            SlicePrediction(crop, index, maps[io.SAC_MAP], scores.ravel())
            for (crop, index), maps, scores in zip(crop_slices, *self._network(images), strict=True)
        ]


def find_canal_model_directory(model_directory: ModelDirectory) -> ModelDirectory:
    """Return `model_directory` if it has a canal network, and otherwise the bundled directory."""
    return model_directory if io.CANAL_METHOD in model_directory.read_methods() else ModelDirectory.open()


@lru_cache(maxsize=4)
def load_canal_network(model_directory: ModelDirectory) -> CanalNetwork:
    """Return the cached canal network of `model_directory`, or the bundled one if it has none."""
    return CanalNetwork(find_canal_model_directory(model_directory))

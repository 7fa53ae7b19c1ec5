"""Classify whether a sagittal slice passes through a vertebra's midline, for scans too narrow to show its symmetry.

In the midline the spinal canal is a continuous band behind the bodies. Beside it, pedicles, foramina and facets
alternate. A small perceptron recognizes this from oriented gradients, which depend little on the image contrast.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.shapes.crops import CropGrid, CropPose, extract_crop

MIDLINE_METHOD, MIDLINE_MODEL_FILE_NAME = "midline", "midline.npz"
PATCH_GRID = CropGrid(side_pixels=37, pixel_size=1 / 18, slice_step=1 / 9, half_width=0.0)
POSTERIOR_SHIFT_LEVELS = 0.35
"""The patch's center is this far behind the body's, so that the patch includes the lamina."""
CELL_SHAPE = (9, 3)
"""Gradients are pooled over these rows and columns. The canal's walls need the finer anteroposterior resolution."""
CT_WINDOW_HU = (-150, 500)


def extract_patch(frame: SagittalFrame, pose: CropPose) -> Array:
    """Return the (rows, columns) slice of `frame` around the spinal canal behind the body at `pose`."""
    posterior = np.array([-np.sin(pose.sagittal_angle), np.cos(pose.sagittal_angle), 0])
    center = pose.center + POSTERIOR_SHIFT_LEVELS * pose.level_height * posterior
    crop = extract_crop(frame, replace(pose, center=center, coronal_slope=0.0), PATCH_GRID)
    pixels = crop.pixels[np.abs(crop.lateral_offsets).argmin()]
    return pixels.clip(*CT_WINDOW_HU) if frame.is_hounsfield else pixels


def compute_features(patches: Array) -> Array:
    """Return (n, features) pooled gradient magnitudes of (n, rows, columns) `patches`, in four orientations."""
    falling, rising = patches[:, 1:, 1:] - patches[:, :-1, :-1], patches[:, 1:, :-1] - patches[:, :-1, 1:]
    gradients = np.stack([falling + rising, falling - rising, np.sqrt(2) * falling, np.sqrt(2) * rising], 1)
    magnitudes = np.abs(gradients, dtype=np.float32)
    magnitudes = np.sqrt(magnitudes / (magnitudes.mean((1, 2, 3), keepdims=True) + EPSILON))
    count, orientation_count, row_count, _ = magnitudes.shape
    cell_rows, cell_columns = CELL_SHAPE
    bands = magnitudes.reshape(count, orientation_count, row_count // cell_rows, cell_rows, -1).mean(3)
    cells = sum(bands[..., offset::cell_columns] for offset in range(cell_columns)) / cell_columns
    # The mean over the orientations is subtracted, because it depends on which tissues the sequence makes bright.
    strengths = np.mean(cells, 1, keepdims=True)
    return np.concatenate([4 * (cells - strengths), strengths - 1], 1).reshape(count, -1)


@dataclass(frozen=True, eq=False)
class MidlineClassifier:
    """A perceptron with one hidden layer."""

    hidden_weights: Array
    hidden_biases: Array
    output_weights: Array
    output_bias: Array

    @classmethod
    def load(cls, model_directory: ModelDirectory) -> MidlineClassifier:
        """Load the classifier of `model_directory`, or the bundled one if it has none."""
        directory = model_directory if MIDLINE_METHOD in model_directory.read_methods() else ModelDirectory.open()
        arrays = directory.load_arrays(MIDLINE_MODEL_FILE_NAME)
        return cls(arrays["hidden_weights"], arrays["hidden_biases"], arrays["output_weights"], arrays["output_bias"])

    def save(self, path: Path) -> None:
        np.savez_compressed(
            path,
            hidden_weights=self.hidden_weights,
            hidden_biases=self.hidden_biases,
            output_weights=self.output_weights,
            output_bias=self.output_bias,
        )

    def compute_logits(self, patches: Sequence[Array] | Array) -> Array:
        """Return the (n,) log odds that each of `patches` is off the midline."""
        hidden = np.maximum(0, compute_features(np.asarray(patches)) @ self.hidden_weights + self.hidden_biases)
        return hidden @ self.output_weights + self.output_bias

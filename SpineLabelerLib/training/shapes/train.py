"""Train the shape network."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.shapes.network import find_shape_model_directory
from SpineLabelerLib.shapes.network_io import MIDLINE_CHANNEL, SHAPE_MODEL_FILE_NAME
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.shapes.dataset import ShapeDataset
from SpineLabelerLib.training.shapes.network import ShapeUNet
from SpineLabelerLib.training.shapes.patches import BodyPatch, iter_body_patches
from SpineLabelerLib.training.shapes.slice_patches import iter_slice_patches
from SpineLabelerLib.training.shapes.trimming import trim_lateral_walls
from SpineLabelerLib.training.training_loop import Batch, train_network

STEP_COUNT, LEARNING_RATE = 14_000, 5e-3
LOSS_SCALE = 30
MIDLINE_WEIGHT = 0.4
MIDLINE_SMOOTH_L1_BETA = 0.03
"""In level heights."""


def collect_patches(cases: Sequence[Case], config: TrainingConfig) -> list[BodyPatch]:
    """Return the patches of all `cases`, or raise `InputError` if there are none."""
    rng = np.random.default_rng(config.seed)
    patches: list[BodyPatch] = []
    for case in tqdm(cases, "preparing", mininterval=5):
        case_patches = [*iter_body_patches(case, config.outlines, rng), *iter_slice_patches(case)]
        patches += map(trim_lateral_walls, case_patches) if config.trim_sides else case_patches
    if not patches:
        raise InputError(f"--detector shapes requires a mask of a complete body, but the {len(cases)} cases have none.")
    return patches


def train_shape_network(patches: Sequence[BodyPatch], output_directory: Path, config: TrainingConfig) -> None:
    torch.manual_seed(config.seed)
    network = ShapeUNet()
    if config.fine_tune:
        load_onnx_weights(network, find_shape_model_directory(config.base_model).require_file(SHAPE_MODEL_FILE_NAME))
    schedule = config.build_schedule(STEP_COUNT, LEARNING_RATE)
    checkpoint_path = output_directory / "checkpoints/shapes.pt"
    train_network(network, ShapeDataset(patches).sample_batch, _compute_loss, schedule, checkpoint_path)
    export_onnx(network, output_directory / SHAPE_MODEL_FILE_NAME)


def _compute_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    """Return the cross-entropy against soft masks, which gives subpixel boundaries, plus the midline's error."""
    (output,), target, weight = outputs, batch["target"], batch["weight"]
    masks = slice(MIDLINE_CHANNEL)
    cross_entropy = functional.binary_cross_entropy_with_logits(output[:, masks], target[:, masks], weight[:, masks])
    error = functional.smooth_l1_loss(
        output[:, MIDLINE_CHANNEL], target[:, MIDLINE_CHANNEL], reduction="none", beta=MIDLINE_SMOOTH_L1_BETA
    )
    return LOSS_SCALE * (cross_entropy + MIDLINE_WEIGHT * (error * weight[:, MIDLINE_CHANNEL]).mean())

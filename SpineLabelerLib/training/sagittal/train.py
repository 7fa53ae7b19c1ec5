"""Train the `network` detector: one centerline network, and vertebra networks that each hold out one fold.

The vertebra networks form an ensemble, whose disagreement measures uncertainty. Each one alone, on its held-out fold,
gives the cross-validation.
"""

from collections.abc import Sequence
from pathlib import Path

import torch

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.networks import SmallUNet, VertebraNet
from SpineLabelerLib.training.sagittal.dataset import SagittalDataset
from SpineLabelerLib.training.sagittal.losses import compute_centerline_loss, compute_vertebra_loss
from SpineLabelerLib.training.training_loop import train_network

STEP_COUNT = 10_000
CENTERLINE_LEARNING_RATE, VERTEBRA_LEARNING_RATE = 4e-3, 1.3e-3
"""The vertebra network is larger and may start from a pretrained encoder, so its rate is lower."""
CENTERLINE_FILE = "scout.onnx"


def train_centerline_network(cases: Sequence[Case], output_directory: Path, config: TrainingConfig) -> None:
    torch.manual_seed(config.seed)
    network = SmallUNet()
    if config.fine_tune:
        load_onnx_weights(network, config.base_model.require_file(CENTERLINE_FILE))
    schedule = config.build_schedule(STEP_COUNT, CENTERLINE_LEARNING_RATE)
    sample_batch = SagittalDataset(cases, config.seed).sample_centerline_batch
    checkpoint_path = output_directory / "checkpoints/tracer.pt"
    train_network(network, sample_batch, compute_centerline_loss, schedule, checkpoint_path, quantization_aware=True)
    export_onnx(network, output_directory / CENTERLINE_FILE, sample_batch)


def train_vertebra_network(cases: Sequence[Case], fold: int, output_directory: Path, config: TrainingConfig) -> None:
    """Train the ensemble member for `fold` on `cases`, from which the caller has removed that fold."""
    file_stem = f"reader-{fold}"
    schedule = config.build_schedule(STEP_COUNT, VERTEBRA_LEARNING_RATE, seed_offset=1 + fold)
    torch.manual_seed(schedule.seed)
    network = VertebraNet()
    if config.fine_tune:
        load_onnx_weights(network, config.base_model.require_file(f"{file_stem}.onnx"))
    elif config.pretrained:
        network.load_pretrained_encoder()
    sample_batch = SagittalDataset(cases, schedule.seed).sample_vertebra_batch
    checkpoint_path = output_directory / f"checkpoints/{file_stem}.pt"
    train_network(network, sample_batch, compute_vertebra_loss, schedule, checkpoint_path, quantization_aware=True)
    export_onnx(network, output_directory / f"{file_stem}.onnx", sample_batch)

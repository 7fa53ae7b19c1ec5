"""The training loop of all networks. It is seeded, and resumes from its checkpoint."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.training.config import TrainingSchedule

Batch = dict[str, Tensor]
BatchSampler = Callable[[np.random.Generator], Sequence[Mapping[str, Array | Tensor]]]
"""Returns the examples of one batch. The network's input has the key "image"."""
CHECKPOINT_INTERVAL_SECONDS = 60
WEIGHT_DECAY = 0.05
ADAM_BETAS = (0.9, 0.99)
MAX_GRADIENT_NORM = 3.0
MAX_WARMUP_STEP_COUNT, WARMUP_FRACTION = 150, 0.1
LOSS_AVERAGING_STEP_COUNT = 100
FROZEN_KERNEL_FRACTION = 0.05
"""For this final fraction of the steps, quantization-aware training rounds the kernels to 8 bits and freezes them. The
batch normalization layers then absorb two thirds of the rounding error."""
MAX_QUANTIZED_WEIGHT = 64
"""The integer to which the largest weight of each filter is mapped."""
MAX_BATCH_NORM_TIME_CONSTANTS = 5
"""Limits the momentum while the kernels are frozen, so that the final running statistics average many batches."""


def train_network(
    network: nn.Module,
    sample_batch: BatchSampler,
    compute_loss: Callable[[list[Tensor], Batch], Tensor],
    schedule: TrainingSchedule,
    checkpoint_path: Path,
    quantization_aware: bool = False,
) -> None:
    """Train `network` in place and on its device, resuming from `checkpoint_path` if it exists.

    Each batch depends only on the seed and the step, so a resumed run equals an uninterrupted one. Set
    `quantization_aware` for a network that will be exported in 8 bits.
    """
    network.to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
    parameter_groups = [
        {"params": [tensor for tensor in network.parameters() if tensor.ndim > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [tensor for tensor in network.parameters() if tensor.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(parameter_groups, betas=ADAM_BETAS, fused=True)
    checkpoint_path.parent.mkdir(parents=True, exist_ok=True)
    first_step = _load_checkpoint(checkpoint_path, network, optimizer) if checkpoint_path.exists() else 0
    device = next(network.parameters()).device
    use_bfloat16 = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    last_save_time, mean_loss = time.monotonic(), 0.0
    step_count = schedule.step_count
    progress = tqdm(range(first_step, step_count), checkpoint_path.stem, step_count, initial=first_step, mininterval=5)
    frozen_step_count = int(FROZEN_KERNEL_FRACTION * step_count) if quantization_aware else 0
    for step in progress:
        if step == max(first_step, step_count - frozen_step_count):
            _freeze_quantized_kernels(network, frozen_step_count)
        rng = np.random.default_rng([schedule.seed, step])
        torch.manual_seed(int(rng.integers(2**31)))
        examples = sample_batch(rng)
        batch = {key: _stack_values([example[key] for example in examples]).to(device) for key in examples[0]}
        for group in optimizer.param_groups:
            group["lr"] = _compute_learning_rate(schedule, step)
        with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
            outputs = network(batch["image"].contiguous(memory_format=torch.channels_last))
        loss = compute_loss([output.float() for output in outputs], batch)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
        mean_loss += (loss.item() - mean_loss) / min(step - first_step + 1, LOSS_AVERAGING_STEP_COUNT)
        progress.set_postfix(loss=f"{mean_loss:.3f}", refresh=False)
        if time.monotonic() - last_save_time > CHECKPOINT_INTERVAL_SECONDS or step + 1 == step_count:
            _save_checkpoint(checkpoint_path, network, optimizer, step + 1)
            last_save_time = time.monotonic()
    network.eval()


def _stack_values(values: list[Any]) -> Tensor:
    return torch.stack(values) if isinstance(values[0], Tensor) else torch.from_numpy(np.stack(values))


def _compute_learning_rate(schedule: TrainingSchedule, step: int) -> float:
    """Return the rate of a linear warm-up multiplied by a cosine decay to 1% of the maximum."""
    warmup = min(1.0, (step + 1) / min(MAX_WARMUP_STEP_COUNT, WARMUP_FRACTION * schedule.step_count))
    return schedule.max_learning_rate * warmup * (0.505 + 0.495 * math.cos(math.pi * step / schedule.step_count))


def _freeze_quantized_kernels(network: nn.Module, remaining_step_count: int) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            kernel = layer.weight.requires_grad_(False)
            scale = kernel.abs().amax((1, 2, 3), keepdim=True).clamp(min=EPSILON) / MAX_QUANTIZED_WEIGHT
            kernel.copy_((kernel / scale).round() * scale)
        elif isinstance(layer, nn.BatchNorm2d):
            layer.momentum = min(layer.momentum or 1, MAX_BATCH_NORM_TIME_CONSTANTS / remaining_step_count)


def _save_checkpoint(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer, next_step: int) -> None:
    temporary_path = path.with_suffix(".partial")
    torch.save(
        {"network": network.state_dict(), "optimiser": optimizer.state_dict(), "step": next_step}, temporary_path
    )
    temporary_path.replace(path)


def _load_checkpoint(path: Path, network: nn.Module, optimizer: torch.optim.Optimizer) -> int:
    """Restore `network` and `optimizer`, and return the next step."""
    checkpoint = torch.load(path, "cpu", weights_only=True)
    network.load_state_dict(checkpoint["network"])
    optimizer.load_state_dict(checkpoint["optimiser"])
    return checkpoint["step"]

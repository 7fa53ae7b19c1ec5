"""Train the whole-vertebra network on masks, and then on its own predictions for the CT volumes without one."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from SpineLabelerLib.datasets.body_masks import has_whole_vertebra_mask
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.training_loop import Batch, train_network
from SpineLabelerLib.training.vertebrae.dataset import MaskedScan, MaskSource, VertebraBatchSampler
from SpineLabelerLib.training.vertebrae.network import WholeVertebraUNet
from SpineLabelerLib.vertebrae.crop import CROP_SHAPE
from SpineLabelerLib.vertebrae.label_map import build_vertebra_poses, is_ct_volume
from SpineLabelerLib.vertebrae.network import VERTEBRA_MODEL_FILE_NAME, find_network_file
from SpineLabelerLib.vertebrae.segmentation import compute_poses, paint_vertebrae

STEPS_PER_ROUND, LEARNING_RATE = 3000, 5e-3
SELF_TRAINING_ROUND_COUNT = 1
CROSS_ENTROPY_WEIGHT = 10.0
"""Relative to the Dice loss. The cross-entropy is a mean over the crop, of which the vertebra fills 3%."""
DICE_SMOOTHING_VOXELS = 100.0


def train_whole_vertebra_network(cases: Sequence[Case], output_directory: Path, config: TrainingConfig) -> None:
    """Write the network to `output_directory`. It trains on a CUDA device if there is one.

    Raises:
        InputError: No case has a 3-D mask of whole vertebrae.
    """
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    torch.backends.cudnn.benchmark = True
    masked_scans = [scan for case in cases if has_whole_vertebra_mask(case) for scan in load_masked_scans(case, device)]
    if not any(scan.poses for scan in masked_scans):
        raise InputError("--detector vertebrae requires a 3-D mask of whole vertebrae, but no case has one.")
    volumes = (
        read_scan(case.scan)
        for case in tqdm(cases, "labelling", mininterval=5)
        if case.scan and not has_whole_vertebra_mask(case)
    )
    unmasked_scans = [
        (volume, spine) for volume in volumes if is_ct_volume(volume) and (spine := label_spine(volume)).vertebrae
    ]

    torch.manual_seed(config.seed)
    network = WholeVertebraUNet()
    if config.fine_tune:
        load_onnx_weights(network, find_network_file(config.base_model))
    network.to(device)
    for round_index in range(1 + (SELF_TRAINING_ROUND_COUNT if unmasked_scans else 0)):
        scans = list(masked_scans)
        if round_index or config.fine_tune:
            scans += _predict_masked_scans(network.eval(), unmasked_scans, device)
        schedule = config.build_schedule(STEPS_PER_ROUND, LEARNING_RATE, round_index)
        checkpoint_path = output_directory / f"checkpoints/vertebrae-{round_index}.pt"
        train_network(network, VertebraBatchSampler(scans), compute_segmentation_loss, schedule, checkpoint_path)
    export_onnx(network.cpu(), output_directory / VERTEBRA_MODEL_FILE_NAME)


def compute_segmentation_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    """Return the cross-entropy plus the soft Dice loss, over the voxels that the scan covers."""
    (logits,), weight = outputs, batch["weight"]
    predicted, target = logits.sigmoid() * weight, batch["target"] * weight
    squared_error = (predicted - target).square().flatten(1).sum(1)
    total = (predicted.square() + target.square()).flatten(1).sum(1)
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, weight)
    return CROSS_ENTROPY_WEIGHT * cross_entropy + (squared_error / (total + DICE_SMOOTHING_VOXELS)).mean()


def load_masked_scans(case: Case, device: torch.device) -> Iterator[MaskedScan]:
    """Yield the real scan of `case` if it has one, and a painted one unless the scan's mask is model-labelled."""
    assert case.mask
    mask = read_scan(case.mask)
    volume = read_scan(case.scan) if case.scan else mask
    if min(mask.voxels.shape) == 1 or (case.scan and not is_ct_volume(volume)):
        return
    frame, labels = SagittalFrame.from_volume(volume), mask.standardize_axes().voxels
    if labels.shape != frame.volume.voxels.shape:
        raise InputError(f"{case.mask}: expected the scan's shape {volume.voxels.shape}, but got {mask.voxels.shape}.")
    poses = compute_poses(frame, case.names, case.ras)
    is_by_people = case.provenance == LabelProvenance.PEOPLE
    if case.scan:
        source = MaskSource.PEOPLE if is_by_people else MaskSource.OTHER_MODEL
        yield MaskedScan.from_labels(source, frame, poses, labels, device)
    if is_by_people or not case.scan:
        yield MaskedScan.from_labels(MaskSource.PAINTED, frame, poses, labels, device)


def _predict_masked_scans(
    network: WholeVertebraUNet, scans: Sequence[tuple[Volume, Spine]], device: torch.device
) -> Iterator[MaskedScan]:
    """Yield each CT volume with the network's segmentation of its result's vertebrae."""
    for volume, spine in tqdm(scans, "segmenting", mininterval=5):
        frame = spine.frame_in(volume)
        poses, labels = build_vertebra_poses(frame, spine), np.zeros(frame.volume.voxels.shape, np.uint8)
        paint_vertebrae(labels, frame, poses, partial(_predict_with_mirroring, network, device))
        if labels.any():
            yield MaskedScan.from_labels(MaskSource.SELF_TRAINING, frame, poses, labels, device)


@torch.no_grad()
def _predict_with_mirroring(network: WholeVertebraUNet, device: torch.device, hounsfield_units: Array) -> Array:
    """Return the mean logits of a crop and of its left-right mirror image."""
    image = torch.from_numpy(hounsfield_units).to(device).flatten(0, 1)[None]
    direct, mirrored = network(torch.stack([image, image.flip(-1)]))[0]
    return ((direct + mirrored.flip(-1)) / 2).reshape(CROP_SHAPE).cpu().numpy()

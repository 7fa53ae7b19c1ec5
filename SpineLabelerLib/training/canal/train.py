"""Train the canal network in rounds of self-training, and calibrate its grades."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.network import GradeCalibration, find_canal_model_directory
from SpineLabelerLib.datasets.body_masks import read_disc_mask
from SpineLabelerLib.datasets.canal_masks import CANAL_LABEL_VALUE
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.disc_grades import HERNIATION_KEY, PFIRRMANN_KEY, read_grade_table
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.training.canal.calibration import fit_grade_calibration
from SpineLabelerLib.training.canal.dataset import PFIRRMANN_SCORES, CanalDataset
from SpineLabelerLib.training.canal.network import CanalUNet
from SpineLabelerLib.training.canal.patches import PRIMARY_SCORES, DiscPatch, iter_disc_patches
from SpineLabelerLib.training.canal.pseudo_labeling import add_pseudo_labels, predict_patches
from SpineLabelerLib.training.config import TrainingConfig
from SpineLabelerLib.training.export import export_onnx, load_onnx_weights
from SpineLabelerLib.training.training_loop import Batch, train_network

LEARNING_RATE = 6e-3
ROUND_STEP_COUNTS = (840, 1610)
STEP_COUNT = sum(ROUND_STEP_COUNTS)
"""`--steps` scales all rounds. Each round after the first uses the previous round's pseudo-labels."""
CALIBRATION_FOLD_COUNT = 5
"""The primary grades of one of this many folds of the subjects are held out for calibration."""
MAP_LOSS_SCALE = 40
SCORE_WEIGHTS = torch.tensor([0.5, 0.7, 1.0, 1.0, 0.7, 0.3, 0.4, 0.5, 0.3])
"""In the order of the scores in `network_io`."""
SCORE_PSEUDO_COUNT = 2
"""Added to the number of labels of each score in a batch, so that a single label does not dominate the gradient."""


def validate_canal_labels(cases: Sequence[Case], grade_paths: Sequence[Path]) -> None:
    """Raise `InputError` if a kind of label is missing. The network would then give values that it has not learned."""
    primary_table, *_ = [read_grade_table(path) for path in grade_paths]
    t2_cases = [case for case in cases if case.sequence == "T2"]
    label_maps = filter(None, map(read_disc_mask, t2_cases))
    requirements = {
        "a T2 scan with a canal mask": any(CANAL_LABEL_VALUE in label_map.voxels for label_map in label_maps),
        "an MR scan of another sequence": any(case.sequence not in (None, "T2") for case in cases),
    }
    for is_held_out, role in ((False, "training"), (True, "calibration")):
        subjects = {case.subject for case in t2_cases if _is_held_out(case) == is_held_out}
        discs = [grades for subject in subjects for grades in primary_table.get(subject, {}).values()]
        for key in (PFIRRMANN_KEY, HERNIATION_KEY):
            values = {grades[key] for grades in discs if key in grades}
            requirements[f"two values of {key} among the {role} subjects of {grade_paths[0].name}"] = len(values) > 1
    if missing := [requirement for requirement, is_met in requirements.items() if not is_met]:
        raise InputError(f"--detector canal requires {'; '.join(missing)}.")


def train_canal_network(cases: Sequence[Case], output_directory: Path, config: TrainingConfig) -> GradeCalibration:
    """Write the network to `output_directory`, and return its calibration."""
    tables = [read_grade_table(path) for path in config.grades]
    patches = [patch for case in tqdm(cases, "preparing", mininterval=5) for patch in iter_disc_patches(case, tables)]
    torch.manual_seed(config.seed)
    network = CanalUNet()
    if config.fine_tune:
        load_onnx_weights(network, find_canal_model_directory(config.base_model).require_file(io.CANAL_MODEL_FILE_NAME))
    training_patches = [_remove_primary_grades(patch) if _is_held_out(patch.case) else patch for patch in patches]
    dataset = CanalDataset(training_patches)
    for round_index, step_count in enumerate(ROUND_STEP_COUNTS):
        if round_index:
            add_pseudo_labels(network, training_patches)
        schedule = config.build_schedule(STEP_COUNT, LEARNING_RATE, round_index)
        schedule = replace(schedule, step_count=max(1, step_count * schedule.step_count // STEP_COUNT))
        checkpoint_path = output_directory / f"checkpoints/canal-{round_index}.pt"
        train_network(network, dataset.sample_batch, _compute_loss, schedule, checkpoint_path)
    export_onnx(network, output_directory / io.CANAL_MODEL_FILE_NAME)
    held_out_patches = [patch for patch in patches if _is_held_out(patch.case) and patch.scores[io.T2]]
    targets = np.array([patch.scores for patch in held_out_patches])
    return fit_grade_calibration(predict_patches(network, held_out_patches)[1], targets)


def _is_held_out(case: Case) -> bool:
    return case.get_fold_index(CALIBRATION_FOLD_COUNT) == 0


def _remove_primary_grades(patch: DiscPatch) -> DiscPatch:
    scores = patch.scores.copy()
    scores[list(PRIMARY_SCORES.values())] = np.nan
    return replace(patch, scores=scores)


def _compute_loss(outputs: list[Tensor], batch: Batch) -> Tensor:
    """Return the cross-entropy against the soft masks, plus the mean loss of each score over its labeled examples."""
    maps, scores = outputs[0], outputs[1].flatten(1)
    map_loss = functional.binary_cross_entropy_with_logits(maps, batch["maps"], batch["map_weights"])
    is_labeled, targets = batch["scores"].isfinite(), batch["scores"].nan_to_num()
    losses = functional.binary_cross_entropy_with_logits(scores, targets, reduction="none")
    losses[:, PFIRRMANN_SCORES] = functional.smooth_l1_loss(scores, targets, reduction="none")[:, PFIRRMANN_SCORES]
    score_losses = (losses * is_labeled).sum(0) / (is_labeled.sum(0) + SCORE_PSEUDO_COUNT)
    return MAP_LOSS_SCALE * map_loss + SCORE_WEIGHTS @ score_losses

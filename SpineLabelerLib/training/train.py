"""Train one method on a directory of labeled scans, and write it to a model directory."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from SpineLabelerLib.datasets.axial_cases import iter_axial_cases
from SpineLabelerLib.datasets.body_masks import find_supplementary_cases, has_body_masks, has_whole_vertebra_mask
from SpineLabelerLib.datasets.cases import Case, find_cases, validate_cases
from SpineLabelerLib.detection import Detector
from SpineLabelerLib.detection.network.detector import NetworkDetector
from SpineLabelerLib.evaluation.evaluation_run import load_held_out_labeler
from SpineLabelerLib.evaluation.scoring import Proportion, compute_metrics
from SpineLabelerLib.labeling.spine_model import SpineModel
from SpineLabelerLib.models.directory import MANIFEST_FILE_NAME, ModelDirectory, record_method
from SpineLabelerLib.pipeline import Labeler, load_labeler
from SpineLabelerLib.shapes.midline import MIDLINE_METHOD, MIDLINE_MODEL_FILE_NAME
from SpineLabelerLib.system.errors import InputError, OutputError
from SpineLabelerLib.system.output_directory import prepare_output_directory, record_run_settings
from SpineLabelerLib.training.calibration import HeldOutScores, calibrate_detector, score_held_out_cases
from SpineLabelerLib.training.config import FOLD_COUNT, TrainingConfig
from SpineLabelerLib.training.ground_truth import complete_labels
from SpineLabelerLib.training.spine_statistics import fit_spine_model

SLIDING_WINDOW_FOLD_COUNT = 4
"""One of this many folds of the subjects is held out to calibrate a sliding-window detector."""
NETWORK_METHODS = ("network", "shapes", "vertebrae", "canal", "axial-network")
CHECKPOINT_DIRECTORY = "checkpoints"
RUN_RECORD = f"{CHECKPOINT_DIRECTORY}/run.json"

HeldOutMetrics = dict[str, dict[str, Proportion]]
"""The metrics of each group of held-out scans, before and after training."""


@dataclass(frozen=True)
class _TrainingResult:
    manifest_settings: dict[str, Any] = field(default_factory=dict)
    metrics: HeldOutMetrics = field(default_factory=dict)


def train_model(source_directory: Path, method: str, output_directory: Path, config: TrainingConfig) -> HeldOutMetrics:
    """Train `method`, and add it to the manifest of `output_directory` once it is complete.

    Returns:
        The metrics on held-out scans. They are empty for the shape network and the axial methods.

    Raises:
        InputError: The options or labels are unsuitable. Nothing has been written.
        OutputError: `output_directory` holds this method already, another unfinished run, or unrelated files.
    """
    _validate_config(method, config)
    cases = _load_cases(source_directory, method, config)
    _prepare_model_directory(output_directory, method, config, cases)
    trainers = {
        "network": _train_network_detector,
        "shapes": _train_shapes,
        MIDLINE_METHOD: _train_midline_classifier,
        "vertebrae": _train_whole_vertebrae,
        "canal": _train_canal,
        "axial-network": _train_axial_network,
        "evd": _train_evd,
    }
    result = trainers.get(method, _train_sliding_window_detector)(method, cases, output_directory, config)
    record_method(
        output_directory, method, result.manifest_settings | {"cases": len(cases), "recipe": config.to_json()}
    )
    shutil.rmtree(output_directory / CHECKPOINT_DIRECTORY)
    return result.metrics


def _validate_config(method: str, config: TrainingConfig) -> None:
    if config.model and not config.fine_tune:
        raise InputError(f"--model {config.model} requires --fine-tune. To set the output directory, use -o.")
    if config.fine_tune:
        if method not in NETWORK_METHODS:
            raise InputError(f"--fine-tune requires one of --detector {', '.join(NETWORK_METHODS)}, not {method}.")
        if method not in ("shapes", "vertebrae", "canal"):  # A model without these networks uses the bundled ones.
            config.base_model.read_method_settings(method)  # Raises if the model lacks the method.
    if bool(config.grades) != (method == "canal"):
        raise InputError("--detector canal requires --grades, which no other detector accepts.")
    if config.outlines and not (method == "shapes" and any(config.outlines.rglob("*.npz"))):
        raise InputError(
            f"--outlines {config.outlines} requires --detector shapes and the output of `spinelabeler outline`."
        )


def _load_cases(directory: Path, method: str, config: TrainingConfig) -> list[Case]:
    """Return the validated cases in `directory`, or raise `InputError` if they are insufficient for `method`."""
    cases = find_cases(directory)
    validate_cases(tqdm(cases, "checking labels", mininterval=5))
    if method in ("evd", "axial-network"):
        if not any(axial_case.center is not None for axial_case in iter_axial_cases(cases)):
            raise InputError(f"{directory}: --detector {method} requires a labelled CT in Hounsfield units.")
    elif method == "shapes":
        if not config.outlines and not any(map(has_body_masks, cases)):
            raise InputError(f"{directory}: --detector shapes requires masks or --outlines, but no scan has a mask.")
        cases += find_supplementary_cases(directory)
    elif method == "vertebrae":
        if not any(map(has_whole_vertebra_mask, cases)):
            raise InputError(
                f"{directory}: --detector vertebrae requires a CT mask of whole vertebrae, but found none."
            )
    elif method == "canal":
        from SpineLabelerLib.training.canal.train import validate_canal_labels

        cases += find_supplementary_cases(directory, require_mask=False)
        validate_canal_labels(cases, config.grades)
    else:
        subject_count = len({case.subject for case in _select_scorable_cases(cases, method) if len(case.names) > 1})
        if subject_count < FOLD_COUNT:
            raise InputError(
                f"{directory}: training needs scans of at least {FOLD_COUNT} subjects, each with two or more "
                f"vertebrae, but found {subject_count}."
            )
    return cases


def _prepare_model_directory(directory: Path, method: str, config: TrainingConfig, cases: Sequence[Case]) -> None:
    """Create `directory`, add a method to it, or resume an identical run. A finished method is never overwritten."""
    prepare_output_directory(directory, marker_names=(MANIFEST_FILE_NAME, RUN_RECORD))
    is_finished = (directory / MANIFEST_FILE_NAME).exists() and not (directory / RUN_RECORD).exists()
    if is_finished and method in ModelDirectory.open(directory).read_methods():
        hint = f" To train it further, add --fine-tune --model {directory}." if method in NETWORK_METHODS else ""
        raise OutputError(f"{directory}: it already holds a trained {method}. Choose a new output directory.{hint}")
    run_record = {"method": method, "recipe": config.to_json(), "labels": [case.digest for case in cases]}
    record_run_settings(directory, RUN_RECORD, run_record, "an unfinished run with other settings or labels")


def _select_scorable_cases(cases: Sequence[Case], method: str) -> list[Case]:
    """Return the cases on which a detector can be scored. The sliding-window detectors support only MR."""
    scorable = [case for case in cases if case.can_be_scored]
    return scorable if method == "network" else [case for case in scorable if case.modality in (None, "MR")]


def _prepare_spine_model(cases: Sequence[Case], directory: Path, config: TrainingConfig) -> SpineModel:
    """Return the spine model that all detectors in `directory` share. The first detector fits or copies it."""
    path = directory / "spine.npz"
    if not path.exists():
        if config.fine_tune:
            shutil.copyfile(config.base_model.require_file(path.name), path)
        else:
            fit_spine_model(cases).save(path)
    return SpineModel.from_arrays(ModelDirectory(directory, 0).load_arrays(path.name))


def _run_calibration(
    method: str,
    held_out_cases: Sequence[Case],
    get_detector: Callable[[Case], Detector],
    spine_model: SpineModel,
    config: TrainingConfig,
) -> _TrainingResult:
    bundled_labeler = load_labeler(ModelDirectory.open(), method)

    def get_labeler(case: Case) -> Labeler:
        return replace(bundled_labeler, detector=get_detector(case), spine_model=spine_model)

    prior, metrics = bundled_labeler.calibration, {}
    if config.fine_tune:
        base_calibration = load_labeler(config.base_model, method).calibration
        prior = replace(
            base_calibration,
            min_sacral_confidence=max(base_calibration.min_sacral_confidence, prior.min_sacral_confidence),
        )
        base_scores = score_held_out_cases(held_out_cases, partial(load_held_out_labeler, config.base_model))
        metrics = _summarize_scores("before", base_scores)
    calibration, scores = calibrate_detector(held_out_cases, get_labeler, prior)
    return _TrainingResult({"calibration": calibration.to_dict()}, metrics | _summarize_scores("after", scores))


def _summarize_scores(stage: str, held_out_scores: HeldOutScores) -> HeldOutMetrics:
    return {f"{group}, {stage}": compute_metrics(scores) for group, scores in held_out_scores.items() if scores}


def _train_network_detector(
    method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig
) -> _TrainingResult:
    from SpineLabelerLib.training.sagittal.train import train_centerline_network, train_vertebra_network

    train_centerline_network(cases, directory, config)
    for fold in range(FOLD_COUNT):
        training_cases = [case for case in cases if case.get_fold_index(FOLD_COUNT) != fold]
        has_scans = _select_scorable_cases(training_cases, method)
        train_vertebra_network(training_cases if has_scans else cases, fold, directory, config)
    load_fold_detector = cache(lambda fold: NetworkDetector(ModelDirectory(directory, 0), [fold]))
    result = _run_calibration(
        method,
        _select_scorable_cases(cases, method),
        lambda case: load_fold_detector(case.get_fold_index(FOLD_COUNT)),
        _prepare_spine_model(cases, directory, config),
        config,
    )
    return _TrainingResult({"readers": FOLD_COUNT} | result.manifest_settings, result.metrics)


def _train_sliding_window_detector(
    method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig
) -> _TrainingResult:
    from SpineLabelerLib.training.sliding_window.train import train_window_detector

    scorable_cases = _select_scorable_cases(cases, method)
    held_out_subjects = {case.subject for case in scorable_cases if case.get_fold_index(SLIDING_WINDOW_FOLD_COUNT) == 0}
    if not 0 < len(held_out_subjects) < len({case.subject for case in scorable_cases}):
        held_out_subjects = {scorable_cases[0].subject}
    held_out_cases = [case for case in scorable_cases if case.subject in held_out_subjects]
    training_cases = [case for case in scorable_cases if case.subject not in held_out_subjects]
    detector = train_window_detector(method, training_cases, held_out_cases, config)
    detector.save(directory / f"{method}.npz")
    spine_model = _prepare_spine_model(cases, directory, config)
    return _run_calibration(method, held_out_cases, lambda _: detector, spine_model, config)


def _train_shapes(method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig) -> _TrainingResult:
    from SpineLabelerLib.training.shapes.train import collect_patches, train_shape_network

    train_shape_network(collect_patches(cases, config), directory, config)
    return _TrainingResult()


def _train_midline_classifier(
    method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig
) -> _TrainingResult:
    from SpineLabelerLib.training.shapes.midline import train_midline_classifier

    train_midline_classifier(cases, config.seed).save(directory / MIDLINE_MODEL_FILE_NAME)
    return _TrainingResult()


def _train_whole_vertebrae(
    method: str, cases: Sequence[Case], output_directory: Path, config: TrainingConfig
) -> _TrainingResult:
    from SpineLabelerLib.training.vertebrae.train import train_whole_vertebra_network

    train_whole_vertebra_network(cases, output_directory, config)
    return _TrainingResult()


def _train_canal(method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig) -> _TrainingResult:
    from SpineLabelerLib.training.canal.train import train_canal_network

    calibration = train_canal_network(cases, directory, config)
    return _TrainingResult({"calibration": calibration.to_dict()})


def _train_axial_network(
    method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig
) -> _TrainingResult:
    from SpineLabelerLib.training.axial.train import train_axial_network

    train_axial_network(cases, directory, config)
    return _TrainingResult()


def _train_evd(method: str, cases: Sequence[Case], directory: Path, config: TrainingConfig) -> _TrainingResult:
    from SpineLabelerLib.training.axial.evd import train_evd

    train_evd(list(iter_axial_cases([complete_labels(case) for case in cases]))).save(directory / "evd.npz")
    return _TrainingResult()

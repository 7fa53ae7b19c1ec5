"""Label cases under the conditions of an evaluation run, and score each result."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path

from tqdm import tqdm

from SpineLabelerLib.datasets.body_masks import has_body_masks
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.detection.network.detector import NetworkDetector
from SpineLabelerLib.evaluation.acquisition_faults import ACQUISITION_FAULTS
from SpineLabelerLib.evaluation.perturbations import PERTURBATIONS, rotate_header
from SpineLabelerLib.evaluation.scoring import CaseScore, score_result
from SpineLabelerLib.evaluation.shape_scoring import score_shapes
from SpineLabelerLib.evaluation.simulated_pathology import HELD_OUT_PATHOLOGIES, SIMULATED_PATHOLOGIES
from SpineLabelerLib.geometry.orientations import ORIENTATIONS
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import has_onnxruntime
from SpineLabelerLib.pipeline import ALL_STAGES, Labeler, load_labeler
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.corrections import transform_spine
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.candidates import Stages
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.errors import InputError, PinError
from SpineLabelerLib.system.pools import map_in_processes

# Condition names are the keys of the report's rows.
BASELINE_CONDITION = "as given"
PINNED_CONDITION = "after one right pin"
WRONG_HEADER_CONDITION = "wrong header"
PATHOLOGY_CONDITION_PREFIX = "altered"
FAULT_CONDITION_PREFIX = "fault"
ABLATION_CONDITION_PREFIX = "without"

ABLATIONS = {
    **{
        f"{ABLATION_CONDITION_PREFIX} {stage.name}": replace(ALL_STAGES, **{stage.name: False})
        for stage in fields(Stages)
    },
    f"{ABLATION_CONDITION_PREFIX} any": Stages(**{stage.name: False for stage in fields(Stages)}),
}
MAX_IMAGE_COUNT = 5
"""The number of central slices of a stack that count in the thesis's image precision."""
LUMBAR_SLICE_FOLD_COUNT = 4
"""Single lumbar slices dominate a corpus, so only one fold of them gets pathology and graded perturbations."""


def load_held_out_labeler(model_directory: ModelDirectory, case: Case) -> Labeler:
    """Return a labeler with only the vertebra network whose training fold excluded the subject of `case`."""
    return _load_fold_labeler(
        model_directory, case.get_fold_index(model_directory.read_method_settings("network")["readers"])
    )


@cache
def _load_fold_labeler(model_directory: ModelDirectory, fold_index: int) -> Labeler:
    return replace(load_labeler(model_directory, "network"), detector=NetworkDetector(model_directory, [fold_index]))


@dataclass(frozen=True)
class EvaluationRun:
    """The options of one evaluation of level assignment. They correspond to those of `spinelabeler evaluate`."""

    detector: str | None = None
    model: Path | None = None
    ablation: bool = False
    stress: bool = False
    cross_validate: bool = False

    def run(self, cases: Sequence[Case], jobs: int | None = None) -> dict[str, list[CaseScore]]:
        """Score `cases` in `jobs` processes. Return the scores by condition, in the order of `cases`."""
        cases = [case for case in cases if case.can_be_scored]
        futures = tqdm(map_in_processes(self.score_conditions, cases, jobs), total=len(cases), unit="scan")
        scores_by_case = {case: future.result() for case, future in futures}
        scores_by_condition = defaultdict(list)
        for case in cases:
            for condition, case_score in scores_by_case[case].items():
                scores_by_condition[condition].append(case_score)
        return dict(scores_by_condition)

    def score_conditions(self, case: Case) -> dict[str, CaseScore]:
        """Return the score of `case` under each condition that applies to it."""
        assert case.scan
        volume = read_scan(case.scan)
        scores = self._score_volume(volume, case, ABLATIONS if self.ablation and case.has_landmark else {})
        baseline = scores[BASELINE_CONDITION]
        if has_body_masks(case) and has_onnxruntime() and not (self.ablation or self.stress):
            scores[BASELINE_CONDITION] = replace(
                baseline, body_scores=tuple(score_shapes(case, volume, baseline.spine))
            )
        if self.stress and baseline.has_levels:
            scores[PINNED_CONDITION] = _score_with_pin(baseline)
            scores[WRONG_HEADER_CONDITION] = _score_with_wrong_header(volume, case, self.load_labeler(case))
            for condition, perturbed_volume, perturbed_case in _iter_perturbed_cases(volume, case):
                scores[condition] = self._score_volume(perturbed_volume, perturbed_case, {})[BASELINE_CONDITION]
        return scores

    def load_labeler(self, case: Case) -> Labeler:
        """Return the labeler for `case`. In cross-validation, it was trained without the subject."""
        model_directory = ModelDirectory.open(self.model)
        if self.cross_validate:
            return load_held_out_labeler(model_directory, case)
        return load_labeler(model_directory, self.detector)

    def _score_volume(self, volume: Volume, case: Case, ablations: Mapping[str, Stages]) -> dict[str, CaseScore]:
        labeler = self.load_labeler(case)
        image_count = min(MAX_IMAGE_COUNT, volume.standardize_axes().voxels.shape[2])
        return {
            condition: score_result(case, labeler.label(volume, stages=stages), image_count)
            for condition, stages in {BASELINE_CONDITION: ALL_STAGES, **ablations}.items()
        }


def _iter_perturbed_cases(volume: Volume, case: Case) -> Iterator[tuple[str, Volume, Case]]:
    """Yield each applicable condition with its scan and labels.

    Only scans with a landmark get simulated pathology and *graded* perturbations, which have several magnitudes.
    """
    is_lumbar_slice = min(volume.voxels.shape) == 1 and "L5" in case.names
    is_eligible = case.has_landmark and (not is_lumbar_slice or case.get_fold_index(LUMBAR_SLICE_FOLD_COUNT) == 0)
    for name, (perturb, magnitudes) in PERTURBATIONS.items():
        is_graded = len(magnitudes) > 1
        if is_graded and not is_eligible:
            continue
        for magnitude in magnitudes:
            if perturbed := perturb(volume, case, magnitude):
                yield (f"{name}: {magnitude}" if is_graded else name), *perturbed
    for name, (perturb, magnitude) in ACQUISITION_FAULTS.items():
        if (is_eligible or volume.is_hounsfield) and (perturbed := perturb(volume, case, magnitude)):
            yield f"{FAULT_CONDITION_PREFIX}, {name}", *perturbed
    for name, simulate in (SIMULATED_PATHOLOGIES | HELD_OUT_PATHOLOGIES).items():
        if is_eligible and (perturbed := simulate(volume, case, 0)):
            yield f"{PATHOLOGY_CONDITION_PREFIX}, {name}", *perturbed


def _score_with_wrong_header(volume: Volume, case: Case, labeler: Labeler) -> CaseScore:
    """Label `volume` in one of the 23 wrong orientations, chosen by subject. Rotate the result back and score it."""
    rotation = ORIENTATIONS[1 + case.get_fold_index(len(ORIENTATIONS) - 1)]
    try:
        spine = labeler.label(rotate_header(volume, rotation))
    except InputError:  # A sagittal slice was rejected because its header declares it axial or coronal.
        spine = Spine(status=Status.NO_SPINE)
    return score_result(case, transform_spine(spine, lambda points: points @ rotation))


def _score_with_pin(baseline: CaseScore) -> CaseScore:
    """Score the result after pinning the middle label. Return `baseline` if that pin is rejected."""
    case, middle_index = baseline.case, len(baseline.case.names) // 2
    try:
        return score_result(case, baseline.spine.with_pins({str(case.names[middle_index]): case.ras[middle_index]}))
    except PinError:
        return baseline

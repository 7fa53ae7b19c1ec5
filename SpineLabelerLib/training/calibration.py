"""Calibrate a detector's evidence weights and confidence threshold on held-out subjects.

Each fit starts from a prior calibration. Any number of scans can make it more conservative, but only a large number
can make it less so.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import optimize, special
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.skipped_levels import interpolate_skipped_bodies
from SpineLabelerLib.detection.orientation import detect_with_orientation_check
from SpineLabelerLib.evaluation.perturbations import crop_landmarks
from SpineLabelerLib.evaluation.scoring import CaseScore, Proportion, score_result
from SpineLabelerLib.evaluation.simulated_pathology import SIMULATED_PATHOLOGIES
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.labeling.column_builder import compute_evidence_terms, select_bodies
from SpineLabelerLib.pipeline import ALL_STAGES, Labeler
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.spine.candidates import Calibration
from SpineLabelerLib.training.ground_truth import MAX_MATCH_DISTANCE, UNKNOWN_LEVEL, encode_levels

MAX_CONFIDENT_ERROR_RATE = 0.005
"""The fraction of subjects that may be confident and wrong, separately for unmodified and for altered scans."""
CANDIDATE_THRESHOLDS = (0.99, 0.993, 0.995, 0.998, 0.999, 0.9995, 0.9997, 0.9998, 0.9999)
MIN_SUBJECT_COUNT, MIN_MISNUMBERED_COUNT = 100, 10
"""Required before any weight may increase. Only errors reveal overconfidence: on easy scans, larger fits better."""
LUMBAR_CROP_INTERVAL = 4
"""One in this many lumbar scans, and every other kind of scan, is also evaluated with its landmarks cropped away."""
WEIGHT_BOUNDS = (0, 3)
MIN_PRIOR_WIDTH = 0.1
"""Allows a weight to move from a prior of zero."""
MAX_OUT_OF_RANGE_BODY_COUNT = 1
"""The number of detected bodies that a numbering may put above C1 or below S2."""

LabelerFactory = Callable[[Case], Labeler]
"""Returns a labeler that was not trained on the case's subject."""
HeldOutScores = Mapping[str, Sequence[CaseScore]]
"""The scores of the "ordinary" scans, and of their "altered" copies."""


@dataclass(frozen=True, eq=False)
class CalibrationExample:
    """The possible numberings of one detected vertebral column."""

    subject: str
    evidence: Array
    """(weights, numberings): the log odds that each kind of evidence gives to each numbering."""
    correct_index: int

    def compute_loss(self, weights: Array) -> float:
        """Return the negative log probability of the correct numbering."""
        log_odds = weights @ self.evidence
        return float(special.logsumexp(log_odds) - log_odds[self.correct_index])


def calibrate_detector(
    cases: Sequence[Case], get_labeler: LabelerFactory, prior: Calibration
) -> tuple[Calibration, HeldOutScores]:
    """Fit the weights and then the threshold for `confident`. Return the calibration and the scores that it gives."""
    weights = fit_weights(list(_iter_examples(cases, get_labeler)), np.array(prior.weights))
    level, landmark, shape, upper = weights.round(3).tolist()
    weighted = replace(
        prior, level_weight=level, landmark_weight=landmark, geometry_weight=shape, upper_sacrum_weight=upper
    )
    held_out_scores = score_held_out_cases(cases, lambda case: replace(get_labeler(case), calibration=weighted))
    threshold = fit_threshold(held_out_scores, prior.min_sacral_confidence)
    final_scores = {
        group: [_apply_threshold(case_score, threshold) for case_score in scores]
        for group, scores in held_out_scores.items()
    }
    return replace(weighted, min_sacral_confidence=threshold), final_scores


def score_held_out_cases(cases: Sequence[Case], get_labeler: LabelerFactory) -> HeldOutScores:
    """Score each case unmodified and with one simulated pathology, cycling through the kinds of pathology."""
    simulations = list(SIMULATED_PATHOLOGIES.values())
    ordinary_scores, altered_scores = [], []
    for index, (volume, case) in enumerate(_iter_scans(cases, "scoring held-out scans")):
        labeler = get_labeler(case)
        ordinary_scores.append(score_result(case, labeler.label(volume)))
        if altered := simulations[index % len(simulations)](volume, case, 0):
            altered_volume, altered_case = altered
            altered_scores.append(score_result(altered_case, labeler.label(altered_volume)))
    return {"ordinary": ordinary_scores, "altered": altered_scores}


def fit_weights(examples: Sequence[CalibrationExample], prior_weights: Array) -> Array:
    """Return the maximum a posteriori weights under a Gaussian prior around `prior_weights`.

    With too few subjects or errors, only a common factor from 0 to 1 is fitted.
    """

    def compute_cost(weights: Array) -> float:
        deviations = (weights - prior_weights) / np.maximum(prior_weights, MIN_PRIOR_WIDTH)
        return sum(example.compute_loss(weights) for example in examples) + float(deviations @ deviations)

    subjects = {example.subject for example in examples}
    misnumbered_subjects = {
        example.subject for example in examples if (prior_weights @ example.evidence).argmax() != example.correct_index
    }
    if len(subjects) >= MIN_SUBJECT_COUNT and len(misnumbered_subjects) >= MIN_MISNUMBERED_COUNT:
        return np.asarray(optimize.minimize(compute_cost, prior_weights, bounds=[WEIGHT_BOUNDS] * len(prior_weights)).x)
    factor = optimize.minimize(lambda factor: compute_cost(factor * prior_weights), [1.0], bounds=[(0, 1)]).x
    return np.asarray(factor * prior_weights)


def fit_threshold(held_out_scores: HeldOutScores, prior_threshold: float) -> float:
    """Return the lowest threshold that keeps every group's confident errors within `MAX_CONFIDENT_ERROR_RATE`.

    A threshold below `prior_threshold` must do so at the upper limit of the 95% confidence interval, which requires
    about 770 subjects with no error. If no threshold meets the rate, it rises only as far as still removes an error.
    """
    thresholds = sorted({*CANDIDATE_THRESHOLDS, prior_threshold})

    def find_lowest_threshold(scores: Sequence[CaseScore]) -> float:
        lenient_scores = [_apply_threshold(case_score, thresholds[0]) for case_score in scores]
        confident_scores = [case_score for case_score in lenient_scores if case_score.is_confident]
        errors = [case_score for case_score in confident_scores if case_score.is_confident_error]
        subject_count = len({case_score.case.subject for case_score in confident_scores})
        error_counts = {
            threshold: len(
                {error.case.subject for error in errors if _apply_threshold(error, threshold).is_confident_error}
            )
            for threshold in thresholds
        }

        def is_sufficient(threshold: float) -> bool:
            error_count = error_counts[threshold]
            if threshold < prior_threshold:
                return (
                    subject_count > 0 and Proportion(error_count, subject_count).interval[1] <= MAX_CONFIDENT_ERROR_RATE
                )
            return error_count <= max(MAX_CONFIDENT_ERROR_RATE * subject_count, error_counts[thresholds[-1]])

        return next(filter(is_sufficient, thresholds))

    return max(map(find_lowest_threshold, held_out_scores.values()))


def _apply_threshold(case_score: CaseScore, threshold: float) -> CaseScore:
    """Return `case_score` with the status that `threshold` gives. The levels do not depend on it."""
    return replace(case_score, spine=assign_levels(replace(case_score.spine.column, min_sacral_confidence=threshold)))


def _iter_scans(cases: Sequence[Case], description: str) -> Iterator[tuple[Volume, Case]]:
    """Read the scans one at a time, because a cohort of CT volumes does not fit in memory."""
    for case in tqdm(cases, description, mininterval=5):
        assert case.scan
        yield read_scan(case.scan), case


def _iter_examples(cases: Sequence[Case], get_labeler: LabelerFactory) -> Iterator[CalibrationExample]:
    """Yield an example for each case, and for some a second one with the landmarks cropped away."""
    for index, (volume, case) in enumerate(_iter_scans(cases, "fitting evidence weights")):
        should_crop = index % LUMBAR_CROP_INTERVAL == 0 or "L5" not in case.names
        cropped = crop_landmarks(volume, case) if should_crop else None
        for variant_volume, variant_case in [(volume, case), *([cropped] if cropped else [])]:
            if example := _build_example(variant_volume, variant_case, get_labeler(case)):
                yield example


def _build_example(volume: Volume, case: Case, labeler: Labeler) -> CalibrationExample | None:
    """Return the example for the detected column, or None unless the labels imply exactly one numbering of it."""
    detection = detect_with_orientation_check(volume, labeler.detector)
    detected_bodies, _ = select_bodies(detection.detections.bodies, labeler.spine_model, ALL_STAGES)
    names, ras, _ = interpolate_skipped_bodies(case)
    levels = encode_levels(names)
    body_count = len(detected_bodies)
    if body_count < 2 or (levels == UNKNOWN_LEVEL).all():
        return None
    labeled_centers = detection.frame.from_ras(ras)
    distances = np.linalg.norm(labeled_centers[:, None, :2] - detected_bodies.centers[:, :2], axis=-1)
    is_matched = (distances.min(1) < MAX_MATCH_DISTANCE * compute_level_heights(labeled_centers)) & (
        levels != UNKNOWN_LEVEL
    )
    implied_first_levels = np.unique((levels - distances.argmin(1))[is_matched])
    if len(implied_first_levels) != 1:
        return None
    # A numbering is identified by the level of the first body. `body_levels` is (numberings, bodies).
    first_levels = np.arange(-body_count, len(LEVELS))
    body_levels = first_levels[:, None] + np.arange(body_count)
    classes = body_levels.clip(0, len(LEVELS) - 1)
    evidence = compute_evidence_terms(detected_bodies, labeler.spine_model)[:, np.arange(body_count), classes].sum(-1)
    is_possible = (body_levels != classes).sum(1) <= MAX_OUT_OF_RANGE_BODY_COUNT
    is_correct = first_levels[is_possible] == implied_first_levels[0]
    if not is_correct.any():
        return None
    return CalibrationExample(case.subject, evidence[:, is_possible], int(is_correct.argmax()))

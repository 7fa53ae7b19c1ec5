"""Generate each case's pseudo-labels with a network that was not trained on its subject."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from scipy import special
from scipy.spatial.distance import cdist
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.evaluation.evaluation_run import load_held_out_labeler
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, LEVELS, S1
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.pools import map_in_processes
from SpineLabelerLib.training.ground_truth import MAX_MATCH_DISTANCE
from SpineLabelerLib.training.pseudo_labels import PseudoLabels

MIN_DETECTION_SCORE = 0.42
"""Above the detector's own threshold, because a false positive would become a training target."""
MIN_SPACING_RATIO, MAX_SPACING_RATIO = 0.68, 1.33
"""Of consecutive body spacings. A ratio outside these limits indicates a missed or duplicated body."""
JUNCTION_BODY_COUNT = 5
"""L2 to S1: the bodies whose evidence determines where the sacrum begins."""
MIN_UNAMBIGUOUS_PROBABILITY = 0.99
"""A junction with a lower held-out probability is marked as ambiguous."""
SUPERIOR, INFERIOR = -1, 1


def generate_pseudo_labels(
    cases: Sequence[Case], model_path: Path | None, job_count: int | None
) -> dict[Case, PseudoLabels]:
    """Return the pseudo-labels of the spine scans among `cases` whose labels are incomplete or ambiguous."""
    spine_cases = [case for case in cases if case.scan and not (case.body_box or case.has_no_spine)]
    futures = map_in_processes(partial(_predict_pseudo_labels, model_path), spine_cases, job_count)
    labels_by_case = {case: future.result() for case, future in tqdm(futures, total=len(spine_cases), unit="scan")}
    return {case: labels for case, labels in labels_by_case.items() if labels.points or labels.runner_up_shift}


def _predict_pseudo_labels(model_path: Path | None, case: Case) -> PseudoLabels:
    assert case.scan
    return derive_pseudo_labels(
        case, load_held_out_labeler(ModelDirectory.open(model_path), case).label(read_scan(case.scan))
    )


def derive_pseudo_labels(case: Case, spine: Spine) -> PseudoLabels:
    """Extend the labels of `case` through the reliable bodies of `spine`, and replace centers that were derived.

    A case with no labels receives all vertebrae of `spine`, if its status is confident.
    """
    vertebral_column = spine.column
    if not case.names and spine.status == Status.CONFIDENT:
        return PseudoLabels(tuple((vertebra.name, np.array(vertebra.ras)) for vertebra in spine.vertebrae))
    if len(vertebral_column) < 2 or len(case.names) < 2:
        return PseudoLabels()
    distances = cdist(case.ras, vertebral_column.ras)
    nearest_indices, heights_mm = distances.argmin(axis=1), compute_level_heights(case.ras)
    is_matched = distances.min(axis=1) < MAX_MATCH_DISTANCE * heights_mm
    points: list[tuple[str | None, Array]] = []
    if case.provenance == LabelProvenance.DERIVED:
        points += [
            (case.names[index], vertebral_column.ras[nearest_indices[index]])
            for index in np.flatnonzero(is_matched)
            if case.names[index]
        ]
    for end_index, direction in ((0, SUPERIOR), (-1, INFERIOR)):
        if is_matched[end_index]:
            centers = _iter_reliable_centers(
                vertebral_column, nearest_indices[end_index], direction, heights_mm[end_index]
            )
            names = _list_following_levels(case.names[end_index], direction, len(vertebral_column))
            points += zip(names, centers, strict=False)
    ends_at_l5 = case.names[-1] == "L5"
    shift = _find_runner_up_shift(vertebral_column, int(nearest_indices[-1])) if ends_at_l5 else 0
    return PseudoLabels(tuple(points), shift)


def _iter_reliable_centers(
    vertebral_column: Column, start_index: int, direction: int, spacing_mm: float
) -> Iterator[Array]:
    """Yield the RAS centers after `start_index`, until a body is truncated, scores low or is irregularly spaced."""
    ras = vertebral_column.ras
    for index in range(start_index + direction, len(vertebral_column) if direction == INFERIOR else -1, direction):
        previous_spacing_mm, spacing_mm = spacing_mm, float(np.linalg.norm(ras[index] - ras[index - direction]))
        is_regular = MIN_SPACING_RATIO < spacing_mm / previous_spacing_mm < MAX_SPACING_RATIO
        if not (
            vertebral_column.is_complete[index] and vertebral_column.scores[index] > MIN_DETECTION_SCORE and is_regular
        ):
            return
        yield ras[index]


def _list_following_levels(name: str | None, direction: int, unnamed_count: int) -> Sequence[str | None]:
    """Return the level names after `name` in `direction`, nearest first; `unnamed_count` Nones if `name` is None."""
    if name is None:
        return [None] * unnamed_count
    level = LEVEL_INDEX[{"T13": "T12", "L6": "L5"}.get(name, name)]
    if direction == INFERIOR:
        return LEVELS[level + 1 :]
    return LEVELS[: level if name in LEVELS else level + 1][::-1]


def _find_runner_up_shift(vertebral_column: Column, l5_index: int) -> int:
    """Return the shift of the best alternative numbering, or 0 if the labeled numbering is unambiguous."""
    s1_index = l5_index + 1
    if s1_index >= len(vertebral_column):
        return 0
    body_indices = np.arange(s1_index + 1)[-JUNCTION_BODY_COUNT:]
    levels = S1 - (s1_index - body_indices)
    labeled_evidence, superior_evidence, inferior_evidence = (
        vertebral_column.evidence[body_indices, levels + shift].sum() for shift in (0, SUPERIOR, INFERIOR)
    )
    if labeled_evidence - max(superior_evidence, inferior_evidence) >= special.logit(MIN_UNAMBIGUOUS_PROBABILITY):
        return 0
    return SUPERIOR if superior_evidence > inferior_evidence else INFERIOR

"""Train the EVD method: its search mask, weights and example descriptors, and the parameters λ and η."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image, ImageDraw
from scipy.spatial import ConvexHull
from tqdm import tqdm

from SpineLabelerLib.axial.evd import SLICE_SIDE_PIXELS, EvdModel, EvdOptions, compute_descriptors, preprocess_slice
from SpineLabelerLib.datasets.axial_cases import AxialCase
from SpineLabelerLib.evaluation.axial_scoring import compute_vertebra_box, score_axial
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.system.constants import DESCRIPTORS

NEIGHBORHOOD_SIZES, CANDIDATE_COUNTS = (5, 10, 20), (1, 3, 10)
"""The grid search's values of λ and η."""
INITIAL_PARAMETERS = (10, 10)
MIN_FIELD_OF_VIEW_MM = 200.0
"""Smaller slices are crops, in which the spine's position is not representative."""
MAX_TUNING_SLICE_COUNT = 200
MAX_ERROR_MM = 25
"""The grid search clips errors to this distance, beyond which the box misses the vertebra."""
CANDIDATES_PER_SLICE, MIN_CANDIDATE_SPACING_MM = 20, 9.0
MAX_EXAMPLE_DISTANCE_MM = 35.0
"""Candidates within this distance of the box's center become examples."""
MAX_EXAMPLES_PER_VOLUME_SLICE = 5
"""The slices of a volume are numerous and similar, so each contributes fewer examples than a single-slice scan."""


def train_evd(slice_cases: Sequence[AxialCase]) -> EvdModel:
    full_cases, cropped_cases = list[AxialCase](), list[AxialCase]()
    for axial_case in slice_cases:
        if axial_case.center is not None:
            is_full = (axial_case.scan.spacing * axial_case.scan.pixels.shape).min() >= MIN_FIELD_OF_VIEW_MM
            (full_cases if is_full else cropped_cases).append(
                replace(axial_case, scan=preprocess_slice(axial_case.scan))
            )
    model, example_subjects = _add_examples(_fit_search_mask(full_cases or cropped_cases), full_cases + cropped_cases)
    return replace(
        model, tuned_parameters=np.array(_search_parameters(model, example_subjects, full_cases or cropped_cases))
    )


def _search_parameters(model: EvdModel, example_subjects: Array, slice_cases: Sequence[AxialCase]) -> tuple[int, int]:
    """Return the λ and η with the lowest leave-one-subject-out error on the preprocessed `slice_cases`."""
    errors_mm = {parameters: list[float]() for parameters in product(NEIGHBORHOOD_SIZES, CANDIDATE_COUNTS)}
    tuning_cases = slice_cases[:: len(slice_cases) // MAX_TUNING_SLICE_COUNT + 1]
    for axial_case in tqdm(tuning_cases, "choosing λ and η", mininterval=5):
        is_included = example_subjects != axial_case.case.subject
        if not is_included.any():  # The only subject cannot be held out.
            is_included[:] = True
        examples = {DESCRIPTORS[0]: model.examples[DESCRIPTORS[0]][is_included]}
        held_out_model = replace(model, examples=examples, annotations=model.annotations[is_included])
        for (neighborhood_size, candidate_count), errors in errors_mm.items():
            options = EvdOptions(min_candidate_distance=neighborhood_size, candidate_count=candidate_count)
            detection = held_out_model.detect_preprocessed(axial_case.scan, options)
            errors.append(min(score_axial(axial_case, detection).box_error_mm, MAX_ERROR_MM))
    return min(errors_mm, key=lambda parameters: np.mean(errors_mm[parameters]))


def _compute_box_pixels(axial_case: AxialCase) -> Array:
    """Return the target box as ((top, left), (bottom, right))."""
    assert axial_case.center is not None
    return compute_vertebra_box(axial_case, axial_case.center) / axial_case.scan.spacing


def _fit_search_mask(slice_cases: Sequence[AxialCase]) -> EvdModel:
    """Return a model without examples. Its mask is the boxes' convex hull, weighted by their overlap (equation 5)."""
    boxes = (
        np.rint([_compute_box_pixels(axial_case) for axial_case in slice_cases])
        .astype(int)
        .clip(0, SLICE_SIDE_PIXELS - 1)
    )
    overlap_counts = np.zeros((SLICE_SIDE_PIXELS, SLICE_SIDE_PIXELS))
    corners_xy = []
    for (top, left), (bottom, right) in boxes:
        overlap_counts[top:bottom, left:right] += 1
        corners_xy += [(left, top), (right, top), (left, bottom), (right, bottom)]
    hull = np.array(corners_xy)[ConvexHull(corners_xy).vertices]
    mask = Image.new("1", (SLICE_SIDE_PIXELS, SLICE_SIDE_PIXELS))
    ImageDraw.Draw(mask).polygon(hull.ravel().tolist(), 1)
    weights = np.asarray(mask) * np.maximum(1, np.log(np.maximum(overlap_counts, 1)))
    box_mm = 2 * np.mean([axial_case.size_mm for axial_case in slice_cases], 0)[::-1]
    return EvdModel(weights.astype(np.float32), box_mm, np.array(INITIAL_PARAMETERS), np.zeros((0, 3)))


def _add_examples(model: EvdModel, slice_cases: Sequence[AxialCase]) -> tuple[EvdModel, Array]:
    """Return `model` with the candidates on a vertebra as its examples, and the subject of each example."""
    descriptors: dict[str, list[Array]] = {name: [] for name in DESCRIPTORS}
    annotations, subjects = [], list[str]()
    for axial_case in slice_cases:
        spacing_pixels = MIN_CANDIDATE_SPACING_MM / axial_case.scan.spacing[0]
        options = EvdOptions(min_candidate_distance=spacing_pixels, candidate_count=CANDIDATES_PER_SLICE)
        centers = model.find_candidates(axial_case.scan.pixels, options)
        offsets_mm = (_compute_box_pixels(axial_case).mean(axis=0) - centers) * axial_case.scan.spacing
        indices = np.flatnonzero(np.hypot(*offsets_mm.T) < MAX_EXAMPLE_DISTANCE_MM)
        if axial_case.from_volume:
            indices = indices[:MAX_EXAMPLES_PER_VOLUME_SLICE]
        if indices.size:
            for name, values in descriptors.items():
                values.append(compute_descriptors(axial_case.scan, centers[indices], model.box_mm, name))
            annotations.append(np.column_stack([offsets_mm[indices], np.full(len(indices), axial_case.size_mm[1])]))
            subjects += [axial_case.case.subject] * len(indices)
    examples = {name: np.vstack(values) for name, values in descriptors.items()}
    return replace(model, annotations=np.vstack(annotations).astype(np.float32), examples=examples), np.array(subjects)

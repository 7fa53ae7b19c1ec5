"""Train a deformable part model as a latent SVM (thesis 3.4.4). The component and the part positions are latent.

`coarse` and `fine` are the windows' HOG cells, (windows, channels, rows, columns), at the root's resolution and at
twice that. `is_positive` is (windows,).
"""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.cluster import KMeans
from sklearn.svm import LinearSVC

from SpineLabelerLib.detection.sliding_window.dpm import DEFORMATION_FEATURES, MAX_PART_DISPLACEMENT_CELLS, PartModel
from SpineLabelerLib.geometry.arrays import Array

COMPONENT_COUNT, PART_COUNT, ITERATION_COUNT = 3, 6, 2
SVM_C = 0.03
"""The regularization is strong, because a window has more features than there are distinct training bodies."""
DEFORMATION_SCALE = 0.1
"""Scales displacements to the magnitude of HOG features, so that one regularization suits both."""
MIN_QUADRATIC_COST = 0.004
MIN_DEFORMATION_COSTS = (-1, -1, MIN_QUADRATIC_COST, MIN_QUADRATIC_COST)
"""Linear, then quadratic. A part may prefer either direction, but a large displacement always has a positive cost."""
COMPONENT_SCORE_MARGIN = 0.15
"""A positive is assigned to each component whose score is within this margin of the best."""
MIN_HARD_NEGATIVE_SCORE = -1.25
"""A negative is assigned to each component that scores it above this, slightly outside the SVM's margin at -1."""
MIN_EXAMPLES_PER_CLASS = 5
"""Required to refit a component."""
PART_CELLS, LARGE_PART_CELLS, MIN_LARGE_WINDOW_CELLS = 5, 7, 12
"""A part's side in fine cells. The landmark windows are larger than a body's, and have larger parts."""
INITIAL_PART_NORM = 0.1
"""Small, so that the root filter dominates until the parts have been fitted."""
SVM_TOLERANCE, MAX_SVM_ITERATIONS = 0.05, 200
"""An approximate optimum is sufficient, because the examples change in the next round."""


def train_rigid_model(coarse: Array, is_positive: Array) -> PartModel:
    """Return a model with only the rigid filter that scans the pyramid, and no components."""
    weights, bias = _fit_svm(coarse.reshape(len(coarse), -1), is_positive)
    empty = np.zeros(0, np.float32)
    return PartModel(weights.reshape(coarse.shape[1:]), np.array(bias), empty, empty, empty, empty, empty)


def train_part_model(coarse: Array, fine: Array, is_positive: Array, previous_model: PartModel, seed: int) -> PartModel:
    """Alternate between latent value inference and SVM fitting, starting from `previous_model` if it has parts."""
    rigid_model = train_rigid_model(coarse, is_positive)
    has_parts = previous_model.part_filters.size > 0
    model = previous_model if has_parts else _initialize_parts(rigid_model, coarse, fine, is_positive, seed)
    model = replace(model, rigid_filter=rigid_model.rigid_filter, rigid_bias=rigid_model.rigid_bias)
    for _ in range(ITERATION_COUNT):
        scores, displacements = model.score_windows(coarse, fine)
        for component in range(COMPONENT_COUNT):
            is_near_best = scores[:, component] >= scores.max(axis=1) - COMPONENT_SCORE_MARGIN
            indices = np.flatnonzero(
                np.where(is_positive, is_near_best, scores[:, component] > MIN_HARD_NEGATIVE_SCORE)
            )
            labels = is_positive[indices]
            if min(labels.sum(), (~labels).sum()) >= MIN_EXAMPLES_PER_CLASS:
                _refit_component(
                    model, component, coarse[indices], fine[indices], displacements[indices, component], labels
                )
    return model


def _refit_component(
    model: PartModel, component: int, coarse: Array, fine: Array, displacements: Array, is_positive: Array
) -> None:
    """Fit the root, parts and deformation costs of `component` in place. `displacements` is (windows, parts)."""
    window_count = len(coarse)
    rows, columns = np.divmod(displacements, 2 * MAX_PART_DISPLACEMENT_CELLS + 1)
    part_features = [
        model.get_part_views(fine, component, part)[np.arange(window_count), :, rows[:, part], columns[:, part]]
        for part in range(PART_COUNT)
    ]
    blocks = [coarse, np.stack(part_features, 1), -DEFORMATION_SCALE * DEFORMATION_FEATURES[displacements]]
    features = np.hstack([block.reshape(window_count, -1) for block in blocks])
    weights, model.biases[component] = _fit_svm(features, is_positive)
    root, parts, costs = np.split(weights, np.cumsum([block[0].size for block in blocks[:2]]))
    model.root_filters[component] = root.reshape(coarse.shape[1:])
    model.part_filters[component] = parts.reshape(model.part_filters.shape[1:])
    model.deformation_costs[component] = np.maximum(
        DEFORMATION_SCALE * costs.reshape(PART_COUNT, -1), MIN_DEFORMATION_COSTS
    )


def _initialize_parts(rigid_model: PartModel, coarse: Array, fine: Array, is_positive: Array, seed: int) -> PartModel:
    """Cluster the positives by appearance into components, with parts where each root filter has the most energy."""
    features = coarse.reshape(len(coarse), -1)
    clusters = KMeans(COMPONENT_COUNT, n_init=1, random_state=seed).fit(features[is_positive]).predict(features)
    size = PART_CELLS if min(coarse.shape[2:]) < MIN_LARGE_WINDOW_CELLS else LARGE_PART_CELLS
    roots, parts, part_positions, biases = [], [], [], []
    for component in range(COMPONENT_COUNT):
        is_included = ~is_positive | (clusters == component)
        weights, bias = _fit_svm(features[is_included], is_positive[is_included])
        root = weights.reshape(coarse.shape[1:])
        energy = np.square(np.maximum(root, 0)).sum(axis=0)
        # Upsample to the fine grid, and remove the border that a part needs for its displacements.
        energy = energy.repeat(2, axis=0).repeat(2, axis=1)[
            MAX_PART_DISPLACEMENT_CELLS:-MAX_PART_DISPLACEMENT_CELLS,
            MAX_PART_DISPLACEMENT_CELLS:-MAX_PART_DISPLACEMENT_CELLS,
        ]
        mean_difference = fine[is_positive & is_included].mean(0) - fine[~is_positive].mean(0)
        for _ in range(PART_COUNT):
            energy_sums = sliding_window_view(energy, (size, size)).sum((2, 3))
            row, column = divmod(int(energy_sums.argmax()), energy_sums.shape[1])
            energy[row : row + size, column : column + size] = 0
            part = mean_difference[:, row + MAX_PART_DISPLACEMENT_CELLS :, column + MAX_PART_DISPLACEMENT_CELLS :][
                :, :size, :size
            ]
            parts.append(INITIAL_PART_NORM * (part - part.mean()) / np.linalg.norm(part))
            part_positions.append((row + MAX_PART_DISPLACEMENT_CELLS, column + MAX_PART_DISPLACEMENT_CELLS))
        roots.append(root)
        biases.append(bias)
    initial_costs = np.array([0, 0, MIN_QUADRATIC_COST, MIN_QUADRATIC_COST], np.float32)
    return replace(
        rigid_model,
        root_filters=np.array(roots),
        part_filters=np.reshape(parts, (COMPONENT_COUNT, PART_COUNT, -1, size, size)),
        part_positions=np.reshape(part_positions, (COMPONENT_COUNT, PART_COUNT, 2)),
        deformation_costs=np.tile(initial_costs, (COMPONENT_COUNT, PART_COUNT, 1)),
        biases=np.array(biases, np.float32),
    )


def _fit_svm(features: Array, is_positive: Array) -> tuple[Array, float]:
    """Return the weights and bias of a linear SVM on (windows, features) `features`."""
    mean = features.mean(0)
    svm = LinearSVC(C=SVM_C, loss="hinge", tol=SVM_TOLERANCE, max_iter=MAX_SVM_ITERATIONS, random_state=0)
    svm.fit(features - mean, is_positive)
    weights = svm.coef_[0].astype(np.float32)
    return weights, float(svm.intercept_[0] - weights @ mean)

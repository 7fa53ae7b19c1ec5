"""Fit the statistical spine model to labeled body centers."""

from collections.abc import Sequence

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.labeling.spine_model import SpineModel
from SpineLabelerLib.spine.candidates import Candidates
from SpineLabelerLib.training.ground_truth import CANONICAL_FRAME, build_ground_truth


def fit_spine_model(cases: Sequence[Case]) -> SpineModel:
    """Return the model of all `cases` with two or more labeled bodies, including those that have no image."""
    ground_truths = [build_ground_truth(case, CANONICAL_FRAME) for case in cases if len(case.names) > 1]
    return SpineModel.fit(
        (Candidates.create_inferred(labels.bodies, labels.level_heights, labels.sagittal_angles), labels.levels)
        for labels in ground_truths
    )

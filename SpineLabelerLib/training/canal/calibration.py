"""Fit the linear maps from the canal network's scores to grades, on subjects whose grades it was not trained on."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.network import CONTOUR_SCORES, GradeCalibration
from SpineLabelerLib.geometry.arrays import EPSILON, Array

INVERSE_REGULARIZATION = 10.0
"""Weak. It keeps the fit finite if the scores separate the classes."""


def fit_grade_calibration(scores: Array, targets: Array) -> GradeCalibration:
    """Fit the calibration to (discs, `SCORE_COUNT`) `scores` and `targets`, which are NaN where unlabeled.

    The Pfirrmann map matches the mean and standard deviation of the grades, because a regression avoids grades 1 and 5.
    Herniations are too few to fit a slope, so it is shared with the threshold between normal and bulging discs.
    """
    has_grade = np.isfinite(targets[:, io.PFIRRMANN])
    predicted, grades = scores[has_grade, io.PFIRRMANN], targets[has_grade, io.PFIRRMANN] + io.MIDDLE_PFIRRMANN_GRADE
    pfirrmann_slope = grades.std() / max(predicted.std(), EPSILON)

    is_abnormal = np.maximum(targets[:, io.BULGE], targets[:, io.HERNIATION])
    labels = np.concatenate([targets[:, io.HERNIATION], is_abnormal])
    features = np.column_stack([np.tile(scores[:, CONTOUR_SCORES].mean(1), 2), np.repeat([0, 1], len(scores))])
    has_label = np.isfinite(labels)
    regression = LogisticRegression(C=INVERSE_REGULARIZATION).fit(features[has_label], labels[has_label])
    pfirrmann_intercept = grades.mean() - pfirrmann_slope * predicted.mean()
    values = pfirrmann_slope, pfirrmann_intercept, regression.coef_[0, 0], regression.intercept_[0]
    return GradeCalibration(*(round(float(value), 4) for value in values))

"""Confidence intervals for statistics whose observations are correlated within a subject."""

from collections.abc import Callable

import numpy as np

from SpineLabelerLib.geometry.arrays import Array

BOOTSTRAP_SAMPLE_COUNT = 500


def compute_bootstrap_interval(subjects: Array, compute_statistic: Callable[[Array], float]) -> list[float]:
    """Return the 95% interval of a statistic, by resampling subjects.

    Args:
        subjects: (observations,) the subject of each observation.
        compute_statistic: Takes the indices of a sample's observations. It returns NaN where it is undefined.
    """
    rng = np.random.default_rng(0)
    clusters = [np.flatnonzero(subjects == subject) for subject in np.unique(subjects)]
    statistics = [
        compute_statistic(np.concatenate([clusters[index] for index in cluster_indices]))
        for cluster_indices in rng.integers(len(clusters), size=(BOOTSTRAP_SAMPLE_COUNT, len(clusters)))
    ]
    return np.nanpercentile(statistics, [2.5, 97.5]).tolist()

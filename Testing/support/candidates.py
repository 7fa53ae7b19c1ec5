"""Synthetic detections, and a spine model that is the same at every level."""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.labeling.spine_model import SpineModel
from SpineLabelerLib.spine.candidates import Candidates

LEVEL_HEIGHT_MM = 30.0


def make_candidates(positions, scores=0.8, posterior_mm=0.0, slice_index=0):
    """Return upright candidates at `positions` along the inferior axis, in level heights."""
    count = len(positions)
    centers = np.column_stack([LEVEL_HEIGHT_MM * np.array(positions), np.full(count, posterior_mm), np.zeros(count)])
    candidates = Candidates.create_inferred(centers, np.full(count, LEVEL_HEIGHT_MM), np.zeros(count))
    return replace(candidates, scores=np.full(count, scores, float), slice_indices=np.full(count, slice_index))


def make_uniform_model():
    return SpineModel.fit([(make_candidates(range(26)), np.arange(26))])

import numpy as np
import pytest

from SpineLabelerLib.detection.sliding_window.candidates import build_candidates
from SpineLabelerLib.detection.sliding_window.pyramid import ATLANTOAXIAL_WINDOW, SACRUM_WINDOW, VERTEBRA_WINDOW
from SpineLabelerLib.geometry.sagittal import SagittalStack
from SpineLabelerLib.spine.anatomy import LEVELS


def test_landmark_replaces_vertebra_detection_and_c1_is_inferred():
    planar_stack = SagittalStack(np.zeros((99, 99, 1)), None, np.zeros(2), 2.0, np.zeros((99, 1)), False)
    peaks = {
        VERTEBRA_WINDOW: (np.array([[31, 20, 10, 0], [40, 20, 10, 0.0]]), np.log([9, 4])),
        SACRUM_WINDOW: (np.array([[80, 20, 10, 0.0]]), np.log([0.01])),
        ATLANTOAXIAL_WINDOW: (np.array([[30, 20, 10, 0.0]]), np.log([3])),
    }
    c2, vertebra, c1 = (bodies := build_candidates(peaks, planar_stack, 0)).centers.tolist()
    assert (c1, c2, vertebra) == ([40, 40, 0], [60, 40, 0], [80, 40, 0])
    assert bodies.scores == pytest.approx([0.75, 0.8, 0.75])
    assert bodies.level_probabilities.sum(1) == pytest.approx(1)
    assert [LEVELS[level] for level in bodies.level_probabilities[[0, 2]].argmax(1)] == ["C2", "C1"]

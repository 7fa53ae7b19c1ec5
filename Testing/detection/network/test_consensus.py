"""Three inference passes over six bodies that are 30 mm apart. The last body is S1."""

from dataclasses import replace

import numpy as np
import pytest

from SpineLabelerLib.detection.network.consensus import has_consensus
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS
from SpineLabelerLib.spine.candidates import Candidates

INFERIOR_MM = (0, 30, 60, 90, 120, 150)


def make_pass(inferior_mm=INFERIOR_MM, score=0.8, s1_probabilities=None):
    centers = np.outer(inferior_mm, [1.0, 0, 0])
    landmarks = np.zeros((len(inferior_mm), len(LANDMARK_LEVELS)))
    landmarks[:, LANDMARK_LEVELS.index("S1")] = [
        (s1_probabilities or {150: 0.95}).get(position_mm, 0) for position_mm in inferior_mm
    ]
    bodies = Candidates.create_inferred(centers, np.full(len(inferior_mm), 30.0), np.zeros(len(inferior_mm)))
    return replace(bodies, scores=np.full(len(inferior_mm), score), landmark_probabilities=landmarks)


@pytest.mark.parametrize("third_pass", [make_pass(), make_pass((-30, *INFERIOR_MM)), make_pass((*INFERIOR_MM, 175))])
def test_differences_just_beyond_ends_keep_consensus(third_pass):
    assert has_consensus(Candidates.concatenate([make_pass(), make_pass(), third_pass]), 3)


@pytest.mark.parametrize(
    "third_pass",
    [
        make_pass((0, 30, 90, 120, 150)),
        make_pass((0, 30, 45, 60, 90, 120, 150)),
        make_pass((0, 30, 70, 90, 120, 150)),
        make_pass((-60, -30, *INFERIOR_MM)),
        make_pass(score=0.4),
        make_pass(s1_probabilities={150: 0.6}),
        make_pass(s1_probabilities={150: 0.95, 120: 0.3}),
    ],
    ids=["one missed", "one extra", "one displaced", "two extra", "low score", "weak S1", "second S1"],
)
def test_other_differences_break_consensus(third_pass):
    assert not has_consensus(Candidates.concatenate([make_pass(), make_pass(), third_pass]), 3)


def test_consensus_requires_landmark():
    assert not has_consensus(Candidates.concatenate([make_pass(s1_probabilities={0: 0})] * 3), 3)

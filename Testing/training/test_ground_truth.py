import numpy as np
import pytest

from SpineLabelerLib import InputError
from SpineLabelerLib.datasets.cases import Case, validate_cases
from SpineLabelerLib.spine.anatomy import LEVELS
from SpineLabelerLib.training.ground_truth import CANONICAL_FRAME, ESTIMATED_LABEL_WEIGHT, build_ground_truth


def build_case(labels):
    """Return a straight spine with a body every 30 mm. A dot in `labels` is an unlabeled body."""
    indices = {name: index for index, name in enumerate(labels.split()) if name != "."}
    return Case(name="a", names=tuple(indices), ras=np.outer(list(indices.values()), [0, 0, -30.0]))


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("L1 L2 . L4 L5 S1", "L1 L2 L3 L4 L5 S1"),
        ("T11 T12 . . L3", "T11 T12 L1 L2 L3"),
        ("L2 . L4", "L2 L3 L4"),
        ("L3 L4 . S1", "L3 L4 L5 S1"),
        ("T10 T11 . L1", "T10 T11 T12 L1"),
        ("L1 L2 . L4 L5 L6", "T12 L1 L2 L3 L4 L5"),
        pytest.param("L2 L3 L4 S1", "L3 L4 L5 S1", id="the lowest of four lumbar bodies has class L5"),
        pytest.param("T10 T11 L1", "T10 T11 L1", id="eleven thoracic bodies"),
    ],
)
def test_skipped_bodies_are_interpolated(labels, expected):
    case, body_count = build_case(labels), len(expected.split())
    validate_cases([case])
    ground_truth = build_ground_truth(case, CANONICAL_FRAME)
    assert [LEVELS[level] for level in ground_truth.levels[:body_count]] == expected.split()
    assert np.allclose(
        CANONICAL_FRAME.to_ras(ground_truth.bodies[:body_count]), np.outer(range(body_count), [0, 0, -30])
    )
    expected_weights = [ESTIMATED_LABEL_WEIGHT if name == "." else 1 for name in labels.split()]
    assert ground_truth.label_weights[:body_count].tolist() == expected_weights


@pytest.mark.parametrize(
    ("labels", "message"),
    [("L1 L2 L4 L5", "no room for L3 between L2 and L4"), ("T12 L1 . . . L5", "3 bodies between L1 and L5")],
)
def test_gap_that_cannot_be_interpolated_is_rejected(labels, message):
    with pytest.raises(InputError, match=message):
        validate_cases([build_case(labels)])


def test_skipped_body_may_be_collapsed():
    case = Case(name="a", names=("T11", "T12", "L2", "L3"), ras=np.outer([0, -30, -67, -97], [0, 0, 1.0]))
    validate_cases([case])
    assert [LEVELS[level] for level in build_ground_truth(case, CANONICAL_FRAME).levels] == [
        "T11",
        "T12",
        "L1",
        "L2",
        "L3",
    ]

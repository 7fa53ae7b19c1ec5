from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk

from SpineLabelerLib import segment_bodies
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.shape_scoring import compute_shape_metrics, score_shapes
from SpineLabelerLib.result import corrections

LABEL_VALUES = {"L1": 20, "L2": 21, "L3": 22}
POSTERIOR_SHIFT_MM = 3


@pytest.fixture(scope="module")
def predicted_mask(phantom, spine):
    return segment_bodies(phantom.volume, spine)


@pytest.fixture(scope="module")
def ground_truth_mask(predicted_mask):
    """The predicted mask, shifted posteriorly. The phantom's pixels are 1 mm wide."""
    return replace(predicted_mask, voxels=np.roll(predicted_mask.voxels, POSTERIOR_SHIFT_MM, 2))


@pytest.fixture(scope="module")
def body_scores(phantom, phantom_file, spine, ground_truth_mask, tmp_path_factory):
    """The scores of a result whose levels are off by one, which must not affect them."""
    mask_path = tmp_path_factory.mktemp("ground_truth") / "a_mask.nii.gz"
    sitk.WriteImage(ground_truth_mask.to_sitk(), str(mask_path))
    centers = np.array([phantom.centres[level] for level in LABEL_VALUES])
    case = Case(name="a", scan=phantom_file, mask=mask_path, mask_kind="body", names=tuple(LABEL_VALUES), ras=centers)
    return score_shapes(case, phantom.volume, corrections.shift_levels(spine, -1))


def test_dice_equals_overlap_of_shifted_masks(body_scores, predicted_mask, ground_truth_mask):
    expected = [
        np.mean(ground_truth_mask.voxels[predicted_mask.voxels == value] == value) for value in LABEL_VALUES.values()
    ]
    assert [score.dice for score in body_scores] == pytest.approx(expected)


@pytest.mark.parametrize("key", ["centre_mm", "corner_mm"])
def test_point_error_equals_shift(body_scores, key):
    assert compute_shape_metrics(body_scores)[key] == pytest.approx(POSTERIOR_SHIFT_MM, abs=0.7)


def test_metrics_count_every_body_and_shape(body_scores):
    metrics = compute_shape_metrics(body_scores)
    assert metrics["bodies"] == 3
    assert metrics["with_shape"] == 3


def test_disc_dice_is_none_without_disc_mask(body_scores):
    assert compute_shape_metrics(body_scores)["disc_dice"] is None

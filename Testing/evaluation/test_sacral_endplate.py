import numpy as np
import pytest
from support.box_spines import make_box

from SpineLabelerLib import Volume
from SpineLabelerLib.evaluation.sacral_endplate import compute_slope_error


@pytest.fixture(scope="module")
def level_mask():
    """A box with a horizontal superior surface at 11 mm."""
    voxels = np.zeros((40, 40, 3), np.uint8)
    voxels[9:31, 5:35] = 1
    ijk_to_ras = np.eye(4)
    ijk_to_ras[:3, 3] = [-1, -19.5, -19.5]
    return Volume(voxels, ijk_to_ras)


@pytest.mark.parametrize("slope", [-6, 0, 8])
def test_error_is_positive_for_a_steeper_endplate(level_mask, slope):
    assert compute_slope_error(make_box(np.zeros(3), slope=slope), level_mask) == pytest.approx(slope, abs=0.3)


def test_mask_of_another_body_gives_no_error(level_mask):
    assert compute_slope_error(make_box(np.array([0, 0, 30])), level_mask) is None

import numpy as np
import pytest
from support.scans import reorder_axes

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.reformat import (
    reformat_curved_coronal,
    reformat_curved_sagittal,
    resample_around_centers,
    straighten_volume,
)
from SpineLabelerLib.geometry.sagittal import SagittalFrame

SUPERIOR, ANTERIOR, RIGHT = np.indices((80, 50, 40), np.float32)
"""Each voxel's RAS coordinates, under the identity matrix."""
CENTERS_RAS = np.array([[10.0, 15, 70], [20, 25, 40], [30, 35, 10]])
"""A straight spine that runs inferiorly, anteriorly and to the right."""
FULL_MARGIN_MM = np.full(3, 100)


def render_reformat(reformat, values, flips=(False, False, False)):
    frame = SagittalFrame.from_volume(reorder_axes(Volume(values, np.eye(4)), (0, 1, 2), flips))
    centers = frame.from_ras(CENTERS_RAS)
    return reformat(resample_around_centers(frame, centers, 1.0, FULL_MARGIN_MM), centers)


@pytest.mark.parametrize("flips", [(False, False, False), (False, False, True), (True, True, False)])
def test_coronal_reformat_uses_radiological_convention(flips):
    assert render_reformat(reformat_curved_coronal, RIGHT, flips)[40, 3:-3] == pytest.approx(
        np.arange(36, 2, -1), abs=1e-3
    )
    assert render_reformat(reformat_curved_coronal, SUPERIOR, flips)[:, 20] == pytest.approx(
        np.arange(79, -1, -1), abs=1e-3
    )


def test_sagittal_reformat_has_anterior_on_left():
    assert render_reformat(reformat_curved_sagittal, ANTERIOR)[40] == pytest.approx(np.arange(49, -1, -1), abs=1e-3)


def test_both_reformats_pass_through_centers():
    rows = 79 - np.array([55, 40, 25])
    assert render_reformat(reformat_curved_sagittal, RIGHT)[rows, 0] == pytest.approx([15, 20, 25], abs=1e-3)
    assert render_reformat(reformat_curved_coronal, ANTERIOR)[rows, 0] == pytest.approx([20, 25, 30], abs=1e-3)


def test_straightened_slice_preserves_in_plane_coordinates_at_mean_lateral_position():
    one_slice = straighten_volume(Volume(100 * SUPERIOR + ANTERIOR, np.eye(4)), CENTERS_RAS)
    right, anterior, superior = one_slice.to_ras([7, 30, 0])
    assert one_slice.voxels[0, 30, 7] == pytest.approx(100 * superior + anterior)
    assert right == 20

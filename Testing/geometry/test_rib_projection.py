import numpy as np
import pytest

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.rib_projection import project_ribs

CENTERS_RAS = np.array([[100.0, 150, 160], [100, 110, 40]])
"""The superior end of the spine is 40 mm further anterior."""
UPSIDE_DOWN = np.diag([-1.0, 1, -1])


def make_bone_volume(ras, orientation):
    voxels = np.zeros((100, 100, 100), np.int16)
    i, j, k = np.divide(ras, 2).astype(int)
    voxels[k - 1 : k + 2, j - 1 : j + 2, i - 1 : i + 2] = 1000
    matrix = np.eye(4)
    matrix[:3, :3] = 2 * orientation
    return Volume(voxels, matrix)


@pytest.mark.parametrize("orientation", [np.eye(3), UPSIDE_DOWN])
def test_bone_projects_to_its_ras_position_in_radiological_convention(orientation):
    bone_ras = [160, 120, 150]
    image = project_ribs(make_bone_volume(bone_ras, orientation), CENTERS_RAS @ orientation, orientation)
    row, column = np.argwhere(image.voxels[0] > 500).mean(0)
    assert image.to_ijk(orientation @ bone_ras)[:2] == pytest.approx([column, row], abs=0.6)
    assert (row, column) == pytest.approx((48 / 1.5, 38 / 1.5), abs=0.6), "from the scan's top and right edges"


@pytest.mark.parametrize("bone_ras", [[160, 120, 40], [160, 70, 160]])
def test_slab_excludes_anterior_and_far_posterior_bone(bone_ras):
    assert project_ribs(make_bone_volume(bone_ras, np.eye(3)), CENTERS_RAS).voxels.max() == 0

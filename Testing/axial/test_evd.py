import numpy as np

from SpineLabelerLib.axial.evd import sum_bone_distances


def test_bone_distances_equal_pairwise_l1_sums():
    bone = np.random.default_rng(0).integers(0, 512, (200, 2))
    assert np.array_equal(sum_bone_distances(bone), np.abs(bone[:, None] - bone).sum((1, 2)))

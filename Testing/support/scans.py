"""Crops and axis permutations of a volume that preserve RAS positions."""

import numpy as np

from SpineLabelerLib import Volume


def reorder_axes(volume, order, flips):
    """Return `volume` with its array axes permuted by `order` and reversed where `flips` is set."""
    voxels = volume.voxels.transpose(order)
    matrix = volume.ijk_to_ras[:, [*(2 - axis for axis in order[::-1]), 3]]
    for axis in np.flatnonzero(flips):
        voxels = np.flip(voxels, axis)
        matrix[:, 3] += matrix[:, 2 - axis] * (voxels.shape[axis] - 1)
        matrix[:, 2 - axis] *= -1
    return Volume(np.ascontiguousarray(voxels), matrix)


def crop_volume(volume, k=slice(None), j=slice(None), i=slice(None)):
    """Return the crop of `volume` at the index ranges `k`, `j` and `i`."""
    matrix = volume.ijk_to_ras.copy()
    matrix[:, 3] = matrix @ [i.start or 0, j.start or 0, k.start or 0, 1]
    return Volume(volume.voxels[k, j, i], matrix @ np.diag([i.step or 1, j.step or 1, k.step or 1, 1]))

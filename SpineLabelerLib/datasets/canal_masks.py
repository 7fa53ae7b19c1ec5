"""Ground-truth masks of the thecal sac, which are part of a case's disc mask."""

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.volume import Volume

CANAL_LABEL_VALUE = 100
MIN_COMPONENT_VOXEL_COUNT = 30
"""Smaller components are stray voxels, which the public masks have at the edges of discs."""


def extract_canal_mask(disc_label_map: Volume) -> Volume:
    """Return the binary mask of the thecal sac in `disc_label_map`, on the same grid and without stray voxels."""
    components, _ = ndimage.label(disc_label_map.voxels == CANAL_LABEL_VALUE)
    is_large = np.bincount(components.ravel()) >= MIN_COMPONENT_VOXEL_COUNT
    return Volume((is_large[components] & (components > 0)).astype(np.uint8), disc_label_map.ijk_to_ras)

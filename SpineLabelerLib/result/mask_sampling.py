"""Sample another tool's label map at the vertebral bodies of a result. The label map may be on any grid."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from SpineLabelerLib.geometry.arrays import Array, as_point, compute_level_heights, normalize_vectors
from SpineLabelerLib.geometry.orientations import RIGHT, SUPERIOR
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.shape import HALF_WIDTH_TO_DEPTH_RATIO, Shape

MAX_EXTRAPOLATED_LEVEL_COUNT = 2
"""Beyond each end of a result. A scan's boundary can cut through the body of one vertebra and the arch of the next."""
BODY_HEIGHT_LEVELS, BODY_DEPTH_LEVELS = 0.7, 1.0
"""The assumed size of a body that has no shape."""
MAX_POINT_COUNT = 30_000
"""A label with more voxels is subsampled."""


@dataclass(frozen=True, eq=False, kw_only=True)
class BodySite:
    """Where one level's vertebral body is, or is expected."""

    level: str
    center: Array
    level_height_mm: float
    shape: Shape
    is_segmented: bool
    """False if `shape` is an assumed box."""
    is_reported: bool
    """False beyond the ends of the result."""

    def build_grid(self, anterior: Array, superior: Array) -> Array:
        """Return (superior, anterior, 3) midsagittal RAS points. Walls and endplates are at -1 and 1."""
        wall_weights = np.stack([anterior.clip(0), 1 - abs(anterior), (-anterior).clip(0)], -1)
        upper, lower = wall_weights @ self.shape.superior_points, wall_weights @ self.shape.inferior_points
        return (upper + lower) / 2 + superior[:, None, None] * (upper - lower) / 2

    @property
    def half_width_vector(self) -> Array:
        """The (3,) displacement from the midsagittal plane to the right wall."""
        return np.multiply(self.shape.axes.right, HALF_WIDTH_TO_DEPTH_RATIO * np.mean(self.shape.endplate_lengths))


def build_body_sites(spine: Spine) -> list[BodySite]:
    """Return the sites of the vertebrae of `spine` and of the next levels beyond its ends, superior first."""
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    level_heights = compute_level_heights(centers)
    directions = -np.gradient(centers, axis=0) if len(centers) > 1 else spine.orientation[[SUPERIOR]]
    right = spine.orientation[RIGHT]
    sites = [
        BodySite(
            level=vertebra.name,
            center=center,
            level_height_mm=level_height,
            shape=vertebra.shape or _build_box(center, direction, right, level_height),
            is_segmented=vertebra.shape is not None,
            is_reported=True,
        )
        for vertebra, center, direction, level_height in zip(
            spine.vertebrae, centers, directions, level_heights, strict=True
        )
    ]
    return [*_extrapolate_sites(spine, sites[0], -1)[::-1], *sites, *_extrapolate_sites(spine, sites[-1], 1)]


def _extrapolate_sites(spine: Spine, end_site: BodySite, index_step: int) -> list[BodySite]:
    """Return the sites beyond `end_site`, nearest first. `index_step` is -1 toward the head and 1 toward the sacrum."""
    levels = spine.variant.levels[:-1]
    end_index = levels.index(end_site.level)
    superior, right = np.array(end_site.shape.axes.up), np.array(end_site.shape.axes.right)
    sites = []
    for distance in range(1, MAX_EXTRAPOLATED_LEVEL_COUNT + 1):
        if 0 <= (level_index := end_index + index_step * distance) < len(levels):
            center = end_site.center - index_step * distance * end_site.level_height_mm * superior
            site = BodySite(
                level=levels[level_index],
                center=center,
                level_height_mm=end_site.level_height_mm,
                shape=_build_box(center, superior, right, end_site.level_height_mm),
                is_segmented=False,
                is_reported=False,
            )
            sites.append(site)
    return sites


def _build_box(center: Array, superior: Array, right: Array, level_height_mm: float) -> Shape:
    half_height = normalize_vectors(superior) * BODY_HEIGHT_LEVELS * level_height_mm / 2
    half_depth = normalize_vectors(np.cross(superior, right)) * BODY_DEPTH_LEVELS * level_height_mm / 2
    top, bottom = center + half_height, center - half_height
    corners = (top + half_depth, top - half_depth, bottom - half_depth, bottom + half_depth)
    return Shape(tuple(map(as_point, corners)), (as_point(top), as_point(bottom)), in_3d=False)


class MaskSampler:
    """Looks up the labels of a label map of non-negative integers."""

    def __init__(self, mask: Volume) -> None:
        self._mask = mask
        boxes = enumerate(ndimage.find_objects(mask.voxels), 1)
        self._boxes = {value: box for value, box in boxes if box}
        self.values = list(self._boxes)
        """The nonzero values, in ascending order."""

    def sample_labels(self, site: BodySite, points_ras: Array) -> Array:
        """Return the label at each of (..., 3) points near `site`, or -1 outside the grid.

        A single sagittal slice or a thin slab may miss the body's midsagittal plane. A point is therefore moved
        laterally into the grid, by at most the body's half width.
        """
        mask, half_width_vector = self._mask, site.half_width_vector
        ijk, max_ijk = np.rint(mask.to_ijk(points_ras)), np.array(mask.voxels.shape[::-1]) - 1
        axis = int(np.abs(mask.directions @ half_width_vector).argmax())
        clipped = ijk[..., axis].clip(0, max_ijk[axis])
        is_near = abs(clipped - ijk[..., axis]) * mask.spacing[axis] <= np.linalg.norm(half_width_vector)
        ijk[..., axis] = np.where(is_near, clipped, -1)
        is_inside = ((ijk >= 0) & (ijk <= max_ijk)).all(-1)
        i, j, k = np.moveaxis(ijk.clip(0, max_ijk).astype(int), -1, 0)
        return np.where(is_inside, mask.voxels[k, j, i].astype(int), -1)

    def contains_points(self, site: BodySite, points_ras: Array) -> Array:
        """Return whether each of (..., 3) points lies between the superior and the inferior end of the grid."""
        axis = int(np.abs(self._mask.directions @ site.shape.axes.up).argmax())
        indices = np.rint(self._mask.to_ijk(points_ras)[..., axis])
        return (indices >= 0) & (indices < self._mask.voxels.shape[2 - axis])

    def compute_coverage(self, site: BodySite, points_ras: Array) -> dict[int, float]:
        """Return the fraction of (..., 3) points in each label that has any, largest first."""
        labels = self.sample_labels(site, points_ras)
        return {value: count / labels.size for value, count in Counter(labels[labels > 0].tolist()).most_common()}

    def get_points(self, value: int) -> Array:
        """Return the (n, 3) RAS positions of the voxels of one label, or of an evenly spaced subset."""
        box = self._boxes[value]
        is_label = self._mask.voxels[box] == value
        stride = int(np.ceil(np.cbrt(np.count_nonzero(is_label) / MAX_POINT_COUNT)))
        indices = stride * np.argwhere(is_label[::stride, ::stride, ::stride]) + [axis.start for axis in box]
        return self._mask.to_ras(indices[:, ::-1])

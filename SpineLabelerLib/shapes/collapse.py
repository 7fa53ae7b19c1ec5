"""Recognize the bodies that have no shape because they are too collapsed to outline.

A thin mask consists mostly of boundary, so it fails validation. It still shows that little height remains.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import estimate_crop_poses
from SpineLabelerLib.shapes.mask_validation import has_body
from SpineLabelerLib.shapes.network import BodySegmentation, ShapeNetwork
from SpineLabelerLib.shapes.network_io import CROP_GRID
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import Shape


@dataclass(frozen=True)
class CollapseParameters:
    """Lengths are fractions of the median anteroposterior depth of the neighboring bodies."""

    neighbor_count: int = 3
    """The neighbors are the bodies with a shape within this many levels."""
    max_middle_height: float = 0.5
    """An intact body's middle height is 0.7 to 0.9. A thin mask overestimates the height that remains."""
    max_neighbor_height_fraction: float = 0.65
    """The middle height must also be at most this fraction of the tallest neighbor's, since some spines are flat."""
    min_depth: float = 0.8
    """A collapsed body keeps its depth. A shorter mask is a fragment, or the side of a body."""
    min_probability: float = 0.8
    """The mask must reach this probability all along its middle, so that a faint mask is not read as a thin one."""
    middle_range: tuple[float, float] = (0.35, 0.65)
    """The middle of the mask, as fractions of its depth."""


COLLAPSE = CollapseParameters()
UNEXPLAINED_LIMITATIONS = (None, Limitation.NOT_OUTLINED, Limitation.UNCERTAIN_POINTS)
"""Any other limitation is a defect of the scan, which can also make a mask thin."""


def mark_collapsed_bodies(vertebral_column: Column, frame: SagittalFrame, network: ShapeNetwork) -> Column:
    """Return a copy in which each collapsed body without a shape has `Limitation.COLLAPSED`.

    The first and the last body are excluded, because the edge of the scan may truncate them.
    """
    limitations = list(vertebral_column.shape_limitations)
    neighbors_by_index = {
        index: neighbors
        for index in range(1, len(vertebral_column) - 1)
        if vertebral_column.is_complete[index]
        and vertebral_column.shapes[index] is None
        and limitations[index] in UNEXPLAINED_LIMITATIONS
        and (neighbors := _list_neighbor_shapes(vertebral_column, index))
    }
    if not neighbors_by_index:
        return vertebral_column
    poses = estimate_crop_poses(frame.from_ras(vertebral_column.ras))
    segmentations = network.segment(frame, [poses[index] for index in neighbors_by_index])
    for (index, neighbors), segmentation in zip(neighbors_by_index.items(), segmentations, strict=True):
        if has_body(segmentation) and _is_collapsed(segmentation, neighbors):
            limitations[index] = Limitation.COLLAPSED
    return replace(vertebral_column, shape_limitations=tuple(limitations))


def _list_neighbor_shapes(vertebral_column: Column, body_index: int) -> list[Shape]:
    start, stop = max(0, body_index - COLLAPSE.neighbor_count), body_index + COLLAPSE.neighbor_count + 1
    return [shape for shape in vertebral_column.shapes[start:stop] if shape]


def _is_collapsed(segmentation: BodySegmentation, neighbors: Sequence[Shape]) -> bool:
    """Return whether the mask's central slice shows a body that is as deep as `neighbors`, but much lower."""
    depth_mm = np.median([shape.endplate_lengths for shape in neighbors])
    tallest_mm = max(shape.heights.mean() for shape in neighbors)
    max_height_mm = min(COLLAPSE.max_middle_height * depth_mm, COLLAPSE.max_neighbor_height_fraction * tallest_mm)
    section = segmentation.body.probabilities[round(segmentation.body.centroid[0])]
    column_indices = np.flatnonzero(section.max(0) > 0.5)
    pixel_mm = CROP_GRID.pixel_size * segmentation.crop.pose.level_height
    if len(column_indices) * pixel_mm < COLLAPSE.min_depth * depth_mm:
        return False
    start, stop = np.quantile(column_indices, COLLAPSE.middle_range).round().astype(int)
    middle = section[:, start : stop + 1]
    return bool(
        middle.max(0).min() >= COLLAPSE.min_probability
        and middle.sum(0).mean() * pixel_mm <= max_height_mm
        and segmentation.crop.in_scan[:, start : stop + 1].all()
    )

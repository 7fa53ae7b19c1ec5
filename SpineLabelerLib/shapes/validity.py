"""Find out whether the scan supports the measurement of each body, and record why not.

Nothing here moves a point or removes a shape, so the levels do not depend on it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import median

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.geometry.coverage import PlaneCoverage, find_padding_values
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.source import ImageKind
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses
from SpineLabelerLib.shapes.midline import MidlineClassifier, extract_patch
from SpineLabelerLib.shapes.morphometry import CORNER_DIRECTIONS
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import Shape

ADULT_SIZES_MM = {"C2": (17, 16), "C6": (16.5, 17), "T1": (19, 17), "T6": (23, 25), "T12": (31, 30), "L3": (36, 33)}
"""The typical level height and endplate length at some levels. Those between are interpolated."""


@dataclass(frozen=True)
class ValidityParameters:
    """Lengths are in level heights, unless stated otherwise."""

    region_radius: float = 2.0
    """Planes are examined this far around the column, so that one body or disc cannot resemble a seam."""
    margin: float = 0.1
    """The scan must have been acquired this far beyond a body. A mask can end before the edge that truncates it."""
    interior_margin_mm: float = 2.0
    padding_probe_length: float = 0.3
    """From the margin outward. A uniform disc is thinner."""
    min_masked_fraction: float = 0.75
    """If more of the region around the column is padding, all but the bone has been masked out."""
    mask_points_per_axis: int = 16
    assumed_half_size: float = 0.42
    """Half the height and the depth of a body without a shape."""
    max_voxel_length: float = 0.2
    """With longer voxels in the sagittal plane, the resolution explains why a body has no shape."""
    max_slice_thickness: float = 0.4
    """Thicker sagittal slices, as in a localizer, average the midline with the pedicles."""
    off_midline_logit: float = 0.0
    neighbor_weights: tuple[float, ...] = (1, 2, 3, 2, 1)
    """A slice leaves the midline gradually, so the logits of adjacent bodies are averaged."""
    max_mask_uncertainty: float = 0.12
    """The points are uncertain if both the body's mask and the median of its neighbors' exceed this. A fracture makes
    one mask uncertain, and a poor image all of them."""
    max_upper_mask_uncertainty: float = 0.16
    """The same above `first_lower_level`, where the bodies are small and their masks are less sharp."""
    first_lower_level: str = "T5"
    uncertainty_neighbor_count: int = 3
    scale_range: tuple[float, float] = (0.68, 1.33)
    """The median size relative to `ADULT_SIZES_MM`. It is 0.70 to 1.25 in the training scans."""
    aspect_range: tuple[float, float] = (0.7, 1.45)
    """The same for level height over endplate length, which is 0.80 to 1.37."""
    min_scale_body_count: int = 2


VALIDITY = ValidityParameters()
SIDE_CORNERS = np.array([[0, 1], [3, 2], [0, 3], [1, 2]])
"""The indices into `Shape.corners` of the superior, inferior, anterior and posterior side."""
PROBE_POSITIONS = np.linspace(0.1, 0.9, 9)
"""Along a side. A probe spans `PROBE_WIDTH` consecutive positions."""
PROBE_WIDTH, PROBE_DEPTH_COUNT = 3, 5


def assess_validity(
    vertebral_column: Column, body_indices: Sequence[int], frame: SagittalFrame, classifier: MidlineClassifier
) -> Column:
    """Return `vertebral_column` with the limitations and the acquired voxel size of the bodies at `body_indices`."""
    if not body_indices:
        return vertebral_column
    assessor = _ColumnAssessor(vertebral_column, frame, classifier)
    shapes, shape_limitations = list(vertebral_column.shapes), list(vertebral_column.shape_limitations)
    for index in body_indices:
        if shape := shapes[index]:
            shapes[index], shape_limitations[index] = assessor.assess_shape(index, shape), None
        else:
            shape_limitations[index] = assessor.explain_missing_shape(index) or shape_limitations[index]
    return apply_image_kind(
        replace(vertebral_column, shapes=tuple(shapes), shape_limitations=tuple(shape_limitations)),
        frame.volume.image_kind,
    )


def apply_image_kind(vertebral_column: Column, image_kind: ImageKind) -> Column:
    """Return `vertebral_column` with the limitations that an image of `image_kind` has at every body."""
    if image_kind == ImageKind.CONVENTIONAL:
        return vertebral_column
    is_projection = image_kind == ImageKind.PROJECTION
    limitation = Limitation.UNSUITABLE_IMAGE if is_projection else Limitation.DERIVED_VALUES

    def limit_shape(shape: Shape) -> Shape:
        shape = replace(shape, limitations=(limitation,)) if is_projection else shape
        return _withhold_attenuation(shape, limitation)

    return replace(
        vertebral_column,
        shapes=tuple(shape and limit_shape(shape) for shape in vertebral_column.shapes),
        shape_limitations=tuple(
            limitation if is_projection and shape is None else previous
            for shape, previous in zip(vertebral_column.shapes, vertebral_column.shape_limitations, strict=True)
        ),
    )


def _withhold_attenuation(shape: Shape, limitation: Limitation) -> Shape:
    is_applicable = shape.attenuation or shape.attenuation_limitation
    return replace(shape, attenuation=None, attenuation_limitation=limitation) if is_applicable else shape


class _ColumnAssessor:
    """Holds the properties of the scan that all bodies of one column share."""

    def __init__(self, vertebral_column: Column, frame: SagittalFrame, classifier: MidlineClassifier) -> None:
        self._column, self._frame, self._classifier = vertebral_column, frame, classifier
        self._centers = frame.from_ras(vertebral_column.ras)
        self._poses = estimate_crop_poses(self._centers)
        self._padding_values = find_padding_values(frame.volume.voxels)

    def assess_shape(self, index: int, shape: Shape) -> Shape:
        corners, level_height = self._frame.from_ras(shape.corners), self._poses[index].level_height
        has_missing_voxels, spacings_mm = self._check_planes(corners, level_height)
        has_gap = spacings_mm.max() > VALIDITY.max_voxel_length * level_height
        has_missing_voxels = has_missing_voxels or has_gap or self._has_seam_between_endplates(shape)
        limitations = list(self._iter_defects(index, corners, has_missing_voxels))
        if self._has_uncertain_points(index, shape):
            limitations.append(Limitation.UNCERTAIN_POINTS)
        shape = replace(
            shape,
            voxel_height=max(shape.voxel_height, float(spacings_mm[0])),
            voxel_depth=max(shape.voxel_depth, float(spacings_mm[1])),
            limitations=(*limitations, *self._scale_limitations),
        )
        if self._frame.is_hounsfield and any(self._iter_seam_alignments(corners)):
            return _withhold_attenuation(shape, Limitation.MIXED_ACQUISITIONS)
        return shape

    def explain_missing_shape(self, index: int) -> Limitation | None:
        pose = self._poses[index]
        corners = _estimate_corners(pose)
        edge_distance = self._frame.compute_edge_distances(corners).min()
        if not self._column.is_complete[index] or edge_distance <= VALIDITY.margin * pose.level_height:
            return Limitation.TRUNCATED
        has_missing_voxels, spacings_mm = self._check_planes(corners, pose.level_height)
        max_length_mm = VALIDITY.max_voxel_length * pose.level_height
        defects = self._iter_defects(index, corners, has_missing_voxels or spacings_mm.max() > max_length_mm)
        is_undersampled = self._frame.voxel_mm[:2].max() > max_length_mm
        return next(defects, Limitation.LOW_RESOLUTION if is_undersampled else None)

    def _iter_defects(self, index: int, corners: Array, has_missing_planes: bool) -> Iterator[Limitation]:
        level_height = self._poses[index].level_height
        if (
            has_missing_planes
            or self._is_next_to_padding(corners, level_height)
            or not all(self._iter_seam_alignments(corners))
        ):
            yield Limitation.MISSING_VOXELS
        if self._frame.volume.spacing_known and self._frame.voxel_mm[2] > VALIDITY.max_slice_thickness * level_height:
            yield Limitation.LOW_RESOLUTION
        if self._midline_logits[index] > VALIDITY.off_midline_logit:
            yield Limitation.OFF_MIDLINE

    def _has_uncertain_points(self, index: int, shape: Shape) -> bool:
        shapes, count = self._column.shapes, VALIDITY.uncertainty_neighbor_count
        neighbors = filter(None, (*shapes[max(0, index - count) : index], *shapes[index + 1 : index + count + 1]))
        uncertainties = [neighbor.mask_uncertainty for neighbor in neighbors] or [shape.mask_uncertainty]
        is_upper = self._column.evidence[index].argmax() < LEVEL_INDEX[VALIDITY.first_lower_level]
        limit = VALIDITY.max_upper_mask_uncertainty if is_upper else VALIDITY.max_mask_uncertainty
        return min(shape.mask_uncertainty, median(uncertainties)) > limit

    def _has_seam_between_endplates(self, shape: Shape) -> bool:
        """Return whether a seam crosses the body's interior, where no endplate could be mistaken for a faint one."""
        rows = self._frame.from_ras([shape.superior_points, shape.inferior_points]) @ self._frame.frame_to_index[0]
        margin = max(1, VALIDITY.interior_margin_mm / self._frame.voxel_mm[0])
        return self._plane_coverages[0].has_faint_seam(rows[0].max() + margin, rows[1].min() - margin)

    def _iter_seam_alignments(self, corners: Array) -> Iterator[bool]:
        """Yield `Seam.is_aligned` of each seam between stations that crosses the (4, 3) frame points `corners`."""
        for seam in self._frame.volume.seams:
            superior_mm = self._frame.to_ras(corners)[:, 2]
            if superior_mm.min() < seam.superior_mm and superior_mm.max() > seam.inferior_mm:
                yield seam.is_aligned

    @cached_property
    def _region(self) -> tuple[slice, ...]:
        """The voxels around the column."""
        frame = self._frame
        indices = self._centers @ frame.frame_to_index.T
        radii = VALIDITY.region_radius * max(pose.level_height for pose in self._poses) / frame.voxel_mm
        starts = np.floor(indices.min(0) - radii).clip(0, np.array(frame.volume.voxels.shape) - 1).astype(int)
        stops = np.ceil(indices.max(0) + radii).clip(starts + 1).astype(int)
        return tuple(map(slice, starts, stops))

    @cached_property
    def _plane_coverages(self) -> list[PlaneCoverage]:
        """Along the inferior axis, and also the posterior axis if the slices are coronal."""
        axis_count = 2 if self._frame.voxel_mm.argmax() == 1 else 1
        return [PlaneCoverage.from_region(self._frame.volume.voxels, self._region, axis) for axis in range(axis_count)]

    def _check_planes(self, corners: Array, level_height: float) -> tuple[bool, Array]:
        """Return whether a plane through the body is missing, and the (2,) widest interpolated interval in mm.

        The intervals are along the inferior and the posterior axis, and 0 if no plane is interpolated.
        """
        indices = corners @ self._frame.frame_to_index.T
        margins = VALIDITY.margin * level_height / self._frame.voxel_mm
        starts, stops = indices.min(0) - margins, indices.max(0) + margins
        has_missing_plane, spacings_mm = False, np.zeros(2)
        for axis, coverage in enumerate(self._plane_coverages):
            has_missing_plane |= coverage.has_missing_plane(starts[axis], stops[axis])
            spacing = coverage.get_max_spacing(starts[axis], stops[axis])
            spacings_mm[axis] = spacing * self._frame.voxel_mm[axis] if spacing > 1 else 0
        return has_missing_plane, spacings_mm

    def _is_next_to_padding(self, corners: Array, level_height: float) -> bool:
        """Return whether padding adjoins part of a side of the body, as an oblique edge or a circle does."""
        voxels = self._frame.volume.voxels
        starts, ends = corners[SIDE_CORNERS].transpose(1, 0, 2)
        outward = (starts + ends) / 2 - corners.mean(0)
        outward *= level_height / (np.linalg.norm(outward, axis=1, keepdims=True) + np.finfo(float).eps)
        distances = VALIDITY.margin + np.linspace(0, VALIDITY.padding_probe_length, PROBE_DEPTH_COUNT)
        side_points = starts[:, None] + PROBE_POSITIONS[:, None] * (ends - starts)[:, None]
        points = side_points[:, :, None] + distances[:, None] * outward[:, None, None]  # (sides, positions, depths, 3)
        indices = np.rint(points @ self._frame.frame_to_index.T).astype(int).clip(0, np.array(voxels.shape) - 1)
        values = voxels[tuple(np.moveaxis(indices, -1, 0))]
        is_padding = (values[..., None] == self._padding_values).any(-1) | ~np.isfinite(values)
        has_blank_probe = is_padding.reshape(-1, PROBE_WIDTH * PROBE_DEPTH_COUNT).all(1).any()
        return bool(has_blank_probe) and not self._is_masked_to_bone

    @cached_property
    def _is_masked_to_bone(self) -> bool:
        region = self._frame.volume.voxels[self._region]
        sample = region[
            tuple(slice(None, None, length // VALIDITY.mask_points_per_axis + 1) for length in region.shape)
        ]
        return bool(np.isin(sample, self._padding_values).mean() > VALIDITY.min_masked_fraction)

    @cached_property
    def _midline_logits(self) -> Array:
        """(bodies,) log odds that the body's plane is off the midline. Minus infinity if its whole width is visible."""
        shapes = self._column.shapes
        has_known_midline = np.array([bool(shape and shape.in_3d) for shape in shapes])
        # The classifier has learned no sacral segment, so those follow the lumbar bodies above them.
        sacrum_index = self._column.find_visible_landmarks().get("S1", len(shapes))
        is_examined = self._column.is_complete & ~has_known_midline & (np.arange(len(shapes)) < sacrum_index)
        logits = np.zeros(len(shapes))
        if not is_examined.any() or has_known_midline.sum() > is_examined.sum():
            return logits - np.inf
        patches = [extract_patch(self._frame, self._poses[index]) for index in np.flatnonzero(is_examined)]
        logits[is_examined] = self._classifier.compute_logits(patches)
        kernel, radius = VALIDITY.neighbor_weights, len(VALIDITY.neighbor_weights) // 2
        sums, weights = (np.convolve(values, kernel)[radius:-radius] for values in (logits, is_examined))
        return np.where(has_known_midline, -np.inf, sums / weights.clip(1))

    @cached_property
    def _scale_limitations(self) -> tuple[Limitation, ...]:
        if (scales := self._estimate_scales()) is None:
            return ()
        height_scale, depth_scale = scales
        if not VALIDITY.aspect_range[0] < height_scale / depth_scale < VALIDITY.aspect_range[1]:
            return (Limitation.DISTORTED,)
        is_plausible = VALIDITY.scale_range[0] < np.sqrt(height_scale * depth_scale) < VALIDITY.scale_range[1]
        return () if is_plausible or not self._frame.volume.spacing_known else (Limitation.IMPLAUSIBLE_SCALE,)

    def _estimate_scales(self) -> Array | None:
        """Return the (2,) median level height and endplate length relative to an adult's. None with too few shapes."""
        column = self._column
        shapes = {index: shape for index, shape in enumerate(column.shapes) if shape and column.evidence[index].any()}
        if len(shapes) < VALIDITY.min_scale_body_count:
            return None
        indices = list(shapes)
        level_indices, known_indices = (
            column.evidence[indices].argmax(1),
            [LEVEL_INDEX[level] for level in ADULT_SIZES_MM],
        )
        sizes = compute_level_heights(column.ras)[indices], [max(shape.endplate_lengths) for shape in shapes.values()]
        adult_sizes = [np.interp(level_indices, known_indices, row) for row in np.transpose([*ADULT_SIZES_MM.values()])]
        return np.median(np.array(sizes) / adult_sizes, axis=1)


def _estimate_corners(pose: CropPose) -> Array:
    """Return the (4, 3) frame points of a typical body at `pose`, in the order of `Shape.corners`."""
    cos, sin = np.cos(pose.sagittal_angle), np.sin(pose.sagittal_angle)
    offsets = CORNER_DIRECTIONS @ np.array([[cos, sin, 0], [-sin, cos, 0]])
    return pose.center + VALIDITY.assumed_half_size * pose.level_height * offsets

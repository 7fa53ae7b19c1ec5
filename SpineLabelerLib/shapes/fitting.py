"""Fit a shape to each vertebral body that has a valid mask, and move its point to the mask's centroid."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, compute_segment_lengths
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes import network_io as io
from SpineLabelerLib.shapes.attenuation import measure_attenuation
from SpineLabelerLib.shapes.cortex import refine_shape_to_cortex
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses
from SpineLabelerLib.shapes.mask_validation import (
    compute_mask_uncertainty,
    has_body,
    is_overflowing_crop,
    is_plausible,
    is_truncated,
)
from SpineLabelerLib.shapes.morphometry import fit_plane_slopes
from SpineLabelerLib.shapes.network import BodySegmentation, ShapeNetwork
from SpineLabelerLib.shapes.validity import assess_validity
from SpineLabelerLib.spine.anatomy import C1, LEVEL_INDEX
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import Shape


@dataclass(frozen=True)
class FittingParameters:
    """Parameters for repositioning crops and accepting shapes. Distances are in level heights."""

    max_center_offset: tuple[float, float, float] = (0.2, 0.2, 0.25)
    """A body further than this from its crop's center (inferior, posterior, right) is cropped again."""
    overflow_scale: float = 1.2
    """A body that overflows its crop is cropped again, with the field of view enlarged by this factor."""
    deep_levels: range = range(LEVEL_INDEX["T4"], LEVEL_INDEX["T11"])
    """Levels whose bodies are so deep for their height that they often overflow."""
    deep_level_scale: float = 1.12
    """The initial crops of `deep_levels` are enlarged by this factor."""
    max_attempts: int = 3
    """Maximum number of crops per body."""
    max_midline_error: float = 0.35
    """Half the distance from the midline to a body's lateral wall."""
    min_masks_for_prediction: int = 3
    """Predicting a body's lateral position requires two other masks."""
    max_longitudinal_shift: float = 0.4
    """A point never moves further along the spine than this, because the mask could be a neighbor's."""
    min_width_for_midline: float = 0.75
    """Width that the slices must span for the network to predict the midline. It was not trained on narrower stacks."""
    endplate_margin: float = 0.1
    """Disc space that must be in the scan beyond an endplate to confirm it: about 3 mm at L3."""
    endplate_check_fractions: tuple[float, float] = (0.25, 0.75)
    """Positions along the endplate at which that margin is checked. A corner alone may touch the scan's edge."""


FITTING = FittingParameters()


@dataclass(frozen=True, eq=False)
class FittedBody:
    """A body's segmentation, with the centroid and shape that were derived from it."""

    segmentation: BodySegmentation
    center_ras: Array
    shape: Shape | None


def fit_body_shapes(vertebral_column: Column, frame: SagittalFrame, network: ShapeNetwork) -> Column:
    """Return a copy in which each complete body with a valid mask has a shape, and its point at the centroid."""
    ras, shapes = vertebral_column.ras.copy(), list(vertebral_column.shapes)
    body_indices = _find_complete_bodies(vertebral_column)
    fitted_bodies = _fit_bodies(vertebral_column, body_indices, frame, network)
    # At the ends of a scoliotic spine a point can be so far lateral that its crop contains little of the body.
    mask_centers = {index: body.center_ras for index, body in fitted_bodies.items()}
    realigned, outlier_indices = _realign_lateral_outliers(vertebral_column, body_indices, mask_centers, frame)
    for index, body in _fit_bodies(replace(vertebral_column, ras=realigned), outlier_indices, frame, network).items():
        uncertainty = compute_mask_uncertainty(body.segmentation)
        if index not in fitted_bodies or uncertainty < compute_mask_uncertainty(fitted_bodies[index].segmentation):
            fitted_bodies[index] = body
    ras[outlier_indices] = realigned[outlier_indices]
    for index, body in fitted_bodies.items():
        shapes[index] = body.shape
        if body.shape:
            ras[index] = body.center_ras
        else:  # a truncated body's centroid is reliable only laterally
            ras[index] = frame.to_ras([*body.segmentation.crop.pose.center[:2], frame.from_ras(body.center_ras)[2]])
    fitted_column = replace(vertebral_column, ras=ras, shapes=tuple(shapes))
    return assess_validity(fitted_column, range(len(fitted_column)), frame, network.midline_classifier)


def fit_missing_shapes(vertebral_column: Column, frame: SagittalFrame, network: ShapeNetwork) -> Column:
    """Return `vertebral_column` with a shape for each complete body that lacks one. No point moves."""
    body_indices = [
        index for index in _find_complete_bodies(vertebral_column) if vertebral_column.shapes[index] is None
    ]
    shapes = list(vertebral_column.shapes)
    for index, body in _fit_bodies(vertebral_column, body_indices, frame, network).items():
        if body.shape and body.shape.contains_point(vertebral_column.ras[index]):
            shapes[index] = body.shape
    fitted_column = replace(vertebral_column, shapes=tuple(shapes))
    return assess_validity(fitted_column, body_indices, frame, network.midline_classifier)


def has_missed_midline(detected: Column, fitted: Column, frame: SagittalFrame) -> bool:
    """Return whether fitting moved a body so far laterally that its detection, near its wall, is unreliable."""
    lateral_offsets = np.abs(frame.from_ras(fitted.ras) - frame.from_ras(detected.ras))[:, 2]
    return bool((lateral_offsets > FITTING.max_midline_error * compute_level_heights(detected.ras)).any())


def _fit_bodies(
    vertebral_column: Column, body_indices: Sequence[int], frame: SagittalFrame, network: ShapeNetwork
) -> dict[int, FittedBody]:
    interior_indices, fitted_bodies = np.flatnonzero(vertebral_column.is_complete)[1:-1], {}
    for index, segmentation in segment_with_retries(vertebral_column, body_indices, frame, network):
        shape = fit_complete_shape(segmentation, frame, index not in interior_indices)
        center_ras = _compute_center_ras(segmentation, is_complete=shape is not None)
        fitted_bodies[index] = FittedBody(segmentation, center_ras, shape)
    return fitted_bodies


def _realign_lateral_outliers(
    vertebral_column: Column, body_indices: Sequence[int], mask_centers: Mapping[int, Array], frame: SagittalFrame
) -> tuple[Array, list[int]]:
    """Move lateral outliers to the positions that their neighbors predict.

    Args:
        mask_centers: The RAS centroid of each mask, by body index.

    Returns:
        The (bodies, 3) RAS points, and the indices of those that moved.
    """
    if len(mask_centers) < FITTING.min_masks_for_prediction:
        return vertebral_column.ras, []
    points = frame.from_ras(vertebral_column.ras)
    points[list(mask_centers)] = frame.from_ras(list(mask_centers.values()))
    arc_lengths = np.append(0, np.cumsum(compute_segment_lengths(points[:, :2])))
    heights = compute_level_heights(points)
    realigned, outlier_indices = points.copy(), []
    for index in body_indices:
        first, second = sorted(mask_centers.keys() - {index}, key=lambda other: (abs(other - index), other))[:2]
        slope = (points[first, 2] - points[second, 2]) / (arc_lengths[first] - arc_lengths[second])
        expected = np.clip(points[first, 2] + slope * (arc_lengths[index] - arc_lengths[first]), *frame.bounds[:, 2])
        if abs(expected - points[index, 2]) > FITTING.max_center_offset[2] * heights[index]:
            realigned[index, 2] = expected
            outlier_indices.append(index)
    return frame.to_ras(realigned), outlier_indices


def _find_complete_bodies(vertebral_column: Column) -> list[int]:
    """Return the indices of the complete bodies, except C1, which is a ring.

    A body that the user added has no level evidence, and is included.
    """
    is_atlas = vertebral_column.evidence[:, C1] > np.delete(vertebral_column.evidence, C1, 1).max(1)
    return np.flatnonzero(vertebral_column.is_complete & ~is_atlas).tolist()


def segment_with_retries(
    vertebral_column: Column, body_indices: Sequence[int], frame: SagittalFrame, network: ShapeNetwork
) -> Iterator[tuple[int, BodySegmentation]]:
    """Yield the index and segmentation of each of `body_indices` with a plausible mask, as soon as it is final."""
    initial_poses = _estimate_initial_poses(vertebral_column, frame) if body_indices else []
    poses = {index: initial_poses[index] for index in body_indices}
    pending: dict[int, BodySegmentation] = {}
    for _ in range(FITTING.max_attempts):
        results = zip(poses, network.segment(frame, poses.values()), strict=True)
        poses = {}
        for index, segmentation in results:
            if not has_body(segmentation):
                continue
            centroid = frame.from_ras(segmentation.crop.to_ras(segmentation.body.centroid))
            if not _is_same_body(segmentation, centroid, initial_poses[index]):
                continue
            if is_plausible(segmentation):
                pending[index] = segmentation
            if better_pose := _propose_better_pose(segmentation, centroid):
                poses[index] = better_pose
            elif index in pending:
                yield index, pending.pop(index)
    yield from pending.items()


def _estimate_initial_poses(vertebral_column: Column, frame: SagittalFrame) -> list[CropPose]:
    poses = estimate_crop_poses(frame.from_ras(vertebral_column.ras))
    for index in np.flatnonzero(np.isin(vertebral_column.evidence.argmax(1), FITTING.deep_levels)):
        poses[index] = replace(poses[index], level_height=FITTING.deep_level_scale * poses[index].level_height)
    return poses


def _is_same_body(segmentation: BodySegmentation, centroid: Array, initial_pose: CropPose) -> bool:
    """Return whether the mask, whose (3,) frame `centroid` is given, belongs to the body at `initial_pose`."""
    pose = segmentation.crop.pose
    inferior, posterior, _ = (centroid - initial_pose.center) / pose.level_height
    longitudinal_shift = inferior * np.cos(pose.sagittal_angle) + posterior * np.sin(pose.sagittal_angle)
    return bool(abs(longitudinal_shift) <= FITTING.max_longitudinal_shift)


def _propose_better_pose(segmentation: BodySegmentation, centroid: Array) -> CropPose | None:
    """Return a recentered or enlarged pose, or None if the body fits its crop."""
    pose = segmentation.crop.pose
    if is_overflowing_crop(segmentation):
        return replace(pose, center=centroid, level_height=FITTING.overflow_scale * pose.level_height)
    if (np.abs(centroid - pose.center) > np.multiply(FITTING.max_center_offset, pose.level_height)).any():
        return replace(pose, center=centroid)
    return None


def _compute_center_ras(segmentation: BodySegmentation, is_complete: bool) -> Array:
    """Return the (3,) RAS centroid of the body."""
    _, row, column = segmentation.body.centroid
    return segmentation.crop.to_ras(np.array([_find_middle_slice(segmentation, is_complete), row, column]))


def fit_complete_shape(segmentation: BodySegmentation, frame: SagittalFrame, is_end_body: bool = True) -> Shape | None:
    """Return the body's shape with its voxel height, cortex refinement and attenuation. None if it is truncated.

    Blank voxels next to the body indicate truncation only if `is_end_body`. Elsewhere they are a disc, in a scan
    that shows only bone.
    """
    shape, volume = None if is_truncated(segmentation) else fit_shape(segmentation), frame.volume
    if shape is None:
        return None
    superior = np.array(shape.axes.up)
    margin_mm = FITTING.endplate_margin * segmentation.crop.pose.level_height
    margin_points = frame.from_ras(_compute_points_beyond_endplates(shape, margin_mm * superior))
    if frame.compute_edge_distances(margin_points).min() <= 0 or (
        is_end_body and any(map(frame.is_padding, margin_points))
    ):
        return None
    _, voxel_depth, voxel_height = volume.compute_voxel_lengths(np.array(shape.axes)).tolist()
    uncertainty = compute_mask_uncertainty(segmentation)
    shape = replace(shape, voxel_height=voxel_height, voxel_depth=voxel_depth, mask_uncertainty=uncertainty)
    if frame.is_hounsfield and volume.spacing_known:
        shape = refine_shape_to_cortex(shape, volume)
    if not volume.may_be_ct:
        return shape
    attenuation = measure_attenuation(shape, segmentation.crop, volume)
    if isinstance(attenuation, Limitation):
        return replace(shape, attenuation_limitation=attenuation)
    return replace(shape, attenuation=attenuation)


def _compute_points_beyond_endplates(shape: Shape, superior_offset: Array) -> Array:
    """Return (4, 3) RAS points at `superior_offset` beyond both endplates, which the scan must cover.

    A mask can end before the edge that truncates its body, which would then be mistaken for a fracture.
    """
    superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = np.array(shape.corners)
    above, below = (
        np.outer(FITTING.endplate_check_fractions, anterior - posterior) + posterior
        for anterior, posterior in ((superior_anterior, superior_posterior), (inferior_anterior, inferior_posterior))
    )
    return np.vstack([above + superior_offset, below - superior_offset])


def fit_shape(segmentation: BodySegmentation) -> Shape | None:
    body, rotation = segmentation.body, 0.0
    if body.is_full_width_visible:
        subsample = np.s_[:, ::2, ::2]  # the map is smooth, so a quarter of the pixels suffice
        _, _, slope_per_two_columns = fit_plane_slopes(
            segmentation.maps[io.MIDLINE_CHANNEL][subsample], body.probabilities[subsample]
        )
        rotation = slope_per_two_columns / 2 / io.CROP_GRID.pixel_size
    return body.fit_shape(_find_middle_slice(segmentation), rotation)


def _find_middle_slice(segmentation: BodySegmentation, is_complete: bool = True) -> float:
    """Return the centroid's fractional slice.

    If the scan ends inside the body, the predicted midline is used instead.
    """
    body, lateral_offsets = segmentation.body, segmentation.crop.lateral_offsets
    if body.is_full_width_visible and is_complete:
        return float(body.centroid[0])
    midline_offset = (
        np.average(segmentation.maps[io.MIDLINE_CHANNEL], weights=body.probabilities)
        if np.ptp(lateral_offsets) >= FITTING.min_width_for_midline
        else 0.0
    )
    return float(np.interp(midline_offset, lateral_offsets, range(len(lateral_offsets))))

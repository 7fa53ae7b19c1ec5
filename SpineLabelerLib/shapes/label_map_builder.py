"""Rasterize the body and disc masks of a result on the scan's voxel grid."""

from __future__ import annotations

import os
from collections.abc import Mapping
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.label_maps import allocate_label_map, find_mapped_bounds
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.shapes import network_io as io
from SpineLabelerLib.shapes.crops import compute_slice_weights
from SpineLabelerLib.shapes.fitting import segment_with_retries
from SpineLabelerLib.shapes.network import BodySegmentation, load_shape_network
from SpineLabelerLib.spine.anatomy import VERSE_CODES

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

BoxSlices = tuple[slice, ...]
MAX_ABS_LOGIT = 4.0
"""Logits are clipped to this before interpolation. Otherwise a very confident pixel would displace the boundary."""


class LabelMapBuilder:
    """Builds the label maps of one result on one scan. C1, and any body without a valid mask, are omitted."""

    def __init__(self, volume: Volume, spine: Spine, model: str | os.PathLike[str] | None = None) -> None:
        network = load_shape_network(ModelDirectory.open(model or spine.model))
        self._volume, self._spine = volume, spine
        frame = spine.frame_in(volume)
        levels = {
            spine.column.find_body_index(vertebra.ras): vertebra.name
            for vertebra in spine.vertebrae
            if vertebra.name != "C1"
        }
        segmentations = dict(segment_with_retries(spine.column, list(levels), frame, network))
        self._segmentations: Mapping[str, BodySegmentation] = {
            levels[body_index]: segmentations[body_index] for body_index in sorted(segmentations)
        }

    def build_body_map(self) -> Volume:
        """Return the label map of the vertebral bodies, with VerSe label values."""
        label_map = self._allocate_label_map()
        standardized_map = label_map.standardize_axes(self._spine.orientation)
        for level, body in self._segmentations.items():
            _paint_label(standardized_map, [(body, io.BODY_CHANNEL)], VERSE_CODES[level])
        return label_map

    def build_disc_map(self) -> Volume:
        """Return the label map of the discs, each with the value of the vertebra above it.

        The predictions from the crops of the two adjacent bodies are averaged.
        """
        label_map = self._allocate_label_map()
        standardized_map = label_map.standardize_axes(self._spine.orientation)
        for upper, lower in pairwise(vertebra.name for vertebra in self._spine.vertebrae):
            sides = ((upper, io.INFERIOR_DISC_CHANNEL), (lower, io.SUPERIOR_DISC_CHANNEL))
            predictions = [
                (self._segmentations[level], channel) for level, channel in sides if level in self._segmentations
            ]
            if predictions and upper != "C1":
                _paint_label(standardized_map, predictions, VERSE_CODES[upper])
        return label_map

    def _allocate_label_map(self) -> Volume:
        scan = self._volume
        return Volume(
            allocate_label_map(scan.voxels.shape), scan.ijk_to_ras, scan.spacing_known, doubts=self._spine.reasons
        )


def _paint_label(standardized_map: Volume, predictions: list[tuple[BodySegmentation, int]], label_value: int) -> None:
    """Set to `label_value` the unlabeled voxels of a standardized label map where the summed logits are positive."""
    if box := _find_bounds(standardized_map, *predictions[0]):
        is_foreground = (
            sum(_resample_logits(standardized_map, box, segmentation, channel) for segmentation, channel in predictions)
            > 0
        )
        voxels = standardized_map.voxels[box]
        voxels[is_foreground & (voxels == 0)] = label_value


def _find_bounds(standardized_map: Volume, segmentation: BodySegmentation, channel: int) -> BoxSlices | None:
    """Return the voxel bounds of the structure in output `channel`, or None if it is empty or outside the label map."""
    return find_mapped_bounds(
        segmentation.maps[channel] > -1,
        lambda indices: standardized_map.to_ijk(segmentation.crop.to_ras(indices))[:, ::-1],
        standardized_map.voxels.shape,
    )


def _resample_logits(standardized_map: Volume, box: BoxSlices, segmentation: BodySegmentation, channel: int) -> Array:
    """Return the (rows, columns, slices) logits of `channel` at the voxels of `box`.

    A crop lies in the scan's planes, so all planes share the same in-plane sample positions.
    """
    to_crop = np.linalg.inv(segmentation.crop.index_to_ras) @ standardized_map.ijk_to_ras[:, [2, 1, 0, 3]]
    in_plane = np.moveaxis(np.mgrid[box[0], box[1], :1], 0, -1)[:, :, 0]
    slices, rows, columns = np.moveaxis(transform_points(to_crop, in_plane), -1, 0)
    logits = segmentation.maps[channel].clip(-MAX_ABS_LOGIT, MAX_ABS_LOGIT)
    planes = interpolate_bilinear(np.ascontiguousarray(logits.transpose(1, 2, 0)), rows, columns)
    steps = to_crop[0, 2] * np.arange(box[2].start, box[2].stop)
    if not segmentation.crop.pose.coronal_slope:  # all pixels share the same slice weights
        return planes @ compute_slice_weights(slices[0, 0] + steps, len(logits))
    return (planes[:, :, None] @ compute_slice_weights(slices[..., None] + steps, len(logits)))[:, :, 0]

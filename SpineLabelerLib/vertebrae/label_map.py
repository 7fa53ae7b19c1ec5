"""Build the label map of a result's whole vertebrae."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from SpineLabelerLib.geometry.label_maps import allocate_label_map
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.shapes.crops import CropPose
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.vertebrae.network import load_logit_predictor
from SpineLabelerLib.vertebrae.segmentation import compute_poses, paint_vertebrae

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine


def is_ct_volume(volume: Volume) -> bool:
    """Return whether whole vertebrae can be segmented in `volume`: a CT in Hounsfield units with several slices."""
    return volume.is_hounsfield and volume.modality != "MR" and min(volume.voxels.shape) > 1


def build_vertebra_poses(frame: SagittalFrame, spine: Spine) -> dict[str, CropPose]:
    """Return the pose of each presacral vertebra of `spine`, which must have at least one vertebra."""
    vertebrae = spine.vertebrae
    return compute_poses(frame, [vertebra.name for vertebra in vertebrae], [vertebra.ras for vertebra in vertebrae])


def build_vertebra_map(volume: Volume, spine: Spine, model: str | os.PathLike[str] | None = None) -> Volume:
    """Return the vertebrae of `spine` from C1 to the last lumbar one, with VerSe values, on the grid of `volume`.

    Raises:
        InputError: If `volume` is not a CT volume in Hounsfield units.
    """
    if not is_ct_volume(volume):
        raise InputError(
            "Whole vertebrae need a CT volume in Hounsfield units. For MR or a single slice, segment the bodies."
        )
    label_map = Volume(allocate_label_map(volume.voxels.shape), volume.ijk_to_ras, doubts=spine.reasons)
    if spine.vertebrae:
        frame = spine.frame_in(volume)
        predict = load_logit_predictor(ModelDirectory.open(model or spine.model))
        labels = label_map.standardize_axes(spine.orientation).voxels
        paint_vertebrae(labels, frame, build_vertebra_poses(frame, spine), predict)
    return label_map

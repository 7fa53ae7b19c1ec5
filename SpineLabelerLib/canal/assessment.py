"""Assess each lumbar disc: recognize the sequence, find the midsagittal slice, measure the sac and grade the disc."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.network import CanalNetwork, SlicePrediction
from SpineLabelerLib.canal.sac_widths import SacWidths, estimate_diameter, measure_sac_widths
from SpineLabelerLib.geometry.arrays import as_point, sigmoid
from SpineLabelerLib.geometry.coverage import find_padding_values
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.crops import BodyCrop
from SpineLabelerLib.spine.anatomy import get_region
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.disc_assessment import DiscAssessment, SacDiameter
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.vertebra import Vertebra

ASSESSED_THORACIC_LEVELS = ("T11", "T12", "T13")
"""Measurements start at the thoracolumbar disc. The disc above is assessed too, in case the numbering is corrected."""
REQUIRED_PIXELS = np.s_[6:-6, 8:-10]
"""The part of a disc crop that must have been acquired: the disc, and the canal to the middle of both bodies."""
CANAL_PIXELS = np.s_[6:-6, 38:56]


@dataclass(frozen=True)
class AssessmentParameters:
    """Lengths are in level heights. The thresholds were chosen on held-out training subjects."""

    min_t2_probability: float = 0.8
    """Of the mean logit over the discs."""
    max_pixel_size: float = 1 / 18
    """About 2 mm."""
    max_slice_spacing: float = 1 / 5
    """About 7 mm. A localizer's slices are thicker, and blur the sac into the arch."""
    min_acquired_fraction: float = 0.97
    max_padding_fraction: float = 0.15
    """Of `CANAL_PIXELS`. It is not 0, because cortical bone can have the value of black padding."""
    near_half_width: float = 0.12
    near_slice_count: int = 3
    """The slices that are searched first: those nearest to the bodies' centers."""
    wide_half_width: float = 0.35
    """Searched if none of those is midsagittal, because rotation displaces the canal from the bodies."""
    min_grading_midline_probability: float = 0.05
    min_midline_probability: float = 0.5
    """For the diameter. The sac is round, so any other slice underestimates it. A slice that is wider than both
    adjacent slices is also accepted."""
    min_body_widths: tuple[float, float] = (0.25, 0.2)
    """About 9 and 7 mm. If the sac is narrower behind the upper or lower body, it ends or is cut tangentially."""
    max_boundary_uncertainty: float = 0.2


PARAMETERS = AssessmentParameters()


def assess_discs(column: Column, vertebrae: Sequence[Vertebra], frame: SagittalFrame, network: CanalNetwork) -> Column:
    """Return `column` with `Shape.inferior_disc` set for its lumbar `vertebrae`. A CT's column is unchanged."""
    body_indices = [index for index in find_lumbar_body_indices(column, vertebrae, frame) if column.shapes[index]]
    if not body_indices:
        return column
    poses = io.estimate_disc_poses(frame.from_ras(column.ras))
    crops = [io.extract_disc_crop(frame, poses[index], PARAMETERS.near_half_width) for index in body_indices]
    central_predictions = network.predict_slices((crop, list_slices_by_offset(crop)[0]) for crop in crops)
    is_t2 = is_t2_weighted(central_predictions)
    for index, central_prediction in zip(body_indices, central_predictions, strict=True):
        assessment = DiscAssessment(as_point(column.ras[index : index + 2].mean(0)))
        if limitation := _find_image_limitation(central_prediction.crop, frame) if is_t2 else Limitation.NOT_T2:
            assessment = replace(assessment, limitation=limitation)
        else:
            assessment = _assess_disc(assessment, _predict_midline_slices(central_prediction, frame, network), network)
        shape = column.shapes[index]
        column = column.replace_shape(index, shape and replace(shape, inferior_disc=assessment))
    return column


def find_lumbar_body_indices(column: Column, vertebrae: Sequence[Vertebra], frame: SagittalFrame) -> list[int]:
    """Return the index in `column` of each of `vertebrae` that lies above an assessed disc. A CT has none."""
    if frame.is_hounsfield or frame.volume.modality == "CT":
        return []
    indices = (
        column.find_body_index(vertebra.ras)
        for vertebra in vertebrae
        if get_region(vertebra.name) == "lumbar" or vertebra.name in ASSESSED_THORACIC_LEVELS
    )
    return [index for index in indices if index + 1 < len(column)]


def list_slices_by_offset(crop: BodyCrop) -> list[int]:
    """Return the slice indices of `crop`, nearest to the bodies' centers first."""
    return np.argsort(np.abs(crop.lateral_offsets), kind="stable").tolist()


def is_t2_weighted(predictions: Sequence[SlicePrediction]) -> bool:
    """Return whether the scan of `predictions` is T2-weighted without fat suppression."""
    mean_logit = np.mean([prediction.scores[io.T2] for prediction in predictions])
    return bool(sigmoid(mean_logit) >= PARAMETERS.min_t2_probability)


def _find_image_limitation(crop: BodyCrop, frame: SagittalFrame) -> Limitation | None:
    row_size, column_size, slice_spacing = frame.voxel_mm / crop.pose.level_height
    if max(row_size, column_size) > PARAMETERS.max_pixel_size or slice_spacing > PARAMETERS.max_slice_spacing:
        return Limitation.LOW_RESOLUTION
    if crop.in_scan[REQUIRED_PIXELS].mean() < PARAMETERS.min_acquired_fraction:
        return Limitation.MISSING_VOXELS
    is_padding = np.isin(
        crop.pixels[list_slices_by_offset(crop)[0]][CANAL_PIXELS], find_padding_values(frame.volume.voxels)
    )
    return Limitation.MISSING_VOXELS if is_padding.mean() > PARAMETERS.max_padding_fraction else None


def _predict_midline_slices(
    central_prediction: SlicePrediction, frame: SagittalFrame, network: CanalNetwork
) -> list[SlicePrediction]:
    """Return the predictions of the central slices, or of a wider range if none of those is midsagittal."""
    crop = central_prediction.crop
    adjacent_indices = list_slices_by_offset(crop)[1 : PARAMETERS.near_slice_count]
    predictions = [central_prediction, *network.predict_slices((crop, index) for index in adjacent_indices)]
    if not adjacent_indices or any(map(_is_midsagittal, predictions)):
        return predictions
    wide_crop = io.extract_disc_crop(frame, crop.pose, PARAMETERS.wide_half_width)
    return network.predict_slices((wide_crop, index) for index in range(len(wide_crop.pixels)))


def _is_midsagittal(prediction: SlicePrediction) -> bool:
    return prediction.midline_probability >= PARAMETERS.min_midline_probability


def _assess_disc(
    assessment: DiscAssessment, predictions: Sequence[SlicePrediction], network: CanalNetwork
) -> DiscAssessment:
    """Return `assessment` with the values that the slices of `predictions` support."""
    midline_probabilities = [prediction.midline_probability for prediction in predictions]
    if max(midline_probabilities) < PARAMETERS.min_grading_midline_probability:
        return replace(assessment, limitation=Limitation.OFF_MIDLINE)
    scores = np.average([prediction.scores for prediction in predictions], 0, midline_probabilities)
    assessment = replace(
        assessment,
        pfirrmann_grade=network.calibration.compute_pfirrmann_grade(scores),
        herniation_probability=network.calibration.compute_herniation_probability(scores),
    )
    sacs = {item.slice_index: sigmoid(item.sac_logits) * item.crop.in_scan for item in predictions}
    slice_index = max(sacs, key=lambda index: estimate_diameter(sacs[index]))
    widths = measure_sac_widths(sacs[slice_index])
    if widths is None:
        return replace(assessment, limitation=Limitation.SAC_NOT_IN_SLICE)
    is_local_maximum = {slice_index - 1, slice_index + 1} <= sacs.keys()
    if not (is_local_maximum or any(map(_is_midsagittal, predictions))):
        return replace(assessment, limitation=Limitation.OFF_MIDLINE)
    if np.less(widths.body_widths, PARAMETERS.min_body_widths).any():
        return replace(assessment, limitation=Limitation.SAC_NOT_IN_SLICE)
    if widths.boundary_uncertainty > PARAMETERS.max_boundary_uncertainty:
        return replace(assessment, limitation=Limitation.UNCERTAIN_POINTS)
    return replace(assessment, sac=_build_sac_diameter(widths, predictions[0].crop, slice_index))


def _build_sac_diameter(widths: SacWidths, crop: BodyCrop, slice_index: int) -> SacDiameter:
    """Convert the `widths` in slice `slice_index` of `crop` to RAS millimeters."""
    anterior, posterior = map(as_point, crop.to_ras(np.insert(widths.endpoints, 0, slice_index, 1)))
    upper_width, lower_width = (width * crop.pose.level_height for width in widths.body_widths)
    return SacDiameter((anterior, posterior), (upper_width, lower_width))

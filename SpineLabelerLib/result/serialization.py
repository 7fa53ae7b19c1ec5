"""Serialization of a `Spine` to the result JSON. It includes the column, so a loaded result can still be corrected.

Every key is spelled out here and in `deserialization`, so renaming a field does not change the format.
"""

import json
from typing import Any

import numpy as np

from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.result.deserialization import FORMAT_NAME, FORMAT_VERSION, parse_result
from SpineLabelerLib.result.disc_assessment_format import serialize_disc_assessment
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.provenance import Provenance
from SpineLabelerLib.spine.shape import Attenuation, Shape
from SpineLabelerLib.spine.vertebra import Disc, Vertebra


def summarize_spine(spine: Spine) -> dict[str, Any]:
    """Return the part of the result JSON that `spinelabeler label --json` prints."""
    return {
        "status": str(spine.status),
        "reasons": list(spine.reasons),
        "counted_from": list(spine.counted_from),
        "counting": spine.counting,
        "vertebrae": [_serialize_vertebra(vertebra) for vertebra in spine.vertebrae],
        "discs": [_serialize_disc(disc) for disc in spine.discs],
        "runner_up": list(spine.runner_up),
        "notes": list(spine.notes),
        "units": spine.units,
        "measurements": [_serialize_measurement(measurement) for measurement in spine.measurements],
    }


def to_json(spine: Spine) -> str:
    """Return the result JSON of `spine`."""
    document = {
        "format": FORMAT_NAME,
        "version": FORMAT_VERSION,
        **summarize_spine(spine),
        "variant": _serialize_variant(spine.variant),
        "chosen_variant": spine.chosen_variant and _serialize_variant(spine.chosen_variant),
        "pins": dict(spine.pins),
        "confirmed": spine.confirmed,
        "corrected": spine.corrected,
        "source_notes": spine.provenance.notes,
        "contrast_agent": spine.provenance.contrast_agent,
        "unenhanced": spine.provenance.unenhanced,
        "tube_voltage_kv": spine.provenance.tube_voltage_kv,
        "provenance": _serialize_provenance(spine.provenance),
        "column": _serialize_column(spine.column),
    }
    return json.dumps(document, default=np.ndarray.tolist)


def from_json(content: str | bytes) -> Spine:
    """Parse a result JSON of any released version.

    Raises:
        InputError: If `content` is not a result, or is damaged or inconsistent.
    """
    return parse_result(content, Spine)


def _serialize_variant(variant: Variant) -> dict[str, int]:
    return {"thoracic": variant.thoracic, "lumbar": variant.lumbar}


def _serialize_vertebra(vertebra: Vertebra) -> dict[str, Any]:
    return {
        "name": vertebra.name,
        "ras": vertebra.ras,
        "confidence": vertebra.confidence,
        "inferred": vertebra.inferred,
        "note": vertebra.note,
        "certain": vertebra.certain,
        "shape": vertebra.shape and _serialize_shape(vertebra.shape),
    }


def _serialize_disc(disc: Disc) -> dict[str, Any]:
    return {"name": disc.name, "ras": disc.ras, "normal": disc.normal}


def _serialize_shape(shape: Shape) -> dict[str, Any]:
    return {
        "corners": shape.corners,
        "middles": shape.middles,
        "in_3d": shape.in_3d,
        "attenuation": shape.attenuation and _serialize_attenuation(shape.attenuation),
        "voxel_height": shape.voxel_height,
        "voxel_depth": shape.voxel_depth,
        "mask_uncertainty": shape.mask_uncertainty,
        "limitations": shape.limitations,
        "attenuation_limitation": shape.attenuation_limitation,
        **({"edited": True} if shape.is_edited else {}),
        "inferior_disc": shape.inferior_disc and serialize_disc_assessment(shape.inferior_disc),
    }


def _serialize_attenuation(attenuation: Attenuation) -> dict[str, Any]:
    return {
        "mean": attenuation.mean,
        "region": {"centre": attenuation.region.centre, "tips": attenuation.region.semi_axis_endpoints},
    }


def _serialize_measurement(measurement: Measurement) -> dict[str, Any]:
    """Measurements are written for other programs and never parsed, because they are recomputed from the shapes."""
    return {
        "name": measurement.name,
        "level": measurement.level,
        "value": measurement.value,
        "unit": measurement.unit,
        "label": measurement.label,
        "certain": measurement.certain,
        "vertebrae": measurement.vertebrae,
        "note": measurement.note,
    }


def _serialize_provenance(provenance: Provenance) -> dict[str, Any]:
    exam_digests = {"exam_digests": provenance.exam_digests} if provenance.exam_digests else {}
    return {
        "fingerprint": provenance.fingerprint,
        "modality": provenance.modality,
        "series": provenance.series,
        "detector": provenance.detector,
        "model": provenance.model,
        "software": provenance.software,
        **exam_digests,
    }


def _serialize_column(column: Column) -> dict[str, Any]:
    return {
        "ras": column.ras,
        "evidence": column.evidence,
        "anchors": column.landmark_probabilities,
        "scores": column.scores,
        "whole": column.is_complete,
        "discs": column.discs,
        "confident_from": column.min_sacral_confidence,
        "cautions": column.quality_warnings,
        "scan_doubts": column.acquisition_warnings,
        "notes": column.notes,
        "dismissed_findings": column.dismissed_findings,
        "shapes": [shape and _serialize_shape(shape) for shape in column.shapes],
        "shape_limitations": column.shape_limitations,
        "ribs": column.ribs,
        "oddities": column.anomalies,
        "axes": column.axes,
        "direction_known": column.is_direction_known,
        "field_of_view": column.field_of_view,
        "extensions": [
            {
                "series": extension.series,
                "superior": extension.is_superior,
                "column": _serialize_column(extension.column),
            }
            for extension in column.extensions
        ],
    }

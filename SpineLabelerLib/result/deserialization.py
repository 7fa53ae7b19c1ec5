"""Parsing of the result JSON, in every version that has been released."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from SpineLabelerLib.geometry.arrays import as_point
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION
from SpineLabelerLib.labeling.numbering_text import find_used_landmarks
from SpineLabelerLib.result.disc_assessment_format import parse_disc_assessment
from SpineLabelerLib.result.validation import iter_inconsistencies
from SpineLabelerLib.spine.anatomy import Variant, parse_level
from SpineLabelerLib.spine.column import Column, ColumnExtension
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.provenance import Provenance, UserCorrections
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi, Shape
from SpineLabelerLib.spine.vertebra import Disc, Status, Vertebra
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

FORMAT_NAME, FORMAT_VERSION = "spinelabeler-spine", 3
SUPPORTED_VERSIONS = (1, 2, 3)
"""Each version only adds keys, so an earlier one is parsed with defaults for the missing keys."""
SPACING_KNOWN_BY_UNITS = {"mm": True, "pixels": False}

T = TypeVar("T")


def parse_result(content: str | bytes, spine_class: type[Spine]) -> Spine:
    """Parse and validate a result JSON, and return an instance of `spine_class`.

    Raises:
        InputError: If `content` is not a result, or is damaged or inconsistent. The message is written to follow a
            file name.
    """
    try:
        stored = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON ({error}).") from None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT_NAME:
        raise InputError("not a SpineLabeler result. Only the plain .json format can be loaded.")
    if stored.get("version") not in SUPPORTED_VERSIONS:
        raise InputError(
            f"the format version is {stored.get('version')!r}; expected one of {SUPPORTED_VERSIONS}. "
            "If it is newer, upgrade SpineLabeler."
        )
    try:
        spine = _parse_spine(stored, spine_class)
    except InputError as error:
        raise InputError(f"the result is damaged. {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise InputError(f"the result is incomplete or damaged ({error!r}).") from None
    if inconsistency := next(iter_inconsistencies(spine), None):
        raise InputError(
            f"the result is inconsistent: {inconsistency}. Correct levels in SpineLabeler, not in the file."
        )
    return spine


def _parse_spine(stored: dict[str, Any], spine_class: type[Spine]) -> Spine:
    status, vertebrae = Status(stored["status"]), tuple(map(_parse_vertebra, stored["vertebrae"]))
    if status == Status.CONFIDENT and not all(vertebra.certain for vertebra in vertebrae):
        raise InputError("The status is confident, but a vertebra is uncertain.")
    provenance, column = _parse_provenance(stored), _parse_column(stored["column"])
    if "counted_from" in stored:
        counted_from = _parse_strings(stored["counted_from"])
    else:  # version 1
        centers = {vertebra.name: vertebra.ras for vertebra in vertebrae}
        counted_from = find_used_landmarks(column, centers, has_pins=bool(provenance.corrections.pins))
    return spine_class(
        status=status,
        vertebrae=vertebrae,
        discs=tuple(Disc(disc["name"], as_point(disc["ras"]), as_point(disc["normal"])) for disc in stored["discs"]),
        reasons=_parse_strings(stored["reasons"]),
        runner_up=tuple(None if level is None else parse_level(level) for level in stored["runner_up"]),
        variant=_parse_variant(stored["variant"]),
        counted_from=counted_from,
        provenance=provenance,
        column=column,
    )


def _parse_variant(stored: dict[str, Any]) -> Variant:
    return Variant(stored["thoracic"], stored["lumbar"])


def _parse_vertebra(stored: dict[str, Any]) -> Vertebra:
    return Vertebra(
        name=parse_level(stored["name"]),
        ras=as_point(stored["ras"]),
        confidence=float(stored["confidence"]),
        inferred=_require_type(stored["inferred"], bool),
        note=_require_type(stored.get("note", ""), str),
        certain=_require_type(stored.get("certain", True), bool),  # in version 1, Spine derives it from the status
        shape=_parse_shape(stored.get("shape")),
    )


def _parse_shape(stored: dict[str, Any] | None) -> Shape | None:
    if stored is None:
        return None
    return Shape(
        corners=stored["corners"],
        middles=stored["middles"],
        in_3d=_require_type(stored["in_3d"], bool),
        attenuation=_parse_attenuation(stored["attenuation"]) if stored.get("attenuation") else None,
        voxel_height=_parse_finite_float(stored.get("voxel_height", 0)),
        voxel_depth=_parse_finite_float(stored.get("voxel_depth", 0)),
        mask_uncertainty=_parse_finite_float(stored.get("mask_uncertainty", 0)),
        limitations=tuple(map(Limitation, _parse_strings(stored.get("limitations", [])))),
        attenuation_limitation=_parse_optional_limitation(stored.get("attenuation_limitation")),
        is_edited=_require_type(stored.get("edited", False), bool),
        inferior_disc=parse_disc_assessment(stored["inferior_disc"]) if stored.get("inferior_disc") else None,
    )


def _parse_optional_limitation(stored: str | None) -> Limitation | None:
    return None if stored is None else Limitation(stored)


def _parse_attenuation(stored: dict[str, Any]) -> Attenuation:
    region = EllipsoidRoi(stored["region"]["centre"], stored["region"]["tips"])
    return Attenuation(_parse_finite_float(stored["mean"]), region)


def _parse_provenance(stored: dict[str, Any]) -> Provenance:
    def get_string(key: str) -> str:
        return _require_type(stored.get("provenance", {}).get(key, ""), str)

    corrections = UserCorrections(
        pins={level: as_point(ras) for level, ras in stored["pins"].items()},
        variant=None if stored["chosen_variant"] is None else _parse_variant(stored["chosen_variant"]),
        confirmed=_require_type(stored["confirmed"], bool),
        corrected=_require_type(stored["corrected"], bool),
    )
    tube_voltage_kv = stored.get("tube_voltage_kv")
    return Provenance(
        fingerprint=get_string("fingerprint"),
        exam_digests=_parse_strings(stored.get("provenance", {}).get("exam_digests", [])),
        modality=get_string("modality"),
        series=get_string("series"),
        contrast_agent=_require_type(stored.get("contrast_agent", False), bool),
        unenhanced=_require_type(stored.get("unenhanced", False), bool),
        tube_voltage_kv=None if tube_voltage_kv is None else _parse_finite_float(tube_voltage_kv),
        spacing_known=SPACING_KNOWN_BY_UNITS[stored["units"]],
        notes=_parse_strings(stored["source_notes"]),
        detector=get_string("detector"),
        model=get_string("model"),
        software=get_string("software"),
        corrections=corrections,
    )


def _parse_column(stored: dict[str, Any]) -> Column:
    return Column(
        ras=stored["ras"],
        evidence=stored["evidence"],
        landmark_probabilities=stored["anchors"],
        scores=stored["scores"],
        is_complete=stored["whole"],
        discs=stored["discs"],
        min_sacral_confidence=_parse_finite_float(stored["confident_from"]),
        quality_warnings=_parse_strings(stored.get("cautions", [])),
        acquisition_warnings=_parse_strings(stored.get("scan_doubts", [])),
        notes=_parse_strings(stored.get("notes", [])),
        dismissed_findings=tuple(map(_parse_strings, stored.get("dismissed_findings", []))),
        shapes=tuple(map(_parse_shape, stored.get("shapes", []))),
        shape_limitations=tuple(map(_parse_optional_limitation, stored.get("shape_limitations", []))),
        ribs=stored.get("ribs", ()),
        anomalies=stored.get("oddities", ()),
        axes=stored.get("axes", HEADER_ORIENTATION),
        is_direction_known=_require_type(stored.get("direction_known", True), bool),
        field_of_view=stored.get("field_of_view", ()),
        extensions=tuple(map(_parse_extension, stored.get("extensions", []))),
    )


def _parse_extension(stored: dict[str, Any]) -> ColumnExtension:
    return ColumnExtension(
        _parse_strings(stored["series"]), _require_type(stored["superior"], bool), _parse_column(stored["column"])
    )


def _require_type(value: object, expected_type: type[T]) -> T:
    """Return `value` unconverted. Conversion would hide damage: `bool("false")` is true, and a string is iterable."""
    if not isinstance(value, expected_type):
        raise TypeError(f"expected {expected_type.__name__}, got {type(value).__name__}")
    return value


def _parse_finite_float(value: Any) -> float:
    return float(np.asarray_chkfinite(value, float))


def _parse_strings(values: object) -> tuple[str, ...]:
    return tuple(_require_type(value, str) for value in _require_type(values, list))

"""The numbering of a lumbar column with the bodies of a localizer above it, on synthetic columns."""

from dataclasses import replace

import numpy as np
import pytest
from support.spines import (
    BODY_SPACING_MM,
    get_certain_levels,
    get_levels,
    get_reason_codes,
    list_levels,
    make_ambiguous_column,
    make_column,
)

from SpineLabelerLib import Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.column import Anomaly, ColumnExtension
from SpineLabelerLib.spine.uncertainty import ReasonCode

LUMBAR_LEVELS = list_levels("L1", "S1")
POOR = {"quality_warnings": ("The image is noisy.",)}


def add_localizer(column, last_level="T12", gap_indices=(), **changes):
    """Return `column` with a superior extension from C2 to `last_level`, whose fields are replaced by `changes`."""
    upper = make_column(list_levels("C2", last_level), gap_indices=gap_indices)
    ras = upper.ras - upper.ras[-1] + column.ras[0] + [0, 0, BODY_SPACING_MM]
    return replace(column, extensions=(ColumnExtension(("7",), True, replace(upper, ras=ras, **changes)),))


def list_anomalies(last_level):
    """Return the anomalies of a localizer whose C5 may contain another vertebra."""
    levels = list_levels("C2", last_level)
    return [Anomaly.POSSIBLE_UNDETECTED_VERTEBRA if level == "C5" else Anomaly.NONE for level in levels]


@pytest.fixture
def lumbar_column():
    return make_column(LUMBAR_LEVELS)


@pytest.fixture
def transitional_column():
    """A column whose last body is S1 with probability 0.7, and otherwise L5."""
    return make_ambiguous_column(LUMBAR_LEVELS, list_levels("T12", "L5"), 0.7)


def test_localizer_adds_landmark_and_no_vertebra(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column))
    assert spine.counted_from == ("C2", "sacrum")
    assert get_certain_levels(spine) == LUMBAR_LEVELS
    assert "series 7" in spine.counting


def test_localizer_resolves_transitional_junction(transitional_column):
    assert get_reason_codes(assign_levels(transitional_column)) == [ReasonCode.AMBIGUOUS_SACRUM]
    assert get_certain_levels(assign_levels(add_localizer(transitional_column))) == LUMBAR_LEVELS


@pytest.mark.parametrize("changes", [POOR, {"gap_indices": [9]}, {"anomalies": list_anomalies("T12")}])
def test_unreliable_localizer_adds_no_confidence(transitional_column, changes):
    spine = assign_levels(add_localizer(transitional_column, **changes))
    assert get_reason_codes(spine)[0] == ReasonCode.AMBIGUOUS_SACRUM
    assert get_certain_levels(spine) == []
    assert spine.counted_from == ("sacrum",)


def test_poor_localizer_that_agrees_is_only_noted(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column, **POOR))
    assert spine.status == "confident"
    assert "series 7" in spine.notes[-1]


@pytest.mark.parametrize(("last_level", "presacral_count"), [("L1", 25), ("T11", 23)])
def test_localizer_finds_variant(lumbar_column, last_level, presacral_count):
    spine = assign_levels(add_localizer(lumbar_column, last_level))
    assert 7 + spine.variant.thoracic + spine.variant.lumbar == presacral_count
    assert get_reason_codes(spine) == [ReasonCode.ANATOMICAL_VARIANT]


def test_choosing_detected_variant_resolves_it(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column, "L1")).with_variant(Variant(lumbar=6))
    assert get_certain_levels(spine) == ["L2", "L3", "L4", "L5", "L6", "S1"]


def test_poor_localizer_that_disagrees_keeps_levels_and_adds_uncertainty(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column, "L1", **POOR))
    assert get_levels(spine) == LUMBAR_LEVELS
    assert get_reason_codes(spine) == [ReasonCode.SERIES_DISAGREEMENT]
    assert get_certain_levels(spine) == []


def test_plausible_localizer_finds_variant_with_uncertainty(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column, "L1", anomalies=list_anomalies("L1")))
    assert spine.variant.thoracic + spine.variant.lumbar == 18
    assert get_reason_codes(spine) == [ReasonCode.ANATOMICAL_VARIANT, ReasonCode.SERIES_DISAGREEMENT]


def test_localizer_whose_landmark_is_overruled_adds_uncertainty(lumbar_column):
    evidence_one_level_lower = make_column(list_levels("C3", "T12"), evidence_strength=10).evidence
    spine = assign_levels(add_localizer(lumbar_column, "T11", evidence=evidence_one_level_lower))
    assert ReasonCode.LANDMARK_MISMATCH in get_reason_codes(spine)


def test_pin_resolves_disagreement(lumbar_column):
    spine = assign_levels(add_localizer(lumbar_column, "L1", **POOR))
    assert corrections.pin_level(spine, 4, "L5").status == "confident"


def test_reason_indices_refer_to_labeled_scan(transitional_column):
    column = add_localizer(transitional_column.replace_anomaly(2, Anomaly.BLOCK_VERTEBRA))
    assert [reason.affected_indices for reason in assign_levels(column).uncertainty_reasons] == [(1, 2, 3)]


def test_loaded_result_keeps_localizer_through_correction(transitional_column):
    spine = from_json(to_json(assign_levels(add_localizer(transitional_column))))
    moved = corrections.move_vertebra(spine, 2, np.add(spine.vertebrae[2].ras, [0, 1, 0]))
    assert get_certain_levels(moved) == LUMBAR_LEVELS


def test_added_vertebra_is_not_counted_twice(lumbar_column):
    spine = corrections.add_vertebra(assign_levels(add_localizer(lumbar_column)), (0, 0, 2))
    assert get_certain_levels(spine) == ["T12", *LUMBAR_LEVELS]
    assert spine.counted_from == ("C2", "sacrum")


def test_localizer_follows_transform(transitional_column):
    spine = assign_levels(add_localizer(transitional_column))
    moved = corrections.transform_spine(spine, lambda points: points + [0, 0, 200])
    assert moved.with_variant(None).counted_from == ("C2", "sacrum")

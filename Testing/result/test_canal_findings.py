"""Stored disc assessments become measurements and findings, and follow corrections."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.box_spines import make_box_spine

from SpineLabelerLib import InputError
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import assign_levels, replace_shapes
from SpineLabelerLib.spine.disc_assessment import DiscAssessment, SacDiameter
from SpineLabelerLib.spine.limitations import Limitation


def make_assessed_spine(upper_level="L4", diameter=14.0, body_widths=(15.0, 15.0), **fields):
    """Return a box spine with an assessment of the disc below `upper_level`. A `diameter` of None withholds the sac."""
    spine = make_box_spine()
    column, index = spine.column, [vertebra.name for vertebra in spine.vertebrae].index(upper_level)
    center = column.ras[index : index + 2].mean(0)
    sac = diameter and SacDiameter((tuple(center - [0, 16, 0]), tuple(center - [0, 16 + diameter, 0])), body_widths)
    fields = {"pfirrmann_grade": 2, "herniation_probability": 0.01} | fields
    shape = replace(column.shapes[index], inferior_disc=DiscAssessment(tuple(center), sac=sac, **fields))
    return replace_shapes(spine, column.replace_shape(index, shape))


def test_ratio_divides_the_diameter_by_the_mean_body_width():
    assert make_assessed_spine(diameter=7, body_widths=(12, 16)).measure("canal_ratio", "L4-L5") == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("options", "expected_codes"),
    [
        ({}, []),
        ({"diameter": 6}, ["canal_narrowing"]),
        ({"diameter": 7.5, "body_widths": (9, 9)}, []),  # uniformly small
        ({"diameter": 7.5, "body_widths": (16, 7)}, []),  # tapering
        ({"pfirrmann_grade": 3}, []),
        ({"pfirrmann_grade": 4}, ["disc_degeneration"]),
        ({"herniation_probability": 0.5}, ["disc_herniation"]),
    ],
)
def test_only_notable_values_are_findings(options, expected_codes):
    findings = make_assessed_spine(**options).findings
    assert [finding.code for finding in findings if finding.code != "disc_height_loss"] == expected_codes


@pytest.mark.parametrize(("diameter", "expected"), [(6.5, False), (7.5, True)])
def test_narrowing_near_the_threshold_is_borderline(diameter, expected):
    findings = make_assessed_spine(diameter=diameter).findings
    assert [finding.borderline for finding in findings if finding.code == "canal_narrowing"] == [expected]


def test_improbable_herniation_is_borderline():
    findings = make_assessed_spine(herniation_probability=0.15).findings
    assert [finding.borderline for finding in findings if finding.code == "disc_herniation"] == [True]


def test_withheld_diameter_has_its_reason():
    spine = make_assessed_spine(diameter=None, limitation=Limitation.OFF_MIDLINE)
    assert {item.name: item.reason for item in spine.unmeasured if item.level == "L4-L5"} == {
        "canal_diameter": Limitation.OFF_MIDLINE.reason,
        "canal_ratio": Limitation.OFF_MIDLINE.reason,
    }


def test_thoracic_disc_is_not_measured():
    assert make_assessed_spine("T11").measure("canal_diameter", "T11-T12") is None


def test_assessment_follows_a_renumbering():
    spine = make_assessed_spine("L3", diameter=6)
    renumbered = spine.with_pins({"L2": spine.vertebrae[-4].ras})
    assert renumbered.measure("canal_diameter", "L2-L3") == pytest.approx(6)


def test_assessment_is_withheld_after_its_lower_body_is_removed():
    spine = make_assessed_spine("L2", diameter=6)
    corrected = assign_levels(spine.column.remove_body(len(spine.column) - 4))
    assert corrected.get_measurements("canal_diameter") == []


def test_transform_scales_the_diameter_and_keeps_the_ratio():
    assessment = make_assessed_spine(diameter=6).vertebrae[-3].shape.transform(lambda points: 2 * points).inferior_disc
    assert (assessment.sac.length, assessment.sac.ratio) == pytest.approx((12, 0.4))


def test_assessment_survives_serialization():
    spine = make_assessed_spine(diameter=6)
    assert from_json(to_json(spine)).measurements == spine.measurements


@pytest.mark.parametrize(("key", "value"), [("pfirrmann_grade", 7), ("herniation_probability", np.nan), ("sac", {})])
def test_damaged_assessment_is_rejected(key, value):
    document = json.loads(to_json(make_assessed_spine()))
    document["vertebrae"][-3]["shape"]["inferior_disc"][key] = value
    with pytest.raises(InputError, match="damaged"):
        from_json(json.dumps(document))

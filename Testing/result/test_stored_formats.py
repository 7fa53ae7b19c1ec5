"""Frozen result files, as releases wrote them. Never regenerate the files in `fixtures`.

Release 0.2.0 wrote the `format-2-*.json` files. The anomalies and weakened evidence in `format-2-anomalies.json` and
the ribs in `format-2-ct.json` are simulated. The first release wrote the others, in format 1.
"""

import json
from pathlib import Path

import pytest
from support.spines import get_centers, get_levels, list_levels

from SpineLabelerLib import Spine, Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.spine.ribs import Rib
from SpineLabelerLib.spine.uncertainty import ReasonCode

FIXTURE_DIRECTORY = Path(__file__).parent / "fixtures"
FORMAT_1_NAMES = ["release-corrected", "release-uncertain", "spine-format-1"]
FORMAT_2_NAMES = [f"format-2-{case}" for case in ("confident", "uncertain", "corrected", "anomalies", "ct")]
DERIVED_TEXT_KEYS = ("counting", "notes")
"""These sentences are generated on every save, so their wording follows the current release."""


def load_fixture(name) -> Spine:
    return Spine.load(FIXTURE_DIRECTORY / f"{name}.json")


def read_document(name):
    return json.loads((FIXTURE_DIRECTORY / f"{name}.json").read_bytes())


def assert_contains(actual, expected):
    """Assert that two JSON values are equal, except that objects in `actual` may have additional keys."""
    if isinstance(expected, dict):
        for key in expected:
            assert_contains(actual[key], expected[key])
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_format_2_loses_no_stored_value(name):
    expected, actual = read_document(name), json.loads(to_json(load_fixture(name)))
    assert expected.pop("version") == 2
    assert len(actual["notes"]) == len(expected["notes"])
    for key in DERIVED_TEXT_KEYS:
        del expected[key], actual[key]
    # The height loss is derived from the stored heights, by a model that has changed since. The Cobb angle is now
    # withheld where the slices do not cover every body.
    for document in (expected, actual):
        document["measurements"] = [
            item
            for item in document["measurements"]
            if item["name"] not in ("height_loss", "genant_grade", "cobb_angle")
        ]
    # Measurements are recomputed, and the last bits of their values depend on the platform.
    for measurement in expected["measurements"]:
        measurement["value"] = pytest.approx(measurement["value"], abs=1e-9)
    assert_contains(actual, expected)


@pytest.mark.parametrize("name", FORMAT_2_NAMES)
def test_format_2_column_reproduces_stored_levels(name):
    stored = load_fixture(name)
    renumbered = stored.with_pins(stored.pins)
    assert [renumbered.label(vertebra) for vertebra in renumbered.vertebrae] == list(
        map(stored.label, stored.vertebrae)
    )
    assert renumbered.counted_from == stored.counted_from


def test_format_2_keeps_corrections():
    spine = load_fixture("format-2-corrected")
    assert list(spine.pins) == ["L3", "S1"]
    assert spine.chosen_variant == Variant(lumbar=6)
    assert spine.confirmed
    assert spine.vertebrae[2].note == "wedged, 25 % — see “prior”"


def test_format_2_keeps_ribs_and_attenuation():
    spine = load_fixture("format-2-ct")
    assert spine.column.ribs[1:3] == ((Rib.FULL, Rib.FULL), (Rib.NONE, Rib.STUMP))
    assert spine.measure("attenuation", "T12") == pytest.approx(210, abs=0.5)


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("format-2-confident", []),
        ("format-2-uncertain", [ReasonCode.NO_LANDMARK]),
        ("format-2-anomalies", [ReasonCode.AMBIGUOUS_SACRUM, ReasonCode.VERTEBRAL_ANOMALY]),
        ("release-uncertain", [ReasonCode.NO_LANDMARK]),
    ],
)
def test_reasons_in_earlier_wording_have_codes(name, codes):
    assert [reason.code for reason in load_fixture(name).uncertainty_reasons] == codes


def test_anomaly_reason_in_earlier_wording_is_not_repeated_as_note():
    (note,) = load_fixture("format-2-anomalies").notes
    assert note.startswith("L3? and L4? ")


def test_confirm_turns_anomaly_reason_into_note():
    notes = load_fixture("format-2-anomalies").confirm().notes
    assert [note.split()[:3] for note in notes] == [["L1", "and", "L2"], ["L3", "and", "L4"]]


def test_transitional_reason_in_earlier_wording_is_reported_once():
    assert load_fixture("format-2-anomalies").report().count("transitional") == 1


@pytest.mark.parametrize("name", FORMAT_1_NAMES)
def test_format_1_loses_no_stored_value(name):
    expected = read_document(name)
    assert expected.pop("version") == 1
    assert_contains(json.loads(to_json(load_fixture(name))), expected)


def test_format_1_keeps_corrections():
    spine = load_fixture("release-corrected")
    assert get_levels(spine) == [*list_levels("T12", "L5"), "L6", "S1"]
    assert list(spine.pins) == ["L4", "S1"]
    assert spine.chosen_variant == Variant(lumbar=6)
    assert spine.confirmed
    assert spine.corrected


def test_format_1_has_empty_provenance():
    provenance = load_fixture("release-corrected").provenance
    assert provenance.fingerprint == ""
    assert provenance.model == ""


def test_format_1_result_can_be_edited():
    spine = load_fixture("release-corrected")
    edited = corrections.move_vertebra(spine, 0, get_centers(spine)["T12"] + 1)
    assert get_levels(edited) == get_levels(spine)
    assert edited.confirmed
    assert edited.notes == spine.notes


def test_format_1_corrections_can_be_removed():
    assert get_levels(load_fixture("release-corrected").with_pins({}).with_variant(None)) == list_levels("T11", "S1")


def test_format_1_keeps_evidence_that_pin_overrides():
    spine = load_fixture("spine-format-1")
    assert get_levels(spine) == list_levels("L2", "S1")
    assert get_levels(spine.with_pins({})) == list_levels("L1", "L5")


def test_format_1_uncertain_result_has_only_uncertain_levels():
    spine = load_fixture("release-uncertain")
    assert [spine.label(vertebra) for vertebra in spine.vertebrae] == ["T10?", "T11?", "T12?", "L1?"]
    assert not any(vertebra.certain for vertebra in spine.vertebrae)


def test_format_1_confident_result_has_only_certain_levels():
    assert all(vertebra.certain for vertebra in load_fixture("release-corrected").vertebrae)


def test_format_1_derives_counted_from():
    assert [load_fixture(name).counted_from for name in FORMAT_1_NAMES] == [("sacrum", "pin"), (), ("pin",)]

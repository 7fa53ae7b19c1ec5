"""Writing, parsing and validating the result JSON."""

import json
from dataclasses import replace
from functools import reduce
from operator import getitem

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.box_spines import make_box_spine
from support.spines import add_ribs, list_levels, make_column

from SpineLabelerLib import InputError, OutputError, PinError, Spine, Status, Variant, Vertebra
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, summarize_spine, to_json
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LEVELS, REPORTABLE_LEVELS, VARIANTS
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.provenance import Provenance

CORRECTIONS = st.one_of(
    st.tuples(st.just(corrections.delete_vertebra)),
    st.tuples(st.just(corrections.pin_level), st.sampled_from(REPORTABLE_LEVELS)),
    st.tuples(st.just(corrections.set_note), st.text(max_size=9)),
    st.tuples(st.just(corrections.move_vertebra), st.tuples(st.just(3), st.just(0), st.integers(-300, 30))),
    st.tuples(
        st.just(lambda spine, _, ras: corrections.add_vertebra(spine, ras)), st.tuples(*[st.integers(-99, 0)] * 3)
    ),
    st.tuples(st.just(lambda spine, _, variant: corrections.choose_variant(spine, variant)), st.sampled_from(VARIANTS)),
    st.tuples(st.just(lambda spine, _: spine.confirm())),
)
"""A function of a spine and a vertebra index, followed by its remaining arguments."""
PROVENANCE_STRINGS = {
    "fingerprint": "f",
    "modality": "MR",
    "series": "2",
    "detector": "dpm",
    "model": "m",
    "software": "1.0",
}


@pytest.fixture
def corrected_spine():
    """L3 to S1 at -30 to -120 mm, with a pin, a chosen variant, a note and a confirmation."""
    spine = assign_levels(make_column(list_levels("L3", "S1")), {"L4": (0, 0, -60)}, Variant())
    return corrections.set_note(spine, 0, "wedged").confirm()


@pytest.fixture
def spine_with_provenance(corrected_spine):
    provenance = replace(
        corrected_spine.provenance, notes=("Used series 2.",), spacing_known=False, **PROVENANCE_STRINGS
    )
    return replace(corrected_spine, provenance=provenance)


@pytest.fixture
def document_with_ribs():
    return json.loads(to_json(assign_levels(add_ribs(make_column(list_levels("T10", "L2")), "RR RR Rs -? --"))))


@given(st.integers(0, 20), st.integers(1, 20), st.booleans(), st.booleans(), st.text(max_size=20))
def test_round_trip_preserves_result_and_evidence(first_index, body_count, is_pinned, is_confirmed, text):
    vertebral_column = make_column(LEVELS[first_index : first_index + body_count])
    spine = assign_levels(replace(vertebral_column, quality_warnings=("Low contrast.",), acquisition_warnings=(text,)))
    spine = replace(spine, provenance=Provenance(notes=(text,), spacing_known=is_pinned))
    point = spine.vertebrae[0].ras
    spine = spine.with_pins({"T4": point}) if is_pinned else spine
    spine = spine.confirm() if is_confirmed else spine
    loaded = from_json(to_json(spine))
    assert loaded == spine
    assert to_json(loaded) == to_json(spine)
    assert loaded.with_pins({"C3": point}) == spine.with_pins({"C3": point})


@given(st.lists(st.tuples(st.integers(0, 7), CORRECTIONS), min_size=4, max_size=10))
def test_round_trip_after_any_sequence_of_corrections(corrections):
    spine = assign_levels(make_column(list_levels("T12", "S2")))
    for index, (correct, *arguments) in corrections:
        try:
            spine = correct(spine, index % len(spine.vertebrae), *arguments) if spine.vertebrae else spine
        except PinError:
            continue
        assert from_json(to_json(spine)) == spine


@pytest.mark.parametrize(
    ("key_path", "expected"),
    [
        (["format"], "spinelabeler-spine"),
        (["version"], 3),
        (["status"], "confident"),
        (["units"], "pixels"),
        (["variant"], {"thoracic": 12, "lumbar": 5}),
        (["chosen_variant"], {"thoracic": 12, "lumbar": 5}),
        (["pins"], {"L4": [0, 0, -60]}),
        (["confirmed"], True),
        (["corrected"], True),
        (["source_notes"], ["Used series 2."]),
        (["provenance"], PROVENANCE_STRINGS),
        (["vertebrae", 0, "name"], "L3"),
        (["vertebrae", 0, "ras"], [0, 0, -30]),
        (["vertebrae", 0, "inferred"], False),
        (["vertebrae", 0, "note"], "wedged"),
        (["counted_from"], ["sacrum", "pin"]),
        (["counting"], "Counted from the sacrum and the pin on L4, assuming five lumbar vertebrae."),
        (["discs", 0], {"name": "L3-L4", "ras": [0, 0, -45], "normal": [0, 0, 1]}),
        (["notes"], ["Used series 2.", "The image has no pixel size: coordinates are pixels, not millimetres."]),
    ],
)
def test_written_values(spine_with_provenance, key_path, expected):
    assert reduce(getitem, key_path, json.loads(to_json(spine_with_provenance))) == expected


def test_document_includes_summary(spine_with_provenance):
    expected = json.loads(json.dumps(summarize_spine(spine_with_provenance)))
    assert expected.items() <= json.loads(to_json(spine_with_provenance)).items()


def test_round_trip_preserves_provenance(spine_with_provenance):
    assert from_json(to_json(spine_with_provenance)) == spine_with_provenance


def test_round_trip_preserves_acquisition_settings(corrected_spine):
    provenance = replace(corrected_spine.provenance, unenhanced=True, tube_voltage_kv=80.0)
    assert from_json(to_json(replace(corrected_spine, provenance=provenance))).provenance == provenance


def test_round_trip_preserves_validity_of_shapes():
    validity = {
        "voxel_depth": 2.0,
        "limitations": (Limitation.OFF_MIDLINE,),
        "attenuation_limitation": Limitation.METAL,
    }
    spine = make_box_spine(L1=validity)
    assert from_json(to_json(spine)) == spine


def test_round_trip_preserves_limitations_of_bodies_without_shape():
    limitations = (Limitation.TRUNCATED, None, None)
    spine = assign_levels(replace(make_column(list_levels("L4", "S1")), shape_limitations=limitations))
    assert from_json(to_json(spine)).column.shape_limitations == limitations


def test_round_trip_preserves_dismissed_findings():
    spine = assign_levels(make_column(list_levels("L4", "S1")).replace_dismissed_findings(1, ("height_loss",)))
    assert from_json(to_json(spine)).column.dismissed_findings == ((), ("height_loss",), ())


def test_round_trip_preserves_exam_digests(corrected_spine):
    spine = replace(corrected_spine, provenance=replace(corrected_spine.provenance, exam_digests=("ab", "cd")))
    assert from_json(to_json(spine)).provenance.exam_digests == ("ab", "cd")


def test_certainty_is_stored_per_vertebra():
    spine = assign_levels(make_column([*list_levels("C1", "L2"), *list_levels("L2", "S1")]))
    assert [vertebra["certain"] for vertebra in json.loads(to_json(spine))["vertebrae"]] == [True] * 19 + [False] * 7
    assert from_json(to_json(spine)) == spine


def test_round_trip_without_spine():
    spine = Spine(status=Status.NO_SPINE, reasons=("This detector was made for MR.",))
    assert from_json(to_json(spine)) == spine


def test_round_trip_of_result_without_column():
    spine = Spine(status=Status.CONFIDENT, vertebrae=(Vertebra("L3", (0, 0, 0), 0.0),))
    assert from_json(to_json(spine)) == spine
    document = json.loads(to_json(spine))
    assert document["vertebrae"][0]["inferred"] is False
    assert document["column"]["confident_from"] == 1


def test_vertebra_is_certain_by_default():
    assert Vertebra("L3", (0, 0, 0), 1.0).certain


def test_loaded_result_is_renumbered_from_stored_ribs(document_with_ribs):
    assert document_with_ribs["column"]["ribs"][2:4] == [["full", "stump"], ["none", "unseen"]]
    assert from_json(json.dumps(document_with_ribs)).with_pins({}).counted_from == ("last rib",)


def test_invalid_rib_value_is_rejected(document_with_ribs):
    document_with_ribs["column"]["ribs"][0][0] = "long"
    with pytest.raises(InputError, match="damaged"):
        from_json(json.dumps(document_with_ribs))


def test_missing_ribs_load_as_unknown(document_with_ribs):
    del document_with_ribs["column"]["ribs"]
    assert from_json(json.dumps(document_with_ribs)).with_pins({}).counted_from == ()


def test_save_does_not_overwrite_by_default(corrected_spine, tmp_path):
    (path := tmp_path / "a.json").write_text("existing")
    with pytest.raises(OutputError, match="exists"):
        corrected_spine.save(path)
    assert path.read_text() == "existing"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_load_accepts_windows_encodings(corrected_spine, tmp_path, encoding):
    text = json.dumps(json.loads(to_json(corrected_spine)), indent=2)
    (tmp_path / "a.json").write_text(text, encoding, newline="\r\n")
    assert Spine.load(tmp_path / "a.json") == corrected_spine


def test_load_accepts_rounded_coordinates_and_integral_floats(corrected_spine):
    document = json.loads(to_json(corrected_spine).replace('"lumbar": 5', '"lumbar": 5.0'))
    document["vertebrae"][1]["ras"][0] = 0.05
    assert from_json(json.dumps(document)).with_variant(None).variant.levels[-3] == "L5"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "not valid JSON"),
        pytest.param("[" * 100_000, "not valid JSON", id="nested"),
        ("[]", "not a SpineLabeler result"),
        ('{"format": "another", "version": 2}', "not a SpineLabeler result"),
        ('{"format": "zoo", "version": 2}', "not a SpineLabeler result"),
        ('{"format": "spinelabeler-spine", "version": 4}', "newer"),
        ('{"format": "spinelabeler-spine", "version": 1}', "incomplete"),
    ],
)
def test_error_for_other_json_includes_file_name(tmp_path, content, message):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(InputError, match=f"a.json: .*{message}"):
        Spine.load(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        (("vertebrae", 2, "name"), "L4", "two vertebrae are named L4"),
        (("vertebrae", 2, "name"), "L1", "not in order"),
        (("vertebrae", 2, "name"), "L6", "has no L6"),
        (("vertebrae", 0, "name"), "L2", "discs are not named after"),
        (("vertebrae", 0, "name"), "L9", "damaged. 'L9' is not a vertebra"),
        (("vertebrae", 0, "confidence"), 1.01, "between 0 and 1"),
        (("vertebrae", 0, "confidence"), -0.01, "between 0 and 1"),
        (("vertebrae", 0, "confidence"), float("nan"), "between 0 and 1"),
        (("vertebrae", 0, "ras", 0), 0.2, "L3 is not on a body"),
        (("vertebrae", 0, "ras", 0), None, "damaged"),
        (("vertebrae", 0, "note"), "flat", "the note on L3"),
        (("vertebrae", 0, "inferred"), "false", "damaged"),
        (("vertebrae", 0, "certain"), False, "confident, but a vertebra is uncertain"),
        (("discs", 1, "name"), "L3-L4", "discs are not named after"),
        (("runner_up",), ["L2"], "runner_up has length 1"),
        (("runner_up",), ["L2"] * 5, "runner_up has length 5"),
        (("status",), "no-spine", "no-spine, with 4 vertebrae"),
        (("status",), "uncertain", "confirmed, but"),
        (("reasons",), ["A reason."], "confident, but reasons is not empty"),
        (("reasons",), "A reason.", "damaged"),
        (("pins", "L4"), [0, 0, -90], "the pin L4"),
        (("pins", "T1"), [0, 0, -90], "the pin T1"),
        (("chosen_variant", "lumbar"), 6, "differs from chosen_variant"),
        (("counted_from",), ["navel"], "counted_from has a value other than"),
        (("pins",), {}, "includes a pin, but pins is empty"),
        (("confirmed",), "false", "damaged"),
        (("units",), "cm", "damaged"),
        (("column", "confident_from"), None, "damaged"),
        (("column", "scores"), [1], "scores has length 1; expected 4"),
        (("column", "scores"), [1] * 5, "scores has length 5; expected 4"),
        (("column", "evidence", 0, 0), float("inf"), "evidence must be finite"),
        (("column", "notes"), ["wedged"], "notes has length 1; expected 4"),
        (("column", "notes"), ["wedged"] * 5, "notes has length 5; expected 4"),
    ],
)
def test_damaged_or_inconsistent_result_is_rejected(corrected_spine, key_path, value, message):
    document = json.loads(to_json(corrected_spine))
    reduce(getitem, key_path[:-1], document)[key_path[-1]] = value
    with pytest.raises(InputError, match=message):
        from_json(json.dumps(document))

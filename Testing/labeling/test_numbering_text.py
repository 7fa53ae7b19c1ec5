"""`Spine.counted_from` and the `Spine.counting` sentence."""

import json
from dataclasses import replace

import numpy as np
import pytest
from support.spines import get_centers, list_levels, make_column

from SpineLabelerLib import Spine, Status, Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS

LUMBAR_SENTENCE = "Counted up from the sacrum, assuming five lumbar vertebrae."


@pytest.fixture
def lumbar_spine():
    return assign_levels(make_column(list_levels("T11", "S1")))


def test_lumbar_scan_is_counted_from_sacrum(spine):
    assert spine.counted_from == ("sacrum",)
    assert spine.counting == LUMBAR_SENTENCE


def test_label_command_prints_numbering_basis(phantom_file, run_command):
    document = json.loads(run_command("label", phantom_file, "--json")[1])
    assert document["counted_from"] == ["sacrum"]
    assert document["counting"] == LUMBAR_SENTENCE


@pytest.mark.parametrize(
    ("first", "last", "landmarks", "counted_from", "sentence"),
    [
        ("T5", "T9", (), (), "No anatomical landmark supports the numbering, so the levels are estimated."),
        ("C1", "T3", ["C2"], ("C2",), "Counted down from C2."),
        ("C1", "T12", LANDMARK_LEVELS, ("C2", "first rib"), "Counted down from C2 and the first rib."),
        ("T1", "L2", ["T1"], ("first rib",), "Counted down from the first rib, assuming twelve thoracic vertebrae."),
        ("S1", "S2", ["S1"], ("sacrum",), "Counted up from the sacrum."),
        (
            "T1",
            "S1",
            ["S1"],
            ("sacrum",),
            "Counted up from the sacrum, assuming twelve thoracic and five lumbar vertebrae.",
        ),
        (
            "C1",
            "S1",
            LANDMARK_LEVELS,
            ("C2", "first rib", "sacrum"),
            "Counted from C2, the first rib and the sacrum, assuming twelve thoracic and five lumbar vertebrae.",
        ),
    ],
)
def test_sentence_depends_on_field_of_view(first, last, landmarks, counted_from, sentence):
    spine = assign_levels(make_column(list_levels(first, last), landmarks=landmarks))
    assert spine.counted_from == counted_from
    assert spine.counting == sentence


@pytest.mark.parametrize(
    ("variant", "region_sizes"),
    [
        (Variant(12, 5), "five lumbar"),
        (Variant(12, 6), "six lumbar"),
        (Variant(11, 4), "eleven thoracic and four lumbar"),
        (Variant(13, 5), "thirteen thoracic and five lumbar"),
    ],
)
def test_sentence_states_chosen_variant(lumbar_spine, variant, region_sizes):
    expected = f"Counted up from the sacrum, assuming {region_sizes} vertebrae."
    assert lumbar_spine.with_variant(variant).counting == expected


@pytest.mark.parametrize("offset", [-1, 1])
def test_pin_that_overrides_sacrum_is_only_reference(lumbar_spine, offset):
    assert corrections.shift_levels(lumbar_spine, offset).counted_from == ("pin",)


def test_sentence_lists_all_pins(lumbar_spine):
    body_centers = get_centers(lumbar_spine)
    pinned = lumbar_spine.with_pins({"T12": body_centers["L1"], "L1": body_centers["L2"]})
    assert pinned.counting.startswith("Counted from the pins on T12 and L1, assuming twelve thoracic")


@pytest.mark.parametrize("offset", [-1, 1])
def test_landmark_that_conflicts_with_levels_is_not_listed(offset):
    lumbar_column = make_column(list_levels("L1", "S2"))
    spine = assign_levels(
        replace(lumbar_column, landmark_probabilities=np.roll(lumbar_column.landmark_probabilities, offset, 0))
    )
    assert spine.counted_from == ()


def test_result_without_spine_has_empty_sentence():
    assert Spine(status=Status.NO_SPINE).counting == ""

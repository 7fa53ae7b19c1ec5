from itertools import pairwise

import pytest
import slicer

from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT, VARIANTS
from SpineLabelerLib.writers.palette import UNCERTAIN_COLOR
from SpineLabelerLib.writers.segments import get_segment_properties


@pytest.mark.parametrize(
    ("label", "value", "code"),
    [
        ("C2", 2, "39976000"),
        ("T12", 19, "23215003"),
        ("L4", 23, "11994002"),
        ("S1", 26, "65985001"),
        ("L4-L5", 23, "84020006"),
        ("T13", 28, "51282000"),  # The generic code for a vertebra.
        ("L4?", 23, "51282000"),
        ("L6-S1", 25, "421060004"),  # The code for the spine.
        ("L4-L5?", 23, "421060004"),
    ],
)
def test_slicer_reads_snomed_code_of_level(label, value, code):
    segment, entry = get_segment_properties(label), slicer.vtkSlicerTerminologyEntry()
    assert (segment.name, segment.value) == (label, value)
    assert slicer.vtkSlicerTerminologiesModuleLogic().DeserializeTerminologyEntry(segment.terminology, entry)
    assert (entry.GetCategoryObject().GetCodeValue(), entry.GetTypeObject().GetCodeValue()) == ("123037004", code)


def test_adjacent_levels_have_distinct_bright_colors():
    colors = [get_segment_properties(name).color for name in TYPICAL_VARIANT.levels[:-1]]
    assert all(superior != inferior for superior, inferior in pairwise(colors))
    assert max(map(max, colors)) == 255
    assert min(map(max, colors)) > 128


def test_uncertain_level_is_orange():
    assert get_segment_properties("L3?").color == UNCERTAIN_COLOR


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_adjacent_uncertain_levels_have_distinct_colors(variant):
    colors = [get_segment_properties(f"{name}?").color for name in variant.levels[:-1]]
    assert all(abs(superior[0] - inferior[0]) > 50 for superior, inferior in pairwise(colors))

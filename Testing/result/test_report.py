from dataclasses import replace

import numpy as np
import pytest
from support.box_spines import make_box_spine
from support.spines import list_levels, make_ambiguous_column

from SpineLabelerLib import Spine, Status, Variant
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.shape import INFERIOR_POSTERIOR, Attenuation, EllipsoidRoi

NORMAL_BODY = {"heights": (19.5, 19.5, 19.5)}
NORMAL_BODIES = dict.fromkeys(list_levels("T10", "S1"), NORMAL_BODY)
"""Box options that give the discs their typical height."""


def make_attenuation_option(mean_hu):
    return {"attenuation": Attenuation(mean_hu, EllipsoidRoi((0, 0, 0), [(1, 0, 0), (0, 1, 0), (0, 0, 1)]))}


def replace_provenance(spine, **fields):
    return replace(spine, provenance=replace(spine.provenance, **fields))


@pytest.fixture
def uncertain_spine():
    return make_box_spine("T11", "L5", landmarks=(), L1={"heights": (12, 17, 22)}, L4={"anterior_mm": 6})


def test_normal_spine_has_no_section_of_findings():
    spine = make_box_spine(**NORMAL_BODIES | {"L3": NORMAL_BODY | {"anterior_mm": 3, "roll": 9}})
    assert spine.report().splitlines() == [
        "Numbering: T10 to S1 in view. Counted up from the sacrum, assuming five lumbar vertebrae.",
        "Curves: Lumbar lordosis 0° (L1 to S1). Sacral slope 0°. Angles were measured with the patient lying down.",
        "Limits: The canal, the foramina, disc contours, and cord and marrow signal were not assessed.",
    ]


def test_each_finding_appears_in_its_section():
    abnormal_bodies = {
        "T10": None,
        "T12": NORMAL_BODY | {"roll": 8},
        "L1": {"heights": (19.5, 13.65, 19.5)},
        "L2": {"heights": (19.5, 23, 19.5)},
        "L3": {"heights": (19.5, 25, 19.5)},
        "L4": NORMAL_BODY | {"anterior_mm": 6.2, "roll": -7},
    }
    report = make_box_spine(**NORMAL_BODIES | abnormal_bodies).report()
    _, bodies, alignment, discs, curves, limits = report.splitlines()
    assert bodies.startswith("Vertebral bodies: L1 has 3")
    assert bodies.endswith("middle height loss (Genant grade 2), with depressed endplates.")
    assert alignment == "Alignment: Anterolisthesis of L4 on L5, 6 mm."
    assert discs == "Discs: Reduced disc height at L2-L3 (6 mm). Reduced disc height at L3-L4 (8 mm)."
    assert "Coronal curve convex to the left, Cobb angle 15° (T12 to L4)." in curves
    assert limits.startswith("Limits: T10 could not be measured: no reliable outline was found.")


def test_displaced_posterior_corner_alone_is_not_listhesis():
    spine = make_box_spine()
    eroded = corrections.move_shape_point(
        spine, 6, INFERIOR_POSTERIOR, np.add(spine.vertebrae[6].corners[INFERIOR_POSTERIOR], [0, 6, 0])
    )
    assert eroded.measure("slip", "L4-L5") == pytest.approx(4.5)
    assert "listhesis" not in eroded.report()


def test_mild_cervical_findings_and_thoracic_slips_are_omitted():
    spine = make_box_spine("C2", "T3", C4={"heights": (14, 18, 22)}, C6={"anterior_mm": 6}, T2={"anterior_mm": 6})
    assert spine.measure("genant_grade", "C4") is None
    assert spine.measure("slip", "T2-T3") == 6
    assert [line.split(":")[0] for line in spine.report().splitlines()] == ["Numbering", "Curves", "Limits"]


def test_disc_narrowing_is_omitted_on_ct():
    spine = make_box_spine()
    assert "Discs" in spine.report()
    assert "Discs" not in replace_provenance(spine, modality="CT").report()


def test_attenuation_is_reported_at_l1():
    spine = make_box_spine(T12=make_attenuation_option(120), L1=make_attenuation_option(98.2))
    assert "Bone: Trabecular attenuation of L1 98 HU. Tube voltage unknown. Contrast status unknown." in spine.report()


def test_attenuation_skips_collapsed_l1_and_notes_contrast():
    collapsed_l1 = make_attenuation_option(200) | {"heights": (12, 12, 20)}
    spine = replace_provenance(make_box_spine(T12=make_attenuation_option(120), L1=collapsed_l1), contrast_agent=True)
    assert "of T12 120 HU. Tube voltage unknown. Acquired with contrast, which raises it." in spine.report()


@pytest.mark.parametrize("text", ["T11? to L5?", "are uncertain", "L1? has", "L4? on L5?"])
def test_uncertain_levels_are_marked_in_every_section(uncertain_spine, text):
    assert text in uncertain_spine.report()


def test_report_includes_finding_of_reason_but_not_advice(uncertain_spine):
    finding, advice = uncertain_spine.reasons[0].split(". ")
    assert finding in uncertain_spine.report()
    assert advice not in uncertain_spine.report()


def test_confirmed_report_has_no_uncertainty_markers(uncertain_spine):
    report = uncertain_spine.confirm().report()
    assert "?" not in report
    assert "The numbering was confirmed." in report


def test_variant_is_reported():
    report = make_box_spine().with_variant(Variant(lumbar=6)).report()
    assert "Variant anatomy: numbered with 12 thoracic and 6 lumbar vertebrae." in report


@pytest.mark.parametrize(
    "correct",
    [
        pytest.param(lambda spine: spine, id="uncorrected"),
        pytest.param(lambda spine: corrections.set_note(spine, 0, "wedged"), id="annotated"),
        pytest.param(lambda spine: spine.confirm(), id="confirmed"),
        pytest.param(lambda spine: corrections.pin_level(spine, 0, "L1"), id="pinned"),
    ],
)
def test_transitional_junction_is_reported_once(correct):
    spine = assign_levels(make_ambiguous_column(list_levels("L1", "S1"), list_levels("L2", "S2"), 0.7))
    assert correct(spine).report().count("transitional") == 1


def test_report_without_spine():
    assert Spine(status=Status.NO_SPINE).report() == "No spine was found in this scan."

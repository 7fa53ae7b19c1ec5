"""Height loss findings, on boxes with the typical proportions of their levels."""

from dataclasses import replace

import numpy as np
import pytest
from support.box_spines import make_box_spine
from support.spines import list_levels

from SpineLabelerLib import Spine
from SpineLabelerLib.measurement.reference_values import BODY_HEIGHTS_MM
from SpineLabelerLib.result import corrections
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.shape import SUPERIOR_ANTERIOR

SUPERIOR_MIDDLE = 4
"""An index into `Shape.points`."""
WEDGE, BICONCAVE, CRUSH = (0.65, 0.8, 1), (1, 0.65, 1), (0.65, 0.65, 0.65)
OVOID = (0.65, 0.85, 0.65)


def make_spine(first="T11", last="S1", **fractions_by_level):
    """Return a spine in which each named level retains the given fractions of its three typical heights."""
    options = {
        level: {"heights": np.multiply(BODY_HEIGHTS_MM[level], fractions_by_level.get(level, 1))}
        for level in list_levels(first, last)
        if level in BODY_HEIGHTS_MM
    }
    return make_box_spine(first, last, **options)


def remove_shape(spine, level, limitation):
    index = [vertebra.name for vertebra in spine.vertebrae].index(level)
    limitations = tuple(limitation if other == index else None for other in range(len(spine.column)))
    column = replace(spine.column.replace_shape(index, None), shape_limitations=limitations)
    return spine.renumber(column, {}, None)


def get_height_losses(spine):
    return [finding for finding in spine.findings if finding.code == "height_loss"]


def get_reported_levels(spine):
    return [finding.level for finding in get_height_losses(spine)]


@pytest.mark.parametrize("fractions", [WEDGE, BICONCAVE, CRUSH], ids=["wedge", "biconcave", "crush"])
@pytest.mark.parametrize("levels", [["L1"], ["T12", "L1"], ["T12", "L1", "L2"], ["T11", "T12", "L1", "L2"]], ids=len)
def test_adjacent_fractures_have_their_full_loss(fractions, levels):
    spine = make_spine(**dict.fromkeys(levels, fractions))
    losses = {finding.level: finding.measurements[0].value for finding in get_height_losses(spine)}
    assert losses == pytest.approx(dict.fromkeys(levels, 35), abs=3)


def test_intact_body_between_fractures_is_not_reported():
    assert get_reported_levels(make_spine(T12=CRUSH, L1=CRUSH, L3=CRUSH, L4=CRUSH)) == ["T12", "L1", "L3", "L4"]


def test_tall_body_does_not_make_its_neighbors_fractures():
    assert get_reported_levels(make_spine("L3", L4=1.3)) == []


def test_uniformly_low_spine_has_no_fracture():
    assert get_reported_levels(make_spine(**dict.fromkeys(list_levels("T11", "L5"), 0.8))) == []


def test_borderline_loss_is_stated_without_grade():
    spine = make_spine(L2=(0.82, 0.88, 1))
    assert [finding.borderline for finding in get_height_losses(spine)] == [True]
    assert spine.measure("genant_grade", "L2") is None


def test_depressed_endplate_is_reported_under_twenty_percent():
    spine = make_spine()
    middle = np.subtract(spine.vertebrae[3].shape.middles[0], [0, 0, 3.5])
    spine = corrections.move_shape_point(spine, 3, SUPERIOR_MIDDLE, middle)
    assert spine.measure("height_loss", "L2") < 20
    assert [finding.summary for finding in get_height_losses(spine)] == ["depressed superior endplate"]


def test_concave_endplates_throughout_the_spine_are_not_reported():
    assert get_reported_levels(make_spine(**dict.fromkeys(list_levels("T11", "L5"), (1, 0.88, 1)))) == []


@pytest.mark.parametrize("fractions", [(1, 0.8, 0.7), (0.72, 1, 1)], ids=["posterior wedge", "anterior corner"])
def test_one_low_wall_has_no_grade(fractions):
    spine = make_spine(L5=fractions)
    assert get_reported_levels(spine) == []
    assert ("genant_grade", "L5") in {(item.name, item.level) for item in spine.unmeasured}


def test_low_anterior_corner_that_the_user_placed_is_graded_after_loading(tmp_path):
    spine = make_spine()
    corner = np.subtract(spine.vertebrae[3].corners[SUPERIOR_ANTERIOR], [0, 0, 8])
    corrections.move_shape_point(spine, 3, SUPERIOR_ANTERIOR, corner).save(tmp_path / "spine.json")
    assert Spine.load(tmp_path / "spine.json").measure("genant_grade", "L2") == 2


def test_low_and_shallow_section_is_not_reported():
    spine = make_spine(L2=CRUSH)
    for point_index, point in enumerate(spine.vertebrae[3].corners):
        spine = corrections.move_shape_point(spine, 3, point_index, np.multiply(point, [1, 0.7, 1]))
    assert get_reported_levels(spine) == []


def test_grades_and_findings_agree():
    spine = make_spine(T12=(0.78, 1, 1), L1=WEDGE, L2=(0.82, 0.88, 1), L3=BICONCAVE, L5=(1, 0.8, 0.7))
    graded_levels = [grade.level for grade in spine.get_measurements("genant_grade") if grade.value]
    assert graded_levels == [finding.level for finding in get_height_losses(spine) if not finding.borderline]


def test_severe_cervical_fracture_is_reported():
    assert get_reported_levels(make_spine("C2", "T2", C6=0.45)) == ["C6"]


def test_collapsed_body_is_the_first_finding():
    spine = remove_shape(make_spine(T12=WEDGE), "L2", Limitation.COLLAPSED)
    assert get_reported_levels(spine) == ["L2", "T12"]


def test_collapsed_body_is_not_a_limit():
    limits = remove_shape(make_spine(), "L2", Limitation.COLLAPSED).report().partition("Limits:")[2]
    assert limits == make_spine().report().partition("Limits:")[2]


@pytest.mark.parametrize("limitation", [None, Limitation.MISSING_VOXELS])
def test_other_body_without_shape_is_no_finding(limitation):
    assert get_reported_levels(remove_shape(make_spine(), "L2", limitation)) == []


def test_spine_of_ovoid_bodies_has_no_grades():
    spine = make_spine(**dict.fromkeys(list_levels("T11", "L3"), OVOID))
    assert spine.get_measurements("genant_grade") == []


def test_small_spine_has_no_grades():
    spine = corrections.transform_spine(make_spine(L1=WEDGE), lambda points: 0.6 * points)
    assert spine.get_measurements("genant_grade") == []

"""The definition of each measurement, on box-shaped bodies with known values."""

import json
from dataclasses import replace
from math import dist

import numpy as np
import pytest
from pytest import approx
from scipy.spatial.transform import Rotation
from support.box_spines import make_box_spine
from support.spines import get_levels

from SpineLabelerLib import InputError, Variant
from SpineLabelerLib.cohort.reports.levels import build_level_rows
from SpineLabelerLib.measurement.reference_values import BODY_HEIGHTS_MM
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, summarize_spine, to_json
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi

ATTENUATION = Attenuation(123.0, EllipsoidRoi((0, 0, -120), [(8, 0, -120), (0, 7, -120), (0, 0, -114)]))


def get_values(spine):
    return {(measurement.name, measurement.level): measurement.value for measurement in spine.measurements}


def get_measurement(spine, name, level=None):
    (measurement,) = (item for item in spine.measurements if (item.name, item.level) == (name, level))
    return measurement


@pytest.fixture
def deformed_spine():
    return make_box_spine(L1={"heights": (22, 18, 22)}, L3={"anterior_mm": 6}, L5={"slope": 10})


@pytest.fixture
def uncertain_spine():
    return make_box_spine("T9", "L3", landmarks=(), L1={"heights": (15, 18, 22), "attenuation": ATTENUATION})


@pytest.fixture
def spine_with_contrast():
    spine = make_box_spine(L1={"attenuation": ATTENUATION, "voxel_height": 2.5})
    return replace(spine, provenance=replace(spine.provenance, contrast_agent=True))


def test_heights_are_invariant_to_body_rotation():
    spine = make_box_spine(L2={"heights": (20, 19, 23), "slope": 25, "roll": 15})
    heights = [spine.measure(f"{site}_height", "L2") for site in ("anterior", "middle", "posterior")]
    assert heights == approx([20, 19, 23])


def test_disc_height_is_between_endplate_middles(deformed_spine):
    heights = [deformed_spine.measure("disc_height", disc) for disc in ("T11-T12", "L1-L2", "L3-L4")]
    assert heights == approx([8, 10, 8])


def test_slip_is_positive_toward_anterior(deformed_spine):
    assert [deformed_spine.measure("slip", disc) for disc in ("L1-L2", "L2-L3", "L3-L4")] == approx([0, -6, 6])


def test_disc_angle_is_positive_for_lordosis(deformed_spine):
    assert [deformed_spine.measure("disc_angle", disc) for disc in ("L4-L5", "L5-S1")] == approx([10, -10])


@pytest.mark.parametrize(
    ("heights", "loss_percent", "grade", "site"),
    [((22, 17.16, 22), 22, 1, "middle"), ((15.4, 19, 22), 30, 2, "anterior"), ((12.1, 12.1, 11), 50, 3, "posterior")],
)
def test_height_loss_is_relative_to_posterior_wall_and_intact_neighbors(heights, loss_percent, grade, site):
    spine = make_box_spine(L2={"heights": heights})
    loss = get_measurement(spine, "height_loss", "L2")
    assert loss.value == approx(loss_percent, abs=1.6)
    assert loss.note == site
    grades = {item.level: item.value for item in spine.measurements if item.name == "genant_grade"}
    assert grades == dict.fromkeys(get_levels(spine)[:-1], 0) | {"L2": grade}


def test_adjacent_collapsed_bodies_are_both_graded():
    collapsed = {"heights": (15, 15, 15)}
    spine = make_box_spine(L1=collapsed, L2=collapsed)
    assert [spine.measure("genant_grade", level) for level in ("T12", "L1", "L2", "L3")] == [0, 2, 2, 0]


def test_typical_wedging_of_last_lumbar_body_is_not_a_loss():
    spine = make_box_spine("L1", **{f"L{number}": {"heights": BODY_HEIGHTS_MM[f"L{number}"]} for number in range(1, 6)})
    assert spine.measure("height_loss", "L5") < 10
    assert spine.with_variant(Variant(lumbar=6)).measure("height_loss", "L6") < 10


def test_normal_sagittal_curves_are_positive():
    slopes = {"C2": -8, "C7": 12, "T4": 22, "T12": -14, "L1": -10, "S1": 40}
    spine = make_box_spine("C2", "S1", **{level: {"slope": slope} for level, slope in slopes.items()})
    curves = ("cervical_lordosis", "thoracic_kyphosis", "lumbar_lordosis", "sacral_slope")
    assert [spine.measure(name) for name in curves] == approx([20, 36, 50, 40])


def test_lumbar_lordosis_uses_superior_endplates():
    spine = make_box_spine(L1={"heights": (16, 19, 22)}, S1={"heights": (28, 25, 22), "slope": 40})
    assert spine.measure("lumbar_lordosis") == approx(40 - 2 * np.degrees(np.arctan(3 / 30)))


@pytest.mark.parametrize(("side", "sign"), [("left", 1), ("right", -1)])
def test_cobb_angle_has_end_vertebrae_convexity_and_lines(side, sign):
    rolls = {"T11": 5, "T12": 12, "L4": -9, "S1": -30}
    cobb = make_box_spine(**{level: {"roll": sign * roll} for level, roll in rolls.items()}).measurements[-1]
    assert cobb.name == "cobb_angle"
    assert cobb.value == approx(21)
    assert cobb.vertebrae == ("T12", "L4")
    assert cobb.note == f"convex to the {side}"
    upper_direction, lower_direction = (np.subtract(*line) / dist(*line) for line in cobb.lines)
    assert np.degrees(np.arccos(upper_direction @ lower_direction)) == approx(21)


@pytest.mark.parametrize(("voxel_height", "end_vertebrae", "angle"), [(1.0, ("C6", "T3"), 13), (2.5, ("T1", "T3"), 6)])
def test_cobb_angle_uses_cervical_bodies_only_at_high_resolution(voxel_height, end_vertebrae, angle):
    rolls = {"C6": 9, "T1": 2, "T3": -4}
    options = {level: {"roll": roll, "voxel_height": voxel_height} for level, roll in rolls.items()}
    cobb = get_measurement(make_box_spine("C2", "T5", **options), "cobb_angle")
    assert cobb.vertebrae == end_vertebrae
    assert cobb.value == approx(angle)


@pytest.mark.parametrize("roll", [0, 0.4])
def test_cobb_angle_displayed_as_zero_has_no_convexity(roll):
    cobb = get_measurement(make_box_spine(T12={"roll": roll}), "cobb_angle")
    assert cobb.text == "0°"
    assert cobb.note == ""


def test_patient_rotation_changes_only_sacral_slope():
    l1_options = {"slope": -15, "roll": 8, "attenuation": ATTENUATION}
    spine = make_box_spine(L1=l1_options, L4={"anterior_mm": 5}, S1={"slope": 35})
    rotation = Rotation.from_euler("zyx", [15, 8, 12], degrees=True)
    original = get_values(spine)
    rotated = get_values(corrections.transform_spine(spine, lambda points: rotation.apply(points.copy())))
    assert abs(rotated.pop(("sacral_slope", None)) - original.pop(("sacral_slope", None))) > 10
    assert rotated == approx(original, abs=1e-6)


def test_each_length_equals_length_of_its_line():
    spine = make_box_spine(L1={"heights": (15, 17, 22), "slope": -8}, L4={"anterior_mm": 5})
    lengths = [measurement for measurement in spine.measurements if measurement.unit == "mm"]
    assert len(lengths) == 40
    assert [dist(*length.lines[0]) for length in lengths] == approx([abs(length.value) for length in lengths])


def test_unsupported_measurements_are_omitted():
    planar_bodies = {level: {"in_3d": False} for level in ("T10", "T11", "T12", "L5")}
    spine = make_box_spine(L1=None, L3={"voxel_height": 8.0}, **planar_bodies)
    measured_levels = {measurement.level for measurement in spine.measurements}
    assert measured_levels.isdisjoint({"T12-L1", "L1", "L1-L2", "L2-L3", "L3", "L3-L4", "S1"})
    assert [spine.measure(name) for name in ("lumbar_lordosis", "cobb_angle", "sacral_slope")] == [None, None, 0]


def test_c2_has_disc_height_but_no_body_height():
    spine = make_box_spine("C2", "C7")
    assert spine.measure("middle_height", "C2") is None
    assert spine.measure("disc_height", "C2-C3") == approx(8)


def test_unknown_spacing_leaves_only_angles_and_ratios():
    spine = make_box_spine(L1={"attenuation": ATTENUATION})
    unscaled = replace(spine, provenance=replace(spine.provenance, spacing_known=False))
    expected = {"height_loss", "genant_grade", "disc_angle", "lumbar_lordosis", "cobb_angle"}
    assert {measurement.name for measurement in unscaled.measurements} == expected


def test_measurements_of_uncertain_levels_are_marked(uncertain_spine):
    assert not any(measurement.certain for measurement in uncertain_spine.measurements)
    assert {measurement.label for measurement in uncertain_spine.measurements} >= {"L1?", "L1-L2?", "T9? to L3?"}


def test_measurements_follow_renumbering(uncertain_spine):
    renumbered = corrections.shift_levels(uncertain_spine, 1)
    assert renumbered.measure("anterior_height", " l2") == 15
    assert renumbered.measure("attenuation", "L2") == 123


def test_measurements_of_confirmed_result_are_certain(uncertain_spine):
    assert all(
        measurement.certain for measurement in corrections.shift_levels(uncertain_spine, 1).confirm().measurements
    )


@pytest.mark.parametrize(
    "arguments", [("height", "L1"), ("slip", "L4"), ("slip",), ("cobb_angle", "L1"), ("attenuation", "L9")]
)
def test_invalid_measure_arguments_raise_input_error(arguments):
    with pytest.raises(InputError):
        make_box_spine().measure(*arguments)


def test_measurement_inputs_survive_serialization(spine_with_contrast):
    assert from_json(to_json(spine_with_contrast)) == spine_with_contrast


def test_json_summary_includes_measurements(spine_with_contrast):
    expected = {
        "name": "attenuation",
        "level": "L1",
        "value": 123,
        "unit": "HU",
        "label": "L1",
        "certain": True,
        "vertebrae": ["L1"],
        "note": "with contrast",
    }
    assert expected in json.loads(json.dumps(summarize_spine(spine_with_contrast)))["measurements"]


def test_levels_table_has_level_values_in_their_row_and_curves_in_every_row():
    spine = make_box_spine(
        L1={"attenuation": ATTENUATION, "roll": 6}, L4={"anterior_mm": 5, "roll": -6}, S1={"slope": 40}
    )
    rows = {row["level"]: row for row in build_level_rows(spine, [])}
    assert [rows["L1"][name] for name in ("attenuation", "middle_height", "slip")] == [123, 22, None]
    assert [rows["L4-L5"][name] for name in ("attenuation", "middle_height", "slip")] == [None, None, 5]
    curves = {(row["sacral_slope"], row["cobb_angle"], row["cobb_ends"]) for row in rows.values()}
    assert curves == {(40, 12, "L1 to L4")}


def test_coincident_shape_points_give_finite_serializable_values():
    spine = make_box_spine()
    for point_index in range(6):
        spine = corrections.move_shape_point(spine, 4, point_index, spine.vertebrae[4].ras)
    assert np.isfinite(list(get_values(spine).values())).all()
    assert from_json(to_json(spine)).report() == spine.report()

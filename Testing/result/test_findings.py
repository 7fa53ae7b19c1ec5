import pytest
from support.box_spines import make_box_spine

from SpineLabelerLib import InputError, Spine, Status
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.records import RECORD_COLUMNS

WEDGE = {"heights": (13, 17.5, 22)}


@pytest.fixture(scope="module")
def spine():
    return make_box_spine(T10=None, T12={"roll": 8}, L1=WEDGE, L4={"anterior_mm": 6, "roll": -7})


def get_finding(spine, code):
    return next(finding for finding in spine.findings if finding.code == code)


@pytest.mark.parametrize(
    ("code", "level"), [("height_loss", "L1"), ("anterolisthesis", "L4-L5"), ("coronal_curve", None)]
)
def test_finding_has_plain_level(spine, code, level):
    assert get_finding(spine, code).level == level


def test_report_states_every_finding(spine):
    assert [finding for finding in spine.findings if finding.text not in spine.report()] == []


def test_finding_has_line_of_reduced_height(spine):
    height = next(item for item in spine.get_measurements("anterior_height") if item.level == "L1")
    assert get_finding(spine, "height_loss").lines == height.lines


def test_finding_at_uncertain_level_is_not_certain():
    finding = get_finding(make_box_spine("T11", "L5", landmarks=(), L1=WEDGE), "height_loss")
    assert (finding.level, finding.label, finding.certain) == ("L1", "L1?", False)


def test_body_without_shape_is_unmeasured_with_its_disc(spine):
    assert {item.level for item in spine.unmeasured} == {"T10", "T10-T11"}


def test_no_item_is_both_measured_and_unmeasured(spine):
    assert [item for item in spine.unmeasured if spine.measure(item.name, item.level) is not None] == []


def test_records_alternate_vertebrae_and_discs(spine):
    assert [record["level"] for record in spine.to_records()[:3]] == ["T10", "T10-T11", "T11"]


def test_records_have_all_columns(spine):
    assert {tuple(record) for record in spine.to_records()} == {RECORD_COLUMNS}


def test_record_lists_findings_of_level_and_whole_spine(spine):
    records = {record["level"]: record for record in spine.to_records()}
    assert records["L1"]["findings"] == "height_loss; coronal_curve"


def test_record_gives_reason_for_empty_cells(spine):
    assert spine.unmeasured[0].reason in spine.to_records()[0]["unmeasured"]


def test_repr_is_short(spine):
    assert repr(spine) == "<Spine: T10 to S1, confident>"


def test_repr_without_spine():
    assert repr(Spine(status=Status.NO_SPINE)) == "<Spine: no-spine>"


@pytest.mark.parametrize("code", ["height_loss", "anterolisthesis", "coronal_curve"])
def test_dismissed_finding_leaves_findings_and_measurements(spine, code):
    finding = get_finding(spine, code)
    dismissed = spine.dismiss_finding(finding)
    assert set(spine.findings) - set(dismissed.findings) == {finding}
    assert set(spine.measurements) - set(dismissed.measurements) == set(finding.measurements)


def test_dismissed_finding_is_not_mentioned_in_report(spine):
    report = spine.dismiss_finding(get_finding(spine, "anterolisthesis")).report()
    assert "L4 on L5" not in report
    assert "dismissed" not in report


def test_dismissal_stays_with_its_body_after_renumbering(spine):
    dismissed = spine.dismiss_finding(get_finding(spine, "height_loss"))
    assert [finding.level for finding in corrections.shift_levels(dismissed, -1).dismissed_findings] == ["T12"]


def test_dismissal_is_saved(spine, tmp_path):
    spine.dismiss_finding(get_finding(spine, "height_loss")).save(tmp_path / "spine.json")
    assert [finding.level for finding in Spine.load(tmp_path / "spine.json").dismissed_findings] == ["L1"]


def test_dismissal_marks_result_as_corrected(spine):
    assert spine.dismiss_finding(get_finding(spine, "height_loss")).corrected


def test_restored_finding_is_stated_again(spine):
    finding = get_finding(spine, "coronal_curve")
    assert spine.dismiss_finding(finding).restore_finding(finding).findings == spine.findings


def test_finding_of_another_result_cannot_be_dismissed(spine):
    with pytest.raises(InputError, match="height_loss at L1"):
        make_box_spine().dismiss_finding(get_finding(spine, "height_loss"))


def test_cobb_angle_is_withheld_if_one_body_extends_beyond_the_slices():
    spine = make_box_spine(T12={"roll": 8}, L2={"in_3d": False}, L4={"roll": -7})
    assert [item.name for item in spine.unmeasured] == ["cobb_angle"]


def test_curve_has_no_side_if_header_orientation_is_wrong(spine):
    inverted = corrections.transform_spine(spine, lambda points: points * [-1, 1, -1]).confirm()
    assert "convex" not in get_finding(inverted, "coronal_curve").text


def test_gap_of_deleted_vertebra_is_not_measured_as_a_disc():
    spine = corrections.delete_vertebra(make_box_spine(), 4)
    assert [item.name for item in spine.unmeasured] == ["disc_height", "disc_angle", "slip"]


@pytest.mark.parametrize(("voxel_height", "is_reported"), [(1.0, True), (5.0, False)])
def test_disc_height_loss_must_exceed_the_error_of_thick_slices(voxel_height, is_reported):
    spine = make_box_spine(L4={"voxel_height": voxel_height})
    assert (("disc_height_loss", "L4-L5") in {(item.code, item.level) for item in spine.findings}) == is_reported

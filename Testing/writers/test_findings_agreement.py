"""Every output states the findings and the withheld values of `Spine`, and no others."""

import re
from dataclasses import replace

import highdicom
import numpy as np
import pytest
from PIL import Image, ImageDraw
from support import dicom
from support.box_spines import make_box_spine
from support.cohorts import read_table
from support.outputs import check_with_dciodvfy, read_report_with_dcmqi

from SpineLabelerLib import Spine, Status, Volume
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.writers.canvas import FINDING_COLOR

IMAGE_SUFFIXES = [".png", ".measurements.png"]


def detach_from_scan(spine):
    """Return `spine` without its column, so that it is accepted with any scan."""
    return replace(spine, column=Column.create_empty())


def create_enclosing_volume(spine):
    """Return a blank volume of five sagittal slices around the vertebrae of `spine`."""
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    matrix = np.array([[0, 0, 10, 0], [4, 0, 0, 0], [0, 4, 0, 0], [0, 0, 0, 1.0]])
    matrix[:3, 3] = centers.min(0) - [20, 40, 20]
    return Volume(np.zeros((5, round(np.ptp(centers[:, 2]) / 4) + 11, 21), np.int16), matrix)


@pytest.fixture(scope="module")
def abnormal_spine():
    """L1 is wedged, L3 has no shape, and L4 has slipped."""
    return detach_from_scan(make_box_spine(L1={"heights": (12, 17, 22)}, L3=None, L4={"anterior_mm": 7}))


@pytest.fixture
def save_output(tmp_path, box_masks):
    def save(spine, suffix):
        scan = create_enclosing_volume(spine)
        if suffix.endswith(".dcm"):
            scan = dicom.write_series(tmp_path / "images", dicom.build_datasets(scan.extract_slice(2)))
        spine.save(tmp_path / f"a{suffix}", scan=scan)
        return tmp_path / f"a{suffix}"

    return save


@pytest.fixture
def set_findings(monkeypatch):
    """A function that gives every result a finding of each of `codes` at L3, without a measurement."""

    def set_findings(codes, **fields):
        findings = [Finding(code, "L3", f"L3 has {code}.", code, "L3", ("L3",), **fields) for code in codes]
        monkeypatch.setattr(Spine, "findings", property(lambda _: findings))

    return set_findings


@pytest.fixture
def text_boxes(monkeypatch):
    """A list of each text that would be drawn, with its bounding box and the size of its image."""
    boxes = []

    def record_text(draw, position, text, _color, font, anchor=None, **_options):
        boxes.append((text, draw.textbbox(position, text, font, anchor), draw.im.size))

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", record_text)
    return boxes


def get_stated_findings(path, level_column):
    return {(row[level_column], row["findings"]) for row in read_table(path) if row["findings"]}


def test_vertebra_table_states_findings_of_bodies(abnormal_spine, save_output):
    assert get_stated_findings(save_output(abnormal_spine, ".csv"), "name") == {("L1", "height_loss")}


def test_measurement_table_states_every_finding(abnormal_spine, save_output):
    stated = get_stated_findings(save_output(abnormal_spine, ".measurements.csv"), "level")
    assert stated >= {("L1", "height_loss"), ("L4-L5", "anterolisthesis")}
    assert stated == {(finding.label, finding.code) for finding in abnormal_spine.findings}


def test_measurement_table_states_finding_of_withheld_value(abnormal_spine, save_output, set_findings):
    set_findings([FindingCode.HEIGHT_LOSS], borderline=True)
    stated = get_stated_findings(save_output(abnormal_spine, ".measurements.csv"), "level")
    assert stated == {("L3", "borderline_height_loss")}


def test_measurement_table_gives_reason_of_each_withheld_value(abnormal_spine, save_output):
    rows = read_table(save_output(abnormal_spine, ".measurements.csv"))
    withheld = [(row["name"], row["level"] or None, row["unmeasured"]) for row in rows if not row["value"]]
    assert ("middle_height", "L3") in [item[:2] for item in withheld]
    assert withheld == [(item.name, item.level, item.reason) for item in abnormal_spine.unmeasured]


def test_withheld_value_keeps_uncertainty_marker(abnormal_spine, save_output):
    rows = read_table(save_output(replace(abnormal_spine, status=Status.UNCERTAIN), ".measurements.csv"))
    assert ("L3?", "False") in {(row["level"], row["certain"]) for row in rows if row["unmeasured"]}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ({}, ("unknown", None)),
        ({"contrast_agent": True, "tube_voltage_kv": 80.0}, ("present", 80)),
        ({"unenhanced": True}, ("absent", None)),
    ],
)
def test_records_state_contrast_and_tube_voltage(abnormal_spine, facts, expected):
    spine = replace(abnormal_spine, provenance=replace(abnormal_spine.provenance, **facts))
    assert {(record["contrast_status"], record["tube_voltage_kv"]) for record in spine.to_records()} == {expected}


def find_report_items(path, value_type, concept_prefix):
    report = highdicom.sr.srread(path).content[0]
    items = highdicom.sr.utils.find_content_items(report, value_type=value_type, recursive=True)
    return [item for item in items if item.name.value.startswith(concept_prefix)]


def test_structured_report_has_sentence_of_each_finding(abnormal_spine, save_output):
    items = find_report_items(save_output(abnormal_spine, ".sr.dcm"), "TEXT", "finding_")
    assert [item.value for item in items] == [finding.text for finding in abnormal_spine.findings]


def test_structured_report_codes_every_kind_of_finding(abnormal_spine, save_output, set_findings):
    set_findings(FindingCode, borderline=True)
    path = save_output(abnormal_spine, ".sr.dcm")
    check_with_dciodvfy(path, "Comprehensive3DSR")
    assert read_report_with_dcmqi(path)["Measurements"]
    codes = [(item.name.value, item.value.meaning) for item in find_report_items(path, "CODE", "finding_")]
    assert codes == [(f"finding_{code}", "Equivocal") for code in FindingCode]


def test_structured_report_gives_reason_of_withheld_values(abnormal_spine, save_output):
    texts = [item.value for item in find_report_items(save_output(abnormal_spine, ".sr.dcm"), "TEXT", "unmeasured")]
    reason = next(item.reason for item in abnormal_spine.unmeasured if item.level == "L3")
    assert any(text.endswith(f"(L3): {reason}.") for text in texts)


def count_finding_pixels(path, drawn_texts):
    """Return the number of highlighted pixels in the sagittal reformat, whose lower right corner is marked "P"."""
    right, bottom, _ = drawn_texts["P"]
    return (np.asarray(Image.open(path))[:bottom, :right] == FINDING_COLOR).all(-1).sum()


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_normal_spine_has_no_highlight(save_output, drawn_texts, suffix):
    assert count_finding_pixels(save_output(detach_from_scan(make_box_spine("T8", "T11")), suffix), drawn_texts) == 0


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_finding_is_highlighted_on_scan(abnormal_spine, save_output, drawn_texts, suffix):
    assert count_finding_pixels(save_output(abnormal_spine, suffix), drawn_texts) > 50


def test_finding_without_line_is_highlighted_on_scan(abnormal_spine, save_output, drawn_texts, set_findings):
    set_findings([FindingCode.HEIGHT_LOSS])
    assert count_finding_pixels(save_output(abnormal_spine, ".png"), drawn_texts) > 50


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_caption_has_findings_and_limits_of_report(abnormal_spine, save_output, text_boxes, suffix):
    save_output(abnormal_spine, suffix)
    drawn_text = " ".join(text for text, _, _ in text_boxes)
    limits = re.search("^Limits: (.*)", abnormal_spine.report(), re.MULTILINE)[1]
    assert [text for text in (limits, *(item.text for item in abnormal_spine.findings)) if text not in drawn_text] == []


def test_sides_are_marked_in_radiological_orientation(abnormal_spine, save_output, drawn_texts):
    save_output(abnormal_spine, ".png")
    assert drawn_texts["R"][0] < drawn_texts["L"][0]
    assert drawn_texts["A"][0] < drawn_texts["P"][0]


@pytest.mark.parametrize("suffix", IMAGE_SUFFIXES)
def test_no_text_is_cut_off_on_whole_spine(save_output, text_boxes, suffix):
    save_output(detach_from_scan(make_box_spine("C2", L1={"heights": (12, 17, 22)})), suffix)
    cut_texts = [
        text
        for text, (left, top, right, bottom), (width, height) in text_boxes
        if min(left, top, width - right, height - bottom) < 0
    ]
    assert cut_texts == []

"""The structured report, as dicom3tools, dcmtk, dcmqi, Slicer and OHIF read it."""

import re
from dataclasses import replace

import highdicom
import pydicom
import pytest
from pydicom.sr.codedict import codes
from support import dicom
from support.outputs import check_with_dciodvfy, read_report_with_dcmqi, run_program

from SpineLabelerLib import Spine, Status
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi

CYRILLIC_TAGS = {"SpecificCharacterSet": "ISO_IR 144", "PatientName": "Иванов^Иван"}


def save_report(spine, images, directory):
    """Write the report, validate it with dciodvfy, and return its path."""
    path = directory / "a.sr.dcm"
    spine.save(path, scan=dicom.write_series(directory / "images", images))
    check_with_dciodvfy(path, "Comprehensive3DSR")
    return path


def dump_report(path):
    """Return dcmtk's rendering of the report."""
    dump = run_program("dsrdump", "+Pc", "+Pl", "+Pt", "+U8", path)
    assert "TID 1500" in dump
    assert not re.search("^[EF]:", dump, re.MULTILINE), dump
    return dump


def parse_numeric_items(dump):
    """Return the text of each NUM item in `dump`, keyed by its tracking identifier."""
    items = [text.partition("<contains")[0] for text in dump.split("<contains NUM:")[1:]]
    return {re.search('Tracking Identifier"\\)="(.*)"', item)[1]: item for item in items}


def get_groups(path):
    return highdicom.sr.utils.find_content_items(pydicom.dcmread(path), codes.DCM.MeasurementGroup, recursive=True)


def has_coordinates(item):
    return item.ValueType in ("SCOORD", "SCOORD3D") or any(map(has_coordinates, item.get("ContentSequence", [])))


@pytest.fixture(params=["single-frame", "enhanced"])
def report_path(request, shaped_spine, small_volume, tmp_path):
    is_enhanced = request.param == "enhanced"
    images = (
        dicom.build_enhanced_dataset(small_volume)
        if is_enhanced
        else dicom.build_datasets(small_volume, PatientComments="made up")
    )
    return save_report(shaped_spine, images, tmp_path)


@pytest.fixture
def attenuation_spine(shaped_spine):
    """Every body has an attenuation. S1 has no other measurement."""
    region = EllipsoidRoi((7, 0, 48), [(12, 0, 48), (7, 6, 48), (7, 0, 52)])
    vertebrae = (
        replace(vertebra, shape=replace(vertebra.shape, attenuation=Attenuation(143, region)))
        for vertebra in shaped_spine.vertebrae
    )
    return replace(shaped_spine, vertebrae=tuple(vertebrae))


def test_report_has_one_numeric_item_per_measurement(report_path, shaped_spine):
    assert len(parse_numeric_items(dump_report(report_path))) == len(shaped_spine.measurements)


def test_height_has_value_codes_and_lps_line(report_path):
    height = parse_numeric_items(dump_report(report_path))["Anterior height, L4"]
    assert height.startswith('(121207,DCM,"Height")="24.0" (mm,UCUM,')
    assert '(11994002,SCT,"L4 vertebra")' in height
    assert '(255549009,SCT,"Anterior")' in height
    assert "-7/-14/92,-7/-14/68)" in height


def test_report_has_procedure_disc_code_and_text(report_path, shaped_spine):
    dump = dump_report(report_path)
    assert "(25056-3,LN," in dump
    assert "(84020006,SCT," in dump
    assert shaped_spine.report().splitlines()[0] in dump


def test_report_header_has_study_and_flags_but_no_free_text(report_path):
    report = pydicom.dcmread(report_path)
    assert report.StudyInstanceUID == dicom.build_uid("Phantom^Pat", 1)
    assert (report.CompletionFlag, report.VerificationFlag, report.SeriesNumber) == ("COMPLETE", "UNVERIFIED", 9003)
    assert "made up" not in str(report)


def test_every_measurement_kind_is_written_in_any_character_set(shaped_spine, small_volume, tmp_path, monkeypatch):
    measurements = [Measurement(name, "L4", -1.256, "L4", ("L4",), note="a note") for name in MEASUREMENT_DEFINITIONS]
    monkeypatch.setattr(Spine, "measurements", measurements)
    monkeypatch.setattr(Spine, "findings", ())
    monkeypatch.setattr(Spine, "report", lambda _: "Lordosis 50°.\nA second line.")
    dump = dump_report(
        save_report(shaped_spine, dicom.build_datasets(small_volume, modality="CT", **CYRILLIC_TAGS), tmp_path)
    )
    items = parse_numeric_items(dump)
    assert len(items) == len(MEASUREMENT_DEFINITIONS)
    assert [text for text in ("50°", "Иван", "(25045-6,LN,") if text not in dump] == []
    attenuation, cobb_angle = items["Attenuation, L4, a note"], items["Cobb angle, L4, a note"]
    assert attenuation.startswith("""(112031,DCM,"Attenuation Coefficient")="-1.26" ([hnsf'U],UCUM""")
    assert cobb_angle.startswith('(285285000,SCT,"Cobb angle")="-1.26" (deg,UCUM')


def test_uncertain_level_has_question_mark_and_generic_code(shaped_spine, small_volume, tmp_path):
    spine = replace(shaped_spine, status=Status.UNCERTAIN)
    dump = dump_report(save_report(spine, dicom.build_datasets(small_volume), tmp_path))
    assert "Anterior height, L4?" in parse_numeric_items(dump)
    assert "L4 vertebra" not in dump
    assert "(uncertain)" in dump


def test_result_without_spine_has_only_report_text(small_volume, tmp_path):
    spine = Spine(status=Status.NO_SPINE)
    path = save_report(spine, dicom.build_datasets(small_volume), tmp_path)
    assert get_groups(path) == []
    assert spine.report() in dump_report(path)


@pytest.mark.parametrize(("text", "character_set"), [("Lordosis 50°.", "ISO_IR 192"), ("Normal.", "ISO_IR 100")])
def test_text_is_ascii_or_utf_8(shaped_spine, small_volume, tmp_path, monkeypatch, text, character_set):
    monkeypatch.setattr(Spine, "report", lambda _: text)
    path = save_report(shaped_spine, dicom.build_datasets(small_volume.extract_slice(2)), tmp_path)
    assert pydicom.dcmread(path).SpecificCharacterSet == character_set
    assert text in dump_report(path)


def test_dcmqi_reads_each_height_under_its_level_and_name(report_path):
    groups = {group["TrackingIdentifier"]: group for group in read_report_with_dcmqi(report_path)["Measurements"]}
    heights = {
        item["derivationModifier"]["CodeMeaning"]: float(item["value"])
        for item in groups["L4"]["measurementItems"]
        if item["quantity"]["CodeMeaning"] == "Height"
    }
    assert heights == {"Anterior": 24, "Middle": 23, "Posterior": 24}


def test_dcmqi_reads_every_value(attenuation_spine, small_volume, tmp_path):
    path = save_report(attenuation_spine, dicom.build_datasets(small_volume, modality="CT"), tmp_path)
    values = [
        (group["TrackingIdentifier"], float(item["value"]))
        for group in read_report_with_dcmqi(path)["Measurements"]
        for item in group.get("measurementItems") or []
    ]
    expected = [(item.level or "Spine", round(item.value, 2)) for item in attenuation_spine.measurements]
    assert sorted(values) == sorted(expected)


def test_slicer_finds_a_point_with_a_finding_type_per_vertebra(report_path):
    """Slicer's TID 1500 plugin runs this query. With no match, it lists all values under the first group's headers."""
    groups = highdicom.sr.srread(report_path).content.get_planar_roi_measurement_groups(
        graphic_type=highdicom.sr.GraphicTypeValues3D.POINT, reference_type=codes.DCM.ImageRegion
    )
    points = {group.tracking_identifier: group.roi.value[0].tolist() for group in groups if group.finding_type}
    assert points == {"Centre, L4": [-7, -4, 80], "Centre, L5": [-7, 0, 48], "Centre, S1": [-7, 0, 16]}


@pytest.mark.parametrize("tags", [{}, {"PixelSpacing": None}], ids=["with geometry", "without pixel spacing"])
@pytest.mark.parametrize("spine_fixture", ["attenuation_spine", "point_spine"])
def test_every_group_and_measurement_has_coordinates(request, spine_fixture, small_volume, tmp_path, tags):
    """OHIF throws on a group without coordinates, and omits a measurement without them."""
    path = save_report(
        request.getfixturevalue(spine_fixture), dicom.build_datasets(small_volume.extract_slice(2), **tags), tmp_path
    )
    groups = get_groups(path)
    numeric_items = [item for group in groups for item in group.ContentSequence if item.ValueType == "NUM"]
    assert groups
    assert all(map(has_coordinates, [*groups, *numeric_items]))


def test_image_library_references_source_images(report_path):
    """OHIF finds the source series through the image library."""
    images = highdicom.sr.utils.find_content_items(pydicom.dcmread(report_path), value_type="IMAGE", recursive=True)
    referenced_uids = {image.ReferencedSOPSequence[0].ReferencedSOPInstanceUID for image in images}
    source_uids = {pydicom.dcmread(path).SOPInstanceUID for path in (report_path.parent / "images").iterdir()}
    assert referenced_uids
    assert referenced_uids <= source_uids

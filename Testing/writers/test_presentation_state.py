"""The presentation state, checked by two independent implementations: dcmtk and dicom3tools."""

from dataclasses import replace

import numpy as np
import pydicom
import pytest
from PIL import Image
from support import dicom
from support.outputs import check_with_dciodvfy, run_program
from support.scans import crop_volume
from support.spines import get_centers

from SpineLabelerLib import OutputError, Status, label_spine, read_scan
from SpineLabelerLib.result.identity import bind_to_scan


@pytest.fixture(scope="module")
def slab(phantom):
    return crop_volume(phantom.volume, slice(5, 8))


@pytest.fixture
def save_phantom_state(spine, tmp_path):
    """A function that writes series into `images` and returns the presentation state of the phantom's result."""

    def save(*all_series, series=None):
        volume = read_scan(dicom.write_series(tmp_path / "images", *all_series), series)
        bind_to_scan(spine, volume).save(tmp_path / "state.dcm", scan=volume)
        return pydicom.dcmread(tmp_path / "state.dcm")

    return save


def assert_valid(state):
    check_with_dciodvfy(state.filename, "GrayscaleSoftcopyPresentationState")
    if state.SpecificCharacterSet != "ISO_IR 192":  # dcmpschk rejects valid names in UTF-8.
        assert "Test passed" in (output := run_program("dcmpschk", state.filename)), output


def render_with_dcmtk(state, tmp_path, instance):
    """Return the gray levels, from 0 to 255, that dcmtk displays for image number `instance`."""
    image = next(path for path in (tmp_path / "images").iterdir() if pydicom.dcmread(path).InstanceNumber == instance)
    run_program("dcmp2pgm", "-p", state.filename, image, tmp_path / "rendered.pgm")
    return np.asarray(Image.open(tmp_path / "rendered.pgm"), float)


def get_anchor_points(state):
    return [
        {text.UnformattedTextValue: text.AnchorPoint for text in annotation.TextObjectSequence}
        for annotation in state.GraphicAnnotationSequence
    ]


ANONYMIZED_KEYWORDS = (
    "PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID",
    "ReferringPhysicianName", "StudyTime", "StudyDate", "FrameOfReferenceUID",
)  # fmt: skip
TWO_WINDOWS = {"WindowCenter": [100, 50], "WindowWidth": [200, 100]}
TAGS = {
    "plain": {"WindowCenter": 100, "WindowWidth": 200},
    "a rescale of Philips's type": {"RescaleSlope": 1.5, "RescaleIntercept": 0, "RescaleType": "normalized"},
    "two windows, one explained": TWO_WINDOWS | {"WindowCenterWidthExplanation": "WINDOW1"},
    "two windows, both explained": TWO_WINDOWS | {"WindowCenterWidthExplanation": ["WINDOW1", "WINDOW2"]},
    "a window of no width": {"WindowCenter": 100, "WindowWidth": 0},
    "blank values": {"PatientSex": "", "PatientBirthDate": ""},
    "invalid values": {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyTime": "12:00", "StudyID": "x" * 20},
    "a placeholder date": {"PatientBirthDate": "11111111"},
    "CT": {"modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024},
}


@pytest.mark.filterwarnings("ignore:Invalid value|The value length")
@pytest.mark.parametrize("tags", TAGS.values(), ids=TAGS)
def test_state_is_valid(save_phantom_state, slab, tags):
    assert_valid(save_phantom_state(dicom.build_datasets(slab, **tags)))


def test_state_is_valid_for_anonymized_images(save_phantom_state, slab):
    images = dicom.build_datasets(slab)
    for image in images:
        for keyword in ANONYMIZED_KEYWORDS:
            delattr(image, keyword)
    assert_valid(save_phantom_state(images))


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Jörg"),
        ("", "Müller^Jörg"),
        ("ISO_IR 144", "Иванов^Иван"),
        ("ISO_IR 192", "王^小东"),
        ("GB18030", "王^小东"),
        ("\\ISO 2022 IR 87", "Yamada^Tarou=山田^太郎"),
    ],
)
def test_patient_name_is_kept_in_any_character_set(save_phantom_state, slab, character_set, name):
    state = save_phantom_state(
        dicom.build_datasets(slab, SpecificCharacterSet=character_set.split("\\"), PatientName=name)
    )
    assert str(state.PatientName) == name
    assert "\\".join(np.atleast_1d(state.SpecificCharacterSet)) == (character_set or "ISO_IR 192")
    if state.SpecificCharacterSet != "ISO_IR 192":
        assert "Test passed" in run_program("dcmpschk", state.filename)


def test_header_has_patient_identifiers_but_no_free_text(save_phantom_state, slab, tmp_path):
    free_text = ["PatientComments", "AdditionalPatientHistory", "Occupation", "StudyDescription", "InstitutionName"]
    state = save_phantom_state(dicom.build_datasets(slab, AccessionNumber="A7", **dict.fromkeys(free_text, "made up")))
    assert b"made up" not in (tmp_path / "state.dcm").read_bytes()
    assert (state.PatientID, state.AccessionNumber, state.PatientBirthDate) == ("PHANTOM^PAT", "A7", "19700101")
    assert state.StudyInstanceUID == dicom.build_uid("Phantom^Pat", 1)


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_label_is_anchored_at_its_pixel(save_phantom_state, slab, spine, is_enhanced):
    state = save_phantom_state(dicom.build_enhanced_dataset(slab) if is_enhanced else dicom.build_datasets(slab))
    assert_valid(state)
    _, anterior, superior = get_centers(spine)["L3"]
    # The center of the phantom's first pixel is at A = 120 mm and S = 150 mm, which is (0.5, 0.5) in DICOM.
    assert [item["L3"] for item in get_anchor_points(state)] == [
        pytest.approx([120.5 - anterior, 150.5 - superior], abs=0.01)
    ] * 3
    annotations = state.GraphicAnnotationSequence
    assert {text.AnchorPointVisibility for item in annotations for text in item.TextObjectSequence} == {"N"}
    frames = {item.ReferencedImageSequence[0].get("ReferencedFrameNumber") for item in annotations}
    assert frames == ({1, 2, 3} if is_enhanced else {None})


def test_axial_slice_has_one_label(save_phantom_state, phantom):
    state = save_phantom_state(dicom.build_datasets(dicom.resample_to_axial(phantom.volume, 14, -30)))
    assert_valid(state)
    assert [len(item) for item in get_anchor_points(state)] == [1] * 14
    assert {"L3", "L3-L4"} <= {name for item in get_anchor_points(state) for name in item}


def test_stations_of_different_sizes_share_one_state(save_phantom_state, slab):
    superior_station, inferior_station = crop_volume(slab, j=slice(0, 180)), crop_volume(slab, j=slice(140, 300, 2))
    state = save_phantom_state(dicom.build_datasets(superior_station, 1), dicom.build_datasets(inferior_station, 2))
    assert_valid(state)
    assert [len(series.ReferencedImageSequence) for series in state.ReferencedSeriesSequence] == [3, 3]
    areas = state.DisplayedAreaSelectionSequence
    sizes = {(*area.DisplayedAreaBottomRightHandCorner, *area.PresentationPixelSpacing) for area in areas}
    assert sizes == {(260, 180, 1, 1), (260, 80, 2, 1)}  # Columns, rows, row spacing and column spacing.
    assert {"T12", "L5"} <= {name for item in get_anchor_points(state) for name in item}


def test_dixon_state_references_every_contrast(save_phantom_state, slab):
    all_series = [dicom.build_datasets(slab, ImageType=["DERIVED", "PRIMARY", code]) for code in ("W", "IP", "OP", "F")]
    state = save_phantom_state(*all_series)
    assert_valid(state)
    assert get_labels_by_uid(state).keys() == get_uids(*all_series)


def get_uids(*all_series):
    return {image.SOPInstanceUID for series in all_series for image in series}


def get_labels_by_uid(state):
    return {
        annotation.ReferencedImageSequence[0].ReferencedSOPInstanceUID: list(labels)
        for annotation, labels in zip(state.GraphicAnnotationSequence, get_anchor_points(state), strict=True)
    }


@pytest.fixture(scope="module")
def axial_volume(phantom):
    return dicom.resample_to_axial(phantom.volume, 14, -30)


@pytest.mark.parametrize("tags", [{}, {"FrameOfReferenceUID": "1.2.3"}, {"RescaleSlope": 2}], ids=str)
def test_state_covers_axial_series_of_study(save_phantom_state, slab, axial_volume, spine, tags):
    sagittal, axial = dicom.build_datasets(slab), dicom.build_datasets(axial_volume, 4, **tags)
    state = save_phantom_state(sagittal, axial)
    assert_valid(state)
    labels_by_uid = get_labels_by_uid(state)
    assert labels_by_uid.keys() == get_uids(sagittal, axial)
    l3_index = round((get_centers(spine)["L3"][2] + 30) / 5)
    assert labels_by_uid[axial[l3_index].SOPInstanceUID] == ["L3"]


def test_each_series_gets_its_own_default_window(save_phantom_state, slab, axial_volume, tmp_path):
    dark_volume = replace(axial_volume, voxels=axial_volume.voxels / 10)
    state = save_phantom_state(dicom.build_datasets(slab, **TAGS["plain"]), dicom.build_datasets(dark_volume, 4))
    assert render_with_dcmtk(state, tmp_path, 8).max() > 220


@pytest.mark.parametrize("modality", ["MR", "CT"])
@pytest.mark.parametrize("shift_mm", [15, 37])
def test_displaced_series_of_study_is_omitted(save_phantom_state, slab, axial_volume, modality, shift_mm, caplog):
    sagittal = dicom.build_datasets(slab, modality=modality)
    axial = dicom.build_datasets(dicom.translate_superiorly(axial_volume, shift_mm), 4, modality)
    state = save_phantom_state(sagittal, axial, series="1")
    assert get_labels_by_uid(state).keys() == get_uids(sagittal)
    assert "omits series 4" in caplog.text


@pytest.mark.parametrize(
    ("tags", "is_covered"), [({}, True), ({"FrameOfReferenceUID": "1.2.3"}, False), ({"PatientPosition": "HFP"}, False)]
)
def test_series_too_thin_to_compare_needs_shared_coordinates(save_phantom_state, slab, axial_volume, tags, is_covered):
    axial = dicom.build_datasets(axial_volume.extract_slice(6), 4, **tags)
    state = save_phantom_state(dicom.build_datasets(slab), axial)
    assert (axial[0].SOPInstanceUID in get_labels_by_uid(state)) == is_covered


UNCOVERED_SERIES_TAGS = {
    "localizer": {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]},
    "projection": {"ImageType": ["DERIVED", "SECONDARY", "MIP"]},
    "another study": {"study": 2},
    "another patient": {"patient": "Other^Olga"},
    "another SOP class": {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage},
    "another polarity": {"PhotometricInterpretation": "MONOCHROME1"},
    "another rescale": {"RescaleIntercept": -1024},
    "repeated UIDs": {"SOPInstanceUID": "1.2"},
    "truncated pixels": {"PixelData": b"00"},
}


@pytest.mark.parametrize("tags", UNCOVERED_SERIES_TAGS.values(), ids=UNCOVERED_SERIES_TAGS)
def test_unsuitable_series_is_omitted(save_phantom_state, slab, tags):
    labeled = dicom.build_datasets(slab, modality="CT")
    state = save_phantom_state(labeled, dicom.build_datasets(slab, 4, "CT", **tags), series="1")
    assert get_labels_by_uid(state).keys() == get_uids(labeled)


def test_state_covers_series_given_to_slices_of(dicom_spine, axial_volume, run_command, tmp_path):
    axial = dicom.build_datasets(axial_volume, 4)
    axial_directory = dicom.write_series(tmp_path / "axial", axial)
    run_command("label", dicom_spine.source.path, "--slices-of", axial_directory, "-o", tmp_path / "state.dcm")
    assert get_labels_by_uid(pydicom.dcmread(tmp_path / "state.dcm")).keys() > get_uids(axial)


@pytest.mark.parametrize("slopes", [(1, 1, 1), (0.5, 0.5, 0.5), (1, 0.5, 0.25)])
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_rendering_matches_source_window_and_polarity(save_phantom_state, slab, slopes, photometric, tmp_path):
    images = dicom.build_datasets(slab, WindowCenter=[400, 50], WindowWidth=[800, 100], RescaleIntercept=-100)
    for image, slope, plane in zip(images, slopes, slab.voxels, strict=True):
        image.RescaleSlope = slope
        dicom.set_pixels(image, ((plane + 100) / slope).astype(np.uint16), photometric)
    state = save_phantom_state(images)
    for instance in (1, 3):
        expected = np.clip(slab.voxels[instance - 1] / 800, 0, 1) * 255
        expected = 255 - expected if photometric == "MONOCHROME1" else expected
        assert np.abs(render_with_dcmtk(state, tmp_path, instance) - expected).max() < 2


def test_images_without_window_use_full_gray_range(save_phantom_state, slab, tmp_path):
    low, high = np.percentile(render_with_dcmtk(save_phantom_state(dicom.build_datasets(slab)), tmp_path, 2), [1, 99])
    assert low < 20
    assert high > 220


@pytest.mark.parametrize(
    ("tags", "message"),
    [({"SeriesInstanceUID": ""}, "no SeriesInstanceUID"), ({"SOPInstanceUID": "1.2"}, "same SOPInstanceUID")],
)
def test_images_without_usable_uids_are_refused(save_phantom_state, slab, tags, message):
    with pytest.raises(OutputError, match=message):
        save_phantom_state(dicom.build_datasets(slab, **tags))


@pytest.fixture(scope="module")
def dicom_spine(phantom, tmp_path_factory):
    images = dicom.build_datasets(crop_volume(phantom.volume, slice(4, 9)))
    return label_spine(dicom.write_series(tmp_path_factory.mktemp("labeled"), images))


def test_other_patient_series_is_refused(dicom_spine, phantom, tmp_path):
    images = dicom.build_datasets(dicom.resample_to_axial(phantom.volume, 20, -50), 4, patient="Other^Olga")
    with pytest.raises(OutputError, match="another patient"):
        save_state(dicom_spine, images, tmp_path)


def test_displaced_series_gets_uncertain_labels(dicom_spine, phantom, tmp_path):
    images = dicom.build_datasets(dicom.translate_superiorly(dicom.resample_to_axial(phantom.volume, 20, -50), 37), 4)
    state = save_state(dicom_spine, images, tmp_path)
    assert all(name.endswith("?") for names in get_anchor_points(state) for name in names)
    assert "uncertain" in state.ContentDescription


def save_state(spine, images, directory):
    spine.save(directory / "state.dcm", scan=dicom.write_series(directory / "images", images))
    return pydicom.dcmread(directory / "state.dcm")


@pytest.mark.parametrize(
    ("modality", "slopes", "rescale", "window"),
    [
        ("CT", [1], [1, -10, "HU"], [400, 1800]),
        ("MR", [2], [2, -10, "US"], [2989, 1186]),  # The slice has values from 1200 to 1799.
        ("MR", [1, 2], [None] * 3, None),
    ],
)
def test_state_has_rescale_and_default_window(point_spine, small_volume, tmp_path, modality, slopes, rescale, window):
    images = dicom.build_datasets(
        crop_volume(small_volume, slice(2, 2 + len(slopes))), modality=modality, RescaleIntercept=-10
    )
    for image, slope in zip(images, slopes, strict=True):
        image.RescaleSlope = slope
    state = save_state(point_spine, images, tmp_path)
    assert [state.get(f"Rescale{name}") for name in ("Slope", "Intercept", "Type")] == rescale
    if window:
        item = state.SoftcopyVOILUTSequence[0]
        assert [item.WindowCenter, item.WindowWidth] == pytest.approx(window, abs=0.1)
    assert (state.SeriesNumber, state.InstanceNumber, state.PatientName) == (9001, 1, "Phantom^Pat")
    assert state.DisplayedAreaSelectionSequence[0].DisplayedAreaTopLeftHandCorner == [1, 1]


def test_image_without_spacing_or_preamble_has_square_pixels(point_spine, small_volume, tmp_path):
    (image,) = dicom.build_datasets(
        small_volume.extract_slice(2), PixelSpacing=None, WindowCenter=[0, 5], WindowWidth=[0, 1, 7]
    )
    image.save_as(tmp_path / "image")
    spine = replace(point_spine, vertebrae=(replace(point_spine.vertebrae[0], ras=(7, 15, 90)),))
    spine.save(tmp_path / "a.dcm", scan=tmp_path / "image")
    state = pydicom.dcmread(tmp_path / "a.dcm")
    assert state.DisplayedAreaSelectionSequence[0].PresentationPixelAspectRatio == [1, 1]
    assert state.SoftcopyVOILUTSequence[0].WindowCenter == 5, "the first window that has a width"


def test_sagittal_slice_has_labels_within_30_mm(point_spine, small_volume, tmp_path):
    """The slice is at R = 7, and its first pixel's corner at A = 21 and S = 102."""
    centers = [(36.5, 20.5, 101), (37.5, 8, 51), (-22.5, 0, 20)]
    spine = replace(
        point_spine,
        vertebrae=tuple(
            replace(vertebra, ras=ras) for vertebra, ras in zip(point_spine.vertebrae, centers, strict=True)
        ),
    )
    assert get_anchor_points(save_state(spine, dicom.build_datasets(small_volume.extract_slice(2)), tmp_path)) == [
        {"T12": [0.25, 0.25], "L1": [10.5, 20.5]}
    ]


def test_multi_frame_file_is_referenced_by_frame_number(point_spine, small_volume, tmp_path):
    state = save_state(point_spine, dicom.build_enhanced_dataset(crop_volume(small_volume, slice(1, 3))), tmp_path)
    assert state.ReferencedSeriesSequence[0].ReferencedImageSequence[0].ReferencedFrameNumber == [1, 2]


def test_patient_motion_marks_certain_levels_uncertain(point_spine, small_volume, tmp_path, monkeypatch):
    monkeypatch.setattr("SpineLabelerLib.result.identity._verify_exam", lambda *_: True)
    monkeypatch.setattr("SpineLabelerLib.result.identity._has_patient_moved", lambda *_: True)
    first, *other_vertebrae = point_spine.vertebrae
    spine = replace(point_spine, status=Status.UNCERTAIN, vertebrae=(replace(first, certain=False), *other_vertebrae))
    assert list(
        get_anchor_points(save_state(spine, dicom.build_datasets(small_volume.extract_slice(2)), tmp_path))[0]
    ) == [
        "T12?",
        "T13?",
        "L1?",
    ]

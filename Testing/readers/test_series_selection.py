"""Series selection within a study. Each test series has a constant intensity that identifies it."""

import re

import numpy as np
import pydicom
import pytest
from support import dicom

from SpineLabelerLib import InputError, Volume, read_scan
from SpineLabelerLib.geometry.volume import build_2d_image_matrix
from SpineLabelerLib.readers.dicom import headers, pixels, series_selection

PLANES = {
    "sagittal": build_2d_image_matrix(30, 30),
    "coronal": np.array([[-30.0, 0, 0, 0], [0, 0, 1, 0], [0, -30, 0, 0], [0, 0, 0, 1]]),
    "axial": np.diag([-30.0, -30, 1, 1]),
}


def build_constant_series(intensity, series=2, plane="sagittal", slices=3, spacing_mm=4, rows=10, **tags):
    volume = Volume(np.full((slices, rows, 8), intensity), PLANES[plane] @ np.diag([1, 1, spacing_mm, 1]))
    return dicom.build_datasets(volume, series, **tags)


def read_intensity(scan, series=None):
    return read_scan(scan, series).voxels.max()


def build_mr_tags(description, echo_time=90, *codes, **tags):
    return {"SeriesDescription": description, "EchoTime": echo_time, "ImageType": ["DERIVED", "PRIMARY", *codes]} | tags


def build_philips_tags(code):
    return build_mr_tags("T2W_mDIXON_TSE", 90, code, code, "DERIVED")


T1, T2 = build_mr_tags("t1_tse_sag", 10), build_mr_tags("t2_tse_sag", 100)
CT = {"modality": "CT", "plane": "axial", "slices": 4}
WORSE_THAN_T1 = {
    "myelogram by its echo": build_mr_tags("sag 3D", 700),
    "myelogram by its name": build_mr_tags("t2_haste_myelo", 250),
    "thin coronal T2": build_mr_tags("t2_space_cor", 150, plane="coronal", slices=24, spacing_mm=1),
    "axial T2": build_mr_tags("t2_tse_tra", 100, plane="axial", slices=8),
    "one sagittal slice": build_mr_tags("t2_tse_sag", 100, slices=1),
    "trace": build_mr_tags("sag", 65, "DIFFUSION", "TRACEW"),
    "DWI by its name": build_mr_tags("Sag DWI b800", 70),
    "projection": build_mr_tags("t2_space_sag", 120, "MIP"),
    "phase by its name": build_mr_tags("t2_sag_Pha", 90),
    "gradient echo": build_mr_tags("t2_me2d_sag", 17),
    "STIR by its inversion time": build_mr_tags("sag", 70, InversionTime=160),
    "saturated by its options": build_mr_tags("Sag T2", 90, ScanOptions=["FAST_GEMS", "FS"]),
    **{name: build_mr_tags(name) for name in ("t2_tirm_sag", "t2_tse_fs_sag", "Sag T2FS", "Sag T2 FatSat", "T2W_SPIR")},
    **{
        name: build_mr_tags(name) for name in ("SAG T2 FAT SAT", "AASpine_Scout", "3-Plane Loc", "Locator SG", "SURVEY")
    },
}
BETTER_AND_WORSE = {
    **{f"T1 over {name}": (T1, worse) for name, worse in WORSE_THAN_T1.items()},
    **{
        f"{name} over T1": (build_mr_tags(name), T1)
        for name in ("Sag T2 frFSE", "SAG T2 W/O", "T2 no FS", "T2 myeloma", "sag T2_W", "")
    },
    "T2 over Dixon in-phase": (T2, build_mr_tags("t2_tse_dixon_sag_in")),
    "Siemens in-phase over T1": (build_mr_tags("t2_tse_dixon_sag_in"), T1),
    "Siemens in-phase over opposed": (build_mr_tags("t2_tse_dixon_sag_in"), build_mr_tags("t2_tse_dixon_sag_opp")),
    "Siemens in-phase over water": (
        build_mr_tags("t2_tse_dixon_sag_in_COMP"),
        build_mr_tags("t2_tse_dixon_sag_W_COMP"),
    ),
    "Siemens water over fat": (build_mr_tags("t2_tse_dixon_sag_W"), build_mr_tags("t2_tse_dixon_sag_F")),
    "Siemens renamed": (build_mr_tags("sag", 90, "M", "WATER"), build_mr_tags("sag", 90, "M", "FAT")),
    "GE in-phase over water": (build_mr_tags("InPhase: Sag T2 FSE Flex"), build_mr_tags("WATER: Sag T2 FSE Flex")),
    "GE in-phase over opposed": (build_mr_tags("InPhase: Sag T2 FSE Flex"), build_mr_tags("OutPhase: Sag T2 FSE Flex")),
    "GE water over fat": (build_mr_tags("WATER: Sag T2 IDEAL"), build_mr_tags("FAT: Sag T2 IDEAL")),
    "Canon water over fat": (build_mr_tags("SG T2 WFS Water"), build_mr_tags("SG T2 WFS Fat")),
    "corrected over distorted": (T2, build_mr_tags("t2_tse_sag_ND", 100)),
    "longer": (T2 | {"rows": 14}, T2),
    "CT over its MIP": (CT, CT | {"SeriesDescription": "Lung MIP", "slices": 6}),
    "a CT myelogram is a CT": (CT | {"SeriesDescription": "Myelogram", "slices": 6}, CT),
    "CT over PET": (CT, CT | {"modality": "PT", "slices": 6}),
}


@pytest.mark.parametrize(("better", "worse"), BETTER_AND_WORSE.values(), ids=BETTER_AND_WORSE)
def test_better_series_is_selected_over_later_series(better, worse, tmp_path):
    """A tie goes to the later series, so the better one is written first."""
    parts = (
        build_constant_series(1, 2, SeriesInstanceUID="1.2", **better),
        build_constant_series(2, 3, SeriesInstanceUID="1.3", **worse),
    )
    assert read_intensity(dicom.write_series(tmp_path, *parts)) == 1


@pytest.mark.parametrize("uids", [("1.1", "1.2"), ("1.2", "1.1")])
def test_repeat_of_equal_series_is_selected_regardless_of_uid(uids, tmp_path):
    parts = (
        build_constant_series(1, 9, SeriesInstanceUID=uids[0], **T2),
        build_constant_series(2, 10, SeriesInstanceUID=uids[1], **T2),
    )
    assert read_intensity(dicom.write_series(tmp_path, *parts)) == 2


@pytest.mark.parametrize(
    ("parts", "expected_type"),
    [
        ([build_philips_tags(code) for code in ("W", "OP", "IP", "F")], "in-phase"),
        ([build_philips_tags(code) for code in ("F", "OP", "W")], "water-only"),
        ([build_mr_tags("T2W_TSE", 90, f"{code}_SE", code, "SE") for code in "RIMP"], None),
    ],
)
def test_best_image_type_within_series_is_selected_and_noted(parts, expected_type, tmp_path):
    volume = read_scan(
        dicom.write_series(
            tmp_path, *(build_constant_series(intensity, **tags) for intensity, tags in enumerate(parts))
        )
    )
    assert volume.voxels.shape[0] == 3
    assert (volume.voxels == 2).all()
    assert "several echoes or phases" in volume.notes[-1]
    assert not expected_type or volume.notes[0] == f"Used series 2 (sagittal MR, {expected_type}, 3 slices)."


def test_enhanced_frames_have_individual_image_types(tmp_path):
    (dataset,) = dicom.build_enhanced_dataset(
        Volume(np.arange(6)[:, None, None] // 3 + np.ones((6, 10, 8)), PLANES["sagittal"]), 1
    )
    for index, group in enumerate(dataset.PerFrameFunctionalGroupsSequence):
        group.PlanePositionSequence[0].ImagePositionPatient = [index % 3, 0, 0]
        group.MRImageFrameTypeSequence = [dicom.build_item(ComplexImageComponent="PHASE" if index < 3 else "MAGNITUDE")]
    assert read_intensity(dicom.write_series(tmp_path, [dataset])) == 1  # the frames are stored in reverse


def test_source_lists_all_files_without_identifiers(tmp_path, monkeypatch):
    directory = dicom.write_series(
        tmp_path, build_constant_series(1, 2, **build_mr_tags("T2 for Pat Phantom")), build_constant_series(2, 3, **T1)
    )
    decoded = []
    decode = pixels.decode_stored_values
    monkeypatch.setattr(pixels, "decode_stored_values", lambda frames: decoded.extend(frames) or decode(frames))
    volume = series_selection.select_series(headers.read_frames(directory.iterdir())).read_volume()
    assert volume.source.series == "2 (sagittal MR, 3 slices)"
    assert volume.notes == ("Used series 2 (sagittal MR, 3 slices).",)
    assert set(volume.source.files) == set(directory.iterdir())
    assert [pydicom.dcmread(frame.path).SeriesNumber for frame in decoded] == [2, 2, 2]


def test_series_selector_accepts_number_description_uid_and_study(tmp_path):
    dicom.write_series(
        tmp_path, build_constant_series(1, 2, **T2), build_constant_series(2, 3, **build_mr_tags("T1 w/o", 10))
    )
    for selector in ("3", "t1 W/O", dicom.build_uid("Phantom^Pat", 1, 3), "study-1/3"):
        assert read_intensity(tmp_path, selector) == 2
    with pytest.raises(InputError, match=r"no series '9'.*3 'T1 w/o'"):
        read_scan(tmp_path, "9")


UNUSABLE_UIDS = {
    "blank": lambda dataset: "",
    "one for each file": lambda dataset: dataset.SOPInstanceUID,
    "all one": lambda dataset: "1.2",
}


@pytest.mark.parametrize("get_uid", UNUSABLE_UIDS.values(), ids=UNUSABLE_UIDS)
def test_series_are_separated_without_usable_uids(get_uid, tmp_path):
    parts = (
        build_constant_series(1, 2, slices=4, **T2),
        build_constant_series(2, 3, **T2),
        build_constant_series(3, 4, "axial", 6, **T2),
    )
    for dataset in (dataset for part in parts for dataset in part):
        dataset.SeriesInstanceUID = get_uid(dataset)
    dicom.write_series(tmp_path, *parts)
    assert read_scan(tmp_path).voxels.shape[0] == 4
    assert (read_intensity(tmp_path), read_intensity(tmp_path, "3")) == (1, 2)
    one_file = next(path for path in tmp_path.iterdir() if pydicom.dcmread(path).SeriesNumber == 3)
    assert read_scan(one_file).voxels.tolist() == np.full((3, 10, 8), 2).tolist()


def test_sagittal_t2_is_selected_without_uids_or_numbers(tmp_path):
    anonymous_tags = {"SeriesInstanceUID": "", "SeriesNumber": None}
    parts = [
        build_constant_series(1, EchoTime=100, **anonymous_tags),
        build_constant_series(2, EchoTime=10, **anonymous_tags),
    ]
    assert (
        read_intensity(
            dicom.write_series(
                tmp_path, *parts, build_constant_series(3, 4, "axial", 6, EchoTime=100, **anonymous_tags)
            )
        )
        == 1
    )


MALFORMED_VALUES = {
    "two echo times": ("EchoTime", b"2.3\\4.6 "),
    "one pixel spacing": ("PixelSpacing", b"30"),
    "a decimal comma": ("SliceThickness", b"4,0 "),
    "words for a number": ("RescaleSlope", b"none"),
    "blank pixel spacings": ("PixelSpacing", b"\\ "),
    "a zero orientation": ("ImageOrientationPatient", b"0\\0\\0\\0\\0\\0 "),
    "a blank position": ("ImagePositionPatient", b"\\\\"),
    "a position that is no number": ("ImagePositionPatient", b"nan\\0\\0 "),
}


@pytest.mark.parametrize(("keyword", "value"), MALFORMED_VALUES.values(), ids=MALFORMED_VALUES)
def test_malformed_value_affects_at_most_one_slice(keyword, value, tmp_path):
    selected, other = build_constant_series(1, slices=5, **T2), build_constant_series(2, 99, **T1)
    for dataset in (selected[2], *other):
        dicom.set_raw(dataset, keyword, value)
    volume = read_scan(dicom.write_series(tmp_path, selected, other))
    assert volume.voxels.tolist() == np.ones((5, 10, 8)).tolist()
    assert volume.spacing.tolist() == [30, 30, 4]


def test_reads_positions_with_decimal_commas(tmp_path):
    images = build_constant_series(1)
    for index, dataset in enumerate(images):
        dicom.set_raw(dataset, "ImagePositionPatient", f"{index * 2.5}\\0,5\\0 ".replace(".", ",").encode())
    assert read_scan(dicom.write_series(tmp_path, images)).spacing[2] == 2.5


def test_unstackable_series_is_skipped_with_note(tmp_path):
    volume = read_scan(
        dicom.write_series(
            tmp_path, build_constant_series(1, 2, ImagePositionPatient=None, **T2), build_constant_series(2, 3, **T1)
        )
    )
    assert volume.voxels.max() == 2
    assert "Series 2 was passed over" in volume.notes[1]


@pytest.mark.parametrize("last_keyword", ["PatientName", "SeriesNumber"])
@pytest.mark.parametrize("damaged_series", [2, 3])
def test_truncated_header_affects_only_its_series(damaged_series, last_keyword, tmp_path):
    dicom.write_series(tmp_path, build_constant_series(1, 2, **T2), build_constant_series(2, 3, **T1))
    for path in tmp_path.iterdir():
        dataset = pydicom.dcmread(path)
        if (dataset.SeriesNumber, dataset.InstanceNumber) == (damaged_series, 2):
            path.write_bytes(path.read_bytes()[: dataset[last_keyword].file_tell + 12])
    with pytest.raises(InputError, match=r"header of IM\d+.dcm is truncated"):
        read_scan(tmp_path, str(damaged_series))
    volume = read_scan(tmp_path, str(5 - damaged_series))
    assert len(volume.voxels) == 3
    assert "could not be read: 1" in volume.notes[1]


def test_non_collinear_slices_are_refused(tmp_path):
    images = build_constant_series(1, slices=120)
    for dataset, position in zip(images, np.random.default_rng(0).uniform(-500, 500, (120, 3)), strict=True):
        dataset.ImagePositionPatient = dicom.round_numbers(position)
    with pytest.raises(InputError, match="do not lie in line"):
        read_scan(dicom.write_series(tmp_path, images))


@pytest.mark.parametrize(
    "tags",
    [
        {"PatientName": "Phantom Pat"},
        {"PatientName": "PHANTOM^PAT^Q", "modality": "MR"},
        {"PatientName": "Request"},
        {"PatientID": "", "study": 2},
    ],
    ids=["retyped", "with an initial", "no name", "filed apart"],
)
def test_scanned_form_does_not_block_study(tags, tmp_path):
    form = build_constant_series(2, 99, slices=1, **{"modality": "OT"} | tags)
    assert read_intensity(dicom.write_series(tmp_path, build_constant_series(1, **T2), form)) == 1


@pytest.mark.parametrize("tags", [{"PatientID": "OTHER"}, {"PatientName": "Other^Olga"}], ids=["ID", "name"])
def test_two_patients_with_one_study_uid_are_refused(tags, tmp_path):
    with pytest.raises(InputError, match="2 patients"):
        read_scan(dicom.write_series(tmp_path, build_constant_series(1, 2), build_constant_series(2, 3, **tags)))


@pytest.mark.parametrize("uid", [{}, {"StudyInstanceUID": ""}], ids=["with UIDs", "without"])
@pytest.mark.parametrize("selector", [None, "2"])
def test_multiple_studies_error_lists_choices_without_dates(selector, uid, tmp_path):
    for index, year in enumerate((2012, 2010, 2011)):
        tags = {"study": index, "StudyDate": f"{year}0101"} | uid
        dicom.write_series(
            tmp_path / f"ST{index}",
            build_constant_series(year, 2, **T2, **tags),
            build_constant_series(year + 100, 3, **T1, **tags),
        )
    with pytest.raises(InputError, match="3 studies") as error_info:
        read_scan(tmp_path, selector)
    choices = re.findall(r"(study-\d) \(MR, with the file (ST\d)", str(error_info.value))
    assert [(read_intensity(tmp_path, name), directory) for name, directory in choices] == [
        (2010, "ST1"),
        (2011, "ST2"),
        (2012, "ST0"),
    ]
    assert read_intensity(tmp_path, "study-2/3") == 2111
    assert "20100101" not in str(error_info.value)

import pytest
from support import dicom
from support.scans import crop_volume
from support.spines import get_centers

from SpineLabelerLib import InputError, Volume, label_spine, slice_levels

SAME_VISIT_TAGS = {
    "table moved": {"FrameOfReferenceUID": "1.2.4760"},
    "no frame of reference": {"FrameOfReferenceUID": ""},
    "name retyped": {"PatientName": "Phantom Pat"},
    "another order": {"StudyInstanceUID": "1.2.3"},
}
MISMATCHED_TAGS = {
    "another patient": ({"patient": "Other^Olga"}, "another patient"),
    "another patient, no frame of reference": ({"patient": "Other^Olga", "FrameOfReferenceUID": ""}, "another patient"),
    "another patient ID": ({"PatientID": "2"}, "another patient"),
    "another visit": ({"study": 2}, "another study"),
    "another visit, no frame of reference": ({"study": 2, "FrameOfReferenceUID": ""}, "another study"),
}


@pytest.fixture(scope="module")
def axial_volume(phantom):
    """24 slices, 5 mm apart, ascending from slice 1 at -60 mm."""
    return dicom.resample_to_axial(phantom.volume, 24, -60)


@pytest.fixture(scope="module")
def sagittal_volume(phantom):
    return crop_volume(phantom.volume, slice(3, 10))


@pytest.fixture(scope="module")
def dicom_spine(sagittal_volume, tmp_path_factory):
    return label_spine(
        dicom.write_series(tmp_path_factory.mktemp("sagittal"), dicom.build_datasets(sagittal_volume, 2))
    )


@pytest.fixture(scope="module")
def l3_slice_number(dicom_spine):
    return compute_l3_index(dicom_spine) + 1


def compute_l3_index(spine, first_slice_mm=-60):
    """Return the zero-based index of the ascending 5 mm slice that is nearest to the center of L3."""
    return round((get_centers(spine)["L3"][2] - first_slice_mm) / 5)


def get_central_slices(rows):
    return {row.level: row.slice for row in rows if row.central}


def test_slices_of_option_selects_series_of_labeled_study(
    run_command, phantom, sagittal_volume, axial_volume, l3_slice_number, tmp_path
):
    prior_series = dicom.build_datasets(dicom.resample_to_axial(phantom.volume), 4, study=0, StudyDate="20100101")
    dicom.write_series(tmp_path / "cd/old", prior_series)
    dicom.write_series(
        tmp_path / "cd/new", dicom.build_datasets(sagittal_volume, 2), dicom.build_datasets(axial_volume, 4)
    )
    csv_path = tmp_path / "l.slices.csv"
    exit_code, stdout, _ = run_command(
        "label", tmp_path / "cd", "--series", "study-2", "--slices-of", "4", "-o", csv_path
    )
    assert exit_code == 0
    assert "L4-L5" in stdout
    lines = csv_path.read_text("utf-8-sig").splitlines()
    assert len(lines) == 25
    assert f"{l3_slice_number},L3,True" in lines


def test_volume_slices_are_numbered_from_zero(phantom, spine):
    rows = slice_levels(spine, dicom.resample_to_axial(phantom.volume))
    assert rows[0].slice == 0
    assert get_central_slices(rows)["L3"] == compute_l3_index(spine, first_slice_mm=-150)


def test_slice_beyond_spine_has_no_level(phantom, spine):
    first_row = slice_levels(spine, dicom.resample_to_axial(phantom.volume))[0]
    assert first_row.level is None
    assert first_row.central is False


def test_each_level_has_one_central_slice(phantom, spine):
    rows = slice_levels(spine, dicom.resample_to_axial(phantom.volume))
    assert len(get_central_slices(rows)) == sum(row.central for row in rows)


def test_sagittal_series_is_rejected(dicom_spine):
    with pytest.raises(InputError, match="runs along the spine"):
        slice_levels(dicom_spine, dicom_spine.source.path)


@pytest.mark.parametrize("tags", SAME_VISIT_TAGS.values(), ids=SAME_VISIT_TAGS)
def test_series_of_same_visit_is_accepted(dicom_spine, axial_volume, l3_slice_number, tags, tmp_path):
    rows = slice_levels(dicom_spine, dicom.write_series(tmp_path, dicom.build_datasets(axial_volume, 4, **tags)))
    assert get_central_slices(rows)["L3"] == l3_slice_number


@pytest.mark.parametrize(("tags", "message"), MISMATCHED_TAGS.values(), ids=MISMATCHED_TAGS)
def test_series_of_another_patient_or_visit_is_rejected(dicom_spine, axial_volume, tags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        slice_levels(dicom_spine, dicom.write_series(tmp_path, dicom.build_datasets(axial_volume, 4, **tags)))


@pytest.mark.parametrize("tags", [{}, {"FrameOfReferenceUID": "1.2.3"}])
def test_patient_motion_by_one_level_makes_levels_uncertain(dicom_spine, axial_volume, tags, tmp_path, caplog):
    rows = slice_levels(
        dicom_spine,
        dicom.write_series(tmp_path, dicom.build_datasets(dicom.translate_superiorly(axial_volume, 37), 4, **tags)),
    )
    assert all(row.level.endswith("?") for row in rows)
    assert "may have moved" in caplog.text


def test_incomparable_contrast_leaves_levels_certain(dicom_spine, axial_volume, l3_slice_number, tmp_path):
    blank = Volume(axial_volume.voxels * 0 + 7, axial_volume.ijk_to_ras)
    datasets = dicom.build_datasets(blank, 4, SeriesDescription="t1_fs_tra", FrameOfReferenceUID="1.2.3")
    assert (
        get_central_slices(slice_levels(dicom_spine, dicom.write_series(tmp_path, datasets)))["L3"] == l3_slice_number
    )


def test_frames_of_multi_frame_files_are_numbered_consecutively(spine, axial_volume, tmp_path):
    (upper,), (lower,) = (
        dicom.build_enhanced_dataset(crop_volume(axial_volume, k), 1) for k in (slice(12, 24), slice(0, 12))
    )
    upper.InstanceNumber, lower.InstanceNumber = 1, 2
    rows = slice_levels(spine, dicom.write_series(tmp_path, [upper, lower]))
    assert [row.slice for row in rows] == list(range(1, 25))
    assert get_central_slices(rows)["L3"] == 24 - compute_l3_index(spine)  # the frames of each file descend


def test_files_without_instance_numbers_are_numbered_in_stack_order(spine, axial_volume, tmp_path):
    rows = slice_levels(spine, dicom.write_series(tmp_path, dicom.build_datasets(axial_volume, InstanceNumber=None)))
    assert [row.slice for row in rows] == list(range(1, 25))
    assert get_central_slices(rows)["L3"] == compute_l3_index(spine) + 1

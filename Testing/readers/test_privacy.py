"""Readers disclose no patient identifier in errors, warnings or log records."""

import logging
import threading
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pydicom
import pytest
import SimpleITK as sitk
from highdicom.valuerep import check_person_name
from support import dicom
from support.scans import crop_volume

from SpineLabelerLib import InputError, read_scan
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings

PATIENT_NAME = "DOE_JANE"


@pytest.fixture
def volume(phantom):
    return crop_volume(phantom.volume, slice(0, 3), slice(0, 64), slice(0, 64))


def read_zip_error(directory):
    """Zip `directory` under the patient's name, and return the message with which the zip is refused."""
    zip_path = directory.with_name("sub-001.zip")
    with zipfile.ZipFile(zip_path, "w") as archive:
        for path in directory.iterdir():
            archive.write(path, f"{PATIENT_NAME}/{path.name}")
    with pytest.raises(InputError, match="a file in the zip") as error:
        read_scan(zip_path)
    return str(error.value)


def issue_pydicom_warning():
    pydicom.uid.UID(PATIENT_NAME)


@pytest.mark.parametrize("byte_count", [400, 3000], ids=["header", "pixels"])
def test_truncated_zip_member_is_not_named(volume, tmp_path, byte_count):
    directory = dicom.write_series(tmp_path / "scan", dicom.build_datasets(volume), suffix=f"{PATIENT_NAME}.dcm")
    path = next(directory.iterdir())
    path.write_bytes(path.read_bytes()[:byte_count])
    assert PATIENT_NAME not in read_zip_error(directory)


def test_zip_of_two_studies_is_refused_without_member_names(volume, tmp_path):
    studies = dicom.build_datasets(volume), dicom.build_datasets(volume, study=2)
    assert PATIENT_NAME not in read_zip_error(
        dicom.write_series(tmp_path / "scan", *studies, suffix=f"{PATIENT_NAME}.dcm")
    )


def test_missing_data_file_of_zip_is_not_named(volume, tmp_path):
    (directory := tmp_path / "scan").mkdir()
    sitk.WriteImage(volume.to_sitk(), str(directory / f"{PATIENT_NAME}.mhd"))
    (directory / f"{PATIENT_NAME}.raw").unlink()
    assert PATIENT_NAME not in read_zip_error(directory)


def test_invalid_value_is_neither_warned_about_nor_logged(volume, tmp_path, caplog):
    datasets = dicom.build_datasets(volume)
    for dataset in datasets:
        dicom.set_raw(dataset, "FrameOfReferenceUID", PATIENT_NAME.encode())
    with suppress_dicom_warnings():
        dicom.write_series(tmp_path, datasets)
    with warnings.catch_warnings(record=True, action="always") as recorded, caplog.at_level(logging.WARNING):
        read_scan(tmp_path)
    assert recorded == []
    assert PATIENT_NAME not in caplog.text


def test_highdicom_warning_about_person_name_is_suppressed():
    with warnings.catch_warnings(record=True, action="always") as recorded, suppress_dicom_warnings():
        check_person_name(PATIENT_NAME)
    assert recorded == []


def test_suppression_does_not_affect_other_threads():
    thread = threading.Thread(target=issue_pydicom_warning)
    with pytest.warns(UserWarning, match=PATIENT_NAME), suppress_dicom_warnings():
        thread.start()
        thread.join()


def test_suppression_ends_with_its_block():
    with suppress_dicom_warnings():
        issue_pydicom_warning()
    with pytest.warns(UserWarning, match=PATIENT_NAME):
        issue_pydicom_warning()


def test_concurrent_reads_preserve_warning_filters(volume, tmp_path):
    dicom.write_series(tmp_path, dicom.build_datasets(volume))
    read_scan(tmp_path)  # importing a dependency may add a filter
    expected_filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(read_scan, [tmp_path] * 40))
    assert warnings.filters == expected_filters

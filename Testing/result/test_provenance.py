"""A result identifies its scan and its model, but not its patient."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
from support import dicom
from support.scans import reorder_axes

import SpineLabelerLib
from SpineLabelerLib import Spine, Variant, Volume, label_spine, read_scan
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory
from SpineLabelerLib.result import corrections

IDENTIFYING_TAGS = {
    "PatientBirthDate": "19610723",
    "StudyDate": "20190517",
    "AccessionNumber": "ACC90210",
    "InstitutionName": "Zebedee Clinic",
    "SeriesDescription": "t2 sag Zebedee",
}


@pytest.fixture(scope="module")
def dicom_series(phantom):
    return [
        dicom.build_datasets(phantom.volume, number, patient="Zebedee^Ann", **IDENTIFYING_TAGS) for number in (1, 2)
    ]


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("private_archive") / "Zebedee_Ann"


@pytest.fixture(scope="module")
def dicom_spine(dicom_series, study_directory):
    return corrections.shift_levels(label_spine(dicom.write_series(study_directory, *dicom_series), series="1"), -1)


def test_provenance_records_scan_model_and_software(spine, phantom):
    assert spine.provenance.fingerprint == phantom.volume.fingerprint
    assert spine.provenance.model == ModelDirectory.open().content_digest
    assert spine.provenance.detector == "network"
    assert spine.provenance.software == SpineLabelerLib.__version__
    assert not spine.corrected


@pytest.mark.parametrize(
    "correct",
    [
        pytest.param(lambda spine: spine.confirm(), id="confirm"),
        pytest.param(lambda spine: spine.with_variant(Variant(lumbar=6)), id="variant"),
        pytest.param(lambda spine: corrections.shift_levels(spine, -1), id="shift"),
        pytest.param(lambda spine: corrections.delete_vertebra(spine, 2), id="delete"),
        pytest.param(lambda spine: corrections.set_note(spine, 2, "wedged"), id="note"),
    ],
)
def test_correction_is_recorded_and_keeps_other_provenance(spine, correct):
    corrected: Spine = correct(spine)
    assert corrected.corrected
    assert corrected.replace_corrections(spine.provenance.corrections).provenance == spine.provenance


def test_json_of_dicom_result_has_no_identifier_or_path(dicom_spine, dicom_series, study_directory, tmp_path):
    dicom_spine.save(tmp_path / "a.json")
    text, dataset = (tmp_path / "a.json").read_text("utf-8").lower(), dicom_series[0][0]
    uids = [dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SOPInstanceUID, dataset.FrameOfReferenceUID]
    for identifier in ["zebedee", study_directory.parent.name, tmp_path.name, *IDENTIFYING_TAGS.values(), *uids]:
        assert identifier.lower() not in text


def test_loaded_result_is_equal_but_has_no_source_path(dicom_spine, tmp_path):
    dicom_spine.save(tmp_path / "a.json")
    loaded = Spine.load(tmp_path / "a.json")
    assert loaded == dicom_spine
    assert dicom_spine.source.path
    assert loaded.source.path is None


def test_repr_has_no_patient_name(dicom_spine):
    assert "Zebedee" not in repr(dicom_spine)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_fingerprint_is_invariant_to_format_axis_order_and_dtype(phantom, tmp_path, suffix):
    permuted = reorder_axes(phantom.volume, (2, 0, 1), (True, False, True))
    sitk.WriteImage(sitk.Cast(permuted.to_sitk(), sitk.sitkFloat32), str(tmp_path / f"a{suffix}"))
    assert read_scan(tmp_path / f"a{suffix}").fingerprint == phantom.volume.fingerprint


def test_fingerprint_depends_on_voxels_origin_and_spacing(phantom):
    volume = phantom.volume
    edited_voxels = volume.voxels.copy()
    edited_voxels[5] += 1
    modified_volumes = [
        replace(volume, voxels=edited_voxels),
        replace(volume, voxels=volume.voxels[:, ::-1]),
        replace(volume, voxels=volume.voxels[:, :-1]),
        Volume(volume.voxels, volume.ijk_to_ras + 0.1 * np.eye(4, k=3)),
        Volume(volume.voxels, volume.ijk_to_ras @ np.diag([1.1, 1, 1, 1])),
    ]
    assert len({item.fingerprint for item in [volume, *modified_volumes]}) == 6


def test_model_digest_depends_on_weights_and_calibration_but_not_directory_name(tmp_path):
    for directory_name in ("original", "copy", "reweighted", "recalibrated"):
        (tmp_path / directory_name).mkdir()
        for file_name in ("model.json", "spine.npz"):
            shutil.copy(BUNDLED_MODEL_DIRECTORY / file_name, tmp_path / directory_name)
    np.savez(tmp_path / "reweighted" / "spine.npz", means=np.zeros(3))
    manifest = tmp_path / "recalibrated" / "model.json"
    manifest.write_text(manifest.read_text("utf-8").replace('"clear_from": ', '"clear_from": -'), "utf-8")
    digests = {directory.name: ModelDirectory.open(directory).content_digest for directory in tmp_path.iterdir()}
    assert digests["original"] == digests["copy"]
    assert len(set(digests.values())) == 3

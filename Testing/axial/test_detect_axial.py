import json

import numpy as np
import pytest
import SimpleITK as sitk
from support import dicom
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import InputError, Volume, detect_axial, read_scan
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.system.constants import DESCRIPTORS


@pytest.fixture(scope="module")
def labeled_slices():
    return [(read_scan(case.scan), case.body_box) for case in find_cases(get_corpus_path("validation/ct-axial"))]


@pytest.fixture
def ct_slice(labeled_slices):
    return labeled_slices[0][0]


def measure_errors_mm(labeled_slices, **options):
    return np.array(
        [
            np.linalg.norm(np.subtract(detect_axial(volume, **options).body_ras, box.center_ras))
            for volume, box in labeled_slices
        ]
    )


def test_network_locates_real_bodies(labeled_slices):
    errors_mm = measure_errors_mm(labeled_slices)
    assert errors_mm.max() < 10
    assert np.median(errors_mm) < 2.5


def test_network_predicts_spinal_region(labeled_slices):
    assert np.mean([detect_axial(volume).region == box.region for volume, box in labeled_slices]) > 0.8


@pytest.mark.parametrize(
    "options", [{"descriptor": name} for name in DESCRIPTORS if name != "binary"] + [{"refine": False}]
)
def test_evd_locates_bodies_with_each_option(labeled_slices, options):
    assert np.median(measure_errors_mm(labeled_slices, method="evd", **options)) < 10


@pytest.mark.parametrize("options", [{"method": "vd"}, {"method": "evd", "descriptor": "binary"}])
def test_baseline_methods_locate_bodies_approximately(labeled_slices, options):
    assert np.median(measure_errors_mm(labeled_slices, **options)) < 25


@pytest.mark.parametrize("rotation", [[[-1, 0], [0, -1]], [[0, -1], [1, 0]]], ids=["prone", "on the side"])
def test_detection_follows_patient_rotation(ct_slice, rotation):
    matrix = np.eye(4)
    matrix[:2, :2] = rotation
    supine, rotated = detect_axial(ct_slice), detect_axial(Volume(ct_slice.voxels, matrix @ ct_slice.ijk_to_ras))
    assert np.linalg.norm(transform_points(matrix, supine.body_ras) - rotated.body_ras) < 2
    assert np.linalg.norm(transform_points(matrix, np.mean(supine.box_ras, 0)) - np.mean(rotated.box_ras, 0)) < 3
    assert np.mean(supine.box_ras, 0)[1] < supine.body_ras[1] - 8


def test_detection_is_robust_to_cropping_metal_and_axis_order(ct_slice):
    expected = detect_axial(ct_slice).body_ras
    i, j, _ = np.rint(transform_points(np.linalg.inv(ct_slice.ijk_to_ras), expected)).astype(int)
    with_screw = ct_slice.voxels.copy()
    with_screw[0, j - 20 : j + 20, i + 9 : i + 14] = 3000
    for volume in (
        crop_volume(ct_slice, j=slice(j - 50, j + 80), i=slice(i - 40, i + 90)),
        Volume(with_screw, ct_slice.ijk_to_ras),
        reorder_axes(ct_slice, (2, 0, 1), (True, False, True)),
    ):
        assert np.linalg.norm(np.subtract(detect_axial(volume).body_ras, expected)) < 4


def test_limb_slices_give_no_detection():
    limb = read_scan(get_corpus_path("validation/no-spine/tcia/STS_047.nii.gz"))
    assert [detect_axial(limb.extract_slice(k)) for k in range(0, 58, 6)] == [None] * 10


def test_input_other_than_one_axial_ct_slice_is_rejected(ct_slice, ct, phantom):
    for volume, message in [
        (ct, "99 axial slices"),
        (phantom.volume.extract_slice(6), "not axial"),
        (
            Volume((ct_slice.voxels.clip(-160, 240) + 160) * 0.6, ct_slice.ijk_to_ras),
            "not a CT slice in Hounsfield units",
        ),
    ]:
        with pytest.raises(InputError, match=message):
            detect_axial(volume)


def test_command_reads_single_dicom_file_without_its_series(run_command, ct, tmp_path):
    path = (
        dicom.write_series(tmp_path, dicom.build_datasets(crop_volume(ct, slice(50, 53)), modality="CT")) / "IM0001.dcm"
    )
    assert "A level cannot be told" in run_command("axial", path)[1]
    finding = json.loads(run_command("axial", path, "--json", "--method", "evd")[1])
    assert finding["body_ras"][2] == pytest.approx(sitk.ReadImage(path).GetOrigin()[2])
    assert len(finding["box_ras"]) == 4


def test_evaluate_command_compares_axial_methods(run_command, tmp_path):
    exit_code, stdout, _ = run_command("evaluate", get_corpus_path("validation/ct-axial"), "--axial", "-o", tmp_path)
    assert exit_code == 0
    assert "17 slices with a vertebra" in stdout
    assert "\nvd " in stdout
    assert (tmp_path / "axial-errors.png").exists()


def test_2d_image_is_interpreted_as_axial(ct_slice):
    assert np.allclose(detect_axial(ct_slice.to_sitk()[:, :, 0]).body_ras[:2], detect_axial(ct_slice).body_ras[:2])

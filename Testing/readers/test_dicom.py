import shutil
import subprocess
import zipfile

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom.fileset import FileSet
from scipy.spatial.transform import Rotation
from support import dicom
from support.corpus import get_corpus_path
from support.dicom import assert_equal_volumes, resample_volume
from support.scans import crop_volume
from support.spines import assert_same_vertebrae, get_centers, get_levels

from SpineLabelerLib import InputError, Volume, label_spine, read_scan, slice_levels
from SpineLabelerLib.geometry.arrays import transform_points


@pytest.fixture
def series(phantom):
    return dicom.build_datasets(phantom.volume, SeriesDescription="t2_tse_sag", EchoTime=100)


@pytest.fixture(scope="module")
def ct_spine(ct):
    return label_spine(ct)


def test_directory_single_file_and_zip_give_same_volume(phantom, series, spine, tmp_path):
    directory = dicom.write_series(tmp_path / "étude 検査", series, suffix="")
    (directory / "notes.txt").write_text("not DICOM")
    (directory / "empty").touch()
    for path in (directory, directory / "IM0003", shutil.make_archive(tmp_path / "study", "zip", directory)):
        assert_equal_volumes(read_scan(path), phantom.volume)
    assert_same_vertebrae(label_spine(directory), spine, 0.01)


def test_reads_cd_with_dicomdir_and_viewer(phantom, series, tmp_path):
    file_set = FileSet()
    for dataset in series:
        file_set.add(dataset)
    file_set.write(tmp_path)
    (tmp_path / "VIEWER.EXE").write_bytes(b"MZ" + bytes(500))
    for path in (tmp_path, tmp_path / "DICOMDIR"):
        assert_equal_volumes(read_scan(path), phantom.volume)


def test_reads_implicit_vr_without_preamble(phantom, series, tmp_path):
    for index, dataset in enumerate(series):
        del dataset.file_meta
        dataset.save_as(tmp_path / str(index), implicit_vr=True, little_endian=True)
    assert_equal_volumes(read_scan(tmp_path), phantom.volume)


@pytest.mark.parametrize("modality", ["MR", "CT"])
@pytest.mark.parametrize(
    ("converter", "syntax"),
    [
        ("dcmconv +ti", "Implicit"),
        ("dcmconv +tb", "Big"),
        ("dcmconv +td", "Deflated"),
        ("dcmcrle", "RLE"),
        ("dcmcjpeg +e1", "JPEG Lossless"),
        ("dcmcjpls", "JPEG-LS"),
        ("gdcmconv --j2k", "JPEG 2000"),
    ],
)
def test_reads_transfer_syntax(phantom, tmp_path, converter, syntax, modality):
    volume = crop_volume(phantom.volume, slice(5, 8))
    volume = Volume(volume.voxels - (500 if modality == "CT" else 0), volume.ijk_to_ras)
    (tmp_path / "out").mkdir()
    for path in dicom.write_series(tmp_path / "in", dicom.build_datasets(volume, modality=modality)).iterdir():
        subprocess.run([*converter.split(), path, tmp_path / "out" / path.name], check=True)
    assert syntax in pydicom.dcmread(tmp_path / "out" / "IM0000.dcm").file_meta.TransferSyntaxUID.name
    assert_equal_volumes(read_scan(tmp_path / "out"), volume)


def test_reads_files_with_mismatched_transfer_syntax(phantom, tmp_path):
    volume = crop_volume(phantom.volume, slice(5, 8))
    for index, dataset in enumerate(dicom.build_datasets(volume)):
        dataset.preamble = bytes(128)
        pydicom.dcmwrite(tmp_path / f"{index}.dcm", dataset, implicit_vr=True, little_endian=True, force_encoding=True)
    assert_equal_volumes(read_scan(tmp_path), volume)


def test_reads_float_pixel_data(phantom, tmp_path):
    volume = crop_volume(phantom.volume, slice(5, 8))
    series, quarters = dicom.build_datasets(volume), (volume.voxels / 4).astype(np.float32)
    for dataset, plane in zip(series, quarters, strict=True):
        del dataset.PixelData, dataset.BitsStored, dataset.HighBit, dataset.PixelRepresentation
        dataset.BitsAllocated, dataset.FloatPixelData = 32, plane.tobytes()
    assert_equal_volumes(read_scan(dicom.write_series(tmp_path, series)), Volume(quarters, volume.ijk_to_ras))


@pytest.mark.parametrize("compressed", [False, True])
def test_reads_enhanced_multi_frame(phantom, tmp_path, compressed):
    path = dicom.write_series(tmp_path, dicom.build_enhanced_dataset(phantom.volume)) / "IM0000.dcm"
    if compressed:
        subprocess.run(["dcmcjpeg", path, path], check=True)
    assert_equal_volumes(read_scan(path), phantom.volume, 0.01)


@pytest.mark.parametrize("compressed", [False, True])
def test_inverts_monochrome1(phantom, series, spine, tmp_path, compressed):
    for dataset in series:
        dicom.set_pixels(dataset, 4095 - dataset.pixel_array, "MONOCHROME1")
        if compressed:
            dataset.compress(pydicom.uid.RLELossless)
    assert_same_vertebrae(label_spine(dicom.write_series(tmp_path, series)), spine, 0.05)


def test_applies_per_slice_rescale_and_padding(ct, tmp_path):
    volume = crop_volume(ct, slice(40, 46))
    files = dicom.build_datasets(volume, modality="CT")
    for index, (dataset, plane) in enumerate(zip(files, volume.voxels, strict=True)):
        dataset.RescaleSlope, dataset.RescaleIntercept = 1 / (1 + index % 2), -1024 - index
        stored = ((plane - dataset.RescaleIntercept) / dataset.RescaleSlope).astype(np.int16)
        stored[plane == -1000] = padding = (-2000, 30000)[index % 2]
        dicom.set_pixels(dataset, stored)
        if index:
            dataset.add_new("PixelPaddingValue", "SS", padding)
    assert_equal_volumes(read_scan(dicom.write_series(tmp_path, files)), volume)


@pytest.mark.parametrize("missing_indices", [[1], [10, 11], [0, 2, 8]])
def test_interpolates_missing_sagittal_slices(series, spine, tmp_path, missing_indices):
    result = label_spine(
        dicom.write_series(tmp_path, [dataset for index, dataset in enumerate(series) if index not in missing_indices])
    )
    assert_same_vertebrae(result, spine, 2.0)
    assert "missing" in result.notes[0]


def test_resamples_unevenly_spaced_axial_slices(ct, ct_spine, tmp_path):
    files = [
        dataset for index, dataset in enumerate(dicom.build_datasets(ct, modality="CT")) if index < 70 or index % 3
    ]
    assert_same_vertebrae(label_spine(dicom.write_series(tmp_path, files)), ct_spine, 3.0)


def test_gantry_tilt_gives_sheared_volume(ct, ct_spine, tmp_path):
    matrix = ct.ijk_to_ras.copy()
    matrix[:3, 1] = Rotation.from_euler("x", 14, degrees=True).apply(matrix[:3, 1])
    body = transform_points(np.linalg.inv(ct.ijk_to_ras), get_centers(ct_spine)["L1"])
    matrix[:3, 3] += get_centers(ct_spine)["L1"] - transform_points(matrix, body)
    tilted = resample_volume(ct, matrix, ct.voxels.shape)
    directory = dicom.write_series(tmp_path, dicom.build_datasets(tilted, modality="CT"))
    assert_equal_volumes(read_scan(directory), tilted)
    assert_same_vertebrae(label_spine(directory), ct_spine, 3.0)


@pytest.mark.parametrize("is_marked", [True, False])
def test_ignores_localizer_inside_series(phantom, series, tmp_path, is_marked):
    axial = Volume(np.ones((1, 64, 64)), np.diag([4, 4, 8, 1.0]))
    localizer = dicom.build_datasets(axial, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER" if is_marked else "OTHER"])
    assert_equal_volumes(read_scan(dicom.write_series(tmp_path, localizer, series)), phantom.volume)


def test_selects_longest_echo(phantom, series, tmp_path):
    first_echo = dicom.build_datasets(Volume(phantom.volume.voxels * 2, phantom.volume.ijk_to_ras), EchoTime=12)
    volume = read_scan(dicom.write_series(tmp_path, first_echo, series))
    assert_equal_volumes(volume, phantom.volume)
    assert "several echoes" in volume.notes[0]


def test_stitches_axial_stacks_at_different_angles(phantom, spine, tmp_path):
    stacks = []
    for height, degrees, slice_count in ((20, -8, 46), (-60, 3, 30), (-160, 16, 36)):
        matrix = np.eye(4)
        matrix[:3, :3] = Rotation.from_euler("x", -degrees, degrees=True).as_matrix() * [-1, -1, 3]
        matrix[:3, 3] = [0, 0, height] - matrix[:3, :3] @ [25, 100, 0]
        stacks.append(dicom.build_datasets(resample_volume(phantom.volume, matrix, (slice_count, 230, 51))))
    directory = dicom.write_series(tmp_path, *stacks)
    assert_same_vertebrae(label_spine(directory), spine, 3.0)
    rows = slice_levels(spine, directory)
    assert len(rows) == 112
    assert {row.level for row in rows if row.central} >= set(get_levels(spine))


def test_two_patients_are_refused_without_names(phantom, series, tmp_path):
    other = dicom.build_datasets(
        Volume(phantom.volume.voxels * 0, phantom.volume.ijk_to_ras),
        patient="Other^Olga",
        SeriesInstanceUID=series[0].SeriesInstanceUID,
    )
    dicom.write_series(tmp_path, series, other)
    with pytest.raises(InputError, match="2 patients") as error_info:
        read_scan(tmp_path)
    assert "olga" not in str(error_info.value).lower()
    own_patient_file = next(path for path in tmp_path.iterdir() if pydicom.dcmread(path).PatientName == "Phantom^Pat")
    assert_equal_volumes(read_scan(own_patient_file), phantom.volume)


def test_image_without_geometry_is_readable_only_as_single_slice(series, spine, tmp_path):
    for keyword in ("PixelSpacing", "ImagePositionPatient", "ImageOrientationPatient"):
        for dataset in series:
            delattr(dataset, keyword)
    result = label_spine(dicom.write_series(tmp_path / "one", series[6:7]))
    assert get_levels(result) == get_levels(spine)
    assert result.units == "pixels"
    with pytest.raises(InputError, match="no position"):
        read_scan(dicom.write_series(tmp_path / "all", series))


@pytest.mark.parametrize("byte_count", [400, 700, 90_000])
@pytest.mark.parametrize("compressed", [False, True])
def test_truncated_slice_is_named_in_error(series, tmp_path, byte_count, compressed):
    path = dicom.write_series(tmp_path, series) / "IM0004.dcm"
    if compressed:
        subprocess.run(["dcmcjpeg", path, path], check=True)
    path.write_bytes(path.read_bytes()[: min(byte_count, path.stat().st_size // 2)])
    with pytest.raises(InputError, match=r"IM0004.dcm (is|are) truncated"):
        read_scan(tmp_path)


def test_published_series_matches_its_nifti_copy(tmp_path):
    archive = get_corpus_path("dicom/CRLM-CT-1004.zip")
    volume = read_scan(archive)
    with zipfile.ZipFile(archive) as zip_file:
        zip_file.extractall(tmp_path)
    directory = next(tmp_path.rglob("*.dcm")).parent
    reference = Volume.from_sitk(sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory))))
    assert_equal_volumes(
        volume, Volume(np.where(reference.voxels < -1024, -1000, reference.voxels), reference.ijk_to_ras)
    )
    expected = get_centers(label_spine(get_corpus_path("train/ct/tcia/CRLM-CT-1004.nii.gz")))
    detected = get_centers(label_spine(volume))
    assert len(detected.keys() & expected.keys()) >= 5
    assert all(np.linalg.norm(detected[name] - expected[name]) < 3 for name in detected.keys() & expected.keys())

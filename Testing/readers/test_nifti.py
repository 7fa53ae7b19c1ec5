"""NIfTI files written by nibabel, compared with Slicer's reader."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from SpineLabelerLib import InputError, read_scan

VOXELS = np.arange(20 * 30 * 6, dtype=np.int16).reshape(20, 30, 6)
"""Indexed [i, j, k], as nibabel does. Each value occurs once."""
MATRIX = np.array([[0, 0, 4, -10], [-1, 0, 0, 50], [0, -1.5, 0, 80], [0, 0, 0, 1.0]])


def build_transform(up=0.0, shear=0.0, scale=(1, 1, 1), degrees=(0, 0, 0)):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix() * scale
    matrix[1, 2] += shear
    matrix[2, 3] = up
    return matrix


def save_nifti(path, qform=MATRIX, sform=MATRIX, codes=(1, 1), voxels=VOXELS, image_class=nib.Nifti1Image, **fields):
    image = image_class(voxels, None)
    image.header.set_qform(qform, codes[0])
    image.header.set_sform(sform, codes[1])
    for name, value in fields.items():
        image.header[name] = value
    image.to_filename(path)
    return path


def assert_matches_slicer(scene, path):
    """Compare the RAS positions of equal voxel values, since Slicer may reverse the slices."""
    from SpineLabelerLib.mrml.volumes import NodeVolume

    node = scene.logics["Volumes"].AddArchetypeVolume(str(path), "scan")
    library_volume, slicer_volume = read_scan(path), NodeVolume.from_node(node).volume
    for value in VOXELS[[0, -1, 0, 0], [0, 0, -1, 0], [0, 0, 0, -1]]:
        positions = [
            volume.to_ras(np.argwhere(volume.voxels == value)[0, ::-1]) for volume in (library_volume, slicer_volume)
        ]
        assert positions[0] == pytest.approx(positions[1], abs=0.01)


SFORMS = {
    "translated": build_transform(up=35),
    "2 mm apart": build_transform(up=2),
    "rotated": build_transform(degrees=(10, 0, 20)),
    "mirrored": build_transform(scale=(-1, 1, 1)),
    "sheared by a rounding error": build_transform(up=35, shear=5e-5),
    "slightly sheared": build_transform(up=35, shear=0.01),
    "gantry tilt": build_transform(shear=0.2),
    "scaled": build_transform(scale=1.1),
}


@pytest.mark.parametrize("codes", [(1, 1), (1, 2), (2, 1), (2, 4)], ids=str)
@pytest.mark.parametrize("sform", SFORMS.values(), ids=SFORMS)
def test_conflicting_matrices_follow_slicer_with_note(scene, tmp_path, sform, codes):
    path = save_nifti(tmp_path / "a.nii", sform=sform @ MATRIX, codes=codes)
    assert_matches_slicer(scene, path)
    (note,) = read_scan(path).notes
    assert "qform" in note
    assert "Slicer" in note


UNUSUAL_HEADERS = {
    "only a qform": {"codes": (1, 0), "sform": np.eye(4)},
    "only an sform": {"codes": (0, 2), "qform": np.diag([1, 1.5, 4, 1])},
    "an sform of zeros": {"sform": np.diag([0, 0, 0, 1])},
    "no voxel size beside the sform": {"codes": (0, 2), "pixdim": np.zeros(8)},
    "a negative voxel size": {"pixdim": [1, -1, 1.5, 4, 0, 0, 0, 0]},
    "a negative voxel size and only a qform": {"codes": (1, 0), "pixdim": [1, -1, 1.5, 4, 0, 0, 0, 0]},
    "meters": {"qform": build_transform(scale=0.001) @ MATRIX, "codes": (1, 0), "xyzt_units": 9},
    "microns": {
        "qform": build_transform(scale=1000) @ MATRIX,
        "sform": build_transform(scale=1000) @ MATRIX,
        "xyzt_units": 3,
    },
}


@pytest.mark.parametrize("header", UNUSUAL_HEADERS.values(), ids=UNUSUAL_HEADERS)
def test_unusual_header_follows_slicer(scene, tmp_path, header):
    assert_matches_slicer(scene, save_nifti(tmp_path / "a.nii", **header))


def test_matrices_within_tolerance_have_no_note(tmp_path):
    assert read_scan(save_nifti(tmp_path / "a.nii", sform=build_transform(up=0.9) @ MATRIX, codes=(1, 2))).notes == ()


def test_sheared_sform_without_qform_is_preserved(tmp_path):
    sheared = build_transform(shear=0.2) @ MATRIX
    assert np.allclose(read_scan(save_nifti(tmp_path / "a.nii", sform=sheared, codes=(0, 1))).ijk_to_ras, sheared)


@given(st.tuples(*[st.sampled_from([0, 15, 90, 133, 180])] * 3), st.sampled_from([1, -1]))
def test_qform_round_trips(tmp_path_factory, degrees, handedness):
    qform = build_transform(degrees=degrees, scale=(1, 1, handedness)) @ MATRIX
    path = save_nifti(tmp_path_factory.getbasetemp() / "qform.nii", qform, codes=(1, 0))
    assert np.allclose(read_scan(path).ijk_to_ras, qform, atol=2e-3)


@pytest.mark.parametrize(
    ("image_class", "saved_name", "input_name"),
    [
        (nib.Nifti2Image, "a.nii", "a.nii"),
        (nib.Nifti2Image, "a.nii.gz", "a.nii.gz"),
        (nib.Nifti1Pair, "a.hdr", "a.hdr"),
        (nib.Nifti1Pair, "a.hdr", "a.img"),
        (nib.Nifti1Pair, "A.HDR", "A.IMG"),
        (nib.Nifti2Pair, "a.img.gz", "a.img.gz"),
        (nib.Nifti1Pair, "a.hdr", "."),
    ],
)
def test_every_nifti_layout_gives_same_volume_and_lists_its_files(tmp_path, image_class, saved_name, input_name):
    save_nifti(tmp_path / saved_name, image_class=image_class)
    volume = read_scan(tmp_path / input_name)
    assert np.array_equal(volume.voxels, VOXELS.T)
    assert np.allclose(volume.ijk_to_ras, MATRIX)
    assert set(volume.source.files) == set(tmp_path.iterdir())


@pytest.mark.parametrize("image_class", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"])
def test_big_endian_rescaled_voxels_match_nibabel(tmp_path, image_class, dtype):
    image = image_class(VOXELS * 0.37 - 200, MATRIX, image_class.header_class(endianness=">"), dtype=dtype)
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"words " * 200))
    image.to_filename(path := tmp_path / "a.nii.gz")
    voxels = read_scan(path).voxels
    assert voxels.dtype.isnative
    assert np.allclose(voxels, nib.load(path).get_fdata().T, atol=1e-3)


@pytest.mark.parametrize("codes", [(1, 0), (0, 1)], ids=["qform", "sform"])
def test_two_dimensional_image_preserves_position(tmp_path, codes):
    volume = read_scan(save_nifti(tmp_path / "a.nii", codes=codes, voxels=VOXELS[:, :, 0]))
    assert volume.voxels.shape == (1, 30, 20)
    assert volume.to_ras([2, 4, 0]) == pytest.approx([-10, 48, 74])


def test_slice_without_orientation_is_read_as_sagittal(tmp_path):
    volume = read_scan(save_nifti(tmp_path / "a.nii", codes=(0, 0), voxels=VOXELS[:, :, :1]))
    assert volume.spacing_known
    assert volume.to_ras([2, 4, 0]) == pytest.approx([0, -2, -6])


def test_color_is_converted_to_gray(tmp_path):
    color = np.tile(np.uint8([10, 20, 60]), (2, 3, 4, 1))
    sitk.WriteImage(sitk.GetImageFromArray(color, isVector=True), tmp_path / "planes.nii")
    save_nifti(tmp_path / "rgb.nii", voxels=color.view([(channel, "u1") for channel in "RGB"])[..., 0].T)
    for path in tmp_path.iterdir():
        assert np.array_equal(read_scan(path).voxels, np.full((2, 3, 4), 30))


def test_unsupported_files_are_not_reported_as_damaged(tmp_path):
    nib.AnalyzeImage(VOXELS, MATRIX).to_filename(tmp_path / "analyze.hdr")
    save_nifti(tmp_path / "complex.nii", voxels=VOXELS.astype(np.complex64))
    save_nifti(tmp_path / "alone.hdr", image_class=nib.Nifti1Pair).with_suffix(".img").unlink()
    causes = {"analyze.img": "no orientation", "complex.nii": "not real numbers", "alone.hdr": r"\.img .* missing"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path / name)


@pytest.mark.parametrize(("name", "byte_count"), [("a.img", 1000), ("a.hdr", 100)])
def test_truncated_pair_is_refused(tmp_path, name, byte_count):
    save_nifti(path := tmp_path / name, image_class=nib.Nifti1Pair)
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(InputError, match="truncated"):
        read_scan(path)

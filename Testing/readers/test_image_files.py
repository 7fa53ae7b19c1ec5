import gzip
import os
import struct
import sys
import weakref
import zipfile

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from support.spines import assert_same_vertebrae, get_levels

from SpineLabelerLib import InputError, Volume, label_spine, read_scan
from SpineLabelerLib.readers import limits


def write_volume(volume, path, compress=False):
    sitk.WriteImage(volume.to_sitk(), str(path), compress)
    return path


def patch_header(path, offset, layout, *values):
    """Overwrite the bytes at `offset` with `values`, packed as `layout`."""
    content = bytearray(path.read_bytes())
    struct.pack_into("<" + layout, content, offset, *values)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("suffix", "name"),
    [
        (".nii", "a.nii"),
        (".nii.gz", "a.NII.GZ"),
        (".nii.gz", "a.Nii.gz"),
        (".nrrd", "a.NRRD"),
        (".mha", "a.MHA"),
        (".mhd", "a.mhd"),
        (".nhdr", "a.nhdr"),
        (".nii.gz", "脊椎 rückgrat %s.nii.gz"),
        (".nrrd", "позвоночник.nrrd"),
        (".nii", "decompressed by a browser.nii.gz"),
        (".nii.gz", "compressed.nii"),
    ],
)
def test_reads_any_suffix_case_and_unicode_name(phantom, spine, tmp_path, suffix, name):
    path = write_volume(phantom.volume, tmp_path / f"scan{suffix}").rename(tmp_path / name)
    assert_same_vertebrae(label_spine(path), spine, 0.01)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no name that is not Unicode")
@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_latin_1_name_round_trips(spine, phantom, tmp_path, suffix):
    path = tmp_path / os.fsdecode(f"Müller{suffix}".encode("latin-1"))
    spine.save(path, scan=phantom.volume)
    assert np.count_nonzero(read_scan(path).voxels) == len(spine.vertebrae)


def test_compressed_file_is_not_confused_with_uncompressed_sibling(phantom, tmp_path):
    write_volume(Volume(np.zeros((2, 2, 2), np.int16), np.eye(4)), tmp_path / "a.nii")
    assert np.array_equal(read_scan(write_volume(phantom.volume, tmp_path / "a.nii.gz")).voxels, phantom.volume.voxels)


def test_voxels_share_memory_with_simpleitk_image_and_keep_it_alive():
    image = sitk.Image([4, 5, 6], sitk.sitkInt16)
    voxels, image_reference = Volume.from_sitk(image).voxels, weakref.ref(image)
    assert np.shares_memory(voxels, sitk.GetArrayViewFromImage(image))
    del image
    assert image_reference() is not None


def test_accepts_trailing_axis_of_length_one(phantom, spine, tmp_path):
    assert_same_vertebrae(
        label_spine(patch_header(write_volume(phantom.volume, tmp_path / "a.nii"), 40, "h", 4)), spine, 0.01
    )
    assert_same_vertebrae(label_spine(sitk.JoinSeries([phantom.volume.to_sitk()])), spine, 0.01)


def test_accepts_rescaled_and_nan_voxels(phantom, spine, tmp_path):
    assert_same_vertebrae(
        label_spine(patch_header(write_volume(phantom.volume, tmp_path / "a.nii"), 112, "ff", 0.001, -0.2)), spine, 0.05
    )
    voxels = np.where(np.arange(260) > 245, np.nan, phantom.volume.voxels * 1e-6)
    assert_same_vertebrae(
        label_spine(write_volume(Volume(voxels, phantom.volume.ijk_to_ras), tmp_path / "a.nrrd")), spine, 0.5
    )


def test_reads_multi_member_gzip_with_trailing_bytes(phantom, tmp_path):
    content = write_volume(phantom.volume, tmp_path / "whole.nii").read_bytes()
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(content[:9999], 1) + gzip.compress(content[9999:], 1) + b"tail")
    assert np.array_equal(read_scan(tmp_path / "a.nii.gz").voxels, phantom.volume.voxels)


@pytest.mark.parametrize("zoom", [0.6, 1, 2.4])
def test_image_without_pixel_size_is_labeled_in_pixels(phantom, spine, tmp_path, zoom):
    image = Image.fromarray((phantom.volume.voxels[6] / 4.2).clip(0, 255).astype(np.uint8)).convert("RGBA")
    image.resize([round(zoom * n) for n in image.size]).save(tmp_path / "a.PNG", "PNG", dpi=(300, 300))
    result = label_spine(tmp_path / "a.PNG")
    assert get_levels(result)[-7:] == get_levels(spine)[-7:]
    assert result.units == "pixels"
    assert "not millimetres" in result.notes[0]


def test_reads_single_image_in_zip(phantom_file, spine, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ZIP", "w") as archive:
        archive.write(phantom_file, "scan/a.nii.gz")
        archive.writestr("__MACOSX/scan/._a.nii.gz", "resource fork")
    assert_same_vertebrae(label_spine(tmp_path / "a.ZIP"), spine, 0.01)


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("retained_fraction", [0.5, 0.99])
def test_truncated_file_is_refused(phantom, tmp_path, suffix, compress, retained_fraction):
    path = write_volume(phantom.volume, tmp_path / f"cut{suffix}", compress)
    path.write_bytes(path.read_bytes()[: int(retained_fraction * path.stat().st_size)])
    with pytest.raises(InputError, match=r"cut\..*truncated"):
        read_scan(path)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd", ".mha"])
def test_damaged_compressed_file_is_refused(phantom, tmp_path, suffix):
    path = write_volume(phantom.volume, tmp_path / f"a{suffix}", True)
    with pytest.raises(InputError, match="damaged"):
        read_scan(patch_header(path, path.stat().st_size // 2, "4000s", b""))


def test_ambiguous_files_are_refused(phantom, tmp_path):
    sitk.WriteImage(sitk.JoinSeries([phantom.volume.to_sitk()] * 2), str(tmp_path / "two.nii"))
    with pytest.raises(InputError, match="2 volumes"):
        read_scan(tmp_path / "two.nii")
    with pytest.raises(InputError, match="no orientation"):
        read_scan(patch_header(write_volume(phantom.volume, tmp_path / "a.nii"), 252, "hh", 0, 0))
    with pytest.raises(InputError, match="holds 2 scans"):
        read_scan(tmp_path)


def test_limits_are_checked_from_headers(phantom, tmp_path, monkeypatch):
    limits.check_voxel_count((2500, 512, 512))
    with pytest.raises(InputError, match=r"30000 x 30000 x 30000 .*past the limit"):
        read_scan(patch_header(write_volume(phantom.volume, tmp_path / "a.nii"), 42, "3h", 30000, 30000, 30000))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.dcm", "x")
        archive.infolist()[0].file_size = 20 * 2**30
    with pytest.raises(InputError, match=r"unpacks to 20\.0 GiB"):
        read_scan(tmp_path / "a.zip")
    monkeypatch.setattr(limits, "MAX_FILES", 1)
    with pytest.raises(InputError, match="limit of 1 files"):
        read_scan(tmp_path)


def test_zip_and_image_errors_name_their_cause(tmp_path):
    for name, field, value, cause in [
        ("a.zip", "compress_type", 9, "compression method"),
        ("b.zip", "flag_bits", 1, "encr"),
    ]:
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("a.dcm", "x")
            setattr(archive.infolist()[0], field, value)
        with pytest.raises(InputError, match=cause):
            read_scan(tmp_path / name)
    Image.effect_noise((64, 64), 50).save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_scan(path)

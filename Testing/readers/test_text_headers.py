"""NRRD and MetaImage headers, as other programs write them."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from SpineLabelerLib import InputError, read_scan

VOXELS = np.random.default_rng(0).integers(0, 500, (3, 40, 50)).astype("<i2")
MATRIX = np.array([[0, 0, 4, -10], [-1, 0, 0, 50], [0, -2, 0, 80], [0, 0, 0, 1.0]])
NRRD = "NRRD0005\ntype: short\ndimension: 3\nsizes: 50 40 3\nendian: little\n"
NRRD_GEOMETRY = "space: RAS\nspace directions: (0,-1,0) (0,0,-2) (4,0,0)\nspace origin: (-10,50,80)\n"
META = "ObjectType = Image\nNDims = 3\nDimSize = 50 40 3\nElementType = MET_SHORT\nElementSpacing = 1 2 4\n"
META_GEOMETRY = "TransformMatrix = 0 1 0 0 0 -1 -1 0 0\nOffset = 10 -50 80\n"
RAW_NRRD, ORIENTED_META = NRRD + NRRD_GEOMETRY + "encoding: raw\n", META + META_GEOMETRY


def write_file(path, header, voxels=b""):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(header.encode() + voxels)
    return path


def assert_reads_volume(path, unit_mm=1):
    volume = read_scan(path)
    assert np.array_equal(volume.voxels, VOXELS)
    assert np.allclose(volume.ijk_to_ras[:3], MATRIX[:3] * unit_mm)
    assert set(volume.source.files) == set(path.parent.iterdir())
    return volume


@pytest.mark.parametrize(("unit", "unit_mm"), [("mm", 1), ("cm", 10), ("microns", 0.001), ("µm", 0.001), ("", 1)])
def test_nrrd_units_are_converted(tmp_path, unit, unit_mm):
    path = write_file(tmp_path / "a.nrrd", RAW_NRRD + f'space units: "{unit}" "{unit}" "{unit}"\n\n', VOXELS.tobytes())
    assert bool(assert_reads_volume(path, unit_mm).notes) == (unit_mm != 1)


def test_metaimage_centimeters_are_converted(tmp_path):
    header = ORIENTED_META + "DistanceUnits = cm\nElementDataFile = LOCAL\n"
    assert_reads_volume(write_file(tmp_path / "a.mha", header, VOXELS.tobytes()), 10)


@pytest.mark.parametrize(
    ("name", "header"),
    [("a.nrrd", NRRD + "spacings: 1 2 4\nencoding: raw\n\n"), ("a.mha", META + "ElementDataFile = LOCAL\n")],
    ids=["NRRD", "MetaImage"],
)
def test_missing_orientation_is_accepted_only_for_single_slice(tmp_path, name, header):
    with pytest.raises(InputError, match="no orientation"):
        read_scan(write_file(tmp_path / name, header, VOXELS.tobytes()))
    image = read_scan(write_file(tmp_path / name, header.replace("50 40 3", "50 40 1"), VOXELS[0].tobytes()))
    assert image.to_ras([3, 5, 0]) == pytest.approx([0, -3, -10])


DETACHED = {"a.nhdr": RAW_NRRD + "data file: ", "a.mhd": ORIENTED_META + "ElementDataFile = "}


@pytest.mark.parametrize("name", DETACHED)
@pytest.mark.parametrize("stem", ["slice", "Rückgrat"])
@pytest.mark.parametrize("field", ["{0}01.raw", "LIST\n{0}01.raw\n{0}02.raw\n{0}03.raw", "{0}%02d.raw 1 3 1"])
def test_detached_voxels_are_read_under_any_name(tmp_path, monkeypatch, name, stem, field):
    """SimpleITK on Windows opens only ASCII paths, so it must be given no other."""
    opened_files = []
    set_file_name = sitk.ImageFileReader.SetFileName

    def record_file_name(reader, path):
        opened_files.append(path + Path(path).read_text("utf-8"))
        set_file_name(reader, path)

    monkeypatch.setattr(sitk.ImageFileReader, "SetFileName", record_file_name)
    path = write_file(tmp_path / stem / name, DETACHED[name] + field.format(stem) + "\n")
    for number, part in enumerate([VOXELS] if field == "{0}01.raw" else VOXELS, 1):
        part.tofile(path.with_name(f"{stem}{number:02}.raw"))
    assert_reads_volume(path)
    assert opened_files[0].isascii()


@pytest.mark.parametrize("name", DETACHED)
@pytest.mark.parametrize(
    ("start", "line_end", "end"),
    [("\ufeff", "\r\n", "\r\n"), ("", " \n", "\n"), ("", "\n", "")],
    ids=["from Notepad", "trailing spaces", "no last line end"],
)
def test_hand_edited_header_is_read_without_symlinks(tmp_path, monkeypatch, name, start, line_end, end):
    def raise_permission_error(*_):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", raise_permission_error)
    VOXELS.tofile(tmp_path / "a.raw")
    assert_reads_volume(write_file(tmp_path / name, start + DETACHED[name].replace("\n", line_end) + "a.raw" + end))


@pytest.mark.parametrize("name", DETACHED)
def test_missing_data_file_is_named_in_error(tmp_path, name):
    with pytest.raises(InputError, match=r"in gone\.raw, which is missing"):
        read_scan(write_file(tmp_path / name, DETACHED[name] + "gone.raw\n"))


@pytest.mark.parametrize(
    ("name", "header", "compress"),
    [
        ("a.nhdr", NRRD + NRRD_GEOMETRY + "encoding: gzip\ndata file: packed\n", gzip.compress),
        (
            "a.mhd",
            ORIENTED_META + "BinaryData = True\nCompressedData = True\nElementDataFile = packed\n",
            zlib.compress,
        ),
    ],
    ids=["NRRD", "MetaImage"],
)
def test_damaged_detached_compressed_file_is_refused(tmp_path, name, header, compress):
    path, compressed = write_file(tmp_path / name, header), compress(VOXELS.tobytes())
    (tmp_path / "packed").write_bytes(compressed)
    assert_reads_volume(path)
    for damaged in (compressed[:4000], compressed[:4000] + bytes(64) + compressed[4064:]):
        (tmp_path / "packed").write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            read_scan(path)


def test_unsupported_compression_is_not_reported_as_damage(tmp_path):
    with pytest.raises(InputError, match="bzip2"):
        read_scan(write_file(tmp_path / "a.nrrd", NRRD + NRRD_GEOMETRY + "encoding: bzip2\n\n", b"BZh"))

"""Read NIfTI, NRRD, MetaImage and 2-D image files such as PNG."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.integrity import DAMAGED_DATA_MESSAGE, verify_compressed_voxels
from SpineLabelerLib.readers.limits import check_voxel_count
from SpineLabelerLib.readers.nifti import list_nifti_files, read_nifti
from SpineLabelerLib.readers.orientation import build_unoriented_volume
from SpineLabelerLib.readers.text_headers import TextHeader, read_metaimage_header, read_nrrd_header
from SpineLabelerLib.system.errors import InputError

NIFTI_SUFFIXES = (".nii.gz", ".nii", ".hdr.gz", ".hdr")
"""A .hdr and .img pair is identified by its header file."""
NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
IMAGE_2D_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp")


def find_volume_suffix(path: Path) -> str | None:
    """Return the NIfTI, NRRD or MetaImage suffix of `path`, or None if it has another."""
    suffixes = (*NIFTI_SUFFIXES, *NRRD_SUFFIXES, *METAIMAGE_SUFFIXES)
    return next((suffix for suffix in suffixes if path.name.lower().endswith(suffix)), None)


def list_image_files(path: Path) -> tuple[Path, ...]:
    """Return `path` and the voxel data files that its header references."""
    if find_volume_suffix(path) in NIFTI_SUFFIXES:
        return list_nifti_files(path)
    return (path, *_read_text_header(path).data_files) if find_volume_suffix(path) else (path,)


def read_volume_file(path: Path) -> Volume:
    """Read a NIfTI, NRRD or MetaImage file."""
    if find_volume_suffix(path) in NIFTI_SUFFIXES:
        return read_nifti(path)
    header = _read_text_header(path)
    with _stage_for_simpleitk(path, header) as staged_path:
        volume = _read_with_simpleitk(staged_path, header.image_io)
    if header.is_compressed:
        for file in header.data_files or [path]:
            verify_compressed_voxels(file, 0 if header.data_files else header.size_bytes, volume.voxels)
    volume = _convert_to_millimeters(volume, header)
    if header.missing_orientation:
        return build_unoriented_volume(volume.voxels, volume.spacing, header.missing_orientation)
    return volume


def read_2d_image(path: Path) -> Volume:
    """Read a 2-D image as a sagittal slice, superior up and anterior left.

    Its dots per inch are ignored, because they do not describe the patient.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    with path.open("rb") as file:  # outside the `try`: a permission error must not be reported as damage
        try:
            with Image.open(file) as image:
                if getattr(image, "n_frames", 1) > 1:
                    raise InputError("it holds several pictures but no geometry. Export the scan as DICOM or NIfTI.")
                return Volume.from_2d_image(np.asarray(ImageOps.exif_transpose(image).convert("F")))
        except UnidentifiedImageError:
            raise InputError("not an image: its format is not PNG, JPEG, TIFF or BMP.") from None
        except Image.DecompressionBombError:
            raise InputError("the picture has too many pixels. Crop it.") from None
        except (OSError, SyntaxError):  # Pillow raises SyntaxError for a broken PNG
            raise InputError(DAMAGED_DATA_MESSAGE) from None


def _read_text_header(path: Path) -> TextHeader:
    return read_nrrd_header(path) if find_volume_suffix(path) in NRRD_SUFFIXES else read_metaimage_header(path)


def _read_with_simpleitk(path: Path, image_io: str) -> Volume:
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    try:
        reader.ReadImageInformation()
    except RuntimeError:
        raise InputError("not an image that can be read: its header is incomplete, or of an unusual kind.") from None
    check_voxel_count([*reader.GetSize(), reader.GetNumberOfComponents()])
    try:
        return Volume.from_sitk(reader.Execute())
    except RuntimeError as error:
        if "allocate" in str(error) or "bad_alloc" in str(error):
            raise MemoryError from None
        raise InputError(DAMAGED_DATA_MESSAGE) from None


def _convert_to_millimeters(volume: Volume, header: TextHeader) -> Volume:
    if header.millimeters_per_unit == [1, 1, 1]:
        return volume
    note = "The header's unit is not the millimetre. Points are in millimetres, but Slicer ignores the unit."
    return replace(volume, ijk_to_ras=np.diag([*header.millimeters_per_unit, 1]) @ volume.ijk_to_ras, notes=(note,))


@contextmanager
def _stage_for_simpleitk(path: Path, header: TextHeader) -> Iterator[Path]:
    """Yield a path to the image that SimpleITK can open on any system: ASCII names and a normalized header."""
    needs_normalization = bool(header.data_files) and not _is_normalized(path.read_bytes())
    if not needs_normalization and all(str(file).isascii() for file in (path, *header.data_files)):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="spinelabeler-") as directory:
        staged_path = Path(directory, "scan" + path.suffix)
        if header.data_files:
            names = [f"voxels-{index}" for index in range(len(header.data_files))]
            for data_file, name in zip(header.data_files, names, strict=True):
                _link_or_copy(data_file, Path(directory, name))
            staged_path.write_bytes(header.format_with_data_files(names).encode("ascii", "replace"))
        else:
            _link_or_copy(path, staged_path)
        yield staged_path


def _is_normalized(text: bytes) -> bool:
    """Return whether a detached header has no byte order mark, surrounding spaces or unterminated last line.

    SimpleITK fails on each of these, and people write such headers in a text editor.
    """
    lines = text.splitlines()
    return text.endswith(b"\n") and not text.startswith(codecs.BOM_UTF8) and all(line == line.strip() for line in lines)


def _link_or_copy(file: Path, link_path: Path) -> None:
    try:
        link_path.symlink_to(file.absolute())
    except OSError:  # most Windows accounts lack the privilege to create symbolic links
        shutil.copyfile(file, link_path)

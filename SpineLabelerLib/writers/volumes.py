"""Write a volume as NIfTI, NRRD or MetaImage."""

import errno
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.label_maps import allocate_label_map
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.image_files import find_volume_suffix
from SpineLabelerLib.system.errors import OutputError


def create_point_label_map(points_ras: Mapping[int, ArrayLike], reference: Volume) -> Volume:
    """Return a label map on the grid of `reference`, with each key of `points_ras` in the voxel nearest its point."""
    labels = allocate_label_map(reference.voxels.shape)
    max_ijk = np.array(labels.shape[::-1]) - 1
    for label_value, ras in points_ras.items():
        i, j, k = np.clip(np.rint(reference.to_ijk(ras)), 0, max_ijk).astype(int)
        labels[k, j, i] = label_value
    return Volume(labels, reference.ijk_to_ras, reference.spacing_known)


def write_volume(
    volume: Volume, path: Path, metadata: Mapping[str, str] | None = None, shear_hint: str = "Use .nrrd or .mha."
) -> None:
    """Write `volume` in the format that the suffix of `path` selects. All image files must be written this way.

    SimpleITK reports no error when the disk is full, and cannot open every file name. It therefore writes to an ASCII
    name in a private directory, and the file is verified before it is copied to `path`.

    Args:
        volume: The image.
        path: The output file.
        metadata: Additional fields for a NRRD header.
        shear_hint: The advice to give if the grid is sheared and the format is NIfTI.

    Raises:
        OutputError: If the format cannot represent the grid.
        OSError: If the file cannot be written completely.
    """
    import SimpleITK as sitk

    suffix = find_volume_suffix(path)
    assert suffix
    if volume.is_sheared and suffix.startswith(".nii"):
        raise OutputError(f"this scan's grid is sheared, which SimpleITK cannot write as NIfTI. {shear_hint}")
    image = volume.to_sitk()
    for key, value in (metadata or {}).items():
        image.SetMetaData(key, value)
    with tempfile.TemporaryDirectory(prefix="spinelabeler-") as directory:
        temporary_path = Path(directory, "volume" + suffix)
        try:
            sitk.WriteImage(image, str(temporary_path), useCompression=True)
            del image  # Free its memory before the copy is read back.
            _check_free_space(temporary_path)
            written_image = sitk.ReadImage(str(temporary_path))
            is_complete = all(map(np.array_equal, sitk.GetArrayViewFromImage(written_image), volume.voxels))
        except (RuntimeError, OSError):
            is_complete = False
        if not is_complete:
            raise OSError(errno.ENOSPC, "No space left in the temporary directory")
        shutil.copyfile(temporary_path, path)


def _check_free_space(path: Path) -> None:
    """Raise `OSError` if `path` cannot grow. SimpleITK would read back a file that lacks only its checksum."""
    size_bytes = path.stat().st_size
    with path.open("ab") as file:
        file.write(b"\0")
    os.truncate(path, size_bytes)

"""Handle an image whose header has no orientation."""

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.system.errors import InputError


def build_unoriented_volume(voxels: Array, spacing: Array, reason: str) -> Volume:
    """Return a single slice as a sagittal image, with (3,) `spacing` in millimeters.

    Raises:
        InputError: For a volume, because an inverted spine can get plausible levels. It quotes `reason`.
    """
    if len(voxels) > 1:
        raise InputError(
            f"the header has no orientation ({reason}), so up and front are unknown. "
            "Convert the scan again from its DICOM images."
        )
    return Volume.from_2d_image(voxels[0], column_spacing=spacing[0], row_spacing=spacing[1])

"""Write centroids and label maps on the scan's grid, with VerSe values. They cannot show uncertainty."""

import json
from pathlib import Path

from SpineLabelerLib.geometry.volume import Volume, match_axes
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.volumes import create_point_label_map, write_volume

AXIS_CODES = (("L", "R"), ("P", "A"), ("I", "S"))
"""The codes of the negative and the positive direction of the R, A and S axes."""


def get_axis_codes(volume: Volume) -> list[str]:
    """Return the anatomical direction in which each of i, j and k increases, such as ["P", "I", "R"]."""
    codes = []
    for direction, ras_axis in zip(volume.directions, match_axes(volume.directions), strict=True):
        negative_code, positive_code = AXIS_CODES[ras_axis]
        codes.append(positive_code if direction[ras_axis] > 0 else negative_code)
    return codes


def write_centroids(context: ExportContext, path: Path) -> None:
    """Write VerSe's centroid JSON, in voxel coordinates."""
    volume, entries = context.get_enclosing_volume(), []
    for vertebra in context.spine.vertebrae:
        i, j, k = volume.to_ijk(vertebra.ras).round(2).tolist()
        entries.append({"label": VERSE_CODES[vertebra.name], "X": i, "Y": j, "Z": k})
    path.write_text(json.dumps([_describe_grid(volume), *entries], indent=2), "utf-8")


def _describe_grid(volume: Volume) -> dict[str, object]:
    """Return the header entry. VerSe defines only "direction"; TPTBox uses the rest to transform the points."""
    return {
        "direction": get_axis_codes(volume),
        "zoom": volume.spacing.tolist(),
        "shape": volume.voxels.shape[::-1],
        "origin": volume.ijk_to_ras[:3, 3].tolist(),
        "rotation": volume.directions.T.tolist(),
    }


def write_label_volume(context: ExportContext, path: Path) -> None:
    """Write a label map with one voxel at the center of each vertebra."""
    centers = {VERSE_CODES[vertebra.name]: vertebra.ras for vertebra in context.spine.vertebrae}
    write_volume(create_point_label_map(centers, context.get_enclosing_volume()), path)

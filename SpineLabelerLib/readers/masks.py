"""Read another tool's segmentation, and recognize one that was given in place of a scan."""

import os
import re
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.image_files import NRRD_SUFFIXES, find_volume_suffix
from SpineLabelerLib.readers.scans import Scan, as_volume
from SpineLabelerLib.readers.text_headers import read_nrrd_header
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path

SAMPLE_POINT_COUNT = 32**3
"""Approximate, and divided equally among the axes."""
MIN_BACKGROUND_FRACTION = 0.3
MIN_FOREGROUND_SAMPLE_COUNT = 10
COMPARISON_DISTANCE_MM = 3.0
"""Longer than the pixels that a scan enlarged by nearest-neighbor interpolation had."""
MIN_UNIFORMITY = 0.7
"""See `compute_uniformity`. Training scans reach 0.26, and their masks have at least 0.88 unless nearly empty."""
SEGMENT_FIELD_PATTERN = re.compile(r"Segment(\d+)_(\w+):=(.*)")


class MaskAsScanError(InputError):
    """The input is a label map, where an image is expected."""


def read_mask(mask: Scan) -> tuple[Volume, dict[int, str]]:
    """Return `mask` as a `Volume` and, for a Slicer segmentation file, its segment names by label value.

    Raises:
        InputError: If the file is unreadable, or has overlapping segments.
    """
    label_names = {}
    if isinstance(mask, str | os.PathLike) and find_volume_suffix(Path(mask)) in NRRD_SUFFIXES:
        with prefix_errors_with_path(mask):
            label_names = _read_segment_names(Path(mask).expanduser())
    return as_volume(mask), label_names


def _read_segment_names(path: Path) -> dict[int, str]:
    segments: dict[str, dict[str, str]] = {}
    for match in filter(None, map(SEGMENT_FIELD_PATTERN.match, read_nrrd_header(path).lines)):
        segments.setdefault(match[1], {})[match[2]] = match[3].strip()
    if any(fields.get("Layer", "0") != "0" for fields in segments.values()):
        raise InputError("its segments are in several layers; expected one. In Slicer, export them to a labelmap.")
    return {
        int(fields["LabelValue"]): fields.get("Name", "")
        for fields in segments.values()
        if fields.get("LabelValue", "").isdecimal()
    }


def compute_uniformity(volume: Volume) -> float:
    """Return the fraction of nearby pairs of nonzero voxels that are equal, or 0 if there is too little background.

    It is close to 1 in a label map, and low in an image, which has noise and gradients.
    """
    voxels = volume.voxels
    points_per_axis = SAMPLE_POINT_COUNT ** (1 / max(1, voxels.squeeze().ndim))
    strides = [max(1, int(length / points_per_axis)) for length in voxels.shape]
    sample = voxels[tuple(slice(None, None, stride) for stride in strides)]
    if np.mean(sample == 0) < MIN_BACKGROUND_FRACTION or sample.min() < 0:
        return 0.0
    indices = np.argwhere(sample) * strides
    spacing = np.where(np.array(voxels.shape) > 1, volume.spacing[::-1], np.inf)
    axis = int(spacing.argmin())
    neighbor_indices = indices.copy()
    neighbor_indices[:, axis] += int(np.ceil(COMPARISON_DISTANCE_MM / spacing[axis]))
    is_inside = neighbor_indices[:, axis] < voxels.shape[axis]
    values, neighbor_values = (voxels[tuple(points[is_inside].T)] for points in (indices, neighbor_indices))
    is_foreground = neighbor_values != 0
    values, is_equal = values[is_foreground], (values == neighbor_values)[is_foreground]
    if len(values) < MIN_FOREGROUND_SAMPLE_COUNT:
        return 0.0
    # The most frequent value may be padding, so the others decide if there are enough of them.
    unique_values, counts = np.unique(values, return_counts=True)
    is_other = values != unique_values[counts.argmax()]
    return float(is_equal[is_other if is_other.sum() >= MIN_FOREGROUND_SAMPLE_COUNT else ...].mean())


def check_is_not_mask(volume: Volume) -> None:
    """Raise `MaskAsScanError` if `volume` consists of uniform regions on a background of zeros."""
    if compute_uniformity(volume) >= MIN_UNIFORMITY:
        raise MaskAsScanError(
            "This is a segmentation mask, not a scan. Label the scan that it was made from, and give the mask "
            "separately to renumber it (--mask, or renumber_mask in Python)."
        )

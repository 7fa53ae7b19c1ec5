"""Select the series of an exam that can extend the vertebral count of the labeled one, such as a wide localizer."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.spinal_extent import extends_beyond
from SpineLabelerLib.readers.dicom.contrast import ImageType
from SpineLabelerLib.readers.dicom.series import SCAN_MODALITIES, DicomSeries, split_series
from SpineLabelerLib.readers.dicom.stations import select_stations
from SpineLabelerLib.readers.dicom.study_selection import SeriesFrames
from SpineLabelerLib.system.errors import InputError


def select_other_series(
    labeled: Sequence[DicomSeries], groups: Sequence[SeriesFrames]
) -> tuple[tuple[DicomSeries, ...], ...]:
    """Return the stations of each sagittal scan that extends beyond `labeled` and beyond every better scan.

    Args:
        labeled: The stations of the labeled scan.
        groups: The frames of each DICOM series in the input. Those of other studies are ignored.
    """
    first, coverages = labeled[0].first_frame, [_compute_coverage(labeled)]
    if not (first.has_position and first.spacing_known):
        return ()
    labeled_frames = {frame for series in labeled for frame in series.frames}
    candidates: list[DicomSeries] = []
    for group in groups:
        is_same_exam = all(
            getattr(group[0], name) == getattr(first, name) for name in ("patient", "study", "name_words")
        )
        has_sagittal_frame = any(np.abs(frame.normal).argmax() == 0 for frame in group)
        if is_same_exam and labeled_frames.isdisjoint(group) and has_sagittal_frame:
            with suppress(InputError):  # a series that cannot be stacked does not prevent labeling another
                candidates += filter(_shows_vertebral_column, split_series(group))
    candidates.sort(key=lambda series: series.rank, reverse=True)
    selected = []

    def adds_coverage(stations: Sequence[DicomSeries]) -> bool:
        coverage = _compute_coverage(stations)
        return all(extends_beyond(other, coverage) for other in coverages)

    while candidates and adds_coverage(candidates):  # if all together add nothing, no subset does
        stations = select_stations(candidates)
        candidates = [series for series in candidates if series not in stations]
        if adds_coverage(stations):
            selected.append(stations)
            coverages.append(_compute_coverage(stations))
    return tuple(selected)


def _compute_coverage(stations: Sequence[DicomSeries]) -> Array:
    """Return the (2,) minimum and maximum superior coordinate of `stations`."""
    superior_bounds = np.array([series.ras_bounds[:, 2] for series in stations])
    return np.array([superior_bounds.min(), superior_bounds.max()])


def _shows_vertebral_column(series: DicomSeries) -> bool:
    """Return whether `series` is a sagittal scan or MR localizer. A CT localizer is a projection."""
    first = series.first_frame
    is_mr_localizer = first.modality == "MR" and first.contrast.image_type == ImageType.LOCALIZER
    has_geometry = first.has_position and first.spacing_known and series.plane == "sagittal"
    return has_geometry and first.modality in SCAN_MODALITIES and (first.contrast.shows_anatomy or is_mr_localizer)

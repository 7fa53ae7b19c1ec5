"""Select the stations of a whole-spine exam, and verify their alignment from the images.

The frame of reference UID is not decisive. Siemens and Philips change it when the table moves, and de-identifiers give
each series its own, while the coordinates still agree. It also stays the same when the patient moves.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.source import Seam
from SpineLabelerLib.geometry.spinal_extent import MIN_EXTENSION_MM
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.dicom.series import DicomSeries
from SpineLabelerLib.readers.dicom.slice_stacks import SliceStack
from SpineLabelerLib.readers.overlap import Agreement, compare_overlap

MAX_STATION_GAP_MM = 5.0
"""A gap of up to this between stations cannot contain a disc."""
ECHO_TIME_TOLERANCE = 0.35
"""If the weighting is unknown, echo times within this fraction of each other give the same contrast."""

STATION_MISMATCH_MESSAGE = (
    "The stations do not show the same anatomy where they overlap, so the patient may have moved between them, and a "
    "vertebra may be lost or doubled at the seam. Check the count across it, or label one station with --series."
)
UNVERIFIED_SEAM_MESSAGE = (
    "The stations have different frames of reference, and overlap too little to show that their positions agree. "
    "Check the count across the seam, or label one station with --series."
)


def select_stations(ranked_series: Sequence[DicomSeries]) -> tuple[DicomSeries, ...]:
    """Return the first of `ranked_series`, and the compatible series that extend it superiorly or inferiorly."""
    best = ranked_series[0]
    compatible = [other for other in ranked_series[1:] if _are_compatible(best, other)]
    stations, bounds = [best], best.ras_bounds
    # Each pass adds 50 mm of a body that is at most 2 m long, so there are few.
    while station := next((other for other in compatible if _is_continuation(bounds, other.ras_bounds)), None):
        stations.append(station)
        bounds = np.array([np.minimum(bounds[0], station.ras_bounds[0]), np.maximum(bounds[1], station.ras_bounds[1])])
    return tuple(stations)


def check_seams(stacks: Sequence[SliceStack], volumes: Sequence[Volume]) -> tuple[tuple[Seam, ...], tuple[str, ...]]:
    """Return the seams between `stacks`, whose voxels are `volumes`, and a warning for each kind of problem there."""
    seams, messages = [], []
    inferior_to_superior = sorted(zip(stacks, volumes, strict=True), key=lambda pair: pair[0].ras_bounds[:, 2].mean())
    for (lower, lower_volume), (upper, upper_volume) in pairwise(inferior_to_superior):
        below, above = lower.frames[0], upper.frames[0]
        if lower.plane == "axial" and (below.series_number, below.series) == (above.series_number, above.series):
            continue  # angled stacks are acquired together, so the patient did not move between them
        if not _is_continuation(lower.ras_bounds, upper.ras_bounds) and not _is_continuation(
            upper.ras_bounds, lower.ras_bounds
        ):
            continue
        comparison = compare_overlap([lower_volume], [upper_volume])
        if comparison == Agreement.DISAGREE:
            messages.append(STATION_MISMATCH_MESSAGE)
        elif comparison == Agreement.UNKNOWN and below.frame_of_reference != above.frame_of_reference:
            messages.append(UNVERIFIED_SEAM_MESSAGE)
        inferior_mm, superior_mm = sorted([upper.ras_bounds[0, 2], lower.ras_bounds[1, 2]])
        seams.append(Seam(inferior_mm, superior_mm, is_aligned=comparison == Agreement.AGREE))
    return tuple(seams), tuple(dict.fromkeys(messages))


def _are_compatible(best: DicomSeries, other: DicomSeries) -> bool:
    """Return whether two series have the same plane, contrast and patient position."""
    first, second = best.first_frame, other.first_frame
    if not (first.has_position and second.has_position and first.spacing_known and second.spacing_known):
        return False
    if (first.modality, best.plane, best.coverage) != (second.modality, other.plane, other.coverage):
        return False
    if first.modality == "CT" and not _are_same_ct_phase(best, other):
        return False
    if first.patient_position and second.patient_position not in ("", first.patient_position):
        return False
    has_similar_echo = abs(second.echo_time - first.echo_time) <= ECHO_TIME_TOLERANCE * first.echo_time
    return first.contrast.has_same_appearance(second.contrast) and (bool(first.contrast.weighting) or has_similar_echo)


def _are_same_ct_phase(best: DicomSeries, other: DicomSeries) -> bool:
    """Return False if the headers show that bone has a different attenuation in the two series."""
    first, second = best.first_frame, other.first_frame
    has_same_settings = (
        bool(first.contrast_agent) == bool(second.contrast_agent) and first.tube_voltage_kv == second.tube_voltage_kv
    )
    return has_same_settings and not (best.phase or other.phase)


def _is_continuation(bounds: Array, other: Array) -> bool:
    """Return whether the (2, 3) RAS box `other` touches `bounds` and extends well above or below it."""
    is_adjacent = (other[0] < bounds[1] + MAX_STATION_GAP_MM).all() and (
        other[1] > bounds[0] - MAX_STATION_GAP_MM
    ).all()
    extension_mm = max(bounds[0, 2] - other[0, 2], other[1, 2] - bounds[1, 2])
    return bool(is_adjacent and extension_mm > MIN_EXTENSION_MM)

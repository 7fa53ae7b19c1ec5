"""Select the DICOM series to label: the most suitable one, with the other stations of its exam."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.dicom.headers import DicomFrame, build_scan_source, group_by_series
from SpineLabelerLib.readers.dicom.other_series import select_other_series
from SpineLabelerLib.readers.dicom.series import SCAN_MODALITIES, DicomSeries, SpineCoverage, split_series
from SpineLabelerLib.readers.dicom.stacking import stack_slices
from SpineLabelerLib.readers.dicom.stations import check_seams, select_stations
from SpineLabelerLib.readers.dicom.study_selection import SeriesFrames, select_study
from SpineLabelerLib.readers.stitching import stitch_volumes
from SpineLabelerLib.system.errors import InputError

MAX_AXIAL_GAP_MM = 10.0
"""About the height of a disc, which a wider gap between axial slices could hide."""

SEVERAL_ECHOES_NOTE = "The series holds several echoes or phases; one was used."
PHASE_SELECTOR_PATTERN = r"(?i)(?:(?P<series>.+)/)?phase-(?P<phase>\d+)"
SAGITTAL_NEEDED_NOTE = (
    "Axial slices like these show the row of vertebrae poorly. "
    "Give the sagittal series too, and list these slices' levels with --slices-of."
)
AXIAL_GAPS_WARNING = "The axial slices leave gaps along the spine, so the count needs the sagittal series."


@dataclass(frozen=True, eq=False)
class SeriesSelection:
    """The series to label: one, or the stations of a whole-spine exam. Pixels are read on demand."""

    series: tuple[DicomSeries, ...]
    input_series_count: int
    """The number of DICOM series in the input."""
    files: tuple[Path, ...] = ()
    """Every DICOM image in the input, selected or not."""
    skip_notes: tuple[str, ...] = ()
    """A note for each series or file that could not be read."""
    other_series: tuple[tuple[DicomSeries, ...], ...] = ()
    """The stations of each scan of the exam that extends further along the spine."""

    @property
    def frames(self) -> list[DicomFrame]:
        return [frame for series in self.series for frame in series.frames]

    @property
    def source(self) -> ScanSource:
        first = self.series[0].first_frame
        return replace(
            build_scan_source(self.frames),
            files=self.files,
            series=" and ".join(map(str, self.series)),
            patient=first.patient,
            study=first.study,
            frame_of_reference=first.frame_of_reference,
        )

    def read_volume(self) -> Volume:
        """Read and stitch the pixels."""
        stacks = [stack for series in self.series for stack in series.stacks]
        volumes = [stack_slices(stack) for stack in stacks]
        volume = stitch_volumes(volumes)
        seams, doubts = check_seams(stacks, volumes)
        doubts += (AXIAL_GAPS_WARNING,) if self._has_axial_gaps() else ()
        notes = (*self._collect_notes(), *volume.notes)
        other_series = tuple(self._read_other_series())
        return replace(volume, notes=notes, doubts=doubts, seams=seams, source=self.source, other_series=other_series)

    def _read_other_series(self) -> Iterator[Volume]:
        for stations in self.other_series:
            with suppress(InputError):  # an unreadable localizer does not prevent labeling
                yield SeriesSelection(stations, self.input_series_count).read_volume()

    def _collect_notes(self) -> list[str]:
        best = self.series[0]
        notes = []
        if self.input_series_count > 1 or best.first_frame.contrast.image_type or best.phase:
            notes.append(f"{'Joined' if len(self.series) > 1 else 'Used'} series {self.source.series}.")
        if any(series.has_other_echoes for series in self.series):
            notes.append(SEVERAL_ECHOES_NOTE)
        if (best.plane == "axial" and best.coverage == SpineCoverage.THICK_NON_SAGITTAL) or self._has_axial_gaps():
            notes.append(SAGITTAL_NEEDED_NOTE)
        return [*notes, *self.skip_notes]

    def _has_axial_gaps(self) -> bool:
        """Return whether there are gaps, as with one axial stack per disc. Missing CT slices do not count."""
        best = self.series[0]
        if best.plane != "axial" or (best.first_frame.modality == "CT" and len(best.stacks) == 1):
            return False
        superior_coordinates = np.sort([frame.center[2] for frame in self.frames])
        return bool((np.diff(superior_coordinates) > MAX_AXIAL_GAP_MM).any())


def select_series(frames: Sequence[DicomFrame], selector: str | None = None) -> SeriesSelection:
    """Select the most suitable series among `frames`.

    `selector` is as for `select_study`, and may end in a phase of a CT series, as in "4/phase-2".
    """
    groups = group_by_series([frame for frame in frames if not frame.error_message])
    phase_match = re.fullmatch(PHASE_SELECTOR_PATTERN, str(selector).strip())
    ranked_series, skip_notes = _rank_series(select_study(groups, phase_match["series"] if phase_match else selector))
    if phase_match:
        ranked_series = _filter_by_phase(ranked_series, int(phase_match["phase"]))
    stations = select_stations(ranked_series)
    if damaged := [frame for frame in frames if frame.error_message]:
        _check_selected_series_intact(stations, damaged, groups)
        skip_notes.append(f"Files outside the series used that could not be read: {len(damaged)}.")
    files = tuple(dict.fromkeys(frame.path.absolute() for frame in frames))
    return SeriesSelection(stations, len(groups), files, tuple(skip_notes), select_other_series(stations, groups))


def _filter_by_phase(ranked_series: Sequence[DicomSeries], phase: int) -> list[DicomSeries]:
    if matches := [series for series in ranked_series if (series.phase or 1) == phase]:
        return matches
    phase_count = max(series.phase or 1 for series in ranked_series)
    raise InputError(f"there is no phase {phase}; expected 1 to {phase_count}.")


def _rank_series(groups: Sequence[SeriesFrames]) -> tuple[list[DicomSeries], list[str]]:
    """Return the series from best to worst, and a note for each MR or CT series that cannot be stacked."""
    series, errors, notes = [], [], []
    for group in groups:
        try:
            series += split_series(group)
        except InputError as error:
            errors.append(error)
            if group[0].modality in SCAN_MODALITIES and group[0].contrast.shows_anatomy:
                notes.append(f"Series {group[0].series_number or 'without a number'} was passed over: {error}")
    if not series:
        raise errors[0]
    return sorted(series, key=lambda candidate: candidate.rank, reverse=True), notes


def _check_selected_series_intact(
    stations: Sequence[DicomSeries], damaged: Sequence[DicomFrame], groups: Sequence[SeriesFrames]
) -> None:
    """Raise `InputError` if a damaged file belongs to a selected series.

    A header that is truncated before its series attributes is assigned to a selected series that may lack a file.
    """
    first_frames = {station.first_frame for station in stations}
    selected = [group for group in groups if not first_frames.isdisjoint(group)]
    selected_uids = {group[0].series for group in selected} - {""}
    selected_numbers = {group[0].series_number for group in selected}
    known_uids = {group[0].series for group in groups} - {""}
    may_lack_file = len(selected) == len(groups) or any(map(_has_instance_gap, selected))
    for frame in damaged:
        has_another_number = frame.series_number and frame.series_number not in selected_numbers
        is_unassigned = frame.series not in known_uids and not has_another_number
        if frame.series in selected_uids or (is_unassigned and may_lack_file):
            raise InputError(frame.error_message)


def _has_instance_gap(group: SeriesFrames) -> bool:
    instances = {frame.instance for frame in group}
    return max(instances) - min(instances) >= len(instances)

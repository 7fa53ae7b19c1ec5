"""Extends a column with the bodies that other series of the exam show beyond its ends."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cache

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, normalize_vectors
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.spinal_extent import MIN_EXTENSION_MM, compute_coverage
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.labeling.body_matching import match_bodies
from SpineLabelerLib.labeling.posterior import compute_counting_error_log_odds
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, S1, T1
from SpineLabelerLib.spine.column import UNCERTAIN_ANOMALIES, Column, ColumnExtension
from SpineLabelerLib.system.errors import InputError

ColumnDetector = Callable[[Volume], tuple[Column, SagittalFrame]]


@dataclass(frozen=True)
class ExtensionParameters:
    first_variable_level: str = "T11"
    """The levels above this one are the same in every variant, so counting them from above needs no sacrum."""
    min_end_distance_levels: float = 0.5
    """A body of an extension that is less than this far beyond the end of the column is the column's own end body."""
    thoracolumbar_evidence_weight: float = 0.5
    """The levels from T2 to L5 look alike, and their errors are correlated. At full weight, they outvoted a clear C2 in
    4 of 84 simulated exams with an atypical number of vertebrae."""
    max_counting_error_odds: float = 0.05
    """The maximum odds that a reliable extension has a missed body or a false positive."""


PARAMETERS = ExtensionParameters()


class Reliability(IntEnum):
    """How well the bodies of an extension can be counted."""

    POOR = 0
    """The series has a warning, or the spacing suggests a missed body or a false positive."""
    PLAUSIBLE = 1
    """The spacing is regular, but a body has an anomaly. Large pixels often cause one in the cervical spine."""
    RELIABLE = 2


@dataclass(frozen=True, eq=False)
class JoinedColumn:
    """A column together with the bodies of its extensions."""

    column: Column
    first_index: int
    """The index in `column` of the labeled scan's first body."""
    series: tuple[str, ...]
    """The series of the extensions."""
    reliability: Reliability = Reliability.RELIABLE
    """The lowest among the extensions."""


def add_extensions(
    column: Column, frame: SagittalFrame, other_series: Sequence[Volume], detect: ColumnDetector
) -> Column:
    """Return `column` with an extension toward each end of the spine that it lacks and `other_series` may show.

    Args:
        frame: The frame of the labeled scan.
        other_series: Other scans of the exam, in the same coordinates.
        detect: Returns the column and frame of a scan. It is called at most once per scan, and only if needed.
    """
    if not other_series or column.is_complete.sum() < 2:
        return column
    detect = cache(detect)
    extensions = (
        _build_extension(column, frame, other_series, detect, is_superior) for is_superior in _list_open_ends(column)
    )
    return replace(column, extensions=tuple(extension for extension in extensions if extension.series))


def join_extensions(column: Column, min_reliability: Reliability) -> JoinedColumn | None:
    """Return `column` joined with those of its extensions that show a landmark and have `min_reliability`, or None."""
    joined = None
    for extension in column.extensions:
        inner = joined or JoinedColumn(column, 0, ())
        extended = _attach_bodies(inner.column, extension.column, extension.is_superior)
        added_count = len(extended) - len(inner.column)
        if not _has_landmark(extension.column, extension.is_superior) or not added_count:
            continue
        if (reliability := _assess_reliability(extension, extended, added_count)) >= min_reliability:
            joined = JoinedColumn(
                column=extended,
                first_index=inner.first_index + (added_count if extension.is_superior else 0),
                series=tuple(dict.fromkeys((*inner.series, *extension.series))),
                reliability=min(inner.reliability, reliability),
            )
    return joined


def _has_landmark(column: Column, is_superior: bool) -> bool:
    """Return whether `column` shows a landmark of the superior end, or of the inferior end, of the spine."""
    return any((level != "S1") == is_superior for level in column.find_visible_landmarks())


def _list_open_ends(column: Column) -> Iterator[bool]:
    """Yield True if a landmark above `column` could change its numbering, and False if one below it could."""
    has_upper_landmark = _has_landmark(column, is_superior=True)
    if not has_upper_landmark:
        yield True
    has_variable_levels = (
        column.evidence[column.is_complete][-1].argmax() >= LEVEL_INDEX[PARAMETERS.first_variable_level]
    )
    if not _has_landmark(column, is_superior=False) and (has_variable_levels or not has_upper_landmark):
        yield False


def _build_extension(
    column: Column, frame: SagittalFrame, other_series: Sequence[Volume], detect: ColumnDetector, is_superior: bool
) -> ColumnExtension:
    """Follow overlapping series from one end of `column` until one shows a landmark.

    Without a landmark, the extension has no bodies, and lists the series that were tried.
    """
    direction = column.axes[SUPERIOR] * (1 if is_superior else -1)
    pending = sorted(other_series, key=lambda volume: -compute_coverage(volume, direction)[1])
    bodies, translation = Column.create_empty(), np.zeros(3)
    matched_series: list[str] = []
    tried_series: list[str] = []
    while not _has_landmark(bodies, is_superior):
        end_mm = compute_coverage(frame.volume, direction)[1]
        for volume in pending:
            start_mm, stop_mm = compute_coverage(volume, direction)
            if start_mm >= end_mm or stop_mm <= end_mm + MIN_EXTENSION_MM:
                continue
            tried_series.append(volume.source.series)
            with suppress(InputError):  # a scan without a sagittal view
                other, other_frame = detect(volume)
                if match := match_bodies(column, frame, other, other_frame):
                    break
        else:
            return ColumnExtension(tuple(dict.fromkeys(tried_series)), is_superior, Column.create_empty())
        end = 0 if is_superior else -1
        index, other_index = match.indices[end], match.other_indices[end]
        translation = translation + column.ras[index] - other.ras[other_index]
        outer = other.select_bodies(range(other_index) if is_superior else range(other_index + 1, len(other)))
        outer = _prepare_outer_bodies(outer, translation)
        bodies = replace(
            _attach_bodies(bodies, outer, is_superior) if len(bodies) else outer,
            quality_warnings=(*bodies.quality_warnings, *outer.quality_warnings),
            acquisition_warnings=(*bodies.acquisition_warnings, *outer.acquisition_warnings),
        )
        matched_series.append(volume.source.series)
        column, frame = other, other_frame
    return ColumnExtension(tuple(matched_series), is_superior, bodies)


def _prepare_outer_bodies(outer: Column, translation: Array) -> Column:
    """Return `outer` moved by the (3,) `translation`, with its evidence weighted and only what counting needs."""
    is_thoracolumbar = np.isin(outer.evidence.argmax(1), range(T1 + 1, S1))
    weights = np.where(is_thoracolumbar, PARAMETERS.thoracolumbar_evidence_weight, 1)
    return replace(
        outer,
        ras=outer.ras + translation,
        evidence=outer.evidence * weights[:, None],
        discs=np.zeros(0),
        field_of_view=np.zeros(0),
        shapes=(),
    )


def _attach_bodies(column: Column, outer: Column, is_superior: bool) -> Column:
    """Return `column` with those bodies of `outer` that lie beyond its superior or inferior end.

    Both can have the same body: one that the scan's boundary truncates, or that the user has added.
    """
    if len(outer) == 0 or len(column) == 0:
        return column
    if len(outer) == 1:
        direction = column.axes[SUPERIOR]
    else:  # along the spine at the end of `outer` that faces `column`
        direction = normalize_vectors(np.subtract(*(outer.ras[-2:] if is_superior else outer.ras[:2])))
    distances_mm = (outer.ras - column.ras[0] if is_superior else column.ras[-1] - outer.ras) @ direction
    is_beyond = distances_mm > PARAMETERS.min_end_distance_levels * compute_level_heights(outer.ras)
    indices = np.flatnonzero(is_beyond)
    if len(indices) == 0:
        return column
    outer = outer.select_bodies(range(indices[-1] + 1) if is_superior else range(indices[0], len(outer)))
    return column.add_bodies(outer, at_start=is_superior)


def _assess_reliability(extension: ColumnExtension, extended: Column, added_count: int) -> Reliability:
    """Return how well the bodies of `extension` can be counted from its landmark to the labeled scan.

    Args:
        extended: The column to whose end the extension has added `added_count` bodies.
    """
    if extension.column.quality_warnings or extension.column.acquisition_warnings:
        return Reliability.POOR
    landmark_indices = extended.find_visible_landmarks().values()
    if extension.is_superior:
        edges = slice(min(landmark_indices, default=0), added_count + 1)
    else:
        edges = slice(max(0, len(extended) - added_count - 2), max(landmark_indices, default=len(extended)))
    if np.exp(compute_counting_error_log_odds(extended)[:, edges]).sum() > PARAMETERS.max_counting_error_odds:
        return Reliability.POOR
    has_anomaly = any(anomaly in UNCERTAIN_ANOMALIES for anomaly in extended.anomalies[1:][edges])
    return Reliability.PLAUSIBLE if has_anomaly else Reliability.RELIABLE

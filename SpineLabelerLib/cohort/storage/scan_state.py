"""The stored state of one scan: its result, a record of the input that it was computed from, and its review."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from SpineLabelerLib.result.serialization import from_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ManifestEntry:
    """One scan of the cohort, as the last run listed it."""

    key: str
    scan: str
    """The scan's path in the input directory or list."""
    columns: Mapping[str, str] = field(default_factory=dict)
    stat_digest: str = ""
    """The stat digest of the scan's files at that time. A result is current only if its record has the same one."""
    output_names: Mapping[str, str] = field(default_factory=dict)
    """The path of each output relative to the batch directory, by its format's suffix."""
    error: str = ""
    skip_reason: str = ""
    notice: str = ""
    """A message from the last run, shown with the scan's result until that is reviewed."""


class SlicePlane(NamedTuple):
    """One slice of the scan: the RAS points whose dot product with the unit vector `normal` is `offset_mm`."""

    number: int
    instance_uid: str
    normal: Sequence[float]
    offset_mm: float


class ViewGeometry(NamedTuple):
    """The geometry of a stored reformat. Its image has no level labels, so a correction does not invalidate it."""

    title: str
    width: int
    height: int
    ras_to_pixel: Sequence[Sequence[float]]
    """Shape (2, 4): maps (R, A, S, 1) to (x, y), with (0, 0) at the image's top left corner."""


@dataclass(frozen=True, kw_only=True)
class OutputRecord:
    """The output files that the batch wrote for one scan."""

    version: str = ""
    """The `output_version` of the state that they were written from."""
    file_digests: Mapping[str, str] = field(default_factory=dict)
    """The digest of each file, by its relative path. A file with another digest was edited by a user."""
    errors: Sequence[str] = ()
    """Failures that may be transient, such as a full disk. Every run tries these outputs again."""
    unsupported: Mapping[str, str] = field(default_factory=dict)
    """Why a format cannot be written for this scan, by the output's relative path."""
    warnings: Sequence[str] = ()
    """What the writers logged, such as a level that has no mask."""
    archived_names: Sequence[str] = ()
    """The relative paths to which edited files were moved when the levels changed."""


@dataclass(frozen=True, kw_only=True)
class ScanRecord:
    """What the batch stores about the scan itself, so that tables and thumbnails can be updated without reading it."""

    stat_digest: str = ""
    fingerprint: str = ""
    """`Volume.fingerprint`, which the result also holds."""
    checksum: str = ""
    """A checksum of every voxel. The fingerprint covers only a sample."""
    header_digest: str = ""
    """`compute_header_digest` of the header that the result reflects, or "" if that is unknown."""
    planes: Sequence[SlicePlane] = ()
    views: Sequence[ViewGeometry] = ()
    archive_directory: str = ""
    """The relative path to which the review of an earlier scan with this name was moved."""
    outputs: OutputRecord = field(default_factory=OutputRecord)


class UndoEntry(NamedTuple):
    """The state before one review action."""

    result: str
    """The result's JSON."""
    excluded: bool
    note: str


@dataclass(frozen=True, kw_only=True)
class ScanReview:
    """A user's review of a scan, apart from the corrections, which are in the result."""

    excluded: bool = False
    note: str = ""
    history: Sequence[UndoEntry] = ()
    """The undo stack, oldest first."""
    latest_result: str = ""
    """The result's JSON after the last action, or "" if that is unknown. If it differs, another program has saved."""


@dataclass(frozen=True, kw_only=True)
class ScanState:
    """The result, record and review of one scan."""

    key: str
    result: str = ""
    """The result's JSON, or "" if there is none."""
    record: ScanRecord = field(default_factory=ScanRecord)
    review: ScanReview = field(default_factory=ScanReview)

    @cached_property
    def spine(self) -> Spine | None:
        """The parsed result, or None if it is missing or invalid."""
        return parse_result(self.result)

    @property
    def is_reviewed(self) -> bool:
        """Whether this holds a user's work. An invalid result might, so it counts."""
        if self.review.excluded or self.review.note:
            return True
        if self.spine is None:
            return bool(self.result)
        return self.spine.corrected or self.spine.confirmed

    @property
    def matches_record(self) -> bool:
        """False if the result is missing or belongs to another scan. Before migration, neither has a fingerprint."""
        return self.spine is not None and self.spine.provenance.fingerprint == self.record.fingerprint

    @property
    def undo_entry(self) -> UndoEntry:
        return UndoEntry(self.result, self.review.excluded, self.review.note)

    @property
    def output_version(self) -> str:
        """A digest of everything that the output files and the thumbnail show. It is stored, so it must not change."""
        return compute_digest(self.result, self.review.excluded)

    @property
    def revision(self) -> str:
        """A digest of everything that a reviewer sees. A review action names the revision that it applies to."""
        return compute_digest(*self.undo_entry, self.record.checksum)


def parse_result(result_json: str) -> Spine | None:
    try:
        return from_json(result_json)
    except InputError:
        return None


def compute_digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]

"""`Spine`, the result of labeling a scan, and the functions that build it from a column."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, Point
from SpineLabelerLib.geometry.orientations import SUPERIOR, find_nearest_orientation
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.labeling.level_assignment import build_discs, compute_level_assignment, get_reported_shape
from SpineLabelerLib.labeling.numbering_text import (
    describe_anomaly,
    describe_numbering,
    describe_unused_extensions,
    describe_used_extensions,
)
from SpineLabelerLib.labeling.uncertainty import find_unresolved_anomalies
from SpineLabelerLib.measurement import level_lookup
from SpineLabelerLib.measurement.collection import MeasurementCollection, find_measurement_value
from SpineLabelerLib.measurement.definitions import Measurement, Unmeasured
from SpineLabelerLib.result.deserialization import parse_result
from SpineLabelerLib.result.findings.collection import collect_findings
from SpineLabelerLib.result.findings.dismissal import (
    DISMISSED_REASON,
    is_dismissed,
    list_dismissed_measurements,
    set_dismissed,
)
from SpineLabelerLib.result.findings.finding import Finding
from SpineLabelerLib.result.records import build_records
from SpineLabelerLib.result.report import build_report
from SpineLabelerLib.spine.anatomy import TYPICAL_VARIANT, Variant
from SpineLabelerLib.spine.column import Anomaly, Column
from SpineLabelerLib.spine.provenance import Provenance, UserCorrections
from SpineLabelerLib.spine.uncertainty import UncertaintyReason
from SpineLabelerLib.spine.vertebra import Disc, Pins, Status, Vertebra, format_label
from SpineLabelerLib.system.errors import prefix_errors_with_path

if TYPE_CHECKING:
    from SpineLabelerLib.readers.scans import Scan


@dataclass(frozen=True, kw_only=True)
class Spine:
    """An immutable labeling result. Each correction returns a new `Spine` and does not need the scan."""

    status: Status
    vertebrae: tuple[Vertebra, ...] = ()
    """Ordered from superior to inferior."""
    discs: tuple[Disc, ...] = ()
    reasons: tuple[str, ...] = ()
    """Messages that explain why the result is uncertain."""
    runner_up: tuple[str | None, ...] = ()
    """While uncertain, each vertebra's level in the second most probable numbering, or None if it has none there."""
    variant: Variant = TYPICAL_VARIANT
    counted_from: tuple[str, ...] = ()
    """The landmarks of the numbering: a subset of "C2", "first rib", "last rib", "sacrum" and "pin"."""
    provenance: Provenance = field(default_factory=Provenance)
    column: Column = field(default_factory=Column.create_empty, compare=False, repr=False)
    source: ScanSource = field(default=ScanSource(), compare=False, repr=False)
    """The location of the scan, for the output formats that need it. It is never serialized."""
    model: Path | None = field(default=None, compare=False, repr=False)
    """The model directory that produced the result, and whose shape network segments it. It is never serialized."""

    def __post_init__(self) -> None:
        """Make `Vertebra.certain` agree with `status`. If an uncertain result marks no vertebra, mark them all."""
        is_certain = self.status != Status.UNCERTAIN
        if is_certain != all(vertebra.certain for vertebra in self.vertebrae):
            vertebrae = tuple(replace(vertebra, certain=is_certain) for vertebra in self.vertebrae)
            object.__setattr__(self, "vertebrae", vertebrae)

    def __repr__(self) -> str:
        if not self.vertebrae:
            return f"<Spine: {self.status}>"
        levels = " to ".join(dict.fromkeys(self.label(self.vertebrae[index]) for index in (0, -1)))
        return f"<Spine: {levels}, {self.status}>"

    @property
    def pins(self) -> Mapping[str, Point]:
        return self.provenance.corrections.pins

    @property
    def chosen_variant(self) -> Variant | None:
        return self.provenance.corrections.variant

    @property
    def confirmed(self) -> bool:
        return self.provenance.corrections.confirmed

    @property
    def corrected(self) -> bool:
        return self.provenance.corrections.corrected

    @cached_property
    def uncertainty_reasons(self) -> tuple[UncertaintyReason, ...]:
        """The uncertainty checks that fail for the column, pins and variant. Empty unless the result is uncertain.

        The result JSON stores only the messages. The checks are therefore evaluated again, which gives the same codes
        for a loaded result whatever the wording of its `reasons`.
        """
        if self.status != Status.UNCERTAIN or self.confirmed or len(self.column) == 0:
            return ()
        assignment = compute_level_assignment(self.column, self.pins, self.chosen_variant)
        return assignment.reasons if assignment else ()

    @property
    def counting(self) -> str:
        """A sentence such as "Counted up from the sacrum, assuming five lumbar vertebrae." Empty with no spine."""
        if not self.vertebrae:
            return ""
        levels = [vertebra.name for vertebra in self.vertebrae]
        sentence = describe_numbering(self.counted_from, self.pins, levels, self.variant)
        return " ".join([sentence, *describe_used_extensions(self.column, self.counted_from)])

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages that imply no uncertainty: the selected series, a variant, an anomaly or an unknown pixel size."""
        notes = list(self.provenance.notes)
        if self.variant != TYPICAL_VARIANT:
            notes.append(f"Numbered with {self.variant}.")
        notes += self.anomaly_notes
        notes += describe_unused_extensions(self.column, self.counted_from)
        if not self.provenance.spacing_known:
            notes.append("The image has no pixel size: coordinates are pixels, not millimetres.")
        return tuple(notes)

    @property
    def anomaly_notes(self) -> tuple[str, ...]:
        """A sentence for each fused or flattened vertebra that is numbered and is not an uncertainty reason."""
        column = self.column
        if not any(column.anomalies):
            return ()
        pinned_indices = [column.find_body_index(ras) for ras in self.pins.values()]
        is_unreviewed = self.reasons and not self.confirmed
        unresolved_indices = find_unresolved_anomalies(column, pinned_indices) if is_unreviewed else []
        vertebrae_by_index = {column.find_body_index(vertebra.ras): vertebra for vertebra in self.vertebrae}
        notes = []
        for index, lower in vertebrae_by_index.items():
            anomaly, upper = column.anomalies[index], vertebrae_by_index.get(index - 1)
            if (
                upper
                and anomaly not in (Anomaly.NONE, Anomaly.POSSIBLE_UNDETECTED_VERTEBRA)
                and index not in unresolved_indices
            ):
                notes.append(describe_anomaly(anomaly, self.label(upper), self.label(lower)))
        return tuple(notes)

    @property
    def units(self) -> str:
        return "mm" if self.provenance.spacing_known else "pixels"

    @property
    def orientation(self) -> Array:
        """(3, 3) the patient's right, anterior and superior directions, each along a RAS axis.

        It is the identity if the scan's header is correct.
        """
        return find_nearest_orientation(self.column.axes)

    def frame_in(self, volume: Volume) -> SagittalFrame:
        """Return the sagittal frame of `volume` for `orientation`. Use it to sample the scan of a result."""
        return SagittalFrame.from_volume(volume, self.orientation)

    def label(self, level: Vertebra | Disc) -> str:
        """Return the display name of `level`: "L4?" while uncertain. A disc is uncertain if either vertebra is."""
        certain_levels = {vertebra.name for vertebra in self.vertebrae if vertebra.certain}
        is_certain = self.status != Status.UNCERTAIN or certain_levels.issuperset(level.name.split("-"))
        return format_label(level.name, is_certain)

    def level_at(self, ras: ArrayLike) -> Vertebra | Disc | None:
        """Return the vertebra or disc at the height of the point `ras`, or None beyond the ends of the spine."""
        if not self.vertebrae:
            return None
        return level_lookup.find_level(self.vertebrae, self.discs, self.build_centerline(), ras)

    def intersect_plane(self, origin: ArrayLike, normal: ArrayLike) -> Point | None:
        """Return the RAS point where a plane intersects the centerline, or None if it misses or is nearly parallel."""
        if not self.vertebrae:
            return None
        return level_lookup.intersect_centerline(self.build_centerline(), origin, normal)

    def build_centerline(self) -> Array:
        """Return the (vertebrae + 2, 3) body centers, extended to the outer endplates of the first and last body."""
        return level_lookup.build_centerline(self.vertebrae, self.orientation[SUPERIOR])

    @cached_property
    def measurement_collection(self) -> MeasurementCollection:
        """The source of `measurements` and `unmeasured`, with the deformities that the findings need."""
        return MeasurementCollection(
            self.vertebrae, self.discs, self.variant, self.provenance, self.column, self.orientation
        )

    @cached_property
    def measurements(self) -> tuple[Measurement, ...]:
        """The measurements that the scan supports: per vertebra and disc from superior to inferior, then the curves."""
        dismissed = list_dismissed_measurements(self)
        return tuple(item for item in self.measurement_collection.measurements if item not in dismissed)

    @cached_property
    def unmeasured(self) -> tuple[Unmeasured, ...]:
        """The measurements of the vertebrae in view that the scan does not support, each with its reason."""
        dismissed = (
            Unmeasured(item.name, item.level, DISMISSED_REASON, item.vertebrae)
            for item in list_dismissed_measurements(self)
        )
        return (*self.measurement_collection.unmeasured, *dismissed)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What the report states, in its order."""
        return tuple(finding for finding in self._all_findings if not is_dismissed(self, finding))

    @cached_property
    def dismissed_findings(self) -> tuple[Finding, ...]:
        """The findings that the user has dismissed. Their measurements are withheld."""
        return tuple(finding for finding in self._all_findings if is_dismissed(self, finding))

    @cached_property
    def _all_findings(self) -> tuple[Finding, ...]:
        if any(self.column.dismissed_findings):
            return replace(self, column=replace(self.column, dismissed_findings=())).findings
        return collect_findings(self)

    def dismiss_finding(self, finding: Finding) -> Spine:
        """Return a copy without `finding`. The dismissal stays with its body when the levels change.

        Raises:
            InputError: If `finding` is not in `findings`.
        """
        return set_dismissed(self, finding, True)

    def restore_finding(self, finding: Finding) -> Spine:
        """Return a copy that states `finding` again.

        Raises:
            InputError: If `finding` is not in `dismissed_findings`.
        """
        return set_dismissed(self, finding, False)

    def get_measurements(self, name: str) -> list[Measurement]:
        """Return the items of `measurements` that are called `name`."""
        return [measurement for measurement in self.measurements if measurement.name == name]

    def measure(self, name: str, level: str | None = None) -> float | None:
        """Return one measurement's value, or None if the scan does not support it.

        Args:
            name: The measurement, such as "slip" or "lumbar_lordosis".
            level: A vertebra such as "L1", a disc such as "L4-L5", or None for a curve.

        Raises:
            InputError: If `name` is unknown, or `level` is not valid for it.
        """
        return find_measurement_value(self.measurements, name, level)

    def report(self) -> str:
        """Return plain text for a radiology report: the numbering, followed by the notable findings."""
        return build_report(self)

    def to_records(self) -> list[dict[str, Any]]:
        """Return one dict for each vertebra and disc, superior first, with the columns of a batch's `levels.csv`."""
        return build_records(self)

    def with_pins(self, pins: Pins) -> Spine:
        """Return a renumbered copy with each level of `pins` on the body at its RAS point. Earlier pins are dropped."""
        return self.renumber(self.column, pins, self.chosen_variant)

    def with_variant(self, variant: Variant | None) -> Spine:
        """Return a copy renumbered with `variant`. None selects the variant from the evidence."""
        return self.renumber(self.column, self.pins, variant)

    def confirm(self) -> Spine:
        """Return a copy with the same levels, accepted by the user and therefore confident."""
        if self.status == Status.NO_SPINE:
            return self
        accepted = replace(self, status=Status.CONFIDENT, reasons=(), runner_up=())
        return accepted.replace_corrections(replace(self.provenance.corrections, confirmed=True, corrected=True))

    def replace_corrections(self, corrections: UserCorrections) -> Spine:
        """Return a copy with the same levels and another record of the user's corrections."""
        return replace(self, provenance=replace(self.provenance, corrections=corrections))

    def renumber(self, column: Column, pins: Pins, variant: Variant | None) -> Spine:
        """Return a corrected result for the same scan, with levels assigned from `column`, `pins` and `variant`."""
        spine = assign_levels(column, pins, variant)
        corrections = replace(spine.provenance.corrections, corrected=True)
        provenance = replace(self.provenance, corrections=corrections)
        return replace(spine, provenance=provenance, source=self.source, model=self.model)

    def with_shapes(self, scan: Scan) -> Spine:
        """Return a copy with a shape fitted to each body that has none. No point or level changes."""
        from SpineLabelerLib.pipeline import complete_shapes

        return complete_shapes(self, scan)

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        scan: Scan | None = None,
        overwrite: bool = False,
        structure: str = "bodies",
    ) -> None:
        """Write the result in the format that the suffix of `path` selects.

        Args:
            path: The output file.
            scan: The labeled scan. Some formats need it, unless the result was labeled from a path.
            overwrite: Whether to replace an existing file.
            structure: What a mask or mesh format holds, such as "bodies" or "discs".
        """
        from SpineLabelerLib.writers.formats import save_spine

        save_spine(self, path, scan, overwrite, structure=structure)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Spine:
        """Read a `.json` file that `save` wrote.

        Raises:
            InputError: If the file is unreadable, is not a result, or is damaged or inconsistent.
        """
        with prefix_errors_with_path(path):
            return parse_result(Path(path).expanduser().read_bytes(), cls)


def assign_levels(column: Column, pins: Pins | None = None, variant: Variant | None = None) -> Spine:
    """Assign consecutive levels to the bodies of `column`, subject to the user's `pins` and `variant`.

    Raises:
        PinError: If a pin is invalid, or conflicts with another pin or with `variant`.
    """
    assignment = compute_level_assignment(column, pins or {}, variant)
    if assignment is None:
        # The user can still add bodies, and the acquisition warnings apply to those too.
        empty_column = replace(Column.create_empty(), acquisition_warnings=column.acquisition_warnings)
        return Spine(
            status=Status.NO_SPINE, reasons=() if len(column) else column.quality_warnings, column=empty_column
        )
    corrections = UserCorrections(pins=assignment.pins, variant=variant, corrected=bool(assignment.pins or variant))
    return Spine(
        status=Status.UNCERTAIN if assignment.reasons else Status.CONFIDENT,
        vertebrae=assignment.vertebrae,
        discs=build_discs(assignment.vertebrae, assignment.column),
        reasons=tuple(reason.message for reason in assignment.reasons),
        runner_up=assignment.runner_up,
        variant=assignment.variant,
        counted_from=assignment.counted_from,
        provenance=Provenance(corrections=corrections),
        column=assignment.column,
    )


def replace_shapes(spine: Spine, column: Column) -> Spine:
    """Return `spine` with the shapes of `column`, which must otherwise equal `spine.column`.

    Levels, status and reasons do not change.
    """
    vertebrae = tuple(
        replace(vertebra, shape=get_reported_shape(column, column.find_body_index(vertebra.ras), vertebra.name))
        for vertebra in spine.vertebrae
    )
    return replace(spine, vertebrae=vertebrae, discs=build_discs(vertebrae, column), column=column)

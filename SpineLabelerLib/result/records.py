"""The table of a result, with one record for each vertebra and disc. A batch's `levels.csv` is made of these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Unmeasured
from SpineLabelerLib.spine.vertebra import Disc, Vertebra

if TYPE_CHECKING:
    from SpineLabelerLib.result.findings.finding import Finding
    from SpineLabelerLib.result.spine import Spine

POSITION_COLUMNS = ("level", "kind", "r", "a", "s", "units")
VALUE_COLUMNS = ("confidence", *MEASUREMENT_DEFINITIONS)
"""The numeric columns that describe a level."""
ACQUISITION_COLUMNS = ("contrast_status", "tube_voltage_kv")
"""The facts of the acquisition that attenuation depends on."""
DETAIL_COLUMNS = (
    "cobb_ends",
    "contrast_agent",
    "certain",
    "inferred",
    "note",
    "findings",
    "unmeasured",
    *ACQUISITION_COLUMNS,
)
RECORD_COLUMNS = (*POSITION_COLUMNS, *VALUE_COLUMNS, *DETAIL_COLUMNS)
LIST_SEPARATOR = "; "


def list_record_levels(spine: Spine) -> list[Vertebra | Disc]:
    """Return the vertebra or disc of each record, from superior to inferior."""
    levels: list[Vertebra | Disc] = []
    for vertebra in spine.vertebrae:
        levels += [vertebra, *(disc for disc in spine.discs if disc.name.startswith(vertebra.name + "-"))]
    return levels


def get_labels_by_level(spine: Spine) -> dict[str, str]:
    """Return the display name, such as "L4?", of each vertebra and disc, from superior to inferior."""
    return {level.name: spine.label(level) for level in list_record_levels(spine)}


def build_records(spine: Spine) -> list[dict[str, Any]]:
    """Return `RECORD_COLUMNS` for each of `list_record_levels`. Unknown or inapplicable values are None."""
    return [_build_record(spine, level) for level in list_record_levels(spine)]


def get_acquisition_cells(spine: Spine) -> dict[str, Any]:
    """Return `ACQUISITION_COLUMNS`. An unknown tube voltage is None, so that its column stays numeric."""
    provenance = spine.provenance
    return dict(zip(ACQUISITION_COLUMNS, (provenance.contrast_status, provenance.tube_voltage_kv), strict=True))


def get_main_key(finding: Finding) -> tuple[str, str | None]:
    """Return the name and level of the main measurement of `finding`. A withheld one is named like the finding."""
    main = finding.measurements[0] if finding.measurements else None
    return (main.name, main.level) if main else (str(finding.code), finding.level)


def format_finding_codes(findings: Iterable[Finding]) -> str | None:
    """Return a cell such as "borderline_height_loss; attenuation", or None if there are no `findings`."""
    codes = (f"borderline_{finding.code}" if finding.borderline else str(finding.code) for finding in findings)
    return LIST_SEPARATOR.join(dict.fromkeys(codes)) or None


def _build_record(spine: Spine, level: Vertebra | Disc) -> dict[str, Any]:
    record: dict[str, Any] = dict.fromkeys(RECORD_COLUMNS)
    r, a, s = (round(coordinate, 2) for coordinate in level.ras)
    label = spine.label(level)
    record.update(level=label, kind="disc", r=r, a=a, s=s, units=spine.units, certain=label == level.name)
    if isinstance(level, Vertebra):
        record.update(kind="vertebra", confidence=round(level.confidence, 4), inferred=level.inferred, note=level.note)
    # Whole-spine items are repeated in every record, so that filtering on one level keeps them.
    scopes = (level.name, None)
    for measurement in spine.measurements:
        if measurement.level in scopes:
            record[measurement.name] = round(measurement.value, 2) + 0  # Replaces -0.0, and keeps a grade integer.
            if measurement.name == "cobb_angle":
                record["cobb_ends"] = measurement.label
    if spine.provenance.contrast_agent:
        record["contrast_agent"] = True
    record["findings"] = format_finding_codes(finding for finding in spine.findings if finding.level in scopes)
    record["unmeasured"] = _format_unmeasured(item for item in spine.unmeasured if item.level in scopes)
    return record | get_acquisition_cells(spine)


def _format_unmeasured(items: Iterable[Unmeasured]) -> str | None:
    """Return a cell such as "disc_height, slip: the slices are too thick", or None if there are no `items`."""
    names_by_reason = defaultdict(list)
    for item in items:
        names_by_reason[item.reason].append(item.name)
    return LIST_SEPARATOR.join(f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()) or None

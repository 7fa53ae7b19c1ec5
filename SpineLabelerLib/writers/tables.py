"""Write the text formats: the result JSON, the report, and the tables of vertebrae, slices and measurements."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement, Unmeasured
from SpineLabelerLib.result.records import (
    ACQUISITION_COLUMNS,
    format_finding_codes,
    get_acquisition_cells,
    get_labels_by_level,
    get_main_key,
)
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.files import write_csv
from SpineLabelerLib.writers.export_context import ExportContext

RECORD_TEXT_COLUMNS = ("findings", "unmeasured")
VERTEBRA_COLUMNS = (
    "name",
    "r",
    "a",
    "s",
    "units",
    "confidence",
    "inferred",
    "status",
    "reasons",
    "note",
    *RECORD_TEXT_COLUMNS,
)
SLICE_COLUMNS = ("slice", "level", "central")
MEASUREMENT_COLUMNS = (
    "name",
    "level",
    "value",
    "unit",
    "ends",
    "certain",
    "note",
    *RECORD_TEXT_COLUMNS,
    *ACQUISITION_COLUMNS,
)


def write_result(context: ExportContext, path: Path) -> None:
    path.write_text(to_json(context.spine), "utf-8")


def write_report(context: ExportContext, path: Path) -> None:
    path.write_text(context.spine.report() + "\n", "utf-8")


def write_vertebra_table(context: ExportContext, path: Path) -> None:
    """Write one row per vertebra. Each repeats the status and reasons, so a copied row keeps its uncertainty."""
    spine = context.spine
    scan_cells = {"status": str(spine.status), "reasons": " ".join(spine.reasons)}
    records = [record for record in spine.to_records() if record["kind"] == "vertebra"]
    _write_records(path, VERTEBRA_COLUMNS, [record | scan_cells | {"name": record["level"]} for record in records])


def write_slice_table(context: ExportContext, path: Path) -> None:
    write_csv(path, SLICE_COLUMNS, [(row.slice, row.level, row.central) for row in context.get_slice_levels()])


def write_measurement_table(context: ExportContext, path: Path) -> None:
    """Write one row per measurement, then one without a value for each that was withheld.

    A curve has no `level`; its `ends` column names the bounding vertebrae. A finding is stated in the row of its main
    measurement, even if that was withheld.
    """
    spine = context.spine
    findings_by_key = defaultdict(list)
    for finding in spine.findings:
        findings_by_key[get_main_key(finding)].append(finding)
    records = []
    items: list[Measurement | Unmeasured] = [*spine.measurements, *spine.unmeasured]
    for item in items:
        cells = _get_value_cells(item) if isinstance(item, Measurement) else _get_withheld_cells(spine, item)
        cells |= {"name": item.name, "unit": MEASUREMENT_DEFINITIONS[item.name].unit}
        cells["findings"] = format_finding_codes(findings_by_key[item.name, item.level])
        records.append(cells | get_acquisition_cells(spine))
    _write_records(path, MEASUREMENT_COLUMNS, records)


def _get_value_cells(measurement: Measurement) -> dict[str, Any]:
    return {
        "level" if measurement.level else "ends": measurement.label,
        "value": round(measurement.value, 2) or 0.0,  # Replaces -0.0.
        "certain": measurement.certain,
        "note": measurement.note,
    }


def _get_withheld_cells(spine: Spine, item: Unmeasured) -> dict[str, Any]:
    label = get_labels_by_level(spine).get(item.level or "")
    is_certain = label == item.level if label else spine.status != Status.UNCERTAIN
    return {"level": label, "certain": is_certain, "unmeasured": item.reason}


def _write_records(path: Path, column_names: Sequence[str], records: Iterable[Mapping[str, Any]]) -> None:
    write_csv(path, column_names, [[record.get(name) for name in column_names] for record in records])

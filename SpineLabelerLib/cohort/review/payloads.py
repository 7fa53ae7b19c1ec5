"""Build the JSON objects that the review page displays."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.cohort.reports.rows import SummaryRow
from SpineLabelerLib.cohort.reports.thumbnails import compute_markers
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry, ViewGeometry
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, UNIT_SUFFIXES, MeasurementDefinition
from SpineLabelerLib.result.report import describe_limits
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, VARIANTS, Variant
from SpineLabelerLib.writers.annotations import get_reformat_title, project_finding
from SpineLabelerLib.writers.canvas import Projection
from SpineLabelerLib.writers.palette import get_label_color

JsonObject = dict[str, Any]
SORTABLE_COLUMNS = {"confidence": MeasurementDefinition("vertebra", "", "Confidence", 2), **MEASUREMENT_DEFINITIONS}
"""The columns of `levels.csv` by which the page can sort the scans."""


def serialize_choices() -> JsonObject:
    """Return the levels, variants and measurements that the page's menus offer."""
    return {
        "levels": REPORTABLE_LEVELS,
        "variants": [serialize_variant(variant) for variant in VARIANTS],
        "measurements": [
            {
                "name": name,
                "is_per_level": definition.scope != "spine",
                "unit": definition.unit,
                "unit_suffix": UNIT_SUFFIXES.get(definition.unit, f" {definition.unit}".rstrip()),
                "title": definition.title,
                "decimals": definition.decimals,
            }
            for name, definition in SORTABLE_COLUMNS.items()
        ],
    }


def serialize_variant(variant: Variant) -> JsonObject:
    return {"thoracic": variant.thoracic, "lumbar": variant.lumbar, "title": str(variant)}


def serialize_summary(
    entry: ManifestEntry, row: SummaryRow, display_name: str, column_names: Iterable[str]
) -> JsonObject:
    """Return a scan's item in the list, with (label, value) pairs for the `SORTABLE_COLUMNS` in `column_names`."""
    return {
        "key": entry.key,
        "name": display_name,
        "path": entry.scan,
        "columns": list(entry.columns.items()),
        "status": row.status,
        "levels": row.levels,
        "is_reviewed": row.decided,
        "note": row.note,
        "findings": row.findings,
        "values": {name: row.get_level_values(name) for name in column_names},
    }


def serialize_vertebrae(spine: Spine) -> list[JsonObject]:
    runner_up_levels = spine.runner_up or [None] * len(spine.vertebrae)
    return [
        {
            "label": spine.label(vertebra),
            "color": "#{:02x}{:02x}{:02x}".format(*get_label_color(spine.label(vertebra))),
            "runner_up": None if runner_up_level == vertebra.name else runner_up_level,
            "is_inferred": vertebra.inferred,
            "is_pinned": vertebra.name in spine.pins,
        }
        for vertebra, runner_up_level in zip(spine.vertebrae, runner_up_levels, strict=True)
    ]


def serialize_findings(spine: Spine) -> JsonObject:
    """Return the findings, and the report's sentences on limits."""
    return {
        "findings": [{"code": finding.code, "text": finding.text} for finding in spine.findings],
        "limits": list(describe_limits(spine)) if spine.vertebrae else [],
    }


def serialize_view(view: ViewGeometry, spine: Spine) -> JsonObject:
    """Return a view's size, and the vertebra markers, measurements and findings to draw on it, in its pixels."""
    projection = Projection(view.title, np.array(view.ras_to_pixel))
    return {
        "title": view.title,
        "width": view.width,
        "height": view.height,
        "markers": compute_markers(view, spine),
        "measurements": [
            {
                "name": measurement.name,
                "label": measurement.label,
                "lines": [_project_points(line, projection) for line in measurement.lines],
                "region": _project_points(measurement.region.sample_contour(), projection)
                if measurement.region
                else None,
            }
            for measurement in spine.measurements
            if view.title == get_reformat_title(measurement)
        ],
        "findings": [
            {"code": finding.code, "label": finding.label, "polylines": list(map(_serialize_pixels, polylines))}
            for finding in spine.findings
            if (polylines := project_finding(projection, spine, finding))
        ],
    }


def _project_points(points_ras: ArrayLike, projection: Projection) -> list[list[float]]:
    return _serialize_pixels(projection.project_points(points_ras))


def _serialize_pixels(points: Array) -> list[list[float]]:
    """Return (n, 2) `points` of a `Projection` as SVG measures them, from the outer corner of the first pixel."""
    return (points + 0.5).round(1).tolist()

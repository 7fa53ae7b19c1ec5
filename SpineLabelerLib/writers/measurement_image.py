"""Write the PNG for checking the measurements: every measured line and ROI, with tables of the values beside them."""

import math
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw, ImageFont

from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement
from SpineLabelerLib.result.records import get_labels_by_level, get_main_key
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.annotations import (
    draw_findings,
    draw_measurements,
    draw_orientation,
    get_finding_color,
    locate_levels,
)
from SpineLabelerLib.writers.canvas import (
    MUTED_COLOR,
    PADDING_PIXELS,
    TEXT_COLOR,
    Canvas,
    concatenate_images,
    spread_rows,
)
from SpineLabelerLib.writers.captions import add_caption
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.overview_image import render_canvases
from SpineLabelerLib.writers.palette import Color, get_label_color

IMAGE_HEIGHT_PIXELS = 1100
"""Taller than the overview, because a disc is only a few millimeters high."""
FONT_SIZE_PIXELS = 14
ROW_HEIGHT_PIXELS = 17
COLUMN_GAP_PIXELS = 12
WITHHELD_TEXT = "withheld"


class _Cell(NamedTuple):
    text: str
    color: Color


def write_measurement_image(context: ExportContext, path: Path) -> None:
    """Write the reformats, a table of vertebrae and one of discs, and a caption with the whole spine's values."""
    spine = context.spine
    sagittal, *coronal = canvases = render_canvases(spine, context.get_volume(), IMAGE_HEIGHT_PIXELS)
    for canvas in canvases:
        draw_measurements(canvas, spine)
        draw_findings(canvas, spine)
        draw_orientation(canvas)
    tables = [table for scope in ("vertebra", "disc") if (table := _render_table(sagittal, spine, scope))]
    image = concatenate_images([sagittal.image, *tables, *(canvas.image for canvas in coronal)])
    stated_keys = _get_finding_colors(spine)
    sentences = [
        f"{measurement.title} {_format_with_note(measurement)} ({measurement.label})."
        for measurement in spine.measurements
        if measurement.level is None and (measurement.name, None) not in stated_keys
    ]
    add_caption(image, spine, sentences).save(path, "PNG")


def _format_with_note(measurement: Measurement) -> str:
    """Return text such as "180 HU with contrast"."""
    return f"{measurement.text} {measurement.note}".strip()


def _get_finding_colors(spine: Spine) -> dict[tuple[str, str | None], Color]:
    """Return the color of each finding, by its `get_main_key`."""
    return {get_main_key(finding): get_finding_color(finding) for finding in spine.findings}


def _collect_cells(spine: Spine, scope: str) -> dict[str, dict[str, _Cell]]:
    """Return the cells of each measurement of `scope` that has a value anywhere, by its name and then by level."""
    finding_colors = _get_finding_colors(spine)
    columns: dict[str, dict[str, _Cell]] = {
        name: {} for name, definition in MEASUREMENT_DEFINITIONS.items() if definition.scope == scope
    }
    for measurement in spine.measurements:
        if measurement.level and measurement.name in columns:
            color = finding_colors.get((measurement.name, measurement.level), TEXT_COLOR)
            columns[measurement.name][measurement.level] = _Cell(_format_with_note(measurement), color)
    columns = {name: cells for name, cells in columns.items() if cells}
    for item in spine.unmeasured:
        if item.level and item.name in columns:
            columns[item.name][item.level] = _Cell(
                WITHHELD_TEXT, finding_colors.get((item.name, item.level), MUTED_COLOR)
            )
    return columns


def _render_table(sagittal: Canvas, spine: Spine, scope: str) -> Image.Image | None:
    """Return the table of the vertebrae or discs, each row beside its level in `sagittal`. None if it has no value."""
    cells_by_name = _collect_cells(spine, scope)
    if not cells_by_name:
        return None
    labels, positions = get_labels_by_level(spine), locate_levels(sagittal, spine)
    levels = [level for level in labels if any(level in cells for cells in cells_by_name.values())]
    label_cells = {level: _Cell(labels[level], get_label_color(labels[level])) for level in levels}
    columns: list[tuple[list[str], dict[str, _Cell]]] = [([], label_cells)]
    columns += [(MEASUREMENT_DEFINITIONS[name].title.split(maxsplit=1), cells) for name, cells in cells_by_name.items()]
    header_height = ROW_HEIGHT_PIXELS * max(len(header_lines) for header_lines, _ in columns)
    rows = spread_rows([positions[level][1] for level in levels], ROW_HEIGHT_PIXELS, header_height + ROW_HEIGHT_PIXELS)
    font = ImageFont.load_default(FONT_SIZE_PIXELS)
    widths = [
        COLUMN_GAP_PIXELS + max(map(font.getlength, [*header_lines, *(cell.text for cell in cells.values())]))
        for header_lines, cells in columns
    ]
    image = Image.new("RGB", (math.ceil(sum(widths)) + PADDING_PIXELS, math.ceil(rows[-1] + ROW_HEIGHT_PIXELS)))
    draw, right = ImageDraw.Draw(image), 0.0
    header_top = rows[0] - header_height - ROW_HEIGHT_PIXELS / 2
    for (header_lines, cells), width in zip(columns, widths, strict=True):
        right += width
        for index, line in enumerate(header_lines):
            draw.text((right, header_top + index * ROW_HEIGHT_PIXELS), line, MUTED_COLOR, font, "rm")
        for level, y in zip(levels, rows, strict=True):
            if cell := cells.get(level):
                draw.text((right, y), cell.text, cell.color, font, "rm")
    return image

"""Draw measurements, findings and orientation marks on a reformat. No value is ever printed over the anatomy."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.result.records import list_record_levels
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.canvas import (
    FINDING_COLOR,
    PADDING_PIXELS,
    TEXT_COLOR,
    TEXT_STROKE_PIXELS,
    Canvas,
    Projection,
    spread_rows,
)
from SpineLabelerLib.writers.palette import CURVE_COLOR, LENGTH_COLOR, ROI_COLOR, Color

CORONAL_MEASUREMENTS = ("cobb_angle",)
"""The measurements drawn on the coronal reformat. All others are drawn on the sagittal one."""
ORIENTATION_LABELS = {"sagittal": ("A", "P"), "coronal": ("R", "L"), "ribs": ("R", "L")}
"""The patient's side at the left and right edge of each reformat."""
CURVE_LINE_EXTENSION = 1.0
"""An endplate that bounds a curve is extended, away from the labels, by this fraction of its length."""
MARKER_RADII_LEVELS = np.array([0.65, 0.3])
"""The horizontal and vertical radius, in level heights, of the ellipse around a finding that has no line or ROI."""
MARKER_POINT_COUNT = 32
FINDING_LINE_WIDTH_PIXELS = 3
FONT_SIZE_PIXELS = 17
NOTE_HEIGHT_PIXELS = 21
LEADER_WIDTH_PIXELS = 16


def get_reformat_title(measurement: Measurement) -> str:
    """Return the title of the reformat that shows `measurement`."""
    return "coronal" if measurement.name in CORONAL_MEASUREMENTS else "sagittal"


def get_finding_color(finding: Finding) -> Color:
    """Return the color of `finding`. Attenuation is stated whatever its value, so its color is neutral."""
    return LENGTH_COLOR if finding.code == FindingCode.ATTENUATION else FINDING_COLOR


def project_measurement(projection: Projection, measurement: Measurement) -> list[Array]:
    """Return the (n, 2) polylines of the lines and the ROI of `measurement`, or none if another reformat shows it."""
    if projection.title != get_reformat_title(measurement):
        return []
    polylines = [projection.project_points(line) for line in measurement.lines]
    if measurement.level is None:
        polylines = [np.array([start + CURVE_LINE_EXTENSION * (start - end), end]) for start, end in polylines]
    if measurement.region:
        contour = projection.project_points(measurement.region.sample_contour())
        polylines.append(np.vstack([contour, contour[:1]]))
    return polylines


def project_finding(projection: Projection, spine: Spine, finding: Finding) -> list[Array]:
    """Return the (n, 2) polylines that highlight `finding`: its main measurement, or an ellipse around its level."""
    main = finding.measurements[0] if finding.measurements else None
    if main and (main.lines or main.region):
        return project_measurement(projection, main)
    if projection.title != "sagittal" or finding.level is None:
        return []
    centers_ras = np.array([vertebra.ras for vertebra in spine.vertebrae])
    index = [vertebra.name for vertebra in spine.vertebrae].index(finding.vertebrae[0])
    radii = MARKER_RADII_LEVELS * compute_level_heights(centers_ras)[index] / projection.pixel_size_mm
    angles = np.linspace(0, 2 * np.pi, MARKER_POINT_COUNT + 1)
    return [locate_levels(projection, spine)[finding.level] + radii * np.column_stack([np.cos(angles), np.sin(angles)])]


def locate_levels(projection: Projection, spine: Spine) -> dict[str, Array]:
    """Return the (2,) x and y of each vertebra and disc, from superior to inferior."""
    return {level.name: projection.project_points(level.ras)[0] for level in list_record_levels(spine)}


def draw_measurements(canvas: Canvas, spine: Spine) -> None:
    draw = ImageDraw.Draw(canvas.image)
    for measurement in spine.measurements:
        color = ROI_COLOR if measurement.region else LENGTH_COLOR if measurement.level else CURVE_COLOR
        for polyline in project_measurement(canvas, measurement):
            draw.line(polyline.ravel().tolist(), color, width=1 if measurement.level else 2)


def draw_findings(canvas: Canvas, spine: Spine) -> None:
    draw = ImageDraw.Draw(canvas.image)
    for finding in spine.findings:
        for polyline in project_finding(canvas, spine, finding):
            draw.line(polyline.ravel().tolist(), get_finding_color(finding), FINDING_LINE_WIDTH_PIXELS, joint="curve")


def draw_orientation(canvas: Canvas) -> None:
    """Mark the patient's sides in the lower corners, which no level label reaches unless the scan ends there."""
    draw, font = ImageDraw.Draw(canvas.image), ImageFont.load_default(FONT_SIZE_PIXELS)
    edges = ((TEXT_STROKE_PIXELS, "ld"), (canvas.image.width - TEXT_STROKE_PIXELS, "rd"))
    for label, (x, anchor) in zip(ORIENTATION_LABELS[canvas.title], edges, strict=True):
        position = (x, canvas.image.height - TEXT_STROKE_PIXELS)
        draw.text(position, label, TEXT_COLOR, font, anchor, stroke_width=TEXT_STROKE_PIXELS, stroke_fill="black")


def render_finding_notes(canvas: Canvas, spine: Spine) -> list[Image.Image]:
    """Return a margin for the right of `canvas` that names each finding beside its level. Empty if none has a level."""
    positions = locate_levels(canvas, spine)
    notes = sorted(
        (positions[finding.level][1], f"{finding.label}: {finding.summary}", get_finding_color(finding))
        for finding in spine.findings
        if finding.level
    )
    if not notes:
        return []
    font = ImageFont.load_default(FONT_SIZE_PIXELS)
    rows = spread_rows([y for y, _, _ in notes], NOTE_HEIGHT_PIXELS, NOTE_HEIGHT_PIXELS / 2)
    text_left = LEADER_WIDTH_PIXELS + PADDING_PIXELS // 2
    width = text_left + max(font.getlength(text) for _, text, _ in notes) + PADDING_PIXELS
    image = Image.new("RGB", (math.ceil(width), math.ceil(rows[-1] + NOTE_HEIGHT_PIXELS)))
    draw = ImageDraw.Draw(image)
    for (level_y, text, color), row_y in zip(notes, rows, strict=True):
        draw.line([0, level_y, LEADER_WIDTH_PIXELS, row_y], color)
        draw.text((text_left, row_y), text, color, font, "lm")
    return [image]

"""Write the PNG overview: sagittal and coronal reformats with the labels and the contours of the bodies."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from SpineLabelerLib.geometry.arrays import compute_level_heights, find_interior_pixels
from SpineLabelerLib.geometry.label_maps import allocate_label_map, find_nonzero_bounds
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.onnx_model import has_onnxruntime
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.writers.annotations import draw_findings, draw_orientation, render_finding_notes
from SpineLabelerLib.writers.canvas import TEXT_STROKE_PIXELS, Canvas, concatenate_images
from SpineLabelerLib.writers.captions import add_caption
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.palette import get_label_color
from SpineLabelerLib.writers.reformats import (
    FieldOfView,
    compute_display_window,
    create_rib_reformats,
)

MARGIN_LEVELS = np.array([2.5, 2.8, 1.8])
"""The margin around the centers, in level heights. It includes the sacrum, the spinous processes and the rib heads."""
LABEL_MARGIN_MM = 45.0
"""A narrow reformat is padded to this width left of the centers, to fit the labels."""
LABEL_OFFSET_LEVELS = 0.7
"""The distance from a center to the end of its label, in level heights, which is just outside the body."""
LABEL_HEIGHT_LEVELS = 0.75
"""The font size as a fraction of the shortest level, so that adjacent labels do not overlap."""

# Layout sizes, chosen visually.
IMAGE_HEIGHT_PIXELS = 760
CROSS_RADIUS_PIXELS = 4
MIN_FONT_SIZE_PIXELS = 10


def write_overview_image(context: ExportContext, path: Path) -> None:
    """Write the labeled reformats, any rib projection, and a caption. The findings are highlighted."""
    spine = context.spine
    has_contours = any(vertebra.shape for vertebra in spine.vertebrae) and has_onnxruntime()
    canvases = render_canvases(
        spine, context.get_volume(), IMAGE_HEIGHT_PIXELS, context.masks if has_contours else None
    )
    for projection, window in create_rib_reformats(
        spine, context.get_volume(), (IMAGE_HEIGHT_PIXELS, canvases[0].image.height)
    ):
        canvases.append(Canvas.from_reformat(projection, window))
        _draw_labels(canvases[-1], spine, IMAGE_HEIGHT_PIXELS)
    for canvas in canvases:
        draw_findings(canvas, spine)
        draw_orientation(canvas)
    sagittal, *other_images = (canvas.image for canvas in canvases)
    images = [sagittal, *render_finding_notes(canvases[0], spine), *other_images]
    add_caption(concatenate_images(images), spine).save(path, "PNG")


def render_canvases(
    spine: Spine, volume: Volume, height_pixels: int, masks: Volume | None = None, extra_points_ras: ArrayLike = ()
) -> list[Canvas]:
    """Return the labeled sagittal reformat and, if the scan is wide enough, the coronal one.

    Args:
        spine: The result.
        volume: The scan.
        height_pixels: The maximum image height.
        masks: A label map with VerSe values on the grid of `volume`, whose contours are drawn.
        extra_points_ras: Other (n, 3) points that the field of view must include.
    """
    centers = [vertebra.ras for vertebra in spine.vertebrae]
    max_size = (np.inf, height_pixels)
    field_of_view = FieldOfView.from_centers(spine.frame_in(volume), centers, MARGIN_LEVELS, max_size, extra_points_ras)
    reformats = field_of_view.create_reformats()
    window = compute_display_window(reformats[0], volume.is_hounsfield)
    canvases = [Canvas.from_reformat(reformat, window) for reformat in reformats]
    if masks:
        _draw_contours(canvases, spine, field_of_view, masks)
    if spine.vertebrae:
        canvases = [_pad_for_labels(canvas, centers) for canvas in canvases]
        for canvas in canvases:
            _draw_labels(canvas, spine, height_pixels)
    return canvases


def render_labeled_reformats(
    spine: Spine, volume: Volume, height_pixels: int, ground_truth_ras: ArrayLike = ()
) -> list[Image.Image]:
    """Return the labeled reformats, with the (n, 3) points `ground_truth_ras` drawn as red crosses."""
    canvases = render_canvases(spine, volume, height_pixels, extra_points_ras=ground_truth_ras)
    radius = CROSS_RADIUS_PIXELS
    for canvas in canvases:
        draw = ImageDraw.Draw(canvas.image)
        for x, y in canvas.project_points(ground_truth_ras):
            draw.line([x - radius, y - radius, x + radius, y + radius], "red")
            draw.line([x - radius, y + radius, x + radius, y - radius], "red")
    return [canvas.image for canvas in canvases]


def _draw_contours(canvases: Sequence[Canvas], spine: Spine, field_of_view: FieldOfView, masks: Volume) -> None:
    """Draw the contour of each body. Even and odd bodies are reformatted separately, so touching ones stay distinct."""
    bounding_box, binary_mask = find_nonzero_bounds(masks.voxels), allocate_label_map(masks.voxels.shape)
    for bodies in filter(None, (spine.vertebrae[::2], spine.vertebrae[1::2])):
        is_selected = np.zeros(256, np.uint8)
        is_selected[[VERSE_CODES[body.name] for body in bodies]] = 1
        colors = np.array([get_label_color(spine.label(body)) for body in bodies], np.uint8)
        binary_mask[bounding_box] = is_selected[masks.voxels[bounding_box]]
        mask_volume = Volume(binary_mask, masks.ijk_to_ras, masks.spacing_known)
        for canvas, coverage in zip(
            canvases, field_of_view.replace_volume(mask_volume).create_reformats(), strict=True
        ):
            is_inside = coverage.pixels > 0.5
            rows, columns = np.nonzero(is_inside & ~find_interior_pixels(np.pad(is_inside, 1, "edge"))[1:-1, 1:-1])
            center_rows = canvas.project_points([body.ras for body in bodies])[:, 1]
            pixels = np.array(canvas.image)
            pixels[rows, columns] = colors[np.abs(rows[:, None] - center_rows).argmin(1)]
            canvas.image.paste(Image.fromarray(pixels))


def _pad_for_labels(canvas: Canvas, centers_ras: ArrayLike) -> Canvas:
    leftmost_x = canvas.project_points(centers_ras)[:, 0].min()
    padding = max(0, round(LABEL_MARGIN_MM / canvas.pixel_size_mm - leftmost_x))
    ras_to_pixel = canvas.ras_to_pixel.copy()
    ras_to_pixel[0, 3] += padding
    # Cropping beyond the image's bounds pads it with black.
    return Canvas(canvas.title, ras_to_pixel, canvas.image.crop((-padding, 0, *canvas.image.size)))


def _draw_labels(canvas: Canvas, spine: Spine, height_pixels: int) -> None:
    """Draw a marker and a label at each vertebra. The marker of an inferred body is hollow."""
    centers = np.array([vertebra.ras for vertebra in spine.vertebrae])
    level_sizes = compute_level_heights(centers) / canvas.pixel_size_mm
    max_font_size, radius = 3 + height_pixels / 28, 1.5 + height_pixels / 350  # Chosen visually.
    font_size = np.clip(LABEL_HEIGHT_LEVELS * level_sizes.min(), MIN_FONT_SIZE_PIXELS, max_font_size)
    font = ImageFont.load_default(float(font_size))
    draw = ImageDraw.Draw(canvas.image)
    for vertebra, (x, y), level_size in zip(spine.vertebrae, canvas.project_points(centers), level_sizes, strict=True):
        label = spine.label(vertebra)
        color = get_label_color(label)
        fill = None if vertebra.inferred else color
        draw.ellipse([x - radius, y - radius, x + radius, y + radius], fill, outline=color)
        label_end_x = max(x - LABEL_OFFSET_LEVELS * level_size, draw.textlength(label, font) + TEXT_STROKE_PIXELS)
        draw.text(
            (label_end_x, y), label, color, font, anchor="rm", stroke_width=TEXT_STROKE_PIXELS, stroke_fill="black"
        )

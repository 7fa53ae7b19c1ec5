"""Render a scan's gallery thumbnail: its stored views with the current level labels."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.scan_state import ScanState, ViewGeometry
from SpineLabelerLib.cohort.views import JPEG_QUALITY
from SpineLabelerLib.geometry.arrays import compute_level_heights
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.annotations import draw_orientation
from SpineLabelerLib.writers.canvas import TEXT_STROKE_PIXELS, Canvas, concatenate_images
from SpineLabelerLib.writers.overview_image import LABEL_OFFSET_LEVELS
from SpineLabelerLib.writers.palette import get_label_color

MAX_WIDTH_PIXELS, MAX_HEIGHT_PIXELS = 600, 560
"""The gallery shows thumbnails of this size unscaled, so their labels keep their font size."""
FONT_SIZE_RANGE_PIXELS = (14, 22)
"""The font size is the smallest level height, clipped to this range."""
DOT_RADIUS_PIXELS = 3


class VertebraMarker(NamedTuple):
    """The center and level height of one vertebra, in a view's pixels."""

    x: float
    y: float
    level_height: float


def compute_markers(view: ViewGeometry, spine: Spine) -> list[VertebraMarker]:
    """Return the position of each vertebra in `view`, superior first."""
    centers_ras = np.reshape([vertebra.ras for vertebra in spine.vertebrae], (-1, 3))
    matrix = np.array(view.ras_to_pixel)
    positions = centers_ras @ matrix[:, :3].T + matrix[:, 3]
    heights = compute_level_heights(centers_ras) * np.linalg.norm(matrix[1, :3])
    return [VertebraMarker(*values) for values in np.column_stack([positions, heights]).round(1).tolist()]


def update_thumbnail(directory: BatchDirectory, state: ScanState) -> bool:
    """Render the thumbnail unless it is up to date, and return whether an up-to-date one now exists."""
    name, views = layout.get_thumbnail_name(state.key), state.record.views
    if state.spine is None:
        return False
    if not views:  # version 1 stored only the thumbnail, with the uncorrected levels
        return not state.is_reviewed and (directory.path / name).is_file()
    output_version = state.output_version.encode()
    try:
        with Image.open(directory.path / name) as thumbnail:
            if thumbnail.info.get("comment") == output_version:
                return True
    except OSError:
        pass
    width, height = sum(view.width for view in views), max(view.height for view in views)
    scale = min(1, MAX_WIDTH_PIXELS / width, MAX_HEIGHT_PIXELS / height)
    try:
        images = [_render_labeled_view(directory, state.key, view, state.spine, scale) for view in views]
    except OSError:  # a view is missing, and the next run recreates it
        return False
    jpeg = io.BytesIO()
    concatenate_images(images).save(jpeg, "JPEG", quality=JPEG_QUALITY, comment=output_version)
    directory.write(name, jpeg.getvalue())
    return True


def _render_labeled_view(
    directory: BatchDirectory, key: str, view: ViewGeometry, spine: Spine, scale: float
) -> Image.Image:
    with Image.open(directory.resolve_path(layout.get_view_name(key, view.title))) as view_image:
        size = [max(1, round(length * scale)) for length in view_image.size]
        image = view_image.resize(size, Image.Resampling.BILINEAR).convert("RGB")
    markers = [VertebraMarker(*np.multiply(marker, scale)) for marker in compute_markers(view, spine)]
    min_level_height = min((marker.level_height for marker in markers), default=0)
    font = ImageFont.load_default(float(np.clip(min_level_height, *FONT_SIZE_RANGE_PIXELS)))
    draw = ImageDraw.Draw(image)
    for vertebra, (x, y, level_height) in zip(spine.vertebrae, markers, strict=True):
        label = spine.label(vertebra)
        color = get_label_color(label)
        draw.circle((x, y), DOT_RADIUS_PIXELS, fill=None if vertebra.inferred else color, outline=color)
        text_right = max(x - LABEL_OFFSET_LEVELS * level_height, draw.textlength(label, font) + DOT_RADIUS_PIXELS)
        draw.text((text_right, y), label, color, font, "rm", stroke_width=TEXT_STROKE_PIXELS, stroke_fill="black")
    draw_orientation(Canvas(view.title, np.multiply(view.ras_to_pixel, scale), image))
    return image

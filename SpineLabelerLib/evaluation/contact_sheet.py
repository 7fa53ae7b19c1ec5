"""Arrange thumbnails of many results in one image, for visual inspection."""

import math
from collections.abc import Sequence

from PIL import Image, ImageDraw

from SpineLabelerLib.evaluation.scoring import CaseScore
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.writers.overview_image import render_labeled_reformats

TILES_PER_ROW = 8
TILE_WIDTH_PIXELS, TILE_HEIGHT_PIXELS, GAP_PIXELS = 230, 380, 2
FONT_SIZE_PIXELS, CAPTION_HEIGHT_PIXELS = 11, 28
"""A caption has two lines."""


def render_score_tile(score: CaseScore) -> tuple[Image.Image, str]:
    """Return a sagittal image of the result, with the ground-truth centers as red crosses, and its caption."""
    case, spine = score.case, score.spine
    assert case.scan
    level_range = f"{case.names[0]}-{case.names[-1]}" if score.has_levels else "no names"
    min_confidence = min((vertebra.confidence for vertebra in spine.vertebrae), default=0)
    sagittal_image = render_labeled_reformats(spine, read_scan(case.scan), TILE_HEIGHT_PIXELS, case.ras)[0]
    return sagittal_image, f"{case.name}\n{level_range}, {spine.status} {min_confidence:.2f}"


def build_contact_sheet(tiles: Sequence[tuple[Image.Image, str]]) -> Image.Image:
    """Return a grid of `tiles`, each of which is an image and its caption."""
    row_height = CAPTION_HEIGHT_PIXELS + max(image.height for image, _ in tiles) + GAP_PIXELS
    column_count, row_count = min(TILES_PER_ROW, len(tiles)), math.ceil(len(tiles) / TILES_PER_ROW)
    sheet = Image.new("RGB", (TILE_WIDTH_PIXELS * column_count, row_height * row_count))
    for index, (image, caption) in enumerate(tiles):
        row_index, column_index = divmod(index, TILES_PER_ROW)
        left, top = column_index * TILE_WIDTH_PIXELS, row_index * row_height
        thumbnail = image.copy()
        thumbnail.thumbnail((TILE_WIDTH_PIXELS - GAP_PIXELS, row_height))
        sheet.paste(thumbnail, (left, top + CAPTION_HEIGHT_PIXELS))
        ImageDraw.Draw(sheet).multiline_text(
            (left + GAP_PIXELS, top + 1), caption, "white", spacing=GAP_PIXELS, font_size=FONT_SIZE_PIXELS
        )
    return sheet

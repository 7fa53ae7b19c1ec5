"""Contact sheets of the teacher's predictions, for review before training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from scipy import ndimage

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.contact_sheet import build_contact_sheet
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.system.files import write_atomically
from SpineLabelerLib.training.shapes.teacher_masks import extract_plausible_mask, load_teacher_predictions

TILE_ZOOM = 3
TILES_PER_SHEET = 64
ACCEPTED_COLOR, REJECTED_COLOR = (0, 255, 0), (255, 60, 60)


def write_contact_sheets(cases: Sequence[Case], directory: Path) -> tuple[int, int]:
    """Draw the predictions in `directory`, accepted ones green and others red. Return the accepted and total counts."""
    tiles, accepted_count = [], 0
    for case in cases:
        for prediction in load_teacher_predictions(case, directory):
            mask = extract_plausible_mask(prediction)
            level_set, color = (prediction.logits, REJECTED_COLOR) if mask is None else (mask - 0.5, ACCEPTED_COLOR)
            tiles.append((_draw_tile(prediction.image, level_set, color), f"{case.name}\n{prediction.level}"))
            accepted_count += mask is not None
    for sheet_number, start in enumerate(range(0, len(tiles), TILES_PER_SHEET), 1):
        with write_atomically(directory / f"sheet-{sheet_number:02}.png", overwrite=True) as temporary_path:
            build_contact_sheet(tiles[start : start + TILES_PER_SHEET]).save(temporary_path)
    return accepted_count, len(tiles)


def _draw_tile(image: Array, level_set: Array, color: tuple[int, int, int]) -> Image.Image:
    """Return `image` enlarged, with the zero contour of `level_set`."""
    mask = ndimage.zoom(level_set, TILE_ZOOM, order=1) > 0
    pixels = np.repeat(255 * ndimage.zoom(image, TILE_ZOOM, order=1)[..., None], 3, -1).astype(np.uint8)
    pixels[mask & ~ndimage.binary_erosion(mask)] = color
    return Image.fromarray(pixels)

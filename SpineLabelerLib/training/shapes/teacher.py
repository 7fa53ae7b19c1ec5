"""Segment Anything 2.1 as a teacher model, for the bodies that have no manual mask.

The teacher was not trained on spines. Prompted with a box and a point, it segments a body's middle slice about as
accurately as raters agree with each other. It is unreliable on coarse CT and dark MR, so its masks are filtered.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.shapes.crops import CropGrid

TEACHER_MODEL_ID = "facebook/sam2.1-hiera-tiny"
TEACHER_GRID = CropGrid(side_pixels=64, pixel_size=1 / 32, slice_step=1 / 8, half_width=1 / 8)
"""Two level heights square. The teacher's output has 64 pixels for each tile."""
TILES_PER_SIDE, TILE_PIXELS = 4, 256
"""The teacher's input is always 1024 pixels square, so several crops are tiled into one mosaic."""
TEACHER_BATCH_SIZE = TILES_PER_SIDE**2
BOX_HALF_HEIGHT = 0.42
BOX_HALF_DEPTHS = {"cervical": 0.55, "thoracic": 0.63, "lumbar": 0.55, "sacral": 0.5}
"""The prompt box in level heights, which is slightly larger than each region's typical body."""
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CT_WINDOW_HU = (-150.0, 600.0)
MR_PERCENTILES = (1, 98)
MARROW_PIXELS = slice(24, 40)
"""The central rows and columns."""


class SamTeacher:
    def __init__(self) -> None:
        """Load the weights, which are downloaded from huggingface.co on first use."""
        from transformers import Sam2Model

        self._model = Sam2Model.from_pretrained(TEACHER_MODEL_ID)

    @torch.no_grad()
    def segment_images(self, images: Sequence[Array], regions: Sequence[str]) -> tuple[Array, Array]:
        """Segment the central body of up to `TEACHER_BATCH_SIZE` `images` from `window_teacher_input`.

        Returns:
            The (n, 64, 64) logits, and the (n,) predicted intersection over union.
        """
        image_count, size = len(images), TEACHER_GRID.side_pixels
        tiles = torch.zeros(TEACHER_BATCH_SIZE, 1, size, size)
        tiles[:image_count, 0] = torch.from_numpy(np.array(images, np.float32))
        tiles = functional.interpolate(tiles, size=(TILE_PIXELS, TILE_PIXELS), mode="bicubic").clamp(0, 1)
        tile_grid = tiles.reshape(TILES_PER_SIDE, TILES_PER_SIDE, TILE_PIXELS, TILE_PIXELS)
        mosaic = tile_grid.permute(0, 2, 1, 3).reshape(1, 1, TILES_PER_SIDE * TILE_PIXELS, -1)
        mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))

        tile_rows, tile_columns = np.divmod(np.arange(image_count), TILES_PER_SIDE)
        centers = (np.column_stack([tile_columns, tile_rows]) + 0.5) * TILE_PIXELS
        half_sizes = np.array([(BOX_HALF_DEPTHS[region], BOX_HALF_HEIGHT) for region in regions])
        half_sizes_pixels = half_sizes * TILE_PIXELS / (size * TEACHER_GRID.pixel_size)
        boxes = np.hstack([centers - half_sizes_pixels, centers + half_sizes_pixels])
        with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
            output = self._model(
                pixel_values=(mosaic - mean) / std,
                input_points=torch.tensor(centers, dtype=torch.float32)[None, :, None],
                input_labels=torch.ones(1, image_count, 1, dtype=torch.long),
                input_boxes=torch.tensor(boxes, dtype=torch.float32)[None],
                multimask_output=False,
            )
        logits = output.pred_masks[0, :, 0].float().numpy()
        logits = logits.reshape(image_count, TILES_PER_SIDE, size, TILES_PER_SIDE, size)
        return logits[np.arange(image_count), tile_rows, :, tile_columns], output.iou_scores[0, :, 0].float().numpy()


def window_teacher_input(pixels: Array, hounsfield: bool) -> Array:
    """Map a (64, 64) slice to 0 to 1, with a window that separates the marrow from the cortex."""
    if hounsfield:
        return np.interp(pixels, CT_WINDOW_HU, [0, 1])
    lower, upper = np.percentile(pixels, MR_PERCENTILES)
    marrow_intensity = np.median(pixels[MARROW_PIXELS, MARROW_PIXELS])
    # Bright fluid would leave dark marrow nearly black, so the window is narrowed to no less than a third.
    width = np.clip(2.5 * (marrow_intensity - lower), (upper - lower) / 3, upper - lower)
    return np.interp(pixels, [lower, lower + width], [0, 1])

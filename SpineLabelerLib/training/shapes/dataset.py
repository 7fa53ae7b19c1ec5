"""Training batches for the shape network. Each example is a strip of several crops' slices."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.shapes import network_io
from SpineLabelerLib.training.shapes.appearance import SHAPE_AUGMENTATION
from SpineLabelerLib.training.shapes.deformation import sample_body_crop
from SpineLabelerLib.training.shapes.patches import (
    MASK_CHANNELS,
    SYNTHETIC_IMAGE_COUNT,
    WEIGHT_CHANNELS,
    BodyPatch,
    PatchChannel,
    PatchOrigin,
)

BATCH_SIZE, SLICES_PER_STRIP = 3, 56
SEPARATOR_PADDING = ((0, 0), (0, 1), (0, 0), (0, 0))
"""Appends one slice of zeros, which keeps convolutions from mixing adjacent crops."""
ORIGIN_WEIGHTS = {
    PatchOrigin.MANUAL_MR: 1.5,
    PatchOrigin.MANUAL_CT: 2.2,
    PatchOrigin.MANUAL_SLICE: 1.3,
    PatchOrigin.SYNTHETIC: 1.7 / SYNTHETIC_IMAGE_COUNT**0.5,
    PatchOrigin.TEACHER: 0.4,
}
"""A source is sampled in proportion to this weight times the square root of its patch count."""
MANUAL_DISC_SAMPLING_WEIGHT = 2.2
"""Few patches have a manual disc mask, and the network learns a disc's contour only from those."""
MIN_FULL_WEIGHT_SLICE_COUNT = 6
"""A crop with fewer slices has a larger loss weight for each, because single slices would otherwise be negligible."""
DISC_LOSS_WEIGHT = 1.6
TYPICAL_DISC_AREA_PIXELS, MAX_THIN_DISC_WEIGHT = 150, 2.0
"""A smaller disc's weight grows with the inverse square root of its area, since each pixel is a larger part of it."""


class ShapeDataset:
    def __init__(self, patches: Sequence[BodyPatch]) -> None:
        self.patches = patches
        counts = Counter((patch.source, patch.origin) for patch in patches)
        weights = np.array(
            [ORIGIN_WEIGHTS[patch.origin] / counts[patch.source, patch.origin] ** 0.5 for patch in patches]
        )
        weights *= [MANUAL_DISC_SAMPLING_WEIGHT if _has_manual_disc(patch) else 1 for patch in patches]
        self._probabilities = weights / weights.sum()

    def sample_batch(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        return [self._sample_strip(rng) for _ in range(BATCH_SIZE)]

    def _sample_strip(self, rng: np.random.Generator) -> dict[str, Array]:
        """Concatenate crops, each followed by a separator, up to `SLICES_PER_STRIP` slices."""
        examples, remaining_slice_count = [], SLICES_PER_STRIP
        while remaining_slice_count > 0:
            patch = self.patches[rng.choice(len(self.patches), p=self._probabilities)]
            examples.append(_sample_example(patch, remaining_slice_count, rng))
            remaining_slice_count -= examples[-1]["image"].shape[1]
        stacks = {key: np.concatenate([example[key] for example in examples], 1) for key in examples[0]}
        return {key: network_io.as_strip(stack[:, :SLICES_PER_STRIP]) for key, stack in stacks.items()}


def _has_manual_disc(patch: BodyPatch) -> bool:
    disc_weights = patch.channels[[PatchChannel.SUPERIOR_DISC_WEIGHT, PatchChannel.INFERIOR_DISC_WEIGHT]]
    return bool(disc_weights.max() == np.iinfo(np.uint8).max)


def _sample_example(patch: BodyPatch, max_slice_count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Return one crop's `image`, `target` and `weight`, each (channels, slices + 1, rows, columns)."""
    crop = SHAPE_AUGMENTATION(sample_body_crop(patch, max_slice_count, rng), rng)
    target, weight = np.zeros((2, network_io.OUTPUT_CHANNEL_COUNT, *crop.image.shape), np.float32)
    target[: network_io.MIDLINE_CHANNEL] = crop.channels[MASK_CHANNELS]
    weight[: network_io.MIDLINE_CHANNEL] = crop.channels[WEIGHT_CHANNELS] * crop.valid_mask
    for disc_channel in (network_io.SUPERIOR_DISC_CHANNEL, network_io.INFERIOR_DISC_CHANNEL):
        area_ratio = TYPICAL_DISC_AREA_PIXELS / (1 + target[disc_channel].sum((1, 2)).max())
        weight[disc_channel] *= DISC_LOSS_WEIGHT * np.clip(np.sqrt(area_ratio), 1, MAX_THIN_DISC_WEIGHT)
    if crop.midline is not None:
        target[network_io.MIDLINE_CHANNEL] = crop.midline
        weight[network_io.MIDLINE_CHANNEL] = crop.channels[PatchChannel.BODY] * crop.valid_mask
    weight *= max(1, MIN_FULL_WEIGHT_SLICE_COUNT / len(crop.image)) ** 0.5
    image = network_io.build_input_channels(crop.image, crop.valid_mask, crop.lateral_offsets)
    example = {"image": image, "target": target, "weight": weight}
    return {key: np.pad(values, SEPARATOR_PADDING) for key, values in example.items()}

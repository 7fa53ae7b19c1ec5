"""Image quality checks. They run once, when the column is built; the column stores the warnings until a pin is set."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.resampling import BlockDownsampler
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.spine.candidates import Candidates

LOW_SCORE_WARNING = "The vertebrae are poorly visualized in this image. Verify every level against the scan."
THICK_SLICES_WARNING = (
    "The slices are too thick for reliable vertebral numbering. Verify every level, or label a series with thinner "
    "slices."
)
NOISE_WARNING = "The image is too noisy for reliable vertebral numbering. Verify every level, or label another series."
DISCONTINUITY_WARNING = (
    "More vertebrae are visible beyond a discontinuity in the spine, and are not labelled. "
    "Check that the slices cover the whole spine."
)
GAUSSIAN_MAD = 0.6745
"""The median absolute deviation of a standard normal distribution."""
SECOND_DIFFERENCE_GAIN = 6
"""The factor by which second differences along two axes multiply the standard deviation of white noise."""


@dataclass(frozen=True)
class ImageQualityParameters:
    min_body_count: int = 3
    """With fewer complete bodies, there are no spacings to compare."""
    max_slice_thickness_levels: float = 0.25
    """The thickest slices that resolve every disc, in level heights. 5 mm slices exceed it in the cervical spine but
    not in the thoracic spine. On the training scans, confident errors start at 0.3."""
    level_height_percentile: float = 25
    """Slice thickness is compared with the smaller levels in view, which blur first, but not with a single outlier."""
    max_relative_noise: float = 0.1
    """The limit for `estimate_relative_noise`. All training scans are below it, most by a wide margin. With added
    noise, their confident errors start at 0.11."""
    noise_roi_radius_levels: tuple[float, float, float] = (1.5, 1.0, 0.0)
    """The inferior, posterior and right half size of the noise ROI around the middle body, in level heights. It covers
    the adjacent bodies and the spinal canal."""
    noise_pixel_size_levels: float = 0.05
    """Approximately a detector's pixel size. Smaller voxels are averaged first, which reduces their noise."""
    noise_slice_thickness_mm: float = 3.0
    """Approximately a detector's slice thickness."""
    contrast_percentiles: tuple[float, float] = (2, 98)
    """The intensities of the darkest and the brightest tissue, excluding outliers."""
    min_disconnected_score: float = 0.45
    min_disconnected_count: int = 3
    """This many candidates above `min_disconnected_score` beyond the column's ends are not false positives."""


PARAMETERS = ImageQualityParameters()


def check_detection_scores(complete_bodies: Candidates, min_mean_score: float) -> Iterator[str]:
    """Yield a warning if there are few `complete_bodies`, or their mean score is below `min_mean_score`."""
    if len(complete_bodies) < PARAMETERS.min_body_count or complete_bodies.scores.mean() < min_mean_score:
        yield LOW_SCORE_WARNING


def check_slice_thickness(bodies: Candidates, superior_spacing_mm: float) -> Iterator[str]:
    """Yield a warning if the voxel spacing along the superior axis is too large to resolve every disc."""
    level_height = np.percentile(bodies.level_heights, PARAMETERS.level_height_percentile)
    if superior_spacing_mm > PARAMETERS.max_slice_thickness_levels * level_height:
        yield THICK_SLICES_WARNING


def check_noise(bodies: Candidates, frame: SagittalFrame) -> Iterator[str]:
    """Yield a warning if noise could obscure a disc or a landmark, which can happen despite high detection scores."""
    if estimate_relative_noise(bodies, frame) > PARAMETERS.max_relative_noise:
        yield NOISE_WARNING


def estimate_relative_noise(bodies: Candidates, frame: SagittalFrame) -> float:
    """Return the noise standard deviation around the middle of `bodies`, divided by the local intensity range."""
    level_height = float(np.median(bodies.level_heights))
    slice_thickness_mm = PARAMETERS.noise_slice_thickness_mm
    center = frame.frame_to_index @ bodies.centers[len(bodies) // 2]
    radius = np.array(PARAMETERS.noise_roi_radius_levels) * level_height / frame.voxel_mm
    radius += [0, 0, slice_thickness_mm / 2 / frame.voxel_mm[2]]
    pixel_size_mm = PARAMETERS.noise_pixel_size_levels * level_height
    target_block_size = np.array([pixel_size_mm, pixel_size_mm, slice_thickness_mm]) / frame.voxel_mm
    blocks = BlockDownsampler.from_bounds(
        frame.volume.voxels, np.array([center - radius, center + radius]), target_block_size
    )
    pixels = blocks.compute_means()[:, :, blocks.block_counts[2] // 2]  # interpolation would smooth the noise
    contrast = np.ptp(np.percentile(pixels, PARAMETERS.contrast_percentiles))
    # Second differences along both axes cancel straight anatomical edges.
    residuals = np.diff(np.diff(pixels, 2, axis=0), 2, axis=1) / SECOND_DIFFERENCE_GAIN
    if residuals.size == 0 or contrast == 0:
        return 0.0
    noise_std = np.median(np.abs(residuals)) / GAUSSIAN_MAD
    # A block has an integer size in voxels, so it can be smaller than the target pixel.
    blocks_per_pixel = np.prod(np.maximum(1, target_block_size / blocks.block_size)[:2])
    return float(noise_std / np.sqrt(blocks_per_pixel) / contrast)


def check_continuity(bodies: Candidates, rejected: Candidates) -> Iterator[str]:
    """Yield a warning if several high-scoring `rejected` candidates lie above or below the selected `bodies`."""
    inferior = rejected.centers[:, 0]
    is_beyond_ends = (inferior < bodies.centers[0, 0]) | (inferior > bodies.centers[-1, 0])
    disconnected_count = np.sum(is_beyond_ends & (rejected.scores > PARAMETERS.min_disconnected_score))
    if disconnected_count >= PARAMETERS.min_disconnected_count:
        yield DISCONTINUITY_WARNING

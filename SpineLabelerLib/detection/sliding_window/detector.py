"""The thesis's sliding-window detectors, `dpm`, `icf` and `cascade` (3.4). They need only NumPy, SciPy and Pillow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.detection.centerline import Centerline
from SpineLabelerLib.detection.network.network_io import apply_window, compute_intensity_window
from SpineLabelerLib.detection.sliding_window.boosted_cascade import BoostedModel
from SpineLabelerLib.detection.sliding_window.candidates import LIKELY_SCORE, WindowDetections, build_candidates
from SpineLabelerLib.detection.sliding_window.dpm import PartModel
from SpineLabelerLib.detection.sliding_window.pyramid import (
    SEARCH_PIXEL_MM,
    SEARCHED_LEVEL_HEIGHTS,
    SEARCHED_ROTATIONS,
    VERTEBRA_WINDOW,
    WINDOWS,
    DetectionWindow,
    FeaturePyramid,
    suppress_non_maxima,
)
from SpineLabelerLib.detection.symmetry import MIN_SYMMETRY_SLICES, fit_symmetry_centerline
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame, SagittalStack
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.spine.candidates import Candidates, Detections

CT_UNSUPPORTED_WARNING = "This detector was made for MR, and misses much on CT. Use the network."

# Slice selection.
SEARCH_SLICE_MM = 4.0
"""Typical of a sagittal MR stack. Thinner slices are averaged to this thickness."""
SLICE_OFFSETS_MM = (0, -4, 4, -8, 8)
"""Offsets to the right of the scan's center, in search order."""
SLAB_HALF_WIDTH_MM = 12
"""One slice beyond the outermost offset."""

# Non-maximum suppression.
PEAK_RADIUS_LEVELS = 0.45
"""Less than half a level height, so that a peak never suppresses the next body's."""
PEAK_TEMPERATURE = 1.5
"""In log odds. Higher values average more windows into a peak's pose, which smooths the pyramid's steps but blurs."""
MAX_VERTEBRA_PEAKS, MAX_LANDMARK_PEAKS = 45, 4
"""Enough for a whole spine and almost as many false positives. Each landmark occurs once in a scan."""

# Narrowing the search after a slice has shown the spine.
MIN_BODIES_TO_NARROW = 4
HEIGHT_PERCENTILES, COLUMN_PERCENTILES = (20, 80), (15, 85)
"""Percentiles over the likely bodies, which exclude one or two false positives."""
HEIGHT_FACTORS = (0.7, 1.25)
"""Multiply the lower and upper height percentiles, giving the range of level heights for the remaining slices."""
ANTERIOR_MARGIN_LEVELS, POSTERIOR_MARGIN_LEVELS = 0.7, 1.2
"""The posterior margin is larger, because the sacrum curves posteriorly."""

# Lateral positions from symmetry.
MIN_BODIES_FOR_SYMMETRY = 3
MIN_BODY_SEPARATION_LEVELS = 0.6
"""Larger than the duplicate radius within a slice, because these detections come from different slices."""
SYMMETRY_PIXEL_MM, SYMMETRY_SLICE_MM = 1.25, 2.0
"""Equal to the vertebra network's stack, so that the symmetry search has the same resolution for every detector."""
SYMMETRY_MARGIN_MM = 45
"""Margin around the body centers, which contains the mirrored region of a lumbar body."""


@dataclass(frozen=True, eq=False)
class SlidingWindowDetector:
    """A trained model for each detection window, with its score calibration."""

    features: str
    """A key of `FEATURE_EXTRACTORS`."""
    models: Mapping[DetectionWindow, PartModel | BoostedModel]
    score_calibrations: Mapping[DetectionWindow, Array] = field(default_factory=dict)
    """Slope and intercept that map each model's score to log odds: the mismatch function of thesis 3.7.6."""

    def detect(self, frame: SagittalFrame, rescale: bool = True) -> Detections:
        """Search the whole central slice, then adjacent slices near the detected positions and level heights."""
        center_mm = frame.bounds[:, 2].mean()
        slab = frame.bounds
        slab[:, 2] = center_mm - SLAB_HALF_WIDTH_MM, center_mm + SLAB_HALF_WIDTH_MM
        planar_stack = frame.resample_stack(
            SEARCH_PIXEL_MM if rescale else frame.native_pixel_mm, SEARCH_SLICE_MM, slab
        )
        slice_indices = [
            int(np.abs(planar_stack.right_mm[0] - center_mm - offset).argmin()) for offset in SLICE_OFFSETS_MM
        ]

        slice_candidates = []
        level_heights, box = SEARCHED_LEVEL_HEIGHTS, None
        # Without duplicates, in search order.
        for pass_index, slice_index in enumerate(dict.fromkeys(slice_indices)):
            pyramid = FeaturePyramid(planar_stack.pixels[:, :, slice_index], frame.is_hounsfield)
            bodies = build_candidates(
                self.find_peaks(self.search(pyramid, level_heights, box=box)), planar_stack, slice_index
            )
            slice_candidates.append(replace(bodies, slice_indices=np.full(len(bodies), pass_index)))
            likely_bodies = bodies[bodies.scores > LIKELY_SCORE]
            if box is None and len(likely_bodies) >= MIN_BODIES_TO_NARROW:
                level_heights, box = _narrow_search(likely_bodies, planar_stack)
        bodies = _center_laterally(Candidates.concatenate(slice_candidates), frame, center_mm)
        return Detections(bodies, quality_warnings=(CT_UNSUPPORTED_WARNING,) if frame.is_hounsfield else ())

    def search(
        self,
        pyramid: FeaturePyramid,
        level_heights: Array = SEARCHED_LEVEL_HEIGHTS,
        rotations: Array = SEARCHED_ROTATIONS,
        box: Array | None = None,
    ) -> WindowDetections:
        """Scan `pyramid` with every model. The other arguments are those of `FeaturePyramid.iter_grids`."""
        all_poses = {window: [np.zeros((0, 4))] for window in self.models}
        all_scores = {window: [np.zeros(0)] for window in self.models}
        for grid in pyramid.iter_grids(self.features, level_heights, rotations, box):
            for window, model in self.models.items():
                if grid.is_searchable(window):
                    rows, columns, scores = model.scan_grid(grid, window)
                    all_poses[window].append(grid.compute_poses(window, rows, columns))
                    all_scores[window].append(scores)
        detected = {}
        for window, model in self.models.items():
            poses, scores = np.concatenate(all_poses[window]), np.concatenate(all_scores[window])
            in_image = ((poses[:, :2] >= 0) & (poses[:, :2] < pyramid.shape)).all(1)
            detected[window] = model.refine(pyramid, window, poses[in_image], scores[in_image])
        return detected

    def find_peaks(self, detected: WindowDetections) -> WindowDetections:
        """Apply non-maximum suppression to `detected`. The scores are log odds if the detector is calibrated."""
        peaks = {}
        for window, (poses, scores) in detected.items():
            slope, intercept = self.score_calibrations.get(window, (1.0, 0.0))
            max_count = MAX_VERTEBRA_PEAKS if window is VERTEBRA_WINDOW else MAX_LANDMARK_PEAKS
            peaks[window] = suppress_non_maxima(
                poses, slope * scores + intercept, PEAK_RADIUS_LEVELS, max_count, PEAK_TEMPERATURE
            )
        return peaks

    def save(self, path: Path) -> None:
        """Write an `.npz` file with the keys `features`, `WINDOW-odds`, and `WINDOW.KEY` for each array of a model."""
        arrays: dict[str, Any] = {}
        for window, model in self.models.items():
            arrays |= {f"{window.name}.{key}": value for key, value in model.to_arrays().items()}
        arrays |= {f"{window.name}-odds": calibration for window, calibration in self.score_calibrations.items()}
        np.savez_compressed(path, features=self.features, **arrays)

    @classmethod
    def load(cls, name: str, model_directory: ModelDirectory) -> SlidingWindowDetector:
        """Load the detector `name`. A window without training examples, such as C2's in lumbar scans, has no model."""
        arrays = model_directory.load_arrays(f"{name}.npz")
        model_class = PartModel if name == "dpm" else BoostedModel
        calibrations = {window: arrays[f"{window.name}-odds"] for window in WINDOWS if f"{window.name}-odds" in arrays}
        models = {}
        for window in calibrations:
            prefix = f"{window.name}."
            model_arrays = {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}
            models[window] = model_class.from_arrays(model_arrays)
        return cls(str(arrays["features"]), models, calibrations)


def _narrow_search(likely_bodies: Candidates, planar_stack: SagittalStack) -> tuple[Array, Array]:
    """Return the level heights, and the (2, 2) box of rows and columns, to search around `likely_bodies`."""
    low, high = np.percentile(likely_bodies.level_heights, HEIGHT_PERCENTILES) / planar_stack.pixel_mm
    first_column, last_column = np.percentile(planar_stack.to_pixels(likely_bodies.centers)[:, 1], COLUMN_PERCENTILES)
    box = np.array(
        [
            [0, first_column - ANTERIOR_MARGIN_LEVELS * high],
            [len(planar_stack.pixels), last_column + POSTERIOR_MARGIN_LEVELS * high],
        ]
    )
    min_height, max_height = HEIGHT_FACTORS[0] * low, HEIGHT_FACTORS[1] * high
    return SEARCHED_LEVEL_HEIGHTS[(min_height < SEARCHED_LEVEL_HEIGHTS) & (max_height > SEARCHED_LEVEL_HEIGHTS)], box


def _center_laterally(bodies: Candidates, frame: SagittalFrame, center_mm: float) -> Candidates:
    """Return `bodies` with lateral positions from the symmetry of the likely ones, if the scan has enough slices."""
    likely_bodies = bodies[bodies.scores > LIKELY_SCORE]
    likely_bodies = (
        likely_bodies[np.argsort(-likely_bodies.scores, kind="stable")]
        .remove_duplicates(MIN_BODY_SEPARATION_LEVELS)
        .sort_superior_first()
    )
    if len(likely_bodies) < MIN_BODIES_FOR_SYMMETRY or frame.volume.voxels.shape[2] < MIN_SYMMETRY_SLICES:
        return bodies
    # Start from the central slice, wherever the body was detected.
    likely_bodies.centers[:, 2] = center_mm
    box = np.array(
        [likely_bodies.centers.min(0) - SYMMETRY_MARGIN_MM, likely_bodies.centers.max(0) + SYMMETRY_MARGIN_MM]
    )
    planar_stack = frame.resample_stack(SYMMETRY_PIXEL_MM, SYMMETRY_SLICE_MM, box)
    planar_stack = replace(
        planar_stack,
        pixels=apply_window(planar_stack.pixels, compute_intensity_window(planar_stack.pixels, frame.is_hounsfield)),
    )
    centerline = fit_symmetry_centerline(planar_stack, likely_bodies, initial_line=Centerline(likely_bodies.centers))
    return bodies.replace_lateral_positions(centerline.interpolate_right(bodies.centers[:, 0]))

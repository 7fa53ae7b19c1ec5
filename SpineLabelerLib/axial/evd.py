"""Enhanced vertebra detection (EVD) by Graf et al., and their earlier baseline (VD).

The five steps are: resize and smooth; apply a search mask; select candidates where bone is densest; choose the one
most similar to a stored example; and refine its box. Positions are (row, column) in the resized slice.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.distance import cdist

from SpineLabelerLib.axial.descriptors import COMPACT_BONE_WINDOW_HU, DESCRIPTOR_FUNCTIONS, PATCH_SIDE_PIXELS
from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.axial.refinement import refine_box
from SpineLabelerLib.axial.slices import AxialSlice
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.system.constants import DESCRIPTORS
from SpineLabelerLib.system.errors import InputError

SLICE_SIDE_PIXELS, SMOOTHING_SIGMA_PIXELS = 512, 1.0
"""The paper's slice size and Gaussian filter."""
SMOOTHING_RADIUS_PIXELS = 3
"""Three standard deviations, which contain almost all of the Gaussian."""
MIN_PATIENT_HU, MIN_PATIENT_COLUMN_FRACTION = -300, 0.1
"""For VD, an image column crosses the patient if this fraction of it is denser than lung. The table alone fills
less."""
NEAREST_EXAMPLE_COUNT = 9
"""The median of this many nearest examples positions the box. More reduce the variance, but are less similar."""
DESCRIPTOR_SCALE = 255
"""Descriptors are stored as uint8."""


@dataclass(frozen=True)
class EvdOptions:
    """The paper's options. λ and η default to the values that training selected."""

    descriptor: str = DESCRIPTORS[0]
    refine: bool = True
    use_learned_mask: bool = True
    """If False, the search covers the middle third of the patient, with uniform weights."""
    min_candidate_distance: float | None = None
    """λ: the minimum distance between candidates, in pixels."""
    candidate_count: int | None = None
    """η: the number of candidates whose descriptors are computed."""

    def __post_init__(self) -> None:
        if self.descriptor not in DESCRIPTORS:
            raise InputError(f"There is no descriptor {self.descriptor!r}. Choose from {', '.join(DESCRIPTORS)}.")

    def as_vd(self) -> EvdOptions:
        """Return the options of the VD baseline, which has no refinement and no learned mask."""
        return replace(self, refine=False, use_learned_mask=False)


def preprocess_slice(axial_slice: AxialSlice) -> AxialSlice:
    """Resize `axial_slice` to 512 x 512 and smooth it (step 1)."""
    axial_slice = axial_slice.pad_to_square().resize((SLICE_SIDE_PIXELS, SLICE_SIDE_PIXELS))
    return replace(
        axial_slice,
        pixels=ndimage.gaussian_filter(axial_slice.pixels, SMOOTHING_SIGMA_PIXELS, radius=SMOOTHING_RADIUS_PIXELS),
    )


def compute_descriptors(axial_slice: AxialSlice, centers: Array, box_mm: Array, descriptor: str) -> Array:
    """Return (n, d) uint8 descriptors of the (2,) `box_mm` boxes at (n, 2) `centers` in a preprocessed slice."""
    box_fractions = (np.arange(PATCH_SIDE_PIXELS) + 0.5) / PATCH_SIDE_PIXELS - 0.5
    offsets = box_fractions[:, None] * box_mm / axial_slice.spacing  # (samples, 2)
    nearest = np.rint(centers[:, None] + offsets).astype(int).clip(0, SLICE_SIDE_PIXELS - 1)
    rows, columns = nearest[..., 0], nearest[..., 1]
    patches = axial_slice.pixels[rows[:, :, None], columns[:, None]]
    return np.rint(DESCRIPTOR_SCALE * DESCRIPTOR_FUNCTIONS[descriptor](patches)).astype(np.uint8)


def sum_bone_distances(bone_pixels: Array) -> Array:
    """Return the (n,) sums of the L1 distances from each of (n, 2) `bone_pixels` to all the others (equation 4).

    The L1 distance is separable, so cumulative sums compute it in linear time.

    >>> sum_bone_distances(np.array([[0, 0], [1, 2], [4, 2]])).tolist()
    [9.0, 6.0, 9.0]
    """
    positions = np.arange(SLICE_SIDE_PIXELS)
    total = np.zeros(len(bone_pixels))
    for coordinates in bone_pixels.T:
        counts = np.bincount(coordinates, minlength=SLICE_SIDE_PIXELS)
        count_before, sum_before = counts.cumsum(), (counts * positions).cumsum()
        count_after, sum_after = count_before[-1] - count_before, sum_before[-1] - sum_before
        distance_sums = (positions * count_before - sum_before) + (sum_after - positions * count_after)
        total += distance_sums[coordinates]
    return total


@dataclass(frozen=True, eq=False)
class EvdModel:
    """A trained EVD detector.

    Candidates lie on bone, but a box's center lies in the spinal canal. Unlike in the paper, the examples are
    therefore taken at the candidates of the training slices, and the nearest examples also give the offset to the
    box.
    """

    search_weights: Array
    """(512, 512) weights of equation 5 inside the convex search mask, and zero outside it."""
    box_mm: Array
    """(2,) depth and width of the box: twice those of the mean body."""
    tuned_parameters: Array
    """(2,) λ and η."""
    annotations: Array
    """(examples, 3) row and column offsets to the box's center, and the body's depth, in millimeters."""
    examples: dict[str, Array] = field(default_factory=dict)
    """The (examples, d) uint8 values of each descriptor."""

    @classmethod
    def load(cls, model_directory: ModelDirectory) -> EvdModel:
        model_directory.read_method_settings("evd")  # raises a specific error if the method is absent
        arrays = model_directory.load_arrays("evd.npz")
        return cls(
            search_weights=arrays["weights"],
            box_mm=arrays["box_mm"],
            tuned_parameters=arrays["tuned"],
            annotations=arrays["annotations"],
            examples={name: arrays[name] for name in DESCRIPTORS},
        )

    def save(self, path: Path) -> None:
        """Write the model to the `.npz` file `path`, with the examples under their descriptors' names."""
        arrays: dict[str, Any] = {
            **self.examples,
            "weights": self.search_weights,
            "box_mm": self.box_mm,
            "tuned": self.tuned_parameters,
            "annotations": self.annotations,
        }
        np.savez_compressed(path, **arrays)

    def detect(self, axial_slice: AxialSlice, options: EvdOptions) -> AxialFinding | None:
        """Return the vertebra, without a spinal region. Return None only if the search mask contains no bone."""
        return self.detect_preprocessed(preprocess_slice(axial_slice), options)

    def detect_preprocessed(self, axial_slice: AxialSlice, options: EvdOptions) -> AxialFinding | None:
        """Run steps 2 to 5 on the result of `preprocess_slice`."""
        centers = self.find_candidates(axial_slice.pixels, options)
        if len(centers) == 0:
            return None
        descriptors = compute_descriptors(axial_slice, centers, self.box_mm, options.descriptor)
        distances = cdist(descriptors, self.examples[options.descriptor], "cityblock")
        best = distances.min(1).argmin()
        nearest_examples = np.argsort(distances[best])[:NEAREST_EXAMPLE_COUNT]
        median_annotation = np.median(self.annotations[nearest_examples], 0)
        to_box_mm, body_depth_mm = median_annotation[:2], median_annotation[2]
        box = centers[best] + (to_box_mm + np.array([[-0.5], [0.5]]) * self.box_mm) / axial_slice.spacing
        if options.refine:
            box = refine_box(axial_slice.pixels, box)
        # The box's center is on the body's posterior wall.
        body = box.mean(0) - [body_depth_mm / 2 / axial_slice.spacing[0], 0]
        (top, left), (bottom, right) = box
        corners = ((top, left), (top, right), (bottom, right), (bottom, left))
        return AxialFinding(axial_slice.to_ras(body), tuple(map(axial_slice.to_ras, corners)))

    def find_candidates(self, pixels: Array, options: EvdOptions) -> Array:
        """Return the (n, 2) bone pixels closest to all other bone and at least λ apart, best first (steps 2 and 3)."""
        weights = self.search_weights if options.use_learned_mask else _build_middle_third_mask(pixels)
        bone_pixels = np.argwhere(
            (weights > 0) & (pixels >= COMPACT_BONE_WINDOW_HU[0]) & (pixels <= COMPACT_BONE_WINDOW_HU[1])
        )
        # The smallest distance is best, so it is divided by the prior weight of the position.
        weighted_distances = sum_bone_distances(bone_pixels) / weights[bone_pixels[:, 0], bone_pixels[:, 1]]
        rows, columns = bone_pixels[np.argsort(weighted_distances, kind="stable")].T.astype(np.float32)
        radius = options.min_candidate_distance or self.tuned_parameters[0]
        max_count = options.candidate_count or self.tuned_parameters[1]
        selected: list[tuple[float, float]] = []
        while len(rows) and len(selected) < max_count:
            selected.append((rows[0], columns[0]))
            is_distant = (rows - rows[0]) ** 2 + (columns - columns[0]) ** 2 >= radius**2
            rows, columns = rows[is_distant], columns[is_distant]
        return np.reshape(selected, (-1, 2))


def _build_middle_third_mask(pixels: Array) -> Array:
    """Return VD's search mask: 1 in the middle third of the patient's width, and 0 elsewhere."""
    weights = np.zeros(pixels.shape)
    columns = np.flatnonzero(np.mean(pixels > MIN_PATIENT_HU, 0) > MIN_PATIENT_COLUMN_FRACTION)
    if columns.size:
        first, last = columns[0], columns[-1]
        third = (last - first) // 3
        weights[:, first + third : last - third + 1] = 1
    return weights

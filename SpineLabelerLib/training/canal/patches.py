"""Extract a training patch around each lumbar disc, with the masks and grades that its case provides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.sac_widths import compute_mean_width, measure_sac_widths
from SpineLabelerLib.datasets.body_masks import interpolate_mask, read_disc_mask
from SpineLabelerLib.datasets.canal_masks import CANAL_LABEL_VALUE, extract_canal_mask
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.disc_grades import BULGE_KEY, HERNIATION_KEY, PFIRRMANN_KEY, GradeTable
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import BodyCrop, CropGrid, extract_crop
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, LEVELS
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL, build_ground_truth

PATCH_GRID = CropGrid(side_pixels=112, pixel_size=1 / 40, slice_step=io.SLICE_STEP, half_width=0.4)
"""Larger and finer than a disc crop, which leaves a margin for augmentation and limits the blur of resampling."""
PATCH_CENTER = (PATCH_GRID.side_pixels - 1) / 2
CROP_OFFSETS = np.stack(np.meshgrid(io.ROW_OFFSETS, io.COLUMN_OFFSETS, indexing="ij"), -1)
"""(rows, columns, 2) the inferior and posterior offset of each pixel of a disc crop, in level heights."""
INTENSITY, IN_SCAN, SAC, DISC, IS_LABELED = range(5)
PLANE_COUNT = 5
"""The planes of a patch. `IS_LABELED` is 1 where the two masks are valid."""
PLANE_SCALE = 200
"""Planes are stored as 8-bit integers, multiplied by this."""
FIRST_LEVEL = LEVEL_INDEX["T10"]
"""The most superior body whose lower disc is used."""
MIN_IN_SCAN_FRACTION = 0.4

PRIMARY_SCORES = {
    PFIRRMANN_KEY: io.PFIRRMANN,
    HERNIATION_KEY: io.HERNIATION,
    BULGE_KEY: io.BULGE,
    "disc_narrowing": io.NARROWING,
}
"""The score that each grade of the first grade file trains. That file defines the scale of the results."""
AUXILIARY_SCORES = {PFIRRMANN_KEY: io.AUXILIARY_PFIRRMANN, BULGE_KEY: io.AUXILIARY_BULGE, "stenosis": io.STENOSIS}
"""The same for the other grade files, whose raters may use another scale."""

MIDLINE_SIZE_FRACTIONS = (0.75, 0.9)
"""In a stack, the midline target rises from 0 to 1 between these fractions of the sac's size in its best slice."""
OFF_MIDLINE_BODY_WIDTH, MIDLINE_BODY_WIDTH = 0.24, 0.31
"""In a single slice, the target is 0 if the sac is narrower than the first behind a body, 1 if it is wider than the
second behind both, and otherwise unknown. The width at the disc is ignored, so a stenosis is not off the midline."""


@dataclass(frozen=True, eq=False)
class DiscPatch:
    """One slice around one disc. Pseudo-labeling updates both arrays in place."""

    case: Case
    planes: Array
    """(side, side, `PLANE_COUNT`) uint8."""
    scores: Array
    """(`SCORE_COUNT`,) the targets, with NaN where there is no label."""
    has_ground_truth_masks: bool

    def sample_planes(self, offsets: Array = CROP_OFFSETS) -> Array:
        """Return the (rows, columns, `PLANE_COUNT`) planes at (rows, columns, 2) `offsets` in level heights."""
        return _sample_planes(self.planes, offsets)


def iter_disc_patches(case: Case, grade_tables: Sequence[GradeTable]) -> Iterator[DiscPatch]:
    """Yield the patches of `case`: of every slice if it has a canal mask, and otherwise of the central one.

    An MR scan is used only if its sequence is declared. A CT is an example of an image that is not T2.
    """
    if case.scan is None or (case.sequence is None and case.modality != "CT") or len(case.names) < 2:
        return
    frame = SagittalFrame.from_volume(read_scan(case.scan))
    labels = build_ground_truth(case, frame)
    masks = _read_masks(case)
    centers, levels = labels.bodies, [*labels.levels]
    if masks and levels[0] != UNKNOWN_LEVEL:  # The mask continues above the labeled bodies.
        centers, levels = np.vstack([2 * centers[0] - centers[1], centers]), [levels[0] - 1, *levels]
    for pose, (upper_level, lower_level) in zip(io.estimate_disc_poses(centers), pairwise(levels), strict=True):
        if upper_level < FIRST_LEVEL:
            continue
        crop = extract_crop(frame, pose, PATCH_GRID)
        if crop.in_scan.mean() < MIN_IN_SCAN_FRACTION:
            continue
        scores = _build_score_targets(case, f"{LEVELS[upper_level]}-{LEVELS[lower_level]}", grade_tables)
        slice_indices = range(len(crop.pixels)) if masks else [int(np.abs(crop.lateral_offsets).argmin())]
        planes = [_build_planes(crop, slice_index, masks) for slice_index in slice_indices]
        midline_targets = compute_midline_targets(planes) if masks else [np.nan]
        for slice_planes, midline_target in zip(planes, midline_targets, strict=True):
            slice_scores = scores.copy()
            slice_scores[io.MIDLINE] = midline_target
            if midline_target < 0.5:  # The grades describe the midsagittal slice.
                slice_scores[io.PFIRRMANN :] = np.nan
            yield DiscPatch(case, slice_planes, slice_scores, bool(masks))


def compute_midline_targets(planes_by_slice: Sequence[Array]) -> Array:
    """Return for each slice of one disc whether it shows the sac at its full size, from 0 to 1, or NaN if unknown."""
    sacs = [_sample_planes(planes, CROP_OFFSETS)[..., SAC] for planes in planes_by_slice]
    mean_widths = np.array([compute_mean_width(sac) for sac in sacs])
    sac_widths = [measure_sac_widths(sac) for sac in sacs]
    body_widths = np.array([min(widths.body_widths) if widths else 0 for widths in sac_widths])
    if len(sacs) == 1 or body_widths.max() < OFF_MIDLINE_BODY_WIDTH:
        # Where the sac ends behind the lower body, its mean width still shows that the slice may be midsagittal.
        is_off_midline = np.maximum(body_widths, mean_widths) < OFF_MIDLINE_BODY_WIDTH
        return np.select([is_off_midline, body_widths > MIDLINE_BODY_WIDTH], [0, 1], np.nan)
    diameters = np.array([widths.diameter if widths else 0 for widths in sac_widths])
    size_fractions = np.minimum(mean_widths / mean_widths.max(), diameters / max(diameters.max(), io.PIXEL_SIZE))
    return np.interp(size_fractions, MIDLINE_SIZE_FRACTIONS, (0, 1))


def _sample_planes(planes: Array, offsets: Array) -> Array:
    indices = offsets / PATCH_GRID.pixel_size + PATCH_CENTER
    return interpolate_bilinear(planes.astype(np.float32), indices[..., 0], indices[..., 1]) / np.float32(PLANE_SCALE)


def _read_masks(case: Case) -> dict[int, Volume]:
    """Return the binary masks of `case` by plane. Only the masks of T2 scans are used."""
    label_map = read_disc_mask(case) if case.sequence == "T2" else None
    if label_map is None:
        return {}
    is_disc = (label_map.voxels > 0) & (label_map.voxels != CANAL_LABEL_VALUE)
    return {SAC: extract_canal_mask(label_map), DISC: Volume(is_disc.astype(np.uint8), label_map.ijk_to_ras)}


def _build_planes(crop: BodyCrop, slice_index: int, masks: dict[int, Volume]) -> Array:
    planes = np.zeros((*crop.in_scan.shape, PLANE_COUNT), np.float32)
    planes[..., INTENSITY] = io.normalize_intensities(crop.pixels[slice_index], crop.in_scan)
    planes[..., IN_SCAN] = crop.in_scan
    if masks:
        points = crop.to_ras(np.insert(np.moveaxis(np.indices(crop.in_scan.shape), 0, -1), 0, slice_index, -1))
        for plane, mask in masks.items():
            planes[..., plane] = interpolate_mask(mask, points) * crop.in_scan
        planes[..., IS_LABELED] = crop.in_scan
    return np.rint(planes * PLANE_SCALE).astype(np.uint8)


def _build_score_targets(case: Case, disc_level: str, grade_tables: Sequence[GradeTable]) -> Array:
    scores = np.full(io.SCORE_COUNT, np.nan, np.float32)
    scores[io.T2] = case.sequence == "T2"
    for table_index, table in enumerate(grade_tables if case.sequence == "T2" else ()):
        grades = table.get(case.subject, {}).get(disc_level, {})
        for key, score_index in (AUXILIARY_SCORES if table_index else PRIMARY_SCORES).items():
            if key in grades:
                scores[score_index] = grades[key] - io.MIDDLE_PFIRRMANN_GRADE * (key == PFIRRMANN_KEY)
    return scores

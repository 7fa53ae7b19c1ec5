"""Simulate surgery, fractures, infection and burned-in annotations on a labeled scan. Lengths are in level heights.

The affected level and the severity are seeded by the subject, so a case always gives the same copy. The labels move
with the bodies. Each simulation has the signature of a perturbation, and ignores the magnitude.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.perturbations import Perturbation, PerturbedCase
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors, sigmoid
from SpineLabelerLib.geometry.resampling import interpolate_bilinear
from SpineLabelerLib.geometry.volume import Volume

MIN_BODY_COUNT = 4
BODY_HALF_HEIGHT, DISC_HALF_HEIGHT = 0.37, 0.15
BODY_HALF_DEPTH, BODY_HALF_WIDTH = 0.52, 0.7
EROSION_HALF_HEIGHT, EROSION_HALF_DEPTH = 0.33, 0.65

# The range of the fraction of its height that each structure retains.
FUSED_DISC_HEIGHT_RANGE = (0.5, 1.0)
BLOCK_DISC_HEIGHT_RANGE = (0.0, 0.25)
COLLAPSED_BODY_HEIGHT_RANGE = (0.12, 0.4)
EROSION_HEIGHT_RANGE = (0.4, 0.8)

METAL_HU, PUS_HU = 2500.0, 35.0
PUS_PERCENTILE_RANGE = (10, 99)
"""On MR, a percentile of the replaced intensities: pus is dark on T1 and bright on T2."""
MAX_ANNOTATION_COUNT = 5


@dataclass(frozen=True, eq=False)
class LesionSite:
    """A position on the spine of a standardized volume, with the local direction and scale of the spine."""

    volume: Volume
    center_mm: Array
    """(3,) along the voxel array's rows, columns and slices."""
    inferior_direction: Array
    """(2,) unit vector along the spine, in the plane of the rows and columns."""
    level_height_mm: float

    @classmethod
    def from_points(cls, volume: Volume, upper_ras: Array, lower_ras: Array, level_count: int) -> "LesionSite":
        """Return the site midway between two points that are `level_count` levels apart."""
        upper, lower = _to_array_mm(volume, np.array([upper_ras, lower_ras]))
        level_height_mm = float(np.linalg.norm(lower - upper)) / level_count
        return cls(volume, (upper + lower) / 2, normalize_vectors((lower - upper)[:2]), level_height_mm)

    def compute_offsets(self) -> tuple[Array, Array, Array]:
        """Return each voxel's inferior, posterior and lateral offset. They broadcast to the volume's shape."""
        indices = np.ogrid[tuple(map(slice, self.volume.voxels.shape))]
        rows, columns, slices = (
            ((index * spacing - center) / self.level_height_mm).astype(np.float32)
            for index, spacing, center in zip(indices, self.volume.spacing[::-1], self.center_mm, strict=True)
        )
        cos, sin = self.inferior_direction.tolist()
        return rows * cos + columns * sin, columns * cos - rows * sin, slices


def _to_array_mm(volume: Volume, ras: Array) -> Array:
    """Convert (..., 3) RAS points to mm along the axes of the voxel array."""
    return (volume.to_ijk(ras) * volume.spacing)[..., ::-1]


def _compress_slab(site: LesionSite, case: Case, half_height: float, height_fraction: float) -> tuple[LesionSite, Case]:
    """Compress a slab across the spine to `height_fraction` of its height. The anatomy on both sides closes the gap."""
    volume, height_loss = site.volume, half_height * (1 - height_fraction)
    new_half_height = half_height * max(height_fraction, 1e-3)
    voxels_per_level = site.inferior_direction * site.level_height_mm / volume.spacing[:0:-1]
    voxel_offsets = site.compute_offsets()[0][..., 0]
    shift = np.interp(voxel_offsets, [-new_half_height, new_half_height], [-height_loss, height_loss])
    rows, columns = np.indices(shift.shape) + shift * voxels_per_level[:, None, None]
    voxels = interpolate_bilinear(np.ascontiguousarray(volume.voxels, np.float32), rows, columns)

    offsets = (_to_array_mm(volume, case.ras) - site.center_mm)[:, :2] @ site.inferior_direction / site.level_height_mm
    label_shifts = np.interp(offsets, [-half_height, half_height], [height_loss, -height_loss])
    displacements_ijk = label_shifts[:, None] * [0, voxels_per_level[1], voxels_per_level[0]]
    new_case = replace(case, ras=volume.to_ras(volume.to_ijk(case.ras) + displacements_ijk), mask=None)
    return replace(site, volume=replace(volume, voxels=voxels)), new_case


def _select_body(volume: Volume, case: Case) -> tuple[Volume, int, np.random.Generator] | None:
    """Return the standardized volume, the index of a random body, and the subject's random number generator.

    The body has a labeled neighbor on each side, and none of the three is C1 or S1. None if there is no such body.
    """
    indices = [
        index for index in range(1, len(case.names) - 1) if not {"C1", "S1"} & set(case.names[index - 1 : index + 2])
    ]
    if len(case.names) < MIN_BODY_COUNT or not indices:
        return None
    rng = np.random.default_rng(case.short_seed)
    return volume.standardize_axes(), int(rng.choice(indices)), rng


def _make_slab_mask(site: LesionSite, half_height: float, half_depth: float, posterior_offset: float = 0.0) -> Array:
    """Return the soft mask, from 0 to 1, of an elliptical slab at `site`."""
    inferior, posterior, lateral = site.compute_offsets()
    radius = np.hypot((posterior - posterior_offset) / half_depth, lateral / BODY_HALF_WIDTH)
    return sigmoid(40 * (half_height - np.abs(inferior))) * sigmoid(12 * (1 - radius))


def _fuse_bodies(volume: Volume, case: Case, height_range: tuple[float, float], has_implant: bool) -> PerturbedCase:
    """Compress a disc to a fraction of its height drawn from `height_range`, and fill it with marrow."""
    if not (selection := _select_body(volume, case)):
        return None
    volume, body_index, rng = selection
    upper_index = body_index - int(rng.integers(2))
    height_fraction = rng.uniform(*height_range)
    site = LesionSite.from_points(volume, case.ras[upper_index], case.ras[upper_index + 1], level_count=1)
    site, case = _compress_slab(site, case, DISC_HALF_HEIGHT, height_fraction)
    voxels = site.volume.voxels
    inferior, posterior, lateral = site.compute_offsets()
    body_center_distance = np.abs(np.abs(inferior) - DISC_HALF_HEIGHT * height_fraction - BODY_HALF_HEIGHT)
    is_marrow = (body_center_distance < 0.2) & (np.hypot(posterior, lateral) < 0.3)
    if not is_marrow.any():
        return None
    marrow = voxels[is_marrow]
    texture = rng.choice(marrow, voxels.shape[:2])[..., None]
    disc = _make_slab_mask(site, DISC_HALF_HEIGHT * height_fraction + 0.12, BODY_HALF_DEPTH)
    voxels += disc * ((texture + np.median(marrow)) / 2 - voxels)
    if has_implant:
        cage = _make_slab_mask(site, 0.1, 0.28)
        anterior_plate = _make_slab_mask(site, 0.7, 0.07, posterior_offset=-BODY_HALF_DEPTH - 0.04)
        metal_intensity = METAL_HU if volume.is_hounsfield else float(voxels.min())
        voxels += np.maximum(cage, anterior_plate) * (metal_intensity - voxels)
    return site.volume, case


def simulate_fusion(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Replace a disc with bone. The disc retains most of its height."""
    return _fuse_bodies(volume, case, FUSED_DISC_HEIGHT_RANGE, has_implant=False)


def simulate_instrumented_fusion(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Fuse two bodies with a cage and a plate, which are bright on CT and a signal void on MR."""
    return _fuse_bodies(volume, case, FUSED_DISC_HEIGHT_RANGE, has_implant=True)


def simulate_block_vertebra(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Join two bodies into a congenital block vertebra, with almost no disc height between them."""
    return _fuse_bodies(volume, case, BLOCK_DISC_HEIGHT_RANGE, has_implant=False)


def simulate_collapse(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Compress one body to a vertebra plana."""
    if not (selection := _select_body(volume, case)):
        return None
    volume, body_index, rng = selection
    site = LesionSite.from_points(volume, case.ras[body_index - 1], case.ras[body_index + 1], level_count=2)
    site = replace(site, center_mm=_to_array_mm(volume, case.ras[body_index]))
    site, case = _compress_slab(site, case, BODY_HALF_HEIGHT, rng.uniform(*COLLAPSED_BODY_HEIGHT_RANGE))
    return site.volume, case


def simulate_erosion(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Simulate spondylodiscitis: a disc and the adjacent part of both bodies lose height and are replaced by pus."""
    if not (selection := _select_body(volume, case)):
        return None
    volume, body_index, rng = selection
    site = LesionSite.from_points(volume, case.ras[body_index - 1], case.ras[body_index], level_count=1)
    site, case = _compress_slab(site, case, EROSION_HALF_HEIGHT, rng.uniform(*EROSION_HEIGHT_RANGE))
    voxels, lesion = site.volume.voxels, _make_slab_mask(site, EROSION_HALF_HEIGHT, EROSION_HALF_DEPTH)
    if lesion.max() < 0.5:
        return None
    pus = PUS_HU if volume.is_hounsfield else np.percentile(voxels[lesion >= 0.5], rng.uniform(*PUS_PERCENTILE_RANGE))
    voxels += lesion * (pus - voxels)
    return site.volume, case


def simulate_annotations(volume: Volume, case: Case, _magnitude: float = 0) -> PerturbedCase:
    """Burn white boxes, lines or text into a single slice, as in a teaching file. Volumes are not supported."""
    if min(volume.voxels.shape) > 1 or not (selection := _select_body(volume, case)):
        return None
    volume, body_index, rng = selection
    overlay = Image.new("1", volume.voxels.shape[1::-1])
    draw, annotation_type = ImageDraw.Draw(overlay), ("box", "line", "text")[rng.integers(3)]
    points = volume.to_ijk(case.ras)[max(0, body_index - 2) :, 1:][: MAX_ANNOTATION_COUNT + 1]
    for upper, lower in pairwise(points):
        spacing_pixels, disc_center = float(np.linalg.norm(lower - upper)), (upper + lower) / 2
        if annotation_type == "box":
            half_size = spacing_pixels * np.array([0.7, rng.uniform(0.25, 0.5)])
            draw.rectangle([*(disc_center - half_size), *(disc_center + half_size)], outline=1)
        elif annotation_type == "line":
            start, end = upper - [1.5 * spacing_pixels, 0], upper + [0.5 * spacing_pixels, 0]
            draw.line([*start, *end], 1, max(1, round(spacing_pixels / 14)))
        else:
            draw.text(tuple(upper), "Ab", 1, font_size=max(6, 0.6 * spacing_pixels), anchor="mm")
    return replace(volume, voxels=np.where(np.asarray(overlay)[..., None], volume.voxels.max(), volume.voxels)), case


SIMULATED_PATHOLOGIES: dict[str, Perturbation] = {
    "fused": simulate_fusion,
    "cage and plate": simulate_instrumented_fusion,
    "block": simulate_block_vertebra,
    "collapsed": simulate_collapse,
    "drawn on": simulate_annotations,
}
"""Keyed by the name of the report's row."""
HELD_OUT_PATHOLOGIES: dict[str, Perturbation] = {"eroded": simulate_erosion}
"""Training generates nothing similar and no threshold is tuned on these, so they estimate generalization."""

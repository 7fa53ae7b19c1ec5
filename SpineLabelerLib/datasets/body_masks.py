"""Ground-truth masks of single bodies and discs. The arch is removed from masks of whole vertebrae."""

import glob
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from SpineLabelerLib.datasets.cases import Case, find_cases
from SpineLabelerLib.datasets.labels import MaskKind
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses
from SpineLabelerLib.spine.anatomy import VERSE_CODES

DISC_MASK_SUFFIX = "_discs.nii.gz"
"""In a disc mask, a disc has the label value of the vertebra superior to it."""
SUPPLEMENT_DIRECTORY_NAME = "more"
"""A sibling of the split directories with additional masks, as `more/<split>/<source>/<case>_discs.nii.gz`."""

# Arch removal. Lengths are in level heights.
GRID_SPACING, GRID_RADIUS_CELLS = 1 / 30, 39
"""The grid aligned with the vertebra. It extends 1.3 level heights in each direction, beyond any body."""
MIN_THICKNESS_FRACTION = 0.5
"""The body's footprint is where the bone's thickness is at least this fraction of its thickness at the center."""
OPENING_RADIUS_FRACTION = 0.68
"""Of the radius of the footprint's largest inscribed circle. A circle of this size does not fit in a pedicle."""
RIM_MARGIN, POSTERIOR_RIM_MARGIN = 0.14, 0.05
"""How far the endplate rims extend beyond the footprint. A larger posterior margin would include the pedicles."""
DENS_BASE_OFFSET, C2_HALF_WIDTH = 0.55, 0.6
"""The body of C2 ends this far superior to its center, at the dens, and this far lateral, at the lateral masses."""


@dataclass(frozen=True, eq=False)
class GroundTruthBody:
    """The binary masks of one vertebra, each on a bounding box of the mask file's grid."""

    name: str
    pose: CropPose
    """At the labeled center, in the sagittal frame of the case's scan."""
    body: Volume
    vertebra: Volume | None
    """The body with its arch; None if the mask file contains only bodies."""


def has_whole_vertebra_mask(case: Case) -> bool:
    """Return whether `case` has a mask of whole vertebrae, on CT or without a scan."""
    return case.mask is not None and case.mask_kind != MaskKind.BODY and case.modality != "MR"


def has_body_masks(case: Case) -> bool:
    """Return whether `case` has a mask and at least two bodies, all of them named."""
    return case.mask is not None and len(case.names) > 1 and all(case.names)


def read_ground_truth_bodies(case: Case, frame: SagittalFrame) -> list[GroundTruthBody]:
    """Read the body masks of `case`, from superior to inferior.

    C1 and S1 are omitted: C1 has no body, and the mask of the sacrum covers more than S1.
    """
    assert case.mask
    label_map = read_scan(case.mask)
    bodies = []
    for level, pose in zip(case.names, estimate_crop_poses(frame.from_ras(case.ras)), strict=True):
        if (
            level is None
            or level in ("C1", "S1")
            or (mask := extract_label_mask(label_map, VERSE_CODES[level])) is None
        ):
            continue
        if case.mask_kind == "body":
            bodies.append(GroundTruthBody(level, pose, mask, None))
        elif min(label_map.voxels.shape) > 1:  # A single slice does not show where the arch begins.
            bodies.append(GroundTruthBody(level, pose, _remove_arch(mask, frame, pose, level), mask))
    return bodies


def read_disc_mask(case: Case) -> Volume | None:
    """Read the disc mask of `case` from its scan's directory or the supplement directory; None if there is none."""
    if case.scan is None:
        return None
    file_name, directory = case.name + DISC_MASK_SUFFIX, case.scan.resolve().parent
    directories = [directory, *(_get_supplement_directory(split) / directory.name for split in directory.parents[:2])]
    paths = (candidate / file_name for candidate in directories)
    return next((read_scan(path) for path in paths if path.is_file()), None)


def find_supplementary_mask(case: Case) -> Path | None:
    """Return the body mask that any source of the supplement directory has for `case`; None if there is none."""
    splits = case.scan.resolve().parents[1:3] if case.scan else ()
    pattern = f"*/{glob.escape(case.name)}_mask.nii.gz"
    return next((path for split in splits for path in sorted(_get_supplement_directory(split).glob(pattern))), None)


def find_supplementary_cases(split_directory: Path, require_mask: bool = True) -> list[Case]:
    """Return the supplementary cases of a split. Their levels are not suitable for scoring."""
    directory = _get_supplement_directory(split_directory.resolve())
    cases = find_cases(directory, skip_unpaired_masks=True) if directory.is_dir() else []
    return [case for case in cases if case.mask or not require_mask]


def _get_supplement_directory(split_directory: Path) -> Path:
    return split_directory.parent / SUPPLEMENT_DIRECTORY_NAME / split_directory.name


def extract_label_mask(label_map: Volume, label_value: int) -> Volume | None:
    """Return the binary mask of `label_value`, cropped to its bounding box plus one voxel; None if it is absent."""
    mask = (label_map.voxels == label_value).astype(np.uint8)
    boxes = ndimage.find_objects(mask)
    if not boxes:
        return None
    box = tuple(slice(max(0, extent.start - 1), extent.stop + 1) for extent in boxes[0])
    ijk_to_ras = label_map.ijk_to_ras.copy()
    ijk_to_ras[:3, 3] = label_map.to_ras([extent.start for extent in box[::-1]])
    return Volume(mask[box], ijk_to_ras)


def compute_voxel_centers(mask: Volume) -> Array:
    """Return the (n, 3) RAS positions of the nonzero voxels of `mask`, in the order of `np.argwhere`."""
    return mask.to_ras(np.argwhere(mask.voxels)[:, ::-1])


def interpolate_mask(mask: Volume, points_ras: Array) -> Array:
    """Interpolate the binary `mask` linearly at the (..., 3) `points_ras`. Values range from 0 to 1."""
    indices = np.moveaxis(mask.to_ijk(points_ras)[..., ::-1], -1, 0)
    return ndimage.map_coordinates(mask.voxels, indices, np.float32, order=1, mode="nearest")


def _remove_arch(vertebra: Volume, frame: SagittalFrame, pose: CropPose, level: str) -> Volume:
    """Return the body of the binary mask `vertebra`, on the same grid.

    Projected along its axis, the body is thick and round, while pedicles and processes are thin or narrow.
    """
    center = frame.to_ras(pose.center)
    inferior = normalize_vectors(
        frame.to_ras(pose.center + [np.cos(pose.sagittal_angle), np.sin(pose.sagittal_angle), 0]) - center
    )
    coordinates = np.arange(-GRID_RADIUS_CELLS, GRID_RADIUS_CELLS + 1) * GRID_SPACING
    aligned_grid = np.stack(np.meshgrid(coordinates, coordinates, coordinates, indexing="ij"), -1)
    for _ in range(2):  # The second iteration uses the body's axis, which may differ from the column's.
        posterior = normalize_vectors(np.cross(inferior, [1, 0, 0]))
        axes = np.array([inferior, posterior, np.cross(inferior, posterior)])
        bone = interpolate_mask(vertebra, center + aligned_grid @ axes * pose.level_height)
        if level == "C2":
            bone *= (coordinates[:, None, None] > -DENS_BASE_OFFSET) & (np.abs(coordinates) < C2_HALF_WIDTH)
        footprint = _compute_footprint(bone.sum(0))
        inferior = normalize_vectors(np.array([1, *-_fit_midplane_slopes(bone, footprint, coordinates)]) @ axes)

    footprint_distance = ndimage.distance_transform_edt(~footprint) * GRID_SPACING
    margin_transition = np.percentile(coordinates[np.nonzero(footprint)[0]], [60, 90])
    margins = np.interp(coordinates, margin_transition, [RIM_MARGIN, POSTERIOR_RIM_MARGIN])
    body_section = footprint_distance <= margins[:, None]
    indices = np.argwhere(vertebra.voxels)
    aligned_points = (compute_voxel_centers(vertebra) - center) @ axes.T / pose.level_height
    is_body = ndimage.map_coordinates(body_section, aligned_points[:, 1:].T / GRID_SPACING + GRID_RADIUS_CELLS, order=0)
    if level == "C2":
        is_body &= (aligned_points[:, 0] > -DENS_BASE_OFFSET) & (np.abs(aligned_points[:, 2]) < C2_HALF_WIDTH)
    voxels = np.zeros_like(vertebra.voxels)
    voxels[tuple(indices[is_body].T)] = 1
    return Volume(voxels, vertebra.ijk_to_ras)


def _compute_footprint(thickness: Array) -> Array:
    """Return the (posterior, right) mask of the body, from the bone's `thickness` in cells along the body's axis."""
    central = np.s_[GRID_RADIUS_CELLS - 5 : GRID_RADIUS_CELLS + 6, GRID_RADIUS_CELLS - 5 : GRID_RADIUS_CELLS + 6]
    min_thickness = MIN_THICKNESS_FRACTION * np.median(thickness[central])
    is_thick = ndimage.binary_fill_holes(thickness > min_thickness, np.ones((3, 3)))
    is_thick &= thickness > 0.5  # The spinal canal is a hole that must not be filled.
    edge_distance = ndimage.distance_transform_edt(is_thick)
    radius = OPENING_RADIUS_FRACTION * edge_distance[central].max()
    components, _ = ndimage.label(edge_distance >= radius)
    core = components == components[central].flat[edge_distance[central].argmax()]
    return ndimage.distance_transform_edt(~core) <= radius


def _fit_midplane_slopes(bone: Array, footprint: Array, coordinates: Array) -> Array:
    """Return the (2,) inferior slopes, posteriorly and to the right, of the plane midway between the endplates."""
    interior = ndimage.binary_erosion(footprint, iterations=2)
    profiles = bone[:, interior]
    midpoints = coordinates @ profiles / np.maximum(profiles.sum(0), 1e-6)
    design_matrix = np.column_stack([coordinates[np.argwhere(interior)], np.ones(len(midpoints))])
    return np.linalg.lstsq(design_matrix, midpoints)[0][:2]

"""Labeled 2-D sagittal sections of a scan, from which the training crops are sampled."""

from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from SpineLabelerLib.detection.network.network_io import compute_rib_channel
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.training.augmentation.distributions import Range, sample_sine
from SpineLabelerLib.training.ground_truth import GroundTruth

SECTION_PIXEL_MM, SLICE_SPACING_MM = 1.0, 2.0
"""At 1 mm, pixel coordinates equal the labels' millimeters, and the resolution exceeds that of both networks."""


class SectionType(Enum):
    MIDLINE = auto()
    """Follows the spine."""
    OBLIQUE = auto()
    """Passes in and out of the spine, like a planar slice of a scoliotic one."""
    LATERAL = auto()
    """Misses the spine."""


@dataclass(frozen=True, eq=False)
class SagittalSection:
    image: Array
    """(rows, columns) in the scan's own intensities."""
    ribs: Array | None
    """(rows, columns): the maximum intensity projection beside the spine, if the scan is a CT that is wide enough."""
    ground_truth: GroundTruth
    """Inferior and posterior are pixel coordinates, and right is the distance from the section."""
    hounsfield: bool
    section_type: SectionType
    is_from_volume: bool


@dataclass(frozen=True)
class SectionPathSampler:
    """Samples the paths of a volume's sections. A path is (rows,): the right coordinate at each row, in millimeters."""

    width_per_path_mm: float = 6
    path_count: tuple[int, int] = (3, 12)
    """The limits of the number of midline paths, which grows with the scan's width. There are as many oblique ones."""
    midline_offset_std_mm: float = 2.5
    """Simulates the error of the predicted centerline."""
    midline_amplitude_mm: Range = (0, 2.5)
    oblique_offset_mm: Range = (-13, 13)
    """Within the width of a lumbar body."""
    oblique_amplitude_mm: Range = (0, 16)
    mm_per_radian: Range = (35, 110)
    """One period spans from the cervical spine to the entire spine."""
    lateral_offset_mm: Range = (20, 170)
    """From the pedicles to the arms, spaced geometrically, because the anatomy nearest the spine resembles it most."""
    lateral_paths_per_midline: int = 2
    no_spine_path_count: int = 24

    def __call__(
        self, bodies: Array, row_count: int, extent_mm: Range, rng: np.random.Generator
    ) -> list[tuple[SectionType, Array]]:
        """Return paths for (n, 3) `bodies`. `extent_mm` holds the positions of the leftmost and rightmost slices."""
        left, right = extent_mm
        if len(bodies) == 0:
            positions = np.linspace(left, right, self.no_spine_path_count)
            return [(SectionType.LATERAL, np.full(row_count, position)) for position in positions]
        rows = np.arange(row_count)
        centerline = np.interp(rows, bodies[:, 0], bodies[:, 2])
        path_count = int(np.clip((right - left) / self.width_per_path_mm, *self.path_count))

        def sample_deviation(amplitude_mm: Range) -> Array:
            return rng.uniform(*amplitude_mm) * sample_sine(rows / rng.uniform(*self.mm_per_radian), rng)

        paths = []
        for _ in range(path_count):
            path = centerline + rng.normal(0, self.midline_offset_std_mm) + sample_deviation(self.midline_amplitude_mm)
            paths.append((SectionType.MIDLINE, path))
        for _ in range(path_count):
            path = centerline + rng.uniform(*self.oblique_offset_mm) + sample_deviation(self.oblique_amplitude_mm)
            paths.append((SectionType.OBLIQUE, path))
        for offset in np.geomspace(*self.lateral_offset_mm, self.lateral_paths_per_midline * path_count):
            position = centerline.mean() + offset * rng.choice([-1, 1])
            if left <= position <= right:
                paths.append((SectionType.LATERAL, np.full(row_count, position)))
        return paths


sample_section_paths = SectionPathSampler()


def extract_sections(
    frame: SagittalFrame, ground_truth: GroundTruth, rng: np.random.Generator
) -> list[SagittalSection]:
    """Return the one section of a single slice, or the midline, oblique and lateral sections of a volume."""
    planar_stack = frame.resample_stack(SECTION_PIXEL_MM, SLICE_SPACING_MM)
    ground_truth = ground_truth.translate_points(-np.append(planar_stack.origin_mm, 0))
    row_count, is_volume = len(planar_stack.pixels), len(planar_stack) > 1
    left, right = planar_stack.right_mm[0, [0, -1]]
    if is_volume:
        paths = sample_section_paths(ground_truth.bodies, row_count, (left, right), rng)
    else:
        paths = [(SectionType.MIDLINE, np.full(row_count, left))]
    curved_stack = planar_stack.reformat_curved(np.column_stack([path for _, path in paths]))
    sections = []
    for index, (section_type, _) in enumerate(paths):
        path = curved_stack.right_mm[:, index]
        bodies, discs = ground_truth.bodies.copy(), ground_truth.discs.copy()
        for points in (bodies, discs):
            # The labels of a single slice lie on that slice, regardless of their third coordinate.
            points[:, 2] = points[:, 2] - np.interp(points[:, 0], np.arange(row_count), path) if is_volume else 0
        ribs = compute_rib_channel(planar_stack, path)
        section = SagittalSection(
            image=np.ascontiguousarray(curved_stack.pixels[:, :, index]),
            ribs=ribs if ribs.any() else None,
            ground_truth=replace(ground_truth, bodies=bodies, discs=discs),
            hounsfield=frame.is_hounsfield,
            section_type=section_type,
            is_from_volume=is_volume,
        )
        sections.append(section)
    return sections

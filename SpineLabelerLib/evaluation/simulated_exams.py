"""Build exams that have a diagnostic series and a coarse, displaced localizer, from labeled scans.

Few public scans show the spine from C2 to the sacrum. A *spliced* localizer therefore joins the upper spine of one
subject to the lumbar spine of another at a disc, and the choice of that disc sets the number of vertebrae. A *cut* exam
takes both series from one long scan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.perturbations import add_noise
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights, sigmoid
from SpineLabelerLib.geometry.reformat import reformat_curved_sagittal
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX

SPLICE_PIXEL_MM, SPLICE_SLICE_MM = 1.0, 4.0
SPLICE_MARGINS_MM = np.array([[-60, -110], [110, 110]])
"""Around the body centers of a spliced localizer: superior and anterior, then inferior and posterior."""
SPLICE_BLEND_MM = 1.5
SPACING_RATIO = 0.94
"""The upper spine is scaled so that its last body spacing is this fraction of the lumbar spine's first."""
MARROW_SAMPLE_COUNT = 50
OVERLAP_BODY_COUNTS = (2, 3, None)
"""How many bodies of the diagnostic series the localizer shows. None is all of them."""
CUT_BODY_COUNT = 6
"""The number of labeled bodies in the diagnostic series of a cut exam."""
MAX_DISPLACEMENT_MM, MAX_ROTATION_DEGREES = 6.0, 3.0
"""The patient's movement between any two series."""
GAMMA_RANGE = (0.7, 1.3)


class LocalizerQuality(NamedTuple):
    pixel_range_mm: tuple[float, float]
    relative_noise: float


COARSE, POOR = LocalizerQuality((1.5, 2.5), 0.02), LocalizerQuality((3.5, 5.0), 0.08)


@dataclass(frozen=True, eq=False)
class Exam:
    """A diagnostic series with its labels, and a localizer in the same coordinates that is not yet degraded."""

    volume: Volume
    case: Case
    localizer: Volume
    extra_vertebra_count: int = 0
    """The number of vertebrae between C2 and the sacrum, less the typical number."""


class _MidlineImage(NamedTuple):
    """A sagittal image through the bodies. Positions are complex: mm inferior plus 1j times mm posterior."""

    pixels: Array
    origin: complex
    centers: Array

    @classmethod
    def from_scan(cls, volume: Volume, case: Case) -> "_MidlineImage":
        frame = SagittalFrame.from_volume(volume)
        centers, stack = frame.from_ras(case.ras), frame.resample_stack(SPLICE_PIXEL_MM, SPLICE_SLICE_MM)
        return cls(reformat_curved_sagittal(stack, centers), complex(*stack.origin_mm), centers[:, :2] @ [1, 1j])

    def sample(self, positions: Array) -> Array:
        indices = (positions - self.origin) / SPLICE_PIXEL_MM
        return ndimage.map_coordinates(self.pixels, [indices.real, indices.imag], order=1)

    def measure_marrow(self, first_index: int) -> float:
        """Return the mean intensity between the centers of two adjacent bodies."""
        upper, lower = self.centers[first_index : first_index + 2]
        return float(self.sample(np.linspace(upper, lower, MARROW_SAMPLE_COUNT)).mean())


def find_splice_index(case: Case, upper_case: Case, extra_vertebra_count: int) -> int | None:
    """Return the index of the last body that `upper_case` contributes above `case`, or None if it is too short."""
    last_level_index = LEVEL_INDEX[str(case.names[0])] - 1 + extra_vertebra_count
    level_indices = [LEVEL_INDEX.get(str(level)) for level in upper_case.names]
    return level_indices.index(last_level_index) if last_level_index in level_indices else None


def splice_exam(scans: Sequence[tuple[Volume, Case]], extra_vertebra_count: int, rng: np.random.Generator) -> Exam:
    """Return an exam whose diagnostic series is a lumbar scan, cropped above its first labeled body.

    Args:
        scans: The lumbar scan; the scan for the localizer's lumbar part, which has the same labels and preferably
            another contrast; and a scan of the upper spine for which `find_splice_index` is not None.
    """
    (volume, case), lower_scan, upper_scan = scans
    frame = SagittalFrame.from_volume(volume)
    frame_centers = frame.from_ras(case.ras)
    centers = frame_centers[:, :2] @ [1, 1j]
    lower, upper = _MidlineImage.from_scan(*lower_scan), _MidlineImage.from_scan(*upper_scan)
    last_index = find_splice_index(case, upper_scan[1], extra_vertebra_count)
    assert last_index

    # A complex factor is a rotation and a scaling.
    step = SPACING_RATIO * (centers[1] - centers[0])
    seam = centers[0] - step / 2
    upper_step = upper.centers[last_index] - upper.centers[last_index - 1]
    upper_seam, factor = upper.centers[last_index] + upper_step / 2, upper_step / step
    all_centers = np.concatenate([seam + (upper.centers[: last_index + 1] - upper_seam) / factor, centers])
    points = np.column_stack([all_centers.real, all_centers.imag])
    low, high = np.array([points.min(0), points.max(0)]) + SPLICE_MARGINS_MM
    rows, columns = np.ogrid[low[0] : high[0] : SPLICE_PIXEL_MM, low[1] : high[1] : SPLICE_PIXEL_MM]
    positions = rows + 1j * columns

    lower_factor = (lower.centers[-1] - lower.centers[0]) / (centers[-1] - centers[0])
    lower_pixels = lower.sample(lower.centers.mean() + (positions - centers.mean()) * lower_factor)
    upper_pixels = upper.sample(upper_seam + (positions - seam) * factor)
    upper_pixels *= lower.measure_marrow(0) / upper.measure_marrow(last_index - 1)
    lower_weights = sigmoid(((positions - seam) / step).real * abs(step) / SPLICE_BLEND_MM)
    pixels = lower_weights * lower_pixels + (1 - lower_weights) * upper_pixels.clip(max=lower_pixels.max())
    ijk_to_frame = np.array(
        [
            [0, 0, SPLICE_PIXEL_MM, low[0]],
            [0, SPLICE_PIXEL_MM, 0, low[1]],
            [SPLICE_SLICE_MM, 0, 0, frame_centers[:, 2].mean()],
            [0, 0, 0, 1],
        ]
    )
    localizer = Volume(pixels[:, :, None].astype(np.float32), frame.frame_to_ras @ ijk_to_frame)
    return Exam(_crop_above(volume, case), case, _crop_localizer(localizer, case, rng), extra_vertebra_count)


def cut_exam(volume: Volume, case: Case, rng: np.random.Generator) -> Exam:
    """Return an exam whose diagnostic series is the inferior end of a long scan, and whose localizer is that scan."""
    extra_vertebra_count = int("L6" in case.names) + int("T13" in case.names)
    case = replace(case, names=case.names[-CUT_BODY_COUNT:], ras=case.ras[-CUT_BODY_COUNT:])
    return Exam(_crop_above(volume, case), case, _crop_localizer(volume, case, rng), extra_vertebra_count)


def degrade_localizer(exam: Exam, quality: LocalizerQuality, shift_levels: int, rng: np.random.Generator) -> Volume:
    """Return the localizer of `exam` with large pixels, other intensities, noise, and the patient moved.

    Args:
        shift_levels: The patient's movement along the spine, in addition to a small random one.
    """
    volume = exam.localizer.standardize_axes()
    factors = np.maximum(1, rng.uniform(*quality.pixel_range_mm) / volume.spacing[::-1]) * [1, 1, 0] + [0, 0, 1]
    blurred = ndimage.gaussian_filter(volume.voxels.astype(np.float32), np.sqrt(factors**2 - 1) / 2)
    shape = tuple((np.array(blurred.shape) / factors).astype(int))
    voxels = ndimage.affine_transform(blurred, factors, output_shape=shape, order=1, mode="nearest")
    if not volume.is_hounsfield:
        voxels = voxels.max() * (voxels.clip(0) / voxels.max()) ** rng.uniform(*GAMMA_RANGE)

    pivot, motion = exam.case.ras[0], np.eye(4)
    motion[:3, :3] = Rotation.from_euler("x", rng.uniform(-1, 1) * MAX_ROTATION_DEGREES, degrees=True).as_matrix()
    displacement = rng.uniform(-1, 1, 3) * MAX_DISPLACEMENT_MM + shift_levels * (exam.case.ras[1] - pivot)
    motion[:3, 3] = pivot + displacement - motion[:3, :3] @ pivot
    matrix = motion @ volume.ijk_to_ras @ np.diag([*factors[::-1], 1])
    noisy = add_noise(Volume(voxels, matrix, source=ScanSource(series="1")), exam.case, quality.relative_noise)
    assert noisy
    return noisy[0]


def _crop_above(volume: Volume, case: Case) -> Volume:
    """Crop `volume` at the disc above the first body of `case`."""
    volume = volume.standardize_axes()
    first_row = max(0, round(volume.to_ijk(case.ras[0] - (case.ras[1] - case.ras[0]) / 2)[2]))
    return replace(volume.extract_slice(first_row), voxels=volume.voxels[first_row:])


def _crop_localizer(localizer: Volume, case: Case, rng: np.random.Generator) -> Volume:
    """Crop `localizer` so that it shows a random one of `OVERLAP_BODY_COUNTS` of the bodies of `case`."""
    localizer, body_count = localizer.standardize_axes(), OVERLAP_BODY_COUNTS[rng.integers(len(OVERLAP_BODY_COUNTS))]
    if body_count is None:
        return localizer
    margin_rows = compute_level_heights(case.ras)[body_count - 1] / 2 / localizer.spacing[2]
    last_row = round(localizer.to_ijk(case.ras[body_count - 1])[2] + margin_rows)
    return replace(localizer, voxels=localizer.voxels[: last_row + 1])

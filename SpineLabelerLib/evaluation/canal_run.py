"""Measure the canal and the discs of each lumbar MR, and of its ground-truth canal mask."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.label_map import HALF_WIDTH
from SpineLabelerLib.canal.sac_widths import measure_sac_widths
from SpineLabelerLib.datasets.body_masks import interpolate_mask, read_disc_mask
from SpineLabelerLib.datasets.canal_masks import extract_canal_mask
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.measurement_run import pin_middle_label, resample_with_tilt
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import label_spine, segment_canal
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.system.pools import map_in_processes


@dataclass(frozen=True, eq=False)
class CanalResult:
    """The results for one case, pinned to a label. The optional fields need a ground-truth canal mask."""

    case: Case
    spine: Spine
    tilted_spine: Spine | None = None
    dice: float | None = None
    """Over the whole scan, in 3-D."""
    ground_truth_diameters: dict[str, float] = field(default_factory=dict)
    """By disc level, in mm."""


def measure_canals(
    cases: Sequence[Case], detector: str | None, model: Path | None, jobs: int | None
) -> list[CanalResult]:
    """Measure, in `jobs` processes, those of `cases` that have a declared MR sequence and a lumbar label."""
    cases = [
        case for case in cases if case.scan and case.sequence and any((name or "")[:1] == "L" for name in case.names)
    ]
    futures = map_in_processes(partial(measure_case_canal, detector=detector, model=model), cases, jobs)
    results = {case: future.result() for case, future in tqdm(futures, total=len(cases), unit="scan")}
    return [results[case] for case in cases]


def measure_case_canal(case: Case, detector: str | None, model: Path | None) -> CanalResult:
    assert case.scan
    volume = read_scan(case.scan)
    spine = pin_middle_label(label_spine(volume, detector=detector, model=model), case)
    disc_label_map = read_disc_mask(case) if case.sequence == "T2" else None
    if disc_label_map is None or not (expected_mask := extract_canal_mask(disc_label_map)).voxels.any():
        return CanalResult(case, spine)
    tilted_volume, tilted_case = resample_with_tilt(volume, case)
    tilted_spine = pin_middle_label(label_spine(tilted_volume, detector=detector, model=model), tilted_case)
    dice = 0.0
    with suppress(InputError):  # A scan that is not recognized as T2 counts as missed.
        dice = _compute_dice(segment_canal(volume, spine), expected_mask)
    return CanalResult(case, spine, tilted_spine, dice, _measure_mask_diameters(expected_mask, volume, spine))


def _compute_dice(mask: Volume, expected_mask: Volume) -> float:
    """Return the Dice coefficient of two binary masks on the same grid."""
    is_inside, is_expected = (volume.standardize_axes().voxels > 0 for volume in (mask, expected_mask))
    return float(2 * np.sum(is_inside & is_expected) / (is_inside.sum() + is_expected.sum()))


def _measure_mask_diameters(mask: Volume, volume: Volume, spine: Spine) -> dict[str, float]:
    """Return the diameter of `mask` at each disc of `spine`, on the slice where it is widest."""
    frame = spine.frame_in(volume)
    poses = io.estimate_disc_poses(frame.from_ras(spine.column.ras))
    body_indices = {vertebra.name: spine.column.find_body_index(vertebra.ras) for vertebra in spine.vertebrae}
    diameters = {}
    for disc in spine.discs:
        pose = poses[body_indices[disc.name.split("-")[0]]]
        sacs = interpolate_mask(mask, io.extract_disc_crop(frame, pose, HALF_WIDTH).compute_pixel_positions())
        if sac_widths := [widths for widths in map(measure_sac_widths, sacs) if widths]:
            diameters[disc.name] = max(widths.diameter for widths in sac_widths) * pose.level_height
    return diameters

"""Compare the slope of S1's superior endplate with that of manually drawn masks of S1's body."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from SpineLabelerLib.datasets.body_masks import extract_label_mask, find_supplementary_mask, interpolate_mask
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.report import ReportRow
from SpineLabelerLib.evaluation.scoring import Z_95
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.spine.shape import SUPERIOR_ANTERIOR, SUPERIOR_POSTERIOR, Shape
from SpineLabelerLib.system.pools import map_in_processes

PROFILE_POSITIONS = np.linspace(0.1, 0.9, 33)
"""The positions along the endplate at which the mask's surface is located. They avoid its rounded corners."""
PROFILE_OFFSETS = np.linspace(-0.25, 0.25, 101)
"""The samples of a profile across the endplate, as fractions of the endplate's length."""


def evaluate_sacral_endplates(
    cases: Sequence[Case], detector: str | None, model: Path | None, jobs: int | None
) -> dict[str, ReportRow]:
    """Return a row of slope errors in degrees for the `cases` with a supplementary mask. Empty if none has one."""
    cases = [case for case in cases if find_supplementary_mask(case)]
    if not cases:
        return {}
    futures = map_in_processes(partial(_compute_case_error, detector=detector, model=model), cases, jobs)
    errors = np.array([error for _, future in futures if (error := future.result()) is not None])
    if len(errors) < 2:
        return {}
    bias, half_width = float(errors.mean()), Z_95 * float(errors.std(ddof=1) / np.sqrt(len(errors)))
    row: ReportRow = {
        "scans": len(errors),
        "lacking": len(cases) - len(errors),
        "bias": bias,
        "interval": (bias - half_width, bias + half_width),
        "mean_error": float(np.abs(errors).mean()),
    }
    return {"slope of S1 against people's masks": row}


def _compute_case_error(case: Case, detector: str | None, model: Path | None) -> float | None:
    mask_path = find_supplementary_mask(case)
    assert case.scan and mask_path
    mask = extract_label_mask(read_scan(mask_path), VERSE_CODES["S1"])
    spine = label_spine(case.scan, detector=detector, model=model)
    shape = next((vertebra.shape for vertebra in spine.vertebrae if vertebra.name == "S1"), None)
    return (
        compute_slope_error(shape, mask)
        if shape and mask and spine.measure("disc_angle", spine.discs[-1].name) is not None
        else None
    )


def compute_slope_error(shape: Shape, mask: Volume) -> float | None:
    """Return the degrees by which the superior endplate of `shape` is steeper than the surface of the binary `mask`.

    The surface is the least-squares line through the mask's boundary. None if that is not near most of the endplate.
    """
    posterior = np.array(shape.corners[SUPERIOR_POSTERIOR])
    endplate = shape.corners[SUPERIOR_ANTERIOR] - posterior
    normal = np.multiply(shape.endplates[0].normal, np.linalg.norm(endplate))
    points = posterior + PROFILE_POSITIONS[:, None, None] * endplate + PROFILE_OFFSETS[:, None] * normal
    is_inside = interpolate_mask(mask, points) >= 0.5  # (positions, offsets)
    has_boundary = is_inside.any(1) & ~is_inside[:, -1]
    if has_boundary.mean() < 0.5:
        return None
    boundary_offsets = np.where(is_inside, PROFILE_OFFSETS, -np.inf).max(1)
    slope, _ = np.polyfit(PROFILE_POSITIONS[has_boundary], boundary_offsets[has_boundary], 1)
    return float(np.degrees(np.arctan(slope)))

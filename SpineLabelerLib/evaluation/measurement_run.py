"""Measure each labeled scan, a tilted copy of it, fractured copies, and its manually drawn masks."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation
from tqdm import tqdm

from SpineLabelerLib.datasets.body_masks import SUPPLEMENT_DIRECTORY_NAME, has_body_masks
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.evaluation.fracture_scoring import FractureTrial, run_fracture_trials
from SpineLabelerLib.evaluation.shape_scoring import score_shapes
from SpineLabelerLib.geometry.arrays import normalize_vectors, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, PinError, prefix_errors_with_path
from SpineLabelerLib.system.pools import map_in_processes

TILT_DEGREES = 12
GRADE_FILE_PATTERN = "grades-*.json"
RaterGrades = dict[str, dict[str, Any]]
"""By subject and level: the Genant grade of a body, or the grades of a disc by name."""


@dataclass(frozen=True, eq=False)
class MeasuredCase:
    """The results for one case. Each is pinned to a label, so that a wrong level is not a measurement error."""

    case: Case
    spine: Spine
    tilted_spine: Spine
    ground_truth_spine: Spine | None
    """`spine` with the shapes fitted to the manually drawn masks; None if the case has no such masks."""
    fracture_trials: tuple[FractureTrial, ...] = ()


def measure_cases(
    cases: Sequence[Case], detector: str | None, model: Path | None, jobs: int | None
) -> list[MeasuredCase]:
    """Measure, in `jobs` processes, those of `cases` that have a scan, levels and a known pixel spacing."""
    cases = [case for case in cases if case.scan and any(case.names) and case.spacing_known]
    futures = map_in_processes(partial(_measure_case, detector=detector, model=model), cases, jobs)
    results = {case: future.result() for case, future in tqdm(futures, total=len(cases), unit="scan")}
    return [results[case] for case in cases]


def _measure_case(case: Case, detector: str | None, model: Path | None) -> MeasuredCase:
    assert case.scan
    volume = read_scan(case.scan)
    label = partial(label_spine, detector=detector, model=model)
    spine, tilted_spine = (
        pin_middle_label(label(scan), labels) for scan, labels in ((volume, case), resample_with_tilt(volume, case))
    )
    has_manual_masks = has_body_masks(case) and case.provenance == LabelProvenance.PEOPLE
    ground_truth_spine = _replace_shapes_with_ground_truth(case, volume, spine) if has_manual_masks else None
    fracture_trials = tuple(run_fracture_trials(volume, spine, case.seed, label))
    return MeasuredCase(case, spine, tilted_spine, ground_truth_spine, fracture_trials)


def pin_middle_label(spine: Spine, case: Case) -> Spine:
    """Return `spine` pinned to the middle label of `case`, or unchanged if that pin is rejected."""
    pins = [(level, ras) for level, ras in zip(case.names, case.ras, strict=True) if level]
    with suppress(PinError):
        return spine.with_pins(dict([pins[len(pins) // 2]]))
    return spine


def _replace_shapes_with_ground_truth(case: Case, volume: Volume, spine: Spine) -> Spine:
    scores = score_shapes(case, volume, spine)
    replacements = {score.predicted_shape: score.ground_truth_shape for score in scores if score.predicted_shape}
    vertebrae = (
        replace(vertebra, shape=replacements.get(vertebra.shape) if vertebra.shape else None)
        for vertebra in spine.vertebrae
    )
    return replace(spine, vertebrae=tuple(vertebrae))


def resample_with_tilt(volume: Volume, case: Case) -> tuple[Volume, Case]:
    """Rotate the patient by `TILT_DEGREES` about the labels' centroid, and interpolate on the same grid."""
    volume = volume.standardize_axes()
    _, posterior, inferior = volume.directions
    axis = normalize_vectors(np.cross(posterior, inferior)) * (
        1 if case.get_fold_index(2) else -1
    )  # Anteriorly for half of the subjects.
    rotation, centroid = np.eye(4), case.ras.mean(0)
    rotation[:3, :3] = Rotation.from_rotvec(TILT_DEGREES * axis, degrees=True).as_matrix()
    rotation[:3, 3] = centroid - rotation[:3, :3] @ centroid
    kji_to_ras = volume.ijk_to_ras[:, [2, 1, 0, 3]]
    new_to_old_kji = np.linalg.solve(rotation @ kji_to_ras, kji_to_ras)
    new_to_old_kji[2] = [0, 0, 1, 0]  # Rounding errors must not move a point out of its sagittal slice.
    fill_value = float(volume.voxels.min())
    voxels = ndimage.affine_transform(volume.voxels, new_to_old_kji, output=np.float32, order=1, cval=fill_value)
    return replace(volume, voxels=voxels), replace(case, ras=transform_points(rotation, case.ras))


def read_grades(directory: Path) -> RaterGrades:
    """Read the grade files of the nearest `more` directory in or above `directory`. Empty if there are none.

    Raises:
        InputError: If a grade file is malformed.
    """
    candidates = (parent / SUPPLEMENT_DIRECTORY_NAME for parent in (directory.resolve(), *directory.resolve().parents))
    paths = next((matches for candidate in candidates if (matches := sorted(candidate.glob(GRADE_FILE_PATTERN)))), [])
    grades: RaterGrades = {}
    for path in paths:
        with prefix_errors_with_path(path):
            try:
                grades |= json.loads(path.read_bytes())["subjects"]
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f'expected a JSON object with the grades under "subjects" ({error!r}).') from None
    return grades

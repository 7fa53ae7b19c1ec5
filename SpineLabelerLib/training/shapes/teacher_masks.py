"""Run the teacher on the bodies that have no manual mask, store its predictions, and select the plausible ones."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
from scipy import ndimage, spatial
from tqdm import tqdm

from SpineLabelerLib.datasets.body_masks import DENS_BASE_OFFSET, has_body_masks
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import CropPose, estimate_crop_poses, extract_crop
from SpineLabelerLib.spine.anatomy import LEVELS, get_region
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL, build_ground_truth
from SpineLabelerLib.training.shapes.teacher import TEACHER_BATCH_SIZE, TEACHER_GRID, SamTeacher, window_teacher_input

MAX_CASES_PER_SOURCE = 70
"""The teacher takes 0.25 seconds for each body, and further scans from one site add little."""
MIN_EDGE_MARGIN = 0.45
"""In level heights. A body whose center is closer to the scan's border may be truncated."""

# The plausibility criteria were chosen on contact sheets of the training scans. Lengths are in level heights.
SMOOTHING_SIGMA_PIXELS = 0.7
MIN_AREA, MAX_AREA = 0.3, 1.25
MIN_SCORE, MIN_SOLIDITY, MIN_STABILITY = 0.82, 0.85, 0.84
HIGH_CONFIDENCE_SCORE, MIN_HIGH_CONFIDENCE_SOLIDITY = 0.87, 0.72
"""A fractured body is concave, so a mask with a high score may fill less of its convex hull."""
STABILITY_LOGIT_OFFSET = 1.0
MAX_CENTROID_OFFSET = 0.16
"""From the labeled point, along the spine."""
MAX_CENTRAL_HEIGHT, CENTRAL_COLUMNS = 0.92, slice(28, 36)
"""A taller mask includes a disc."""

TeacherPrompt = tuple[str, CropPose, Array]
"""A body's level, pose and windowed image."""


@dataclass(frozen=True, eq=False)
class TeacherPrediction:
    """The teacher's output for one body, on `TEACHER_GRID` at `pose`."""

    level: str
    pose: CropPose
    image: Array
    """(64, 64) from 0 to 1: the teacher's input."""
    logits: Array
    """(64, 64), positive inside the body."""
    score: float
    """The teacher's predicted intersection over union."""


def _find_unsegmented_bodies(case: Case, frame: SagittalFrame) -> list[tuple[str, CropPose]]:
    """Return the level and pose of each complete body from C2 to S1 that has a labeled point but no mask."""
    ground_truth = build_ground_truth(case, frame)
    segmented_levels = set(case.names) - {"S1"} if has_body_masks(case) else set()
    poses, margins_mm = estimate_crop_poses(ground_truth.bodies), frame.compute_edge_distances(ground_truth.bodies)
    bodies = []
    for level, pose, margin_mm in zip(ground_truth.levels, poses, margins_mm, strict=True):
        name = "T8" if level == UNKNOWN_LEVEL else LEVELS[level]  # Bodies without a landmark are usually thoracic.
        if name not in {"C1", "S2", *segmented_levels} and margin_mm > MIN_EDGE_MARGIN * pose.level_height:
            bodies.append((name, pose))
    return bodies


def write_teacher_predictions(cases: Sequence[Case], directory: Path) -> None:
    """Write one file of predictions for each case. Existing files are kept, so an interrupted run resumes."""
    source_counts: Counter[str] = Counter()
    selected_cases = []
    for case in sorted(cases, key=lambda case: case.short_seed):
        if case.scan and len(case.names) > 1 and source_counts[case.source] < MAX_CASES_PER_SOURCE:
            source_counts[case.source] += 1
            selected_cases.append(case)
    pending_cases = [case for case in selected_cases if not _get_prediction_path(directory, case).exists()]
    prompts_by_case = {case: list(_iter_prompts(case)) for case in tqdm(pending_cases, "cropping", mininterval=5)}
    predictions = _iter_predictions([prompt for prompts in prompts_by_case.values() for prompt in prompts])
    for case, prompts in tqdm(prompts_by_case.items(), "segmenting", mininterval=5):
        _save_predictions(list(islice(predictions, len(prompts))), _get_prediction_path(directory, case))


def _iter_prompts(case: Case) -> Iterator[TeacherPrompt]:
    assert case.scan
    frame = SagittalFrame.from_volume(read_scan(case.scan))
    for level, pose in _find_unsegmented_bodies(case, frame):
        # On CT the teacher excludes the cortex, and manual masks exist for all levels except S1.
        if not frame.is_hounsfield or level == "S1":
            crop = extract_crop(frame, pose, TEACHER_GRID)
            yield (
                level,
                pose,
                window_teacher_input(crop.pixels[np.abs(crop.lateral_offsets).argmin()], frame.is_hounsfield),
            )


def _iter_predictions(prompts: Sequence[TeacherPrompt]) -> Iterator[TeacherPrediction]:
    teacher = SamTeacher()
    for start in range(0, len(prompts), TEACHER_BATCH_SIZE):
        levels, poses, images = zip(*prompts[start : start + TEACHER_BATCH_SIZE], strict=True)
        logits, scores = teacher.segment_images(images, [get_region(level) for level in levels])
        yield from map(TeacherPrediction, levels, poses, images, logits, scores.tolist())


def _get_prediction_path(directory: Path, case: Case) -> Path:
    return directory / case.source / f"{case.name}.npz"


def _save_predictions(predictions: Sequence[TeacherPrediction], path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    poses: list[CropPose] = [prediction.pose for prediction in predictions]
    np.savez_compressed(
        path,
        levels=[prediction.level for prediction in predictions],
        poses=[(*pose.center, pose.level_height, pose.sagittal_angle) for pose in poses],
        pictures=np.array([prediction.image for prediction in predictions], np.float16),
        logits=np.array([prediction.logits for prediction in predictions], np.float16),
        scores=[prediction.score for prediction in predictions],
    )


def load_teacher_predictions(case: Case, directory: Path) -> list[TeacherPrediction]:
    """Return the stored predictions for `case`, from superior to inferior. The list is empty if it has no file."""
    path = _get_prediction_path(directory, case)
    if not path.exists():
        return []
    with np.load(path) as arrays:
        records = zip(*(arrays[key] for key in ("levels", "poses", "pictures", "logits", "scores")), strict=True)
        return [
            TeacherPrediction(
                str(level), CropPose(pose[:3], *pose[3:]), image.astype(np.float32), logits.astype(np.float32), score
            )
            for level, pose, image, logits, score in records
        ]


def extract_plausible_mask(prediction: TeacherPrediction) -> Array | None:
    """Return the body as a (64, 64) mask from 0 to 1, or None if `prediction` fails a plausibility criterion."""
    logits = ndimage.gaussian_filter(prediction.logits, SMOOTHING_SIGMA_PIXELS)
    if prediction.level == "C2":
        logits[TEACHER_GRID.offsets < -DENS_BASE_OFFSET] = -np.inf
    components, _ = ndimage.label(logits > 0)
    central_component = components[TEACHER_GRID.side_pixels // 2, TEACHER_GRID.side_pixels // 2]
    mask = ndimage.binary_fill_holes(components == central_component)
    if not central_component or not MIN_AREA < mask.sum() * TEACHER_GRID.pixel_size**2 < MAX_AREA:
        return None
    pixels = np.argwhere(mask)
    hull_area = spatial.ConvexHull(np.vstack([pixels + corner for corner in np.ndindex(2, 2)])).volume
    # If a small change of the threshold moves the boundary far, the teacher detected no edge there.
    high_threshold_area = np.sum(mask & (logits > STABILITY_LOGIT_OFFSET))
    low_threshold_area = np.sum(ndimage.binary_dilation(mask, iterations=3) & (logits > -STABILITY_LOGIT_OFFSET))
    stability = high_threshold_area / low_threshold_area
    min_solidity = MIN_HIGH_CONFIDENCE_SOLIDITY if prediction.score > HIGH_CONFIDENCE_SCORE else MIN_SOLIDITY
    if prediction.score < MIN_SCORE or mask.sum() < min_solidity * hull_area or stability < MIN_STABILITY:
        return None
    centroid_offset = TEACHER_GRID.offsets[pixels[:, 0]].mean()
    central_height = mask[:, CENTRAL_COLUMNS].sum(0).mean() * TEACHER_GRID.pixel_size
    if abs(centroid_offset) > MAX_CENTROID_OFFSET or (central_height > MAX_CENTRAL_HEIGHT and prediction.level != "C2"):
        return None
    return ndimage.gaussian_filter(mask.astype(np.float32), 0.5)

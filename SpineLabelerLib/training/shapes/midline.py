"""Train the midline classifier. Stacks give slices at known distances from the midline, and single slices lie in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from sklearn.neural_network import MLPClassifier
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import EPSILON, Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.shapes.crops import estimate_crop_poses
from SpineLabelerLib.shapes.midline import MidlineClassifier, compute_features, extract_patch
from SpineLabelerLib.system.errors import InputError

MAX_MIDLINE_OFFSET, OFF_MIDLINE_OFFSETS = 0.12, (0.28, 0.6)
"""In level heights: 4 mm, and 10 to 21 mm, in the lumbar spine. Offsets between the classes are not sampled."""
STACK_SAMPLE_COUNT = 6
"""Patches of each class per body of a stack. A single slice gives one."""
POSITION_STD, SCALE_STD, ANGLE_STD = 0.04, 0.06, 0.06
"""The random error of a pose: in level heights, as a fraction, and in radians."""
COPY_COUNT = 3
"""Each patch is used with this many random intensity curves."""
CURVE_KNOT_COUNT = 5
MAX_NOISE_STD = 0.04
"""As a fraction of a patch's intensity range."""
HIDDEN_UNIT_COUNT, WEIGHT_DECAY, EPOCH_COUNT, BATCH_SIZE = 48, 0.05, 15, 256


class MidlineSample(NamedTuple):
    patch: Array
    is_off_midline: bool


def iter_samples(case: Case, rng: np.random.Generator) -> Iterator[MidlineSample]:
    """Yield patches of each labeled body of `case`, with random pose errors."""
    if case.scan is None or len(case.names) < 2:
        return
    frame = SagittalFrame.from_volume(read_scan(case.scan))
    slice_count, slice_mm = frame.volume.voxels.shape[2], frame.index_to_frame[2, 2]
    for pose in estimate_crop_poses(frame.from_ras(case.ras)):
        offsets = np.zeros(1)
        if slice_count > 1:
            distances = np.append(
                rng.uniform(0, MAX_MIDLINE_OFFSET, STACK_SAMPLE_COUNT),
                rng.uniform(*OFF_MIDLINE_OFFSETS, STACK_SAMPLE_COUNT),
            )
            offsets = distances * rng.choice([-1, 1], len(distances))
        for offset in offsets:
            center = pose.center + pose.level_height * np.append(rng.normal(0, POSITION_STD, 2), offset)
            center[2] = np.clip(round(center[2] / slice_mm), 0, slice_count - 1) * slice_mm
            distance = abs(center[2] - pose.center[2]) / pose.level_height if slice_count > 1 else 0
            if not MAX_MIDLINE_OFFSET < distance < OFF_MIDLINE_OFFSETS[0]:
                perturbed_pose = replace(
                    pose,
                    center=center,
                    level_height=pose.level_height * rng.normal(1, SCALE_STD),
                    sagittal_angle=rng.normal(pose.sagittal_angle, ANGLE_STD),
                )
                yield MidlineSample(extract_patch(frame, perturbed_pose), distance > MAX_MIDLINE_OFFSET)


def _augment_patch(patch: Array, rng: np.random.Generator) -> Array:
    """Apply a random, not necessarily monotonic, intensity curve and noise, so that the contrast predicts nothing."""
    normalized = (patch - patch.min()) / (np.ptp(patch) + EPSILON)
    knots = np.linspace(0, 1, CURVE_KNOT_COUNT)
    remapped = np.interp(normalized, knots, knots + rng.uniform(-0.3, 0.3, CURVE_KNOT_COUNT))
    return remapped + rng.uniform(0, MAX_NOISE_STD) * rng.standard_normal(patch.shape, np.float32)


def fit_classifier(samples: Sequence[MidlineSample], rng: np.random.Generator) -> MidlineClassifier:
    features = np.vstack(
        [
            compute_features(np.array([_augment_patch(sample.patch, rng) for sample in samples], np.float32))
            for _ in range(COPY_COUNT)
        ]
    ).astype(np.float32)
    targets = np.tile([sample.is_off_midline for sample in samples], COPY_COUNT)
    perceptron = MLPClassifier(
        (HIDDEN_UNIT_COUNT,),
        alpha=WEIGHT_DECAY,
        batch_size=min(BATCH_SIZE, len(targets)),
        random_state=np.random.RandomState(rng.integers(2**32)),
    )
    for _ in range(EPOCH_COUNT):
        perceptron.partial_fit(features, targets, classes=[False, True])
    (hidden_weights, output_weights), (hidden_biases, output_biases) = perceptron.coefs_, perceptron.intercepts_
    return MidlineClassifier(hidden_weights, hidden_biases, output_weights[:, 0], output_biases[0])


def train_midline_classifier(cases: Sequence[Case], seed: int) -> MidlineClassifier:
    """Return a classifier fitted on `cases`. Raise InputError if no scan extends beside the midline."""
    rng = np.random.default_rng(seed)
    samples = [sample for case in tqdm(cases, "preparing", mininterval=5) for sample in iter_samples(case, rng)]
    if not any(sample.is_off_midline for sample in samples):
        raise InputError(
            f"--detector midline requires a labelled stack or volume, but the {len(cases)} cases have none."
        )
    return fit_classifier(samples, rng)

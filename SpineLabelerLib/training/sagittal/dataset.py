"""Training batches for the centerline network and the vertebra network."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.detection.network.network_io import CENTERLINE_PIXEL_MM, VERTEBRA_PIXEL_MM
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.training.augmentation.distributions import sample_smooth_noise
from SpineLabelerLib.training.ground_truth import GroundTruth, build_ground_truth, renumber_ground_truth
from SpineLabelerLib.training.pseudo_labels import load_pseudo_labels, merge_pseudo_labels
from SpineLabelerLib.training.sagittal.appearance import build_network_input
from SpineLabelerLib.training.sagittal.crops import sample_crop
from SpineLabelerLib.training.sagittal.sections import SagittalSection, SectionType, extract_sections
from SpineLabelerLib.training.sagittal.targets import build_centerline_targets, build_vertebra_targets
from SpineLabelerLib.training.synthetic_ct import render_ct

VERTEBRA_BATCH_SHAPES = (
    (16, (128, 128)),
    (12, (192, 128)),
    (12, (192, 128)),
    (10, (224, 128)),
    (8, (320, 128)),
    (9, (224, 160)),
)
"""Batch sizes and crop shapes. Varying the shape keeps the network from relying on the crop's borders."""
CENTERLINE_BATCH_SHAPE = (24, (96, 80))
SOURCE_BALANCE_EXPONENT = 0.6
"""At 0 all cases are sampled equally often, and at 1 all sources. Two sources of lumbar slices hold most cases."""

NOISE_SECTION_COUNT = 40
"""Sections of smooth noise are negative examples, so that stripes and blobs are not detected as a spine."""
NOISE_SECTION_WEIGHT = 0.05
"""Of each, where a case that is alone in its source has 1."""
NOISE_SECTION_SHAPE = (300, 300)
NOISE_LOG_SCALE_MM = (0, 4)
"""From 1 to 55 mm, sampled independently for each axis."""


@dataclass(frozen=True)
class SamplingWeights:
    """The weights with which a network samples the sections of volumes."""

    volume_weight: float
    """Relative to a single-slice scan. Only volumes show the anatomy beside the spine."""
    type_weights: Mapping[SectionType, float]

    def compute_probabilities(self, sections: Sequence[SagittalSection], base_weights: Array) -> Array:
        factors = [
            self.volume_weight * self.type_weights[section.section_type] if section.is_from_volume else 1
            for section in sections
        ]
        return base_weights * factors / (base_weights @ factors)


VERTEBRA_SAMPLING = SamplingWeights(
    1.6, {SectionType.MIDLINE: 0.68, SectionType.OBLIQUE: 0.24, SectionType.LATERAL: 0.08}
)
CENTERLINE_SAMPLING = SamplingWeights(
    4.0, {SectionType.MIDLINE: 0.25, SectionType.OBLIQUE: 0.35, SectionType.LATERAL: 0.4}
)
"""At inference the centerline network runs on every slice, and the vertebra network only along the centerline."""


class SagittalDataset:
    """The sections of all cases. Small sources and volumes are oversampled."""

    def __init__(self, cases: Sequence[Case], seed: int) -> None:
        rng = np.random.default_rng(seed)
        usable_cases = [
            case for case in cases if (case.scan or case.mask) and (merge_pseudo_labels(case)[0] or case.has_no_spine)
        ]
        source_counts = Counter(case.source for case in usable_cases)
        self.sections: list[SagittalSection] = []
        weights = []
        for case in tqdm(usable_cases, "preparing", mininterval=5):
            sections = _load_sections(case, rng)
            type_counts = Counter(section.section_type for section in sections)
            case_weight = source_counts[case.source] ** -SOURCE_BALANCE_EXPONENT
            section_weights = [case_weight / type_counts[section.section_type] for section in sections]
            self.sections += sections
            weights += section_weights
            if shift := load_pseudo_labels(case).runner_up_shift:
                # An ambiguous junction is sampled three times as often, once with the alternative numbering, so that
                # the network learns to be uncertain about it.
                self.sections += sections + [
                    replace(section, ground_truth=renumber_ground_truth(section.ground_truth, shift))
                    for section in sections
                ]
                weights += section_weights + section_weights
        self.sections += [_generate_noise_section(rng) for _ in range(NOISE_SECTION_COUNT)]
        weights += [NOISE_SECTION_WEIGHT] * NOISE_SECTION_COUNT
        self._vertebra_probabilities = VERTEBRA_SAMPLING.compute_probabilities(self.sections, np.array(weights))
        self._centerline_probabilities = CENTERLINE_SAMPLING.compute_probabilities(self.sections, np.array(weights))

    def sample_vertebra_batch(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        batch_size, shape = VERTEBRA_BATCH_SHAPES[rng.integers(len(VERTEBRA_BATCH_SHAPES))]
        examples = []
        for index in rng.choice(len(self.sections), batch_size, p=self._vertebra_probabilities):
            crop = sample_crop(self.sections[index], shape, VERTEBRA_PIXEL_MM, rng)
            examples.append({"image": build_network_input(crop, rng), **build_vertebra_targets(crop)})
        return examples

    def sample_centerline_batch(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        batch_size, shape = CENTERLINE_BATCH_SHAPE
        examples = []
        for index in rng.choice(len(self.sections), batch_size, p=self._centerline_probabilities):
            crop = sample_crop(self.sections[index], shape, CENTERLINE_PIXEL_MM, rng)
            image_without_ribs = build_network_input(crop, rng)[:1]
            examples.append({"image": image_without_ribs, **build_centerline_targets(crop)})
        return examples


def _load_sections(case: Case, rng: np.random.Generator) -> list[SagittalSection]:
    """Return the sections of `case`. A mask without a scan is rendered as a synthetic CT, which has no ribs."""
    path = case.scan or case.mask
    assert path
    volume = read_scan(path)
    frame = SagittalFrame.from_volume(volume if case.scan else render_ct(volume, rng))
    sections = extract_sections(frame, build_ground_truth(case, frame), rng)
    return sections if case.scan else [replace(section, ribs=None) for section in sections]


def _generate_noise_section(rng: np.random.Generator) -> SagittalSection:
    no_points = np.zeros((0, 3))
    return SagittalSection(
        image=sample_smooth_noise(NOISE_SECTION_SHAPE, np.exp(rng.uniform(*NOISE_LOG_SCALE_MM, 2)), rng),
        ribs=None,
        ground_truth=GroundTruth(bodies=no_points, levels=np.zeros(0, int), label_weights=np.zeros(0), discs=no_points),
        hounsfield=False,
        section_type=SectionType.LATERAL,
        is_from_volume=True,
    )

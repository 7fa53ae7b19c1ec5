"""Training batches for the axial network."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import ndimage

from SpineLabelerLib.axial.network import AXIAL_PIXEL_MM
from SpineLabelerLib.datasets.axial_cases import AxialCase, iter_axial_cases, iter_volume_slices
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.training.axial.crops import sample_example
from SpineLabelerLib.training.ground_truth import complete_labels
from SpineLabelerLib.training.synthetic_ct import render_ct

BATCH_SIZE = 24
MAX_SLICE_DISTANCE = 0.55
"""In level heights from a body's center. Above 0.5, the slices through the discs are included."""
NO_VERTEBRA = "no vertebra"
REGION_FRACTIONS = {"cervical": 0.2, "thoracic": 0.24, "lumbar": 0.2, "sacral": 0.13, None: 0.03, NO_VERTEBRA: 0.2}
"""Of the examples. Thoracic slices would otherwise dominate. None is a body whose region is unknown."""
CASE_BALANCE_EXPONENT = 0.6
"""At 0 all slices of a region are sampled equally often, and at 1 all cases."""
SYNTHETIC_WEIGHT = 0.35
"""The sampling weight of a synthetic CT, where a real one has 1."""
MIN_SYNTHETIC_BONE_HU = 100
CORONAL_AXES, SAGITTAL_AXES = (1, 0, 2), (2, 0, 1)
"""Transpositions of a standardized volume that turn these planes into the axial one."""


class AxialDataset:
    """Samples a fixed fraction of the examples from each region, and balances the cases within a region."""

    def __init__(self, cases: Sequence[Case], seed: int) -> None:
        slices = _iter_slices([complete_labels(case) for case in cases], np.random.default_rng(seed))
        self.slices = [replace(axial_case, scan=axial_case.scan.resample(AXIAL_PIXEL_MM)) for axial_case in slices]
        self._probabilities = _compute_sampling_probabilities(self.slices)

    def sample_batch(self, rng: np.random.Generator) -> list[dict[str, Array]]:
        indices = rng.choice(len(self.slices), BATCH_SIZE, p=self._probabilities)
        return [sample_example(self.slices[index], rng) for index in indices]


def _iter_slices(cases: Sequence[Case], rng: np.random.Generator) -> Iterator[AxialCase]:
    yield from iter_axial_cases(cases, MAX_SLICE_DISTANCE)
    for case in cases:
        if case.mask and not case.scan:
            synthetic_ct = SagittalFrame.from_volume(render_ct(read_scan(case.mask), rng)).volume
            yield from filter(_is_label_on_bone, iter_volume_slices(case, synthetic_ct, MAX_SLICE_DISTANCE))
        elif case.scan and case.has_no_spine and (limb := read_scan(case.scan).standardize_axes()).is_hounsfield:
            for axes in (CORONAL_AXES, SAGITTAL_AXES):  # Longitudinal slices simulate a flexed joint.
                spacing_kji = limb.spacing[::-1][list(axes)]
                transposed = Volume(limb.voxels.transpose(axes), np.diag([*spacing_kji[::-1], 1]))
                yield from iter_volume_slices(case, transposed, max_offset=0)


def _is_label_on_bone(axial_case: AxialCase) -> bool:
    """Return False where a synthetic CT has no bone at the label, which occurs when its mask ends above the sacrum."""
    if axial_case.center is None:
        return True
    coordinates = axial_case.scan.to_pixel(axial_case.center)[:, None]
    return bool(ndimage.map_coordinates(axial_case.scan.pixels, coordinates, order=1)[0] > MIN_SYNTHETIC_BONE_HU)


def _compute_sampling_probabilities(slices: Sequence[AxialCase]) -> Array:
    regions = [NO_VERTEBRA if axial_case.center is None else axial_case.region for axial_case in slices]
    groups = [(region, axial_case.case.name) for region, axial_case in zip(regions, slices, strict=True)]
    group_sizes = Counter(groups)
    weights = np.array([group_sizes[group] ** -CASE_BALANCE_EXPONENT for group in groups])
    weights *= [1 if axial_case.case.scan else SYNTHETIC_WEIGHT for axial_case in slices]
    for region in set(regions):
        is_in_region = np.array([slice_region == region for slice_region in regions])
        weights[is_in_region] *= REGION_FRACTIONS[region] / weights[is_in_region].sum()
    return weights / weights.sum()

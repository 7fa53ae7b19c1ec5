"""In perturbed copies of a real CT, the labels remain on their bodies."""

import numpy as np
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib import read_scan
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.evaluation.perturbations import crop_arches
from SpineLabelerLib.evaluation.simulated_pathology import simulate_erosion


@pytest.fixture(scope="module")
def ct_case():
    (case,) = find_cases(get_corpus_path("validation/ct/verse"))
    return case


@pytest.fixture(scope="module")
def ct_volume(ct_case):
    return read_scan(ct_case.scan)


def get_voxel_value(volume, ras):
    return volume.voxels[tuple(np.rint(volume.to_ijk(ras)[::-1]).astype(int))]


def compute_body_spacings(case):
    return np.linalg.norm(np.diff(case.ras, axis=0), axis=1)


def test_erosion_replaces_one_shortened_disc_space_with_pus(ct_volume, ct_case):
    volume, case = simulate_erosion(ct_volume, ct_case)
    (disc_index,) = np.flatnonzero(compute_body_spacings(case) < compute_body_spacings(ct_case) - 2)
    disc_center = case.ras[disc_index : disc_index + 2].mean(0)
    values_hu = [get_voxel_value(volume, disc_center + [0, 0, offset_mm]) for offset_mm in (-6, 0, 6)]
    assert values_hu == pytest.approx([35] * 3, abs=8)


def test_arch_crop_ends_just_behind_most_posterior_body(ct_volume, ct_case):
    volume, case = crop_arches(ct_volume, ct_case)
    edge_distances_mm = (volume.voxels.shape[1] - volume.to_ijk(case.ras)[:, 1]) * volume.spacing[1]
    assert 12 < edge_distances_mm.min() < 21

"""The bundled canal network, on validation scans and on altered copies of them."""

from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib import InputError, Volume, label_spine, read_scan, segment_canal
from SpineLabelerLib.canal.assessment import assess_discs
from SpineLabelerLib.canal.network import load_canal_network
from SpineLabelerLib.datasets.canal_masks import extract_canal_mask
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.result.spine import replace_shapes
from SpineLabelerLib.spine.limitations import Limitation

SLAB_NAME = "spider-slabs/spider_007_t2space"
"""A stack of five slices. In its ground-truth mask, the sac narrows to 7 mm at L3-L4."""


@pytest.fixture(scope="module")
def slab():
    return read_scan(get_corpus_path(f"validation/mr-lumbar/{SLAB_NAME}.nii.gz"))


@pytest.fixture(scope="module")
def slab_spine(slab):
    return label_spine(slab)


@pytest.fixture(scope="module")
def t1_scan():
    return read_scan(get_corpus_path("validation/mr-lumbar/sudirman/sudirman_0003_t1.nii.gz"))


def reassess(spine, volume):
    """Return `spine` with the assessments of another image of the same anatomy."""
    network = load_canal_network(ModelDirectory.open())
    return replace_shapes(spine, assess_discs(spine.column, spine.vertebrae, spine.frame_in(volume), network))


def select_voxels(volume, rows=slice(None), columns=slice(None), slices=slice(None)):
    """Return the part of `volume` at the given inferior, posterior and right indices."""
    volume, index = volume.standardize_axes(), (rows, columns, slices)
    selection = np.diag([*(part.step or 1 for part in index[::-1]), 1])
    selection[:3, 3] = [part.start or 0 for part in index[::-1]]
    return Volume(volume.voxels[index], volume.ijk_to_ras @ selection)


def get_reasons(spine, name):
    return {item.reason for item in spine.unmeasured if item.name == name}


def get_narrowed_levels(spine):
    return [finding.level for finding in spine.findings if finding.code == "canal_narrowing"]


def test_stenosis_is_reported_at_its_level(slab_spine):
    assert get_narrowed_levels(slab_spine) == ["L3-L4"]


def test_canal_mask_matches_the_ground_truth(slab, slab_spine):
    mask = segment_canal(slab, slab_spine).voxels
    expected = extract_canal_mask(read_scan(get_corpus_path(f"more/validation/{SLAB_NAME}_discs.nii.gz"))).voxels
    assert 2 * np.sum(mask & expected) / (mask.sum() + expected.sum()) > 0.88


def test_diameter_does_not_depend_on_the_intensity_scale(slab, slab_spine):
    spine = reassess(slab_spine, replace(slab, voxels=slab.voxels.astype(np.float32) * 13 - 400))
    expected = slab_spine.measure("canal_diameter", "L3-L4")
    assert spine.measure("canal_diameter", "L3-L4") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("slice_index", [0, 4])
def test_off_midline_slice_adds_no_narrowing(slab, slab_spine, slice_index):
    spine = reassess(slab_spine, select_voxels(slab, slices=slice(slice_index, slice_index + 1)))
    assert set(get_narrowed_levels(spine)) <= {"L3-L4"}


def test_canal_outside_the_scan_is_unmeasured(slab, slab_spine):
    center = slab_spine.frame_in(slab).from_ras(slab_spine.discs[-3].ras)
    spine = reassess(slab_spine, select_voxels(slab, columns=slice(0, round(center[1]) + 25)))
    assert spine.measure("canal_diameter", slab_spine.discs[-3].name) is None


@pytest.mark.parametrize("padding_value", [0, 255])
def test_padding_over_the_canal_is_not_a_narrowing(slab, slab_spine, padding_value):
    volume, diameter = slab.standardize_axes(), slab_spine.get_measurements("canal_diameter")[1]
    voxels = volume.voxels.copy()
    voxels[:, round(volume.to_ijk(np.mean(diameter.lines[0], 0))[1]) :] = padding_value
    assert reassess(slab_spine, replace(volume, voxels=voxels)).measure("canal_diameter", diameter.level) is None


def test_coarse_scan_is_not_graded(slab, slab_spine):
    spine = reassess(slab_spine, select_voxels(slab, rows=slice(0, None, 3)))
    assert spine.get_measurements("pfirrmann_grade") == []


def test_t1_scan_is_not_graded(t1_scan):
    spine = label_spine(t1_scan)
    assert Limitation.NOT_T2.reason in get_reasons(spine, "pfirrmann_grade")
    assert spine.get_measurements("pfirrmann_grade") == []


def test_segment_canal_rejects_a_t1_scan(t1_scan):
    with pytest.raises(InputError, match="T2"):
        segment_canal(t1_scan)

"""End-to-end measurements on a CT phantom with known values, and on real scans."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support import dicom
from support.corpus import get_corpus_path

from SpineLabelerLib import Spine, Volume, label_spine, read_scan
from SpineLabelerLib.evaluation.measurement_phantom import make_measurement_phantom
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.shapes.fitting import fit_complete_shape, segment_with_retries
from SpineLabelerLib.shapes.network import load_shape_network

TOLERANCES_BY_UNIT = {"mm": 1, "degrees": 2, "HU": 5}
"""`evaluate --measurements` reports the actual errors."""


@pytest.fixture(scope="module")
def ct_phantom():
    return make_measurement_phantom()


@pytest.fixture(scope="module")
def ct_spine(ct_phantom):
    return label_spine(ct_phantom.volume, pins={"L3": ct_phantom.centres["L3"]})


def fit_l3_shape(volume, spine: Spine):
    body_index, frame = spine.column.find_body_index(spine.pins["L3"]), SagittalFrame.from_volume(volume)
    masks = dict(segment_with_retries(spine.column, [body_index], frame, load_shape_network(ModelDirectory.open())))
    return fit_complete_shape(masks[body_index], frame)


def add_sphere_near_l3(ct_phantom, offset_mm, radius_mm, intensity):
    volume = ct_phantom.volume
    voxels = volume.voxels.copy()
    center_i, center_j, center_k = volume.to_ijk(np.add(ct_phantom.centres["L3"], offset_mm))
    k, j, i = np.ogrid[tuple(map(slice, voxels.shape))]
    squared_distances = (i - center_i) ** 2 + (j - center_j) ** 2 + (k - center_k) ** 2
    voxels[squared_distances < (radius_mm / volume.spacing[0]) ** 2] = intensity
    return replace(volume, voxels=voxels)


def test_phantom_measurements_match_ground_truth(ct_phantom, ct_spine):
    for (name, level), expected in ct_phantom.ground_truth.items():
        tolerance = TOLERANCES_BY_UNIT[MEASUREMENT_DEFINITIONS[name].unit]
        assert ct_spine.measure(name, level) == pytest.approx(expected, abs=tolerance), (name, level)


def test_phantom_report_states_each_simulated_finding_once(ct_spine):
    report = ct_spine.report()
    assert report.count("height loss") == 1
    assert report.count("listhesis") == 1
    assert "L1 has" in report
    assert "of L4 on L5" in report
    assert "convex to the left" in report


def test_attenuation_roi_excludes_basivertebral_vein(ct_phantom, ct_spine):
    volume = add_sphere_near_l3(ct_phantom, (0, -13, 0), 5, -100)
    assert fit_l3_shape(volume, ct_spine).attenuation.mean == pytest.approx(110, abs=3)


@pytest.mark.parametrize(
    ("offset_mm", "radius_mm", "intensity"), [((6, 3, 0), 5, 1400), ((14, -22, 5), 5, 3071)], ids=["cement", "screw"]
)
def test_body_with_cement_or_metal_has_no_attenuation(ct_phantom, ct_spine, offset_mm, radius_mm, intensity):
    volume = add_sphere_near_l3(ct_phantom, offset_mm, radius_mm, intensity)
    assert fit_l3_shape(volume, ct_spine).attenuation is None


def test_ct_with_estimated_offset_has_no_attenuation(ct_phantom, ct_spine):
    volume = replace(ct_phantom.volume, voxels=ct_phantom.volume.voxels + 1000).remove_ct_offset()
    assert volume.is_hounsfield
    assert fit_l3_shape(volume, ct_spine).attenuation is None


def test_windowed_ct_has_no_attenuation(ct_phantom, ct_spine):
    volume = replace(ct_phantom.volume, voxels=(ct_phantom.volume.voxels.clip(-200, 800) + 200) // 4)
    assert fit_l3_shape(volume, ct_spine).attenuation is None


def test_mr_has_heights_but_no_attenuation(spine):
    assert spine.measure("middle_height", "L1")
    assert spine.measure("attenuation", "L1") is None


@pytest.mark.parametrize(("agent", "expected"), [("Iohexol 350", True), ("NONE", False), ("", False)])
def test_contrast_agent_is_read_from_dicom_header(ct_phantom, tmp_path, agent, expected):
    three_slices = replace(ct_phantom.volume, voxels=ct_phantom.volume.voxels[100:103])
    dicom.write_series(tmp_path / "ct", dicom.build_datasets(three_slices, modality="CT", ContrastBolusAgent=agent))
    assert read_scan(tmp_path / "ct").source.contrast_agent == expected


def test_provenance_records_contrast_agent(phantom):
    volume = replace(phantom.volume, source=replace(phantom.volume.source, contrast_agent=True))
    assert label_spine(volume).provenance.contrast_agent


def test_voxel_height_is_measured_along_spine(ct_phantom, ct_spine):
    thick_slices = Volume(ct_phantom.volume.voxels[::4], ct_phantom.volume.ijk_to_ras * [1, 1, 4, 1])
    assert fit_l3_shape(thick_slices, ct_spine).voxel_height == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize("margin_mm", [4, 6, 8])
def test_truncated_body_is_not_measured_as_fracture(phantom, is_padded, margin_mm):
    midsagittal = phantom.volume.extract_slice(6)
    first_row = round(midsagittal.to_ijk(phantom.centres["L1"])[1]) - margin_mm
    voxels, ijk_to_ras = midsagittal.voxels.copy(), midsagittal.ijk_to_ras.copy()
    voxels[:, :first_row] = 0
    if not is_padded:
        voxels, ijk_to_ras[:3, 3] = voxels[:, first_row:], midsagittal.to_ras([0, first_row, 0])
    spine = label_spine(Volume(voxels, ijk_to_ras))
    assert spine.measure("height_loss", "L1") is None
    assert spine.measure("genant_grade", "L2") == 0


def test_evaluate_compares_measurements_with_masks_sequences_and_grades(run_command, tmp_path):
    (scan_directory := tmp_path / "split" / "scans").mkdir(parents=True)
    slice_directory = get_corpus_path("train/mr-lumbar/spider-slices/spider_082_t2.json").parent
    slab_directory = slice_directory.with_name("spider-slabs")
    for path in (*slice_directory.glob("spider_082_t[12].*"), *slab_directory.glob("spider_110_*")):
        shutil.copy(path, scan_directory)
    (tmp_path / "more").mkdir()
    shutil.copy(get_corpus_path("more/grades-spider.json"), tmp_path / "more")
    options = "--measurements", "--json", "--jobs", 1, "-o", tmp_path / "out"
    exit_code, stdout, _ = run_command("evaluate", scan_directory, *options)
    assert exit_code == 0
    assert (tmp_path / "out" / "bland-altman.png").exists()
    metrics = json.loads(stdout)
    for title in ("people's masks: middle height", "T1 against T2: heights", "tilted by 12 degrees: lengths"):
        assert 0.02 < metrics[title]["mean_error"] < 2
        assert metrics[title]["values"] >= 5
    assert metrics["narrowed discs"]["subjects"] == 2
    assert metrics["narrowed discs"]["auc"] > 0.6
    assert metrics["all fractures"]["reported"] > 0

"""`spinelabeler label --mask`."""

import json

import numpy as np
import pytest
from support.cohorts import save_volume

from SpineLabelerLib import Volume, read_scan, segment_bodies

ORGAN_VALUE = 5


@pytest.fixture(autouse=True)
def skip_inference(spine, monkeypatch):
    monkeypatch.setattr("SpineLabelerLib.cli.label.label_spine", lambda *_, **__: spine)


@pytest.fixture(scope="module")
def bodies(phantom, spine):
    return segment_bodies(phantom.volume, spine)


@pytest.fixture
def mask_path(bodies, tmp_path):
    """The bodies, numbered one level too high, and an organ."""
    voxels = np.where(bodies.voxels, bodies.voxels - 1, 0)
    voxels[:3, :9, :9] = ORGAN_VALUE
    return save_volume(Volume(voxels, bodies.ijk_to_ras), tmp_path / "other_seg.nii.gz")


@pytest.fixture
def displaced_mask_path(bodies, tmp_path):
    return save_volume(Volume(np.roll(bodies.voxels, 5, axis=1), bodies.ijk_to_ras), tmp_path / "displaced.nii")


def test_prints_changed_names(run_command, phantom_file, mask_path):
    assert "L3 to L4, L4 to L5" in run_command("label", phantom_file, "--mask", mask_path)[1]


def test_json_lists_each_label(run_command, phantom_file, mask_path):
    labels = json.loads(run_command("label", phantom_file, "--mask", mask_path, "--json")[1])["mask"]["labels"]
    assert {"value": 23, "new_value": 24, "level": "L5", "previous_level": "L4", "spanned_levels": []} in labels


def test_nifti_holds_renumbered_mask(run_command, phantom_file, mask_path, bodies, tmp_path):
    run_command("label", phantom_file, "--mask", mask_path, "-o", tmp_path / "a_seg.nii.gz")
    expected = np.where(read_scan(mask_path).voxels == ORGAN_VALUE, 1000 + ORGAN_VALUE, np.uint16(bodies.voxels))
    assert np.array_equal(read_scan(tmp_path / "a_seg.nii.gz").voxels, expected)


@pytest.mark.parametrize("file_name", ["a.seg.nrrd", "a.glb"])
def test_named_formats_keep_label_without_level(run_command, phantom_file, mask_path, tmp_path, file_name):
    run_command("label", phantom_file, "--mask", mask_path, "-o", tmp_path / file_name)
    assert b"Label 1005" in (tmp_path / file_name).read_bytes()


def test_segment_names_are_the_previous_levels(run_command, phantom_file, phantom, spine, tmp_path):
    spine.save(path := tmp_path / "a.seg.nrrd", scan=phantom.volume)
    path.write_bytes(path.read_bytes().replace(b"_Name:=L4\n", b"_Name:=L3\n"))
    assert "Renamed L3 to L4." in run_command("label", phantom_file, "--mask", path)[1]


def test_point_label_volume_is_refused(run_command, phantom_file, mask_path, tmp_path):
    assert "_seg.nii.gz" in run_command("label", phantom_file, "--mask", mask_path, "-o", tmp_path / "a.nii.gz")[2]


def test_force_does_not_replace_mask(run_command, phantom_file, mask_path):
    assert "another input" in run_command("label", phantom_file, "--mask", mask_path, "-o", mask_path, "--force")[2]


@pytest.mark.parametrize(("options", "expected_exit_code"), [([], 1), (["--confirm"], 0)])
def test_poor_fit_requires_confirmation(
    run_command, phantom_file, displaced_mask_path, tmp_path, options, expected_exit_code
):
    arguments = ["--mask", displaced_mask_path, "-o", tmp_path / "a_seg.nii.gz", *options]
    assert run_command("label", phantom_file, *arguments)[0] == expected_exit_code

"""The VerSe formats, compared with hand-computed values and with nibabel."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import OutputError, Vertebra, Volume
from SpineLabelerLib.writers.verse import get_axis_codes


def save_centroids(spine, volume, directory):
    spine.save(directory / "a_ctd.json", scan=volume, overwrite=True)
    return json.loads((directory / "a_ctd.json").read_bytes())


def test_centroids_have_voxel_coordinates_and_tptbox_header(point_spine, small_volume, tmp_path):
    assert save_centroids(point_spine, small_volume, tmp_path) == [
        {
            "direction": ["P", "I", "R"],
            "zoom": [2, 4, 5],
            "shape": [20, 30, 5],
            "origin": [-3, 20, 100],
            "rotation": [[0, 0, 1], [-1, 0, 0], [0, -1, 0]],
        },
        {"label": 19, "X": 4, "Y": 5, "Z": 1},
        {"label": 28, "X": 6, "Y": 12.25, "Z": 2},
        {"label": 20, "X": 9.75, "Y": 20, "Z": 3},
    ]


def test_levels_have_verse_values(point_spine, small_volume, tmp_path):
    values = {"C1": 1, "C7": 7, "T1": 8, "T12": 19, "T13": 28, "L1": 20, "L5": 24, "L6": 25, "S1": 26}
    spine = replace(point_spine, vertebrae=tuple(Vertebra(name, (2, 12, 80), 1) for name in values))
    assert [entry["label"] for entry in save_centroids(spine, small_volume, tmp_path)[1:]] == list(values.values())


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 1, 0)])
@pytest.mark.parametrize("flips", [(0, 0, 0), (1, 0, 1)])
def test_centroids_convert_to_ras_without_scan(point_spine, small_volume, tmp_path, order, flips):
    header, *entries = save_centroids(point_spine, reorder_axes(small_volume, order, flips), tmp_path)
    voxels = np.array([[entry[axis] for axis in "XYZ"] for entry in entries])
    ras = (voxels * header["zoom"]) @ np.transpose(header["rotation"]) + header["origin"]
    assert np.allclose(ras, [vertebra.ras for vertebra in point_spine.vertebrae])


@given(st.permutations(range(3)), st.tuples(*[st.booleans()] * 3), st.tuples(*[st.floats(-20, 20)] * 3))
def test_axis_codes_match_nibabel(order, flips, degrees):
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    volume = reorder_axes(Volume(np.zeros((2, 3, 4)), matrix), order, flips)
    assert tuple(get_axis_codes(volume)) == nib.aff2axcodes(volume.ijk_to_ras)


def test_steeply_oblique_scan_has_three_distinct_axis_codes():
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_euler("zx", [45, 30], degrees=True).as_matrix()
    assert get_axis_codes(Volume(np.zeros((2, 2, 2)), matrix)) in (["R", "A", "S"], ["A", "L", "S"])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii"])
def test_nibabel_reads_one_voxel_per_vertebra(point_spine, small_volume, tmp_path, suffix):
    point_spine.save(tmp_path / f"a{suffix}", scan=small_volume)
    image = nib.load(tmp_path / f"a{suffix}")
    labels = np.asarray(image.dataobj)
    assert image.shape == (20, 30, 5)
    assert np.allclose(image.affine, small_volume.ijk_to_ras)
    values_by_ijk = {tuple(ijk): labels[tuple(ijk)] for ijk in np.argwhere(labels)}
    assert values_by_ijk == {(4, 5, 1): 19, (6, 12, 2): 28, (10, 20, 3): 20}


@pytest.mark.parametrize("suffix", [".nrrd", ".mha"])
def test_itk_reads_voxel_at_lps_position(point_spine, small_volume, tmp_path, suffix):
    point_spine.save(tmp_path / f"a{suffix}", scan=small_volume)
    image = sitk.ReadImage(tmp_path / f"a{suffix}")
    assert image[image.TransformPhysicalPointToIndex((-7, -8, 51))] == 28


@pytest.mark.parametrize("name", ["a_ctd.json", "a.nrrd"])
def test_scan_that_excludes_a_vertebra_is_refused(point_spine, small_volume, tmp_path, name):
    with pytest.raises(OutputError, match="L1 lies outside this scan"):
        point_spine.save(tmp_path / name, scan=crop_volume(small_volume, j=slice(0, 15)))


def move_to_voxels(spine, small_volume, *voxels):
    moved = (
        replace(vertebra, ras=tuple(small_volume.to_ras(ijk)))
        for vertebra, ijk in zip(spine.vertebrae, voxels, strict=False)
    )
    return replace(spine, vertebrae=tuple(moved))


def test_center_within_one_voxel_of_edge_is_clamped(point_spine, small_volume, tmp_path):
    spine = move_to_voxels(point_spine, small_volume, (-0.9, -0.9, -0.9), (19.9, 29.9, 4.9), (1.236, 2, 3))
    spine.save(tmp_path / "a.nii", scan=small_volume)
    assert np.argwhere(nib.load(tmp_path / "a.nii").get_fdata()).tolist() == [[0, 0, 0], [1, 2, 3], [19, 29, 4]]
    assert save_centroids(spine, small_volume, tmp_path)[3]["X"] == 1.24


@pytest.mark.parametrize("ijk", [(0, 0, -1.1), (0, 0, 5.1)])
def test_center_beyond_one_voxel_of_edge_is_refused(point_spine, small_volume, tmp_path, ijk):
    with pytest.raises(OutputError, match="outside this scan"):
        save_centroids(move_to_voxels(point_spine, small_volume, ijk), small_volume, tmp_path)

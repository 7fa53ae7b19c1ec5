import numpy as np
import pytest
from scipy import ndimage

from SpineLabelerLib import Volume
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.vertebrae.crop import BODY_CENTER_INDEX, CROP_SHAPE
from SpineLabelerLib.vertebrae.segmentation import compute_poses, keep_one_component, paint_vertebrae

VOXEL_MM = np.array([3.0, 1.0, 1.0])
SCREW_INDEX = (75, 60, 44)
CENTERS_RAS = [(40, 60, 75), (40, 60, 45), (40, 60, 15)]


def predict_sphere(_hounsfield_units):
    """Return the logits of a sphere around the body's center that overlaps the neighbors' spheres."""
    offsets = np.moveaxis(np.indices(CROP_SHAPE), 0, -1) - BODY_CENTER_INDEX
    return (14 - np.linalg.norm(offsets, axis=-1)).astype(np.float32)


@pytest.fixture(scope="module")
def painted():
    volume = Volume(np.full((100, 90, 80), 200, np.int16), np.eye(4))
    volume.voxels[SCREW_INDEX] = 3000
    frame, label_map = SagittalFrame.from_volume(volume), Volume(np.zeros(volume.voxels.shape, np.uint8), np.eye(4))
    poses = compute_poses(frame, ["L4", "L5", "S1"], CENTERS_RAS)
    paint_vertebrae(label_map.standardize_axes().voxels, frame, poses, predict_sphere)
    return label_map.voxels


def build_mask_with_fragment(gap_voxels, fragment_length):
    mask = np.zeros((10, 40, 20), bool)
    mask[2:8, :15] = True
    mask[4, 15 + gap_voxels : 15 + gap_voxels + fragment_length, 8 : 8 + fragment_length] = True
    return mask


def test_sacrum_is_not_segmented(painted):
    assert np.unique(painted).tolist() == [0, VERSE_CODES["L4"], VERSE_CODES["L5"]]


def test_metal_is_excluded(painted):
    assert painted[75, 60, 43:46].tolist() == [VERSE_CODES["L4"], 0, VERSE_CODES["L4"]]


def test_overlap_is_divided_by_probability(painted):
    assert painted[[59, 61], 60, 40].tolist() == [VERSE_CODES["L5"], VERSE_CODES["L4"]]


def test_nearby_fragment_is_connected():
    mask = build_mask_with_fragment(gap_voxels=3, fragment_length=5)
    result = keep_one_component(mask, VOXEL_MM)
    assert result[mask].all()
    assert ndimage.label(result, np.ones((3, 3, 3)))[1] == 1
    assert result.sum() == mask.sum() + 3


@pytest.mark.parametrize(("gap_voxels", "fragment_length"), [(12, 5), (3, 1)], ids=["distant", "small"])
def test_other_fragment_is_removed(gap_voxels, fragment_length):
    result = keep_one_component(build_mask_with_fragment(gap_voxels, fragment_length), VOXEL_MM)
    assert np.array_equal(result, build_mask_with_fragment(0, 0))

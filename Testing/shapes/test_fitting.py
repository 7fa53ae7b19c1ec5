"""Body shapes in results, and label maps on the scan's grid."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes
from support.spines import get_centers, get_levels

from SpineLabelerLib import Spine, Status, Volume, label_spine, read_scan, segment_bodies, segment_discs
from SpineLabelerLib.datasets.body_masks import extract_label_mask, interpolate_mask
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY
from SpineLabelerLib.result import corrections

L3_INDEX = 4
"""The index of L3 in the phantom's result."""
PHANTOM_HEIGHTS_MM = {"L1": 26, "L2": 27, "L3": 27.5, "L4": 27}


@pytest.fixture(scope="module")
def mask(phantom, spine):
    return segment_bodies(phantom.volume, spine)


def get_label_at(mask, ras):
    return mask.voxels[tuple(np.rint(mask.to_ijk(ras)[::-1]).astype(int))]


def test_phantom_bodies_have_true_centers_and_heights(phantom, spine):
    for vertebra in (body for body in spine.vertebrae if body.name in PHANTOM_HEIGHTS_MM):
        superior_anterior, superior_posterior, inferior_posterior, inferior_anterior = np.array(vertebra.corners)
        assert np.linalg.norm(np.subtract(vertebra.ras, phantom.centres[vertebra.name])) < 1.2
        # Wedged by the lordosis.
        walls = np.linalg.norm([superior_posterior - inferior_posterior, superior_anterior - inferior_anterior], axis=1)
        assert walls.mean() == pytest.approx(PHANTOM_HEIGHTS_MM[vertebra.name], abs=1.5)
        assert superior_anterior[1] - superior_posterior[1] > 25
        assert superior_anterior[2] - inferior_anterior[2] > 20


def test_phantom_bodies_have_true_sagittal_angles(spine):
    angles = {body.name: np.degrees(np.arcsin(body.axes.up[1])) for body in spine.vertebrae if body.shape}
    # The phantom's L5 is angled by 12 degrees at its superior endplate, and by 29 at its inferior endplate.
    assert (angles["L1"], angles["L5"]) == pytest.approx((-13, 20.5), abs=3)


def test_disc_plane_bisects_endplates(spine):
    disc, (upper, lower) = spine.discs[-1], spine.vertebrae[-2:]
    angles = [np.arcsin(normal[1]) for normal in (upper.endplates[1].normal, disc.normal, lower.endplates[0].normal)]
    assert angles[1] == pytest.approx((angles[0] + angles[2]) / 2, abs=0.005)
    assert np.allclose(disc.ras, np.mean([upper.shape.middles[1], lower.shape.middles[0]], 0))


def test_shapes_stay_with_bodies_after_renumbering(spine):
    shifted = corrections.shift_levels(spine, -1)
    assert (shifted.vertebrae[L3_INDEX].name, shifted.vertebrae[L3_INDEX].corners) == (
        "L2",
        spine.vertebrae[L3_INDEX].corners,
    )


def test_shapes_follow_transform_and_round_trip(spine, tmp_path):
    rotation = Rotation.from_euler("zx", [30, 10], degrees=True)
    corrections.transform_spine(spine, lambda points: points @ rotation.as_matrix().T).save(tmp_path / "a.json")
    rotated = Spine.load(tmp_path / "a.json").with_pins({})
    assert np.allclose(rotated.vertebrae[L3_INDEX].corners, rotation.apply(spine.vertebrae[L3_INDEX].corners))
    assert np.allclose(rotated.vertebrae[L3_INDEX].axes, rotation.apply(spine.vertebrae[L3_INDEX].axes))


def test_moved_point_keeps_shape_only_inside_body(spine):
    body = spine.vertebrae[L3_INDEX]
    assert (
        corrections.move_vertebra(spine, L3_INDEX, np.add(body.ras, [3, 4, 2])).vertebrae[L3_INDEX].shape == body.shape
    )
    assert corrections.move_vertebra(spine, L3_INDEX, np.add(body.ras, [0, -25, 0])).vertebrae[L3_INDEX].shape is None


def test_added_point_gets_shape_without_moving(phantom, spine):
    point = tuple(np.add(spine.vertebrae[L3_INDEX].ras, [2, 2, -2]))
    added = corrections.add_vertebra(corrections.delete_vertebra(spine, L3_INDEX), point).confirm()
    assert added.vertebrae[L3_INDEX].shape is None
    shaped = added.with_shapes(phantom.volume)
    assert shaped.vertebrae[L3_INDEX].ras == point
    assert shaped.confirmed
    assert get_levels(shaped) == get_levels(spine)
    assert np.abs(np.subtract(shaped.vertebrae[L3_INDEX].corners, spine.vertebrae[L3_INDEX].corners)).max() < 2


def test_point_in_muscle_gets_no_shape_or_mask(phantom, spine):
    misplaced = corrections.move_vertebra(spine, L3_INDEX, np.add(spine.vertebrae[L3_INDEX].ras, [0, -65, 0])).confirm()
    assert misplaced.with_shapes(phantom.volume).vertebrae[L3_INDEX].shape is None
    assert 22 not in segment_bodies(phantom.volume, misplaced).voxels


def test_truncated_body_has_no_shape(phantom, spine):
    row = round(phantom.volume.to_ijk(spine.vertebrae[1].ras)[1])
    without_shapes = replace(spine, column=replace(spine.column, shapes=()))
    truncated, complete = without_shapes.with_shapes(crop_volume(phantom.volume, j=slice(row - 6, None))).vertebrae[1:3]
    assert truncated.shape is None
    assert complete.shape


def test_body_masks_have_verse_labels_at_body_centers(phantom, spine, mask):
    assert mask.voxels.shape == phantom.volume.voxels.shape
    assert np.allclose(mask.ijk_to_ras, phantom.volume.ijk_to_ras)
    assert [get_label_at(mask, vertebra.ras) for vertebra in spine.vertebrae] == [18, 19, 20, 21, 22, 23, 24, 26]
    assert np.linalg.norm(mask.to_ras(np.argwhere(mask.voxels == 22).mean(0)[::-1]) - get_centers(spine)["L3"]) < 1


def test_disc_masks_have_label_of_superior_body(phantom, spine, mask):
    discs = segment_discs(phantom.volume, spine)
    assert [get_label_at(discs, disc.ras) for disc in spine.discs] == [18, 19, 20, 21, 22, 23, 24]
    assert np.mean(mask.voxels[discs.voxels > 0] > 0) < 0.02


def test_masks_follow_corrections_in_any_axis_order(phantom, spine, mask):
    order, flips = (1, 2, 0), (True, False, True)
    other = segment_bodies(reorder_axes(phantom.volume, order, flips), corrections.shift_levels(spine, -1))
    assert np.array_equal(other.voxels == 21, reorder_axes(mask, order, flips).voxels == 22)


def test_masks_of_uncertain_result_carry_its_reasons(phantom, spine):
    with pytest.warns(UserWarning, match="uncertain. A reason"):
        mask = segment_bodies(phantom.volume, replace(spine, status=Status.UNCERTAIN, reasons=("A reason.",)))
    assert mask.doubts == ("A reason.",)


def test_missing_shape_network_falls_back_to_bundled_network(phantom, spine, tmp_path):
    model_directory = shutil.copytree(
        BUNDLED_MODEL_DIRECTORY, tmp_path / "model", ignore=shutil.ignore_patterns("shapes.onnx")
    )
    manifest = json.loads((model_directory / "model.json").read_bytes())
    del manifest["methods"]["shapes"]
    (model_directory / "model.json").write_text(json.dumps(manifest))
    assert label_spine(phantom.volume, model=model_directory).vertebrae == spine.vertebrae


@pytest.mark.parametrize(
    ("case", "min_dice"), [("mr-lumbar/chu/chu2015_05", 0.88), ("mr-lumbar/spider-slabs/spider_007_t2space", 0.92)]
)
def test_masks_overlap_reference_masks(case, min_dice):
    predicted = segment_bodies(get_corpus_path(f"validation/{case}.nii.gz")).voxels
    reference = read_scan(get_corpus_path(f"validation/{case}_mask.nii.gz")).voxels
    for label_value in range(20, 25):
        assert (
            2
            * np.sum((predicted == label_value) & (reference == label_value))
            / (np.sum(predicted == label_value) + np.sum(reference == label_value))
            > min_dice
        )


@pytest.mark.parametrize("degrees", [(0, 20, 0), (10, -20, 15)])
def test_points_lie_in_bodies_in_oblique_stack(degrees):
    scan = read_scan(get_corpus_path("validation/mr-lumbar/chu/chu2015_02.nii.gz"))
    reference = read_scan(get_corpus_path("validation/mr-lumbar/chu/chu2015_02_mask.nii.gz"))
    rotation, middle = (
        Rotation.from_euler("xyz", degrees, degrees=True),
        scan.to_ras(np.array(scan.voxels.shape[::-1]) / 2),
    )
    matrix = np.diag([4.0, 1.5, 1.5, 1])
    matrix[:3, 3] = -90, -110, -170
    oblique = Volume(np.zeros((228, 148, 46), np.float32), matrix)

    def to_patient(ras):
        return rotation.apply(np.reshape(ras, (-1, 3))) + middle

    indices = scan.to_ijk(to_patient(oblique.to_ras(np.argwhere(oblique.voxels == 0)[:, ::-1])))[:, ::-1]
    oblique.voxels.flat = ndimage.map_coordinates(scan.voxels, indices.T, order=1)
    detected = get_centers(label_spine(oblique))
    for label_value in range(20, 25):
        assert (
            interpolate_mask(extract_label_mask(reference, label_value), to_patient(detected[f"L{label_value - 19}"]))
            == 1
        )


def test_points_lie_in_bodies_in_severe_scoliosis():
    scan = read_scan(get_corpus_path("validation/ct/tcia/LUNG1-001.nii.gz")).standardize_axes()

    def compute_lateral_shift_mm(heights):
        return 35 * np.sin(2 * np.pi * np.asarray(heights) / 260)

    heights = scan.to_ras(np.arange(len(scan.voxels))[:, None] * [0, 0, 1])[:, 2]
    shifts = np.rint(compute_lateral_shift_mm(heights) / scan.spacing[0]).astype(int)
    bent = np.array([np.roll(plane, shift, 1) for plane, shift in zip(scan.voxels, shifts, strict=True)])
    bent = Volume(bent, scan.ijk_to_ras)
    spine = label_spine(bent)
    detected, mask = np.array(list(get_centers(spine).values())), segment_bodies(bent, spine.confirm())
    labels = json.loads(get_corpus_path("validation/ct/tcia/LUNG1-001.json").read_bytes())["vertebrae"]
    for right, anterior, superior in (label["ras"] for label in labels if label["name"][0] == "T"):
        assert (
            np.linalg.norm(detected - [right + compute_lateral_shift_mm(superior), anterior, superior], axis=1).min()
            < 7.5
        )
        assert get_label_at(mask, [right + compute_lateral_shift_mm(superior), anterior, superior]) > 0

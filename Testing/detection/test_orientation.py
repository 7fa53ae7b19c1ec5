"""Scans whose headers have the wrong orientation."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import assert_same_vertebrae, get_centers, get_reason_codes, make_column

from SpineLabelerLib import InputError, Volume, label_spine, read_scan, segment_bodies
from SpineLabelerLib.detection.network.detector import NetworkDetector
from SpineLabelerLib.detection.orientation import NO_DETECTIONS, detect_with_orientation_check
from SpineLabelerLib.evaluation.perturbations import rotate_header
from SpineLabelerLib.geometry.orientations import ORIENTATIONS
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import load_labeler
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.slice_levels import slice_levels
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.uncertainty import ReasonCode
from SpineLabelerLib.writers.overview_image import render_labeled_reformats

UPSIDE_DOWN = np.diag([-1, 1, -1])
ANTEROPOSTERIOR_FLIP = np.diag([-1, -1, 1])
LATERAL_DECUBITUS = np.array([[0, 1, 0], [-1, 0, 0], [0, 0, 1]])
SAGITTAL_AS_AXIAL = np.array([[0, 1, 0], [0, 0, 1], [1, 0, 0]])


def rotate_result(spine, rotation):
    return corrections.transform_spine(spine, lambda points: points @ rotation.T)


def assert_reoriented_with_warning(volume, upright, rotation):
    spine = label_spine(rotate_header(volume, rotation))
    assert_same_vertebrae(spine, rotate_result(upright, rotation), 0.01)
    assert np.array_equal(spine.orientation, rotation.T)
    assert spine.status == "uncertain"
    assert get_reason_codes(spine)[0] == ReasonCode.ACQUISITION_WARNING
    assert [row.value for row in spine.measurements] == pytest.approx(
        [row.value for row in upright.measurements], abs=0.1
    )


@pytest.fixture(scope="module")
def sagittal_slice(phantom):
    return phantom.volume.extract_slice(6)


@pytest.fixture
def detector_calls(monkeypatch):
    """Records "detect", "estimate" or "single pass" for each call of the corresponding detector method."""
    labels = []

    def record_calls(label, method):
        monkeypatch.setattr(
            NetworkDetector, method.__name__, lambda *arguments: labels.append(label) or method(*arguments)
        )

    record_calls("detect", NetworkDetector.detect)
    record_calls("estimate", NetworkDetector.estimate_spine_length)
    record_calls("single pass", NetworkDetector.run_single_pass)
    return labels


def test_slice_orientation_is_recovered_from_all_23_wrong_headers(sagittal_slice):
    detector = load_labeler(ModelDirectory.open(), None).detector
    for rotation in ORIENTATIONS[1:]:
        assert np.array_equal(
            detect_with_orientation_check(rotate_header(sagittal_slice, rotation), detector).frame.orientation,
            rotation.T,
        )


def test_sagittal_slice_with_axial_header_is_labeled(sagittal_slice):
    assert_reoriented_with_warning(sagittal_slice, label_spine(sagittal_slice), SAGITTAL_AS_AXIAL)


@pytest.mark.parametrize("scan", ["mr-lumbar/chu/chu2015_02", "ct/tcia/LUNG1-001"])
def test_real_scans_are_labeled_under_common_wrong_headers(scan):
    volume = read_scan(get_corpus_path(f"validation/{scan}.nii.gz"))
    upright = label_spine(volume)
    assert ReasonCode.ACQUISITION_WARNING not in get_reason_codes(upright)
    for rotation in (UPSIDE_DOWN, ANTEROPOSTERIOR_FLIP, LATERAL_DECUBITUS, SAGITTAL_AS_AXIAL):
        assert_reoriented_with_warning(volume, upright, rotation)


def test_pin_on_upside_down_scan_keeps_order_and_warning(phantom, spine):
    expected = rotate_result(spine, UPSIDE_DOWN)
    pinned = label_spine(rotate_header(phantom.volume, UPSIDE_DOWN), pins={"L3": get_centers(expected)["L3"]})
    assert_same_vertebrae(pinned, expected)
    assert len(pinned.reasons) == 1
    assert "the head lies towards the file's inferior." in pinned.reasons[0]
    assert pinned.confirm().status == "confident"


def test_mirrored_header_gives_correct_levels(sagittal_slice):
    mirror = np.diag([1, -1, 1])
    spine = label_spine(rotate_header(sagittal_slice, mirror))
    assert_same_vertebrae(spine, rotate_result(label_spine(sagittal_slice), mirror))
    assert "the front lies towards the file's posterior." in spine.reasons[0]


def test_2d_image_facing_right_is_reoriented(sagittal_slice):
    pixels = sagittal_slice.standardize_axes().voxels[:, :, 0].repeat(3, 0).repeat(3, 1)
    facing_left, facing_right = (label_spine(Volume.from_2d_image(image)) for image in (pixels, pixels[:, ::-1]))
    assert list(get_centers(facing_right)) == list(get_centers(facing_left)) != []
    assert get_reason_codes(facing_right)[0] == ReasonCode.ACQUISITION_WARNING


def test_true_axial_and_coronal_slices_are_rejected(ct):
    standardized = ct.standardize_axes()
    _, column, row = np.rint(standardized.to_ijk(label_spine(ct).vertebrae[3].ras)).astype(int)
    with pytest.raises(InputError, match="single axial slice"):
        label_spine(crop_volume(standardized, k=slice(row, row + 1)))
    with pytest.raises(InputError, match="single coronal slice"):
        label_spine(crop_volume(standardized, j=slice(column, column + 1)))


def test_correctly_oriented_scan_needs_one_detection(phantom, ct, detector_calls):
    label_spine(phantom.volume), label_spine(ct)
    assert detector_calls == ["detect", "detect"]


def test_limb_skips_flipped_orientations_and_has_no_spine(detector_calls):
    spine = label_spine(get_corpus_path("train/no-spine/tcia/STS_042.nii.gz"))
    assert (spine.status, spine.reasons) == ("no-spine", ())
    assert detector_calls.count("detect") == 1
    assert detector_calls.count("estimate") <= 16


def test_orientations_are_24_rotations_of_cube():
    assert len(np.unique(ORIENTATIONS, axis=0)) == 24
    assert np.array_equal(ORIENTATIONS[0], np.eye(3))
    assert np.allclose(np.linalg.det(ORIENTATIONS), 1)


def test_orientation_follows_transforms_and_round_trips(spine):
    rotation_30_degrees = np.array([[2, 0, 0], [0, 3**0.5, -1], [0, 1, 3**0.5]]) / 2
    spine = rotate_result(spine, rotation_30_degrees)
    assert np.array_equal(spine.orientation, np.eye(3))
    spine = from_json(to_json(rotate_result(spine, rotation_30_degrees)))
    assert np.array_equal(spine.orientation, [[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.fixture
def misoriented(phantom, spine):
    """The phantom with a wrong header, and its result."""
    return rotate_header(phantom.volume, SAGITTAL_AS_AXIAL), rotate_result(spine, SAGITTAL_AS_AXIAL)


def test_masks_use_result_orientation(phantom, spine, misoriented):
    volume, result = misoriented
    assert np.mean(segment_bodies(volume, result).voxels != segment_bodies(phantom.volume, spine).voxels) < 1e-5


def test_images_use_result_orientation(phantom, spine, misoriented):
    volume, result = misoriented
    for image, upright in zip(
        render_labeled_reformats(result, volume, 200), render_labeled_reformats(spine, phantom.volume, 200), strict=True
    ):
        assert np.abs(np.subtract(image, upright, dtype=float)).mean() < 0.1


def test_slice_levels_use_result_orientation(phantom, spine, misoriented):
    volume, result = misoriented
    assert slice_levels(result, volume) == slice_levels(spine, phantom.volume)


def test_shape_fitting_uses_result_orientation(misoriented):
    volume, result = misoriented
    added_again = corrections.add_vertebra(corrections.delete_vertebra(result, 2), result.vertebrae[2].ras).with_shapes(
        volume
    )
    assert np.allclose(added_again.vertebrae[2].corners, result.vertebrae[2].corners, atol=1.5)


def test_single_body_result_keeps_orientation():
    single_body = rotate_result(assign_levels(make_column(["L3"])), UPSIDE_DOWN)
    below = np.add(single_body.vertebrae[0].ras, [0, 0, 30])
    assert corrections.add_vertebra(single_body, below).vertebrae[1].ras == pytest.approx(below)
    assert list(get_centers(single_body.with_pins({"L4": below}))) == ["L3", "L4"]
    assert single_body.build_centerline()[0, 2] < single_body.build_centerline()[-1, 2]


@pytest.mark.parametrize("shape", [(100, 100, 100), (100, 100, 1)])
def test_long_scan_with_coarse_voxels_is_rejected(shape):
    volume = Volume(np.zeros(shape, np.uint8), np.diag([29.9, 29.9, 29.9, 1]))
    with pytest.raises(InputError, match=r"voxel size .* cannot be correct"):
        label_spine(volume)


@pytest.mark.parametrize(
    ("shape", "spacing", "spacing_known"),
    [((220, 128, 128), (6.5, 6.5, 10), True), ((2000, 2000, 1), (1, 1, 1), True), ((100, 100, 1), (1, 30, 30), False)],
    ids=["coarse whole-body scan", "large image", "unknown spacing"],
)
def test_large_plausible_scan_reaches_detector(shape, spacing, spacing_known):
    volume = Volume(np.zeros(shape, np.uint8), np.diag([*spacing, 1]), spacing_known)
    detector = SimpleNamespace(detect=lambda frame, rescale: NO_DETECTIONS)
    assert detect_with_orientation_check(volume, detector).detections is NO_DETECTIONS

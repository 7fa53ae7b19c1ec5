import os
import subprocess
import sys
from itertools import permutations, product

import numpy as np
import pytest
import SimpleITK as sitk
from support.corpus import REPOSITORY_ROOT, get_corpus_path
from support.scans import crop_volume, reorder_axes
from support.spines import assert_same_vertebrae, get_centers, get_levels, get_reason_codes, list_levels

import SpineLabelerLib
from SpineLabelerLib import InputError, Volume, label_spine, read_scan, segment_bodies
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.evaluation.perturbations import apply_scale, crop_landmarks, simulate_scoliosis
from SpineLabelerLib.evaluation.scoring import compute_metrics, score_result
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.readers.masks import MaskAsScanError
from SpineLabelerLib.spine.uncertainty import ReasonCode


@pytest.fixture(scope="module")
def sagittal_stack():
    return read_scan(get_corpus_path("validation/mr-lumbar/chu/chu2015_02.nii.gz"))


def score_cases(directory, transform_case=lambda volume, case: (volume, case), **options):
    cases = (transform_case(read_scan(case.scan), case) for case in find_cases(get_corpus_path(directory)))
    return [score_result(case, label_spine(volume, **options)) for volume, case in filter(None, cases)]


def test_phantom_levels_are_correct_and_confident(phantom, spine):
    assert spine.status == "confident"
    assert not spine.reasons
    assert get_levels(spine) == list(phantom.centres)


def test_phantom_centers_are_accurate(phantom, spine):
    errors = np.array([get_centers(spine)[name] - ras for name, ras in phantom.centres.items()])
    assert np.linalg.norm(errors, axis=1).max() < 4
    assert np.abs(errors[:, 0]).max() < 1.5


def test_all_48_axis_orders_give_same_result(sagittal_stack):
    """Labeling reads only the frame, so all 48 frames are compared. Eight copies, which cover every permutation and
    every combination of flips, are also labeled."""
    expected, frame = label_spine(sagittal_stack), SagittalFrame.from_volume(sagittal_stack)
    for (order_index, order), (flip_index, flips) in product(
        enumerate(permutations(range(3))), enumerate(product((0, 1), repeat=3))
    ):
        copy = reorder_axes(sagittal_stack, order, flips)
        copy_frame = SagittalFrame.from_volume(copy)
        assert np.array_equal(copy_frame.volume.voxels, frame.volume.voxels)
        assert np.allclose(copy_frame.frame_to_ras, frame.frame_to_ras)
        assert np.allclose(copy_frame.index_to_frame, frame.index_to_frame)
        if flip_index % 6 == order_index:
            assert_same_vertebrae(label_spine(copy), expected, 1.0)


@pytest.mark.parametrize("padding_mm", [90, 150, 300])
def test_off_center_spine_is_detected(padding_mm):
    """Soft tissue on one side moves the spine to the edge of the narrow search, beyond it, and beyond the wide one."""
    chest = read_scan(get_corpus_path("train/ct/tcia/LIDC-IDRI-0003.nii.gz")).standardize_axes()
    expected = label_spine(chest)
    padding = np.full((*chest.voxels.shape[:2], round(padding_mm / chest.spacing[0])), 40, chest.voxels.dtype)
    asymmetric = Volume(np.concatenate([chest.voxels, padding], 2), chest.ijk_to_ras)
    assert_same_vertebrae(label_spine(asymmetric), expected, 5.0)  # The truncated last body is located less precisely.


def test_oblique_resampling_gives_same_result(sagittal_stack):
    image = sagittal_stack.to_sitk()
    rotation = np.reshape(sitk.Euler3DTransform((0, 0, 0), 0.2, 0.1, -0.12).GetMatrix(), (3, 3))
    size, spacing = np.array([110, 300, 440]), np.array([1.5, 1.0, 1.0])
    center = image.TransformContinuousIndexToPhysicalPoint([(order_index - 1) / 2 for order_index in image.GetSize()])
    origin = center - rotation @ (size * spacing / 2)
    oblique = sitk.Resample(image, size.tolist(), sitk.Transform(), sitk.sitkLinear, origin, spacing, rotation.ravel())
    assert_same_vertebrae(label_spine(oblique), label_spine(sagittal_stack), 2.0)


def test_single_slice_gives_same_result(phantom, spine):
    assert_same_vertebrae(label_spine(phantom.volume.extract_slice(6)), spine, 4.0)


@pytest.mark.parametrize("directory", ["mr-lumbar/chu", "mr-lumbar/spider-slabs", "mr-upper/sct", "ct/openkbp"])
def test_validation_scans_are_labeled_correctly(directory):
    assert all(result.is_correct for result in score_cases("validation/" + directory))


def test_extra_vertebra_is_reported_as_variant():
    spine = label_spine(get_corpus_path("validation/ct/tcia/interobs05.nii.gz"))
    assert get_levels(spine)[-25:] == [*list_levels("C2", "L5"), "L6", "S1"]
    assert spine.status == "uncertain"
    assert get_reason_codes(spine)[0] == ReasonCode.ANATOMICAL_VARIANT


def test_scans_without_landmarks_are_detected_and_uncertain():
    results = score_cases("validation/mr-lumbar/spider-slabs", crop_landmarks)
    assert compute_metrics(results)["found"].value >= 0.98
    assert {result.spine.status for result in results} == {"uncertain"}
    assert all(result.spine.runner_up for result in results)


@pytest.mark.parametrize(("perturbation", "amount"), [(apply_scale, 0.5), (apply_scale, 2.0), (simulate_scoliosis, 25)])
def test_scaling_and_scoliosis_preserve_levels(perturbation, amount):
    results = score_cases("validation/mr-lumbar/chu", lambda volume, case: perturbation(volume, case, amount))
    assert all(result.is_correct for result in results)


@pytest.mark.parametrize(
    "voxels",
    [
        np.zeros((15, 200, 200)),
        np.full((1, 90, 90), np.nan),
        np.random.default_rng(0).random((15, 256, 256)),
        np.ones((1, 1, 1)),
        np.eye(3)[None],
    ],
    ids=["blank", "not a number", "noise", "one voxel", "tiny"],
)
@pytest.mark.parametrize("detector", ["network", "dpm", "icf", "cascade"])
def test_image_without_spine_gives_empty_result(phantom, voxels, detector):
    spine = label_spine(Volume(voxels, phantom.volume.ijk_to_ras), detector=detector)
    assert (spine.status, spine.vertebrae, spine.discs) == ("no-spine", (), ())


def test_limb_has_no_spine():
    assert label_spine(get_corpus_path("validation/no-spine/tcia/STS_047.nii.gz")).status == "no-spine"


def test_head_has_no_spine():
    volume = read_scan(get_corpus_path("validation/ct/tcia/interobs05.nii.gz")).standardize_axes()
    assert label_spine(crop_volume(volume, slice(0, 26))).status == "no-spine"


@pytest.mark.parametrize(("detector", "min_correct_count"), [("dpm", 10), ("icf", 9), ("cascade", 8)])
def test_sliding_window_detectors_label_validation_scans(detector, min_correct_count):
    results = score_cases("validation/mr-lumbar/spider-slabs", detector=detector)
    assert sum(result.is_correct for result in results) >= min_correct_count
    assert not any(result.is_confident_error for result in results)


def test_dpm_labels_cervical_scan():
    assert score_cases("validation/mr-upper/sct", detector="dpm")[0].is_correct


def test_dpm_needs_only_packages_bundled_with_slicer():
    program = """
import sys
sys.modules.update(dict.fromkeys(["onnxruntime", "torch", "sklearn", "tqdm", "matplotlib"]))
from SpineLabelerLib import SpineLabelerError, label_spine, make_phantom
print(label_spine(make_phantom().volume, detector="dpm").vertebrae[-1].name)
try:
    label_spine(make_phantom().volume)
except SpineLabelerError as error:
    print(error)
"""
    completed = subprocess.run(
        [sys.executable, "-c", program], cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True
    )
    assert completed.stdout.startswith("S1\nThe network needs onnxruntime")


def test_single_axial_slice_is_refused(phantom):
    with pytest.raises(InputError, match="single axial slice"):
        label_spine(crop_volume(phantom.volume, j=slice(100, 101)))


def test_single_coronal_slice_is_refused(phantom):
    with pytest.raises(InputError, match="single coronal slice"):
        label_spine(crop_volume(phantom.volume, i=slice(100, 101)))


@pytest.mark.parametrize(
    ("options", "message"), [({"detector": "best"}, "no detector 'best'"), ({"model": "nowhere"}, "not a model")]
)
def test_invalid_option_is_named_in_error(phantom, options, message):
    with pytest.raises(InputError, match=message):
        label_spine(phantom.volume, **options)


def test_onnxruntime_telemetry_is_disabled_before_import():
    program = (
        "import os, sys, SpineLabelerLib; print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules)"
    )
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    completed = subprocess.run(
        [sys.executable, "-c", program],
        cwd=REPOSITORY_ROOT,
        env=environment,
        capture_output=True,
        text=True,
        check=True,
    )
    assert completed.stdout.split() == ["1", "False"]


def test_sliding_window_detector_is_not_confident_on_ct(ct):
    spine = label_spine(ct, detector="icf")
    assert spine.status != "confident"
    assert "made for MR" in " ".join(spine.reasons)  # A result without a spine has no reason codes.


def test_shapes_are_fitted_once_onnxruntime_is_installed(phantom, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "onnxruntime", None)
        assert not any(vertebra.shape for vertebra in label_spine(phantom.volume, detector="dpm").vertebrae)
    assert any(vertebra.shape for vertebra in label_spine(phantom.volume, detector="dpm").vertebrae)


@pytest.mark.parametrize("name", SpineLabelerLib.__all__)
def test_public_name_is_importable(name):
    assert getattr(SpineLabelerLib, name).__name__ == name


def test_mask_is_refused_as_scan(phantom, spine):
    with pytest.raises(MaskAsScanError):
        label_spine(segment_bodies(phantom.volume, spine))

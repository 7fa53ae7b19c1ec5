"""Training of the shape network, and the filtering of teacher masks. The teacher requires a download, and is mocked."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from support.corpus import get_corpus_path

from SpineLabelerLib import read_scan, segment_bodies
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.shapes import network_io
from SpineLabelerLib.shapes.crops import CropPose
from SpineLabelerLib.training.shapes import dataset, teacher_masks
from SpineLabelerLib.training.shapes.deformation import sample_body_crop
from SpineLabelerLib.training.shapes.network import ShapeUNet
from SpineLabelerLib.training.shapes.patches import PatchChannel, PatchOrigin, iter_body_patches
from SpineLabelerLib.training.shapes.teacher import TEACHER_GRID
from SpineLabelerLib.training.shapes.teacher_masks import TeacherPrediction, extract_plausible_mask
from SpineLabelerLib.training.shapes.trimming import trim_lateral_walls

BOX_AREA = 0.71
"""Of the default box, in square level heights."""
L3_LABEL_VALUE = 22


def build_box_logits(half_height=0.37, half_depth=0.48, inferior_offset=0.0, slope=100):
    rows, columns = TEACHER_GRID.offsets[:, None], TEACHER_GRID.offsets
    return slope * np.minimum(half_height - np.abs(rows - inferior_offset), half_depth - np.abs(columns))


def build_prediction(logits, score=0.93):
    return TeacherPrediction("L3", CropPose(np.zeros(3), 35.0, 0.0), np.zeros_like(logits), logits, score)


@pytest.fixture(scope="module")
def wide_patch():
    case = find_cases(get_corpus_path("train/mr-lumbar/myosegmentum"))[0]
    return next(iter_body_patches(case, None, np.random.default_rng(0)))


@pytest.fixture
def directory_without_masks(tmp_path):
    (directory := tmp_path / "scans").mkdir()
    for suffix in (".nii.gz", ".json"):
        shutil.copy(get_corpus_path(f"train/mr-lumbar/sudirman/sudirman_0002_t1{suffix}"), directory / f"a{suffix}")
    return directory


def test_network_mixes_slices_within_crop_but_not_across_crops():
    torch.manual_seed(0)
    network, rng = ShapeUNet().eval(), np.random.default_rng(0)
    image, perturbation = rng.normal(size=(2, 3, 48, 48))

    def predict_last_slice_center(*images):
        inputs = [network_io.build_input_channels(image, np.ones((48, 48)), np.zeros(3)) for image in images]
        strip = network_io.as_strip(np.concatenate([np.pad(crop, dataset.SEPARATOR_PADDING) for crop in inputs], 1))
        return network(torch.from_numpy(strip[None]))[0][0, network_io.BODY_CHANNEL, 2 * 48 + 24, 24].item()

    baseline = predict_last_slice_center(image, image)
    next_crop_effect = predict_last_slice_center(image, 9 * perturbation) - baseline
    image[1] = 9 * perturbation[1]
    adjacent_slice_effect = predict_last_slice_center(image, image) - baseline
    assert abs(adjacent_slice_effect) > 100 * abs(next_crop_effect)


@pytest.mark.parametrize("seed", range(20))
def test_mask_follows_image_through_random_deformation(wide_patch, seed):
    channels = wide_patch.channels.copy()
    channels[PatchChannel.IMAGE] = channels[PatchChannel.BODY]
    crop = sample_body_crop(replace(wide_patch, channels=channels), 99, np.random.default_rng(seed))
    assert np.array_equal(crop.image, crop.channels[PatchChannel.BODY])
    assert crop.image.max() > 0.9


def test_midline_target_passes_through_body_centroid(wide_patch):
    errors = []
    for seed in range(20):
        crop = sample_body_crop(wide_patch, 99, np.random.default_rng(seed))
        body = crop.channels[PatchChannel.BODY]
        if crop.midline is not None and body[[0, -1]].max() == 0:
            centroid = np.average(crop.lateral_offsets, weights=body.sum((1, 2)))
            errors.append(abs(np.average(crop.midline, weights=body) - centroid))
    assert max(errors) <= 0.06


def test_trimming_keeps_middle_slice(wide_patch):
    index = (PatchChannel.BODY, np.abs(wide_patch.lateral_offsets).argmin())
    assert np.array_equal(trim_lateral_walls(wide_patch).channels[index], wide_patch.channels[index])


def test_trimming_narrows_mask_most_at_waist(wide_patch):
    original, trimmed = (patch.channels[PatchChannel.BODY] for patch in (wide_patch, trim_lateral_walls(wide_patch)))
    assert 0.7 < trimmed.sum() / original.sum() < 0.95
    waist_fraction, endplate_fraction = (trimmed[:, row].sum() / original[:, row].sum() for row in (52, 62))
    assert waist_fraction < endplate_fraction - 0.03


def test_plausible_teacher_mask_is_accepted():
    mask = extract_plausible_mask(build_prediction(build_box_logits()))
    assert mask.sum() * TEACHER_GRID.pixel_size**2 == pytest.approx(BOX_AREA, abs=0.03)


@pytest.mark.parametrize(
    "prediction",
    [
        pytest.param(build_prediction(build_box_logits(), score=0.6), id="low score"),
        pytest.param(build_prediction(build_box_logits(half_height=0.55)), id="includes discs"),
        pytest.param(build_prediction(build_box_logits(inferior_offset=0.25)), id="off center"),
        pytest.param(build_prediction(build_box_logits(0.15, 0.2)), id="too small"),
        pytest.param(build_prediction(build_box_logits(slope=8)), id="unstable boundary"),
        pytest.param(build_prediction(-build_box_logits()), id="inverted"),
    ],
)
def test_implausible_teacher_mask_is_rejected(prediction):
    assert extract_plausible_mask(prediction) is None


def test_outline_command_output_yields_training_patches(run_command, directory_without_masks, tmp_path, monkeypatch):
    class MockTeacher:
        def segment_images(self, images, regions):
            return np.array([build_box_logits()] * len(images)), np.full(len(images), 0.9)

    monkeypatch.setattr(teacher_masks, "SamTeacher", MockTeacher)
    output_directory = tmp_path / "outlines"
    exit_code, stdout, _ = run_command("outline", directory_without_masks, "-o", output_directory)
    assert exit_code == 0
    assert "7 of 7" in stdout
    assert (output_directory / "sheet-01.png").exists()
    (case,) = find_cases(directory_without_masks)
    patches = list(iter_body_patches(case, output_directory, np.random.default_rng(0)))
    assert [patch.origin for patch in patches] == [PatchOrigin.TEACHER] * 7
    assert patches[3].channels[PatchChannel.BODY].sum() / 255 / 34**2 == pytest.approx(BOX_AREA, abs=0.03)


def test_shape_training_requires_masks(run_command, directory_without_masks, tmp_path):
    _, _, stderr = run_command("train", directory_without_masks, "--detector", "shapes", "-o", tmp_path / "model")
    assert "requires masks or --outlines" in stderr


def test_fine_tuning_learns_custom_mask_convention(run_command, phantom, spine, tmp_path, monkeypatch):
    """The training masks exclude the posterior 5 mm of each body."""
    monkeypatch.setattr(dataset, "BATCH_SIZE", 1)
    original = segment_bodies(phantom.volume, spine)
    training_mask = original.voxels * (np.roll(original.voxels, -5, 2) == original.voxels)
    scan_directory, model_directory = tmp_path / "scans", tmp_path / "model"
    scan_directory.mkdir()
    sitk.WriteImage(phantom.volume.to_sitk(), str(scan_directory / "a.nii.gz"))
    sitk.WriteImage(replace(original, voxels=training_mask).to_sitk(), str(scan_directory / "a_mask.nii.gz"))
    options = ("--detector", "shapes", "--fine-tune", "--trim-sides", "--steps", 30)
    assert run_command("train", scan_directory, *options, "-o", model_directory)[0] == 0
    methods = json.loads((model_directory / "model.json").read_bytes())["methods"]
    assert list(methods) == ["shapes"]
    assert methods["shapes"]["recipe"]["trim_sides"]
    is_l3 = segment_bodies(read_scan(scan_directory / "a.nii.gz"), model=model_directory).voxels == L3_LABEL_VALUE
    assert is_l3.sum() < 0.92 * np.sum(original.voxels == L3_LABEL_VALUE)
    assert is_l3[training_mask == L3_LABEL_VALUE].mean() > 0.8

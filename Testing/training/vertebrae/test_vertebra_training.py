import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.corpus import get_corpus_path

from SpineLabelerLib import read_scan
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.training.augmentation.base import Compose
from SpineLabelerLib.training.export import load_onnx_weights
from SpineLabelerLib.training.vertebrae import dataset, painting, pathology
from SpineLabelerLib.training.vertebrae.network import WholeVertebraUNet
from SpineLabelerLib.training.vertebrae.train import load_masked_scans
from SpineLabelerLib.vertebrae.crop import BODY_CENTER_INDEX, CROP_SHAPE
from SpineLabelerLib.vertebrae.network import find_network_file, load_logit_predictor

CENTER_INDEX = tuple(map(int, BODY_CENTER_INDEX))
TRANSFORMS = dataset.AUGMENTATION.transforms


@pytest.fixture(scope="module")
def case_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("vertebrae")
    for path in get_corpus_path("train/ct/verse").glob("verse006*"):
        shutil.copy(path, directory)
    return directory


@pytest.fixture(scope="module")
def sample(case_directory):
    """A spatially augmented crop of a real L4."""
    real_scan, _ = load_masked_scans(*find_cases(case_directory), torch.device("cpu"))
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(dataset, "AUGMENTATION", Compose([]))
        return dataset.draw_sample(real_scan, "L4", np.random.default_rng(0))


def test_target_is_the_central_vertebra(sample):
    assert sample.target[CENTER_INDEX] == 1
    assert 0.3 < sample.target[sample.is_covered].sum() / sample.bone[sample.is_covered].sum() < 0.7


def test_target_coincides_with_bone(sample):
    assert sample.image[sample.is_covered & (sample.target > 0.5)].median() > 100
    assert sample.image[sample.is_covered & (sample.bone < 0.5)].median() < 60


@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_transform_keeps_body_and_gives_finite_image(sample, transform):
    result = transform.apply(replace(sample, is_painted=True, level="T12"), np.random.default_rng(0))
    assert result.image.isfinite().all()
    assert result.image.shape == CROP_SHAPE
    assert float(result.target.sum() / sample.target.sum()) == pytest.approx(1, abs=0.1)


def test_real_scan_is_not_painted(sample):
    assert painting.PaintBones()(sample, np.random.default_rng(0)) is sample


def test_metal_is_excluded_from_target(sample):
    transform = pathology.RandomPedicleScrews(max_streak_hu=0, metal_hu=(5000, 5000))
    result = transform(sample, np.random.default_rng(0))
    is_screw_in_vertebra = (result.image > 4000) & (sample.target > 0.5)
    assert is_screw_in_vertebra.any()
    assert result.target[is_screw_in_vertebra].max() < 0.5


def test_bundled_weights_can_be_fine_tuned(sample):
    network = WholeVertebraUNet().eval()
    load_onnx_weights(network, find_network_file(ModelDirectory.open()))
    with torch.no_grad():
        (logits,) = network(sample.image.flatten(0, 1)[None, None])
    expected = load_logit_predictor(ModelDirectory.open())(sample.image.numpy())
    assert np.allclose(logits.reshape(CROP_SHAPE), expected, atol=0.01)


def test_trained_model_segments_with_its_own_network(run_command, case_directory, tmp_path):
    arguments = ("--detector", "vertebrae", "--fine-tune", "--steps", 1, "-o", tmp_path / "model")
    assert run_command("train", case_directory, *arguments)[0] == 0
    assert find_network_file(ModelDirectory.open(tmp_path / "model")).parent == tmp_path / "model"
    mask_path = tmp_path / "mask.seg.nrrd"
    label_arguments = ("--model", tmp_path / "model", "--structure", "vertebrae", "-o", mask_path)
    assert run_command("label", case_directory / "verse006.nii.gz", *label_arguments)[0] == 0
    assert read_scan(mask_path).voxels.any()

"""The model that `train` starts from, and the output directories that it accepts."""

import json
import shutil

import numpy as np
import onnx
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib.models.directory import ModelDirectory, record_method

INTERRUPTED_EXIT_CODE = 130


@pytest.fixture
def scan_directory(tmp_path):
    (directory := tmp_path / "scans").mkdir()
    for path in sorted(get_corpus_path("train/ct-axial/tcia").iterdir())[:4]:
        shutil.copy(path, directory)
    return directory


@pytest.fixture
def train_axial(run_command, scan_directory):
    return lambda *options: run_command("train", scan_directory, "--detector", "axial-network", "--steps", 1, *options)


def read_kernels(model_directory):
    tensors = onnx.load(model_directory / "axial.onnx").graph.initializer
    return np.concatenate([onnx.numpy_helper.to_array(tensor).ravel() for tensor in tensors if len(tensor.dims) > 1])


def write_labels(path, phantom, names):
    path.write_text(json.dumps({"vertebrae": [{"name": name, "ras": phantom.centres[name]} for name in names]}))


@pytest.fixture
def resume_training(run_command, phantom, phantom_file, tmp_path, monkeypatch):
    """Interrupt a run on subjects a, b and c, and return a function that repeats its command with more options."""

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def run_training(*options):
        return run_command("train", tmp_path, "-o", tmp_path / "model", *options)

    monkeypatch.setattr("SpineLabelerLib.training.train._train_network_detector", raise_interrupt)
    for subject in "abc":
        shutil.copy(phantom_file, tmp_path / f"{subject}.nii.gz")
        write_labels(tmp_path / f"{subject}.json", phantom, ["L4", "L5"])
    assert run_training()[0] == INTERRUPTED_EXIT_CODE
    return run_training


def test_fine_tuning_starts_from_base_model(train_axial, tmp_path):
    base_directory, tuned_directory = tmp_path / "base", tmp_path / "tuned"
    assert train_axial("-o", base_directory)[0] == 0
    base_identity = ModelDirectory.open(base_directory).content_digest
    assert train_axial("-o", tuned_directory, "--fine-tune", "--model", base_directory)[0] == 0
    assert 0 < np.abs(read_kernels(tuned_directory) - read_kernels(base_directory)).max() < 0.002
    assert (
        ModelDirectory.open(tuned_directory).read_method_settings("axial-network")["recipe"]["model"] == base_identity
    )


def test_trained_method_is_not_overwritten(train_axial, tmp_path):
    model_directory = tmp_path / "model"
    assert train_axial("-o", model_directory)[0] == 0
    kernels = read_kernels(model_directory)
    assert f"--fine-tune --model {model_directory}" in train_axial("-o", model_directory, "--fine-tune")[2]
    assert np.array_equal(read_kernels(model_directory), kernels)


@pytest.mark.parametrize(
    ("options", "message"), [((), "requires --fine-tune"), (("--fine-tune",), "holds dpm, not axial-network")]
)
def test_invalid_base_model_is_rejected_before_writing(train_axial, tmp_path, options, message):
    record_method(tmp_path, "dpm", {})
    assert message in train_axial("-o", tmp_path / "new", "--model", tmp_path, *options)[2]
    assert not (tmp_path / "new").exists()


def test_output_directory_with_unrelated_files_is_rejected(train_axial, scan_directory):
    assert "holds other files" in train_axial("-o", scan_directory)[2]


def test_unfinished_run_resumes_with_same_command(resume_training):
    assert resume_training()[0] == INTERRUPTED_EXIT_CODE


def test_unfinished_run_rejects_changed_options(resume_training):
    assert "unfinished run" in resume_training("--seed", 1)[2]


def test_unfinished_run_rejects_changed_labels(resume_training, phantom, tmp_path):
    write_labels(tmp_path / "a.json", phantom, ["L3", "L4", "L5"])
    assert "unfinished run" in resume_training()[2]

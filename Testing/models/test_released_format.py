"""A model directory as release 0.2.0 wrote it loads completely, and is written back with the same keys.

`release-0.2.0/` is frozen. It holds that release's manifest, and the key, shape and dtype of each of its arrays.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from SpineLabelerLib.axial.evd import EvdModel
from SpineLabelerLib.axial.network import AxialNetwork
from SpineLabelerLib.detection.sliding_window.detector import SlidingWindowDetector
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory, record_method
from SpineLabelerLib.pipeline import load_labeler
from SpineLabelerLib.shapes.network import find_shape_model_directory, load_shape_network

FIXTURE_DIRECTORY = Path(__file__).with_name("release-0.2.0")
METHODS = json.loads((FIXTURE_DIRECTORY / "model.json").read_bytes())["methods"]
ARRAY_LAYOUTS = json.loads((FIXTURE_DIRECTORY / "arrays.json").read_bytes())
NETWORK_NAMES = ("scout", "reader-0", "reader-1", "reader-2", "axial", "shapes")


def make_random_array(generator, shape, dtype):
    if np.dtype(dtype).kind == "U":
        return np.full(shape, "x" * 100, dtype)  # truncated to the length of the dtype
    return generator.integers(1, 100, shape, np.uint8).astype(dtype)


def assert_same_arrays(path, expected_path):
    with np.load(path) as arrays, np.load(expected_path) as expected:
        assert list(arrays) == list(expected)
        for key in expected:
            np.testing.assert_array_equal(arrays[key], expected[key], err_msg=key, strict=True)


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    """The frozen layout, with random detector weights so that exchanged keys are noticed."""
    directory, generator = tmp_path_factory.mktemp("released"), np.random.default_rng(0)
    shutil.copy(FIXTURE_DIRECTORY / "model.json", directory)
    for name in NETWORK_NAMES:
        shutil.copy(BUNDLED_MODEL_DIRECTORY / f"{name}.onnx", directory)
    for file_name, layouts in ARRAY_LAYOUTS.items():
        arrays = {key: make_random_array(generator, **layout) for key, layout in layouts.items()}
        np.savez(directory / file_name, **arrays)
    return ModelDirectory.open(directory)


@pytest.mark.parametrize("method", ["dpm", "icf", "cascade"])
def test_window_detector_round_trips_every_array(released_directory, method, tmp_path):
    SlidingWindowDetector.load(method, released_directory).save(tmp_path / "saved.npz")
    assert_same_arrays(tmp_path / "saved.npz", released_directory.path / f"{method}.npz")


def test_evd_round_trips_every_array(released_directory, tmp_path):
    EvdModel.load(released_directory).save(tmp_path / "saved.npz")
    assert_same_arrays(tmp_path / "saved.npz", released_directory.path / "evd.npz")


@pytest.mark.parametrize("method", ["network", "dpm", "icf", "cascade"])
def test_labeler_loads_stored_calibration(released_directory, method):
    calibration = load_labeler(released_directory, method).calibration
    assert calibration.level_weight == METHODS[method]["calibration"]["level_weight"]


def test_axial_and_shape_networks_load_from_released_directory(released_directory):
    AxialNetwork(released_directory)
    load_shape_network(released_directory)
    assert find_shape_model_directory(released_directory) == released_directory


def test_recording_each_method_reproduces_released_manifest(tmp_path):
    for method, settings in METHODS.items():
        record_method(tmp_path, method, settings)
    assert (tmp_path / "model.json").read_text("utf-8") == (FIXTURE_DIRECTORY / "model.json").read_text("utf-8")

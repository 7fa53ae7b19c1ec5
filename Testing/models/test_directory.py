"""`model-format-1.json` is the frozen manifest of the first release, with every method."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.spines import get_centers

from SpineLabelerLib import InputError, detect_axial, label_spine
from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY, ModelDirectory, record_method
from SpineLabelerLib.pipeline import load_labeler

RELEASED_MANIFEST = Path(__file__).with_name("model-format-1.json")
METHODS = json.loads(RELEASED_MANIFEST.read_bytes())["methods"]
NETWORK_NAMES = ("scout", "reader-0", "reader-1", "reader-2", "axial")
ARRAY_FILE_NAMES = ("spine", "dpm", "icf", "cascade", "evd")


@pytest.fixture(scope="module")
def released_directory(tmp_path_factory):
    """A directory with only the files of format 1. The bundled weights have that format."""
    directory = tmp_path_factory.mktemp("released")
    for name in (*(f"{name}.onnx" for name in NETWORK_NAMES), *(f"{name}.npz" for name in ARRAY_FILE_NAMES)):
        shutil.copy(BUNDLED_MODEL_DIRECTORY / name, directory)
    shutil.copy(RELEASED_MANIFEST, directory / "model.json")
    return directory


@pytest.mark.parametrize("detector", ["network", "dpm", "icf", "cascade"])
def test_released_detector_labels_scan_with_stored_calibration(released_directory, detector):
    calibration = load_labeler(ModelDirectory.open(released_directory), detector).calibration
    assert METHODS[detector]["calibration"].items() <= calibration.to_dict().items()
    case = get_corpus_path("validation/mr-lumbar/sudirman/sudirman_0001_t2.json")
    detected = get_centers(label_spine(case.with_suffix(".nii.gz"), detector=detector, model=released_directory))
    for body in json.loads(case.read_bytes())["vertebrae"]:
        assert np.linalg.norm(detected[body["name"]] - body["ras"]) < 7.5


@pytest.mark.parametrize("method", ["network", "evd"])
def test_released_axial_method_locates_body(released_directory, method):
    case = get_corpus_path("validation/ct-axial/tcia/A027284_1.json")
    detected = detect_axial(case.with_suffix(".nii.gz"), method=method, model=released_directory)
    assert np.linalg.norm(np.subtract(detected.body_ras, json.loads(case.read_bytes())["body_box"]["centre_ras"])) < 10


def test_recording_method_preserves_existing_methods(tmp_path):
    shutil.copy(RELEASED_MANIFEST, tmp_path / "model.json")
    record_method(tmp_path, "another", {"cases": 3})
    assert ModelDirectory.open(tmp_path).read_methods() == METHODS | {"another": {"cases": 3}}


def test_newer_manifest_version_is_rejected(tmp_path):
    (tmp_path / "model.json").write_text(json.dumps({"version": 99, "methods": METHODS}))
    with pytest.raises(InputError, match="upgrade SpineLabeler"):
        ModelDirectory.open(tmp_path).read_methods()


def test_home_directory_is_expanded(tmp_path, monkeypatch):
    shutil.copy(RELEASED_MANIFEST, tmp_path / "model.json")
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path.parent))
    assert ModelDirectory.open(f"~/{tmp_path.name}").path == tmp_path.resolve()

"""Each method is trained briefly on a few real cases, and evaluated on others."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.spines import get_centers

from SpineLabelerLib import detect_axial, label_spine, read_scan
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.evaluation.scoring import compute_metrics, score_result
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import load_labeler


def copy_cases(source, case_count, directory):
    directory.mkdir()
    for case in find_cases(get_corpus_path(source))[:case_count]:
        for path in case.scan.parent.glob(case.name + ".*"):
            shutil.copy(path, directory)
    return directory


def measure_detection_rate(model_directory):
    cases = find_cases(get_corpus_path("validation/mr-lumbar/sudirman"))[:5]
    return compute_metrics([score_result(case, label_spine(case.scan, model=model_directory)) for case in cases])[
        "found"
    ].value


@pytest.mark.parametrize("method", ["dpm", "icf", "cascade", "cascade --features lbp", "cascade --features haar"])
def test_sliding_window_detector_trains_on_few_scans(run_command, tmp_path, method):
    case_count, round_count = (40, 4) if "haar" in method else (14, 2)  # Haar features are the least discriminative.
    scan_directory = copy_cases("train/mr-lumbar/sudirman", case_count, tmp_path / "scans")
    arguments = ("train", scan_directory, "-o", tmp_path / "model", "--detector")
    assert run_command(*arguments, *method.split(), "--steps", round_count)[0] == 0
    assert measure_detection_rate(tmp_path / "model") > 0.7
    assert "already holds" in run_command(*arguments, method.split()[0])[2]


def test_fine_tuning_learns_custom_point_convention(run_command, tmp_path):
    """The training labels lie 4 mm posterior to the body centers."""
    scan_directory, model_directory = copy_cases("train/mr-lumbar/sudirman", 9, tmp_path / "scans"), tmp_path / "model"
    for path in scan_directory.glob("*.json"):
        vertebrae = label_spine(path.with_suffix(".nii.gz")).vertebrae
        labels = [{"name": vertebra.name, "ras": np.add(vertebra.ras, [0, -4, 0]).tolist()} for vertebra in vertebrae]
        path.write_text(json.dumps({"vertebrae": labels}))
    exit_code, stdout, _ = run_command("train", scan_directory, "--fine-tune", "--steps", 25, "-o", model_directory)
    assert exit_code == 0
    for row_label in ("ordinary, before ", "ordinary, after ", "altered, before ", "altered, after "):
        assert row_label in stdout
    assert json.loads((model_directory / "model.json").read_bytes())["version"] == 1

    bundled_labeler = load_labeler(ModelDirectory.open(), None)
    tuned_labeler = load_labeler(ModelDirectory.open(model_directory), None)
    assert tuned_labeler.calibration.min_sacral_confidence >= bundled_labeler.calibration.min_sacral_confidence
    assert np.less_equal(tuned_labeler.calibration.weights, bundled_labeler.calibration.weights).all()

    volume = read_scan(get_corpus_path("validation/mr-lumbar/sudirman/sudirman_0001_t2.nii.gz"))
    # The shape network is disabled, because it would move each point to its body's centroid.
    bundled_points = get_centers(replace(bundled_labeler, shape_network=None).label(volume))
    tuned_points = get_centers(replace(tuned_labeler, shape_network=None).label(volume))
    assert np.mean([bundled_points[name][1] - tuned_points[name][1] for name in ("L2", "L3", "L4", "L5")]) > 2


@pytest.mark.parametrize(
    ("detector", "method", "options"), [("evd", "evd", []), ("axial-network", "network", ["--steps", 160])]
)
def test_axial_method_trains_on_few_slices(run_command, tmp_path, detector, method, options):
    scan_directory = copy_cases("train/ct-axial/tcia", 24, tmp_path / "scans")
    assert run_command("train", scan_directory, "--detector", detector, *options, "-o", tmp_path / "model")[0] == 0
    errors_mm = []
    for case in find_cases(get_corpus_path("validation/ct-axial")):
        detection = detect_axial(case.scan, method=method, model=tmp_path / "model")
        errors_mm.append(
            np.linalg.norm(np.subtract(detection.body_ras, case.body_box.center_ras)) if detection else np.inf
        )
    assert np.median(errors_mm) < 10

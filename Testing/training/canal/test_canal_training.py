"""The canal network's training data, calibration and commands."""

import json
import shutil

import numpy as np
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib import label_spine
from SpineLabelerLib.canal import network_io as io
from SpineLabelerLib.canal.sac_widths import measure_sac_widths
from SpineLabelerLib.geometry.arrays import sigmoid
from SpineLabelerLib.training.canal.calibration import fit_grade_calibration
from SpineLabelerLib.training.canal.dataset import DiscSample, RandomStenosis
from SpineLabelerLib.training.canal.patches import PLANE_COUNT, SAC
from SpineLabelerLib.training.canal.pseudo_labeling import clean_masks

SAC_COLUMNS = slice(40, 54)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """One slab with its canal mask, and both sequences of two subjects: one for training and one for calibration."""
    directory = tmp_path_factory.mktemp("scans")
    patterns = ["train/mr-lumbar/spider-slabs/spider_005_*", "more/train/spider-slabs/spider_005_*"]
    patterns += [f"train/mr-lumbar/spider-slices/spider_{subject}_*" for subject in ("012", "024")]
    for pattern in patterns:
        for path in get_corpus_path().glob(pattern):
            shutil.copy(path, directory)
    return directory


def test_simulated_stenosis_narrows_the_mask_and_removes_the_grades():
    planes = np.zeros((io.ROW_COUNT, io.COLUMN_COUNT, PLANE_COUNT), np.float32)
    planes[:, SAC_COLUMNS] = 1
    sample = DiscSample(image=planes[..., 0], hounsfield=False, planes=planes, scores=np.ones(io.SCORE_COUNT))
    narrowed = RandomStenosis(remaining_fraction=(0.5, 0.5))(sample, np.random.default_rng(0))
    assert measure_sac_widths(narrowed.planes[..., SAC]).diameter / io.PIXEL_SIZE == pytest.approx(7, abs=0.5)
    assert np.isnan(narrowed.scores[io.PFIRRMANN :]).all()


def test_pseudo_label_keeps_both_parts_of_a_closed_sac_and_drops_an_island():
    logits = np.full((io.MAP_COUNT, io.ROW_COUNT, io.COLUMN_COUNT), -8.0)
    logits[io.SAC_MAP, :20, SAC_COLUMNS] = logits[io.SAC_MAP, 26:, SAC_COLUMNS] = 8
    expected = logits[io.SAC_MAP] > 0
    logits[io.SAC_MAP, 5:9, 10:14] = 8
    np.testing.assert_array_equal(clean_masks(logits)[..., io.SAC_MAP] > 0.5, expected)


def test_calibration_recovers_the_grades_and_the_herniation_rate():
    rng = np.random.default_rng(0)
    severities = rng.normal(0, 2, 4000)
    targets = np.full((len(severities), io.SCORE_COUNT), np.nan)
    targets[:, io.PFIRRMANN] = rng.integers(-2, 3, len(severities))
    targets[:, io.HERNIATION] = rng.random(len(severities)) < sigmoid(severities - 3)
    scores = np.tile(severities[:, None], io.SCORE_COUNT)
    scores[:, io.PFIRRMANN] = 0.5 * targets[:, io.PFIRRMANN] + 1
    calibration = fit_grade_calibration(scores, targets)
    assert calibration.compute_pfirrmann_grade(np.full(io.SCORE_COUNT, 2.0)) == 5
    assert calibration.compute_herniation_probability(np.full(io.SCORE_COUNT, 3.0)) == pytest.approx(0.5, abs=0.05)


def test_fine_tuned_model_is_used_for_labeling(run_command, dataset_directory, tmp_path):
    grade_path = get_corpus_path("more/grades-spider.json")
    arguments = ("--detector", "canal", "--grades", grade_path, "--fine-tune", "--steps", 6, "-o", tmp_path / "model")
    assert run_command("train", dataset_directory, *arguments)[0] == 0
    scan_path = dataset_directory / "spider_005_t2space.nii.gz"
    tuned, bundled = (
        label_spine(scan_path, model=model).measure("canal_diameter", "L2-L3") for model in (tmp_path / "model", None)
    )
    assert 0 < abs(tuned - bundled) < 1.5


def test_training_without_usable_grades_is_rejected(run_command, dataset_directory, tmp_path):
    grade_path = tmp_path / "grades.json"
    grade_path.write_text('{"subjects": {}}')
    arguments = ("--detector", "canal", "--grades", grade_path, "-o", tmp_path / "model")
    assert "pfirrmann_grade" in run_command("train", dataset_directory, *arguments)[2]
    assert not (tmp_path / "model").exists()


def test_evaluate_compares_with_the_canal_mask(run_command, dataset_directory):
    rows = json.loads(run_command("evaluate", dataset_directory, "--canal", "--json", "--jobs", 1)[1])
    assert rows["canal Dice: ."]["value"] > 0.88
    assert rows["diameter error mm: ."]["value"] < 1.2
    assert rows["other sequences graded: ."]["value"] == 0

"""Height loss findings on real scans, with simulated and with real fractures."""

from functools import cache

import numpy as np
import pytest
from support.corpus import get_corpus_path

from SpineLabelerLib import label_spine, read_scan
from SpineLabelerLib.evaluation import simulated_fractures
from SpineLabelerLib.evaluation.fracture_scoring import list_height_losses
from SpineLabelerLib.evaluation.simulated_fractures import FractureType, simulate_fractures

LUMBAR_MR = "train/mr-lumbar/sudirman/sudirman_0004_t2"
THICK_SLICE_CT = "train/ct/tcia/ACRIN-FLT-Breast_001"


@cache
def label_case(case_path):
    volume = read_scan(get_corpus_path(f"{case_path}.nii.gz"))
    return volume, label_spine(volume)


def get_reported_levels(spine):
    return [finding.level for finding in list_height_losses(spine)]


@pytest.mark.parametrize(
    ("case_path", "fracture_type", "loss_fraction", "body_count"),
    [
        (LUMBAR_MR, FractureType.WEDGE, 0.35, 1),
        (LUMBAR_MR, FractureType.CRUSH, 0.35, 3),
        (LUMBAR_MR, FractureType.BICONCAVE, 0.9, 1),
        (LUMBAR_MR, FractureType.CRUSH, 0.75, 1),
        (THICK_SLICE_CT, FractureType.CRUSH, 0.45, 1),
    ],
    ids=["wedge", "three adjacent", "severe biconcave", "plana", "thick slices"],
)
def test_exactly_the_fractured_bodies_are_reported(monkeypatch, case_path, fracture_type, loss_fraction, body_count):
    monkeypatch.setattr(simulated_fractures, "LOSS_FRACTION_RANGE", (loss_fraction, loss_fraction))
    fractured = simulate_fractures(*label_case(case_path), fracture_type, body_count, np.random.default_rng(0))
    spine = label_spine(fractured.volume)
    assert get_reported_levels(spine) == [spine.level_at(center).name for center in fractured.centers_ras]


@pytest.mark.parametrize("case_path", [LUMBAR_MR, THICK_SLICE_CT])
def test_intact_spine_has_no_height_loss(case_path):
    assert get_reported_levels(label_case(case_path)[1]) == []


def test_real_vertebra_plana_is_the_first_finding():
    _, spine = label_case("train/mr-lumbar/sudirman/sudirman_0020_t2")
    assert (spine.findings[0].code, spine.findings[0].level) == ("height_loss", "T12")


def test_fracture_that_a_radiologist_graded_by_its_endplate_is_reported():
    assert get_reported_levels(label_case("validation/ct/verse/verse008")[1]) == ["L2"]


def test_child_has_no_genant_grade():
    _, spine = label_case("train/mr-upper/vqa-med/synpic53447_T2")
    assert spine.get_measurements("genant_grade") == []

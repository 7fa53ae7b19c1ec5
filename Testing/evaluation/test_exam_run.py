"""The scoring of simulated exams, and `spinelabeler evaluate --exams`."""

import json
import shutil

import pytest
from support.cohorts import map_in_current_process
from support.corpus import get_corpus_path
from support.spines import list_levels, make_column

from SpineLabelerLib import Variant
from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation import exam_run
from SpineLabelerLib.evaluation.simulated_exams import Exam
from SpineLabelerLib.result.spine import assign_levels

COLUMN = make_column(list_levels("L1", "S1"))


def score_spine(spine, extra_vertebra_count):
    case = Case(name="lumbar", names=tuple(list_levels("L1", "L5")), ras=COLUMN.ras[:-1])
    return exam_run.score_exam(Exam(None, case, None, extra_vertebra_count), spine)


@pytest.mark.parametrize(
    ("variant", "extra_vertebra_count", "is_right"),
    [
        (Variant(), 0, True),
        (Variant(), 1, False),
        (Variant(lumbar=6), 1, True),
        (Variant(thoracic=13), 1, True),
        (Variant(lumbar=4), -1, True),
        (Variant(thoracic=13), 0, False),
    ],
)
def test_right_result_needs_true_number_of_vertebrae(variant, extra_vertebra_count, is_right):
    assert score_spine(assign_levels(COLUMN, variant=variant), extra_vertebra_count).is_right == is_right


def test_confident_shift_is_confident_error():
    assert score_spine(assign_levels(COLUMN, {"T12": COLUMN.ras[0]}), 0).is_confident_error


def test_unseen_variant_is_reported_as_assumed_count():
    assert score_spine(assign_levels(COLUMN), 1).is_count_assumed


def test_command_scores_each_condition(run_command, tmp_path, monkeypatch):
    monkeypatch.setattr(exam_run, "map_in_processes", map_in_current_process)
    for path in get_corpus_path("validation/mr-lumbar/chu").glob("chu2015_02*"):
        shutil.copy(path, tmp_path)
    _, stdout, _ = run_command("evaluate", tmp_path, "--exams", get_corpus_path("train/mr-upper/openneuro"), "--json")
    conditions = {row_name.split(", ")[-1] for row_name in json.loads(stdout)}
    assert conditions == {exam_run.NO_LOCALIZER_CONDITION, *exam_run.LOCALIZER_CONDITIONS}

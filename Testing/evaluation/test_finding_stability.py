"""Counting the findings that a perturbation adds."""

import numpy as np
from support.box_spines import make_box_spine

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.evaluation.evaluation_run import BASELINE_CONDITION
from SpineLabelerLib.evaluation.finding_stability import count_added_findings, find_added_findings
from SpineLabelerLib.evaluation.scoring import Proportion, score_result

INTACT, FRACTURED = make_box_spine(), make_box_spine(L2={"heights": (11, 16, 22)})
CASE = Case(
    name="scan",
    names=tuple(vertebra.name for vertebra in INTACT.vertebrae),
    ras=np.array([vertebra.ras for vertebra in INTACT.vertebrae]),
)


def test_new_fracture_is_added():
    (finding,) = find_added_findings(score_result(CASE, FRACTURED), score_result(CASE, INTACT))
    assert finding.level == "L2"


def test_renumbered_fracture_is_not_added():
    renumbered = FRACTURED.with_pins({"L1": CASE.ras[CASE.names.index("L2")]})
    assert "L1" in [finding.level for finding in renumbered.findings]
    assert find_added_findings(score_result(CASE, renumbered), score_result(CASE, FRACTURED)) == []


def test_only_conditions_with_unchanged_anatomy_are_counted():
    scores = {
        BASELINE_CONDITION: [score_result(CASE, INTACT)],
        "fault, padding": [score_result(CASE, FRACTURED)],
        "altered, vertebra plana": [score_result(CASE, FRACTURED)],
    }
    expected = {"added_finding": Proportion(1, 1), "added_definite_finding": Proportion(1, 1)}
    assert count_added_findings(scores) == {"fault, padding": expected}

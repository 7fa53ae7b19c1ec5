"""Count the scans in which a perturbation adds a finding. The anatomy is the same, so such a finding is false."""

from collections.abc import Mapping, Sequence

import numpy as np

from SpineLabelerLib.evaluation.evaluation_run import BASELINE_CONDITION, FAULT_CONDITION_PREFIX
from SpineLabelerLib.evaluation.perturbations import PERTURBATIONS, simulate_scoliosis
from SpineLabelerLib.evaluation.scoring import CaseScore, Proportion
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX

ATTENUATION_TOLERANCE_HU = 20.0
CONDITION_PREFIXES = (
    FAULT_CONDITION_PREFIX,
    *(name for name, (perturb, _) in PERTURBATIONS.items() if perturb is not simulate_scoliosis),
)
"""The conditions that leave the anatomy unchanged."""


def find_added_findings(perturbed: CaseScore, baseline: CaseScore) -> list[Finding]:
    """Return the findings of `perturbed` that `baseline` lacks at the same body, whatever either calls that body.

    An attenuation counts if it differs from the one that `baseline` measures in that body.
    """
    known_keys = {_get_key(baseline, finding) for finding in baseline.spine.findings}
    known_attenuations = {
        _locate_vertebra(baseline, item.vertebrae[0]): item.value
        for item in baseline.spine.get_measurements("attenuation")
    }

    def is_added(finding: Finding) -> bool:
        if finding.code != FindingCode.ATTENUATION:
            return _get_key(perturbed, finding) not in known_keys
        value = finding.measurements[0].value
        expected = known_attenuations.get(_locate_vertebra(perturbed, finding.vertebrae[0]), value)
        return abs(value - expected) > ATTENUATION_TOLERANCE_HU

    return list(filter(is_added, perturbed.spine.findings))


def _get_key(score: CaseScore, finding: Finding) -> tuple[str, int | None]:
    return finding.code, _locate_vertebra(score, finding.vertebrae[0]) if finding.level else None


def _locate_vertebra(score: CaseScore, level: str) -> int | None:
    """Return the true index in `LEVELS` of the result's vertebra `level`, counted from the nearest labeled body."""
    all_labels = zip(score.case.names, score.case.ras, score.is_detected, strict=True)
    labels = [(name, ras) for name, ras, is_detected in all_labels if name and is_detected]
    if not labels:
        return None
    index = [vertebra.name for vertebra in score.spine.vertebrae].index(level)
    points = np.array([vertebra.ras[1:] for vertebra in score.spine.vertebrae])
    name, ras = min(labels, key=lambda label: float(np.linalg.norm(label[1][1:] - points[index])))
    return LEVEL_INDEX[name] + index - int(np.linalg.norm(points - ras[1:], axis=1).argmin())


def count_added_findings(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> dict[str, dict[str, Proportion]]:
    """Return, by condition, the scans with any added finding, and those with one that is not borderline."""
    baselines = {(score.case.source, score.case.name): score for score in scores_by_condition[BASELINE_CONDITION]}
    rows = {}
    for condition, scores in scores_by_condition.items():
        if not condition.startswith(CONDITION_PREFIXES):
            continue
        added = [find_added_findings(score, baselines[score.case.source, score.case.name]) for score in scores]
        definite_count = sum(any(not finding.borderline for finding in findings) for findings in added)
        rows[condition] = {
            "added_finding": Proportion(sum(map(bool, added)), len(added)),
            "added_definite_finding": Proportion(definite_count, len(added)),
        }
    return rows

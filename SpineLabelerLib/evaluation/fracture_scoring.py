"""Count the simulated fractures, and the fractures that radiologists graded, that a result's findings state."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.evaluation.report import ReportRow
from SpineLabelerLib.evaluation.scoring import Proportion
from SpineLabelerLib.evaluation.simulated_fractures import FractureType, simulate_fractures
from SpineLabelerLib.geometry.arrays import Array, compute_level_heights
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.result.spine import Spine

MAX_ADJACENT_BODY_COUNT = 3
MAX_MATCH_DISTANCE = 0.5
"""In level heights. A finding within this distance of a fractured body's center can match it, whatever its level."""


@dataclass(frozen=True)
class FractureTrial:
    """The outcome of one scan with simulated fractures."""

    fracture_type: FractureType
    body_count: int
    reported_count: int
    """The fractures with a finding that is not borderline. A finding matches one fracture at most."""
    borderline_count: int
    false_count: int
    """The findings at other bodies, beyond the number that the unaltered scan has."""


def list_height_losses(spine: Spine) -> list[Finding]:
    return [finding for finding in spine.findings if finding.code == FindingCode.HEIGHT_LOSS]


def run_fracture_trials(
    volume: Volume, spine: Spine, seed: int, label: Callable[[Volume], Spine]
) -> Iterator[FractureTrial]:
    """Yield a trial with one fracture and one with adjacent fractures, each of a random type.

    Args:
        spine: The result for the unaltered `volume`.
        label: Labels an altered volume.
    """
    rng = np.random.default_rng(seed)
    for body_count in (1, int(rng.integers(2, MAX_ADJACENT_BODY_COUNT + 1))):
        fracture_type = list(FractureType)[rng.integers(len(FractureType))]
        if fractured := simulate_fractures(volume, spine, fracture_type, body_count, rng):
            result = label(fractured.volume)
            matches = _match_findings(result, fractured.centers_ras)
            borderline_count = sum(finding.borderline for finding in matches)
            false_count = max(0, len(list_height_losses(result)) - len(matches) - len(list_height_losses(spine)))
            yield FractureTrial(
                fracture_type, body_count, len(matches) - borderline_count, borderline_count, false_count
            )


def _match_findings(spine: Spine, centers_ras: Array) -> list[Finding]:
    """Return the height loss findings whose vertebra is the nearest one to any of the (n, 3) `centers_ras`."""
    if not spine.vertebrae:
        return []
    points = np.array([vertebra.ras for vertebra in spine.vertebrae])
    distances = np.linalg.norm(centers_ras[:, None] - points, axis=2) / np.median(compute_level_heights(points))
    levels = {spine.vertebrae[row.argmin()].name for row in distances if row.min() <= MAX_MATCH_DISTANCE}
    return [finding for finding in list_height_losses(spine) if finding.level in levels]


def summarize_fracture_trials(trials: Sequence[FractureTrial]) -> dict[str, ReportRow]:
    """Return a row for each type of fracture, single and adjacent, and one for all `trials`."""
    groups = {
        f"{fracture_type}, {'adjacent' if is_adjacent else 'single'}": [
            trial for trial in trials if (trial.fracture_type, trial.body_count > 1) == (fracture_type, is_adjacent)
        ]
        for fracture_type in FractureType
        for is_adjacent in (False, True)
    }
    return {title: _summarize_group(group) for title, group in (groups | {"all fractures": trials}).items() if group}


def _summarize_group(trials: Sequence[FractureTrial]) -> ReportRow:
    reported = Proportion(sum(trial.reported_count for trial in trials), sum(trial.body_count for trial in trials))
    return {
        "scans": len(trials),
        "fractures": reported.total,
        "reported": reported.count,
        "interval": reported.interval,
        "borderline": sum(trial.borderline_count for trial in trials),
        "false": sum(trial.false_count for trial in trials),
    }

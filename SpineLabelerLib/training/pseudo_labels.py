"""Model-labeled points that complete the public training labels, which cover only some of the visible bodies.

`completions.json` stores them by subject and case, each with the digest of the labels that it was generated for.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.datasets.cases import Case
from SpineLabelerLib.datasets.skipped_levels import ALL_POSSIBLE_LEVELS
from SpineLabelerLib.geometry.arrays import Array

PSEUDO_LABELS_PATH = Path(__file__).with_name("completions.json")
FORMAT_VERSION = 2


@dataclass(frozen=True, eq=False)
class PseudoLabels:
    points: tuple[tuple[str | None, Array], ...] = ()
    """Level names with RAS centers in millimeters. A point replaces the label of the same level."""
    runner_up_shift: int = 0
    """For an ambiguous lumbosacral junction, the alternative numbering's shift in levels: 1 (inferior) or -1."""


def load_pseudo_labels(case: Case) -> PseudoLabels:
    """Return the stored pseudo-labels of `case`. They are empty if its labels have been edited since."""
    entry = _read_entries(PSEUDO_LABELS_PATH).get(_get_key(case))
    if entry is None or entry["labels"] != case.digest:
        return PseudoLabels()
    return PseudoLabels(tuple((name, np.array(ras)) for name, *ras in entry["points"]), entry.get("rival", 0))


def merge_pseudo_labels(case: Case) -> tuple[tuple[str | None, ...], Array, Array]:
    """Return the labels of `case` together with its pseudo-labels, from superior to inferior.

    Returns:
        The level names, the (n, 3) RAS centers, and an (n,) mask of the pseudo-labels.
    """
    points = load_pseudo_labels(case).points
    if not points:
        return case.names, case.ras, np.zeros(len(case.names), bool)
    replaced_names = {name for name, _ in points if name}
    labels = [(name, ras) for name, ras in zip(case.names, case.ras, strict=True) if name not in replaced_names]
    names = [name for name, _ in (*labels, *points)]
    ras = np.array([ras for _, ras in (*labels, *points)])
    is_pseudo_label = np.arange(len(names)) >= len(labels)
    # Sort by level where possible, because a steep sacrum is nearly horizontal.
    order = np.argsort([ALL_POSSIBLE_LEVELS.index(name) for name in names] if all(names) else -ras[:, 2])
    return tuple(names[index] for index in order), ras[order], is_pseudo_label[order]


def serialize_pseudo_labels(labels_by_case: Mapping[Case, PseudoLabels]) -> str:
    """Return the text of `completions.json`, with one line a case for readable diffs. A point is [name, R, A, S]."""
    lines = []
    for case, pseudo_labels in labels_by_case.items():
        entry: dict[str, object] = {"labels": case.digest}
        entry["points"] = [[name, *np.round(ras, 1).tolist()] for name, ras in pseudo_labels.points]
        if pseudo_labels.runner_up_shift:
            entry["rival"] = pseudo_labels.runner_up_shift
        lines.append(f"{json.dumps(_get_key(case))}:{json.dumps(entry, separators=(',', ':'))}")
    entries = ",\n".join(sorted(lines))
    return f'{{"version":{FORMAT_VERSION},"labelled_by":"model","cases":{{\n{entries}\n}}}}\n'


def _get_key(case: Case) -> str:
    return f"{case.subject} {case.name}"


@cache
def _read_entries(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())["cases"])

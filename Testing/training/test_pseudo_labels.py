import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.spines import list_levels, make_column

from SpineLabelerLib.datasets.cases import Case, find_cases
from SpineLabelerLib.datasets.labels import LabelProvenance
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.training import pseudo_labels
from SpineLabelerLib.training.pseudo_labeling import derive_pseudo_labels
from SpineLabelerLib.training.pseudo_labels import (
    PseudoLabels,
    load_pseudo_labels,
    merge_pseudo_labels,
    serialize_pseudo_labels,
)

SPINE = assign_levels(make_column(list_levels("T12", "S2")))


def build_case(names, first_index):
    return Case(name="a", names=tuple(names), ras=SPINE.column.ras[first_index : first_index + len(names)])


@pytest.fixture(scope="module")
def public_case():
    """A case whose centers were derived from discs, so that its bundled pseudo-labels replace all of them."""
    return find_cases(get_corpus_path("train/mr-lumbar/sudirman"))[0]


def test_partial_labels_are_extended_in_both_directions(tmp_path, monkeypatch):
    case, path = build_case(list_levels("L2", "L5"), first_index=2), tmp_path / "completions.json"
    monkeypatch.setattr(pseudo_labels, "PSEUDO_LABELS_PATH", path)
    path.write_text(serialize_pseudo_labels({case: derive_pseudo_labels(case, SPINE)}))
    names, ras, is_pseudo_label = merge_pseudo_labels(case)
    assert list(names) == list_levels("T12", "S2")
    assert np.allclose(ras, SPINE.column.ras)
    assert is_pseudo_label.tolist() == [True] * 2 + [False] * 4 + [True] * 2


def test_serialization_keeps_stored_keys():
    case = build_case(["L4", "L5"], first_index=4)
    text = serialize_pseudo_labels({case: PseudoLabels((("S1", np.array([1.0, 2, 3])),), runner_up_shift=-1)})
    entry = {"labels": case.digest, "points": [["S1", 1, 2, 3]], "rival": -1}
    assert json.loads(text) == {"version": 2, "labelled_by": "model", "cases": {f"{case.subject} a": entry}}


def test_s1_follows_l6():
    points = derive_pseudo_labels(build_case(["L4", "L5", "L6"], first_index=3), SPINE).points
    assert [name for name, _ in points] == ["L3", "L2", "L1", "S1", "S2"]


@pytest.mark.parametrize(("first_index", "expected"), [(1, -1), (2, 0), (3, 1)])
def test_disagreement_at_junction_sets_runner_up_shift(first_index, expected):
    assert derive_pseudo_labels(build_case(list_levels("L2", "L5"), first_index), SPINE).runner_up_shift == expected


def test_pseudo_labels_replace_derived_centers(public_case):
    _, _, is_pseudo_label = merge_pseudo_labels(public_case)
    assert is_pseudo_label.all()


@pytest.mark.parametrize(
    "edit_case",
    [
        lambda case: replace(case, ras=case.ras + [0, 1, 0]),
        lambda case: replace(case, names=tuple(list_levels("T1", "L4")[-len(case.names) :])),
        lambda case: replace(case, provenance=LabelProvenance.PEOPLE),
    ],
    ids=["positions", "names", "provenance"],
)
def test_edited_labels_receive_no_pseudo_labels(public_case, edit_case):
    edited_case = edit_case(public_case)
    names, ras, is_pseudo_label = merge_pseudo_labels(edited_case)
    assert names == edited_case.names
    assert np.array_equal(ras, edited_case.ras)
    assert not is_pseudo_label.any()


def test_every_bundled_entry_matches_a_training_case():
    matched_cases = [case for case in find_cases(get_corpus_path("train")) if load_pseudo_labels(case).points]
    assert len(matched_cases) == len(json.loads(pseudo_labels.PSEUDO_LABELS_PATH.read_bytes())["cases"])


def test_complete_command_reproduces_bundled_entry(run_command, public_case, tmp_path, monkeypatch):
    for path in public_case.scan.parent.glob(public_case.name + ".*"):
        shutil.copy(path, tmp_path)
    expected, output_path = dict(load_pseudo_labels(public_case).points), tmp_path / "completions.json"
    monkeypatch.setattr(pseudo_labels, "PSEUDO_LABELS_PATH", output_path)
    assert run_command("complete", tmp_path, "-o", output_path, "--jobs", 1)[0] == 0
    actual = dict(load_pseudo_labels(public_case).points)
    assert max(np.linalg.norm(actual[name] - expected[name]) for name in (*public_case.names, "S1")) < 3


def test_complete_command_does_not_overwrite_output(run_command, public_case, tmp_path):
    (output_path := tmp_path / "completions.json").write_text("{}")
    assert "--force" in run_command("complete", public_case.scan.parent, "-o", output_path)[2]

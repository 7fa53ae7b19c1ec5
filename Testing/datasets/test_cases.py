import json
import re
import shutil

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.spines import get_centers, get_levels

from SpineLabelerLib import InputError
from SpineLabelerLib.datasets.cases import find_cases, validate_cases

INVALID_MARKUPS = [
    pytest.param([("L4", (0, 0, 0)), ("L5", (0, 0, -400))], "L5 lies 25. mm outside", id="outside the scan"),
    pytest.param([("L4", (0, 0, 0)), ("L5", (0, 0, 30))], "L5 does not lie below L4", id="out of order"),
    pytest.param([("L4", (0, 0, 0)), ("L4", (0, 0, 30))], "L4 has 2 points", id="two points"),
    pytest.param([("L4?", (0, 0, 0))], "still uncertain", id="uncertain"),
    pytest.param([("F-1", (0, 0, 0))], "not a vertebra", id="not a level"),
]


@pytest.fixture
def case_directory(phantom_file, tmp_path):
    """A directory that contains the phantom as `anna_T2.nii.gz`, without labels."""
    shutil.copy(phantom_file, tmp_path / "anna_T2.nii.gz")
    return tmp_path


def write_markups(path, labeled_points):
    control_points = [{"label": label, "position": list(ras)} for label, ras in labeled_points]
    path.write_text(json.dumps({"markups": [{"coordinateSystem": "RAS", "controlPoints": control_points}]}))


@pytest.mark.parametrize("suffix", [".mrk.json", ".json", "_ctd.json"])
def test_saved_result_is_read_as_labels(case_directory, spine, phantom, suffix):
    spine.save(case_directory / f"anna_T2{suffix}", scan=phantom.volume)
    (case,) = find_cases(case_directory)
    validate_cases([case])
    assert case.subject == "anna"
    assert list(case.names) == get_levels(spine)
    assert np.allclose(case.ras, list(get_centers(spine).values()), atol=0.03)


def test_four_corners_in_any_order_give_center(case_directory, spine):
    corner_offsets = np.array([[0, 15, 12], [0, -15, 12], [0, 15, -12], [0, -15, -12]])
    points = [
        (f"{level.lower()}-{number}", get_centers(spine)[level] + offset)
        for number, offset in enumerate(corner_offsets, start=1)
        for level in ("L5", "L4")
    ]
    write_markups(case_directory / "anna_T2.mrk.json", points)
    (case,) = find_cases(case_directory)
    assert case.names == ("L4", "L5")
    assert np.allclose(case.ras[0], get_centers(spine)["L4"])


@pytest.mark.parametrize(
    ("source", "mask_kind"),
    [("ct/verse/verse005", "whole-vertebra"), ("mr-lumbar/myosegmentum/myosegmentum_02", "body")],
)
def test_mask_without_json_gives_body_centers(tmp_path, source, mask_kind):
    (tmp_path / "derivatives").mkdir()
    shutil.copy(get_corpus_path(f"train/{source}.nii.gz"), tmp_path / "sub-7_ct.nii.gz")
    shutil.copy(get_corpus_path(f"train/{source}_mask.nii.gz"), tmp_path / "derivatives" / "sub-7_seg-vert_msk.nii.gz")
    (case,) = find_cases(tmp_path)
    expected_bodies = json.loads(get_corpus_path(f"train/{source}.json").read_bytes())["vertebrae"]
    assert case.subject == "sub-7"
    assert case.mask_kind == mask_kind
    assert np.linalg.norm(case.ras - [body["ras"] for body in expected_bodies], axis=1).max() < 3


@pytest.mark.parametrize(("points", "message"), INVALID_MARKUPS)
def test_invalid_labels_raise_error_with_file_name(case_directory, points, message):
    write_markups(case_directory / "anna_T2.mrk.json", points)
    with pytest.raises(InputError, match=f"anna_T2.*{message}"):
        validate_cases(find_cases(case_directory))


@pytest.mark.parametrize(("points", "message"), INVALID_MARKUPS)
def test_invalid_labels_stop_training_before_any_output(run_command, case_directory, points, message):
    write_markups(case_directory / "anna_T2.mrk.json", points)
    exit_code, _, stderr = run_command("train", case_directory, "-o", case_directory / "model")
    assert exit_code == 1
    assert re.search(message, stderr)
    assert not (case_directory / "model").exists()


def test_repeated_level_is_rejected(case_directory):
    vertebrae = [{"name": "L4", "ras": [0, 0, 0]}, {"name": "L4", "ras": [0, 0, -30]}]
    (case_directory / "anna_T2.json").write_text(json.dumps({"vertebrae": vertebrae}))
    with pytest.raises(InputError, match="L4 is labelled more than once"):
        validate_cases(find_cases(case_directory))


def test_labels_without_scan_are_rejected(case_directory):
    write_markups(case_directory / "bob.mrk.json", [("L4", (0, 0, 0))])
    with pytest.raises(InputError, match=r"bob\.mrk\.json: there is no scan"):
        find_cases(case_directory)

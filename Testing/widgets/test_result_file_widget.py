import csv
import json
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from host.panel import get_status
from host.user_actions import add_linear_parent, make_other_patient_voxels
from support import dicom
from support.cohorts import map_in_current_process, save_volume
from support.scans import crop_volume
from support.spines import get_centers, get_levels, list_levels

from SpineLabelerLib import Spine, Volume
from SpineLabelerLib.cli import main
from SpineLabelerLib.cohort import batch
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, get_nodes_by_class
from SpineLabelerLib.mrml.results.files import read_result
from SpineLabelerLib.mrml.volumes import add_volume_node
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.embedded import RESULT_KEY


@pytest.fixture
def open_result(application, click_button):
    """Clicks Open, and enters one path in each file dialog."""

    def open_paths(*paths):
        for path in paths:
            application.queue_file_dialog_response(path)
        click_button("openResult")

    return open_paths


@pytest.fixture
def result_path(spine, tmp_path):
    spine.save(tmp_path / "case.json")
    return tmp_path / "case.json"


@pytest.fixture
def other_patient(phantom):
    return Volume(make_other_patient_voxels(phantom.volume), phantom.volume.ijk_to_ras)


def get_volumes(scene):
    return get_nodes_by_class(scene.mrml, SCALAR_VOLUME_CLASS)


@pytest.mark.parametrize("suffix", [".json", ".mrk.json"])
def test_result_opens_with_adjacent_scan_and_saves_corrections(
    application, scene, panel, spine, phantom_file, open_result, click_button, tmp_path, suffix
):
    corrections.set_note(spine, 4, "fracture").save(path := tmp_path / f"case{suffix}")
    shutil.copy(phantom_file, tmp_path / "case.nii.gz")
    open_result(path)
    assert scene.get_labels("Yellow") == set(get_levels(spine))
    assert panel.ui.saveButton.visible
    for _ in range(2):
        click_button("shiftUp")
        click_button("save")
    saved = read_result(path)
    assert (saved.vertebrae[4].name, saved.vertebrae[4].note) == ("L1", "fracture")
    assert saved.provenance.fingerprint == spine.provenance.fingerprint
    assert not application.questions


def test_result_opens_on_transformed_volume_and_saves_in_file_coordinates(
    scene, panel, phantom, other_patient, spine, result_path, open_result, click_button
):
    scene.show(add_volume_node(scene.mrml, other_patient, "Other patient"))
    volume = add_volume_node(scene.mrml, phantom.volume, "Labeled scan")
    add_linear_parent(volume)
    open_result(result_path)
    assert panel.volume is volume
    assert set(map(scene.get_background, scene.slice_logics)) == {volume}
    assert len(get_volumes(scene)) == 2
    assert np.allclose(get_centers(panel.result.spine)["L3"], get_centers(spine)["L3"] + [0, 0, 35])
    volume.HardenTransform()
    click_button("shiftUp")
    click_button("save")
    assert np.allclose(Spine.load(result_path).vertebrae[4].ras, get_centers(spine)["L3"])


def test_result_is_not_opened_on_other_patient(
    application, scene, panel, other_patient, result_path, open_result, tmp_path
):
    scene.show(add_volume_node(scene.mrml, other_patient, "Other patient"))
    sitk.WriteImage(other_patient.to_sitk(), str(tmp_path / "case.nii"))
    open_result(result_path, tmp_path / "case.nii")
    assert not application.questions
    assert panel.result is None
    assert len(get_volumes(scene)) == 1


def test_result_opens_on_displayed_copy_with_other_fingerprint(
    application, scene, panel, phantom, result_path, open_result
):
    scene.show(volume := add_volume_node(scene.mrml, crop_volume(phantom.volume, j=slice(290)), "Cropped"))
    open_result(result_path)
    assert panel.result.volume is volume
    assert not application.questions


def test_saving_externally_modified_file_needs_confirmation(
    application, volume_node, spine, result_path, open_result, click_button
):
    open_result(result_path)
    corrections.shift_levels(spine, 1).save(result_path, overwrite=True)
    external_content, application.confirms = result_path.read_bytes(), False
    click_button("save")
    assert result_path.read_bytes() == external_content
    assert "has changed" in application.questions[0]


def save_plain_point_list(spine, path):
    spine.save(path)
    markups = json.loads(path.read_bytes())
    del markups[RESULT_KEY]
    path.write_text(json.dumps(markups))
    return path


@pytest.mark.parametrize("case", ["confident", "uncertain", "six lumbar"])
def test_plain_point_list_keeps_levels_notes_and_uncertainty(panel, volume_node, spine, open_result, tmp_path, case):
    spine = {
        "uncertain": corrections.delete_vertebra(spine, 2),
        "six lumbar": corrections.pin_level(spine, 6, "L6"),
    }.get(case, spine)
    spine = corrections.set_note(spine, 4, "fracture")
    open_result(save_plain_point_list(spine, tmp_path / "case.mrk.json"))
    opened = panel.result.spine
    assert (get_levels(opened), opened.status) == (get_levels(spine), spine.status)
    assert np.allclose(list(get_centers(opened).values()), list(get_centers(spine).values()))
    assert [vertebra.note for vertebra in opened.vertebrae] == [vertebra.note for vertebra in spine.vertebrae]


def test_plain_point_list_needs_confirmation_on_unverified_scan(
    application, scene, panel, other_patient, spine, open_result, tmp_path
):
    scene.show(add_volume_node(scene.mrml, other_patient, "Other patient"))
    application.confirms = False
    open_result(save_plain_point_list(spine, tmp_path / "case.mrk.json"), None)
    assert len(application.questions) == 1
    assert panel.result is None


@pytest.mark.parametrize(
    ("name", "message"), [("a.json", "not a SpineLabeler result"), ("a.mrk.json", "not a list of points")]
)
def test_invalid_file_is_named_in_error(panel, open_result, tmp_path, name, message):
    (tmp_path / name).write_text("{}")
    open_result(tmp_path / name)
    assert f"{name}: {message}" in get_status(panel)


@pytest.fixture(scope="module")
def module_cohort(phantom, tmp_path_factory):
    """A directory with `scans` and their batch `out`. Scans a and c exclude the sacrum, and are uncertain."""
    root = tmp_path_factory.mktemp("cohort")
    (root / "scans").mkdir()
    for name, row_count in {"a": 170, "b": 300, "c": 180}.items():
        save_volume(crop_volume(phantom.volume, k=slice(5, 8), j=slice(row_count)), root / "scans" / f"{name}.nii")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch, "map_in_processes", map_in_current_process)
        assert main(["batch", str(root / "scans"), "-o", str(root / "out")]) == 0
    return root


@pytest.fixture
def cohort(module_cohort, tmp_path):
    return shutil.copytree(module_cohort, tmp_path / "cohort")


def read_summary(cohort):
    with (cohort / "out" / "summary.csv").open(encoding="utf-8-sig") as file:
        return {row["scan"]: row for row in csv.DictReader(file)}


def test_cohort_review_steps_through_uncertain_scans(application, scene, panel, cohort, click_button):
    application.queue_file_dialog_response(cohort / "out")
    click_button("reviewCohort")
    assert panel.ui.cohortLabel.text == "Uncertain scan 1 of 2: a.nii"
    click_button("confirm")
    click_button("nextScan")
    assert read_summary(cohort)["a.nii"]["status"] == "confident"
    assert [volume.GetName()[:5] for volume in get_volumes(scene)] == ["c.nii"]
    assert scene.get_labels("Yellow")
    click_button("previousScan")
    assert panel.result.spine.confirmed
    assert read_summary(cohort)["c.nii"]["decided"] == "FALSE"
    click_button("nextScan")
    click_button("nextScan")
    assert "Still uncertain: 1" in get_status(panel)
    assert not panel.ui.cohortWidget.visible
    assert not get_volumes(scene)


def test_closing_scene_ends_cohort_review(application, scene, panel, cohort, click_button):
    application.queue_file_dialog_response(cohort / "out")
    click_button("reviewCohort")
    scene.reset()
    assert not panel.ui.cohortWidget.visible


def test_single_batch_result_prompts_for_scan_directory_and_updates_tables(
    panel, cohort, open_result, click_button, tmp_path
):
    scan_directory = shutil.move(cohort / "scans", tmp_path / "elsewhere")
    open_result(cohort / "out" / read_summary(cohort)["b.nii"]["result"], scan_directory)
    click_button("shiftDown")
    click_button("save")
    assert get_levels(panel.result.spine) == list_levels("T12", "S1")
    assert read_summary(cohort)["b.nii"]["levels"].startswith("T12")


def test_batch_result_is_not_opened_on_changed_scan(application, scene, panel, cohort, click_button):
    shutil.copy(cohort / "scans" / "c.nii", cohort / "scans" / "a.nii")
    application.queue_file_dialog_response(cohort / "out")
    application.queue_file_dialog_response(cohort / "scans")
    click_button("reviewCohort")
    assert "no longer the scan that was labelled" in get_status(panel)
    assert not get_volumes(scene)
    click_button("nextScan")
    assert panel.result


def test_concurrent_correction_is_not_overwritten_without_confirmation(
    application, panel, cohort, click_button, run_command
):
    application.queue_file_dialog_response(cohort / "out")
    click_button("reviewCohort")
    path = cohort / "out" / read_summary(cohort)["a.nii"]["result"]
    assert run_command("correct", path, "--shift", "1")[0] == 0
    external_content, application.confirms = path.read_bytes(), False
    click_button("confirm")
    click_button("nextScan")
    assert path.read_bytes() == external_content
    assert "were not saved" in get_status(panel)


@pytest.mark.parametrize("source", ["studies", "list.csv"])
def test_dicom_cohort_opens_from_directory_or_list(
    application, scene, panel, phantom, click_button, run_command, tmp_path, monkeypatch, source
):
    monkeypatch.setattr(batch, "map_in_processes", map_in_current_process)
    dicom.write_series(
        tmp_path / "studies" / "one", dicom.build_datasets(crop_volume(phantom.volume, k=slice(5, 8), j=slice(170)), 2)
    )
    (tmp_path / "list.csv").write_text("path\nstudies/one\n")
    assert run_command("batch", tmp_path / source, "-o", tmp_path / "out")[0] == 0
    application.queue_file_dialog_response(tmp_path / "out")
    click_button("reviewCohort")
    assert scene.get_labels("Yellow")
    assert panel.result.spine.status == "uncertain"

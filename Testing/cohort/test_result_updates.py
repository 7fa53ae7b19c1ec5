"""A rerun notices a changed header, although the voxels are the same."""

import shutil
from dataclasses import replace

import pytest
from support import dicom
from support.cohorts import get_result_path, load_result, read_table, save_volume
from support.spines import get_levels

from SpineLabelerLib import Volume, label_spine
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.result_updates import apply_header, compute_header_digest
from SpineLabelerLib.cohort.storage.review_actions import (
    apply_review_action,
    create_correction_action,
    undo_last_action,
)
from SpineLabelerLib.result.corrections import shift_levels


def read_l1_row(batch_path):
    (row,) = (row for row in read_table(batch_path / "levels.csv") if row["level"] == "L1")
    return row


def apply_action(batch_path, scan_name, action):
    return apply_review_action(
        BatchDirectory.open(batch_path), get_result_path(batch_path, scan_name).stem, action
    ).spine


def test_rerun_reads_added_contrast_agent(run_batch, confident_volume, scan_directory, output_directory):
    for tags in ({}, {"ContrastBolusAgent": "Gadobutrol"}):
        dicom.write_series(scan_directory / "study", dicom.build_datasets(confident_volume, **tags))
        run_batch()
    assert read_l1_row(output_directory)["contrast_agent"] == "TRUE"


@pytest.mark.parametrize("new_name", ["study", "renamed"])
def test_rerun_updates_corrected_result_and_its_history(
    run_batch, confident_volume, scan_directory, output_directory, new_name
):
    dicom.write_series(scan_directory / "study", dicom.build_datasets(confident_volume))
    run_batch()
    expected_levels = get_levels(
        apply_action(output_directory, "study", create_correction_action(lambda spine: shift_levels(spine, -1)))
    )
    shutil.rmtree(scan_directory / "study")
    dicom.write_series(
        scan_directory / new_name, dicom.build_datasets(confident_volume, ContrastBolusAgent="Gadobutrol")
    )
    run_batch()
    assert get_levels(load_result(output_directory, new_name)) == expected_levels
    assert read_l1_row(output_directory)["contrast_agent"] == "TRUE"
    original = apply_action(output_directory, new_name, undo_last_action)
    assert not original.corrected
    assert original.provenance.contrast_agent


@pytest.mark.parametrize("is_reviewed", [False, True])
def test_rerun_measures_attenuation_only_without_ct_offset(
    run_batch, ct, scan_directory, output_directory, is_reviewed
):
    def run_with_offset(offset_hu):
        save_volume(Volume(ct.voxels.clip(-1024) + offset_hu, ct.ijk_to_ras), scan_directory / "ct.nii")
        run_batch()
        return read_l1_row(output_directory)["attenuation"]

    assert run_with_offset(1024) == ""
    if is_reviewed:
        apply_action(output_directory, "ct.nii", create_correction_action(lambda spine: spine.confirm()))
    attenuation_hu = float(run_with_offset(0))
    assert attenuation_hu == pytest.approx(label_spine(scan_directory / "ct.nii").measure("attenuation", "L1"), abs=1)
    assert run_with_offset(1024) == ""
    assert load_result(output_directory, "ct.nii").confirmed == is_reviewed


def test_new_acquisition_warning_makes_corrected_result_uncertain(spine, phantom):
    corrected = shift_levels(spine, -1)
    updated = apply_header(corrected, replace(phantom.volume, doubts=("The stations disagree.",)))
    assert get_levels(updated) == get_levels(corrected)
    assert updated.status == "uncertain"


def test_header_digest_changes_with_added_localizer(confident_volume, uncertain_volume):
    with_localizer = replace(confident_volume, other_series=(uncertain_volume,))
    assert compute_header_digest(with_localizer) != compute_header_digest(confident_volume)

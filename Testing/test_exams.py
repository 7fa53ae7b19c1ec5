"""Exams with a diagnostic series and a wider localizer, built from real scans."""

from dataclasses import replace

import numpy as np
import pytest
from support.cohorts import load_result, map_in_current_process, read_summary
from support.corpus import get_corpus_path
from support.dicom import build_datasets, write_series
from support.scans import crop_volume
from support.spines import get_centers, get_certain_levels, get_levels

from SpineLabelerLib import Volume, label_spine, read_scan
from SpineLabelerLib.cohort import batch
from SpineLabelerLib.datasets.cases import find_cases
from SpineLabelerLib.evaluation.exam_run import score_exam
from SpineLabelerLib.evaluation.simulated_exams import COARSE, POOR, degrade_localizer, splice_exam
from SpineLabelerLib.pipeline import Labeler


def read_case(directory, name):
    case = next(case for case in find_cases(get_corpus_path(directory)) if case.name == name)
    return read_scan(case.scan), case


@pytest.fixture(scope="module")
def scans():
    lumbar_scan = read_case("validation/mr-lumbar/chu", "chu2015_02")
    return [lumbar_scan, lumbar_scan, read_case("train/mr-upper/openneuro", "sub-unfErssm010_T2")]


def build_exam(scans, extra_vertebra_count=0, quality=COARSE, shift_levels=0):
    """Return an exam and its degraded localizer."""
    rng = np.random.default_rng(0)
    exam = splice_exam(scans, extra_vertebra_count, rng)
    return exam, degrade_localizer(exam, quality, shift_levels, rng)


def build_sagittal_datasets(volume, series, **tags):
    standardized = volume.standardize_axes()
    voxels = standardized.voxels.transpose(2, 0, 1)
    sagittal = Volume(voxels * (1000 / voxels.max()), standardized.ijk_to_ras[:, [1, 2, 0, 3]])
    return build_datasets(sagittal, series, **tags)


def write_exam(directory, scans, **localizer_tags):
    exam, localizer = build_exam(scans)
    localizer_datasets = build_sagittal_datasets(localizer, 1, SeriesDescription="localizer", **localizer_tags)
    return write_series(directory, localizer_datasets, build_sagittal_datasets(exam.volume, 2))


@pytest.fixture(scope="module")
def study_directory(scans, tmp_path_factory):
    return write_exam(tmp_path_factory.mktemp("cohort") / "study", scans)


@pytest.fixture(scope="module")
def study_spine(study_directory):
    return label_spine(study_directory)


def test_study_is_counted_from_both_ends(study_spine):
    assert study_spine.status == "confident"
    assert study_spine.counted_from == ("C2", "sacrum")
    assert "series 1 (sagittal MR, localizer" in study_spine.counting


def test_points_and_measurements_come_from_diagnostic_series(study_directory, study_spine):
    alone = label_spine(study_directory, other_series=[])
    assert alone.counted_from == ("sacrum",)
    assert [(v.name, v.ras) for v in study_spine.vertebrae] == [(v.name, v.ras) for v in alone.vertebrae]
    assert study_spine.measurements == alone.measurements


def test_batch_counts_as_label_does(study_directory, study_spine, tmp_path, run_command, monkeypatch):
    monkeypatch.setattr(batch, "map_in_processes", map_in_current_process)
    run_command("batch", study_directory.parent, "-o", tmp_path / "out")
    (scan_name,) = read_summary(tmp_path / "out")
    result = load_result(tmp_path / "out", scan_name)
    assert (result.counting, result.vertebrae) == (study_spine.counting, study_spine.vertebrae)


def test_chosen_series_keeps_localizer(study_directory):
    assert len(read_scan(study_directory, "2").other_series) == 1


def test_series_of_another_study_is_not_read(scans, tmp_path):
    assert read_scan(write_exam(tmp_path, scans, study=2), "2").other_series == ()


def test_truncated_localizer_is_skipped(scans, tmp_path):
    assert read_scan(write_exam(tmp_path, scans, PixelData=b"00")).other_series == ()


def test_series_with_same_coverage_is_not_read(phantom, tmp_path):
    write_series(tmp_path, build_datasets(phantom.volume, 1), build_datasets(phantom.volume, 2))
    assert read_scan(tmp_path).other_series == ()


@pytest.mark.parametrize(("extra_vertebra_count", "shift_levels"), [(1, 0), (1, -1), (1, 1), (-1, 1), (0, 1)])
def test_vertebrae_are_counted_despite_movement(scans, extra_vertebra_count, shift_levels):
    exam, localizer = build_exam(scans, extra_vertebra_count, shift_levels=shift_levels)
    assert score_exam(exam, label_spine(exam.volume, other_series=[localizer])).is_right


def test_poor_localizer_is_not_counted_from(scans):
    exam, localizer = build_exam(scans, quality=POOR)
    assert label_spine(exam.volume, other_series=[localizer]).counted_from == ("sacrum",)


def test_localizer_of_another_patient_is_not_matched(scans):
    (volume, case), _, (upper_volume, upper_case) = scans
    matrix = upper_volume.ijk_to_ras.copy()
    matrix[:3, 3] += case.ras[case.names.index("L1")] - upper_case.ras[upper_case.names.index("L1")]
    spine = label_spine(volume, other_series=[replace(upper_volume, ijk_to_ras=matrix)])
    assert [len(extension.column) for extension in spine.column.extensions] == [0]


def crop_levels(volume, case, superior_level, inferior_level):
    volume = volume.standardize_axes()
    centers = case.ras[[case.names.index(superior_level), case.names.index(inferior_level)]]
    start, stop = np.rint(volume.to_ijk(centers + [[0, 0, 15], [0, 0, -15]])[:, 2]).astype(int)
    return crop_volume(volume, k=slice(max(0, start), stop))


def test_count_follows_several_series(scans):
    volume, case = scans[2]
    cervical, thoracic, lumbar = (
        crop_levels(volume, case, *ends) for ends in (("C2", "T5"), ("T2", "T12"), ("T9", "L2"))
    )
    spine = label_spine(lumbar, other_series=[cervical, thoracic])
    assert spine.counted_from == ("C2",)
    assert get_certain_levels(spine) == ["T9", "T10", "T11", "T12", "L1", "L2"]


def test_series_below_supplies_sacrum(scans):
    volume, case = scans[0]
    spine = label_spine(crop_levels(volume, case, "T11", "L2"), other_series=[volume])
    assert spine.counted_from == ("sacrum",)
    assert get_levels(spine) == ["T11", "T12", "L1", "L2"]
    assert np.linalg.norm(get_centers(spine)["L1"] - case.ras[case.names.index("L1")]) < 5


def test_cervical_series_does_not_label_localizer(scans, monkeypatch):
    volume, case = scans[2]
    labeled_volumes, detect_column = [], Labeler._detect_column

    def record_volume(labeler, labeled_volume, stages):
        labeled_volumes.append(labeled_volume)
        return detect_column(labeler, labeled_volume, stages)

    monkeypatch.setattr(Labeler, "_detect_column", record_volume)
    label_spine(crop_levels(volume, case, "C2", "T2"), other_series=[volume])
    assert len(labeled_volumes) == 1

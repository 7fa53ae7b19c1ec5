import pytest

from SpineLabelerLib.cohort.review.display_names import build_display_names
from SpineLabelerLib.cohort.storage.scan_state import ManifestEntry


def list_names(*scans):
    """Return the display names of `scans`, which are (path, columns) pairs."""
    entries = [ManifestEntry(key=str(index), scan=path, columns=columns) for index, (path, columns) in enumerate(scans)]
    return list(build_display_names(entries).values())


@pytest.mark.parametrize("heading", ["id", "ID", "participant_id", "PatientID", "patientid", "Study ID", "case"])
def test_uses_id_column(heading):
    assert list_names(("/data/1/ct.nii", {heading: "P1"}), ("/data/2/ct.nii", {heading: "P2"})) == ["P1", "P2"]


@pytest.mark.parametrize("heading", ["valid", "series_uid", "SeriesInstanceUID", "study", "age"])
def test_ignores_other_columns(heading):
    assert list_names(("a.nii", {heading: "1"}), ("b.nii", {heading: "2"})) == ["a.nii", "b.nii"]


def test_prefers_id_column_with_most_distinct_values():
    scans = [(f"{index}.nii", {"site_id": "A", "patient_id": f"P{index}"}) for index in (1, 2)]
    assert list_names(*scans) == ["P1", "P2"]


def test_appends_path_to_repeated_or_empty_id():
    scans = [("/data/t1.nii", {"id": "P1"}), ("/data/t2.nii", {"id": "P1"}), ("/data/ct.nii", {"id": ""})]
    assert list_names(*scans) == ["P1 · t1.nii", "P1 · t2.nii", "ct.nii"]


@pytest.mark.parametrize(
    ("paths", "expected_names"),
    [
        (["/data/p1/ct.nii", "/data/p2/ct.nii"], ["p1/ct.nii", "p2/ct.nii"]),
        ([r"D:\data\p1", r"D:\data\p2"], ["p1", "p2"]),
        (["/data/p1/"], ["p1/"]),
        ([], []),
    ],
)
def test_strips_common_directory(paths, expected_names):
    assert list_names(*((path, {}) for path in paths)) == expected_names

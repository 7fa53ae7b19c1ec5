"""Every file and directory of a cohort is a scan, is part of one, or is ignored with a reason."""

import errno
import os

import pytest
from support import dicom
from support.cohorts import read_summary, read_table
from support.scans import crop_volume

from SpineLabelerLib.cohort.sources import find_scans
from SpineLabelerLib.cohort.sources.dicom_index import DicomIndex


@pytest.fixture
def small_volume(phantom):
    return crop_volume(phantom.volume, slice(0, 2), slice(0, 8), slice(0, 8))


def search_with_empty_files(root, *file_names):
    """Create the empty files and search `root`. Return the scans' names, and the reason for each ignored path."""
    for name in file_names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    listing = find_scans(root, DicomIndex(root / "cache"))
    assert len({scan.key for scan in listing.scans}) == len(listing.scans)
    return [scan.name for scan in listing.scans], dict(listing.ignored)


def test_lists_each_image_and_study_once(small_volume, scan_directory):
    for series in (1, 2):
        dicom.write_series(scan_directory / "study" / str(series), dicom.build_datasets(small_volume, series))
    dicom.write_series(
        scan_directory / "mixed", *(dicom.build_datasets(small_volume, patient=name) for name in ("A^A", "B^B"))
    )
    mask_names = ("p1_seg.nii", "masks/p1-vert_msk.nii")
    other_names = ("notes.txt", ".hidden/x.nii", "old/batch.json", "old/results/y.nii")
    scan_names, reasons = search_with_empty_files(scan_directory, "p1.nii", "p2.ZIP", *mask_names, *other_names)
    assert scan_names == ["mixed", "mixed", "p1.nii", "p2.ZIP", "study"]
    assert sorted(reasons) == [".hidden", "masks/p1-vert_msk.nii", "notes.txt", "old", "p1_seg.nii"]


@pytest.mark.parametrize("mask_name", ["scan.seg.nrrd", "scan_discs.nii.gz", "scan-Segmentation.nrrd"])
def test_ignores_segmentation_of_scan(scan_directory, mask_name):
    scan_names, reasons = search_with_empty_files(scan_directory, "scan.nii.gz", mask_name)
    assert scan_names == ["scan.nii.gz"]
    assert list(reasons) == [mask_name]


def test_lists_only_anatomical_scans_of_bids_dataset(scan_directory):
    scan_name = "sub-1/ses-a/anat/sub-1_ses-a_T2w.nii.gz"
    other_names = ("sub-1/ses-a/dwi/sub-1_dwi.nii.gz", "sub-1/func/sub-1_bold.nii", "derivatives/x.nii")
    scan_names, reasons = search_with_empty_files(scan_directory, "dataset_description.json", scan_name, *other_names)
    assert scan_names == [scan_name]
    assert sorted(reasons) == ["dataset_description.json", "derivatives", "sub-1/func", "sub-1/ses-a/dwi"]


def test_follows_symlinks_without_duplicates(scan_directory, tmp_path):
    (tmp_path / "other-disk").mkdir()
    (tmp_path / "other-disk" / "b.nii").touch()
    symlinks = {"linked": "other-disk", "a-loop": "scans", "an-alias": "scans/real", "up": ".", "unmounted": "missing"}
    for name, target in symlinks.items():
        (scan_directory / name).symlink_to(tmp_path / target)
    scan_names, reasons = search_with_empty_files(scan_directory, "real/a.nii")
    assert scan_names == ["linked/b.nii", "real/a.nii", "unmounted"]
    assert sorted(reasons) == ["a-loop", "an-alias", "up"]
    assert reasons["an-alias"].endswith("as real")


def test_assigns_corrupt_file_only_to_single_study_of_directory(small_volume, scan_directory):
    for name, patients in {"one": ["A^A"], "two": ["B^B", "C^C"]}.items():
        directory = dicom.write_series(
            scan_directory / name, *(dicom.build_datasets(small_volume, patient=p) for p in patients)
        )
        (directory / "cut.dcm").write_bytes((directory / "IM0000.dcm").read_bytes()[:400])
    listing = find_scans(scan_directory, DicomIndex(scan_directory / "cache"))
    file_counts = [(scan.name, len(scan.dicom_paths)) for scan in listing.scans]
    assert file_counts == [("one", 3), ("two", 2), ("two", 2), ("two/cut.dcm", 0)]


def test_corrupt_file_with_study_uid_fails_only_that_study(run_batch, small_volume, scan_directory, output_directory):
    corrupt_study, valid_study = (dicom.build_datasets(small_volume, patient=patient) for patient in ("A^A", "B^B"))
    del corrupt_study[0].Columns
    dicom.write_series(scan_directory, corrupt_study, valid_study)
    run_batch(code=1)
    statuses = {row["study"]: row["status"] for row in read_table(output_directory / "summary.csv")}
    assert statuses == {corrupt_study[0].StudyInstanceUID: "error", valid_study[0].StudyInstanceUID: "no-spine"}


def test_resolves_listed_file_to_series_with_per_file_uids(small_volume, scan_directory):
    datasets = dicom.build_datasets(small_volume, 1) + dicom.build_datasets(small_volume, 2)
    for index, dataset in enumerate(datasets):
        dataset.SeriesInstanceUID = dicom.build_uid(index)
    dicom.write_series(scan_directory, datasets)
    (list_path := scan_directory / "list.csv").write_text("path\nIM0000.dcm\nIM0001.dcm\n")
    listing = find_scans(list_path, DicomIndex(scan_directory / "cache"))
    assert [len(scan.dicom_paths) for scan in listing.scans] == [2, 2]


def test_reports_unreadable_directory_in_row(run_batch, scan_directory, output_directory, monkeypatch):
    def add_permission_check(list_function):
        def list_directory(path):
            if str(path).endswith("locked"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return list_function(path)

        return list_directory

    (scan_directory / "locked").mkdir()
    for name in ("listdir", "scandir"):
        monkeypatch.setattr(os, name, add_permission_check(getattr(os, name)))
    run_batch(code=1)
    assert read_summary(output_directory)["locked"]["message"] == "Permission denied."


def test_ignores_mask_of_scan_and_skips_mask_without_scan(run_batch, copy_sample, scan_directory, output_directory):
    copy_sample("lumbar", "pt6.nii")
    copy_sample("lumbar", "pt7_off-label.nii")
    (scan_directory / "pt6_mask.nii").touch()
    assert "Passed over: 1" in run_batch()
    statuses = {name: row["status"] for name, row in read_summary(output_directory).items()}
    assert statuses == {"pt6.nii": "confident", "pt7_off-label.nii": "skipped"}
    assert read_table(output_directory / "passed-over.csv") == [
        {"name": "pt6_mask.nii", "reason": "It is the mask of another scan."}
    ]


@pytest.mark.parametrize(
    "second_study",
    [
        {"patient": "Roe^Rae"},
        {"study": 2},
        {"patient": "Roe^Rae", "StudyInstanceUID": dicom.build_uid("Phantom^Pat", 1)},
    ],
    ids=["two patients", "two studies", "two patients with one study UID"],
)
def test_distinguishes_studies_without_patient_names(
    run_batch, small_volume, scan_directory, output_directory, second_study
):
    dicom.write_series(
        scan_directory / "export",
        dicom.build_datasets(small_volume),
        dicom.build_datasets(small_volume, **second_study),
    )
    run_batch()
    assert len({(row["scan"], row["study"]) for row in read_table(output_directory / "summary.csv")}) == 2
    content = b"".join(path.read_bytes() for path in output_directory.rglob("*") if path.is_file()).lower()
    assert b"phantom^" not in content
    assert b"roe^" not in content

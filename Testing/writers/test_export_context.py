"""No interface overwrites an input, even when forced, and a full disk preserves the previous file."""

import shutil
import signal
import zipfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
import SimpleITK as sitk
from support import dicom
from support.scans import reorder_axes

from SpineLabelerLib import OutputError, Spine, label_spine, read_scan
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.formats import save_all, save_spine
from SpineLabelerLib.writers.volumes import write_volume

SCAN_AND_OUTPUT_PATHS = {
    "same file": ("nifti/scan.nii", "nifti/../nifti/scan.nii"),
    "hard link": ("nifti/scan.nii", "link.nii"),
    "file in the scan directory": ("nifti", "nifti/scan.nii"),
    "data file of a header": ("detached.mhd", "voxels.nrrd"),
    "slice in the scan directory": ("dicom", "dicom/IM0003.dcm"),
    "another slice of the series": ("dicom/IM0000.dcm", "dicom/IM0003.dcm"),
    "image of an unused series": ("dicom", "dicom/unused.dcm"),
    "image next to the series": ("dicom/IM0000.dcm", "dicom/unused.dcm"),
}


@pytest.fixture(scope="module")
def template_directory(phantom, tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    (directory / "nifti").mkdir()
    for name in ("nifti/scan.nii", "other.nii", "detached.mhd"):
        sitk.WriteImage(phantom.volume.to_sitk(), directory / name)
    (directory / "detached.raw").rename(directory / "voxels.nrrd")
    header_path = directory / "detached.mhd"
    header_path.write_text(header_path.read_text().replace("detached.raw", "voxels.nrrd"))
    dicom.write_series(directory / "dicom", dicom.build_datasets(phantom.volume))
    dicom.build_datasets(phantom.volume, series=9)[0].save_as(directory / "dicom/unused.dcm", enforce_file_format=True)
    return directory


@pytest.fixture
def input_files(template_directory, tmp_path, monkeypatch):
    """Scans in the working directory. The test fails if it modifies any of them."""
    monkeypatch.chdir(shutil.copytree(template_directory, tmp_path / "inputs"))
    Path("link.nii").hardlink_to("nifti/scan.nii")
    original_contents = {path.absolute(): path.read_bytes() for path in Path().rglob("*.*")}
    yield
    assert [path.name for path, content in original_contents.items() if path.read_bytes() != content] == []


@contextmanager
def limit_file_size(size_bytes):
    """Make writes beyond `size_bytes` fail in any file, as they do on a full disk."""
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(("scan", "output"), SCAN_AND_OUTPUT_PATHS.values(), ids=SCAN_AND_OUTPUT_PATHS)
def test_command_does_not_overwrite_scan(input_files, run_command, scan, output):
    exit_code, _, stderr = run_command("label", scan, "-o", output, "--force")
    assert exit_code == 1
    assert "replace the scan" in stderr


@pytest.mark.parametrize(("scan", "output"), SCAN_AND_OUTPUT_PATHS.values(), ids=SCAN_AND_OUTPUT_PATHS)
def test_save_does_not_overwrite_labeled_scan(input_files, scan, output):
    with pytest.raises(OutputError, match="replace the scan"):
        label_spine(scan).with_variant(None).save(output, overwrite=True)


@pytest.mark.parametrize(("scan", "output"), SCAN_AND_OUTPUT_PATHS.values(), ids=SCAN_AND_OUTPUT_PATHS)
def test_save_does_not_overwrite_scan_argument(input_files, spine, scan, output):
    with pytest.raises(OutputError, match="replace the scan"):
        spine.save(output, scan=scan, overwrite=True)


def test_scan_is_protected_after_working_directory_changes(input_files, monkeypatch):
    spine = label_spine("nifti")
    monkeypatch.chdir("nifti")
    with pytest.raises(OutputError, match="replace the scan"):
        spine.save("scan.nii", overwrite=True)


def test_file_of_in_memory_scan_is_recognized_by_content(input_files, spine):
    spine.save("a.json")
    with pytest.raises(OutputError, match="replace the scan"):
        Spine.load("a.json").save("other.nii", scan=sitk.ReadImage("other.nii"), overwrite=True)


def test_command_does_not_overwrite_slices_of_input(input_files, run_command):
    exit_code, _, stderr = run_command("label", "nifti", "--slices-of", "detached.mhd", "-o", "voxels.nrrd", "--force")
    assert exit_code == 1
    assert "another input" in stderr


def test_save_does_not_overwrite_protected_path(input_files, spine):
    with pytest.raises(OutputError, match="another input"):
        save_spine(spine, "other.nii", "nifti", overwrite=True, protected_paths=["other.nii"])


def test_error_does_not_suggest_force_for_scan(input_files, run_command):
    exit_code, _, stderr = run_command("label", "other.nii", "-o", "other.nii")
    assert exit_code == 1
    assert "replace the scan" in stderr
    assert "--force" not in stderr


@pytest.mark.parametrize(("scan", "output"), [("nifti/scan.nii", "nifti/labels.nii"), ("dicom", "dicom/names.dcm")])
def test_previous_output_next_to_scan_can_be_overwritten(input_files, run_command, scan, output):
    for _ in range(2):
        exit_code, _, stderr = run_command("label", scan, "-o", output, "--force")
        assert exit_code == 0, stderr


def test_presentation_state_is_written_from_zip(input_files, spine):
    with zipfile.ZipFile("study.zip", "w") as archive:
        for path in Path("dicom").iterdir():
            archive.write(path)
    spine.save("names.dcm", scan="study.zip")
    assert b"L4" in Path("names.dcm").read_bytes()


@pytest.mark.parametrize("save", [save_spine, lambda spine, path: save_all([path], ExportContext(spine))])
def test_existing_file_is_kept_without_overwrite(point_spine, tmp_path, save):
    (path := tmp_path / "a.csv").write_text("existing")
    with pytest.raises(OutputError, match="exists"):
        save(point_spine, path)
    assert path.read_text() == "existing"


def test_scan_argument_overrides_labeled_path(point_spine, small_volume, tmp_path):
    for name, scan in (("labeled.nrrd", small_volume), ("other.nrrd", dicom.translate_superiorly(small_volume, 4))):
        write_volume(scan, tmp_path / name)
    spine = replace(point_spine, source=read_scan(tmp_path / "labeled.nrrd").source)
    origins_mm = [ExportContext(spine, scan).get_volume().ijk_to_ras[2, 3] for scan in (None, tmp_path / "other.nrrd")]
    assert origins_mm == [100, 104]


def test_selected_series_is_read_again(point_spine, small_volume, tmp_path):
    dicom.write_series(
        tmp_path,
        dicom.build_datasets(small_volume, 1),
        dicom.build_datasets(dicom.translate_superiorly(small_volume, 4), 2),
    )
    selected_volume = read_scan(tmp_path, "1")
    spine = replace(point_spine, source=selected_volume.source)
    for context in (ExportContext(spine), ExportContext(spine, tmp_path), ExportContext(point_spine, selected_volume)):
        with context.open_dicom_frames() as frames:
            assert {frame.series_number for frame in frames} == {"1"}
        assert context.get_volume().ijk_to_ras[2, 3] == 100


def test_dicom_slices_use_instance_numbers(point_spine, small_volume, tmp_path):
    dicom.write_series(tmp_path, dicom.build_datasets(reorder_axes(small_volume, (1, 0, 2), (0, 0, 0))))
    rows = ExportContext(point_spine, tmp_path).get_slice_levels()
    assert [row.slice for row in rows if row.central and row.level == "T12"] == [6]


def test_slices_argument_overrides_slices_of_scan(point_spine, small_volume):
    rows = ExportContext(point_spine, small_volume).get_slice_levels()[:2]
    assert ExportContext(point_spine, small_volume, slices=rows).get_slice_levels() == rows


@pytest.mark.parametrize(
    ("file_name", "is_protected"),
    [("scan.nrrd", True), ("image.dcm", True), ("old.mha", False), ("text.dcm", False), ("text.nii", False)],
)
def test_only_scan_and_source_images_are_protected(point_spine, small_volume, tmp_path, file_name, is_protected):
    write_volume(small_volume, tmp_path / "scan.nrrd")
    point_spine.save(tmp_path / "old.mha", scan=small_volume)
    dicom.build_datasets(small_volume)[0].save_as(tmp_path / "image.dcm")  # Without a preamble, as in old archives.
    for suffix in (".dcm", ".nii"):
        (tmp_path / f"text{suffix}").write_text("some words")
    for scan in (small_volume, tmp_path / "scan.nrrd"):
        with pytest.raises(OutputError, match="replace the scan") if is_protected else nullcontext():
            ExportContext(point_spine, scan, protected_paths=[tmp_path / "missing"]).check_not_input(
                tmp_path / file_name
            )


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd", ".mha", ".json", ".csv", ".png"])
@pytest.mark.parametrize("size_fraction", [0.5, 0.999])
def test_full_disk_raises_and_keeps_previous_file(point_spine, small_volume, tmp_path, suffix, size_fraction):
    point_spine.save(path := tmp_path / f"a{suffix}", scan=small_volume)
    previous_content = path.read_bytes()
    size_bytes = int(size_fraction * len(previous_content))
    with pytest.raises(OutputError, match="cannot be written"), limit_file_size(size_bytes):
        point_spine.save(path, scan=small_volume, overwrite=True)
    assert path.read_bytes() == previous_content
    assert list(tmp_path.iterdir()) == [path]

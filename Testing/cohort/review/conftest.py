import shutil

import pytest
from support.cohorts import MARKUP_NAME, map_in_current_process

from SpineLabelerLib.cli import main
from SpineLabelerLib.cohort import batch
from SpineLabelerLib.cohort.review.service import ReviewService
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory


@pytest.fixture(scope="session")
def labeled_batch_path(sample_paths, tmp_path_factory):
    """A batch directory whose scans were deleted. Three are uncertain, one is confident and one failed."""
    root = tmp_path_factory.mktemp("review")
    scan_directory = root / "scans"
    scan_directory.mkdir()
    sample_names = {"a.nii": "upper", "b.nii": "upper", MARKUP_NAME: "upper", "confident.nii": "lumbar"}
    for file_name, sample_name in sample_names.items():
        shutil.copy(sample_paths[sample_name], scan_directory / file_name)
    rows = [f"{file_name},site {index}" for index, file_name in enumerate([*sample_names, "missing.nii"])]
    (scan_directory / "list.csv").write_text("\n".join(["path,<u>site</u>", *rows]))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(batch, "map_in_processes", map_in_current_process)
        assert main(["batch", str(scan_directory / "list.csv"), "-o", str(root / "out")]) == 1
    shutil.rmtree(scan_directory)
    return root / "out"


@pytest.fixture
def batch_directory(labeled_batch_path, tmp_path):
    return BatchDirectory.open(shutil.copytree(labeled_batch_path, tmp_path / "review"))


@pytest.fixture
def keys(batch_directory):
    """Each scan's key, by its file name."""
    return {entry.scan: entry.key for entry in batch_directory.read_manifest()}


@pytest.fixture
def service(batch_directory):
    service = ReviewService(batch_directory)
    yield service
    service.table_writer.wait_for_writes()

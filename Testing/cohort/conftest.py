import shutil
from collections import Counter
from dataclasses import replace

import pydicom
import pytest
from support.cohorts import map_in_current_process, save_volume
from support.scans import crop_volume

from SpineLabelerLib import label_spine
from SpineLabelerLib.cohort import batch as batch_module
from SpineLabelerLib.cohort import worker
from SpineLabelerLib.models.directory import ModelDirectory


@pytest.fixture(scope="session")
def confident_volume(phantom):
    """The phantom's middle slice, which is fast to label. It includes S1, so its result is confident."""
    middle_index = len(phantom.volume.voxels) // 2
    return crop_volume(phantom.volume, k=slice(middle_index, middle_index + 1))


@pytest.fixture(scope="session")
def uncertain_volume(phantom):
    """The phantom's upper part, at another position. It has no sacrum, so its result is uncertain."""
    volume = crop_volume(phantom.volume, j=slice(0, 170))
    volume.ijk_to_ras[:3, 3] += [0, 25, 200]
    return volume


@pytest.fixture(scope="session")
def sample_paths(confident_volume, uncertain_volume, tmp_path_factory):
    """The paths of `confident_volume` ("lumbar") and `uncertain_volume` ("upper")."""
    directory = tmp_path_factory.mktemp("samples")
    volumes = {"lumbar": confident_volume, "upper": uncertain_volume}
    return {name: save_volume(volume, directory / f"{name}.nii") for name, volume in volumes.items()}


@pytest.fixture
def scan_directory(tmp_path):
    (tmp_path / "scans").mkdir()
    return tmp_path / "scans"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def copy_sample(sample_paths, scan_directory):
    """A function that copies a sample into `scan_directory`, preserving its modification time."""

    def copy_sample_file(sample_name, scan_name):
        (scan_directory / scan_name).parent.mkdir(parents=True, exist_ok=True)
        return shutil.copy2(sample_paths[sample_name], scan_directory / scan_name)

    return copy_sample_file


@pytest.fixture(scope="session")
def label_with_cache():
    """A memoized `label_spine`, since most tests label the same few scans."""
    results = {}

    def label_volume(volume, detector, model):
        image = volume.voxels.tobytes(), volume.voxels.shape, volume.ijk_to_ras.tobytes()
        header = volume.modality, volume.spacing_known, volume.notes, volume.source.series, volume.source.contrast_agent
        key = image, header, detector, ModelDirectory.open(model).content_digest
        if key not in results:
            results[key] = label_spine(volume, detector=detector, model=model)
        return replace(results[key], source=volume.source)

    return label_volume


@pytest.fixture
def call_counts(monkeypatch, label_with_cache):
    """The number of scans read ("read"), scans labeled ("label") and DICOM files parsed ("dcmread") by the last run."""
    counts = Counter()

    def count_calls(name, function):
        def call_function(*args, **kwargs):
            counts[name] += 1
            return function(*args, **kwargs)

        return call_function

    monkeypatch.setattr(worker, "read_listed_scan", count_calls("read", worker.read_listed_scan))
    monkeypatch.setattr(worker, "label_spine", count_calls("label", label_with_cache))
    monkeypatch.setattr(pydicom, "dcmread", count_calls("dcmread", pydicom.dcmread))
    return counts


@pytest.fixture
def run_batch(run_command, call_counts, scan_directory, output_directory, monkeypatch):
    """A function that runs `spinelabeler batch` in this process, checks the exit code and returns what it printed."""
    monkeypatch.setattr(batch_module, "map_in_processes", map_in_current_process)

    def run_batch_command(*options, source=scan_directory, code=0):
        call_counts.clear()
        exit_code, stdout, stderr = run_command("batch", source, "-o", output_directory, *options)
        summary_path = output_directory / "summary.csv"
        assert exit_code == code, (stdout, stderr, summary_path.exists() and summary_path.read_text())
        return stdout + stderr

    return run_batch_command

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from support.corpus import REPOSITORY_ROOT, get_corpus_path

from SpineLabelerLib.models.directory import BUNDLED_MODEL_DIRECTORY

BIN_DIRECTORY = Path(sys.executable).parent


def run_process(*command, **options):
    process = subprocess.run([str(argument) for argument in command], capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def list_files(root, *directories):
    paths = (path for directory in directories for path in (root / directory).rglob("*"))
    return {path.relative_to(root).as_posix() for path in paths if path.is_file() and "__pycache__" not in path.parts}


def test_cmake_install_is_complete_and_passes_self_test(tmp_path):
    build, modules = tmp_path / "build", tmp_path / "qt-scripted-modules"
    run_process(
        BIN_DIRECTORY / "cmake",
        "-S",
        REPOSITORY_ROOT,
        "-B",
        build,
        f"-DSlicer_DIR={Path(__file__).with_name('slicer_build')}",
    )
    run_process(BIN_DIRECTORY / "cmake", "--install", build, "--prefix", tmp_path)
    assert list_files(modules, ".") == list_files(REPOSITORY_ROOT, "SpineLabelerLib", "Resources") | {"SpineLabeler.py"}
    assert "py_SpineLabeler.py" in run_process(BIN_DIRECTORY / "ctest", "--test-dir", build, "-N")
    program = f"""
import sys, unittest
sys.path[:0] = [{str(modules)!r}, {str(REPOSITORY_ROOT / "Testing")!r}]
from host.application import Application
from host.scene import Scene
scene, application = Scene("cache"), Application("settings", {str(modules / "SpineLabeler.py")!r})
application.close_panel(application.open_panel())
suite = unittest.defaultTestLoader.loadTestsFromTestCase(application.module.SpineLabelerTest)
result = suite.run(unittest.TestResult())
application.quit()
print(result.testsRun, result.errors + result.failures, sys.modules["SpineLabelerLib"].__file__)
"""
    assert (
        run_process(sys.executable, "-c", program, cwd=tmp_path).strip()
        == f"2 [] {modules}/SpineLabelerLib/__init__.py"
    )


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_process(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", directory, REPOSITORY_ROOT)
    return next(directory.glob("*.whl"))


def test_wheel_labels_real_scan_outside_checkout(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        assert list_files(REPOSITORY_ROOT, "SpineLabelerLib") <= set(archive.namelist())
    run_process(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target", tmp_path, wheel)
    scan = get_corpus_path("validation/mr-lumbar/chu/chu2015_05.nii.gz")
    output = run_process(
        tmp_path / "bin" / "spinelabeler",
        "label",
        scan,
        "--json",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
    )
    assert [vertebra["name"] for vertebra in json.loads(output)["vertebrae"]][-6:] == [
        "L1",
        "L2",
        "L3",
        "L4",
        "L5",
        "S1",
    ]


def test_models_are_small_and_not_pickled():
    for path in set(BUNDLED_MODEL_DIRECTORY.glob("*.*")) - set(BUNDLED_MODEL_DIRECTORY.glob("*.py")):
        assert path.suffix in (".onnx", ".npz", ".json")
        assert path.stat().st_size < 10_000_000


def test_catalog_entry_has_only_allowed_keys():
    entry = json.loads((REPOSITORY_ROOT / "extension.json").read_bytes())
    required = {"$schema", "category", "scm_url"}
    assert required <= set(entry) <= required | {"scm_revision", "build_dependencies", "build_subdirectory", "tier"}

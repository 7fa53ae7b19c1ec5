import sys

import pytest
import SimpleITK as sitk
from hypothesis import settings
from support.corpus import get_corpus_path

from SpineLabelerLib import label_spine, make_phantom, read_scan
from SpineLabelerLib.cli import main

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def phantom():
    return make_phantom()


@pytest.fixture(scope="session")
def spine(phantom):
    """The result of labeling the phantom."""
    return label_spine(phantom.volume)


@pytest.fixture(scope="session")
def phantom_file(phantom, tmp_path_factory):
    path = tmp_path_factory.mktemp("phantom") / "phantom.nii.gz"
    sitk.WriteImage(phantom.volume.to_sitk(), str(path))
    return path


@pytest.fixture(scope="session")
def ct():
    """A real abdominal CT, in axial slices."""
    return read_scan(get_corpus_path("train/ct/tcia/ACRIN-FLT-Breast_001.nii.gz"))


@pytest.fixture
def run_command(capfd):
    """Runs the command line, and returns its exit code, standard output and standard error."""

    def run(*arguments):
        return main([str(argument) for argument in arguments]), *capfd.readouterr()

    return run


@pytest.fixture(scope="session")
def session_scene(tmp_path_factory):
    from host.scene import Scene

    return Scene(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def scene(session_scene, monkeypatch):
    """An empty scene. An exception in a VTK observer or a Qt slot, which is otherwise only printed, fails the test."""
    errors = []
    monkeypatch.setattr(sys, "excepthook", lambda _type, error, _traceback: errors.append(error))
    session_scene.reset()
    yield session_scene
    session_scene.reset()
    if errors:
        raise errors[0]


@pytest.fixture
def volume_node(scene, phantom):
    from SpineLabelerLib.mrml.volumes import add_volume_node

    node = add_volume_node(scene.mrml, phantom.volume, "Phantom")
    scene.show(node)
    return node

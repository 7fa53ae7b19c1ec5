import pytest
from host.results import store_result

from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.mrml.volumes import add_volume_node


@pytest.fixture(autouse=True)
def logic(session_scene, monkeypatch):
    """The scene's logic, without the event loop that the widget tests may have attached."""
    scene_logic = SceneLogic.get_instance(session_scene.mrml)
    monkeypatch.setattr(scene_logic.model, "defer", lambda callback: callback())
    monkeypatch.setattr(scene_logic.model, "on_points_placed", lambda result, points: None)
    return scene_logic


@pytest.fixture
def result(volume_node, spine):
    return store_result(volume_node, spine)


@pytest.fixture
def other_volume(scene, phantom):
    """A second node with the phantom's voxels, in no common study with `volume_node`."""
    return add_volume_node(scene.mrml, phantom.volume, "Other series")

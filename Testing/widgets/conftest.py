import pytest
from host.application import Application
from host.results import store_result

from SpineLabelerLib.mrml.volumes import add_volume_node


@pytest.fixture(scope="session")
def session_application(session_scene, tmp_path_factory):
    application = Application(tmp_path_factory.mktemp("settings"))
    yield application
    application.quit()


@pytest.fixture
def application(session_application, scene):
    session_application.confirms, session_application.questions = True, []
    yield session_application
    assert not session_application.pop_unused_dialog_responses(), "an expected file dialog did not open"


@pytest.fixture
def tasks(application):
    return application.module.startup.get_scene_logic().tasks


@pytest.fixture
def panel(application):
    widget = application.open_panel()
    yield widget.panel
    application.close_panel(widget)


@pytest.fixture
def click_button(application, panel, tasks):
    """Clicks the button with an object name prefix, and waits for the tasks that it submits."""

    def click(name):
        button = getattr(panel.ui, name + "Button")
        assert button.enabled
        button.click()
        application.wait_until(lambda: not tasks.is_busy)

    return click


@pytest.fixture
def labeled_panel(panel, volume_node, spine):
    """The panel after labeling the phantom."""
    store_result(volume_node, spine)
    return panel


@pytest.fixture
def other_volume(scene, volume_node, phantom):
    """A second node with the phantom's voxels, in no common study with `volume_node`."""
    return add_volume_node(scene.mrml, phantom.volume, "Other series")

"""Connect the scene's logic to Qt's event loop when Slicer starts, whether or not the module's widget is opened."""

from functools import cache

import qt
import slicer
from slicer.i18n import tr as _

from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.widgets.deferred_calls import DeferredCallQueue
from SpineLabelerLib.widgets.dependencies import RESOURCES_DIRECTORY

LABEL_ON_LOAD_SETTING = "SpineLabeler/LabelOnLoad"
LOAD_DELAY_MS = 200
"""A volume node receives its voxels, transform and study shortly after it is added to the scene."""
POLL_INTERVAL_MS = 10


def is_label_on_load_enabled() -> bool:
    return bool(slicer.util.settingsValue(LABEL_ON_LOAD_SETTING, False, converter=slicer.util.toBool))


def set_label_on_load_enabled(is_enabled: bool) -> None:
    qt.QSettings().setValue(LABEL_ON_LOAD_SETTING, "true" if is_enabled else "false")


@cache
def get_scene_logic() -> SceneLogic:
    """Return the logic of the application's scene. The first call connects it to the event loop."""
    logic = SceneLogic.get_instance(slicer.mrmlScene)
    logic.attach_event_loop(DeferredCallQueue(0).schedule)
    logic.enable_labeling_on_load(is_label_on_load_enabled, DeferredCallQueue(LOAD_DELAY_MS).schedule)
    poll_timer = qt.QTimer()
    poll_timer.setInterval(POLL_INTERVAL_MS)
    poll_timer.connect("timeout()", logic.tasks.poll)

    def update_poll_timer() -> None:
        if not logic.tasks.is_busy:
            poll_timer.stop()
        elif not poll_timer.isActive():
            poll_timer.start()

    logic.tasks.listeners.append(update_poll_timer)
    slicer.app.connect("aboutToQuit()", logic.tasks.close)
    return logic


def load_sample() -> None:
    slicer.util.setSliceViewerLayers(background=get_scene_logic().add_phantom(), fit=True)


def initialize_after_startup() -> None:
    """Initialize once the main window exists. It already does if the module was dropped on a running Slicer."""
    if slicer.util.mainWindow():
        _initialize()
    else:
        slicer.app.connect("startupCompleted()", _initialize)


def _initialize() -> None:
    import SampleData

    get_scene_logic()
    SampleData.SampleDataLogic.registerCustomSampleDataSource(
        category="SpineLabeler",
        sampleName=_("SpinePhantom"),
        uris="generated:SpinePhantom",
        nodeNames="SpinePhantom",
        customDownloader=lambda _source: load_sample(),
        thumbnailFileName=str(RESOURCES_DIRECTORY / "Icons" / "SpinePhantom.png"),
    )

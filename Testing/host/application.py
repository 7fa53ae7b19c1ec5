"""Stubs of the parts of the desktop application that the module uses. Any other attribute raises an error."""

import importlib.util
import os
import subprocess
import sys
import time
import unittest
from pathlib import Path
from types import ModuleType

import slicer
from PySide6 import QtCore, QtWidgets

from host import strict_qt
from host.widgets import qMRMLNodeComboBox

MODULE_FILE = Path(__file__).parents[2] / "SpineLabeler" / "SpineLabeler.py"
VIEWPORT_SIZE_PIXELS = (470, 396)
"""Of the module panel above the Data Probe, in a window of 1366 x 700."""
HELP_HEIGHT_PIXELS = 43
"""Of the collapsed Help & Acknowledgement section, which is in the same scroll area."""
FONT_SIZE_PIXELS = 12


class qSlicerApplication(QtCore.QObject):
    startupCompleted = QtCore.Signal()
    aboutToQuit = QtCore.Signal()
    majorVersion = QtCore.Property(int, lambda self: self.version[0])
    minorVersion = QtCore.Property(int, lambda self: self.version[1])
    defaultScenePath = QtCore.Property(str, lambda self: str(MODULE_FILE.parent))
    version = (5, 12)

    def processEvents(self):
        QtWidgets.QApplication.processEvents()

    def userSettings(self):
        return QtCore.QSettings()

    def topLevelWidgets(self):
        return QtWidgets.QApplication.topLevelWidgets()


class ModuleInfo:
    """The properties of qSlicerScriptedLoadableModule."""

    __slots__ = ("acknowledgementText", "categories", "contributors", "dependencies", "helpText", "icon", "title")


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent = parent


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent, self.layout, self.developerMode = parent, parent.layout(), False

    def setup(self):
        pass


class ScriptedLoadableModuleLogic:
    pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    pass


def install_module(name, **members):
    sys.modules[name] = stub = ModuleType(name)
    stub.__dict__.update(members)
    if name.startswith("slicer."):
        setattr(slicer, name.removeprefix("slicer."), stub)


def set_slice_viewer_layers(background, fit):
    """Emulate `slicer.util.setSliceViewerLayers`. `fit` is ignored, because it requires the layout manager."""
    for composite in slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode"):
        composite.SetBackgroundVolumeID(background.GetID())


def load_volume(filename, properties=None):
    """Emulate `slicer.util.loadVolume`. By default, the volume becomes active and is propagated to all slice views."""
    composites = slicer.util.getNodesByClass("vtkMRMLSliceCompositeNode")
    volumes_logic = slicer.vtkSlicerVolumesLogic()
    volumes_logic.SetMRMLScene(slicer.mrmlScene)
    volume = volumes_logic.AddArchetypeVolume(str(filename), Path(filename).name.partition(".")[0], 0)
    volumes_logic.SetMRMLScene(None)
    if (properties or {}).get("show", True):
        slicer.mrmlScene.GetNodeByID("vtkMRMLSelectionNodeSingleton").SetActiveVolumeID(volume.GetID())
        for composite in composites:
            composite.SetBackgroundVolumeID(volume.GetID())
    return volume


class Application:
    """Installs the stubs, and loads the module file as Slicer does. Each confirmation dialog returns `confirms`."""

    def __init__(self, settings_directory, module_file=MODULE_FILE):
        os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")
        self.qt_application = QtWidgets.QApplication.instance() or QtWidgets.QApplication([])
        self.qt_application.setOrganizationName("host")
        font = self.qt_application.font()
        font.setPixelSize(FONT_SIZE_PIXELS)
        self.qt_application.setFont(font)
        QtCore.QSettings.setDefaultFormat(QtCore.QSettings.IniFormat)
        QtCore.QSettings.setPath(QtCore.QSettings.IniFormat, QtCore.QSettings.UserScope, str(settings_directory))
        self.confirms, self.questions, self.samples = True, [], []
        self.filters, self.dialog_directory, self._dialog_responses = [], None, []
        self._dialog_timer = QtCore.QTimer(interval=1, timeout=self._respond_to_dialog)
        self._app = qSlicerApplication()
        sys.modules["qt"] = strict_qt
        slicer.app = strict_qt.wrap(self._app)
        slicer.util.confirmYesNoDisplay = slicer.util.confirmOkCancelDisplay = self._confirm
        slicer.util.setSliceViewerLayers = set_slice_viewer_layers
        slicer.util.loadVolume = load_volume
        base_classes = (
            ScriptedLoadableModule,
            ScriptedLoadableModuleWidget,
            ScriptedLoadableModuleLogic,
            ScriptedLoadableModuleTest,
        )
        install_module("slicer.ScriptedLoadableModule", **{base.__name__: base for base in base_classes})
        install_module("slicer.i18n", tr=lambda text: text, translate=lambda context, text: text)
        install_module(
            "slicer.packaging",
            load_requirements=lambda path: Path(path).read_text().split(),
            pip_ensure=self._ensure_packages,
        )
        install_module(
            "SampleData",
            SampleDataLogic=type("SampleDataLogic", (), {"registerCustomSampleDataSource": self._register_sample}),
        )
        spec = importlib.util.spec_from_file_location("SpineLabeler", module_file)
        self.module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.module)
        self.info = self.module.SpineLabeler(ModuleInfo()).parent
        self._app.startupCompleted.emit()

    def _confirm(self, text):
        self.questions.append(text)
        return self.confirms

    def _ensure_packages(self, requirements, prompt_install, requester):
        """Fail, as pip does without a network."""
        raise subprocess.CalledProcessError(1, ["pip", "install", *requirements])

    def _register_sample(self, category, sampleName, uris, nodeNames, customDownloader, thumbnailFileName):
        self.samples.append((sampleName, customDownloader, thumbnailFileName))

    def open_panel(self):
        """Open the module's widget in a scroll area of a laptop's size, and return the widget."""
        content = QtWidgets.QWidget()
        QtWidgets.QVBoxLayout(content).setContentsMargins(0, HELP_HEIGHT_PIXELS, 0, 0)
        window = QtWidgets.QScrollArea(widgetResizable=True, frameShape=QtWidgets.QFrame.NoFrame)
        window.setWidget(content)
        window.resize(*VIEWPORT_SIZE_PIXELS)
        widget = self.module.SpineLabelerWidget(strict_qt.wrap(content))
        widget.scroll_area = window
        widget.setup()
        window.show()
        widget.enter()
        return widget

    def close_panel(self, widget):
        widget.cleanup()
        for selector in widget.scroll_area.findChildren(qMRMLNodeComboBox):
            selector.release()
        widget.scroll_area.close()

    def process_events(self):
        self.qt_application.processEvents()

    def wait_until(self, condition, timeout_seconds=60):
        """Run the event loop until `condition()` is true."""
        deadline = time.monotonic() + timeout_seconds
        self.process_events()
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            time.sleep(0.002)
            self.process_events()

    def queue_file_dialog_response(self, path, suffix=None):
        """Enter `path` in the next file dialog, and select the filter for `suffix`. A `path` of None cancels it."""

        def respond():
            dialog = QtWidgets.QApplication.activeModalWidget()
            if path is None:
                return dialog.reject()
            dialog.setOption(QtWidgets.QFileDialog.DontConfirmOverwrite)  # The user agrees to overwrite.
            self.filters, self.dialog_directory = dialog.nameFilters(), Path(dialog.directory().absolutePath())
            if suffix:
                dialog.selectNameFilter(next(text for text in self.filters if f"*{suffix})" in text))
            dialog.findChild(QtWidgets.QLineEdit).setText(str(path))
            dialog.accept()

        self._dialog_responses.append(respond)
        self._dialog_timer.start()

    def pop_unused_dialog_responses(self):
        """Remove and return the queued responses that no file dialog has consumed."""
        unused, self._dialog_responses = self._dialog_responses, []
        return unused

    def _respond_to_dialog(self):
        if self._dialog_responses and QtWidgets.QApplication.activeModalWidget():
            self._dialog_responses.pop(0)()
        if not self._dialog_responses:
            self._dialog_timer.stop()

    def quit(self):
        self._app.aboutToQuit.emit()

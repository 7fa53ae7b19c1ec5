import ast
import importlib.util
import sys
from pathlib import Path

import pytest
from host.application import MODULE_FILE, ModuleInfo, qSlicerApplication
from host.panel import get_status
from host.strict_qt import wrap
from PySide6 import QtWidgets

from SpineLabelerLib.mrml import labels_of
from SpineLabelerLib.mrml.logic import SceneLogic


@pytest.fixture(params=[(4, 13), (5, 8), (5, 10), (5, 11)], ids=str)
def module_in_old_slicer(request, application, monkeypatch):
    """The module file, loaded in a Slicer version in which the library cannot be imported."""
    spec = importlib.util.spec_from_file_location("OldSpineLabeler", MODULE_FILE)
    module = importlib.util.module_from_spec(spec)
    with monkeypatch.context() as patch:
        patch.setattr(qSlicerApplication, "version", request.param)
        for name in [name for name in sys.modules if name.startswith("SpineLabelerLib")]:
            patch.setitem(sys.modules, name, None)
        spec.loader.exec_module(module)
    return module


def test_module_has_help_acknowledgement_and_icon(application):
    assert application.info.helpText
    assert application.info.acknowledgementText
    assert not application.info.icon.pixmap(32).isNull()


def test_phantom_is_registered_as_sample_data(application, scene):
    ((name, load_sample, thumbnail_path),) = application.samples
    load_sample(None)
    assert scene.get_background("Red").GetName().startswith(name)
    assert Path(thumbnail_path).is_file()


def test_module_added_after_startup_registers_sample(application, monkeypatch):
    monkeypatch.setattr(application, "samples", [])
    window = QtWidgets.QMainWindow(objectName="qSlicerMainWindow")
    application.module.SpineLabeler(ModuleInfo())
    window.setObjectName("")
    assert [name for name, *_ in application.samples] == ["SpinePhantom"]


@pytest.mark.parametrize("confirms", [True, False], ids=["installation fails", "declined"])
def test_missing_onnxruntime_suggests_dpm_without_switching(
    application, panel, volume_node, click_button, monkeypatch, confirms
):
    monkeypatch.setattr(SceneLogic, "is_onnxruntime_installed", staticmethod(lambda: False))
    application.confirms = confirms
    click_button("label")
    assert "onnxruntime" in application.questions[0]
    assert ("failed" in get_status(panel)) == confirms
    assert "dpm" in get_status(panel)
    assert labels_of(volume_node) is None


def test_dpm_labels_without_onnxruntime_prompt(application, panel, volume_node, click_button, monkeypatch):
    monkeypatch.setattr(SceneLogic, "is_onnxruntime_installed", staticmethod(lambda: False))
    panel.ui.detectorComboBox.currentIndex = 1
    click_button("label")
    assert not application.questions
    assert panel.result.spine.vertebrae[-1].name == "S1"


def test_old_slicer_displays_required_version(module_in_old_slicer):
    ast.parse(MODULE_FILE.read_bytes(), feature_version=(3, 9))  # The Python of Slicer 5.0 to 5.8
    assert module_in_old_slicer.SpineLabeler(ModuleInfo()).parent.title
    window = QtWidgets.QWidget()
    window.setLayout(QtWidgets.QVBoxLayout())
    widget = module_in_old_slicer.SpineLabelerWidget(wrap(window))
    for method in (widget.setup, widget.enter, widget.exit, widget.cleanup):
        method()
    assert "Slicer 5.12 or later" in window.findChild(QtWidgets.QLabel).text()


def test_logic_in_old_slicer_raises_required_version(module_in_old_slicer):
    with pytest.raises(RuntimeError, match=r"Slicer 5\.12 or later"):
        module_in_old_slicer.SpineLabelerLogic()

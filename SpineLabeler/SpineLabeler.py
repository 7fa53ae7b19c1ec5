"""The scripted module's entry points. The implementation is in SpineLabelerLib."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.i18n import tr as _
from slicer.i18n import translate
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
    ScriptedLoadableModuleWidget,
)

CHECKOUT_DIRECTORY = Path(__file__).resolve().parents[1]
if (CHECKOUT_DIRECTORY / "SpineLabelerLib").is_dir() and str(CHECKOUT_DIRECTORY) not in sys.path:
    sys.path.insert(0, str(CHECKOUT_DIRECTORY))

MIN_SLICER_VERSION = (5, 12)
"""Earlier versions lack pydicom 3, highdicom and `slicer.packaging`, so the library is not imported there."""
IS_SUPPORTED = (slicer.app.majorVersion, slicer.app.minorVersion) >= MIN_SLICER_VERSION
if IS_SUPPORTED:
    from SpineLabelerLib.mrml import label_node, labels_of
    from SpineLabelerLib.result.spine import Spine
    from SpineLabelerLib.widgets import self_test, startup
    from SpineLabelerLib.widgets.dependencies import RESOURCES_DIRECTORY
    from SpineLabelerLib.widgets.main_widget import MainWidget


def get_version_message() -> str:
    return _("Spine Labeler needs 3D Slicer {}.{} or later. Get it at download.slicer.org.").format(*MIN_SLICER_VERSION)


class SpineLabeler(ScriptedLoadableModule):
    def __init__(self, parent: Any) -> None:
        ScriptedLoadableModule.__init__(self, parent)
        parent.title = _("Spine Labeler")
        parent.categories = [translate("qSlicerAbstractCoreModule", "Quantification")]
        parent.dependencies = ["Markups", "SampleData"]
        parent.contributors = ["SpineLabeler contributors"]
        parent.helpText = _(
            "Finds the vertebrae in an MR or CT scan and names them. Choose a volume and press Label. "
            "Orange names that end in a question mark are uncertain: check them, then shift them, set one, or confirm. "
            'See the <a href="https://example.org/SpineLabeler">manual</a>.'
        )
        parent.acknowledgementText = _(
            "The models were trained on public data: the Lumbar Spine MRI Dataset, SPIDER, MyoSegmenTUM, VerSe, "
            "TotalSegmentator, The Cancer Imaging Archive and others. The manual's model card credits each."
        )
        if IS_SUPPORTED:
            parent.icon = qt.QIcon(str(RESOURCES_DIRECTORY / "Icons" / "SpineLabeler.svg"))
            startup.initialize_after_startup()


class SpineLabelerWidget(ScriptedLoadableModuleWidget):
    def setup(self) -> None:
        ScriptedLoadableModuleWidget.setup(self)
        if IS_SUPPORTED:
            if self.developerMode:  # Expanded, it would push the panel out of a laptop's screen.
                self.reloadCollapsibleButton.collapsed = True
            self.logic = SpineLabelerLogic()
            self.panel = MainWidget(startup.get_scene_logic())
            self.layout.addWidget(self.panel.widget)
        else:
            notice = qt.QLabel(get_version_message())
            notice.wordWrap = True
            self.layout.addWidget(notice)

    def enter(self) -> None:
        if IS_SUPPORTED:
            self.panel.enter()

    def exit(self) -> None:
        if IS_SUPPORTED:
            self.panel.exit()

    def cleanup(self) -> None:
        if IS_SUPPORTED:
            self.panel.close()


class SpineLabelerLogic(ScriptedLoadableModuleLogic):
    """The scripting interface, which works without the widget."""

    def __init__(self) -> None:
        if not IS_SUPPORTED:
            raise RuntimeError(get_version_message())
        ScriptedLoadableModuleLogic.__init__(self)

    def label(self, volumeNode: Any, **options: Any) -> Any:
        """Label `volumeNode` synchronously, and return the markups node. `options` are as for `label_node`."""
        return label_node(volumeNode, **options)

    def spine(self, node: Any) -> Spine | None:
        """Return the corrected result of a volume or markups `node` in world coordinates, or None."""
        result = labels_of(node)
        return result.spine if result else None


class SpineLabelerTest(ScriptedLoadableModuleTest):
    def setUp(self) -> None:
        self.assertTrue(IS_SUPPORTED, get_version_message())
        slicer.mrmlScene.Clear()

    def test_labels_corrects_and_measures_the_phantom(self) -> None:
        self_test.check_labeling_and_correction(self)

    def test_labels_and_segments_in_the_worker_process(self) -> None:
        self_test.check_worker_process(self)

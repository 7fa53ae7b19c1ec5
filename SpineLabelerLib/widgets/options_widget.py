"""The options in the More tab, and the renumbering of a segmentation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from slicer.i18n import tr as _

from SpineLabelerLib.mrml.logic import ResultNode
from SpineLabelerLib.system.constants import DETECTORS
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.widgets.dependencies import ensure_onnxruntime
from SpineLabelerLib.widgets.section import PanelSection, block_signals
from SpineLabelerLib.widgets.startup import is_label_on_load_enabled, set_label_on_load_enabled

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget


class OptionsWidget(PanelSection):
    def __init__(self, parent: MainWidget) -> None:
        super().__init__(parent)
        ui = self.ui
        ui.detectorComboBox.connect("currentIndexChanged(int)", self._on_detector_changed)
        ui.showDiscsCheckBox.connect("toggled(bool)", self._on_show_discs_toggled)
        ui.textSizeSpinBox.connect("valueChanged(double)", self._on_text_scale_changed)
        # When it is emptied, ctkPathLineEdit emits only the second of these signals.
        for signal in ("currentPathChanged(QString)", "validInputChanged(bool)"):
            ui.modelPathEdit.connect(signal, self._on_model_path_changed)
        ui.segmentationSelector.setMRMLScene(self.logic.scene)
        self.connect_result_command(ui.renumberButton, self._renumber_segmentation)
        self.connect_command(ui.labelOnLoadCheckBox, self._on_label_on_load_clicked)

    def refresh(self, result: ResultNode | None) -> None:
        ui, parameters = self.ui, self.logic.parameters
        ui.renumberButton.enabled = result is not None
        ui.labelOnLoadCheckBox.checked = is_label_on_load_enabled()
        with block_signals(ui.detectorComboBox):
            ui.detectorComboBox.currentIndex = DETECTORS.index(parameters.detector)
        with block_signals(ui.showDiscsCheckBox):
            ui.showDiscsCheckBox.checked = self.logic.show_discs
        # Assigning an unchanged value to a text field would move the cursor while the user is typing.
        text_scale = self.logic.text_scale or ui.textSizeSpinBox.minimum
        if ui.textSizeSpinBox.value != text_scale:
            with block_signals(ui.textSizeSpinBox):
                ui.textSizeSpinBox.value = text_scale
        if ui.modelPathEdit.currentPath != parameters.model_directory:
            ui.modelPathEdit.currentPath = parameters.model_directory

    def _renumber_segmentation(self, result: ResultNode) -> str:
        if (node := self.ui.segmentationSelector.currentNode()) is None:
            raise InputError(_("Load the vertebra mask as a segmentation first."))
        return self.logic.renumber_segmentation(result, node)

    def _on_detector_changed(self, index: int) -> None:
        self.logic.parameters.detector = DETECTORS[index]

    def _on_model_path_changed(self) -> None:
        self.logic.parameters.model_directory = self.ui.modelPathEdit.currentPath

    def _on_show_discs_toggled(self, is_checked: bool) -> None:
        self.logic.show_discs = is_checked

    def _on_text_scale_changed(self, value: float) -> None:
        is_automatic = value <= self.ui.textSizeSpinBox.minimum  # The minimum is displayed as "Automatic".
        self.logic.text_scale = None if is_automatic else value

    def _on_label_on_load_clicked(self) -> None:
        if is_checked := self.ui.labelOnLoadCheckBox.checked:
            ensure_onnxruntime()
        set_label_on_load_enabled(is_checked)

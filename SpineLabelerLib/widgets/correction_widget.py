"""The controls that correct a result."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from SpineLabelerLib.mrml.logic import ResultNode
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, Variant
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.constants import VARIANT_COUNTS
from SpineLabelerLib.widgets.section import PanelSection

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget

VARIANT_CHOICES = (None, *(Variant(*counts) for counts in VARIANT_COUNTS.values()))
"""In the order of `variantComboBox`."""


class CorrectionWidget(PanelSection):
    def __init__(self, parent: MainWidget) -> None:
        super().__init__(parent)
        self._pending_note_target: tuple[ResultNode, int] | None = None
        """The result and the index of the vertebra whose note is being edited."""
        ui, connect = self.ui, self.connect_result_command
        ui.levelComboBox.addItems(list(REPORTABLE_LEVELS))
        variant_list = ui.variantComboBox.view()  # The combo box is narrower than its items.
        variant_list.minimumWidth = variant_list.sizeHintForColumn(0)
        connect(ui.shiftUpButton, lambda result: result.shift(-1))
        connect(ui.shiftDownButton, lambda result: result.shift(1))
        connect(ui.addPointButton, self.logic.start_placing_point)
        connect(ui.deletePointButton, lambda result: self._apply_to_selection(result.delete_vertebra))
        connect(ui.confirmButton, ResultNode.confirm)
        connect(ui.undoButton, ResultNode.undo)
        connect(ui.redoButton, ResultNode.redo)
        connect(ui.levelComboBox, self._on_level_activated, "activated(int)")
        connect(ui.variantComboBox, self._on_variant_activated, "activated(int)")
        ui.noteLineEdit.connect("textEdited(QString)", self._on_note_edited)
        ui.noteLineEdit.connect("editingFinished()", self.commit_note)

    def refresh(self, result: ResultNode | None) -> None:
        if result is None:
            return
        ui, spine, index = self.ui, result.spine, self.parent.levels.selected_index
        vertebra = None if index is None else spine.vertebrae[index]
        ui.levelComboBox.enabled = ui.deletePointButton.enabled = ui.noteLineEdit.enabled = vertebra is not None
        ui.levelComboBox.currentIndex = REPORTABLE_LEVELS.index(vertebra.name) if vertebra else -1
        if self._pending_note_target is None:
            ui.noteLineEdit.text = vertebra.note if vertebra else ""
        variant = spine.chosen_variant
        ui.variantComboBox.currentIndex = VARIANT_CHOICES.index(variant) if variant in VARIANT_CHOICES else -1
        ui.confirmButton.enabled = not spine.confirmed and spine.status != Status.NO_SPINE
        ui.undoButton.enabled, ui.redoButton.enabled = result.can_undo, result.can_redo

    def commit_note(self) -> None:
        """Store the edited note on the vertebra for which editing began. A shortcut may have selected another since."""
        target, self._pending_note_target = self._pending_note_target, None
        if target:
            (result, index), note = target, self.ui.noteLineEdit.text.strip()
            vertebrae = result.local_spine.vertebrae
            if not result.is_deleted and index < len(vertebrae) and note != vertebrae[index].note:
                result.set_note(index, note)

    def _apply_to_selection(self, correction: Callable[[int], None]) -> None:
        if (index := self.parent.levels.selected_index) is not None:
            correction(index)

    def _on_note_edited(self) -> None:
        result, index = self.parent.result, self.parent.levels.selected_index
        if result and index is not None:
            self._pending_note_target = self._pending_note_target or (result, index)

    def _on_level_activated(self, result: ResultNode) -> None:
        self._apply_to_selection(lambda index: result.set_name(index, self.ui.levelComboBox.currentText))

    def _on_variant_activated(self, result: ResultNode) -> None:
        result.set_variant(VARIANT_CHOICES[self.ui.variantComboBox.currentIndex])

"""The module's panel: the volume selector, the Label button, the status area and the tabs below them.

The panel fits a laptop's screen without scrolling. Only the tables stretch, so that no control moves.
"""

from collections.abc import Callable
from typing import Any

import slicer
from slicer.i18n import tr as _

from SpineLabelerLib.mrml.logic import Node, ResultNode, SceneLogic
from SpineLabelerLib.system.errors import SpineLabelerError
from SpineLabelerLib.widgets.correction_widget import CorrectionWidget
from SpineLabelerLib.widgets.deferred_calls import DeferredCallQueue
from SpineLabelerLib.widgets.dependencies import RESOURCES_DIRECTORY
from SpineLabelerLib.widgets.dialogs import DialogPrompts
from SpineLabelerLib.widgets.level_widget import LevelWidget
from SpineLabelerLib.widgets.measurement_widget import MeasurementWidget
from SpineLabelerLib.widgets.options_widget import OptionsWidget
from SpineLabelerLib.widgets.result_file_widget import ResultFileWidget
from SpineLabelerLib.widgets.startup import load_sample
from SpineLabelerLib.widgets.status_text import StatusMessage, format_status

STATUS_LINE_COUNT = 5
"""Longer text scrolls. A word-wrapped label would move the controls, and give Slicer's scroll area a stale height."""
STATUS_MARGIN_PIXELS = 2


class MainWidget:
    def __init__(self, logic: SceneLogic) -> None:
        self.widget = slicer.util.loadUI(str(RESOURCES_DIRECTORY / "UI" / "SpineLabeler.ui"))
        self.ui: Any = slicer.util.childWidgetVariables(self.widget)
        self.logic, self.prompts = logic, DialogPrompts()
        self.deferred_calls = DeferredCallQueue(0)
        self._message = StatusMessage()
        self._displayed_status = ""
        self._displayed_result: ResultNode | None = None
        self._displayed_volume_id: str | None = None
        self._displayed_task_description = ""
        self._is_refreshing = False
        self.levels, self._corrections = LevelWidget(self), CorrectionWidget(self)
        self._sections = (
            OptionsWidget(self),
            ResultFileWidget(self),
            self.levels,
            self._corrections,
            MeasurementWidget(self),
        )

        ui = self.ui
        ui.statusBrowser.document.setDocumentMargin(STATUS_MARGIN_PIXELS)
        line_height = ui.statusBrowser.fontMetrics().lineSpacing()
        ui.statusWidget.setFixedHeight(STATUS_LINE_COUNT * line_height + 2 * STATUS_MARGIN_PIXELS)
        ui.tabWidget.connect("currentChanged(int)", self._on_tab_changed)
        ui.volumeSelector.setMRMLScene(logic.scene)
        ui.volumeSelector.connect("currentNodeChanged(vtkMRMLNode*)", self._on_volume_selected)
        ui.labelButton.connect("clicked()", lambda: self.run_command(lambda: logic.start_labeling(self.prompts)))
        ui.detectAxialButton.connect(
            "clicked()", lambda: self.run_command(lambda: logic.start_labeling(self.prompts, axial_only=True))
        )
        ui.cancelButton.connect("clicked()", lambda: logic.tasks.cancel(_("Cancelled. Nothing was changed.")))
        ui.sampleButton.connect("clicked()", lambda: self.run_command(load_sample))
        ui.linkButton.connect("clicked()", lambda: self.run_command(lambda: logic.link_selected_volume(self.prompts)))
        logic.listeners.append(self.refresh)
        logic.tasks.listeners.append(self._on_tasks_changed)
        self.refresh()

    @property
    def volume(self) -> Node:
        return self.logic.selection.volume

    @property
    def result(self) -> ResultNode | None:
        return self.logic.selection.result

    def enter(self) -> None:
        """Start the worker process, so that it has finished its imports before the first click."""
        self.logic.tasks.worker.start()
        self.refresh()
        self.levels.schedule_scrolling()

    def exit(self) -> None:
        self._corrections.commit_note()
        self.logic.deselect_measurement()  # Its handles would intercept the mouse events of other modules' tools.

    def close(self) -> None:
        self.exit()
        self.deferred_calls.clear()
        self.logic.listeners.remove(self.refresh)
        self.logic.tasks.listeners.remove(self._on_tasks_changed)

    def run_command(self, command: Callable[[], str | None]) -> None:
        """Run `command`, and display the message that it returns or the `SpineLabelerError` that it raises."""
        self._corrections.commit_note()  # On macOS, clicking a button does not end editing in a text field.
        try:
            message = StatusMessage(command() or "")
        except SpineLabelerError as error:
            message = StatusMessage(str(error), is_error=True)
        self._show_message(message)

    def refresh(self) -> None:
        if self._is_refreshing or self.logic.scene.IsBatchProcessing():
            return
        self._is_refreshing = True
        try:
            self._refresh_selector()
            self._refresh_controls()
        finally:
            self._is_refreshing = False

    def _refresh_selector(self) -> None:
        selector = self.ui.volumeSelector
        node_filter, reformat_ids = selector.sortFilterProxyModel(), self.logic.list_reformat_ids()
        if list(node_filter.hiddenNodeIDs) != reformat_ids:
            node_filter.hiddenNodeIDs = reformat_ids
        if self.volume is None and (default := selector.currentNode()) and default.GetScene():
            self.logic.selection.select_volume(default)
        volume = self.volume
        if volume:
            selector.setCurrentNode(volume)
        volume_id = volume and volume.GetID()
        if volume_id != self._displayed_volume_id:
            self._corrections.commit_note()
            if volume_id:
                self._message = StatusMessage()  # It referred to the previous volume.
            self._displayed_volume_id = volume_id

    def _refresh_controls(self) -> None:
        ui, selection, result = self.ui, self.logic.selection, self.result
        task_description = self.logic.tasks.description
        ui.labelButton.enabled = ui.detectAxialButton.enabled = self.logic.can_start_labeling
        ui.sampleButton.visible = self.volume is None
        ui.progressWidget.visible = bool(task_description)
        ui.linkButton.visible = selection.find_result_to_link() is not None
        message = StatusMessage(task_description) if task_description else self._message
        status = format_status(
            result.spine if result else None,
            message=message,
            warning=selection.describe_view_mismatch(),
            hint=selection.get_hint(has_message=bool(message.text)),
        )
        if status != self._displayed_status:  # Setting the text resets the scroll position.
            self._displayed_status = status
            ui.statusBrowser.setHtml(status)
        obsolete_tab = ui.moreTab if result else ui.measureTab
        if result is not self._displayed_result and ui.tabWidget.currentWidget() == obsolete_tab:
            ui.tabWidget.setCurrentWidget(ui.levelsTab)
        self._displayed_result = result
        for section in self._sections:
            section.refresh(result)

    def _show_message(self, message: StatusMessage) -> None:
        self._message = message
        self.refresh()

    def _on_volume_selected(self, volume: Node) -> None:
        if not self._is_refreshing and not self.logic.scene.IsBatchProcessing():
            self.logic.selection.select_volume(volume)
            self.refresh()

    def _on_tab_changed(self) -> None:
        if self.ui.tabWidget.currentWidget() != self.ui.measureTab:
            self.logic.deselect_measurement()
        self.refresh()
        self.levels.schedule_scrolling()

    def _on_tasks_changed(self) -> None:
        tasks = self.logic.tasks
        self.ui.progressBar.value = round(100 * tasks.progress)
        if tasks.description != self._displayed_task_description:
            self._displayed_task_description, message = tasks.description, tasks.message
            task_volume = self.logic.scene.GetNodeByID(tasks.message_volume_id or "")
            if message and task_volume and task_volume is not self.volume:
                message = f"{task_volume.GetName()}: {message}"
            self._show_message(StatusMessage(message, tasks.has_failed))
        elif not tasks.description:  # A task without a description leaves the last message in place.
            self.ui.labelButton.enabled = self.ui.detectAxialButton.enabled = self.logic.can_start_labeling

"""The controls that open, save and export results, and those of a cohort review."""

from __future__ import annotations

from html import escape
from typing import TYPE_CHECKING

from slicer.i18n import tr as _

from SpineLabelerLib.mrml.logic import ResultNode
from SpineLabelerLib.widgets.section import PanelSection

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget


class ResultFileWidget(PanelSection):
    def __init__(self, parent: MainWidget) -> None:
        super().__init__(parent)
        ui, stored_results = self.ui, self.logic.stored_results
        self.connect_result_command(ui.saveButton, stored_results.save)
        self.connect_result_command(ui.exportButton, lambda result: self.logic.export_result(result, parent.prompts))
        self.connect_command(ui.openResultButton, lambda: stored_results.open_file(parent.prompts))
        self.connect_command(ui.reviewCohortButton, lambda: stored_results.start_review(parent.prompts))
        self.connect_command(ui.previousScanButton, lambda: stored_results.advance_review(-1))
        self.connect_command(ui.nextScanButton, lambda: stored_results.advance_review(1))

    def refresh(self, result: ResultNode | None) -> None:
        ui, queue = self.ui, self.logic.stored_results.review_queue
        ui.saveButton.visible = self.logic.stored_results.can_save(result)
        ui.cohortWidget.visible = queue is not None
        if queue:
            ui.cohortLabel.text = _("Uncertain scan {number} of {count}: {name}").format(
                number=queue.index + 1, count=len(queue.keys), name=queue.scan_name
            )
            ui.cohortLabel.toolTip = f"<p>{escape(queue.scan_name)}</p>"  # A long name is clipped.
            ui.previousScanButton.enabled = queue.index > 0
            is_last = queue.index == len(queue.keys) - 1
            ui.nextScanButton.text = _("Save and finish") if is_last else _("Save and next")

"""The Levels table, and the navigation between levels."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import qt

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.mrml.logic import Level, ResultNode
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Disc
from SpineLabelerLib.widgets.level_table import LevelRow, build_level_rows, populate_level_table
from SpineLabelerLib.widgets.section import PanelSection, block_signals, fit_rows_on_resize

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget


class LevelWidget(PanelSection):
    """Owns the selected vertebra, to which the corrections and the Measure tab apply."""

    def __init__(self, parent: MainWidget) -> None:
        super().__init__(parent)
        self._displayed_spine: Spine | None = None
        self._rows: list[LevelRow] = []
        self._selected_center: tuple[ResultNode, Point] | None = None
        """Identifies the selected vertebra by position, because adding or deleting a point changes its index."""
        self._is_at_disc = False
        """Whether the views are centered on the disc below the selected vertebra."""
        ui, logic, connect = self.ui, self.logic, self.connect_result_command
        ui.tabWidget.setCornerWidget(ui.viewWidget)  # Qt Designer cannot do this.
        fit_rows_on_resize(ui.levelTable)
        connect(ui.previousButton, lambda result: self._move_selection(result, -1))
        connect(ui.nextButton, lambda result: self._move_selection(result, 1))
        connect(ui.discBelowButton, self._select_disc_below)
        connect(ui.straightenButton, logic.toggle_straightened_spine)
        connect(ui.ribsButton, logic.toggle_rib_projection)
        connect(ui.segmentButton, lambda result: logic.start_segmentation(result, parent.prompts))
        for signal in ("itemSelectionChanged()", "cellClicked(int,int)"):
            connect(ui.levelTable, self._on_row_selected, signal)
        ui.levelTable.connect("cellChanged(int,int)", self._on_check_state_changed)

    @property
    def selected_index(self) -> int | None:
        """The index of the selected vertebra in the selected result, or None."""
        if self._selected_center and self._selected_center[0] is self.parent.result:
            result, center = self._selected_center
            return result.find_vertebra_index(center)
        return None

    def refresh(self, result: ResultNode | None) -> None:
        ui, spine = self.ui, result.spine if result else None
        if spine is not self._displayed_spine:
            self._displayed_spine, self._rows = spine, build_level_rows(spine) if spine else []
            with block_signals(ui.levelTable):
                populate_level_table(ui.levelTable, self._rows)
            self._highlight_selected_row()
            self.schedule_scrolling()
        ui.resultWidget.visible = result is not None
        for widget in (ui.resultWidget, ui.commandWidget, ui.viewWidget):
            widget.enabled = result is not None
        if spine is None:
            return
        has_shapes = any(vertebra.shape for vertebra in spine.vertebrae)
        ui.segmentButton.enabled = has_shapes and not self.logic.tasks.description
        ui.discBelowButton.enabled = self.selected_index is not None and bool(spine.discs)
        for button in (ui.previousButton, ui.nextButton, ui.straightenButton, ui.ribsButton):
            button.enabled = bool(spine.vertebrae)
        ui.ribsButton.visible = spine.provenance.modality == "CT"

    def schedule_scrolling(self) -> None:
        """Scroll to the most relevant row once the table is laid out. Before that, `scrollToItem` has no effect."""
        self.parent.deferred_calls.schedule(self._scroll_to_relevant_row)

    def select_level(self, result: ResultNode, level: Level) -> None:
        """Center the views on `level` and select its row. A disc selects the vertebra above it."""
        self.logic.deselect_measurement()
        self._set_selection(result, level)
        self.logic.navigator.center_on_level(result, level)

    def select_measurement(self, result: ResultNode, measurement: Measurement) -> None:
        """Draw `measurement`, fit the views to it and select its level. A spinal curve clears the selection."""
        level = self.logic.select_measurement(result, measurement)
        self._set_selection(result, level if measurement.level else None)
        self.logic.navigator.center_on_level(result, level)
        self.logic.navigator.zoom_to_measurement(result, measurement)

    def clear_selection(self, result: ResultNode) -> None:
        self.logic.deselect_measurement()
        self._set_selection(result, None)

    def _set_selection(self, result: ResultNode, level: Level | None) -> None:
        centers = {vertebra.name: vertebra.ras for vertebra in result.spine.vertebrae}
        self._selected_center = (result, centers[level.name.partition("-")[0]]) if level else None
        self._is_at_disc = isinstance(level, Disc)
        self._highlight_selected_row()

    def _highlight_selected_row(self) -> None:
        """Highlight the finding whose measurement is drawn, or else a row of the selected vertebra."""
        table, measurement, vertebra_index = (
            self.ui.levelTable,
            self.logic.get_selected_measurement(),
            self.selected_index,
        )
        row_indices = [
            index for index, row in enumerate(self._rows) if row.finding and measurement in row.finding.measurements[:1]
        ]
        if not row_indices and vertebra_index is not None:
            row_indices = [index for index, row in enumerate(self._rows) if row.vertebra_index == vertebra_index][:1]
        with block_signals(table):
            if row_indices:
                table.selectRow(row_indices[0])
            else:
                table.clearSelection()
                table.setCurrentCell(-1, -1)

    def _scroll_to_relevant_row(self) -> None:
        """Unless a row is selected, scroll to the first uncertain level, or else to the first finding."""
        table = self.ui.levelTable
        row_indices = [index for index, row in enumerate(self._rows) if "?" in row.label]
        row_indices += [index for index, row in enumerate(self._rows) if row.finding]
        if row_indices and table.currentRow() < 0:
            table.doItemsLayout()  # Updates the range of the scroll bar, which Qt does lazily.
            table.scrollToItem(table.item(row_indices[0], 0), qt.QAbstractItemView.PositionAtCenter)

    def _move_selection(self, result: ResultNode, step: int) -> None:
        if (index := self.selected_index) is None:
            self.select_level(result, result.spine.vertebrae[0])
        else:
            self.select_level(result, self.logic.get_adjacent_level(result, index, self._is_at_disc + step))

    def _select_disc_below(self, result: ResultNode) -> None:
        if (index := self.selected_index) is not None:
            self.select_level(result, self.logic.get_disc_below(result, index))

    def _on_check_state_changed(self, row_index: int) -> None:
        """Defer the correction, because it deletes the item that is emitting this signal."""
        row, result = self._rows[row_index], self.parent.result
        if result and (finding := row.finding):
            command = partial(result.set_finding_dismissed, finding, not row.is_dismissed)
            self.parent.deferred_calls.schedule(lambda: self.parent.run_command(command))

    def _on_row_selected(self, result: ResultNode) -> None:
        table = self.ui.levelTable
        if (row_index := table.currentRow()) < 0:
            return
        row = self._rows[row_index]
        if row.finding and row.finding.measurements and not row.is_dismissed:
            self.select_measurement(result, row.finding.measurements[0])
        elif row.vertebra_index is not None:
            self.select_level(result, result.spine.vertebrae[row.vertebra_index])
        with block_signals(table):  # A vertebra can have several rows without a measurement.
            table.selectRow(row_index)

"""The Measure tab: the measurements of the selected vertebra and the disc below it, or of the whole spine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import qt
from slicer.i18n import tr as _

from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement, Unmeasured
from SpineLabelerLib.mrml.logic import Level, ResultNode
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.widgets.section import PanelSection, block_signals, fit_rows_on_resize

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget


class MeasurementWidget(PanelSection):
    def __init__(self, parent: MainWidget) -> None:
        super().__init__(parent)
        self._items: list[Measurement | Unmeasured] = []
        """In the order of the table's rows."""
        self._scope_labels: list[str] = []
        ui = self.ui
        fit_rows_on_resize(ui.measurementTable)
        self.connect_result_command(ui.copyReportButton, self._copy_report)
        self.connect_result_command(ui.showTableButton, self.logic.show_measurement_table)
        self.connect_result_command(ui.scopeComboBox, self._on_scope_activated, "activated(int)")
        for signal in ("itemSelectionChanged()", "cellClicked(int,int)"):
            self.connect_result_command(ui.measurementTable, self._on_row_selected, signal)

    def refresh(self, result: ResultNode | None) -> None:
        ui, spine, vertebra_index = self.ui, result.spine if result else None, self.parent.levels.selected_index
        ui.measureTab.enabled = spine is not None
        scope_labels = [_("Whole spine"), *map(spine.label, spine.vertebrae)] if spine else []
        items = _list_items(spine, vertebra_index) if spine else []
        table, selected = ui.measurementTable, self.logic.get_selected_measurement()
        with block_signals(table):
            if (items, scope_labels) != (self._items, self._scope_labels):
                self._items, self._scope_labels = items, scope_labels
                ui.scopeComboBox.clear()
                ui.scopeComboBox.addItems(scope_labels)
                self._populate_table(spine)
            if selected is None or selected not in items:
                table.clearSelection()
                table.setCurrentCell(-1, -1)
            elif table.currentRow() != items.index(selected):
                table.selectRow(items.index(selected))
        self.parent.deferred_calls.schedule(self._fit_rows)  # The column widths are final after the layout.
        ui.scopeComboBox.currentIndex = 0 if vertebra_index is None else vertebra_index + 1

    def _populate_table(self, spine: Spine | None) -> None:
        table = self.ui.measurementTable
        levels: list[Level] = [*spine.vertebrae, *spine.discs] if spine else []
        labels = {level.name: spine.label(level) for level in levels} if spine else {}
        table.setRowCount(len(self._items))
        for row_index, item in enumerate(self._items):
            if isinstance(item, Measurement):
                label, value = item.label, ", ".join(filter(None, [item.text, item.note]))
            else:
                label, value = labels.get(item.level or "", ""), _("Not measured: {reason}").format(reason=item.reason)
            for column_index, text in enumerate((label, _(MEASUREMENT_DEFINITIONS[item.name].title), value)):
                cell = qt.QTableWidgetItem(text)
                if isinstance(item, Unmeasured):
                    cell.setFlags(qt.Qt.ItemIsEnabled)  # It has no line to draw.
                    cell.setToolTip(value)
                table.setItem(row_index, column_index, cell)
        for column_index in range(table.columnCount - 1):
            table.resizeColumnToContents(column_index)

    def _fit_rows(self) -> None:
        self.ui.measurementTable.resizeRowsToContents()

    def _on_scope_activated(self, result: ResultNode) -> None:
        if (index := self.ui.scopeComboBox.currentIndex) > 0:
            self.parent.levels.select_level(result, result.spine.vertebrae[index - 1])
        else:
            self.parent.levels.clear_selection(result)

    def _on_row_selected(self, result: ResultNode) -> None:
        row_index = self.ui.measurementTable.currentRow()
        if row_index >= 0 and isinstance(measurement := self._items[row_index], Measurement):
            self.parent.levels.select_measurement(result, measurement)

    def _copy_report(self, result: ResultNode) -> str:
        qt.QApplication.clipboard().setText(result.spine.report())
        return _("The report is on the clipboard.")


def _list_items(spine: Spine, vertebra_index: int | None) -> list[Measurement | Unmeasured]:
    """Return the items of a vertebra and the disc below it, or those of the whole spine if the index is None."""
    level = None if vertebra_index is None else spine.vertebrae[vertebra_index].name
    items: list[Measurement | Unmeasured] = [*spine.measurements, *spine.unmeasured]
    return [item for item in items if (item.level and item.level.partition("-")[0]) == level]

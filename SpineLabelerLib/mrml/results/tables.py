"""The table node of a result's measurements. It is updated after each correction while it is locked."""

from collections.abc import Sequence

import vtk
from slicer.util import NodeModify

from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.result_node import ResultNode

TABLE_ROLE = "SpineLabeler.Table"
COLUMN_NAMES = ("Level", "Measurement", "Value", "Unit", "Note")
VALUE_DECIMALS = 2
"""Matches the `.measurements.csv` format."""


def find_table_node(result: ResultNode) -> Node:
    """Return the table node of `result`, or None if it has none or the user has unlocked it for editing."""
    table = result.node.GetNodeReference(TABLE_ROLE)
    return table if table and table.GetLocked() else None


def ensure_table_node(result: ResultNode) -> Node:
    """Return the up-to-date table node of `result`, creating it if necessary."""
    if (table := find_table_node(result)) is None:
        scene = result.node.GetScene()
        table = scene.AddNewNodeByClass("vtkMRMLTableNode", scene.GenerateUniqueName("Spine measurements"))
        table.SetUseColumnTitleAsColumnHeader(True)
        table.SetLocked(True)
        result.node.SetNodeReferenceID(TABLE_ROLE, table.GetID())
    update_table_node(table, result.spine.measurements)
    return table


def update_table_node(table: Node, measurements: Sequence[Measurement]) -> None:
    """Write `measurements` to `table`, unless it already contains them."""
    rows = [
        (item.label, item.title, round(item.value, VALUE_DECIMALS) or 0.0, item.unit, item.note)  # Avoids -0.0.
        for item in measurements
    ]
    if table.GetNumberOfColumns() == len(COLUMN_NAMES) and _read_rows(table.GetTable()) == rows:
        return
    vtk_table = vtk.vtkTable()
    for column_index, name in enumerate(COLUMN_NAMES):
        column = vtk.vtkDoubleArray() if name == "Value" else vtk.vtkStringArray()
        column.SetName(name)
        for row in rows:
            column.InsertNextValue(row[column_index])
        vtk_table.AddColumn(column)
    with NodeModify(table):
        table.SetAndObserveTable(vtk_table)


def _read_rows(vtk_table: Node) -> list[tuple[object, ...]]:
    columns = [vtk_table.GetColumn(index) for index in range(len(COLUMN_NAMES))]
    return [tuple(column.GetValue(index) for column in columns) for index in range(vtk_table.GetNumberOfRows())]

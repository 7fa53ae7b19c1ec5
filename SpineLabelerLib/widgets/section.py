"""The base class of the panel's sections."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from SpineLabelerLib.mrml.logic import ResultNode

if TYPE_CHECKING:
    from SpineLabelerLib.widgets.main_widget import MainWidget


class PanelSection:
    """A group of controls in the `.ui` file that `parent` has loaded."""

    def __init__(self, parent: MainWidget) -> None:
        self.parent, self.ui, self.logic = parent, parent.ui, parent.logic

    def refresh(self, result: ResultNode | None) -> None:
        """Update the controls from the logic. `result` is the selected result."""
        raise NotImplementedError

    def connect_command(self, control: Any, command: Callable[[], str | None], signal: str = "clicked()") -> None:
        """Run `command` through `MainWidget.run_command` whenever `control` emits `signal`."""
        control.connect(signal, lambda: self.parent.run_command(command))

    def connect_result_command(
        self, control: Any, command: Callable[[ResultNode], str | None], signal: str = "clicked()"
    ) -> None:
        """As `connect_command`, for a `command` that takes the selected result. It is skipped if there is none."""
        self.connect_command(control, lambda: command(result) if (result := self.parent.result) else None, signal)


@contextmanager
def block_signals(control: Any) -> Iterator[None]:
    was_blocked = control.blockSignals(True)
    try:
        yield
    finally:
        control.blockSignals(was_blocked)


def fit_rows_on_resize(table: Any) -> None:
    """Keep the height of each row of `table` sufficient for its word-wrapped text."""
    table.horizontalHeader().connect("sectionResized(int,int,int)", lambda: table.resizeRowsToContents())

"""Modal dialogs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import qt
import slicer

from SpineLabelerLib.widgets.dependencies import ensure_onnxruntime


class DialogPrompts:
    """Implements the logic's `UserPrompts` with Qt dialogs."""

    def confirm(self, question: str) -> bool:
        return bool(slicer.util.confirmYesNoDisplay(question))

    def choose_input_file(self, title: str, filters: Sequence[str], directory: Path | None = None) -> Path | None:
        dialog = _create_file_dialog(title, filters, directory)
        dialog.setFileMode(qt.QFileDialog.ExistingFile)
        choice = _run_file_dialog(dialog)
        return choice[0] if choice else None

    def choose_directory(self, title: str) -> Path | None:
        dialog = _create_file_dialog(title, [])
        dialog.setFileMode(qt.QFileDialog.Directory)
        choice = _run_file_dialog(dialog)
        return choice[0] if choice else None

    def choose_output_file(
        self, title: str, filters: Sequence[str], default_name: str, directory: Path | None
    ) -> tuple[Path, str] | None:
        dialog = _create_file_dialog(title, filters, directory or Path(slicer.app.defaultScenePath))
        dialog.setAcceptMode(qt.QFileDialog.AcceptSave)
        dialog.selectFile(default_name)
        return _run_file_dialog(dialog)

    def ensure_onnxruntime(self) -> None:
        ensure_onnxruntime()


def _create_file_dialog(title: str, filters: Sequence[str], directory: Path | None = None) -> Any:
    dialog = qt.QFileDialog(slicer.util.mainWindow(), title)
    if filters:
        dialog.setNameFilters(list(filters))
    if directory:
        dialog.setDirectory(str(directory))
    return dialog


def _run_file_dialog(dialog: Any) -> tuple[Path, str] | None:
    """Return the selected path and filter, or None if the user cancels."""
    choice = (Path(dialog.selectedFiles()[0]), dialog.selectedNameFilter()) if dialog.exec_() else None
    dialog.deleteLater()
    return choice

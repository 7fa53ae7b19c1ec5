"""The logic's interface to the user: message translation and modal prompts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

try:
    from slicer.i18n import tr
except ImportError:  # The slicer-core package has no Qt, and therefore no translations.
    tr = str

__all__ = ["UserPrompts", "tr"]


class UserPrompts(Protocol):
    """Modal prompts, which the widgets implement with Qt. Each `choose_*` method returns None on cancellation."""

    def confirm(self, question: str) -> bool: ...

    def choose_input_file(self, title: str, filters: Sequence[str], directory: Path | None = None) -> Path | None: ...

    def choose_directory(self, title: str) -> Path | None: ...

    def choose_output_file(
        self, title: str, filters: Sequence[str], default_name: str, directory: Path | None
    ) -> tuple[Path, str] | None:
        """Return the path and the selected filter. If the path exists, the user has agreed to overwrite it.

        The dialog opens in `directory`, or in Slicer's default scene directory if that is None.
        """

    def ensure_onnxruntime(self) -> None:
        """Offer to install onnxruntime if it is missing. Raise `SpineLabelerError` if it remains missing."""

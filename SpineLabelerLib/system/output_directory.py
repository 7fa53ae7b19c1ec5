"""Prepare a command's output directory, without mixing its output with unrelated files."""

import json
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path

from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.system.files import write_atomically

WINDOWS_HIDDEN_FILE_NAMES = ("thumbs.db", "desktop.ini")
"""Windows Explorer creates and hides these, so a directory that has only these looks empty to the user."""


def prepare_output_directory(directory: Path, marker_names: Iterable[str] = (), force: bool | None = None) -> None:
    """Create `directory`, or check that it is empty or is this command's earlier output. Call it before slow work.

    Args:
        marker_names: Paths relative to `directory`. If one exists, an earlier run of this command created it.
        force: True accepts any directory. False means that the command has `--force`, which the error then suggests.

    Raises:
        OutputError: `directory` is a file, cannot be created, or holds unrelated files.
    """
    if directory.exists() and not directory.is_dir():
        raise OutputError(f"{directory}: this is a file; expected an output directory.")
    is_earlier_output = any((directory / name).exists() for name in marker_names)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        is_empty = all(map(_is_hidden, directory.iterdir()))
    except OSError as error:
        raise OutputError(f"{directory}: cannot be written ({error.strerror or error}).") from None
    if not (is_empty or is_earlier_output or force):
        force_hint = "" if force is None else ", or use --force"
        raise OutputError(f"{directory}: the directory holds other files. Choose an empty or new one{force_hint}.")


def _is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name.lower() in WINDOWS_HIDDEN_FILE_NAMES


def record_run_settings(
    directory: Path, settings_name: str, settings: Mapping[str, object], conflict_description: str
) -> None:
    """Record a run's `settings` in its output directory, so that only a run with equal settings can resume there.

    Args:
        settings_name: The JSON file that stores `settings`, relative to `directory`.
        conflict_description: What the error says that the directory holds if the stored settings differ, such as
            "an unfinished run with other settings".
    """
    path = directory / settings_name
    text = json.dumps(settings)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text, "utf-8")
    elif path.read_bytes() != text.encode():
        raise OutputError(f"{directory}: it holds {conflict_description}. Choose a new output directory.")


def create_numbered_directory(base_path: Path) -> Path:
    """Create and return the first of `base_path`, `base_path-2`... that does not exist. Safe for concurrent callers."""
    numbers = count(2)
    directory = base_path
    while True:
        try:
            directory.mkdir(parents=True)
        except FileExistsError:
            directory = base_path.with_name(f"{base_path.name}-{next(numbers)}")
        else:
            return directory

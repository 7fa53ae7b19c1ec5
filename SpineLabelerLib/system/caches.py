"""Detect changed files from their metadata, and cache what was computed from them."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from SpineLabelerLib import __version__
from SpineLabelerLib.system.files import write_atomically


def compute_stat_digest(paths: Iterable[str | os.PathLike[str]]) -> str:
    """Return a digest of the files' paths and `os.stat` results. Equal digests imply equal content; not the reverse.

    Copying and extracting can preserve a file's size and modification time, but not its inode and change time.
    """
    metadata: list[object] = []
    for path in paths:
        try:
            stat = os.stat(path)
        except (OSError, ValueError):  # the file is missing, or the path is invalid
            metadata.append(None)
        else:
            metadata.append((os.fspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino))
    return hashlib.sha256(ascii(metadata).encode()).hexdigest()[:32]


def read_cache(path: Path) -> dict[str, Any]:
    """Return the cached content, or {} if the file is missing, corrupt or from another version of SpineLabeler."""
    try:
        return dict(json.loads(path.read_bytes())[__version__])
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write_cache(path: Path, content: Mapping[str, Any]) -> None:
    with write_atomically(path, overwrite=True) as temporary_path:
        temporary_path.write_text(json.dumps({__version__: content}), "utf-8")

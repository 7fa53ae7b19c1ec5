"""Locate the corpus of real scans, which is not part of the repository."""

import os
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
CORPUS_DIRECTORY = Path(os.environ.get("SPINELABELER_CORPUS", REPOSITORY_ROOT.parent / "shared" / "corpus"))


def get_corpus_path(relative_path=""):
    """Return the path of `relative_path` in the corpus. If the corpus is missing, skip the test, or fail it in CI."""
    if not (CORPUS_DIRECTORY / "validation").is_dir():
        reason = f"needs real scans: no corpus at {CORPUS_DIRECTORY} (set SPINELABELER_CORPUS)"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return CORPUS_DIRECTORY / relative_path

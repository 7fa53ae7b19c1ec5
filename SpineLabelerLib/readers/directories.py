"""List the files of a directory, and extract a zip archive."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from SpineLabelerLib.readers import limits
from SpineLabelerLib.system.errors import InputError

EXTRACTION_PREFIX = "spinelabeler-zip-"
"""The start of the name of the temporary directory that a zip is extracted into."""


def describe_file(path: Path, name: str | None = None) -> str:
    """Return how an error message refers to `path`: by `name` or its file name, unless it was extracted from a zip.

    A zip with a pseudonym as its name may hold members that are named after the patient.
    """
    is_extracted = any(part.startswith(EXTRACTION_PREFIX) for part in path.parts)
    return "a file in the zip" if is_extracted else name or path.name


def walk_directory(directory: Path) -> Iterator[tuple[Path, list[str]]]:
    """Yield each directory with its file names, sorted, and without hidden files or archiver metadata."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith((".", "__MACOSX")))
        yield Path(parent), sorted(name for name in names if not name.startswith("."))


def list_files(directory: Path) -> list[Path]:
    """Return the files in `directory` and its subdirectories. Raises `InputError` past the file limit."""
    files: list[Path] = []
    for parent, names in walk_directory(directory):
        limits.check_file_count(len(files) + len(names))
        files += [parent / name for name in names]
    return files


@contextmanager
def extract_zip(path: Path) -> Iterator[Path]:
    """Extract the zip at `path` into a private temporary directory, which is removed on exit."""
    directory = tempfile.mkdtemp(prefix=EXTRACTION_PREFIX)
    try:
        try:
            with zipfile.ZipFile(path) as archive:
                limits.check_file_count(len(archive.infolist()))
                limits.check_decompressed_size(sum(member.file_size for member in archive.infolist()))
                archive.extractall(directory)
        except NotImplementedError:  # such as Deflate64, which Windows uses for large directories
            raise InputError("the zip uses a compression method that Python cannot read. Unpack it first.") from None
        except RuntimeError:
            raise InputError("the zip is encrypted. Unpack it first, with its password.") from None
        except (zipfile.BadZipFile, zlib.error, EOFError):  # their messages quote names, which may be a patient's
            raise InputError("the zip is truncated or damaged. Copy it again.") from None
        yield Path(directory)
    finally:
        try:
            shutil.rmtree(directory)
        except KeyboardInterrupt:  # a signal during the removal must not leave patient data behind
            shutil.rmtree(directory, ignore_errors=True)
            raise

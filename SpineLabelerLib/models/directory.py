"""A directory of trained models: the bundled one, or one that `spinelabeler train` wrote."""

from __future__ import annotations

import hashlib
import json
import os
import zipfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.system.errors import InputError

BUNDLED_MODEL_DIRECTORY = Path(__file__).parent
MANIFEST_FILE_NAME = "model.json"
MANIFEST_FORMAT, MANIFEST_VERSION = "spinelabeler-model", 1


@dataclass(frozen=True)
class ModelDirectory:
    """A directory with a manifest and weight files. Instances are hashable, and serve as cache keys."""

    path: Path
    manifest_mtime_ns: int
    """Changes when the directory is retrained, which invalidates the caches that are keyed on this object."""

    @classmethod
    def open(cls, path: str | os.PathLike[str] | None = None) -> ModelDirectory:
        """Open the directory at `path`, by default the bundled one. Raise InputError if it has no manifest."""
        manifest_path = Path(path or BUNDLED_MODEL_DIRECTORY).expanduser().resolve() / MANIFEST_FILE_NAME
        if not manifest_path.is_file():
            raise InputError(f"{path}: not a model directory, because it has no {MANIFEST_FILE_NAME}.")
        return cls(manifest_path.parent, manifest_path.stat().st_mtime_ns)

    @property
    def content_digest(self) -> str:
        """A digest of the manifest and the weights. It does not depend on the directory's name or location."""
        return _compute_digest(self)

    def read_methods(self) -> dict[str, dict[str, Any]]:
        """Return the manifest's settings for each trained method. Raise InputError if the manifest is invalid."""
        try:
            manifest = json.loads((self.path / MANIFEST_FILE_NAME).read_bytes())
            version, methods = manifest["version"], dict(manifest["methods"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.path / MANIFEST_FILE_NAME}: not a model manifest ({error}).") from None
        if version != MANIFEST_VERSION:
            raise InputError(
                f"{self.path}: the manifest version is {version!r}; expected {MANIFEST_VERSION}. "
                "If it is newer, upgrade SpineLabeler."
            )
        return methods

    def read_method_settings(self, method: str) -> dict[str, Any]:
        """Return the manifest's settings for `method`. Raise InputError if the directory does not contain it."""
        methods = self.read_methods()
        if method not in methods:
            raise InputError(f"{self.path}: the model directory holds {', '.join(methods)}, not {method}.")
        return methods[method]

    def require_file(self, file_name: str) -> Path:
        """Return the path of `file_name` in the directory. Raise InputError if it does not exist."""
        if not (self.path / file_name).is_file():
            raise InputError(f"{self.path}: the model directory has no file {file_name}.")
        return self.path / file_name

    def load_arrays(self, file_name: str) -> dict[str, Array]:
        """Return the arrays of the `.npz` file `file_name`. Raise InputError if it is missing or corrupt."""
        try:
            with np.load(self.require_file(file_name), allow_pickle=False) as arrays:
                return dict(arrays)
        except (ValueError, zipfile.BadZipFile, EOFError) as error:
            raise InputError(f"{self.path}: {file_name} cannot be read ({error}).") from None


@cache
def _compute_digest(model_directory: ModelDirectory) -> str:
    digest = hashlib.sha256((model_directory.path / MANIFEST_FILE_NAME).read_bytes())
    for path in sorted([*model_directory.path.glob("*.onnx"), *model_directory.path.glob("*.npz")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def record_method(directory: Path, method: str, settings: dict[str, Any]) -> None:
    """Add `method` with its `settings` to the manifest in `directory`, creating the manifest if necessary."""
    methods = ModelDirectory.open(directory).read_methods() if (directory / MANIFEST_FILE_NAME).exists() else {}
    manifest = {"format": MANIFEST_FORMAT, "version": MANIFEST_VERSION, "methods": methods | {method: settings}}
    (directory / MANIFEST_FILE_NAME).write_text(json.dumps(manifest, indent=2) + "\n", "utf-8")

"""Suppress pydicom's and highdicom's warnings, which quote attribute values such as the patient's name.

`warnings.catch_warnings` cannot be used: it replaces the process's filters and is not thread-safe. Instead, the
modules that issue those warnings call `warnings.warn` through a proxy, which drops a warning only while the calling
thread is inside `suppress_dicom_warnings`. Other threads, and the application's own DICOM calls, are unaffected.
"""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

WARNING_MODULE_NAMES = ("pydicom.misc", "highdicom.valuerep")
"""The source of every pydicom warning, and of highdicom's warning about person names."""

_is_suppressed = ContextVar("is_suppressed", default=False)


class _WarningsProxy:
    """A replacement for the `warnings` module in the namespaces of `WARNING_MODULE_NAMES`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(warnings, name)

    @staticmethod
    def warn(message: str, category: type[Warning] | None = None, stacklevel: int = 1, **options: Any) -> None:
        if not _is_suppressed.get():
            warnings.warn(message, category, stacklevel=stacklevel + 1, **options)


_PROXY = _WarningsProxy()
# pydicom also logs each warning, and Slicer writes log records to a file.
logging.getLogger("pydicom").addFilter(lambda _: not _is_suppressed.get())


@contextmanager
def suppress_dicom_warnings() -> Iterator[None]:
    """Drop the warnings that pydicom and highdicom issue on the calling thread. Usable as a decorator.

    pydicom parses a value on first access, so the block must cover attribute access as well as `dcmread`. Only modules
    that are already imported are covered, because highdicom is slow to import and reading does not need it.
    """
    for module_name in WARNING_MODULE_NAMES:
        if module := sys.modules.get(module_name):
            module.warnings = _PROXY  # type: ignore[attr-defined]
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)

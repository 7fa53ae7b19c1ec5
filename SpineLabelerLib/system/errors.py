"""Exceptions whose messages are written for the user."""

from collections.abc import Iterator
from contextlib import contextmanager


class SpineLabelerError(Exception):
    """The base class of errors that the user can fix. The message names the cause."""


class InputError(SpineLabelerError, ValueError):
    """A scan, label file, model or option is invalid."""


class PinError(InputError):
    """No numbering of the spine satisfies the pins."""


class OutputError(SpineLabelerError):
    """A result cannot be written as requested. The message suits every interface: it names no flag or keyword."""


class ExistingFileError(OutputError):
    """The file exists, and overwriting was not permitted. Each interface appends how to permit it."""


class UnconfirmedError(OutputError):
    """The levels are uncertain, and the format cannot show uncertainty. Each interface appends how to confirm them."""


class MissingScanError(OutputError):
    """The format requires the scan, which is not available. Each interface appends how to pass it."""


def build_missing_extra_error(requirement: str, extra: str) -> SpineLabelerError:
    """Return the error for a missing optional dependency. `requirement` is such as "The plots need matplotlib"."""
    return SpineLabelerError(f'{requirement}. Install the `{extra}` extra: in the clone, run pip install ".[{extra}]"')


@contextmanager
def prefix_errors_with_path(path: object) -> Iterator[None]:
    """Re-raise an `InputError` or `OSError` from the block as an `InputError` whose message starts with `path`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}.") from None

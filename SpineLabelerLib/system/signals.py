"""Turn termination signals into an exception, so that `finally` blocks remove temporary files."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]
"""Windows has no SIGHUP."""


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise `KeyboardInterrupt` on `TERMINATION_SIGNALS` inside the block. For entry points, not for library code.

    A signal that is already ignored (as under `nohup`) or handled is left alone. Only the main thread can set handlers.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    numbers = [n for n in TERMINATION_SIGNALS if is_main_thread and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)

"""Run callbacks from Qt's event loop after a delay."""

from collections import deque
from collections.abc import Callable

import qt


class DeferredCallQueue:
    """Replaces Slicer's `QTimer.singleShot`, which keeps its callback, and any volume that references, until exit."""

    def __init__(self, delay_ms: int) -> None:
        self._callbacks: deque[Callable[[], None]] = deque()
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)
        self._timer.setInterval(delay_ms)
        self._timer.connect("timeout()", self._run_callbacks)

    def schedule(self, callback: Callable[[], None]) -> None:
        """Queue `callback` unless it is already queued, and restart the delay."""
        if callback not in self._callbacks:
            self._callbacks.append(callback)
        self._timer.start()

    def clear(self) -> None:
        self._callbacks.clear()

    def _run_callbacks(self) -> None:
        while self._callbacks:
            self._callbacks.popleft()()

"""Simulated mouse events for the host's slice views, which reach Slicer's markups widgets."""

import numpy as np
import slicer


class Mouse:
    """Views are named "Red", "Yellow" and "Green". Positions are RAS points, projected onto the view."""

    def __init__(self, scene, process_events=lambda: None):
        self._scene, self._process_events = scene, process_events

    def click(self, view, ras):
        self._send_events(view, [self._to_pixel(view, ras)])

    def drag(self, view, start, end):
        self._send_events(view, np.linspace(self._to_pixel(view, start), self._to_pixel(view, end), 5))

    def _send_events(self, view, pixels):
        """Enter `view`, press at the first of `pixels`, release at the last, and leave."""
        interactor = self._scene.get_interactor(view)
        first, *others = pixels
        events = [("MouseMove", first - [1, 0]), ("MouseMove", first), ("LeftButtonPress", first)]
        events += [("MouseMove", pixel) for pixel in others]
        for event, (x, y) in [*events, ("LeftButtonRelease", pixels[-1]), ("Leave", (0, 0))]:
            interactor.SetEventInformation(round(x), round(y))
            interactor.InvokeEvent(event + "Event")
            self._process_events()

    def _to_pixel(self, view, ras):
        xy_to_ras = slicer.util.arrayFromVTKMatrix(self._scene.get_view(view).GetXYToRAS())
        return np.linalg.solve(xy_to_ras, [*ras, 1])[:2]

"""Groups of VTK observers that are removed together."""

from collections.abc import Callable

import vtk
from slicer.util import VTKObservationMixin

from SpineLabelerLib.mrml.nodes import Node

_active_groups: set["ObserverGroup"] = set()
"""Keeps callbacks alive. Python collects one that only its VTK subject references, and VTK crashes on calling it."""


class ObserverGroup(VTKObservationMixin):
    """A `VTKObservationMixin` for callbacks that omit VTK's `caller` and `event` arguments.

    The mixin references every subject until all observers are removed, so use one group for each removable node.
    """

    def observe(self, subject: Node, event: int, callback: Callable[[], object]) -> None:
        self.addObserver(subject, event, lambda *_: callback())
        _active_groups.add(self)

    def observe_node_event(self, scene: Node, event: int, callback: Callable[[Node], object]) -> None:
        """Observe a scene event whose call data is a node, and pass that node to `callback`."""

        def forward_node(_scene: Node, _event: str, node: Node) -> None:
            callback(node)

        self.addObserver(scene, event, vtk.calldata_type(vtk.VTK_OBJECT)(forward_node))
        _active_groups.add(self)

    def clear(self) -> None:
        """Remove all observers of this group."""
        self.removeObservers()
        _active_groups.discard(self)

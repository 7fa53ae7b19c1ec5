"""The MRML layer: SpineLabeler's nodes, views and scenes. It requires `slicer` and `vtk`, but not Qt."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from SpineLabelerLib.mrml.api import detect_axial_node, label_node, labels_of, segment_node, table_node

__all__ = ["detect_axial_node", "label_node", "labels_of", "segment_node", "table_node"]


def __getattr__(name: str) -> object:
    """Import the public names lazily, because the worker process imports this package without Slicer."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from SpineLabelerLib.mrml import api

    return getattr(api, name)

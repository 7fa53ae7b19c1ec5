"""Detect and label the vertebrae in an MR or CT scan.

The public names are imported on first access, so that the command line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from SpineLabelerLib.axial.finding import AxialFinding
    from SpineLabelerLib.geometry.volume import Volume
    from SpineLabelerLib.phantom import make_phantom
    from SpineLabelerLib.pipeline import (
        detect_axial,
        label_spine,
        segment_bodies,
        segment_canal,
        segment_discs,
        segment_vertebrae,
    )
    from SpineLabelerLib.readers.scans import read_scan
    from SpineLabelerLib.result.mask_renumbering import renumber_mask
    from SpineLabelerLib.result.slice_levels import slice_levels
    from SpineLabelerLib.result.spine import Spine
    from SpineLabelerLib.spine.anatomy import Variant
    from SpineLabelerLib.spine.candidates import Stages
    from SpineLabelerLib.spine.vertebra import Disc, Status, Vertebra
    from SpineLabelerLib.system.errors import InputError, OutputError, PinError, SpineLabelerError

# Recent onnxruntime sends telemetry unless this is set before it is imported; its opt-out API takes effect too late.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.2.0"
__all__ = [
    "AxialFinding", "Disc", "InputError", "OutputError", "PinError", "Spine", "SpineLabelerError", "Stages", "Status",
    "Variant", "Vertebra", "Volume", "detect_axial", "label_spine", "make_phantom", "read_scan", "renumber_mask",
    "segment_bodies", "segment_canal", "segment_discs", "segment_vertebrae", "slice_levels",
]  # fmt: skip
_PUBLIC_MODULE_NAMES = (
    "system.errors", "spine.anatomy", "geometry.volume", "spine.vertebra", "result.spine", "spine.candidates",
    "phantom", "axial.finding", "readers.scans", "result.slice_levels", "pipeline", "result.mask_renumbering",
)  # fmt: skip
"""The modules that define `__all__`, in the order in which they are searched: the cheapest imports first."""


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module_name}") for module_name in _PUBLIC_MODULE_NAMES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__

"""The table of anatomical structures that the mask formats can hold.

To add a structure, add its entry here and its row in docs/formats.md. The command's help reads the table, so each
builder defers its imports.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.geometry.volume import Volume
    from SpineLabelerLib.writers.export_context import ExportContext


class LabelScheme(Enum):
    """The meaning of a label map's values."""

    VERTEBRAE = auto()
    """The VerSe value of each vertebra."""
    DISCS = auto()
    """The VerSe value of the vertebra above each disc."""
    CANAL = auto()
    """`CANAL_VALUE` only. It does not depend on the levels, so it can be written while they are uncertain."""


CANAL_VALUE = 1
CANAL_NAME = "Spinal canal"


class Structure(NamedTuple):
    name: str
    """The value of `structure=` and `--structure`. It is part of a batch's file names, so it must be alphanumeric."""
    title: str
    """The name of all segments together."""
    segment_description: str
    label_scheme: LabelScheme
    build_label_map: Callable[[ExportContext], Volume]
    """Returns a uint8 label map on the scan's grid, or raises `InputError` if the scan does not support it."""


def _get_body_map(context: ExportContext) -> Volume:
    return context.masks


def _build_disc_map(context: ExportContext) -> Volume:
    from SpineLabelerLib.shapes.label_map_builder import LabelMapBuilder

    return LabelMapBuilder(context.get_volume(), context.spine).build_disc_map()


def _build_vertebra_map(context: ExportContext) -> Volume:
    from SpineLabelerLib.vertebrae.label_map import build_vertebra_map

    return build_vertebra_map(context.get_volume(), context.spine)


def _build_canal_map(context: ExportContext) -> Volume:
    from SpineLabelerLib.canal.label_map import build_canal_map

    return build_canal_map(context.get_volume(), context.spine)


STRUCTURES = (
    Structure("bodies", "Vertebral bodies", "Vertebral body, without the arch", LabelScheme.VERTEBRAE, _get_body_map),
    Structure("vertebrae", "Vertebrae", "Whole vertebra", LabelScheme.VERTEBRAE, _build_vertebra_map),
    Structure("discs", "Intervertebral discs", "Intervertebral disc", LabelScheme.DISCS, _build_disc_map),
    Structure("canal", CANAL_NAME, "Thecal sac", LabelScheme.CANAL, _build_canal_map),
)
DEFAULT_STRUCTURE = STRUCTURES[0]
STRUCTURE_NAMES = tuple(structure.name for structure in STRUCTURES)


def get_structure(name: str) -> Structure:
    """Return the entry of `STRUCTURES` with this `name`, or raise `InputError`."""
    if name not in STRUCTURE_NAMES:
        raise InputError(f"Unknown structure {name!r}; expected one of {', '.join(STRUCTURE_NAMES)}.")
    return STRUCTURES[STRUCTURE_NAMES.index(name)]

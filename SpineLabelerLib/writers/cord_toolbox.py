"""Write disc labels for the Spinal Cord Toolbox: one voxel at the posterior edge of each disc."""

import logging
from pathlib import Path

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.spine.shape import INFERIOR_POSTERIOR, SUPERIOR_POSTERIOR
from SpineLabelerLib.spine.vertebra import Disc, Vertebra
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.volumes import create_point_label_map, write_volume

logger = logging.getLogger(__name__)


def write_disc_labels(context: ExportContext, path: Path) -> None:
    """Write the label map. Values are consecutive: each is the position, from C1 = 1, of the vertebra below."""
    spine = context.spine
    vertebrae = {vertebra.name: vertebra for vertebra in spine.vertebrae}
    edge_points, omitted_discs = {}, []
    for disc in spine.discs:
        superior, inferior = (vertebrae[name] for name in disc.name.split("-"))
        if superior.shape or inferior.shape:
            edge_points[spine.variant.levels.index(inferior.name) + 1] = _locate_posterior_edge(
                disc, superior, inferior
            )
        else:
            omitted_discs.append(disc.name)
    if omitted_discs and not edge_points:
        raise OutputError("no vertebra has a shape, so the posterior edges of the discs are unknown.")
    label_map = create_point_label_map(edge_points, context.get_enclosing_volume())
    write_volume(label_map, path, shear_hint="Resample it first.")
    if omitted_discs:
        logger.warning("No disc label for %s: its posterior edge is unknown.", ", ".join(omitted_discs))


def _locate_posterior_edge(disc: Disc, superior: Vertebra, inferior: Vertebra) -> Array:
    """Return the (3,) RAS midpoint of the adjacent bodies' posterior corners.

    If only one body has a shape, its corner is projected onto the plane of `disc`.
    """
    corner_indices = ((superior, INFERIOR_POSTERIOR), (inferior, SUPERIOR_POSTERIOR))
    corners = [body.corners[index] for body, index in corner_indices if body.corners]
    if len(corners) == 2:
        return np.mean(corners, 0)
    corner, normal = np.array(corners[0]), np.array(disc.normal)
    return corner - normal * ((corner - disc.ras) @ normal)

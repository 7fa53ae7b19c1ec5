"""Find the loaded series of a study from which the vertebrae of a volume can be counted."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from SpineLabelerLib.geometry.orientations import RIGHT
from SpineLabelerLib.geometry.spinal_extent import can_extend_count
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.coregistration import are_coregistered_by_study
from SpineLabelerLib.system.errors import InputError

MIN_SAGITTAL_COSINE = np.cos(np.radians(45))
"""Between the slice normal of a sagittal series and the patient's right axis."""


def build_labeling_source(node: Node) -> NodeVolume:
    """Return the voxels of `node`, with the sagittal series of its study that extend beyond it as `other_series`."""
    source, other_series = NodeVolume.from_node(node), []
    for candidate in get_nodes_by_class(node.GetScene(), SCALAR_VOLUME_CLASS):
        if candidate.GetClassName() == SCALAR_VOLUME_CLASS:  # This excludes label maps.
            with suppress(InputError):  # The node is not a valid scan.
                other = NodeVolume.from_node(candidate).volume
                is_sagittal = abs(other.directions[2, RIGHT]) > MIN_SAGITTAL_COSINE
                if (
                    is_sagittal
                    and can_extend_count(source.volume, other)
                    and are_coregistered_by_study(node, candidate)
                ):
                    other_series.append(other)
    return replace(source, volume=replace(source.volume, other_series=tuple(other_series)))

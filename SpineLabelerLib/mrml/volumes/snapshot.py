"""The state of a volume at the start of an asynchronous task."""

from dataclasses import replace

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.signature import VolumeSignature
from SpineLabelerLib.system.errors import InputError


class VolumeSnapshot:
    """Detects that the user moved a volume, or replaced its voxels, while a task was running.

    Args:
        node: The volume node.
        source: The voxels to process. Defaults to all those of `node`.
    """

    def __init__(self, node: Node, source: NodeVolume | None = None) -> None:
        self.node, self.source = node, source or NodeVolume.from_node(node)
        self._signature = VolumeSignature.from_node(node)

    def get_current_source(self) -> NodeVolume:
        """Return `source`, with `to_local` updated to the current position of the voxels.

        Raises:
            InputError: If the node's voxels have changed.
        """
        current = VolumeSignature.from_node(self.node)
        if current is None or self._signature is None or not self._signature.has_same_voxels(current):
            raise InputError("The volume's voxels changed while it was being processed. Press Label again.")
        return replace(self.source, to_local=self._signature.compute_transform_to(current) @ self.source.to_local)

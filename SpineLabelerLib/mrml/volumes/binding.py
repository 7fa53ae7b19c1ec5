"""Binding of a node to the voxels of a volume, so that the node's content can follow them."""

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.volumes.signature import SIGNATURE_ATTRIBUTE, NonlinearTransformProbe, VolumeSignature
from SpineLabelerLib.mrml.volumes.transforms import has_nonlinear_parent, to_vtk_transform

VOLUME_ROLE = "SpineLabeler.Volume"


class VolumeBinding:
    """Binds a node whose content is in a volume's local coordinates to that volume.

    `signature` records the voxels and their position when the content was last updated. The signature and the volume
    reference are stored in the node, and are therefore saved with the scene.
    """

    def __init__(self, node: Node) -> None:
        self._node = node
        self.signature = VolumeSignature.from_json(node.GetAttribute(SIGNATURE_ATTRIBUTE))
        self.previous_signature: VolumeSignature | None = None
        """The signature before the last call of `accept_new_voxels`."""
        self._probe: NonlinearTransformProbe | None = None

    @property
    def volume(self) -> Node:
        """The volume node, or None if it was deleted."""
        return self._node.GetNodeReference(VOLUME_ROLE)

    @property
    def is_valid(self) -> bool:
        """Whether the volume exists and still has the voxels of `signature`."""
        return self.signature is not None and self.signature.has_same_voxels(VolumeSignature.from_node(self.volume))

    @property
    def has_transform_mismatch(self) -> bool:
        """Whether the binding is valid, but the node and the volume have different parent transforms."""
        return self.is_valid and self._node.GetTransformNodeID() != self.volume.GetTransformNodeID()

    def set_signature(self, signature: VolumeSignature | None) -> None:
        self.signature, self._probe = signature, None
        self._node.SetAttribute(SIGNATURE_ATTRIBUTE, signature and signature.to_json())

    def accept_new_voxels(self) -> None:
        """Bind to the current voxels. The user has confirmed that they show the same patient in the same position."""
        self.previous_signature = self.signature
        self.set_signature(VolumeSignature.from_node(self.volume))

    def resolve_volume(self, candidates: list[Node]) -> None:
        """If the node references no volume, reference the first of `candidates` with the voxels of `signature`."""
        if self.volume is None and self.signature:
            matches = [node for node in candidates if self.signature.has_same_voxels(VolumeSignature.from_node(node))]
            if matches:
                self._node.SetNodeReferenceID(VOLUME_ROLE, matches[0].GetID())

    def update_geometry(self) -> Node:
        """Update `signature` to the current position of the voxels.

        Returns:
            The VTK transform by which the voxels have moved since the last call, or None. The caller must apply it to
            the node's content.
        """
        volume, current, movement = self.volume, VolumeSignature.from_node(self.volume), None
        if current is None or self.signature is None:
            return None
        if self.signature.has_same_voxels(current):
            if not self.signature.is_coincident(current):
                movement = to_vtk_transform(self.signature.compute_transform_to(current))
                self.set_signature(current)
            if not has_nonlinear_parent(volume):
                self._probe = None
            elif self._probe is None or self._probe.parent is not volume.GetParentTransformNode():
                self._probe = NonlinearTransformProbe.from_node(volume)
        elif self._probe and volume.GetParentTransformNode() is None:
            probe, self._probe = self._probe, None
            if probe.is_hardened_in(volume):
                movement = probe.to_world
                self.set_signature(current)
        return movement


def bind_to_volume(node: Node, volume_node: Node) -> None:
    """Store in `node` the reference to `volume_node` and its signature, which `VolumeBinding` reads."""
    signature = VolumeSignature.from_node(volume_node)
    assert signature, "volume_node must have voxels"
    node.SetNodeReferenceID(VOLUME_ROLE, volume_node.GetID())
    node.SetAttribute(SIGNATURE_ATTRIBUTE, signature.to_json())

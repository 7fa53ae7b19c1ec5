"""Decide whether two volumes show the same patient in the same position, so that they can share a result.

Spatial overlap is no evidence, because scans of different patients overlap too. The volumes must belong to one study,
or be linked by the user. Either relation ends when one volume moves relative to the other, or its voxels change.

Series of one DICOM study may have different frames of reference: de-identification tools assign one to each series,
but so does a scanner after the patient has moved. As in the DICOM reader, the images are then compared. The user has
not requested the sharing, so an inconclusive comparison counts as a mismatch.
"""

import json
from typing import NamedTuple

import numpy as np
import slicer

from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.signature import VolumeSignature
from SpineLabelerLib.mrml.volumes.transforms import compute_affine_to_world, has_nonlinear_parent
from SpineLabelerLib.readers.overlap import MIN_CROSS_CONTRAST_CORRELATION, Agreement, compare_overlap
from SpineLabelerLib.system.errors import InputError

IDENTITY_TAGS = ("0010,0020", "0020,000D", "0020,0052")
"""The DICOM tags of the fields of `DicomIdentity`, in order."""
INITIAL_GEOMETRY_ATTRIBUTE = "SpineLabeler.Home"
INITIAL_GEOMETRY_OWNER_ATTRIBUTE = "SpineLabeler.HomeOf"
LINKS_ATTRIBUTE = "SpineLabeler.Links"
LINKED_VOLUME_ROLE = "SpineLabeler.Linked"
MAX_MISREGISTRATION_MM = 5.0
"""A third of the height of the smallest vertebra, so that a label with this error is still inside its body."""
_comparison_cache: dict[frozenset[str], bool] = {}
"""The values of `_are_images_consistent`, keyed by both initial geometries. Every redraw queries them."""


class DicomIdentity(NamedTuple):
    patient_id: str
    study_uid: str
    frame_of_reference_uid: str


def are_coregistered_by_study(first: Node, second: Node) -> bool:
    """Return whether two volumes belong to one study, and have not moved relative to each other since loading."""
    if not _are_in_same_study(first, second):
        return False
    first_initial, second_initial = ensure_initial_geometry(first), ensure_initial_geometry(second)
    if first_initial is None or second_initial is None:
        return False
    if not first_initial.has_same_voxels(_get_world_signature(first)):
        return False
    if not _has_relative_geometry(first, second, second_initial.apply_transform(np.linalg.inv(first_initial.matrix))):
        return False
    first_identity, second_identity = _find_dicom_identity(first), _find_dicom_identity(second)
    if first_identity is None or second_identity is None:
        return True
    if first_identity.frame_of_reference_uid == second_identity.frame_of_reference_uid:
        return True
    key = frozenset((first_initial.to_json(), second_initial.to_json()))
    if key not in _comparison_cache:
        _comparison_cache[key] = _are_images_consistent(first, second)
    return _comparison_cache[key]


def record_initial_geometries(labeled_volume: Node, volumes: list[Node]) -> None:
    """Record the geometry of each of `volumes` in the study of `labeled_volume`, before the user can move it."""
    for volume in volumes:
        if volume is labeled_volume or _are_in_same_study(labeled_volume, volume):
            ensure_initial_geometry(volume)


def ensure_initial_geometry(volume: Node) -> VolumeSignature | None:
    """Return the signature that `volume` had when it was first inspected, storing it in the node on the first call.

    A linear parent transform was applied by the user, and is excluded. A non-linear one is how Slicer positions an
    irregularly spaced series, and is included.
    """
    current = _get_world_signature(volume) if has_nonlinear_parent(volume) else VolumeSignature.from_node(volume)
    initial = VolumeSignature.from_json(volume.GetAttribute(INITIAL_GEOMETRY_ATTRIBUTE))
    # The output of a filter, such as a cropped copy, inherits the attributes of its input.
    is_inherited = volume.GetAttribute(INITIAL_GEOMETRY_OWNER_ATTRIBUTE) != volume.GetID()
    if current and (initial is None or is_inherited):
        initial = initial if initial and initial.has_same_voxels(current) else current
        volume.SetAttribute(INITIAL_GEOMETRY_OWNER_ATTRIBUTE, volume.GetID())
        volume.SetAttribute(INITIAL_GEOMETRY_ATTRIBUTE, initial.to_json())
    return initial


def link_volume(markups_node: Node, labeled_volume: Node, other_volume: Node) -> None:
    """Record in `markups_node` that `other_volume` is registered to `labeled_volume` in their current positions."""
    labeled_signature, other_signature = _get_world_signature(labeled_volume), _get_world_signature(other_volume)
    if labeled_signature is None or other_signature is None:
        raise InputError("Only volumes with voxels can share labels.")
    links = json.loads(markups_node.GetAttribute(LINKS_ATTRIBUTE) or "{}")
    relative_signature = other_signature.apply_transform(np.linalg.inv(labeled_signature.matrix))
    links[other_signature.fingerprint] = relative_signature.to_json()
    markups_node.SetAttribute(LINKS_ATTRIBUTE, json.dumps(links))
    if not markups_node.HasNodeReferenceID(LINKED_VOLUME_ROLE, other_volume.GetID()):
        markups_node.AddNodeReferenceID(LINKED_VOLUME_ROLE, other_volume.GetID())


def is_linked(markups_node: Node, labeled_volume: Node, other_volume: Node) -> bool:
    """Return whether `link_volume` recorded `other_volume` with its current voxels and relative position."""
    if not markups_node.HasNodeReferenceID(LINKED_VOLUME_ROLE, other_volume.GetID()):
        return False
    if (signature := VolumeSignature.from_node(other_volume)) is None:
        return False
    links = json.loads(markups_node.GetAttribute(LINKS_ATTRIBUTE) or "{}")
    expected = VolumeSignature.from_json(links.get(signature.fingerprint))
    return expected is not None and _has_relative_geometry(labeled_volume, other_volume, expected)


def _are_images_consistent(first: Node, second: Node) -> bool:
    try:
        first_volume, second_volume = NodeVolume.from_node(first).volume, NodeVolume.from_node(second).volume
    except InputError:  # One of the nodes is not a valid scan.
        return False
    return compare_overlap([first_volume], [second_volume], MIN_CROSS_CONTRAST_CORRELATION) == Agreement.AGREE


def _has_relative_geometry(first: Node, second: Node, expected: VolumeSignature) -> bool:
    """Return whether `second` lies at `expected`, whose matrix maps into the IJK coordinates of `first`."""
    first_signature = _get_world_signature(first)
    if first_signature is None:
        return False
    expected_in_world = expected.apply_transform(first_signature.matrix)
    return expected_in_world.is_coincident(_get_world_signature(second), MAX_MISREGISTRATION_MM)


def _get_world_signature(volume: Node) -> VolumeSignature | None:
    signature = VolumeSignature.from_node(volume)
    return signature and signature.apply_transform(compute_affine_to_world(volume))


def _are_in_same_study(first: Node, second: Node) -> bool:
    """Compare the DICOM headers if both volumes have them, and otherwise their subject hierarchy studies."""
    first_identity, second_identity = _find_dicom_identity(first), _find_dicom_identity(second)
    if first_identity and second_identity:
        has_same_study = bool(first_identity.study_uid) and first_identity.study_uid == second_identity.study_uid
        has_same_frame = first_identity.frame_of_reference_uid == second_identity.frame_of_reference_uid
        return first_identity.patient_id == second_identity.patient_id and (has_same_study or has_same_frame)
    study_item = _get_study_item(first)
    return bool(study_item) and study_item == _get_study_item(second)


def _find_dicom_identity(volume: Node) -> DicomIdentity | None:
    """Return None unless `volume` was loaded from the DICOM database and has a frame of reference."""
    database, instance_uids = getattr(slicer, "dicomDatabase", None), volume.GetAttribute("DICOM.instanceUIDs")
    if database is None or not instance_uids:
        return None
    identity = DicomIdentity(*(database.instanceValue(instance_uids.split()[0], tag) for tag in IDENTITY_TAGS))
    return identity if identity.frame_of_reference_uid else None


def _get_study_item(volume: Node) -> int:
    """Return the subject hierarchy ID of the study that contains `volume`, or 0."""
    if volume.GetScene() is None:
        return 0
    hierarchy = volume.GetScene().GetSubjectHierarchyNode()
    item = hierarchy.GetItemByDataNode(volume)
    return int(item and hierarchy.GetItemAncestorAtLevel(item, "Study"))

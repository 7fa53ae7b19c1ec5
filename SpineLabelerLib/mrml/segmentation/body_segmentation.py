"""The segmentation node of a volume. It follows the voxels, and takes its segment names from the active result.

This module only adds segments. No correction changes or removes voxels, so the user's painting is never lost.
"""

from collections.abc import Callable, Sequence

import numpy as np
import slicer
import vtk
from slicer.util import NodeModify
from vtk.util.numpy_support import vtk_to_numpy

from SpineLabelerLib.geometry.arrays import Array, as_point
from SpineLabelerLib.geometry.label_maps import allocate_label_map
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import SEGMENTATION_CLASS, Node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.results.reconciliation import find_nearest_vertebra
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.segmentation.segments import (
    UNASSIGNED_LABEL,
    find_body_center,
    relabel_segment,
    set_body_center,
)
from SpineLabelerLib.mrml.volumes.binding import VolumeBinding, bind_to_volume
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.transforms import (
    get_ijk_to_local,
    get_local_to_world,
    get_transform_between,
    to_point_mapping,
)
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import VERSE_CODES
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, Structure, get_structure

GEOMETRY_ATTRIBUTE = "SpineLabeler.Grid"
"""The reference geometry at the last synchronization. Hardening a transform changes the reference geometry."""
RENUMBERED_ATTRIBUTE = "SpineLabeler.Renumbered"
"""Marks a copy of another tool's segmentation. It is renamed, but is not extended by 3-D or used by Export."""
STRUCTURE_ATTRIBUTE = "SpineLabeler.Structure"
"""The name of the `Structure` in the segments. Without it, they are vertebral bodies."""
INVERSE_TOLERANCE_MM = 0.1
"""Exceeds the error of VTK's iterative inversion of a non-linear transform."""
FILL_OPACITY_2D = 0.15
"""Slicer's default of 0.5 would obscure the marrow and the labels."""


def add_segmentation_node(volume: Node, name: str, content: Node = None) -> Node:
    """Add a segmentation node with the transform and the subject hierarchy parent of `volume`.

    It has a copy of the `vtkSegmentation` `content`. If that is None, it is empty and has the geometry of `volume`.
    """
    scene = volume.GetScene()
    node = scene.AddNewNodeByClass(SEGMENTATION_CLASS, scene.GenerateUniqueName(name))
    node.CreateDefaultDisplayNodes()
    node.GetDisplayNode().SetOpacity2DFill(FILL_OPACITY_2D)
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    if content:
        node.GetSegmentation().DeepCopy(content)
    else:
        node.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    bind_to_volume(node, volume)
    node.SetAttribute(GEOMETRY_ATTRIBUTE, _get_reference_geometry(node))
    hierarchy = scene.GetSubjectHierarchyNode()
    if (item := hierarchy.GetItemByDataNode(node)) and (volume_item := hierarchy.GetItemByDataNode(volume)):
        hierarchy.SetItemParent(item, hierarchy.GetItemParent(volume_item))
    return node


class SegmentationNodeManager:
    """Manages a node of `add_segmentation_node`.

    Args:
        node: The segmentation node.
        on_modified: Called when the node's transform or segments change. It must defer any call of `synchronize`.
    """

    def __init__(self, node: Node, on_modified: Callable[[], None]) -> None:
        self.node, self.binding = node, VolumeBinding(node)
        self._on_modified = on_modified
        self._is_modifying = False
        self._parent = self.binding.volume.GetParentTransformNode()
        self._pending_inverse: Node = None
        """The inverse of a VTK transform that the user has hardened on the segmentation, but not on its volume."""
        self._detect_hardening()
        self.observers = ObserverGroup()
        # The segment events are needed because the Segment Editor's undo restores segments with their old names.
        segmentation = node.GetSegmentation()
        for event in (
            node.TransformModifiedEvent,
            segmentation.SegmentModified,
            segmentation.SegmentAdded,
            segmentation.SourceRepresentationModified,
        ):
            self.observers.observe(node, event, self._on_node_modified)

    @property
    def structure(self) -> Structure:
        return get_structure(self.node.GetAttribute(STRUCTURE_ATTRIBUTE) or DEFAULT_STRUCTURE.name)

    def add_segments(self, segments: Sequence[Node], result: ResultNode) -> None:
        """Insert `segments` in superior-to-inferior order, skipping those whose vertebra already has a segment."""
        segmentation, existing = self.node.GetSegmentation(), self.match_segments(result)
        for index, segment in self.match_segments(result, segments).items():
            if index not in existing:
                next_index = min((other for other in existing if other > index), default=None)
                next_id = "" if next_index is None else segmentation.GetSegmentIdBySegment(existing[next_index])
                segmentation.AddSegment(segment, "", next_id)
                existing[index] = segment

    def match_segments(self, result: ResultNode, candidates: Sequence[Node] | None = None) -> dict[int, Node]:
        """Map vertebra indices of `result` to the nearest of `candidates`, which default to the node's segments."""
        segments, centers = self._get_body_segments(candidates)
        if result.volume is self.binding.volume:
            spine = result.local_spine
        else:  # The result belongs to another series of the study.
            spine, centers = result.spine, get_local_to_world(self.binding.volume)(centers)
        matches: list[tuple[float, int, Node]] = []
        for segment, center in zip(segments, centers, strict=True):
            if (index := _find_vertebra_containing(spine, center)) is not None:
                matches.append((float(np.linalg.norm(center - spine.vertebrae[index].ras)), index, segment))
        matches.sort(key=lambda match: -match[0])  # The nearest match comes last, and overwrites the others.
        return {index: segment for _, index, segment in matches}

    def to_label_map(self, result: ResultNode) -> Volume:
        """Return the vertebrae's current segments with VerSe label values, on the volume's grid in world space."""
        self.synchronize()
        segmentation, volume, spine = self.node.GetSegmentation(), self.binding.volume, result.local_spine
        segment_ids, label_values = vtk.vtkStringArray(), vtk.vtkIntArray()
        for index, segment in self.match_segments(result).items():
            segment_ids.InsertNextValue(segmentation.GetSegmentIdBySegment(segment))
            label_values.InsertNextValue(VERSE_CODES[spine.vertebrae[index].name])
        scan = NodeVolume.from_node(volume).volume
        if label_values.GetNumberOfValues() == 0:  # Slicer interprets an empty list as all segments.
            return Volume(allocate_label_map(scan.voxels.shape), scan.ijk_to_ras, scan.spacing_known)
        geometry, merged = slicer.vtkOrientedImageData(), slicer.vtkOrientedImageData()
        geometry.SetExtent(volume.GetImageData().GetExtent())
        geometry.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(get_ijk_to_local(volume)))
        self.node.GenerateMergedLabelmapForAllSegments(
            merged, segmentation.EXTENT_REFERENCE_GEOMETRY, geometry, segment_ids, label_values
        )
        voxels = vtk_to_numpy(merged.GetPointData().GetScalars()).reshape(scan.voxels.shape).astype(np.uint8)
        return Volume(voxels, scan.ijk_to_ras, scan.spacing_known)

    def rename_segments(self, result: ResultNode) -> None:
        spine = result.local_spine
        matches = self.match_segments(result)
        centers = dict(zip(*self._get_body_segments(), strict=True))
        # The parts of one vertebra in a renumbered segmentation have the same center.
        labels = {tuple(centers[segment]): spine.label(spine.vertebrae[index]) for index, segment in matches.items()}
        with NodeModify(self.node):  # Otherwise each setter updates every surface in the 3-D views.
            for segment, center in centers.items():
                relabel_segment(segment, labels.get(tuple(center), UNASSIGNED_LABEL))

    def synchronize(self) -> bool:
        """Follow the volume's geometry. Return False if the node is being modified or the binding is invalid."""
        if self._is_modifying:
            return False
        self._is_modifying = True
        try:
            movement = self.binding.update_geometry()
            if self.binding.is_valid:
                self._apply_movement(movement)
                if self.binding.has_transform_mismatch:
                    self.node.SetAndObserveTransformNodeID(self.binding.volume.GetTransformNodeID())
                self._parent = self.node.GetParentTransformNode()
                # The Segment Editor can change the reference geometry too, which must not be detected as hardening.
                self.node.SetAttribute(GEOMETRY_ATTRIBUTE, _get_reference_geometry(self.node))
        finally:
            self._is_modifying = False
        return self.binding.is_valid

    def _get_body_segments(self, candidates: Sequence[Node] | None = None) -> tuple[list[Node], Array]:
        """Return those of `candidates` that `create_segment` created, and their (n, 3) body centers."""
        if candidates is None:
            segmentation = self.node.GetSegmentation()
            candidates = [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]
        centers = {segment: center for segment in candidates if (center := find_body_center(segment)) is not None}
        return list(centers), np.reshape(list(centers.values()), (-1, 3))

    def _apply_movement(self, movement: Node) -> None:
        """Apply `_pending_inverse` and then the VTK transform `movement`. Either may be None."""
        inverse, self._pending_inverse = self._pending_inverse, None
        if movement is None and inverse is None:
            return
        segments, centers = self._get_body_segments()
        new_centers = to_point_mapping(movement)(centers) if movement else centers
        for segment, center in zip(segments, new_centers, strict=True):
            set_body_center(segment, center)
        if inverse and movement:
            round_trip_centers = to_point_mapping(inverse)(new_centers)
            if np.allclose(round_trip_centers, centers, rtol=0, atol=INVERSE_TOLERANCE_MM):
                return  # The same transform was hardened on both nodes, so the segments need no further resampling.
        with NodeModify(self.node):
            for vtk_transform in (inverse, movement):
                if vtk_transform:
                    self.node.ApplyTransform(vtk_transform)

    def _on_node_modified(self) -> None:
        """Block `synchronize` meanwhile: changing the parent inside `TransformModifiedEvent` crashes Slicer."""
        if not self._is_modifying:
            self._is_modifying = True
            try:
                self._detect_hardening()
                self._on_modified()
            finally:
                self._is_modifying = False

    def _detect_hardening(self) -> None:
        old_parent, self._parent = self._parent, self.node.GetParentTransformNode()
        was_parent_removed = old_parent and not self._parent
        if was_parent_removed and self.node.GetAttribute(GEOMETRY_ATTRIBUTE) != _get_reference_geometry(self.node):
            # A deep copy is needed, because the user can go on to edit the transform.
            self._pending_inverse = vtk.vtkGeneralTransform()
            inverse = get_transform_between(None, old_parent)
            slicer.vtkMRMLTransformNode.DeepCopyTransform(self._pending_inverse, inverse)


def _find_vertebra_containing(spine: Spine, point: Array) -> int | None:
    """Match by distance and then by shape, because a control point can be dragged far laterally within its body."""
    if (index := find_nearest_vertebra(spine, as_point(point))) is not None:
        return index
    return next(
        (index for index, body in enumerate(spine.vertebrae) if body.shape and body.shape.contains_point(point)), None
    )


def _get_reference_geometry(node: Node) -> str:
    parameter_name = slicer.vtkSegmentationConverter.GetReferenceImageGeometryParameterName()
    return str(node.GetSegmentation().GetConversionParameter(parameter_name))

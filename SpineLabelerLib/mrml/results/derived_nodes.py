"""Keep the segmentation and table nodes of a scene consistent with its active results."""

from collections.abc import Callable, Sequence

import slicer

from SpineLabelerLib.mrml.display.display_properties import is_auto_hidden, restrict_to_views
from SpineLabelerLib.mrml.display.layers import get_3d_view_volumes, get_layer_volumes, get_slice_views
from SpineLabelerLib.mrml.display.reformats import get_reformat_nodes
from SpineLabelerLib.mrml.nodes import VIEW_3D_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.results.registry import ResultRegistry
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.results.tables import find_table_node, update_table_node
from SpineLabelerLib.mrml.segmentation.body_segmentation import (
    RENUMBERED_ATTRIBUTE,
    STRUCTURE_ATTRIBUTE,
    SegmentationNodeManager,
    add_segmentation_node,
)
from SpineLabelerLib.mrml.volumes.binding import VOLUME_ROLE, VolumeBinding
from SpineLabelerLib.writers.structures import Structure

STRUCTURE_NODE_NAMES = {"bodies": "Vertebral bodies", "vertebrae": "Whole vertebrae"}
"""A point list is already called "Vertebrae"."""


class DerivedNodes:
    """The segmentation and table nodes that were created from a scene's results.

    Args:
        results: The scene's results.
        on_segmentation_modified: The `on_modified` callback of each `SegmentationNodeManager`.
        redraw: Updates all views.
    """

    def __init__(
        self, results: ResultRegistry, on_segmentation_modified: Callable[[], None], redraw: Callable[[], None]
    ) -> None:
        self.segmentations: dict[Node, SegmentationNodeManager] = {}
        self._results, self._on_segmentation_modified, self._redraw = results, on_segmentation_modified, redraw

    def register_node(self, node: Node) -> None:
        """Manage a segmentation `node` that this module created. A clone has no volume reference, and is ignored."""
        if node not in self.segmentations and node.GetNodeReference(VOLUME_ROLE):
            segmentation = self.segmentations[node] = SegmentationNodeManager(node, self._on_segmentation_modified)
            segmentation.observers.observe(
                node, node.DisplayModifiedEvent, lambda: self._on_display_modified(segmentation)
            )

    def unregister_node(self, node: Node) -> None:
        if segmentation := self.segmentations.pop(node, None):
            segmentation.observers.clear()

    def find_segmentation(self, volume: Node) -> SegmentationNodeManager | None:
        """Return the segmentation of the current voxels of `volume`, or None."""
        for node, segmentation in self.segmentations.items():
            binding = segmentation.binding
            if binding.volume is volume and binding.is_valid and not node.GetAttribute(RENUMBERED_ATTRIBUTE):
                return segmentation
        return None

    def add_segments(self, result: ResultNode, segments: Sequence[Node], structure: Structure) -> None:
        """Add `segments` to the segmentation of `result.volume`, creating it if necessary. `synchronize` names them."""
        if self.find_segmentation(result.volume) is None:
            node = add_segmentation_node(result.volume, STRUCTURE_NODE_NAMES[structure.name])
            node.SetAttribute(STRUCTURE_ATTRIBUTE, structure.name)
            self.register_node(node)
        segmentation = self.find_segmentation(result.volume)
        assert segmentation
        segmentation.synchronize()
        segmentation.add_segments(segments, result)

    def synchronize(self) -> None:
        """Update the geometry and segment names of every segmentation, and the values of every table."""
        tables = [(result, table) for result in self._results if (table := find_table_node(result))]
        if not self.segmentations and not tables:
            return
        active_results = self._results.get_active_results()
        for segmentation in list(self.segmentations.values()):
            _rebind_with_result(segmentation.binding, active_results)
            if segmentation.synchronize():
                source = self._results.find_result_for_volume(segmentation.binding.volume, active_results)
                if source:
                    segmentation.rename_segments(source)
        for result, table in tables:
            is_active = result in active_results
            source = result if is_active else self._results.find_result_for_volume(result.volume, active_results)
            update_table_node(table, source.spine.measurements if source and not result.is_stale else ())

    def update_visibility(self) -> None:
        """Restrict each segmentation to the views that display only volumes coregistered with its own."""
        for node, segmentation in list(self.segmentations.items()):
            if display := node.GetDisplayNode():
                restrict_to_views(display, self._get_allowed_view_ids(segmentation))

    def has_visible_surfaces(self, view_id: str) -> bool:
        """Return whether the 3-D view `view_id` displays the closed surfaces of a segmentation."""
        representation = slicer.vtkSegmentationConverter.GetClosedSurfaceRepresentationName()
        return any(
            display.GetVisibility(view_id) and display.GetVisibility3D()
            for node in self.segmentations
            if (display := node.GetDisplayNode()) and node.GetSegmentation().ContainsRepresentation(representation)
        )

    def _on_display_modified(self, segmentation: SegmentationNodeManager) -> None:
        """Stop managing a segmentation that the user makes visible although its volume's voxels have changed."""
        node, display = segmentation.node, segmentation.node.GetDisplayNode()
        if display and is_auto_hidden(display) and display.GetVisibility() and not segmentation.binding.is_valid:
            self.unregister_node(node)
            node.RemoveNodeReferenceIDs(VOLUME_ROLE)
            restrict_to_views(display, None)
        self._redraw()

    def _get_allowed_view_ids(self, segmentation: SegmentationNodeManager) -> list[str] | None:
        """Return the IDs of the views that may display `segmentation`, or None if the scene has no slice views."""
        scene, binding = segmentation.node.GetScene(), segmentation.binding
        # A curved reformat does not show the voxels that its plane intersects, so a segment would be misplaced on it.
        reformats = {node for result in self._results for node in get_reformat_nodes(result)}

        def are_compatible(volumes: list[Node]) -> bool:
            return all(binding.is_valid and self._results.are_coregistered(binding.volume, node) for node in volumes)

        slice_views = [(view, get_layer_volumes(composite)) for view, composite in get_slice_views(scene)]
        compatible_views = [(view, volumes) for view, volumes in slice_views if are_compatible(volumes)]
        views_3d = [
            view
            for view in get_nodes_by_class(scene, VIEW_3D_CLASS)
            if compatible_views and are_compatible(get_3d_view_volumes(view))
        ]
        views_2d = [view for view, volumes in compatible_views if reformats.isdisjoint(volumes)]
        return [view.GetID() for view in (*views_2d, *views_3d)] if slice_views else None


def _rebind_with_result(binding: VolumeBinding, active_results: list[ResultNode]) -> None:
    """Rebind a segmentation to its volume's new voxels, if the user has rebound that volume's result to them."""
    for result in active_results:
        previous = result.binding.previous_signature
        if previous is None or result.volume is not binding.volume:
            continue
        if not binding.is_valid and previous.has_same_voxels(binding.signature):
            binding.set_signature(result.signature)

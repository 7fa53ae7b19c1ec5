"""Observe one scene, and keep its results, their derived nodes and the views consistent with it."""

import atexit
import logging
from collections.abc import Callable

import slicer
import vtk

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.mrml.display.display_properties import is_auto_hidden
from SpineLabelerLib.mrml.display.label_display import ensure_display_nodes
from SpineLabelerLib.mrml.display.place_mode import preserve_active_place_node
from SpineLabelerLib.mrml.display.scene_display import SceneDisplay
from SpineLabelerLib.mrml.nodes import (
    POINT_LIST_CLASS,
    SCALAR_VOLUME_CLASS,
    SEGMENTATION_CLASS,
    Node,
    get_nodes_by_class,
)
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.parameter_node import is_parameter_node
from SpineLabelerLib.mrml.results import reconciliation
from SpineLabelerLib.mrml.results.derived_nodes import DerivedNodes
from SpineLabelerLib.mrml.results.migration import migrate_result_node
from SpineLabelerLib.mrml.results.registry import ResultRegistry
from SpineLabelerLib.mrml.results.result_node import SPINE_ATTRIBUTE, Callback, ResultNode
from SpineLabelerLib.mrml.volumes.binding import bind_to_volume
from SpineLabelerLib.mrml.volumes.conversion import UNKNOWN_SPACING_ATTRIBUTE
from SpineLabelerLib.mrml.volumes.coregistration import record_initial_geometries
from SpineLabelerLib.mrml.volumes.signature import SIGNATURE_ATTRIBUTE
from SpineLabelerLib.mrml.volumes.sources import VolumeSources
from SpineLabelerLib.mrml.volumes.transforms import get_world_to_local
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.errors import InputError

MODIFIED_EVENT = vtk.vtkCommand.ModifiedEvent
PREVIEW_LABEL = "+"
"""The label of a point while it is being placed. Slicer's default is the node name and a number."""


class SceneModel:
    """The state of one scene. It observes the scene whether or not the module's widget is open."""

    def __init__(self, scene: Node) -> None:
        self.scene = scene
        self.results = ResultRegistry()
        self.sources = VolumeSources(scene)
        self.defer: Callable[[Callback], None] = lambda callback: callback()
        """Schedules a callback for after the current VTK event. Without an event loop, it calls it immediately."""
        self.listeners: list[Callback] = []
        """Called after a result, a volume or the parameter node is added, modified or removed."""
        self.on_view_modified: Callback = lambda: None
        self.on_points_placed: Callable[[ResultNode, list[Point]], None] = lambda result, points: None
        """Receives the calls of each `ResultNode.on_points_placed`."""
        self.derived_nodes = DerivedNodes(self.results, lambda: self.defer(self._synchronize), self.redraw)
        self.display = SceneDisplay(scene, self.results, self.derived_nodes)
        self._node_observers: dict[Node, ObserverGroup] = {}
        self._scene_observers = ObserverGroup()
        self._scene_observers.observe_node_event(scene, scene.NodeAddedEvent, self._on_node_added)
        self._scene_observers.observe_node_event(scene, scene.NodeRemovedEvent, self._on_node_removed)
        self._scene_observers.observe(scene, scene.EndBatchProcessEvent, self._register_all_nodes)
        self._register_all_nodes()
        atexit.register(self._remove_all_observers)

    def find_result(self, node: Node) -> ResultNode | None:
        """Return the result stored in a markups `node`, or the one that applies to a volume `node`."""
        if node is None or not node.IsA(SCALAR_VOLUME_CLASS):
            return self.results.by_node.get(node)
        return self.results.find_result_for_volume(node)

    def add_result(self, volume: Node, local_spine: Spine) -> ResultNode:
        """Store `local_spine`, in the local coordinates of `volume`, unchanged in a new markups node."""
        node = slicer.vtkMRMLMarkupsFiducialNode()
        node.SetName(self.scene.GenerateUniqueName("Vertebrae"))
        ensure_display_nodes(node, self.scene)
        with preserve_active_place_node(self.scene):
            self.scene.AddNode(node)
        self._remove_node_observers(node)
        bind_to_volume(node, volume)
        node.SetAttribute(SPINE_ATTRIBUTE, to_json(local_spine))
        self._register_point_list(node)
        return self.results.by_node[node]

    def store_result(self, volume: Node, spine: Spine, replace: bool = False) -> ResultNode:
        """Store a newly computed result, reconciled with the existing results of the same volume and study.

        It inherits the notes and the markups node of the volume's previous result. That result keeps its node instead
        if one of its notes matches no vertebra, or if it has corrections and `replace` is False.

        Args:
            volume: The labeled volume node.
            spine: The result, in the local coordinates of `volume`.
            replace: Whether to replace a previous result that has corrections.
        """
        model_directory = spine.model
        previous = next((result for result in self.results if result.volume is volume and not result.is_stale), None)
        spine = self.sources.apply_header(spine, volume)
        if not spine.provenance.spacing_known:
            volume.SetAttribute(UNKNOWN_SPACING_ATTRIBUTE, "true")
        spine, preferred_result = self._reconcile_with_study(volume, spine, copy_notes=previous is None)
        if previous:
            spine = reconciliation.copy_notes(previous.local_spine, spine)
        can_replace = previous is not None and (replace or not previous.local_spine.corrected)
        if previous and can_replace and reconciliation.are_notes_preserved(previous.local_spine, spine):
            previous.replace(spine)
            result = previous
        else:
            result = self.add_result(volume, spine)
        result.model_directory = model_directory
        if preferred_result:
            preferred_result.activate()
        return result

    def redraw(self) -> None:
        self.display.redraw()

    def notify_changed(self) -> None:
        """Update the derived nodes and the views, and then call the listeners."""
        if not self.scene.IsBatchProcessing():
            self.derived_nodes.synchronize()
        self.redraw()
        self.notify_listeners()

    def notify_listeners(self) -> None:
        for listener in self.listeners:
            listener()

    def _reconcile_with_study(self, volume: Node, spine: Spine, copy_notes: bool) -> tuple[Spine, ResultNode | None]:
        """Return `spine` reconciled with the other series' results, and the one of those that must stay active."""
        other_results = [
            result
            for result in self.results.get_active_results()
            if result.volume is not volume and self.results.are_coregistered(result.volume, volume)
        ]
        preferred_result = None
        for other in other_results:
            reference = corrections.transform_spine(other.spine, get_world_to_local(volume))
            is_comparable = reference.status == Status.CONFIDENT and not spine.pins
            if is_comparable and reconciliation.find_level_conflicts(spine, reference):
                if spine.status != Status.CONFIDENT and not reconciliation.has_user_numbering(reference):
                    preferred_result = other
                else:
                    spine = reconciliation.resolve_conflict(spine, reference)
            if copy_notes:
                spine = reconciliation.copy_notes(reference, spine)
        return spine, preferred_result

    def _synchronize(self) -> None:
        """Update all results and derived nodes after a volume was added, modified or removed."""
        if self.scene.IsBatchProcessing():
            return
        volumes = get_nodes_by_class(self.scene, SCALAR_VOLUME_CLASS)
        self.results.resolve_volumes(volumes)
        for segmentation in self.derived_nodes.segmentations.values():
            segmentation.binding.resolve_volume(volumes)
        for result in self.results:
            result.synchronize()
        self.notify_changed()

    def _record_initial_geometries(self) -> None:
        if not self.scene.IsBatchProcessing():
            for labeled_volume in {result.volume for result in self.results} - {None}:
                record_initial_geometries(labeled_volume, get_nodes_by_class(self.scene, SCALAR_VOLUME_CLASS))

    def _register_all_nodes(self) -> None:
        """Register the nodes that were added during batch processing, such as a scene import."""
        for node in list(self.scene.GetNodes()):
            self._observe_node(node)
        for node in get_nodes_by_class(self.scene, POINT_LIST_CLASS):
            self._register_point_list(node)
        for node in get_nodes_by_class(self.scene, SEGMENTATION_CLASS):
            self.derived_nodes.register_node(node)
        self.redraw()  # Slicer reports any node that is modified after the import as an unsaved change.
        self.defer(self._synchronize)  # Slicer has not restored the subject hierarchy yet.
        self.notify_listeners()

    def _register_point_list(self, node: Node) -> None:
        """Create the `ResultNode` for `node`, if it stores a result and has none yet."""
        if node in self.results.by_node or node.GetScene() is None or not node.GetAttribute(SPINE_ATTRIBUTE):
            return
        self._remove_node_observers(node)
        try:
            if not node.GetAttribute(SIGNATURE_ATTRIBUTE):
                migrate_result_node(node)
            result = ResultNode(node, self.notify_changed, lambda callback: self.defer(callback))
        except InputError as error:
            logging.error("SpineLabeler cannot load the result in %s, and left it unchanged: %s", node.GetID(), error)
            return
        ensure_display_nodes(node, self.scene)  # A clone or a node of an older scene has fewer.
        node.SetControlPointLabelFormat(PREVIEW_LABEL)
        self.results.by_node[node] = result
        result.on_points_placed = lambda points: self.on_points_placed(result, points)
        if not result.revision:
            result.activate()
        result.observers.observe(node, node.DisplayModifiedEvent, lambda: self._on_result_display_modified(result))
        self._record_initial_geometries()
        self._synchronize()

    def _observe_node(self, node: Node) -> None:
        callbacks: dict[int, Callback]
        if node.IsA("vtkMRMLAbstractViewNode") or node.IsA("vtkMRMLSliceCompositeNode"):
            callbacks = {MODIFIED_EVENT: self._on_view_content_modified}
        elif node.IsA(SCALAR_VOLUME_CLASS):
            events = (MODIFIED_EVENT, node.ImageDataModifiedEvent, node.TransformModifiedEvent)
            callbacks = dict.fromkeys(events, self._synchronize)
            callbacks[node.DisplayModifiedEvent] = self._on_view_content_modified
        elif node.IsA("vtkMRMLSubjectHierarchyNode"):
            callbacks = {node.SubjectHierarchyItemReparentedEvent: lambda: self.defer(self._on_hierarchy_modified)}
        elif node.IsA(POINT_LIST_CLASS) and node.GetSaveWithScene() and node not in self.results.by_node:
            # A clone is added empty, and receives its attributes afterward.
            callbacks = {MODIFIED_EVENT: lambda: self._on_point_list_modified(node)}
        elif is_parameter_node(node):
            callbacks = {MODIFIED_EVENT: self.notify_listeners}
        else:
            return
        self._remove_node_observers(node)
        observers = self._node_observers[node] = ObserverGroup()
        for event, callback in callbacks.items():
            observers.observe(node, event, callback)

    def _remove_node_observers(self, node: Node) -> None:
        if observers := self._node_observers.pop(node, None):
            observers.clear()

    def _remove_all_observers(self) -> None:
        """Run at exit, because the scene still sends events while the interpreter is finalized."""
        for observers in (self._scene_observers, *self._node_observers.values()):
            observers.clear()
        for owner in (self.display.measurement_overlay, *self.results, *self.derived_nodes.segmentations.values()):
            owner.observers.clear()

    def _on_view_content_modified(self) -> None:
        self.redraw()
        self.on_view_modified()

    def _on_hierarchy_modified(self) -> None:
        self._record_initial_geometries()
        self._synchronize()

    def _on_result_display_modified(self, result: ResultNode) -> None:
        """Activate an automatically hidden `result` when the user makes it visible."""
        display = result.node.GetDisplayNode()
        if display and is_auto_hidden(display) and display.GetVisibility() and not self.display.is_redrawing:
            result.activate()
        self.redraw()

    def _on_point_list_modified(self, node: Node) -> None:
        if node.GetAttribute(SPINE_ATTRIBUTE) and not self.scene.IsBatchProcessing():
            self.defer(lambda: self._register_point_list(node))

    def _on_node_added(self, node: Node) -> None:
        if self.scene.IsBatchProcessing():
            return
        self._observe_node(node)
        if node.IsA(POINT_LIST_CLASS):
            self._on_point_list_modified(node)
        elif node.IsA(SCALAR_VOLUME_CLASS) or node.IsA("vtkMRMLAbstractViewNode"):
            self._synchronize()

    def _on_node_removed(self, node: Node) -> None:
        self._remove_node_observers(node)
        self.derived_nodes.unregister_node(node)
        if result := self.results.by_node.pop(node, None):
            result.observers.clear()
            if not self.scene.IsClosing():
                self.display.overlays.remove_overlays(node.GetID())
            self.notify_changed()
        elif node.IsA(SCALAR_VOLUME_CLASS):
            self.sources.unregister_node(node)
            self.defer(self._synchronize)

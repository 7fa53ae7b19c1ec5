"""One labeling result in the scene: a markups node, the `Spine` stored in it, and its undo history."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.mrml.nodes import POINT_LIST_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.results.control_points import read_control_points, write_control_points
from SpineLabelerLib.mrml.results.point_edits import (
    apply_point_edits,
    copy_missing_shapes,
    is_list_transformed,
    match_stored_points,
    to_control_points,
)
from SpineLabelerLib.mrml.results.reconciliation import find_nearest_vertebra
from SpineLabelerLib.mrml.volumes.binding import VolumeBinding
from SpineLabelerLib.mrml.volumes.coregistration import link_volume
from SpineLabelerLib.mrml.volumes.signature import VolumeSignature
from SpineLabelerLib.mrml.volumes.transforms import (
    PointMapping,
    get_local_to_world,
    get_world_to_local,
    to_point_mapping,
)
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.findings.finding import Finding
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.vertebra import Vertebra

SPINE_ATTRIBUTE = "SpineLabeler.Spine"
REVISION_ATTRIBUTE = "SpineLabeler.Turn"

Callback = Callable[[], None]


class ResultNode:
    """Keeps a markups node and the `Spine` stored in it consistent with each other and with the labeled volume.

    The stored spine is in the volume's local coordinates, and the node has the volume's parent transform. When the
    voxels move, the spine and its history move with them. When they are replaced, the result is stale until the
    original voxels return. Each `index` parameter is an index into `spine.vertebrae`.

    Args:
        node: A markups node with `SPINE_ATTRIBUTE`.
        on_changed: Called after the result changes.
        defer: Schedules a callback for after the current VTK event.
    """

    def __init__(self, node: Node, on_changed: Callback, defer: Callable[[Callback], None]) -> None:
        self.node = node
        self._on_changed, self._defer = on_changed, defer
        self._spine = from_json(node.GetAttribute(SPINE_ATTRIBUTE))
        self.binding = VolumeBinding(node)
        self.model_directory: Path | None = None
        """The custom model that produced the result, if any. It is not saved with the scene."""
        self.on_points_placed: Callable[[list[Point]], None] = lambda points: None
        """Called with the local positions of the points that the user has added or dragged."""
        self._cached_world_spine: Spine | None = None
        self._undo_stack: list[Spine] = []
        self._redo_stack: list[Spine] = []
        self._is_modifying = False
        """True while this class, a drag or a change of parent transform is modifying the node."""
        if not read_control_points(node):
            write_control_points(node, to_control_points(self._spine))
        self._synchronized_points = match_stored_points(self._spine, read_control_points(node))
        self.observers = ObserverGroup()
        for event in (node.PointModifiedEvent, node.PointRemovedEvent, node.PointPositionDefinedEvent):
            self.observers.observe(node, event, self._on_point_modified)
        self.observers.observe(node, node.PointStartInteractionEvent, self._on_interaction_started)
        self.observers.observe(node, node.PointEndInteractionEvent, self._on_interaction_ended)
        self.observers.observe(node, node.TransformModifiedEvent, self._on_transform_modified)

    @property
    def volume(self) -> Node:
        """The labeled volume node, or None if it was deleted."""
        return self.binding.volume

    @property
    def signature(self) -> VolumeSignature | None:
        return self.binding.signature

    @property
    def is_stale(self) -> bool:
        """Whether the volume's voxels differ from those that were labeled."""
        return bool(self.volume and self.signature and not self.binding.is_valid)

    @property
    def is_deleted(self) -> bool:
        return self.node.GetScene() is None

    @property
    def revision(self) -> int:
        """A scene-wide counter, which is highest for the most recently created or corrected result."""
        return _get_revision(self.node)

    @property
    def local_spine(self) -> Spine:
        """The result in the volume's local coordinates, including pending control point edits."""
        self.synchronize()
        return self._spine

    @property
    def spine(self) -> Spine:
        """The result in world coordinates."""
        local_spine = self.local_spine
        if not self.node.GetParentTransformNode():
            return local_spine
        if self._cached_world_spine is None:
            self._cached_world_spine = corrections.transform_spine(local_spine, get_local_to_world(self.node))
        return self._cached_world_spine

    @property
    def can_undo(self) -> bool:
        return bool(self._undo_stack)

    @property
    def can_redo(self) -> bool:
        return bool(self._redo_stack)

    def find_vertebra_index(self, world_ras: Point) -> int | None:
        """Return the index of the vertebra whose body contains `world_ras`, or None."""
        return find_nearest_vertebra(self.spine, world_ras)

    def replace(self, local_spine: Spine) -> None:
        """Replace the result with `local_spine`, as one undoable step."""
        self._undo_stack.append(self._spine)
        self._redo_stack.clear()
        self._write_spine(local_spine)
        self.activate()

    def shift(self, levels: int) -> None:
        """Renumber all vertebrae by `levels`. With 1, L4 becomes L5."""
        self.replace(corrections.shift_levels(self.local_spine, levels))

    def set_name(self, index: int, name: str) -> None:
        """Pin the level `name` on a vertebra, and renumber the others."""
        self.replace(corrections.pin_level(self.local_spine, index, name))

    def set_note(self, index: int, note: str) -> None:
        self.replace(corrections.set_note(self.local_spine, index, note))

    def set_finding_dismissed(self, finding: Finding, is_dismissed: bool) -> None:
        """Dismiss one of `spine.findings`, or restore one of `spine.dismissed_findings`."""
        spine = self.local_spine
        candidates = (*spine.findings, *spine.dismissed_findings)  # Their lines are in local coordinates.
        local_finding = next(
            (item for item in candidates if (item.code, item.level) == (finding.code, finding.level)), finding
        )
        self.replace(spine.dismiss_finding(local_finding) if is_dismissed else spine.restore_finding(local_finding))

    def set_variant(self, variant: Variant | None) -> None:
        """Renumber with the vertebra counts of `variant`, or with automatic counts if it is None."""
        self.replace(corrections.choose_variant(self.local_spine, variant))

    def delete_vertebra(self, index: int) -> None:
        self.replace(corrections.delete_vertebra(self.local_spine, index))

    def move_corner(self, index: int, number: int, ras: ArrayLike) -> None:
        """Move `Shape.points[number]` of a vertebra to the world point `ras`, projected onto the body's plane."""
        local_spine = self.local_spine
        (local_position,) = get_world_to_local(self.node)(np.array([ras], float))
        self.replace(corrections.move_shape_point(local_spine, index, number, local_position))

    def add_shapes(self, sources: Sequence[Vertebra]) -> None:
        """Copy the shapes of `sources` to the points that the user placed, within the undo step that placed them."""
        self.synchronize()
        for stack in (self._undo_stack, self._redo_stack):
            stack[:] = [copy_missing_shapes(sources, spine) for spine in stack]
        if (spine := copy_missing_shapes(sources, self._spine)) is not self._spine:
            # The control points are not rewritten, because the user may be dragging one.
            self._spine, self._cached_world_spine = spine, None
            self.node.SetAttribute(SPINE_ATTRIBUTE, to_json(spine))

    def confirm(self) -> None:
        self.replace(self.local_spine.confirm())

    def undo(self) -> None:
        self._restore_from_history(self._undo_stack, self._redo_stack)

    def redo(self) -> None:
        self._restore_from_history(self._redo_stack, self._undo_stack)

    def link(self, volume: Node) -> None:
        """Share this result with another `volume` of the patient, or rebind it to its own volume's new voxels."""
        if volume is self.volume and VolumeSignature.from_node(volume):
            self.binding.accept_new_voxels()
        else:
            link_volume(self.node, self.volume, volume)
        self.activate()

    def activate(self) -> None:
        """Give this result the highest revision, so that it takes precedence over conflicting results."""
        max_revision = max(map(_get_revision, get_nodes_by_class(self.node.GetScene(), POINT_LIST_CLASS)))
        self.node.SetAttribute(REVISION_ATTRIBUTE, str(max_revision + 1))
        self._on_changed()

    def synchronize(self) -> None:
        """Apply pending control point edits, and then any change of the volume's geometry."""
        scene = self.node.GetScene()
        if not self._is_modifying and scene is not None and not scene.IsClosing():
            self._synchronize_points()
            self._synchronize_geometry()

    def _synchronize_points(self) -> None:
        previous, points = self._synchronized_points, read_control_points(self.node)
        if points == previous:
            return
        if is_list_transformed(previous, points, get_local_to_world(self.volume or self.node)):
            # The list was transformed without its volume, so the positions are restored.
            for key in points.keys() & previous.keys():
                points[key] = points[key]._replace(position=previous[key].position)
        edited = apply_point_edits(self._spine, previous, points)
        if edited is self._spine:
            self._write_spine(edited)
            self._on_changed()
            return
        old_positions = {vertebra.ras for vertebra in self._spine.vertebrae}
        self.replace(edited)
        if new_positions := [vertebra.ras for vertebra in edited.vertebrae if vertebra.ras not in old_positions]:
            self.on_points_placed(new_positions)

    def _synchronize_geometry(self) -> None:
        movement = self.binding.update_geometry()
        if movement:
            self._apply_transform(to_point_mapping(movement))
        if has_transform_mismatch := self.binding.has_transform_mismatch:
            with self._suspend_synchronization():
                self.node.SetAndObserveTransformNodeID(self.volume.GetTransformNodeID())
        if movement or has_transform_mismatch:
            self._on_changed()

    def _apply_transform(self, mapping: PointMapping) -> None:
        for stack in (self._undo_stack, self._redo_stack):
            stack[:] = [corrections.transform_spine(spine, mapping) for spine in stack]
        self._write_spine(corrections.transform_spine(self._spine, mapping))

    def _restore_from_history(self, source_stack: list[Spine], target_stack: list[Spine]) -> None:
        current = self.local_spine
        if source_stack:
            target_stack.append(current)
            self._write_spine(source_stack.pop())
            self.activate()

    def _write_spine(self, spine: Spine) -> None:
        self._spine = spine
        with self._suspend_synchronization():
            self.node.SetAttribute(SPINE_ATTRIBUTE, to_json(spine))
            write_control_points(self.node, to_control_points(spine))
            self._synchronized_points = read_control_points(self.node)

    @contextmanager
    def _suspend_synchronization(self) -> Iterator[None]:
        """Prevent the node's events from being interpreted as user edits."""
        self._is_modifying, self._cached_world_spine = True, None
        try:
            yield
        finally:
            self._is_modifying, self._cached_world_spine = False, None

    def _on_point_modified(self) -> None:
        if self._is_modifying:
            self._on_changed()
        else:
            self._defer(self.synchronize)

    def _on_interaction_started(self) -> None:
        self._is_modifying = True

    def _on_interaction_ended(self) -> None:
        self._is_modifying = False
        self._on_point_modified()

    def _on_transform_modified(self) -> None:
        """Defer restoring the parent transform: changing it inside `TransformModifiedEvent` crashes Slicer."""
        was_modifying, self._is_modifying, self._cached_world_spine = self._is_modifying, True, None
        try:
            self._on_changed()
            self._defer(self.synchronize)
        finally:
            self._is_modifying = was_modifying


def _get_revision(node: Node) -> int:
    return int(node.GetAttribute(REVISION_ATTRIBUTE) or 0)

"""`SceneLogic`: the only entry point from the widgets and the console API into the MRML layer."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Callable
from contextlib import suppress

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.mrml.display.display_properties import get_user_text_scale, set_user_text_scale
from SpineLabelerLib.mrml.display.label_display import SHOW_DISCS_ATTRIBUTE
from SpineLabelerLib.mrml.display.layouts import show_table
from SpineLabelerLib.mrml.display.measurement_overlay import MeasurementSelection
from SpineLabelerLib.mrml.display.place_mode import start_place_mode
from SpineLabelerLib.mrml.display.reformats import RIB_PROJECTION, STRAIGHTENED_SPINE, get_reformat_nodes
from SpineLabelerLib.mrml.display.view_navigation import Level, ViewNavigator, get_measurement_level, list_levels
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.parameter_node import SpineLabelerParameterNode
from SpineLabelerLib.mrml.results.export import export_result
from SpineLabelerLib.mrml.results.result_node import Callback, ResultNode
from SpineLabelerLib.mrml.results.stored_results import StoredResults
from SpineLabelerLib.mrml.results.tables import ensure_table_node
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.selection import VolumeSelection
from SpineLabelerLib.mrml.user_interface import UserPrompts
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume, add_volume_node
from SpineLabelerLib.mrml.worker.operations import WorkerOperations
from SpineLabelerLib.mrml.worker.task_queue import TaskQueue
from SpineLabelerLib.phantom import make_phantom
from SpineLabelerLib.spine.vertebra import Disc
from SpineLabelerLib.system.errors import SpineLabelerError

__all__ = ["Level", "Node", "ResultNode", "SceneLogic"]

_logic_by_scene: dict[Node, SceneLogic] = {}


class SceneLogic:
    """The commands and the state behind the module's widgets. Use `get_instance`: each scene has exactly one.

    A command that returns a string returns its status message, which may be empty. It raises `SpineLabelerError` with
    a message for the user if it fails.
    """

    def __init__(self, scene: Node) -> None:
        self.scene = scene
        self.model = SceneModel(scene)
        self.parameters = SpineLabelerParameterNode(scene)
        self.navigator = ViewNavigator(scene, self.model.results)
        self.selection = VolumeSelection(self.model, self.parameters, self.navigator)
        self.stored_results = StoredResults(self.model, self.selection, self.navigator)
        self.tasks = TaskQueue(scene)
        self.operations = WorkerOperations(self.model, self.tasks, self.selection, self.navigator)
        self.listeners = self.model.listeners
        """Called after any change that the widgets display, except for the progress of `tasks`."""
        self.listeners.append(self._on_model_changed)
        self._measurement_overlay = self.model.display.measurement_overlay
        self._observers = ObserverGroup()

    @staticmethod
    def get_instance(scene: Node) -> SceneLogic:
        if scene not in _logic_by_scene:
            _logic_by_scene[scene] = SceneLogic(scene)
        return _logic_by_scene[scene]

    @staticmethod
    def is_onnxruntime_installed() -> bool:
        """Check without importing it, because only the worker process needs it."""
        importlib.invalidate_caches()
        return importlib.util.find_spec("onnxruntime") is not None

    def attach_event_loop(self, defer: Callable[[Callback], None]) -> None:
        """Schedule callbacks with `defer`, and fit shapes at placed points. The caller must poll `tasks` while busy."""
        self.model.defer = defer
        self.model.on_points_placed = self._on_points_placed

    def enable_labeling_on_load(self, is_enabled: Callable[[], bool], defer: Callable[[Callback], None]) -> None:
        """Label each scalar volume that is added while `is_enabled()`. `defer` must wait until it is fully loaded."""

        def label_volume(volume: Node) -> None:
            with suppress(SpineLabelerError):  # The node was removed meanwhile, or is not a valid scan.
                if self.is_onnxruntime_installed():
                    self.operations.submit_automatic_labeling(volume)

        def on_node_added(node: Node) -> None:
            if node.GetClassName() == SCALAR_VOLUME_CLASS and not self.scene.IsImporting() and is_enabled():
                defer(lambda: label_volume(node))

        self._observers.observe_node_event(self.scene, self.scene.NodeAddedEvent, on_node_added)

    def add_phantom(self) -> Node:
        """Add the generated sample scan to the scene, and return its volume node."""
        return add_volume_node(self.scene, make_phantom().volume, "SpinePhantom")

    # Labeling and segmentation

    @property
    def can_start_labeling(self) -> bool:
        return self.selection.volume is not None and not self.tasks.is_busy

    def start_labeling(self, prompts: UserPrompts, *, axial_only: bool = False) -> None:
        """Label the selected volume. With `axial_only`, or for a single CT slice, run axial detection instead."""
        volume, detector = self.selection.volume, self.parameters.detector
        scan = NodeVolume.from_node(volume).volume
        if detector == "network":
            prompts.ensure_onnxruntime()
        if axial_only or (len(scan.standardize_axes().voxels) == 1 and scan.is_hounsfield):
            self.operations.submit_axial_detection(volume, "network" if detector == "network" else "evd")
            return
        previous = self.model.find_result(volume)
        replaced_spine = None
        if previous and previous.volume is volume and previous.local_spine.corrected:
            replaced_spine = previous.local_spine
            question = _("You have corrected these labels. Replace them with a new result? Your notes are kept.")
            if not prompts.confirm(question):
                return
        self.operations.submit_labeling(volume, detector, self.parameters.model_directory, replaced_spine)

    def start_segmentation(self, result: ResultNode, prompts: UserPrompts) -> str:
        prompts.ensure_onnxruntime()
        return self.operations.submit_segmentation(result)

    def renumber_segmentation(self, result: ResultNode, segmentation_node: Node) -> str:
        from SpineLabelerLib.mrml.segmentation import renumbering  # Deferred, because it imports SciPy.

        return " ".join(renumbering.renumber_segmentation(self.model, result, segmentation_node))

    def link_selected_volume(self, prompts: UserPrompts) -> None:
        """Apply `selection.find_result_to_link()` to the selected volume, if the user confirms that it matches."""
        if result := self.selection.find_result_to_link():
            question = _(
                'The labels were made on "{name}". Does this volume show the same patient, in the same position? '
                "If not, the labels will be wrong."
            )
            if prompts.confirm(question.format(name=result.volume.GetName())):
                result.link(self.selection.volume)

    def start_placing_point(self, result: ResultNode) -> None:
        start_place_mode(result.node)

    def export_result(self, result: ResultNode, prompts: UserPrompts) -> str:
        return export_result(self.model, result, prompts)

    # Navigation

    def get_adjacent_level(self, result: ResultNode, vertebra_index: int, offset: int) -> Level:
        """Return the level `offset` positions inferior to a vertebra, counting discs, and clamped to the spine."""
        levels = list_levels(result.spine)
        index = levels.index(result.spine.vertebrae[vertebra_index]) + offset
        return levels[max(0, min(index, len(levels) - 1))]

    def get_disc_below(self, result: ResultNode, vertebra_index: int) -> Disc:
        """Return the next disc inferior to a vertebra, or the last disc if there is none."""
        levels = list_levels(result.spine)
        inferior_levels = levels[levels.index(result.spine.vertebrae[vertebra_index]) :]
        return next((level for level in inferior_levels if isinstance(level, Disc)), result.spine.discs[-1])

    def toggle_straightened_spine(self, result: ResultNode) -> None:
        self.navigator.toggle_reformat(result, STRAIGHTENED_SPINE)

    def toggle_rib_projection(self, result: ResultNode) -> None:
        self.navigator.toggle_reformat(result, RIB_PROJECTION)

    def list_reformat_ids(self) -> list[str]:
        """Return the IDs of the volume nodes that are reformats, and must not be offered for labeling."""
        return [node.GetID() for result in self.model.results for node in get_reformat_nodes(result)]

    # Measurements

    def get_selected_measurement(self) -> Measurement | None:
        selection = self._measurement_overlay.selection
        return selection.find_measurement(selection.result.spine) if selection else None

    def select_measurement(self, result: ResultNode, measurement: Measurement) -> Level:
        """Draw `measurement` in the views, and return its level."""
        self._measurement_overlay.select(MeasurementSelection.from_measurement(result, measurement))
        return get_measurement_level(result.spine, measurement)

    def deselect_measurement(self) -> None:
        if self._measurement_overlay.selection:
            self._measurement_overlay.select(None)

    def show_measurement_table(self, result: ResultNode) -> None:
        show_table(ensure_table_node(result))

    # Display options. Each result has its own, and the parameter node holds the defaults for new results.

    @property
    def show_discs(self) -> bool:
        if node := self._find_displayed_markups_node():
            return bool(node.GetAttribute(SHOW_DISCS_ATTRIBUTE) == "true")
        return self.parameters.show_discs

    @show_discs.setter
    def show_discs(self, is_enabled: bool) -> None:
        if node := self._find_displayed_markups_node():
            self._set_show_discs(node, is_enabled)
        self.parameters.show_discs = is_enabled

    @property
    def text_scale(self) -> float | None:
        """None denotes automatic scaling."""
        node = self._find_displayed_markups_node()
        return get_user_text_scale(node) if node else self.parameters.text_scale

    @text_scale.setter
    def text_scale(self, scale: float | None) -> None:
        if node := self._find_displayed_markups_node():
            set_user_text_scale(node, scale)
        self.parameters.text_scale = scale

    def _find_displayed_markups_node(self) -> Node:
        result = self.selection.result
        return result.node if result and result.node.GetDisplayNode() else None

    def _set_show_discs(self, markups_node: Node, is_enabled: bool) -> None:
        markups_node.SetAttribute(SHOW_DISCS_ATTRIBUTE, str(is_enabled).lower())
        self.model.redraw()

    def _on_model_changed(self) -> None:
        """Apply the default display options to new results, and deselect the measurement of an unselected result."""
        if self.scene.IsBatchProcessing():
            return
        for node in (result.node for result in self.model.results):
            if node.GetDisplayNode() and node.GetAttribute(SHOW_DISCS_ATTRIBUTE) is None:
                self._set_show_discs(node, self.parameters.show_discs)
                set_user_text_scale(node, get_user_text_scale(node) or self.parameters.text_scale)
        measurement_selection = self._measurement_overlay.selection
        if measurement_selection and measurement_selection.result is not self.selection.result:
            self.deselect_measurement()

    def _on_points_placed(self, result: ResultNode, local_points: list[Point]) -> None:
        if result.binding.is_valid and self.is_onnxruntime_installed():
            self.operations.submit_shape_fitting(result, local_points)

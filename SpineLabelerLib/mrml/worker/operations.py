"""The asynchronous operations: labeling, axial detection and segmentation, and their effects on the scene."""

from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.mrml.display.axial_markups import extract_axial_slice, replace_axial_markups
from SpineLabelerLib.mrml.display.layers import get_slice_plane, get_visible_slice_views
from SpineLabelerLib.mrml.display.layouts import fit_cameras_to_spine, show_surfaces
from SpineLabelerLib.mrml.display.view_navigation import ViewNavigator
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.other_series import build_labeling_source
from SpineLabelerLib.mrml.results.registry import count_vertebrae_inside
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.segmentation.request import UNSEGMENTED_LEVELS, SegmentationRequest
from SpineLabelerLib.mrml.selection import VolumeSelection
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.coregistration import is_linked
from SpineLabelerLib.mrml.volumes.snapshot import VolumeSnapshot
from SpineLabelerLib.mrml.worker.server import JsonObject
from SpineLabelerLib.mrml.worker.task_queue import TaskQueue, WorkerTask
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status


class WorkerOperations:
    """Submits tasks, and applies their responses. The views change only if the task's study is still selected."""

    def __init__(
        self, model: SceneModel, tasks: TaskQueue, selection: VolumeSelection, navigator: ViewNavigator
    ) -> None:
        self._model, self._tasks, self._selection, self._navigator = model, tasks, selection, navigator

    def submit_labeling(
        self, volume: Node, detector: str, model_directory: str = "", replaced_spine: Spine | None = None
    ) -> None:
        """Label `volume`. `replaced_spine` is the corrected local result that the user has agreed to replace."""
        snapshot = VolumeSnapshot(volume, build_labeling_source(volume))

        def on_response(response: JsonObject) -> str:
            spine = replace(_parse_spine(response, snapshot), model=Path(model_directory) if model_directory else None)
            if spine.status == Status.NO_SPINE:
                return " ".join([_("No spine was found in this volume."), *spine.reasons])
            previous = self._model.find_result(volume)
            can_replace = previous is not None and previous.local_spine is replaced_spine
            result = self._model.store_result(volume, spine, replace=can_replace)
            if self._selection.is_selected_study(volume):
                self._navigator.show_result(result)
            if self._model.find_result(volume) is not result:
                return _("This series alone gives uncertain levels, so it keeps those of another series of its study.")
            return ""

        options = {"detector": detector, "model": model_directory or None}
        self._tasks.submit(WorkerTask(snapshot, "label", options, on_response, _("Labelling...")))

    def submit_automatic_labeling(self, volume: Node) -> None:
        """Label a newly loaded `volume` without messages or view changes, if that can improve on its study's result."""
        snapshot = VolumeSnapshot(volume, build_labeling_source(volume))

        def on_response(response: JsonObject) -> str:
            spine = _parse_spine(response, snapshot)
            if spine.status != Status.NO_SPINE and self._can_improve_result(volume, spine.status == Status.CONFIDENT):
                self._model.store_result(volume, spine)
            return ""

        if self._can_improve_result(volume, is_confident=True):
            self._tasks.submit(WorkerTask(snapshot, "label", {}, on_response, _("Labelling..."), is_silent=True))

    def submit_axial_detection(self, volume: Node, method: str) -> None:
        """Detect the vertebra in the slice of `volume` at the position of the most nearly axial view."""
        planes = [get_slice_plane(view) for view, _composite in get_visible_slice_views(self._model.scene)]
        origin = max(planes, key=lambda plane: abs(plane[1][2]))[0] if planes else None
        snapshot = VolumeSnapshot(volume, extract_axial_slice(volume, origin))

        def on_response(response: JsonObject) -> str:
            finding = AxialFinding(**response["finding"]) if response["finding"] else None
            return _describe_axial_finding(replace_axial_markups(volume, snapshot.get_current_source(), finding))

        self._tasks.submit(WorkerTask(snapshot, "detect_axial", {"method": method}, on_response, _("Labelling...")))

    def submit_segmentation(self, result: ResultNode) -> str:
        """Create the missing segments of `result` and display them in 3-D. Return a message if none was missing."""
        from SpineLabelerLib.vertebrae.label_map import is_ct_volume  # Deferred, to shorten Slicer's startup.

        structure = "vertebrae" if is_ct_volume(NodeVolume.from_node(result.volume).volume) else "bodies"
        request = SegmentationRequest(self._model, result, structure=structure, with_canal=structure == "bodies")
        if request.is_empty:
            return self._show_segmentation(result)
        task = WorkerTask(
            request.snapshot,
            "segment",
            request.options,
            lambda response: self._show_segmentation(result),
            _("Segmenting the vertebrae..."),
            iter_response_steps=request.iter_response_steps,
        )
        self._tasks.submit(task)
        return ""

    def submit_shape_fitting(self, result: ResultNode, placed_points: list[Point]) -> None:
        """Fit shapes at the local `placed_points` of `result`, without progress or messages."""
        request = SegmentationRequest(self._model, result, placed_points)
        if not request.is_empty:
            task = WorkerTask(
                request.snapshot,
                "segment",
                request.options,
                lambda response: "",
                is_silent=True,
                iter_response_steps=request.iter_response_steps,
            )
            self._tasks.submit(task)

    def _can_improve_result(self, volume: Node, is_confident: bool) -> bool:
        """Return whether a new result for `volume` would improve on the one that applies to it now.

        It would if the study has no vertebrae labeled inside `volume`. If `is_confident`, it also would if another
        series' result is uncertain and uncorrected.
        """
        result = self._model.find_result(volume)
        if result is None:
            return True
        if result.volume is volume or is_linked(result.node, result.volume, volume):
            return False
        if count_vertebrae_inside(result, volume) == 0:
            return True
        return is_confident and result.local_spine.status == Status.UNCERTAIN and not result.local_spine.corrected

    def _show_segmentation(self, result: ResultNode) -> str:
        """Display the segmentation of `result` in 3-D, and return a message that lists the bodies without a segment."""
        segmentation, spine = self._model.derived_nodes.find_segmentation(result.volume), result.spine
        if segmentation is None or not spine.vertebrae:
            return _("No vertebra could be segmented.")
        if self._selection.is_selected_study(result.volume):
            show_surfaces(segmentation.node)
            self._navigator.show_result(result)
            self._model.redraw()
            fit_cameras_to_spine(self._model.scene, spine)
        segments = segmentation.match_segments(result)
        missing_labels = [
            spine.label(vertebra)
            for index, vertebra in enumerate(spine.vertebrae)
            if index not in segments and vertebra.name != UNSEGMENTED_LEVELS[segmentation.structure.name]
        ]
        return _("Not segmented: {names}.").format(names=", ".join(missing_labels)) if missing_labels else ""


def _parse_spine(response: JsonObject, snapshot: VolumeSnapshot) -> Spine:
    """Return the result in `response`, in the current local coordinates of the volume node."""
    return corrections.transform_spine(from_json(response["spine"]), snapshot.get_current_source().map_to_local)


def _describe_axial_finding(finding: AxialFinding | None) -> str:
    if finding is None:
        return _("No vertebra was found on this slice.")
    regions = {"cervical": _("cervical"), "thoracic": _("thoracic"), "lumbar": _("lumbar"), "sacral": _("sacral")}
    return _(
        "Found a vertebra. Region: {region}. It has no level, because adjacent vertebrae look alike on one "
        "axial slice. Label a volume or a sagittal scan for that."
    ).format(region=regions.get(finding.region or "", _("uncertain")))

"""Request the shapes and masks of a result's vertebrae, and apply the response to the scene."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from SpineLabelerLib.geometry.arrays import Point, transform_points
from SpineLabelerLib.mrml.results.control_points import is_same_position
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.segmentation.segments import create_canal_segment, create_segment
from SpineLabelerLib.mrml.volumes.snapshot import VolumeSnapshot
from SpineLabelerLib.mrml.worker.server import JsonObject, decode_mask, handle_segment
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import from_json, to_json
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.writers.structures import get_structure

UNSEGMENTED_LEVELS = {"bodies": "C1", "vertebrae": "S1"}
"""By structure name. C1 has no body, and the whole-vertebra network does not segment the sacrum."""


class SegmentationRequest:
    """The user can correct the result while the worker runs, so the response is matched to vertebrae by position.

    Args:
        model: The scene's state.
        result: The result whose bodies to segment.
        placed_points: The local positions of newly placed control points. Only their vertebrae are then processed:
            they get shapes, and segments if the volume has a segmentation. If None, every vertebra gets a segment.
        structure: "bodies" or "vertebrae". It applies only if the volume has no segmentation yet.
        with_canal: Whether a new segmentation also gets the thecal sac, if the scan supports that.
    """

    def __init__(
        self,
        model: SceneModel,
        result: ResultNode,
        placed_points: Sequence[Point] | None = None,
        structure: str = "bodies",
        with_canal: bool = False,
    ) -> None:
        self._model, self._result = model, result
        self.snapshot = VolumeSnapshot(result.volume)
        spine, segmentation = result.local_spine, model.derived_nodes.find_segmentation(result.volume)
        self._structure = segmentation.structure if segmentation else get_structure(structure)
        self._with_canal = with_canal and segmentation is None
        vertebrae = {
            index: vertebra
            for index, vertebra in enumerate(spine.vertebrae)
            if placed_points is None or any(is_same_position(vertebra.ras, point) for point in placed_points)
        }
        indices = [index for index, item in vertebrae.items() if item.name != UNSEGMENTED_LEVELS[self._structure.name]]
        if placed_points is None:
            self._shape_indices, self._segment_indices = [], indices
        else:
            bodies = {index: item for index, item in vertebrae.items() if item.name != UNSEGMENTED_LEVELS["bodies"]}
            self._shape_indices = [index for index, body in bodies.items() if body.shape is None]
            self._segment_indices = []
        if segmentation:
            self._segment_indices = sorted(set(indices) - segmentation.match_segments(result).keys())
        self._spine = corrections.transform_spine(
            spine, partial(transform_points, np.linalg.inv(self.snapshot.source.to_local))
        )

    @property
    def is_empty(self) -> bool:
        return not (self._shape_indices or self._segment_indices)

    @property
    def options(self) -> JsonObject:
        """The keyword arguments of `handle_segment`."""
        directory = self._result.model_directory and str(self._result.model_directory)
        return {
            "spine_json": to_json(self._spine),
            "model_directory": directory,
            "indices": self._segment_indices,
            "structure": self._structure.name,
            "with_canal": self._with_canal,
        }

    def run_blocking(self) -> None:
        """Process the request in this process."""
        if not self.is_empty:
            for _ in self.iter_response_steps(handle_segment(self.snapshot.source.volume, **self.options)):
                pass

    def iter_response_steps(self, response: JsonObject) -> Iterator[None]:
        """Apply `response`, yielding after each surface to keep the GUI responsive. Only the last step edits nodes."""
        masks = {entry["index"]: decode_mask(entry["mask"]) for entry in response["masks"]}
        while True:
            to_local, segments = self.snapshot.get_current_source().to_local, []
            for index, mask in masks.items():
                center = transform_points(to_local, self._spine.vertebrae[index].ras)
                segments.append(create_segment(replace(mask, ijk_to_ras=to_local @ mask.ijk_to_ras), center))
                yield
            if np.array_equal(to_local, self.snapshot.get_current_source().to_local):  # Repeat if the volume moved.
                break
        if self._result.is_deleted:
            raise InputError("The labels were deleted.")
        fitted = corrections.transform_spine(from_json(response["spine"]), partial(transform_points, to_local))
        fitted = self._model.sources.apply_header(fitted, self._result.volume)
        self._result.add_shapes([fitted.vertebrae[index] for index in self._shape_indices])
        if segments:
            self._model.derived_nodes.add_segments(self._result, segments, self._structure)
            if response["canal"] and (segmentation := self._model.derived_nodes.find_segmentation(self._result.volume)):
                mask = decode_mask(response["canal"])
                canal = create_canal_segment(replace(mask, ijk_to_ras=to_local @ mask.ijk_to_ras))
                segmentation.node.GetSegmentation().AddSegment(canal)
        self._model.notify_changed()

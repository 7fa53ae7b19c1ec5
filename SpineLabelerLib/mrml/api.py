"""The console API. Each function blocks until it has finished."""

import os

import numpy as np

from SpineLabelerLib.axial.finding import AxialFinding
from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.labeling.pins import parse_pins
from SpineLabelerLib.mrml.display.axial_markups import extract_axial_slice, replace_axial_markups
from SpineLabelerLib.mrml.logic import SceneLogic
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.other_series import build_labeling_source
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.results.tables import ensure_table_node
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.segmentation.request import UNSEGMENTED_LEVELS, SegmentationRequest
from SpineLabelerLib.pipeline import detect_axial, label_spine
from SpineLabelerLib.result import corrections
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.vertebra import Pins
from SpineLabelerLib.system.errors import InputError


def label_node(
    volume_node: Node,
    *,
    detector: str | None = None,
    pins: Pins | None = None,
    variant: Variant | None = None,
    model: str | os.PathLike[str] | None = None,
    replace: bool = False,
) -> Node:
    """Label `volume_node`, and return a markups node with one point for each vertebra, or none without a spine.

    `detector`, `pins`, `variant` and `model` are as for `label_spine`, with `pins` in world coordinates. A previous
    result with corrections is kept in its own node, unless `replace` is True.
    """
    source = build_labeling_source(volume_node)
    pins = {
        level: source.map_from_world(volume_node, np.array([ras]))[0] for level, ras in parse_pins(pins or {}).items()
    }
    spine = label_spine(source.volume, detector=detector, pins=pins, variant=variant, model=model)
    local_spine = corrections.transform_spine(spine, source.map_to_local)
    return _get_scene_model(volume_node).store_result(volume_node, local_spine, replace).node


def labels_of(node: Node) -> ResultNode | None:
    """Return the result stored in a markups `node`, or the one that applies to a volume `node`, or None."""
    return _get_scene_model(node).find_result(node)


def table_node(node: Node) -> Node:
    """Return the table node of the measurements of a labeled volume or markups `node`. It follows corrections."""
    return ensure_table_node(_require_result(node))


def segment_node(node: Node, structure: str = "bodies") -> Node:
    """Return the segmentation node of a labeled volume or markups `node`, with a segment for each vertebra.

    `structure` is "bodies" or, on CT, "vertebrae". If the volume has a segmentation, that keeps its structure, and only
    its missing segments are added. Returns None if no vertebra has a valid mask.
    """
    if structure not in UNSEGMENTED_LEVELS:
        raise InputError(f"Unknown structure {structure!r}; expected one of {', '.join(UNSEGMENTED_LEVELS)}.")
    result, scene_model = _require_result(node), _get_scene_model(node)
    SegmentationRequest(scene_model, result, structure=structure).run_blocking()
    segmentation = scene_model.derived_nodes.find_segmentation(result.volume)
    return segmentation and segmentation.node


def detect_axial_node(volume_node: Node, ras: Array | None = None, method: str = "network") -> AxialFinding | None:
    """Mark the vertebra with a box and a point, on the axial slice through the world point `ras`, or the middle one."""
    source = extract_axial_slice(volume_node, ras)
    SceneLogic.get_instance(volume_node.GetScene())  # Its observers hide the markups in other volumes' views.
    return replace_axial_markups(volume_node, source, detect_axial(source.volume, method=method))


def _get_scene_model(node: Node) -> SceneModel:
    return SceneLogic.get_instance(node.GetScene()).model


def _require_result(node: Node) -> ResultNode:
    result = labels_of(node)
    if result is None or result.is_stale:
        raise InputError("The volume has no labels. Call label_node first.")
    return result

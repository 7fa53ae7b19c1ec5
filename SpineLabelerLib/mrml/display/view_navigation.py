"""Position the slice views on a volume, a vertebra, a disc, a measurement or a curved reformat."""

import json

import numpy as np
import slicer
from numpy.typing import ArrayLike

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.mrml.display.label_display import is_transverse
from SpineLabelerLib.mrml.display.layers import SliceView, get_layer_volumes, get_slice_plane, get_visible_slice_views
from SpineLabelerLib.mrml.display.layouts import fit_cameras_to_spine
from SpineLabelerLib.mrml.display.measurement_overlay import (
    MIN_VIEWING_COSINE,
    compute_center,
    compute_polylines,
    get_viewing_axis,
)
from SpineLabelerLib.mrml.display.reformats import (
    REFORMAT_TYPES,
    ReformatType,
    remove_reformat_node,
    update_reformat_node,
)
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.registry import ResultRegistry
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Disc, Vertebra

MAX_REVIEW_HEIGHT_MM = 400.0
"""A view with a larger field of view zooms in to this height, at which the labels are legible."""
SPINE_PADDING_MM = 100.0
"""Added to the spine's length when a view is fitted to it."""
MIN_MEASUREMENT_FIELD_MM = 120.0
"""The field of view for one measurement: about three levels, at which a handle is easy to drag."""
MARGIN_FACTOR = 1.08
"""The ratio of a field of view to the size of its content."""
PREVIOUS_VOLUME_ROLE = "SpineLabeler.Replaced"
PREVIOUS_VIEW_ATTRIBUTE = "SpineLabeler.ReplacedView"
"""Both are on a reformat's node, and record the background volume and the view geometry to restore."""

Level = Vertebra | Disc


def list_levels(spine: Spine) -> list[Level]:
    """Return the vertebrae and discs of `spine`, interleaved from superior to inferior."""
    levels: list[Level] = []
    for vertebra in spine.vertebrae:
        levels += [vertebra, *(disc for disc in spine.discs if disc.name.startswith(f"{vertebra.name}-"))]
    return levels


def get_measurement_level(spine: Spine, measurement: Measurement) -> Level:
    """Return the level of `measurement`. For a spinal curve, that is the level midway between its end vertebrae."""
    levels = list_levels(spine)
    names = [level.name for level in levels]
    end_names = measurement.vertebrae[0], measurement.vertebrae[-1]
    first, last = (names.index(measurement.level or name) for name in end_names)
    return levels[(first + last) // 2]


class ViewNavigator:
    """Changes the background volume and the geometry of the slice views in the current layout."""

    def __init__(self, scene: Node, results: ResultRegistry) -> None:
        self._scene, self._results = scene, results

    def show_volume(self, volume: Node) -> None:
        """Display `volume` in all slice views, centered on its result if it has one."""
        views = get_visible_slice_views(self._scene)
        if result := self._results.find_result_for_volume(volume):
            _show_spine(views, volume, result.spine)
            return
        volume.GetRASBounds(bounds := [0.0] * 6)
        for view, composite in views:
            _set_only_layer(composite, volume)
            view.JumpSliceByCentering(*np.reshape(bounds, (3, 2)).mean(1))

    def show_result(self, result: ResultNode, in_all_views: bool = False) -> None:
        """Display the volume of `result` in the empty views, or in all views if none displays its study."""
        views = get_visible_slice_views(self._scene)
        occupied_views = [entry for entry in self._get_study_views(result) if get_layer_volumes(entry.composite)]
        if occupied_views and not in_all_views:
            views = [entry for entry in views if not get_layer_volumes(entry.composite)]
        _show_spine(views, result.volume, result.spine)
        if result.spine.vertebrae:
            fit_cameras_to_spine(self._scene, result.spine, keep_if_aimed=True)

    def center_on_level(self, result: ResultNode, level: Level) -> None:
        """Center the views of the study of `result` on `level`, and align the transverse ones with its plane."""
        spine, center = result.spine, np.array(level.ras)
        for view, composite in self._get_study_views(result):
            if _find_displayed_reformat(composite, result):
                _center_in_plane(view, center)
            elif is_transverse(spine, get_slice_plane(view)[1]):
                _align_with_plane(view, _compute_level_normal(spine, level), center)
            else:
                if view.GetFieldOfView()[1] > MARGIN_FACTOR * MAX_REVIEW_HEIGHT_MM:
                    _zoom_to_fit(view, 0, MAX_REVIEW_HEIGHT_MM)
                view.JumpSliceByCentering(*center)

    def zoom_to_measurement(self, result: ResultNode, measurement: Measurement) -> None:
        """Fit the views that face `measurement` to it, and move them into its plane."""
        center, viewing_axis = compute_center(measurement), result.spine.orientation[get_viewing_axis(measurement)]
        for view, composite in self._get_study_views(result):
            axes = _get_view_axes(view)
            if abs(axes[2] @ viewing_axis) > MIN_VIEWING_COSINE:
                view_xy = (np.vstack(compute_polylines(measurement)) - center) @ axes[:2].T  # (n, 2), in mm
                padded_size = np.ptp(view_xy, axis=0) + MIN_MEASUREMENT_FIELD_MM / 2
                _zoom_to_fit(view, *np.maximum(padded_size, MIN_MEASUREMENT_FIELD_MM))
                target = center + (view_xy.min(0) + view_xy.max(0)) / 2 @ axes[:2]
                if _find_displayed_reformat(composite, result):
                    _center_in_plane(view, target)
                else:
                    view.JumpSliceByCentering(*target)

    def toggle_reformat(self, result: ResultNode, reformat_type: ReformatType) -> None:
        """Display a reformat in the view that faces it. If it is already displayed, restore that view instead."""
        views = get_visible_slice_views(self._scene)
        displaying = [entry for entry in views if _find_displayed_reformat(entry.composite, result) is reformat_type]
        for view, composite in displaying:
            _restore_view(result, reformat_type, view, composite)
        if displaying:
            remove_reformat_node(result, reformat_type)
        if displaying or not views:
            return
        direction = result.spine.orientation[reformat_type.viewing_axis]
        candidates = self._get_study_views(result) or views
        view, composite = max(candidates, key=lambda entry: abs(get_slice_plane(entry.view)[1] @ direction))
        if other_type := _find_displayed_reformat(composite, result):
            _restore_view(result, other_type, view, composite)
            remove_reformat_node(result, other_type)
        node = update_reformat_node(result, reformat_type)
        slice_to_ras = slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())
        node.SetNodeReferenceID(PREVIOUS_VOLUME_ROLE, composite.GetBackgroundVolumeID())
        node.SetAttribute(PREVIOUS_VIEW_ATTRIBUTE, json.dumps([slice_to_ras[:3].T.tolist(), view.GetFieldOfView()]))
        composite.SetBackgroundVolumeID(node.GetID())

        reformat = NodeVolume.from_node(node).volume
        i_axis, j_axis, _ = reformat.directions
        center = reformat.to_ras(np.subtract(reformat.voxels.shape[::-1], 1) / 2)
        _set_slice_to_ras(view, i_axis, -j_axis, np.cross(j_axis, i_axis), center)
        _zoom_to_fit(view, *MARGIN_FACTOR * reformat.extent[:2])

    def _get_study_views(self, result: ResultNode) -> list[SliceView]:
        """Return the views that display `result`, or another result of its study."""
        return [
            entry
            for entry in get_visible_slice_views(self._scene)
            if (displayed := self._results.find_result_for_view(entry.composite))
            and (displayed is result or self._results.are_coregistered(displayed.volume, result.volume))
        ]


def _show_spine(views: list[SliceView], volume: Node, spine: Spine) -> None:
    """Display `volume` in `views`, centered on `spine`. Longitudinal views are fitted to its length."""
    for view, composite in views:
        _set_only_layer(composite, volume)
        if spine.vertebrae:
            centerline = spine.build_centerline()
            view.JumpSliceByCentering(*centerline[len(centerline) // 2])
            if not is_transverse(spine, get_slice_plane(view)[1]):
                _zoom_to_fit(view, 0, np.ptp(centerline @ spine.orientation[SUPERIOR]) + SPINE_PADDING_MM)


def _set_only_layer(composite: Node, volume: Node) -> None:
    """Make `volume` the background, and clear the other layers, which may hold another patient's data."""
    with slicer.util.NodeModify(composite):
        composite.SetBackgroundVolumeID(volume.GetID())
        for layer in range(composite.Layer_Last + composite.GetNumberOfAdditionalLayers()):
            if layer != composite.LayerBackground:
                composite.SetNthLayerVolumeID(layer, None)


def _compute_level_normal(spine: Spine, level: Level) -> Array:
    """Return the superior unit normal of the plane of `level`. A vertebra's is the mean of its adjacent discs'."""
    if isinstance(level, Disc):
        return np.array(level.normal)
    normals = [disc.normal for disc in spine.discs if level.name in disc.name.split("-")]
    return normalize_vectors(np.sum(normals or [spine.orientation[SUPERIOR]], axis=0))


def _find_displayed_reformat(composite: Node, result: ResultNode) -> ReformatType | None:
    background_id = composite.GetBackgroundVolumeID()
    for reformat_type in REFORMAT_TYPES:
        if background_id and result.node.GetNodeReferenceID(reformat_type.role) == background_id:
            return reformat_type
    return None


def _restore_view(result: ResultNode, reformat_type: ReformatType, view: Node, composite: Node) -> None:
    """Restore the background volume and the geometry that `view` had before it displayed the reformat."""
    node = result.node.GetNodeReference(reformat_type.role)
    composite.SetBackgroundVolumeID(node.GetNodeReferenceID(PREVIOUS_VOLUME_ROLE) or result.volume.GetID())
    if stored := node.GetAttribute(PREVIOUS_VIEW_ATTRIBUTE):
        matrix_columns, field_of_view = json.loads(stored)
        _set_slice_to_ras(view, *matrix_columns)
        _zoom_to_fit(view, 0, field_of_view[1])


def _get_view_axes(view: Node) -> Array:
    """Return the x axis, the y axis and the normal of `view` as the rows of a (3, 3) array."""
    return slicer.util.arrayFromVTKMatrix(view.GetSliceToRAS())[:3, :3].T


def _center_in_plane(view: Node, ras: Array) -> None:
    """Center `view` on `ras` without changing its offset, as a single-slice reformat requires."""
    origin, normal = get_slice_plane(view)
    view.JumpSliceByCentering(*(ras - normal * ((ras - origin) @ normal)))


def _zoom_to_fit(view: Node, width_mm: float, height_mm: float) -> None:
    """Set the smallest field of view that contains `width_mm` by `height_mm`."""
    column_count, row_count, _ = view.GetDimensions()
    field_height = max(height_mm, width_mm * row_count / column_count)
    view.SetFieldOfView(field_height * column_count / row_count, field_height, view.GetFieldOfView()[2])


def _align_with_plane(view: Node, plane_normal: Array, center: Array) -> None:
    """Rotate `view` into a plane by the smallest rotation, which preserves the user's left-right convention."""
    x_axis, y_axis, normal = _get_view_axes(view)
    normal = plane_normal * np.sign(normal @ plane_normal)
    x_axis = normalize_vectors(x_axis - normal * (x_axis @ normal))
    new_y_axis = np.cross(normal, x_axis)
    _set_slice_to_ras(view, x_axis, new_y_axis * np.sign(new_y_axis @ y_axis), normal, center)


def _set_slice_to_ras(view: Node, x_axis: ArrayLike, y_axis: ArrayLike, normal: ArrayLike, center: ArrayLike) -> None:
    matrix = np.vstack([np.column_stack([x_axis, y_axis, normal, center]), [0, 0, 0, 1]])
    view.GetSliceToRAS().DeepCopy(matrix.ravel())
    view.SetXYZOrigin(0, 0, 0)
    view.UpdateMatrices()

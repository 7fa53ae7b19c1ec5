"""Decide which views display each result, and redraw them."""

from SpineLabelerLib.mrml.display.axial_markups import update_axial_markups
from SpineLabelerLib.mrml.display.label_display import draw_labels, draw_labels_beside_surfaces
from SpineLabelerLib.mrml.display.layers import get_3d_view_volumes, get_slice_views
from SpineLabelerLib.mrml.display.measurement_overlay import MeasurementOverlay
from SpineLabelerLib.mrml.display.overlays import OverlayPool
from SpineLabelerLib.mrml.nodes import VIEW_3D_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.results.derived_nodes import DerivedNodes
from SpineLabelerLib.mrml.results.registry import ResultRegistry


class SceneDisplay:
    def __init__(self, scene: Node, results: ResultRegistry, derived_nodes: DerivedNodes) -> None:
        self._scene, self._results, self._derived_nodes = scene, results, derived_nodes
        self.overlays = OverlayPool(scene)
        self.measurement_overlay = MeasurementOverlay(self.overlays, self.redraw)
        self.is_redrawing = False

    def redraw(self) -> None:
        """Update the display of all results, segmentations and axial markups. Reentrant calls are ignored."""
        if self.is_redrawing or self._scene.IsBatchProcessing():
            return
        self.is_redrawing = True
        try:
            update_axial_markups(self._scene)
            self._derived_nodes.update_visibility()
            if self._results:
                self._draw_results()
        finally:
            self.is_redrawing = False

    def _draw_results(self) -> None:
        active_results = self._results.get_active_results()
        results_by_view = {
            view: self._results.find_result_for_view(composite, active_results)
            for view, composite in get_slice_views(self._scene)
        }
        views_3d = get_nodes_by_class(self._scene, VIEW_3D_CLASS)
        has_views = bool(results_by_view or views_3d)
        for result in self._results:
            slice_views = [view for view, displayed in results_by_view.items() if displayed is result]
            is_active = result in active_results
            is_visible_3d = slice_views or (is_active and not results_by_view)
            view_3d_ids = [
                view.GetID()
                for view in views_3d
                if is_visible_3d and self._results.are_all_coregistered(result.volume, get_3d_view_volumes(view))
            ]
            surface_view_ids = list(filter(self._derived_nodes.has_visible_surfaces, view_3d_ids))
            point_view_ids = [view_id for view_id in view_3d_ids if view_id not in surface_view_ids]
            draw_labels(result, slice_views, None if is_active and not has_views else point_view_ids, self.overlays)
            draw_labels_beside_surfaces(result, surface_view_ids, self.overlays)
            self.measurement_overlay.draw(result, slice_views)
        self.overlays.clear_unused()

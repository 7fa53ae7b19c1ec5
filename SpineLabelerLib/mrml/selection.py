"""The volume that the panel describes. It is kept consistent with the views, so that both show the same patient."""

from SpineLabelerLib.mrml.display.layers import get_displayed_volumes
from SpineLabelerLib.mrml.display.reformats import get_reformat_nodes
from SpineLabelerLib.mrml.display.view_navigation import ViewNavigator
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node
from SpineLabelerLib.mrml.parameter_node import SpineLabelerParameterNode
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.user_interface import tr as _


class VolumeSelection:
    """The selected volume and its result.

    - Selecting a volume whose study is not displayed changes the views.
    - Removing the selected study from all views, as loading another scan does, selects the displayed volume.
    - While the views display only other volumes, `result` is None.
    - While they display other volumes as well, `describe_view_mismatch` names those.
    """

    def __init__(self, model: SceneModel, parameters: SpineLabelerParameterNode, navigator: ViewNavigator) -> None:
        self._model, self._results, self._parameters, self._navigator = model, model.results, parameters, navigator
        self._displayed_volume_ids: list[str] = []
        self._last_result: ResultNode | None = None
        model.on_view_modified = self._schedule_synchronization
        model.listeners.append(self._schedule_synchronization)

    @property
    def volume(self) -> Node:
        return self._parameters.input_volume

    @property
    def result(self) -> ResultNode | None:
        result = self._model.find_result(self.volume)
        return result if result and not self._is_replaced_in_views(self.volume) else None

    def select_volume(self, volume: Node) -> None:
        """Select `volume` or None. If nothing was selected, `volume` is only a default, and the views prevail."""
        self._last_result = self._model.find_result(self.volume) or self._last_result
        if volume and self.volume and volume is not self.volume and self._is_replaced_in_views(volume):
            self._navigator.show_volume(volume)
        self._parameters.input_volume = volume

    def is_selected_study(self, volume: Node) -> bool:
        """Return whether `volume` is coregistered with the selected volume, or nothing is selected."""
        return self.volume is None or self._results.are_coregistered(self.volume, volume)

    def find_result_to_link(self) -> ResultNode | None:
        """Return the result to offer for a volume without one: its stale result, the last selected, or the latest."""
        if self.volume is None or self._model.find_result(self.volume):
            return None
        if stale_result := self._find_stale_result():
            return stale_result
        candidates = [result for result in self._results.get_active_results() if result.volume]
        return self._last_result if self._last_result in candidates else next(iter(candidates), None)

    def describe_view_mismatch(self) -> str:
        """Return a warning if the selected volume has a result and a view displays an unrelated volume, or ""."""
        result = self._model.find_result(self.volume)
        if result is None:
            return ""
        names = ", ".join(
            f'"{volume.GetName()}"'
            for volume in get_displayed_volumes(self._model.scene)
            if not self._is_related(self.volume, volume)
        )
        if not names:
            return ""
        if self.result is None:
            message = _('The labels of "{selected}" are hidden, because the views show {others}.')
        else:
            message = _('The labels are for "{selected}". The views also show {others}, which may be another patient.')
        return message.format(selected=self.volume.GetName(), others=names)

    def get_hint(self, has_message: bool) -> str:
        """Return the next step for the user, or "". `has_message` suppresses the generic prompt to press Label."""
        if self.volume is None:
            return _("Load an MR or CT scan of the spine, or try the sample.")
        result = self._model.find_result(self.volume)
        if result is None:
            if self._find_stale_result():
                return _("The volume's voxels have changed, so its labels are hidden. Press Label.")
            return "" if has_message else _("Press Label.")
        active_results = self._results.get_active_results()
        for other in self._results:
            is_superseded = other not in active_results and not other.is_stale and other.revision != result.revision
            if is_superseded and self.is_selected_study(other.volume) and other.local_spine.corrected:
                hint = _('Earlier corrections are kept in "{name}". To go back, make it visible in the Data module.')
                return hint.format(name=other.node.GetName())
        return ""

    def _schedule_synchronization(self) -> None:
        """Defer, because the views pass through inconsistent states while a volume loads or the layout changes."""
        if self.volume is not None:
            self._model.defer(self._synchronize_with_views)

    def _synchronize_with_views(self) -> None:
        if self.volume is None or self._model.scene.IsBatchProcessing():
            return
        displayed_volumes = get_displayed_volumes(self._model.scene)
        if self._is_replaced_in_views(self.volume):
            # A reformat stands for the volume from which it was computed.
            sources = {node: result.volume for result in self._results for node in get_reformat_nodes(result)}
            candidates = (sources.get(volume) or volume for volume in displayed_volumes)
            if (volume := next(filter(_is_selectable, candidates), None)) and volume is not self.volume:
                self._last_result = self._model.find_result(self.volume) or self._last_result
                self._parameters.input_volume = volume
        volume_ids = [volume.GetID() for volume in displayed_volumes]
        if volume_ids != self._displayed_volume_ids:
            self._displayed_volume_ids = volume_ids
            self._model.notify_listeners()

    def _is_replaced_in_views(self, volume: Node) -> bool:
        """Return whether the views display at least one volume, and none that is related to `volume`."""
        displayed_volumes = get_displayed_volumes(self._model.scene)
        return bool(displayed_volumes) and not any(self._is_related(volume, other) for other in displayed_volumes)

    def _is_related(self, volume: Node, other: Node) -> bool:
        """Return whether `other` is coregistered with `volume`, directly or through the volume of its result."""
        if self._results.are_coregistered(volume, other):
            return True
        result = self._model.find_result(volume)
        return result is not None and self._results.are_coregistered(result.volume, other)

    def _find_stale_result(self) -> ResultNode | None:
        return next((result for result in self._results if result.volume is self.volume and result.is_stale), None)


def _is_selectable(volume: Node) -> bool:
    """Return whether the panel's node selector lists `volume`."""
    return volume.GetClassName() == SCALAR_VOLUME_CLASS and not volume.GetHideFromEditors()

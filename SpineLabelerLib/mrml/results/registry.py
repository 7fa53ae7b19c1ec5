"""The results of one scene, and their assignment to volumes and views."""

from collections.abc import Iterable, Iterator

import numpy as np

from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.mrml.display.layers import get_layer_volumes
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.results.reconciliation import find_level_conflicts
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.volumes.coregistration import are_coregistered_by_study, is_linked
from SpineLabelerLib.mrml.volumes.transforms import get_ijk_to_local, get_world_to_local


class ResultRegistry:
    """A volume displays one result, and a study one numbering. Of two conflicting results, the later is active.

    The other remains in the scene, hidden, until the user corrects it or makes it visible, or the conflict ends.
    An `active_results` parameter takes the value of `get_active_results`, to avoid recomputing it.
    """

    def __init__(self) -> None:
        self.by_node: dict[Node, ResultNode] = {}

    def __iter__(self) -> Iterator[ResultNode]:
        """Iterate by descending revision. A clone has the revision of its original, and follows it."""
        return iter(sorted(self.by_node.values(), key=lambda result: -result.revision))

    def __len__(self) -> int:
        return len(self.by_node)

    def get_active_results(self) -> list[ResultNode]:
        """Return the results that are not stale and do not conflict with a later active result."""
        active_results: list[ResultNode] = []
        for result in self:
            if not result.is_stale and not any(self._are_conflicting(result, later) for later in active_results):
                active_results.append(result)
        return active_results

    def find_result_for_volume(self, volume: Node, active_results: list[ResultNode] | None = None) -> ResultNode | None:
        """Return the active result of `volume`, or else the coregistered one with the most vertebrae inside it."""
        active_results = self.get_active_results() if active_results is None else active_results
        if direct_result := next((result for result in active_results if result.volume is volume), None):
            return direct_result
        shared_results = [result for result in active_results if self.are_coregistered(result.volume, volume)]
        if len(shared_results) > 1:
            return max(shared_results, key=lambda result: count_vertebrae_inside(result, volume))
        return next(iter(shared_results), None)

    def find_result_for_view(
        self, composite: Node, active_results: list[ResultNode] | None = None
    ) -> ResultNode | None:
        """Return the result that applies to every layer of a slice view. An empty view gets the only active result."""
        active_results = self.get_active_results() if active_results is None else active_results
        volumes = get_layer_volumes(composite)
        if not volumes:
            return active_results[0] if len(active_results) == 1 else None
        result = self.find_result_for_volume(volumes[0], active_results)
        return result if result and self.are_all_coregistered(result.volume, volumes[1:]) else None

    def are_coregistered(self, first: Node, second: Node) -> bool:
        """Return whether a result for one of two volumes is also valid for the other."""
        if first is None or second is None:
            return False
        if first is second or are_coregistered_by_study(first, second):
            return True
        return any(
            result.volume is labeled and not result.is_stale and is_linked(result.node, labeled, other)
            for result in self.by_node.values()
            for labeled, other in ((first, second), (second, first))
        )

    def are_all_coregistered(self, reference: Node, volumes: Iterable[Node]) -> bool:
        return all(self.are_coregistered(reference, volume) for volume in volumes)

    def resolve_volumes(self, candidates: list[Node]) -> None:
        """Bind each result without a volume to one of `candidates`. A clone prefers the volume of its original."""
        for result in self:
            original_volumes = [other.volume for other in self if other.revision == result.revision]
            result.binding.resolve_volume([*original_volumes, *candidates])

    def _are_conflicting(self, first: ResultNode, second: ResultNode) -> bool:
        if not self.are_coregistered(first.volume, second.volume):
            return False
        return first.volume is second.volume or bool(find_level_conflicts(first.spine, second.spine))


def count_vertebrae_inside(result: ResultNode, volume: Node) -> int:
    """Return the number of vertebra centers of `result` inside the field of view of `volume`."""
    local_centers = get_world_to_local(volume)(np.array([vertebra.ras for vertebra in result.spine.vertebrae]))
    ijk = transform_points(np.linalg.inv(get_ijk_to_local(volume)), local_centers)
    return int(((ijk > -1) & (ijk < volume.GetImageData().GetDimensions())).all(1).sum())

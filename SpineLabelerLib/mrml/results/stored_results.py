"""Open stored results in the scene, singly or as a review queue of a batch, and save their corrections."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.display.reformats import get_reformat_nodes
from SpineLabelerLib.mrml.display.view_navigation import ViewNavigator
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.observers import ObserverGroup
from SpineLabelerLib.mrml.results.files import ResultFile, find_volume_by_fingerprint
from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.results.tables import find_table_node
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.selection import VolumeSelection
from SpineLabelerLib.mrml.user_interface import UserPrompts
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import Spine

if TYPE_CHECKING:
    from SpineLabelerLib.mrml.results.batch import BatchSession


class ResultStorage(Protocol):
    """The origin of an opened result."""

    spine: Spine
    """The result as it was read."""

    def find_scan(self) -> Node | Volume | None:
        """Return the result's scan as a volume node or as a newly read volume, or None if the user cancels."""

    def save(self, spine: Spine) -> str:
        """Overwrite the stored result with `spine`, and return the status message."""


@dataclass(frozen=True)
class OpenedResult:
    result: ResultNode
    storage: ResultStorage
    ijk_to_stored: Array
    """The (4, 4) matrix from the IJK of the result's signature to the stored coordinates, however the volume moves."""
    owns_volume: bool
    """Whether the volume was loaded for this result, and may therefore be removed with it."""

    def save(self) -> str:
        """Save the corrected result with the stored coordinate system and fingerprint. Return the status message."""
        local_spine, signature = self.result.local_spine, self.result.signature
        assert signature
        spine = _transform_spine(local_spine, self.ijk_to_stored @ np.linalg.inv(signature.matrix))
        provenance = replace(spine.provenance, fingerprint=self.storage.spine.provenance.fingerprint)
        return self.storage.save(replace(spine, provenance=provenance))


@dataclass
class ReviewQueue:
    session: BatchSession
    keys: list[str]
    """The scans that were uncertain when the batch was opened."""
    index: int = 0
    opened: OpenedResult | None = None

    @property
    def scan_name(self) -> str:
        return self.session.scan_names[self.keys[self.index]]


class StoredResults:
    """The results of one scene that were opened from files. Each command returns a status message."""

    def __init__(self, model: SceneModel, selection: VolumeSelection, navigator: ViewNavigator) -> None:
        self._model, self._selection, self._navigator = model, selection, navigator
        self._opened: dict[ResultNode, OpenedResult] = {}
        self.review_queue: ReviewQueue | None = None
        model.listeners.append(self._discard_deleted_results)
        ObserverGroup().observe(model.scene, model.scene.StartCloseEvent, self._on_scene_closing)

    def can_save(self, result: ResultNode | None) -> bool:
        return result in self._opened

    def save(self, result: ResultNode) -> str:
        return self._opened[result].save()

    def open_file(self, prompts: UserPrompts) -> str:
        from SpineLabelerLib.mrml.results.batch import BatchSession  # Deferred, because it imports the DICOM reader.

        if path := prompts.choose_input_file(_("Open a result"), [_("Results") + " (*.json)"]):
            session = BatchSession.from_result_path(path, prompts)
            self._open_result(session.open_result(path.stem) if session else ResultFile(path, self._model, prompts))
        return ""

    def start_review(self, prompts: UserPrompts) -> str:
        """Prompt for a batch directory, and open its first uncertain scan."""
        from SpineLabelerLib.mrml.results.batch import BatchSession  # Deferred, because it imports the DICOM reader.

        path = prompts.choose_directory(_("Choose the folder that the batch wrote"))
        if path is None:
            return ""
        session = BatchSession(path, prompts)
        keys = session.list_uncertain_keys()
        if not keys:
            return _("No scan of this cohort is uncertain.")
        self._close_reviewed_scan()
        queue = self.review_queue = ReviewQueue(session, keys)
        queue.opened = self._open_result(session.open_result(keys[0]))
        return ""

    def advance_review(self, step: int) -> str:
        """Save and close the current scan, and open the one `step` positions away.

        If saving fails, the current scan stays open. If opening fails, the user can advance past that scan.
        """
        queue = self.review_queue
        assert queue
        message = self._close_reviewed_scan()
        if queue.index + step == len(queue.keys):
            remaining_count, self.review_queue = len(queue.session.list_uncertain_keys()), None
            return _("Finished. Still uncertain: {count}.").format(count=remaining_count)
        queue.index += step
        queue.opened = self._open_result(queue.session.open_result(queue.keys[queue.index]))
        return message

    def _open_result(self, storage: ResultStorage) -> OpenedResult | None:
        """Add the result in a new markups node and select its volume. Return None if the user cancels."""
        to_local: Array = np.eye(4)
        owns_volume = False
        if match := find_volume_by_fingerprint(self._model.scene, storage.spine.provenance.fingerprint):
            volume, to_local = match
        elif (scan := storage.find_scan()) is None:
            return None
        elif isinstance(scan, Volume):
            volume = self._model.sources.add_scan(scan, scan.source.path.name if scan.source.path else "Scan")
            owns_volume = True
        else:
            volume, to_local = scan, NodeVolume.from_node(scan).to_local
        result = self._model.add_result(volume, _transform_spine(storage.spine, to_local))
        assert result.signature
        ijk_to_stored = np.linalg.inv(to_local) @ result.signature.matrix
        opened = self._opened[result] = OpenedResult(result, storage, ijk_to_stored, owns_volume)
        self._navigator.show_result(result, in_all_views=owns_volume)
        self._selection.select_volume(volume)
        return opened

    def _close_reviewed_scan(self) -> str:
        """Save the review's current result and remove its nodes, so that memory use does not grow with each scan."""
        queue, message = self.review_queue, ""
        if queue and (opened := queue.opened):
            result = opened.result
            if not result.is_deleted:
                message = opened.save()
                volume = result.volume if opened.owns_volume else None
                for node in filter(None, [volume, *get_reformat_nodes(result), find_table_node(result), result.node]):
                    self._model.scene.RemoveNode(node)
            queue.opened = None
        return message

    def _on_scene_closing(self) -> None:
        self.review_queue = None

    def _discard_deleted_results(self) -> None:
        self._opened = {result: opened for result, opened in self._opened.items() if not result.is_deleted}


def _transform_spine(spine: Spine, matrix: Array) -> Spine:
    """Return `spine` itself for an identity `matrix`, so that opening and saving a result does not modify it."""
    return (
        spine
        if np.allclose(matrix, np.eye(4))
        else corrections.transform_spine(spine, partial(transform_points, matrix))
    )

"""Read a result file, find the scan that it belongs to, and write corrections back to it."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import slicer

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.display.layers import get_displayed_volumes
from SpineLabelerLib.mrml.nodes import SCALAR_VOLUME_CLASS, Node, get_nodes_by_class
from SpineLabelerLib.mrml.results.control_points import ControlPoint, read_control_points
from SpineLabelerLib.mrml.results.point_edits import normalize_label
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.user_interface import UserPrompts
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume
from SpineLabelerLib.mrml.volumes.transforms import get_ijk_to_local
from SpineLabelerLib.readers.image_files import find_volume_suffix
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.embedded import read_embedded_result
from SpineLabelerLib.result.identity import ScanMismatchError, verify_scan
from SpineLabelerLib.result.spine import Spine, assign_levels
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path
from SpineLabelerLib.writers.formats import save_spine

GENERATED_DESCRIPTION_PATTERN = re.compile(r"(^|\n)Confidence \d\.\d{3}\..*", re.DOTALL)
"""The text that the markups writer appends to each point's note."""
SAVED_UNCERTAIN_WARNING = "These names were uncertain when they were saved. Check them, then confirm them."


class ResultFile:
    """A `.json` or `.mrk.json` result. It implements `ResultStorage`."""

    def __init__(self, path: Path, model: SceneModel, prompts: UserPrompts) -> None:
        self._path, self._model, self._prompts = path, model, prompts
        self.spine = read_result(path)
        self._known_content = self._read_bytes()

    def find_scan(self) -> Node | Volume | None:
        """Try the files with the same stem, then the displayed volume, and then a file that the user chooses.

        Raises:
            ScanMismatchError: If the chosen file is not the scan of a result that has a fingerprint.
        """
        if scan := self._find_adjacent_scan():
            return scan
        if displayed_volumes := get_displayed_volumes(self._model.scene):
            volume = displayed_volumes[0]
            with suppress(InputError):
                if self._confirm_scan(NodeVolume.from_node(volume).volume, volume.GetName()):
                    return volume
        title = _("Choose the scan of {name}, or one of its DICOM files").format(name=self._path.name)
        scan_path = self._prompts.choose_input_file(title, [], self._path.parent)
        if scan_path is None:
            return None
        scan = read_scan(scan_path)
        return scan if self._confirm_scan(scan, scan_path.name) else None

    def save(self, spine: Spine) -> str:
        question = _("{name} has changed since you opened it. Replace it?").format(name=self._path.name)
        if self._read_bytes() != self._known_content and not self._prompts.confirm(question):
            return _("Nothing was saved.")
        save_spine(spine, self._path.resolve(), overwrite=True, protected_paths=self._model.sources.list_input_files())
        self._known_content = self._read_bytes()
        return _("Saved {path}").format(path=self._path)

    def _read_bytes(self) -> bytes:
        with prefix_errors_with_path(self._path):
            return self._path.read_bytes() if self._path.exists() else b""

    def _find_adjacent_scan(self) -> Volume | None:
        fingerprint, stem = self.spine.provenance.fingerprint, self._path.name.partition(".")[0]
        for candidate in sorted(self._path.parent.iterdir()) if fingerprint else ():
            if candidate.name.partition(".")[0] == stem and find_volume_suffix(candidate):
                with suppress(InputError):
                    if (scan := read_scan(candidate)).fingerprint == fingerprint:
                        return scan
        return None

    def _confirm_scan(self, scan: Volume, scan_name: str) -> bool:
        """Verify `scan`. If that fails and the result has no fingerprint, as a plain point list has not, prompt."""
        try:
            verify_scan(self.spine, scan)
        except ScanMismatchError:
            if self.spine.provenance.fingerprint:
                raise
            question = _('{result} does not identify its scan, and cannot be verified on "{name}". Is that its scan?')
            return self._prompts.confirm(question.format(result=self._path.name, name=scan_name))
        return True


def read_result(path: Path) -> Spine:
    """Read a `.json` or `.mrk.json` result.

    Raises:
        InputError: If `path` holds no result, or one without vertebrae.
    """
    is_markups_file = path.name.lower().endswith(".mrk.json")
    spine = (read_embedded_result(path) or _read_point_list(path)) if is_markups_file else Spine.load(path)
    if not spine.vertebrae:
        raise InputError(f"{path}: the result has no vertebrae.")
    return spine


def find_volume_by_fingerprint(scene: Node, fingerprint: str) -> tuple[Node, Array] | None:
    """Return the volume node with `fingerprint`, and the (4, 4) matrix from a result's coordinates to its local ones.

    The fingerprint may describe the volume's world geometry, or its geometry without the parent transform.
    """
    for node in get_nodes_by_class(scene, SCALAR_VOLUME_CLASS) if fingerprint else ():
        with suppress(InputError):  # The node is not a valid scan.
            source = NodeVolume.from_node(node)
            if source.volume.fingerprint == fingerprint:
                return node, source.to_local
            if replace(source.volume, ijk_to_ras=get_ijk_to_local(node)).fingerprint == fingerprint:
                return node, np.eye(4)
    return None


def _read_point_list(path: Path) -> Spine:
    """Read a markups file without an embedded result, as version 0.1 or Slicer writes it. Each level is pinned."""
    node, storage = slicer.vtkMRMLMarkupsFiducialNode(), slicer.vtkMRMLMarkupsJsonStorageNode()
    temporary_scene = slicer.vtkMRMLScene()
    temporary_scene.RegisterNodeClass(slicer.vtkMRMLMarkupsFiducialDisplayNode())
    temporary_scene.AddNode(node)
    temporary_scene.AddNode(storage).SetFileName(str(path))
    with prefix_errors_with_path(path):
        points = list(read_control_points(node).values()) if storage.ReadData(node) else []
        if not points or any(normalize_label(point) not in REPORTABLE_LEVELS for point in points):
            raise InputError("not a list of points that are named after vertebrae.")
        return _build_pinned_spine(sorted(points, key=lambda point: REPORTABLE_LEVELS.index(normalize_label(point))))


def _build_pinned_spine(points: list[ControlPoint]) -> Spine:
    column = Column.create_empty()
    for point in points:
        column = column.insert_body(point.position)
    for point in points:
        note = GENERATED_DESCRIPTION_PATTERN.sub("", point.description)
        column = column.replace_note(column.find_body_index(point.position), note)
    if any(point.label.endswith("?") for point in points):
        column = replace(column, acquisition_warnings=(SAVED_UNCERTAIN_WARNING,))
    pins = {normalize_label(point): point.position for point in points}
    spine = assign_levels(column, pins)  # This rejects levels that are out of order or not consecutive.
    if [vertebra.name for vertebra in spine.vertebrae] != [normalize_label(point) for point in points]:
        raise InputError("its points do not name each vertebra exactly once.")
    return spine

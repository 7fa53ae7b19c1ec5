"""The source files of a scene's volumes."""

from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import slicer

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import Node, get_nodes_by_class
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume, add_volume_node
from SpineLabelerLib.mrml.volumes.transforms import get_ijk_to_local, get_local_to_world, has_nonlinear_parent
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.acquisition import apply_scan_source
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, OutputError

CT_DISPLAY_RANGE_HU = (-300, 900)
"""From fat to cortical bone."""
GRID_TOLERANCE_MM = 0.5
"""Two readers of one DICOM series may round its corner positions differently, by far less than this."""
SAMPLES_PER_AXIS = 3
"""The positions in each slice at which a non-linear transform is verified."""


class VolumeSources:
    """Finds the files of each volume, whether Slicer or this library loaded it."""

    def __init__(self, scene: Node) -> None:
        self._scene = scene
        self._sources: dict[Node, ScanSource] = {}
        """For the volumes of `add_scan`. It is not saved with the scene, because a path can identify a patient."""

    def add_scan(self, scan: Volume, name: str) -> Node:
        """Add a volume node for a `scan` that this library has read, and return it."""
        node = add_volume_node(self._scene, scan, name)
        self._sources[node] = scan.source
        if scan.is_hounsfield:
            node.GetDisplayNode().AutoWindowLevelOff()
            node.GetDisplayNode().SetWindowLevelMinMax(*CT_DISPLAY_RANGE_HU)
        return node

    def unregister_node(self, node: Node) -> None:
        self._sources.pop(node, None)

    def list_input_files(self) -> list[Path]:
        """Return every file from which a volume or label map of the scene was loaded."""
        paths = []
        for volume in get_nodes_by_class(self._scene, "vtkMRMLVolumeNode"):
            paths += _list_dicom_files(volume)
            if storage := volume.GetStorageNode():
                extra_names = map(storage.GetFullNameFromNthFileName, range(storage.GetNumberOfFileNames()))
                paths += [Path(name) for name in (storage.GetFullNameFromFileName(), *extra_names) if name]
        for source in self._sources.values():
            paths += [path for path in (source.path, *source.files) if path]
        return paths

    def find_directory(self, volume: Node) -> Path | None:
        """Return the directory of the file of `volume`, or None. A DICOM series may be inside Slicer's database."""
        source, storage = self._sources.get(volume), volume.GetStorageNode()
        path = source.path if source else storage and storage.GetFullNameFromFileName()
        return Path(path).parent if path and not self.is_dicom(volume) and Path(path).is_file() else None

    def is_dicom(self, volume: Node) -> bool:
        source = self._sources.get(volume)
        return bool(source.series if source else _list_dicom_files(volume))

    def apply_header(self, spine: Spine, volume: Node) -> Spine:
        """Return `spine` with the contrast status, tube voltage and image kind in the header of `volume`, if any."""
        source = self._sources.get(volume)
        if source is None and (paths := _list_dicom_files(volume)):
            from SpineLabelerLib.readers.dicom import headers  # Deferred, to shorten Slicer's startup.

            with suppress(InputError):  # Slicer supports this file, but the library does not.
                if frames := headers.read_frames(paths[:1]):
                    source = headers.build_scan_source(frames)
        return apply_scan_source(spine, source) if source else spine

    def read_dicom_scan(self, volume: Node) -> Volume:
        """Read the DICOM files of `volume` with the library's reader, for the formats that reference them.

        Raises:
            OutputError: If `volume` was not loaded from DICOM, or its geometry differs from that of the files.
        """
        source = self._sources.get(volume)
        if source and source.path:
            scan = read_scan(source.path, source.series_choice)
        elif paths := _list_dicom_files(volume):
            scan = read_scan(paths[0])
        else:
            raise OutputError("This format refers to DICOM images, and the volume was not loaded from any.")
        if not _is_at_original_position(volume, scan):
            raise OutputError("This format refers to the DICOM images, and the volume no longer lies where they do.")
        return scan


def _is_at_original_position(volume: Node, scan: Volume) -> bool:
    """Return whether the voxels of `volume` are where its DICOM files, which were read as `scan`, place them."""
    if not has_nonlinear_parent(volume):
        current_corners = _compute_corners(NodeVolume.from_node(volume).volume)
        return np.allclose(_compute_corners(scan), current_corners, rtol=0, atol=GRID_TOLERANCE_MM)
    # The DICOM module moves the slices of an irregular series into position with a grid transform. The library
    # resamples such a series instead, so each slice is compared with the image that is nearest to it.
    from SpineLabelerLib.readers.dicom.headers import read_frames  # Deferred, to shorten Slicer's startup.

    frames = read_frames(_list_dicom_files(volume))
    column_count, row_count, slice_count = volume.GetImageData().GetDimensions()
    pixels = np.array(list(product(*np.linspace(0, (column_count - 1, row_count - 1), SAMPLES_PER_AXIS).T, [0])))
    frame_points = np.reshape([transform_points(frame.pixel_to_ras, pixels) for frame in frames], (-1, len(pixels), 3))
    to_world, ijk_to_local = get_local_to_world(volume), get_ijk_to_local(volume)
    slice_points = (to_world(transform_points(ijk_to_local, pixels + [0, 0, k])) for k in range(slice_count))
    return all((np.abs(frame_points - points).max((1, 2)) < GRID_TOLERANCE_MM).any() for points in slice_points)


def _compute_corners(volume: Volume) -> Array:
    """Return the (4, 3) RAS positions of the first voxel and the end of each axis, independent of the storage order."""
    standard = volume.standardize_axes()
    return standard.to_ras(np.vstack([np.zeros(3), np.diag(np.subtract(standard.voxels.shape[::-1], 1))]))


def _list_dicom_files(volume: Node) -> list[Path]:
    database, instance_uids = getattr(slicer, "dicomDatabase", None), volume.GetAttribute("DICOM.instanceUIDs")
    if database is None or not instance_uids:
        return []
    return [Path(name) for name in map(database.fileForInstance, instance_uids.split()) if name]

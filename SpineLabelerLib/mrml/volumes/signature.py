"""Identification of a volume by its voxels and geometry. A node ID is insufficient: the node's content can change."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import Node
from SpineLabelerLib.mrml.volumes.conversion import get_voxel_array, has_voxels
from SpineLabelerLib.mrml.volumes.transforms import get_ijk_to_local, get_transform_between, to_point_mapping

SIGNATURE_ATTRIBUTE = "SpineLabeler.Anchor"
SIGNATURE_FORMAT_VERSION = 1
GEOMETRY_TOLERANCE_MM = 1e-3
SAMPLES_PER_AXIS = 14
MIN_RESAMPLED_CORRELATION = 0.8
"""The intensity correlation that a noisy scan retains after resampling, and that another scan does not reach."""
_fingerprint_cache: dict[tuple[int, ...], tuple[str, str]] = {}
"""The values of `_compute_fingerprints`, keyed by the image's VTK modification time and dimensions."""


@dataclass(frozen=True, eq=False)
class VolumeSignature:
    """The fingerprint of a volume's voxels, and their position.

    Slicer may reverse the slice order when it loads a file, so the k axis is normalized to the direction that gives
    the lower fingerprint.
    """

    fingerprint: str
    """Covers the voxel values only, not the geometry."""
    dimensions: tuple[int, ...]
    matrix: Array
    """The (4, 4) matrix from the normalized IJK to the node's local coordinates."""

    @classmethod
    def from_node(cls, volume_node: Node) -> VolumeSignature | None:
        """Return the signature of `volume_node`, or None if it has no voxels or a singular IJK-to-RAS matrix."""
        if not has_voxels(volume_node) or np.linalg.det(matrix := get_ijk_to_local(volume_node)) == 0:
            return None
        dimensions = volume_node.GetImageData().GetDimensions()
        forward, backward = _compute_fingerprints(volume_node)
        if backward < forward or (backward == forward and np.linalg.det(matrix) < 0):  # A single slice is a tie.
            matrix[:, 3] += (dimensions[2] - 1) * matrix[:, 2]
            matrix[:, 2] *= -1
        return cls(min(forward, backward), dimensions, matrix)

    @classmethod
    def from_json(cls, text: str | None) -> VolumeSignature | None:
        """Parse the output of `to_json`. Return None if `text` is None or empty."""
        if not text:
            return None
        stored = json.loads(text)
        return cls(stored["voxels"], tuple(stored["size"]), np.array(stored["matrix"]))

    def to_json(self) -> str:
        """Serialize for a node attribute. The keys are part of the saved scene format."""
        return json.dumps(
            {
                "version": SIGNATURE_FORMAT_VERSION,
                "voxels": self.fingerprint,
                "size": self.dimensions,
                "matrix": self.matrix.tolist(),
            }
        )

    def has_same_voxels(self, other: VolumeSignature | None) -> bool:
        return other is not None and other.fingerprint == self.fingerprint

    def is_coincident(self, other: VolumeSignature | None, tolerance_mm: float = GEOMETRY_TOLERANCE_MM) -> bool:
        """Return whether `other` has the same voxels, with every corner within `tolerance_mm` on each axis."""
        if other is None or not self.has_same_voxels(other):
            return False
        corners = np.array(list(product(*((0, size) for size in self.dimensions))))
        return bool(
            np.abs(transform_points(self.matrix, corners) - transform_points(other.matrix, corners)).max()
            < tolerance_mm
        )

    def compute_transform_to(self, other: VolumeSignature) -> Array:
        """Return the (4, 4) matrix that maps each voxel from its position here to its position in `other`."""
        return other.matrix @ np.linalg.inv(self.matrix)

    def apply_transform(self, matrix: Array) -> VolumeSignature:
        """Return the signature of the same voxels after they are moved by the (4, 4) `matrix`."""
        return replace(self, matrix=matrix @ self.matrix)


@dataclass(frozen=True, eq=False)
class NonlinearTransformProbe:
    """Intensity samples of a volume under a non-linear parent transform.

    Hardening that transform resamples the voxels. The samples distinguish this from a replacement of the voxels.
    """

    parent: Node
    to_world: Node
    """The VTK transform of `parent`."""
    points: Array
    """The (n, 3) sample positions, in local coordinates."""
    intensities: Array

    @classmethod
    def from_node(cls, volume_node: Node) -> NonlinearTransformProbe:
        fractions = np.array(list(product(np.linspace(0.1, 0.9, SAMPLES_PER_AXIS), repeat=3)))
        ijk = np.rint(fractions * np.subtract(volume_node.GetImageData().GetDimensions(), 1))
        points = transform_points(get_ijk_to_local(volume_node), ijk)
        parent = volume_node.GetParentTransformNode()
        return cls(parent, get_transform_between(parent, None), points, _sample_intensities(volume_node, points))

    def is_hardened_in(self, volume_node: Node) -> bool:
        """Return whether `volume_node` now has the sampled intensities at the transformed sample positions."""
        intensities = _sample_intensities(volume_node, to_point_mapping(self.to_world)(self.points))
        if np.ptp(intensities) == 0:
            return False
        return bool(np.corrcoef(self.intensities, intensities)[0, 1] > MIN_RESAMPLED_CORRELATION)


def _sample_intensities(volume_node: Node, local_points: Array) -> Array:
    """Return the nearest-neighbor intensities at the (n, 3) `local_points`, clamped to the volume."""
    voxels = get_voxel_array(volume_node)[..., 0]
    kji = np.rint(transform_points(np.linalg.inv(get_ijk_to_local(volume_node)), local_points))[:, ::-1].astype(int)
    return np.nan_to_num(voxels[tuple(np.clip(kji, 0, np.subtract(voxels.shape, 1)).T)].astype(float))


def _compute_fingerprints(volume_node: Node) -> tuple[str, str]:
    """Return the fingerprints of the voxels in stored and in reversed slice order."""
    image = volume_node.GetImageData()
    key = (image.GetMTime(), *image.GetDimensions())
    if key not in _fingerprint_cache:
        voxels = get_voxel_array(volume_node)[..., 0]
        forward, backward = (Volume(voxels[::step], np.eye(4), spacing_known=False) for step in (1, -1))
        _fingerprint_cache[key] = forward.fingerprint, backward.fingerprint
    return _fingerprint_cache[key]

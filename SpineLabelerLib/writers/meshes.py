"""Write the masks as triangle meshes, in binary STL or binary glTF 2.0."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, normalize_vectors
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.writers.export_context import MANUFACTURER_MODEL_NAME, ExportContext
from SpineLabelerLib.writers.segments import SegmentProperties
from SpineLabelerLib.writers.surfaces import Surface, extract_surfaces

STL_HEADER = f"{MANUFACTURER_MODEL_NAME} output. SPACE=LPS".encode().ljust(80)
"""Slicer reads the coordinate system from "SPACE="."""
STL_TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("vertices", "<f4", (3, 3)), ("attribute_size", "<u2")])

LPS_MM_TO_GLTF = np.array([[0.001, 0, 0, 0], [0, 0, 0.001, 0], [0, -0.001, 0, 0], [0, 0, 0, 1]])
"""glTF's unit is the meter, and its axes are left, superior and anterior."""
GLTF_FLOAT, GLTF_UNSIGNED_INT = 5126, 5125
GLTF_VERTEX_BUFFER, GLTF_INDEX_BUFFER = 34962, 34963
GLB_VERSION, GLB_HEADER_BYTES, GLB_ALIGNMENT_BYTES = 2, 12, 4
SRGB_GAMMA = 2.2
"""Converts a display color to the linear color of a glTF material."""


def write_stl(context: ExportContext, path: Path) -> None:
    """Write all segments as one unnamed mesh."""
    surfaces = _extract_segment_surfaces(context).values()
    triangles = np.zeros(sum(len(surface.triangles) for surface in surfaces), STL_TRIANGLE_DTYPE)
    triangles["normal"] = normalize_vectors(np.concatenate([surface.compute_area_vectors() for surface in surfaces]))
    triangles["vertices"] = np.concatenate([surface.vertices[surface.triangles] for surface in surfaces])
    path.write_bytes(STL_HEADER + struct.pack("<I", len(triangles)) + triangles.tobytes())


def write_glb(context: ExportContext, path: Path) -> None:
    """Write one named and colored mesh per segment. The root node transforms the LPS vertices to glTF's axes."""
    segment_surfaces = _extract_segment_surfaces(context)
    buffer = _GltfBuffer()
    meshes = [
        {"name": segment.name, "primitives": [{**buffer.add_surface(surface), "material": segment_index}]}
        for segment_index, (segment, surface) in enumerate(segment_surfaces.items())
    ]
    nodes = [{"name": mesh["name"], "mesh": mesh_index} for mesh_index, mesh in enumerate(meshes)]
    root_node = {
        "name": "Vertebrae" if context.mask_match else context.structure.title,
        "matrix": LPS_MM_TO_GLTF.ravel(order="F").tolist(),
        "children": list(range(len(nodes))),
    }
    document = {
        "asset": {"version": "2.0", "generator": MANUFACTURER_MODEL_NAME},
        "scene": 0,
        "scenes": [{"nodes": [len(nodes)]}],
        "nodes": [*nodes, root_node],
        "meshes": meshes,
        "materials": [_build_material(segment) for segment in segment_surfaces],
        "accessors": buffer.accessors,
        "bufferViews": buffer.views,
        "buffers": [{"byteLength": len(buffer.data)}],
    }
    json_bytes = json.dumps(document).encode()
    json_bytes += b" " * (-len(json_bytes) % GLB_ALIGNMENT_BYTES)
    chunks = b"".join(
        struct.pack("<I4s", len(data), chunk_type) + data
        for chunk_type, data in ((b"JSON", json_bytes), (b"BIN\0", buffer.data))
    )
    path.write_bytes(struct.pack("<4sII", b"glTF", GLB_VERSION, GLB_HEADER_BYTES + len(chunks)) + chunks)


def _extract_segment_surfaces(context: ExportContext) -> dict[SegmentProperties, Surface]:
    label_map = context.get_complete_label_map()
    if not label_map.spacing_known:
        raise OutputError("the image has no pixel size, so a mesh would have the wrong scale. Use .seg.nrrd.")
    segments = context.list_segments(label_map.voxels)
    if not segments:
        raise OutputError(f"the mask of the {context.structure.title.lower()} is empty, so it has no surface.")
    return dict(zip(segments, extract_surfaces(label_map, [segment.value for segment in segments]), strict=True))


def _build_material(segment: SegmentProperties) -> dict[str, Any]:
    linear_color = [(channel / 255) ** SRGB_GAMMA for channel in segment.color]
    return {"name": segment.name, "pbrMetallicRoughness": {"baseColorFactor": [*linear_color, 1], "metallicFactor": 0}}


class _GltfBuffer:
    """The binary chunk of a glTF file, with one buffer view and one accessor per array."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.views: list[dict[str, Any]] = []
        self.accessors: list[dict[str, Any]] = []

    def add_surface(self, surface: Surface) -> dict[str, Any]:
        """Append the arrays of `surface`, and return the mesh primitive that refers to them."""
        attributes = {"POSITION": surface.vertices, "NORMAL": surface.compute_vertex_normals()}
        indices = surface.triangles.astype("<u4").ravel()
        return {
            "attributes": {name: self._add_vectors(vectors.astype("<f4")) for name, vectors in attributes.items()},
            "indices": self._add_array(indices, GLTF_INDEX_BUFFER, type="SCALAR", componentType=GLTF_UNSIGNED_INT),
        }

    def _add_vectors(self, vectors: Array) -> int:
        bounds = {"min": vectors.min(0).tolist(), "max": vectors.max(0).tolist()}
        return self._add_array(vectors, GLTF_VERTEX_BUFFER, type="VEC3", componentType=GLTF_FLOAT, **bounds)

    def _add_array(self, array: Array, target: int, **accessor_fields: object) -> int:
        """Append `array` and return the index of its accessor."""
        index = len(self.accessors)
        self.views.append({"buffer": 0, "byteOffset": len(self.data), "byteLength": array.nbytes, "target": target})
        self.accessors.append({"bufferView": index, "count": len(array), **accessor_fields})
        self.data += array.tobytes()
        return index

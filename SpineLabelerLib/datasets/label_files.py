"""Read vertebra labels from case JSON, saved results, Slicer markups, VerSe centroids and label maps."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.datasets.labels import BodyBox, LabelProvenance, MaskKind, VertebraLabels
from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import LPS_TO_RAS
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, VERSE_CODES, parse_level
from SpineLabelerLib.system.errors import InputError
from SpineLabelerLib.writers.verse import AXIS_CODES, get_axis_codes

JsonObject = dict[str, Any]
LabeledPoint = tuple[str | None, Array]
"""A level, and the (3,) RAS center of its body."""

LEVELS_BY_VERSE_CODE = {code: level for level, code in VERSE_CODES.items()}
NON_VERSE_CODES = range(max(LEVELS_BY_VERSE_CODE) + 1, 99)
"""Other tools use these values for vertebrae. Values from 99 mark unnamed bodies, the canal and discs."""
CORNER_SUFFIX_PATTERN = re.compile(r"[-_ ][1-4]$")
DISC_LEVEL_PATTERN = re.compile(r"\w\d+-\w\d+")
MIN_CORE_DEPTH_FRACTION = 0.55
"""Of a vertebra's maximum distance from its surface. No part of the arch is this thick."""
MAX_BODY_CENTROID_OFFSET_MM = 3.0
"""The centroid of a body mask is this close to its core. With the arch, it is 7 to 16 mm posterior."""

UNCERTAIN_RESULT_MESSAGE = "its names are still uncertain. Correct or confirm them first."
VERSE_NUMBERING_HINT = "Number the vertebrae as VerSe does: C1 to C7 are 1 to 7, T1 to T12 are 8 to 19, and L1 is 20."


def read_label_json(path: Path, scan_path: Path | None) -> VertebraLabels | None:
    """Read the labels in a JSON file; None if it has none, like a BIDS sidecar.

    Args:
        path: A case JSON, a saved result, a markups file or a VerSe centroid file.
        scan_path: The labeled scan. Only VerSe centroids need it, because they are voxel indices.

    Raises:
        InputError: If the labels are malformed or uncertain.
    """
    try:
        document = json.loads(path.read_bytes())
        if isinstance(document, list):
            return _parse_verse_centroids(document, scan_path) if path.name.lower().endswith("ctd.json") else None
        if "markups" in document:
            return _parse_markups(document["markups"])
        return _parse_case(document) if "vertebrae" in document else None
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"not valid labels ({type(error).__name__}: {error}).") from None


def _build_labels(bodies: Sequence[LabeledPoint], discs: Sequence[Array] = ()) -> VertebraLabels:
    """Return labels sorted by level from superior to inferior. If a body has no level, the input order is kept."""
    if all(level for level, _ in bodies):
        bodies = sorted(bodies, key=lambda body: REPORTABLE_LEVELS.index(body[0]))
    return VertebraLabels(
        names=tuple(level for level, _ in bodies),
        ras=np.asarray_chkfinite([center for _, center in bodies], float).reshape(-1, 3),
        discs=np.asarray_chkfinite(discs, float).reshape(-1, 3),
    )


def _parse_case(document: JsonObject) -> VertebraLabels:
    """Parse a case JSON or a saved result."""
    if document.get("status") == "uncertain":
        raise InputError(UNCERTAIN_RESULT_MESSAGE)
    bodies = [
        (parse_level(body["name"]) if body["name"] else None, _parse_center(body)) for body in document["vertebrae"]
    ]
    discs = [_parse_center(disc) for disc in document.get("discs", [])]
    return replace(
        _build_labels(bodies, discs),
        body_box=_parse_body_box(document["body_box"]) if document.get("body_box") else None,
        provenance=LabelProvenance(document.get("labelled_by") or LabelProvenance.PEOPLE),
        mask_kind=MaskKind(document["mask_kind"]) if document.get("mask_kind") else None,
        declared_subject=None if document.get("subject") is None else str(document["subject"]),
        modality=document["modality"].upper() if document.get("modality") else None,
        sequence=document.get("sequence"),
        hounsfield=document.get("hounsfield"),
        spacing_known=document.get("spacing_known", True),
    )


def _parse_center(structure: JsonObject) -> Array:
    """Return the `ras` point of a body or disc if it has one, and otherwise the mean of its `corners`."""
    points = [structure["ras"]] if structure.get("ras") else structure["corners"]
    return np.array(points, float).mean(0).reshape(3)


def _parse_body_box(box: JsonObject) -> BodyBox:
    width, depth = box["size_mm"]
    center = np.asarray_chkfinite(box["centre_ras"], float).reshape(3)
    return BodyBox(center, (float(width), float(depth)), box.get("region"))


def _parse_markups(markups: list[JsonObject]) -> VertebraLabels:
    """Parse control points labeled with their level: one center, or four corners, for each body or disc."""
    points_by_label = defaultdict(list)
    for markup in markups:
        to_ras = LPS_TO_RAS if markup.get("coordinateSystem", "LPS") == "LPS" else np.eye(4)
        for point in markup.get("controlPoints", []):
            if point.get("positionStatus", "defined") == "defined":
                label = CORNER_SUFFIX_PATTERN.sub("", point["label"].strip())
                points_by_label[label].append(transform_points(to_ras, point["position"]))
    bodies, discs = list[LabeledPoint](), list[Array]()
    for label, points in points_by_label.items():
        if label.endswith("?"):
            raise InputError(UNCERTAIN_RESULT_MESSAGE)
        if len(points) not in (1, 4):
            raise InputError(f"{label} has {len(points)} points; expected 1 (its centre) or 4 (its corners).")
        if DISC_LEVEL_PATTERN.fullmatch(label):
            for level in label.split("-"):
                parse_level(level)
            discs.append(np.mean(points, 0))
        else:
            bodies.append((parse_level(label), np.mean(points, 0)))
    return _build_labels(bodies, discs)


def _parse_verse_centroids(entries: list[JsonObject], scan_path: Path | None) -> VertebraLabels:
    """Parse voxel coordinates along the axes declared by the first entry, which may differ from the scan's axes."""
    if scan_path is None or "direction" not in entries[0]:
        raise InputError('VerSe centroids need their scan, and a first entry with the "direction" of their axes.')
    volume, file_axis_codes = read_scan(scan_path), entries[0]["direction"]
    opposite_codes = {pair[index]: pair[1 - index] for pair in AXIS_CODES for index in (0, 1)}
    bodies = []
    for entry in (entry for entry in entries[1:] if entry["label"] in LEVELS_BY_VERSE_CODE):
        voxel = np.array([entry[axis] for axis in "XYZ"], float)
        if np.isnan(voxel).any():  # VerSe's tools write NaN for a vertebra that is not in the scan.
            continue
        coordinates = dict(zip(file_axis_codes, voxel, strict=True))
        ijk = [
            coordinates[code] if code in coordinates else size - 1 - coordinates[opposite_codes[code]]
            for code, size in zip(get_axis_codes(volume), volume.voxels.shape[::-1], strict=True)
        ]
        bodies.append((LEVELS_BY_VERSE_CODE[entry["label"]], volume.to_ras(ijk)))
    return _build_labels(bodies)


def read_label_mask(path: Path) -> VertebraLabels:
    """Derive body centers from a label map with VerSe's numbering.

    The body is the thickest part of a vertebra, so its center is the centroid of the mask's core. C1 has no body and
    the sacrum's mask covers more than S1, so both are omitted; training extrapolates them from their neighbors.

    Raises:
        InputError: If the label values do not follow VerSe's numbering.
    """
    from scipy import ndimage

    label_map = read_scan(path)
    codes = np.rint(label_map.voxels).astype(np.int16)
    boxes = {code: box for code, box in enumerate(ndimage.find_objects(codes, NON_VERSE_CODES[-1]), 1) if box}
    if invalid_codes := [code for code in boxes if code in NON_VERSE_CODES]:
        raise InputError(
            f"the mask contains the label value {invalid_codes[0]}, which TotalSegmentator and other tools use. "
            + VERSE_NUMBERING_HINT
        )
    bodies, centroid_offsets_mm = [], []
    for code, box in boxes.items():
        if LEVELS_BY_VERSE_CODE.get(code) in (None, "C1", "S1"):
            continue
        padded_box = tuple(slice(max(0, extent.start - 1), extent.stop + 1) for extent in box)
        corner_kji = np.array([extent.start for extent in padded_box])
        depth_mm = ndimage.distance_transform_edt(codes[padded_box] == code, label_map.spacing[::-1])
        core_centroid, mask_centroid = (
            label_map.to_ras((corner_kji + ndimage.center_of_mass(region))[::-1])
            for region in (depth_mm > MIN_CORE_DEPTH_FRACTION * depth_mm.max(), depth_mm > 0)
        )
        bodies.append((LEVELS_BY_VERSE_CODE[code], core_centroid))
        centroid_offsets_mm.append(np.linalg.norm(core_centroid - mask_centroid))
    labels = _build_labels(bodies)
    if not labels.names:
        raise InputError(f"the mask contains no label value of a vertebra from C2 to L6. {VERSE_NUMBERING_HINT}")
    if "T13" in labels.names and not {"T12", "L1"} & set(labels.names):  # TotalSegmentator uses this value for L4.
        raise InputError(f"the mask contains T13, but neither T12 nor L1. {VERSE_NUMBERING_HINT}")
    if order_error := labels.find_order_error():
        raise InputError(f"in the mask, {order_error} {VERSE_NUMBERING_HINT}")
    has_only_bodies = np.median(centroid_offsets_mm) < MAX_BODY_CENTROID_OFFSET_MM
    return replace(labels, mask_kind=MaskKind.BODY if has_only_bodies else MaskKind.WHOLE_VERTEBRA)

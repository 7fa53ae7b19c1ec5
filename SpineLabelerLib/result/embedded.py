"""Read the result that SpineLabeler embeds in a markups file."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.geometry.volume import LPS_TO_RAS
from SpineLabelerLib.result.serialization import from_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path

RESULT_KEY = "spinelabelerResult"
"""A top-level key, where the schema allows additional ones. Its value is the result JSON, as one string."""
POSITION_TOLERANCE_MM = 0.01
"""Allows for a program that rounds the positions."""


def read_embedded_result(path: str | os.PathLike[str]) -> Spine | None:
    """Return the result embedded in a `.mrk.json` file.

    Returns None if the file has none, as after Slicer has rewritten it, or if another program has changed its points.
    """
    with prefix_errors_with_path(path):
        try:
            document = json.loads(Path(path).expanduser().read_bytes())
        except ValueError as error:
            raise InputError(f"not valid JSON ({error}).") from None
        if not isinstance(document, dict) or not isinstance(document.get(RESULT_KEY), str):
            return None
        spine = from_json(document[RESULT_KEY])
    return spine if _has_matching_points(document, spine) else None


def _has_matching_points(document: dict[str, Any], spine: Spine) -> bool:
    """Return whether the control points of `document` have the labels and positions of `spine`."""
    try:
        (markup,) = document["markups"]
        labels = [point["label"] for point in markup["controlPoints"]]
        positions = np.array([point["position"] for point in markup["controlPoints"]], float).reshape(len(labels), 3)
    except (KeyError, TypeError, ValueError):
        return False
    if labels != [spine.label(vertebra) for vertebra in spine.vertebrae]:
        return False
    ras = positions if markup.get("coordinateSystem") == "RAS" else transform_points(LPS_TO_RAS, positions)
    centers = np.reshape([vertebra.ras for vertebra in spine.vertebrae], (-1, 3))
    return np.allclose(ras, centers, rtol=0, atol=POSITION_TOLERANCE_MM)

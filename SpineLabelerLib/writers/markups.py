"""Write Slicer markups JSON. The file embeds the complete result, so it can be reopened for correction."""

import json
from pathlib import Path

from SpineLabelerLib.geometry.arrays import transform_points
from SpineLabelerLib.geometry.volume import LPS_TO_RAS
from SpineLabelerLib.result.embedded import RESULT_KEY
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Status, Vertebra
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.palette import REGION_COLORS, UNCERTAIN_COLOR

SCHEMA_URL = "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"


def write_markups(context: ExportContext, path: Path) -> None:
    """Write a point list with one control point per vertebra, in LPS."""
    spine = context.spine
    points = [
        {
            "id": str(point_number),
            "label": spine.label(vertebra),
            "description": _format_description(spine, vertebra),
            "position": transform_points(LPS_TO_RAS, vertebra.ras).tolist(),  # The matrix is its own inverse.
            "positionStatus": "defined",
        }
        for point_number, vertebra in enumerate(spine.vertebrae, 1)
    ]
    color = UNCERTAIN_COLOR if spine.status == Status.UNCERTAIN else REGION_COLORS["lumbar"]
    selected_color = [channel / 255 for channel in color]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        **({"coordinateUnits": "mm"} if spine.provenance.spacing_known else {}),
        "locked": False,
        "controlPoints": points,
        "display": {"sliceProjection": True, "pointLabelsVisibility": True, "selectedColor": selected_color},
    }
    document = {"@schema": SCHEMA_URL, "markups": [markup], RESULT_KEY: to_json(spine)}
    path.write_text(json.dumps(document, indent=2), "utf-8")


def _format_description(spine: Spine, vertebra: Vertebra) -> str:
    """Return the point's description. The user's note is the first line, because Slicer's table truncates it."""
    sentences = [f"Confidence {vertebra.confidence:.3f}."]
    if vertebra.inferred:
        sentences.append("Inferred.")
    generated_text = " ".join([*sentences, *spine.reasons, *spine.notes])
    return f"{vertebra.note}\n{generated_text}" if vertebra.note else generated_text

"""Build the cells of `levels.csv` that come from one scan's result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from SpineLabelerLib.cohort.storage.scan_state import SlicePlane
from SpineLabelerLib.result.records import DETAIL_COLUMNS, POSITION_COLUMNS, VALUE_COLUMNS, list_record_levels
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.vertebra import Disc, Vertebra

LEVEL_COLUMNS = (*POSITION_COLUMNS, "slice", "instance_uid", *VALUE_COLUMNS, *DETAIL_COLUMNS)


def build_level_rows(spine: Spine, planes: Sequence[SlicePlane]) -> list[dict[str, Any]]:
    """Return `spine.to_records()`, each with the number and UID of the nearest of `planes`."""
    nearest_planes = _find_nearest_planes(list_record_levels(spine), planes)
    return [
        record | {"slice": plane.number if plane else None, "instance_uid": plane.instance_uid if plane else None}
        for record, plane in zip(spine.to_records(), nearest_planes, strict=True)
    ]


def _find_nearest_planes(
    levels: Sequence[Vertebra | Disc], planes: Sequence[SlicePlane]
) -> Sequence[SlicePlane | None]:
    """Return the plane that is nearest to each level's center."""
    if not levels or not planes:
        return [None] * len(levels)
    centers = np.array([level.ras for level in levels])  # (levels, 3)
    normals = np.array([plane.normal for plane in planes])  # (planes, 3)
    distances_mm = np.abs(centers @ normals.T - [plane.offset_mm for plane in planes])
    return [planes[index] for index in distances_mm.argmin(axis=1)]

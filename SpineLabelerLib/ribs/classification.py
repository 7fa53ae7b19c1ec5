"""Classify the bone beside each vertebra as a rib, a rudimentary rib, a transverse process or indeterminate.

Distances are from the midline, in adult-equivalent millimeters (see `paraspinal_reformat.py`).
"""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.ribs.paraspinal_reformat import LATERAL_OFFSETS_MM, LATERAL_STEP_MM, reformat_paraspinal_region
from SpineLabelerLib.ribs.tracing import MAX_BODY_COUNT, BoneTraces, trace_lateral_bone
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.ribs import Rib

MIN_RIB_EXTENT_MM = 57
"""The longest transverse process in the training scans, at L3, extends to 51 mm."""
MIN_RUDIMENTARY_RIB_EXTENT_MM = 48
"""The transverse processes of L1 extend to between 30 and 45 mm."""
MIN_TRUNCATED_RIB_EXTENT_MM, MIN_TRUNCATED_RIB_EXCESS_MM = 45, 9
"""In a narrow scan, bone is a rib if it leaves the field of view at least this far from the midline, and this far
beyond the tip of the next vertebra's process."""
MIN_BONE_CONTRAST_HU, MIN_BONE_CONTRAST_TO_NOISE = 50, 0.8
"""A trace is bone while its strength reaches both thresholds. The weakest ribs in the training scans have 100 HU."""
MIN_WEAK_CONTRAST_HU, MIN_WEAK_CONTRAST_TO_NOISE = 25, 0.5
"""Below either threshold, the trace has ended. Between these and the bone thresholds, it may be a low-contrast rib."""
TIP_BLUR_STEPS = 2
"""Because of blur, a trace decays over this many steps beyond the tip of the bone."""
SEARCHED_LEVELS = range(LEVEL_INDEX["C4"], LEVEL_INDEX["L5"])
"""Beside a body with a predicted level outside this range, long bone is the skull or the pelvis."""
MIN_SCAN_WIDTH_MM = 50
"""A narrower scan shows nothing lateral to the bodies."""


def detect_ribs(vertebral_column: Column, frame: SagittalFrame) -> Column:
    """Return `vertebral_column` with a `Rib` value for each side of each body.

    It is unchanged unless the scan is 3-D CT.
    """
    if (
        not frame.is_hounsfield
        or not 2 <= len(vertebral_column) <= MAX_BODY_COUNT
        or np.ptp(frame.bounds[:, 2]) < MIN_SCAN_WIDTH_MM
    ):
        return vertebral_column
    ribs = classify_ribs(trace_lateral_bone(reformat_paraspinal_region(vertebral_column, frame.volume)))
    ribs[~np.isin(vertebral_column.evidence.argmax(1), SEARCHED_LEVELS)] = Rib.UNKNOWN
    return replace(vertebral_column, ribs=tuple((Rib(right), Rib(left)) for right, left in ribs))


def classify_ribs(traces: BoneTraces) -> Array:
    """Return the (bodies, sides) `Rib` values for `traces`."""
    bone_steps = np.sum(traces.strengths >= max(MIN_BONE_CONTRAST_HU, MIN_BONE_CONTRAST_TO_NOISE * traces.noise_hu), -1)
    weak_steps = np.sum(traces.strengths >= max(MIN_WEAK_CONTRAST_HU, MIN_WEAK_CONTRAST_TO_NOISE * traces.noise_hu), -1)
    extents_mm = LATERAL_OFFSETS_MM[0] + LATERAL_STEP_MM * (bone_steps - 1)
    is_rib = extents_mm >= MIN_RIB_EXTENT_MM

    tip_steps = np.maximum(bone_steps - 1, 0)[..., None]
    is_truncated = np.take_along_axis(traces.at_edge, tip_steps, -1)[..., 0]
    # Including its low-contrast part.
    is_short = LATERAL_OFFSETS_MM[0] + LATERAL_STEP_MM * (weak_steps - 1) < MIN_RUDIMENTARY_RIB_EXTENT_MM
    has_ended = (bone_steps > 0) & ((weak_steps <= bone_steps + TIP_BLUR_STEPS) | is_short) & ~is_truncated
    exceeds_next = has_ended[1:] & (extents_mm[:-1] >= extents_mm[1:] + MIN_TRUNCATED_RIB_EXCESS_MM)
    is_rib[:-1] |= is_truncated[:-1] & (extents_mm[:-1] >= MIN_TRUNCATED_RIB_EXTENT_MM) & exceeds_next
    # Between two ribs, either tracing failed or the rib is fractured.
    has_ended[1:-1] &= ~(is_rib[:-2] & is_rib[2:])

    conditions = [is_rib, has_ended & _find_rudimentary_ribs(extents_mm, is_rib, has_ended)[:, None], has_ended]
    return np.select(conditions, [Rib.FULL, Rib.STUMP, Rib.NONE], Rib.UNKNOWN)


def _find_rudimentary_ribs(extents_mm: Array, is_rib: Array, has_ended: Array) -> Array:
    """Return which bodies, among those with or directly below a rib, have bone that is too long for an L1 process.

    Transverse processes lengthen from L1 to L3, so a pair longer than the next one is not L1's either. The arguments
    have shape (bodies, sides), and the result (bodies,).
    """
    is_near_rib = np.array(is_rib.any(1))
    is_near_rib[1:] |= is_rib[:-1].any(1)
    is_long = (has_ended & (extents_mm >= MIN_RUDIMENTARY_RIB_EXTENT_MM)).any(1)
    is_measured, spans = np.array(has_ended.all(1)), extents_mm.sum(1)
    is_longer_than_next = np.append(
        is_measured[:-1] & is_measured[1:] & (spans[:-1] > spans[1:] + LATERAL_STEP_MM), False
    )
    return is_near_rib & (is_long | is_longer_than_next)

"""The finding of the trabecular attenuation, with the acquisition settings that screening thresholds depend on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median
from typing import TYPE_CHECKING

from SpineLabelerLib.measurement.definitions import Measurement
from SpineLabelerLib.result.findings.finding import Finding, FindingCode
from SpineLabelerLib.spine.provenance import Provenance

if TYPE_CHECKING:
    from SpineLabelerLib.result.spine import Spine

ATTENUATION_LEVELS = ("L1", "T12", "L2")
"""In order of preference. L1 is the screening standard. A level with height loss is denser, and is skipped."""
MEDIAN_LEVELS = ("T9", "T10", "T11", "T12", "T13", "L1", "L2", "L3", "L4", "L5", "L6")
"""Higher levels are denser than L1, so the screening thresholds do not apply to them."""
MIN_MEDIAN_LEVEL_COUNT = 3
MIN_OUTLIER_DIFFERENCE_HU, MIN_OUTLIER_FRACTION = 40, 0.25
"""A level is an outlier if it differs from the median by both."""
CONTRAST_SENTENCES = {
    "present": "Acquired with contrast, which raises it.",
    "absent": "Acquired without contrast.",
    "unknown": "Contrast status unknown.",
}


def find_attenuation(spine: Spine) -> Iterator[Finding]:
    """Yield the attenuation of the screening level and the median over levels, which replaces an outlier."""
    intact_by_level = {
        attenuation.level: attenuation
        for attenuation in spine.get_measurements("attenuation")
        if attenuation.level in MEDIAN_LEVELS and not spine.measure("genant_grade", attenuation.level)
    }
    preferred = next((intact_by_level[level] for level in ATTENUATION_LEVELS if level in intact_by_level), None)
    intact, settings = list(intact_by_level.values()), _describe_settings(spine.provenance)
    median_hu = median(item.value for item in intact) if len(intact) >= MIN_MEDIAN_LEVEL_COUNT else None
    if median_hu is not None and (preferred is None or _is_outlier(preferred.value, median_hu)):
        yield _build_median_finding(intact, median_hu, preferred, settings)
    elif preferred:
        comparison = "" if median_hu is None else f"; {_describe_median(intact)} {median_hu:z.0f} HU"
        text = f"Trabecular attenuation of {preferred.label} {preferred.text}{comparison}. {settings}"
        yield Finding.from_measurements(FindingCode.ATTENUATION, text, preferred.text, preferred)


def _is_outlier(value_hu: float, median_hu: float) -> bool:
    return abs(value_hu - median_hu) > max(MIN_OUTLIER_DIFFERENCE_HU, MIN_OUTLIER_FRACTION * median_hu)


def _build_median_finding(
    intact: Sequence[Measurement], median_hu: float, outlier: Measurement | None, settings: str
) -> Finding:
    """Return a finding that is located at the level whose attenuation is closest to the median."""
    remark = f" {outlier.label} is an outlier, at {outlier.text}." if outlier else ""
    text = f"Trabecular attenuation {median_hu:z.0f} HU, the {_describe_median(intact)}.{remark} {settings}"
    closest = min(intact, key=lambda item: abs(item.value - median_hu))
    return Finding.from_measurements(FindingCode.ATTENUATION, text, f"median {median_hu:z.0f} HU", closest)


def _describe_median(intact: Sequence[Measurement]) -> str:
    return f"median of {len(intact)} levels ({intact[0].label} to {intact[-1].label})"


def _describe_settings(provenance: Provenance) -> str:
    voltage = "unknown" if provenance.tube_voltage_kv is None else f"{provenance.tube_voltage_kv:g} kVp"
    return f"Tube voltage {voltage}. {CONTRAST_SENTENCES[provenance.contrast_status]}"

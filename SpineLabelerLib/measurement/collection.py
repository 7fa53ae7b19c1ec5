"""Computes all measurements of a result. They are pure functions of its vertebrae, so they follow every correction."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import mode

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.orientations import HEADER_ORIENTATION, SUPERIOR
from SpineLabelerLib.measurement.bodies import MeasurableBody, find_limitation, list_measurable_bodies
from SpineLabelerLib.measurement.canal import CANAL_MEASUREMENTS, has_canal_measurements, measure_canal
from SpineLabelerLib.measurement.curves import (
    MIN_COBB_BODY_COUNT,
    list_sagittal_curves,
    measure_cobb_angle,
    measure_sacral_slope,
    measure_sagittal_curve,
)
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement, Unmeasured
from SpineLabelerLib.measurement.deformities import assess_deformities
from SpineLabelerLib.measurement.discs import DISC_MEASUREMENTS, measure_disc
from SpineLabelerLib.measurement.reference_values import BODY_HEIGHTS_MM, get_reference_level
from SpineLabelerLib.measurement.vertebrae import measure_vertebra
from SpineLabelerLib.spine.anatomy import Variant, parse_level
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.limitations import Limitation
from SpineLabelerLib.spine.provenance import Provenance
from SpineLabelerLib.spine.shape import Attenuation
from SpineLabelerLib.spine.vertebra import Disc, Vertebra
from SpineLabelerLib.system.errors import InputError

BODY_MEASUREMENTS = ("anterior_height", "middle_height", "posterior_height", "height_loss", "genant_grade")
CONTRAST_NOTE = "with contrast"
NO_SPACING_REASON = "the image has no pixel size"
THIN_STACK_REASON = "the slices do not cover the width of the spine"
LEVEL_COUNT_BY_SCOPE = {"spine": 0, "vertebra": 1, "disc": 2}
LEVEL_EXAMPLES = {"vertebra": 'a vertebra, such as "L1"', "disc": 'a disc, such as "L4-L5"', "spine": "no level"}


class MeasurementCollection:
    """Every measurement that applies to the vertebrae in view, each either measured or withheld with a reason.

    Both lists are ordered per vertebra and disc from superior to inferior, and end with the curves.

    Args:
        orientation: `Spine.orientation`.
    """

    def __init__(
        self,
        vertebrae: Sequence[Vertebra],
        discs: Sequence[Disc],
        variant: Variant,
        provenance: Provenance,
        vertebral_column: Column,
        orientation: Array,
    ) -> None:
        self.measurements: list[Measurement] = []
        self.unmeasured: list[Unmeasured] = []
        self._provenance, self._column = provenance, vertebral_column
        self._vertebrae = {vertebra.name: vertebra for vertebra in vertebrae}
        self._bodies = {body.level: body for body in list_measurable_bodies(vertebrae, variant)}
        self.deformities = assess_deformities(self._list_valid_bodies("height_loss"), provenance.spacing_known)
        self.collapsed_levels: list[str] = []
        has_assessments = any(body.shape.inferior_disc for body in self._bodies.values())
        level_below = dict(disc.name.split("-") for disc in discs)
        for level in self._vertebrae:
            if get_reference_level(level, variant) in BODY_HEIGHTS_MM:
                self._add_heights(level)
            self._add_attenuation(level)
            if level in level_below:
                self._add_disc(level, level_below[level])
                if has_assessments and has_canal_measurements(level, variant):
                    self._add_canal(level, level_below[level])
        self._add_curves(variant, orientation[SUPERIOR])
        if len(self._vertebrae) >= MIN_COBB_BODY_COUNT:
            self._add_cobb_angle(is_side_known=np.array_equal(orientation, HEADER_ORIENTATION))

    def _add_heights(self, level: str) -> None:
        if names := self._select_supported(BODY_MEASUREMENTS, level):
            self._add_items(names, measure_vertebra(self._bodies[level], self.deformities.get(level)))
        elif self._find_reason("height_loss", level) == Limitation.COLLAPSED.reason:
            self.collapsed_levels.append(level)

    def _add_attenuation(self, level: str) -> None:
        body = self._bodies.get(level)
        attenuation = body.shape.attenuation if body else None
        is_ct = self._provenance.modality == "CT"
        is_applicable = (attenuation or body.shape.attenuation_limitation) if body else is_ct and level != "C1"
        if is_applicable and self._select_supported(["attenuation"], level) and body and attenuation:
            self.measurements.append(_build_attenuation_measurement(body, attenuation, self._provenance.contrast_agent))

    def _add_disc(self, upper_level: str, lower_level: str) -> None:
        if names := self._select_supported(DISC_MEASUREMENTS, upper_level, lower_level):
            self._add_items(names, measure_disc(self._bodies[upper_level], self._bodies[lower_level]))

    def _add_canal(self, upper_level: str, lower_level: str) -> None:
        if names := self._select_supported(CANAL_MEASUREMENTS, upper_level, lower_level):
            self._add_items(names, measure_canal(self._bodies[upper_level], self._bodies[lower_level]))

    def _add_curves(self, variant: Variant, superior_axis: Array) -> None:
        for name, end_levels in list_sagittal_curves(variant).items():
            if self._vertebrae.keys() >= set(end_levels) and self._select_supported([name], *end_levels):
                self.measurements.append(measure_sagittal_curve(name, *(self._bodies[level] for level in end_levels)))
        if "S1" in self._vertebrae and self._select_supported(["sacral_slope"], "S1"):
            self.measurements.append(measure_sacral_slope(self._bodies["S1"], superior_axis))

    def _add_cobb_angle(self, is_side_known: bool) -> None:
        """Add the Cobb angle, unless a body extends beyond the slices. The remaining ones would understate a curve."""
        bodies = self._list_valid_bodies("cobb_angle")
        reasons = [reason for level in self._vertebrae if (reason := self._find_reason("cobb_angle", level))]
        if Limitation.OFF_MIDLINE.reason in reasons or any(
            body.has_both_endplates and not body.shape.in_3d for body in bodies
        ):
            self.unmeasured.append(Unmeasured("cobb_angle", None, THIN_STACK_REASON))
        elif cobb_angle := measure_cobb_angle(bodies):
            self.measurements.append(cobb_angle if is_side_known else replace(cobb_angle, note=""))
        else:
            reason = mode(reasons) if reasons else "too few bodies show their coronal tilt"
            self.unmeasured.append(Unmeasured("cobb_angle", None, reason))

    def _add_items(self, names: Sequence[str], items: Iterable[Measurement | Unmeasured]) -> None:
        """Add those of `items` whose name is in `names`."""
        for item in (item for item in items if item.name in names):
            if isinstance(item, Measurement):
                self.measurements.append(item)
            else:
                self.unmeasured.append(item)

    def _select_supported(self, names: Sequence[str], *levels: str) -> list[str]:
        """Return those of `names` that all the vertebrae `levels` support, and add the others to `unmeasured`."""
        supported_names = []
        for name in names:
            if reason := next(filter(None, (self._find_reason(name, level) for level in levels)), None):
                level = None if MEASUREMENT_DEFINITIONS[name].scope == "spine" else "-".join(levels)
                self.unmeasured.append(Unmeasured(name, level, reason, levels))
            else:
                supported_names.append(name)
        return supported_names

    def _list_valid_bodies(self, name: str) -> list[MeasurableBody]:
        return [body for level, body in self._bodies.items() if not self._find_reason(name, level)]

    def _find_reason(self, name: str, level: str) -> str | None:
        """Return why the vertebra `level` cannot take part in the measurement `name`, or None if it can."""
        if level not in self._bodies:
            return find_shape_limitation(self._column, self._vertebrae[level]).reason
        if limitation := find_limitation(name, self._bodies[level]):
            return limitation.reason
        # An image without a pixel size has no scanner axes either, which the sacral slope needs.
        needs_spacing = MEASUREMENT_DEFINITIONS[name].unit in ("mm", "HU") or name == "sacral_slope"
        return NO_SPACING_REASON if needs_spacing and not self._provenance.spacing_known else None


def find_shape_limitation(vertebral_column: Column, vertebra: Vertebra) -> Limitation:
    """Return why `vertebra` has no shape: a defect of the scan, or else `NOT_OUTLINED`."""
    limitation = (
        vertebral_column.shape_limitations[vertebral_column.find_body_index(vertebra.ras)]
        if len(vertebral_column)
        else None
    )
    return limitation or Limitation.NOT_OUTLINED


def find_measurement_value(measurements: Sequence[Measurement], name: str, level: str | None) -> float | None:
    """Return the value of the measurement `name` at `level`, or None if `measurements` does not include it.

    Raises:
        InputError: If no scan could have this measurement, so that a typing error does not silently give None.
    """
    if name not in MEASUREMENT_DEFINITIONS:
        raise InputError(f"There is no measurement {name!r}. Choose from {', '.join(MEASUREMENT_DEFINITIONS)}.")
    levels = [] if level is None else [parse_level(part) for part in str(level).split("-")]
    if len(levels) != LEVEL_COUNT_BY_SCOPE[MEASUREMENT_DEFINITIONS[name].scope]:
        raise InputError(f"{name} takes {LEVEL_EXAMPLES[MEASUREMENT_DEFINITIONS[name].scope]}, not {level!r}.")
    key = name, "-".join(levels) or None
    return next((item.value for item in measurements if (item.name, item.level) == key), None)


def _build_attenuation_measurement(
    body: MeasurableBody, attenuation: Attenuation, has_contrast_agent: bool
) -> Measurement:
    note = CONTRAST_NOTE if has_contrast_agent else ""
    return Measurement(
        "attenuation", body.level, attenuation.mean, body.label, (body.level,), region=attenuation.region, note=note
    )

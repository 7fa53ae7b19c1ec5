"""Measurements of one vertebral body: its three heights, its height loss and its Genant grade."""

from collections.abc import Iterator
from dataclasses import replace

from SpineLabelerLib.measurement.bodies import MeasurableBody
from SpineLabelerLib.measurement.definitions import Measurement, Unmeasured
from SpineLabelerLib.measurement.deformities import Deformity, DeformityType
from SpineLabelerLib.measurement.expected_heights import HEIGHT_SITES

NO_GRADE_REASONS = {
    DeformityType.DEPRESSED_ENDPLATE: "the endplate is depressed, with too little height loss for a grade",
    DeformityType.BORDERLINE: "the height loss is borderline",
}
NO_HEIGHT_LOSS_REASONS = {
    DeformityType.INDETERMINATE: "the body may be low, but within the measurement error",
    DeformityType.POSTERIOR_WEDGE: "the body is low only posteriorly, which is not a Genant deformity",
    DeformityType.PARTIAL_SECTION: "the outline is low, but too shallow to be the body's midline section",
    DeformityType.MILD_CERVICAL: "a mild deformity of a cervical body is not graded",
    DeformityType.IMMATURE: "the shape or size is that of a child's vertebra",
}


def measure_vertebra(body: MeasurableBody, deformity: Deformity | None) -> Iterator[Measurement | Unmeasured]:
    """Yield the three heights of `body`, followed by its height loss and Genant grade if it has a `deformity`."""
    heights = [
        Measurement(f"{site}_height", body.level, float(height), body.label, (body.level,), (line,))
        for site, height, line in zip(HEIGHT_SITES, body.shape.heights, body.height_lines, strict=True)
    ]
    if deformity is None:
        yield from heights
    elif reason := NO_HEIGHT_LOSS_REASONS.get(deformity.type):
        yield from heights
        yield from (Unmeasured(name, body.level, reason, (body.level,)) for name in ("height_loss", "genant_grade"))
    else:
        for height, expected in zip(heights, deformity.expected_heights, strict=True):
            yield replace(height, expected=float(expected))
        reduced_height = heights[deformity.site_index]
        note = "" if deformity.type == DeformityType.NONE else HEIGHT_SITES[deformity.site_index]
        yield replace(reduced_height, name="height_loss", value=deformity.loss_percent, note=note)
        if reason := NO_GRADE_REASONS.get(deformity.type):
            yield Unmeasured("genant_grade", body.level, reason, (body.level,))
        else:
            yield replace(reduced_height, name="genant_grade", value=deformity.grade)

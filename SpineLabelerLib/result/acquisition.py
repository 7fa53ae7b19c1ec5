"""Apply the facts of a DICOM header to a result that was computed from the voxels alone, as in Slicer."""

from dataclasses import replace

from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.result.spine import Spine, replace_shapes
from SpineLabelerLib.shapes.validity import apply_image_kind


def apply_scan_source(spine: Spine, source: ScanSource) -> Spine:
    """Return `spine` with the acquisition settings of `source`, and the limitations of its image kind."""
    spine = replace(spine, provenance=spine.provenance.replace_settings(source))
    return replace_shapes(spine, apply_image_kind(spine.column, source.image_kind))

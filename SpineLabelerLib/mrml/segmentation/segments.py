"""The segment of one vertebral body. A tag stores the body's center, so that renaming does not depend on the voxels."""

import re

import numpy as np
import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.mrml.nodes import Node

CENTER_TAG = "SpineLabeler.Centre"
"""The body's center, in the segmentation's local coordinates."""
LABEL_TAG = "SpineLabeler.Label"
"""The label that `relabel_segment` last assigned."""
TERMINOLOGY_TAG = "TerminologyEntry"
"""Defined by Slicer."""
UNASSIGNED_LABEL = "No level"
"""For a segment whose control point was deleted or moved to another body."""
UNASSIGNED_COLOR = (150, 150, 150)
COLOR_TOLERANCE = 0.01
"""Exceeds the rounding error of a color component, from 0 to 1, in a saved scene."""


def create_segment(mask: Volume, center: Array) -> Node:
    """Return an unassigned segment with a closed surface. Both arguments are in the segmentation's coordinates."""
    image = slicer.vtkOrientedImageData()
    image.SetDimensions(*mask.voxels.shape[::-1])
    image.GetPointData().SetScalars(numpy_to_vtk(mask.voxels.ravel(), deep=True))
    image.SetImageToWorldMatrix(slicer.util.vtkMatrixFromArray(mask.ijk_to_ras))
    segment, converter = slicer.vtkSegment(), slicer.vtkSegmentationConverter
    segment.AddRepresentation(converter.GetBinaryLabelmapRepresentationName(), image)
    reset_segment_label(segment)
    set_body_center(segment, center)
    temporary_segmentation = slicer.vtkSegmentation()  # Only a segmentation can convert representations.
    temporary_segmentation.AddSegment(segment)
    temporary_segmentation.CreateRepresentation(converter.GetClosedSurfaceRepresentationName())
    temporary_segmentation.RemoveAllSegments()
    return segment


def create_canal_segment(mask: Volume) -> Node:
    """Return the segment of the thecal sac. It has no body center, so it is never renamed."""
    from SpineLabelerLib.writers.segments import CANAL_SEGMENT  # Deferred, because it loads the DICOM code tables.

    segment = create_segment(mask, np.zeros(3))
    segment.RemoveTag(CENTER_TAG)
    segment.SetName(CANAL_SEGMENT.name)
    segment.SetColor(*np.divide(CANAL_SEGMENT.color, 255))
    segment.SetTag(TERMINOLOGY_TAG, CANAL_SEGMENT.terminology)
    return segment


def reset_segment_label(segment: Node) -> None:
    """Give `segment` the name, color and terminology of `UNASSIGNED_LABEL`, and no body center."""
    segment.SetName(UNASSIGNED_LABEL)
    segment.SetTag(LABEL_TAG, UNASSIGNED_LABEL)
    segment.RemoveTag(CENTER_TAG)
    color, terminology = _get_color_and_terminology(UNASSIGNED_LABEL)
    segment.SetColor(*color)
    segment.SetTag(TERMINOLOGY_TAG, terminology)


def find_body_center(segment: Node) -> Array | None:
    """Return the (3,) center stored in `segment`, or None if the user created the segment."""
    text = _get_tag(segment, CENTER_TAG)
    return np.array(text.split(), float) if text else None


def set_body_center(segment: Node, center: Array) -> None:
    segment.SetTag(CENTER_TAG, " ".join(f"{coordinate:.3f}" for coordinate in center))


def relabel_segment(segment: Node, label: str) -> None:
    """Assign `label` to `segment`, preserving the user's color, terminology and additions to the name.

    For example, the label "L3" turns the name "L4 fracture" into "L3 fracture".
    """
    old_label = _get_tag(segment, LABEL_TAG)
    if label == old_label:
        return
    old_color, old_terminology = _get_color_and_terminology(old_label)
    color, terminology = _get_color_and_terminology(label)
    segment.SetTag(LABEL_TAG, label)
    old_level = re.escape(old_label.removesuffix("?"))
    segment.SetName(re.sub(rf"(?<![A-Za-z0-9]){old_level}\??(?![A-Za-z0-9])", label, segment.GetName()))
    if np.allclose(segment.GetColor(), old_color, rtol=0, atol=COLOR_TOLERANCE):
        segment.SetColor(*color)
    if _get_tag(segment, TERMINOLOGY_TAG) == old_terminology:
        segment.SetTag(TERMINOLOGY_TAG, terminology)


def _get_color_and_terminology(label: str) -> tuple[Array, str]:
    """Return the default RGB color, from 0 to 1, and the terminology entry for `label`."""
    from SpineLabelerLib.writers.segments import (
        get_segment_properties,  # Deferred, because it loads the DICOM code tables.
    )

    if label == UNASSIGNED_LABEL:  # Every uncertain label has the code of a vertebra of unspecified level.
        return np.divide(UNASSIGNED_COLOR, 255), get_segment_properties("L1?").terminology
    description = get_segment_properties(label)
    return np.divide(description.color, 255), description.terminology


def _get_tag(segment: Node, name: str) -> str:
    value = vtk.reference("")
    segment.GetTag(name, value)
    return str(value)

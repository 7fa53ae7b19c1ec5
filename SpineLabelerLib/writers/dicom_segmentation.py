"""Write the masks of a structure as a DICOM segmentation.

Consumers place a segmentation in two ways: OHIF overlays each frame on its source image pixel by pixel, and dcmqi,
which Slicer uses, stacks the frames along their normal. The source images must form a grid on which both are correct.
"""

from collections.abc import Sequence
from pathlib import Path

import highdicom
import numpy as np
from highdicom.color import CIELabColor
from highdicom.seg import Segmentation, SegmentDescription
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from scipy import ndimage

import SpineLabelerLib
from SpineLabelerLib.geometry.arrays import Array, normalize_vectors, transform_points
from SpineLabelerLib.geometry.volume import LPS_TO_RAS, Volume
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.writers.dicom_common import (
    HeadersByPath,
    create_frame_references,
    create_instance_reference,
    create_placeholder_image,
    create_series_arguments,
    group_by_series,
    transfer_to_frames,
)
from SpineLabelerLib.writers.export_context import MANUFACTURER_MODEL_NAME, ExportContext
from SpineLabelerLib.writers.segments import CATEGORY_CODE, SegmentProperties
from SpineLabelerLib.writers.source_images import create_dataset, format_decimal_strings, read_headers, sanitize_headers
from SpineLabelerLib.writers.structures import Structure

GRID_TOLERANCE_VOXELS = 1e-4
"""An error of this size per voxel accumulates to less than half a voxel over the longest row."""
MAX_FRAME_OFFSET_PIXELS = 0.5
"""The largest displacement of a frame's corner that stacking the frames along their normal may cause."""
POSITION_TOLERANCE_MM = 0.01
"""Frames that are closer than this along their normal are at the same position."""
SPACING_TOLERANCE = 0.1
"""The relative variation of the slice spacing that rounded positions cause."""


def write_dicom_segmentation(context: ExportContext, path: Path) -> None:
    """Write one frame per segment and source image. Raise `OutputError` if the images do not form one stack."""
    with context.open_dicom_frames() as frames:
        spine, headers = transfer_to_frames(context.spine, frames), sanitize_headers(read_headers(frames))
    first_header = headers[frames[0].path]
    if "FrameOfReferenceUID" not in first_header:
        raise OutputError("these images have no position or no pixel size, which a segmentation needs. Use .seg.nrrd.")
    stack = _stack_frames(frames)
    label_planes = {
        frame: labels for frame in stack if (labels := _resample_to_frame(context.export_masks, frame)).any()
    }
    if not label_planes:
        raise OutputError("no structure has a mask, and a DICOM segmentation cannot be empty.")
    labeled_frames, labels = list(label_planes), np.stack(list(label_planes.values()))
    with suppress_dicom_warnings():
        segmentation = _create_segmentation(
            labeled_frames,
            labels,
            context.list_segments(labels, spine),
            context.structure,
            _compute_slice_spacing(stack),
            create_placeholder_image(first_header),
            f"{context.structure.title} ({spine.status})",
        )
        segmentation.SpecificCharacterSet = first_header.SpecificCharacterSet
        _set_image_references(segmentation, labeled_frames, frames, headers)
        segmentation.save_as(path)


def _stack_frames(frames: Sequence[DicomFrame]) -> list[DicomFrame]:
    """Return one frame per position, sorted along the normal, or raise `OutputError` if they are not aligned."""
    first = frames[0]
    row_count, column_count = first.shape
    corners = np.array([[0, 0, 0], [column_count, 0, 0], [0, row_count, 0]])
    ras_to_first = np.linalg.inv(first.pixel_to_ras)
    for frame in frames:
        offsets = transform_points(ras_to_first @ frame.pixel_to_ras, corners) - corners
        offsets[:, 2] -= offsets[0, 2]
        if frame.shape != first.shape or np.abs(offsets).max() > MAX_FRAME_OFFSET_PIXELS:
            raise OutputError(
                "these images do not form one rectangular stack, as with a tilted gantry, several stations or angled "
                "blocks, so viewers would misplace or reject a DICOM segmentation. Use .seg.nrrd."
            )
    sorted_frames = sorted(frames, key=lambda frame: frame.origin @ first.normal)
    gaps_mm = np.diff([frame.origin @ first.normal for frame in sorted_frames], prepend=-np.inf)
    return [frame for frame, gap_mm in zip(sorted_frames, gaps_mm, strict=True) if gap_mm > POSITION_TOLERANCE_MM]


def _compute_slice_spacing(stack: Sequence[DicomFrame]) -> float:
    """Return the regular distance between frames in mm, ignoring missing slices. For one frame, its thickness."""
    if len(stack) == 1:
        return _get_slice_thickness(stack[0])
    gaps_mm = np.diff([frame.origin @ stack[0].normal for frame in stack])
    typical_gap_mm = np.percentile(gaps_mm, 25, method="lower")
    return float(gaps_mm[np.isclose(gaps_mm, typical_gap_mm, rtol=SPACING_TOLERANCE)].mean())


def _get_slice_thickness(frame: DicomFrame) -> float:
    return float(np.linalg.norm(frame.pixel_to_ras[:3, 2]))


def _get_lps_position(frame: DicomFrame) -> list[float]:
    """Return the ImagePositionPatient of `frame`."""
    return (LPS_TO_RAS @ frame.pixel_to_ras)[:3, 3].round(6).tolist()


def _resample_to_frame(masks: Volume, frame: DicomFrame) -> Array:
    """Return the (rows, columns) nearest-neighbor labels. The two grids differ where slices are missing or uneven."""
    pixel_to_ijk = np.linalg.inv(masks.ijk_to_ras) @ frame.pixel_to_ras
    k = round(pixel_to_ijk[2, 3])
    is_grid_plane = np.allclose(pixel_to_ijk[:3, [0, 1, 3]], np.diag([1, 1, k]), rtol=0, atol=GRID_TOLERANCE_VOXELS)
    if is_grid_plane and 0 <= k < len(masks.voxels) and masks.voxels.shape[1:] == frame.shape:
        return masks.voxels[k]
    pixel_to_kji = pixel_to_ijk[np.ix_([2, 1, 0, 3], [2, 1, 0, 3])]
    return ndimage.affine_transform(masks.voxels, pixel_to_kji, 0, (1, *frame.shape), order=0, mode="grid-constant")[0]


def _create_segmentation(
    frames: Sequence[DicomFrame],
    labels: Array,
    segments: Sequence[SegmentProperties],
    structure: Structure,
    slice_spacing_mm: float,
    placeholder: Dataset,
    description: str,
) -> Segmentation:
    """Return a BINARY segmentation, the type that all viewers read, of (frames, rows, columns) `labels`."""
    segment_numbers = np.zeros(256, np.uint8)
    segment_numbers[[segment.value for segment in segments]] = range(1, len(segments) + 1)
    column_step, row_step = (LPS_TO_RAS @ frames[0].pixel_to_ras)[:3, :2].T
    pixel_spacing = np.linalg.norm([row_step, column_step], axis=1).tolist()
    thickness_mm = _get_slice_thickness(frames[0])
    orientation = [*normalize_vectors(column_step), *normalize_vectors(row_step)]
    # highdicom compares the segmentation's geometry with the source image's, so the placeholder needs one.
    placeholder.update(
        create_dataset(
            ImagePositionPatient=_get_lps_position(frames[0]),
            ImageOrientationPatient=orientation,
            PixelSpacing=pixel_spacing,
            SliceThickness=thickness_mm,
        )
    )
    segmentation = Segmentation(
        [placeholder],
        segment_numbers[labels],
        "BINARY",
        [_create_segment_description(number, segment, structure) for number, segment in enumerate(segments, 1)],
        plane_positions=[highdicom.PlanePositionSequence("PATIENT", _get_lps_position(frame)) for frame in frames],
        plane_orientation=highdicom.PlaneOrientationSequence("PATIENT", orientation),
        pixel_measures=highdicom.PixelMeasuresSequence(pixel_spacing, thickness_mm),
        content_label=structure.label_scheme.name,
        content_description=description,
        **create_series_arguments("SEG", description),
    )
    # dcmqi uses this as the voxel depth. highdicom overwrites a value passed to it, with 1 mm for a single slice.
    (pixel_measures,) = segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence
    pixel_measures.SpacingBetweenSlices = format_decimal_strings(slice_spacing_mm)
    return segmentation


def _create_segment_description(
    segment_number: int, segment: SegmentProperties, structure: Structure
) -> SegmentDescription:
    algorithm = highdicom.AlgorithmIdentificationSequence(
        MANUFACTURER_MODEL_NAME, codes.DCM.ArtificialIntelligence, SpineLabelerLib.__version__
    )
    description = SegmentDescription(
        segment_number,
        segment.name,
        CATEGORY_CODE,
        segment.code,
        "AUTOMATIC",
        algorithm,
        display_color=CIELabColor.from_rgb(*segment.color),
    )
    description.SegmentDescription = structure.segment_description
    return description


def _set_image_references(
    segmentation: Dataset, labeled_frames: Sequence[DicomFrame], frames: Sequence[DicomFrame], headers: HeadersByPath
) -> None:
    """Replace highdicom's references to the placeholder image with references to the source images."""
    segmentation.SourceImageSequence = create_frame_references(frames, headers)
    segmentation.ReferencedSeriesSequence = [
        create_dataset(
            SeriesInstanceUID=series_uid,
            ReferencedInstanceSequence=[
                create_instance_reference(headers[path])
                for path in dict.fromkeys(frame.path for frame in series_frames)
            ],
        )
        for series_uid, series_frames in group_by_series(frames).items()
    ]
    positions = np.array([_get_lps_position(frame) for frame in labeled_frames])
    for functional_groups in segmentation.PerFrameFunctionalGroupsSequence:
        position = np.array(functional_groups.PlanePositionSequence[0].ImagePositionPatient, float)
        source_frame = labeled_frames[np.linalg.norm(positions - position, axis=1).argmin()]
        functional_groups.DerivationImageSequence = [_create_derivation_item(source_frame, headers)]


def _create_derivation_item(frame: DicomFrame, headers: HeadersByPath) -> Dataset:
    (reference,) = create_frame_references([frame], headers)
    purpose = codes.DCM.SourceImageForImageProcessingOperation
    reference.PurposeOfReferenceCodeSequence = [highdicom.sr.CodedConcept.from_code(purpose)]
    reference.SpatialLocationsPreserved = "YES"
    method = highdicom.sr.CodedConcept("113076", "DCM", "Segmentation")
    return create_dataset(DerivationCodeSequence=[method], SourceImageSequence=[reference])

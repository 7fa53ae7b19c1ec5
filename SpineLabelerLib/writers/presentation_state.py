"""Write a DICOM presentation state, which overlays the levels on the source images in a PACS viewer.

A viewer that applies a presentation state ignores the images' rescale, window, polarity and pixel aspect ratio, so the
state repeats all four. highdicom supports only images of one size and rescale, so it creates the file for the first
image, and this module writes the sequences that reference individual images.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import highdicom
import numpy as np
from highdicom.pr import AnnotationUnitsValues, GraphicLayer, GraphicObject, TextObject
from pydicom.dataset import Dataset

from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.readers.dicom.attributes import FrameAttributes
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.pixels import decode_stored_values
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.readers.scans import open_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import OutputError
from SpineLabelerLib.writers.dicom_common import (
    HeadersByPath,
    create_frame_references,
    create_placeholder_image,
    create_series_arguments,
    group_by_series,
    transfer_to_frames,
)
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.source_images import SourceImages, create_dataset, format_decimal_strings
from SpineLabelerLib.writers.study_series import list_diagnostic_series, select_compatible_series

MAX_SLICE_DISTANCE_MM = 30.0
"""A sagittal or coronal slice is annotated with the vertebrae within this distance of it."""
MIN_AXIAL_COSINE = 0.5
"""A slice whose normal is within 60 degrees of the craniocaudal axis is axial, and is annotated with one level."""
LAYER_NAME = "VERTEBRAE"
BONE_WINDOW_HU = (400.0, 1800.0)
"""Center and width, for CT images that define no window."""
WINDOW_PERCENTILES = (0.5, 99.5)
"""The window for other images that define none, as percentiles of the middle slice."""

Window = tuple[float, float]
"""Center and width."""


def write_presentation_state(context: ExportContext, path: Path) -> None:
    """Write a grayscale presentation state for the scan and for the aligned diagnostic series of its study.

    As the standard requires, it repeats the images' patient and study.
    """
    with context.open_dicom_series() as selection, ExitStack() as open_scans:
        spine = transfer_to_frames(context.spine, selection.frames)
        images = SourceImages.from_frames(selection.frames)
        if not images.is_grayscale:
            raise OutputError("these are colour images, and a greyscale presentation state cannot apply to them.")
        if not _has_labels(spine, selection.frames):
            raise OutputError("no vertebra lies in these images, so there is nothing to show on them.")
        other_scans = [open_scans.enter_context(open_scan(scan)) for scan in context.other_scans]
        other_files = [file for scan in other_scans if not isinstance(scan, Path) for file in scan.files]
        candidates = [
            series for series in list_diagnostic_series(selection, other_files) if _has_labels(spine, series.frames)
        ]
        _write_state(spine, path, [images, *select_compatible_series(candidates, selection, images)])


def _has_labels(spine: Spine, frames: Sequence[DicomFrame]) -> bool:
    return any(_locate_labels(spine, frame) for frame in frames)


@suppress_dicom_warnings()
def _write_state(spine: Spine, path: Path, all_series: Sequence[SourceImages]) -> None:
    frames = [frame for series in all_series for frame in series.frames]
    headers = {file: header for series in all_series for file, header in series.headers.items()}
    state = _create_empty_state(headers[frames[0].path], f"Vertebra names ({spine.status})")
    state.ReferencedSeriesSequence = _create_series_references(frames, headers)
    state.DisplayedAreaSelectionSequence = _create_displayed_areas(frames, headers)
    state.GraphicLayerSequence = [GraphicLayer(LAYER_NAME, 1)]
    state.GraphicAnnotationSequence = [
        _create_annotation(labels, frame, headers) for frame in frames if (labels := _locate_labels(spine, frame))
    ]
    _add_grayscale_transforms(state, all_series, headers)
    state.save_as(path)


def _create_empty_state(header: Dataset, description: str) -> Dataset:
    """Return a state with the patient, study, series and equipment. The caller must replace its image references."""
    state = highdicom.pr.GrayscaleSoftcopyPresentationState(
        [create_placeholder_image(header)],
        content_label=LAYER_NAME,
        content_description=description,
        **create_series_arguments("PR", description),
    )
    state.SpecificCharacterSet = header.SpecificCharacterSet
    state.PatientName = header.PatientName or "^"  # Also an empty name, but dcmtk's viewer rejects a blank one.
    state.BodyPartExamined = "SPINE"
    return state


def _create_series_references(frames: Sequence[DicomFrame], headers: HeadersByPath) -> list[Dataset]:
    return [
        create_dataset(SeriesInstanceUID=uid, ReferencedImageSequence=create_frame_references(series_frames, headers))
        for uid, series_frames in group_by_series(frames).items()
    ]


def _create_displayed_areas(frames: Sequence[DicomFrame], headers: HeadersByPath) -> list[Dataset]:
    """Return one area, covering the whole image, per combination of matrix size and pixel spacing."""
    frames_by_geometry = defaultdict(list)
    for frame in frames:
        column_spacing, row_spacing = np.linalg.norm(frame.pixel_to_ras[:3, :2], axis=0).round(4)
        frames_by_geometry[frame.shape, (row_spacing, column_spacing), frame.spacing_known].append(frame)
    areas = []
    for ((row_count, column_count), pixel_spacing, is_spacing_known), area_frames in frames_by_geometry.items():
        area = create_dataset(
            ReferencedImageSequence=create_frame_references(area_frames, headers),
            DisplayedAreaTopLeftHandCorner=[1, 1],
            DisplayedAreaBottomRightHandCorner=[column_count, row_count],
            PresentationSizeMode="SCALE TO FIT",
        )
        if is_spacing_known:
            area.PresentationPixelSpacing = format_decimal_strings(*pixel_spacing)
        else:
            area.PresentationPixelAspectRatio = [1, 1]
        areas.append(area)
    return areas


def _add_grayscale_transforms(state: Dataset, all_series: Sequence[SourceImages], headers: HeadersByPath) -> None:
    """Add the rescale, the windows and the polarity.

    A state holds one rescale. If those of the frames differ, it gets none, and the windows are given in stored values.
    """
    frames = [frame for series in all_series for frame in series.frames]
    first = frames[0]
    slope, intercept = first.rescale if len({frame.rescale for frame in frames}) == 1 else (1.0, 0.0)
    if (slope, intercept) != (1.0, 0.0):
        state.RescaleSlope, state.RescaleIntercept = format_decimal_strings(slope, intercept)
        state.RescaleType = "HU" if first.modality == "CT" else "US"  # "US" means unspecified.
    windows = [window for series in all_series for window in _list_windows(series)]
    frames_by_window = defaultdict(list)
    for frame, (center, width) in zip(frames, windows, strict=True):
        frame_slope, frame_intercept = frame.rescale
        stored_center, stored_width = (center - frame_intercept) / frame_slope, width / frame_slope
        frames_by_window[stored_center * slope + intercept, max(1.0, abs(stored_width * slope))].append(frame)
    state.SoftcopyVOILUTSequence = [
        create_dataset(
            ReferencedImageSequence=create_frame_references(window_frames, headers),
            WindowCenter=format_decimal_strings(center),
            WindowWidth=format_decimal_strings(width),
        )
        for (center, width), window_frames in frames_by_window.items()
    ]
    state.PresentationLUTShape = "INVERSE" if all_series[0].is_inverted else "IDENTITY"


def _list_windows(series: SourceImages) -> list[Window]:
    """Return the window of each frame. A frame without one gets that of another frame of `series`, or a default."""
    frames = series.frames
    windows = [_find_window(FrameAttributes(series.original_headers[frame.path], frame.index)) for frame in frames]
    default_window = next(filter(None, windows), None) or _compute_default_window(frames[len(frames) // 2])
    return [window or default_window for window in windows]


def _find_window(attributes: FrameAttributes) -> Window | None:
    """Return the first window with a positive width. A state can hold only one window per image."""
    windows = zip(attributes.get_numbers("WindowCenter"), attributes.get_numbers("WindowWidth"), strict=False)
    return next(((center, width) for center, width in windows if width > 0), None)


def _compute_default_window(frame: DicomFrame) -> Window:
    """Return a window for images without one, which a viewer would map from the full 16-bit range and show black."""
    if frame.modality == "CT":
        return BONE_WINDOW_HU
    (stored_pixels,) = decode_stored_values([frame])
    slope, intercept = frame.rescale
    low, high = np.percentile(stored_pixels[frame.index], WINDOW_PERCENTILES) * slope + intercept
    return (low + high) / 2, high - low


def _create_annotation(labels: Sequence[tuple[str, Array]], frame: DicomFrame, headers: HeadersByPath) -> Dataset:
    """Return the annotation item of `frame`.

    Anchor points are invisible, because Weasis draws text 50 pixels below a visible one, which can be a whole level.
    """
    units = AnnotationUnitsValues.PIXEL
    return create_dataset(
        ReferencedImageSequence=create_frame_references([frame], headers),
        GraphicLayer=LAYER_NAME,
        GraphicObjectSequence=[GraphicObject("POINT", pixel[None], units) for _, pixel in labels],
        TextObjectSequence=[
            TextObject(text, units, anchor_point=tuple(pixel), anchor_point_visible=False) for text, pixel in labels
        ],
    )


def _locate_labels(spine: Spine, frame: DicomFrame) -> list[tuple[str, Array]]:
    """Return each label within `frame` and its (column, row), measured from the outer corner of the first pixel."""
    if abs(frame.normal @ spine.orientation[SUPERIOR]) > MIN_AXIAL_COSINE:
        point = spine.intersect_plane(frame.origin, frame.normal)
        level = spine.level_at(point) if point else None
        points = [(spine.label(level), point)] if point and level else []
    else:
        points = [
            (spine.label(vertebra), vertebra.ras)
            for vertebra in spine.vertebrae
            if abs((vertebra.ras - frame.origin) @ frame.normal) <= MAX_SLICE_DISTANCE_MM
        ]
    ras_to_pixel = np.linalg.inv(frame.pixel_to_ras)
    pixels = [(text, transform_points(ras_to_pixel, ras)[:2] + 0.5) for text, ras in points]
    return [(text, pixel) for text, pixel in pixels if (pixel >= 0).all() and (pixel <= frame.shape[::-1]).all()]

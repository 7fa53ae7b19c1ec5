"""Select the other series of a study that a presentation state covers."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from SpineLabelerLib.readers.dicom.contrast import ImageType
from SpineLabelerLib.readers.dicom.headers import DicomFrame, group_by_series, read_frames
from SpineLabelerLib.readers.dicom.series import DicomSeries, split_series
from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection
from SpineLabelerLib.readers.dicom.stacking import stack_slices
from SpineLabelerLib.result.identity import is_series_aligned
from SpineLabelerLib.system.errors import InputError, OutputError
from SpineLabelerLib.writers.source_images import SourceImages

NON_DIAGNOSTIC_IMAGE_TYPES = (ImageType.LOCALIZER, ImageType.PROCESSED, ImageType.NOT_MAGNITUDE)
OMISSION_WARNING = "The presentation state omits series %s: %s"
MISALIGNMENT_REASON = "its images do not confirm the positions of the labelled scan, so the patient may have moved."

logger = logging.getLogger(__name__)


def list_diagnostic_series(selection: SeriesSelection, other_files: Sequence[Path]) -> list[DicomSeries]:
    """Return the diagnostic series with the patient, study and modality of `selection`, other than its own.

    Args:
        selection: The labeled series. The other files of its input are searched.
        other_files: Further DICOM files to search, as absolute paths.
    """
    selected = {(frame.path.absolute(), frame.index) for frame in selection.frames}
    single_frame_files = {frame.path.absolute() for frame in selection.frames if frame.frames_in_file == 1}
    files = [file for file in dict.fromkeys([*selection.files, *other_files]) if file not in single_frame_files]
    try:
        frames = [frame for frame in read_frames(files) if (frame.path, frame.index) not in selected]
    except InputError:  # Every other file is damaged, which the result's notes state.
        return []
    all_series = []
    for group in group_by_series([frame for frame in frames if _is_diagnostic(frame, selection.frames[0])]):
        try:
            all_series += split_series(group)
        except InputError as error:
            logger.warning(OMISSION_WARNING, group[0].series_number or "without a number", error)
    return all_series


def _is_diagnostic(frame: DicomFrame, reference: DicomFrame) -> bool:
    """Return whether `frame` is an intact diagnostic image with a position, in the study of `reference`."""
    return (
        (frame.patient, frame.study, frame.modality) == (reference.patient, reference.study, reference.modality)
        and not frame.error_message
        and frame.has_position
        and frame.spacing_known
        and frame.contrast.image_type not in NON_DIAGNOSTIC_IMAGE_TYPES
    )


def select_compatible_series(
    candidates: Sequence[DicomSeries], selection: SeriesSelection, selected_images: SourceImages
) -> Iterator[SourceImages]:
    """Yield the `candidates` that are aligned with `selection` and can share its state. Log a warning for the rest."""
    reference_frame = selection.frames[0]
    if not candidates or not (reference_frame.has_position and reference_frame.spacing_known):
        return
    reference_stacks = [stack_slices(stack) for series in selection.series for stack in series.stacks]
    referenced_frames = _get_frame_keys(selected_images)
    for series in candidates:
        try:
            images = SourceImages.from_frames(series.frames)
            if _get_frame_keys(images) <= referenced_frames:  # Copies of files that are already referenced.
                continue
            reason = _find_incompatibility(images, selected_images, referenced_frames)
            if reason is None and not is_series_aligned(series, reference_frame, reference_stacks):
                reason = MISALIGNMENT_REASON
        except (InputError, OutputError):  # The message may have a path, which must not reach a batch's tables.
            reason = "its files are damaged, or their UIDs are missing or repeated."
        if reason:
            logger.warning(OMISSION_WARNING, series, reason)
        else:
            referenced_frames |= _get_frame_keys(images)
            yield images


def _get_frame_keys(images: SourceImages) -> set[tuple[str, int]]:
    """Return the SOPInstanceUID and the index of each frame."""
    return {(images.headers[frame.path].SOPInstanceUID, frame.index) for frame in images.frames}


def _find_incompatibility(
    images: SourceImages, selected_images: SourceImages, referenced_frames: set[tuple[str, int]]
) -> str | None:
    """Return the reason that one presentation state cannot reference both `images` and `selected_images`, if any."""
    if not referenced_frames.isdisjoint(_get_frame_keys(images)):
        return "it repeats the SOPInstanceUID of another series."
    if images.get_values("SOPClassUID") != selected_images.get_values("SOPClassUID"):
        return "it has another SOP class, and a state can refer to only one."
    if not images.is_grayscale or images.is_inverted != selected_images.is_inverted:
        return "it has another photometric interpretation, and a state can hold only one."
    rescales, selected_rescales = ({frame.rescale for frame in item.frames} for item in (images, selected_images))
    # With differing rescales a viewer shows stored values. That is harmless on MR, whose values have no unit.
    if images.frames[0].modality == "CT" and len(selected_rescales) == 1 and rescales != selected_rescales:
        return "it has another rescale to Hounsfield units, and a state can hold only one."
    return None

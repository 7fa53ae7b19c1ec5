"""Verify that a result belongs to a scan. Every interface that combines a result with images calls this module.

The evidence, from the strongest:

1. The fingerprint identifies the labeled scan in any file format and axis order.
2. DICOM identifiers identify another series of the same exam.
3. Otherwise the vertebral bodies are segmented again at the result's positions, and must coincide with the stored ones.
   This covers results of format 1, which have no fingerprint, and copies that were cropped, resampled or rounded.
"""

from __future__ import annotations

import hashlib
import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from SpineLabelerLib.geometry.arrays import compute_level_heights
from SpineLabelerLib.geometry.orientations import SUPERIOR
from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import has_onnxruntime
from SpineLabelerLib.readers.overlap import MIN_CROSS_CONTRAST_CORRELATION, Agreement, compare_overlap
from SpineLabelerLib.readers.scans import as_volume, read_scan
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.shapes.fitting import fit_body_shapes
from SpineLabelerLib.shapes.network import load_shape_network
from SpineLabelerLib.spine.vertebra import Status
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.readers.dicom.headers import DicomFrame
    from SpineLabelerLib.readers.dicom.series import DicomSeries
    from SpineLabelerLib.readers.dicom.series_selection import SeriesSelection

MAX_DEVIATION_MM = 1.75
"""The largest median deviation of the bodies for a match on a finely sampled scan.

On training MR, results of format 1 deviated by up to 1.43 mm on their own scan, and T1 results by up to 1.58 mm on the
same exam's T2. Of 4,830 pairs of different patients on one grid, the closest deviated by 1.81 mm and the next by 2.51.
"""
MAX_DEVIATION_LEVELS = 0.05
"""`MAX_DEVIATION_MM` as a fraction of a lumbar level's height, for large spines and images with no pixel size."""
MAX_THICK_SLICE_DEVIATION_MM = 3.0
"""The tolerance grows with the voxel height up to this value: format 1 deviated by 2.8 mm on CT of 5 mm slices."""
MAX_MOTION_MM = 6.0
"""A deviation between the tolerance and this value can be either patient motion or another patient."""
LATERAL_WEIGHT = 0.25
"""The weight of left-right deviations, which sagittal slices resolve poorly."""
MIN_MATCHED_BODY_COUNT = 2
MIN_RESOLVING_EXTENT_MM = 150.0
MAX_RESOLVING_VOXEL_HEIGHT_MM = 2.0
"""A scan of this craniocaudal extent, that is CT or has voxels this fine, shows the result's bodies if it has them."""

MOTION_WARNING = (
    "The other series does not show the same anatomy as the labelled scan at the same positions, so the patient may "
    "have moved between them. Its levels are marked as uncertain."
)
UNVERIFIED_WARNING = (
    "Neither the headers nor the images confirm that the other series belongs to the labelled exam. "
    "Its levels are marked as uncertain."
)

logger = logging.getLogger(__name__)


class ScanMismatchError(InputError):
    """The result was computed from another scan, or cannot be shown to belong to this one."""


class _Verdict(Enum):
    MATCH = auto()
    MISMATCH = auto()
    INCONCLUSIVE = auto()


def compute_exam_digests(source: ScanSource) -> tuple[str, ...]:
    """Return one-way digests of the patient with the study UID, and with the frame of reference UID.

    Two series belong to one exam if they have a digest in common: archives split a visit into one study per order, and
    scanners change the frame of reference when the table moves. A study that has no UID is omitted, because its date
    could be recovered from a digest by enumeration.
    """
    uids = (uid for uid in (source.study, source.frame_of_reference) if "." in uid)
    return tuple(hashlib.sha256(ascii((source.patient, uid)).encode()).hexdigest()[:32] for uid in uids)


def bind_to_scan(spine: Spine, volume: Volume) -> Spine:
    """Return `spine` with the fingerprint of `volume`, without any check.

    For callers that have established the identity themselves, as Slicer does for a volume under a transform.
    """
    return replace(spine, provenance=replace(spine.provenance, fingerprint=volume.fingerprint))


def is_result_of_scan(spine: Spine, volume: Volume) -> bool:
    """Return whether `spine` was computed from `volume` itself. Only a result of format 1 is compared by anatomy."""
    if spine.provenance.fingerprint:
        return spine.provenance.fingerprint == volume.fingerprint
    return _compare_anatomy(spine, volume) is _Verdict.MATCH


def verify_scan(spine: Spine, volume: Volume) -> None:
    """Check that `volume` is the labeled scan, a copy of it, or an aligned series of the same exam.

    Raises:
        ScanMismatchError: If it is none of these, or if that cannot be established.
    """
    if spine.provenance.fingerprint == volume.fingerprint:
        return
    source = volume.source
    is_same_exam = _verify_exam(spine, source)
    # Identifiers do not vouch for the labeled files themselves, whose pixels have evidently been replaced.
    is_labeled_input = (source.path, source.series_choice) == (spine.source.path, spine.source.series_choice)
    if not is_same_exam or is_labeled_input:
        _require_match(_compare_images(spine, volume))
    elif _has_patient_moved(spine, source, volume.modality, [volume], has_bright_fat=False):
        raise ScanMismatchError("The patient moved between the labelled scan and this series. Label this series.")


def transfer_to_series(spine: Spine, series: SeriesSelection | Volume, *, require_match: bool = False) -> Spine:
    """Return `spine` as it applies to `series`: unchanged, or with every level uncertain and a logged warning.

    Args:
        spine: The result.
        series: Any series, including thick axial slices and PET. DICOM pixels are read only where needed.
        require_match: Whether to refuse a series whose identity cannot be established, instead of marking the levels.

    Raises:
        ScanMismatchError: If `series` is of another patient or exam.
    """
    if isinstance(series, Volume) and spine.provenance.fingerprint == series.fingerprint:
        return spine
    if _verify_exam(spine, series.source):
        return _mark_uncertain(spine, MOTION_WARNING) if _is_series_displaced(spine, series) else spine
    if _is_unbound(spine):
        return spine
    verdict = _compare_images(spine, series if isinstance(series, Volume) else as_volume(series.read_volume()))
    if verdict is _Verdict.INCONCLUSIVE and not require_match:
        return _mark_uncertain(spine, UNVERIFIED_WARNING)
    _require_match(verdict)
    return spine


def is_series_aligned(series: DicomSeries, reference_frame: DicomFrame, reference_stacks: Sequence[Volume]) -> bool:
    """Return whether the levels of a reference series also hold for `series`, which is of the same study.

    This is stricter than `transfer_to_series`, because the user did not ask for `series`. Its images are always
    compared. Without a shared frame of reference and patient position, they must also confirm the alignment.

    Args:
        series: The other series.
        reference_frame: Any frame of the reference series.
        reference_stacks: The pixels of the reference series.
    """
    from SpineLabelerLib.readers.dicom.stacking import stack_slices  # imports pydicom, which image files do not need

    frame = series.first_frame
    has_same_frame = _has_same_frame_of_reference(frame, reference_frame)
    has_same_coordinates = has_same_frame and frame.patient_position == reference_frame.patient_position
    min_correlation = -math.inf if has_same_coordinates else MIN_CROSS_CONTRAST_CORRELATION
    agreement = compare_overlap(reference_stacks, [stack_slices(stack) for stack in series.stacks], min_correlation)
    return agreement == Agreement.AGREE or (agreement == Agreement.UNKNOWN and has_same_coordinates)


def _verify_exam(spine: Spine, source: ScanSource) -> bool:
    """Return True if DICOM identifiers tie `source` to the result's exam, False if they cannot tell, or raise."""
    labeled = spine.source
    if not _has_identifiers(source):
        return False
    if not _has_identifiers(labeled):
        # If the digests differ, the fingerprint decides: an anonymized copy of the scan has new identifiers.
        return not set(spine.provenance.exam_digests).isdisjoint(compute_exam_digests(source))
    if source.patient != labeled.patient:
        raise ScanMismatchError("The scan shows another patient than the labelled scan.")
    if source.study != labeled.study and not _has_same_frame_of_reference(source, labeled):
        raise ScanMismatchError(
            "The scan has another study and another frame of reference than the labelled scan, so positions differ."
        )
    return True


def _has_identifiers(source: ScanSource) -> bool:
    return bool(source.patient or source.study or source.frame_of_reference)


def _has_same_frame_of_reference(first: ScanSource | DicomFrame, second: ScanSource | DicomFrame) -> bool:
    return bool(first.frame_of_reference) and first.frame_of_reference == second.frame_of_reference


def _is_unbound(spine: Spine) -> bool:
    """Return whether `spine` holds nothing detected in a scan, as when the caller constructed it."""
    return not spine.provenance.fingerprint and len(spine.column) == 0


def _require_match(verdict: _Verdict) -> None:
    if verdict is _Verdict.MISMATCH:
        raise ScanMismatchError(
            "The result belongs to another scan. Give the scan that was labelled, or label this one."
        )
    if verdict is _Verdict.INCONCLUSIVE:
        raise ScanMismatchError(
            "Neither the fingerprint, the headers nor the images confirm that the result belongs to this scan. "
            "Give the scan that was labelled, or label this one."
        )


def _mark_uncertain(spine: Spine, reason: str) -> Spine:
    logger.warning(reason)
    if not spine.vertebrae:
        return spine
    vertebrae = tuple(replace(vertebra, certain=False) for vertebra in spine.vertebrae)
    return replace(spine, status=Status.UNCERTAIN, reasons=(*spine.reasons, reason), vertebrae=vertebrae)


def _compare_images(spine: Spine, volume: Volume) -> _Verdict:
    """Compare by fingerprint, exam and anatomy, then by correlation where `volume` cannot resolve the bodies."""
    if spine.provenance.fingerprint == volume.fingerprint or _is_unbound(spine):
        return _Verdict.MATCH
    stored_digests, digests = set(spine.provenance.exam_digests), compute_exam_digests(volume.source)
    if stored_digests and digests and stored_digests.isdisjoint(digests):
        return _Verdict.MISMATCH
    verdict = _compare_anatomy(spine, volume)
    if verdict is _Verdict.INCONCLUSIVE and not _can_resolve_bodies(spine, volume):
        labeled = _read_labeled_scan(spine)
        if labeled and compare_overlap([labeled], [volume]) == Agreement.AGREE:
            return _Verdict.MATCH
    return verdict


def _compare_anatomy(spine: Spine, volume: Volume) -> _Verdict:
    """Segment the bodies of `spine` in `volume`, and judge the median deviation from their stored positions."""
    if len(spine.column) == 0 or not has_onnxruntime():
        return _Verdict.INCONCLUSIVE
    deviations_mm = _measure_deviations(spine, volume)
    has_enough_bodies = len(deviations_mm) >= min(MIN_MATCHED_BODY_COUNT, len(spine.column))
    deviation_mm = np.median(deviations_mm) if has_enough_bodies else math.inf
    tolerance_mm = max(
        MAX_DEVIATION_MM,
        MAX_DEVIATION_LEVELS * float(np.median(compute_level_heights(spine.column.ras))),
        min(float(volume.compute_voxel_lengths(spine.orientation[SUPERIOR])), MAX_THICK_SLICE_DEVIATION_MM),
    )
    if deviation_mm <= tolerance_mm:
        return _Verdict.MATCH
    if deviation_mm > MAX_MOTION_MM and (has_enough_bodies or _can_resolve_bodies(spine, volume)):
        return _Verdict.MISMATCH
    return _Verdict.INCONCLUSIVE


def _measure_deviations(spine: Spine, volume: Volume) -> list[float]:
    """Return the deviation in mm of each body that can be segmented: of its six points, or else of its center."""
    stored, frame = spine.column, spine.frame_in(volume)
    refitted = fit_body_shapes(replace(stored, shapes=()), frame, load_shape_network(ModelDirectory.open(spine.model)))
    deviations_mm = []
    for body_index, (stored_shape, refitted_shape) in enumerate(zip(stored.shapes, refitted.shapes, strict=True)):
        if refitted_shape is None:
            continue
        if stored_shape:
            offsets = frame.from_ras(refitted_shape.points) - frame.from_ras(stored_shape.points)
        else:
            offsets = frame.from_ras(refitted.ras[body_index]) - frame.from_ras(stored.ras[body_index])
        deviations_mm.append(float(np.linalg.norm(offsets * [1, 1, LATERAL_WEIGHT], axis=-1).mean()))
    return deviations_mm


def _can_resolve_bodies(spine: Spine, volume: Volume) -> bool:
    superior = spine.orientation[SUPERIOR]
    if np.abs(volume.directions @ superior) @ volume.extent < MIN_RESOLVING_EXTENT_MM:
        return False
    return volume.is_hounsfield or bool(volume.compute_voxel_lengths(superior) <= MAX_RESOLVING_VOXEL_HEIGHT_MM)


def _read_labeled_scan(spine: Spine) -> Volume | None:
    """Return the labeled scan, or None if its path is unknown or no longer holds it."""
    source = spine.source
    if not source.path or not source.path.exists():
        return None
    volume = read_scan(source.path, source.series_choice)
    return volume if volume.fingerprint == spine.provenance.fingerprint else None


def _is_series_displaced(spine: Spine, series: SeriesSelection | Volume) -> bool:
    if isinstance(series, Volume):
        return _has_patient_moved(spine, series.source, series.modality, [series], has_bright_fat=False)
    from SpineLabelerLib.readers.dicom.stacking import stack_slices  # imports pydicom, which image files do not need

    first_frame = series.series[0].first_frame
    stacks = (stack_slices(block) for station in series.series for block in station.stacks)
    return _has_patient_moved(spine, series.source, first_frame.modality, stacks, first_frame.contrast.has_bright_fat)


def _has_patient_moved(
    spine: Spine, source: ScanSource, modality: str, stacks: Iterable[Volume], has_bright_fat: bool
) -> bool:
    """Return whether the images of a series of the same exam disagree with the labeled scan's.

    `stacks` is consumed only if the two can be compared.
    """
    if source.series == spine.source.series:
        return False
    has_same_frame = _has_same_frame_of_reference(source, spine.source)
    # A CT's other planes are reconstructed from the same acquisition, and PET cannot be correlated with CT.
    if modality != spine.provenance.modality or (modality == "CT" and has_same_frame):
        return False
    labeled = _read_labeled_scan(spine)
    # A low correlation alone counts only if no frame of reference ties the series and their contrasts are comparable.
    min_correlation = MIN_CROSS_CONTRAST_CORRELATION if has_bright_fat and not has_same_frame else -math.inf
    return labeled is not None and compare_overlap([labeled], list(stacks), min_correlation) == Agreement.DISAGREE

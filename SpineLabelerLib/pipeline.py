"""The top-level functions: label a scan, segment its bodies and discs, and detect a vertebra on an axial slice."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from SpineLabelerLib import __version__
from SpineLabelerLib.canal.assessment import assess_discs
from SpineLabelerLib.canal.label_map import build_canal_map
from SpineLabelerLib.canal.network import CanalNetwork, load_canal_network
from SpineLabelerLib.canal.network_io import CANAL_METHOD
from SpineLabelerLib.detection import Detector, load_detector
from SpineLabelerLib.detection.network.detector import NetworkDetector
from SpineLabelerLib.detection.orientation import detect_with_orientation_check
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.spinal_extent import can_extend_count
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.labeling.column_builder import build_column
from SpineLabelerLib.labeling.extensions import add_extensions
from SpineLabelerLib.labeling.pins import parse_pins
from SpineLabelerLib.labeling.spine_model import SpineModel
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import has_onnxruntime
from SpineLabelerLib.readers.masks import check_is_not_mask
from SpineLabelerLib.readers.scans import Scan, as_volume
from SpineLabelerLib.result.identity import compute_exam_digests, verify_scan
from SpineLabelerLib.result.spine import Spine, assign_levels, replace_shapes
from SpineLabelerLib.ribs.classification import detect_ribs
from SpineLabelerLib.shapes.anomalies import insert_undetected_vertebrae
from SpineLabelerLib.shapes.collapse import mark_collapsed_bodies
from SpineLabelerLib.shapes.fitting import fit_body_shapes, fit_missing_shapes, has_missed_midline
from SpineLabelerLib.shapes.label_map_builder import LabelMapBuilder
from SpineLabelerLib.shapes.midline import MIDLINE_METHOD
from SpineLabelerLib.shapes.network import ShapeNetwork, load_shape_network
from SpineLabelerLib.shapes.network_io import SHAPE_METHOD
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.spine.candidates import Calibration, Detections, Stages
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.provenance import Provenance
from SpineLabelerLib.spine.vertebra import Pins
from SpineLabelerLib.system.constants import AXIAL_METHODS, DESCRIPTORS, DETECTORS, VERTEBRA_METHOD
from SpineLabelerLib.system.errors import InputError

if TYPE_CHECKING:
    from SpineLabelerLib.axial.finding import AxialFinding
    from SpineLabelerLib.axial.slices import AxialSlice

ALL_STAGES = Stages()


@dataclass(frozen=True, kw_only=True)
class Labeler:
    """A detector together with its spine model, calibration and shape network."""

    method_name: str
    """The name of the detector, one of `DETECTORS`."""
    model_directory: ModelDirectory
    detector: Detector
    spine_model: SpineModel
    calibration: Calibration
    shape_network: ShapeNetwork | None
    """None without onnxruntime, which the sliding-window detectors do not need."""
    canal_network: CanalNetwork | None = None

    def label(
        self, volume: Volume, pins: Pins | None = None, variant: Variant | None = None, stages: Stages = ALL_STAGES
    ) -> Spine:
        """Detect the vertebrae in `volume` and assign their levels. See `label_spine` for the arguments."""
        check_is_not_mask(volume)
        detect_column = partial(self._detect_column, stages=stages)
        other_series = [other.remove_ct_offset() for other in volume.other_series if can_extend_count(volume, other)]
        vertebral_column = add_extensions(*detect_column(volume), other_series, detect_column)
        spine = assign_levels(vertebral_column, pins, variant)
        if self.shape_network and pins:  # Pins can add a body or invert the column, which leaves bodies without shapes.
            spine = replace_shapes(spine, fit_missing_shapes(spine.column, spine.frame_in(volume), self.shape_network))
        if self.canal_network:
            assessed_column = assess_discs(spine.column, spine.vertebrae, spine.frame_in(volume), self.canal_network)
            spine = replace_shapes(spine, assessed_column)
        provenance = Provenance(
            fingerprint=volume.fingerprint,
            exam_digests=compute_exam_digests(volume.source),
            detector=self.method_name,
            model=self.model_directory.content_digest,
            software=__version__,
            corrections=spine.provenance.corrections,
        ).replace_acquisition(volume)
        return replace(spine, provenance=provenance, source=volume.source, model=self.model_directory.path)

    def _detect_column(self, volume: Volume, stages: Stages) -> tuple[Column, SagittalFrame]:
        """Return the vertebral column of `volume` with its shapes and ribs, and the frame in which it was detected."""
        oriented = detect_with_orientation_check(volume, self.detector, stages.rescaling)
        frame = oriented.frame
        vertebral_column = detect_ribs(self._build_shaped_column(frame, oriented.detections, stages), frame)
        return replace(vertebral_column, is_direction_known=oriented.is_direction_known), frame

    def _build_shaped_column(self, frame: SagittalFrame, detections: Detections, stages: Stages) -> Column:
        """Link `detections` into a column and fit the shapes. Detection is repeated if it missed the midline."""
        detected_column = build_column(detections, frame, self.spine_model, self.calibration, stages)
        if not self.shape_network:
            return detected_column
        shaped_column = fit_body_shapes(detected_column, frame, self.shape_network)
        if (
            isinstance(self.detector, NetworkDetector)
            and stages.rescaling
            and has_missed_midline(detected_column, shaped_column, frame)
        ):
            detections = self.detector.detect_along(frame, frame.from_ras(shaped_column.ras))
            detected_column = build_column(detections, frame, self.spine_model, self.calibration, stages)
            shaped_column = fit_body_shapes(detected_column, frame, self.shape_network)
        shaped_column = insert_undetected_vertebrae(shaped_column, frame, self.shape_network)
        return mark_collapsed_bodies(shaped_column, frame, self.shape_network)


def _get_detector_directory(model_directory: ModelDirectory) -> ModelDirectory:
    """Return `model_directory`, or the bundled directory if it contains only models of the shapes or the canal."""
    methods = set(model_directory.read_methods())
    has_only_auxiliary_models = methods and methods <= {SHAPE_METHOD, MIDLINE_METHOD, VERTEBRA_METHOD, CANAL_METHOD}
    return ModelDirectory.open() if has_only_auxiliary_models else model_directory


def resolve_detector_name(model_directory: ModelDirectory, name: str | None) -> str:
    """Return `name`, or by default the first of `DETECTORS` that `model_directory` contains.

    Raises:
        InputError: If `name` is not a detector, or `model_directory` lacks it.
    """
    directory = _get_detector_directory(model_directory)
    name = name or next((method for method in DETECTORS if method in directory.read_methods()), DETECTORS[0])
    if name not in DETECTORS:
        raise InputError(f"There is no detector {name!r}. Choose from {', '.join(DETECTORS)}.")
    directory.read_method_settings(name)  # Raises if the directory lacks the detector.
    return name


def load_labeler(model_directory: ModelDirectory, name: str | None) -> Labeler:
    """Return the labeler of detector `name`. The cache is keyed on onnxruntime, which Slicer installs on demand."""
    return _load_cached_labeler(model_directory, name, has_onnxruntime())


@lru_cache(maxsize=8)
def _load_cached_labeler(model_directory: ModelDirectory, name: str | None, use_shape_network: bool) -> Labeler:
    name, detector_directory = resolve_detector_name(model_directory, name), _get_detector_directory(model_directory)
    return Labeler(
        method_name=name,
        model_directory=model_directory,
        detector=load_detector(name, detector_directory),
        spine_model=SpineModel.from_arrays(detector_directory.load_arrays("spine.npz")),
        calibration=Calibration.from_dict(detector_directory.read_method_settings(name)["calibration"]),
        shape_network=load_shape_network(model_directory) if use_shape_network else None,
        canal_network=load_canal_network(model_directory) if use_shape_network else None,
    )


def preload_models(model: str | os.PathLike[str] | None, detector: str | None) -> str:
    """Load the models that `label_spine` will need, for example while a scan is read, and return their digest."""
    model_directory = ModelDirectory.open(model)
    load_labeler(model_directory, detector)
    return model_directory.content_digest


def label_spine(
    scan: Scan,
    *,
    detector: str | None = None,
    pins: Pins | None = None,
    variant: Variant | None = None,
    model: str | os.PathLike[str] | None = None,
    series: str | None = None,
    other_series: Sequence[Scan] | None = None,
    stages: Stages = ALL_STAGES,
) -> Spine:
    """Detect the vertebrae of an MR or CT scan and assign their levels.

    Args:
        scan: The path of an image file, a DICOM directory or a zip; a SimpleITK image; or a `Volume`.
        detector: "network", "dpm", "icf" or "cascade". Defaults to the first of these that the model has.
        pins: Known levels, each with a RAS point in that vertebra, in mm.
        variant: The number of thoracic and lumbar vertebrae, if known.
        model: A directory written by `spinelabeler train`, to use instead of the bundled models.
        series: The number, description or UID of the DICOM series to label.
        other_series: Other scans of the same exam and in the same coordinates, such as a wide localizer. They are used
            only to count the vertebrae. Defaults to the sagittal series of a DICOM study that extend beyond `scan`.
        stages: The pipeline stages to run, for ablation studies.

    Raises:
        InputError: If the scan or an argument cannot be used.
        PinError: If no numbering satisfies `pins`.
    """
    pins = parse_pins(pins or {})
    volume = as_volume(scan, series)
    if other_series is not None:
        volume = replace(volume, other_series=tuple(map(as_volume, other_series)))
    return load_labeler(ModelDirectory.open(model), detector).label(volume, pins, variant, stages)


def complete_shapes(spine: Spine, scan: Scan) -> Spine:
    """Implement `Spine.with_shapes`. Without onnxruntime, `spine` is returned unchanged."""
    if not has_onnxruntime():
        return spine
    network = load_shape_network(ModelDirectory.open(spine.model))
    frame = spine.frame_in(_read_verified_scan(spine, scan))
    return replace_shapes(spine, fit_missing_shapes(spine.column, frame, network))


def segment_bodies(
    scan: Scan, spine: Spine | None = None, *, model: str | os.PathLike[str] | None = None, series: str | None = None
) -> Volume:
    """Return the label map of the vertebral bodies on the scan's grid, with VerSe values.

    A label map cannot show uncertainty, so an uncertain result issues a warning, and its reasons are in `doubts`.

    Args:
        scan: As for `label_spine`.
        spine: The result whose levels and corrections the masks follow. By default, `scan` is labeled first.
        model: As for `label_spine`.
        series: As for `label_spine`.

    Raises:
        InputError: If the scan cannot be read, or `spine` does not belong to it.
    """
    return LabelMapBuilder(*_prepare_segmentation(scan, spine, model, series), model).build_body_map()


def segment_discs(
    scan: Scan, spine: Spine | None = None, *, model: str | os.PathLike[str] | None = None, series: str | None = None
) -> Volume:
    """Return the label map of the discs, each with the value of the vertebra above it. See `segment_bodies`."""
    return LabelMapBuilder(*_prepare_segmentation(scan, spine, model, series), model).build_disc_map()


def segment_canal(
    scan: Scan, spine: Spine | None = None, *, model: str | os.PathLike[str] | None = None, series: str | None = None
) -> Volume:
    """Return a label map on the scan's grid, with 1 inside the lumbar thecal sac. See `segment_bodies`.

    Raises:
        InputError: If the scan is not a T2-weighted MR of the lumbar spine, or `spine` does not belong to it.
    """
    volume = _read_verified_scan(spine, scan, series) if spine else as_volume(scan, series)
    return build_canal_map(volume, spine or label_spine(volume, model=model), model)


def segment_vertebrae(
    scan: Scan, spine: Spine | None = None, *, model: str | os.PathLike[str] | None = None, series: str | None = None
) -> Volume:
    """Return the label map of the whole vertebrae of a CT volume, from C1 to L5 or L6. See `segment_bodies`.

    Raises:
        InputError: If the scan is not a CT volume in Hounsfield units, or `spine` does not belong to it.
    """
    from SpineLabelerLib.vertebrae.label_map import build_vertebra_map  # imports SciPy, which labeling does not need

    return build_vertebra_map(*_prepare_segmentation(scan, spine, model, series), model)


def _prepare_segmentation(
    scan: Scan, spine: Spine | None, model: str | os.PathLike[str] | None, series: str | None
) -> tuple[Volume, Spine]:
    """Return the verified scan and its result, with a warning if the levels are uncertain."""
    volume = _read_verified_scan(spine, scan, series) if spine else as_volume(scan, series)
    spine = spine or label_spine(volume, model=model)
    if spine.status == "uncertain":
        warnings.warn(f"The masks' numbers are uncertain. {' '.join(spine.reasons)}", stacklevel=3)
    return volume, spine


def _read_verified_scan(spine: Spine, scan: Scan, series: str | None = None) -> Volume:
    """Read `scan` and verify that `spine` belongs to it. For the labeled path, `series` defaults to the labeled one."""
    is_labeled_path = isinstance(scan, str | os.PathLike) and Path(scan).expanduser().absolute() == spine.source.path
    volume = as_volume(scan, series or (spine.source.series_choice if is_labeled_path else None))
    verify_scan(spine, volume)
    return volume


@lru_cache(maxsize=16)
def load_axial_detector(
    model_directory: ModelDirectory, method: str, descriptor: str = DESCRIPTORS[0], refine: bool = True
) -> Callable[[AxialSlice], AxialFinding | None]:
    """Return the function that detects a vertebra on an axial slice. See `detect_axial` for the arguments."""
    if method not in AXIAL_METHODS:
        raise InputError(f"There is no method {method!r}. Choose from {', '.join(AXIAL_METHODS)}.")
    if method == "network":
        from SpineLabelerLib.axial.network import AxialNetwork

        return AxialNetwork(model_directory).detect
    from SpineLabelerLib.axial.evd import EvdModel, EvdOptions

    options = EvdOptions(descriptor, refine)
    return partial(EvdModel.load(model_directory).detect, options=options.as_vd() if method == "vd" else options)


def detect_axial(
    scan: Scan,
    *,
    method: str = AXIAL_METHODS[0],
    descriptor: str = DESCRIPTORS[0],
    refine: bool = True,
    model: str | os.PathLike[str] | None = None,
    series: str | None = None,
) -> AxialFinding | None:
    """Detect the vertebra on one axial CT slice. Return None if the slice contains none.

    Args:
        scan: As for `label_spine`, except that a DICOM file is read alone, without the rest of its series.
        method: "network", Graf et al.'s "evd", or their earlier "vd".
        descriptor: For "evd" and "vd": "histogram", "haralick", "phog", "binary" or "thumbnail".
        refine: For "evd": whether to fit the bounding box to the bone.
        model: A directory written by `spinelabeler train`, to use instead of the bundled models.
        series: The number, description or UID of the DICOM series to use.
    """
    from SpineLabelerLib.axial.slices import AxialSlice

    if hasattr(scan, "GetDimension") and scan.GetDimension() == 2:  # For example image[:, :, k], which is axial.
        import SimpleITK as sitk

        scan = sitk.JoinSeries([scan])
    detect = load_axial_detector(ModelDirectory.open(model), method, descriptor, refine)
    return detect(AxialSlice.from_volume(as_volume(scan, series, alone=True)))

"""Write the measurements as a DICOM structured report of template TID 1500.

Two properties of the layout exist for consumers:

- Every measurement has coordinates. OHIF omits a measurement that has none, and throws on a group that has none.
- Every vertebra has a planar ROI group (TID 1410) for its center, which Slicer loads as a point. Without such a group,
  Slicer tabulates the values of all groups under the column headers of the first.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import highdicom
import numpy as np
from highdicom import sr
from numpy.typing import ArrayLike
from pydicom.dataset import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

import SpineLabelerLib
from SpineLabelerLib.geometry.arrays import Array, transform_points
from SpineLabelerLib.geometry.volume import LPS_TO_RAS
from SpineLabelerLib.measurement.definitions import MEASUREMENT_DEFINITIONS, Measurement
from SpineLabelerLib.readers.dicom.headers import DicomFrame
from SpineLabelerLib.readers.dicom.warning_suppression import suppress_dicom_warnings
from SpineLabelerLib.result.records import get_labels_by_level
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.dicom_common import HeadersByPath, create_series_arguments, transfer_to_frames
from SpineLabelerLib.writers.export_context import MANUFACTURER_MODEL_NAME, ExportContext
from SpineLabelerLib.writers.segments import CATEGORY_CODE, get_level_code
from SpineLabelerLib.writers.source_images import UTF_8, create_dataset, read_headers, sanitize_headers


class _MeasurementCoding(NamedTuple):
    concept: Code
    derivation: Code | None = None
    """dcmqi discards every other modifier, so this must distinguish the measurements of a group."""
    is_topographical: bool = False
    """Whether `derivation` is a part of the vertebra, and so also modifies the finding site."""


MEASUREMENT_CODINGS = {
    "anterior_height": _MeasurementCoding(codes.DCM.Height, codes.SCT.Anterior, is_topographical=True),
    "middle_height": _MeasurementCoding(codes.DCM.Height, codes.NCIt.Middle, is_topographical=True),
    "posterior_height": _MeasurementCoding(codes.DCM.Height, codes.SCT.Posterior, is_topographical=True),
    "attenuation": _MeasurementCoding(codes.DCM.AttenuationCoefficient, codes.SCT.Mean),
    "disc_height": _MeasurementCoding(codes.DCM.Height),
    "disc_angle": _MeasurementCoding(codes.SCT.Angle),
    "cobb_angle": _MeasurementCoding(codes.SCT.CobbAngle),
}
"""DICOM lists no code for the other measurements, so their names are code values in `PRIVATE_CODING_SCHEME`."""
PRIVATE_CODING_SCHEME = "99SPINELABELER"
UNIT_CODES = {
    "mm": codes.UCUM.Millimeter,
    "degrees": codes.UCUM.Degree,
    "%": codes.UCUM.Percent,
    "HU": codes.UCUM.HounsfieldUnit,
    "grade": codes.UCUM.NoUnits,
    "ratio": codes.UCUM.Ratio,
    "probability": codes.UCUM.NoUnits,
}
PROCEDURE_CODES = {"CT": codes.LN.CTUnspecifiedBodyRegion, "MR": codes.LN.MRIUnspecifiedBodyRegion}
QUALITATIVE_EVALUATIONS_CODE = Code("C0034375", "UMLS", "Qualitative Evaluations")
UNMEASURED_CODE = Code("unmeasured", PRIVATE_CODING_SCHEME, "Not measured")
DECIMAL_PLACES = 2
TEXT_REPRESENTATIONS = ("SH", "LO", "ST", "LT", "UT", "UC")


@dataclass(frozen=True)
class _SourceSeries:
    """The source images, to which coordinates refer: by frame of reference if they have one, or else by pixel."""

    frames: Sequence[DicomFrame]
    headers: HeadersByPath

    @property
    def frame_of_reference_uid(self) -> str | None:
        return self.headers[self.frames[0].path].get("FrameOfReferenceUID")

    def find_nearest_frame(self, point_ras: ArrayLike) -> DicomFrame:
        distances_mm = np.linalg.norm(np.subtract([frame.center for frame in self.frames], point_ras), axis=1)
        return self.frames[distances_mm.argmin()]

    def project_points(self, points_ras: Array) -> tuple[Array, sr.SourceImageForRegion]:
        """Return the (n, 2) DICOM pixel coordinates of (n, 3) points in the nearest frame, and its reference."""
        frame = self.find_nearest_frame(points_ras.mean(0))
        header = self.headers[frame.path]
        frame_numbers = [frame.index + 1] if frame.frames_in_file > 1 else None
        pixels = transform_points(np.linalg.inv(frame.pixel_to_ras), points_ras)[:, :2] + 0.5
        return pixels, sr.SourceImageForRegion(header.SOPClassUID, header.SOPInstanceUID, frame_numbers)


def write_structured_report(context: ExportContext, path: Path) -> None:
    """Write a Comprehensive 3D SR with a group for the curves, one per measured level, and one per vertebral center."""
    with context.open_dicom_frames() as frames:
        spine, headers = transfer_to_frames(context.spine, frames), sanitize_headers(read_headers(frames))
    first_header = headers[frames[0].path]
    character_set = first_header.SpecificCharacterSet
    del first_header.SpecificCharacterSet  # highdicom accepts fewer character sets than scanners write.
    with suppress_dicom_warnings():
        report = sr.Comprehensive3DSR(
            list(headers.values()),
            _create_content(spine, frames, headers),
            is_complete=True,
            **create_series_arguments("SR", f"Spine measurements ({spine.status})"),
        )
        report.CodingSchemeIdentificationSequence = [
            create_dataset(CodingSchemeDesignator=PRIVATE_CODING_SCHEME, CodingSchemeName="SpineLabeler's measurements")
        ]
        # dcmqi ignores the declared character set and assumes UTF-8.
        report.SpecificCharacterSet = character_set if _has_only_ascii_text(report) else UTF_8
        report.save_as(path)


def _has_only_ascii_text(report: Dataset) -> bool:
    return all(str(element.value).isascii() for element in report.iterall() if element.VR in TEXT_REPRESENTATIONS)


def _create_content(spine: Spine, frames: Sequence[DicomFrame], headers: HeadersByPath) -> Dataset:
    """Return the root container. highdicom's own class requires a measurement group, which an empty result lacks."""
    source = _SourceSeries(frames, headers)
    measurement_groups = _create_measurement_groups(spine, source)
    center_groups = {
        vertebra.name: _create_center_group(spine.label(vertebra), vertebra.ras, source) for vertebra in spine.vertebrae
    }
    group_items = [*measurement_groups.values(), *center_groups.values()]
    for level, item in [*_create_finding_items(spine), *_create_unmeasured_items(spine)]:
        # A level without any value has no group of its own, since that would have no coordinates.
        fallback_group = center_groups[level.split("-")[0]] if level else group_items[0]
        measurement_groups.get(level, fallback_group).ContentSequence.append(item)
    procedure = PROCEDURE_CODES.get(frames[0].modality, codes.SCT.ImagingProcedure)
    library_frames = [source.find_nearest_frame(vertebra.ras) for vertebra in spine.vertebrae] or frames[:1]
    library_paths = dict.fromkeys(frame.path for frame in library_frames)
    items = [
        *sr.LanguageOfContentItemAndDescendants(sr.templates.DEFAULT_LANGUAGE),
        *_create_observation_context(),
        sr.CodeContentItem(codes.DCM.ProcedureReported, procedure, "HAS CONCEPT MOD"),
        _create_image_library([headers[path] for path in library_paths]),
        _create_container(codes.DCM.ImagingMeasurements, group_items),
    ]
    report_text = sr.TextContentItem(codes.DCM.Comment, spine.report().replace("\n", "\r\n"), "CONTAINS")
    if group_items:
        group_items[0].ContentSequence.append(report_text)
    else:
        items.append(_create_container(QUALITATIVE_EVALUATIONS_CODE, [report_text]))
    root = sr.ContainerContentItem(codes.DCM.ImagingMeasurementReport, template_id="1500")
    root.ContentSequence = sr.ContentSequence(items)
    return root


def _create_container(concept: Code, items: Sequence[Any]) -> sr.ContainerContentItem:
    container = sr.ContainerContentItem(concept, relationship_type="CONTAINS")
    if items:
        container.ContentSequence = sr.ContentSequence(items)
    return container


def _create_observation_context() -> sr.ObservationContext:
    uid = generate_uid(entropy_srcs=[MANUFACTURER_MODEL_NAME, SpineLabelerLib.__version__])
    device = sr.DeviceObserverIdentifyingAttributes(uid, name=MANUFACTURER_MODEL_NAME)
    return sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))


def _create_image_library(headers: Sequence[Dataset]) -> sr.ContainerContentItem:
    """Return the image library (TID 1600), in which OHIF looks up the source series."""
    entries = [
        sr.ImageContentItem(codes.SCT.Source, header.SOPClassUID, header.SOPInstanceUID, relationship_type="CONTAINS")
        for header in headers
    ]
    return _create_container(codes.DCM.ImageLibrary, [_create_container(codes.DCM.ImageLibraryGroup, entries)])


def _create_measurement_groups(spine: Spine, source: _SourceSeries) -> dict[str | None, Dataset]:
    """Return the group of the spine's curves, if it has any, then the group of each measured level, by level."""
    centers = {vertebra.name: vertebra.ras for vertebra in spine.vertebrae}
    measurements_by_level = defaultdict(list)
    for measurement in sorted(spine.measurements, key=lambda measurement: measurement.level is not None):
        measurements_by_level[measurement.level].append(measurement)
    containers = {}
    for level, measurements in measurements_by_level.items():
        label = measurements[0].label if level else None
        site = get_level_code(label) if label else codes.SCT.Spine
        (containers[level],) = sr.MeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(highdicom.UID(), label or "Spine"),
            finding_sites=[sr.FindingSite(site)],
            measurements=[
                _create_numeric_item(measurement, site, centers[measurement.vertebrae[0]], source)
                for measurement in measurements
            ],
        )
    return containers


def _create_finding_items(spine: Spine) -> Iterator[tuple[str | None, Dataset]]:
    """Yield the level and the qualitative evaluations of each finding: a code for programs, and its sentence."""
    for finding in spine.findings:
        meaning = f"Finding of {finding.code.replace('_', ' ')}"
        concept = Code(f"finding_{finding.code}", PRIVATE_CODING_SCHEME, meaning)
        presence = codes.SCT.Equivocal if finding.borderline else codes.SCT.Present
        yield finding.level, sr.CodeContentItem(concept, presence, "CONTAINS")
        yield finding.level, sr.TextContentItem(concept, finding.text, "CONTAINS")


def _create_unmeasured_items(spine: Spine) -> Iterator[tuple[str | None, Dataset]]:
    """Yield the level and a text for each reason that withheld values there."""
    labels, titles_by_key = get_labels_by_level(spine), defaultdict(list)
    for item in spine.unmeasured:
        titles_by_key[item.level, item.reason].append(MEASUREMENT_DEFINITIONS[item.name].title)
    for (level, reason), titles in titles_by_key.items():
        text = f"{', '.join(titles)} ({labels[level] if level else 'spine'}): {reason}."
        yield level, sr.TextContentItem(UNMEASURED_CODE, text, "CONTAINS")


def _create_center_group(label: str, center_ras: ArrayLike, source: _SourceSeries) -> Dataset:
    points_ras = np.array([center_ras], float)
    region: sr.ImageRegion | sr.ImageRegion3D
    if source.frame_of_reference_uid:
        region = sr.ImageRegion3D("POINT", transform_points(LPS_TO_RAS, points_ras), source.frame_of_reference_uid)
    else:
        region = sr.ImageRegion("POINT", *source.project_points(points_ras))
    (container,) = sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(highdicom.UID(), f"Centre, {label}"),
        region,
        finding_type=CATEGORY_CODE,  # Slicer requires a finding type and a finding site.
        finding_sites=[sr.FindingSite(get_level_code(label))],
    )
    return container


def _create_numeric_item(
    measurement: Measurement, site: Code, center_ras: ArrayLike, source: _SourceSeries
) -> sr.Measurement:
    """Return a NUM item. Its tracking identifier states it in words, with any "?", for viewers that show no codes."""
    private_coding = _MeasurementCoding(Code(measurement.name, PRIVATE_CODING_SCHEME, measurement.title))
    coding = MEASUREMENT_CODINGS.get(measurement.name, private_coding)
    identifier = ", ".join(filter(None, [measurement.title, measurement.label, measurement.note]))
    sites = [sr.FindingSite(site, topographical_modifier=coding.derivation)] if coding.is_topographical else None
    return sr.Measurement(
        coding.concept,
        round(measurement.value, DECIMAL_PLACES),
        UNIT_CODES[measurement.unit],
        tracking_identifier=sr.TrackingIdentifier(highdicom.UID(), identifier),
        derivation=coding.derivation,
        finding_sites=sites,
        referenced_coordinates=[
            _create_coordinates(points_ras, source) for points_ras in _list_graphics(measurement, center_ras)
        ],
    )


def _list_graphics(measurement: Measurement, center_ras: ArrayLike) -> list[Array]:
    """Return (n, 3) RAS point lists: the measured lines, the closed contour of the ROI, or else `center_ras`."""
    if measurement.region:
        contour = measurement.region.sample_contour()
        return [np.vstack([contour, contour[:1]])]
    return [np.array(line, float) for line in measurement.lines] or [np.array([center_ras], float)]


def _create_coordinates(
    points_ras: Array, source: _SourceSeries
) -> sr.CoordinatesForMeasurement | sr.CoordinatesForMeasurement3D:
    graphic_type = "POINT" if len(points_ras) == 1 else "POLYLINE"
    if source.frame_of_reference_uid:
        points_lps = transform_points(LPS_TO_RAS, points_ras)
        return sr.CoordinatesForMeasurement3D(graphic_type, points_lps, source.frame_of_reference_uid)
    return sr.CoordinatesForMeasurement(graphic_type, *source.project_points(points_ras))

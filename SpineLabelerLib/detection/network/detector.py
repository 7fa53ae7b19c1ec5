"""The `network` detector: a centerline network locates the spine, and vertebra networks process the slices along it.

The networks are trained at adult size. A *scale* is the size of the anatomy relative to an adult's, in the scan's
millimeters: below 1 for a child, and arbitrary for an image with an incorrect pixel size. Lengths in this module are
adult lengths, and are multiplied by the scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np

from SpineLabelerLib.detection.centerline import Centerline, PredictedCenterline, extract_centerline
from SpineLabelerLib.detection.network import network_io as io
from SpineLabelerLib.detection.network.consensus import has_consensus
from SpineLabelerLib.detection.network.vertebra_network import InferencePass, run_inference_passes
from SpineLabelerLib.detection.symmetry import build_centerline, fit_symmetry_centerline
from SpineLabelerLib.geometry.arrays import Array, sigmoid
from SpineLabelerLib.geometry.sagittal import SagittalFrame, SagittalStack
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.models.onnx_model import OnnxModel
from SpineLabelerLib.spine.anatomy import LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.candidates import Candidates, Detections

# Centerline detection.
WIDE_SCAN_MM = 180.0
"""A wider scan is not a spine protocol. It is searched in thicker slices, starting with a central slab of this
width."""
NARROW_SLAB_MM, HALF_BODY_WIDTH_MM = 96.0, 20.0
"""A narrower slab is tried first. Its centerline is accepted if it deviates laterally by less than half a body's
width, and stays at least that far from the slab's sides."""
CENTERLINE_SLICE_MM, WIDE_CENTERLINE_SLICE_MM = 4.0, 7.0
"""The network runs once per slice, so these trade time against lateral precision. A body still spans several slices."""
MIN_SPINE_LENGTH_CM = 2.0
"""A centerline with a smaller `confident_length_cm` may not be a spine."""
MIN_SCORE_SUM_FOR_CROP = 3.0
"""A centerline with a lower sum of scores is too unreliable to crop by, so the whole slice is processed."""
LENGTH_ESTIMATE_HALF_WIDTH_MM, LENGTH_ESTIMATE_SLICE_MM = 40.0, 9.0
"""The central slab that `estimate_spine_length` searches, and its slice thickness: a third of a body's width."""

# Vertebra detection.
VERTEBRA_SLICE_MM = 2.0
"""Thinner slices are averaged to this thickness."""
CENTERLINE_MARGINS_MM = np.array([[-70, -50, -36], [70, 75, 36]])
"""Added to the centerline's bounding box, to include two more levels at each end, the spinous processes, and the
region for the symmetry search."""
LATERAL_MARGIN_MM = CENTERLINE_MARGINS_MM[1, 2]
ADDITIONAL_PASS_ROUNDS = (((0.0, 0.88), (0.0, 1.0)), ((-3.0, 1.18), (3.0, 1.1), (-1.5, 1.25)))
"""For each pass, its offset to the right of the centerline in millimeters, and its pixel size relative to the first
pass. The passes cycle through the networks. The second round runs only if the first gives no consensus. Merging the
passes averages out their errors."""
MIN_RELIABLE_SCORE = 0.35
"""Only bodies with at least this score determine the scale and the centerline."""
MAX_CENTERLINE_DISTANCE_LEVELS = 1.2
"""Bodies that are further anterior or posterior to the predicted centerline do not refine it."""

# Scale estimation.
REFERENCE_LEVEL_HEIGHTS_MM = {"C2": 18, "C7": 17, "T6": 23, "L1": 33, "L4": 36, "S1": 29, "S2": 26}
ADULT_LEVEL_HEIGHTS_MM = np.interp(
    range(len(LEVELS)),
    [LEVEL_INDEX[name] for name in REFERENCE_LEVEL_HEIGHTS_MM],
    list(REFERENCE_LEVEL_HEIGHTS_MM.values()),
)
MIN_DEFAULT_SCALE_SCORE, MIN_ALTERNATIVE_SCALE_SCORE = 1.5, 1.0
"""Below the detection score of two confident bodies, other scales are tried. They must exceed that of one body."""
ALTERNATIVE_SCALES = (2.0, 0.5, 3.5)
"""One only has to be close enough to detect a few bodies, whose level heights then determine the scale."""
MIN_VIEW_PIXELS, MAX_VIEW_PIXELS = 64, 750
"""A scale is tried only if it gives the scan a length in this range: from a few levels to more than a whole spine."""
LOG_SCALE_TOLERANCE = 0.22
"""About 25% larger or 20% smaller. With a greater error, the initial detection is repeated at the measured scale."""
MIN_SCALE, MAX_SCALE = 0.3, 6.0
"""These keep an incorrect estimate from exhausting memory or leaving too few pixels."""
MIN_RESCALED_SCORE_RATIO = 0.7
"""The measured scale is preferred even with a somewhat lower score, because level predictions depend partly on size."""


@dataclass(frozen=True, eq=False)
class InitialDetection:
    """The predicted centerline and the first inference pass of a scan, at one scale."""

    scale: float
    planar_stack: SagittalStack
    """The slices along the centerline, windowed to [0, 1]."""
    rib_channel: Array
    """(rows, columns) result of `compute_rib_channel` for those slices."""
    centerline: PredictedCenterline
    detections: Detections

    @property
    def reliable_bodies(self) -> Candidates:
        """The bodies with at least `MIN_RELIABLE_SCORE`, from superior to inferior."""
        bodies = self.detections.bodies
        return bodies[bodies.scores >= MIN_RELIABLE_SCORE].sort_superior_first()

    @property
    def detection_score(self) -> float:
        """The approximate number of confident bodies. Cubing keeps many low scores from accumulating."""
        return float(np.sum(self.detections.bodies.scores**3))

    @property
    def measured_scale(self) -> float:
        """The median ratio of the bodies' level heights to the adult heights of their predicted levels."""
        bodies = self.reliable_bodies
        if len(bodies) < 2:
            return self.scale
        return float(np.median(bodies.level_heights / (bodies.level_probabilities @ ADULT_LEVEL_HEIGHTS_MM)))

    def refine_centerline(self) -> Centerline:
        """Return the predicted centerline, moved onto the symmetry planes of the bodies along it."""
        bodies = self.reliable_bodies
        inferior_mm, posterior_mm, _ = bodies.centers.T
        is_near_centerline = (
            np.abs(posterior_mm - self.centerline.interpolate_posterior(inferior_mm))
            < MAX_CENTERLINE_DISTANCE_LEVELS * bodies.level_heights
        )
        if is_near_centerline.sum() < 2:
            return self.centerline
        return fit_symmetry_centerline(self.planar_stack, bodies[is_near_centerline], self.centerline)


class NetworkDetector:
    def __init__(self, model_directory: ModelDirectory, network_indices: Sequence[int] | None = None) -> None:
        """Load the vertebra networks with `network_indices`, by default all. Cross-validation selects a subset."""
        self._centerline_network = OnnxModel(model_directory.require_file("scout.onnx"), io.SIZE_MULTIPLE // 2)
        network_indices = network_indices or range(model_directory.read_method_settings("network")["readers"])
        self._vertebra_networks = [
            OnnxModel(model_directory.require_file(f"reader-{index}.onnx"), io.SIZE_MULTIPLE)
            for index in network_indices
        ]

    def detect(self, frame: SagittalFrame, rescale: bool = True) -> Detections:
        """Return the bodies and discs of all inference passes. Each body records the index of its pass."""
        if rescale:
            initial = self._detect_at_best_scale(frame)
        else:
            initial = self._run_initial_detection(frame, frame.native_pixel_mm / io.VERTEBRA_PIXEL_MM)
        if len(initial.reliable_bodies) == 0:
            return initial.detections
        return self._run_additional_passes(frame, initial, initial.refine_centerline())

    def detect_along(self, frame: SagittalFrame, centers: Array) -> Detections:
        """Like `detect`, but along the line through `centers`, the (n, 3) known frame coordinates of the bodies."""
        initial, centerline = self._detect_at_best_scale(frame), build_centerline(centers)
        midline_mm = centerline.interpolate_right(initial.planar_stack.inferior_mm)
        network = self._vertebra_networks[0]
        first_pass = InferencePass.from_centerline(network, initial.planar_stack, initial.rib_channel, midline_mm)
        (pass_detections,) = run_inference_passes([first_pass])
        return self._run_additional_passes(frame, replace(initial, detections=pass_detections), centerline)

    def _run_additional_passes(
        self, frame: SagittalFrame, initial: InitialDetection, centerline: Centerline
    ) -> Detections:
        midline_mm = centerline.interpolate_right(initial.planar_stack.inferior_mm)
        bodies, discs = [initial.detections.bodies], [initial.detections.discs]
        networks = islice(cycle(self._vertebra_networks), 1, None)
        for pass_settings in ADDITIONAL_PASS_ROUNDS:
            passes = (
                InferencePass.from_centerline(
                    next(networks),
                    initial.planar_stack,
                    initial.rib_channel,
                    midline_mm + offset_mm * initial.scale,
                    zoom,
                )
                for offset_mm, zoom in pass_settings
            )
            for pass_detections in run_inference_passes(passes):
                bodies.append(
                    replace(pass_detections.bodies, slice_indices=np.full(len(pass_detections.bodies), len(bodies)))
                )
                discs.append(pass_detections.discs)
            if has_consensus(Candidates.concatenate(bodies), len(bodies)):
                break

        # A pass does not estimate the lateral position, so every point is moved onto the centerline.
        detections = Detections(Candidates.concatenate(bodies), np.concatenate(discs))
        for points in (detections.bodies.centers, detections.discs):
            points[:, 2] = np.clip(centerline.interpolate_right(points[:, 0]), *frame.bounds[:, 2])
        return detections

    def estimate_spine_length(self, frame: SagittalFrame) -> float:
        """Return the approximate centimeters of confidently detected spine, much faster than `detect`."""
        central_box = frame.compute_tissue_box(LENGTH_ESTIMATE_HALF_WIDTH_MM)
        scales = [1.0] if frame.volume.spacing_known else [1.0, *_list_alternative_scales(frame)]
        stacks = (
            frame.resample_stack(io.CENTERLINE_PIXEL_MM * scale, LENGTH_ESTIMATE_SLICE_MM, central_box, subsample=True)
            for scale in scales
        )
        return max(self._predict_centerline(stack).confident_length_cm for stack in stacks)

    def run_single_pass(self, frame: SagittalFrame) -> Candidates:
        """Return the bodies of the first inference pass. Other scales are tried only if the pixel size is unknown."""
        initial = (
            self._run_initial_detection(frame, 1.0) if frame.volume.spacing_known else self._detect_at_best_scale(frame)
        )
        return initial.detections.bodies

    def _detect_at_best_scale(self, frame: SagittalFrame) -> InitialDetection:
        """Run the initial detection at adult size, rescaling children and images with an incorrect pixel size."""
        best = self._run_initial_detection(frame, 1.0)
        if best.detection_score < MIN_DEFAULT_SCALE_SCORE:
            for scale in _list_alternative_scales(frame):
                alternative = self._run_initial_detection(frame, scale)
                if alternative.detection_score > max(best.detection_score, MIN_ALTERNATIVE_SCALE_SCORE):
                    best = alternative
        if abs(np.log(best.measured_scale / best.scale)) > LOG_SCALE_TOLERANCE:
            rescaled = self._run_initial_detection(frame, float(np.clip(best.measured_scale, MIN_SCALE, MAX_SCALE)))
            if rescaled.detection_score > MIN_RESCALED_SCORE_RATIO * best.detection_score:
                return rescaled
        return best

    def _run_initial_detection(self, frame: SagittalFrame, scale: float) -> InitialDetection:
        centerline = self._find_centerline(frame, scale)
        planar_stack = frame.resample_stack(
            io.VERTEBRA_PIXEL_MM * scale, VERTEBRA_SLICE_MM * scale, _compute_inference_box(frame, centerline, scale)
        )
        midline_mm = centerline.interpolate_right(planar_stack.inferior_mm)
        rib_channel = io.compute_rib_channel(planar_stack, midline_mm)
        planar_stack = _window_along_centerline(planar_stack, midline_mm, LATERAL_MARGIN_MM * scale)
        (pass_detections,) = run_inference_passes(
            [InferencePass.from_centerline(self._vertebra_networks[0], planar_stack, rib_channel, midline_mm)]
        )
        return InitialDetection(scale, planar_stack, rib_channel, centerline, pass_detections)

    def _find_centerline(self, frame: SagittalFrame, scale: float) -> PredictedCenterline:
        pixel_mm = io.CENTERLINE_PIXEL_MM * scale
        if np.ptp(frame.bounds[:, 2]) < WIDE_SCAN_MM * scale:
            return self._predict_centerline(frame.resample_stack(pixel_mm, CENTERLINE_SLICE_MM * scale))
        slice_mm = WIDE_CENTERLINE_SLICE_MM * scale
        narrow_stack = frame.resample_stack(
            pixel_mm, slice_mm, frame.compute_tissue_box(NARROW_SLAB_MM * scale / 2), subsample=True
        )
        centerline = self._predict_centerline(narrow_stack)
        if centerline.confident_length_cm >= MIN_SPINE_LENGTH_CM and _is_straight_within_slab(
            centerline, narrow_stack, scale
        ):
            return centerline
        central_box = frame.compute_tissue_box(WIDE_SCAN_MM * scale / 2)
        centerline = self._predict_centerline(frame.resample_stack(pixel_mm, slice_mm, central_box, subsample=True))
        if centerline.confident_length_cm >= MIN_SPINE_LENGTH_CM:
            return centerline
        return self._predict_centerline(frame.resample_stack(pixel_mm, slice_mm, subsample=True))

    def _predict_centerline(self, coarse_stack: SagittalStack) -> PredictedCenterline:
        window = io.compute_intensity_window(coarse_stack.pixels[::2, ::2], coarse_stack.is_hounsfield)
        images = io.apply_window(coarse_stack.pixels, window).transpose(2, 0, 1)[:, None]  # (slices, 1, rows, columns)
        logits = self._centerline_network(images)[0][:, 0]
        row_count, column_count = io.count_cells(coarse_stack.pixels.shape, io.STRIDE)
        return extract_centerline(sigmoid(logits).transpose(1, 2, 0)[:row_count, :column_count], coarse_stack)


def _is_straight_within_slab(centerline: PredictedCenterline, slab: SagittalStack, scale: float) -> bool:
    """Return whether `centerline` is laterally straight and away from the sides of `slab`.

    The distance alone is insufficient: where a curved spine leaves the slab, its scores drop before it nears the
    side.
    """
    right_mm = centerline.points[:, 2]
    margin_mm = min(right_mm.min() - slab.right_mm[0, 0], slab.right_mm[0, -1] - right_mm.max())
    return bool(np.ptp(right_mm) <= HALF_BODY_WIDTH_MM * scale <= margin_mm)


def _list_alternative_scales(frame: SagittalFrame) -> list[float]:
    longest_mm = np.ptp(frame.bounds, axis=0)[:2].max()
    # The pixel size of a CT is reliable, but the patient may be an infant.
    scales = [scale for scale in ALTERNATIVE_SCALES if scale < 1 or not frame.is_hounsfield]
    return [
        scale for scale in scales if MIN_VIEW_PIXELS < longest_mm / (scale * io.VERTEBRA_PIXEL_MM) < MAX_VIEW_PIXELS
    ]


def _compute_inference_box(frame: SagittalFrame, centerline: PredictedCenterline, scale: float) -> Array:
    """Return the (2, 3) frame box that the vertebra networks and the rib channel need."""
    box = np.array([centerline.points.min(0), centerline.points.max(0)]) + CENTERLINE_MARGINS_MM * scale
    if frame.is_hounsfield:
        rib_margin_mm = max(0, io.RIB_SLAB_MM[1] - LATERAL_MARGIN_MM * scale)
        box[:, 2] += [-rib_margin_mm, rib_margin_mm]
    if centerline.point_scores.sum() < MIN_SCORE_SUM_FOR_CROP:
        box[:, :2] = frame.bounds[:, :2]
    return box


def _window_along_centerline(planar_stack: SagittalStack, midline_mm: Array, radius_mm: float) -> SagittalStack:
    """Return the slices within `radius_mm` of (rows,) `midline_mm`, windowed by the intensities on that midline."""
    window = io.CT_WINDOW_HU
    if not planar_stack.is_hounsfield:
        window = io.compute_intensity_window(
            planar_stack.reformat_curved(midline_mm[:, None]).pixels[planar_stack.in_scan], is_hounsfield=False
        )
    nearby_indices = np.flatnonzero((np.abs(planar_stack.right_mm - midline_mm[:, None]) <= radius_mm).any(0))
    kept_slices = slice(nearby_indices[0], nearby_indices[-1] + 1) if nearby_indices.size else slice(None)
    return replace(
        planar_stack,
        pixels=io.apply_window(planar_stack.pixels[..., kept_slices], window),
        right_mm=planar_stack.right_mm[:, kept_slices],
    )

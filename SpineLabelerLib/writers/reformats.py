"""Grayscale sagittal and coronal reformats along the spine's curve, each with its RAS-to-pixel transform."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from SpineLabelerLib.geometry.arrays import Array, compute_bounding_box, compute_level_heights
from SpineLabelerLib.geometry.reformat import REFORMAT_SLICE_MM, reformat_curved_coronal, reformat_curved_sagittal
from SpineLabelerLib.geometry.rib_projection import BONE_WINDOW_HU, project_ribs
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.ribs import Rib

INFERIOR_AXIS, POSTERIOR_AXIS, RIGHT_AXIS = range(3)
"""The axes of frame coordinates."""
CT_WINDOW_HU = (-300.0, 900.0)
"""Shows bone clearly, while discs still differ from fat."""
MR_WINDOW_PERCENTILES = (0.5, 99.5)
"""The window of any other scan. Percentiles prevent outliers from darkening the image."""
NO_SPINE_MARGIN_MM = np.array([1e4, 1e4, 100])
"""Inferior, posterior and right. Without any center, the whole midsagittal region of the scan is shown."""
MIN_FIELD_HEIGHT_MM = 60
"""Limits the magnification of a small scan."""
SLAB_HALF_WIDTH_MM = 3.0
"""A reformat interpolates the slices within this distance of the centerline."""
MIN_CORONAL_WIDTH_MM = 25.0
"""A scan narrower than one vertebral body gets no coronal reformat."""

IntensityRange = tuple[float, float]
"""The values displayed as black and as white."""


@dataclass(frozen=True, eq=False)
class Reformat:
    title: str
    """One of "sagittal" (anterior on the left), "coronal" and "ribs" (the patient's right on the left)."""
    pixels: Array
    """The scan's intensities, of shape (rows, columns)."""
    ras_to_pixel: Array
    """Shape (2, 4). Maps RAS to x and y, measured from the outer corner of the first pixel."""

    def to_grayscale(self, window: IntensityRange) -> Image.Image:
        """Return the 8-bit grayscale image under `window`."""
        black, white = window
        gray_levels = (self.pixels - np.float32(black)) * np.float32(255 / (white - black or 1))
        return Image.fromarray(gray_levels.clip(0, 255).astype(np.uint8))


@dataclass(frozen=True, eq=False)
class FieldOfView:
    """The displayed region of a scan, and its scale. Points are in the coordinates of `frame`."""

    frame: SagittalFrame
    centerline: Array
    """The (n, 3) points that the reformats pass through."""
    enclosed_points: Array
    """The (n, 3) points that the reformats contain, with `margin_mm` around them."""
    margin_mm: Array
    pixel_size_mm: float

    @classmethod
    def from_centers(
        cls,
        frame: SagittalFrame,
        centers_ras: ArrayLike,
        margin_levels: Array,
        max_size: tuple[float, float],
        extra_points_ras: ArrayLike = (),
    ) -> "FieldOfView":
        """Return the field of view around a vertebral column.

        Args:
            frame: The scan's sagittal frame.
            centers_ras: The (n, 3) centers of the bodies. May be empty.
            margin_levels: The (3,) inferior, posterior and right margins, in level heights.
            max_size: The maximum width and height of a reformat, in pixels.
            extra_points_ras: Other (n, 3) points to include. They define the centerline if there are no centers.
        """
        centers, extra_points = (
            frame.from_ras(np.reshape(points, (-1, 3))) for points in (centers_ras, extra_points_ras)
        )
        centerline = next(points for points in (centers, extra_points, frame.bounds.mean(0)[None]) if len(points))
        has_points = len(centers) or len(extra_points)
        margin_mm = margin_levels * np.median(compute_level_heights(centerline)) if has_points else NO_SPINE_MARGIN_MM
        enclosed_points = np.vstack([centerline, extra_points])
        bounds = np.clip(compute_bounding_box(enclosed_points, margin_mm), *frame.bounds)
        width, height = max_size
        pixel_size_mm = max(MIN_FIELD_HEIGHT_MM / height, *(np.ptp(bounds, axis=0) / [height, width, width]))
        return cls(frame, centerline, enclosed_points, margin_mm, pixel_size_mm)

    def replace_volume(self, volume: Volume) -> "FieldOfView":
        """Return the same field of view on another `volume` with the scan's grid, such as a mask."""
        reoriented = volume.standardize_axes(self.frame.orientation)
        return replace(self, frame=replace(self.frame, volume=reoriented, is_hounsfield=False))

    def create_reformats(self) -> list[Reformat]:
        """Return the sagittal reformat and, if the scan is wide enough, the coronal one."""
        sampling_mm = max(self.pixel_size_mm, self.frame.native_pixel_mm)
        bounds = compute_bounding_box(self.enclosed_points, self.margin_mm)
        # Each matrix row maps (inferior, posterior, right, 1) to millimeters from the center of the first pixel.
        slab = self.frame.resample_stack(sampling_mm, REFORMAT_SLICE_MM, self._crop_to_centerline(bounds, RIGHT_AXIS))
        inferior_row = [1, 0, 0, -slab.origin_mm[INFERIOR_AXIS]]
        frame_to_mm = np.array([[0, 1, 0, -slab.origin_mm[POSTERIOR_AXIS]], inferior_row])
        images = [self._resize("sagittal", reformat_curved_sagittal(slab, self.centerline), sampling_mm, frame_to_mm)]
        slab = self.frame.resample_stack(
            sampling_mm, REFORMAT_SLICE_MM, self._crop_to_centerline(bounds, POSTERIOR_AXIS)
        )
        if np.ptp(slab.right_mm[0]) >= MIN_CORONAL_WIDTH_MM:
            frame_to_mm = np.array([[0, 0, -1, slab.right_mm[0, -1]], inferior_row])
            images.append(
                self._resize("coronal", reformat_curved_coronal(slab, self.centerline), sampling_mm, frame_to_mm)
            )
        return images

    def _crop_to_centerline(self, bounds: Array, axis: int) -> Array:
        """Return (2, 3) `bounds`, reduced along `axis` to the range that a reformat samples."""
        cropped, positions = bounds.copy(), self.centerline[:, axis]
        cropped[:, axis] = positions.min() - SLAB_HALF_WIDTH_MM, positions.max() + SLAB_HALF_WIDTH_MM
        return cropped

    def _resize(self, title: str, pixels: Array, sampling_mm: float, frame_to_mm: Array) -> Reformat:
        """Return `pixels`, whose spacing is `sampling_mm`, interpolated to `pixel_size_mm`."""
        image = Image.fromarray(np.ascontiguousarray(pixels, np.float32))
        size = [max(1, round(side * sampling_mm / self.pixel_size_mm)) for side in image.size]
        frame_to_pixel = frame_to_mm / sampling_mm
        frame_to_pixel[:, 3] += 0.5  # From the center of the first pixel to its corner.
        zoom = np.divide(size, image.size)
        ras_to_pixel = zoom[:, None] * frame_to_pixel @ np.linalg.inv(self.frame.frame_to_ras)
        return Reformat(title, np.asarray(image.resize(size, Image.Resampling.BICUBIC)), ras_to_pixel)


def create_rib_reformats(
    spine: Spine, volume: Volume, max_size: tuple[float, float]
) -> list[tuple[Reformat, IntensityRange]]:
    """Return the frontal rib projection, at most `max_size` pixels, with its window. Empty if no rib was detected."""
    if not any(Rib.FULL in pair for pair in spine.column.ribs):
        return []
    projection = project_ribs(volume, np.array([vertebra.ras for vertebra in spine.vertebrae]), spine.orientation)
    image = Image.fromarray(projection.voxels[0].astype(np.float32))
    size = np.rint(np.divide(max_size, image.size).min() * np.array(image.size)).astype(int)
    ras_to_pixel = np.linalg.inv(projection.ijk_to_ras)[:2]
    ras_to_pixel[:, 3] += 0.5  # From the center of the first pixel to its corner.
    pixels = np.asarray(image.resize(size.tolist(), Image.Resampling.BICUBIC))
    return [(Reformat("ribs", pixels, (size / image.size)[:, None] * ras_to_pixel), BONE_WINDOW_HU)]


def compute_display_window(sagittal: Reformat, is_hounsfield: bool) -> IntensityRange:
    """Return the display window for both the sagittal and the coronal reformat."""
    black, white = CT_WINDOW_HU if is_hounsfield else np.percentile(sagittal.pixels[::3, ::3], MR_WINDOW_PERCENTILES)
    return float(black), float(white)

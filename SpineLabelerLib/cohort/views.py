"""Render the large reformats on which a user reviews a scan. Level labels are drawn over them later."""

import io

import numpy as np

from SpineLabelerLib.cohort.storage.scan_state import ViewGeometry
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.writers.reformats import FieldOfView, compute_display_window, create_rib_reformats

MAX_VIEW_SIZE_PIXELS = (700, 900)
"""Width and height. Two adjacent views are slightly larger than a laptop's browser window."""
MARGIN_LEVELS = np.array([4.0, 3.0, 3.0])
"""Inferior, posterior and right, in level heights: enough for the sacrum or skull, spinous processes and ilia."""
JPEG_QUALITY = 85


def render_views(spine: Spine, volume: Volume) -> list[tuple[ViewGeometry, bytes]]:
    """Return the geometry and JPEG of each view: sagittal, coronal if the scan is wide enough, and any rib views."""
    centers = [vertebra.ras for vertebra in spine.vertebrae]
    reformats = FieldOfView.from_centers(
        spine.frame_in(volume), centers, MARGIN_LEVELS, MAX_VIEW_SIZE_PIXELS
    ).create_reformats()
    shared_window = compute_display_window(reformats[0], volume.is_hounsfield)
    windowed_reformats = [(reformat, shared_window) for reformat in reformats]
    views = []
    for reformat, window in [*windowed_reformats, *create_rib_reformats(spine, volume, MAX_VIEW_SIZE_PIXELS)]:
        jpeg = io.BytesIO()
        image = reformat.to_grayscale(window)
        image.save(jpeg, "JPEG", quality=JPEG_QUALITY)
        view = ViewGeometry(reformat.title, *image.size, reformat.ras_to_pixel.round(6).tolist())
        views.append((view, jpeg.getvalue()))
    return views

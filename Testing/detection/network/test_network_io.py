import numpy as np
import pytest

from SpineLabelerLib.detection.network.network_io import compute_intensity_window, compute_rib_channel
from SpineLabelerLib.geometry.sagittal import SagittalStack


def make_ct_stack(half_width_mm, is_hounsfield=True):
    """Return muscle with dense bone in two pixels: one 40 mm to the right, and one 20 mm to the left."""
    right_mm = np.arange(-half_width_mm, half_width_mm + 1, 2.0)
    pixels = np.full((3, 2, len(right_mm)), 40, np.float32)
    pixels[1, 0, right_mm == 40] = pixels[2, 1, right_mm == -20] = 900
    return SagittalStack(pixels, np.ones((3, 2), bool), np.zeros(2), 1.0, np.tile(right_mm, (3, 1)), is_hounsfield)


def test_rib_channel_shows_ribs_but_not_transverse_processes():
    assert np.allclose(compute_rib_channel(make_ct_stack(60), np.zeros(3)), [[0.2, 0.2], [0.6, 0.2], [0.2, 0.2]])


@pytest.mark.parametrize(
    ("planar_stack", "midline_mm"),
    [(make_ct_stack(40), 0), (make_ct_stack(60), 20), (make_ct_stack(60, is_hounsfield=False), 0)],
)
def test_rib_channel_is_zero_for_mr_or_narrow_scan(planar_stack, midline_mm):
    assert not compute_rib_channel(planar_stack, np.full(3, midline_mm)).any()


def test_intensity_window_samples_all_slices_and_ignores_outliers():
    pixels = np.zeros((200, 200, 2), np.float32)
    pixels[..., 1] = 300
    pixels[0, :50] = 9000
    assert compute_intensity_window(pixels, False) == (0, 300)


@pytest.mark.parametrize("value", [0, 7, 1e9])
def test_constant_image_has_nonzero_window_width(value):
    low, high = np.float32(compute_intensity_window(np.full((4, 4), value, np.float32), False))
    assert high > low

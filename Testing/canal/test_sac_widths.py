"""The sac's widths are measured on drawn masks whose geometry is known."""

import numpy as np
import pytest

from SpineLabelerLib.canal.network_io import COLUMN_OFFSETS, PIXEL_SIZE, ROW_OFFSETS
from SpineLabelerLib.canal.sac_widths import measure_sac_widths

WIDTH = 0.4
TOLERANCE = 0.015
"""In level heights: half a millimeter."""


def draw_sac(waist_width=WIDTH, degrees=0):
    """Return an antialiased band that narrows to `waist_width` at the disc, tilted by `degrees`."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    inferior, posterior = ROW_OFFSETS[:, None], COLUMN_OFFSETS - 0.3
    along, across = cos * inferior + sin * posterior, cos * posterior - sin * inferior
    widths = WIDTH - (WIDTH - waist_width) * np.exp(-0.5 * (along / 0.15) ** 2)
    return np.clip((widths / 2 - np.abs(across)) / PIXEL_SIZE + 0.5, 0, 1)


@pytest.mark.parametrize("degrees", [0, 15, 35])
def test_diameter_is_perpendicular_to_the_axis(degrees):
    assert measure_sac_widths(draw_sac(0.2, degrees)).diameter == pytest.approx(0.2, abs=TOLERANCE)


def test_body_widths_exclude_the_waist():
    assert measure_sac_widths(draw_sac(0.2)).body_widths == pytest.approx((WIDTH, WIDTH), abs=TOLERANCE)


def test_closed_sac_has_zero_diameter():
    assert measure_sac_widths(draw_sac(-0.1)).diameter == 0


def test_island_inside_a_body_does_not_widen_the_sac():
    sac = draw_sac(0.2)
    sac[18:30, 10:16] = 1
    assert measure_sac_widths(sac).diameter == pytest.approx(0.2, abs=TOLERANCE)


def test_slice_without_a_sac_has_no_widths():
    assert measure_sac_widths(np.zeros_like(draw_sac())) is None

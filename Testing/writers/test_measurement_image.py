"""The image of the measurements, checked in its own pixels."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from SpineLabelerLib import Status
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi
from SpineLabelerLib.writers.palette import CURVE_COLOR, LENGTH_COLOR, ROI_COLOR, UNCERTAIN_COLOR

IMAGE_HEIGHT_PIXELS = 1100
PIXEL_SIZE_MM = 116 / IMAGE_HEIGHT_PIXELS
CORNER_SUPERIOR_MM, CORNER_ANTERIOR_MM = 101, 49
"""The position of the first pixel's outer corner, with the padding for the labels."""


@pytest.fixture
def render_image(small_volume, tmp_path):
    def render(spine):
        spine.save(tmp_path / "a.measurements.png", scan=small_volume)
        return Image.open(tmp_path / "a.measurements.png")

    return render


def locate_color(image, color):
    """Return the (n, 2) inferior and posterior offsets in mm of the pixels of `color`."""
    return np.argwhere((np.asarray(image) == color).all(-1)) * PIXEL_SIZE_MM


def test_length_lines_start_at_anterosuperior_corner_of_l4(shaped_spine, render_image):
    offsets_mm = locate_color(render_image(shaped_spine), LENGTH_COLOR)
    assert [CORNER_SUPERIOR_MM, CORNER_ANTERIOR_MM] - offsets_mm.min(0) == pytest.approx([92, 14], abs=0.5)


def test_sacral_slope_is_drawn_on_superior_endplate_of_s1(shaped_spine, render_image):
    offsets_mm = locate_color(render_image(shaped_spine), CURVE_COLOR)
    assert CORNER_SUPERIOR_MM - offsets_mm[:, 0] == pytest.approx(28, abs=0.5)


@pytest.mark.parametrize(("text", "superior_mm"), [("23.0 mm", 48), ("9.0 mm", 32)], ids=["L5", "L5-S1"])
def test_values_are_drawn_at_their_level(shaped_spine, render_image, drawn_texts, text, superior_mm):
    render_image(shaped_spine)
    _, y, _ = drawn_texts[text]
    assert CORNER_SUPERIOR_MM - y * PIXEL_SIZE_MM == pytest.approx(superior_mm, abs=0.5)


def test_no_value_is_drawn_on_scan(shaped_spine, render_image, drawn_texts, monkeypatch):
    monkeypatch.setattr("SpineLabelerLib.writers.measurement_image._render_table", lambda *_: None)
    render_image(shaped_spine)
    texts_on_scan = {text for text, (_, y, _) in drawn_texts.items() if y < drawn_texts["Confident"][1]}
    assert texts_on_scan == {"L4", "L5", "S1", "A", "P"}


def test_caption_lists_status_and_curves(shaped_spine, render_image, drawn_texts):
    render_image(replace(shaped_spine, status=Status.UNCERTAIN))
    assert drawn_texts["Uncertain"][2] == UNCERTAIN_COLOR
    assert drawn_texts["Sacral slope 0° (S1?)."][1] > IMAGE_HEIGHT_PIXELS


def test_attenuation_roi_is_drawn_with_its_value(shaped_spine, render_image, drawn_texts):
    l5 = shaped_spine.vertebrae[1]
    attenuation = Attenuation(143, EllipsoidRoi((7, 0, 48), [(12, 0, 48), (7, 6, 48), (7, 0, 52)]))
    vertebra = replace(l5, shape=replace(l5.shape, attenuation=attenuation))
    image = render_image(replace(shaped_spine, vertebrae=(vertebra,), discs=()))
    assert np.ptp(locate_color(image, ROI_COLOR), axis=0) == pytest.approx([8, 12], abs=0.5)
    assert "143 HU" in drawn_texts

"""Synthetic results on a small grid, whose expected values can be computed by hand."""

from dataclasses import replace

import numpy as np
import pytest
from support.outputs import create_box_masks

from SpineLabelerLib import Disc, Spine, Status, Vertebra, Volume
from SpineLabelerLib.spine.shape import Shape
from SpineLabelerLib.writers.export_context import ExportContext


@pytest.fixture
def small_volume():
    """20 x 30 x 5 voxels. i runs posterior in steps of 2 mm, j inferior by 4 mm, and k to the right by 5 mm."""
    matrix = [[0, 0, 5, -3], [-2, 0, 0, 20], [0, -4, 0, 100], [0, 0, 0, 1]]
    return Volume(np.arange(3000, dtype=np.int16).reshape(5, 30, 20), matrix)


@pytest.fixture
def point_spine():
    """Three vertebrae without shapes, at IJK (4, 5, 1), (6, 12.25, 2) and (9.75, 20, 3) of `small_volume`."""
    vertebrae = (
        Vertebra("T12", (2.0, 12.0, 80.0), 0.99991),
        Vertebra("T13", (7.0, 8.0, 51.0), 0.75, inferred=True),
        Vertebra("L1", (12.0, 0.5, 20.0), 0.5, note="=wedged, 30 %"),
    )
    return Spine(status=Status.CONFIDENT, vertebrae=vertebrae)


@pytest.fixture
def uncertain_spine(point_spine):
    return replace(point_spine, status=Status.UNCERTAIN, reasons=("=A reason.", "Another."))


@pytest.fixture
def shaped_spine():
    """Upright bodies within `small_volume`, 20 mm deep, 24 mm high and 8 mm apart. L4 is displaced 4 mm anteriorly."""

    def create_body(name, anterior, superior):
        corners = [(7, anterior + a, superior + s) for a, s in ((10, 12), (-10, 12), (-10, -12), (10, -12))]
        midpoints = [(7, anterior, superior + 11), (7, anterior, superior - 12)]
        return Vertebra(name, (7, anterior, superior), 1, shape=Shape(corners, midpoints, True))

    discs = (Disc("L4-L5", (7, 2, 64), (0, 0, 1)), Disc("L5-S1", (7, 0, 32), (0, 0, 1)))
    vertebrae = (create_body("L4", 4, 80), create_body("L5", 0, 48), create_body("S1", 0, 16))
    return Spine(status=Status.CONFIDENT, vertebrae=vertebrae, discs=discs, counted_from=("sacrum",))


@pytest.fixture
def box_masks(monkeypatch):
    """Replace the shape network's masks with boxes."""

    def get_masks(context: ExportContext):
        return create_box_masks(context.get_volume(), context.spine)

    monkeypatch.setattr(ExportContext, "masks", property(get_masks))


@pytest.fixture
def drawn_texts(monkeypatch):
    """A dictionary from each text that Pillow draws to its x, y and color."""
    texts = {}

    def record_text(_draw, position, text, color, *_arguments, **_options):
        texts[text] = (*position, color)

    for method_name in ("text", "multiline_text"):
        monkeypatch.setattr(f"PIL.ImageDraw.ImageDraw.{method_name}", record_text)
    return texts

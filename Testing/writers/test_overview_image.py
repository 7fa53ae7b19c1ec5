"""The overview image and its reformats, checked in their own pixels."""

import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.scans import crop_volume

from SpineLabelerLib import Spine, Status, Vertebra, Volume
from SpineLabelerLib.writers.overview_image import render_canvases, render_labeled_reformats
from SpineLabelerLib.writers.palette import REGION_COLORS, UNCERTAIN_COLOR
from SpineLabelerLib.writers.reformats import FieldOfView, compute_display_window

HEIGHT_PIXELS = 400
SPOT_RAS = [(4, 0, 20)]


@pytest.fixture(scope="module")
def straight_spine():
    levels = {"L1": 30, "L2": 0, "L3": -30}
    vertebrae = tuple(Vertebra(name, (0, 0, superior_mm), 1) for name, superior_mm in levels.items())
    return Spine(status=Status.CONFIDENT, vertebrae=vertebrae)


@pytest.fixture(scope="module")
def marker_volume():
    """A dark cube of 2 mm voxels with two bright markers 20 mm above L2: 30 mm to the right, and 30 mm anterior."""
    r, a, s = np.meshgrid(*[np.arange(-100, 101, 2)] * 3, indexing="ij")
    right_marker = (abs(r - 30) < 9) & (abs(a) < 9)
    anterior_marker = (abs(r) < 9) & (abs(a - 30) < 9)
    voxels = np.where((right_marker | anterior_marker) & (abs(s - 20) < 9), 1000, 100).astype(np.int16).T
    return Volume(voxels, [[2, 0, 0, -100], [0, 2, 0, -100], [0, 0, 2, -100], [0, 0, 0, 1]])


@pytest.fixture(scope="module")
def narrow_volume(marker_volume):
    """A bright spot at `SPOT_RAS`, in a scan that is longer than the reformats and too narrow for coronal labels."""
    voxels = np.zeros_like(marker_volume.voxels)
    voxels[59:62, 49:52, 51:54] = 1000
    voxels[:, :, 40:42] = voxels[:, 20:30] = 10  # Gives the display window a nonzero width.
    return crop_volume(Volume(voxels, marker_volume.ijk_to_ras), i=slice(40, 61))


@pytest.fixture(scope="module")
def short_spine(straight_spine):
    vertebrae = (replace(vertebra, ras=(4, 0, vertebra.ras[2] / 3)) for vertebra in straight_spine.vertebrae)
    return replace(straight_spine, vertebrae=tuple(vertebrae))


def locate_spot(canvas):
    """Return the x and y of the centroid of the white pixels."""
    return np.argwhere((np.asarray(canvas.image) > 250).all(-1))[:, ::-1].mean(0)


@pytest.mark.parametrize("view_index", [0, 1], ids=["anterior on the left", "patient's right on the left"])
def test_reformat_has_radiological_orientation_and_true_scale(straight_spine, marker_volume, view_index):
    pixels = np.asarray(render_labeled_reformats(straight_spine, marker_volume, HEIGHT_PIXELS)[view_index])
    marker_row, marker_column = np.argwhere((pixels > 250).all(-1)).mean(0)
    colored = np.argwhere((pixels == REGION_COLORS["lumbar"]).all(-1))
    dots = colored[colored[:, 1] > colored[:, 1].max() - 8]  # The labels are to their left.
    l2_row, l2_column = dots.mean(0)
    pixel_size_mm = 60 / (np.ptp(dots[:, 0]) - np.ptp(dots[:, 1]))  # From L1 to L3, minus the width of a dot.
    assert (l2_row - marker_row) * pixel_size_mm == pytest.approx(20, abs=2)
    assert (l2_column - marker_column) * pixel_size_mm == pytest.approx(30, abs=2)


def test_only_uncertain_result_is_orange(straight_spine, marker_volume, tmp_path):
    def count_orange_pixels(spine):
        spine.save(tmp_path / "a.png", scan=marker_volume, overwrite=True)
        return (np.asarray(Image.open(tmp_path / "a.png")) == UNCERTAIN_COLOR).all(-1).sum()

    assert count_orange_pixels(straight_spine) == 0
    assert count_orange_pixels(replace(straight_spine, status=Status.UNCERTAIN, reasons=("A reason.",))) > 500


def test_contour_has_color_of_its_region(shaped_spine, small_volume, box_masks, tmp_path):
    """The boxes span 5 voxels of 4 mm, and the image's 760 rows start at S = 101 mm. Padding starts it at A = 49 mm."""
    l3 = replace(shaped_spine.vertebrae[0], name="L3", ras=(7, 4, 150))  # Makes S1 the fourth body.
    replace(shaped_spine, vertebrae=(l3, *shaped_spine.vertebrae)).save(tmp_path / "a.png", scan=small_volume)
    pixels, pixel_size_mm = np.asarray(Image.open(tmp_path / "a.png")), 116 / 760
    pixel_column = pixels[:760, round(52 / pixel_size_mm)]  # Posterior to the dots, and inside every box.
    for color, centers_mm in ((REGION_COLORS["lumbar"], [80, 48]), (REGION_COLORS["sacral"], [16])):
        edges_mm = 101 - np.flatnonzero((pixel_column == color).all(-1)) * pixel_size_mm
        expected_mm = [edge for center in centers_mm for edge in (center + 10, center - 10)]
        assert edges_mm == pytest.approx(expected_mm, abs=0.6)


def test_image_is_written_without_onnxruntime(shaped_spine, small_volume, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    shaped_spine.save(tmp_path / "a.png", scan=small_volume)
    assert Image.open(tmp_path / "a.png").height > 760


@pytest.mark.parametrize("view_index", [0, 1], ids=["sagittal", "coronal"])
def test_point_is_projected_onto_its_voxel(short_spine, narrow_volume, view_index):
    canvas = render_canvases(short_spine, narrow_volume, HEIGHT_PIXELS, extra_points_ras=SPOT_RAS)[view_index]
    image = render_labeled_reformats(short_spine, narrow_volume, HEIGHT_PIXELS, SPOT_RAS)[view_index]
    cross_pixels = np.argwhere((np.asarray(image) == (255, 0, 0)).all(-1))[:, ::-1]
    assert canvas.project_points(SPOT_RAS)[0] == pytest.approx(locate_spot(canvas), abs=0.3)
    assert cross_pixels.mean(0) == pytest.approx(locate_spot(canvas), abs=1)


def test_narrow_scan_has_two_reformats(short_spine, narrow_volume):
    assert [canvas.title for canvas in render_canvases(short_spine, narrow_volume, HEIGHT_PIXELS)] == [
        "sagittal",
        "coronal",
    ]


def test_narrow_coronal_reformat_is_padded_for_labels(short_spine, narrow_volume):
    _, canvas = render_canvases(short_spine, narrow_volume, HEIGHT_PIXELS, extra_points_ras=SPOT_RAS)
    assert canvas.pixel_size_mm == pytest.approx(20 / np.ptp(canvas.project_points([(0, 0, 0), (0, 0, 20)])[:, 1]))
    assert locate_spot(canvas)[0] * canvas.pixel_size_mm == pytest.approx(45, abs=1)


def test_inferred_body_has_hollow_marker(point_spine, small_volume, drawn_texts):
    (canvas,) = render_canvases(point_spine, small_volume, 1400)
    positions = canvas.project_points([vertebra.ras for vertebra in point_spine.vertebrae])
    is_filled = [len(set(canvas.image.getpixel((round(x), round(y))))) > 1 for x, y in positions]
    assert is_filled == [True, False, True]


def test_label_is_level_with_its_center(point_spine, small_volume, drawn_texts):
    (canvas,) = render_canvases(point_spine, small_volume, 1400)
    positions = canvas.project_points([vertebra.ras for vertebra in point_spine.vertebrae])
    assert [drawn_texts[name][1] for name in ("T12", "T13", "L1")] == positions[:, 1].tolist()


@pytest.fixture
def whole_scan_reformat(straight_spine, marker_volume):
    sagittal, _ = FieldOfView.from_centers(
        straight_spine.frame_in(marker_volume), [], np.ones(3), (100, 100)
    ).create_reformats()
    return sagittal


def test_field_of_view_without_centers_covers_whole_scan(whole_scan_reformat):
    assert whole_scan_reformat.pixels.shape == (101, 101)
    assert whole_scan_reformat.ras_to_pixel @ [0, 0, 0, 1] == pytest.approx([50.5, 50.5])


def test_ct_has_fixed_window(whole_scan_reformat):
    assert compute_display_window(whole_scan_reformat, is_hounsfield=True) == (-300, 900)

import numpy as np
import pytest

from SpineLabelerLib.axial.refinement import refine_box


@pytest.mark.parametrize(
    ("value", "bone", "expected"),
    [
        (400, np.s_[30:110, 40:120], [[30, 40], [110, 120]]),
        # Detected only with the relaxed thresholds.
        (220, np.s_[30:110, 40:120], [[30, 40], [110, 120]]),
        (400, np.s_[45:95, 60:100], [[40, 50], [100, 110]]),  # enlarged to the minimum size
        (400, np.s_[60:80, 60:100], [[10, 10], [150, 150]]),  # too small to be a vertebra
        (100, np.s_[:], [[10, 10], [150, 150]]),  # no bone
        (900, np.s_[:], [[10, 10], [150, 150]]),  # all bone, even with the strict thresholds
    ],
)
def test_refinement_follows_table_1(value, bone, expected):
    pixels = np.zeros((160, 160))
    pixels[bone] = value
    assert refine_box(pixels, np.array([[10, 10], [150, 150]])).tolist() == expected

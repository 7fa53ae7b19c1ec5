import numpy as np
import pytest

from SpineLabelerLib.geometry.arrays import project_onto_polyline


@pytest.mark.parametrize(
    ("point", "expected"), [((3, 0, -5), (0.5, 3)), ((0, 0, 10), (-1, 10)), ((0, 0, -25), (2.5, 5))]
)
def test_polyline_projection_extrapolates_beyond_ends(point, expected):
    assert project_onto_polyline(np.array([[0, 0, 0], [0, 0, -10], [0, 0, -20.0]]), np.array(point)) == pytest.approx(
        expected
    )

import numpy as np
import pytest
from scipy.special import logit

from SpineLabelerLib.detection.network.vertebra_network import find_heatmap_peaks


def test_peaks_are_sorted_in_pixel_coordinates_and_exclude_padding():
    heatmap = np.full((16, 16), 1e-6)
    heatmap[2, 3] = 0.5
    heatmap[7, 5:7] = 0.9, 0.3  # its centroid is a quarter of a cell to the right
    heatmap[4, 8] = 0.05  # below the threshold
    heatmap[12, 2] = 0.99  # in the padding below an image of 20 rows
    pixels, scores = find_heatmap_peaks(logit(heatmap), (20, 20))
    assert np.allclose(pixels, [[14.5, 11], [4.5, 6.5]], atol=1e-3)
    assert scores == pytest.approx([0.9, 0.5])

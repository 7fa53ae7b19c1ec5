import numpy as np

from SpineLabelerLib.detection.sliding_window.features import compute_hog, compute_integral_image, compute_lbp

RAMP = np.tile(np.arange(24, dtype=np.float32), (24, 1))


def test_integral_image_gives_rectangle_sums():
    grid = np.random.default_rng(0).random((2, 9, 7), np.float32)
    sums = compute_integral_image(grid)
    assert np.allclose(sums[:, 6, 5] - sums[:, 2, 5] - sums[:, 6, 1] + sums[:, 2, 1], grid[:, 2:6, 1:5].sum((1, 2)))


def test_hog_distinguishes_gradient_directions():
    assert [compute_hog(image)[:12, 3, 3].argmax() for image in (RAMP, RAMP.T, -RAMP)] == [6, 9, 0]


def test_hog_is_invariant_to_contrast():
    assert np.allclose(compute_hog(RAMP), compute_hog(5 * RAMP + 2), atol=1e-3)


def test_lbp_sets_bit_of_brighter_neighbor():
    assert compute_lbp(RAMP)[:, 3, 3].tolist() == np.eye(16)[2].tolist()

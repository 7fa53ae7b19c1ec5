import numpy as np
import pytest

from SpineLabelerLib.training.augmentation.base import ImageSample
from SpineLabelerLib.training.augmentation.distributions import Uniform
from SpineLabelerLib.training.augmentation.intensity import (
    RandomBiasField,
    RandomBlur,
    RandomBoneDensity,
    RandomGamma,
    RandomIntensityRemap,
    RandomIntensityShift,
    RandomNoise,
    RandomSharpen,
    RandomThickSlices,
)

TRANSFORMS = [
    RandomBiasField(row_std=0.2, column_std=0.2, seam_probability=1),
    RandomBlur(sigma_ranges=((1, 2),)),
    RandomBoneDensity(soft_tissue_intensity=0.5),
    RandomGamma(log_std=0.3),
    RandomIntensityRemap(),
    RandomIntensityShift(std=0.1),
    RandomNoise(std=Uniform(0.1, 0.2)),
    RandomSharpen(),
    RandomThickSlices(thickness_rows=(2, 4)),
]


def transform_image(transform, image, pixel_size=1.0):
    return transform(ImageSample(image=image, hounsfield=False, pixel_size=pixel_size), np.random.default_rng(0)).image


@pytest.mark.parametrize("shape", [(24, 16), (3, 24, 16)])
@pytest.mark.parametrize("transform", TRANSFORMS, ids=lambda transform: type(transform).__name__)
def test_transform_returns_modified_copy_with_same_shape_and_type(transform, shape):
    image = np.random.default_rng(1).random(shape, np.float32)
    image.flags.writeable = False
    result = transform_image(transform, image)
    assert (result.shape, result.dtype) == (shape, np.float32)
    assert not np.allclose(result, image)


def test_blur_sigma_is_in_units_of_pixel_size():
    impulse = np.zeros((41, 41), np.float32)
    impulse[20, 20] = 1
    result = transform_image(RandomBlur(sigma_ranges=((6, 6), (0, 0))), impulse, pixel_size=2)
    assert np.sqrt(result[:, 20] @ (np.arange(41) - 20) ** 2) == pytest.approx(3, abs=0.01)


def test_relative_noise_scales_with_image_contrast():
    image = np.random.default_rng(1).normal(0, 5, (100, 100)).astype(np.float32)
    result = transform_image(RandomNoise(std=Uniform(0.1, 0.1), reference_image_std=0.25), image)
    assert (result - image).std() == pytest.approx(2, rel=0.05)


def test_magnitude_noise_is_not_negative():
    assert transform_image(RandomNoise(std=Uniform(1, 1), is_magnitude=True), np.zeros((8, 8), np.float32)).min() >= 0


def test_bone_density_leaves_soft_tissue_unchanged():
    image = np.array([[-100, 40, 400]], np.float32)
    result = transform_image(RandomBoneDensity(soft_tissue_intensity=60), image)
    assert (result == image).tolist() == [[True, True, False]]

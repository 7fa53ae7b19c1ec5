"""The warnings about low detection scores, noise, thick slices and discontinuities."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import get_reason_codes, has_reason

from SpineLabelerLib import Volume, label_spine, read_scan
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.labeling.image_quality import (
    DISCONTINUITY_WARNING,
    LOW_SCORE_WARNING,
    NOISE_WARNING,
    THICK_SLICES_WARNING,
    estimate_relative_noise,
)
from SpineLabelerLib.spine.candidates import Candidates
from SpineLabelerLib.spine.uncertainty import ReasonCode


def estimate_noise_in_stripes(pixel_size_mm, noise_std):
    """Estimate the noise in stripes of intensity 0 and 1000, around one body with a level height of 20 mm."""
    size = round(80 / pixel_size_mm)
    stripes = 1000.0 * (np.arange(size) * pixel_size_mm // 20 % 2)
    pixels = stripes[:, None] + np.random.default_rng(0).normal(0, noise_std, (size, size))
    frame = SagittalFrame.from_volume(Volume.from_2d_image(pixels, pixel_size_mm, pixel_size_mm))
    return estimate_relative_noise(
        Candidates.create_inferred(np.array([[40.0, 40, 0]]), np.array([20.0]), np.zeros(1)), frame
    )


@pytest.fixture(scope="module")
def low_score_spine(phantom):
    noise = np.random.default_rng(0).normal(0, 750, phantom.volume.voxels.shape)
    return label_spine(Volume(phantom.volume.voxels + noise, phantom.volume.ijk_to_ras))


def test_edges_are_not_measured_as_noise():
    assert estimate_noise_in_stripes(1.0, 0) == 0


def test_noise_is_relative_to_contrast():
    contrast = 1000 + 3.5 * 20  # the noise widens the intensity range by 3.5 standard deviations
    assert estimate_noise_in_stripes(1.0, 20) == pytest.approx(20 / contrast, rel=0.1)


def test_noise_in_small_pixels_is_averaged_down():
    assert estimate_noise_in_stripes(0.25, 20) < 0.6 * estimate_noise_in_stripes(1.0, 20)


@pytest.mark.parametrize(("relative_std", "expects_warning"), [(0.03, False), (0.3, True)])
def test_noise_warning_threshold(phantom, relative_std, expects_warning):
    voxels = phantom.volume.voxels
    noise = np.random.default_rng(0).normal(0, relative_std * np.percentile(voxels, 99), voxels.shape)
    spine = label_spine(replace(phantom.volume, voxels=np.abs(voxels + noise)))
    assert (NOISE_WARNING in spine.reasons) == expects_warning


def test_heavy_noise_gives_low_score_warning(low_score_spine):
    assert len(low_score_spine.vertebrae) > 3
    assert has_reason(low_score_spine, ReasonCode.IMAGE_QUALITY)
    assert LOW_SCORE_WARNING in low_score_spine.reasons


def test_pin_resolves_quality_warnings(low_score_spine):
    vertebra = low_score_spine.vertebrae[-1]
    assert not has_reason(low_score_spine.with_pins({vertebra.name: vertebra.ras}), ReasonCode.IMAGE_QUALITY)


def test_two_bodies_give_warning_despite_high_scores(phantom):
    spine = label_spine(crop_volume(phantom.volume, j=slice(90, 165)))
    assert len(spine.vertebrae) == 2
    assert spine.status == "uncertain"
    assert LOW_SCORE_WARNING in spine.reasons


@pytest.mark.parametrize(("thickness_mm", "expects_warning"), [(8, False), (14, True)])
def test_thick_slices_warning_threshold(phantom, thickness_mm, expects_warning):
    spine = label_spine(crop_volume(phantom.volume, j=slice(0, None, thickness_mm)))
    assert (THICK_SLICES_WARNING in spine.reasons) == expects_warning


@pytest.mark.parametrize("first_index", [0, 4, 8])
def test_cervical_ct_with_5_mm_slices_is_uncertain(first_index):
    """Whether a disc is visible depends on the slice positions, which `first_index` shifts."""
    cervical_ct = read_scan(get_corpus_path("train/ct/totalsegmentator/s0521.nii.gz")).standardize_axes()
    half_mm_slices = cervical_ct.voxels.repeat(3, 0).astype(np.float32)
    thick_slices = ndimage.uniform_filter1d(half_mm_slices, 10, axis=0)[first_index::10]
    spine = label_spine(Volume(thick_slices, cervical_ct.ijk_to_ras @ np.diag([1, 1, 10 / 3, 1])))
    assert spine.status == "uncertain"
    assert THICK_SLICES_WARNING in spine.reasons


def test_displaced_spine_segment_gives_discontinuity_warning(phantom):
    voxels = phantom.volume.voxels
    displaced = np.concatenate([np.roll(voxels[:, :160], 60, axis=2), voxels[:, 100:]], axis=1)
    spine = label_spine(Volume(displaced, phantom.volume.ijk_to_ras))
    assert set(get_reason_codes(spine)) == {ReasonCode.IMAGE_QUALITY}
    assert DISCONTINUITY_WARNING in spine.reasons

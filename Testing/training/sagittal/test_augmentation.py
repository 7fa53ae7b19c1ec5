"""Targets and augmentations of a synthetic crop: five bodies in column 40, 30 pixels apart."""

from dataclasses import replace

import numpy as np
import pytest

from SpineLabelerLib.spine.anatomy import L5, LANDMARK_LEVELS, S1
from SpineLabelerLib.training.augmentation.annotation import RandomAnnotation
from SpineLabelerLib.training.ground_truth import UNKNOWN_LEVEL, GroundTruth
from SpineLabelerLib.training.sagittal.appearance import RandomContrastPreservingRemap
from SpineLabelerLib.training.sagittal.crops import RandomEdgeTruncation, RandomPosteriorTruncation, SagittalCrop
from SpineLabelerLib.training.sagittal.deformities import DeformedSpine, RandomCollapse, RandomFusion
from SpineLabelerLib.training.sagittal.pathology import (
    RandomBonyBridge,
    RandomCorpectomy,
    RandomDiscIntensity,
    RandomInstrumentation,
)
from SpineLabelerLib.training.sagittal.targets import build_centerline_targets, build_vertebra_targets

BODY_ROWS = 62 + 30 * np.arange(5)
DISC_ROWS = BODY_ROWS[:-1] + 15
MARROW_INTENSITY, DISC_INTENSITY = 0.6, 0.2
COLLAPSE = RandomCollapse(probability=1, half_height=(0.35, 0.35), height_fraction=(0.2, 0.2))
BLOCK_FUSION = RandomFusion(
    probability=1,
    second_disc_probability=0,
    half_height=(0.15, 0.15),
    block_probability=1,
    block_height_fraction=(0.1, 0.1),
)


def build_crop(lateral_offset=0.0, **fields):
    bodies = np.column_stack([BODY_ROWS, np.full(5, 40.0), np.full(5, lateral_offset)])
    image = np.full((224, 128), MARROW_INTENSITY, np.float32)
    for row in DISC_ROWS:
        image[row - 3 : row + 4] = DISC_INTENSITY
    crop = SagittalCrop(
        image=image,
        hounsfield=False,
        ground_truth=GroundTruth(bodies, np.arange(L5 - 3, S1 + 1), np.ones(5), discs=bodies[:-1] + [15, 0, 0]),
        ribs=np.zeros_like(image),
        valid_mask=np.ones(image.shape, bool),
        fused_discs=np.zeros((0, 3)),
    )
    return replace(crop, **fields)


def transform_crop(transform, seed=0, **fields):
    return transform(build_crop(**fields), np.random.default_rng(seed))


def deform_spine(transform, seed=0):
    spine = DeformedSpine.from_ground_truth(build_crop().ground_truth, np.ones(5, bool))
    return transform(spine, np.random.default_rng(seed))


def test_body_centers_peak_only_in_body_heatmap():
    body_values, disc_values = build_vertebra_targets(build_crop())["heatmap"][:, BODY_ROWS // 2, 20]
    assert (body_values > 0.95).all()
    assert (disc_values < 0.01).all()


def test_level_target_holds_each_level():
    assert build_vertebra_targets(build_crop())["level"][BODY_ROWS // 4, 10].tolist() == list(range(L5 - 3, S1 + 1))


def test_geometry_target_holds_height_angle_and_offset():
    # Cell (15, 10) is centered on pixel (61.5, 41.5), and is four pixels wide.
    expected = [np.log(30 / 20), 0, 0.5 / 4, -1.5 / 4]
    assert build_vertebra_targets(build_crop())["geometry"][:, 15, 10] == pytest.approx(expected, abs=1e-6)


def test_landmark_target_marks_only_s1():
    s1_values = build_vertebra_targets(build_crop())["landmarks"][LANDMARK_LEVELS.index("S1"), BODY_ROWS // 4, 10]
    assert (s1_values > 0.5).tolist() == [False] * 4 + [True]


@pytest.mark.parametrize("build_targets", [build_vertebra_targets, build_centerline_targets])
@pytest.mark.parametrize(("row", "column", "expected"), [(32, 40, 0), (92, 40, 1), (32, 120, 1)])
def test_loss_ignores_only_unlabeled_continuation_of_spine(build_targets, row, column, expected):
    weight = build_targets(build_crop())["heatmap_weight"][0]
    stride = 224 // len(weight)
    assert weight[row // stride, column // stride] == expected


@pytest.mark.parametrize(
    ("lateral_offset", "heatmap", "weight", "has_level"),
    [(10, 1, 1, True), (15, 0, 0, True), (25, 0, 1, False)],
    ids=["positive", "ignored", "background"],
)
def test_targets_depend_on_lateral_offset(lateral_offset, heatmap, weight, has_level):
    targets = build_vertebra_targets(build_crop(lateral_offset))
    assert round(targets["heatmap"][0, 61, 20]) == heatmap
    assert targets["heatmap_weight"][0, 61, 20] == weight
    assert (targets["level"][30, 10] != UNKNOWN_LEVEL) == has_level


def test_desiccation_darkens_only_one_disc():
    image = transform_crop(RandomDiscIntensity(probability=1, disc_count=(1, 1), disc_to_marrow_ratio=(0, 0))).image
    assert sorted(image[DISC_ROWS, 40] < 0.7 * DISC_INTENSITY) == [False, False, False, True]
    assert image[BODY_ROWS, 40] == pytest.approx(MARROW_INTENSITY, abs=0.01)


def test_bony_bridge_replaces_only_fused_disc_with_marrow():
    transform = RandomBonyBridge(
        opacity=(1.5, 1.5), intensity_log_std=0, texture_std=(0, 0), remnant_probability=0, cage_probability=0
    )
    image = transform_crop(transform, fused_discs=np.array([[107.0, 40, 0]])).image
    expected = [DISC_INTENSITY, MARROW_INTENSITY, DISC_INTENSITY, DISC_INTENSITY]
    assert image[DISC_ROWS, 40] == pytest.approx(expected, abs=0.01)


def test_corpectomy_replaces_inner_body_and_both_discs():
    image = transform_crop(RandomCorpectomy(probability=1, half_height=(0.7, 0.7)), hounsfield=True).image
    (row,) = BODY_ROWS[image[BODY_ROWS, 40] == 1]
    assert row in BODY_ROWS[1:-1]
    assert image[[row - 15, row + 15], 40].tolist() == [1, 1]


@pytest.mark.parametrize("seed", range(8))
def test_annotation_is_drawn_on_spine(seed):
    image = transform_crop(RandomAnnotation(level_count=(1, 8), white_probability=1), seed).image
    rows, columns = np.nonzero(image > MARROW_INTENSITY + 0.1)
    assert np.hypot(rows[:, None] - BODY_ROWS, columns[:, None] - 40).min() < 24
    assert len(rows) < 0.2 * image.size


def test_posterior_truncation_keeps_bodies():
    valid_mask = transform_crop(RandomPosteriorTruncation(probability=1, posterior_offset=(0.6, 0.6))).valid_mask
    assert valid_mask[:, :58].all()
    assert not valid_mask[:, 58:].any()


@pytest.mark.parametrize(
    ("axis", "from_end", "masked"),
    [(0, False, np.s_[:56]), (0, True, np.s_[-56:]), (1, False, np.s_[:, :32]), (1, True, np.s_[:, -32:])],
)
def test_edge_truncation_masks_selected_side(axis, from_end, masked):
    expected = np.ones((224, 128), bool)
    expected[masked] = False
    transform = RandomEdgeTruncation(axis=axis, from_end=from_end, fraction=(0.25, 0.25))
    assert np.array_equal(transform_crop(transform).valid_mask, expected)


@pytest.mark.parametrize(("hounsfield", "expected_void_counts"), [(True, range(1)), (False, range(6, 10))])
def test_metal_is_bright_on_ct_and_usually_void_on_mr(hounsfield, expected_void_counts):
    transform = RandomInstrumentation(probability=1)
    images = [transform_crop(transform, seed, hounsfield=hounsfield).image for seed in range(10)]
    is_void = [image.min() < 0.02 for image in images]
    assert sum(is_void) in expected_void_counts
    assert [image.max() < 0.98 for image in images] == is_void


def test_intensity_remap_preserves_disc_contrast():
    def measure_min_contrast(transform):
        images = [transform_crop(transform, seed).image for seed in range(30)]
        return min(abs(image[62, 40] - image[77, 40]) for image in images)

    required_contrast = 0.45 * (MARROW_INTENSITY - DISC_INTENSITY)
    assert measure_min_contrast(RandomContrastPreservingRemap()) >= required_contrast
    assert measure_min_contrast(RandomContrastPreservingRemap(min_contrast_fraction=0)) < required_contrast


@pytest.mark.parametrize(("transform", "seed"), [(COLLAPSE, 0), *((BLOCK_FUSION, seed) for seed in range(6))])
def test_deformity_moves_labels_with_pixels(transform, seed):
    spine = deform_spine(transform, seed)
    source_points = spine.map_to_source(spine.ground_truth.bodies[:, :2].T[..., None])[..., 0].T
    assert source_points == pytest.approx(build_crop().ground_truth.bodies[:, :2], abs=0.2)


def test_collapse_shortens_both_spacings_of_one_body():
    spacings = np.diff(deform_spine(COLLAPSE).ground_truth.bodies[:, 0])
    assert sorted(spacings) == pytest.approx([21.6, 21.6, 30, 30], abs=0.2)


@pytest.mark.parametrize("seed", range(6))
def test_block_fusion_shortens_one_spacing_above_lumbosacral_disc(seed):
    spacings = np.diff(deform_spine(BLOCK_FUSION, seed).ground_truth.bodies[:, 0])
    assert sorted(spacings) == pytest.approx([21.9, 30, 30, 30], abs=0.2)
    assert spacings.argmin() < 3


@pytest.mark.parametrize("seed", range(6))
def test_block_fusion_removes_disc_label(seed):
    spine = deform_spine(BLOCK_FUSION, seed)
    assert len(spine.ground_truth.discs) == 3
    assert np.abs(spine.ground_truth.discs[:, 0] - spine.fused_discs[0, 0]).min() > 20

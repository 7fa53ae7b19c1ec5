"""Ribs on real CT. The expected values are model-labelled, from coronal projections and axial slices."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from support.corpus import get_corpus_path
from support.scans import crop_volume, reorder_axes
from support.spines import get_centers, get_levels, get_reason_codes, list_levels

from SpineLabelerLib import Variant, Volume, label_spine, read_scan
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.ribs.classification import classify_ribs, detect_ribs
from SpineLabelerLib.ribs.paraspinal_reformat import LATERAL_OFFSETS_MM
from SpineLabelerLib.ribs.tracing import BoneTraces
from SpineLabelerLib.spine.ribs import UNKNOWN_RIB_PAIR, Rib
from SpineLabelerLib.spine.uncertainty import ReasonCode

FULL_PAIR, ABSENT_PAIR = (Rib.FULL, Rib.FULL), (Rib.NONE, Rib.NONE)
ABDOMEN_CASE, CHEST_CASE = "HCC_007", "LIDC-IDRI-0005"
"""In the abdominal scan, contrast-enhanced kidneys touch the twelfth ribs."""


@cache
def load_labeled_case(case):
    """Return the scan, indexed [inferior, posterior, right], and its result."""
    volume = read_scan(get_corpus_path(f"train/ct/tcia/{case}.nii.gz")).standardize_axes()
    return volume, label_spine(volume)


def get_voxel_index(case, name):
    volume, spine = load_labeled_case(case)
    return np.rint(volume.to_ijk(get_centers(spine)[name])[::-1]).astype(int)


def crop_to_levels(case, top, bottom):
    """Return the scan cropped to 12 mm beyond the centers of the levels `top` and `bottom`."""
    volume, _ = load_labeled_case(case)
    margin = round(12 / volume.spacing[2])
    return crop_volume(
        volume, k=slice(get_voxel_index(case, top)[0] - margin, get_voxel_index(case, bottom)[0] + margin + 1)
    )


def detect_junction_ribs(volume, mapping=None):
    """Return the ribs of T11 to L2 in `volume`, an altered copy of the abdominal scan.

    `mapping` transforms RAS points.
    """
    _, spine = load_labeled_case(ABDOMEN_CASE)
    vertebral_column = replace(spine.column, ras=mapping(spine.column.ras) if mapping else spine.column.ras, ribs=())
    ribs = detect_ribs(vertebral_column, SagittalFrame.from_volume(volume)).ribs
    return [ribs[spine.column.find_body_index(get_centers(spine)[name])] for name in list_levels("T11", "L2")]


def replace_voxels(volume, voxels, zoom=(1, 1, 1)):
    return Volume(voxels, volume.ijk_to_ras @ np.diag([*zoom, 1]))


def add_noise(voxels, std_hu):
    return voxels + std_hu * np.random.default_rng(0).standard_normal(voxels.shape, np.float32)


PERTURBATIONS = {
    "unchanged": lambda ct: ct,
    "other axes": lambda ct: reorder_axes(ct, (2, 0, 1), (1, 0, 1)),
    "5 mm slices": lambda ct: replace_voxels(ct, (ct.voxels[:-1:2] + ct.voxels[1::2]) / 2, (1, 1, 2)),
    "noise": lambda ct: replace_voxels(ct, add_noise(ct.voxels, 40)),
    "osteoporosis": lambda ct: replace_voxels(ct, np.minimum(ct.voxels, 25 + ct.voxels // 2)),
}


@pytest.mark.parametrize("kind", PERTURBATIONS)
def test_ribs_are_distinguished_from_transverse_processes(kind):
    """Noise can obscure the tip of one process. The other side then shows that the ribs have ended."""
    ribs = detect_junction_ribs(PERTURBATIONS[kind](load_labeled_case(ABDOMEN_CASE)[0]))
    accepted_without_ribs = (
        [ABSENT_PAIR, (Rib.NONE, Rib.UNKNOWN), (Rib.UNKNOWN, Rib.NONE)] if kind == "noise" else [ABSENT_PAIR]
    )
    assert ribs[:2] == [FULL_PAIR, FULL_PAIR]
    assert ribs[2] in accepted_without_ribs
    assert ribs[3] in accepted_without_ribs


COS, SIN = np.cos(np.radians(25)), np.sin(np.radians(25))
WARPS = {
    "axial rotation": [[COS, -SIN, 0], [SIN, COS, 0], [0, 0, 1]],
    "coronal tilt": [[COS, 0, -SIN], [0, 1, 0], [SIN, 0, COS]],
    "lateral shear": [[1, 0, 0.45], [0, 1, 0], [0, 0, 1]],
    "child": 0.55 * np.eye(3),
}


@pytest.mark.parametrize("kind", WARPS)
def test_classification_is_invariant_to_pose_and_patient_size(kind):
    ct, _ = load_labeled_case(ABDOMEN_CASE)
    warp = np.eye(4)
    warp[:3, :3] = WARPS[kind]
    warped = Volume(ct.voxels, warp @ ct.ijk_to_ras)
    assert detect_junction_ribs(warped, lambda ras: ras @ warp[:3, :3].T) == [
        FULL_PAIR,
        FULL_PAIR,
        ABSENT_PAIR,
        ABSENT_PAIR,
    ]


@pytest.mark.parametrize("padding_hu", [None, -1024, -3024])
def test_truncated_rib_is_indeterminate_not_absent(padding_hu):
    ct, _ = load_labeled_case(ABDOMEN_CASE)
    edge = get_voxel_index(ABDOMEN_CASE, "T12")[2] + round(42 / ct.spacing[0])
    narrow = crop_volume(ct, i=slice(0, edge))
    if padding_hu:
        narrow = replace_voxels(ct, np.where(np.arange(ct.voxels.shape[2]) < edge, ct.voxels, padding_hu))
    assert detect_junction_ribs(narrow)[:2] == [(Rib.UNKNOWN, Rib.FULL)] * 2


def test_truncated_bone_beyond_next_process_is_last_rib():
    ct, _ = load_labeled_case(ABDOMEN_CASE)
    middle, half_width = get_voxel_index(ABDOMEN_CASE, "T12")[2], round(53 / ct.spacing[0])
    assert detect_junction_ribs(crop_volume(ct, i=slice(middle - half_width, middle + half_width)))[:3] == [
        UNKNOWN_RIB_PAIR,
        FULL_PAIR,
        ABSENT_PAIR,
    ]


def test_low_contrast_ribs_are_indeterminate_not_absent():
    ct, _ = load_labeled_case(ABDOMEN_CASE)
    low_contrast = replace_voxels(ct, np.minimum(ct.voxels, ndimage.minimum_filter(ct.voxels, 3).clip(50) + 40))
    assert detect_junction_ribs(low_contrast) == [UNKNOWN_RIB_PAIR] * 4


def test_rib_detection_skips_mr(phantom, spine):
    assert detect_ribs(spine.column, SagittalFrame.from_volume(phantom.volume)) is spine.column
    assert set(spine.column.ribs) == {UNKNOWN_RIB_PAIR}


@pytest.mark.parametrize(
    ("extents_mm", "expected"),
    [
        ([66, 57, 36, 39], "full full none none"),
        ([66, 45, 48, 51], "full none none none"),
        ([66, 48, 51, 51], "full stump none none"),
        ([66, 42, 36, 39], "full stump none none"),
        ([66, 39, 66, 66], "full unseen full full"),
    ],
)
def test_lateral_extent_determines_rib_class(extents_mm, expected):
    strengths = np.repeat(200 * (np.reshape(extents_mm, (-1, 1, 1)) >= LATERAL_OFFSETS_MM), 2, axis=1)
    ribs = classify_ribs(BoneTraces(strengths, np.zeros(strengths.shape, bool), noise_hu=20))
    assert ribs.T.tolist() == [expected.split()] * 2


@pytest.mark.parametrize("case", [ABDOMEN_CASE, "CRLM-CT-1006"])
def test_last_rib_is_landmark_in_upper_abdominal_ct(case):
    """The second case has short twelfth ribs and 5 mm slices."""
    spine = label_spine(crop_to_levels(case, "T10", "L2"))
    assert (spine.status, spine.counted_from, get_levels(spine)) == (
        "confident",
        ("last rib",),
        list_levels("T10", "L2"),
    )


def test_scan_ending_within_rib_cage_has_no_last_rib():
    spine = label_spine(crop_to_levels(ABDOMEN_CASE, "T9", "T12"))
    assert spine.column.last_rib is None
    assert spine.status == "uncertain"


def test_short_rudimentary_ribs_do_not_shift_levels():
    _, spine = load_labeled_case("CRLM-CT-1004")
    assert get_levels(spine) == list_levels("T10", "L3")
    assert spine.status == "uncertain"
    assert get_reason_codes(spine)[0] == ReasonCode.AMBIGUOUS_LAST_RIB
    assert "T11" in spine.reasons[0]


def test_chest_is_numbered_from_first_and_last_ribs():
    _, spine = load_labeled_case(CHEST_CASE)
    assert (spine.status, spine.counted_from) == ("confident", ("first rib", "last rib"))


def test_eleven_rib_pairs_are_reported_as_variant():
    """One level is removed from the scan, including its ribs."""
    ct, _ = load_labeled_case(CHEST_CASE)
    (top, posterior, _), (bottom, lower_posterior, _) = (
        get_voxel_index(CHEST_CASE, "T9"),
        get_voxel_index(CHEST_CASE, "T10"),
    )
    voxels = np.concatenate([np.roll(ct.voxels[:top], lower_posterior - posterior, 1), ct.voxels[bottom:]])
    spine = label_spine(replace_voxels(ct, voxels))
    assert spine.variant == Variant(thoracic=11)
    assert get_levels(spine)[-3:] == ["T11", "L1", "L2"]
    assert spine.status == "uncertain"
    assert get_reason_codes(spine)[0] == ReasonCode.ANATOMICAL_VARIANT

"""Each uncertainty check on a scan that triggers it, and its threshold on synthetic columns."""

from dataclasses import replace

import numpy as np
import pytest
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import (
    get_centers,
    get_certain_levels,
    get_levels,
    get_reason,
    get_reason_codes,
    has_reason,
    list_levels,
    make_ambiguous_column,
    make_column,
    set_spacings,
)

from SpineLabelerLib import Spine, Variant, Volume, label_spine, read_scan
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.spine import assign_levels
from SpineLabelerLib.spine.column import Anomaly, Column
from SpineLabelerLib.spine.uncertainty import ReasonCode

LUMBAR = list_levels("T12", "S2")
SIX_LUMBAR = [*list_levels("C1", "L2"), *list_levels("L2", "S1")]
STATION_WARNING = "The stations disagree."
LOW_CONFIDENCE_CODES = {
    ReasonCode.AMBIGUOUS_VERTEBRA_COUNT,
    ReasonCode.AMBIGUOUS_SACRUM,
    ReasonCode.WEAK_UPPER_LANDMARK,
}


def pin_last_vertebra(spine: Spine) -> Spine:
    """Add a pin that agrees with the current levels."""
    return spine.with_pins({spine.vertebrae[-1].name: spine.vertebrae[-1].ras})


def get_slice_range(volume, spine, upper_level, lower_level):
    return slice(*(round(volume.to_ijk(get_centers(spine)[level])[2]) for level in (upper_level, lower_level)))


def remove_slices(volume, slice_range):
    return Volume(np.delete(volume.voxels, slice_range, 0), volume.ijk_to_ras)


def amplify_landmark_evidence(vertebral_column: Column, factor) -> Column:
    evidence, is_landmark = vertebral_column.evidence, vertebral_column.landmark_probabilities.any(1, keepdims=True)
    return replace(vertebral_column, evidence=evidence + factor * evidence * is_landmark)


@pytest.fixture(scope="module")
def full_ct():
    """A CT from skull to sacrum with 25 presacral vertebrae. Slice indices increase toward inferior."""
    return read_scan(get_corpus_path("validation/ct/tcia/interobs05.nii.gz")).standardize_axes()


@pytest.fixture(scope="module")
def full_spine(full_ct):
    return label_spine(full_ct)


@pytest.fixture(scope="module")
def shortened_spine(full_ct, full_spine):
    """Five thoracic levels are removed, so that no variant fits between the first rib and the sacrum."""
    return label_spine(remove_slices(full_ct, get_slice_range(full_ct, full_spine, "T4", "T9")))


@pytest.fixture(scope="module")
def cervicothoracic_spine(full_ct, full_spine):
    return label_spine(crop_volume(full_ct, k=get_slice_range(full_ct, full_spine, "C6", "T4")))


@pytest.fixture(scope="module")
def transitional_spine():
    return label_spine(get_corpus_path("validation/mr-lumbar/disputed/sudirman_0069_t2.nii.gz"))


@pytest.fixture(scope="module")
def misregistered_spine(phantom):
    return label_spine(replace(phantom.volume, doubts=(STATION_WARNING,)))


@pytest.fixture(scope="module")
def spine_without_landmark(phantom):
    return label_spine(crop_volume(phantom.volume, j=slice(0, 150)))


def test_phantom_has_no_reason(spine):
    assert get_reason_codes(spine) == []


def test_acquisition_warning_is_a_reason(misregistered_spine):
    assert get_reason_codes(misregistered_spine) == [ReasonCode.ACQUISITION_WARNING]
    assert misregistered_spine.reasons == (STATION_WARNING,)


def test_pin_does_not_resolve_acquisition_warning(misregistered_spine):
    assert pin_last_vertebra(misregistered_spine).reasons == (STATION_WARNING,)


def test_confirm_resolves_acquisition_warning(misregistered_spine):
    assert misregistered_spine.confirm().status == "confident"


def test_acquisition_warning_applies_to_manually_placed_points(phantom):
    blank = replace(phantom.volume, voxels=0 * phantom.volume.voxels, doubts=(STATION_WARNING,))
    assert pin_last_vertebra(corrections.add_vertebra(label_spine(blank), (0, 0, 0))).reasons == (STATION_WARNING,)


def test_variant_is_reported_once(full_spine):
    assert get_reason_codes(full_spine) == [ReasonCode.ANATOMICAL_VARIANT]
    assert "12 thoracic and 6 lumbar" in full_spine.reasons[0]


def test_pin_does_not_resolve_variant(full_spine):
    assert has_reason(pin_last_vertebra(full_spine), ReasonCode.ANATOMICAL_VARIANT)


def test_choosing_variant_resolves_it(full_spine):
    assert not has_reason(full_spine.with_variant(Variant(lumbar=6)), ReasonCode.ANATOMICAL_VARIANT)


def test_extra_vertebra_leaves_c1_to_t12_certain(full_spine):
    assert get_certain_levels(full_spine) == list_levels("C1", "T12")


def test_missing_landmark_is_a_reason(spine_without_landmark):
    assert get_reason_codes(spine_without_landmark) == [ReasonCode.NO_LANDMARK]


def test_pins_resolve_missing_landmark(spine_without_landmark):
    """The order of the phantom's upper bodies does not show their direction, so one pin does not suffice."""
    assert get_reason_codes(pin_last_vertebra(spine_without_landmark)) == [ReasonCode.UNKNOWN_DIRECTION]
    pins = {vertebra.name: vertebra.ras for vertebra in spine_without_landmark.vertebrae[:2]}
    assert spine_without_landmark.with_pins(pins).status == "confident"


def test_first_rib_that_conflicts_with_sacrum_is_a_reason(shortened_spine):
    assert has_reason(shortened_spine, ReasonCode.LANDMARK_MISMATCH)


def test_landmark_mismatch_supersedes_low_confidence(shortened_spine):
    assert LOW_CONFIDENCE_CODES.isdisjoint(get_reason_codes(shortened_spine))


def test_pin_resolves_landmark_mismatch(shortened_spine):
    assert not has_reason(pin_last_vertebra(shortened_spine), ReasonCode.LANDMARK_MISMATCH)


def test_unlabeled_landmark_is_described_as_below_s1():
    lumbar_column = make_column(LUMBAR)
    spine = assign_levels(
        replace(lumbar_column, landmark_probabilities=np.roll(lumbar_column.landmark_probabilities, 1, 0))
    )
    assert "a segment below S1 has the appearance" in get_reason(spine, ReasonCode.LANDMARK_MISMATCH).message


def test_weak_evidence_above_clear_sacrum_makes_vertebra_count_ambiguous(full_ct, full_spine):
    """The CT has 24 vertebrae left. Its ribs are discarded, and the bodies above L3 keep 2% of their evidence."""
    detected = label_spine(remove_slices(full_ct, get_slice_range(full_ct, full_spine, "L2", "L3"))).column
    weights = np.where(np.arange(len(detected)) < detected.find_visible_landmarks()["S1"] - 3, 0.02, 1)
    spine = assign_levels(replace(detected, evidence=detected.evidence * weights[:, None], ribs=(), anomalies=()))
    assert get_reason_codes(spine) == [ReasonCode.AMBIGUOUS_VERTEBRA_COUNT]


def test_transitional_junction_is_ambiguous_despite_probable_levels(transitional_spine):
    assert get_reason_codes(transitional_spine) == [ReasonCode.AMBIGUOUS_SACRUM]
    assert "S1 may instead be S2" in transitional_spine.reasons[0]
    assert min(vertebra.confidence for vertebra in transitional_spine.vertebrae) > 0.7


def test_pin_resolves_ambiguous_sacrum(transitional_spine):
    assert pin_last_vertebra(transitional_spine).status == "confident"


def test_traced_first_rib_suffices_in_short_field_of_view(cervicothoracic_spine):
    """Only the spacing to C6, which is truncated, may be a reason."""
    assert set(get_reason_codes(cervicothoracic_spine)) <= {ReasonCode.UNEXPLAINED_SPACING}
    assert all(vertebra.certain for vertebra in cervicothoracic_spine.vertebrae if vertebra.name.startswith("T"))


def test_untraced_first_rib_is_weak_in_short_field_of_view(cervicothoracic_spine):
    spine = assign_levels(replace(cervicothoracic_spine.column, ribs=()))
    assert get_reason(spine, ReasonCode.WEAK_UPPER_LANDMARK).message.startswith("T1 ")


@pytest.mark.parametrize(
    ("best", "runner_up", "probability", "code", "alternative"),
    [
        (list_levels("L1", "S1"), list_levels("T12", "L5"), 0.9989, ReasonCode.AMBIGUOUS_SACRUM, "L5"),
        (list_levels("L1", "S1"), list_levels("L2", "S2"), 0.9989, ReasonCode.AMBIGUOUS_SACRUM, "S2"),
        (list_levels("C2", "C6"), list_levels("C3", "C7"), 0.989, ReasonCode.WEAK_UPPER_LANDMARK, "C3"),
        (list_levels("T1", "T5"), list_levels("C7", "T4"), 0.9969, ReasonCode.WEAK_UPPER_LANDMARK, "C7"),
    ],
)
def test_confidence_just_below_landmark_threshold_is_uncertain(best, runner_up, probability, code, alternative):
    spine = assign_levels(replace(make_ambiguous_column(best, runner_up, probability), min_sacral_confidence=0.999))
    assert get_reason_codes(spine) == [code]
    assert f"may instead be {alternative}" in spine.reasons[0]
    assert spine.runner_up[0] == runner_up[0]


@pytest.mark.parametrize(
    ("best", "runner_up", "probability"),
    [
        (list_levels("L1", "S1"), list_levels("T12", "L5"), 0.9991),
        (list_levels("L1", "S1"), list_levels("L2", "S2"), 0.9991),
        (list_levels("C2", "C6"), list_levels("C3", "C7"), 0.991),
        (list_levels("T1", "T5"), list_levels("C7", "T4"), 0.9971),
    ],
)
def test_confidence_just_above_landmark_threshold_is_confident(best, runner_up, probability):
    spine = assign_levels(replace(make_ambiguous_column(best, runner_up, probability), min_sacral_confidence=0.999))
    assert get_reason_codes(spine) == []
    assert get_levels(spine) == best


def test_column_uses_calibrated_threshold_of_its_detector(spine):
    assert (
        spine.column.min_sacral_confidence
        == ModelDirectory.open().read_method_settings("network")["calibration"]["confident_from"]
    )


def test_blank_region_gives_spacing_reason_that_one_pin_does_not_resolve(phantom):
    voxels = phantom.volume.voxels
    interrupted = np.concatenate([voxels[:, :160], 0 * voxels[:, :70], voxels[:, 100:]], axis=1)
    spine = label_spine(Volume(interrupted, phantom.volume.ijk_to_ras))
    assert has_reason(spine, ReasonCode.UNEXPLAINED_SPACING)
    assert has_reason(pin_last_vertebra(spine), ReasonCode.UNEXPLAINED_SPACING)


def test_spacing_reason_identifies_neighbors_of_missed_body(spine):
    reason = get_reason(
        corrections.delete_vertebra(spine, get_levels(spine).index("L2")), ReasonCode.UNEXPLAINED_SPACING
    )
    assert "between L2 and L3" in reason.message
    assert reason.affected_indices == (2, 3)


def test_body_counted_twice_lowers_confidence_above_it(spine):
    upper, lower = get_centers(spine)["L2"], get_centers(spine)["L3"]
    duplicated = pin_last_vertebra(corrections.add_vertebra(spine, upper + 0.3 * (lower - upper)))
    assert "between L1 and L2" in get_reason(duplicated, ReasonCode.UNEXPLAINED_SPACING).message
    assert duplicated.vertebrae[0].confidence < 0.5
    assert duplicated.vertebrae[-2].confidence > 0.99


@pytest.mark.parametrize(("spacing_mm", "expected"), [(42.5, []), (44.5, [(2, 3)]), (19.5, []), (18.5, [(2, 3)])])
def test_spacing_threshold_is_about_45_percent_longer_or_37_percent_shorter(spacing_mm, expected):
    lumbar_column = set_spacings(make_column(LUMBAR[:-1], 0), [30, 30, spacing_mm, 30, 30, 30])
    spine = assign_levels(lumbar_column, {"S1": lumbar_column.ras[-1]})
    assert get_reason_codes(spine) == [ReasonCode.UNEXPLAINED_SPACING] * len(expected)
    assert [reason.affected_indices for reason in spine.uncertainty_reasons] == expected


@pytest.mark.parametrize(
    ("anomaly_index", "anomaly", "expected"),
    [
        (1, Anomaly.BLOCK_VERTEBRA, [ReasonCode.VERTEBRAL_ANOMALY]),
        (4, Anomaly.VERTEBRA_PLANA, [ReasonCode.VERTEBRAL_ANOMALY]),
        (5, Anomaly.BLOCK_VERTEBRA, [ReasonCode.VERTEBRAL_ANOMALY, ReasonCode.UNEXPLAINED_SPACING]),
        (
            3,
            Anomaly.POSSIBLE_UNDETECTED_VERTEBRA,
            [ReasonCode.POSSIBLE_UNDETECTED_VERTEBRA, ReasonCode.UNEXPLAINED_SPACING],
        ),
    ],
)
def test_counted_anomaly_supersedes_only_adjacent_spacing_reason(anomaly_index, anomaly, expected):
    lumbar_column = set_spacings(make_column(LUMBAR[:-1], 0), [30, 30, 60, 30, 30, 30]).replace_anomaly(
        anomaly_index, anomaly
    )
    assert get_reason_codes(assign_levels(lumbar_column, {"S1": lumbar_column.ras[-1]})) == expected


def test_anomaly_below_s1_is_described_without_repetition():
    sacral_column = make_column([*list_levels("L3", "S2"), "S2"]).replace_anomaly(5, Anomaly.BLOCK_VERTEBRA)
    message = get_reason(assign_levels(sacral_column), ReasonCode.VERTEBRAL_ANOMALY).message
    assert message.startswith("A segment below S1 and the next one look fused")


def test_spacing_between_c1_and_c2_is_ignored():
    assert (
        get_reason_codes(assign_levels(set_spacings(make_column(list_levels("C1", "C6"), 1), [8, 30, 30, 30, 30])))
        == []
    )


def test_spacing_below_last_reported_body_is_ignored():
    lumbar_column = set_spacings(make_column(LUMBAR), [30] * 6 + [60])
    assert assign_levels(lumbar_column, {"L3": lumbar_column.ras[3]}).status == "confident"


@pytest.mark.parametrize("has_pin", [False, True])
def test_canceling_counting_errors_are_reported_with_variant(has_pin):
    full_column = set_spacings(make_column(SIX_LUMBAR, 1), [30] * 10 + [60, 30, 30, 14] + [30] * 11)
    spine = assign_levels(amplify_landmark_evidence(full_column, 30), {"C2": full_column.ras[1]} if has_pin else {})
    assert has_reason(spine, ReasonCode.ANATOMICAL_VARIANT)
    assert has_reason(spine, ReasonCode.UNEXPLAINED_SPACING)


def test_pin_that_agrees_with_variant_keeps_variant_and_reason():
    full_column = set_spacings(
        amplify_landmark_evidence(make_column(SIX_LUMBAR, 0.2), 150), [30] * 10 + [20.5] + [30] * 14
    )
    unpinned, pinned = assign_levels(full_column), assign_levels(full_column, {"C2": full_column.ras[1]})
    assert unpinned.variant == Variant(lumbar=6)
    assert pinned.variant == unpinned.variant
    assert get_reason_codes(unpinned) == [ReasonCode.ANATOMICAL_VARIANT]
    assert pinned.reasons == unpinned.reasons


@pytest.mark.parametrize("variant", [None, Variant(lumbar=6)])
def test_pin_that_overrides_appearance_is_confident(variant):
    spine = assign_levels(make_column(list_levels("T5", "T9"), 30), {"T6": (0, 0, -30)}, variant)
    assert spine.status == "confident"
    assert spine.vertebrae[-1].confidence == pytest.approx(0.999, abs=1e-4)


def test_appearance_that_agrees_with_pin_explains_long_edge():
    thoracic_column = set_spacings(make_column(list_levels("T5", "T9"), 30), [30, 55, 30, 30])
    assert assign_levels(thoracic_column, {"T5": thoracic_column.ras[0]}).status == "confident"


def test_appearance_alone_can_suggest_missed_body():
    assert has_reason(assign_levels(make_column(["L4", "S1"], 30)), ReasonCode.UNEXPLAINED_SPACING)

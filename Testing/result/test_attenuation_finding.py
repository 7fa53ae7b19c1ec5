"""The attenuation that the report states, and the acquisition settings beside it."""

import pytest
from support.box_spines import make_box_spine

from SpineLabelerLib.geometry.source import ScanSource
from SpineLabelerLib.result.acquisition import apply_scan_source
from SpineLabelerLib.spine.shape import Attenuation, EllipsoidRoi

REGION = EllipsoidRoi((0, 0, 0), ((1, 0, 0), (0, 1, 0), (0, 0, 1)))


def find_attenuation(source=None, **values_by_level):
    options = {level: {"attenuation": Attenuation(value, REGION)} for level, value in values_by_level.items()}
    spine = apply_scan_source(make_box_spine(**options), source or ScanSource())
    return next(finding for finding in spine.findings if finding.code == "attenuation")


def test_median_is_stated_beside_l1():
    finding = find_attenuation(L1=120, L2=140, L3=150)
    assert finding.level == "L1"
    assert "L1 120 HU; median of 3 levels (L1 to L3) 140 HU." in finding.text


@pytest.mark.parametrize(("l1_hu", "median_hu"), [(400, 150), (40, 140)])
def test_median_replaces_outlying_l1(l1_hu, median_hu):
    finding = find_attenuation(L1=l1_hu, L2=140, L3=150)
    assert finding.summary == f"median {median_hu} HU"
    assert f"L1 is an outlier, at {l1_hu} HU." in finding.text


def test_median_is_stated_without_a_screening_level():
    assert find_attenuation(L3=100, L4=110, L5=130).summary == "median 110 HU"


def test_two_levels_have_no_median():
    assert "median" not in find_attenuation(L1=400, L2=140).text


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (ScanSource(), "Tube voltage unknown. Contrast status unknown."),
        (ScanSource(tube_voltage_kv=80.0, unenhanced=True), "Tube voltage 80 kVp. Acquired without contrast."),
    ],
)
def test_acquisition_settings_are_stated(source, expected):
    assert find_attenuation(source, L1=120).text.endswith(expected)

"""Phases, derived series and acquisition settings of CT in DICOM."""

import numpy as np
import pytest
from support.dicom import build_datasets, translate_superiorly, write_series
from support.scans import crop_volume

from SpineLabelerLib import InputError, Volume, read_scan
from SpineLabelerLib.geometry.source import ImageKind


def build_ct(value=100, slice_count=12, inferior_mm=0.0, first_instance=1, **tags):
    """Return the datasets of axial slices that are 10 mm apart and filled with `value`."""
    volume = Volume(np.full((slice_count, 4, 4), value), np.diag([-1.0, -1, 10, 1]))
    datasets = build_datasets(translate_superiorly(volume, inferior_mm), modality="CT", **tags)
    for instance, dataset in enumerate(datasets, first_instance):
        dataset.InstanceNumber = instance
    return datasets


def read_values(directory, series=None):
    return np.unique(read_scan(directory, series).voxels).tolist()


@pytest.mark.parametrize("second_acquisition", [1, 2], ids=["same number", "own number"])
@pytest.mark.parametrize("inferior_mm", [0, 1, 81])
def test_overlapping_phases_are_not_spliced(tmp_path, second_acquisition, inferior_mm):
    second = build_ct(200, 12, inferior_mm, 13, AcquisitionNumber=second_acquisition)
    write_series(tmp_path, build_ct(AcquisitionNumber=1), second)
    assert read_values(tmp_path) == [100]


@pytest.fixture
def two_phase_directory(tmp_path):
    return write_series(tmp_path, build_ct(AcquisitionNumber=1), build_ct(200, 20, AcquisitionNumber=2))


@pytest.mark.parametrize(("selector", "expected"), [(None, 200), ("phase-1", 100), ("study-1/1/phase-2", 200)])
def test_longest_phase_is_used_unless_one_is_selected(two_phase_directory, selector, expected):
    assert read_values(two_phase_directory, selector) == [expected]


def test_note_names_the_phase(two_phase_directory):
    assert "phase 2" in read_scan(two_phase_directory).notes[0]


def test_nonexistent_phase_is_rejected(two_phase_directory):
    with pytest.raises(InputError, match="phase 3"):
        read_scan(two_phase_directory, "1/phase-3")


def test_consecutive_acquisitions_form_one_volume(tmp_path):
    write_series(tmp_path, build_ct(AcquisitionNumber=1), build_ct(200, 12, 120, 13, AcquisitionNumber=2))
    assert read_values(tmp_path) == [100, 200]


@pytest.mark.parametrize("tags", [{"ContrastBolusAgent": "Iohexol"}, {"KVP": 80}])
def test_series_with_other_settings_are_not_joined(tmp_path, tags):
    write_series(tmp_path, build_ct(slice_count=20), build_ct(200, 12, 190, series=2, **tags))
    assert read_values(tmp_path) == [100]


def test_joined_stations_record_their_seam(tmp_path, phantom):
    upper, lower = crop_volume(phantom.volume, j=slice(0, 160)), crop_volume(phantom.volume, j=slice(120, None))
    (seam,) = read_scan(write_series(tmp_path, build_datasets(upper), build_datasets(lower, series=2))).seams
    assert seam.is_aligned
    assert seam.superior_mm - seam.inferior_mm == pytest.approx(40, abs=5)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"SeriesDescription": "Abdomen 120 kV"}, ImageKind.CONVENTIONAL),
        ({"ImageType": ["DERIVED", "SECONDARY", "MPR"]}, ImageKind.CONVENTIONAL),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MAT_REMOVED"]}, ImageKind.DERIVED),
        ({"SeriesDescription": "Abd VNC"}, ImageKind.DERIVED),
        ({"SeriesDescription": "MonoE 40keV"}, ImageKind.DERIVED),
        ({"ImageType": ["DERIVED", "SECONDARY", "AXIAL", "MIP"]}, ImageKind.PROJECTION),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, ImageKind.PROJECTION),
        ({"Modality": "DX"}, ImageKind.PROJECTION),
    ],
)
def test_image_kind_is_read_from_header(tmp_path, tags, expected):
    assert read_scan(write_series(tmp_path, build_ct(slice_count=3, **tags))).source.image_kind == expected


def test_conventional_series_is_preferred_to_derived_one(tmp_path):
    write_series(tmp_path, build_ct(), build_ct(50, 20, series=5, SeriesDescription="Abdomen VNC"))
    assert read_values(tmp_path) == [100]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({}, (False, False)),
        ({"ContrastBolusAgent": "", "ContrastBolusRoute": "IV"}, (True, False)),
        ({"ContrastBolusAgent": "Non-ionic 350"}, (True, False)),
        ({"ContrastBolusAgent": "Oral & Omnipaque"}, (True, False)),
        ({"ContrastBolusAgent": "WITHOUT CONTRAST"}, (False, True)),
        ({"ContrastBolusAgent": "Readi-Cat", "ContrastBolusRoute": "Oral"}, (False, False)),
        ({"SeriesDescription": "Abdomen w/o contrast"}, (False, True)),
        ({"SeriesDescription": "Pre contrast", "ContrastBolusAgent": "Iohexol"}, (False, False)),
    ],
)
def test_contrast_status_is_read_from_header(tmp_path, tags, expected):
    source = read_scan(write_series(tmp_path, build_ct(slice_count=3, **tags))).source
    assert (source.contrast_agent, source.unenhanced) == expected


@pytest.mark.parametrize(("tags", "expected"), [({"KVP": 80}, 80), ({}, None)])
def test_tube_voltage_is_read_from_header(tmp_path, tags, expected):
    assert read_scan(write_series(tmp_path, build_ct(slice_count=3, **tags))).source.tube_voltage_kv == expected

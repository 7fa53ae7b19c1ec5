"""Stitching of whole-spine stations, and of axial stacks without a sagittal series."""

import numpy as np
import pytest
from support import dicom
from support.corpus import get_corpus_path
from support.scans import crop_volume
from support.spines import assert_same_vertebrae

from SpineLabelerLib import Volume, label_spine, read_scan
from SpineLabelerLib.readers.overlap import MIN_CROSS_CONTRAST_CORRELATION, Agreement, compare_overlap

FRAMES_OF_REFERENCE = {"the same": ("1.2.0", "1.2.0"), "by table position": ("1.2.0", "1.2.4760"), "blank": ("", "")}


def build_stations(phantom, overlap=40, shift_mm=0, upper_tags=None, **lower_tags):
    """Return the phantom's middle slices as two series, the inferior one brighter."""
    upper = crop_volume(phantom.volume, slice(4, 9), slice(0, 150 + overlap // 2))
    lower = crop_volume(phantom.volume, slice(4, 9), slice(150 - overlap // 2, 300))
    lower = Volume(lower.voxels * 3, lower.ijk_to_ras)
    return (
        dicom.build_datasets(dicom.translate_superiorly(upper, shift_mm), 1, **{"EchoTime": 100} | (upper_tags or {})),
        dicom.build_datasets(lower, **{"series": 2, "EchoTime": 100} | lower_tags),
    )


@pytest.mark.parametrize(("upper", "lower"), FRAMES_OF_REFERENCE.values(), ids=FRAMES_OF_REFERENCE)
def test_stations_are_stitched_regardless_of_frame_of_reference(phantom, upper, lower, tmp_path):
    parts = build_stations(phantom, 20, upper_tags={"FrameOfReferenceUID": upper}, FrameOfReferenceUID=lower)
    result = label_spine(dicom.write_series(tmp_path, *parts))
    assert_same_vertebrae(result, label_spine(crop_volume(phantom.volume, slice(4, 9))), 1.0)
    assert result.status == "confident"
    assert result.notes[0] == "Joined series 2 (sagittal MR, 5 slices) and 1 (sagittal MR, 5 slices)."


@pytest.mark.parametrize("one_series", [False, True])
def test_stitched_stations_give_same_points_as_whole_scan(phantom, spine, tmp_path, one_series):
    lower = crop_volume(phantom.volume, j=slice(140, 300))
    parts = [crop_volume(phantom.volume, j=slice(0, 160)), Volume(lower.voxels * 3, lower.ijk_to_ras)]
    files = [
        dicom.build_datasets(station, 1 if one_series else number, EchoTime=100)
        for number, station in enumerate(parts, 1)
    ]
    result = label_spine(dicom.write_series(tmp_path, *files))
    assert_same_vertebrae(result, spine, 0.5)
    assert result.status == "confident"


def test_adjacent_stations_are_selected_without_repeats(phantom, tmp_path):
    rows = {2: (0, 80), 3: (60, 140), 4: (60, 140), 5: (120, 250)}
    parts = [
        dicom.build_datasets(crop_volume(phantom.volume, slice(5, 8), slice(*row_range)), number)
        for number, row_range in rows.items()
    ]
    volume = read_scan(dicom.write_series(tmp_path, *parts))
    assert [description.split()[0] for description in volume.source.series.split(" and ")] == ["5", "4", "2"]
    assert volume.voxels.shape[1] == 250
    assert not volume.doubts


@pytest.mark.parametrize(
    ("tags", "is_stitched"),
    [
        ({"SeriesDescription": "t2_tse_dixon_sag_in", "EchoTime": 64}, True),
        ({"EchoTime": 10}, False),
        ({"SeriesDescription": "t2_tirm_sag"}, False),
        ({"SeriesDescription": "localizer"}, False),
        ({"PatientPosition": "FFP"}, False),
    ],
)
def test_only_stations_of_same_appearance_are_stitched(phantom, tags, is_stitched, tmp_path):
    parts = build_stations(phantom, upper_tags={"PatientPosition": "HFS"}, **tags)
    assert read_scan(dicom.write_series(tmp_path, *parts)).voxels.shape[1] == (300 if is_stitched else 170)


def test_laterally_displaced_series_is_not_a_station(phantom, tmp_path):
    upper, lower = build_stations(phantom)
    for dataset in lower:
        dataset.ImagePositionPatient[0] += 90
    assert read_scan(dicom.write_series(tmp_path, upper, lower)).voxels.shape == (5, 170, 260)


@pytest.mark.parametrize("series", [1, 2], ids=["one series", "two"])
@pytest.mark.parametrize("shift_mm", [-36, -15, 20, 40])
def test_patient_motion_between_stations_gives_warning(phantom, shift_mm, series, tmp_path):
    volume = read_scan(dicom.write_series(tmp_path, *build_stations(phantom, shift_mm=shift_mm, series=series)))
    assert len(volume.doubts) == 1
    assert "may have moved" in volume.doubts[0]


def test_patient_motion_makes_result_uncertain(phantom, tmp_path):
    result = label_spine(dicom.write_series(tmp_path, *build_stations(phantom, shift_mm=-36)))
    assert result.status == "uncertain"
    assert "may have moved" in result.reasons[0]


@pytest.mark.parametrize("frame_of_reference", [None, "1.2.3"])
def test_stations_without_overlap_need_same_frame_of_reference(ct, frame_of_reference, tmp_path):
    tags = {"FrameOfReferenceUID": frame_of_reference} if frame_of_reference else {}
    first, second = (crop_volume(ct, k, slice(0, None, 2), slice(0, None, 2)) for k in (slice(30, 56), slice(56, 82)))
    parts = dicom.build_datasets(first, 1, "CT"), dicom.build_datasets(second, 2, "CT", **tags)
    volume = read_scan(dicom.write_series(tmp_path, *parts))
    assert len(volume.voxels) == 52
    assert ["overlap too little" in warning for warning in volume.doubts] == ([True] if frame_of_reference else [])


@pytest.mark.parametrize(
    ("shift_mm", "expected"),
    [(0, Agreement.AGREE), (4, Agreement.AGREE), (-33, Agreement.DISAGREE), (33, Agreement.DISAGREE)],
)
def test_real_acquisitions_agree_unless_shifted_by_one_level(shift_mm, expected):
    t1, t2 = (
        read_scan(get_corpus_path(f"train/mr-lumbar/spider-slices/spider_001_{name}.nii.gz")) for name in ("t1", "t2")
    )
    t1, t2 = t1.standardize_axes(), Volume(t2.standardize_axes().voxels, t1.standardize_axes().ijk_to_ras)
    middle = len(t1.voxels) // 2
    upper, lower = crop_volume(t1, slice(0, middle + 30)), crop_volume(t2, slice(middle - 30, None))
    assert (
        compare_overlap([dicom.translate_superiorly(upper, shift_mm)], [lower], MIN_CROSS_CONTRAST_CORRELATION)
        == expected
    )


def test_unrelated_images_disagree_only_below_min_correlation(phantom):
    noise = Volume(np.random.default_rng(0).uniform(1, 500, phantom.volume.voxels.shape), phantom.volume.ijk_to_ras)
    assert compare_overlap([phantom.volume], [noise]) == Agreement.DISAGREE
    assert compare_overlap([phantom.volume], [noise], min_correlation=-1) == Agreement.AGREE
    assert compare_overlap([phantom.volume], [dicom.translate_superiorly(noise, 1000)]) == Agreement.UNKNOWN


def test_axial_stacks_at_discs_request_sagittal_series(phantom, spine, tmp_path):
    stacks = []
    for disc in spine.discs[-5:]:
        up, left = np.array(disc.normal), np.array([-1.0, 0, 0])
        matrix = np.eye(4)
        matrix[:3, :3] = np.column_stack([left, np.cross(up, left), 4 * up])
        matrix[:3, 3] = disc.ras - matrix[:3, :3] @ [25, 60, 2]
        stacks.append(dicom.build_datasets(dicom.resample_volume(phantom.volume, matrix, (5, 140, 51))))
    result = label_spine(dicom.write_series(tmp_path, *stacks))
    assert result.status != "confident"
    assert any("Give the sagittal series" in note for note in result.notes)
    assert "gaps along the spine" in read_scan(tmp_path).doubts[0]

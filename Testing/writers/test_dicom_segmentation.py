"""The DICOM segmentation: validated by dicom3tools, converted by dcmqi, and decoded from its own attributes."""

from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from support import dicom
from support.outputs import (
    apply_gantry_tilt,
    check_with_dciodvfy,
    compute_box_labels,
    compute_voxel_positions,
    run_dcmqi,
)
from support.scans import crop_volume, reorder_axes

from SpineLabelerLib import OutputError, Status, Volume, read_scan

pytestmark = pytest.mark.usefixtures("box_masks")

VERSE_VALUES = (23, 24, 26)
"""Of L4, L5 and S1, which are segments 1 to 3."""
RAS_TO_LPS_SIGNS = [-1, -1, 1]


def create_sagittal_stations(volume):
    tall_volume = Volume(np.tile(volume.voxels, (1, 2, 1)), volume.ijk_to_ras)
    inferior_station = dicom.build_datasets(crop_volume(tall_volume, j=slice(15, 60)), 2, FrameOfReferenceUID="1.2.3")
    return [dicom.build_datasets(crop_volume(tall_volume, j=slice(0, 20)), 1), inferior_station]


def create_axial_stations(volume):
    axial = reorder_axes(volume, (1, 0, 2), (0, 0, 0))
    stations = (crop_volume(axial, slice(0, 17)), crop_volume(axial, slice(14, 30)))
    return [dicom.build_datasets(station, number, modality="CT") for number, station in enumerate(stations, 1)]


def create_axial_series_with_gap(volume):
    images = dicom.build_datasets(reorder_axes(volume, (1, 0, 2), (0, 1, 0)))
    return [images[:9] + images[10:]]


STUDY_BUILDERS = {
    "single-frame": lambda volume: [dicom.build_datasets(volume)],
    "enhanced": lambda volume: [dicom.build_enhanced_dataset(volume)],
    "slices thinner than their spacing": lambda volume: [dicom.build_datasets(volume, SliceThickness=3)],
    "axial with a missing slice": create_axial_series_with_gap,
    "axial stations": create_axial_stations,
    "single slice": lambda volume: [dicom.build_datasets(volume.extract_slice(2))],
}


def save_segmentation(spine, study, directory):
    """Write the series of `study` and the segmentation, validate it with dciodvfy, and return its data set."""
    spine.save(directory / "a.seg.dcm", scan=dicom.write_series(directory / "images", *study))
    check_with_dciodvfy(directory / "a.seg.dcm", "Segmentation")
    return pydicom.dcmread(directory / "a.seg.dcm")


def decode_frames(segmentation):
    """Yield each frame's functional groups, its pixels, and their (rows, columns, 3) RAS positions."""
    (shared,) = segmentation.SharedFunctionalGroupsSequence
    row_direction, column_direction = np.reshape(shared.PlaneOrientationSequence[0].ImageOrientationPatient, (2, 3))
    row_spacing, column_spacing = shared.PixelMeasuresSequence[0].PixelSpacing
    rows, columns = np.indices((segmentation.Rows, segmentation.Columns))[..., None]
    offsets = rows * row_spacing * column_direction + columns * column_spacing * row_direction
    for groups, pixels in zip(segmentation.PerFrameFunctionalGroupsSequence, segmentation.pixel_array, strict=True):
        yield groups, pixels, (groups.PlanePositionSequence[0].ImagePositionPatient + offsets) * RAS_TO_LPS_SIGNS


def convert_with_dcmqi(segmentation, directory):
    """Return one label map per segment, as dcmqi's segimage2itkimage writes them."""
    run_dcmqi("segimage2itkimage", "--inputDICOM", segmentation.filename, "--outputDirectory", directory)
    return [Volume.from_sitk(sitk.ReadImage(path)) for path in sorted(directory.glob("*.nrrd"))]


@pytest.fixture(params=STUDY_BUILDERS)
def study(request, small_volume):
    return STUDY_BUILDERS[request.param](small_volume)


def test_each_segment_covers_its_body(shaped_spine, study, tmp_path):
    segmentation = save_segmentation(shaped_spine, study, tmp_path)
    assert [segment.SegmentLabel for segment in segmentation.SegmentSequence] == ["L4", "L5", "S1"]
    for groups, pixels, points_ras in decode_frames(segmentation):
        value = VERSE_VALUES[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber - 1]
        assert np.array_equal(pixels, compute_box_labels(points_ras, shaped_spine) == value)


def test_each_frame_references_source_image_of_same_geometry(shaped_spine, study, tmp_path):
    """OHIF overlays a frame on its source image pixel by pixel, and rejects other dimensions."""
    segmentation = save_segmentation(shaped_spine, study, tmp_path)
    images = {image.SOPInstanceUID: image for series in study for image in series}
    for groups, pixels, points_ras in decode_frames(segmentation):
        (derivation,) = groups.DerivationImageSequence
        (reference,) = derivation.SourceImageSequence
        image = images[reference.ReferencedSOPInstanceUID]
        assert pixels.shape == (image.Rows, image.Columns)
        if frame_number := reference.get("ReferencedFrameNumber"):
            image = image.PerFrameFunctionalGroupsSequence[frame_number - 1].PlanePositionSequence[0]
        assert np.allclose(image.ImagePositionPatient, points_ras[0, 0] * RAS_TO_LPS_SIGNS)
    references = [
        item for series in segmentation.ReferencedSeriesSequence for item in series.ReferencedInstanceSequence
    ]
    assert {reference.ReferencedSOPInstanceUID for reference in references} == set(images)


def test_dcmqi_places_every_voxel_on_its_body(shaped_spine, study, tmp_path):
    segmentation = save_segmentation(shaped_spine, study, tmp_path)
    label_maps = convert_with_dcmqi(segmentation, tmp_path)
    for label_map, value in zip(label_maps, VERSE_VALUES, strict=True):
        points_ras = compute_voxel_positions(label_map)[label_map.voxels > 0]
        assert set(compute_box_labels(points_ras, shaped_spine)) == {value}
    assert sum(np.count_nonzero(label_map.voxels) for label_map in label_maps) == segmentation.pixel_array.sum()


def test_dcmqi_gives_single_slice_its_thickness(shaped_spine, small_volume, tmp_path):
    segmentation = save_segmentation(shaped_spine, [dicom.build_datasets(small_volume.extract_slice(2))], tmp_path)
    assert convert_with_dcmqi(segmentation, tmp_path)[0].spacing.tolist() == [2, 4, 5]


@pytest.mark.parametrize(
    "create_study",
    [lambda volume: [dicom.build_datasets(apply_gantry_tilt(volume), modality="CT")], create_sagittal_stations],
    ids=["gantry tilt", "sagittal stations"],
)
def test_images_outside_one_rectangular_stack_are_refused(shaped_spine, small_volume, tmp_path, create_study):
    """dcmqi discards in-plane offsets between frames, and OHIF rejects frames that differ from their source's size."""
    with pytest.raises(OutputError, match=r"rectangular stack.*\.seg\.nrrd"):
        save_segmentation(shaped_spine, create_study(small_volume), tmp_path)


def test_single_station_gets_the_segments_within_it(shaped_spine, small_volume, tmp_path, caplog):
    station = read_scan(dicom.write_series(tmp_path / "images", *create_sagittal_stations(small_volume)), "1")
    shaped_spine.save(tmp_path / "a.seg.dcm", scan=station)
    segmentation = pydicom.dcmread(tmp_path / "a.seg.dcm")
    assert [segment.SegmentLabel for segment in segmentation.SegmentSequence][:2] == ["L4", "L5"]
    assert caplog.messages == []


def test_segmentation_has_every_voxel_and_slice_thickness(shaped_spine, small_volume, tmp_path):
    segmentation = save_segmentation(shaped_spine, [dicom.build_datasets(small_volume)], tmp_path)
    assert segmentation.pixel_array.sum() == 3 * (3 * 9 * 5)
    assert segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].SliceThickness == 5


def test_segment_has_code_and_color(shaped_spine, small_volume, tmp_path):
    l5 = save_segmentation(shaped_spine, [dicom.build_datasets(small_volume)], tmp_path).SegmentSequence[1]
    assert l5.SegmentedPropertyTypeCodeSequence[0].CodeValue == "49668003"
    color = highdicom.color.CIELabColor.from_dicom_value(l5.RecommendedDisplayCIELabValue).to_rgb()
    assert color == pytest.approx((255, 240, 90), abs=1)


def test_header_has_patient_and_frame_of_reference_but_no_free_text(shaped_spine, small_volume, tmp_path):
    tags = {"PatientComments": "made up", "SpecificCharacterSet": "ISO_IR 144", "PatientName": "Иванов^Иван"}
    images = dicom.build_datasets(small_volume, **tags)
    segmentation = save_segmentation(shaped_spine, [images], tmp_path)
    assert (segmentation.PatientName, segmentation.SeriesNumber) == ("Иванов^Иван", 9002)
    assert segmentation.FrameOfReferenceUID == images[0].FrameOfReferenceUID
    assert "made up" not in str(segmentation)


def test_off_grid_slice_takes_labels_of_nearest_plane(shaped_spine, small_volume, tmp_path):
    """The first plane, at R = -3, contains no body. The displaced slice is 1 mm from the second plane, which does."""
    images = dicom.build_datasets(small_volume)
    images[1].ImagePositionPatient[0] = -1
    images.append(
        dicom.build_datasets(small_volume.extract_slice(4), InstanceNumber=6, ImagePositionPatient=[-22, -20, 100])[0]
    )
    frames = decode_frames(save_segmentation(shaped_spine, [images], tmp_path))
    assert [pixels.sum() for _, pixels, points_ras in frames if points_ras[0, 0, 0] == 1] == [9 * 5] * 3


def test_uncertain_result_is_marked_on_anonymized_images(shaped_spine, small_volume, tmp_path):
    images = dicom.build_datasets(small_volume)
    for image in images:
        del image.FrameOfReferenceUID, image.PatientName, image.AccessionNumber, image.SliceThickness
    segmentation = save_segmentation(replace(shaped_spine, status=Status.UNCERTAIN), [images], tmp_path)
    assert segmentation.SegmentSequence[0].SegmentLabel == "L4?"
    assert "uncertain" in segmentation.SeriesDescription


@pytest.mark.parametrize("file_name", ["a.seg.dcm", "a.sr.dcm"])
def test_output_in_study_directory_does_not_change_the_scan(shaped_spine, small_volume, tmp_path, file_name):
    before = read_scan(dicom.write_series(tmp_path, dicom.build_datasets(small_volume)))
    for _ in range(2):
        shaped_spine.save(tmp_path / file_name, scan=tmp_path, overwrite=True)
    after = read_scan(tmp_path)
    assert (after.fingerprint, after.notes, after.source) == (before.fingerprint, before.notes, before.source)


def test_result_without_masks_is_refused(point_spine, small_volume, tmp_path):
    with pytest.raises(OutputError, match="no structure has a mask"):
        save_segmentation(point_spine, [dicom.build_datasets(small_volume)], tmp_path)


def test_image_without_pixel_spacing_is_refused(shaped_spine, small_volume, tmp_path):
    with pytest.raises(OutputError, match="no pixel size"):
        save_segmentation(
            shaped_spine, [dicom.build_datasets(small_volume.extract_slice(2), PixelSpacing=None)], tmp_path
        )

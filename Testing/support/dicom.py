"""Builders of DICOM datasets, in the layouts that scanners and archives use."""

import numpy as np
import pydicom
import SimpleITK as sitk
from pydicom.dataelem import RawDataElement
from pydicom.dataset import Dataset
from pydicom.tag import Tag
from pydicom.uid import CTImageStorage, EnhancedMRImageStorage, ExplicitVRLittleEndian, MRImageStorage, generate_uid

from SpineLabelerLib.geometry.volume import LPS_TO_RAS, Volume


def build_uid(*parts):
    return generate_uid(entropy_srcs=[str(part) for part in parts])


def round_numbers(values):
    return [round(float(value), 6) for value in values]


def build_datasets(volume, series=1, modality="MR", patient="Phantom^Pat", study=1, **tags):
    """Return one dataset for each slice of `volume`."""
    lps = LPS_TO_RAS @ volume.ijk_to_ras
    result = []
    for k, plane in enumerate(volume.voxels):
        dataset = Dataset()
        dataset.ensure_file_meta()
        dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        dataset.SOPClassUID = CTImageStorage if modality == "CT" else MRImageStorage
        dataset.SOPInstanceUID = generate_uid()
        dataset.PatientName, dataset.PatientID, dataset.PatientBirthDate, dataset.PatientSex = (
            patient,
            patient.upper(),
            "19700101",
            "O",
        )
        dataset.StudyInstanceUID, dataset.FrameOfReferenceUID = (
            build_uid(patient, study),
            build_uid(patient, study, "frame"),
        )
        dataset.StudyDate, dataset.StudyTime, dataset.StudyID, dataset.AccessionNumber = "20200101", "120000", "1", "1"
        dataset.ReferringPhysicianName = ""
        dataset.SeriesInstanceUID, dataset.SeriesNumber, dataset.InstanceNumber = (
            build_uid(patient, study, series),
            series,
            k + 1,
        )
        dataset.Modality, dataset.ImageType = modality, ["ORIGINAL", "PRIMARY", "OTHER"]
        dataset.ImagePositionPatient = round_numbers(lps[:3] @ [0, 0, k, 1])
        dataset.ImageOrientationPatient = round_numbers((lps[:3, :2] / volume.spacing[:2]).T.ravel())
        dataset.PixelSpacing, dataset.SliceThickness = round_numbers(volume.spacing[1::-1]), round(volume.spacing[2], 3)
        set_pixels(dataset, plane.astype(np.int16 if modality == "CT" else np.uint16))
        for keyword, value in tags.items():
            setattr(dataset, keyword, value)
        result.append(dataset)
    return result


def set_pixels(dataset, pixels, photometric="MONOCHROME2"):
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 16, generate_instance_uid=False)


def write_series(directory, *series, suffix=".dcm"):
    """Write the datasets to `directory` under shuffled file names."""
    directory.mkdir(parents=True, exist_ok=True)
    all_datasets = [dataset for part in series for dataset in part]
    for dataset, number in zip(all_datasets, np.random.default_rng(0).permutation(len(all_datasets)), strict=True):
        dataset.save_as(directory / f"IM{number:04}{suffix}", enforce_file_format=True)
    return directory


def build_item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def build_enhanced_dataset(volume, slopes=3):
    """Return one multi-frame dataset, with its frames reversed and `slopes` distinct rescale slopes."""
    single_frames = build_datasets(volume)[::-1]
    dataset = pydicom.Dataset(single_frames[0].copy())
    dataset.file_meta = single_frames[0].file_meta
    has_rescale, slopes = slopes > 1, [1 / (1 + index % slopes) for index in range(len(single_frames))]
    dataset.SharedFunctionalGroupsSequence = [
        build_item(
            PlaneOrientationSequence=[build_item(ImageOrientationPatient=dataset.ImageOrientationPatient)],
            PixelMeasuresSequence=[
                build_item(PixelSpacing=dataset.PixelSpacing, SliceThickness=dataset.SliceThickness)
            ],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        build_item(
            PlanePositionSequence=[build_item(ImagePositionPatient=single_frame.ImagePositionPatient)],
            **(
                {"PixelValueTransformationSequence": [build_item(RescaleSlope=round(slope, 8), RescaleIntercept=0)]}
                if has_rescale
                else {}
            ),
        )
        for single_frame, slope in zip(single_frames, slopes, strict=True)
    ]
    set_pixels(
        dataset,
        np.array([plane / slope for plane, slope in zip(volume.voxels[::-1], slopes, strict=True)])
        .round()
        .astype(np.uint16),
    )
    dataset.SOPClassUID = EnhancedMRImageStorage
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing", "SliceThickness"):
        delattr(dataset, keyword)
    return [dataset]


def set_raw(dataset, keyword, value):
    """Set a decimal string attribute to the bytes `value`, without validation."""
    dataset[keyword] = RawDataElement(Tag(keyword), "DS", len(value), value, 0, False, True)
    dataset.set_original_encoding(False, True, "iso8859")  # or pydicom parses the bytes before it writes them


def resample_volume(volume, matrix, shape):
    grid = Volume(np.zeros(shape, np.uint8), matrix).to_sitk()
    image = sitk.Resample(volume.to_sitk(), grid, defaultPixelValue=int(volume.voxels.min()))
    return Volume(sitk.GetArrayFromImage(image), matrix)


def resample_to_axial(volume, slices=50, lowest=-150):
    """Return the phantom resampled to axial slices 5 mm apart, from inferior to superior."""
    matrix = np.array([[-1, 0, 0, 25], [0, -1, 0, 90], [0, 0, 5, lowest], [0, 0, 0, 1.0]])
    return resample_volume(volume, matrix, (slices, 180, 51))


def translate_superiorly(volume, distance_mm):
    """Return `volume` translated superiorly by `distance_mm`."""
    matrix = volume.ijk_to_ras.copy()
    matrix[2, 3] += distance_mm
    return Volume(volume.voxels, matrix)


def assert_equal_volumes(volume, expected, atol=0.0):
    first, second = volume.standardize_axes(), expected.standardize_axes()
    assert np.allclose(first.ijk_to_ras, second.ijk_to_ras, atol=1e-3)
    assert np.allclose(first.voxels, second.voxels, atol=atol, rtol=0)

"""Benchmark inputs: validation scans resampled to clinical resolution, with added noise."""

import subprocess
import zipfile
from dataclasses import replace

import numpy as np
import pydicom
import SimpleITK as sitk
from support import dicom
from support.corpus import CORPUS_DIRECTORY

from SpineLabelerLib import read_scan

SCANS = {
    "MR 15 x 512 x 512": ("mr-lumbar/chu/chu2015_05", (512, 512, 15)),
    "CT 512 x 512 x 250": ("ct/tcia/LUNG1-001", (512, 512, 250)),
    "CT 512 x 512 x 1000": ("ct/tcia/interobs05", (512, 512, 1000)),
    "CT 512 x 512 x 2500": ("ct/tcia/interobs05", (512, 512, 2500)),
    "CT slice 512 x 512": ("ct-axial/tcia/A027284_2", (512, 512, 1)),
}
MR, CT, LONG_CT, _, SLICE = SCANS
EXAM, CT_SERIES, COMPRESSED = STUDIES = ("Lumbar exam of six series", "CT of 250 slices", "CT of 1,000 slices, JPEG")


def prepare_inputs(directory):
    """Write the inputs to `directory` and return their paths by name. Existing files are reused."""
    files = {name: directory / (name.replace(" ", "") + ".nii.gz") for name in SCANS}
    for name, (source, size) in SCANS.items():
        if not files[name].exists():
            sitk.WriteImage(
                _resample_with_noise(sitk.ReadImage(CORPUS_DIRECTORY / "validation" / f"{source}.nii.gz"), size),
                files[name],
                True,
                1,
            )
    studies = dict(zip(STUDIES, (directory / "exam", directory / "series", directory / "compressed"), strict=True))
    if not studies[EXAM].exists():
        dicom.write_series(studies[EXAM], *map(_add_scanner_tags, _build_lumbar_exam(read_scan(files[MR]))))
    for study, scan in ((CT_SERIES, CT), (COMPRESSED, LONG_CT)):
        if not studies[study].exists():
            dicom.write_series(
                studies[study], _add_scanner_tags(dicom.build_datasets(read_scan(files[scan]), modality="CT"))
            )
            for path in studies[study].iterdir() if study == COMPRESSED else ():
                subprocess.run(["dcmcjpeg", path, path], check=True)  # Lossless, as CT is stored in a PACS.
    return files | studies


def _build_lumbar_exam(stack):
    """Return six DICOM series derived from the sagittal `stack`. Series 2 is the one to label."""
    axial_ijk_to_ras = np.diag([-0.5, -0.5, 5, 1])
    axial_ijk_to_ras[:3, 3] = stack.to_ras(np.array(stack.voxels.shape[::-1]) / 2) + [80, 80, -75]
    axial_volume = dicom.resample_volume(stack, axial_ijk_to_ras, (30, 320, 320))
    return [
        dicom.build_datasets(replace(stack, voxels=stack.voxels[:9]), 1, SeriesDescription="localizer"),
        dicom.build_datasets(stack, 2, SeriesDescription="t2_tse_sag", EchoTime=100),
        dicom.build_datasets(stack, 3, SeriesDescription="t1_tse_sag", EchoTime=10),
        dicom.build_datasets(stack, 4, SeriesDescription="t2_stir_sag", EchoTime=60),
        dicom.build_datasets(axial_volume, 5, SeriesDescription="t2_tse_tra", EchoTime=100),
        dicom.build_datasets(axial_volume, 6, SeriesDescription="t1_tse_tra", EchoTime=10),
    ]


def _add_scanner_tags(series):
    """Add the tags of a real scanner's header, which is several times longer and takes measurable time to parse."""
    with zipfile.ZipFile(CORPUS_DIRECTORY / "dicom" / "CRLM-CT-1004.zip") as archive:
        real_header = pydicom.dcmread(archive.open(archive.namelist()[-1]), stop_before_pixels=True)
    for dataset in series:
        dataset.update(
            {
                element.tag: element
                for element in real_header
                if element.tag not in dataset and element.tag.group != 0x0028
            }
        )
    return series


def _resample_with_noise(image, size):
    spacing = np.multiply(image.GetSpacing(), image.GetSize()) / size
    is_mr = image.GetPixelID() == sitk.sitkUInt8
    image = sitk.Cast(image, sitk.sitkInt16) * (12 if is_mr else 1)
    resampled_image = sitk.Resample(
        image,
        size,
        sitk.Transform(),
        sitk.sitkLinear,
        image.GetOrigin(),
        spacing.tolist(),
        image.GetDirection(),
        useNearestNeighborExtrapolator=True,
    )
    voxels, rng = sitk.GetArrayFromImage(resampled_image), np.random.default_rng(0)
    for plane in voxels:
        plane += (rng.integers(0, 60, plane.shape, np.int16) - (0 if is_mr else 30)) * (plane > -990)
    noisy_image = sitk.GetImageFromArray(voxels)
    noisy_image.CopyInformation(resampled_image)
    return noisy_image

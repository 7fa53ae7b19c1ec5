"""The smoke test that `.ci/oldest` runs with the minimum declared dependency versions. It does not use pytest."""

import tempfile
from pathlib import Path

import numpy as np
from pydicom.encaps import encapsulate
from pydicom.uid import HTJ2KLossless
from support import dicom

from SpineLabelerLib import Spine, Volume, make_phantom, read_scan
from SpineLabelerLib.cli import main
from SpineLabelerLib.writers.formats import FORMATS

MESH_SUFFIXES = (".stl", ".glb")
"""They need the `mesh` extra."""
RAMP = (50 * np.arange(64, dtype=np.uint16)).reshape(1, 8, 8)
RAMP_IN_HTJ2K = bytes.fromhex(
    "ff4fff5100294000000000080000000800000000000000000000000800000008000000000000000000010f0101ff50000800020000000a"
    "ff52000c00020001000504044001ff5c00132088909090909090909090909090888888ff64001700014f70656e4a50482056657220302e"
    "32362e332eff90000a0000000000590001ff93c00026f9f7050774000000c00012c0001300c60187740040fe03077400c0001340001380"
    "60f0010274000637f800a35400c0002a20001560a2288aaa708275001e7bf4e8f1c04201ecb600ffd9"
)
"""`RAMP` encoded by OpenJPH. No dependency of the project can write High-Throughput JPEG 2000."""


def check_demo(directory):
    assert main(["demo", "-o", str(directory)]) == 0
    assert main(["label", str(directory / "phantom.nii.gz"), "--detector", "dpm"]) == 0


def check_dicom_input_and_all_output_formats(directory):
    phantom = make_phantom()
    scan = dicom.write_series(directory / "scan", dicom.build_datasets(phantom.volume.standardize_axes()))
    core_formats = [output_format for output_format in FORMATS if output_format.suffix not in MESH_SUFFIXES]
    paths = [directory / f"result{output_format.suffix}" for output_format in core_formats]
    outputs = [argument for path in paths for argument in ("-o", str(path))]
    assert main(["label", str(scan), *outputs]) == 0
    assert [vertebra.name for vertebra in Spine.load(directory / "result.json").vertebrae] == list(phantom.centres)


def check_htj2k(directory):
    (image,) = dicom.build_datasets(Volume(RAMP, np.eye(4)))
    image.file_meta.TransferSyntaxUID = HTJ2KLossless
    image.PixelData = encapsulate([RAMP_IN_HTJ2K])
    image["PixelData"].VR = "OB"
    assert np.array_equal(read_scan(dicom.write_series(directory, [image])).voxels, RAMP)


if __name__ == "__main__":
    for check in (check_demo, check_dicom_input_and_all_output_formats, check_htj2k):
        with tempfile.TemporaryDirectory() as temporary_directory:
            check(Path(temporary_directory))
    print("The oldest declared versions work.")

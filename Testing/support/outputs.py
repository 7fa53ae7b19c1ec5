"""Helpers for the tests of output files."""

import json
import shutil
import subprocess
import sysconfig

import numpy as np

from SpineLabelerLib import Volume
from SpineLabelerLib.spine.anatomy import VERSE_CODES

BOX_HALF_SIZE_MM = np.array([6.1, 9.1, 11.1])


def run_program(*command):
    """Run an external program and return its standard output and standard error, merged."""
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace").stdout


def run_dcmqi(program_name, *arguments):
    """Run a program of the dcmqi package, and fail if it does."""
    executable = shutil.which(program_name, path=sysconfig.get_path("scripts"))
    completed = subprocess.run([executable, *arguments], capture_output=True, text=True, errors="replace")
    assert completed.returncode == 0, completed.stdout + completed.stderr


def read_report_with_dcmqi(path):
    """Return the JSON that dcmqi's tid1500reader extracts from the structured report at `path`."""
    json_path = path.with_suffix(".json")
    run_dcmqi("tid1500reader", "--inputDICOM", path, "--outputMetadata", json_path)
    return json.loads(json_path.read_text("utf-8"))


def check_with_dciodvfy(path, iod_name):
    """Assert that dicom3tools recognizes the file as `iod_name` and reports no error."""
    output = run_program("dciodvfy", path)
    assert iod_name in output
    assert "Error" not in output, output


def compute_box_labels(points_ras, spine):
    """Return the VerSe value at each of (..., 3) points, modeling every body that has a shape as a box."""
    labels = np.zeros(points_ras.shape[:-1], np.uint8)
    for vertebra in spine.vertebrae:
        if vertebra.shape:
            labels[(abs(points_ras - vertebra.ras) < BOX_HALF_SIZE_MM).all(-1)] = VERSE_CODES[vertebra.name]
    return labels


def compute_voxel_positions(volume):
    """Return the RAS position of every voxel, with shape (k, j, i, 3)."""
    return volume.to_ras(np.stack(np.indices(volume.voxels.shape)[::-1], -1))


def create_box_masks(volume, spine):
    """Return the label map of `compute_box_labels` on the grid of `volume`."""
    return Volume(compute_box_labels(compute_voxel_positions(volume), spine), volume.ijk_to_ras)


def apply_gantry_tilt(volume):
    """Return `volume` with each slice shifted 2 mm superior to the previous one."""
    matrix = volume.ijk_to_ras.copy()
    matrix[2, 2] += 2
    return Volume(volume.voxels, matrix)

"""Time every feature through every interface: `python Testing/benchmarks/run.py [INPUT_DIRECTORY]`.

Each row is the median of several runs. Each group runs in a new process, to isolate its peak memory.
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import pydicom
import SimpleITK as sitk
from benchmarks.inputs import CT, EXAM, LONG_CT, MR, SCANS, SLICE, STUDIES, prepare_inputs
from support.scans import crop_volume

from SpineLabelerLib import Volume, detect_axial, label_spine, read_scan, segment_bodies
from SpineLabelerLib.writers.formats import FORMATS, RequiredInput

COMMAND = [sys.executable, "-m", "SpineLabelerLib"]


def get_cpu_seconds():
    return sum(os.times()[:4])


def print_timing(name, function, repeat_count=5, warm_up=True, get_note=None):
    if warm_up:
        function()
    seconds, cpu = [], get_cpu_seconds()
    for _ in range(repeat_count):
        start = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - start)
    cpu = (get_cpu_seconds() - cpu) / repeat_count
    print(
        f"| {name} | {1000 * statistics.median(seconds):,.0f} | {1000 * cpu:,.0f} | {get_note() if get_note else ''} |",
        flush=True,
    )


def measure_library(files, name):
    path = files[name]
    print_timing(f"{name}: SimpleITK reads it", lambda: sitk.ReadImage(path), 3 if "CT" in name else 9, warm_up=False)
    print_timing(f"{name}: `read_scan`", lambda: read_scan(path), 3 if "CT" in name else 9, warm_up=False)
    volume = read_scan(path)

    def make_uncached_volume(axis_signs=(1, 1, 1, 1)):
        return Volume(volume.voxels, np.diag(axis_signs) @ volume.ijk_to_ras)

    if name == SLICE:
        for method in ("network", "evd"):
            print_timing(
                f"{name}: `detect_axial`, {method}",
                lambda method=method: detect_axial(make_uncached_volume(), method=method),
                30,
            )
        return
    print_timing(f"{name}: `label_spine`", lambda: label_spine(make_uncached_volume()))
    print_timing(f"{name}: the same upside down", lambda: label_spine(make_uncached_volume((-1, 1, -1, 1))), 3)
    spine = label_spine(volume)
    print_timing(f"{name}: `segment_bodies`", lambda: segment_bodies(volume, spine.confirm()))
    print_timing(f"{name}: measurements and report", lambda: replace(spine).report(), 20)
    print_timing(f"{name}: `with_pins`", lambda: spine.with_pins({"T12": spine.vertebrae[-6].ras}), 20)
    for detector in ("dpm", "icf", "cascade") if name == MR else ():
        print_timing(
            f"Four of its slices: {detector}",
            lambda detector=detector: label_spine(crop_volume(volume, slice(6, 10)), detector=detector),
            3,
        )


def measure_dicom_reading(files, name):
    """SimpleITK is given the series UID, whereas `read_scan` also selects the series."""
    directory = files[name]
    headers = (pydicom.dcmread(path, stop_before_pixels=True) for path in directory.iterdir())
    series = next(header.SeriesInstanceUID for header in headers if name != EXAM or header.SeriesNumber == 2)

    def read_with_simpleitk():
        sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory), series))

    print_timing(f"DICOM, {name}: SimpleITK finds and reads the series", read_with_simpleitk, 3, warm_up=False)
    print_timing(f"DICOM, {name}: `read_scan`", lambda: read_scan(directory), 3, warm_up=False)


def measure_writers(files, name):
    """Time each output format, starting from a loaded scan and its result."""
    volume = read_scan(files[name])
    spine = label_spine(volume).confirm()
    with tempfile.TemporaryDirectory() as directory:
        for output_format in FORMATS:
            if name == EXAM and output_format.required_input == RequiredInput.SLICES:  # Sagittal slices have no level.
                continue
            path = Path(directory, "a" + output_format.suffix)
            repeat_count = 3 if name == EXAM or output_format.required_input == RequiredInput.NOTHING else 1
            save = partial(spine.save, path, scan=volume, overwrite=True)
            print_timing(f"DICOM, {name}: write `{output_format.suffix}`", save, repeat_count)


def make_command_runner(*arguments):
    return lambda: subprocess.run([*COMMAND, *map(str, arguments)], check=True, capture_output=True)


def measure_command_line(files, _):
    print_timing("`spinelabeler --help`", make_command_runner("--help"))
    print_timing("`spinelabeler axial`", make_command_runner("axial", files[SLICE]), 3)
    for name in STUDIES:
        print_timing(f"`spinelabeler label`, DICOM, {name}", make_command_runner("label", files[name]), 1)


def measure_memory(files, name):
    """The peak memory of child processes never decreases, so the command that needs least runs first."""
    voxel_count = np.prod(SCANS[name][1])

    def describe_peak_memory():
        peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        mask_mb = voxel_count / 2**20
        return f"the scan and {peak_mb - 2 * mask_mb:.0f} MB; a label map takes {mask_mb:.0f}"

    print_timing(
        f"`spinelabeler label`, {name}", make_command_runner("label", files[name]), 1, get_note=describe_peak_memory
    )
    with tempfile.TemporaryDirectory() as directory:
        for suffix in (".png", "_seg.nii.gz"):
            arguments = ("label", files[name], "--confirm", "-o", Path(directory, "a" + suffix))
            print_timing(
                f"The same with `{suffix}`",
                make_command_runner(*arguments),
                1,
                warm_up=False,
                get_note=describe_peak_memory,
            )


def measure_slicer_host(files, _):
    """The CPU column excludes the worker process."""
    from host.application import Application
    from host.scene import Scene

    from SpineLabelerLib.mrml.volumes import add_volume_node

    with tempfile.TemporaryDirectory() as directory:
        scene, application = Scene(directory), Application(directory)
        nodes = {name: add_volume_node(scene.mrml, read_scan(files[name]), name) for name in (MR, CT)}
        widget, tasks = application.open_panel(), application.module.startup.get_scene_logic().tasks
        ui = widget.panel.ui

        def click(button=ui.labelButton):
            button.click()
            application.wait_until(lambda: not tasks.is_busy)

        tasks.worker.stop()
        print_timing("Slicer, MR: first click, starting the worker", click, 1, warm_up=False)
        for name, node in nodes.items():
            ui.volumeSelector.setCurrentNode(node)
            print_timing(f"Slicer, {name}: click to fiducials", click)
            print_timing(f"Slicer, {name}: `SpineLabelerLogic.label`", lambda node=node: widget.logic.label(node))
            print_timing(f"Slicer, {name}: open Measure", lambda: setattr(ui.measureBox, "collapsed", False), 1, False)
            print_timing(f"Slicer, {name}: 3-D", lambda: click(ui.threeDButton), 1, warm_up=False)
            ui.measureBox.collapsed = True
        print_timing("Slicer: shift all names, and undo", lambda: (ui.shiftUpButton.click(), ui.undoButton.click()), 10)
        application.close_panel(widget)
        application.quit()


def main(directory):
    prepare_inputs(directory)
    print("| Work | Time (ms) | CPU (ms) | Memory |\n|---|---:|---:|---|", flush=True)
    groups = {
        measure_library: SCANS,
        measure_dicom_reading: STUDIES,
        measure_writers: STUDIES[:2],
        measure_command_line: [""],
        measure_memory: (MR, CT, LONG_CT),
        measure_slicer_host: [""],
    }
    for benchmark, names in groups.items():
        for name in names:
            subprocess.run([sys.executable, __file__, directory, benchmark.__name__, name], check=True)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        globals()[sys.argv[2]](prepare_inputs(Path(sys.argv[1])), sys.argv[3])
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            main(Path(sys.argv[1] if len(sys.argv) > 1 else temporary_directory))

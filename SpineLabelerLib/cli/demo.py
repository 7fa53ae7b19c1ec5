"""The `spinelabeler demo` command."""

from argparse import Namespace
from pathlib import Path

from SpineLabelerLib.cli.terminal_output import format_spine
from SpineLabelerLib.phantom import make_phantom
from SpineLabelerLib.pipeline import label_spine
from SpineLabelerLib.system.files import write_atomically
from SpineLabelerLib.system.output_directory import create_numbered_directory, prepare_output_directory
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.formats import save_all
from SpineLabelerLib.writers.volumes import write_volume

DEFAULT_OUTPUT_DIRECTORY = Path("spinelabeler-demo")


def run(options: Namespace) -> None:
    volume = make_phantom().volume
    spine = label_spine(volume, detector=options.detector)
    output_directory = _prepare_demo_directory(options)
    scan_path, markups_path, image_path = (
        output_directory / f"phantom{suffix}" for suffix in (".nii.gz", ".mrk.json", ".png")
    )
    with write_atomically(scan_path, options.force) as temporary_path:
        write_volume(volume, temporary_path)
        save_all([markups_path, image_path], ExportContext(spine, volume), options.force)
    print(format_spine(spine), end="\n\n")
    print(f"The generated scan: {scan_path}\nFiducials for Slicer: {markups_path}\nOverview image: {image_path}")


def _prepare_demo_directory(options: Namespace) -> Path:
    if not options.output and not options.force:
        return create_numbered_directory(DEFAULT_OUTPUT_DIRECTORY)
    output_directory = (options.output or DEFAULT_OUTPUT_DIRECTORY).expanduser()
    prepare_output_directory(
        output_directory, force=True
    )  # it need not be empty: each file has its own overwrite check
    return output_directory

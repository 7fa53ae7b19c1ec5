"""The options of the subcommands that process one scan."""

from argparse import ArgumentParser, _MutuallyExclusiveGroup
from pathlib import Path

from SpineLabelerLib.cli.options.common import (
    AddCommand,
    add_detector_option,
    add_force_option,
    add_json_option,
    add_model_option,
    add_pin_option,
)
from SpineLabelerLib.system.constants import AXIAL_METHODS, DESCRIPTORS, VARIANT_COUNTS
from SpineLabelerLib.writers.formats import MASK_SUFFIXES_TEXT, OUTPUT_SUFFIXES_TEXT
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, STRUCTURE_NAMES


def add_commands(add_command: AddCommand) -> None:
    _add_label_options(add_command("label", "name and measure the vertebrae in a scan"))
    _add_report_options(add_command("report", "print the report of a saved result, and write its output files"))
    _add_demo_options(add_command("demo", "label a synthetic scan; needs no data"))
    _add_axial_options(add_command("axial", "locate the vertebra on a single axial CT slice"))


def _add_label_options(subparser: ArgumentParser) -> None:
    subparser.add_argument(
        "scan", help="a NIfTI, NRRD, MetaImage or 2-D image file; or a DICOM directory, zip archive or file"
    )
    _add_output_options(subparser).add_argument(
        "--mask",
        metavar="FILE",
        help="give this result's levels to another tool's vertebra mask, and write that in the mask formats",
    )
    add_pin_option(subparser)
    subparser.add_argument("--variant", choices=VARIANT_COUNTS, help="the anatomical variant, if it is known")
    subparser.add_argument("--report", action="store_true", help="print the text for a radiology report")
    subparser.add_argument("--confirm", action="store_true", help="accept uncertain names that you have checked")
    subparser.add_argument(
        "--slices-of",
        nargs="?",
        const="",
        metavar="SERIES",
        help="also list the level at each slice of SERIES: a path, or a series number in this study "
        "(default: the scan itself)",
    )
    _add_series_option(subparser)
    add_detector_option(subparser)
    add_force_option(subparser)
    add_model_option(subparser)
    add_json_option(subparser)


def _add_report_options(subparser: ArgumentParser) -> None:
    subparser.add_argument("result", type=Path, metavar="RESULT", help="a .json or .mrk.json file that `label` wrote")
    subparser.add_argument("--scan", help="the scan that was labelled; images, masks and DICOM outputs need it")
    _add_series_option(subparser)
    _add_output_options(subparser)
    add_force_option(subparser)
    add_model_option(subparser)
    add_json_option(subparser)


def _add_output_options(subparser: ArgumentParser) -> _MutuallyExclusiveGroup:
    """Add `--output` and `--structure`, and return the group of options that select what the mask formats hold."""
    subparser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="FILE",
        help=f"write a file, in the format given by its suffix: {OUTPUT_SUFFIXES_TEXT}; may be repeated",
    )
    mask_options = subparser.add_mutually_exclusive_group()
    mask_options.add_argument(
        "--structure",
        choices=STRUCTURE_NAMES,
        default=DEFAULT_STRUCTURE.name,
        help=f"what to segment for {MASK_SUFFIXES_TEXT} (default: %(default)s)",
    )
    return mask_options


def _add_demo_options(subparser: ArgumentParser) -> None:
    subparser.add_argument(
        "-o", "--output", type=Path, metavar="DIRECTORY", help="the output directory (default: a new spinelabeler-demo)"
    )
    add_detector_option(subparser)
    add_force_option(subparser)


def _add_axial_options(subparser: ArgumentParser) -> None:
    subparser.add_argument("scan", help="a single axial slice in Hounsfield units")
    _add_series_option(subparser)
    subparser.add_argument(
        "--method", choices=AXIAL_METHODS, default=AXIAL_METHODS[0], help="the detection method (default: %(default)s)"
    )
    subparser.add_argument(
        "--descriptor",
        choices=DESCRIPTORS,
        default=DESCRIPTORS[0],
        help="for evd and vd: the feature descriptor (default: %(default)s)",
    )
    subparser.add_argument("--no-refinement", action="store_true", help="for evd: keep the box at its initial size")
    add_model_option(subparser)
    add_json_option(subparser)


def _add_series_option(subparser: ArgumentParser) -> None:
    subparser.add_argument("--series", help="a DICOM series' number, description or UID; or a study, such as study-2")

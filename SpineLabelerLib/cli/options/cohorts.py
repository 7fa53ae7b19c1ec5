"""The options of the subcommands that take a cohort or its results."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path

from SpineLabelerLib.cli.options.common import (
    AddCommand,
    add_detector_option,
    add_jobs_option,
    add_json_option,
    add_model_option,
    add_pin_option,
    parse_positive_int,
)
from SpineLabelerLib.system.constants import VARIANT_COUNTS
from SpineLabelerLib.writers.formats import FORMATS, MASK_SUFFIXES_TEXT, OUTPUT_SUFFIXES_TEXT
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, STRUCTURE_NAMES


def parse_format_suffix(text: str) -> str:
    """Return the suffix of the output format that `text` names. Its leading dot or underscore is optional."""
    for output_format in FORMATS:
        if text.lower() in (output_format.suffix, output_format.suffix[1:]):
            return output_format.suffix
    raise ArgumentTypeError(f"{text!r} is not one of {OUTPUT_SUFFIXES_TEXT}")


def add_commands(add_command: AddCommand) -> None:
    _add_batch_options(add_command("batch", "label a cohort"))
    _add_review_options(add_command("review", "review a cohort's uncertain scans in the browser"))
    _add_correct_options(add_command("correct", "renumber or confirm a result, in place"))


def _add_batch_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a directory of scans or studies, a BIDS dataset, or a CSV list"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT", help="run again with it to resume")
    parser.add_argument(
        "--write",
        action="append",
        default=[],
        type=parse_format_suffix,
        metavar="SUFFIX",
        help=f"also write this format for each scan: {OUTPUT_SUFFIXES_TEXT}; may be repeated",
    )
    parser.add_argument(
        "--structure",
        action="append",
        default=[],
        choices=STRUCTURE_NAMES,
        help=f"what to segment for {MASK_SUFFIXES_TEXT} (default: {DEFAULT_STRUCTURE.name}); may be repeated",
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add_detector_option(parser)
    add_model_option(parser)
    add_jobs_option(parser)


def _add_review_options(parser: ArgumentParser) -> None:
    parser.add_argument("batch_directory", type=Path, metavar="DIRECTORY", help="the directory that `batch` wrote")
    parser.add_argument("--port", type=parse_positive_int, default=0, help="default: any free port")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")


def _add_correct_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "result", type=Path, metavar="RESULT", help="a .json result, on its own or in a batch directory"
    )
    renumbering = parser.add_mutually_exclusive_group()
    renumbering.add_argument(
        "--shift", type=int, metavar="N", help="shift every level: 1 makes L4 L5, and -1 makes it L3"
    )
    add_pin_option(renumbering)
    parser.add_argument("--variant", choices=VARIANT_COUNTS, help="the number of vertebrae")
    parser.add_argument("--confirm", action="store_true", help="accept the levels, after any change")
    add_json_option(parser)

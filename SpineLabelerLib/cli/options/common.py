"""Argument types and options that several subcommands share."""

from argparse import ArgumentParser, ArgumentTypeError, _ActionsContainer
from collections.abc import Callable
from pathlib import Path

from SpineLabelerLib.system.constants import DETECTORS

AddCommand = Callable[[str, str], ArgumentParser]
"""Creates a subcommand's parser from its name and one-line summary."""


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_fraction(text: str) -> float:
    try:
        if 0 < float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError(f"expected a number greater than 0 and at most 1, got {text!r}")


def parse_pin(text: str) -> tuple[str, str | tuple[float, float, float]]:
    """Parse "LEVEL=R,A,S" or "LEVEL=CURRENT_LEVEL" into the level and its target."""
    level, _, target = text.replace(":", "=").partition("=")
    if target.strip()[:1].isalpha():
        return level, target.strip()
    try:
        r, a, s = map(float, target.strip("()[] ").replace(",", " ").split())
    except ValueError:
        raise ArgumentTypeError(f"expected LEVEL=TARGET, such as L4=L5 or L3=1.5,-20,35, got {text!r}") from None
    return level, (r, a, s)


def add_pin_option(parser_or_group: _ActionsContainer) -> None:
    parser_or_group.add_argument(
        "--pin",
        action="append",
        default=[],
        type=parse_pin,
        metavar="LEVEL=TARGET",
        help="assign LEVEL to the vertebra with a current level (L4=L5) or at a RAS point (L4=1.5,-20,35), "
        "and renumber the others; may be repeated",
    )


def add_detector_option(subparser: ArgumentParser) -> None:
    subparser.add_argument(
        "--detector", choices=DETECTORS, help="the vertebra detector (default: network, or the one in --model)"
    )


def add_model_option(subparser: ArgumentParser) -> None:
    subparser.add_argument("--model", type=Path, metavar="DIRECTORY", help="use a model that `train` wrote")


def add_json_option(subparser: ArgumentParser) -> None:
    subparser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def add_jobs_option(subparser: ArgumentParser) -> None:
    subparser.add_argument(
        "--jobs", type=parse_positive_int, help="number of worker processes (default: one per available CPU)"
    )


def add_force_option(subparser: ArgumentParser) -> None:
    subparser.add_argument("--force", action="store_true", help="overwrite existing files")

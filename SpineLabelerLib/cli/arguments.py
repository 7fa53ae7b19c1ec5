"""The argument parser of the `spinelabeler` command."""

from argparse import ArgumentParser, RawDescriptionHelpFormatter

from SpineLabelerLib import __version__
from SpineLabelerLib.cli.options import cohorts, scans, training

COMMAND_GROUPS = {
    "commands for one scan": scans.add_commands,
    "commands for a cohort": cohorts.add_commands,
    "commands for training and evaluating models": training.add_commands,
}
"""The sections of `--help`, in order."""


def build_parser() -> ArgumentParser:
    """Build the parser. Its description lists the subcommands, because argparse cannot divide them into groups."""
    root_parser = ArgumentParser(prog="spinelabeler", formatter_class=RawDescriptionHelpFormatter)
    root_parser.add_argument("--version", action="version", version=f"spinelabeler {__version__}")
    subparsers = root_parser.add_subparsers(
        dest="command",
        required=True,
        metavar="COMMAND",
        help="one of the above; COMMAND --help lists its options",
    )
    description_lines = ["Find, name and measure the vertebrae in an MR or CT scan."]

    def add_command(name: str, summary: str) -> ArgumentParser:
        description_lines.append(f"  {name:<10}{summary}")
        return subparsers.add_parser(name, description=f"{summary[0].upper()}{summary[1:]}.")

    for title, add_commands in COMMAND_GROUPS.items():
        description_lines.append(f"\n{title}:")
        add_commands(add_command)
    root_parser.description = "\n".join(description_lines)
    return root_parser

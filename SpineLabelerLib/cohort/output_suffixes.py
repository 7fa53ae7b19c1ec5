"""The suffixes that identify a batch's outputs: a format's suffix, preceded by "_<structure>" unless it is the default.

They are stored in the manifest, so each run remembers the structure as well as the format.
"""

from collections.abc import Sequence

from SpineLabelerLib.writers.formats import OutputFormat, check_structure_is_written, get_output_format
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, Structure, get_structure


def build_output_suffixes(format_suffixes: Sequence[str], structure_names: Sequence[str]) -> list[str]:
    """Return one output suffix for each mask format and structure, and one for each other format.

    >>> build_output_suffixes([".csv", ".stl"], ["bodies", "discs"])
    ['.csv', '.stl', '_discs.stl']

    Raises:
        OutputError: If a structure is requested, and no format holds masks.
    """
    output_suffixes = []
    for structure in [get_structure(name) for name in structure_names] or [DEFAULT_STRUCTURE]:
        check_structure_is_written(structure, format_suffixes)
        prefix = "" if structure == DEFAULT_STRUCTURE else f"_{structure.name}"
        output_suffixes += [
            prefix + suffix if get_output_format(suffix).holds_masks else suffix for suffix in format_suffixes
        ]
    return list(dict.fromkeys(output_suffixes))


def parse_output_suffix(output_suffix: str) -> tuple[OutputFormat, Structure]:
    """Return the format and the structure of one of the results of `build_output_suffixes`."""
    output_format = get_output_format(output_suffix)
    structure_name = output_suffix.removesuffix(output_format.suffix).removeprefix("_")
    return output_format, get_structure(structure_name) if structure_name else DEFAULT_STRUCTURE

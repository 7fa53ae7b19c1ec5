"""`spinelabeler report`: print the report of a saved result, and write its output files."""

import json
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.cli.outputs import check_output_options, write_outputs
from SpineLabelerLib.cli.terminal_output import suppress_native_stderr
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.result.embedded import read_embedded_result
from SpineLabelerLib.result.identity import verify_scan
from SpineLabelerLib.result.serialization import summarize_spine
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.errors import InputError, prefix_errors_with_path


def run(options: Namespace) -> None:
    check_output_options(options)
    if options.series and not options.scan:
        raise InputError("--series requires --scan.")
    spine = replace(_load_result(options.result), model=options.model and options.model.expanduser())
    volume = None
    with suppress_native_stderr():
        if options.scan:
            volume = read_scan(options.scan, options.series)
            with prefix_errors_with_path(options.scan):
                verify_scan(spine, volume)
        write_outputs(spine, volume, options, [options.result])
    print(json.dumps(summarize_spine(spine) | {"report": spine.report()}) if options.json else spine.report())


def _load_result(path: Path) -> Spine:
    """Read a result JSON, or the result that a markups file embeds."""
    if not path.name.lower().endswith(".mrk.json"):
        return Spine.load(path)
    spine = read_embedded_result(path)
    if spine is None:
        raise InputError(f"{path}: it embeds no result, or its points were edited. Give the .json result instead.")
    return spine

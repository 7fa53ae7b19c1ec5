"""The `spinelabeler axial` command."""

import json
from argparse import Namespace
from dataclasses import asdict

from SpineLabelerLib.axial.finding import NO_LEVEL_MESSAGE
from SpineLabelerLib.cli.terminal_output import format_table, suppress_native_stderr
from SpineLabelerLib.pipeline import detect_axial
from SpineLabelerLib.readers.scans import read_scan
from SpineLabelerLib.system.errors import prefix_errors_with_path


def run(options: Namespace) -> None:
    with suppress_native_stderr():
        volume = read_scan(options.scan, options.series, alone=True)
    with prefix_errors_with_path(options.scan):
        detection = detect_axial(
            volume,
            method=options.method,
            descriptor=options.descriptor,
            refine=not options.no_refinement,
            model=options.model,
        )
    if options.json:
        print(json.dumps(detection and asdict(detection)))
    elif detection is None:
        print("No vertebra was found on this slice.")
    else:
        corners = {f"Corner {number}": corner for number, corner in enumerate(detection.box_ras, 1)}
        points = {"Body": detection.body_ras} | corners
        rows = [(name, *(f"{coordinate:.1f}" for coordinate in ras)) for name, ras in points.items()]
        print(f"Region: {detection.region or 'unsure'}\n{NO_LEVEL_MESSAGE}\n")
        print(format_table(("", "R (mm)", "A (mm)", "S (mm)"), rows))

"""The `spinelabeler label` command."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from SpineLabelerLib.cli.outputs import check_output_options, write_outputs
from SpineLabelerLib.cli.pins import resolve_pins
from SpineLabelerLib.cli.terminal_output import format_spine, format_table, suppress_native_stderr
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.pipeline import label_spine, preload_models
from SpineLabelerLib.readers.masks import read_mask
from SpineLabelerLib.readers.scans import list_scan_files, read_scan
from SpineLabelerLib.result.serialization import summarize_spine
from SpineLabelerLib.result.slice_levels import SliceLevel, slice_levels
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.system.constants import VARIANT_COUNTS
from SpineLabelerLib.system.errors import prefix_errors_with_path
from SpineLabelerLib.system.threads import map_in_threads
from SpineLabelerLib.writers.export_context import ExportContext

if TYPE_CHECKING:
    from SpineLabelerLib.result.mask_renumbering import MaskMatch


def run(options: Namespace) -> None:
    check_output_options(options)
    model_loading = map_in_threads(partial(preload_models, detector=options.detector), [options.model])
    with suppress_native_stderr():
        volume = read_scan(options.scan, options.series)
    next(model_loading)
    spine = _label_scan(volume, options)
    with suppress_native_stderr():
        mask_match = _match_mask(spine, options) if options.mask else None
        slices = _compute_slice_levels(spine, volume, options)
        if options.output:
            other_scans = [options.slices_of] if options.slices_of and os.path.exists(options.slices_of) else []
            write_outputs(spine, volume, options, _list_auxiliary_inputs(options), slices, other_scans, mask_match)
    if options.json:
        print(json.dumps(_build_json_output(spine, slices, mask_match, options.report)))
        return
    print(spine.report() if options.report else format_spine(spine))
    if mask_match:
        print("\n  ".join(["\nMask:", *mask_match.messages]))
    if slices:
        rows = [(row.slice, row.level or "", "centre" if row.central else "") for row in slices]
        print("\n" + format_table(("Slice", "Level", ""), rows))


def _build_json_output(
    spine: Spine, slices: Sequence[SliceLevel], mask_match: MaskMatch | None, includes_report: bool
) -> dict[str, object]:
    output = summarize_spine(spine)
    if slices:
        output["slices"] = [asdict(row) for row in slices]
    if mask_match:
        output["mask"] = _summarize_mask_match(mask_match)
    if includes_report:
        output["report"] = spine.report()
    return output


def _label_scan(volume: Volume, options: Namespace) -> Spine:
    """Label `volume`. A pin's target level refers to the result without `--pin` and `--variant`, as in `correct`."""
    label_volume = partial(label_spine, volume, detector=options.detector, model=options.model)
    variant = Variant(*VARIANT_COUNTS[options.variant]) if options.variant else None
    with prefix_errors_with_path(options.scan):
        spine = label_volume(pins=resolve_pins(options.pin, label_volume), variant=variant)
    return spine.confirm() if options.confirm else spine


def _match_mask(spine: Spine, options: Namespace) -> MaskMatch:
    """Match `--mask` to `spine`. `--confirm` also accepts a poor fit."""
    from SpineLabelerLib.result.mask_renumbering import match_mask  # It imports SciPy, which labeling does not need.

    mask, label_names = read_mask(options.mask)
    with prefix_errors_with_path(options.mask):
        mask_match = match_mask(mask, spine, label_names)
    return replace(mask_match, is_confirmed=options.confirm)


def _summarize_mask_match(mask_match: MaskMatch) -> dict[str, object]:
    labels = [
        {
            "value": label.value,
            "new_value": label.new_value,
            "level": label.level,
            "previous_level": label.previous_level,
            "spanned_levels": label.spanned_levels,
        }
        for label in mask_match.labels
    ]
    return {"labels": labels, "poor_fit": mask_match.has_poor_fit, "messages": mask_match.messages}


def _compute_slice_levels(spine: Spine, volume: Volume, options: Namespace) -> Sequence[SliceLevel]:
    """Return the levels that `--slices-of` requests: of the scan itself, of a path, or of a series in the study."""
    target_series = options.slices_of
    if target_series is None:
        return []
    if target_series == "":
        return ExportContext(spine, volume).get_slice_levels()
    if os.path.exists(target_series):
        return slice_levels(spine, target_series)
    return slice_levels(spine, options.scan, target_series)


def _list_auxiliary_inputs(options: Namespace) -> list[Path]:
    """Return the files of `--mask` and `--slices-of`, to protect them from `--force`. Without it, return none."""
    input_paths = filter(None, (options.mask, options.slices_of)) if options.force else ()
    return [file for path in input_paths if os.path.exists(os.path.expanduser(path)) for file in list_scan_files(path)]

"""The output options that `label` and `report` share."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.slice_levels import SliceLevel
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.system.files import check_output_path
from SpineLabelerLib.writers.export_context import ExportContext
from SpineLabelerLib.writers.formats import check_structure_is_written, get_output_format, save_all
from SpineLabelerLib.writers.structures import get_structure

if TYPE_CHECKING:
    from SpineLabelerLib.result.mask_renumbering import MaskMatch


def check_output_options(options: Namespace) -> None:
    """Raise `OutputError` for an invalid output path or `--structure`. Call it before the slow steps."""
    for path in options.output:
        get_output_format(path)
        check_output_path(path, overwrite=True)  # existing files are checked later, once the inputs are known
    check_structure_is_written(get_structure(options.structure), options.output)


def write_outputs(
    spine: Spine,
    volume: Volume | None,
    options: Namespace,
    input_paths: Sequence[Path],
    slices: Sequence[SliceLevel] = (),
    other_scans: Sequence[str] = (),
    mask_match: MaskMatch | None = None,
) -> None:
    """Write the files of `--output`. None may replace the scan, a file of `--model` or one of `input_paths`."""
    model_paths = options.model.expanduser().glob("*") if options.model else ()
    context = ExportContext(
        spine,
        volume,
        structure=get_structure(options.structure),
        mask_match=mask_match,
        slices=slices,
        other_scans=other_scans,
        protected_paths=[*input_paths, *model_paths],
    )
    save_all(options.output, context, options.force)

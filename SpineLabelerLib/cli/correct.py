"""`spinelabeler correct`: renumber or confirm a stored result in place."""

import json
from argparse import Namespace
from functools import partial
from pathlib import Path

from SpineLabelerLib.cli.pins import PinOptions, resolve_pins
from SpineLabelerLib.cli.terminal_output import format_spine
from SpineLabelerLib.cohort.reports.tables import write_tables
from SpineLabelerLib.cohort.storage import layout
from SpineLabelerLib.cohort.storage.batch_directory import BatchDirectory
from SpineLabelerLib.cohort.storage.review_actions import apply_review_action, create_correction_action
from SpineLabelerLib.result import corrections
from SpineLabelerLib.result.serialization import summarize_spine, to_json
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import Variant
from SpineLabelerLib.system.constants import VARIANT_COUNTS
from SpineLabelerLib.system.errors import InputError, OutputError
from SpineLabelerLib.system.files import write_atomically


def run(options: Namespace) -> None:
    if not (options.shift or options.pin or options.variant or options.confirm):
        raise InputError("Expected at least one of --shift, --pin, --variant and --confirm.")
    path = options.result.expanduser().resolve()  # correct a symlink's target instead of replacing the symlink
    spine = Spine.load(path)
    if not spine.vertebrae:
        raise InputError(f"{options.result}: it has no vertebrae to label.")
    if path.parent.name == layout.RESULTS and path.suffix == ".json" and (path.parents[1] / layout.SETTINGS).exists():
        spine = _correct_batch_result(path, options)
    else:
        spine = _apply_options(spine, options)
        with write_atomically(path, overwrite=True) as temporary_path:
            temporary_path.write_text(to_json(spine), "utf-8")
    print(json.dumps(summarize_spine(spine)) if options.json else format_spine(spine))


def _correct_batch_result(path: Path, options: Namespace) -> Spine:
    """Save the correction as a review action, which the review page can undo, and update the tables."""
    directory = BatchDirectory.open(path.parents[1])
    spine = apply_review_action(
        directory, path.stem, create_correction_action(partial(_apply_options, options=options))
    ).spine
    assert spine
    try:
        write_tables(directory)
    except OutputError as error:
        message = f"The correction is saved, so do not repeat it, but the tables could not be updated. {error}"
        raise OutputError(message) from None
    return spine


def _apply_options(spine: Spine, options: Namespace) -> Spine:
    variant = Variant(*VARIANT_COUNTS[options.variant]) if options.variant else None
    if options.pin:
        spine = _apply_pins(spine, options.pin, variant)
    elif options.shift:
        spine = _apply_shift(spine, options.shift, variant)
    elif variant:
        spine = corrections.choose_variant(spine, variant)
    return spine.confirm() if options.confirm else spine


def _apply_shift(spine: Spine, level_offset: int, variant: Variant | None) -> Spine:
    """Shift the current levels first and apply `variant` second, since the user counts from the current levels."""
    shifted_spine = corrections.shift_levels(spine, level_offset)
    return shifted_spine.renumber(shifted_spine.column, shifted_spine.pins, variant) if variant else shifted_spine


def _apply_pins(spine: Spine, pin_options: PinOptions, variant: Variant | None) -> Spine:
    """Apply (level, target) pairs. One pin keeps the existing pins that agree with it; several replace them all."""
    pins = resolve_pins(pin_options, lambda: spine)
    if variant or len(pins) > 1:
        return spine.renumber(spine.column, pins, variant or spine.chosen_variant)
    pinned_spine = spine.renumber(spine.column, pins, None)
    ((level, center),) = pinned_spine.pins.items()
    centers = [vertebra.ras for vertebra in spine.vertebrae]
    return corrections.pin_level(spine, centers.index(center), level) if center in centers else spine.with_pins(pins)

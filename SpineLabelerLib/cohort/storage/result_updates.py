"""Bring a reviewed result up to date with its scan's header, without changing what the user decided."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from SpineLabelerLib.cohort.storage.scan_state import ScanState, UndoEntry, compute_digest, parse_result
from SpineLabelerLib.geometry.volume import Volume
from SpineLabelerLib.result.serialization import to_json
from SpineLabelerLib.result.spine import Spine, replace_shapes


def compute_header_digest(volume: Volume) -> str:
    """Return a digest of everything that a result depends on apart from the voxels and their geometry."""
    source = volume.source
    calibration = volume.modality, volume.spacing_known, volume.offset_guessed
    acquisition = source.series, source.contrast_agent, source.unenhanced, source.tube_voltage_kv
    other_fingerprints = (other.fingerprint for other in volume.other_series)
    return compute_digest(*calibration, *acquisition, volume.notes, volume.doubts, *other_fingerprints)


def apply_header(spine: Spine, volume: Volume) -> Spine:
    """Return `spine` with the provenance, attenuation and acquisition warnings of `volume`, which it belongs to."""
    provenance = spine.provenance.replace_acquisition(volume)
    spine = _update_attenuation(spine, volume)
    if volume.doubts and spine.vertebrae and not spine.column.acquisition_warnings and not spine.confirmed:
        spine = spine.renumber(
            replace(spine.column, acquisition_warnings=volume.doubts), spine.pins, spine.chosen_variant
        )
    return replace(spine, provenance=provenance)


def _update_attenuation(spine: Spine, volume: Volume) -> Spine:
    """Measure or remove the attenuation, as `volume` allows. Morphometry points stay, since a user may move them."""
    shapes = spine.column.shapes
    is_calibrated = volume.is_calibrated
    if is_calibrated == any(shape and shape.attenuation for shape in shapes):
        return spine
    refitted = replace_shapes(spine, replace(spine.column, shapes=()))
    if is_calibrated:
        refitted = refitted.with_shapes(volume)
    updated_shapes = tuple(
        shape
        and replace(
            shape,
            attenuation=refitted_shape.attenuation if refitted_shape else None,
            attenuation_limitation=refitted_shape.attenuation_limitation if refitted_shape else None,
        )
        for shape, refitted_shape in zip(shapes, refitted.column.shapes, strict=True)
    )
    return replace_shapes(spine, replace(spine.column, shapes=updated_shapes))


def map_results(state: ScanState, function: Callable[[Spine], Spine]) -> ScanState:
    """Return `state` with `function` applied to its result and to its undo history, so that an undo cannot revert it.

    A result that `function` does not change keeps its exact JSON, and so does one that belongs to another scan.
    """
    assert state.spine
    fingerprint = state.spine.provenance.fingerprint

    @cache
    def map_json(result_json: str) -> str:
        spine = parse_result(result_json)
        if spine is None or spine.provenance.fingerprint != fingerprint:
            return result_json
        new_json = to_json(function(spine))
        return result_json if new_json == to_json(spine) else new_json

    history = tuple(UndoEntry(map_json(entry.result), entry.excluded, entry.note) for entry in state.review.history)
    review = replace(state.review, history=history, latest_result=map_json(state.review.latest_result))
    return replace(state, result=map_json(state.result), review=review)

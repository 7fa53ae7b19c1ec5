"""Detect block vertebrae and vertebra plana from the proportions of the bodies and discs.

A detector can mistake a block vertebra for one body, or a vertebra plana for part of a disc, which would shift all
levels beyond it by one. A body much taller than its neighbors is therefore split, and a body is inserted into a disc
much taller than its neighbors. Anomalies that the detector counted correctly are also reported.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from SpineLabelerLib.geometry.arrays import Array, compute_segment_lengths
from SpineLabelerLib.geometry.sagittal import SagittalFrame
from SpineLabelerLib.shapes.fitting import fit_missing_shapes
from SpineLabelerLib.shapes.network import ShapeNetwork
from SpineLabelerLib.shapes.proportions import PROPORTIONS, ColumnProportions
from SpineLabelerLib.spine.column import UNCERTAIN_ANOMALIES, Anomaly, Column


@dataclass(frozen=True)
class AnomalyParameters:
    """Thresholds for anomalies. A ratio compares a value with the one that the neighboring levels predict."""

    block_height_ratio: float = 1.45
    """A body with at least this height ratio is counted as two."""
    suspect_height_ratio: float = 1.35
    """A body above this height ratio is reported as a possible block vertebra."""
    block_aspect_ratio: float = 1.1
    """Minimum height over depth of a block vertebra. It excludes a single intact body among collapsed ones."""
    suspect_aspect_ratio: float = 0.9
    """Minimum height over depth of a possible block vertebra."""
    plana_disc_excess: float = 0.2
    """A disc that is this many level heights taller than expected contains a vertebra plana."""
    suspect_disc_excess: float = 0.15
    """Above this excess, in level heights, a vertebra plana is reported as possible."""
    max_c1_to_c3_levels: float = 2.85
    """A longer C1 to C3 distance suggests a C2-C3 block. It is typically 2.3 level heights, and at most 2.83."""
    long_spacing_ratio: float = 1.25
    """A body without a shape is suspect if an adjacent spacing exceeds this ratio."""
    short_spacing_ratio: float = 0.85
    """A spacing below this ratio is too short for an intact body and a disc."""
    collapsed_height_ratio: float = 0.5
    """A body below this height ratio, which is well within Genant grade 3, is reported as collapsed."""
    max_fused_detection_fraction: float = 0.34
    """A disc is absent if at most this fraction of the inference passes detect it, as in 3 of 931 training scans."""
    min_disc_height_fraction: float = 0.13
    """A detected disc is also reported if it is below this fraction of a short spacing: half the typical value."""
    min_fused_body_score: float = 0.35
    """Minimum score of both fused bodies. In the training scans, false positives were adjacent to lower scores."""
    max_unsegmented_bodies: int = 2
    """With more bodies that lack a shape, something obscures the spine, and all of them are suspect."""
    max_insertions: int = 2
    """Maximum number of bodies that are inserted into one vertebral column."""
    shifted_evidence_weight: float = 0.2
    """Multiplies the level evidence of the bodies that an insertion renumbers."""


ANOMALY = AnomalyParameters()


@dataclass(frozen=True)
class AnomalyCandidate:
    """A body, or the disc above it, that may contain an undetected vertebra."""

    body_index: int
    in_disc: bool
    score: float
    """0 at the threshold for reporting, and 1 at the threshold for inserting a body."""


def insert_undetected_vertebrae(vertebral_column: Column, frame: SagittalFrame, network: ShapeNetwork) -> Column:
    """Insert the bodies that the shapes imply, and mark all inserted, fused, collapsed or suspect bodies."""
    proportions = ColumnProportions(vertebral_column)
    for _ in range(ANOMALY.max_insertions):
        unreported = (
            candidate
            for candidate in _iter_anomaly_candidates(proportions)
            if not _is_near_anomaly(vertebral_column, candidate.body_index)
        )
        strongest = max(unreported, key=lambda candidate: candidate.score, default=None)
        if strongest is None or strongest.score < 1:
            break
        vertebral_column = (
            _insert_vertebra_plana(vertebral_column, strongest.body_index)
            if strongest.in_disc
            else _split_block_vertebra(vertebral_column, strongest.body_index)
        )
        vertebral_column = fit_missing_shapes(vertebral_column, frame, network)
        proportions = ColumnProportions(vertebral_column)
    suspected = (
        (candidate.body_index, Anomaly.POSSIBLE_UNDETECTED_VERTEBRA)
        for candidate in _iter_anomaly_candidates(proportions)
    )
    for body_index, anomaly in (*_iter_detected_anomalies(proportions), *suspected):
        if not _is_near_anomaly(vertebral_column, body_index):
            vertebral_column = vertebral_column.replace_anomaly(body_index, anomaly)
    return vertebral_column


def _is_near_anomaly(vertebral_column: Column, body_index: int) -> bool:
    """Return whether this body or a neighbor has an uncertain anomaly, which also distorts the adjacent shapes."""
    return any(
        anomaly in UNCERTAIN_ANOMALIES
        for anomaly in vertebral_column.anomalies[max(0, body_index - 1) : body_index + 2]
    )


def _iter_anomaly_candidates(proportions: ColumnProportions) -> Iterator[AnomalyCandidate]:
    vertebral_column = proportions.vertebral_column
    for body_index, ratio in proportions.height_ratios.items():
        height_score = (ratio - ANOMALY.suspect_height_ratio) / (
            ANOMALY.block_height_ratio - ANOMALY.suspect_height_ratio
        )
        if (
            height_score > 0
            and (aspect_ratio := proportions.compute_aspect_ratio(body_index)) > ANOMALY.suspect_aspect_ratio
        ):
            yield AnomalyCandidate(
                body_index,
                False,
                min(
                    height_score,
                    (aspect_ratio - ANOMALY.suspect_aspect_ratio)
                    / (ANOMALY.block_aspect_ratio - ANOMALY.suspect_aspect_ratio),
                ),
            )
    for body_index, excess in proportions.disc_excesses.items():
        if excess > ANOMALY.suspect_disc_excess:
            yield AnomalyCandidate(
                body_index,
                True,
                (excess - ANOMALY.suspect_disc_excess) / (ANOMALY.plana_disc_excess - ANOMALY.suspect_disc_excess),
            )
    for body_index in proportions.unsegmented_indices:
        if (
            len(proportions.unsegmented_indices) > ANOMALY.max_unsegmented_bodies
            or max(proportions.get_adjacent_spacing_ratios(body_index)) > ANOMALY.long_spacing_ratio
        ):
            yield AnomalyCandidate(body_index, False, 0.0)
    c2_index = proportions.landmarks.get("C2")
    if c2_index is not None and _measure_c1_to_c3(vertebral_column, c2_index) > ANOMALY.max_c1_to_c3_levels:
        yield AnomalyCandidate(c2_index, False, 0.0)


def _iter_detected_anomalies(proportions: ColumnProportions) -> Iterator[tuple[int, Anomaly]]:
    """Yield the index and anomaly of each collapsed or fused body that the detector already counted."""
    vertebral_column = proportions.vertebral_column
    for body_index in proportions.unsegmented_indices:
        if max(proportions.get_adjacent_spacing_ratios(body_index)) < ANOMALY.short_spacing_ratio:
            yield body_index, Anomaly.VERTEBRA_PLANA
    collapsed_indices = [
        body_index for body_index, ratio in proportions.height_ratios.items() if ratio < ANOMALY.collapsed_height_ratio
    ]
    yield from ((body_index, Anomaly.COLLAPSED) for body_index in collapsed_indices)
    # A disc is easily missed next to a low-scoring body or at either end, and some detectors find no discs.
    spacing_ratios = proportions.spacing_ratios
    interior_indices = [
        body_index
        for body_index in spacing_ratios
        if body_index + 1 in spacing_ratios
        and (body_index - 1 in spacing_ratios or body_index - 1 == proportions.landmarks.get("C2"))
    ]
    interior_indices = [
        body_index
        for body_index in interior_indices
        if vertebral_column.scores[body_index - 1 : body_index + 1].min() >= ANOMALY.min_fused_body_score
    ]
    detection_counts = {
        body_index: len(vertebral_column.find_discs_between(*vertebral_column.ras[body_index - 1 : body_index + 1]))
        for body_index in interior_indices
    }
    typical_count = median(detection_counts.values()) if interior_indices else 0
    for body_index, detection_count in detection_counts.items():
        if body_index in collapsed_indices or body_index - 1 in collapsed_indices:
            continue
        if typical_count and detection_count <= ANOMALY.max_fused_detection_fraction * typical_count:
            yield (
                body_index,
                Anomaly.BLOCK_VERTEBRA
                if spacing_ratios[body_index] < ANOMALY.short_spacing_ratio
                else Anomaly.RUDIMENTARY_DISC,
            )
        elif (
            spacing_ratios[body_index] < ANOMALY.short_spacing_ratio
            and proportions.disc_heights.get(body_index, np.inf)
            < ANOMALY.min_disc_height_fraction * proportions.spacings[body_index]
        ):
            yield body_index, Anomaly.RUDIMENTARY_DISC


def _measure_c1_to_c3(vertebral_column: Column, c2_index: int) -> float:
    """Return the C1 to C3 distance in the level heights below C3. The dens prevents measuring C2's own height."""
    lengths = compute_segment_lengths(vertebral_column.ras)
    inferior_lengths = lengths[c2_index + 1 : c2_index + 1 + PROPORTIONS.neighbor_count]
    return (
        float(lengths[c2_index - 1 : c2_index + 1].sum() / np.median(inferior_lengths))
        if c2_index > 0 and inferior_lengths.size
        else 0.0
    )


def _insert_vertebra_plana(vertebral_column: Column, inferior_index: int) -> Column:
    """Insert a body at the center of the disc above `inferior_index`."""
    upper, lower = vertebral_column.shapes[inferior_index - 1 : inferior_index + 1]
    assert upper and lower
    return _insert_anomalous_body(
        vertebral_column, (upper.inferior_points + lower.superior_points).mean(0) / 2, Anomaly.VERTEBRA_PLANA
    )


def _split_block_vertebra(vertebral_column: Column, body_index: int) -> Column:
    """Replace the body at `body_index` by two bodies, at one and three quarters of its height."""
    shape = vertebral_column.shapes[body_index]
    assert shape
    top, bottom = shape.superior_points.mean(0), shape.inferior_points.mean(0)
    ras = vertebral_column.ras.copy()
    ras[body_index] = 0.75 * top + 0.25 * bottom
    return _insert_anomalous_body(
        replace(vertebral_column.replace_shape(body_index, None), ras=ras),
        0.25 * top + 0.75 * bottom,
        Anomaly.BLOCK_VERTEBRA,
    )


def _insert_anomalous_body(vertebral_column: Column, ras: Array, anomaly: Anomaly) -> Column:
    vertebral_column = vertebral_column.insert_body(ras, score=0.0)
    body_index = vertebral_column.find_body_index(ras)
    return _downweight_shifted_evidence(vertebral_column.replace_anomaly(body_index, anomaly), body_index)


def _downweight_shifted_evidence(vertebral_column: Column, inserted_index: int) -> Column:
    """Return `vertebral_column` with less weight on the level evidence of the bodies that the insertion renumbered.

    The detector predicts levels partly by counting from a landmark, so its predictions past `inserted_index` are off
    by one. With landmarks on both sides of the insertion, or none, the evidence is unchanged.
    """
    landmark_indices = vertebral_column.find_visible_landmarks().values()
    has_superior_landmark = any(index < inserted_index for index in landmark_indices)
    has_inferior_landmark = any(index >= inserted_index for index in landmark_indices)
    if has_superior_landmark == has_inferior_landmark:
        return vertebral_column
    shifted_bodies = slice(inserted_index, None) if has_superior_landmark else slice(inserted_index)
    evidence = vertebral_column.evidence.copy()
    evidence[shifted_bodies] *= ANOMALY.shifted_evidence_weight
    return replace(vertebral_column, evidence=evidence)

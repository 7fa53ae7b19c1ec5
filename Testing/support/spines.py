"""Builders for synthetic columns, and helpers that inspect and compare results."""

from dataclasses import replace

import numpy as np

from SpineLabelerLib.spine.anatomy import LANDMARK_LEVELS, LEVEL_INDEX, LEVELS
from SpineLabelerLib.spine.column import Column
from SpineLabelerLib.spine.ribs import Rib
from SpineLabelerLib.spine.shape import Shape

BODY_SPACING_MM = 30.0
ENDPLATE_LENGTH_MM = 32
RIB_SYMBOLS = {"R": Rib.FULL, "s": Rib.STUMP, "-": Rib.NONE, "?": Rib.UNKNOWN}


def get_levels(spine):
    return [vertebra.name for vertebra in spine.vertebrae]


def get_centers(spine):
    return {vertebra.name: np.array(vertebra.ras) for vertebra in spine.vertebrae}


def get_certain_levels(spine):
    """Return the certain levels, after checking that exactly the other ones are displayed with "?"."""
    for vertebra in spine.vertebrae:
        assert spine.label(vertebra) == vertebra.name + ("" if vertebra.certain else "?")
    return [vertebra.name for vertebra in spine.vertebrae if vertebra.certain]


def get_reason_codes(spine):
    """Return the codes of the uncertainty reasons, after checking that they agree with the status and the messages."""
    if spine.vertebrae:
        assert [reason.message for reason in spine.uncertainty_reasons] == list(spine.reasons)
        assert spine.status == ("uncertain" if spine.reasons else "confident")
    return [reason.code for reason in spine.uncertainty_reasons]


def has_reason(spine, code):
    return code in get_reason_codes(spine)


def get_reason(spine, code):
    """Return the only uncertainty reason with `code`."""
    assert get_reason_codes(spine).count(code) == 1
    return next(reason for reason in spine.uncertainty_reasons if reason.code == code)


def list_levels(first, last):
    """Return the levels of a typical spine from `first` to `last`, inclusive."""
    return list(LEVELS[LEVEL_INDEX[first] : LEVEL_INDEX[last] + 1])


def assert_same_vertebrae(spine, expected, tolerance_mm=1.0):
    """Assert that two results have the same levels, at least three, with centers within the tolerance."""
    assert get_levels(spine) == get_levels(expected)
    assert len(get_levels(spine)) > 2
    for level, ras in get_centers(spine).items():
        offset = ras - get_centers(expected)[level]
        assert np.linalg.norm(offset) <= tolerance_mm, (level, offset)


def make_column(predicted_levels, evidence_strength=3.0, landmarks=("C2", "S1"), gap_indices=()):
    """Return a vertical column with bodies 30 mm apart, the first at S = -30 mm.

    Args:
        predicted_levels: The most probable level of each body.
        evidence_strength: The log likelihood that a body loses per level from its predicted level, up to two.
        landmarks: The landmark levels that are detected if they occur in `predicted_levels`.
        gap_indices: The indices of the edges that are twice as long.
    """
    body_count = len(predicted_levels)
    level_indices = np.array([LEVEL_INDEX[level] for level in predicted_levels])
    level_distances = np.abs(np.arange(len(LEVELS)) - level_indices[:, None])
    return Column(
        ras=_build_vertical_line(
            -BODY_SPACING_MM * np.cumsum([1 + (index - 1 in gap_indices) for index in range(body_count)])
        ),
        evidence=-evidence_strength * np.minimum(level_distances, 2),
        landmark_probabilities=[
            [level == landmark and landmark in landmarks for landmark in LANDMARK_LEVELS] for level in predicted_levels
        ],
        scores=np.full(body_count, 0.9),
        is_complete=np.ones(body_count),
        discs=[],
        min_sacral_confidence=0.97,
    )


def set_spacings(vertebral_column, spacings_mm):
    """Return `vertebral_column` with its bodies on a vertical line, `spacings_mm` apart."""
    return replace(vertebral_column, ras=_build_vertical_line(-BODY_SPACING_MM - np.cumsum([0, *spacings_mm])))


def add_box_shapes(vertebral_column, heights_mm, disc_lengths_mm=None):
    """Return `vertebral_column` with upright box shapes.

    Args:
        heights_mm: The height of each body, or None for a body without a shape.
        disc_lengths_mm: By body index, the length in mm of both endplates of the disc below. The default is 32.
    """
    disc_lengths_mm = disc_lengths_mm or {}
    shapes = []
    for index, (center, height) in enumerate(zip(vertebral_column.ras, heights_mm, strict=True)):
        superior, inferior = (
            disc_lengths_mm.get(disc_index, ENDPLATE_LENGTH_MM) / 2 for disc_index in (index - 1, index)
        )
        half = (height or 0) / 2
        offsets = [(superior, half), (-superior, half), (-inferior, -half), (inferior, -half), (0, half), (0, -half)]
        points = center + np.insert(offsets, 0, 0, axis=1)
        shapes.append(height and Shape(points[:4], points[4:], in_3d=False))
    return replace(vertebral_column, shapes=tuple(shapes))


def make_ambiguous_column(first_levels, second_levels, first_probability):
    """Return a column whose numbering is `first_levels` with `first_probability`, and otherwise `second_levels`."""
    first, second = make_column(first_levels, 30, landmarks=LANDMARK_LEVELS), make_column(second_levels, 30)
    log_odds_per_body = np.log(first_probability / (1 - first_probability)) / len(first_levels)
    return replace(first, evidence=np.logaddexp(first.evidence, second.evidence - log_odds_per_body))


def add_ribs(vertebral_column, pattern):
    """Return `vertebral_column` with ribs. `pattern` has two `RIB_SYMBOLS` per body, right then left, as in "RR s-"."""
    ribs = tuple((RIB_SYMBOLS[right], RIB_SYMBOLS[left]) for right, left in pattern.split())
    return replace(vertebral_column, ribs=ribs)


def _build_vertical_line(superior_coordinates):
    return np.column_stack([np.zeros((len(superior_coordinates), 2)), superior_coordinates])

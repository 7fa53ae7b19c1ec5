"""Trace the bone on each side of each vertebra laterally, until it ends or leaves the scan.

In a parasagittal plane, a rib or transverse process is a small bright region. Its *contrast* is its attenuation
minus that of its surroundings. The *strength* of a trace is the minimum contrast along its path from the vertebra.
"""

from dataclasses import dataclass

import numpy as np

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.ribs.paraspinal_reformat import LATERAL_OFFSETS_MM, POSTERIOR_OFFSETS_MM, ParaspinalReformat

MUSCLE_HU = 50
"""Lower values are clipped to this, so that muscle has no contrast against fat or lung."""
NEIGHBOR_PAIR_OFFSETS = ((4, 0), (0, 4), (3, 3), (3, -3))
"""Inferior and posterior pixel offsets of four opposite neighbor pairs, which lie just outside a rib. An organ or
the aorta has at least one pair as bright as itself, with or without contrast agent, and so has no contrast."""
MAX_BONE_HU = 1000
"""Metal is clipped to the value of dense bone."""
SEED_SUPERIOR_LEVELS, SEED_INFERIOR_LEVELS = 0.55, 0.2
"""The range around a body's center, in level heights, in which its ribs and transverse processes originate."""
SEED_POSTERIOR_RANGE = slice(*np.searchsorted(POSTERIOR_OFFSETS_MM, [5, 42]))
"""The corresponding posterior range, 5 to 42 mm: from the head of the rib to the back of the arch."""
MIN_TRACE_STRENGTH_HU = 20
"""A weaker trace is discarded."""
MAX_BODY_COUNT = 64
"""A power of two. A pixel stores `strength * MAX_BODY_COUNT + body_index`, so that one maximum propagates both."""
ROW_AXIS, POSTERIOR_AXIS = -2, -1


@dataclass(frozen=True, eq=False)
class BoneTraces:
    """The traces on both sides of all vertebrae. Each array has shape (bodies, sides, lateral steps)."""

    strengths: Array
    """In Hounsfield units. They decrease with each lateral step, and are zero beyond the end of the bone."""
    at_edge: Array
    """True where the trace touches the scan's edge or its seed is outside the scan, so the bone may be truncated."""
    noise_hu: float
    """The contrast that soft tissue reaches through noise alone."""


def trace_lateral_bone(reformat: ParaspinalReformat) -> BoneTraces:
    """Trace outward from every vertebra at once. Where two traces meet, the stronger one continues."""
    contrasts = _compute_contrasts(reformat.values_hu)
    wavefront = _build_seeds(reformat)
    wavefronts = np.empty(contrasts.shape, np.int32)
    for step, contrast in enumerate(contrasts):
        ceiling = contrast.astype(np.int32) * MAX_BODY_COUNT
        # Two one-pixel moves allow a 60 degree slope without crossing a gap. Only one of them may be superior.
        for allow_superior in (False, True):
            wavefront = _dilate(_dilate(wavefront, ROW_AXIS, bidirectional=allow_superior), POSTERIOR_AXIS)
            wavefront = np.minimum(wavefront, ceiling + (wavefront & (MAX_BODY_COUNT - 1)))
        wavefronts[step] = wavefront
    return _summarize_traces(wavefronts, reformat)


def _compute_contrasts(values_hu: Array) -> Array:
    """Return each pixel of `values_hu` minus the mean of its brightest neighbor pair."""
    values = values_hu.clip(MUSCLE_HU, MAX_BONE_HU).astype(np.int16)
    border = int(np.abs(NEIGHBOR_PAIR_OFFSETS).max())
    padded = np.pad(values, [(0, 0), (0, 0), (border, border), (border, border)], "edge")
    row_count, column_count = values.shape[-2:]

    def get_shifted(inferior: int, posterior: int) -> Array:
        return padded[
            ...,
            border + inferior : border + inferior + row_count,
            border + posterior : border + posterior + column_count,
        ]

    brightest = np.zeros_like(values)
    for inferior, posterior in NEIGHBOR_PAIR_OFFSETS:
        np.maximum(brightest, get_shifted(inferior, posterior) + get_shifted(-inferior, -posterior), out=brightest)
    return values - brightest // 2


def _build_seeds(reformat: ParaspinalReformat) -> Array:
    """Return (sides, rows, posterior steps) traces, at full strength wherever a rib or process can originate."""
    seeds = np.zeros(reformat.values_hu.shape[1:], np.int32)
    for body_index, (top, bottom) in enumerate(zip(*_compute_seed_rows(reformat), strict=True)):
        seeds[:, top : bottom + 1, SEED_POSTERIOR_RANGE] = MAX_BONE_HU * MAX_BODY_COUNT + body_index
    return seeds


def _compute_seed_rows(reformat: ParaspinalReformat) -> Array:
    """Return the (2, bodies) first and last row of each body's seed region."""
    rows = reformat.body_rows + np.outer([-SEED_SUPERIOR_LEVELS, SEED_INFERIOR_LEVELS], np.gradient(reformat.body_rows))
    return np.rint(rows).astype(int).clip(0)


def _dilate(values: Array, axis: int, bidirectional: bool = True) -> Array:
    """Return the maximum of each value, its predecessor along `axis` and, if `bidirectional`, its successor."""
    dilated = values.copy()
    source, target = values.swapaxes(axis, 0), dilated.swapaxes(axis, 0)
    np.maximum(target[1:], source[:-1], out=target[1:])
    if bidirectional:
        np.maximum(target[:-1], source[1:], out=target[:-1])
    return dilated


def _summarize_traces(wavefronts: Array, reformat: ParaspinalReformat) -> BoneTraces:
    """Reduce `wavefronts`, which has the shape of the reformat, to one value per body, side and lateral step."""
    pixels = np.flatnonzero(wavefronts >= MIN_TRACE_STRENGTH_HU * MAX_BODY_COUNT)
    step, side, _, _ = np.unravel_index(pixels, wavefronts.shape)
    strength, body_index = np.divmod(wavefronts.ravel()[pixels], MAX_BODY_COUNT)
    shape = (len(reformat.body_rows), 2, len(LATERAL_OFFSETS_MM))
    flat_indices = np.ravel_multi_index((body_index, side, step), shape)

    strengths = np.zeros(np.prod(shape), np.int32)
    np.maximum.at(strengths, flat_indices, strength)
    is_core = 2 * strength >= strengths[flat_indices]  # weaker pixels may be noise

    near_edge = ~reformat.in_scan
    for axis in (0, ROW_AXIS, POSTERIOR_AXIS):
        near_edge = _dilate(near_edge, axis)
    near_edge[..., [0, -1]] = True
    at_edge = np.zeros(np.prod(shape), bool)
    at_edge[flat_indices[is_core & near_edge.ravel()[pixels]]] = True
    at_edge = at_edge.reshape(shape) | ~_are_seeds_in_scan(reformat)[..., None]
    return BoneTraces(strengths.reshape(shape), at_edge, _estimate_noise(reformat))


def _are_seeds_in_scan(reformat: ParaspinalReformat) -> Array:
    """Return a (bodies, sides) mask.

    A rib that originates above the scan leaves no trace, or only that of a process.
    """
    first_rows, _ = _compute_seed_rows(reformat)
    return reformat.in_scan[0][:, first_rows, (SEED_POSTERIOR_RANGE.start + SEED_POSTERIOR_RANGE.stop) // 2].T


def _estimate_noise(reformat: ParaspinalReformat) -> float:
    """Return the median difference between soft-tissue pixels that are two apart. Edges are too rare to affect it."""
    planes = reformat.values_hu[::4]
    first, second = planes[..., :-2], planes[..., 2:]
    is_soft_tissue = np.abs((first + second) / 2 - MUSCLE_HU) < 100
    return float(np.median(np.abs(first - second)[is_soft_tissue])) if is_soft_tissue.any() else 0.0

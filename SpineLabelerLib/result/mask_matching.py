"""Find the level of each label of another tool's vertebra mask, by its position.

1. A label belongs to each vertebral body whose interior it covers.
2. C1 has no body, and its point lies on the dens of C2. Its label is the ring around that point.
3. The scan's boundary can leave only a fragment of a vertebra. Such a label must lie where the adjacent vertebra's
   label would, if that were moved by one level.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from SpineLabelerLib.geometry.arrays import Array
from SpineLabelerLib.result.mask_sampling import MAX_EXTRAPOLATED_LEVEL_COUNT, BodySite, MaskSampler


@dataclass(frozen=True)
class MaskMatchingParameters:
    """Coordinates are those of `BodySite.build_grid`."""

    interior_extent: float = 0.7
    """The part of a body that is sampled. The margin allows for differences between segmentations."""
    assumed_interior_height: float = 0.4
    """The same along the spine for a body without a shape, which may be collapsed."""
    interior_width: float = 0.4
    """The lateral sample positions, as a fraction of the half width."""
    min_coverage: float = 0.2
    """The fraction of a body's interior that a label must cover to belong to it."""
    fit_extent: float = 1.4
    """The part of the midsagittal plane in which a label is compared with the body's shape."""
    disc_position: float = 1.2
    """A label at this distance from a body's center, just outside its endplate, is a disc or an endplate."""
    fragment_tolerance: float = 0.3
    """The allowed distance from the moved label, as a fraction of its displacement."""
    min_inlier_fraction: float = 0.7
    """The fraction of a fragment, or of C1, that must lie within the expected region."""
    atlas_radius_mm: float = 48.0
    atlas_half_height_mm: float = 18.0
    """These two bound C1 around its point."""
    min_atlas_depth_mm: float = 25.0
    """The minimum anteroposterior extent of C1, which is more than that of the dens or the spinal canal."""
    max_value_gap: int = 3
    """In a mask with consecutive values, a fragment's value is at most this far outside their range."""


PARAMETERS = MaskMatchingParameters()
INTERIOR_SAMPLE_COUNT, FIT_SAMPLE_COUNT = 9, 56
"""Along each in-plane axis."""


def match_labels_to_levels(sampler: MaskSampler, sites: Sequence[BodySite]) -> dict[int, list[str]]:
    """Return the levels that each label lies on, superior first. A label that lies on none is omitted."""
    levels_by_value = defaultdict(list)
    for site in sites:
        for value in _find_body_labels(sampler, site):
            levels_by_value[value].append(site.level)
    matches = dict(levels_by_value)
    if sites[0].level == "C1" and (atlas_value := _find_atlas_label(sampler, sites[0], matches)):
        matches[atlas_value] = ["C1"]
    # Two levels away, the expected position is too imprecise to tell a fragment from a disc.
    has_discs = any(_find_disc_values(sampler, site) - matches.keys() for site in sites if site.is_segmented)
    for ordered_sites in (sites, sites[::-1]):
        _add_fragment_labels(sampler, ordered_sites, matches, 1 if has_discs else MAX_EXTRAPOLATED_LEVEL_COUNT)
    return matches


def compute_fit(sampler: MaskSampler, site: BodySite) -> float | None:
    """Return the midsagittal Dice coefficient of a body and its label, or None if no label enters its interior."""
    coverage = sampler.compute_coverage(site, _build_interior_points(site))
    if not coverage:
        return None
    coordinates = np.linspace(-PARAMETERS.fit_extent, PARAMETERS.fit_extent, FIT_SAMPLE_COUNT)
    labels = sampler.sample_labels(site, site.build_grid(coordinates, coordinates))
    is_body = np.outer(abs(coordinates) < 1, abs(coordinates) < 1) & (labels >= 0)
    is_label = labels == next(iter(coverage))
    return float(2 * np.sum(is_body & is_label) / max(1, is_body.sum() + is_label.sum()))


def _build_interior_points(site: BodySite) -> Array:
    coordinates = np.linspace(-1, 1, INTERIOR_SAMPLE_COUNT)
    height = PARAMETERS.interior_extent if site.is_segmented else PARAMETERS.assumed_interior_height
    plane = site.build_grid(PARAMETERS.interior_extent * coordinates, height * coordinates)
    return np.array([plane + side * PARAMETERS.interior_width * site.half_width_vector for side in (-1, 0, 1)])


def _find_body_labels(sampler: MaskSampler, site: BodySite) -> list[int]:
    """Return the labels in the body at `site`. An assumed box may include discs, so it gets only its largest label."""
    if site.level == "C1":
        return []
    coverage = sampler.compute_coverage(site, _build_interior_points(site))
    values = [value for value, fraction in coverage.items() if fraction >= PARAMETERS.min_coverage]
    return values if site.is_segmented else values[:1]


def _find_disc_values(sampler: MaskSampler, site: BodySite) -> set[int]:
    """Return the labels just outside the endplates of the body at `site`."""
    coordinates = np.linspace(-PARAMETERS.interior_extent, PARAMETERS.interior_extent, INTERIOR_SAMPLE_COUNT)
    points = site.build_grid(coordinates, np.array([-1, 1]) * PARAMETERS.disc_position)
    return {
        value
        for value, fraction in sampler.compute_coverage(site, points).items()
        if fraction >= PARAMETERS.min_coverage
    }


def _find_atlas_label(sampler: MaskSampler, site: BodySite, matches: Mapping[int, list[str]]) -> int | None:
    """Return the largest unmatched label that forms a flat ring around `site`."""
    _, anterior, superior = np.array(site.shape.axes)
    point_counts = {}
    for value in _list_candidate_values(sampler, matches):
        offsets = sampler.get_points(value) - site.center
        is_inlier = (np.linalg.norm(offsets, axis=1) < PARAMETERS.atlas_radius_mm) & (
            abs(offsets @ superior) < PARAMETERS.atlas_half_height_mm
        )
        if (
            is_inlier.mean() >= PARAMETERS.min_inlier_fraction
            and np.ptp(offsets[is_inlier] @ anterior) >= PARAMETERS.min_atlas_depth_mm
        ):
            point_counts[value] = is_inlier.sum()
    return max(point_counts, key=point_counts.__getitem__, default=None)


def _add_fragment_labels(
    sampler: MaskSampler, sites: Sequence[BodySite], matches: dict[int, list[str]], max_level_distance: int
) -> None:
    """Add to `matches` the fragments that follow a matched vertebra in the order of `sites`."""
    template_index, template_value = 0, None
    for index, site in enumerate(sites):
        values = [value for value, levels in matches.items() if site.level in levels]
        if values:
            if site.is_reported:
                is_template = len(matches[values[0]]) == 1 and (site.is_segmented or _is_at_end(sites, index))
                template_index, template_value = index, values[0] if is_template else None
        elif template_value and index - template_index <= max_level_distance and site.level != "C1":
            candidates = _list_candidate_values(sampler, matches)
            if value := _find_fragment_label(sampler, sites[template_index : index + 1], template_value, candidates):
                matches[value] = [site.level]
            else:
                template_value = None


def _is_at_end(sites: Sequence[BodySite], index: int) -> bool:
    return not any(site.is_reported for site in sites[index + 1 :])


def _find_fragment_label(
    sampler: MaskSampler, sites: Sequence[BodySite], template_value: int, candidates: Sequence[int]
) -> int | None:
    """Return the largest of `candidates` on the label `template_value`, moved from `sites[0]` to `sites[-1]`."""
    if not candidates:
        return None
    template_site, previous_site, site = sites[0], sites[-2], sites[-1]
    disc_values = _find_disc_values(sampler, previous_site)
    template = KDTree(sampler.get_points(template_value))
    tolerance_mm = PARAMETERS.fragment_tolerance * np.linalg.norm(site.center - template_site.center)
    point_counts = {}
    for value in candidates:
        if value in disc_values:
            continue
        points = sampler.get_points(value) + template_site.center - site.center
        is_inlier = np.isfinite(template.query(points, distance_upper_bound=tolerance_mm)[0])
        # The template may be truncated too, so a point beyond the grid is no evidence either way.
        comparable_count = np.count_nonzero(is_inlier | sampler.contains_points(template_site, points))
        if is_inlier.any() and is_inlier.sum() >= PARAMETERS.min_inlier_fraction * comparable_count:
            point_counts[value] = is_inlier.sum()
    return max(point_counts, key=point_counts.__getitem__, default=None)


def _list_candidate_values(sampler: MaskSampler, matches: Mapping[int, list[str]]) -> list[int]:
    """Return the unmatched values. If the vertebrae form one block of values, omit those far from it, such as ribs."""
    values = [value for value in sampler.values if value not in matches]
    gap = PARAMETERS.max_value_gap
    if len(matches) > 1 and max(matches) - min(matches) < len(matches) + gap:
        return [value for value in values if min(matches) - gap <= value <= max(matches) + gap]
    return values

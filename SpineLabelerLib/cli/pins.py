"""Resolve the `--pin` options of `label` and `correct`."""

from collections.abc import Callable, Sequence
from functools import cache

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import parse_level
from SpineLabelerLib.system.errors import PinError

PinOptions = Sequence[tuple[str, str | Point]]
"""Pairs of a level and its target, which is a RAS point or a vertebra's current level."""


def resolve_pins(pin_options: PinOptions, get_current_spine: Callable[[], Spine]) -> dict[str, Point]:
    """Return the RAS point of each pinned level. `get_current_spine` is called only if a target is a level.

    Raises:
        InputError: If a level is invalid or pinned twice, or no vertebra has a target's level.
    """
    get_cached_spine = cache(get_current_spine)
    pins = {}
    for level_text, target in pin_options:
        level = parse_level(level_text)
        if level in pins:
            raise PinError(f"--pin: {level} is pinned twice.")
        pins[level] = _get_center(get_cached_spine(), target) if isinstance(target, str) else target
    return pins


def _get_center(spine: Spine, label: str) -> Point:
    level = parse_level(label.rstrip("?"))
    for vertebra in spine.vertebrae:
        if vertebra.name == level:
            return vertebra.ras
    labels = [spine.label(vertebra) for vertebra in spine.vertebrae]
    level_range = f"{labels[0]} to {labels[-1]}" if labels else "no vertebrae"
    raise PinError(f"--pin: no vertebra is currently labeled {label}. The result has {level_range}.")

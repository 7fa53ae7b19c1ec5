"""Vertebral levels and the anatomical variants that determine their numbering."""

from dataclasses import dataclass
from functools import cached_property

from SpineLabelerLib.system.errors import InputError

REGIONS = {"C": "cervical", "T": "thoracic", "L": "lumbar", "S": "sacral"}


@dataclass(frozen=True)
class Variant:
    """The number of thoracic and lumbar vertebrae in a spine.

    >>> Variant(lumbar=6).levels[-3:]
    ('L6', 'S1', 'S2')
    """

    thoracic: int = 12
    lumbar: int = 5

    def __post_init__(self) -> None:
        if self.thoracic not in (11, 12, 13) or self.lumbar not in (4, 5, 6):
            raise InputError(
                f"A spine has 11 to 13 thoracic and 4 to 6 lumbar vertebrae, not {self.thoracic} and {self.lumbar}."
            )
        object.__setattr__(self, "thoracic", int(self.thoracic))
        object.__setattr__(self, "lumbar", int(self.lumbar))

    @cached_property
    def levels(self) -> tuple[str, ...]:
        """The levels from C1 to S2. S2 is included to distinguish it from S1, and is never reported."""
        region_sizes = {"C": 7, "T": self.thoracic, "L": self.lumbar, "S": 2}
        return tuple(f"{letter}{index + 1}" for letter, size in region_sizes.items() for index in range(size))

    @property
    def last_thoracic(self) -> str:
        return f"T{self.thoracic}"

    def __str__(self) -> str:
        return f"{self.thoracic} thoracic and {self.lumbar} lumbar vertebrae"


TYPICAL_VARIANT = Variant()
VARIANTS = tuple(Variant(thoracic, lumbar) for thoracic in (12, 13, 11) for lumbar in (5, 6, 4))
LEVELS = TYPICAL_VARIANT.levels
"""The levels for which detectors predict probabilities."""
LEVEL_INDEX = {level: index for index, level in enumerate(LEVELS)}
C1, C2, T1, L1, L5, S1, S2 = (LEVEL_INDEX[level] for level in ("C1", "C2", "T1", "L1", "L5", "S1", "S2"))
REPORTABLE_LEVELS = Variant(13, 6).levels[:-1]
"""Every level that can be reported or pinned."""

LANDMARK_LEVELS = ("C2", "T1", "S1")
"""Levels that are identifiable by appearance alone: by the dens, the first rib on CT, and the top of the sacrum."""

VERSE_CODES = {level: index + 1 for index, level in enumerate(Variant(12, 6).levels[:-1])} | {"T13": 28}
"""The label value of each level in the VerSe dataset."""


def parse_level(text: str) -> str:
    """Return the canonical form of a level that a user typed.

    >>> parse_level(" l4 ")
    'L4'

    Raises:
        InputError: If `text` is not a reportable level.
    """
    level = str(text).strip().upper()
    if level not in REPORTABLE_LEVELS:
        raise InputError(f"{text!r} is not a vertebra. Use C1 to C7, T1 to T13, L1 to L6 or S1.")
    return level


def get_region(level: str) -> str:
    """Return the spinal region of `level`, such as "lumbar" for "L4"."""
    return REGIONS[level[0]]

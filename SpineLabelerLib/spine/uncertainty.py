"""The reasons for which a numbering can be uncertain."""

from enum import StrEnum, auto
from typing import NamedTuple


class ReasonCode(StrEnum):
    ACQUISITION_WARNING = auto()
    """The acquisition has a fault that could shift the levels, such as misregistered stations."""
    ANATOMICAL_VARIANT = auto()
    """The spine does not have 7 cervical, 12 thoracic and 5 lumbar vertebrae between its landmarks."""
    LAST_RIB_MISMATCH = auto()
    """The last full rib is not on the last thoracic vertebra."""
    NO_LANDMARK = auto()
    """No landmark is in view."""
    UNKNOWN_DIRECTION = auto()
    """There is one pin, and the scan does not show which end of the spine is superior."""
    AMBIGUOUS_LAST_RIB = auto()
    """The last rib is the only landmark, and could belong to either of two levels."""
    LANDMARK_MISMATCH = auto()
    """A body resembles a landmark, but is assigned another level."""
    FIRST_RIB_MISMATCH = auto()
    """The ribs do not start at the body that resembles T1."""
    AMBIGUOUS_VERTEBRA_COUNT = auto()
    """The runner-up numbering has the same landmark, but another number of vertebrae in a region."""
    AMBIGUOUS_SACRUM = auto()
    """The runner-up numbering starts the sacrum at another body, as with a transitional vertebra."""
    WEAK_UPPER_LANDMARK = auto()
    """The runner-up numbering assigns C2 or T1 to another body."""
    SERIES_DISAGREEMENT = auto()
    """Another series of the exam gives a different numbering."""
    IMAGE_QUALITY = auto()
    """The image quality is insufficient, or the scan exceeds a limit of the detector."""
    VERTEBRAL_ANOMALY = auto()
    """A block vertebra is counted as two levels, or a vertebra plana as one."""
    POSSIBLE_UNDETECTED_VERTEBRA = auto()
    """A body or disc may contain a vertebra that is not counted."""
    UNEXPLAINED_SPACING = auto()
    """The body spacing suggests that a vertebra was missed or counted twice."""


class UncertaintyReason(NamedTuple):
    code: ReasonCode
    message: str
    """The finding in the first sentence, followed by what the user should do about it."""
    affected_indices: tuple[int, ...]
    """The column indices of the bodies that the finding involves: all of them if it concerns the entire numbering."""

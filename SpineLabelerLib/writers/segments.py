"""The name, color and standard code of a level's segment, in a file or in Slicer."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from SpineLabelerLib.geometry.arrays import Point
from SpineLabelerLib.result.spine import Spine
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS, VERSE_CODES
from SpineLabelerLib.writers.palette import CANAL_COLOR, UNNAMED_COLOR, Color, get_label_color
from SpineLabelerLib.writers.structures import CANAL_NAME, CANAL_VALUE, LabelScheme

if TYPE_CHECKING:
    from SpineLabelerLib.result.mask_renumbering import MaskMatch

CATEGORY_CODE = Code("123037004", "SCT", "Anatomical Structure")
"""Spelled as in Slicer's terminology files."""
S1_CODE = Code("65985001", "SCT", "S1 vertebra")
"""Defined in SNOMED CT, although DICOM's context group ends at L5."""
TERMINOLOGY_CONTEXT = "Segmentation category and type - DICOM master list"
ANATOMIC_CONTEXT = "Anatomic codes - DICOM master list"
ALTERNATE_BRIGHTNESS = 0.7
"""The relative brightness of every second level, which distinguishes adjacent segments."""
UNCERTAIN_JUNCTION_BRIGHTNESS = 0.45
"""For "L1?" and "S1?". Uncertain levels have one hue, and the level above these two can have either brightness."""


class SegmentProperties(NamedTuple):
    name: str
    """The display label: "L4", "L4?" or "L4-L5"."""
    value: int
    """The label value in the masks of `segment_bodies` or, for a disc, of `segment_discs`."""
    color: Color
    code: Code

    @property
    def terminology(self) -> str:
        """The entry for `vtkSegment.SetTerminology`: a category and a type, without modifier or anatomic region."""
        category, segment_type = (
            f"{code.scheme_designator}^{code.value}^{code.meaning}" for code in (CATEGORY_CODE, self.code)
        )
        return "~".join([TERMINOLOGY_CONTEXT, category, segment_type, "^^", ANATOMIC_CONTEXT, "^^", "^^"])


CANAL_SEGMENT = SegmentProperties(CANAL_NAME, CANAL_VALUE, CANAL_COLOR, Code("61853006", "SCT", "Spinal canal"))


def get_segment_properties(label: str) -> SegmentProperties:
    """Return the segment properties for a `label` from `Spine.label`.

    >>> get_segment_properties("L4").value, get_segment_properties("L4").code.meaning
    (23, 'L4 vertebra')
    """
    superior_level = label.removesuffix("?").partition("-")[0]
    brightness = ALTERNATE_BRIGHTNESS if REPORTABLE_LEVELS.index(superior_level) % 2 else 1.0
    if label in ("L1?", "S1?"):
        brightness = UNCERTAIN_JUNCTION_BRIGHTNESS
    red, green, blue = (round(brightness * channel) for channel in get_label_color(label))
    return SegmentProperties(label, VERSE_CODES[superior_level], (red, green, blue), get_level_code(label))


def list_expected_segments(spine: Spine, label_scheme: LabelScheme) -> list[tuple[SegmentProperties, Point | None]]:
    """Return each segment that `spine` can have, superior first, with its RAS center if it belongs to one level."""
    if label_scheme is LabelScheme.CANAL:
        return [(CANAL_SEGMENT, None)]
    levels = spine.discs if label_scheme is LabelScheme.DISCS else spine.vertebrae
    return [(get_segment_properties(spine.label(level)), level.ras) for level in levels]


def list_mask_segments(match: MaskMatch) -> list[SegmentProperties]:
    """Return one segment for each value of the renumbered mask, including those with no level."""
    segments = (
        get_segment_properties(match.get_display_label(label))
        if label.level
        else SegmentProperties(match.get_display_label(label), label.new_value, UNNAMED_COLOR, codes.SCT.Tissue)
        for label in match.labels
    )
    return list(dict.fromkeys(segments))


def get_level_code(label: str) -> Code:
    """Return the SNOMED CT code from DICOM's context groups of vertebrae and discs (CID 7603 and 7604).

    A level that they lack, such as L6, gets a generic code. So does an uncertain label, because a code has no "?".
    """
    if label == "S1":
        return S1_CODE
    is_disc = "-" in label
    keyword = label.replace("-", "") + ("Disc" if is_disc else "Vertebra")
    concepts = (codes.cid7604 if is_disc else codes.cid7603).concepts
    return concepts.get(keyword, codes.SCT.Spine if is_disc else codes.SCT.Vertebra)

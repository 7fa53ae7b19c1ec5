"""Classify a frame's image type and MR weighting from its attributes and the vendors' naming conventions."""

import re
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

from SpineLabelerLib.geometry.source import ImageKind
from SpineLabelerLib.readers.dicom.attributes import FrameAttributes

MIN_T2_ECHO_MS = 60.0
"""From this echo time a spin echo is T2-weighted, regardless of its description."""
MIN_NAMED_T2_ECHO_MS = 40.0
"""A series that is called T2 but has a shorter echo than this is a gradient echo or a proton-density image."""
MIN_MYELOGRAM_ECHO_MS = 350.0
"""From this echo time only fluid has signal, and the vertebrae are black."""
MAX_T1_ECHO_MS, MAX_T1_REPETITION_MS = 30.0, 1200.0
"""A T1-weighted image with an inversion pulse exceeds these, and is recognized by its description."""
STIR_INVERSION_MS = (80.0, 260.0)
"""The inversion times that null fat, from 0.2 to 3 tesla."""


class ImageType(StrEnum):
    """Ordered from most to least suitable for detecting vertebrae. The value is the wording in notes."""

    CONVENTIONAL = ""
    IN_PHASE = "in-phase"
    FAT_SUPPRESSED = "fat-suppressed"
    WATER = "water-only"
    OPPOSED_PHASE = "opposed-phase"
    SPECTRAL = "spectral"
    """Computed from multi-energy CT: virtual non-contrast, monoenergetic or a material map."""
    LOCALIZER = "localizer"
    FAT = "fat-only"
    MYELOGRAM = "myelogram"
    DIFFUSION = "diffusion"
    NOT_MAGNITUDE = "phase, real or imaginary"
    PROCESSED = "projection or map"


APPEARANCES = {
    ImageType.CONVENTIONAL: "bright fat",
    ImageType.IN_PHASE: "bright fat",
    ImageType.FAT_SUPPRESSED: "dark fat",
    ImageType.WATER: "dark fat",
    ImageType.OPPOSED_PHASE: "dark outlines",
    ImageType.SPECTRAL: "spectral",
}
"""The image types that show anatomy well. Series of equal appearance can be stations of one scan."""

IMAGE_TYPE_CODES = {
    ImageType.LOCALIZER: "LOCALIZER, SCOUT",
    ImageType.DIFFUSION: "DIFFUSION, ADC, EADC, TRACEW, FA",
    ImageType.PROCESSED: "MIP, MIP_SAG, MIP_COR, MIP_TRA, MAXIMUM, MINIP, PROJECTION IMAGE, PJN, VRT, CPR, "
    "SCREEN SAVE, CSA MIP, CT_SOM5 MIP, POSDISP, "
    "MOSAIC, SUB, SUBTRACTION, T1 MAP, T1_MAP, T2 MAP, T2_MAP, T2_STAR_MAP, FF, FAT_FRAC, FAT_FRACTION, B0",
    ImageType.NOT_MAGNITUDE: "P, R, I, PHASE, REAL, IMAGINARY, PHASE MAP",
    ImageType.FAT: "F, FAT, DIXF",
    ImageType.WATER: "W, WATER, DIXW",
    ImageType.OPPOSED_PHASE: "OP, OPP_PHASE, OUT_PHASE, OUT_OF_PHASE",
    ImageType.IN_PHASE: "IP, IN_PHASE",
}
"""Values of Image Type and related attributes. Philips writes the single letters; Siemens, GE and DICOM, the words."""

SUPPRESSION_PATTERN = r"(stir|tirm|spair|spir|chess|fs|fat ?(sat|sup)[a-z]*)\b"
DIXON_PATTERN = r"(dixon|dix|flex|ideal|wfs|wfi|fatsep)"
DESCRIPTION_PATTERNS = {
    ImageType.LOCALIZER: r"locali[sz]|scout|survey|topogram|scanogram|surview|loc\b|\b(locator|cal|calibration)\b",
    ImageType.DIFFUSION: r"\b(dwi|dwibs|dti|diff|diffusion|resolve|e?adc|tracew?)\b",
    ImageType.PROCESSED: r"\b(mip|minip|vrt|cpr|curved|subtraction|map|ff|fat ?frac[a-z]*)\b",
    ImageType.NOT_MAGNITUDE: r"\b(pha|real|imag|imaginary)$",
    ImageType.FAT: rf"\bfat\b(?! ?(sat|sup|sep))|{DIXON_PATTERN}.* f\b|^f .*{DIXON_PATTERN}",
    ImageType.WATER: rf"\bwater\b|{DIXON_PATTERN}.* (?<!t[12] )w\b(?! w?o\b)|^w .*{DIXON_PATTERN}",
    ImageType.OPPOSED_PHASE: rf"\b(out|opp|opposed) ?(of )?phase|\bopp\b|{DIXON_PATTERN}.* (op|out)\b",
    ImageType.IN_PHASE: rf"\bin ?phase|{DIXON_PATTERN}.* (in|ip)\b",
    ImageType.FAT_SUPPRESSED: SUPPRESSION_PATTERN,
}
"""Matched against the description in lower case with single spaces. The first match applies."""
NO_SUPPRESSION_PATTERN = rf"\b(no|non|wo|w o|without) ?{SUPPRESSION_PATTERN}"
MYELOGRAM_PATTERN = r"myelo(?!m|p)"
"""Not myeloma or myelopathy, after which protocols are named too. A CT myelogram is an ordinary CT."""
SPECTRAL_PATTERN = (
    r"\b(vnc|vnca|vue|vui|vmi|virtual (non|un|mono)[a-z]*|mono ?e[a-z]*|monochrom[a-z]*|\d* ?kev|iodine|z ?eff[a-z]*"
    r"|mat (removed|specific|fractional|modified)|eff atomic num|electron density|calcium supp[a-z]*)\b"
)
"""Matched against the Image Type and the description of a CT."""
NOT_T1_PATTERN = r"t2|\b(pd|pdw|merge|medic|mffe|me2d|ciss|fiesta|trufi|bffe)"


@dataclass(frozen=True)
class Contrast:
    image_type: ImageType = ImageType.CONVENTIONAL
    weighting: str = ""
    """Either "T1" or "T2"; empty for CT and for any other MR."""

    @property
    def shows_anatomy(self) -> bool:
        return self.image_type in APPEARANCES

    @property
    def image_kind(self) -> ImageKind:
        if self.image_type in (ImageType.LOCALIZER, ImageType.PROCESSED):
            return ImageKind.PROJECTION
        return ImageKind.DERIVED if self.image_type == ImageType.SPECTRAL else ImageKind.CONVENTIONAL

    @property
    def has_bright_fat(self) -> bool:
        return self.image_type in (ImageType.CONVENTIONAL, ImageType.IN_PHASE)

    @property
    def rank(self) -> tuple[int, ...]:
        """A sort key; larger is better. The detector was trained on T2 and T1 with bright fat, so those rank first."""
        weighting = ["", "T1", "T2"].index(self.weighting)
        return self.has_bright_fat and bool(self.weighting), weighting, -list(ImageType).index(self.image_type)

    def has_same_appearance(self, other: "Contrast") -> bool:
        is_same_appearance = APPEARANCES.get(self.image_type, self.image_type) == APPEARANCES.get(
            other.image_type, other.image_type
        )
        return is_same_appearance and self.weighting == other.weighting


def classify_contrast(attributes: FrameAttributes, echo_time: float) -> Contrast:
    """Classify a frame with `echo_time` in milliseconds. Codes take precedence over the user-editable description."""
    type_codes = attributes.get_texts("FrameType") or attributes.get_texts("ImageType")
    codes = {*type_codes, *attributes.get_texts("ComplexImageComponent"), *attributes.get_texts("AcquisitionContrast")}
    description = attributes.get_text("SeriesDescription") or attributes.get_text("ProtocolName")
    normalized_description = " ".join(re.findall("[a-z0-9]+", description.lower()))
    if attributes.get_text("Modality") != "MR":
        return Contrast(_classify_ct_image_type(frozenset(codes), normalized_description))
    options = set(attributes.get_texts("ScanOptions"))
    image_type = _classify_image_type(frozenset(codes | options & {"DIXF", "DIXW"}), normalized_description)
    if image_type in APPEARANCES and (
        echo_time >= MIN_MYELOGRAM_ECHO_MS or re.search(MYELOGRAM_PATTERN, normalized_description)
    ):
        image_type = ImageType.MYELOGRAM
    if image_type == ImageType.CONVENTIONAL and _has_fat_suppression(attributes, options):
        image_type = ImageType.FAT_SUPPRESSED
    return Contrast(
        image_type, _classify_weighting(normalized_description, echo_time, attributes.get_number("RepetitionTime"))
    )


@lru_cache(maxsize=256)
def _classify_ct_image_type(codes: frozenset[str], normalized_description: str) -> ImageType:
    image_type = _classify_image_type(codes, normalized_description)
    if image_type in (ImageType.LOCALIZER, ImageType.PROCESSED):
        return image_type
    texts = [normalized_description, *(code.lower().replace("_", " ") for code in codes)]
    return ImageType.SPECTRAL if any(re.search(SPECTRAL_PATTERN, text) for text in texts) else ImageType.CONVENTIONAL


@lru_cache(maxsize=256)
def _classify_image_type(codes: frozenset[str], normalized_description: str) -> ImageType:
    for image_type, type_codes in IMAGE_TYPE_CODES.items():
        if codes.intersection(type_codes.split(", ")):
            # A survey that is a Dixon scan has the Dixon codes, and only its name says what it is for.
            return (
                ImageType.LOCALIZER
                if re.search(DESCRIPTION_PATTERNS[ImageType.LOCALIZER], normalized_description)
                else image_type
            )
    normalized_description = re.sub(NO_SUPPRESSION_PATTERN, "", normalized_description)
    return next(
        (
            image_type
            for image_type, pattern in DESCRIPTION_PATTERNS.items()
            if re.search(pattern, normalized_description)
        ),
        ImageType.CONVENTIONAL,
    )


def _has_fat_suppression(attributes: FrameAttributes, scan_options: set[str]) -> bool:
    inversion_time = attributes.get_number("InversionTime") or attributes.get_number("InversionTimes")
    shortest, longest = STIR_INVERSION_MS
    is_saturated = bool(scan_options & {"FS", "SFS"}) or attributes.get_text("SpectrallySelectedSuppression") == "FAT"
    return is_saturated or shortest <= inversion_time <= longest


def _classify_weighting(normalized_description: str, echo_time: float, repetition_time: float) -> str:
    """Return "T1", "T2" or "". Times are in milliseconds, and 0 if the header has none."""
    if echo_time >= MIN_T2_ECHO_MS:
        return "" if re.search("flair|dark fluid", normalized_description) else "T2"
    if "t2" in normalized_description and (echo_time == 0 or echo_time >= MIN_NAMED_T2_ECHO_MS):
        return "T2"
    if "t1" in normalized_description:
        return "T1"
    has_short_times = 0 < echo_time <= MAX_T1_ECHO_MS and repetition_time <= MAX_T1_REPETITION_MS
    return "T1" if has_short_times and not re.search(NOT_T1_PATTERN, normalized_description) else ""

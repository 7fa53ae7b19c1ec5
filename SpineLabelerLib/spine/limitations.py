"""The reasons for which a scan cannot support a measurement of a vertebral body."""

from enum import StrEnum


class Limitation(StrEnum):
    """Why a value is withheld. The values are stored in the result JSON."""

    UNSUITABLE_IMAGE = "unsuitable_image"
    """A localizer or a projection, in which a body's outline is not that of its midsagittal section."""
    MISSING_VOXELS = "missing_voxels"
    """Padding, a border, interpolated slices or a seam lies within or next to the body."""
    TRUNCATED = "truncated"
    OFF_MIDLINE = "off_midline"
    IMPLAUSIBLE_SCALE = "implausible_scale"
    """A small child, or a wrong voxel size. Angles and attenuation do not depend on the scale."""
    DISTORTED = "distorted"
    LOW_RESOLUTION = "low_resolution"
    UNCERTAIN_POINTS = "uncertain_points"
    NOT_OUTLINED = "not_outlined"
    COLLAPSED = "collapsed"
    """The body has no shape because too little of its height remains. This is a finding."""
    UNCALIBRATED = "uncalibrated"
    DERIVED_VALUES = "derived_values"
    """The voxel values were computed from the conventional image, as in a virtual non-contrast series."""
    MIXED_ACQUISITIONS = "mixed_acquisitions"
    METAL = "metal"
    FOCAL_LESION = "focal_lesion"
    NOT_T2 = "not_t2"
    SAC_NOT_IN_SLICE = "sac_not_in_slice"

    @property
    def reason(self) -> str:
        """A clause that completes "... was not measured:"."""
        return _REASONS[self]


_REASONS = {
    Limitation.UNSUITABLE_IMAGE: "the image is a localizer or a projection",
    Limitation.MISSING_VOXELS: "image data is missing or interpolated there",
    Limitation.TRUNCATED: "the body is at the edge of the scan",
    Limitation.OFF_MIDLINE: "the slices miss the midline",
    Limitation.IMPLAUSIBLE_SCALE: "the size is not that of an adult spine, so the voxel size may be wrong",
    Limitation.DISTORTED: "the proportions are implausible, so the slice spacing may be wrong",
    Limitation.LOW_RESOLUTION: "the slices are too thick",
    Limitation.UNCERTAIN_POINTS: "the outline is indistinct",
    Limitation.NOT_OUTLINED: "no reliable outline was found",
    Limitation.COLLAPSED: "a body is too flat to outline",
    Limitation.UNCALIBRATED: "the values could not be verified as Hounsfield units",
    Limitation.DERIVED_VALUES: "the series is not a conventional CT image",
    Limitation.MIXED_ACQUISITIONS: "two acquisitions are blended there",
    Limitation.METAL: "there is metal or cement in or near the body",
    Limitation.FOCAL_LESION: "a focal lesion or gas fills much of the body",
    Limitation.NOT_T2: "the image is not T2-weighted, or is fat-suppressed",
    Limitation.SAC_NOT_IN_SLICE: "the thecal sac ends or leaves the slice there",
}

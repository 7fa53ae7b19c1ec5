"""The table of output formats, and the functions that save a result in them.

To add a format, add its entry here and its row in docs/formats.md. The command's help reads the table, so this module
defers heavy imports until a file is saved.
"""

from __future__ import annotations

import os
import pkgutil
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from SpineLabelerLib.system.errors import ExistingFileError, MissingScanError, OutputError, UnconfirmedError
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE, LabelScheme, Structure, get_structure

if TYPE_CHECKING:
    from SpineLabelerLib.readers.scans import Scan
    from SpineLabelerLib.result.spine import Spine
    from SpineLabelerLib.writers.export_context import ExportContext

AnyPath = str | os.PathLike[str]


class RequiredInput(Enum):
    """The input that a format requires besides the result. Its writer gets that input from the `ExportContext`."""

    NOTHING = auto()
    SCAN = auto()
    """The labeled `Volume`."""
    DICOM = auto()
    """The frames of the source images, and therefore the path of a DICOM scan."""
    SLICES = auto()
    """The `SliceLevel` rows of an axial series: by default, those of the scan itself."""


class OutputFormat(NamedTuple):
    """One output file format."""

    suffix: str
    title: str
    """The name shown in file dialogs."""
    required_input: RequiredInput
    shows_uncertainty: bool
    """Whether the format can mark uncertain levels. If not, it is refused for an uncertain result."""
    writer_name: str
    """The writer function, as "module:function" within this package."""
    holds_masks: bool = False
    """Whether the format holds the masks of a `Structure`."""

    def requires_confirmation(self, structure: Structure) -> bool:
        """Return whether a file of `structure` in this format would hide the uncertainty of the levels."""
        return not self.shows_uncertainty and not (self.holds_masks and structure.label_scheme is LabelScheme.CANAL)

    def load_writer(self) -> Callable[[ExportContext, Path], None]:
        """Import and return the function that writes this format."""
        return pkgutil.resolve_name(f"{__package__}.{self.writer_name}")

    def matches_file_name(self, file_name: str) -> bool:
        """Return whether `file_name` has this suffix. "_ctd.json" also matches "a-ctd.json" and "ctd.json"."""
        pattern = re.escape(self.suffix).replace("_", "(?:^|[._-])")
        return re.search(pattern + "$", file_name.lower()) is not None


FORMATS = (
    OutputFormat(".mrk.json", "Slicer markups", RequiredInput.NOTHING, True, "markups:write_markups"),
    OutputFormat(".json", "SpineLabeler result", RequiredInput.NOTHING, True, "tables:write_result"),
    OutputFormat(".csv", "Table of vertebrae", RequiredInput.NOTHING, True, "tables:write_vertebra_table"),
    OutputFormat(".slices.csv", "Table of slices", RequiredInput.SLICES, True, "tables:write_slice_table"),
    OutputFormat(
        ".measurements.csv", "Table of measurements", RequiredInput.NOTHING, True, "tables:write_measurement_table"
    ),
    OutputFormat(".txt", "Report", RequiredInput.NOTHING, True, "tables:write_report"),
    OutputFormat(".png", "Overview image", RequiredInput.SCAN, True, "overview_image:write_overview_image"),
    OutputFormat(
        ".measurements.png",
        "Measurement image",
        RequiredInput.SCAN,
        True,
        "measurement_image:write_measurement_image",
    ),
    OutputFormat(
        ".dcm", "DICOM presentation state", RequiredInput.DICOM, True, "presentation_state:write_presentation_state"
    ),
    OutputFormat(
        ".seg.dcm",
        "DICOM segmentation",
        RequiredInput.DICOM,
        True,
        "dicom_segmentation:write_dicom_segmentation",
        holds_masks=True,
    ),
    OutputFormat(
        ".sr.dcm", "DICOM structured report", RequiredInput.DICOM, True, "structured_report:write_structured_report"
    ),
    OutputFormat(
        ".seg.nrrd",
        "Slicer segmentation",
        RequiredInput.SCAN,
        True,
        "masks:write_slicer_segmentation",
        holds_masks=True,
    ),
    OutputFormat(
        "_seg.nii.gz", "Masks, compressed NIfTI", RequiredInput.SCAN, False, "masks:write_masks", holds_masks=True
    ),
    OutputFormat(".stl", "Mesh, STL", RequiredInput.SCAN, False, "meshes:write_stl", holds_masks=True),
    OutputFormat(".glb", "Named meshes, glTF", RequiredInput.SCAN, True, "meshes:write_glb", holds_masks=True),
    OutputFormat(
        "_discs.nii.gz", "Spinal Cord Toolbox disc labels", RequiredInput.SCAN, False, "cord_toolbox:write_disc_labels"
    ),
    OutputFormat("_ctd.json", "VerSe centroids", RequiredInput.SCAN, False, "verse:write_centroids"),
    OutputFormat(
        ".nii.gz", "One voxel a vertebra, compressed NIfTI", RequiredInput.SCAN, False, "verse:write_label_volume"
    ),
    OutputFormat(".nii", "One voxel a vertebra, NIfTI", RequiredInput.SCAN, False, "verse:write_label_volume"),
    OutputFormat(".nrrd", "One voxel a vertebra, NRRD", RequiredInput.SCAN, False, "verse:write_label_volume"),
    OutputFormat(".mha", "One voxel a vertebra, MetaImage", RequiredInput.SCAN, False, "verse:write_label_volume"),
)
OUTPUT_SUFFIXES_TEXT = ", ".join(output_format.suffix for output_format in FORMATS)
"""The list of suffixes, for messages and help."""
MASK_SUFFIXES_TEXT = ", ".join(output_format.suffix for output_format in FORMATS if output_format.holds_masks)
PYTHON_HINTS: dict[type[Exception], str] = {
    ExistingFileError: "To replace it, pass overwrite=True.",
    UnconfirmedError: "Save spine.with_pins(...) or spine.confirm().",
    MissingScanError: "Pass it as scan=.",
}
"""Attached as exception notes, so that a traceback shows them and the message remains suitable for any interface."""


def get_output_format(path: AnyPath) -> OutputFormat:
    """Return the format with the longest suffix that matches `path`, or raise `OutputError`.

    >>> get_output_format("study/Spine.MRK.json").title
    'Slicer markups'
    """
    matches = [output_format for output_format in FORMATS if output_format.matches_file_name(Path(path).name)]
    if not matches:
        raise OutputError(f"{path}: unknown suffix. Use one of {OUTPUT_SUFFIXES_TEXT}.")
    return max(matches, key=lambda output_format: len(output_format.suffix))


def check_structure_is_written(structure: Structure, paths: Iterable[AnyPath]) -> None:
    """Raise `OutputError` if `structure` is not the default, and no format among `paths` holds masks."""
    if structure != DEFAULT_STRUCTURE and not any(get_output_format(path).holds_masks for path in paths):
        raise OutputError(f"No output can hold the {structure.title.lower()}. Use one of {MASK_SUFFIXES_TEXT}.")


def save_spine(
    spine: Spine,
    path: AnyPath,
    scan: Scan | None = None,
    overwrite: bool = False,
    *,
    structure: str = DEFAULT_STRUCTURE.name,
    protected_paths: Iterable[AnyPath] = (),
) -> None:
    """Write `spine` in the format that the suffix of `path` selects.

    Args:
        spine: The result.
        path: The output file.
        scan: The labeled scan, for formats that require it. Defaults to the path that `spine` was labeled from.
        overwrite: Whether to replace an existing file. The scan's files are never replaced.
        structure: What a mask format holds: one of `STRUCTURE_NAMES`.
        protected_paths: Other input files that must not be replaced.

    Raises:
        InputError: If `structure` is unknown, or cannot be segmented in this scan.
        OutputError: If the file cannot be written, or `spine` does not belong to `scan`.
    """
    from SpineLabelerLib.writers.export_context import ExportContext

    context = ExportContext(spine, scan, structure=get_structure(structure), protected_paths=protected_paths)
    check_structure_is_written(context.structure, [path])
    try:
        save_all([path], context, overwrite)
    except OutputError as error:
        if hint := PYTHON_HINTS.get(type(error)):
            error.add_note(hint)
        raise


def save_all(paths: Sequence[AnyPath], context: ExportContext, overwrite: bool = False) -> None:
    """Write one result to several files. If any of them fails, none is written."""
    from SpineLabelerLib.system.files import write_atomically

    with ExitStack() as pending_writes:
        for path in paths:
            output_format = get_output_format(path)
            context.check_not_input(path)
            temporary_path = pending_writes.enter_context(write_atomically(path, overwrite))
            try:
                _write_file(output_format, temporary_path, context)
            except OutputError as error:
                raise type(error)(f"{path}: {error}") from None
        for path in paths:  # Check again, because reading the scan may have revealed more of its files.
            context.check_not_input(path)


def _write_file(output_format: OutputFormat, path: Path, context: ExportContext) -> None:
    if context.spine.status == "uncertain" and output_format.requires_confirmation(context.structure):
        raise UnconfirmedError(
            "the names are uncertain, and this format cannot show that. Check them, then correct or confirm them."
        )
    if context.mask_match:
        _check_holds_renumbered_mask(output_format, context.mask_match.is_fit_uncertain)
    output_format.load_writer()(context, path)


def _check_holds_renumbered_mask(output_format: OutputFormat, is_fit_uncertain: bool) -> None:
    """Raise `OutputError` if a file in `output_format` would be mistaken for the renumbered mask, or for a certain one.

    A DICOM segmentation would resample the mask, and name SpineLabeler as its author.
    """
    is_dicom_mask = output_format.holds_masks and output_format.required_input is RequiredInput.DICOM
    if is_dicom_mask or output_format.writer_name == "verse:write_label_volume":
        raise OutputError("this format cannot hold the renumbered mask. Use _seg.nii.gz, .seg.nrrd, .stl or .glb.")
    if is_fit_uncertain and output_format.holds_masks and not output_format.shows_uncertainty:
        raise UnconfirmedError("the mask fits the scan poorly, and this format cannot show that. Check the mask.")

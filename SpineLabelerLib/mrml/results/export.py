"""Export a result in any of the library's output formats."""

from dataclasses import replace
from pathlib import Path

from SpineLabelerLib.mrml.results.result_node import ResultNode
from SpineLabelerLib.mrml.scene_model import SceneModel
from SpineLabelerLib.mrml.user_interface import UserPrompts
from SpineLabelerLib.mrml.user_interface import tr as _
from SpineLabelerLib.mrml.volumes.conversion import NodeVolume, resample_label_map
from SpineLabelerLib.mrml.volumes.transforms import has_nonlinear_parent
from SpineLabelerLib.result.identity import bind_to_scan
from SpineLabelerLib.system.errors import ExistingFileError, OutputError, UnconfirmedError
from SpineLabelerLib.writers.formats import FORMATS, OutputFormat, RequiredInput, get_output_format, save_all
from SpineLabelerLib.writers.structures import DEFAULT_STRUCTURE


def export_result(model: SceneModel, result: ResultNode, prompts: UserPrompts) -> str:
    """Prompt for a path and a format, write `result`, and return the status message."""
    is_dicom = model.sources.is_dicom(result.volume)
    formats_by_filter = {
        f"{_(output_format.title)} (*{output_format.suffix})": output_format
        for output_format in FORMATS
        if output_format.required_input is not RequiredInput.DICOM or is_dicom
    }
    directory = model.sources.find_directory(result.volume)
    choice = prompts.choose_output_file(_("Export labels"), list(formats_by_filter), "vertebrae", directory)
    if choice is None:
        return ""
    dialog_path, selected_filter = choice
    path = _complete_suffix(dialog_path, formats_by_filter[selected_filter])
    try:
        try:
            _write_result(model, result, path, overwrite=path == dialog_path)  # The dialog confirmed only its own path.
        except ExistingFileError:
            if not prompts.confirm(_("{name} exists. Replace it?").format(name=path.name)):
                return _("Nothing was saved.")
            _write_result(model, result, path, overwrite=True)
    except UnconfirmedError:
        message = _(
            "Nothing was saved, because this format cannot show uncertainty. Check the names, and press Confirm names."
        )
        raise OutputError(message) from None
    return _("Saved {path}").format(path=path)


def _complete_suffix(path: Path, selected_format: OutputFormat) -> Path:
    """Return `path` with the suffix of `selected_format`, unless the user has typed another format's suffix.

    The macOS file dialog truncates a compound suffix to its last component, which does not count as typed.
    """
    truncated_suffix = "." + selected_format.suffix.rpartition(".")[2]
    has_typed_suffix = any(other.matches_file_name(path.name) and other.suffix != truncated_suffix for other in FORMATS)
    if has_typed_suffix or selected_format.matches_file_name(path.name):
        return path
    stem = path.stem if path.suffix.lower() == truncated_suffix else path.name
    return path.with_name(stem + selected_format.suffix)


def _write_result(model: SceneModel, result: ResultNode, path: Path, overwrite: bool) -> None:
    from SpineLabelerLib.writers.export_context import ExportContext  # Deferred, to shorten Slicer's startup.

    if not result.binding.is_valid:
        raise OutputError("Nothing was saved, because the volume no longer has the voxels that were labelled.")
    output_format = get_output_format(path)
    required_input = output_format.required_input
    if required_input is RequiredInput.DICOM:
        scan = model.sources.read_dicom_scan(result.volume)
    else:
        scan = NodeVolume.from_node(result.volume).volume
    # The points are in world coordinates, so they belong to the scan in its current position.
    spine = bind_to_scan(replace(result.spine, model=result.model_directory), scan)
    segmentation = model.derived_nodes.find_segmentation(result.volume)
    structure = segmentation.structure if segmentation and output_format.holds_masks else DEFAULT_STRUCTURE
    context = ExportContext(spine, scan, structure=structure, protected_paths=model.sources.list_input_files())
    if segmentation and required_input in (RequiredInput.SCAN, RequiredInput.DICOM):
        label_map = segmentation.to_label_map(result)  # This includes the user's painting.
        if has_nonlinear_parent(result.volume):
            label_map = resample_label_map(label_map, result.volume, scan)
        if segmentation.structure is DEFAULT_STRUCTURE:
            context.masks = label_map  # The images draw these too.
        else:
            context.export_masks = label_map
    save_all([path], context, overwrite)

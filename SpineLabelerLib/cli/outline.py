"""The `spinelabeler outline` command."""

from argparse import Namespace

from SpineLabelerLib.datasets.cases import find_cases, validate_cases
from SpineLabelerLib.system.errors import build_missing_extra_error
from SpineLabelerLib.system.output_directory import prepare_output_directory, record_run_settings

RUN_RECORD_NAME = "outlines.json"


def run(options: Namespace) -> None:
    cases = find_cases(options.dataset_directory)
    validate_cases(cases)
    try:
        from SpineLabelerLib.training.shapes.contact_sheets import write_contact_sheets
        from SpineLabelerLib.training.shapes.teacher_masks import write_teacher_predictions

        prepare_output_directory(options.output, marker_names=[RUN_RECORD_NAME])
        record_run_settings(
            options.output, RUN_RECORD_NAME, {"labels": [case.digest for case in cases]}, "outlines of other labels"
        )
        write_teacher_predictions(cases, options.output)
    except ModuleNotFoundError as error:
        raise build_missing_extra_error(f"This needs {error.name}", "teacher") from None
    plausible_count, mask_count = write_contact_sheets(cases, options.output)
    print(
        f"{plausible_count} of {mask_count} model-labelled outlines are plausible. "
        f"Check the contact sheets in {options.output}."
    )

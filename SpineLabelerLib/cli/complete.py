"""The `spinelabeler complete` command."""

from argparse import Namespace

from SpineLabelerLib.datasets.cases import find_cases, validate_cases
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.system.files import write_atomically
from SpineLabelerLib.training.pseudo_labeling import generate_pseudo_labels
from SpineLabelerLib.training.pseudo_labels import serialize_pseudo_labels


def run(options: Namespace) -> None:
    ModelDirectory.open(options.model).read_method_settings("network")  # fails early if the model has no network
    with write_atomically(options.output, overwrite=options.force) as temporary_path:
        cases = find_cases(options.dataset_directory)
        validate_cases(cases)
        pseudo_labels = generate_pseudo_labels(cases, options.model, options.jobs)
        temporary_path.write_text(serialize_pseudo_labels(pseudo_labels), "utf-8", newline="\n")
    point_count = sum(len(case_labels.points) for case_labels in pseudo_labels.values())
    print(
        f"{point_count} model-labelled points for {len(pseudo_labels)} of {len(cases)} cases are in {options.output}."
    )

"""The `spinelabeler train` command."""

from argparse import Namespace

from SpineLabelerLib.cli.terminal_output import format_table
from SpineLabelerLib.system.errors import build_missing_extra_error
from SpineLabelerLib.training.config import TrainingConfig

METRIC_KEYS_BY_HEADING = {
    "All right": "all_right",
    "Misnamed": "misnamed",
    "Confident": "confident",
    "Silently wrong": "silently_wrong",
}


def run(options: Namespace) -> None:
    config = TrainingConfig(
        seed=options.seed,
        steps=options.steps,
        rate=options.rate,
        features=options.features,
        fine_tune=options.fine_tune,
        pretrained=options.pretrained,
        model=options.model,
        outlines=options.outlines,
        trim_sides=options.trim_sides,
        grades=tuple(options.grades),
    )
    try:
        from SpineLabelerLib.training.train import train_model

        held_out_metrics = train_model(options.dataset_directory, options.detector, options.output, config)
    except ModuleNotFoundError as error:
        raise build_missing_extra_error(f"Training needs {error.name}", "train") from None
    if held_out_metrics:
        rows = [
            [name, *(metrics[key].counts_text for key in METRIC_KEYS_BY_HEADING.values())]
            for name, metrics in held_out_metrics.items()
        ]
        print(format_table(("Held-out scans", *METRIC_KEYS_BY_HEADING), rows), end="\n\n")
    print(f"The model is in {options.output}. Use it with --model {options.output}.")

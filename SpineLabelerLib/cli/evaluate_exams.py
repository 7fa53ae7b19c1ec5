"""`spinelabeler evaluate --exams`."""

from argparse import Namespace
from collections.abc import Sequence

from SpineLabelerLib.cli.terminal_output import format_table
from SpineLabelerLib.datasets.cases import Case, find_cases
from SpineLabelerLib.evaluation.evaluation_run import EvaluationRun
from SpineLabelerLib.evaluation.exam_run import ExamRun
from SpineLabelerLib.evaluation.scoring import Proportion
from SpineLabelerLib.system.errors import InputError

COUNT_METRIC_KEYS = {
    "Levels right": "levels_right",
    "Confident": "confident",
    "Silently wrong": "silently_wrong",
    "Count assumed": "count_assumed",
    "Localizer used": "localizer_used",
}
"""The metric in each column of counts, by its heading."""


def evaluate_exams(cases: Sequence[Case], options: Namespace) -> tuple[dict[str, dict[str, Proportion]], str]:
    """Return the metrics of the exams built from `cases`, by row, and their table."""
    run = EvaluationRun(options.detector, options.model, cross_validate=options.cross_validate)
    metrics = ExamRun.from_cases(run, find_cases(options.exams)).evaluate(cases, options.jobs)
    if not metrics:
        raise InputError(f"{options.dataset_directory}: it contains no lumbar MR or whole-spine scan with labels.")
    rows = [
        (
            name,
            row["right"].total,
            row["right"],
            "{:.0%}-{:.0%}".format(*row["right"].interval),
            *(row[key].count for key in COUNT_METRIC_KEYS.values()),
        )
        for name, row in metrics.items()
    ]
    return metrics, format_table(("", "Exams", "Right", "95% interval", *COUNT_METRIC_KEYS), rows)

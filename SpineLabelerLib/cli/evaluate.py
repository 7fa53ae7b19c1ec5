"""The `spinelabeler evaluate` command."""

import json
from argparse import Namespace
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from SpineLabelerLib.cli.evaluate_exams import evaluate_exams
from SpineLabelerLib.cli.terminal_output import format_table
from SpineLabelerLib.datasets.cases import Case, find_cases
from SpineLabelerLib.evaluation.axial_run import evaluate_axial_methods
from SpineLabelerLib.evaluation.axial_scoring import compute_axial_metrics, compute_region_metrics
from SpineLabelerLib.evaluation.canal_run import measure_canals
from SpineLabelerLib.evaluation.canal_scoring import score_canals
from SpineLabelerLib.evaluation.contact_sheet import build_contact_sheet, render_score_tile
from SpineLabelerLib.evaluation.evaluation_run import BASELINE_CONDITION, EvaluationRun
from SpineLabelerLib.evaluation.finding_stability import count_added_findings
from SpineLabelerLib.evaluation.fracture_scoring import summarize_fracture_trials
from SpineLabelerLib.evaluation.measurement_run import measure_cases, read_grades
from SpineLabelerLib.evaluation.measurement_scoring import (
    compare_disc_grades,
    compare_genant_grades,
    compute_agreements,
)
from SpineLabelerLib.evaluation.report import ReportRow, build_report_rows, serialize_proportion, summarize_robustness
from SpineLabelerLib.evaluation.sacral_endplate import evaluate_sacral_endplates
from SpineLabelerLib.evaluation.vertebra_scoring import score_whole_vertebrae, summarize_vertebra_scores
from SpineLabelerLib.models.directory import ModelDirectory
from SpineLabelerLib.pipeline import resolve_detector_name
from SpineLabelerLib.system.errors import InputError, build_missing_extra_error
from SpineLabelerLib.system.files import write_atomically
from SpineLabelerLib.system.output_directory import prepare_output_directory

MAX_FAILURE_TILES = 64
LEVEL_METRIC_KEYS = {
    "Found": "found",
    "Recall": "recall",
    "Precision": "precision",
    "VerSe rate": "verse_rate",
    "Images right": "image_precision",
    "Confident": "confident",
    "Its recall": "confident_recall",
    "Its precision": "confident_precision",
}
"""The metric in each column of the table, by its heading."""
SHAPE_METRIC_FORMATS = {
    "Bodies": ("bodies", "d"),
    "With a shape": ("with_shape", "d"),
    "Dice": ("dice", ".3f"),
    "Mid-sagittal": ("middle_dice", ".3f"),
    "Discs": ("disc_dice", ".3f"),
    "Corners mm": ("corner_mm", ".2f"),
    "Centre mm": ("centre_mm", ".2f"),
    "Worst mm": ("worst_centre_mm", ".1f"),
}
"""The metric and format specification of each column, by its heading."""


class _EvaluationOutput(NamedTuple):
    metrics: Mapping[str, ReportRow]
    """The content of `report.json`."""
    text: str
    figures: Mapping[str, Any]
    """Matplotlib figures and Pillow images, by file stem. Empty without `--output`."""


def run(options: Namespace) -> None:
    if options.output and not find_spec("matplotlib"):
        raise build_missing_extra_error("The plots need matplotlib", "plots")
    if options.cross_validate and (options.axial or options.measurements or options.vertebrae or options.canal):
        raise InputError(
            "--cross-validate cannot be combined with --axial, --canal, --measurements or --vertebrae, "
            "because their networks were trained on every subject."
        )
    cases = find_cases(options.dataset_directory)
    if options.output:
        prepare_output_directory(options.output, force=options.force)
    if options.axial:
        output = _evaluate_axial(cases, options)
    elif options.exams:
        output = _EvaluationOutput(*evaluate_exams(cases, options), figures={})
    elif options.vertebrae:
        output = _evaluate_whole_vertebrae(cases, options)
    elif options.canal:
        output = _evaluate_canal(cases, options)
    elif options.measurements:
        output = _evaluate_measurements(cases, options)
    else:
        output = _evaluate_levels(cases, options)
    report_json = json.dumps(output.metrics, default=serialize_proportion, indent=1)
    print(report_json if options.json else output.text)
    if options.output:
        with write_atomically(options.output / "report.json", overwrite=True) as temporary_path:
            temporary_path.write_text(report_json, "utf-8")
        for name, figure in output.figures.items():
            with write_atomically(options.output / f"{name}.png", overwrite=True) as temporary_path:
                (figure.savefig if hasattr(figure, "savefig") else figure.save)(temporary_path)


def _evaluate_levels(cases: list[Case], options: Namespace) -> _EvaluationOutput:
    detector = resolve_detector_name(ModelDirectory.open(options.model), options.detector)
    if options.cross_validate and detector != "network":
        raise InputError(
            f"--cross-validate requires --detector network, not {detector!r}: only the network is trained in folds."
        )
    evaluation = EvaluationRun(detector, options.model, options.ablation, options.stress, options.cross_validate)
    scores_by_condition = evaluation.run(cases, options.jobs)
    if not scores_by_condition:
        raise InputError(
            f"{options.dataset_directory}: it contains no scans with labelled vertebrae. "
            "For single slices, use --axial."
        )
    rows = build_report_rows(scores_by_condition)
    header = ("", "Scans", "Labels", "All right", "95% interval", *LEVEL_METRIC_KEYS, "Silently wrong", "Mean mm")
    text = format_table(header, [_format_level_row(name, row) for name, row in rows.items()])
    if shape_rows := [_format_shape_row(name, row["shapes"]) for name, row in rows.items() if "shapes" in row]:
        text += "\n\n" + format_table(("Against masks", *SHAPE_METRIC_FORMATS), shape_rows)
    if added_findings := count_added_findings(scores_by_condition):
        rows = {name: row | added_findings.get(name, {}) for name, row in rows.items()}
        table_rows = [(name, *(count.counts_text for count in row.values())) for name, row in added_findings.items()]
        text += "\n\n" + format_table(("Scans with an added finding", "Any", "Not borderline"), table_rows)
    if summary_lines := summarize_robustness(scores_by_condition):
        text += "\n\n" + "\n".join(summary_lines)
    figures: dict[str, Any] = {}
    if options.output:
        from SpineLabelerLib.evaluation import plots

        baseline_scores = scores_by_condition[BASELINE_CONDITION]
        plotted_scores = {
            name: scores_by_condition[name]
            for name in (BASELINE_CONDITION, "anchors hidden")
            if name in scores_by_condition
        }
        figures = {
            "errors": plots.plot_errors_by_level(baseline_scores),
            "reliability": plots.plot_reliability(plotted_scores),
        }
        if options.stress:
            figures["stress"] = plots.plot_perturbation_curves(scores_by_condition)
        if failures := [score for score in baseline_scores if not score.is_correct]:
            failures.sort(key=lambda score: not score.is_confident_error)  # confident errors first
            figures["failures"] = build_contact_sheet(
                [render_score_tile(score) for score in failures[:MAX_FAILURE_TILES]]
            )
    return _EvaluationOutput(rows, text, figures)


def _format_level_row(name: str, metrics: ReportRow) -> list[object]:
    accuracy = metrics["all_right"]
    return [
        name,
        metrics["scans"],
        metrics["labelled_by"][0] if len(metrics["labelled_by"]) == 1 else "mixed",
        accuracy,
        "{:.1%}-{:.1%}".format(*accuracy.interval) if accuracy.total else "-",
        *(metrics[key] for key in LEVEL_METRIC_KEYS.values()),
        metrics["silently_wrong"].count,
        _format_optional(metrics["mean_mm"], ".1f"),
    ]


def _format_shape_row(name: str, metrics: ReportRow) -> list[str]:
    return [name, *(_format_optional(metrics[key], format_spec) for key, format_spec in SHAPE_METRIC_FORMATS.values())]


def _format_optional(value: float | None, format_spec: str) -> str:
    return "-" if value is None else format(value, format_spec)


def _evaluate_measurements(cases: list[Case], options: Namespace) -> _EvaluationOutput:
    grades = read_grades(options.dataset_directory)
    evaluation_runs = measure_cases(cases, options.detector, options.model, options.jobs)
    if not evaluation_runs:
        raise InputError(f"{options.dataset_directory}: it contains no scans with levels and a known pixel size.")
    agreements_by_title = compute_agreements(evaluation_runs, options.detector, options.model)
    tables = {
        "Agreement": {title: agreement.to_report_row() for title, agreement in agreements_by_title.items()},
        "Against a radiologist": compare_disc_grades(evaluation_runs, grades),
        "Our Genant grade": compare_genant_grades(evaluation_runs, grades),
        "Simulated fractures": summarize_fracture_trials(
            [trial for run in evaluation_runs for trial in run.fracture_trials]
        ),
        "Endplate, in degrees": evaluate_sacral_endplates(cases, options.detector, options.model, options.jobs),
    }
    text = "\n\n".join(_format_keyed_table(title, rows) for title, rows in tables.items() if rows)
    figures = {}
    if options.output:
        from SpineLabelerLib.evaluation.measurement_plots import plot_bland_altman

        plotted_agreements = {
            title: agreement
            for title, agreement in agreements_by_title.items()
            if not title.startswith(("masks of", "phantom"))
        }
        figures["bland-altman"] = plot_bland_altman(plotted_agreements or agreements_by_title)
    return _EvaluationOutput({title: row for rows in tables.values() for title, row in rows.items()}, text, figures)


def _evaluate_canal(cases: list[Case], options: Namespace) -> _EvaluationOutput:
    results = measure_canals(cases, options.detector, options.model, options.jobs)
    if not (rows := score_canals(results, read_grades(options.dataset_directory))):
        raise InputError(f"{options.dataset_directory}: it contains no lumbar MR with a declared sequence.")
    return _EvaluationOutput(rows, _format_keyed_table("Canal and discs", rows), {})


def _format_keyed_table(title: str, rows: Mapping[str, ReportRow]) -> str:
    """Return a table whose column headings are the keys of the first of `rows`."""

    def format_cell(value: object) -> object:
        if isinstance(value, list | tuple):
            return "{:.2f} to {:.2f}".format(*value)
        return f"{value:.2f}" if isinstance(value, float) else value

    header = [key.replace("_", " ") for key in next(iter(rows.values()))]
    return format_table((title, *header), [(name, *map(format_cell, row.values())) for name, row in rows.items()])


def _evaluate_whole_vertebrae(cases: list[Case], options: Namespace) -> _EvaluationOutput:
    metrics = {
        f"{case.source}/{case.name}": summarize_vertebra_scores(scores)
        for case in cases
        if (scores := list(score_whole_vertebrae(case, options.model)))
    }
    if not metrics:
        raise InputError(f"{options.dataset_directory}: it contains no CT volume with a mask of whole vertebrae.")
    rows = [(name, *(f"{value:.3g}" for value in row.values())) for name, row in metrics.items()]
    return _EvaluationOutput(metrics, format_table(("", "Vertebrae", "Dice", "Worst Dice", "Surface mm"), rows), {})


def _evaluate_axial(cases: list[Case], options: Namespace) -> _EvaluationOutput:
    scores_by_method = evaluate_axial_methods(cases, ModelDirectory.open(options.model))
    rows = {name: compute_axial_metrics(scores) for name, scores in scores_by_method.items()}
    first_row = next(iter(rows.values()))
    text = format_table(("", *first_row), [(name, *row.values()) for name, row in rows.items()])
    text += f"\n\n{first_row['body 4 mm'].total} slices with a vertebra, {first_row['none when empty'].total} without."
    if accuracies := compute_region_metrics(scores_by_method.get("network", ())):
        details = ", ".join(f"{region} {accuracy.count} of {accuracy.total}" for region, accuracy in accuracies.items())
        mean_accuracy = np.mean([accuracy.value for accuracy in accuracies.values()])
        text += f"\nRegions right: {mean_accuracy:.1%} on average ({details})."
        rows["network regions"] = accuracies
    figures = {}
    if options.output:
        from SpineLabelerLib.evaluation import plots

        plotted_scores = {name: scores for name, scores in scores_by_method.items() if not name[-1].isdigit()}
        figures["axial-errors"] = plots.plot_axial_errors(plotted_scores)
    return _EvaluationOutput(rows, text, figures)

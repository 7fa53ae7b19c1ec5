"""Plots of localization error, calibration and robustness."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from SpineLabelerLib.evaluation.axial_scoring import AxialScore
from SpineLabelerLib.evaluation.scoring import CaseScore, Proportion, compute_metrics
from SpineLabelerLib.spine.anatomy import REPORTABLE_LEVELS

CONFIDENCE_BIN_EDGES = (0, 0.5, 0.7, 0.85, 0.95, 0.99, 0.998, 1.001)
LOGIT_AXIS_RANGE = (0.2, 0.9995)
"""A logit axis cannot include 0 or 1."""
LOGIT_AXIS_TICKS = (0.2, 0.5, 0.8, 0.95, 0.99, 0.999)


def _create_figure(width_inches: float, height_inches: float = 3.4) -> Figure:
    return Figure((width_inches, height_inches), dpi=100, layout="constrained")


def plot_errors_by_level(scores: Sequence[CaseScore]) -> Figure:
    """Return a box plot of the distance from point to label for each level (thesis 4.7)."""
    errors_by_level = {
        level: errors_mm
        for level in REPORTABLE_LEVELS
        if (errors_mm := [score.errors_mm[level] for score in scores if level in score.errors_mm])
    }
    figure = _create_figure(9)
    axes = figure.add_subplot(ylabel="Distance to the label (mm)")
    if errors_by_level:
        axes.boxplot(list(errors_by_level.values()), tick_labels=list(errors_by_level), flierprops={"markersize": 2})
    return figure


def plot_reliability(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> Figure:
    """Return a reliability diagram: the accuracy of levels against their confidence.

    The intervals count scans, not vertebrae, because the errors within a scan are correlated.
    """
    figure = _create_figure(5.2, 4.2)
    axes = figure.add_subplot(
        xlabel="Stated confidence", ylabel="Share of names that are right", xscale="logit", yscale="logit"
    )
    axes.plot(LOGIT_AXIS_RANGE, LOGIT_AXIS_RANGE, color="grey", linestyle=":")
    for condition, scores in scores_by_condition.items():
        outcomes = [score.confidence_outcomes for score in scores if score.confidence_outcomes]
        scan_means = np.reshape([np.mean(rows, axis=0) for rows in outcomes], (-1, 2))  # Confidence and accuracy.
        bin_indices = np.digitize(scan_means[:, 0], CONFIDENCE_BIN_EDGES)
        bins = [scan_means[bin_indices == index] for index in np.unique(bin_indices)]
        confidence, accuracy = np.reshape([rows.mean(axis=0) for rows in bins], (-1, 2)).clip(*LOGIT_AXIS_RANGE).T
        intervals = [Proportion(round(rows[:, 1].sum()), len(rows)).interval for rows in bins]
        bounds = np.reshape(intervals, (-1, 2)).clip(*LOGIT_AXIS_RANGE).T
        axes.errorbar(
            confidence, accuracy, np.abs(bounds - accuracy), marker="o", capsize=3, linestyle="", label=condition
        )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(LOGIT_AXIS_TICKS, [f"{tick:.1%}".replace(".0", "") for tick in LOGIT_AXIS_TICKS])
        axis.set_ticks([], minor=True)
    figure.legend(loc="outside upper center", ncols=2)
    return figure


def plot_perturbation_curves(scores_by_condition: Mapping[str, Sequence[CaseScore]]) -> Figure:
    """Return one subplot for each graded perturbation, with the scan-level metrics against its magnitude."""
    curves: dict[str, dict[float, dict[str, Proportion]]] = defaultdict(dict)
    for condition, scores in scores_by_condition.items():
        perturbation, _, magnitude_text = condition.partition(": ")
        if magnitude_text:
            curves[perturbation][float(magnitude_text)] = compute_metrics(scores)
    figure = _create_figure(2.4 * max(1, len(curves)), 2.9)
    for index, (perturbation, metrics_by_magnitude) in enumerate(curves.items()):
        axes = figure.add_subplot(1, len(curves), index + 1, xlabel=perturbation, ylim=(-3, 103))
        for key in ("all_right", "confident", "silently_wrong"):
            axes.plot(
                [f"{magnitude:g}" for magnitude in metrics_by_magnitude],
                [100 * metrics[key].value for metrics in metrics_by_magnitude.values()],
                "o-",
                label=key.replace("_", " "),
            )
        if index == 0:
            axes.set_ylabel("Scans (%)")
            figure.legend(loc="outside upper center", ncols=3)
    return figure


def plot_axial_errors(scores_by_method: Mapping[str, Sequence[AxialScore]]) -> Figure:
    """Return the cumulative distribution of the center error for each axial method."""
    figure = _create_figure(7.5, 4)
    axes = figure.add_subplot(
        xlabel="Distance from the body's centre (mm)", ylabel="Slices within it (%)", ylim=(0, 101)
    )
    thresholds_mm = np.linspace(0, 30, 121)
    for method, scores in scores_by_method.items():
        errors_mm = np.array([score.center_error_mm for score in scores if score.case.center is not None])
        axes.plot(thresholds_mm, 100 * (errors_mm <= thresholds_mm[:, None]).mean(1), label=method)
    figure.legend(loc="outside right center")
    return figure

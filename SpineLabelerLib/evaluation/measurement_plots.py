"""Bland-Altman plots: the difference between paired values against their mean."""

import math
from collections.abc import Mapping

from matplotlib.figure import Figure

from SpineLabelerLib.evaluation.measurement_scoring import MeasurementAgreement

SUBPLOTS_PER_ROW = 2


def plot_bland_altman(agreements_by_title: Mapping[str, MeasurementAgreement]) -> Figure:
    """Return one subplot for each agreement, with its bias and its 95% limits of agreement."""
    row_count = math.ceil(len(agreements_by_title) / SUBPLOTS_PER_ROW)
    figure = Figure((4.4 * SUBPLOTS_PER_ROW, 2.6 * row_count), dpi=100, layout="constrained")
    for number, (title, agreement) in enumerate(agreements_by_title.items(), start=1):
        axes = figure.add_subplot(
            row_count,
            SUBPLOTS_PER_ROW,
            number,
            xlabel=f"Mean ({agreement.unit})",
            ylabel=f"Difference ({agreement.unit})",
        )
        axes.set_title(title, fontsize="medium")
        axes.plot(agreement.pairs.mean(1), agreement.differences, ".", markersize=3, alpha=0.5)
        axes.axhline(agreement.differences.mean(), color="black", linewidth=1)
        for limit in agreement.limits:
            axes.axhline(limit, color="black", linewidth=1, linestyle=":")
    return figure

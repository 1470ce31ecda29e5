"""Plots of weights and hit rates. `plot_x` draws the frame that `x` in `metrics` or `studies` returns."""

import math
from collections.abc import Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from archaeology.text import one_line, strip_control_characters

COLORS = ("#b9773f", "#3f7fb9", "#8c8c8c", "#5a9a5a", "#9a5a9a")
PANELS_PER_ROW = 4
MAX_LABEL_LENGTH = 40


def _create_axes(height_inches: float) -> Axes:
    _, axes = plt.subplots(figsize=(7.5, height_inches), layout="constrained")
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_prop_cycle(color=COLORS)
    return axes


def _create_row_axes(names: Sequence[str]) -> Axes:
    """Return axes with a labelled row for each of `names`, from the top down."""
    axes = _create_axes(1.2 + 0.32 * len(names))
    tick_labels = [one_line(strip_control_characters(name), MAX_LABEL_LENGTH) for name in names]
    axes.set_yticks(range(len(names)), tick_labels, parse_math=False)
    axes.set_ylim(len(names) - 0.4, -0.6)
    return axes


def _add_legend(axes: Axes) -> None:
    axes.legend(ncols=len(COLORS), frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))


def plot_weights(weights: pd.DataFrame) -> Axes:
    """Draw bars for `weights`, which has a row for each signal and a column for each set of weights."""
    axes, bar_height = _create_row_axes(list(weights.index)), 0.8 / weights.shape[1]
    for column_index, (name, column) in enumerate(weights.items()):
        positions = [row - 0.4 + bar_height * (column_index + 0.5) for row in range(len(weights))]
        axes.barh(positions, column.fillna(0), bar_height, label=name)
    axes.set_xlabel("weight")
    _add_legend(axes)
    return axes


def plot_hit_curve(curve: pd.DataFrame) -> Axes:
    """Draw a line for each ranking in `curve`."""
    axes = _create_axes(3.4)
    for name, rates in curve.items():
        axes.plot(rates, marker="o", markersize=4, label=name, clip_on=False)
    axes.set(xlabel="rank", ylabel="queries answered by this rank", xticks=curve.index)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes)
    return axes


def plot_breakdown(groups: pd.DataFrame) -> Axes:
    """Draw the top-1 and its interval for each row of `groups`, and a mark for each baseline."""
    axes = _create_row_axes([f"{name} ({count})" for name, count in groups["queries"].items()])
    positions = range(len(groups))
    axes.hlines(positions, groups["top1_low"], groups["top1_high"], COLORS[0], alpha=0.35, linewidth=5)
    axes.plot(groups["top1"], positions, "o", label="current, with its 95% interval")
    for column, rates in groups.filter(like="_top1").items():
        baseline_name = str(column).removesuffix("_top1")
        axes.plot(rates, positions, "|", markersize=12, markeredgewidth=2, label=baseline_name)
    axes.set(xlabel="right session first", xlim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(axes)
    return axes


def plot_ablation(ablation: pd.DataFrame) -> Axes:
    """Draw the change in top-1 and in MRR for each signal in `ablation`."""
    axes = plot_weights(ablation[["top1_change", "mrr_change"]].set_axis(["top-1", "MRR"], axis=1))
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_xlabel("change when the signal is left out")
    return axes


def plot_sensitivity(sensitivity: pd.DataFrame, metric: str = "top1") -> Figure:
    """Draw `metric` against the weight of each signal in `sensitivity`, with a dot at its current weight."""
    sweeps = sensitivity.groupby("signal", sort=False)
    row_count = math.ceil(len(sweeps) / PANELS_PER_ROW)
    size_inches = (9, 0.5 + 1.7 * row_count)
    figure, panels = plt.subplots(
        row_count, PANELS_PER_ROW, figsize=size_inches, sharey=True, squeeze=False, layout="constrained"
    )
    for axes, (name, sweep) in zip(panels.flat, sweeps, strict=False):
        current = sweep[sweep["current"]]
        axes.plot(sweep["weight"], sweep[metric], color=COLORS[0])
        axes.plot(current["weight"], current[metric], "o", color=COLORS[1])
        axes.set_title(str(name), fontsize="medium")
        axes.spines[["top", "right"]].set_visible(False)
    for unused_axes in panels.flat[len(sweeps) :]:
        unused_axes.set_visible(False)
    figure.supxlabel("the signal's weight", fontsize="medium")
    figure.supylabel(metric, fontsize="medium")
    return figure

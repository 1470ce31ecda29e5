"""Plots of clusters and trends. Labels come from logs, so matplotlib must not parse them as mathtext."""

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from archaeology.clusters.models import NOISE_ID
from archaeology.text import one_line

MAX_LABEL_LENGTH = 44
MAX_MONTH_TICKS = 18
# The saturated colors come first. The two grays are reserved for unlabelled points.
_COLORS = [
    plt.get_cmap("tab20")(index) for index in (*range(0, 20, 2), *range(1, 20, 2)) if index not in (14, 15)
]


def _truncate_labels(labels: pd.Index) -> list[str]:
    return [one_line(str(label), MAX_LABEL_LENGTH) for label in labels]


def plot_map(members: pd.DataFrame) -> Axes:
    """Draw a dot for each row of `members`, which is `Clusters.members`.

    The largest clusters are colored and numbered, and noise is light gray.
    """
    _, axes = plt.subplots(figsize=(10, 6), layout="constrained")
    dot_size = min(40, 2 + 12_000 / max(len(members), 1))
    is_noise = members["cluster_id"] == NOISE_ID
    noise, clustered = members[is_noise], members[~is_noise]
    axes.scatter(noise["x"], noise["y"], s=dot_size / 3, color="0.87", linewidths=0)
    axes.scatter(clustered["x"], clustered["y"], s=dot_size, color="0.55", linewidths=0)
    largest_clusters = zip(clustered.groupby("cluster_id", sort=False), _COLORS, strict=False)
    for number, ((_, group), color) in enumerate(largest_clusters, 1):
        label = f"{number}. {one_line(group['label'].iloc[0], MAX_LABEL_LENGTH)}"
        axes.scatter(group["x"], group["y"], s=dot_size, color=color, linewidths=0, label=label)
        anchor = (group["x"].mean(), group["y"].max())
        axes.annotate(str(number), anchor, (0, 4), textcoords="offset points", ha="center", weight="bold")
    if not clustered.empty:
        scale = (40 / dot_size) ** 0.5
        legend = axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, markerscale=scale)
        plt.setp(legend.get_texts(), parse_math=False)
    axes.set_aspect("equal", "datalim")
    axes.set_axis_off()
    return axes


def plot_months(counts: pd.DataFrame, unit: str) -> Axes:
    """Draw a heat map of `counts`, a monthly table from `trends`. `unit` labels the scale."""
    figure, axes = plt.subplots(figsize=(10, 1.6 + 0.3 * len(counts)), layout="constrained")
    if not counts.empty:
        image = axes.imshow(counts, aspect="auto", cmap="Blues", vmin=0)
        figure.colorbar(image, label=unit, ticks=MaxNLocator(5, integer=True))
        ticks = range(0, len(counts.columns), len(counts.columns) // MAX_MONTH_TICKS + 1)
        axes.set_xticks(ticks, _truncate_labels(counts.columns[ticks]), rotation=45, ha="right")
        axes.set_yticks(range(len(counts)), _truncate_labels(counts.index), parse_math=False)
    return axes


def plot_projects(projects: pd.DataFrame) -> Figure:
    """Draw bars of the tokens and tool failure rates in `projects`, a table from `trends.by_project`."""
    figure, (token_axes, failure_axes) = plt.subplots(
        1, 2, sharey=True, figsize=(10, 1.6 + 0.3 * len(projects)), layout="constrained"
    )
    rows = range(len(projects))
    token_axes.barh(rows, projects["input_tokens"], label="input, without the cache")
    token_axes.barh(rows, projects["output_tokens"], left=projects["input_tokens"], label="output")
    token_axes.set_yticks(rows, _truncate_labels(projects.index), parse_math=False)
    token_axes.invert_yaxis()
    token_axes.set_xlabel("tokens")
    token_axes.xaxis.set_major_formatter(EngFormatter())
    token_axes.legend(ncols=2, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    failure_axes.barh(rows, projects["failure_rate"].fillna(0), color="tab:red")
    failure_axes.set_xlabel("tool calls that failed")
    failure_axes.xaxis.set_major_formatter(PercentFormatter(1))
    return figure

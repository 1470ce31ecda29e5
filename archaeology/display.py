"""Plotting search results in a notebook."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

from typing import TYPE_CHECKING

from archaeology.hits import Hits
from archaeology.text import one_line, strip_control_characters

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_TITLE_CHARACTERS = 44


def plot_shares(hits: Hits) -> Axes:
    """Plot a stacked bar for each of `hits`, with a segment for each signal's share of its score."""
    import matplotlib.pyplot as plt

    _, axes = plt.subplots(figsize=(9, 1.6 + 0.45 * len(hits)), layout="constrained")
    if hits:
        shares = hits.frame.filter(like="share_").rename(columns=lambda name: name.removeprefix("share_"))
        colormap = plt.get_cmap("tab20")
        shares.plot.barh(stacked=True, ax=axes, color=list(map(colormap, range(colormap.N))), width=0.7)
        titles = [one_line(hit.title or hit.session_id, MAX_TITLE_CHARACTERS) for hit in hits]
        axes.set_yticks(range(len(hits)), list(map(strip_control_characters, titles)), parse_math=False)
        axes.invert_yaxis()
        axes.legend(ncols=5, frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), fontsize="small")
    axes.set_xlabel("score")
    return axes

"""Rendering a result's notices and tables as terminal text, HTML and markdown."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable
from html import escape
from typing import ClassVar

import numpy as np
import pandas as pd

from archaeology.text import one_line, strip_control_characters
from archaeology.text.markdown import escape_inline

MAX_CELL_LENGTH = 70
_CONSOLE_WIDTH = 10_000  # Wider than any table, so that no cell wraps.


def with_intervals(rates: pd.DataFrame) -> pd.DataFrame:
    """Return `rates` with each hit rate and its interval in one cell, such as `0.71 [0.66, 0.76]`."""
    metrics = [name for name in rates.columns if f"{name}_low" in rates]
    interval_columns = [f"{metric}_{bound}" for metric in metrics for bound in ("low", "high")]
    formatted_columns = {
        metric: [
            f"{rate:.2f} [{low:.2f}, {high:.2f}]"
            for rate, low, high in rates[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
        ]
        for metric in metrics
    }
    return rates.assign(**formatted_columns).drop(columns=interval_columns)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if np.isfinite(value) else "-"
    return one_line(strip_control_characters(str(value)), MAX_CELL_LENGTH)


def _format_rows(frame: pd.DataFrame, escape_cell: Callable[[str], str] = str) -> list[list[str]]:
    """Return the header and then the rows of `frame`, its index included."""
    frame = frame.reset_index()
    rows = [list(frame.columns), *map(list, frame.itertuples(index=False))]
    return [[escape_cell(_format_cell(value)) for value in row] for row in rows]


def _render_text_table(frame: pd.DataFrame) -> str:
    from rich.console import Console
    from rich.table import Table

    header, *rows = _format_rows(frame)
    table, output = Table(*header, box=None, pad_edge=False), io.StringIO()
    for row in rows:
        table.add_row(*row)
    Console(
        file=output, width=_CONSOLE_WIDTH, color_system=None, markup=False, emoji=False, force_jupyter=False
    ).print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())


def _render_markdown_table(frame: pd.DataFrame) -> str:
    header, *rows = _format_rows(frame, escape_inline)
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def _render_html_table(frame: pd.DataFrame) -> str:
    header, *rows = _format_rows(frame)
    return pd.DataFrame(rows, columns=header).to_html(index=False, justify="left")


class TabularResult(ABC):
    """A result that displays as a title, notices and titled tables."""

    title: ClassVar[str]

    @property
    def scope(self) -> str:
        """The line below the title, if any."""
        return ""

    @property
    @abstractmethod
    def notices(self) -> list[str]:
        """The sentences that precede the tables."""

    @abstractmethod
    def build_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to display, by title."""

    def _render_blocks(
        self,
        title_format: str,
        render_notice: Callable[[str], str],
        heading_format: str,
        render_table: Callable[[pd.DataFrame], str],
    ) -> list[str]:
        tables = (
            heading_format.format(title) + render_table(frame)
            for title, frame in self.build_tables().items()
            if len(frame)
        )
        notices = filter(None, (self.scope, *self.notices))
        return [title_format.format(self.title), *map(render_notice, notices), *tables]

    def __repr__(self) -> str:
        return "\n".join(self._render_blocks("{}", strip_control_characters, "\n{}\n", _render_text_table))

    def _repr_html_(self) -> str:
        blocks = self._render_blocks(
            "<h3>{}</h3>", lambda text: f"<p>{escape(text)}</p>", "<h4>{}</h4>", _render_html_table
        )
        return "\n".join(['<div class="tex2jax_ignore mathjax_ignore">', *blocks, "</div>"])

    def to_markdown(self) -> str:
        """Return the title, notices and tables as a markdown document."""
        return (
            "\n\n".join(self._render_blocks("# {}", escape_inline, "## {}\n\n", _render_markdown_table))
            + "\n"
        )

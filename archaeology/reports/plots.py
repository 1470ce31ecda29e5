"""Bar and column plots as SVG.

The viewer lays out the text with its own fonts, so a label in any script renders, and is never parsed as
markup or as mathtext.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import isnan
from typing import NamedTuple

from archaeology.reports.formatting import format_count, render_template

MAX_COLUMN_TICKS = 7
MAX_LABELLED_COLUMNS = 8

type LabelledValues = Iterable[tuple[object, float | None]]


@dataclass(frozen=True, repr=False)
class Plot:
    """A plot that displays in a notebook. `svg` is a complete SVG document."""

    title: str
    svg: str

    def __repr__(self) -> str:
        return f"<Plot: {self.title}>"

    def _repr_svg_(self) -> str:
        return self.svg


class _Mark(NamedTuple):
    label: str
    text: str
    fraction: float  # Of the largest value.
    is_unknown: bool


def _build_marks(values: LabelledValues, format_value: Callable[[float | None], str]) -> list[_Mark]:
    rows = [(str(label), None if value is None or isnan(value) else value) for label, value in values]
    maximum = max((value or 0 for _, value in rows), default=0) or 1
    return [_Mark(label, format_value(value), (value or 0) / maximum, value is None) for label, value in rows]


def plot_bars(
    title: str, values: LabelledValues, format_value: Callable[[float | None], str] = format_count
) -> Plot:
    """Plot a horizontal bar for each value, from the top down.

    Args:
        title: The heading.
        values: Pairs of a label and a value, such as `series.items()`. None and NaN are unknown.
        format_value: Returns the text for a value.
    """
    return Plot(title, render_template("bars.svg.j2", title=title, marks=_build_marks(values, format_value)))


def plot_columns(
    title: str, values: LabelledValues, format_value: Callable[[float | None], str] = format_count
) -> Plot:
    """Plot a column for each of `values`, from left to right. `title` and `format_value` are as for bars."""
    marks = _build_marks(values, format_value)
    svg = render_template(
        "columns.svg.j2",
        title=title,
        marks=marks,
        tick_step=-(-len(marks) // MAX_COLUMN_TICKS),
        labels_all_values=len(marks) <= MAX_LABELLED_COLUMNS,
    )
    return Plot(title, svg)

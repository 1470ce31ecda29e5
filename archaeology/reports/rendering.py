"""Selecting the rows and plots that a report's documents show, and rendering them."""

from collections.abc import Callable, Mapping
from datetime import date, timedelta
from typing import Any, NamedTuple

import pyarrow as pa

from archaeology.events.history import MIN_CORRECTION_SCORE
from archaeology.reports.formatting import format_cost, render_template
from archaeology.reports.models import Activity
from archaeology.reports.plots import Plot, plot_bars, plot_columns

MAX_NESTED_ROWS = 4  # Of a request's commits or pull requests, and of a resolution's steps.
MAX_FOLLOW_UPS = 2
MAX_BARS = 8
MAX_COLUMNS = 45
UNKNOWN_PROJECT, UNKNOWN_MODEL = "No project", "unrecorded model"
_PROJECT_COLUMNS = ("requests", "commits", "pull_requests", "files", "failures", "corrections")

type Row = dict[str, Any]


class Listing(NamedTuple):
    rows: list[Row]
    left_out: int


class _Interval(NamedTuple):
    name: str
    days: int
    get_start: Callable[[date], date]
    label_format: str


_INTERVALS = (
    _Interval("day", 1, lambda day: day, "%d %b"),
    _Interval("week", 7, lambda day: day - timedelta(day.weekday()), "%d %b"),
    _Interval("month", 30, lambda day: day.replace(day=1), "%b %Y"),
    _Interval("year", 365, lambda day: day.replace(month=1, day=1), "%Y"),
)


def _fill_names(row: Row) -> Row:
    defaults = {"project": UNKNOWN_PROJECT, "model": UNKNOWN_MODEL}
    return row | {key: default for key, default in defaults.items() if key in row and not row[key]}


def build_listings(tables: Mapping[str, pa.Table], top: int) -> dict[str, Listing]:
    """Return the first `top` rows of each list in the documents, with the number of further rows."""
    rows = {name: table.to_pylist() for name, table in tables.items()}
    rows |= {
        "shipped": [row for row in rows["requests"] if row["commits"] or row["pull_requests"]],
        "not_shipped": [row for row in rows["requests"] if not row["commits"] and not row["pull_requests"]],
        "unrequested": [row for row in rows["pull_requests"] + rows["commits"] if not row["request_uri"]],
        "unpriced_models": [row for row in rows["costs_by_model"] if row["unpriced_calls"]],
    }
    return {
        name: Listing(list(map(_fill_names, items[:top])), max(len(items) - top, 0))
        for name, items in rows.items()
    }


def _plot_activity(activity: Mapping[date, Activity], first_day: date, last_day: date) -> dict[str, Plot]:
    day_count = (last_day - first_day).days + 1
    interval = next((item for item in _INTERVALS if day_count <= item.days * MAX_COLUMNS), _INTERVALS[-1])
    starts = (interval.get_start(first_day + timedelta(offset)) for offset in range(day_count))
    sums = dict.fromkeys(starts, Activity())
    for day, values in activity.items():
        start = interval.get_start(day)
        sums[start] = sums.get(start, Activity()).add(values)
    columns = [(f"{start:{interval.label_format}}".lstrip("0"), values) for start, values in sums.items()]
    plots = {}
    if any(values.commits for values in sums.values()):
        commits = [(label, values.commits) for label, values in columns]
        plots["commits"] = plot_columns(f"Commits by {interval.name}", commits)
    if any(values.cost_usd for values in sums.values()):
        costs = [(label, values.cost_usd if values.model_calls else 0) for label, values in columns]
        plots["cost"] = plot_columns(f"Estimated cost by {interval.name}", costs, format_cost)
    return plots


def build_plots(
    listings: Mapping[str, Listing], activity: Mapping[date, Activity], bounds: tuple[date, date] | None
) -> dict[str, Plot]:
    """Return the plots that have data. `bounds` is the first and last day with activity."""
    plots = _plot_activity(activity, *bounds) if bounds else {}
    for key in ("project", "model"):
        rows, left_out = listings[f"costs_by_{key}"]
        if rows:
            bars = [(row[key], row["cost_usd"]) for row in rows[:MAX_BARS]]
            total = len(rows) + left_out
            suffix = f" (top {len(bars)} of {total:,})" if total > len(bars) else ""
            plots[f"costs_by_{key}"] = plot_bars(f"Estimated cost by {key}{suffix}", bars, format_cost)
    return plots


def render_document(template_name: str, report: object, listings: Mapping[str, Listing]) -> str:
    """Render `template_name`. Its `cite(uri)` adds `uri` to `citations`, and returns its number."""
    citations: dict[str, int] = {}
    return render_template(
        template_name,
        report=report,
        citations=citations,
        cite=lambda uri: citations.setdefault(uri, len(citations) + 1),
        max_nested=MAX_NESTED_ROWS,
        max_follow_ups=MAX_FOLLOW_UPS,
        project_columns={name: name.replace("_", " ").capitalize() for name in _PROJECT_COLUMNS},
        min_correction_score=MIN_CORRECTION_SCORE,
        **listings,
    )

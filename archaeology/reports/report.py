"""`Report`: the sections of a work report as DataFrames, markdown, HTML and JSON."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archaeology.files import PathLike
from archaeology.reports.formatting import format_day, truncate_text
from archaeology.reports.models import Activity, Totals
from archaeology.reports.plots import Plot
from archaeology.reports.rendering import Listing, build_listings, build_plots, render_document
from archaeology.writeups.draft import save_document

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

HTML_SUFFIXES = (".html", ".htm")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """The work of a period. It is falsy if the period is empty.

    The DataFrames have every row. The documents list the first `top` rows of each section.

    Attributes:
        totals: The counts of the period, and its `cost_usd`.
    """

    after: date | None
    before: date | None
    project: tuple[str, ...]
    top: int
    totals: Totals
    _tables: Mapping[str, pa.Table]
    _activity: Mapping[date, Activity]

    def _get_frame(self, name: str) -> pd.DataFrame:
        table = self._tables[name]
        frame: pd.DataFrame = table.to_pandas()
        for name in table.schema.names:
            if (
                frame[name].dtype == object
            ):  # Arrow converts a list to a NumPy array, which has no truth value.
                frame[name] = table[name].to_pylist()
        return frame

    @property
    def projects(self) -> pd.DataFrame:
        """A row of counts for each project."""
        return self._get_frame("projects")

    @property
    def requests(self) -> pd.DataFrame:
        """A row for each request that was made or worked on, with its `commits` and `pull_requests`."""
        return self._get_frame("requests")

    @property
    def commits(self) -> pd.DataFrame:
        """A row for each commit, oldest first. `request_uri` is null if no person asked for it."""
        return self._get_frame("commits")

    @property
    def pull_requests(self) -> pd.DataFrame:
        """A row for each pull request that was opened, oldest first."""
        return self._get_frame("pull_requests")

    @property
    def files(self) -> pd.DataFrame:
        """A row for each file with applied edits, most edited first. `uri` cites its last edit."""
        return self._get_frame("files")

    @property
    def errors(self) -> pd.DataFrame:
        """A row for each recurring failure. `steps` are the edits and commands that resolved one of them."""
        return self._get_frame("errors")

    @property
    def corrections(self) -> pd.DataFrame:
        """A row for each correction, highest `score` first."""
        return self._get_frame("corrections")

    @property
    def costs(self) -> pd.DataFrame:
        """A row for each project and model. `cost_usd` estimates at list prices, without `unpriced_calls`."""
        return self._get_frame("costs")

    @property
    def days(self) -> pd.DataFrame:
        """A row for each local day with a commit or a model call."""
        import pandas as pd

        rows = [(day, *activity) for day, activity in self._activity.items()]
        return pd.DataFrame(rows, columns=["day", *Activity._fields])

    @property
    def _bounds(self) -> tuple[date, date] | None:
        """The first and last local days with activity."""
        first_time, last_time = self.totals.first_time, self.totals.last_time
        return (
            (first_time.astimezone().date(), last_time.astimezone().date())
            if first_time and last_time
            else None
        )

    @property
    def period(self) -> str:
        """The period in words. An open end is the first or last day with activity."""
        first_active_day, last_active_day = self._bounds or (None, None)
        first_day, last_day = self.after or first_active_day, self.before or last_active_day
        if first_day and last_day:
            return " to ".join(map(format_day, dict.fromkeys((first_day, last_day))))
        if first_day:
            return f"from {format_day(first_day)}"
        return f"up to {format_day(last_day)}" if last_day else "the whole archive"

    @property
    def title(self) -> str:
        """The heading, with the projects and the period."""
        return f"Work report: {truncate_text(', '.join(self.project), 80) or 'all projects'}, {self.period}"

    @cached_property
    def _listings(self) -> dict[str, Listing]:
        return build_listings(self._tables, self.top)

    @cached_property
    def plots(self) -> dict[str, Plot]:
        """The plots that have data, of "commits", "cost", "costs_by_project" and "costs_by_model"."""
        return build_plots(self._listings, self._activity, self._bounds)

    @cached_property
    def markdown(self) -> str:
        """The report as markdown."""
        return render_document("report.md.j2", self, self._listings)

    @cached_property
    def html(self) -> str:
        """The report as one HTML document with plots. It has no script, and loads no other file."""
        return render_document("report.html.j2", self, self._listings)

    def save(self, path: PathLike, html: bool = False) -> Path:
        """Write a new file, and return its path. An existing file is never overwritten.

        Args:
            path: The file, or a directory to add the next `NNNN-title` file to.
            html: Whether to write HTML even though `path` does not end with `.html`.
        """
        if html or Path(path).suffix.lower() in HTML_SUFFIXES:
            return save_document(path, self.title, self.html, HTML_SUFFIXES[0])
        return save_document(path, self.title, self.markdown)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that `report --json` prints. `left_out` counts the rows beyond `top`."""
        return {
            **{name: getattr(self, name) for name in ("title", "after", "before", "project")},
            "totals": asdict(self.totals),
            "cost_basis": "list-price estimate",
            **{name: table.slice(0, self.top).to_pylist() for name, table in self._tables.items()},
            "left_out": {name: max(len(table) - self.top, 0) for name, table in self._tables.items()},
        }

    def __bool__(self) -> bool:
        return self.totals.sessions > 0

    def __str__(self) -> str:
        return self.markdown

    def __repr__(self) -> str:
        return f"<{self.title}>"

    def _repr_html_(self) -> str:
        return render_document("body.html.j2", self, self._listings)

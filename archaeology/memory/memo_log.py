"""Reading a memo: its numbered searches, the sessions that they returned, and their overlap with a query.

The fields of the result types are keys of the `--json` output.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from archaeology.dates import format_local_day
from archaeology.errors import InputError
from archaeology.filters import FILTER_OPTIONS
from archaeology.memory.memo_file import LoggedResult, OpenEvent, SearchEvent, read_events
from archaeology.text import one_line
from archaeology.text.markdown import escape_inline
from archaeology.text.tokenize import STOP_WORDS, stem_word, tokenize

if TYPE_CHECKING:
    import pandas as pd

    from archaeology.store.snapshot import Snapshot

MAX_QUERY_CHARACTERS = 120
# A fraction of the longer query's terms, so that one word does not duplicate a sentence.
MIN_DUPLICATE_OVERLAP = 0.8
# A fraction of the shorter query's terms, so that two long queries do not overlap by chance.
MIN_PARTIAL_OVERLAP = 0.25
MAX_EARLIER_SEARCHES = 10

type Verdict = Literal["near-duplicate", "partial", "novel"]


def _format_local_minute(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}"


def _format_filter(name: str, value: Any) -> str:
    if value is True:
        return name
    return f"{name}: {', '.join(map(str, value)) if isinstance(value, list) else value}"


@dataclass(slots=True)
class LoggedSearch:
    """One search of a memo, with its reruns and opened hits applied."""

    memo: str
    number: int  # From 1, within its memo.
    id: str
    time: datetime
    query: str
    filters: dict[str, Any]  # By keyword of `ArchaeologyIndex.search`.
    limit: int
    results: list[LoggedResult]  # From the latest run, best first.
    opened: list[str] = field(default_factory=list)
    rerun_at: datetime | None = None

    @property
    def session_ids(self) -> list[str]:
        """The session ids of `results`, best first."""
        return [result.session_id for result in self.results]

    @property
    def last_run_at(self) -> datetime:
        """The time of the latest rerun, or else of the search."""
        return self.rerun_at or self.time

    @property
    def filter_summary(self) -> str:
        """The filters as text, such as `project: blog, shop; require_all`. Empty if there are none."""
        return "; ".join(_format_filter(name, value) for name, value in self.filters.items())

    @property
    def summary(self) -> str:
        """The number, time, query and filters on one line."""
        query = one_line(self.query, MAX_QUERY_CHARACTERS)
        filters = f" ({self.filter_summary})" if self.filters else ""
        return f"search {self.number}, {_format_local_minute(self.last_run_at)}: {query}{filters}"


class MemoContents(NamedTuple):
    searches: list[LoggedSearch]
    unreadable_lines: int


def read_memo(path: Path) -> MemoContents:
    """Replay the events of the memo at `path`. A missing file has no searches."""
    search_by_id: dict[str, LoggedSearch] = {}
    unreadable_lines = 0
    for event in read_events(path):
        if event is None:
            unreadable_lines += 1
        elif isinstance(event, SearchEvent):
            number = len(search_by_id) + 1
            event_fields = (event.search, event.time, event.query, event.filters, event.limit, event.results)
            search_by_id.setdefault(event.search, LoggedSearch(path.stem, number, *event_fields))
        elif search := search_by_id.get(event.search):
            if not isinstance(event, OpenEvent):
                search.results, search.rerun_at = event.results, event.time
            elif event.session_id not in search.opened:
                search.opened.append(event.session_id)
    return MemoContents(list(search_by_id.values()), unreadable_lines)


@dataclass
class ReviewedSession:
    """A session that a logged search returned. `project` and `date` are None if it has left the store."""

    session_id: str
    project: str | None = None
    date: str | None = None
    opened: bool = False
    searches: list[int] = field(default_factory=list)

    @property
    def markdown(self) -> str:
        """The session as a list item."""
        details = ", ".join(filter(None, (self.project, self.date))) or "no longer in the store"
        label = escape_inline(f"{self.session_id} ({details})")
        searches = f"search{'es' * (len(self.searches) > 1)} {', '.join(map(str, self.searches))}"
        return f"- {label}: {searches}{'; **opened**' * self.opened}"


def list_reviewed_sessions(searches: Iterable[LoggedSearch], snapshot: Snapshot) -> list[ReviewedSession]:
    """Return each session that `searches` returned or opened, once, with its metadata from `snapshot`."""
    session_by_id: dict[str, ReviewedSession] = {}
    for search in searches:
        for session_id in dict.fromkeys(search.session_ids + search.opened):
            session = session_by_id.setdefault(session_id, ReviewedSession(session_id))
            session.searches.append(search.number)
            session.opened |= session_id in search.opened
    for session_id, session in session_by_id.items():
        if (row := snapshot.row_by_session_id.get(session_id)) is not None:
            session.project = snapshot.get_column("project")[row]
            session.date = format_local_day(snapshot.get_column("ended_at")[row])
    return list(session_by_id.values())


def _format_table_row(search: LoggedSearch) -> str:
    times = _format_local_minute(search.time)
    if search.rerun_at:
        times += f", rerun {_format_local_minute(search.rerun_at)}"
    query, filters = (
        escape_inline(one_line(text, MAX_QUERY_CHARACTERS)) for text in (search.query, search.filter_summary)
    )
    cells = (search.number, times, query, filters, search.limit, len(search.results), len(search.opened))
    return f"| {' | '.join(map(str, cells))} |"


@dataclass(frozen=True)
class MemoLog:
    """The result of `Memo.log`."""

    memo: str
    searches: list[LoggedSearch]
    reviewed: list[ReviewedSession]
    unreadable_lines: int

    @property
    def markdown(self) -> str:
        """A table of the searches, followed by a list of the sessions that they returned."""
        title = f"# Search memo: {escape_inline(self.memo)}\n"
        if self.unreadable_lines:
            title += f"\nDamaged lines skipped: {self.unreadable_lines}.\n"
        if not self.searches:
            return f"{title}\nNo searches are logged yet."
        header = "| # | Time | Query | Filters | Limit | Results | Opened |\n|--:|---|---|---|--:|--:|--:|"
        rows = map(_format_table_row, self.searches)
        sessions = [session.markdown for session in self.reviewed] or ["None."]
        return "\n".join([title, header, *rows, "\n## Sessions already reviewed\n", *sessions])

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each search, indexed by its number."""
        import pandas as pd

        columns = ["number", "time", "query", "filters", "limit", "session_ids", "opened"]
        rows = [[getattr(search, name) for name in columns] for search in self.searches]
        return pd.DataFrame(rows, columns=columns).set_index("number")

    def __str__(self) -> str:
        return self.markdown

    def _repr_markdown_(self) -> str:
        return self.markdown


@dataclass(frozen=True)
class SearchOverlap:
    """A logged search that has the words `shared` in common with a query."""

    search: LoggedSearch
    overlap: float  # The fraction of the longer query's terms that are shared.
    shared: list[str]
    same_filters: bool

    @property
    def is_duplicate(self) -> bool:
        return self.same_filters and self.overlap >= MIN_DUPLICATE_OVERLAP


@dataclass(frozen=True)
class CheckResult:
    """The result of `Memo.check`."""

    query: str
    verdict: Verdict
    earlier: list[SearchOverlap]  # The most similar first.
    results: list[LoggedResult]  # From the most similar search, if the verdict is near-duplicate.
    new_words: list[str]  # The words of `query` that no search in `earlier` has.

    def __str__(self) -> str:
        if self.verdict == "novel":
            return "novel: no logged search covers this."
        if self.verdict == "near-duplicate":
            closest = self.earlier[0]
            result_lines = [f"  {result.score:.2f}  {result.session_id}" for result in self.results]
            return "\n".join(
                [
                    f"near-duplicate ({closest.overlap:.0%} of words) of {closest.search.summary}",
                    *(result_lines or ["  It found nothing."]),
                    f"`memo diff {closest.search.number}` shows what has changed since.",
                ]
            )
        lines = ["partial: these searches cover part of it."]
        for overlap in self.earlier:
            suffix = "" if overlap.same_filters else ", with other filters"
            lines += [f"  {overlap.search.summary}", f"    covers {', '.join(overlap.shared)}{suffix}"]
        if self.new_words:
            lines.append(f"New words: {', '.join(self.new_words)}")
        return "\n".join(lines)


def _extract_terms(query: str) -> dict[str, str]:
    """Return the tokens of `query` by stem. Stop words are dropped unless there are no other tokens."""
    tokens = tokenize(query)
    keywords = [token for token in tokens if token not in STOP_WORDS]
    return {stem_word(token): token for token in keywords or tokens}


def _to_comparable_filters(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the logged `arguments` without the dedup options, and with the filters on text in lower case."""
    return {
        name: sorted(map(str.lower, arguments[name]))
        if option.value_type == "names" and not option.is_catalog_filter
        else arguments[name]
        for name, option in FILTER_OPTIONS.items()
        if name in arguments
    }


def check_query(query: str, arguments: Mapping[str, Any], searches: Iterable[LoggedSearch]) -> CheckResult:
    """Compare `query` and its serialized filters, `arguments`, with each of `searches`."""
    if not (terms := _extract_terms(query)):
        raise InputError(f"query {query!r} has no words. Give the text that you intend to search for.")
    filters = _to_comparable_filters(arguments)
    latest_overlaps: dict[tuple[str, str], SearchOverlap] = {}  # A repeated search is listed once.
    for search in sorted(searches, key=lambda search: search.last_run_at):
        logged_terms = _extract_terms(search.query)
        shared = [token for stem, token in terms.items() if stem in logged_terms]
        shorter_length, longer_length = sorted((len(terms), len(logged_terms)))
        if shared and len(shared) >= MIN_PARTIAL_OVERLAP * shorter_length:
            same_filters = filters == _to_comparable_filters(search.filters)
            latest_overlaps[search.query, repr(search.filters)] = SearchOverlap(
                search, len(shared) / longer_length, shared, same_filters
            )
    earlier = sorted(
        latest_overlaps.values(),
        key=lambda overlap: (overlap.is_duplicate, overlap.overlap, overlap.search.last_run_at),
        reverse=True,
    )[:MAX_EARLIER_SEARCHES]
    covered_tokens = {token for overlap in earlier for token in overlap.shared}
    new_words = [token for token in terms.values() if token not in covered_tokens]
    if duplicates := [overlap for overlap in earlier if overlap.is_duplicate]:
        return CheckResult(query, "near-duplicate", duplicates, duplicates[0].search.results, new_words)
    return CheckResult(query, "partial" if earlier else "novel", earlier, [], new_words)

"""`ArchaeologyIndex`: the facade that notebooks, commands, the site and the MCP server all call.

Each method imports its stage when called, so that a command loads only what it uses.
"""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from archaeology.dates import Day, get_day_bounds, parse_day
from archaeology.errors import InputError, StoreChangedError
from archaeology.files import PathLike, delete_directory
from archaeology.filters import DEFAULT_DEDUP_THRESHOLD, Names, SearchFilters, normalize_names
from archaeology.reports import DEFAULT_REPORT_ROWS
from archaeology.store.config import Source, drop_corpus_sources, read_sources
from archaeology.store.store import Store, get_default_store_path

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

    from archaeology.browsing import TranscriptPage
    from archaeology.clusters.analysis import Clusters
    from archaeology.events.blame_results import Blame
    from archaeology.events.tables import WorkTables
    from archaeology.hits import Hits
    from archaeology.memory.memo import LabelCandidate, Memo
    from archaeology.progress import ProgressCallback
    from archaeology.publishing.export import Publication
    from archaeology.publishing.live import LiveTables
    from archaeology.ranking.ranker import Ranker
    from archaeology.reports.report import Report
    from archaeology.search.indexer import SearchIndexer
    from archaeology.store.citations import Excerpt, Quote
    from archaeology.store.deletion import Erasure
    from archaeology.store.integrity import Status
    from archaeology.store.models import ScanReport, SessionMetadata
    from archaeology.store.sql import Parameters, TableLoaders
    from archaeology.store.tombstone_file import Tombstone
    from archaeology.tuning.evaluation import Evaluation
    from archaeology.tuning.fitting import Tuning
    from archaeology.tuning.labels import LabelSource
    from archaeology.tuning.suggestions import LabelSuggestion
    from archaeology.writeups.draft import Draft


def _to_absolute_paths(paths: Sequence[PathLike | Sequence[PathLike]]) -> list[str]:
    """Flatten `paths`. A symlink is not resolved, so that a remembered one can be retargeted later."""
    groups = ([item] if isinstance(item, str | os.PathLike) else item for item in paths)
    return [os.path.normpath(Path(path).expanduser().absolute()) for group in groups for path in group]


class ArchaeologyIndex:
    """An archive of AI-assistant sessions.

    Args:
        path: The store's directory. Without it, the archive is temporary and is deleted after use.
        create: Whether to create a missing store. If false, a missing store raises StoreError.

    A writable store of an earlier format is migrated when it is opened, and an interrupted `forget`
    is completed.
    """

    def __init__(self, path: PathLike | None = None, *, create: bool = True) -> None:
        if path is None:
            import tempfile

            directory = tempfile.mkdtemp(prefix="archaeology-")
            # The finalizer is on the store, which hits keep alive for their extractions.
            self.store = Store(directory)
            weakref.finalize(self.store, delete_directory, self.store.path)
        else:
            self.store = Store(path, create)
            if self.store.needs_migration and self.store.writable:
                from archaeology.store.recovery import upgrade_store

                # An unmigrated store can be read. The error recurs, and is raised, on the first write.
                with suppress(OSError):
                    upgrade_store(self.store, self._create_indexer)
            if self.store.has_pending_erasure and self.store.writable:
                from archaeology.store.deletion import resume_erasure

                with suppress(OSError):  # The store may need a repair first. `status --check` reports it.
                    resume_erasure(self.store)

    @classmethod
    def default(cls) -> Self:
        """Open or create the store in `$ARCHAEOLOGY_STORE`, else in the platform's user data directory."""
        return cls(get_default_store_path())

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Open the store at `path`. Raise StoreError if there is none."""
        return cls(path, create=False)

    def __repr__(self) -> str:
        return f"<ArchaeologyIndex of {self.session_count:,} sessions>"

    @property
    def path(self) -> Path:
        """The store's directory, with symlinks resolved."""
        return self.store.path

    @property
    def is_writable(self) -> bool:
        """Whether this process may write to the store. A read-only store can still be searched."""
        return self.store.writable

    @property
    def session_count(self) -> int:
        """The number of stored sessions."""
        return len(self.store.get_snapshot())

    # Archiving

    def _create_indexer(self) -> SearchIndexer:
        from archaeology.search.index import get_index_directory
        from archaeology.search.indexer import SearchIndexer

        return SearchIndexer(get_index_directory(self.store))

    def scan(
        self,
        *paths: PathLike | Sequence[PathLike],
        corpus: str | None = None,
        exclude: str | Sequence[str] = (),
        after: Day = None,
        before: Day = None,
        chat_types: Sequence[str] = (),
        clear: str | Sequence[str] = (),
        progress: ProgressCallback | None = None,
    ) -> ScanReport:
        """Archive new and changed sessions, and remember their sources. Return the counts.

        An option is remembered with `paths`, and applies to later scans of them, of their subdirectories
        and of their parents until it is replaced or cleared. Without `paths`, `exclude` and `clear` change
        every remembered source, and the dates and `chat_types` apply to this scan only.

        Args:
            paths: Files, directories, globs or export zips. With none, the remembered sources are scanned.
            corpus: The corpus that `paths` are added to. Default: the remembered one, else "sessions".
            exclude: Globs of files to skip, in addition to the remembered ones.
            after: Skip sessions that ended before this local day.
            before: Skip sessions that started after this local day.
            chat_types: The OpenClaw chats to read: "direct", "group" or "channel". Default: the last two.
            clear: Remembered options to remove first, by parameter name, or "all".
            progress: Called with the completed and total work.
        """
        from archaeology.store.options import ScanOptions
        from archaeology.store.scanning import scan_sources

        get_day_bounds(after, before)  # Raises for a reversed range.
        days = parse_day(after), parse_day(before)
        options = ScanOptions(
            corpus, normalize_names(exclude), *days, tuple(chat_types), normalize_names(clear)
        )
        return scan_sources(self.store, _to_absolute_paths(paths), options, self._create_indexer, progress)

    @property
    def sources(self) -> list[Source]:
        """The remembered sources, each with its `corpus` and `location`."""
        return read_sources(self.store)

    def drop_corpus(self, name: str) -> list[Source]:
        """Stop scanning the corpus `name`, and return its sources. Its sessions stay until `forget`."""
        return drop_corpus_sources(self.store, name)

    def save(self, path: PathLike) -> None:
        """Copy the archive into the store at `path`, which is created if it is missing."""
        from archaeology.store.merge import save_store

        destination = ArchaeologyIndex(path)
        if destination.path != self.path:
            save_store(self.store, destination.store, destination._create_indexer())

    def merge(
        self,
        other: PathLike,
        progress: ProgressCallback | None = None,
        *,
        report_retained: Callable[[Sequence[SessionMetadata]], None] | None = None,
    ) -> dict[str, int]:
        """Import another store's sessions and tombstones. Return the number of sessions with each outcome.

        Args:
            other: The other store's directory, which is not modified.
            progress: Called with the completed and total work.
            report_retained: Called with the sessions that stay here although `other` has forgotten them.
        """
        from archaeology.store.merge import merge_stores

        other_store = Store(other, create=False)
        return merge_stores(self.store, other_store, self._create_indexer(), progress, report_retained)

    def forget(
        self,
        *,
        confirm: Callable[[list[SessionMetadata]], bool] | None = None,
        report: Callable[[Erasure], None] | None = None,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
    ) -> list[str]:
        """Permanently erase the selected sessions, their subagents and their copied history. Return the ids.

        The filters `after`, `before`, `project`, `source`, `corpus` and `sessions` are those of `search`.
        At least one is required.

        Args:
            confirm: Called with the selected sessions. If it returns false, nothing is erased.
            report: Called with the result, which also names the copies and the dropped sources.
        """
        from archaeology.store.deletion import forget_sessions

        erasure = forget_sessions(self.store, SearchFilters.from_arguments(locals()), confirm)
        if report:
            report(erasure)
        return erasure.forgotten

    def list_tombstones(self) -> list[Tombstone]:
        """Return the tombstone of each forgotten session, oldest first."""
        from archaeology.store.tombstone_file import read_tombstone_file

        return read_tombstone_file(self.store).list_tombstones()

    def lift_tombstones(self, references: str | Sequence[str]) -> list[str]:
        """Let `scan` and `merge` restore forgotten sessions. Return the ids of the lifted tombstones.

        Args:
            references: One or more tombstone ids, session ids or native ids, or "all".
        """
        from archaeology.store.deletion import lift_tombstones

        return lift_tombstones(self.store, normalize_names(references))

    def repair(self) -> list[str]:
        """Repair the store, and return the ids of the sessions that are lost.

        This rebuilds a missing catalog, quarantines damaged Parquet files and adopts those that the
        catalog lacks. `scan` restores the lost sessions whose source files still exist.
        """
        from archaeology.store.recovery import repair_store

        return repair_store(self.store)

    def status(self, check: bool = False) -> Status:
        """Return the store's size and counts. With `check`, also verify every Parquet file's checksums."""
        from archaeology.events.prices import read_prices
        from archaeology.store.integrity import get_store_status

        if not check:
            return get_store_status(self.store, check)
        from archaeology.artifacts.scoring import load_answer_weights

        return get_store_status(self.store, check, [read_prices, load_answer_weights])

    # Searching

    @cached_property
    def ranker(self) -> Ranker:
        """The store's ranker, which the functions in `archaeology.tuning` take."""
        from archaeology.ranking.ranker import Ranker

        return Ranker(self.store)

    def _resolve_kinds(self, filters: SearchFilters) -> SearchFilters:
        """Limit `filters` to the sessions that have an artifact of a kind in `filters.kind`."""
        if not filters.kind:
            return filters
        from archaeology.artifacts.table import restrict_to_kinds

        return restrict_to_kinds(self.store, filters, filters.kind)

    def search(
        self,
        query: str,
        top: int = 5,
        explain: bool = False,
        exclude: Names = (),
        *,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
        dedup: bool = False,
        dedup_threshold: float = DEFAULT_DEDUP_THRESHOLD,
        keep_variants: bool = False,
        memo: str | None = None,
    ) -> Hits:
        """Return the sessions that best match `query`.

        A session must pass every filter that is set. A filter that takes names takes one or several.

        Args:
            query: Keywords, a question or a pasted error.
            top: The maximum number of hits.
            explain: Whether to set each hit's `explanation`.
            exclude: Drop sessions that contain any of these words or phrases.
            after: Only sessions active on or after this local day, given as a date or as text.
            before: Only sessions active on or before this local day.
            project: Only these projects, by name, repository or directory.
            source: Only these formats, such as "claude-code".
            corpus: Only these corpora.
            sessions: Only these sessions, by id or by the ending of a path. An empty list selects nothing.
            kind: Only sessions with a "fix", "decision", "command", "rejection" or "config" artifact.
            require_all: Whether a session must contain every word of `query`.
            preset: Rank with "classic", "fast-moving", "stable", "code-heavy", "prose" or "no-markers".
            weights: Rank with these weights, by signal name, instead of the store's.
            dedup: Whether to group the hits that have the same answer under the best one.
            dedup_threshold: The word overlap, from 0 to 1, above which two answers are the same.
            keep_variants: Whether answers that differ in a version or path stay separate hits.
            memo: The name of the memo in which to log the search. None logs nothing.
        """
        from archaeology.hits import Hits, SearchHit

        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        if dedup:
            from archaeology.artifacts.dedup import rank_duplicate_groups

            ranking, groups = rank_duplicate_groups(
                self.ranker, query, top, filters, dedup_threshold, keep_variants, filters.kind
            )
            hits = [SearchHit(self.store, group.match, explain, filters.kind, group) for group in groups]
        else:
            ranking = self.ranker.rank_sessions(query, top, filters)
            hits = [SearchHit(self.store, match, explain, filters.kind) for match in ranking.matches]
        if memo:
            self.memo(memo).record_search(
                query,
                filters,
                top,
                [hit.match for hit in hits],
                dedup_threshold=dedup_threshold if dedup else None,
                keep_variants=dedup and keep_variants,
            )
        return Hits(self.store, ranking, hits, filters.kind)

    def signals(
        self,
        query: str,
        measures: bool = False,
        *,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        exclude: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Return a row for each candidate session, best first, and a column for each signal.

        The filters `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`,
        `require_all`, `preset` and `weights` are those of `search`.

        Args:
            query: Keywords, a question or a pasted error.
            measures: Whether to add the signals' input columns. A custom signal receives that frame.
        """
        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        candidates = self.ranker.find_candidates(query, filters)
        order = candidates.compute_order(candidates.compute_scores(self.ranker.get_weights(filters)))
        frame = candidates.to_frame().take(order).reset_index(drop=True)
        return frame if measures else frame.set_index("session_id").filter(list(candidates.values))

    def add_signal(self, compute: Callable[[pd.DataFrame], Any], name: str = "", weight: float = 0.0) -> None:
        """Add a custom signal to this object's searches.

        Args:
            compute: Takes the frame of `signals(query, measures=True)`; returns a value from 0 to 1 per row.
            name: The signal's column name. Default: the name of `compute`.
            weight: Its weight, unless the store has saved one for it.
        """
        self.ranker.add_signal(name or compute.__name__, compute, weight)

    def memo(self, name: str | None = None) -> Memo:
        """Return the log of searches called `name`, or the default one."""
        from archaeology.memory.memo import Memo

        return Memo(self.store, name, self.search)

    # Reading

    def _record_opened_session(self, session_id: str) -> None:
        from archaeology.memory.memo import record_opened_session

        record_opened_session(self.store, session_id)

    def show(self, uri: str, context: int = 2, *, memo: bool = False) -> Excerpt:
        """Return a cited message and the messages around it.

        Args:
            uri: A citation, or a session id for that session's first message.
            context: The number of messages on each side.
            memo: Whether to mark the session as opened in the latest logged search that returned it.
        """
        from archaeology.store.citations import read_excerpt

        if context < 0:
            raise InputError(f"context must be at least 0, got {context}.")
        excerpt = self.store.read_snapshot(lambda snapshot: read_excerpt(snapshot, uri, context))
        if memo:
            self._record_opened_session(excerpt.session.session_id)
        return excerpt

    def read_transcript(
        self, uri: str, page: int | None = None, *, page_size: int = 80, memo: bool = False
    ) -> TranscriptPage:
        """Return a page of a session's messages, and its related sessions.

        Args:
            uri: A citation or a session id. One that does not resolve raises CitationNotFoundError.
            page: The page number, from 1. Default: the page with the cited message.
            page_size: The number of messages on a page.
            memo: Whether to mark the session as opened in the latest logged search that returned it.
        """
        from archaeology.browsing import read_transcript_page

        transcript = self.store.read_snapshot(
            lambda snapshot: read_transcript_page(snapshot, uri, page, page_size)
        )
        if memo:
            self._record_opened_session(transcript.session.session_id)
        return transcript

    def quote(self, uri: str) -> Quote:
        """Return the artifact at the citation `uri`, or else the message there, for use in a ledger."""
        from archaeology.artifacts.extractor import quote_citation

        return quote_citation(self.store, uri)

    def get_session(self, session_id: str) -> SessionMetadata:
        """Return the metadata of the session `session_id`. Raise InputError if there is none."""
        return self.store.get_snapshot().get_session(session_id)

    def list_recent_sessions(self, limit: int = 10) -> list[SessionMetadata]:
        """Return the metadata of the `limit` sessions that ended last, newest first."""
        from archaeology.browsing import list_recent_sessions

        return list_recent_sessions(self.store.get_snapshot(), limit)

    def list_filter_values(self) -> dict[str, list[str]]:
        """Return the valid values of the filters `project`, `source`, `corpus`, `kind` and `preset`."""
        from archaeology.browsing import list_filter_values

        return list_filter_values(self.store.get_snapshot())

    # SQL

    @cached_property
    def _scratch_store(self) -> Store:
        """A temporary store, for the derived files of a read-only one."""
        return ArchaeologyIndex().store

    def _open_work_tables(self) -> WorkTables:
        from archaeology.events.tables import WorkTables

        return WorkTables(self.store, lambda: self._scratch_store)

    def _build_table_loaders(self, progress: ProgressCallback | None) -> TableLoaders:
        @cache
        def load_artifacts() -> pa.Table:
            from archaeology.artifacts.recurrence import add_recurrence_columns
            from archaeology.artifacts.table import load_artifact_table

            return add_recurrence_columns(load_artifact_table(self.store, progress), self.store)

        return {
            "artifacts": lambda connection: connection.register("artifacts", load_artifacts()),
            **self._open_work_tables().build_loaders(progress),
        }

    def sql(
        self, statement: str, parameters: Parameters = None, progress: ProgressCallback | None = None
    ) -> pd.DataFrame:
        """Run DuckDB SQL over `sessions`, `messages`, `artifacts` and the work tables, such as `commits`.

        Args:
            statement: The SQL text.
            parameters: A sequence for `?` placeholders, or a mapping for `$name` placeholders.
            progress: Called with the completed and total work while a derived table is being updated.
        """
        from archaeology.store.sql import fetch_frame

        return fetch_frame(self.store, statement, parameters, self._build_table_loaders(progress))

    def iter_sql_rows(
        self, statement: str, parameters: Parameters = None, progress: ProgressCallback | None = None
    ) -> Iterator[dict[str, Any]]:
        """Run `statement` with `parameters` and `progress` as `sql` does, and stream a dict for each row.

        Iteration raises `StoreChangedError` if a writer meanwhile deletes a file that is still to be read.
        """
        from archaeology.store.sql import iter_rows

        return iter_rows(self.store, statement, parameters, self._build_table_loaders(progress))

    def sql_rows(self, statement: str, parameters: Parameters = None) -> list[dict[str, Any]]:
        """Run `statement` with `parameters` as `sql` does, and return a dict for each row."""
        while True:
            with suppress(StoreChangedError):
                return list(self.iter_sql_rows(statement, parameters))

    def update_work_tables(self, progress: ProgressCallback | None = None) -> None:
        """Update all work tables in one pass, calling `progress`. Otherwise each is updated when used."""
        self._open_work_tables().update(progress=progress)

    def blame(
        self,
        target: PathLike,
        *,
        project: Names = None,
        top: int = 10,
        progress: ProgressCallback | None = None,
    ) -> Blame:
        """Return the sessions behind a commit or a file, each with its request, reason and patch.

        Args:
            target: A short or full SHA, or the path of a file or directory: absolute, relative to the
                current directory, or its last components.
            project: Only these projects, by name or directory.
            top: The maximum number of entries.
            progress: Called with the completed and total work while the work tables are being updated.
        """
        from archaeology.events.blame import find_blame

        tables, projects = self._open_work_tables(), normalize_names(project)
        return find_blame(self.store, tables, os.fspath(target), projects, top, progress)

    @property
    def sessions(self) -> pd.DataFrame:
        """A row for each session, oldest first."""
        return self.sql("select * from sessions order by started_at, session_id")

    @property
    def messages(self) -> pd.DataFrame:
        """A row for each message, ordered by `session_id` and `seq`."""
        return self.sql("select * from messages order by session_id, seq")

    @property
    def artifacts(self) -> pd.DataFrame:
        """A row for each fix, decision, command, rejection and config. The first use extracts them all."""
        return self.sql("select * from artifacts order by session_id, seq, kind")

    @property
    def tool_calls(self) -> pd.DataFrame:
        """A row for each tool call, with the status of its result."""
        return self.sql("select * from tool_calls order by timestamp, session_id, seq")

    @property
    def edits(self) -> pd.DataFrame:
        """A row for each file that a call changed, or tried to change."""
        return self.sql("select * from edits order by timestamp, session_id, seq")

    @property
    def commits(self) -> pd.DataFrame:
        """A row for each commit made in a session."""
        return self.sql("select * from commits order by timestamp, session_id, seq")

    @property
    def errors(self) -> pd.DataFrame:
        """A row for each failed call, with the line that states the error."""
        return self.sql("select * from errors order by timestamp, session_id, seq")

    @property
    def user_corrections(self) -> pd.DataFrame:
        """A row for each message in which the person rejects or corrects the assistant."""
        return self.sql("select * from user_corrections order by timestamp, session_id, seq")

    @property
    def usage(self) -> pd.DataFrame:
        """A row for each model call, with its tokens and its estimated cost at list prices."""
        return self.sql("select * from usage order by timestamp, session_id, seq")

    # Tuning

    @property
    def weights(self) -> dict[str, float]:
        """The weight of each signal. Assigning saves new weights in the store.

        Assigning None resets both these and `answer_weights`.
        """
        return self.ranker.get_weights()

    @weights.setter
    def weights(self, weights: Mapping[str, float] | None) -> None:
        from archaeology.ranking.weights import normalize_weights, save_weights

        save_weights(self.store, None if weights is None else normalize_weights(weights, self.ranker.signals))
        if weights is None:
            self.answer_weights = None

    @property
    def answer_weights(self) -> dict[str, dict[str, float]]:
        """The weight of each passage signal under "answer", and what "answer_if_error" adds for errors.

        Assigning saves new weights in the store, and None resets them. An omitted signal has its default.
        """
        from archaeology.artifacts.scoring import load_store_model

        return load_store_model(self.store).answer_weights

    @answer_weights.setter
    def answer_weights(self, weights: Mapping[str, Mapping[str, float]] | None) -> None:
        from archaeology.artifacts.scoring import save_answer_weights

        save_answer_weights(self.store, weights)

    def answer_signals(
        self, query: str, top: int = 1, *, sessions: Names = None, any_of: str | Sequence[str] = ()
    ) -> pd.DataFrame:
        """Return a row for each passage that the hits' extractions are selected from, in session order.

        The columns are `query`, `session_id`, `uri`, `origin`, `text`, `score` and one for each signal.
        The scores of one session sum to 1.

        Args:
            query: Keywords, a question or a pasted error.
            top: The maximum number of hits.
            sessions: Only these sessions, as in `search`.
            any_of: Fragments of the answer. With them, `holds_answer` marks the passages that have one.
        """
        from archaeology.tuning.answers import build_query_passage_table
        from archaeology.tuning.labels import require_fragments

        filters = SearchFilters.from_arguments({"sessions": sessions})
        return build_query_passage_table(self.ranker, query, top, filters, require_fragments(any_of))

    def add_answer_signal(
        self, compute: Callable[[pd.DataFrame], Any], name: str = "", weight: float = 0.0
    ) -> None:
        """Add a custom passage signal to this object's extractions.

        Args:
            compute: Takes one session's rows of `answer_signals`, without `score` and the custom signals;
                returns a value from 0 to 1 per row.
            name: The signal's column name. Default: the name of `compute`.
            weight: Its weight in log-odds, which may be negative, unless the store has saved one for it.
        """
        from archaeology.artifacts.scoring import add_custom_signal

        add_custom_signal(self.store, name or compute.__name__, compute, weight)

    def label(
        self,
        query: str,
        relevant: str | Sequence[str],
        style: str | None = None,
        any_of: str | Sequence[str] = (),
    ) -> list[str]:
        """Record which sessions answer a query, replacing its earlier label. Return their ids.

        Args:
            query: The query text.
            relevant: One or more session ids, citations or path endings.
            style: A category for the evaluation report, such as "keywords", "question" or "error".
            any_of: One or more fragments of the answer. An extraction that holds any of them is right.
        """
        from archaeology.tuning.labels import add_label

        return add_label(self.store, query, relevant, style, any_of)

    def list_labels(self) -> list[dict[str, Any]]:
        """Return the store's labels, each with `query`, `relevant`, `style` and, if it has any, `any_of`."""
        from archaeology.tuning.labels import list_stored_labels

        return list_stored_labels(self.store)

    def has_label(self, query: str) -> bool:
        """Return whether the store has a label for `query`."""
        from archaeology.tuning.labels import find_unlabelled_queries

        return not find_unlabelled_queries(self.store, [query])

    def find_label_candidates(self) -> list[LabelCandidate]:
        """Return each unlabelled `query` in any memo, with the `session_ids` of the hits that were opened."""
        from archaeology.memory.memo import find_label_candidates, read_all_searches
        from archaeology.tuning.labels import find_unlabelled_queries

        candidates = find_label_candidates(self.store, read_all_searches(self.store))
        unlabelled_queries = set(
            find_unlabelled_queries(self.store, [candidate.query for candidate in candidates])
        )
        return [candidate for candidate in candidates if candidate.query in unlabelled_queries]

    def suggest_labels(
        self, top: int = 10, progress: ProgressCallback | None = None
    ) -> list[LabelSuggestion]:
        """Propose labels from resolved errors and commit subjects, newest first. `label` saves one.

        Args:
            top: The maximum number of suggestions.
            progress: Called with the completed and total work while the work tables are being updated.
        """
        from archaeology.tuning.suggestions import suggest_labels

        self.update_work_tables(progress)
        return suggest_labels(self.store, self.sql_rows, top)

    def evaluate(
        self,
        labels: LabelSource = None,
        *,
        progress: ProgressCallback | None = None,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        exclude: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> Evaluation:
        """Measure hit rates and answer rates on labels, and add them to the store's tuning reports.

        The filters `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`,
        `require_all`, `preset` and `weights` are those of `search`.

        Args:
            labels: A JSONL or CSV file, a DataFrame or a list of dicts. Default: the store's labels.
            progress: Called with the completed and total number of queries.
        """
        from archaeology.tuning.evaluation import evaluate_ranking

        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        return evaluate_ranking(self.ranker, labels, filters, progress)

    def tune(
        self, labels: LabelSource = None, save: bool = False, *, progress: ProgressCallback | None = None
    ) -> Tuning:
        """Fit and cross-validate the weights, and add the result to the store's tuning reports.

        Args:
            labels: A JSONL or CSV file, a DataFrame or a list of dicts. Default: the store's labels.
            save: Whether to save the fitted weights, unless they do worse on held-out queries. The answer
                weights, which are fitted to the labels with `any_of`, are saved only if they do better.
            progress: Called with the completed and total number of queries.
        """
        from archaeology.tuning.fitting import tune_weights

        return tune_weights(self.ranker, labels, save, progress)

    # Write-ups, clusters and the site

    def postmortem(
        self,
        query: str = "",
        template: PathLike | None = None,
        *,
        commit: str | None = None,
        error: str | None = None,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        exclude: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> Draft:
        """Draft the postmortem of an incident from cited quotations.

        The filters `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`,
        `require_all`, `preset` and `weights` are those of `search`.

        Args:
            query: Words that describe the incident. Optional if `sessions` is given.
            template: A Jinja template file to use instead of the built-in one.
            commit: The SHA of a commit to start from, instead of `query`.
            error: An error line, or its signature in `errors`, to start from instead of `query`.
        """
        from archaeology.writeups.draft import create_draft

        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        tables = self._open_work_tables()
        return create_draft(
            "postmortem", self.ranker, tables, filters, template, query=query, commit=commit, error=error
        )

    def adr(
        self,
        query: str = "",
        template: PathLike | None = None,
        *,
        commit: str | None = None,
        error: str | None = None,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        exclude: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> Draft:
        """Draft an architecture decision record, in MADR form, from cited quotations.

        The filters `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`,
        `require_all`, `preset` and `weights` are those of `search`.

        Args:
            query: Words that describe the decision. Optional if `sessions` is given.
            template: A Jinja template file to use instead of the built-in one.
            commit: The SHA of a commit to start from, instead of `query`.
            error: An error line, or its signature in `errors`, to start from instead of `query`.
        """
        from archaeology.writeups.draft import create_draft

        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        tables = self._open_work_tables()
        return create_draft(
            "adr", self.ranker, tables, filters, template, query=query, commit=commit, error=error
        )

    def report(
        self,
        *,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        top: int = DEFAULT_REPORT_ROWS,
        progress: ProgressCallback | None = None,
    ) -> Report:
        """Report what was asked and shipped, what failed and what it cost. Each event counts on its own day.

        Args:
            after: The first local day of the period. Default: the start of the archive.
            before: The last local day of the period. Default: the end of the archive.
            project: Only these projects, by name or directory. An unknown one raises InputError.
            top: The maximum number of rows in each list of the documents.
            progress: Called with the completed and total work while the work tables are being updated.
        """
        from archaeology.reports.builder import create_report, validate_arguments

        filters = SearchFilters.from_arguments(locals())
        validate_arguments(self.store, filters, top)
        return create_report(self.store, self._open_work_tables(), filters, top, progress)

    @cached_property
    def clusters(self) -> Clusters:
        """The archive's recurring topics, as of the last `clusters.rebuild()`."""
        from archaeology.clusters.analysis import Clusters

        return Clusters(self.store)

    def publish(
        self,
        out: PathLike,
        query: str = "",
        *,
        top: int = 20,
        everything: bool = False,
        transcripts: bool = False,
        progress: ProgressCallback | None = None,
        after: Day = None,
        before: Day = None,
        project: Names = (),
        source: Names = (),
        corpus: Names = (),
        sessions: Names = None,
        kind: Names = (),
        exclude: Names = (),
        require_all: bool = False,
        preset: str | None = None,
        weights: Mapping[str, float] | None = None,
    ) -> Publication:
        """Export the selected sessions as a SQLite file and a metadata file for plain Datasette.

        The filters `after`, `before`, `project`, `source`, `corpus`, `sessions`, `kind`, `exclude`,
        `require_all`, `preset` and `weights` are those of `search`.

        Args:
            out: The output directory.
            query: Select only the sessions that match this text well.
            top: The maximum number of sessions that `query` selects.
            everything: Whether to select every session. It cannot be combined with `query` or a filter.
            transcripts: Whether to include the sessions' messages.
            progress: Called with the completed and total work.
        """
        from archaeology.publishing.export import publish

        filters = self._resolve_kinds(SearchFilters.from_arguments(locals()))
        return publish(
            self.ranker,
            out,
            query,
            filters,
            top=top,
            everything=everything,
            transcripts=transcripts,
            progress=progress,
        )

    def open_site_tables(self) -> LiveTables:
        """Return the SQLite mirror of the archive that the site serves.

        Its file is in the store, or in a temporary directory if the store is read-only.
        """
        from archaeology.publishing.live import LiveTables

        return LiveTables(self.store, self.store if self.is_writable else self._scratch_store)

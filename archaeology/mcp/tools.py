"""The tools. Agents are shown each method's docstring and annotations; `build_server` names them."""

from itertools import islice
from typing import Annotated, Literal

from msgspec.structs import asdict
from pydantic import Field

from archaeology import MAX_MEMBERS_PER_PAGE, SORT_ORDERS, ClusterListing, SearchHit
from archaeology.filters import SearchFilters
from archaeology.mcp import results
from archaeology.mcp.archive import ArchiveLoader, BackgroundSync
from archaeology.mcp.arguments import OffsetArgument, QueryArgument, TagsArgument
from archaeology.mcp.results import MAX_LIST_ITEMS, MAX_QUOTED_CHARACTERS, paginate_text, truncate_texts
from archaeology.memory.host import HostMemory, Where

MAX_CITED_CHARACTERS = MAX_QUOTED_CHARACTERS // 2
MAX_MATCHED_LINES = 3


def _summarize_hit(hit: SearchHit, extraction: str) -> results.HitSummary:
    overrides = {"matches": hit.matches[:MAX_MATCHED_LINES], "duplicates": len(hit.duplicates)}
    return results.HitSummary.model_validate({**hit.to_dict(), **overrides, "extraction": extraction})


def _paginate_clusters(listing: ClusterListing, top: int, offset: int) -> results.ClusterListResult:
    clusters, total = listing.clusters[offset : offset + top], len(listing.clusters)
    has_more = offset + top < total
    page = results.Pagination(
        offset=offset,
        returned=len(clusters),
        total=total,
        has_more=has_more,
        next_offset=offset + top if has_more else None,
    )
    return results.ClusterListResult.model_validate({**asdict(listing), "clusters": clusters, "page": page})


class Tools:
    """The state that the tools share. Searches are logged in the memo `memo_name`, unless it is None."""

    def __init__(self, loader: ArchiveLoader, memo_name: str | None) -> None:
        self._loader, self._memo_name, self._sync = loader, memo_name, BackgroundSync()

    def search_sessions(
        self,
        query: QueryArgument,
        filters: SearchFilters,
        top: Annotated[int, Field(ge=1, le=MAX_LIST_ITEMS)] = 5,
        dedup: Annotated[bool, Field(description="Group the hits that have the same answer.")] = False,
    ) -> results.SearchResult:
        """Search past AI-assistant sessions for a fix, decision, command, config or dead end.

        Each hit has the answer quoted, and a citation. If `confident` is false, try other words.
        """
        archive = self._loader.get_archive()
        hits = archive.search(query, top, dedup=dedup, memo=self._memo_name, **filters.to_arguments())
        notices = hits.notices
        if filters.corpus and not hits:
            notices.append(f"The store's corpora are: {', '.join(archive.status().corpora)}.")
        extractions = truncate_texts([hit.extraction for hit in hits])
        summaries = list(map(_summarize_hit, hits, extractions, strict=True))
        return results.SearchResult(query=query, confident=hits.confident, notices=notices, hits=summaries)

    def open_citation(
        self,
        uri: Annotated[
            str, Field(max_length=2000, description="An archaeology:// citation or a session id.")
        ],
        context: Annotated[int, Field(ge=0, le=10, description="Messages to show on each side.")] = 2,
        offset: OffsetArgument = 0,
    ) -> results.ExcerptResult:
        """Open a citation: the cited message among its neighbours. Open a neighbour's uri to read further."""
        excerpt = self._loader.get_archive().show(uri, context, memo=self._memo_name is not None)
        fields = excerpt.to_dict()
        cited_text, next_offset = paginate_text(excerpt.message.text, offset, MAX_CITED_CHARACTERS)
        context_texts = [message["text"] for message in fields["messages"] if not message["cited"]]
        truncated_texts = iter(truncate_texts(context_texts, MAX_QUOTED_CHARACTERS - len(cited_text)))
        for message in fields["messages"]:
            message["text"] = cited_text if message["cited"] else next(truncated_texts)
        return results.ExcerptResult(**fields, derived=excerpt.session.derived, next_offset=next_offset)

    def blame_target(
        self,
        target: Annotated[
            str, Field(min_length=1, max_length=2000, description="A commit's SHA, or a file or directory.")
        ],
        filters: SearchFilters,
        top: Annotated[int, Field(ge=1, le=MAX_LIST_ITEMS)] = 5,
    ) -> results.BlameResult:
        """Learn why a commit was made or a file was changed: the request, the stated reason and the patch."""
        blame = self._loader.get_archive().blame(target, project=filters.project, top=top)
        rows = blame.to_rows()
        fields = [(row, name) for row in rows for name in ("request", "reason", "body", "patch") if row[name]]
        for (row, name), text in zip(
            fields, truncate_texts([row[name] for row, name in fields]), strict=True
        ):
            row[name] = text
        return results.BlameResult(
            notices=blame.notices, entries=list(map(results.BlameSummary.model_validate, rows))
        )

    def list_clusters(
        self,
        top: Annotated[int, Field(ge=1, le=MAX_MEMBERS_PER_PAGE)] = MAX_LIST_ITEMS,
        offset: OffsetArgument = 0,
    ) -> results.ClusterListResult:
        """List the recurring topics, largest first, as last analysed. Verify a topic before relying on it."""
        return _paginate_clusters(self._loader.get_archive().clusters.list(), top, offset)

    def fetch_cluster(
        self,
        cluster_id: Annotated[str, Field(max_length=100, description="A cluster's id, or noise.")],
        top: Annotated[int, Field(ge=1, le=MAX_MEMBERS_PER_PAGE)] = MAX_LIST_ITEMS,
        offset: OffsetArgument = 0,
        sort: Annotated[str, Field(json_schema_extra={"enum": [*SORT_ORDERS]})] = "representative",
    ) -> results.MemberListResult:
        """Read a page of one cluster's members, each an excerpt with citations."""
        page = self._loader.get_archive().clusters.show(cluster_id, top, offset, sort)
        return results.MemberListResult.model_validate(page)

    def rebuild_clusters(
        self,
        method: Literal["svd", "umap"] | None = None,
        components: int | None = None,
        neighbors: int | None = None,
        min_dist: float | None = None,
        min_cluster_size: int | None = None,
        min_samples: int | None = None,
        selection_method: Literal["eom", "leaf"] | None = None,
        selection_epsilon: float | None = None,
        allow_single_cluster: bool | None = None,
        seed: int | None = None,
    ) -> results.ClusterListResult:
        """Recompute the topics, replacing the last analysis. It can take half a minute.

        Call it when the clusters are missing or stale, before curating and not after. The defaults suit most.
        """
        listing = self._loader.get_archive().clusters.rebuild(
            method=method,
            components=components,
            neighbors=neighbors,
            min_dist=min_dist,
            min_cluster_size=min_cluster_size,
            min_samples=min_samples,
            selection_method=selection_method,
            selection_epsilon=selection_epsilon,
            allow_single_cluster=allow_single_cluster,
            seed=seed,
        )
        return _paginate_clusters(listing, MAX_LIST_ITEMS, 0)

    def start_sync(self) -> results.SyncStatusResult:
        """Start loading what is new in the sources that the user has indexed, and return immediately.

        Searching works meanwhile. memory_sync_status reports when it is done.
        """
        self._sync.start_worker(self._loader.get_archive())
        return self.get_sync_status()

    def get_sync_status(self) -> results.SyncStatusResult:
        """Report the state of this server's latest sync, and the store's corpora."""
        sync_state = dict(self._sync.state)  # Copied first, so that "done" never comes with older counts.
        store_status = self._loader.get_archive().status()
        corpora = dict(islice(store_status.corpora.items(), MAX_LIST_ITEMS))
        return results.SyncStatusResult(**sync_state, sessions=store_status.sessions, corpora=corpora)

    def check_memo(self, query: QueryArgument, filters: SearchFilters) -> results.MemoCheckResult:
        """Report whether a search was already run, without running it. You may still run it."""
        report = self._loader.get_archive().memo(self._memo_name).check(query, **filters.to_arguments())
        earlier_searches = [
            results.EarlierSearch(
                number=item.search.number,
                query=item.search.query,
                filters=item.search.filter_summary,
                overlap=item.overlap,
                same_filters=item.same_filters,
            )
            for item in report.earlier
        ]
        return results.MemoCheckResult(
            verdict=report.verdict,
            earlier=earlier_searches,
            results=list(map(results.EarlierResult.model_validate, report.results)),
            new_words=report.new_words,
        )

    def recall_host_memory(
        self,
        directory: Annotated[
            str | None, Field(description="The exact directory. Default: the server's working directory.")
        ] = None,
        tags: TagsArgument = (),
    ) -> results.HostRecallResult:
        """Recall the rules and the latest log lines that the user keeps for a directory of this machine."""
        matches = HostMemory().recall(Where(directory, tags))
        listed_matches = matches[:MAX_LIST_ITEMS]
        # Logs are newest first, so that truncation removes the oldest lines.
        texts = truncate_texts(
            [text for match in listed_matches for text in (match.rules, "\n".join(map(str, match.log[::-1])))]
        )
        scopes = [
            results.ScopeNotes(slug=match.scope.slug, directory=match.scope.directory, rules=rules, log=log)
            for match, rules, log in zip(listed_matches, texts[::2], texts[1::2], strict=True)
        ]
        return results.HostRecallResult(scopes=scopes, left_out=len(matches) - len(listed_matches))

    def draft_writeup(
        self,
        query: QueryArgument,
        filters: SearchFilters,
        kind: Literal["postmortem", "adr"] = "postmortem",
        offset: OffsetArgument = 0,
    ) -> results.DraftResult:
        """Draft a postmortem or an ADR from cited quotations of past sessions. No file is written."""
        archive = self._loader.get_archive()
        create_draft = archive.postmortem if kind == "postmortem" else archive.adr
        document = create_draft(query, **filters.to_arguments())
        markdown, next_offset = paginate_text(str(document), offset)
        return results.DraftResult(confident=bool(document), markdown=markdown, next_offset=next_offset)

    def create_report(
        self,
        filters: SearchFilters,
        after: Annotated[str | None, Field(description="The first local day, such as 2026-05-08.")] = None,
        before: Annotated[str | None, Field(description="The last local day.")] = None,
        top: Annotated[int, Field(ge=1, le=MAX_LIST_ITEMS, description="Rows in each list.")] = 5,
        offset: OffsetArgument = 0,
    ) -> results.ReportResult:
        """Report a period's requests, commits, most-edited files, recurring errors, corrections and cost."""
        archive = self._loader.get_archive()
        report = archive.report(after=after, before=before, project=filters.project, top=top)
        markdown, next_offset = paginate_text(report.markdown, offset)
        return results.ReportResult(markdown=markdown, next_offset=next_offset)

"""The parameters and results of `Clusters`. msgspec encodes each result to the JSON that the commands print.

Times are ISO 8601 strings in UTC, such as `2026-05-08T09:30:00Z`.
"""

import sys
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import msgspec
from msgspec import Meta, Struct, field

from archaeology.errors import InputError

NOISE_ID = "noise"
MAX_MEMBERS_PER_PAGE = 50
MAX_EXCERPT_BYTES, MAX_EXCERPT_BYTES_PER_PAGE = 2_000, 12_000
MAX_CITATIONS_PER_MEMBER, MAX_CITATIONS_PER_PAGE = 5, 50

# Not a `type` statement, which pydantic would turn into a `$ref` in the MCP tool schemas.
SortOrder = Literal["representative", "score_desc", "score_asc", "date_desc", "date_asc"]
SORT_ORDERS: tuple[SortOrder, ...] = get_args(SortOrder)

_ALLOWED_VALUES = {
    "method": "svd or umap",
    "components": "an integer from 2 to 500",
    "neighbors": "an integer from 2 to 200",
    "min_dist": "a number from 0 to 1",
    "min_cluster_size": "an integer from 2 to 1,000,000",
    "min_samples": "an integer from 1 to 1,000,000",
    "selection_method": "eom or leaf",
    "selection_epsilon": "a finite number, zero or more",
    "allow_single_cluster": "true or false",
    "seed": "an integer from 0 to 4,294,967,295",
}


class ClusteringParameters(Struct, frozen=True, kw_only=True):
    """The keywords of `Clusters.rebuild`, which documents each.

    None stands for a value that depends on the archive. In a listing, every field has the value used.
    """

    method: Literal["svd", "umap"] = "svd"
    components: Annotated[int, Meta(ge=2, le=500)] | None = None
    neighbors: Annotated[int, Meta(ge=2, le=200)] | None = None
    min_dist: Annotated[float, Meta(ge=0, le=1)] = 0.1
    min_cluster_size: Annotated[int, Meta(ge=2, le=1_000_000)] | None = None
    min_samples: Annotated[int, Meta(ge=1, le=1_000_000)] | None = None
    selection_method: Literal["eom", "leaf"] = "eom"
    selection_epsilon: Annotated[float, Meta(ge=0, le=sys.float_info.max)] | None = None
    allow_single_cluster: bool = False
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    @classmethod
    def from_arguments(cls, arguments: Mapping[str, Any]) -> Self:
        """Validate `arguments`, which maps field names to values. None selects a field's default."""
        # `tolist` converts the NumPy scalars that a notebook's loop yields.
        fields = {
            name: value.tolist() if hasattr(value, "tolist") else value
            for name, value in arguments.items()
            if value is not None
        }
        for name, value in fields.items():
            try:
                msgspec.convert({name: value}, cls)
            except msgspec.ValidationError:
                raise InputError(f"Invalid {name}: {value!r}. Give {_ALLOWED_VALUES[name]}.") from None
        return msgspec.convert(fields, cls)


class Cluster(Struct, kw_only=True):
    """A topic, or the passages that are in no topic.

    Attributes:
        id: A digest of the members, or `noise`.
        label: The first few of `terms`, joined by commas.
        title: The sentence of a member that best covers `terms`, quoted.
        terms: The most distinctive words and phrases.
        size: The number of members, each of which may represent many duplicates.
        sessions: The number of sessions that the members and their duplicates come from.
        independent_sessions: The same, where a session, its copies and its subagents count once. None in
            an analysis by an earlier version.
        resolved: Whether the latest session with the problem records its resolution. None for the noise,
            and for a cluster that is not about a problem.
        resolved_sessions: The number of independent sessions that record a resolution. None with `resolved`.
        mean_probability: The mean of the members' `probability`.
        first_date: The time of the earliest passage. None only for empty noise.
        last_date: The time of the latest passage. None only for empty noise.
        projects: The projects of the passages, the most frequent first.
        preview: The start of the most representative member.
        x: The horizontal position of its center on the map, from -1 to 1.
        y: The vertical position of its center on the map, from -1 to 1.
    """

    id: str
    label: str
    title: str = ""
    terms: list[str]
    size: int
    sessions: int
    independent_sessions: int | None = None
    resolved: bool | None = None
    resolved_sessions: int | None = None
    mean_probability: float
    first_date: str | None
    last_date: str | None
    projects: list[str]
    preview: str
    x: float
    y: float

    def __post_init__(self) -> None:
        self.title = self.title or self.label  # An analysis by an earlier version has no titles.

    def format_sessions(self) -> str:
        """Return the number of sessions as a phrase, such as `3 independent sessions`."""
        count, noun = self.independent_sessions, "independent session"
        if count is None:
            count, noun = self.sessions, "session"
        return f"{count:,} {noun}{'' if count == 1 else 's'}"

    def format_resolution(self) -> str:
        """Return `resolved` and `resolved_sessions` as a phrase, which is empty if `resolved` is None."""
        if self.resolved is None:
            return ""
        if not self.resolved_sessions:
            return "no resolution recorded"
        if self.resolved_sessions == self.independent_sessions:
            return "resolved"
        latest = "including" if self.resolved else "but not"
        return f"resolved in {self.resolved_sessions:,}, {latest} the latest"


class Member(Struct, kw_only=True, gc=False):
    """A passage of a cluster, which also represents its duplicates.

    Attributes:
        representative_rank: 1 for the most typical member, or in the noise for the most repeated.
        probability: HDBSCAN's strength of membership, from 0 to 1.
        outlier_score: HDBSCAN's GLOSH score, from 0 to 1. For a pruned member, at least 1 - typicality.
        x: Its horizontal position on the map, from -1 to 1.
        y: Its vertical position on the map, from -1 to 1.
        source_date: The time of its first occurrence.
        kind: `request`, `error`, `note`, or an artifact's kind.
        project: The project of its first occurrence.
        session_id: The session of its first occurrence.
        resolved: Whether its latest session records a resolution. None unless it is a problem.
        repeats: The number of messages in which it occurs.
        text: An excerpt of at most 2,000 bytes.
        truncated: Whether `text` is shorter than the passage.
        citations: At most 5 citations. The first is the source of `text`.
    """

    representative_rank: int
    probability: float
    outlier_score: float
    x: float
    y: float
    source_date: str
    kind: str
    project: str | None
    session_id: str
    resolved: bool | None = None
    repeats: int
    text: str
    truncated: bool
    citations: list[str]


class Pagination(Struct):
    """The position of a page among the members of a cluster.

    Attributes:
        offset: The number of members skipped.
        returned: The number of members on this page.
        total: The size of the cluster.
        has_more: Whether another page follows.
        next_offset: The `offset` of the next page, or None on the last.
    """

    offset: int
    returned: int
    total: int
    has_more: bool
    next_offset: int | None


class AnalysisState(Struct, kw_only=True):
    """Whether a saved analysis exists, and whether it is current.

    Attributes:
        status: `ready`, or `missing` or `damaged`, which need a rebuild.
        stale: Whether the archive has changed since the analysis, or an earlier version made it.
        analyzed_at: The time of the analysis.
        stale_at: The time of the archive's last change, if that was after the analysis.
        notice: A message for the user if the analysis is missing, damaged, stale or empty.
    """

    status: Literal["ready", "missing", "damaged"]
    stale: bool = False
    analyzed_at: str | None = None
    stale_at: str | None = None
    notice: str | None = None


class ClusterListing(AnalysisState, kw_only=True):
    """The clusters of the saved analysis, with the fields of `AnalysisState`.

    Attributes:
        controls: The parameters that the analysis used.
        clusters: The clusters, largest first.
        noise: The passages that are in no cluster. None unless `status` is `ready`.
    """

    controls: ClusteringParameters | None = None
    clusters: list[Cluster] = field(default_factory=list)
    noise: Cluster | None = None


class ClusterPage(AnalysisState, kw_only=True):
    """A page of the members of one cluster, with the fields of `AnalysisState`.

    Attributes:
        cluster: The cluster. None unless `status` is `ready`.
        sort: The order of `members`.
        members: The members, truncated to 12,000 bytes of text and 50 citations in total.
        page: The position of this page.
    """

    cluster: Cluster | None = None
    sort: str
    members: list[Member] = field(default_factory=list)
    page: Pagination

"""`Clusters`, which is `idx.clusters`: rebuilding the analysis, and reading it."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import builtins
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

import xxhash
from msgspec.structs import asdict, astuple

from archaeology.clusters.models import (
    MAX_MEMBERS_PER_PAGE,
    NOISE_ID,
    SORT_ORDERS,
    AnalysisState,
    Cluster,
    ClusteringParameters,
    ClusterListing,
    ClusterPage,
    Member,
    Pagination,
)
from archaeology.clusters.storage import (
    ANALYSIS_VERSION,
    READ_ERRORS,
    AnalysisReader,
    AnalysisSummary,
    open_analysis,
    truncate_page,
    write_analysis,
)
from archaeology.dates import format_utc_time
from archaeology.errors import InputError, StoreError
from archaeology.files import FileFingerprint, get_file_fingerprint
from archaeology.progress import ProgressCallback
from archaeology.store.cache import CachedFile
from archaeology.store.store import CLUSTERS_FILE, Store

if TYPE_CHECKING:
    import pandas as pd

    from archaeology.store.snapshot import Snapshot

_REBUILD_HINT = "Run `archaeology clusters rebuild`."
_MISSING_NOTICE = f"There are no clusters yet. {_REBUILD_HINT}"
_DAMAGED_NOTICE = f"The saved clusters cannot be read. {_REBUILD_HINT}"
_STALE_NOTICE = f"These clusters are stale: the archive has changed since they were found. {_REBUILD_HINT}"
_OUTDATED_NOTICE = f"These clusters are stale: an earlier version found them. {_REBUILD_HINT}"
_EMPTY_NOTICE = "No topic came up often enough to form a cluster. Index more sessions, or open `noise`."


def _compute_content_digest(snapshot: Snapshot) -> str:
    """Return a digest that changes with the sessions' content, but not with compaction or a copy."""
    columns = (snapshot.get_column(name).tolist() for name in ("session_id", "revision", "project"))
    return xxhash.xxh3_64_hexdigest(repr(sorted(zip(*columns, strict=True))).encode())


def _build_frame(rows: Sequence[tuple[Any, ...]], columns: Sequence[str]) -> pd.DataFrame:
    """Return `rows` as a DataFrame in which the `*_date` columns are UTC timestamps."""
    import pandas as pd

    frame = pd.DataFrame(rows, columns=list(columns))
    dates = {name: pd.to_datetime(frame[name], utc=True) for name in columns if name.endswith("_date")}
    return frame.assign(**dates)


class Clusters:
    """The topics of an archive, as of the last `rebuild`."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._cache = CachedFile(store, CLUSTERS_FILE)

    @property
    def fingerprint(self) -> FileFingerprint | None:
        """A value that costs one `stat` call and changes with every rebuild. None without an analysis."""
        return get_file_fingerprint(self._cache.path)

    def rebuild(
        self,
        *,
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
        progress: ProgressCallback | None = None,
    ) -> ClusterListing:
        """Cluster the archive, replace the saved analysis, and return its listing. None selects a default.

        Args:
            method: The dimensionality reduction: `svd` (default), or `umap`, which needs the `umap` extra.
            components: The number of dimensions to reduce to, 2 to 500. The default is up to 250 by
                archive size, or 10 for `umap`.
            neighbors: The neighborhood size for smoothing or UMAP, 2 to 200. The default is 6, or 12 in
                a small archive.
            min_dist: The gap between clusters on the map, and UMAP's minimum distance, 0 to 1 (default 0.1).
            min_cluster_size: The minimum number of members. The default is 3 or more, by archive size.
            min_samples: HDBSCAN's core neighborhood size. Higher values give more noise (default 2 or 3).
            selection_method: `eom` (default), or `leaf` for more and smaller clusters.
            selection_epsilon: Clusters closer than this are merged. The default with `svd` and `eom`
                is 0.12, or 0.2 in a small archive. Otherwise it is 0.
            allow_single_cluster: Whether all passages may form one cluster (default False).
            seed: Seeds the sample, the reduction and the map (default 0).
            progress: Called with the completed and the total work.
        """
        parameters = ClusteringParameters.from_arguments(
            {
                "method": method,
                "components": components,
                "neighbors": neighbors,
                "min_dist": min_dist,
                "min_cluster_size": min_cluster_size,
                "min_samples": min_samples,
                "selection_method": selection_method,
                "selection_epsilon": selection_epsilon,
                "allow_single_cluster": allow_single_cluster,
                "seed": seed,
            }
        )
        if parameters.method == "umap" and not find_spec("umap"):
            raise InputError(
                "method 'umap' needs umap-learn. Install the extra with "
                "`pip install 'archaeology[umap]'`, or use method 'svd'."
            )
        if not self.store.writable:
            raise StoreError(f"{self.store.path} is read-only. Change its permissions, or work on a copy.")
        from archaeology.clusters.pipeline import find_topics

        with self._cache.stage_replacement() as staged:
            # The keys are read before the passages, so that a concurrent commit makes the result stale.
            staged.keys = {
                "catalog": str(self.store.get_catalog_fingerprint()),
                "sessions": _compute_content_digest(self.store.get_snapshot()),
            }
            topics = find_topics(self.store, parameters, progress or (lambda completed, total: None))
            summary = AnalysisSummary(
                version=ANALYSIS_VERSION,
                analyzed_at=format_utc_time(time.time()),
                controls=topics.parameters,
                clusters=topics.clusters,
                noise=topics.noise,
            )
            write_analysis(staged.path, summary, topics.members_by_cluster_id)
        return self.list()

    def _read_analysis[T](self, read: Callable[[AnalysisReader], T]) -> tuple[AnalysisState, T | None]:
        """Return the state of the saved analysis, and the result of `read`, or None if it is unreadable."""
        try:
            with open_analysis(self._cache.path) as reader:
                return self._get_state(reader.summary), read(reader)
        except READ_ERRORS:
            if self.fingerprint:
                return AnalysisState(status="damaged", notice=_DAMAGED_NOTICE), None
            return AnalysisState(status="missing", notice=_MISSING_NOTICE), None

    def _get_state(self, summary: AnalysisSummary) -> AnalysisState:
        notice = None if summary.clusters else _EMPTY_NOTICE
        state = AnalysisState(status="ready", analyzed_at=summary.analyzed_at, notice=notice)
        if summary.version < ANALYSIS_VERSION:
            state.stale, state.notice = True, _OUTDATED_NOTICE
        keys = self._cache.read_keys()
        # The catalog is opened only if its fingerprint has changed.
        if str(self.store.get_catalog_fingerprint()) != keys.get("catalog"):
            snapshot = self.store.get_snapshot()
            if _compute_content_digest(snapshot) != keys.get("sessions"):
                state.stale, state.notice = True, _STALE_NOTICE
                state.stale_at = format_utc_time(snapshot.committed_at)
        return state

    def list(self) -> ClusterListing:
        """Return the saved clusters, largest first, and the state of the analysis."""
        state, summary = self._read_analysis(lambda reader: reader.summary)
        if summary is None:
            return ClusterListing(**asdict(state))
        return ClusterListing(
            **asdict(state), controls=summary.controls, clusters=summary.clusters, noise=summary.noise
        )

    def list_with_members(self) -> builtins.list[tuple[Cluster, builtins.list[Member]]]:
        """Return each cluster with all its members, largest first, and then the noise unless it is empty.

        The result is empty if there is no readable analysis.
        """
        _, groups = self._read_analysis(
            lambda reader: [
                (cluster, reader.read_members(cluster.id))
                for cluster in reader.summary.clusters_and_noise
                if cluster.size
            ]
        )
        return groups or []

    def show(
        self, cluster_id: str, top: int = 20, offset: int = 0, sort: str = "representative"
    ) -> ClusterPage:
        """Return a page of the members of a cluster.

        Args:
            cluster_id: An id from `list`, or `noise`.
            top: The number of members to return, 1 to 50.
            offset: The number of members to skip.
            sort: `representative`, `score_desc`, `score_asc`, `date_desc` or `date_asc`. The score is the
                probability, or for noise the outlier score.
        """
        if not 1 <= top <= MAX_MEMBERS_PER_PAGE:
            raise InputError(f"Invalid top: {top}. Give an integer from 1 to {MAX_MEMBERS_PER_PAGE}.")
        if offset < 0:
            raise InputError(f"Invalid offset: {offset}. Give an integer, zero or more.")
        if sort not in SORT_ORDERS:
            raise InputError(f"Invalid sort: {sort!r}. Choose from {', '.join(SORT_ORDERS)}.")

        def read_page(reader: AnalysisReader) -> tuple[Cluster, builtins.list[Member]]:
            for cluster in reader.summary.clusters_and_noise:
                if cluster.id == str(cluster_id).strip().lower():
                    return cluster, reader.read_members(cluster.id, sort, top, min(offset, cluster.size))
            raise InputError(
                f"There is no cluster {cluster_id!r}. Give an id from `clusters list`, or {NOISE_ID}."
            )

        state, result = self._read_analysis(read_page)
        cluster, members = result or (None, [])
        total, end = cluster.size if cluster else 0, offset + len(members)
        page = Pagination(offset, len(members), total, end < total, end if end < total else None)
        return ClusterPage(
            **asdict(state), cluster=cluster, sort=sort, members=truncate_page(members), page=page
        )

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each cluster, largest first, without the noise. The columns are those of `Cluster`."""
        return _build_frame([astuple(cluster) for cluster in self.list().clusters], Cluster.__struct_fields__)

    @property
    def members(self) -> pd.DataFrame:
        """A row for each member, noise included, with `cluster_id`, `label` and the fields of `Member`."""
        rows = [
            (cluster.id, cluster.label, *astuple(member))
            for cluster, members in self.list_with_members()
            for member in members
        ]
        return _build_frame(rows, ["cluster_id", "label", *Member.__struct_fields__])

"""Running the steps from a store's passages to its labelled clusters."""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

import numpy as np
import xxhash
from msgspec.structs import replace
from threadpoolctl import threadpool_limits

from archaeology.artifacts.table import load_artifact_table
from archaeology.clusters import grouping
from archaeology.clusters.duplicates import DuplicateGroup, group_duplicates
from archaeology.clusters.grouping import NOISE_LABEL, ClusterAssignment, ResolvedParameters
from archaeology.clusters.labels import find_distinctive_phrases, format_label
from archaeology.clusters.layout import compute_layout, scatter_points
from archaeology.clusters.models import (
    MAX_CITATIONS_PER_MEMBER,
    MAX_EXCERPT_BYTES,
    NOISE_ID,
    Cluster,
    ClusteringParameters,
    Member,
)
from archaeology.clusters.passages import (
    PROBLEM_KINDS,
    Passage,
    iter_artifact_passages,
    iter_error_passages,
    iter_message_passages,
    read_subagent_prompts,
    select_sessions,
)
from archaeology.clusters.resolution import find_session_outcomes
from archaeology.clusters.storage import truncate_utf8
from archaeology.clusters.titles import select_title
from archaeology.clusters.vectors import Array, reduce_dimensions, vectorize_passages
from archaeology.dates import format_utc_time
from archaeology.progress import ProgressCallback
from archaeology.store.store import Store
from archaeology.text import one_line

MAX_PREVIEW_LENGTH = 200
MIN_PASSAGE_COUNT = 2
DECIMAL_DIGITS = 4
MIN_PROBLEM_FRACTION = 1 / 3  # Of the members. With fewer, a cluster is not about a problem.


@dataclass
class Topics:
    parameters: ClusteringParameters  # With every default resolved.
    clusters: list[Cluster]
    noise: Cluster
    members_by_cluster_id: dict[str, list[Member]]


@dataclass
class _Clustering:
    """The numeric result. A row is an index into the duplicate groups."""

    assignment: ClusterAssignment
    coordinates: Array
    rows_and_phrases: list[tuple[Array, list[str]]]  # For each cluster. The most typical row is first.


def _scale_progress(progress: ProgressCallback, start: int, stop: int) -> ProgressCallback:
    """Return a callback that reports one step to `progress`, as the percentages from `start` to `stop`."""
    return lambda completed, total: progress(start + (stop - start) * completed // max(total, 1), 100)


def _split_rows_by_cluster(labels: Array, typicality: Array) -> list[Array]:
    """Return the rows of each cluster by descending `typicality`, the largest cluster first."""
    order = np.lexsort((-typicality, labels))
    cluster_rows = np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)
    return sorted((rows for rows in cluster_rows if labels[rows[0]] != NOISE_LABEL), key=len, reverse=True)


def _cluster_groups(
    groups: Sequence[DuplicateGroup],
    parameters: ClusteringParameters,
    resolved: ResolvedParameters,
    progress: ProgressCallback,
) -> _Clustering:
    count, seed = len(groups), parameters.seed
    sample_rows = np.sort(np.random.default_rng(seed).permutation(count)[: grouping.MAX_SAMPLE_SIZE])
    vectors = vectorize_passages(groups, sample_rows) if count >= MIN_PASSAGE_COUNT else None
    if not vectors or not vectors.passage_matrix[sample_rows].count_nonzero():
        return _Clustering(ClusterAssignment.create_all_noise(count), scatter_points(count, seed), [])
    progress(70, 100)
    sample_rows = sample_rows[vectors.passage_matrix[sample_rows].sum(axis=1) > 0]
    component_count = grouping.get_svd_component_count(parameters, resolved, count)
    points = reduce_dimensions(vectors.expanded_matrix, groups, sample_rows, component_count, seed)
    progress(75, 100)
    assignment = grouping.assign_clusters(
        points, sample_rows, parameters, resolved, _scale_progress(progress, 85, 92)
    )
    grouping.merge_similar_clusters(assignment, vectors.passage_matrix, parameters)
    typicality = grouping.compute_typicality(vectors.passage_matrix, assignment.labels)
    grouping.prune_clusters(assignment, typicality, resolved.min_cluster_size)
    signatures = [group.first.signature for group in groups]
    grouping.unify_signatures(assignment, signatures, resolved.min_cluster_size)
    progress(92, 100)
    cluster_rows = _split_rows_by_cluster(assignment.labels, typicality)
    return _Clustering(
        assignment,
        compute_layout(points, cluster_rows, parameters.min_dist, seed),
        [(rows, find_distinctive_phrases(vectors, rows, groups)) for rows in cluster_rows],
    )


def _build_member(group: DuplicateGroup, rank: int, row: int, clustering: _Clustering) -> Member:
    first = group.first
    # One citation from each session precedes a second from any session.
    uri_by_session = {passage.session_id: passage.uri for passage in reversed(group.passages)}
    uris = [first.uri, *uri_by_session.values(), *(passage.uri for passage in group.passages)]
    text = truncate_utf8(first.text, MAX_EXCERPT_BYTES)
    x, y = clustering.coordinates[row].round(DECIMAL_DIGITS).tolist()
    outcomes = find_session_outcomes(group.passages)
    return Member(
        representative_rank=rank,
        probability=round(float(clustering.assignment.probabilities[row]), DECIMAL_DIGITS),
        outlier_score=round(float(clustering.assignment.outlier_scores[row]), DECIMAL_DIGITS),
        x=x,
        y=y,
        source_date=format_utc_time(first.timestamp),
        kind=first.kind,
        project=first.project,
        session_id=first.session_id,
        resolved=outcomes[-1] if outcomes else None,
        repeats=len(set(uris)),
        text=text,
        truncated=text != first.text,
        citations=list(dict.fromkeys(uris))[:MAX_CITATIONS_PER_MEMBER],
    )


def _compute_rounded_mean(numbers: Sequence[float]) -> float:
    return round(fmean(numbers or [0]), DECIMAL_DIGITS)


def _build_cluster(
    cluster_id: str,
    label: str,
    phrases: list[str],
    groups: Sequence[DuplicateGroup],
    members: Sequence[Member],
) -> Cluster:
    passages = [passage for group in groups for passage in group.passages]
    timestamps = [passage.timestamp for passage in passages]
    project_counts = Counter(passage.project for passage in passages if passage.project)
    is_noise = cluster_id == NOISE_ID
    problem_count = sum(member.kind in PROBLEM_KINDS for member in members)
    is_problem = not is_noise and problem_count >= MIN_PROBLEM_FRACTION * len(members)
    outcomes = find_session_outcomes(passages) if is_problem else []
    return Cluster(
        id=cluster_id,
        label=label,
        title=label if is_noise else select_title(groups, phrases),
        terms=phrases,
        size=len(members),
        sessions=len({passage.session_id for passage in passages}),
        independent_sessions=len({passage.root_session_id for passage in passages}),
        resolved=outcomes[-1] if outcomes else None,
        resolved_sessions=sum(outcomes) if outcomes else None,
        mean_probability=_compute_rounded_mean([member.probability for member in members]),
        first_date=format_utc_time(min(timestamps)) if timestamps else None,
        last_date=format_utc_time(max(timestamps)) if timestamps else None,
        projects=[project for project, _ in project_counts.most_common()],
        preview=one_line(members[0].text, MAX_PREVIEW_LENGTH) if members else "",
        x=_compute_rounded_mean([member.x for member in members]),
        y=_compute_rounded_mean([member.y for member in members]),
    )


def _generate_cluster_id(groups: Sequence[DuplicateGroup], used_ids: Container[str]) -> str:
    """Derive an id from `groups`, so that an id from an earlier analysis never opens a different topic."""
    digest = xxhash.xxh3_64_hexdigest(" ".join(sorted(group.first.uri for group in groups)).encode())
    cluster_id = f"c{digest[:5]}"
    while cluster_id in used_ids:
        cluster_id += "0"
    return cluster_id


def _load_passages(store: Store, progress: ProgressCallback) -> list[Passage]:
    root_ids = select_sessions(store.get_snapshot())
    artifacts = load_artifact_table(store, _scale_progress(progress, 0, 35))
    passages = list(iter_artifact_passages(artifacts, root_ids, read_subagent_prompts(store)))
    artifact_session_ids = {passage.session_id for passage in passages}
    passages += iter_error_passages(store, root_ids, _scale_progress(progress, 35, 45))
    message_progress = _scale_progress(progress, 45, 55)
    return passages + store.read_snapshot(
        lambda snapshot: list(
            iter_message_passages(snapshot, root_ids, artifact_session_ids, message_progress)
        )
    )


def find_topics(store: Store, parameters: ClusteringParameters, progress: ProgressCallback) -> Topics:
    """Cluster the passages of `store`. `progress` is called with percentages."""
    groups = group_duplicates(_load_passages(store, progress))
    progress(60, 100)
    resolved = grouping.resolve_parameters(parameters, len(groups))
    # Floating-point sums depend on the number of threads, and so would the clusters.
    with threadpool_limits(1):
        clustering = _cluster_groups(groups, parameters, resolved, progress)
    members_by_cluster_id: dict[str, list[Member]] = {}

    def add_cluster(cluster_id: str, label: str, phrases: list[str], rows: Array) -> Cluster:
        members = [_build_member(groups[row], rank, row, clustering) for rank, row in enumerate(rows, 1)]
        members_by_cluster_id[cluster_id] = members
        return _build_cluster(cluster_id, label, phrases, [groups[row] for row in rows], members)

    clusters, used_labels = [], set[str]()
    for rows, phrases in clustering.rows_and_phrases:
        used_labels.add(label := format_label(phrases, used_labels))
        cluster_id = _generate_cluster_id([groups[row] for row in rows], members_by_cluster_id)
        clusters.append(add_cluster(cluster_id, label, phrases, rows))
    noise_rows = np.flatnonzero(clustering.assignment.labels == NOISE_LABEL)
    # Noise has no centroid, so its members are ranked by their number of duplicates.
    noise_order = np.argsort([-len(groups[row].passages) for row in noise_rows], kind="stable")
    noise = add_cluster(NOISE_ID, "Noise", [], noise_rows[noise_order])
    progress(100, 100)
    return Topics(replace(parameters, **asdict(resolved)), clusters, noise, members_by_cluster_id)

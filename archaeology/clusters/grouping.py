"""Assigning passages to clusters: HDBSCAN on a sample, nearest neighbors for the rest, then pruning."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from hdbscan import HDBSCAN
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize

from archaeology.clusters.models import ClusteringParameters
from archaeology.clusters.vectors import Array, SparseMatrix, build_membership_matrix
from archaeology.progress import ProgressCallback

NOISE_LABEL = -1
MAX_SAMPLE_SIZE = 6_000  # HDBSCAN's time is quadratic in this.
MIN_SAMPLE_SIZE = 4
BATCH_SIZE = 5_000
# Without it, near-identical passages are so dense that they split off from their topic.
DEFAULT_SELECTION_EPSILON, SMALL_ARCHIVE_SELECTION_EPSILON = 0.12, 0.2
DEFAULT_UMAP_COMPONENTS = 10
SMALL_ARCHIVE_SIZE = 500  # With fewer passages, topics are sparse and need more smoothing.
MIN_RELATIVE_TYPICALITY = 0.6  # Of a member, as a fraction of its cluster's mean.
# Interpolated by the number of passages: the more there are, the more of them a common word can cluster.
MIN_MEAN_TYPICALITY_BY_ARCHIVE_SIZE = {200: 0.03, 1_000: 0.08}
# A few passages can be similar by chance, so that minimum is raised by this, divided by the cluster's size.
SMALL_CLUSTER_PENALTY = 0.15
TOP_TERM_DISCOUNT = 0.9  # The fraction of its best term's contribution that a member's typicality omits.
MERGE_SIMILARITY = 0.6  # Clusters whose term centroids have a higher cosine are merged.


@dataclass(frozen=True)
class ResolvedParameters:
    """The fields of `ClusteringParameters` whose defaults depend on the archive, with their final values."""

    components: int
    neighbors: int
    min_cluster_size: int
    min_samples: int
    selection_epsilon: float


@dataclass
class ClusterAssignment:
    """The cluster label and HDBSCAN's scores for each passage."""

    labels: Array
    probabilities: Array
    outlier_scores: Array

    @classmethod
    def create_all_noise(cls, count: int) -> Self:
        return cls(np.full(count, NOISE_LABEL), np.zeros(count), np.ones(count))

    def __setitem__(self, rows: Array, assignment: ClusterAssignment) -> None:
        self.labels[rows] = assignment.labels
        self.probabilities[rows] = assignment.probabilities
        self.outlier_scores[rows] = assignment.outlier_scores


def _get_default_component_count(passage_count: int) -> int:
    return int(np.clip(3 * passage_count**0.6, 6, 250))


def resolve_parameters(parameters: ClusteringParameters, passage_count: int) -> ResolvedParameters:
    """Fill in the defaults of `parameters`. A higher `passage_count` gives more topics, and larger ones."""
    sample_size = min(passage_count, MAX_SAMPLE_SIZE)
    min_size_in_sample = int(np.clip(sample_size // 6, 3, 5))
    min_size = min_size_in_sample * max(passage_count, MAX_SAMPLE_SIZE) // MAX_SAMPLE_SIZE
    is_small, is_umap = passage_count < SMALL_ARCHIVE_SIZE, parameters.method == "umap"
    components = DEFAULT_UMAP_COMPONENTS if is_umap else _get_default_component_count(passage_count)
    epsilon = SMALL_ARCHIVE_SELECTION_EPSILON if is_small else DEFAULT_SELECTION_EPSILON
    if is_umap or parameters.selection_method == "leaf":
        epsilon = 0.0
    return ResolvedParameters(
        components=parameters.components or components,
        neighbors=parameters.neighbors or (12 if is_small else 6),
        min_cluster_size=parameters.min_cluster_size or min_size,
        min_samples=parameters.min_samples or (2 if is_small else 3),
        selection_epsilon=epsilon if parameters.selection_epsilon is None else parameters.selection_epsilon,
    )


def get_svd_component_count(
    parameters: ClusteringParameters, resolved: ResolvedParameters, passage_count: int
) -> int:
    """Return the width of the SVD. UMAP takes an SVD as its input, which is wider than its output."""
    if parameters.method == "umap":
        return max(resolved.components, _get_default_component_count(passage_count))
    return resolved.components


def _smooth_points(points: Array, neighbor_index: NearestNeighbors) -> Array:
    """Move each of `points` twice to the mean of its neighbors, which widens the gaps between topics."""
    graph = neighbor_index.kneighbors_graph(points, mode="distance")
    graph.data = np.maximum(1 - graph.data**2 / 2, 0)  # The cosine, because the points are unit vectors.
    return np.asarray(normalize(graph @ normalize(graph @ points)))


def _run_umap(points: Array, parameters: ClusteringParameters, resolved: ResolvedParameters) -> Array:
    from umap import UMAP

    reducer = UMAP(
        n_components=min(resolved.components, len(points) - 2),
        n_neighbors=min(resolved.neighbors, max(2, len(points) // 3)),
        min_dist=parameters.min_dist,
        init="random",
        random_state=parameters.seed,
        n_jobs=1,
    )
    # UMAP warns about changes to its defaults, which our users cannot act on.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return np.asarray(reducer.fit_transform(points))


def _run_hdbscan(
    points: Array, min_cluster_size: int, parameters: ClusteringParameters, resolved: ResolvedParameters
) -> ClusterAssignment:
    model = HDBSCAN(
        min_cluster_size=min_cluster_size,
        min_samples=resolved.min_samples,
        cluster_selection_method=parameters.selection_method,
        cluster_selection_epsilon=resolved.selection_epsilon,
        allow_single_cluster=parameters.allow_single_cluster,
        algorithm="prims_kdtree",  # The faster algorithms hold several full distance matrices.
    ).fit(points.astype(np.float64))
    return ClusterAssignment(model.labels_, model.probabilities_, np.nan_to_num(model.outlier_scores_))


def _assign_by_majority(neighbors: Array, sample_assignment: ClusterAssignment) -> ClusterAssignment:
    """Return the majority label of each row of `neighbors`, or noise if it has none, with the mean scores."""
    votes = sample_assignment.labels[neighbors]
    # A majority label, if there is one, is the median.
    labels = np.sort(votes, axis=1)[:, votes.shape[1] // 2]
    has_label = votes == labels[:, None]
    return ClusterAssignment(
        np.where(has_label.mean(axis=1) > 0.5, labels, NOISE_LABEL),
        (sample_assignment.probabilities[neighbors] * has_label).mean(axis=1),
        sample_assignment.outlier_scores[neighbors].mean(axis=1),
    )


def assign_clusters(
    points: Array,
    sample_rows: Array,
    parameters: ClusteringParameters,
    resolved: ResolvedParameters,
    progress: ProgressCallback,
) -> ClusterAssignment:
    """Cluster the `sample_rows` of `points`, and assign each other non-zero row by its sampled neighbors."""
    assignment, sample_size = ClusterAssignment.create_all_noise(len(points)), len(sample_rows)
    other_rows = np.setdiff1d(np.flatnonzero(points.any(axis=1)), sample_rows)
    min_size_in_sample = max(2, resolved.min_cluster_size * sample_size // (sample_size + len(other_rows)))
    if sample_size < max(min_size_in_sample, MIN_SAMPLE_SIZE):
        return assignment
    neighbor_index = NearestNeighbors(
        n_neighbors=min(resolved.neighbors, sample_size // 2), algorithm="brute"
    )
    neighbor_index.fit(sample_points := points[sample_rows])
    if parameters.method == "umap":
        embedding = _run_umap(sample_points, parameters, resolved)
    else:
        embedding = _smooth_points(sample_points, neighbor_index)
    sample_assignment = _run_hdbscan(embedding, min_size_in_sample, parameters, resolved)
    assignment[sample_rows] = sample_assignment
    for start in range(0, len(other_rows), BATCH_SIZE):
        progress(start, len(other_rows))
        rows = other_rows[start : start + BATCH_SIZE]
        neighbors = neighbor_index.kneighbors(points[rows], return_distance=False)
        assignment[rows] = _assign_by_majority(neighbors, sample_assignment)
    return assignment


def merge_similar_clusters(
    assignment: ClusterAssignment, passage_matrix: SparseMatrix, parameters: ClusteringParameters
) -> None:
    """Merge, in `assignment`, the clusters with nearly the same terms that a random gap in density split."""
    rows = np.flatnonzero(assignment.labels != NOISE_LABEL)
    if len(rows) and parameters.selection_method == "eom":
        membership = build_membership_matrix(assignment.labels[rows])
        centroids = normalize(membership @ passage_matrix[rows])
        cluster_count, merged_labels = connected_components(centroids @ centroids.T > MERGE_SIMILARITY)
        if cluster_count > 1 or parameters.allow_single_cluster:
            assignment.labels[rows] = merged_labels[membership.argmax(axis=0)]


def compute_typicality(passage_matrix: SparseMatrix, labels: Array) -> Array:
    """Return the similarity, from 0 to 1, of each row of `passage_matrix` to the others with its label.

    It is a cosine in which each term is weighted by the fraction of its passages that are in the cluster,
    because passages that share only a common word, such as "test", are not a topic. Nor are those that
    share only one rare word, so the term that contributes most is discounted.
    """
    membership = build_membership_matrix(labels)
    cells, cluster_indices = passage_matrix.tocoo(), membership.argmax(axis=0)
    sums, frequencies = membership @ passage_matrix, membership @ (passage_matrix > 0)
    coordinates = cluster_indices[cells.row], cells.col
    in_cluster_fractions = frequencies[coordinates] / frequencies.sum(axis=0)[cells.col]
    products = cells.data * (sums[coordinates] - cells.data) * in_cluster_fractions
    norms = np.maximum(np.sqrt(sums.power(2).sum(axis=1)), 1e-9)
    top_products = np.zeros(len(labels))
    np.maximum.at(top_products, cells.row, products)
    totals = np.bincount(cells.row, products, len(labels)) - TOP_TERM_DISCOUNT * top_products
    return np.asarray(totals / norms[cluster_indices])


def _compute_cluster_statistics(labels: Array, typicality: Array) -> tuple[Array, Array]:
    """Return, for each passage, the size and the mean `typicality` of its cluster."""
    _, cluster_indices, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return sizes[cluster_indices], (np.bincount(cluster_indices, typicality) / sizes)[cluster_indices]


def prune_clusters(assignment: ClusterAssignment, typicality: Array, min_cluster_size: int) -> None:
    """Relabel as noise the members with a low `typicality`, then the incoherent or small clusters."""
    original_labels = assignment.labels.copy()
    _, means = _compute_cluster_statistics(assignment.labels, typicality)
    assignment.labels[typicality < MIN_RELATIVE_TYPICALITY * means] = NOISE_LABEL
    sizes, means = _compute_cluster_statistics(assignment.labels, typicality)
    archive_sizes, thresholds = zip(*MIN_MEAN_TYPICALITY_BY_ARCHIVE_SIZE.items(), strict=True)
    min_means = np.interp(len(typicality), archive_sizes, thresholds) + SMALL_CLUSTER_PENALTY / sizes
    assignment.labels[(sizes < min_cluster_size) | (means < min_means)] = NOISE_LABEL
    assignment.probabilities[assignment.labels == NOISE_LABEL] = 0
    # HDBSCAN scored the pruned passages as inliers, so 1 - typicality is their better outlier score.
    is_pruned = assignment.labels != original_labels
    assignment.outlier_scores[is_pruned] = np.maximum(assignment.outlier_scores, 1 - typicality)[is_pruned]


def unify_signatures(
    assignment: ClusterAssignment, signatures: Sequence[str | None], min_cluster_size: int
) -> None:
    """Give the rows that share one of `signatures` the same label in `assignment`.

    It is their most frequent cluster. If all are noise, `min_cluster_size` or more form a new cluster.
    """
    rows_by_signature = defaultdict(list)
    for row, signature in enumerate(signatures):
        if signature:
            rows_by_signature[signature].append(row)
    for rows in rows_by_signature.values():
        if votes := Counter(label for label in assignment.labels[rows] if label != NOISE_LABEL):
            assignment.labels[rows] = votes.most_common(1)[0][0]
            assignment.probabilities[rows] = assignment.probabilities[rows].max()
            assignment.outlier_scores[rows] = assignment.outlier_scores[rows].min()
        elif len(rows) >= min_cluster_size:
            assignment.labels[rows] = assignment.labels.max() + 1
            assignment.probabilities[rows], assignment.outlier_scores[rows] = 1, 0

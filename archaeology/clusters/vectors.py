"""TF-IDF vectors of passages, and their reduction by SVD."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from archaeology.clusters.duplicates import DuplicateGroup
from archaeology.clusters.terms import CHORE_TERMS, extract_terms

type Array = NDArray[Any]
type SparseMatrix = Any  # SciPy's sparse arrays have no type stubs.

REPLY_WEIGHT = 0.6
SESSION_WEIGHT = 0.5
# A term's weight in a project is halved when it is in this fraction of the project's passages.
PROJECT_FREQUENCY_MIDPOINT = 0.08
PROJECT_PSEUDO_COUNT = 300  # Added to a project's passage count, because a small project may be one topic.
BURSTINESS_PSEUDO_COUNT = 3  # Smooths a term's burstiness toward the mean, as this many passages would.
MIN_BURSTINESS = 0.04
COHERENCE_PSEUDO_COUNT = 10  # A term in this few passages keeps half its coherence, which may be chance.
MIN_RELATIVE_COHERENCE = 0.3
COHERENCE_EXPONENT = 0.8


@dataclass(frozen=True)
class TermVectors:
    """Matrices with a row for each passage, and a column for each term that is in more than one."""

    terms: Array
    document_frequencies: Array
    passage_matrix: SparseMatrix  # From the passage's terms alone.
    label_matrix: SparseMatrix  # The same, with no discount for terms that pervade a project.
    expanded_matrix: SparseMatrix  # From the terms of the passage and of the reply to it.


def build_membership_matrix(keys: Sequence[Any] | Array) -> SparseMatrix:
    """Return a row for each distinct value of `keys`, in sorted order, with a 1 at each index that has it."""
    distinct_keys, rows = np.unique(keys, return_inverse=True)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, np.arange(len(rows)))), shape=(len(distinct_keys), len(rows)))


def _compute_informativeness(counts: SparseMatrix) -> Array:
    """Return the IDF of each column of `counts`, scaled by the square root of its burstiness.

    A word that names a topic tends to recur in a passage, and one like "basically" does not, however
    rare it is (Church, "Empirical estimates of adaptation", 2000).
    """
    frequencies, repeat_frequencies = (counts > 0).sum(axis=0), (counts > 1).sum(axis=0)
    mean_burstiness = repeat_frequencies.sum() / frequencies.sum()
    smoothed_repeats = repeat_frequencies + mean_burstiness * BURSTINESS_PSEUDO_COUNT
    burstiness = smoothed_repeats / (frequencies + BURSTINESS_PSEUDO_COUNT) + MIN_BURSTINESS
    idf = np.log((1 + counts.shape[0]) / (1 + frequencies)) + 1
    return np.asarray(idf * np.sqrt(burstiness))


def _compute_coherence(counts: SparseMatrix) -> Array:
    """Return, for each term, how far the mean cosine of the passages that have it exceeds that of all pairs.

    The cosine counts their other terms only. Passages with "pgbouncer" share many; those with "data" do not.
    """
    presence = (counts > 0).astype(np.float32)
    passage_count, frequencies = presence.shape[0], presence.sum(axis=0)
    rows = normalize(presence * (np.log((1 + passage_count) / (1 + frequencies)) + 1))
    # The cosines of all pairs in a set add up to the squared length of its sum, minus the self-similarities.
    sums, squares = presence.T @ rows, rows.power(2)
    self_similarities = presence.T @ squares.sum(axis=1) - squares.sum(axis=0)
    pair_similarities = sums.power(2).sum(axis=1) - sums.diagonal() ** 2 - self_similarities
    mean_cosine = max(((rows.sum(axis=0) ** 2).sum() - passage_count) / passage_count**2, 1e-6)
    excess = np.maximum(pair_similarities / np.maximum(frequencies * (frequencies - 1), 1) - mean_cosine, 0)
    shrinkage = np.maximum(frequencies - 1, 0) / (frequencies + COHERENCE_PSEUDO_COUNT)
    return np.asarray((excess * shrinkage + MIN_RELATIVE_COHERENCE * mean_cosine) ** COHERENCE_EXPONENT)


def _apply_term_weights(
    counts: SparseMatrix, term_weights: Array, context_weights: SparseMatrix
) -> SparseMatrix:
    """Return (1 + log `counts`) * `term_weights` * `context_weights`, with rows of unit length."""
    matrix = counts.copy()
    matrix.data = (1 + np.log(counts.data)) * term_weights[counts.indices].astype(np.float32)
    return normalize(matrix.multiply(context_weights), copy=False)


def _compute_context_weights(
    counts: SparseMatrix, groups: Sequence[DuplicateGroup], vectorizer: CountVectorizer
) -> SparseMatrix:
    """Return a weight from 0 to 1 for each non-zero cell of `counts`, by the context of its passage.

    A term that pervades a project is its jargon, or a function word of its language, and would cluster all
    its passages. The project's name has no weight, nor has a chore term outside an error.
    """
    projects = [group.first.project or "" for group in groups]
    names, project_indices, sizes = np.unique(projects, return_inverse=True, return_counts=True)
    cells = counts.tocoo()
    coordinates = project_indices[cells.row], cells.col
    frequencies = (build_membership_matrix(projects) @ (counts > 0))[coordinates]
    fractions = frequencies / (sizes[coordinates[0]] + PROJECT_PSEUDO_COUNT)
    weights = 1 / (1 + (fractions / PROJECT_FREQUENCY_MIDPOINT) ** 3)
    weights[sparse.csr_array(vectorizer.transform(map(extract_terms, names)))[coordinates] > 0] = 0
    is_error = np.array([bool(group.first.signature) for group in groups])
    is_chore_term = np.array([term in CHORE_TERMS for term in vectorizer.get_feature_names_out()])
    weights[is_chore_term[cells.col] & ~is_error[cells.row]] = 0
    return sparse.csr_array((weights.astype(np.float32), (cells.row, cells.col)), shape=counts.shape)


def vectorize_passages(groups: Sequence[DuplicateGroup], sample_rows: Array) -> TermVectors:
    """Return a vector for each of `groups`. Term coherence is estimated on `sample_rows`."""
    vectorizer = CountVectorizer(analyzer=list, dtype=np.float32)
    passage_counts = sparse.csr_array(vectorizer.fit_transform(group.terms for group in groups))
    reply_counts = sparse.csr_array(
        vectorizer.transform(extract_terms(group.first.reply) for group in groups)
    )
    total_counts = passage_counts + reply_counts
    informativeness = _compute_informativeness(total_counts)
    topic_weights = informativeness * _compute_coherence(total_counts[sample_rows])
    context_weights = _compute_context_weights(total_counts, groups, vectorizer)
    passage_vectors, reply_vectors = (
        _apply_term_weights(counts, topic_weights, context_weights)
        for counts in (passage_counts, reply_counts)
    )
    expanded_matrix = normalize(passage_vectors + REPLY_WEIGHT * reply_vectors)
    # Unique terms are dropped after normalization, so that one shared word in twenty gives a low cosine.
    shared_columns = np.flatnonzero((total_counts > 0).sum(axis=0) > 1)
    passage_matrix = _apply_term_weights(passage_counts, informativeness, context_weights)[:, shared_columns]
    label_matrix = _apply_term_weights(passage_counts, informativeness, context_weights > 0)[
        :, shared_columns
    ]
    return TermVectors(
        terms=vectorizer.get_feature_names_out()[shared_columns],
        document_frequencies=(passage_matrix > 0).sum(axis=0),
        passage_matrix=passage_matrix,
        label_matrix=label_matrix,
        expanded_matrix=expanded_matrix[:, shared_columns],
    )


def _add_centroids(points: Array, keys: Sequence[str], weight: float) -> Array:
    """Add to each of `points`, in place, `weight` times the centroid of those with its key, and normalize."""
    membership = build_membership_matrix(keys)
    scales = weight / membership.sum(axis=1)
    offsets = membership.T @ (membership @ points * scales[:, None])
    # A passage that shares no term with any other stays at zero, and therefore in the noise.
    offsets[~points.any(axis=1)] = 0
    points += offsets
    return np.asarray(normalize(points, copy=False))


def reduce_dimensions(
    matrix: SparseMatrix,
    groups: Sequence[DuplicateGroup],
    sample_rows: Array,
    component_count: int,
    seed: int,
) -> Array:
    """Project `matrix` on the SVD of its `sample_rows`, add session centroids, and normalize.

    The centroids separate one session's "plugin" from another's. The centroid of a session with many
    topics is short, so it has little effect. An error's centroid is that of its signature.
    """
    sampled_columns = np.flatnonzero(matrix[sample_rows].sum(axis=0))
    matrix = matrix[:, sampled_columns]
    if len(sampled_columns) > component_count:
        points = TruncatedSVD(component_count, random_state=seed).fit(matrix[sample_rows]).transform(matrix)
    else:
        points = matrix.toarray()
    keys = [group.first.signature or group.first.session_id for group in groups]
    return _add_centroids(points, keys, SESSION_WEIGHT)

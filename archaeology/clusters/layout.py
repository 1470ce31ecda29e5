"""The 2D map, on which each cluster is a disc near similar clusters. Positions are complex numbers."""

import numpy as np
from scipy.spatial import KDTree
from sklearn.manifold import TSNE
from sklearn.preprocessing import normalize

from archaeology.clusters.grouping import BATCH_SIZE
from archaeology.clusters.vectors import Array

MIN_CLUSTERS_FOR_TSNE = 6
MAX_SEPARATION_STEPS = 300
DISC_AREA_FRACTION = 0.45  # Of the map.
NOISE_INVERSE_TEMPERATURE = 8  # Of the softmax that moves noise toward its most similar clusters.
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))


def _to_coordinates(positions: Array) -> Array:
    return np.column_stack([positions.real, positions.imag])


def _generate_spiral(count: int) -> Array:
    """Return `count` positions evenly spread over the unit disc, from the center outward (Vogel's spiral)."""
    steps = np.arange(count)
    return np.asarray(np.sqrt((steps + 0.5) / count) * np.exp(1j * _GOLDEN_ANGLE * steps))


def _compute_disc_centers(centroids: Array, radii: Array, seed: int) -> Array:
    """Return positions at which discs of `radii` do not overlap, and similar `centroids` are close."""
    centers = _generate_spiral(len(radii))
    if len(radii) >= MIN_CLUSTERS_FOR_TSNE:
        tsne = TSNE(perplexity=min(15, len(radii) / 3), init="random", max_iter=500, random_state=seed)
        embedding = tsne.fit_transform(centroids) @ [1, 1j]
        # The small offset separates clusters that have the same position.
        centers = (embedding - embedding.mean()) / (embedding.std() + 1e-9) + centers / 1000
    centers *= np.sqrt((radii**2).sum() / DISC_AREA_FRACTION) / np.abs(centers).max()
    for _ in range(MAX_SEPARATION_STEPS):
        tree = KDTree(_to_coordinates(centers))
        first, second = tree.query_pairs(2 * radii.max(), output_type="ndarray").T
        differences = centers[first] - centers[second]
        overlaps = np.maximum(radii[first] + radii[second] - np.abs(differences), 0)
        if not overlaps.any():
            break
        displacements = 0.6 * overlaps * np.exp(1j * np.angle(differences))
        np.add.at(centers, first, displacements)
        np.add.at(centers, second, -displacements)
    return centers


def scatter_points(count: int, seed: int) -> Array:
    """Return the x and y of `count` unrelated points, evenly spread over the unit disc in random order."""
    return _to_coordinates(np.random.default_rng(seed).permutation(_generate_spiral(count)))


def compute_layout(points: Array, cluster_rows: list[Array], min_dist: float, seed: int) -> Array:
    """Return an x and y from -1 to 1 for each of `points`.

    `cluster_rows` has the rows of each cluster, the most typical first. `min_dist` scales the gaps.
    """
    if not cluster_rows:
        return scatter_points(len(points), seed)
    radii = np.sqrt([len(rows) for rows in cluster_rows])
    centroids = normalize([points[rows].mean(axis=0) for rows in cluster_rows])
    centers = _compute_disc_centers(centroids, radii * 1.3 + 5 * min_dist * np.median(radii), seed)
    # Noise is scattered around the clusters that are most similar to it.
    positions = scatter_points(len(points), seed) @ [1, 1j] * np.abs(centers).max() / 2.5
    for start in range(0, len(points), BATCH_SIZE):
        weights = np.exp(NOISE_INVERSE_TEMPERATURE * points[start : start + BATCH_SIZE] @ centroids.T)
        positions[start : start + BATCH_SIZE] += weights @ centers / weights.sum(axis=1)
    for rows, center, radius in zip(cluster_rows, centers, radii, strict=True):
        positions[rows] = center + radius * _generate_spiral(len(rows))
    return _to_coordinates(positions / np.abs(positions).max())

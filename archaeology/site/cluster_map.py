"""Laying out the clusters as an SVG scatter plot."""

from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING

import numpy as np

from archaeology import NOISE_ID
from archaeology.text import one_line

if TYPE_CHECKING:
    from archaeology import Clusters

WIDTH_PIXELS, HEIGHT_PIXELS, MARGIN_PIXELS = 960, 540, 32
CHARACTER_WIDTH_PIXELS, LINE_HEIGHT_PIXELS = 7, 20
MAX_POINTS, MAX_CAPTIONS, MAX_CAPTION_CHARACTERS = 6000, 24, 28


@dataclass(frozen=True)
class ClusterShape:
    """One cluster on the map."""

    id: str
    label: str
    svg_path: str  # Zero-length strokes, whose round caps draw the points.
    caption: str  # Empty if it would overlap another, or if there are already `MAX_CAPTIONS`.
    x: int  # The position of the caption.
    y: int


def _overlaps_caption(caption: str, x: float, y: float, other: ClusterShape) -> bool:
    min_distance = (len(caption) + len(other.caption) + 2) * CHARACTER_WIDTH_PIXELS / 2
    return abs(x - other.x) < min_distance and abs(y - other.y) < LINE_HEIGHT_PIXELS


def _compute_shapes(clusters: Clusters) -> list[ClusterShape]:
    groups = [
        (cluster, np.array([(member.x, member.y) for member in members]))
        for cluster, members in clusters.list_with_members()
    ]
    if not groups:
        return []
    all_points = np.concatenate([points for _, points in groups])
    origin, extent = all_points.min(axis=0), np.ptp(all_points, axis=0)
    scale = (np.array([WIDTH_PIXELS, HEIGHT_PIXELS]) - 2 * MARGIN_PIXELS) / np.where(extent > 0, extent, 1)
    stride = ceil(len(all_points) / MAX_POINTS)
    shapes: list[ClusterShape] = []
    captioned_shapes: list[ClusterShape] = []
    for cluster, points in groups:
        pixels = np.rint((points - origin) * scale + MARGIN_PIXELS).astype(int)
        caption = one_line(cluster.label, MAX_CAPTION_CHARACTERS)
        half_width = len(caption) * CHARACTER_WIDTH_PIXELS / 2
        x = int(np.clip(pixels[:, 0].mean(), half_width, WIDTH_PIXELS - half_width))
        y = int(pixels[:, 1].min()) - LINE_HEIGHT_PIXELS // 2
        if (
            cluster.id == NOISE_ID
            or len(captioned_shapes) >= MAX_CAPTIONS
            or any(_overlaps_caption(caption, x, y, other) for other in captioned_shapes)
        ):
            caption = ""
        svg_path = "".join(f"M{left} {top}h0" for left, top in pixels[::stride].tolist())
        shapes.append(ClusterShape(cluster.id, cluster.label, svg_path, caption, x, y))
        if caption:
            captioned_shapes.append(shapes[-1])
    return shapes


class ClusterMap:
    """The layout of `clusters`, cached until they are rebuilt."""

    def __init__(self, clusters: Clusters) -> None:
        self._clusters = clusters
        self._cache: tuple[object, list[ClusterShape]] | None = None

    def get_shapes(self) -> list[ClusterShape]:
        fingerprint, cache = self._clusters.fingerprint, self._cache
        if cache is None or cache[0] != fingerprint:
            cache = self._cache = (fingerprint, _compute_shapes(self._clusters))
        return cache[1]

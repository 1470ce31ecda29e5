"""Counting the sessions that reach the same answer, without comparing all pairs of artifacts."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from itertools import compress

import msgspec
import pyarrow as pa
import xxhash
from msgspec import Struct

from archaeology.artifacts.comparison import (
    ANSWER_PARTS,
    MAX_COMPARISONS,
    AnswerCluster,
    NormalizedAnswer,
    normalize_parts,
)
from archaeology.filters import DEFAULT_DEDUP_THRESHOLD
from archaeology.store.cache import CachedFile
from archaeology.store.schema import to_python_values, to_table
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.text.similarity import PrefixFilter

CACHE_FILE_NAME = "recurrences.json"
COMPARISON_VERSION = 3  # Increment when the rules in `comparison` change.
_PART_COLUMNS = sorted({name for names in ANSWER_PARTS.values() for name in names})


class _RecurrenceColumns(Struct, gc=False):
    answer_id: str
    times_solved: int


def _build_blocking_keys(
    kind: str, answer: NormalizedAnswer, prefix_filter: PrefixFilter[int]
) -> Sequence[Hashable]:
    """Return the blocking keys of `answer`. Duplicates share two keys, or their only key."""
    masked = answer.masked
    if masked.has_distinctive_code:
        return [(kind, masked.code)]
    return [(kind, masked.code, word) for word in prefix_filter.select_prefix(masked.words)]


def assign_clusters(answers: Sequence[tuple[str, NormalizedAnswer]]) -> list[int]:
    """Return, for each pair of kind and answer in `answers`, the position of its cluster's first member."""
    word_sets = (answer.masked.words for _, answer in dict.fromkeys(answers))
    prefix_filter = PrefixFilter[int](word_sets, DEFAULT_DEDUP_THRESHOLD, MAX_COMPARISONS, min_shared_keys=2)
    clusters: dict[int, AnswerCluster] = {}
    label_by_answer: dict[tuple[str, NormalizedAnswer], int] = {}
    labels = []
    for position, (kind, answer) in enumerate(answers):
        if (kind, answer) not in label_by_answer or not answer.words:
            keys = _build_blocking_keys(kind, answer, prefix_filter)
            candidates = sorted(prefix_filter.find_candidates(keys))
            label = next(
                (other for other in candidates if clusters[other].add_if_duplicate(answer)), position
            )
            label_by_answer[kind, answer] = label
            if label == position:
                clusters[position] = AnswerCluster(answer)
                prefix_filter.add_item(position, keys)
        labels.append(label_by_answer[kind, answer])
    return labels


def _load_cluster_labels(rows: Sequence[tuple[str, ...]], store: Store | None) -> list[int]:
    """Return `assign_clusters` for `rows` of a kind and `_PART_COLUMNS`. The cache contains no text."""

    def compute_labels(_previous: bytes | None = None) -> bytes:
        answers = [
            (kind, normalize_parts(kind, dict(zip(_PART_COLUMNS, texts, strict=True))))
            for kind, *texts in rows
        ]
        return msgspec.json.encode(assign_clusters(answers))

    keys = {
        "rules": str(COMPARISON_VERSION),
        "artifacts": xxhash.xxh3_128_hexdigest(msgspec.json.encode(rows)),
    }
    content = (
        CachedFile(store, CACHE_FILE_NAME).read_or_compute(keys, compute_labels)
        if store
        else compute_labels()
    )
    return msgspec.json.decode(content, type=list[int])


def find_root_sessions(snapshot: Snapshot) -> dict[str, str]:
    """Map each session id to its oldest ancestor through copies and subagents, which may be itself."""
    columns = map(snapshot.get_column, ("session_id", "parent_id", "forked_from", "copied_from"))
    parents = {session_id: next(filter(None, ids), None) for session_id, *ids in zip(*columns, strict=True)}
    roots = {}
    for session_id in parents:
        lineage = [session_id]
        while (ancestor := parents.get(lineage[-1])) and ancestor not in lineage:
            lineage.append(ancestor)
        roots[session_id] = lineage[-1]
    return roots


def add_recurrence_columns(table: pa.Table, store: Store | None = None) -> pa.Table:
    """Return the artifact `table` with `answer_id`, which duplicates share, and `times_solved`.

    `times_solved` counts sessions that are not derived. With `store`, a session and its copies and
    subagents count once, automated sessions do not count, and the clustering is cached.
    """
    kinds, uris, session_ids = (to_python_values(table[name]) for name in ("kind", "uri", "session_id"))
    timestamps, is_derived = to_python_values(table["timestamp"]), to_python_values(table["derived"])
    # Oldest first, so that an answer keeps its id as the archive grows.
    order = sorted(range(len(table)), key=lambda row: (timestamps[row] or 0, uris[row], kinds[row]))
    rows = list(zip(kinds, *(to_python_values(table[name]) for name in _PART_COLUMNS), strict=True))
    labels = _load_cluster_labels([rows[row] for row in order], store)
    representatives = {row: order[label] for row, label in zip(order, labels, strict=True)}
    roots, automated_ids = {}, set()
    if store:
        snapshot = store.get_snapshot()
        roots = find_root_sessions(snapshot)
        automated_ids = set(compress(snapshot.get_column("session_id"), snapshot.get_column("automated")))
    roots_by_representative: dict[int, set[str]] = defaultdict(set)
    for row, representative in representatives.items():
        if not is_derived[row] and session_ids[row] not in automated_ids:
            roots_by_representative[representative].add(roots.get(session_ids[row], session_ids[row]))

    def build_columns(representative: int) -> _RecurrenceColumns:
        answer_id = xxhash.xxh64_hexdigest(repr((uris[representative], rows[representative])).encode())
        return _RecurrenceColumns(answer_id, len(roots_by_representative[representative]))

    columns = to_table(
        [build_columns(representatives[row]) for row in range(len(table))],
        pa.schema({"answer_id": pa.string(), "times_solved": pa.int64()}),
    )
    for name in columns.column_names:
        table = table.append_column(name, columns[name])
    return table

"""The labels that a store keeps, and resolving the names in any labels to stored session ids."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from archaeology.errors import InputError
from archaeology.files import PathLike
from archaeology.filters import normalize_names
from archaeology.masking import MASK, mask
from archaeology.store.journals import append_to_journal
from archaeology.store.models import CITATION_SCHEME
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.text import strip_control_characters
from archaeology.text.tokenize import split_alphanumeric_runs
from archaeology.tuning.label_files import Label, parse_label_records, read_label_file

if TYPE_CHECKING:
    import pandas as pd

type LabelSource = PathLike | pd.DataFrame | Iterable[Mapping[str, Any]] | None

LABELS_FILE_NAME = "labels.jsonl"
LABELLING_HINT = 'Make some with `archaeology label -q "TEXT"` or `idx.label(query, session_id)`.'
MAX_NAMES_IN_ERROR = 10
_CITATION = re.compile(rf"{CITATION_SCHEME}([^/\s,;|]+)[^\s,;|]*")
# In order of priority. File names contain commas and spaces more often than the first separators.
_NAME_SEPARATORS = (r"[;|\n]", ",", r"(?:(?<=\.md)|(?<=\.txt)|(?<=\.json)|(?<=\.jsonl))\s|\s(?=[\w-]+:\S)")


@dataclass(frozen=True)
class UnresolvedName:
    """A name in a label that does not identify exactly one stored session.

    Attributes:
        location: The file and line of the label.
        query: The label's query, with secrets masked.
        name: The session id or path suffix as written.
        reason: Whether it matches no session or several.
        scored: Whether the label is still scored, because another of its names resolves.
    """

    location: str
    query: str
    name: str
    reason: str
    scored: bool

    def __str__(self) -> str:
        outcome = "Scored on its other sessions" if self.scored else "Not scored"
        return f"{self.location}: {self.name!r} {self.reason}. {outcome}: {self.query!r}"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields under their JSON keys, where `location` is `place`."""
        fields = {name: getattr(self, name) for name in ("query", "name", "reason", "scored")}
        return {"place": self.location, **fields}


@dataclass(frozen=True)
class LabelSet:
    """Labels resolved against a store.

    Attributes:
        labels: The labels that name a stored session. `relevant` holds session ids.
        unresolved: The names that match no session or several.
        unscored_count: The number of labels in which no name resolves.
    """

    labels: list[Label]
    unresolved: list[UnresolvedName]
    unscored_count: int

    @property
    def written_labels(self) -> list[Label]:
        """The labels that a person wrote, as opposed to those from `label --suggest`."""
        return [label for label in self.labels if not label.is_suggested]

    @property
    def notices(self) -> list[str]:
        """Warnings about unscored labels, repeated queries and unresolved names."""
        notices = []
        if count := self.unscored_count:
            total = len(self.labels) + count
            notices.append(f"{count} of {total} labels name no stored session, and are not scored.")
        if count := len(self.labels) - len({label.query for label in self.labels}):
            notices.append(f"{count} labels repeat a query. Each counts, and any of their sessions is right.")
        return [*notices, *map(str, self.unresolved)]


def _read_stored_labels(store: Store) -> list[Label]:
    path = store.path / LABELS_FILE_NAME
    # The file is append-only, so the last label for a query replaces the earlier ones.
    return list({label.query: label for label in read_label_file(path)}.values()) if path.exists() else []


def list_stored_labels(store: Store) -> list[dict[str, Any]]:
    """Return the labels in `store`, each with `query`, `relevant`, `style` and, if it has any, `any_of`."""
    return [
        {"query": label.query, "relevant": list(label.relevant), "style": label.style}
        | ({"any_of": list(label.any_of)} if label.any_of else {})
        for label in _read_stored_labels(store)
    ]


def sanitize_text(text: str) -> str:
    """Return `text` as a label stores it, without control characters and with secrets masked."""
    return mask(strip_control_characters(text)).strip()


def sanitize_fragments(fragments: Iterable[str]) -> tuple[str, ...]:
    """Mask `fragments` like the archive, and drop those with no letter or digit outside a secret."""
    masked = dict.fromkeys(map(sanitize_text, fragments))
    return tuple(fragment for fragment in masked if split_alphanumeric_runs(fragment.replace(MASK, "")))


def require_fragments(any_of: str | Sequence[str]) -> tuple[str, ...]:
    """Return `sanitize_fragments(any_of)`. Raise InputError if that would drop a fragment."""
    fragments = [str(fragment) for fragment in normalize_names(any_of)]
    for fragment in fragments:
        if not sanitize_fragments([fragment]):
            raise InputError(
                f"any_of has {mask(fragment)!r}, with no letter or digit to compare. Quote the answer."
            )
    return sanitize_fragments(fragments)


def find_unlabelled_queries(store: Store, queries: Iterable[str]) -> list[str]:
    """Return those of `queries` that have no label in `store`."""
    labelled_queries = {label.query for label in _read_stored_labels(store)}
    return [query for query in queries if sanitize_text(query) not in labelled_queries]


def read_labels(store: Store, source: LabelSource = None) -> list[Label]:
    """Return the labels in `source`: a file, a DataFrame, a list of dicts, or None for those in `store`."""
    if source is None:
        return _read_stored_labels(store)
    if isinstance(source, str | os.PathLike):
        return read_label_file(Path(source).expanduser())
    import pandas as pd

    return parse_label_records(source.to_dict("records") if isinstance(source, pd.DataFrame) else source)


def _match_names(snapshot: Snapshot, cell: str) -> dict[str, list[str]]:
    """Return the session ids that match each name in `cell`, which is split only if it matches none."""
    if session_ids := snapshot.resolve_session_ids(cell):
        return {cell: session_ids}
    for separator in _NAME_SEPARATORS:
        parts = [name for part in re.split(separator, cell) if (name := part.strip("[]'\" \t"))]
        if parts and parts != [cell]:
            return {name: ids for part in parts for name, ids in _match_names(snapshot, part).items()}
    return {cell: []}


def _describe_mismatch(session_ids: Sequence[str]) -> str:
    if not session_ids:
        return "names no stored session"
    return f"is ambiguous: it names {len(session_ids)} sessions, such as {session_ids[0]}"


def _is_single_session(snapshot: Snapshot, session_ids: Sequence[str]) -> bool:
    """Return whether `session_ids` are one session, alone or with the subagents that its file also holds."""
    if len(session_ids) < 2:
        return bool(session_ids)
    sessions = list(map(snapshot.get_session, session_ids))
    shared_paths = set(sessions[0].paths).intersection(*(session.paths for session in sessions))
    return bool(shared_paths) and sum(session.parent_id is None for session in sessions) == 1


def _resolve_names(snapshot: Snapshot, cells: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the session ids that `cells` identify, and the reason for each name that identifies none."""
    # A citation is reduced to its session id, or the names after it would be parsed as its message key.
    cells = [_CITATION.sub(r"\1", cell) for cell in cells] or [""]
    matches = {name: ids for cell in cells for name, ids in _match_names(snapshot, cell).items()}
    reasons = {
        name: _describe_mismatch(ids)
        for name, ids in matches.items()
        if not _is_single_session(snapshot, ids)
    }
    session_ids = (
        session_id for name, ids in matches.items() if name not in reasons for session_id in sorted(ids)
    )
    return list(dict.fromkeys(session_ids)), reasons


def load_labels(store: Store, source: LabelSource = None) -> LabelSet:
    """Read the labels in `source` and resolve them against `store`. Labels of one query share their ids."""
    snapshot, labels = store.get_snapshot(), read_labels(store, source)
    ids_by_query: dict[str, dict[str, None]] = {}
    scorable_labels, unresolved = [], []
    for label in labels:
        session_ids, reasons = _resolve_names(snapshot, label.relevant)
        unresolved += [
            UnresolvedName(label.location, mask(label.query), name, reason, scored=bool(session_ids))
            for name, reason in reasons.items()
        ]
        if session_ids:
            scorable_labels.append(label)
            ids_by_query.setdefault(label.query, {}).update(dict.fromkeys(session_ids))
    resolved_labels = [
        replace(label, relevant=tuple(ids_by_query[label.query]), any_of=sanitize_fragments(label.any_of))
        for label in scorable_labels
    ]
    return LabelSet(resolved_labels, unresolved, len(labels) - len(scorable_labels))


def require_labels(store: Store, source: LabelSource) -> LabelSet:
    """Return `load_labels(store, source)`. Raise InputError if no label can be scored."""
    label_set = load_labels(store, source)
    if label_set.labels:
        return label_set
    if not label_set.unscored_count:
        origin = "this store" if source is None else "the given `labels`"
        raise InputError(f"There are no labels in {origin}. {LABELLING_HINT}")
    message = "No label names a stored session. Index their sessions, or check the store."
    raise InputError("\n".join([message, *map(str, label_set.unresolved[:MAX_NAMES_IN_ERROR])]))


def add_label(
    store: Store,
    query: str,
    relevant: str | Sequence[str],
    style: str | None = None,
    any_of: str | Sequence[str] = (),
) -> list[str]:
    """Record that the sessions in `relevant` answer `query`, and return their ids.

    The label replaces any earlier one for `query`.
    """
    if not (query := sanitize_text(query)):
        raise InputError("query is empty. Give the text that was searched for.")
    names = [str(name).strip() for name in normalize_names(relevant)]
    session_ids, reasons = _resolve_names(store.get_snapshot(), names)
    if reasons:
        causes = "; ".join(f"{name!r} {reason}" for name, reason in reasons.items())
        raise InputError(f"Nothing was recorded: {causes}. Give a session id from a search.")
    style = style and strip_control_characters(style)
    entry: dict[str, object] = {"query": query, "relevant": session_ids, "style": style}
    if fragments := require_fragments(any_of):
        entry["any_of"] = fragments
    append_to_journal(store, LABELS_FILE_NAME, entry)
    return session_ids

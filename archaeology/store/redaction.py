"""Removing the traces of erased sessions from the user's files in a store: memos, labels and sources."""

import os
import re
from collections.abc import Iterable, Iterator, Set
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any

import msgspec

from archaeology.sources.locations import Location
from archaeology.store.config import SOURCES_FILE, Source, read_sources
from archaeology.store.identity import compute_digest
from archaeology.store.journals import JournalEntry, find_journals, parse_entry, rewrite_journal
from archaeology.store.models import CITATION_SCHEME, SessionMetadata, StoredSession
from archaeology.store.options import index_sources
from archaeology.store.store import Store
from archaeology.text.tokenize import STOP_WORDS, stem_word

PLACEHOLDER = "[…]"
# Coarser than the search tokens on purpose: a private identifier or CJK name can consist of common tokens.
_WORD = re.compile(r"\w+")
_NAME_FILTERS = ("project", "sessions", "corpus")
_get_text_fields = attrgetter("text", "arguments", "patch", "target", "speaker", "tool", "call_id")
_PHRASE_LENGTHS = (2, 3, 5)  # In words.


def _list_strings(value: Any) -> list[str]:
    return [item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)]


def _get_filters(entry: JournalEntry) -> dict[str, Any]:
    return filters if isinstance(filters := entry.get("filters"), dict) else {}


def _get_results(entry: JournalEntry) -> list[dict[str, Any]]:
    results = entry.get("results")
    return [item for item in results if isinstance(item, dict)] if isinstance(results, list) else []


def _list_typed_texts(entry: JournalEntry) -> list[str]:
    values = (entry.get("query"), *map(_get_filters(entry).get, ("exclude", *_NAME_FILTERS)))
    return [text for value in values for text in _list_strings(value)]


def _iter_phrase_spans(text: str) -> Iterator[tuple[int, int]]:
    words = list(_WORD.finditer(text))
    for length in _PHRASE_LENGTHS:
        for start in range(len(words) - length + 1):
            phrase = words[start : start + length]
            if sum(word[0].lower() not in STOP_WORDS for word in phrase) >= 2:
                yield phrase[0].start(), phrase[-1].end()


def _normalize_name(name: str) -> str:
    name = name.split("/")[2] if name.startswith(CITATION_SCHEME) else name
    return name.replace("\\", "/").removeprefix("./").strip("/").lower()


def _list_names(metadata: SessionMetadata) -> list[str]:
    """Return the ids, paths and names by which a filter can select the session."""
    names = (metadata.project, metadata.recorded_project, metadata.cwd, metadata.repository)
    ids = (metadata.session_id, *metadata.aliases)
    return [*ids, *filter(None, (*names, metadata.repository_url)), *metadata.paths, *metadata.corpora]


def _iter_name_endings(metadata: SessionMetadata) -> Iterator[str]:
    for name in map(_normalize_name, _list_names(metadata)):
        yield name
        yield from (name[separator.end() :] for separator in re.finditer("[/:]", name))


def _join_texts(session: StoredSession) -> str:
    metadata = session.metadata
    fields = (metadata.title, metadata.branch, metadata.conversation, *_list_names(metadata))
    texts = (text for message in session.rows for text in _get_text_fields(message))
    return "\n".join(filter(None, (*fields, *texts))).lower()


class JournalRedactor:
    """Removes from the journals of `store` the ids, names, words and phrases that only erased sessions had.

    Call `add_erased_session` for each session that loses text, then `redact_journals`.
    """

    def __init__(self, store: Store) -> None:
        self._paths = find_journals(store)
        lines = [line for path in self._paths for line in path.read_bytes().splitlines()]
        self._entries = [parse_entry(line) or {"query": line.decode(errors="replace")} for line in lines]
        texts = {text for entry in self._entries for text in _list_typed_texts(entry)}
        self._words = {word.lower() for text in texts for word in _WORD.findall(text)} - STOP_WORDS
        self._erased_sessions: list[SessionMetadata] = []
        self._erased_terms: set[str] = set()  # Words and phrases of the journals, in lower case.
        self._absent_terms: set[str] = set()  # Those, and their stems, that no remaining session has.
        self._erased_ids: dict[str, str] = {}  # The replacement for each.
        self._erased_names: set[str] = set()

    def add_erased_session(self, session: StoredSession) -> None:
        metadata = session.metadata
        self._erased_sessions.append(metadata)
        # A query whose best hit was the session may quote it in words that are all common.
        queries = {
            query
            for entry in self._entries
            if metadata.session_id in [result.get("session_id") for result in _get_results(entry)[:1]]
            for query in _list_strings(entry.get("query"))
        }
        phrases = {query[start:end].lower() for query in queries for start, end in _iter_phrase_spans(query)}
        if terms := (self._words | phrases) - self._erased_terms:
            text = _join_texts(session)
            self._erased_terms.update(term for term in terms if term in text)

    def _has_erased_result(self, entry: JournalEntry) -> bool:
        return any(str(result.get("session_id")) in self._erased_ids for result in _get_results(entry))

    def _is_private_word(self, word: str, has_erased_result: bool = False) -> bool:
        if word not in self._absent_terms or word in STOP_WORDS:
            return False
        # A search also matches inflections, so a word whose stem remains may be about another session.
        evidence = (word in self._erased_terms, (stem_word(word) or word) in self._absent_terms)
        return any(evidence) if has_erased_result else all(evidence)

    def _redact_text(self, text: str, has_erased_result: bool) -> str:
        def redact_word(match: re.Match[str]) -> str:
            return PLACEHOLDER if self._is_private_word(match[0].lower(), has_erased_result) else match[0]

        text = _WORD.sub(redact_word, text)
        while has_erased_result and (
            spans := [span for span in _iter_phrase_spans(text) if self._is_private_term(text[slice(*span)])]
        ):
            text = text[: spans[0][0]] + PLACEHOLDER + text[spans[0][1] :]
        return text

    def _is_private_term(self, term: str) -> bool:
        return term.lower() in self._erased_terms and term.lower() in self._absent_terms

    def _redact_filter_value(self, name: str, value: str) -> str:
        if name != "exclude" and _normalize_name(value) in self._erased_names:
            return PLACEHOLDER
        return _WORD.sub(lambda word: PLACEHOLDER if self._is_private_term(word[0]) else word[0], value)

    def _redact_entry(self, entry: JournalEntry) -> None:
        has_erased_result, filters = self._has_erased_result(entry), _get_filters(entry)
        if isinstance(query := entry.get("query"), str):
            entry["query"] = self._redact_text(query, has_erased_result)
        for name in filters.keys() & {"exclude", *_NAME_FILTERS}:
            filters[name] = [self._redact_filter_value(name, value) for value in _list_strings(filters[name])]
        for item in (entry, *_get_results(entry)):
            if replacement := self._erased_ids.get(str(item.get("session_id"))):
                item["session_id"] = replacement
        names = _list_strings(entry.get("relevant"))
        if erased_names := {name for name in names if _normalize_name(name) in self._erased_names}:
            entry["relevant"] = [name for name in names if name not in erased_names]

    def _redact_lines(self, lines: list[bytes]) -> list[bytes]:
        kept_lines, deleted_queries = [], []
        for line in reversed(lines):  # A label replaces the earlier ones for its query.
            if (entry := parse_entry(line)) is None:
                text = line.decode(errors="replace")
                is_private = any(name in text for name in self._erased_ids)
                kept_lines += [line] * (not is_private and self._redact_text(text, False) == text)
                continue
            query, has_sessions = entry.get("query"), bool(entry.get("relevant"))
            self._redact_entry(entry)
            if has_sessions and (not entry["relevant"] or query in deleted_queries):
                deleted_queries.append(query)
            else:
                kept_lines.append(line if entry == parse_entry(line) else msgspec.json.encode(entry) + b"\n")
        return kept_lines[::-1]

    def redact_journals(
        self, remaining: Iterable[SessionMetadata], sessions: Iterable[StoredSession]
    ) -> None:
        """Rewrite the journals. `sessions` yields the `remaining` sessions, and is read only as needed."""
        if not (self._erased_sessions and self._paths):
            return
        self._erased_names = {name for item in self._erased_sessions for name in _iter_name_endings(item)}
        for metadata in remaining:
            self._erased_names.difference_update(_iter_name_endings(metadata))
        self._erased_ids = {
            session_id: f"forgotten:{compute_digest(metadata.session_id)}"
            for metadata in self._erased_sessions
            for session_id in (metadata.session_id, *metadata.aliases)
            if _normalize_name(session_id) in self._erased_names
        }
        queries = (entry.get("query") for entry in self._entries if self._has_erased_result(entry))
        terms = self._erased_terms.union(*(_WORD.findall(str(query or "").lower()) for query in queries))
        terms |= {stem_word(word) or word for word in terms & self._words}
        for session in sessions:
            if not terms:
                break
            text = _join_texts(session)
            terms = {term for term in terms if term not in text}
        self._absent_terms = terms
        projects = {(metadata.project or "").lower() for metadata in self._erased_sessions}
        for path in self._paths:
            rewrite_journal(path, self._redact_lines)
            if path.parent.name == "memos" and path.stem in (projects & self._erased_names) - {"default"}:
                path.rename(path.with_stem(f"forgotten-{os.urandom(4).hex()}"))


def _contains_path(source: Source, paths: Set[str]) -> bool:
    location = source.location
    return location in paths or any(
        path.startswith(location + os.sep) or ("*" in location and PurePath(path).full_match(location))
        for path in paths
    )


def drop_exhausted_sources(
    store: Store, erased: list[SessionMetadata], remaining: Iterable[SessionMetadata], is_by_project: bool
) -> list[Source]:
    """Remove and return the sources whose location names only `erased` sessions.

    An existing directory or glob stays, because it may receive other sessions, unless `is_by_project` is
    true and its location contains the name of an erased project. So does a source whose options restrict
    what another source reads.
    """
    erased_paths = {path for metadata in erased for path in metadata.paths}
    remaining_paths = {path for metadata in remaining for path in metadata.paths}
    projects = {metadata.project.lower() for metadata in erased if metadata.project and is_by_project}

    def is_exhausted(source: Source) -> bool:
        location = source.location
        is_open = "*" in location or Path(location).is_dir()
        names_project = any(re.search(rf"\b{re.escape(name)}\b", location.lower()) for name in projects)
        return (
            (names_project or not is_open)
            and _contains_path(source, erased_paths)
            and not _contains_path(source, remaining_paths)
        )

    sources = read_sources(store)
    exhausted = list(filter(is_exhausted, sources))
    kept_index = index_sources(set(sources).difference(exhausted))
    dropped = [
        source
        for source in exhausted
        if not (source.get_read_options() and kept_index.find_covering(Location(source.location).real_root))
    ]
    if dropped:
        store.write_json(SOURCES_FILE, [source for source in sources if source not in dropped])
    return dropped

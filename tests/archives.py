"""Functions that inspect a store."""

import pyarrow.parquet as pq

from archaeology.search.index import get_index_directory, open_index
from archaeology.store.citations import format_citation


def get_texts_by_session(archive, abandoned=None):
    """Return each session's message texts by session id, optionally filtered by `abandoned`."""
    return {
        session.metadata.session_id: [m.text for m in session.messages if abandoned in (None, m.abandoned)]
        for session in archive.store.get_snapshot().iter_sessions()
    }


def get_only_value(by_session):
    (value,) = by_session.values()
    return value


def get_texts_by_citation(archive):
    """Return the text of every message by its citation."""
    return {
        format_citation(session.metadata.session_id, message.key): message.text
        for session in archive.store.get_snapshot().iter_sessions()
        for message in session.messages
    }


def open_citations(archive, uris):
    return {uri: archive.show(uri).message.text for uri in uris}


def find_session_ids(archive, word):
    """Return the ids of the sessions that contain `word`."""
    return sorted(hit.session_id for hit in archive.search(f'"{word}"', top=50))


def find_word_occurrences(archive, word):
    """Return the files and index fields whose bytes, decoded Parquet or terms contain lower-case `word`."""
    locations = []
    for path in archive.store.path.rglob("*"):
        content = path.read_bytes() if path.is_file() else b""
        if content.startswith(b"PAR1"):
            content += str(pq.ParquetFile(path).read().to_pylist()).encode()
        if word.encode() in content.lower() or word in path.name:
            locations.append(path.name)
    if (index_directory := get_index_directory(archive.store)).exists():
        searcher = open_index(index_directory).searcher()
        # Unlike a search, this count includes deleted passages.
        locations += [f"{field} terms" for field in ("prose", "tool") if searcher.doc_freq(field, word)]
    return locations

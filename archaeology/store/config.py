"""The remembered sources: where each corpus is read from, and with which options."""

from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any

from msgspec import Struct

from archaeology.errors import InputError
from archaeology.store.store import Store

SOURCES_FILE = "sources.json"
DEFAULT_CORPUS = "sessions"


class Source(Struct, frozen=True, omit_defaults=True):
    """A location that `corpus` is read from, with the options for reading it."""

    corpus: str
    location: str  # A file, directory or glob.
    exclude: tuple[str, ...] = ()
    after: date | None = None
    before: date | None = None
    chat_types: tuple[str, ...] = ()  # Empty for the readers' default.

    def get_read_options(self) -> dict[str, Any]:
        """Return the exclusions, dates and chat types that are set, by field name."""
        names = ("exclude", "after", "before", "chat_types")
        return {name: value for name in names if (value := getattr(self, name))}


def read_sources(store: Store) -> list[Source]:
    return store.read_json(SOURCES_FILE, list[Source], [])


def remember_sources(store: Store, sources: Sequence[Source], replaced: Iterable[Source] = ()) -> None:
    """Add `sources` to the source list, in place of `replaced` and of any with their corpus and location."""
    obsolete_sources = set(replaced) - set(sources)
    if not obsolete_sources and set(sources) <= set(read_sources(store)):
        return
    with store.acquire_lock():
        latest = {(source.corpus, source.location): source for source in [*read_sources(store), *sources]}
        store.write_json(SOURCES_FILE, [item for item in latest.values() if item not in obsolete_sources])


def drop_corpus_sources(store: Store, corpus: str) -> list[Source]:
    """Remove the sources of `corpus` from the source list, and return them. Its sessions stay archived."""
    with store.acquire_lock():
        sources = read_sources(store)
        dropped = [source for source in sources if source.corpus == corpus]
        if not dropped:
            names = ", ".join(sorted({source.corpus for source in sources})) or "none"
            raise InputError(f"Corpus {corpus!r} has no remembered sources. Corpora with sources: {names}.")
        store.write_json(SOURCES_FILE, [source for source in sources if source not in dropped])
    return dropped

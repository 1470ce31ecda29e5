"""The store's data types. Importing them loads neither NumPy nor Arrow."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec import Struct, field

from archaeology.sources.models import TOKEN_FIELDS, Message

CITATION_SCHEME = "archaeology://"
BATCH_CHARACTERS = 8_000_000
MAX_TITLE_CHARACTERS = 200
FORMAT_VERSION = 2
REPAIR_REMEDY = "Restore it from a backup, or run `archaeology status --repair`."
_get_token_counts = attrgetter(*TOKEN_FIELDS)


class SessionMetadata(Struct, kw_only=True, gc=False):
    """One row of the catalog, `sessions.parquet`. Times are epoch seconds."""

    session_id: str
    source: str
    path: str
    corpus: str
    project: str | None = None
    title: str | None = None
    started_at: float = 0.0
    ended_at: float = 0.0
    messages: int = 0
    model: str | None = None
    branch: str | None = None
    cwd: str | None = None
    host: str = ""
    parent_id: str | None = None
    forked_from: str | None = None
    provider: str | None = None
    chat_type: str | None = None
    conversation: str | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    paths: list[str] = field(default_factory=list)
    corpora: list[str] = field(default_factory=list)
    aliases: list[str] = field(default_factory=list)  # The session's ids in merged stores.
    derived: bool = False
    mirrored: bool = False
    secondary: bool = False
    dated: bool = True  # False if the times are the file's modification time.
    native_id: bool = True  # False if the id is a digest of the opening messages.
    copied_messages: int = 0  # The number of leading messages that belong to an ancestor of this fork.
    opening: str = ""  # Digest of the first prompt, which identifies forks and sessions without an id.
    reader_version: int = 0
    masking_version: int = 0
    revision: int = 0  # Unique in the store. Changes whenever the messages or the title change.
    part: str = ""  # File name of the message partition.
    first_row: int = 0
    rows: int = 0  # Includes retired messages.
    characters: int = 0
    cache_write_1h_tokens: int = 0
    repository: str | None = None  # Identifies the repository among unrelated ones with the same name.
    repository_url: str | None = None  # The git remote that the log records.
    pull_request_urls: list[str] = field(default_factory=list)
    automated: bool = False  # True for a run that no person started.
    recorded_project: str | None = None  # The reader's project, or "". `project` is resolved on each commit.
    copied_from: str | None = None  # The session that owns the last of the `copied_messages`.
    format_version: int = FORMAT_VERSION  # The store format of the session's rows.


class StoredSession(Struct):
    """A session's catalog row with its messages."""

    metadata: SessionMetadata
    messages: list[Message]
    # Superseded renderings of the messages, stored after them so that their citations still resolve.
    retired: list[Message] = field(default_factory=list)

    @property
    def rows(self) -> list[Message]:
        return self.messages + self.retired

    def update_token_counts(self) -> None:
        """Sum the messages' token counts into `metadata`, excluding the messages that a fork copied."""
        original_messages = self.messages[self.metadata.copied_messages :]
        billed_messages = [message for message in original_messages if any(_get_token_counts(message))]
        for name in TOKEN_FIELDS:
            setattr(self.metadata, name, sum(getattr(message, name) for message in billed_messages))


class FileProblem(Struct):
    path: str
    reason: str


class RememberedOptions(Struct):
    """The options of the source at `location` that applied to a scan without being given, by name."""

    location: str
    options: dict[str, Any]


class ScanReport(Struct):
    """The result of one scan. The fields from `added` to `direct_chats_left_out` count sessions."""

    files: int = 0
    files_read: int = 0
    added: int = 0
    updated: int = 0
    removed: int = 0
    forgotten: int = 0
    outside_dates: int = 0
    direct_chats_left_out: int = 0
    bad_lines: int = 0
    unknown_records: int = 0
    skipped: list[FileProblem] = field(default_factory=list)
    damaged: list[FileProblem] = field(default_factory=list)  # Read, except for some lines.
    # Files that were not read as notes or plain transcripts, by cause:
    gitignored: int = 0
    linked_outside: int = 0
    remembered: list[RememberedOptions] = field(default_factory=list)

    def __str__(self) -> str:
        counts = {
            "added": self.added,
            "updated": self.updated,
            "removed with their notes": self.removed,
            "left out as forgotten": self.forgotten,
            "outside the dates": self.outside_dates,
            "left out as direct chats": self.direct_chats_left_out,
        }
        changes = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count) or "nothing new"
        skipped_counts = {
            "skipped": len(self.skipped),
            "git-ignored": self.gitignored,
            "linked from outside": self.linked_outside,
        }
        skipped = "".join(f", {count:,} {label}" for label, count in skipped_counts.items() if count)
        return f"Files: {self.files:,} found, {self.files_read:,} read{skipped}. Sessions: {changes}."

    __repr__ = __str__


def sort_by_storage_order(sessions: Iterable[SessionMetadata]) -> list[SessionMetadata]:
    """Return `sessions` sorted by partition and row, so that reading them is sequential."""
    return sorted(sessions, key=attrgetter("part", "first_row"))


def split_into_batches(sizes: Sequence[int], target_size: int) -> Iterator[slice]:
    """Yield consecutive slices of `sizes`, each ending as soon as its sum reaches `target_size`."""
    start = total = 0
    for stop, size in enumerate(sizes, 1):
        total += size
        if total >= target_size or stop == len(sizes):
            yield slice(start, stop)
            start, total = stop, 0

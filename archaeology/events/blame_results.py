"""The result of `ArchaeologyIndex.blame`, and its rendering."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, overload

from archaeology.text.markdown import escape_inline, format_blockquote, format_code_block

if TYPE_CHECKING:
    import pandas as pd

MAX_SHOWN_EDITS = 8
MAX_SHOWN_PATCH_LINES = 24


@dataclass(frozen=True)
class BlamedEdit:
    """One applied edit. `patch` is None if the log does not record it."""

    uri: str
    file: str
    change: str
    patch: str | None


@dataclass(frozen=True, kw_only=True)
class BlameEntry:
    """One commit, or the edits that one request led to. `uri` cites the commit or the first edit."""

    session_id: str
    uri: str
    date: str
    project: str | None
    title: str | None
    sha: str | None = None
    subject: str | None = None
    body: str | None = None
    branch: str | None = None
    pull_request_url: str | None = None
    request: str | None
    request_uri: str | None
    reason: str | None
    reason_uri: str | None
    edits: list[BlamedEdit]

    @property
    def files(self) -> list[str]:
        """The changed files, in the order of their first edit."""
        return list(dict.fromkeys(edit.file for edit in self.edits))

    @property
    def patch(self) -> str:
        """The hunks of all edits in their order, under the names of their files."""
        return "\n".join(
            "\n".join([f"--- {file}", f"+++ {file}", *(edit.patch or "" for edit in edits)])
            for file, edits in groupby((edit for edit in self.edits if edit.patch), attrgetter("file"))
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the fields, `files` and `patch` as JSON types."""
        return {**asdict(self), "files": self.files, "patch": self.patch}


def _iter_markdown_blocks(entry: BlameEntry) -> Iterator[str]:
    heading = " ".join(filter(None, (entry.sha, entry.subject))) or entry.title or entry.session_id
    yield f"### {escape_inline(heading)}"
    details = filter(None, (entry.date, entry.project, entry.branch, entry.pull_request_url))
    yield " · ".join([*map(escape_inline, details), f"`{entry.uri}`"])
    for label, text, uri in (
        ("Request", entry.request, entry.request_uri),
        ("Reason", entry.reason, entry.reason_uri),
        ("Commit message", entry.body if entry.body != entry.reason else None, entry.uri),
    ):
        if text:
            yield from (f"**{label}** `{uri}`", format_blockquote(text))
    for edit in entry.edits[:MAX_SHOWN_EDITS]:
        yield f"**{edit.change.capitalize()}** {escape_inline(edit.file)} `{edit.uri}`"
        if edit.patch:
            lines = edit.patch.split("\n")
            omitted_count = len(lines) - MAX_SHOWN_PATCH_LINES
            notice = [f"… {omitted_count:,} more lines"] if omitted_count > 0 else []
            yield format_code_block("\n".join(lines[:MAX_SHOWN_PATCH_LINES] + notice), "diff")
    if len(entry.edits) > MAX_SHOWN_EDITS:
        yield f"Edits not shown: {len(entry.edits) - MAX_SHOWN_EDITS:,}."


@dataclass(frozen=True, repr=False)
class Blame(Sequence[BlameEntry]):
    """The entries for `target`, newest first. `notices` says when there are none, or more than were asked."""

    target: str
    entries: list[BlameEntry]
    notices: list[str] = field(default_factory=list)

    @overload
    def __getitem__(self, index: int) -> BlameEntry: ...
    @overload
    def __getitem__(self, index: slice) -> list[BlameEntry]: ...
    def __getitem__(self, index: int | slice) -> BlameEntry | list[BlameEntry]:
        return self.entries[index]

    def __len__(self) -> int:
        return len(self.entries)

    def to_rows(self) -> list[dict[str, Any]]:
        """Return a dict of JSON types for each entry."""
        return [entry.to_dict() for entry in self.entries]

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each entry."""
        import pandas as pd

        return pd.DataFrame(self.to_rows(), columns=[*BlameEntry.__dataclass_fields__, "files", "patch"])

    def __repr__(self) -> str:
        blocks = [block for entry in self.entries for block in _iter_markdown_blocks(entry)]
        return "\n\n".join([*blocks, *map(escape_inline, self.notices)])

    def _repr_markdown_(self) -> str:
        return repr(self)

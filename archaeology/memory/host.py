"""Host memory: rules and a log for each directory of this machine, as plain markdown."""

from __future__ import annotations  # Jupyter cannot show a signature that names an unimported type.

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from archaeology.errors import InputError
from archaeology.masking import mask
from archaeology.memory import editing
from archaeology.memory.host_formats import (
    LOG_KINDS,
    NO_DIRECTORY,
    LogLine,
    Scope,
    create_scope,
    format_log_line,
    get_last_lines,
    matches_directory,
    parse_index,
    parse_log,
    resolve_directory,
    validate_slug,
)
from archaeology.memory.host_todos import match_todos

if TYPE_CHECKING:
    from archaeology.store.citations import Quote

DEFAULT_RECALL_LINES = 20


@dataclass(frozen=True)
class Where:
    """Selects scopes by `directory`, `tags` or `slug`. By default it selects the working directory.

    A read uses every matching scope. A write goes to `slug`, or else to `directory`. If that scope is
    new, `tags` and `description` are written to its index line.
    """

    directory: str | Path | None = None
    tags: Sequence[str] = ()
    slug: str | None = None
    description: str = ""


WORKING_DIRECTORY = Where()


@dataclass(frozen=True)
class RecallResult:
    """The rules of one scope, as markdown, and the last lines of its log."""

    scope: Scope
    rules: str
    log: list[LogLine]


@dataclass(frozen=True)
class WriteResult:
    """The `text` that was added to the file at `path`, which belongs to the scope `slug`."""

    slug: str
    path: Path
    text: str


@dataclass(frozen=True)
class OpenTodo:
    """A todo that no later `done` line completes. It is `doubtful` if a later `done` resembles it."""

    slug: str
    line: int
    time: str
    text: str
    doubtful: bool


class HostMemory:
    """The host memory in `root`, else `$HOST_MEMORY_DIR`, else `~/host-memory`. Reading creates nothing."""

    def __init__(self, root: str | Path | None = None) -> None:
        self.root = Path(root or os.environ.get("HOST_MEMORY_DIR") or "~/host-memory").expanduser()
        self._index_path = self.root / "INDEX.md"

    def get_rules_path(self, slug: str) -> Path:
        """Return the path of the rules file for `slug`, which may not exist yet."""
        return editing.require_inside(self.root / f"rules/{validate_slug(slug)}.md", self.root)

    def get_log_path(self, slug: str) -> Path:
        """Return the path of the log for `slug`, which may not exist yet."""
        return editing.require_inside(self.root / f"logs/{validate_slug(slug)}.md", self.root)

    def find_scopes(self, where: Where | None = WORKING_DIRECTORY) -> list[Scope]:
        """Return the scopes that match `where`, one for each slug. None matches every scope."""
        scopes = parse_index(editing.read_text(self._index_path))
        if where:
            slug = "" if where.slug is None else validate_slug(where.slug).casefold()
            tags = set(editing.parse_tags(where.tags))
            selects_directory = where.directory or not (tags or slug)
            directory = resolve_directory(where.directory or ".") if selects_directory else ""
            scopes = [
                scope
                for scope in scopes
                if scope.slug.casefold() == slug
                or tags.intersection(scope.tags)
                or (directory and matches_directory(scope, directory))
            ]
        return list({scope.slug: scope for scope in scopes}.values())

    def recall(
        self, where: Where = WORKING_DIRECTORY, *, tail: int = DEFAULT_RECALL_LINES
    ) -> list[RecallResult]:
        """Return the rules and the last `tail` log lines of each scope that matches `where`."""
        return [
            RecallResult(
                scope,
                mask(editing.read_text(self.get_rules_path(scope.slug))).strip(),
                get_last_lines(self._read_log(scope), tail),
            )
            for scope in self.find_scopes(where)
        ]

    def todos(self, where: Where | None = WORKING_DIRECTORY) -> list[OpenTodo]:
        """Return the open todos of the scopes that match `where`. None matches every scope."""
        matchings = ((scope.slug, match_todos(self._read_log(scope))) for scope in self.find_scopes(where))
        return [
            OpenTodo(slug, todo.line, todo.time, todo.text, todo.line in matching.ambiguous_line_numbers)
            for slug, matching in matchings
            for todo in matching.open_todos
        ]

    def log(self, kind: str, text: str, where: Where = WORKING_DIRECTORY) -> WriteResult:
        """Append `text`, masked, to the log that `where` selects. `kind` is `todo`, `done` or `obs`."""
        if kind not in LOG_KINDS:
            raise InputError(f"kind must be one of {', '.join(LOG_KINDS)}, got {kind!r}.")
        line = format_log_line(kind, _require_text(editing.sanitize_line(text)))
        with editing.acquire_lock(self._create_root()):
            slug = self._get_or_create_slug(where)
            _append_with_title(self.get_log_path(slug), f"# log: {slug}", line)
        return WriteResult(slug, self.get_log_path(slug), line)

    def add_rule(self, rule: str | Quote, where: Where = WORKING_DIRECTORY) -> WriteResult:
        """Add `rule`, as text or a quotation, to the scope that `where` selects, unless it is a duplicate."""
        markdown = format_rule(rule) if isinstance(rule, str) else f"\n{editing.format_quote(rule)}\n"
        with editing.acquire_lock(self._create_root()):
            slug = self._get_or_create_slug(where)
            self.append_rule(slug, markdown)
        return WriteResult(slug, self.get_rules_path(slug), markdown.strip())

    def append_rule(self, slug: str, markdown: str) -> None:
        """Append `markdown` to the rules of `slug` unless it is a duplicate. The caller holds the lock."""
        path = self.get_rules_path(slug)
        if f"\n{markdown.strip()}\n" not in f"\n{editing.read_text(path)}\n":
            _append_with_title(path, f"# rules: {slug}\n", markdown)

    def _read_log(self, scope: Scope) -> list[LogLine]:
        return parse_log(editing.read_text(self.get_log_path(scope.slug)))

    def _create_root(self) -> Path:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self.root

    def _get_or_create_slug(self, where: Where) -> str:
        """Return the slug that a write to `where` uses, and add its index line if the scope is new."""
        has_slug = where.slug is not None
        if scopes := self.find_scopes(Where(slug=where.slug) if has_slug else Where(where.directory)):
            return scopes[0].slug
        indexed_slugs = {scope.slug.casefold() for scope in self.find_scopes(None)}

        def is_slug_used(slug: str) -> bool:
            return (
                slug in indexed_slugs
                or self.get_log_path(slug).exists()
                or self.get_rules_path(slug).exists()
            )

        has_directory = where.directory or not has_slug
        directory = resolve_directory(where.directory or ".") if has_directory else NO_DIRECTORY
        scope = create_scope(directory, where.slug, where.description, where.tags, is_slug_used)
        _append_with_title(editing.require_inside(self._index_path, self.root), "", str(scope))
        return scope.slug


def format_rule(text: str) -> str:
    """Return `text` as a masked list item, with its continuation lines indented."""
    return "- " + _require_text(editing.sanitize_text(text)).replace("\n", "\n  ")


def _require_text(text: str) -> str:
    if not text:
        raise InputError("text is empty. Give the rule or the log line to write.")
    return text


def _append_with_title(path: Path, title: str, text: str) -> None:
    """Append `text` to `path`, preceded by `title` if the file is empty."""
    editing.convert_to_utf8(path)
    editing.append_lines(path, f"{title}\n{text}" if title and not editing.read_bytes(path) else text)

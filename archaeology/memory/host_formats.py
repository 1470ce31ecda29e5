"""The file formats of host memory: `INDEX.md`, which maps directories and tags to slugs, and the logs."""

import ntpath
import os
import re
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, count
from pathlib import Path, PureWindowsPath

from archaeology.errors import InputError
from archaeology.masking import mask
from archaeology.memory.editing import parse_tags, sanitize_line, sanitize_text
from archaeology.sources.times import parse_time
from archaeology.text import strip_control_characters
from archaeology.text.tokenize import split_alphanumeric_runs

NO_DIRECTORY = "-"
MIN_SCOPE_TAGS, MAX_SCOPE_TAGS = 3, 6
MAX_INDEX_LINE_CHARACTERS = 8192
MAX_GENERATED_SLUG_CHARACTERS = 40
_INDEX_LINE = re.compile(
    r"\s*+(?:[-*+]\s++)?(?:`(?P<directory>.+?)`|(?P<bare_directory>\S(?:.*?\S)??))\s*+(?:→|-+>|=>)\s*+"
    r"(?:`(?P<slug>[^`]+)`|(?P<bare_slug>[^\s`—]+))[\s—–:-]*(?P<remainder>.*)"
)
_TAG = re.compile(r"(?<!\w)#([^\s#,，]+)")
_SLUG = re.compile(r"\w[\w.-]{0,99}")
_WINDOWS_PATH = re.compile(r"[A-Za-z]:(?:[\\/]|$)|\\\\")

LOG_KINDS = ("todo", "done", "obs")
_LOG_LINE = re.compile(
    r"\s*+(?:[-*+]\s*+)?(?P<time>[^\n]{0,40}?)[\s*\[]{0,9}"
    r"\b(?P<kind>todo|done|obs|compact)\b[*\]:：]*\s*(?P<text>.*)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Scope:
    """One line of `INDEX.md`. `slug` names the rules file and the log of `directory`."""

    directory: str
    slug: str
    description: str
    tags: list[str]

    def __str__(self) -> str:
        tags = " ".join(f"#{tag}" for tag in self.tags)
        return f"- `{self.directory}` → `{self.slug}` — {self.description}  {tags}"


def _to_kebab_case(text: str) -> str:
    words = split_alphanumeric_runs(sanitize_text(text).lower())
    return "-".join(words)[:MAX_GENERATED_SLUG_CHARACTERS].strip("-")


def get_machine_slug() -> str:
    """Return the slug of the scope for this whole machine."""
    return f"host-{_to_kebab_case(socket.gethostname())}"


def validate_slug(slug: str) -> str:
    """Return `slug`. Raise InputError if it is not a plain file name, or if it contains a secret."""
    if not _SLUG.fullmatch(slug) or mask(slug) != slug:
        raise InputError(f"slug {mask(slug)!r} is invalid. Use letters, digits and hyphens, as in my-shop.")
    return slug


def resolve_directory(directory: str | Path) -> str:
    """Return the real, absolute path of `directory`. A Windows path is returned unchanged."""
    path = str(directory)
    return path if _WINDOWS_PATH.match(path) else os.path.realpath(os.path.expanduser(path))  # noqa: PTH111


def matches_directory(scope: Scope, resolved_directory: str) -> bool:
    """Compare the paths, ignoring a trailing slash, `~`, symlinks, and on Windows case and separators."""
    path = scope.directory
    if _WINDOWS_PATH.match(path):
        return ntpath.normcase(ntpath.normpath(path)) == ntpath.normcase(ntpath.normpath(resolved_directory))
    return path.startswith(("/", "~")) and "\0" not in path and resolve_directory(path) == resolved_directory


def parse_index(text: str) -> list[Scope]:
    """Return the scopes in `text`. Skip other lines, and any line whose slug is not a plain file name."""
    scopes = []
    for line in strip_control_characters(text).split("\n"):
        match = _INDEX_LINE.match(line[:MAX_INDEX_LINE_CHARACTERS])
        if match and _SLUG.fullmatch(slug := (match["slug"] or match["bare_slug"]).strip()):
            directory = (match["directory"] or match["bare_directory"]).strip()
            description = sanitize_line(_TAG.sub("", match["remainder"])).rstrip(" ,")
            scopes.append(Scope(directory, slug, description, parse_tags(_TAG.findall(match["remainder"]))))
    return scopes


def _find_unused_slug(path_parts: list[str], is_used: Callable[[str], bool]) -> str:
    """Try the last of `path_parts`, then the last two, then the last two with a number."""
    qualified_name = "-".join(path_parts[-2:])
    numbered_names = (f"{qualified_name}-{number}" for number in count(2))
    return next(slug for slug in chain((path_parts[-1], qualified_name), numbered_names) if not is_used(slug))


def create_scope(
    directory: str, slug: str | None, description: str, tags: Sequence[str], is_used: Callable[[str], bool]
) -> Scope:
    """Return a new scope. A missing `slug`, `description` or `tags` is derived from `directory`."""
    path_parts = list(filter(None, map(_to_kebab_case, PureWindowsPath(directory).parts))) or [slug or "root"]
    slug = slug or _find_unused_slug(path_parts, is_used)
    tags = parse_tags([_to_kebab_case(tag) for tag in parse_tags(sanitize_text(",".join(tags)))])
    if len(tags) > MAX_SCOPE_TAGS:
        raise InputError(f"A scope takes at most {MAX_SCOPE_TAGS} tags, got {len(tags)}. Remove some.")
    default_tags = [_to_kebab_case(slug), *reversed(path_parts[-2:]), get_machine_slug(), "notes", "local"]
    tags = parse_tags([*tags, *default_tags])[: max(MIN_SCOPE_TAGS, len(tags))]
    description = sanitize_line(description).replace("#", "") or f"notes on {path_parts[-1]}"
    scope = Scope(directory, slug, description, tags)
    round_trip = [(parsed.directory, parsed.slug) for parsed in parse_index(sanitize_text(str(scope)))]
    if round_trip != [(directory, slug)]:
        raise InputError(
            f"directory {sanitize_line(directory)!r} cannot be written to INDEX.md unchanged. "
            "Use --slug without --dir."
        )
    return scope


@dataclass(frozen=True)
class LogLine:
    """One line of a log."""

    line: int  # The line number, from 1.
    time: str
    kind: str  # One of LOG_KINDS, `compact`, or `other` for a line that cannot be parsed.
    text: str

    def __str__(self) -> str:
        return self.text if self.kind == "other" else f"- {self.time} {self.kind:<4}  {self.text}"


def format_log_line(kind: str, text: str) -> str:
    """Return a new log line with the current local time."""
    return str(LogLine(0, f"{datetime.now():%Y-%m-%d %H:%M}", kind, text))


def parse_log(text: str) -> list[LogLine]:
    """Return the masked lines of `text`, except blank lines and the title."""
    lines = []
    for number, line in enumerate(strip_control_characters(text).split("\n"), 1):
        match = _LOG_LINE.match(line)
        time = match["time"].strip("[] \t") if match else ""
        if match and (not time or parse_time(time)):
            lines.append(LogLine(number, time, match["kind"].lower(), mask(" ".join(match["text"].split()))))
        elif line.strip() and not line.lower().startswith("# log"):
            lines.append(LogLine(number, "", "other", mask(line.rstrip())))
    return lines


def get_last_lines(lines: list[LogLine], line_count: int) -> list[LogLine]:
    return lines[max(len(lines) - line_count, 0) :]

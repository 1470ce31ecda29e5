"""Deciding which plain files of a directory are private: git-ignored, or linked from outside it."""

# Paths are strings, because pathlib would dominate the cost of a scan.
# ruff: noqa: PTH113, PTH116, PTH118, PTH120

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from archaeology.sources.decoding import decode_text
from archaeology.sources.discovery import SourceFile
from archaeology.sources.locations import Location, PathResolver
from archaeology.sources.sidecars import format_fingerprint

type SkipReason = Literal["gitignored", "linked_outside"]


class _Rule(NamedTuple):
    regex: re.Pattern[str]
    is_negated: bool
    is_directory_only: bool
    prefix_length: int  # Of the path of the directory that holds the `.gitignore`, with its separator.


class PlainFileFilter:
    """The rules for the plain files under `location`. A file is judged by its real path.

    Only the `.gitignore` files at or below the location's root apply, and none applies to a named file.
    """

    def __init__(self, location: Location) -> None:
        self._location, self._resolver = location, PathResolver()
        self._rules_by_directory: dict[str, list[_Rule] | None] = {}
        self._fingerprints_by_directory: dict[str, str] = {}

    def find_skip_reason(self, file: SourceFile) -> SkipReason | None:
        """Return the reason not to read `file` as a plain transcript or note, if there is one."""
        if file.path == self._location.root:
            return None
        path = self._resolver.resolve_path(file.path, file.is_link)
        if self._location.rebase_path(path) is None:
            return "linked_outside"
        rules = self._get_rules(os.path.dirname(path))
        return "gitignored" if rules is None or _is_ignored(path, rules, is_directory=False) else None

    def compute_fingerprint(self, file: SourceFile) -> str:
        """Return a fingerprint for the skipped `file` that also changes with the rules. None is parsed."""
        path = self._resolver.resolve_path(file.path, file.is_link)
        return f"{file.fingerprint}|{self._get_fingerprint(path.rpartition(os.sep)[0] or os.sep)}"

    def _get_fingerprint(self, directory: str) -> str:
        if directory not in self._fingerprints_by_directory:
            self._fingerprints_by_directory[directory] = self._compute_rules_fingerprint(directory)
        return self._fingerprints_by_directory[directory]

    def _get_rules(self, directory: str) -> list[_Rule] | None:
        if directory not in self._rules_by_directory:
            self._rules_by_directory[directory] = self._collect_rules(directory)
        return self._rules_by_directory[directory]

    def _compute_rules_fingerprint(self, directory: str) -> str:
        if self._location.rebase_path(directory) is None:
            return "outside"
        is_root = directory == self._location.real_root
        fingerprint = "" if is_root else self._get_fingerprint(os.path.dirname(directory))
        with suppress(OSError):
            fingerprint += format_fingerprint(os.stat(os.path.join(directory, ".gitignore")))
        return fingerprint

    def _collect_rules(self, directory: str) -> list[_Rule] | None:
        """Return the rules for the entries of `directory`, or None if it is itself ignored."""
        if directory == self._location.real_root:
            return _read_rules(directory)
        rules = self._get_rules(os.path.dirname(directory))
        if rules is None or _is_ignored(directory, rules, is_directory=True):
            return None  # As in git, no negation applies below an ignored directory.
        return rules + _read_rules(directory)


def _is_ignored(path: str, rules: list[_Rule], *, is_directory: bool) -> bool:
    path = path.replace(os.sep, "/")
    for rule in reversed(rules):
        if is_directory or not rule.is_directory_only:
            match = rule.regex.search(path[rule.prefix_length :])
            # pathspec sets a group if only a parent matches. That parent has already been judged.
            if match and not match.lastgroup:
                return not rule.is_negated
    return False


def _read_rules(directory: str) -> list[_Rule]:
    """Return the rules of the `.gitignore` in `directory`. An unreadable one ignores everything."""
    if not os.path.isfile(path := os.path.join(directory, ".gitignore")):
        return []
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    try:
        lines = decode_text(Path(path).read_bytes()).split("\n")
    except OSError:
        lines = ["*"]
    rules, prefix_length = [], len(os.path.join(directory, ""))
    for line in lines:
        is_directory_only = line.rstrip().endswith("/")
        with suppress(ValueError, re.PatternError):  # As in git, an invalid pattern matches nothing.
            pattern = GitIgnoreSpecPattern(line.rstrip()[:-1] if is_directory_only else line)
            if pattern.regex:
                rules.append(_Rule(pattern.regex, not pattern.include, is_directory_only, prefix_length))
    return rules

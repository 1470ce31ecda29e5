"""Sanitizing exported values: escaping spreadsheet formulas, and removing what identifies an account."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from archaeology.publishing.accounts import (
    ACCOUNT_PLACEHOLDER,
    build_account_remover,
    find_accounts,
    parse_home_directory,
)
from archaeology.store.models import SessionMetadata
from archaeology.text import strip_control_characters

# A plain signed number is data, and must stay a number.
_FORMULA = re.compile(r"(?![-+]\d+(\.\d+)?([eE][-+]?\d+)?\Z)(\s*[-+=@＝＋－＠]|[\t\r])")
# A value that is only an account's name is replaced, but the role `user`, the source `pi` and the branch
# `dev` equal one by coincidence.
_HOMONYM_COLUMNS = frozenset({"role", "kind", "source", "tool", "action", "branch", "change", "category"})


def escape_formula(cell: str) -> str:
    """Return `cell`, prefixed with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


class Sanitizer:
    """Prepares the values of any column for publication, given the published `sessions`."""

    def __init__(self, sessions: Sequence[SessionMetadata]) -> None:
        paths = {path for session in sessions for path in (session.path, session.cwd, *session.paths) if path}
        self._accounts = find_accounts(paths)
        self._remove_accounts = lru_cache(256)(build_account_remover(self._accounts))
        self._home_projects = {
            session.project
            for session in sessions
            if session.cwd and parse_home_directory(session.cwd) == (session.project, "")
        }
        # Ids are numbered, because they must stay distinct and valid in a citation.
        self._published_ids = {
            session.session_id: f"{session.source}:anonymous-{number}"
            for number, session in enumerate(sessions, 1)
            if self._remove_accounts(session.session_id) != session.session_id
        }
        self._id_pattern = re.compile(
            "|".join(map(re.escape, sorted(self._published_ids, key=len, reverse=True)))
        )

    def anonymize_value(self, column: str, value: Any) -> Any:
        """Return `value` without accounts and control characters, in its strings at any depth."""
        if isinstance(value, list | tuple):
            return [self.anonymize_value(column, item) for item in value]
        if isinstance(value, dict):
            return {self.anonymize_value("", key): self.anonymize_value(key, value[key]) for key in value}
        if not isinstance(value, str):
            return value
        text = strip_control_characters(value)
        if column in ("project", "projects") and text in self._home_projects:
            return "~"
        if text.strip() in self._accounts and column not in _HOMONYM_COLUMNS:
            return ACCOUNT_PLACEHOLDER
        if self._published_ids:
            text = self._id_pattern.sub(lambda match: self._published_ids[match[0]], text)
        return self._remove_accounts(text)

    def sanitize_cell(self, column: str, value: Any) -> Any:
        """Return `value` anonymized and with a formula escaped, which Datasette's CSV export does not do."""
        value = self.anonymize_value(column, value)
        return escape_formula(value) if isinstance(value, str) else value

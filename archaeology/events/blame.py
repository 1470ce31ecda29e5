"""Finding the sessions behind a commit or a path."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cache
from itertools import groupby
from pathlib import Path
from posixpath import basename
from typing import Any

import pyarrow.compute as pc

from archaeology.errors import InputError
from archaeology.events.blame_results import Blame, BlamedEdit, BlameEntry
from archaeology.events.checkouts import get_repository_key, is_absolute_path, locate_path, normalize_path
from archaeology.events.history import Commit, Edit, Timeline, WorkHistory
from archaeology.events.rationale import Dialogue, Quotation, truncate_quotation
from archaeology.events.requests import Prompt
from archaeology.events.tables import WorkTables
from archaeology.filters import SearchFilters
from archaeology.progress import ProgressCallback
from archaeology.store.selection import describe_unknown_projects, select_sessions
from archaeology.store.snapshot import Snapshot
from archaeology.store.store import Store
from archaeology.text import strip_control_characters

MAX_REQUEST_CHARACTERS = 1000
MIN_SHA_LENGTH = 4  # As in git.
_SHA = re.compile(rf"[0-9a-f]{{{MIN_SHA_LENGTH},64}}")


def _is_within(path: str, directory: str) -> bool:
    return not directory or f"{path}/".startswith(f"{directory}/")


class _BlameReader:
    """Reads the rows of `history` that belong to `projects`, or to any if it is empty."""

    def __init__(self, snapshot: Snapshot, history: WorkHistory, projects: tuple[str, ...]) -> None:
        self._snapshot, self._history, self._get_time = snapshot, history, history.get_time
        self._timelines: dict[str, Timeline] = {}
        mask = select_sessions(snapshot, SearchFilters(project=projects))
        self._sessions = {
            item.session_id: item for item, keep in zip(snapshot.sessions, mask, strict=True) if keep
        }
        self._get_dialogue = cache(lambda session_id: Dialogue(snapshot, history.sessions[session_id]))

    def _read_rows[Row: (Edit, Commit)](self, row_type: type[Row], pattern: str, *columns: str) -> list[Row]:
        """Return the rows in which the first non-null of `columns` matches `pattern`."""
        rows = self._history.read_rows(
            row_type,
            lambda table: pc.match_substring_regex(pc.coalesce(*map(table.column, columns)), pattern),
        )
        return [row for row in rows if row.session_id in self._sessions]

    def _get_timeline(self, session_id: str) -> Timeline:
        if session_id not in self._timelines:
            self._timelines |= self._history.read_timelines([session_id])
        return self._timelines[session_id]

    def _find_request(self, edit: Edit) -> Prompt | None:
        return self._get_timeline(edit.session_id).find_edit_request(edit)

    def find_commits(self, sha: str) -> list[Commit]:
        """Return the commits whose SHA starts with `sha` or is a prefix of it, newest first."""
        commits = self._read_rows(Commit, f"^{sha[:MIN_SHA_LENGTH]}", "sha", "inferred_sha")
        matches = (
            commit
            for commit in commits
            if (known := commit.sha or commit.inferred_sha or "").startswith(sha) or sha.startswith(known)
        )
        return sorted(matches, key=self._get_time, reverse=True)

    def find_edits(self, target: str) -> list[Edit]:
        """Return the applied edits of the file or directory `target`.

        A relative `target` is tried in the current directory first, and then as the ending of any path.
        """
        suffix = normalize_path(target)
        path = normalize_path(
            str(Path(target).expanduser()) if target.startswith("~/") else target, str(Path.cwd())
        )
        relative_paths = locate_path(path, self._sessions.values())
        pattern = "" if "" in relative_paths.values() else re.escape(basename(path))
        edits = [edit for edit in self._read_rows(Edit, pattern, "path") if edit.applied]
        keys = {session_id: get_repository_key(item) for session_id, item in self._sessions.items()}
        matches = [
            edit
            for edit in edits
            if _is_within(edit.path, path)
            or (
                keys[edit.session_id] in relative_paths
                and not is_absolute_path(edit.file)
                and _is_within(edit.file, relative_paths[keys[edit.session_id]])
            )
        ]
        is_local = relative_paths and (target.startswith(("./", "../")) or os.path.lexists(path))
        if matches or is_local or is_absolute_path(suffix):
            return matches
        return [
            edit
            for edit in edits
            if f"/{suffix}/" in f"/{self._sessions[edit.session_id].project}/{edit.file}/"
            or edit.path.endswith(f"/{suffix}")
        ]

    def _add_patches(self, edits: Sequence[Edit]) -> list[BlamedEdit]:
        def read_patch(edit: Edit) -> Any:
            metadata = self._history.sessions[edit.session_id]
            return self._snapshot.read_columns(metadata, ("patch",), edit.seq, edit.seq + 1)[0][0].as_py()

        return [BlamedEdit(edit.uri, edit.file, edit.change, read_patch(edit)) for edit in edits]

    def _group_by_request(self, edits: Iterable[Edit]) -> Iterator[list[Edit]]:
        """Yield the runs of `edits` that one request led to."""
        groups = groupby(edits, lambda edit: (edit.session_id, self._find_request(edit)))
        return (sorted(group) for _, group in groups)

    def _build_entry(
        self, edits: list[Edit], request: Prompt | None, commit: Commit | None = None
    ) -> BlameEntry:
        """Return the entry of `commit`, or of `edits`. Its reason is from the edits that `request` led to."""
        main_edits = max(
            self._group_by_request(edits),
            key=lambda group: (
                self._find_request(group[0]) == request,
                sum(edit.lines_added or 1 for edit in group),
            ),
            default=[],
        )
        cited = commit or edits[0]
        first, last = (main_edits[0], main_edits[-1]) if main_edits else (cited, cited)
        dialogue, metadata = self._get_dialogue(first.session_id), self._sessions[cited.session_id]
        blamed_edits = self._add_patches(edits)
        change = "\n".join([(commit and commit.subject) or "", *(edit.patch or "" for edit in blamed_edits)])
        names = {basename(edit.file) for edit in edits}
        body = Quotation(commit.body, commit.uri) if commit and commit.body else None
        turn_request = self._get_timeline(first.session_id).find_request(first.session_id, first.seq)
        start = turn_request.seq if turn_request and turn_request.session_id == first.session_id else 0
        reason = dialogue.find_reason(start, first.seq, last.seq, names, change, body)
        if commit and commit.subject and not reason:
            reason = Quotation(commit.subject, commit.uri)
        # Without a person's request, the prompt of an automation or of a parent session is quoted.
        prompt = request or dialogue.read_first_prompt(first.seq)
        return BlameEntry(
            session_id=cited.session_id,
            uri=cited.uri,
            date=datetime.fromtimestamp(self._get_time(cited)).date().isoformat(),
            project=metadata.project,
            title=metadata.title,
            sha=commit.sha or commit.inferred_sha if commit else None,
            subject=commit.subject if commit else None,
            body=commit.body if commit else None,
            branch=commit.branch if commit else None,
            pull_request_url=commit.pull_request_url if commit else None,
            request=truncate_quotation(prompt.text, MAX_REQUEST_CHARACTERS) if prompt else None,
            request_uri=prompt.uri if prompt else None,
            reason=reason.text if reason else None,
            reason_uri=reason.uri if reason else None,
            edits=blamed_edits,
        )

    def build_commit_entry(self, commit: Commit) -> BlameEntry:
        """Return the entry of `commit`, without the edits that its command shows not to be in it."""
        linked_commits = self._get_timeline(commit.session_id).iter_commits()
        _, request, edits, is_split = next(item for item in linked_commits if item.commit == commit)
        command = self._get_dialogue(commit.session_id).read_message(commit.seq).text
        # A plan or a scratch file is not in the commit, unless the repository's root is unknown.
        has_root = self._sessions[commit.session_id].cwd or not all(
            is_absolute_path(edit.file) for edit in edits
        )
        edits = [
            edit
            for edit in edits
            if basename(edit.file) in command or not (is_split or (has_root and is_absolute_path(edit.file)))
        ]
        return self._build_entry(edits, request, commit)

    def build_edit_entry(self, edits: list[Edit]) -> BlameEntry:
        return self._build_entry(edits, self._find_request(edits[0]))

    def select_edit_groups(self, edits: Sequence[Edit], top: int) -> list[list[Edit]]:
        """Return up to `top` groups of `edits`, newest first. No session has two before each has one."""
        edits_by_session = defaultdict(list)
        for edit in sorted(edits, key=lambda edit: (self._get_time(edit), edit.seq), reverse=True):
            edits_by_session[edit.session_id].append(edit)
        pending = list(map(self._group_by_request, edits_by_session.values()))
        groups: list[list[Edit]] = []
        while pending and len(groups) < top:
            if group := next(iterator := pending.pop(0), None):
                groups.append(group)
                pending.append(iterator)
        return sorted(groups, key=lambda group: (self._get_time(group[0]), group[0].seq), reverse=True)


def find_blame(
    store: Store,
    tables: WorkTables,
    target: str,
    projects: tuple[str, ...],
    top: int,
    progress: ProgressCallback | None,
) -> Blame:
    """Return up to `top` entries for `target`, a SHA or a path. A hexadecimal name can be both."""
    if not (target := target.strip()) or target != strip_control_characters(target):
        raise InputError(f"target must be a commit's SHA or a path, not {target!r}.")
    if top < 1:
        raise InputError(f"top must be at least 1, not {top}.")

    def read_blame(snapshot: Snapshot) -> Blame:
        reader = _BlameReader(snapshot, WorkHistory(store, snapshot, tables, progress), projects)
        is_sha = _SHA.fullmatch(target.lower())
        commits, edits = reader.find_commits(target.lower()) if is_sha else [], reader.find_edits(target)
        entries = list(map(reader.build_commit_entry, commits[:top]))
        groups = reader.select_edit_groups(edits, top - len(entries))
        entries += map(reader.build_edit_entry, groups)
        notices = describe_unknown_projects(snapshot, projects)
        if not commits and not edits:
            action = "made a commit or changed a file" if is_sha else "changed a file"
            notices.append(f"No archived session {action} that matches {target!r}.")
        elif len(commits) > top or sum(map(len, groups)) < len(edits):
            session_count = len({row.session_id for rows in (commits, edits) for row in rows})
            notices.append(
                f"Only {top} of the matches are shown. Sessions: {session_count:,}. Increase top for more."
            )
        return Blame(target, entries, notices)

    return store.read_snapshot(read_blame)

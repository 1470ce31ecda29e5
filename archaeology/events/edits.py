"""The `edits` table: each file that a call changed or tried to change."""

from collections import Counter
from functools import cache
from posixpath import dirname

import pyarrow as pa
from duckdb import DuckDBPyConnection
from msgspec.structs import replace

from archaeology.events.checkouts import get_repository_key, group_checkouts, normalize_path
from archaeology.events.models import WorkTable
from archaeology.store.schema import build_array
from archaeology.store.snapshot import Snapshot

# The formats of which some variant records calls without their results.
SOURCES_WITHOUT_RESULTS = ("copilot-chat", "cursor", "specstory")

_QUERY = rf"""
with shell_directories as (
    -- For a format that records no directory, the one that the commands change to most often.
    select session_id, arg_max(directory, (call_count, -len(directory), directory)) as directory from (
        select session_id, count(*) as call_count,
            regexp_extract(target, '^cd "?((?:[A-Za-z]:)?[/\\][^";&\n]*[^";&\s])', 1) as directory
        from batch_calls join batch_sessions using (session_id)
        where cwd is null and action = 'run' and directory <> '' and directory not like '%/tmp/%' group by all
    ) group by all
)
select session_id, uri, timestamp, seq, null::varchar as file, coalesce(change, 'edit') as change, patch,
    (strlen(marked_patch) - strlen(replace(marked_patch, e'\n+', ''))) // 2 as lines_added,
    (strlen(marked_patch) - strlen(replace(marked_patch, e'\n-', ''))) // 2 as lines_removed,
    coalesce(not is_error, source in {SOURCES_WITHOUT_RESULTS} and session_id not in (
        select session_id from batch_calls where action = 'edit' and result_seq is not null
    )) as applied,
    null::varchar as path, target, coalesce(cwd, directory) as cwd, abandoned
from (
    -- A patch of only context lines does not say how many lines changed.
    select *, if(regexp_matches(patch, '(?m)^[+-]'), e'\n' || patch, null) as marked_patch from batch_calls
) join batch_sessions using (session_id) left join shell_directories using (session_id)
where action = 'edit' and target <> ''
"""


def _resolve_files(connection: DuckDBPyConnection, snapshot: Snapshot, rows: str) -> str:
    """Return `rows` with `path` and `file`. The root of a repository may be known from another session."""
    targets = connection.execute(
        f"select distinct session_id, cwd, target from ({rows}) where seq is not null"
    ).fetchall()
    sessions = {item.session_id: item for item in snapshot.sessions}
    # The sessions of a project that record no directory share the one that has most of their files.
    counts = Counter(
        (get_repository_key(sessions[session_id]), cwd)
        for session_id, cwd, _ in targets
        if cwd and not sessions[session_id].cwd
    )
    inferred_cwds = dict(sorted(counts, key=lambda pair: (counts[pair], pair)))
    cwds = {key: item.cwd or inferred_cwds.get(get_repository_key(item)) for key, item in sessions.items()}
    checkouts = group_checkouts(replace(item, cwd=cwds[key]) for key, item in sessions.items())

    @cache
    def find_root(key: str, directory: str, has_cwd: bool) -> str | None:
        return checkouts[key].find_root(directory) or (
            None if has_cwd else checkouts[key].guess_root(directory)
        )

    columns: dict[str, list[str]] = {"session_id": [], "target": [], "path": [], "file": []}
    for session_id, _, target in targets:
        path, metadata = normalize_path(target, cwds[session_id]), sessions[session_id]
        # SpecStory's directory is the log's location, which may be a copy of the checkout.
        has_cwd = bool(metadata.cwd) and not metadata.secondary
        root = find_root(get_repository_key(metadata), dirname(path), has_cwd)
        values = (session_id, target, path, path[len(root) + 1 :] if root else path)
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
    arrays = {name: build_array(column, pa.string()) for name, column in columns.items()}
    connection.register("edit_files", pa.table(arrays))
    return f"""
        select e.* replace (f.file as file, f.path as path)
        from ({rows}) e left join edit_files f using (session_id, target)
    """


TABLE = WorkTable(
    version=5,
    build_query=lambda _: _QUERY,
    build_view=lambda _connection, _store, rows: f"select * exclude (target, cwd) from ({rows})",
    build_final_query=_resolve_files,
)

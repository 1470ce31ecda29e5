"""The temporary tables from which every work table is computed, for one batch of sessions."""

from collections.abc import Sequence

from duckdb import DuckDBPyConnection

from archaeology.store.models import CITATION_SCHEME, SessionMetadata
from archaeology.store.sql import create_partition_view
from archaeology.store.store import Store

BATCH_VERSION = 1  # Increase it when the tables below change.

# The stored columns, except for the output of successful reads and searches, which is most of the text.
_CREATE_MESSAGES = f"""
create or replace temp table batch_messages as
select
    parts.* exclude (key) replace (
        if(kind = 'tool_result' and action in ('read', 'search') and not is_error, '', text) as text,
        coalesce(interrupted, false) as interrupted,
        coalesce(refused, false) as refused
    ),
    '{CITATION_SCHEME}' || session_id || '/' || key as uri
from parts join batch_sessions using (session_id) where seq < batch_sessions.messages
"""

# Each call message with its last result, whose columns are null if there is none. An edit of several
# files is consecutive messages, which share `call_seq`: the `seq` of the first. Some formats reuse ids.
_CREATE_CALLS = """
create or replace temp table batch_calls as
with marked as (
    select session_id, call_id, seq, kind,
        kind = 'tool_call' and not coalesce(
            action = 'edit' and lag(kind) over by_id = 'tool_call' and lag(seq) over by_id = seq - 1, false
        ) as is_first
    from batch_messages where kind in ('tool_call', 'tool_result')
    window by_id as (partition by session_id, call_id order by seq)
), numbered as (
    select session_id, seq, kind,
        max(if(is_first, seq, null)) over (partition by session_id, call_id order by seq) as call_seq
    from marked
), linked as (
    select session_id, seq, call_seq,
        max(if(kind = 'tool_result', seq, null)) over (partition by session_id, call_seq) as result_seq
    from numbered qualify kind = 'tool_call'
)
select
    c.session_id, c.uri, c.timestamp, c.seq, call_seq, c.abandoned,
    c.tool, c.action, c.target, c.arguments, c.patch, c.change,
    result_seq, r.uri as result_uri, r.timestamp as result_timestamp,
    if(r.exit_code <> 0, regexp_replace(r.text, '^Exit code -?\\d+\\n?', ''), r.text) as output,
    r.exit_code, r.is_error, r.interrupted, r.refused, r.pull_request_url,
    coalesce(
        r.duration_seconds, if(r.timestamp > c.timestamp, epoch(r.timestamp - c.timestamp), null)
    ) as duration_seconds
from linked
join batch_messages c using (session_id, seq)
left join batch_messages r on r.session_id = linked.session_id and r.seq = result_seq
"""


def create_batch_tables(
    connection: DuckDBPyConnection, store: Store, sessions: Sequence[SessionMetadata]
) -> None:
    """Create `batch_sessions` (catalog rows), `batch_messages` and `batch_calls` for `sessions`."""
    connection.execute(
        "create or replace temp table batch_sessions as from catalog where session_id in (select unnest(?))",
        [[metadata.session_id for metadata in sessions]],
    )
    create_partition_view(connection, store, {metadata.part for metadata in sessions})
    connection.execute(_CREATE_MESSAGES).execute(_CREATE_CALLS)

"""The `tool_calls` table: each call with the status of its result."""

from archaeology.events.models import WorkTable

_QUERY = """
select session_id, uri, timestamp, seq, tool, action, target, exit_code,
    coalesce(is_error, false) as is_error, coalesce(interrupted, false) as interrupted,
    coalesce(refused, false) as refused, duration_seconds, result_uri, abandoned
from batch_calls where seq = call_seq
"""

TABLE = WorkTable(1, lambda _: _QUERY)

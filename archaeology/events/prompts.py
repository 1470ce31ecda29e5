"""The internal `prompts` table: each prompt of a person, with the structure of the turns around it."""

from duckdb import ConstantExpression

from archaeology.events.models import WorkTable
from archaeology.sources.authorship import APPROVED_PLAN_PREFIX

MAX_PROMPT_CHARACTERS = 2000
MIN_PAUSE_SECONDS = 3600  # A prompt after a longer pause opens a new conversation in its session.
_PLAN_HEADING = ConstantExpression(rf"^{APPROVED_PLAN_PREFIX.pattern}[\s#]*(.+)")

# `is_mid_turn` is true for a prompt that was queued, or typed after an interruption, while tools ran.
# A commit ends a task, so the prompt after one is not.
_QUERY = f"""
with events as (
    select session_id, uri, timestamp, seq, kind, action, abandoned,
        if(kind <> 'prompt', null, case role
            when 'user' then left(text, {MAX_PROMPT_CHARACTERS})
            when 'agent' then 'Approved plan: ' || nullif(regexp_extract(text, {_PLAN_HEADING}, 1), '')
        end) as text,
        if(kind = 'reply', regexp_matches(right(batch_messages.text, 200), '[?？]'), false) as asks_question,
        kind = 'tool_result' and (
            refused or interrupted or regexp_matches(tool, '(?i)ask_?(?:user|followup)|question|user_input')
        ) as suspends_turn,
        kind in ('tool_call', 'tool_result') and not regexp_matches(coalesce(target, ''), 'git commit')
            as is_working
    from batch_messages where role <> 'system'
), turns as (
    select *, count(text) over by_seq as turn,
        lag(asks_question) over by_seq as follows_question, lag(suspends_turn) over by_seq as continues_turn,
        lag(is_working) over by_seq as is_mid_turn,
        epoch(timestamp - lag(timestamp) over by_seq) >= {MIN_PAUSE_SECONDS} as follows_pause
    from events window by_seq as (partition by session_id, abandoned order by seq)
)
select session_id, uri, timestamp, seq, text, abandoned, follows_question, continues_turn, is_mid_turn,
    follows_pause, has_call, has_edit
from (from turns where text is not null) join (
    select session_id, abandoned, turn, bool_or(kind = 'tool_call') as has_call,
        bool_or(action = 'edit') as has_edit
    from turns group by all
) using (session_id, abandoned, turn)
"""

TABLE = WorkTable(2, lambda _: _QUERY)

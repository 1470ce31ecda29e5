"""The signals that a user's message is a correction: the structure of the turns around it, and wording."""

from duckdb import ConstantExpression

from archaeology.events.correction_phrases import (
    FOLDED_CHARACTERS,
    NEGATIONS,
    NEUTRAL_PHRASES,
    PROMPT_PHRASES,
    REASONING_PHRASES,
    REPLY_PHRASES,
    Phrases,
)

MAX_PROSE_CHARACTERS = 300  # An objection or a concession comes first. The rest of a message is the task.
MAX_SCANNED_CHARACTERS = 20_000  # The prose may follow a paste.
MAX_SENTENCE_CHARACTERS = 80  # A later negation usually describes the task.
MAX_REVERT_DISTANCE = 12  # In messages. A later command is rarely a reaction to the prompt.

# Code blocks, then quoted, indented and log lines, then inline code and URLs.
_PASTED_TEXT = (
    r"(?s:```.*?(?:```|$))"
    r"|(?m:^(?:[>$❯]|\t|    |[ \[]*\d[\d:./-]{4}| +at |[^ \n]*(?:error|warning|exception)\]?:).*)"
    r"|`[^`\n]*`|https?://\S+"
)
_WORD = r"[a-zа-я]{4,}|[^\x00-\x{2fff}]{2}"  # A pair of characters is a word in Chinese, Japanese and Korean.
# The notices that a harness writes when the user stops a turn.
_INTERRUPTION_NOTICE = r"^(?:\[Request interrupted by user|<turn_aborted>|Request (?:was aborted|cancelled))"
# `refused` and `interrupted` are also set by timeouts, hooks and permission rules.
_AUTOMATIC_STOP = (
    r"(?i)timed out|timeout|\bhook|permission (?:to use|for this action)|requires? approval"
    r"|requested permissions|policy"
)
_REVERT_COMMAND = r"\bgit (?:restore [^-]|revert|reset --hard|checkout (?:\S+ )?(?:--|\.)(?:\s|$))"
_DIALOG_TOOL = r"(?i)^ask|question|user_input"


def _quote_literal(text: str) -> str:
    return str(ConstantExpression(text))


def _format_prose(column: str) -> str:
    """Return the SQL for the normalized opening of the text in `column`, without pasted text."""
    text = f"lower(left({column}, {MAX_SCANNED_CHARACTERS}))"
    prose = f"ltrim(regexp_replace({text}, {_quote_literal(_PASTED_TEXT)}, '', 'g'), e' \\r\\n')"
    mapping = ", ".join(map(_quote_literal, FOLDED_CHARACTERS))
    return f"translate(left({prose}, {MAX_PROSE_CHARACTERS}), {mapping})"


def _format_matches(column: str, phrases_by_signal: dict[str, Phrases]) -> dict[str, str]:
    return {
        name: f"regexp_matches({column}, {_quote_literal(phrases.build_pattern())})"
        for name, phrases in phrases_by_signal.items()
    }


# By name, the condition on a row of `_CONTEXTS`.
SIGNALS = {
    "after_interruption": "stop is not null",
    "after_refusal": "stop.refused",
    "refusal_feedback": "stop.refused and seq = stop.seq + 1",
    "rejected_plan": "stop.refused and stop.action = 'plan'",
    "queued": "stop is null and last_event.kind in ('tool_call', 'tool_result') and not last_event.is_dialog",
    "rewound": "previous_output.abandoned and not abandoned",
    "after_edit": "previous_edits is not null",
    "edited_again": "repeated_edit_seq is not null",
    "reverted": "reverted_edit_seq is not null",
    "repeats_request": "len(words) >= 4 and 2 * len(list_intersect(words, previous_words)) > len(words)",
    "answers_question": "stop is null and (last_event.is_dialog or last_event.is_question)",
    "short_message": "strlen(text) < 20",  # In bytes, which vary less between scripts than characters do.
    "runs_command": r"regexp_matches(text, '^(?:/[\w:-]+(?:\s|$)|![\w.])')",
    "has_outline": rf"regexp_matches(left(text, {2 * MAX_PROSE_CHARACTERS}), '(?m)^\s*(?:1[.)]|#+) ')",
    "asks_question": r"regexp_matches(prose, '^[^.!\n]*\?')",
    **_format_matches("first_sentence", {"negates": NEGATIONS}),
    **_format_matches("assertions", PROMPT_PHRASES),
    **_format_matches("reply_prose", REPLY_PHRASES),
    **_format_matches("reasoning_prose", REASONING_PHRASES),
}

# A turn is a run of user messages and everything up to the next run. `stop` is the refusal or interruption
# after which the turn made no call. In turn 0, an `agent` prompt is the plan that the session starts from.
_TURNS = f"""
with events as (
    select session_id, seq, role, kind, action, abandoned, refused,
        if(kind = 'tool_call' and action = 'edit', target, null) as file,
        if(kind = 'tool_call', regexp_matches(target, '{_REVERT_COMMAND}'), false) as is_revert,
        if(kind = 'tool_result', regexp_matches(tool, '{_DIALOG_TOOL}'), false) as is_dialog,
        if(kind = 'reply', regexp_matches(right(text, 100), '[?？]'), false) as is_question,
        case
            when refused or interrupted
                then not regexp_matches(left(text, 200) || right(text, 200), '{_AUTOMATIC_STOP}')
            when role = 'system' then regexp_matches(text, '{_INTERRUPTION_NOTICE}')
        end as is_stop
    from batch_messages where role in ('user', 'assistant', 'tool', 'agent') or is_stop
), marked as (
    select *, lag(role, 1, '') over (partition by session_id order by seq) as previous_role
    from events
), numbered as (
    select *,
        count_if(role = 'user' and previous_role <> role) over (partition by session_id order by seq) as turn
    from marked
)
select session_id, turn,
    list(seq) filter (role = 'user') as prompt_seqs,
    min(seq) filter (kind = 'reply') as reply_seq,
    min(seq) filter (kind = 'thinking') as reasoning_seq,
    max(struct_pack(seq, abandoned))
        filter (kind in ('reply', 'tool_call') or (role = 'agent' and turn = 0)) as last_output,
    max(struct_pack(seq, kind, is_dialog, is_question)) as last_event,
    if(
        max(seq) filter (is_stop) > coalesce(max(seq) filter (kind = 'tool_call'), -1),
        arg_max(struct_pack(seq, refused, action), (role = 'tool', seq)) filter (is_stop), null
    ) as stop,
    list(struct_pack(seq, file)) filter (file is not null) as edits,
    min(seq) filter (is_revert) - min(seq) <= {MAX_REVERT_DISTANCE} as has_revert
from numbered group by all
"""

# Each user message, with the end of the previous turn and the assistant's reaction.
_CONTEXTS = f"""
with linked as (
    select session_id, prompt_seqs, reply_seq, reasoning_seq, has_revert, list_min(edits).file as first_file,
        lag(last_output ignore nulls) over by_turn as previous_output,
        lag(last_event) over by_turn as last_event,
        lag(stop) over by_turn as stop,
        lag(edits) over by_turn as previous_edits
    from ({_TURNS}) window by_turn as (partition by session_id order by turn)
), contexts as (
    select *, unnest(prompt_seqs) as seq,
        list_max([edit.seq for edit in previous_edits if edit.file = first_file]) as repeated_edit_seq,
        if(has_revert, list_max(previous_edits).seq, null) as reverted_edit_seq
    from linked
), prompts as (
    select *, lag(words) over (partition by session_id order by seq) as previous_words
    from (
        select session_id, seq, uri, timestamp, text, abandoned, {_format_prose("text")} as prose,
            list_distinct(regexp_extract_all(prose, '{_WORD}')) as words,
            regexp_replace(prose, {_quote_literal(NEUTRAL_PHRASES.build_pattern())}, ' ~ ', 'g')
                as assertions,
            left(regexp_extract(assertions, '^[^.!?\\n]*'), {MAX_SENTENCE_CHARACTERS}) as first_sentence
        from batch_messages where role = 'user'
    )
)
select prompts.*, contexts.* exclude (session_id, seq), coalesce(stopped.uri, corrected.uri) as corrected_uri,
    {_format_prose("reply.text")} as reply_prose, {_format_prose("reasoning.text")} as reasoning_prose
from prompts join contexts using (session_id, seq)
join batch_messages corrected on corrected.session_id = prompts.session_id
    and corrected.seq = coalesce(repeated_edit_seq, reverted_edit_seq, previous_output.seq)
left join (from batch_calls where seq = call_seq) stopped
    on stopped.session_id = prompts.session_id and stopped.result_seq = stop.seq
left join batch_messages reply on reply.session_id = prompts.session_id and reply.seq = reply_seq
left join batch_messages reasoning
    on reasoning.session_id = prompts.session_id and reasoning.seq = reasoning_seq
"""


def build_signal_query() -> str:
    """Return the SQL for each user message that follows assistant output, with a column for each signal."""
    columns = ", ".join(f"coalesce({condition}, false) as {name}" for name, condition in SIGNALS.items())
    return f"select session_id, uri, timestamp, seq, text, corrected_uri, {columns} from ({_CONTEXTS})"

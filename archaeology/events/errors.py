"""The `errors` table: each failed call, with the line that states the error and the rerun that passed."""

import math

from archaeology.events import error_commands as commands
from archaeology.events import error_lines as lines
from archaeology.events import error_outcomes as outcomes
from archaeology.events.error_resolutions import RESOLUTION_QUERIES
from archaeology.events.error_signatures import MAX_SIGNATURE_LENGTH, SIGNATURE_REWRITES
from archaeology.events.error_sql import (
    format_first_match,
    format_literal,
    format_match,
    format_rewrites,
    format_without_controls,
)
from archaeology.events.models import WorkTable

_COMMAND_NAME = r"^(?:(?:git|gh|go|npm|pnpm|yarn|bun|cargo|docker|make|swift|uv) (?:run )?[a-z][\w:-]*|\S+)"
# Such a line is the same for unrelated errors, so its signature includes the command's name.
# A summary, such as `2 failed`, identifies no error and has no signature.
_GENERIC_MESSAGE = (
    rf"{lines.CONSEQUENCE}|(?i:^\W*(?:error\W+)?command (?:timed out|failed|(?:was )?aborted)|^killed)"
)

_STEP_QUERIES = f"""
results as not materialized (from batch_calls where seq = call_seq and result_seq is not null),
scripts as (
    select session_id, seq, regexp_extract_all(
        left(target, {commands.MAX_SCRIPT_LENGTH}), {format_literal(commands.STEP)}, 1
    ) as pipelines
    from results where action = 'run'
), bare_steps as materialized (
    select session_id, seq, generate_subscripts(pipelines, 1) as step_index,
        {format_rewrites("unnest(pipelines)", [*commands.STEP_REWRITES, (commands.LAUNCHER, "")])} as step
    from scripts
), steps as materialized (
    select *, {format_match("step", commands.READ_ONLY_COMMAND)} as is_read_only,
        is_read_only and not step ^@ '{commands.REMOTE_QUERY_PREFIX}' as is_local_query,
        if(is_read_only or {format_match("step", commands.PACKAGE_INSTALLATION)}, null,
            {format_first_match("step", commands.CHECK_COMMANDS)}) as check_kind
    from (
        select *, last(nullif(regexp_extract(step, {format_literal(commands.DIRECTORY_CHANGE)}, 1), '')
            ignore nulls) over (partition by session_id, seq order by step_index) as directory
        from bare_steps
    ) where not {format_match("step", commands.SHELL_SETUP)}
), main_steps as (
    from steps qualify row_number() over (
        partition by session_id, seq
        order by check_kind is null, is_read_only, is_local_query, step_index desc
    ) = 1
)
"""

# `has_verdict` is false if the status is hidden and the output does not say that the command passed.
_CALL_QUERIES = f"""
endings as materialized (
    select session_id, seq, result_seq, result_uri, tool, action, is_error, step, check_kind,
        coalesce(is_local_query, action = 'run') as is_local_query, coalesce(target, arguments) as subject,
        action = 'run' and (exit_code is null or {format_match("target", commands.HIDES_EXIT_CODE)})
            as hides_status,
        {format_match("target", commands.COUNTS_OUTPUT)} as is_counted,
        {format_without_controls(f"left(output, {outcomes.NOTICE_LENGTH})")} as opening,
        if(coalesce(is_read_only, true) or is_error, '',
            regexp_replace({format_without_controls(f"right(output, {outcomes.VERDICT_LENGTH})")},
                {format_literal(lines.SHELL_HOOK_NOISE)}, '', 'g')) as ending
    from results left join main_steps using (session_id, seq)
), verdicts as materialized (
    select *, not hides_status or {format_match("ending", outcomes.PASSED_VERDICT)} as has_verdict,
        {format_match("ending", outcomes.FAILED_VERDICT)} as reports_failure
    from endings
), calls as materialized (
    select *,
        hides_status and reports_failure
            or not has_verdict and {format_match("ending", outcomes.FATAL_DIAGNOSTIC)} as inferred,
        not (is_error or inferred or reports_failure or {format_match("opening", outcomes.UNFINISHED)}
            or {format_match("ending", outcomes.ECHOED_EXIT_CODE)}) as passed
    from verdicts
), failures as materialized (
    select calls.* exclude (ending), uri as call_uri, result_timestamp, target, output, exit_code, refused,
        interrupted, abandoned
    from calls join results using (session_id, seq) where calls.is_error or inferred
)
"""


def _format_signal(name: str, offset: int) -> str:
    """Return the SQL for the value of the signal `name`, which tests the line at `offset`."""
    return f"lead({name}, {offset}, false) over by_position" if offset else name


_SIGNALS = lines.LINE_SIGNALS.items()
_SIGNAL_COLUMNS = ", ".join(
    f"{format_match('bare_line', signal.pattern)} as {name}" for name, signal in _SIGNALS
)
_WEIGHTED_SUM = " + ".join(
    f"{signal.weight} * {_format_signal(name, signal.offset)}::int" for name, signal in _SIGNALS
)
_SCORE_LIMITS = ", ".join(
    f"if({_format_signal(name, signal.offset)}, {signal.max_score}, null)"
    for name, signal in _SIGNALS
    if signal.max_score < math.inf
)
_LINE_QUERIES = f"""
line_lists as (
    select session_id, seq, is_local_query, string_split(output, chr(10)) as all_lines,
        if(len(all_lines) <= {2 * lines.SCANNED_EDGE_LINES}, all_lines,
            all_lines[:{lines.SCANNED_EDGE_LINES}] || all_lines[-{lines.SCANNED_EDGE_LINES}:]) as edge_lines
    from failures
), output_lines as materialized (
    select session_id, seq, is_local_query, generate_subscripts(edge_lines, 1) as line_index,
        left(trim({format_without_controls("unnest(edge_lines)")}, '{lines.INDENTATION}'),
            {lines.MAX_LINE_LENGTH}) as line
    from line_lists
), line_signals as (
    select line, {_SIGNAL_COLUMNS} from (
        select line, {format_rewrites("line", [(lines.LOG_PREFIX, "")])} as bare_line
        from (select distinct line from output_lines where line <> '')
    )
), line_scores as (
    select session_id, seq, is_local_query, line_index, line, least(
        {_WEIGHTED_SUM}
        + {lines.FIRST_LINE_WEIGHT} * (lag(line_index) over by_position is null)::int
        + {lines.LAST_LINE_WEIGHT} * (lead(line_index) over by_position is null)::int,
        {_SCORE_LIMITS}
    ) as score
    from output_lines join line_signals using (line)
    window by_position as (partition by session_id, seq order by line_index)
), error_lines as (
    select session_id, seq, arg_max(line, (score, -line_index)) as error_line from line_scores
    where score >= if(is_local_query, {lines.MIN_LOCAL_QUERY_SCORE}, {lines.MIN_SCORE}) group by all
)
"""

_CATEGORY = f"""
case
    when refused then 'refused'
    when exit_code = {outcomes.TIMEOUT_EXIT_CODE}
        or interrupted and {format_match("opening", outcomes.TIMEOUT_MESSAGE)} then 'timeout'
    when interrupted or exit_code in {outcomes.INTERRUPTION_EXIT_CODES} then 'interrupted'
    when is_harness_error then 'harness'
    when message is null and coalesce(exit_code, 1) <= 2
        and (is_local_query or {format_match("target", commands.ENDS_WITH_PREDICATE)}) then 'no_match'
    else coalesce(
        {format_first_match("message", outcomes.CAUSE_CATEGORIES)}, check_kind,
        if(is_local_query, null, {format_first_match("step", outcomes.COMMAND_CATEGORIES)}), 'other'
    )
end
"""

_QUERY = rf"""
with {_STEP_QUERIES}, {_CALL_QUERIES}, {_LINE_QUERIES},
stated as materialized (
    select *,
        {format_match("opening", outcomes.HARNESS_NOTICE)} or action in {outcomes.HARNESS_ACTIONS}
            and not {format_match("coalesce(target, '')", outcomes.URL_TARGET)}
            as is_harness_error,
        -- A notice is the first line. What follows it is the assistant's input or partial output.
        nullif(regexp_extract(opening, '\S.*'), '') as first_line,
        trim(regexp_replace(
            if(refused or interrupted or is_harness_error, first_line,
                coalesce(error_line, if(action = 'run', null, first_line))),
            '</?(?:tool_use_)?error>', '', 'g'
        )) as message
    from failures left join error_lines using (session_id, seq)
), categorized as materialized (select *, {_CATEGORY} as category from stated),
{RESOLUTION_QUERIES}
select session_id, result_uri as uri, result_timestamp as timestamp, result_seq as seq, message,
    if({format_match("message", lines.FAILURE_SUMMARY)}, null, nullif(left(concat(
        if({format_match("message", _GENERIC_MESSAGE)},
            parse_filename(regexp_extract(step, {format_literal(_COMMAND_NAME)})) || ': ', ''),
        {format_rewrites("message", SIGNATURE_REWRITES)}
    ), {MAX_SIGNATURE_LENGTH}), '')) as signature,
    category, category not in {outcomes.NON_FAILURE_CATEGORIES} as is_failure,
    if(action = 'run', target, null) as command, tool, exit_code, inferred, call_uri,
    resolution_uri is not null as resolved, resolution_uri, abandoned
from categorized left join resolutions using (session_id, seq)
"""

TABLE = WorkTable(4, lambda _: _QUERY)

"""The SQL that finds the later call which repeats a failed one and passes."""

from archaeology.events.error_commands import CHECK_COMMANDS
from archaeology.events.error_sql import format_literal, format_rewrites
from archaeology.text.patterns import join_pattern_lines

_WORD = r"""(?:[^\s'"]|'[^']*'|"[^"]*")+"""
# Options that select some of the tests or packages. A run without them has a wider scope.
_SELECTOR = join_pattern_lines(
    rf""" (?:(?:-k|-t|-m|-g|-p|-run|--grep|--filter|--package|--tests?|--testNamePattern
    |--testPathPatterns?)[ =]|-only-testing[: ]|-Dtest=){_WORD}"""
)
# Applied in order, so that two spellings of one command are equal.
_COMMAND_REWRITES = (
    (r"^(npm|pnpm|yarn|bun) run ", r"\1 "),
    (r"^(git commit)\b(?:.*( --no-verify))?.*", r"\1\2"),
    (r"^(git push)(?: -u| --set-upstream)", r"\1"),
)
_CHECK_REWRITES = (
    (
        join_pattern_lines(
            r"""(?: (?:--|-[vqxs]+|--?(?:verbose|quiet|silent|no-colou?r|no-header|nocapture|run|bail)
            |--?(?:tb|reporter|color|count|timeout|maxfail|pretty|output-format)[= ]\w+))+(?: |$)"""
        ),
        " ",
    ),
    (r"^(vitest) run\b", r"\1"),
    (r"^(go \w+(?: -\S+)*)$", r"\1 ."),
)
_RUNNER = "|".join(CHECK_COMMANDS.values())

# Reads `calls`, `steps` and `categorized`, and defines `resolutions`. Each step that may have caused a
# failure must pass later: the script's checks, else its steps that change something, else all its steps.
RESOLUTION_QUERIES = rf"""
step_words as materialized (
    select session_id, seq, check_kind, is_read_only,
        if(regexp_matches(directory, '[$]|^[.~-]+$'), null, '/' || directory || '/') as directory,
        {format_rewrites("step", _COMMAND_REWRITES)} as command,
        if(check_kind is null, '', {format_rewrites("command", _CHECK_REWRITES)}) as check_command,
        regexp_extract_all(check_command, {format_literal(_SELECTOR)}) as selectors,
        regexp_replace(check_command, {format_literal(_SELECTOR)}, '', 'g') as unselected,
        regexp_extract(unselected, {format_literal(_RUNNER)}) as prefix,
        regexp_extract_all(unselected[length(prefix) + 1:], {format_literal(_WORD)}) as words
    from steps semi join categorized using (session_id)
), comparable_steps as materialized (
    select session_id, seq, check_kind, is_read_only, directory, command, selectors,
        coalesce(nullif(trim(prefix), ''), command) as runner,
        list_sort([word for word in words if word ^@ '-']) as options,
        -- Each is a directory prefix. A Go package does not include its subdirectories.
        [
            regexp_replace(rtrim(replace(word, '::', '/'), '/') || '/', '^\./|\.\.\./$', '', 'g')
            || if(prefix ^@ 'go ' and not suffix(word, '...'), '<package>', '')
            for word in words if not word ^@ '-'
        ] as scopes
    from step_words
), required_steps as (
    select comparable_steps.*, result_seq, message, category
    from comparable_steps join categorized using (session_id, seq)
    qualify rank() over (
        partition by session_id, seq
        order by comparable_steps.check_kind is null, is_read_only, command ^@ 'git add '
    ) = 1
), passed_steps as (
    select comparable_steps.*, result_seq, if(has_verdict, '', ending) as unverified_output
    from comparable_steps join calls using (session_id, seq)
    where passed and (has_verdict
        or comparable_steps.check_kind is distinct from 'test' and not is_read_only and not is_counted)
), step_reruns as (
    select failed.session_id, failed.seq, min(rerun.result_seq) as resolution_seq,
        coalesce(any_value(failed.check_kind = failed.category), false) as is_cause
    from required_steps failed left join passed_steps rerun
        on rerun.session_id = failed.session_id and rerun.runner = failed.runner
        and rerun.options = failed.options and rerun.seq > failed.result_seq
        -- A path may be relative, and a run in a parent directory includes its subdirectories.
        and coalesce(contains(failed.directory, rerun.directory) or suffix(rerun.directory, failed.directory),
            true)
        and (rerun.selectors = [] or rerun.selectors = failed.selectors)
        and (rerun.scopes in ([], ['']) or failed.scopes <> [] and list_bool_and([
            list_bool_or([scope ^@ wider for wider in rerun.scopes]) for scope in failed.scopes
        ]))
        and not coalesce(contains(rerun.unverified_output, failed.message), false)
    group by failed.session_id, failed.seq, failed.command
), reruns as (
    select session_id, seq, arg_max(resolution_seq, (is_cause, resolution_seq)) as resolution_seq
    from step_reruns group by all having count(step_reruns.resolution_seq) = count(*)
    union all
    select failed.session_id, failed.seq, rerun.result_seq
    from categorized failed asof join (from calls where passed and action <> 'run') rerun
        on rerun.session_id = failed.session_id and rerun.tool = failed.tool
        and rerun.subject = failed.subject and rerun.seq > failed.result_seq
), resolutions as (
    select reruns.session_id, reruns.seq, result_uri as resolution_uri
    from reruns join calls on calls.session_id = reruns.session_id and result_seq = resolution_seq
)
"""

"""The `commits` table: the commits that a session's shell commands made.

A commit is a summary line that git printed, or an invocation of git that succeeded without printing one.
"""

from duckdb import ConstantExpression, DuckDBPyConnection

from archaeology.events.edits import SOURCES_WITHOUT_RESULTS
from archaeology.events.models import WorkTable

# RE2 has no backreferences, so `commit_calls` first appends \x02 to each here-document.
_HEREDOC = r"""<<-?[ \t]*['"\\]?[A-Za-z_][^\x02]*\x02"""
_QUOTED = rf"""{_HEREDOC}|"(?:{_HEREDOC}|\\.|[^"\\])*"|'[^']*'|\\."""
_WORD = rf"(?:{_QUOTED}|[^\s;&|)])+"
_SPACE = r"(?:\s|\\\n)+"
_PREFIX = (
    r"^(?:\s|\\\n|[({!]|(?:if|then|else|do|time|sudo|env|command|rtk|timeout \S+)\s|\w+=\$\("
    rf"|\w+=(?:{_WORD})?\s)*"
)
_GIT = rf"git(?:\.exe)?(?:{_SPACE}(?:-[cC]\s+{_WORD}|--{_WORD}))*{_SPACE}"
_SHA = "[0-9a-f]{7,64}"
_PATTERNS = {
    "trigger": r"commit|merge|revert|cherry-pick|rebase|release|version|bump|git (?:pull|am|ci)\b",
    "delimiter": r"""<<-?[ \t]*['"\\]?([A-Za-z_]\w*)""",
    # A simple command, with the operator that ends it.
    "statement": rf"(?s)(?:{_QUOTED}|(?:^|[ \t])#[^\n]*|[<>]&|&>|[^;&|\n])+(?:&&|\|\|?|[;&\n])?",
    "quoted": f"(?s){_QUOTED}",
    "verb": rf"(?s){_PREFIX}(?:\S*/)?{_GIT}(commit|ci|merge|pull|revert|cherry-pick|rebase|am)(?:[\s;&|)]|$)",
    "message": rf"(?s)\s(?:-[aeinqsv]*m\s*|--message[=\s]\s*)({_WORD})",
    "heredoc_body": r"""(?s)<<-?[ \t]*['"\\]?\w[^\n]*\n([^\x02]*)\n\s*\w+\x02""",
    "non_body": r"(?im)\A.*|^(?:[\w-]+-by: |\W*Generated with \[).*",
    "temporary": r"(?s)(?:/tmp/|mktemp|\$TMPDIR).*git init|git init \S*/tmp/",
    "push_range": rf"(?m)^ [ +] +{_SHA}\.{{2,3}}({_SHA}) +(\S+) -> ",
    "no_commit": r"\s(?:--dry-run|--help|-h|--no-commit|--abort)\b",
    "quiet": r"\s(?:-[aeinsv]*q|--quiet\b|[1&]?>\s*[^&\s])|\brtk\s",
    # A wrapper or a release script may commit. These programs only print what they read.
    "script": r"\b(?:commit|release|npm version|bump)\b",
    "reader": rf"(?s){_PREFIX}(?:#|(?:cat|head|tail|less|[ef]?grep|rg|sed|awk|jq|echo|printf|git|gh|curl"
    r"|find|ls|cd|export|diff|python3?|node)\s)",
    "head_query": rf"(?s){_GIT}(?:rev-parse(?: --\S+)* HEAD(?:[^~^:]|$)|(?:log|show)(?:\s+(?:-\S+|\d+|HEAD))*"
    r"""\s*(?:$|[;&|)"'%]|2>))""",
    "summary": rf"(?m)(^|[ \r])\[([^\[\]\n]+?)(?: \([^)\n]+\))? ({_SHA})\] ([^\r\n]*)"
    r"((?:\r?\n .*)*?\r?\n \d+ files? changed)?",
    "log_line": rf"(?m)^(?:\* |Commit )?({_SHA}) +(?:\((?:HEAD|tag: )[^)\n]*\) )?([^\r\n]+)",
    "bare_sha": rf"(?m)^(?:commit |ok (?:✓ )?|[\w ]+[:=] ?)?({_SHA})(?: \(HEAD.*)?\r?$",
    "no_changes": r"(?m)^(?:nothing (?:added )?to commit|no changes added to commit)|^ok \(nothing to",
    "rejection": r"(?im)^Aborting commit|\.{3}Failed$"
    r"|(?:pre-commit|commit-msg)\b.*\b(?:failed|exited|rejected)"
    r"|^error: (?:pathspec|gpg failed|Committing is not)|^Author identity unknown|^FAILED: git commit"
    r"|^fatal: (?:pathspec|not a git|cannot lock|Unable to create|failed to write commit)"
    r"|^The following paths are ignored",
    "push_output": r"(?m)^To \S+\r?\n [ !*+]|^error: failed to push"
    r"|^fatal: The current branch .* no upstream",
    "task_id": r"^Command (?:running in background|was manually backgrounded by user) with ID: (\w+)",
    "task_success": r"<exit_code>0<|\(exit code 0\)",
    "branch_output": r"(?m)^(?:Switched to (?:a new |and reset )?branch '|Already on '|On branch "
    r"| \* \[new branch\] +\S+ -> )([^\s']+)",
    "branch_command": r"git (?:checkout (?:-q )?-[bB]|switch (?:-q )?-[cC]) +['\"]?([\w./+@-]+)",
    "head_option": r"\s(?:--head|-H|--source-branch)[= ]['\"]?(?:[\w-]+:)?([\w./+@-]+)",
}

_QUERY = r"""
with commands as (
    select *, if(action = 'run', target, arguments ->> 'command') as command from batch_calls
    where action = 'run' or action = 'other' and regexp_matches(tool, '(?i)bash|shell|terminal|command')
), commit_calls as materialized (
    select * exclude (delimiters), regexp_extract_all(
        if(delimiters = [], command, regexp_replace(command, '(?s)' || array_to_string(
            [format('<<-?[ \t]*[''"\\]?{{0}}\b.*?\n\s*{{0}}\b', name) for name in delimiters], '|'
        ), '\0' || chr(2), 'g')), {statement}
    ) as statements
    from (
        select session_id, uri, timestamp, seq, call_seq, result_seq, command, exit_code, is_error, abandoned,
            nullif(regexp_extract(output, {task_id}, 1), '') as task_id,
            list_distinct(regexp_extract_all(command, {delimiter}, 1)) as delimiters
        from commands where regexp_matches(command, {trigger}) and not coalesce(refused, false)
    )
), statements as (
    select session_id, seq, statements, unnest(statements) as statement,
        generate_subscripts(statements, 1) as position
    from commit_calls
), invocations as materialized (
    -- The statements that run a git command that can commit.
    select session_id, seq, position, verb,
        nullif(trim(split_part(message, chr(10), 1), e' \r'), '') as subject,
        nullif(regexp_replace(message, {non_body}, '', 'g').trim(e' \n'), '') as body,
        regexp_matches(options, '\s--amend\b') as amended,
        regexp_matches(options, {quiet}) as is_quiet,
        regexp_matches(statement, '[^|]\|$') as is_piped,
        -- The call's exit status is 0 only if this statement ran and succeeded.
        not regexp_matches(array_to_string(statements[:position - 1], ''), '(?:\|\||\bthen\s[^;]*)\s*$')
            and not regexp_matches(statement, '^\s*(?:then|else)\s')
            and [true for item in statements[position:-2] if not ends_with(item, '&&')] = [] as sets_status,
        array_to_string(statements[:position - 1], '') as preceding,
        array_to_string(statements[position + 1:], '') as following
    from (
        select *, replace(regexp_extract(statement, {verb}, 1), 'ci', 'commit') as verb,
            nullif(regexp_extract(statement, {heredoc_body}, 1), '') as heredoc,
            ltrim(coalesce(heredoc, array_to_string([
                case
                    when word ^@ '''' then replace(replace(word, '''"''"''', ''''), '''\''''', '''')[2:-2]
                    when word ^@ '"' then regexp_replace(word[2:-2], '\\(["$`\\])', '\1', 'g')
                    else word
                end for word in regexp_extract_all(statement, {message}, 1)
            ], e'\n\n')), e' \n') as message,
            regexp_replace(statement, {quoted}, '_', 'g') as options
        from statements where contains(statement, 'git')
    ) where verb <> '' and not regexp_matches(options, {no_commit})
), candidates as materialized (
    from commit_calls semi join (
        select session_id, seq from invocations union all
        select session_id, seq from statements
        where regexp_matches(statement, {script}) and not regexp_matches(statement, {reader})
    ) using (session_id, seq)
), tasks as materialized (
    from candidates where task_id is not null
), outputs as (
    -- Each poll of a Codex process adds a result to the call.
    select c.session_id, c.seq, r.seq as output_seq, r.text
    from candidates c
    join batch_messages m using (session_id, seq)
    join batch_messages r on r.session_id = c.session_id and r.call_id is not distinct from m.call_id
        and r.kind = 'tool_result' and r.seq between c.call_seq and c.result_seq
    union all
    -- `batch_messages` lacks the text of a read, such as that of a background task's output file.
    select session_id, polls.seq, parts.seq, parts.text from parts join (
        select t.session_id as task_session_id, t.seq, p.result_seq from tasks t
        join batch_calls p on p.session_id = t.session_id and p.seq > t.seq and contains(p.arguments, task_id)
    ) polls on session_id = task_session_id and parts.seq = result_seq
    union all
    select t.session_id, t.seq, m.seq, m.text from tasks t
    join batch_messages m on m.session_id = t.session_id and m.kind = 'context'
        and contains(m.text, '<task-id>' || task_id || '<')
), results as materialized (
    select c.* exclude (statements) replace (
            if(task_id is null, is_error, not regexp_matches(text, {task_success})) as is_error
        ), coalesce(text, '') as output
    from candidates c left join (
        select session_id, seq, string_agg(text, chr(10) order by output_seq) as text
        from outputs group by all
    ) using (session_id, seq)
), summaries as materialized (
    -- The lines that look like `[branch sha] subject`.
    select session_id, seq, line_number, line.sha, trim(line.subject) as subject, line.branch,
        line.prefix = '' as starts_line, line.stat <> '' as has_stat
    from (
        select session_id, seq, unnest(lines) as line, generate_subscripts(lines, 1) as line_number
        from (
            select session_id, seq,
                regexp_extract_all(output, {summary}, ['prefix', 'branch', 'sha', 'subject', 'stat']) as lines
            from results
        )
    ) qualify row_number() over (partition by session_id, seq, line.sha order by line_number) = 1
), matched as materialized (
    select s.*, position, amended, body from summaries s left join invocations i
        on i.session_id = s.session_id and i.seq = s.seq and contains(s.subject, i.subject)
    qualify row_number() over (
        partition by s.session_id, s.seq, sha order by len(i.subject) desc, abs(position - line_number)
    ) = 1
), unmatched as materialized (
    from invocations anti join matched using (session_id, seq, position)
), printed as materialized (
    -- A summary with another subject needs a command that explains it: a hook's tests also print them.
    select m.session_id, m.seq, line_number, sha, m.subject, body, branch, position,
        coalesce(m.amended, u.amended, false) as amended
    from matched m join results using (session_id, seq)
    left join (
        select session_id, seq, bool_and(amended) as amended,
            bool_or(subject is null or regexp_matches(subject, '[$`]')) as has_unknown_subject
        from unmatched group by all
    ) u using (session_id, seq)
    left join (select distinct session_id, seq, true as runs_git from invocations) using (session_id, seq)
    where position is not null or starts_line and (
        has_unknown_subject
        or has_stat and (runs_git is null or contains(command, '$') and regexp_matches(command, '\bdo\s'))
        or not has_unknown_subject and not is_error and not regexp_matches(output, {no_changes})
            and not regexp_matches(output, {rejection})
    )
), silent as (
    -- The invocations without a summary, with the evidence of their outcome.
    select *,
        regexp_extract_all(output, {log_line}, ['sha', 'subject']) as log_lines,
        [line for line in log_lines if starts_with(line.subject, subject)][1] as logged,
        regexp_extract_all(output, {bare_sha}, 1) as bare_shas,
        regexp_matches(following, {head_query}) or contains(command, 'rtk git') as prints_head,
        if(regexp_matches(preceding, {head_query}), -1, 1) as head_index,
        regexp_matches(output, {rejection}) or regexp_matches(output, {no_changes})
            and not regexp_matches(following, '\bstatus\b') as has_failure,
        row_number() over (partition by session_id, seq order by position) as number,
        count(*) over (partition by session_id, seq) as invocation_count
    from unmatched join results using (session_id, seq)
    anti join (from printed where position is null) using (session_id, seq)
), succeeded as (
    select session_id, seq, coalesce(position, line_number) as position, line_number, sha, subject, body,
        branch, amended
    from printed union all
    select session_id, seq, position, 0, coalesce(logged.sha, case
            when not prints_head then null
            when len(bare_shas) = invocation_count then bare_shas[number]
            when number = invocation_count then coalesce(bare_shas[head_index], head_line.sha)
        end), coalesce(head_line.subject, subject), body, null, amended
    from (
        select *, if(
            prints_head and number = invocation_count and head_index = 1
                and (subject is null or regexp_matches(subject, '^\$')), log_lines[1], null
        ) as head_line from silent
    ) where case
        when verb in ('merge', 'pull') then contains(output, 'Merge made by ')
            and (number = 1 or regexp_matches(output, '(?s)Merge made by .*Merge made by '))
        when verb <> 'commit' then false
        when result_seq is null then session_id in (
            select session_id from batch_sessions where source in {sources_without_results}
            except select session_id from commands where result_seq is not null
        )
        when sets_status and exit_code = 0 and following <> '' and not contains(command, 'rtk ') then true
        when has_failure then false
        when logged is not null then true
        when is_error then is_quiet and not is_piped and regexp_matches(output, {push_output})
            and regexp_matches(command, '(?s)commit.*&&\s*git push')
        else is_quiet or sets_status and (exit_code = 0 or task_id is not null or output = '')
            or is_piped and regexp_matches(output, '(?m)^ (?:\d+ files? changed|(?:create|delete) mode )')
            or regexp_matches(output, '^<persisted-output>|\b(?:characters|lines|tokens) truncated')
    end
), made as materialized (
    select succeeded.*, regexp_matches(command, {temporary}) as temporary
    from succeeded join candidates using (session_id, seq)
), git_commands as materialized (
    select session_id, seq, command, output, is_error from commands semi join made using (session_id)
    where contains(command, 'git ')
), branch_changes as (
    select session_id, seq, arg_max(branch, position) as branch, bool_or(is_switch) as is_switch from (
        select session_id, seq, position, branch, false as is_switch from made
        where branch is not null and not temporary
        union all
        select session_id, seq, 0, coalesce(
            regexp_extract_all(output, {branch_output}, 1)[-1],
            if(is_error, null, regexp_extract_all(command, {branch_command}, 1)[-1])
        ) as branch, regexp_matches(command, 'git (?:checkout|switch) ')
        from git_commands where regexp_matches(command, 'checkout|switch|status|push') and branch is not null
    ) group by all
), branches as materialized (
    -- The branch from each `seq` on. The catalog has only a session's last branch.
    select session_id, seq, branch from branch_changes union all
    select session_id, -1,
        if(count(seq) = 0, any_value(s.branch), arg_min_null(if(is_switch, null, b.branch), seq))
    from batch_sessions s left join branch_changes b using (session_id) group by session_id
), pull_requests as (
    select c.session_id, c.seq, pull_request_url,
        coalesce(nullif(regexp_extract(target, {head_option}, 1), ''), arguments ->> 'head', branch) as branch
    from (from batch_calls where pull_request_url is not null) c
    asof join branches b on b.session_id = c.session_id and b.seq <= c.seq
), located as materialized (
    select m.* replace (coalesce(m.branch, if(temporary, null, b.branch)) as branch),
        row_number() over (by_call order by position, line_number) as commit_number,
        lead(m.seq, 1, 1e9) over (partition by m.session_id order by m.seq, position, line_number) as next_seq
    from made m asof join branches b on b.session_id = m.session_id and b.seq <= m.seq
    window by_call as (partition by m.session_id, m.seq)
), inferred as (
    -- For a commit without a SHA, the one in a later log, or in a push before the next commit.
    select c.session_id, c.seq, commit_number, arg_min(coalesce(
        if(contains(output, subject), [
            line.sha for line in regexp_extract_all(output, {log_line}, ['sha', 'subject'])
            if line.subject = subject
        ][1], null),
        if(l.seq < next_seq and not regexp_matches(command, 'git (?:pull|rebase|reset|checkout|switch)'), [
            push.sha for push in regexp_extract_all(output, {push_range}, ['sha', 'ref'])
            if push.ref in ('HEAD', branch)
        ][1], null)
    ), l.seq) as inferred_sha
    from located c join git_commands l on l.session_id = c.session_id and l.seq >= c.seq
    where sha is null and not temporary and regexp_matches(command, 'log|push') group by all
)
select c.session_id, uri, timestamp, c.seq, sha, subject,
    if(contains(c.branch, ' ') or c.branch = 'HEAD', null, c.branch) as branch,  -- Such as `detached HEAD`.
    pull_request_url, body, inferred_sha, amended, temporary, abandoned, commit_number
from located c join results using (session_id, seq) left join inferred using (session_id, seq, commit_number)
left join pull_requests p on p.session_id = c.session_id and not temporary
    and p.branch is not distinct from c.branch and (p.seq >= c.seq or c.branch not in ('main', 'master'))
-- The next pull request of the branch carries the commit. Without one, the commit updated the last.
qualify row_number() over (
    partition by c.session_id, c.seq, commit_number order by p.seq < c.seq, abs(p.seq - c.seq)
) = 1
"""


def _build_query(_connection: DuckDBPyConnection) -> str:
    literals = {name: ConstantExpression(pattern) for name, pattern in _PATTERNS.items()}
    return _QUERY.format(**literals, sources_without_results=SOURCES_WITHOUT_RESULTS)


TABLE = WorkTable(3, _build_query)

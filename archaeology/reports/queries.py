"""The SQL that computes each section of a report from `catalog`, `messages` and the work tables.

`selection` lists the sessions of the chosen projects. `in_report(session_id, timestamp)` is true for
their events in the period.
"""

from archaeology.events.prompts import MAX_PROMPT_CHARACTERS

ACTIVITY_BUCKET_SECONDS = 900  # Every time zone's offset is a multiple of this.

# A subagent's `root_id` is the session that a person or an automation started.
CREATE_SCOPE = """
create temp table roots as
with recursive ancestors as (
    select session_id, session_id as root_id, 0 as depth from catalog where not derived
    union all
    select ancestors.session_id, parent.session_id, depth + 1 from ancestors
    join catalog child on child.session_id = root_id
    join catalog parent on parent.session_id = child.parent_id
    where depth < 32
)
select session_id, arg_max(root_id, depth) as root_id from ancestors group by all;

create temp table scope as from roots where root_id in (
    select root_id from roots join catalog using (session_id) semi join selection using (session_id)
    where ended_at >= getvariable('start') and started_at <= getvariable('end')
);

create temp macro in_report(event_session_id, event_time) as
    event_time between getvariable('start') and getvariable('end')
    and event_session_id in (select selection.session_id from selection semi join scope using (session_id));
"""

CREATE_EVENTS = """
create temp table scope_messages as
select session_id, root_id, seq, uri, coalesce(timestamp, ended_at) as timestamp, project, copied,
    pull_request_url
from messages join scope using (session_id) join catalog using (session_id);

create temp table scope_edits as
select session_id, root_id, seq, uri, timestamp, project, file, lines_added, lines_removed
from edits join scope using (session_id) where applied;

-- An amended commit counts once, in its last version.
create temp table scope_commits as
select * replace (coalesce(sha, inferred_sha) as sha) from commits join scope using (session_id)
where not temporary
qualify not lead(amended, 1, false) over (partition by session_id, branch order by seq, commit_number);

create temp table scope_pull_requests as
from (
    select pull_request_url as url, session_id, seq, uri, timestamp, project, 0 as priority
    from scope_messages where pull_request_url is not null and not copied
    union all
    select pull_request_url, session_id, seq, uri, timestamp, project, 1
    from scope_commits where pull_request_url is not null
) qualify row_number() over (partition by url order by priority, timestamp, uri) = 1;

create temp table report_usage as
from usage join scope using (session_id) where in_report(session_id, timestamp);
"""

# The calls between each resolved failure and its passing run.
CREATE_ERRORS = """
create temp table failures as
select *, in_report(session_id, timestamp) as is_in_period
from errors semi join selection using (session_id) join roots using (session_id)
where is_failure and timestamp <= getvariable('end');

create temp table recurring_failures as
from failures where signature is not null
qualify count(*) over (partition by signature) > 1 and bool_or(is_in_period) over (partition by signature);

create temp table resolution_steps as
with calls as materialized (
    from tool_calls semi join scope using (session_id)
), spans as (
    select f.session_id, f.uri as error_uri, f.seq as first_seq, calls.seq as last_seq
    from recurring_failures f join calls on calls.result_uri = resolution_uri where is_in_period
), steps as (
    select session_id, seq, uri, 'edit' as action, file as target from scope_edits
    union all select session_id, seq, uri, action, target from calls where action = 'run' and not is_error
)
select error_uri, action, target, min(seq) as seq, arg_min(uri, seq) as uri
from spans join steps using (session_id) where seq > first_seq and seq < last_seq and target is not null
group by error_uri, action, target;
"""
SELECT_COMMANDS = """
select command from recurring_failures where command is not null
union select target from resolution_steps where action = 'run'
"""

_COST_COLUMNS = """
count(*) as calls, sum(input_tokens)::bigint as input_tokens, sum(output_tokens)::bigint as output_tokens,
sum(cache_read_tokens)::bigint as cache_read_tokens, sum(cache_write_tokens)::bigint as cache_write_tokens,
round(sum(cost_usd), 6) as cost_usd, count(*) - count(cost_usd) as unpriced_calls,
arg_max(uri, (coalesce(cost_usd, 0), uri)) as uri
"""

# In the order of computation. Each becomes the table `report_<name>`, with its most important row first.
SECTION_QUERIES = {
    "commits": """
        select project, timestamp, sha, subject, branch, pull_request_url, request_uri, session_id, uri
        from scope_commits left join commit_requests using (uri, commit_number)
        where in_report(session_id, timestamp) order by timestamp, session_id, seq, commit_number
    """,
    "pull_requests": r"""
        select project, timestamp, url, title, request_uri, session_id, uri
        from scope_pull_requests left join pull_request_requests using (uri)
        left join (
            select result_uri as uri, nullif(regexp_extract(
                target, '(?s) create .*?(?:--title|-t)[= ]("(?:\\.|[^"\\])+"|''[^'']+'')', 1
            )[2:-2], '') as title
            from tool_calls where contains(target, ' create ')
        ) using (uri)
        where in_report(session_id, timestamp) order by timestamp, url
    """,
    "requests": """
        select project, timestamp, request, title as session_title, is_opening,
            coalesce(commits, []) as commits,
            coalesce(pull_requests, []) as pull_requests, coalesce(edited_files, 0) as edited_files,
            coalesce(merged.follow_ups, []) as follow_ups, session_id, uri
        from request_prompts join scope_messages using (uri) join (select session_id, title from catalog)
            using (session_id) left join (
            select request_uri as uri, list(struct_pack(sha, subject, uri) order by rowid) as commits
            from report_commits group by request_uri
        ) using (uri) left join (
            select request_uri as uri, list(struct_pack(url, title, uri) order by rowid) as pull_requests
            from report_pull_requests group by request_uri
        ) using (uri) left join (
            select request_uri as uri, count(distinct file) as edited_files
            from scope_edits join edit_requests using (uri)
            where in_report(session_id, timestamp) group by request_uri
        ) using (uri) left join (
            select request_uri as uri, list(struct_pack(request, uri) order by seq) as follow_ups
            from follow_ups join request_prompts using (uri) join scope_messages using (uri)
            group by request_uri
        ) merged using (uri)
        where commits is not null or pull_requests is not null or edited_files > 0
            or not copied and in_report(session_id, timestamp)
                and uri not in (select uri from follow_ups union from shipping_prompts)
        order by len(pull_requests) desc nulls last, len(commits) desc nulls last, edited_files desc,
            is_opening desc, timestamp desc, uri
    """,
    "files": """
        select project, file, count(*) as edits, count(distinct root_id) as sessions,
            sum(lines_added)::bigint as lines_added, sum(lines_removed)::bigint as lines_removed,
            arg_max(uri, (timestamp, seq, uri)) as uri
        from scope_edits where in_report(session_id, timestamp)
        group by project, file order by edits desc, sessions desc, project, file
    """,
    # A failed inspection, such as `ls` of a missing file, is listed last.
    # The example is the resolved occurrence with the fewest steps, which shows the fix most clearly.
    "errors": """
        with examples as (
            select signature, message, command, coalesce(found_steps, []) as steps,
                passing_command, resolution_uri, uri
            from recurring_failures left join (
                select result_uri as resolution_uri, target as passing_command
                from tool_calls where action = 'run'
            ) using (resolution_uri) left join (
                select error_uri as uri, list(struct_pack(action, target, uri) order by seq) as found_steps
                from resolution_steps group by error_uri
            ) using (uri) where is_in_period
            qualify row_number() over (
                partition by signature
                order by len(found_steps) nulls last, resolved desc, timestamp desc, uri
            ) = 1
        ), counts as (
            select signature, count(*) filter (is_in_period) as failures,
                count(distinct root_id) filter (is_in_period) as sessions,
                count(*) filter (is_in_period and resolved) as resolved,
                count(*) filter (not is_in_period) as earlier_failures,
                list(distinct project order by project) filter (is_in_period) as projects,
                bool_and(coalesce(command in (from inspections), false)) as is_inspection
            from recurring_failures group by signature
        )
        select message, counts.* exclude (signature, is_inspection), examples.* exclude (message)
        from counts join examples using (signature)
        order by is_inspection, sessions desc, failures desc, earlier_failures desc, signature
    """,
    "corrections": f"""
        select project, timestamp, text[:{MAX_PROMPT_CHARACTERS}] as text, score, corrected_uri,
            session_id, uri
        from user_corrections where in_report(session_id, timestamp) order by score desc, timestamp, uri
    """,
    **{
        name: f"""
            select {keys}, {_COST_COLUMNS} from report_usage
            group by {keys} order by cost_usd desc nulls last, calls desc, {keys}
        """
        for name, keys in {
            "costs": "project, model",
            "costs_by_project": "project",
            "costs_by_model": "model",
        }.items()
    },
    "projects": """
        select project, count(*) filter (event = 'request') as requests,
            count(*) filter (event = 'commit') as commits,
            count(*) filter (event = 'pull request') as pull_requests,
            count(*) filter (event = 'file') as files, count(*) filter (event = 'failure') as failures,
            count(*) filter (event = 'correction') as corrections
        from (
            select project, 'request' as event from report_requests
            union all select project, 'commit' from report_commits
            union all select project, 'pull request' from report_pull_requests
            union all select project, 'file' from report_files
            union all select project, 'failure' from failures where is_in_period
            union all select project, 'correction' from report_corrections
        ) group by project order by commits desc, requests desc, project
    """,
}

SELECT_TOTALS = """
with active as (from scope_messages where not copied and in_report(session_id, timestamp))
select
    (select min(timestamp) from active) as first_time,
    (select max(timestamp) from active) as last_time,
    (select count(distinct root_id) from active) as sessions,
    (select count(distinct root_id) from active anti join report_usage using (root_id))
        as sessions_without_usage,
    (select count(*) from report_requests) as requests,
    (select count(*) from report_commits) as commits,
    (select count(*) from report_pull_requests) as pull_requests,
    (select count(*) from report_files) as files,
    (select count(*) from failures where is_in_period) as failures,
    (select count(*) from report_corrections) as corrections,
    count(*) as model_calls, count(*) - count(cost_usd) as unpriced_calls, round(sum(cost_usd), 6) as cost_usd
from report_usage
"""

SELECT_ACTIVITY = f"""
select floor(epoch(timestamp) / {ACTIVITY_BUCKET_SECONDS}) * {ACTIVITY_BUCKET_SECONDS} as epoch_seconds,
    count_if(is_commit), count_if(not is_commit), sum(cost_usd)
from (
    select timestamp, true as is_commit, null as cost_usd from report_commits
    union all select timestamp, false, cost_usd from report_usage
) group by epoch_seconds order by epoch_seconds
"""

-- metadata.yml describes these tables. Times are ISO text in UTC, and lists are JSON.
create table if not exists sessions (
    session_id text primary key, title text, project text, source text, corpus text, started_at text,
    ended_at text, messages integer, model text, branch text, input_tokens integer, output_tokens integer,
    derived integer, parent_id text, path text
);
create table if not exists artifacts (
    kind text, text text, confirmed integer, missing text, project text,
    session_id text references sessions (session_id), timestamp text, uri text, error text, file text,
    times_solved integer, answer_id text, derived integer
);
create table if not exists messages (
    session_id text references sessions (session_id), seq integer, role text, speaker text, kind text,
    tool text, timestamp text, text text, is_error integer, abandoned integer, uri text
);
create table if not exists tool_calls (
    timestamp text, uri text, tool text, target text, project text,
    session_id text references sessions (session_id), action text, is_error integer, exit_code integer,
    interrupted integer, refused integer, duration_seconds real, result_uri text, abandoned integer,
    seq integer
);
create table if not exists edits (
    timestamp text, uri text, file text, change text, lines_added integer, lines_removed integer,
    applied integer, patch text, project text, session_id text references sessions (session_id), path text,
    abandoned integer, seq integer
);
create table if not exists commits (
    timestamp text, uri text, sha text, subject text, project text, branch text,
    session_id text references sessions (session_id), pull_request_url text, amended integer,
    inferred_sha text, body text, temporary integer, abandoned integer, seq integer, commit_number integer
);
create table if not exists errors (
    timestamp text, uri text, message text, category text, command text, resolved integer,
    resolution_uri text, project text, session_id text references sessions (session_id), signature text,
    is_failure integer, tool text, exit_code integer, inferred integer, call_uri text, abandoned integer,
    seq integer
);
create table if not exists user_corrections (
    timestamp text, uri text, text text, corrected_uri text, score real, project text,
    session_id text references sessions (session_id), signals text, seq integer
);
create table if not exists usage (
    timestamp text, uri text, model text, cost_usd real, project text,
    session_id text references sessions (session_id), input_tokens integer, output_tokens integer,
    cache_read_tokens integer, cache_write_tokens integer, cache_write_1h_tokens integer, abandoned integer,
    seq integer
);
create table if not exists work_digests (session_id text primary key, digest text);
create table if not exists clusters (
    id text primary key, label text, title text, size integer, sessions integer,
    independent_sessions integer, resolved integer, resolved_sessions integer, mean_probability real,
    first_date text, last_date text, projects text, preview text
);
create table if not exists members (
    cluster_id text references clusters (id), representative_rank integer, text text, kind text,
    project text, session_id text references sessions (session_id), source_date text, repeats integer,
    probability real, outlier_score real, x real, y real, citations text, resolved integer
);
create table if not exists searches (
    id text primary key, query text, time text, memo text, number integer, filters text, top integer,
    results integer, opened integer
);
create table if not exists hits (
    search_id text references searches (id), rank integer,
    session_id text references sessions (session_id), score real, opened integer, shares text
);
create view if not exists signals as
    select search_id, rank, session_id, share.key as signal, share.value as share
    from hits, json_each(hits.shares) as share;
create table if not exists labels (query text, session_id text references sessions (session_id), style text);
create table if not exists tuning_reports (
    at text, command text, queries integer, unscored integer, top1 real, top1_low real, top1_high real,
    top5 real, mrr real, classic_top1 real, bm25_top1 real, before_top1 real, p real, saved integer
);

title: Archaeology
description: Fixes, decisions, commands and dead ends, extracted from past AI-assistant sessions.
databases:
  archaeology:
    description: Every text here is quoted from a session, with secrets masked. Times are UTC.
    tables:
      sessions:
        description: One row for each conversation, subagent run or note.
        label_column: title
        sort_desc: ended_at
        facets: [project, source]
        facet_size: 8
        columns:
          derived: 1 for a ledger or knowledge file, which is never independent evidence.
          parent_id: The session that started this subagent.
      artifacts:
        description: The fixes, decisions, commands, rejected approaches and config blocks in each session.
        sort_desc: timestamp
        facets: [kind, confirmed, project]
        facet_size: 8
        columns:
          confirmed: 1 if a fix or command was seen to work, 0 if not, and empty for other kinds.
          missing: What the session does not say, such as the reason for a decision.
          error: The signature of the error that it resolves or encountered, as in the errors table.
          times_solved: The number of independent sessions that contain this answer. They share an answer_id.
      messages:
        description: The transcripts, a row for each message. Only `publish --transcripts` writes them.
        facets: [role, kind]
        columns:
          role: Is `user` only for the person's own words.
          abandoned: 1 for a message that was edited away or rewound.
      tool_calls:
        description: Each tool call, with the status of its result.
        sort_desc: timestamp
        facets: [action, tool, is_error, project]
        facet_size: 5
        columns:
          target: The command that it ran, or the file that it accessed.
      edits:
        description: Each file that a tool call changed, or tried to change.
        sort_desc: timestamp
        facets: [project, change, applied]
        facet_size: 5
        columns:
          file: The path in the repository, which is the same in every worktree.
          applied: 0 if the edit failed or was refused.
      commits:
        description: The git commits made in each session.
        sort_desc: timestamp
        facets: [project, branch]
        facet_size: 5
        columns:
          sha: As git printed it. Empty if it printed none.
          inferred_sha: Where sha is empty, the one that a later command showed.
      errors:
        description: Each failed tool call, with the line that states the error.
        sort_desc: timestamp
        facets: [category, is_failure, resolved, project]
        facet_size: 5
        columns:
          signature: The message without paths, ids and line numbers, so that its repeats are equal.
          is_failure: 0 for a refusal, an interruption, the misuse of a tool or a search without matches.
          resolved: 1 if the command or check passed later, at resolution_uri.
      user_corrections:
        description: The messages in which the person rejects or corrects the assistant. The detection is statistical.
        sort_desc: timestamp
        facets: [project]
        facet_size: 5
        columns:
          corrected_uri: The assistant's message that it responds to.
          score: The confidence that it is a correction, from 0 to 1.
      usage:
        description: Each model call, with its tokens and estimated cost.
        sort_desc: timestamp
        facets: [model, project]
        facet_size: 5
        columns:
          cost_usd: An estimate from list prices or the store's prices.toml, not a bill. Empty for an unknown model.
          input_tokens: Excludes cached tokens.
          cache_write_1h_tokens: The part of cache_write_tokens that is cached for one hour.
      work_digests:
        description: Internal. It identifies the sessions whose rows a refresh can reuse.
        hidden: true
      clusters:
        description: Recurring topics, as of the last `archaeology clusters rebuild`.
        label_column: label
        sort_desc: size
        columns:
          size: Its number of members. The row `noise` holds the passages that fit no topic.
          title: A sentence quoted from a member.
          independent_sessions: A session, its copies and its subagents count once.
          resolved: Whether the latest session with the problem records a resolution. Null if it is not a problem.
          resolved_sessions: How many independent sessions record a resolution.
      members:
        description: The passages in each cluster, with near-duplicates merged into one row.
        facets: [cluster_id, kind]
        facet_size: 8
        columns:
          representative_rank: 1 is the most typical of its cluster.
          probability: The strength of its membership in the cluster, from 0 to 1.
          outlier_score: How far it lies from any cluster, from 0 to 1.
      searches:
        description: The searches saved in each memo, by the command line, this site and agents.
        label_column: query
        sort_desc: time
        facets: [memo]
        columns:
          opened: How many of its hits were then opened.
      hits:
        description: What each saved search returned, best first.
        sort_desc: rowid
        columns:
          shares: Each signal's contribution to the score.
      signals:
        description: A row for each signal of each saved hit. A hit's shares add up to its score.
      labels:
        description: The relevant session for a query, which `evaluate` and `tune` use.
      tuning_reports:
        description: The metrics of each run of `evaluate` and `tune`. Those of `tune` are cross-validated.
        sort_desc: at
        columns:
          top1: The fraction of queries whose first hit was relevant, with its confidence interval in top1_low and top1_high.
          saved: 1 if the fitted weights were adopted.
    queries:
      recurring_errors:
        title: Recurring errors
        hide_sql: true
        description: Failures that came up in more than one session, with the latest occurrence and resolution.
        sql: |-
          with failures as (
            select *, first_value(resolution_uri) over (
              partition by signature order by resolved desc, timestamp desc
            ) as last_resolution_uri
            from errors
            where is_failure and signature is not null
          )
          select signature as error, count(distinct session_id) as sessions, count(*) as failures,
            sum(resolved) as resolved, max(timestamp) as last_seen, uri, last_resolution_uri as resolution_uri,
            group_concat(distinct project) as projects
          from failures
          group by signature
          having sessions > 1
          order by sessions desc, last_seen desc
          limit 200
      cost_by_project_and_model:
        title: Cost by project and model
        hide_sql: true
        description: Estimates from list prices, in US dollars. Calls to an unknown model are counted, but have no cost. Enter a date, such as 2026-03-01, to start from it.
        sql: |-
          select project, model, round(sum(cost_usd), 2) as cost_usd, count(*) as calls,
            count(*) - count(cost_usd) as unpriced_calls, count(distinct session_id) as sessions,
            sum(input_tokens + cache_read_tokens + cache_write_tokens) as prompt_tokens,
            sum(output_tokens) as output_tokens
          from usage
          where timestamp >= :after
          group by project, model
          order by sum(cost_usd) desc, calls desc
      most_edited_files:
        title: Most-edited files
        hide_sql: true
        description: Files by their number of applied edits, with the latest. Enter a project to filter by it.
        sql: |-
          select project, file, count(*) as edits, count(distinct session_id) as sessions,
            sum(lines_added) as lines_added, sum(lines_removed) as lines_removed,
            max(timestamp) as last_edited, uri
          from edits
          where applied and (:project = '' or project = :project collate nocase)
          group by project, file
          order by count(*) desc, last_edited desc
          limit 200
      find_commits:
        title: Find commits
        hide_sql: true
        description: The latest commits and the sessions that made them. Enter a short or full SHA, or a project, to filter by it.
        sql: |-
          select * from (
            select timestamp, uri, coalesce(sha, inferred_sha) as sha, subject, project, branch, session_id,
              pull_request_url
            from commits
          )
          where (:sha = '' or instr(sha, lower(trim(:sha))) = 1 or instr(lower(trim(:sha)), sha) = 1)
            and (:project = '' or project = :project collate nocase)
          order by timestamp desc
          limit 200
      unconfirmed_fixes:
        title: Unconfirmed fixes
        description: Changes that were applied, with no later evidence that they worked.
        sql: |-
          select timestamp, project, text, missing, uri
          from artifacts
          where kind = 'fix' and confirmed is not 1 and not derived
          order by timestamp desc
          limit 200
      decisions_without_a_reason:
        title: Decisions without a reason
        description: Choices whose rationale the session does not record.
        sql: |-
          select timestamp, project, text, uri
          from artifacts
          where kind = 'decision' and missing is not null and not derived
          order by timestamp desc
          limit 200
      dead_ends_by_project:
        title: Dead ends by project
        description: Approaches that were tried and rejected. Enter a project to filter by it.
        sql: |-
          select project, count(*) over (partition by project) as dead_ends, timestamp, text, uri
          from artifacts
          where kind = 'rejection' and not derived and (:project = '' or project = :project collate nocase)
          order by dead_ends desc, project, timestamp desc
          limit 200
      solved_more_than_once:
        title: Solved more than once
        description: Answers that several sessions found independently.
        sql: |-
          select times_solved, kind, text, max(timestamp) as last_solved, uri
          from artifacts
          where times_solved > 1 and not derived
          group by answer_id
          order by times_solved desc, last_solved desc
          limit 200
      signals_of_opened_hits:
        title: Signals of opened hits
        description: Each signal's mean contribution to the score of hits that were opened, and of hits that were not.
        sql: |-
          select signal,
            round(avg(case when opened then share end), 3) as when_opened,
            round(avg(case when not opened then share end), 3) as when_passed_over
          from signals join hits using (search_id, rank)
          group by signal
          order by when_opened desc

title: Archaeology
description: Fixes, decisions, commands and dead ends, dug out of past AI-assistant
  sessions.
databases:
  archaeology:
    description: Every text here is quoted from a session, with secrets masked. Times
      are UTC.
    tables:
      sessions:
        description: One row for each conversation, subagent run or note.
        label_column: title
        sort_desc: ended_at
        facets:
        - project
        - source
        facet_size: 8
        columns:
          derived: 1 for a ledger or knowledge file, which is never independent evidence.
          parent_id: The session that started this subagent.
      artifacts:
        description: The fixes, decisions, commands, rejected approaches and config
          blocks in each session.
        sort_desc: timestamp
        facets:
        - kind
        - confirmed
        - project
        facet_size: 8
        columns:
          confirmed: 1 if a fix or command was seen to work, 0 if not, and empty for
            other kinds.
          missing: What the session does not say, such as the reason for a decision.
          error: The error message that it answers or ran into, with each number as
            N.
          times_solved: How many independent sessions arrive at this answer. They
            share an answer_id.
    queries:
      recurring_errors:
        title: Recurring errors
        description: Error messages that came up in more than one session.
        sql: "select error, count(distinct session_id) as sessions,\n  count(distinct\
          \ case when confirmed then session_id end) as confirmed_fixes,\n  group_concat(distinct\
          \ project) as projects, max(timestamp) as last_seen, uri\nfrom artifacts\n\
          where error is not null and not derived\ngroup by lower(error)\nhaving sessions\
          \ > 1\norder by sessions desc, last_seen desc\nlimit 200"
      unconfirmed_fixes:
        title: Unconfirmed fixes
        description: Changes that were applied, with no later evidence that they worked.
        sql: 'select timestamp, project, text, missing, uri

          from artifacts

          where kind = ''fix'' and confirmed is not 1 and not derived

          order by timestamp desc

          limit 200'
      decisions_without_a_reason:
        title: Decisions without a reason
        description: Choices whose rationale the session does not record.
        sql: 'select timestamp, project, text, uri

          from artifacts

          where kind = ''decision'' and missing is not null and not derived

          order by timestamp desc

          limit 200'
      dead_ends_by_project:
        title: Dead ends by project
        description: What was tried and given up. Name a project to see only its own.
        sql: 'select project, count(*) over (partition by project) as dead_ends, timestamp,
          text, uri

          from artifacts

          where kind = ''rejection'' and not derived and (:project = '''' or project
          = :project collate nocase)

          order by dead_ends desc, project, timestamp desc

          limit 200'
      solved_more_than_once:
        title: Solved more than once
        description: Answers that several sessions had to find for themselves.
        sql: 'select times_solved, kind, text, max(timestamp) as last_solved, uri

          from artifacts

          where times_solved > 1 and not derived

          group by answer_id

          order by times_solved desc, last_solved desc

          limit 200'

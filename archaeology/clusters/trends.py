"""An archive by month and by project, as DataFrames. The parameter `sql` is `idx.sql`."""

from collections.abc import Callable

import pandas as pd

from archaeology.clusters.models import NOISE_ID

type SqlRunner = Callable[[str], pd.DataFrame]

_PROJECT_TOTALS_SQL = """
select
    coalesce(project, '(none)') as project,
    count(*) as sessions,
    sum(input_tokens)::bigint as input_tokens,
    sum(output_tokens)::bigint as output_tokens,
    sum(cache_read_tokens + cache_write_tokens)::bigint as cache_tokens,
    coalesce(sum(results), 0)::bigint as tool_results,
    coalesce(sum(failures), 0)::bigint as tool_failures,
    tool_failures / nullif(tool_results, 0) as failure_rate
from sessions left join (
    select session_id, count(*) as results, count_if(is_error) as failures
    from messages where kind = 'tool_result' and not copied group by session_id
) using (session_id)
where not derived group by 1 order by sessions desc, project
"""
_SESSION_STARTS_SQL = (
    "select coalesce(project, '(none)') as project, started_at from sessions where not derived"
)


def _count_by_month(names: pd.Series, timestamps: pd.Series, top: int) -> pd.DataFrame:
    """Count the `top` most frequent `names` in a column for each UTC month, empty months included."""
    if names.empty:
        return pd.DataFrame()
    months = timestamps.dt.tz_localize(None).dt.to_period("M").rename("month")
    counts = pd.crosstab(names, months)
    top_names = counts.sum(axis=1).sort_values(ascending=False, kind="stable").index[:top]
    all_months = pd.period_range(months.min(), months.max(), name="month")
    return counts.loc[top_names].reindex(columns=all_months, fill_value=0)


def topics_by_month(members: pd.DataFrame, top: int = 15) -> pd.DataFrame:
    """Count the `members` of the `top` largest clusters by the month of their first occurrence."""
    clustered = members[members["cluster_id"] != NOISE_ID]
    return _count_by_month(clustered["label"], clustered["source_date"], top)


def activity_by_month(sql: SqlRunner, top: int = 15) -> pd.DataFrame:
    """Count the sessions of the `top` most active projects by the month in which they started.

    `sql` is the `sql` method of an index.
    """
    starts = sql(_SESSION_STARTS_SQL)
    return _count_by_month(starts["project"], starts["started_at"], top)


def by_project(sql: SqlRunner) -> pd.DataFrame:
    """Return each project's sessions, tokens and tool failures. Messages that a fork copied count once.

    `sql` is the `sql` method of an index.
    """
    return sql(_PROJECT_TOTALS_SQL).set_index("project")

"""The `usage` table: each model call with its tokens and estimated cost."""

import re
from importlib.metadata import version

from duckdb import ConstantExpression, DuckDBPyConnection
from msgspec.structs import asdict

from archaeology.events.models import WorkTable
from archaeology.events.prices import RATE_FALLBACKS, read_prices
from archaeology.sources.models import TOKEN_FIELDS
from archaeology.store.store import Store

# A long-context tier depends on the size of one prompt, which a sum of calls does not give. Hermes and
# Copilot record such sums, and so does a Cline task that has no counts for its requests.
# A call that names no model gets that of its session's messages, if they name exactly one.
_CREATE_CALLS = f"""
create or replace temp table batch_usage as
with calls as (
    select session_id, uri, timestamp, seq, abandoned, unnest(
        coalesce(model_calls, [struct_pack(model, {", ".join(TOKEN_FIELDS)})]), recursive := true
    )
    from batch_messages where {" or ".join(f"{name} > 0" for name in TOKEN_FIELDS)}
), sole_models as (
    select session_id, min(model) as sole_model from batch_messages group by all
    having min(model) = max(model)
)
select calls.* replace (coalesce(calls.model, sole_model) as model),
    coalesce(timestamp, ended_at, now()) as priced_at,
    if(
        source in ('hermes', 'copilot-cli', 'copilot-chat')
            or (source = 'cline' and count(*) over (partition by session_id) = 1),
        0, calls.input_tokens::double + calls.cache_read_tokens + calls.cache_write_tokens
    ) as prompt_tokens
from calls join batch_sessions using (session_id) left join sole_models using (session_id)
"""
_QUERY = f"""
select session_id, uri, timestamp, seq, calls.model,
    {", ".join(f"coalesce({name}, 0)::bigint as {name}" for name in TOKEN_FIELDS)}, abandoned,
    list_filter(tiers, lambda tier: tier.start < prompt_tokens)[-1] as rates
from batch_usage calls
asof left join list_prices on calls.model = list_prices.model and priced_at >= valid_from
"""
_COST = """(
    input_tokens * rates.input + output_tokens * rates.output + cache_read_tokens * rates.cache_read
    + greatest(cache_write_tokens - cache_write_1h_tokens, 0) * rates.cache_write
    + cache_write_1h_tokens * rates.cache_write_1h
) / 1e6"""


def _build_query(connection: DuckDBPyConnection) -> str:
    from archaeology.events.list_prices import build_price_table

    model_days = connection.execute(_CREATE_CALLS).execute(
        "select distinct model, priced_at::date from batch_usage where model is not null"
    )
    connection.register("list_prices", build_price_table(model_days.fetchall()))
    return _QUERY


def _format_rates(own_rates: dict[str, float | None]) -> str:
    """Return `own_rates` as a SQL struct. An omitted cache rate keeps its list ratio to its fallback."""
    rates: dict[str | None, str] = {}
    for name, fallback in RATE_FALLBACKS.items():
        if own_rates[name] is None:
            rates[name] = f"{rates[fallback]} * coalesce(rates.{name} / nullif(rates.{fallback}, 0), 1)"
        else:
            rates[name] = f"{own_rates[name]}::double"
    return f"struct_pack(start := 0::bigint, {', '.join(f'{name} := {sql}' for name, sql in rates.items())})"


def _build_view(_connection: DuckDBPyConnection, store: Store, rows: str) -> str:
    if prices := read_prices(store):
        branches = []
        for pattern in sorted(prices, key=lambda pattern: ("*" in pattern, -len(pattern))):
            like_pattern = ConstantExpression(re.sub(r"[%_\\]", r"\\\g<0>", pattern).replace("*", "%"))
            rates = _format_rates(asdict(prices[pattern]))
            branches.append(f"when coalesce(model, '') ilike {like_pattern} escape '\\' then {rates}")
        rows = f"select * replace (case {' '.join(branches)} else rates end as rates) from ({rows})"
    return f"select * exclude (rates, abandoned), {_COST} as cost_usd, abandoned from ({rows})"


TABLE = WorkTable(f"1+{version('genai-prices')}", _build_query, _build_view)
